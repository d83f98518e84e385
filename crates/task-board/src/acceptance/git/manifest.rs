//! What a [`Snapshot`] names: the checked-out commits, and the files that differ from them.

use std::{collections::BTreeMap, io, os::unix::ffi::OsStrExt, path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use smol_str::SmolStr;

use super::cache::Cache;
use crate::acceptance::Snapshot;

/// A larger manifest is kept in memory only, and not in the journal.
const STORED_BYTES_MAX: usize = 8 * 1024;

/// The commit of each repository, by its path in the workspace. A new repository has none.
pub(super) type Commits = BTreeMap<PathBuf, Option<String>>;
pub(super) type Files = BTreeMap<PathBuf, FileId>;

/// Identifies a file's content as a git tree does.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct FileId {
    pub mode: u32,
    /// The blob's id, or a hash of the metadata if the file is large or unreadable.
    pub hash: SmolStr,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub commits: Commits,
    /// `None` marks a committed file that is absent.
    pub uncommitted: BTreeMap<PathBuf, Option<FileId>>,
}

impl Manifest {
    pub(super) fn new(commits: Commits, committed: &Files, files: &Files) -> Self {
        let uncommitted = list_differences(committed, files)
            .map(|path| (path.clone(), files.get(path).cloned()))
            .collect();
        Self { commits, uncommitted }
    }

    /// The first line is a hash of `files`. The second is this manifest, or its key in `cache`.
    pub(super) fn into_snapshot(self, files: &Files, cache: &mut Cache) -> Snapshot {
        let mut digest = Sha256::new();
        for (path, FileId { mode, hash }) in files {
            digest.update(path.as_os_str().as_bytes());
            digest.update(format!("\0{mode:o} {hash}\0"));
        }
        let content_hash = hex::encode(digest.finalize());
        match serde_json::to_string(&self) {
            Ok(json) if json.len() <= STORED_BYTES_MAX => {
                Snapshot(format!("{content_hash}\n{json}"))
            }
            _ => {
                cache.insert_manifest(&content_hash, self);
                Snapshot(content_hash)
            }
        }
    }

    pub(super) fn from_snapshot(snapshot: &Snapshot, cache: &Cache) -> io::Result<Arc<Self>> {
        match snapshot.0.split_once('\n') {
            Some((_, json)) => Ok(Arc::new(serde_json::from_str(json)?)),
            None => cache.get_manifest(&snapshot.0).ok_or_else(|| {
                io::Error::other("the list of files at the run's start is no longer in memory")
            }),
        }
    }

    /// All files of the snapshot, given those of its commits.
    pub(super) fn apply_to(&self, mut files: Files) -> Files {
        for (path, id) in &self.uncommitted {
            match id {
                Some(id) => files.insert(path.clone(), id.clone()),
                None => files.remove(path),
            };
        }
        files
    }
}

/// The changed and added paths in order, then the removed ones.
pub(super) fn list_differences<'a>(
    old: &'a Files,
    new: &'a Files,
) -> impl Iterator<Item = &'a PathBuf> {
    let changed = new.iter().filter(|(path, id)| old.get(*path) != Some(id)).map(|(path, _)| path);
    changed.chain(old.keys().filter(|path| !new.contains_key(*path)))
}
