//! Decides whether a passing run of the checks has read the directory's final content.
//!
//! A file that changes during a run may be the checks' own output or another process's write, and
//! nothing tells the two apart. So the checks run again. Their own output either stays the same
//! then, or changes in every run.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::OsString,
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

use super::fingerprint::{self, Fingerprint};

/// One examination runs the checks this often at most.
pub(crate) const CHECK_RUNS_MAX: u32 = 4;
/// From this run on, a location that the previous run also changed is the checks' output.
const OUTPUT_RUNS_MIN: u32 = 3;
/// After one run, this much changed content is hashed. The rest counts as different.
const HASHED_BYTES_MAX: usize = 64 << 20;

pub(super) enum Stability {
    /// The last run counts. The hash is that of the directory's [`Fingerprint`], if it has one.
    Stable { fingerprint_hash: Option<String> },
    /// The checks have to run again, because of a change to this path.
    Changed(PathBuf),
}

/// Where a run wrote.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Location {
    File(PathBuf),
    /// Entries were added to or removed from a directory. Their names may be random.
    Entries {
        directory: PathBuf,
        extension: Option<OsString>,
    },
}

/// Tracks one directory over consecutive runs. Its methods block.
pub(super) struct ChangeTracker {
    directory: PathBuf,
    ignored: Vec<PathBuf>,
    /// Absent if the directory could not be scanned.
    fingerprint: Option<Fingerprint>,
    run_count: u32,
    /// What the previous run changed.
    locations: BTreeSet<Location>,
    content_hashes: HashMap<PathBuf, [u8; 32]>,
}

impl ChangeTracker {
    pub(super) fn start(directory: PathBuf, ignored: Vec<PathBuf>) -> Self {
        Self {
            fingerprint: scan(&directory, &ignored),
            directory,
            ignored,
            run_count: 0,
            locations: BTreeSet::new(),
            content_hashes: HashMap::new(),
        }
    }

    pub(super) fn compute_hash(&self) -> Option<String> {
        self.fingerprint.as_ref().map(Fingerprint::compute_hash)
    }

    /// Call this after each passing run.
    pub(super) fn finish_run(&mut self) -> Stability {
        self.run_count += 1;
        let before = self.fingerprint.take();
        self.fingerprint = before.as_ref().and_then(|_| scan(&self.directory, &self.ignored));
        let (Some(before), Some(after)) = (before, &self.fingerprint) else {
            // Changes cannot be seen, so a second run is the only evidence.
            return match self.run_count {
                1 => Stability::Changed(PathBuf::new()),
                _ => Stability::Stable { fingerprint_hash: None },
            };
        };
        let changes = after.list_changes(&before);
        let content_hashes = hash_contents(&self.directory, &changes);
        let is_rewrite = |path: &PathBuf| {
            content_hashes.get(path).is_some_and(|hash| self.content_hashes.get(path) == Some(hash))
        };
        let is_output = |path: &PathBuf| {
            self.run_count >= OUTPUT_RUNS_MIN
                && self.locations.contains(&locate(path, &before, after))
        };
        let unexplained =
            changes.iter().rfind(|path| !is_rewrite(path) && !is_output(path)).cloned();
        let files = changes.iter().filter(|path| after.contains(path)).cloned().map(Location::File);
        let locations = changes.iter().map(|path| locate(path, &before, after));
        self.locations = locations.chain(files).collect();
        self.content_hashes = content_hashes;
        match unexplained {
            Some(path) => Stability::Changed(path),
            None => Stability::Stable { fingerprint_hash: self.compute_hash() },
        }
    }
}

fn scan(directory: &Path, ignored: &[PathBuf]) -> Option<Fingerprint> {
    let warn = |error: &_| {
        let directory = directory.display();
        tracing::warn!(%directory, %error, "cannot scan the workspace, so its checks run again");
    };
    Fingerprint::scan(directory, ignored).inspect_err(warn).ok()
}

fn locate(path: &Path, before: &Fingerprint, after: &Fingerprint) -> Location {
    let is_new_or_removed = |path: &&Path| before.contains(path) != after.contains(path);
    match path.ancestors().take_while(is_new_or_removed).last() {
        None => Location::File(path.to_owned()),
        Some(entry) => {
            let is_word = |extension: &&str| {
                extension.len() <= 5 && extension.bytes().all(|byte| byte.is_ascii_lowercase())
            };
            let extension = entry.extension().and_then(|it| it.to_str()).filter(is_word);
            let directory = entry.parent().unwrap_or(entry).to_owned();
            Location::Entries { directory, extension: extension.map(Into::into) }
        }
    }
}

fn hash_contents(directory: &Path, paths: &[PathBuf]) -> HashMap<PathBuf, [u8; 32]> {
    let mut hashes = HashMap::new();
    let mut hashed_bytes = 0;
    for path in paths {
        let absolute = directory.join(path);
        let Ok(metadata) = absolute.metadata() else { continue };
        if metadata.is_dir() {
            // Its entries are compared separately.
            hashes.insert(path.clone(), [0; 32]);
        } else if hashed_bytes < HASHED_BYTES_MAX
            && let Some(content) = fingerprint::read_small_file(&absolute, &metadata)
        {
            hashed_bytes += content.len();
            hashes.insert(path.clone(), Sha256::digest(content).into());
        }
    }
    hashes
}
