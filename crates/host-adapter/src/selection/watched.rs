//! A user's file, parsed again only when it changes.

use std::{
    fs::{File, Metadata},
    io::{self, ErrorKind, Read},
    os::unix::fs::MetadataExt,
    path::PathBuf,
    time::{Duration, Instant},
};

use flowledger_ledger::input::decode;
use xxhash_rust::xxh3::xxh3_128;

/// A larger `status.json` or `snapshot.json` counts as unreadable.
pub const FILE_BYTES_MAX: u64 = 32 << 20;

/// How long a file system may go on giving writes the same time: a few kernel ticks where it keeps
/// fractions of a second, and FAT's two seconds where it does not.
const FINE_TICK: Duration = Duration::from_millis(40);
const COARSE_TICK: Duration = Duration::from_millis(2100);

#[derive(Debug)]
pub(super) struct Watched<T> {
    path: PathBuf,
    parse: fn(&str) -> T,
    /// `Ok(None)`: there is no such file. A failure is tried again at every refresh.
    state: Result<Option<Version<T>>, String>,
}

#[derive(Debug)]
struct Version<T> {
    value: T,
    digest: u128,
    stamp: Stamp,
    /// A rewrite in the same tick keeps the stamp, so the bytes are compared until one reading
    /// comes after this. `None` from then on.
    tick_ends: Option<Instant>,
}

impl<T> Watched<T> {
    /// Reads nothing yet.
    pub(super) fn new(path: PathBuf, parse: fn(&str) -> T) -> Self {
        Self { path, parse, state: Ok(None) }
    }

    pub(super) fn get(&self) -> Result<Option<&T>, &str> {
        Ok(self.state.as_ref().map_err(String::as_str)?.as_ref().map(|version| &version.value))
    }

    /// Says whether [`Self::get`] has changed.
    pub(super) fn refresh(&mut self) -> bool {
        let failure = match self.read_if_stale() {
            Ok(changed) => return changed,
            Err(cause) if cause.kind() == ErrorKind::NotFound => None,
            Err(cause) => Some(cause.to_string()),
        };
        let changed = matches!(self.state, Ok(Some(_))) || self.get().err() != failure.as_deref();
        self.state = failure.map_or(Ok(None), Err);
        changed
    }

    fn read_if_stale(&mut self) -> io::Result<bool> {
        let metadata = self.path.metadata()?;
        let stamp = Stamp::of(&metadata);
        let known = self.state.as_ref().ok().and_then(Option::as_ref);
        let tick_ends = match known.filter(|known| known.stamp == stamp) {
            Some(Version { tick_ends: None, .. }) => return Ok(false),
            Some(known) => known.tick_ends.filter(|end| Instant::now() < *end),
            None => Some(Instant::now() + stamp.tick()),
        };
        let bytes = self.read(&metadata)?;
        let digest = xxh3_128(&bytes);
        if let Ok(Some(known)) = &mut self.state
            && known.digest == digest
        {
            (known.stamp, known.tick_ends) = (stamp, tick_ends);
            return Ok(false);
        }
        let value = (self.parse)(&decode(&bytes).map_err(io::Error::other)?);
        self.state = Ok(Some(Version { value, digest, stamp, tick_ends }));
        Ok(true)
    }

    fn read(&self, metadata: &Metadata) -> io::Result<Vec<u8>> {
        // Opening a pipe would wait for ever.
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        if metadata.len() > FILE_BYTES_MAX {
            return Err(io::Error::other(format!("it is over {} MiB", FILE_BYTES_MAX >> 20)));
        }
        let mut bytes = Vec::with_capacity(metadata.len() as usize);
        File::open(&self.path)?.take(FILE_BYTES_MAX).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

/// What one `stat` says about a file's contents.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Stamp {
    identity: (u64, u64),
    len: u64,
    modified: Option<std::time::SystemTime>,
    /// Seconds and nanoseconds. No program can set this time.
    changed: (i64, i64),
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        let identity = (metadata.dev(), metadata.ino());
        let changed = (metadata.ctime(), metadata.ctime_nsec());
        Self { identity, len: metadata.len(), modified: metadata.modified().ok(), changed }
    }

    fn tick(&self) -> Duration {
        if self.changed.1 == 0 { COARSE_TICK } else { FINE_TICK }
    }
}
