//! The metadata of every file that a check could read in a directory, whatever git says of it.

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, Metadata},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Read},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    thread,
    time::{Duration, SystemTime},
};

use rustix::fs::OFlags;
use sha2::{Digest, Sha256};

/// A directory with more entries has no fingerprint.
const ENTRIES_MAX: usize = 1_000_000;
/// A larger file is never read. It is identified by its metadata.
pub(super) const SMALL_FILE_BYTES_MAX: usize = 4 << 20;
/// Writes this close together can get the same change time from the kernel's coarse clock.
const FINE_TIME_RESOLUTION: Duration = Duration::from_millis(20);
/// The same on a file system that stores whole seconds, or every second one.
const COARSE_TIME_RESOLUTION: Duration = Duration::from_secs(2);

/// A hash of the metadata that any write to a file changes. A program cannot set the change time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Stamp(pub u64);

impl Stamp {
    pub(super) fn of(metadata: &Metadata) -> Self {
        let mut hasher = DefaultHasher::new();
        metadata.mode().hash(&mut hasher);
        // A pipe, socket or device has no content.
        if metadata.is_file() || metadata.is_symlink() || metadata.is_dir() {
            (metadata.dev(), metadata.ino(), metadata.size()).hash(&mut hasher);
            (metadata.mtime(), metadata.mtime_nsec()).hash(&mut hasher);
            (metadata.ctime(), metadata.ctime_nsec()).hash(&mut hasher);
        }
        Self(hasher.finish())
    }
}

/// The [`Stamp`] of each entry under a directory, by its relative path.
#[derive(Default)]
pub(super) struct Fingerprint(BTreeMap<PathBuf, Stamp>);

impl Fingerprint {
    /// Follows symbolic links, and skips `ignored` directories and git's object stores. It returns
    /// once a further write to any file would change its stamp.
    pub(super) fn scan(directory: &Path, ignored: &[PathBuf]) -> io::Result<Self> {
        let root = directory.canonicalize()?;
        let identify = |metadata: &Metadata| (metadata.dev(), metadata.ino());
        let skipped = ignored.iter().chain([&root]).filter_map(|path| path.metadata().ok());
        let mut visited: HashSet<_> = skipped.map(|metadata| identify(&metadata)).collect();
        // A directory's stamp shows an entry that was added and removed again.
        let root_metadata = root.metadata()?;
        let mut stamps = BTreeMap::from([(PathBuf::from("."), Stamp::of(&root_metadata))]);
        let mut settling_time = get_settling_time(&root_metadata);
        let mut directories = vec![PathBuf::new()];
        while let Some(directory) = directories.pop() {
            let Some(entries) = ignore_absent(fs::read_dir(root.join(&directory)))? else {
                continue;
            };
            let mut names =
                entries.map(|it| Ok(it?.file_name())).collect::<io::Result<Vec<_>>>()?;
            names.sort_unstable();
            for path in names.into_iter().map(|name| directory.join(name)) {
                let absolute = root.join(&path);
                let metadata = absolute.metadata().or_else(|_| absolute.symlink_metadata());
                let Some(metadata) = ignore_absent(metadata)? else { continue };
                if metadata.is_dir() {
                    if !visited.insert(identify(&metadata)) || path.ends_with(".git/objects") {
                        stamps.insert(path, Stamp(metadata.ino()));
                        continue;
                    }
                    directories.push(path.clone());
                }
                settling_time = settling_time.max(get_settling_time(&metadata));
                stamps.insert(path, Stamp::of(&metadata));
            }
            if stamps.len() > ENTRIES_MAX {
                return Err(io::Error::other(format!("it has over {ENTRIES_MAX} entries")));
            }
        }
        thread::sleep(settling_time);
        Ok(Self(stamps))
    }

    pub(super) fn contains(&self, path: &Path) -> bool {
        self.0.contains_key(path)
    }

    /// The paths that were added, changed or removed since `earlier`.
    pub(super) fn list_changes(&self, earlier: &Self) -> Vec<PathBuf> {
        let changed = self.0.iter().filter(|(path, stamp)| earlier.0.get(*path) != Some(stamp));
        let removed = earlier.0.iter().filter(|(path, _)| !self.contains(path));
        changed.chain(removed).map(|(path, _)| path.clone()).collect()
    }

    pub(super) fn compute_hash(&self) -> String {
        let mut digest = Sha256::new();
        for (path, stamp) in &self.0 {
            digest.update(path.as_os_str().as_bytes());
            digest.update([0]);
            digest.update(stamp.0.to_le_bytes());
        }
        hex::encode(digest.finalize())
    }
}

/// How long from now a write could still leave the file's [`Stamp`] as it is.
pub(super) fn get_settling_time(metadata: &Metadata) -> Duration {
    let nanoseconds = u32::try_from(metadata.ctime_nsec()).unwrap_or_default();
    let resolution = if nanoseconds == 0 { COARSE_TIME_RESOLUTION } else { FINE_TIME_RESOLUTION };
    let changed_at = Duration::new(metadata.ctime().try_into().unwrap_or_default(), nanoseconds);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    resolution.saturating_sub(now.abs_diff(changed_at))
}

/// A regular file's content or a link's target; `None` if it is large or cannot be read.
pub(super) fn read_small_file(path: &Path, metadata: &Metadata) -> Option<Vec<u8>> {
    if metadata.is_symlink() {
        return Some(fs::read_link(path).ok()?.into_os_string().into_vec());
    }
    if !metadata.is_file() || metadata.size() > SMALL_FILE_BYTES_MAX as u64 {
        return None;
    }
    // The file may have been replaced by a pipe, or have grown, since `metadata` was read.
    let flags = OFlags::NONBLOCK.bits().cast_signed();
    let file = fs::File::options().read(true).custom_flags(flags).open(path).ok()?;
    let mut content = Vec::new();
    file.take(SMALL_FILE_BYTES_MAX as u64 + 1).read_to_end(&mut content).ok()?;
    (content.len() <= SMALL_FILE_BYTES_MAX).then_some(content)
}

/// `None` for an entry that has just been removed, or that no check could read either.
pub(super) fn ignore_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    match result {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | PermissionDenied) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}
