//! Hashes the files of a work tree as git would, without filters.

use std::{
    collections::BTreeSet,
    fs::Metadata,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use sha1::{Digest, Sha1};
use smol_str::{SmolStr, format_smolstr};

use super::{
    cache::Cache,
    manifest::{FileId, Files},
};
use crate::acceptance::fingerprint::{self, Stamp};

/// One snapshot keeps this much uncommitted content in memory, for diffs.
const RETAINED_BYTES_MAX: usize = 8 << 20;

/// Skips paths that are absent, or are neither a regular file nor a symbolic link.
pub(super) fn hash_all(
    root: &Path,
    paths: &BTreeSet<PathBuf>,
    committed: &Files,
    cache: &Mutex<Cache>,
) -> io::Result<Files> {
    let mut files = Files::new();
    let mut retained_bytes = 0;
    for path in paths {
        let absolute = root.join(path);
        let Some(metadata) = fingerprint::ignore_absent(absolute.symlink_metadata())? else {
            continue;
        };
        let Some(mode) = get_git_mode(&metadata) else { continue };
        let stamp = Stamp::of(&metadata);
        let committed_hash = committed.get(path).map(|id| &id.hash);
        let may_retain = retained_bytes < RETAINED_BYTES_MAX;
        let cached =
            cache.lock().get_hash(stamp).filter(|hash| Some(hash) == committed_hash || !may_retain);
        let hash = cached.unwrap_or_else(|| {
            let Some(content) = fingerprint::read_small_file(&absolute, &metadata) else {
                return format_smolstr!("metadata-{:016x}", stamp.0);
            };
            let hash = hash_blob(&content);
            let mut cache = cache.lock();
            if may_retain && Some(&hash) != committed_hash {
                retained_bytes += content.len();
                cache.insert_content(&hash, &content);
            }
            if fingerprint::get_settling_time(&metadata).is_zero() {
                cache.insert_hash(stamp, hash.clone());
            }
            hash
        });
        files.insert(path.clone(), FileId { mode, hash });
    }
    Ok(files)
}

fn get_git_mode(metadata: &Metadata) -> Option<u32> {
    let file_mode = if metadata.mode() & 0o100 == 0 { 0o100_644 } else { 0o100_755 };
    if metadata.is_symlink() { Some(0o120_000) } else { metadata.is_file().then_some(file_mode) }
}

pub(super) fn hash_blob(content: &[u8]) -> SmolStr {
    let digest = Sha1::new_with_prefix(format!("blob {}\0", content.len())).chain_update(content);
    hex::encode(digest.finalize()).into()
}
