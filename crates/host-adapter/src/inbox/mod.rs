//! How other processes get signals to whoever has the ledger open.
//!
//! A sender leaves a letter in `DIR/inbox` and rings. Every [`Flow`](crate::Flow) takes in the letters when it
//! opens, when the bell rings, and when it shuts down.

mod bell;
mod consume;
mod copy;
mod porter;
mod reserve;
mod socket_path;
mod turn;

use std::{
    io,
    path::Path,
    process,
    sync::atomic::{AtomicU64, Ordering},
    time::SystemTime,
};

use flowledger_ledger::{
    disk::{Folder, OsDisk},
    error::StoreError,
    signal::Observation,
    time::Clock,
};

pub use self::socket_path::SocketPath;
pub(crate) use self::{copy::InboxCopy, porter::Porter, turn::Turn};
use crate::Error;

/// While this many letters wait, more are refused.
pub const LETTERS_MAX: usize = 65_536;
const LETTER_SUFFIX: &str = ".json";
const INBOX_DIR: &str = "inbox";

/// What an open ledger holds on behalf of other processes.
#[derive(Default)]
pub(crate) struct Door {
    pub(crate) porter: Option<Porter>,
    pub(crate) turn: Option<Turn>,
}

/// The inbox of a ledger on this machine. Its methods block.
#[derive(Debug, Clone)]
pub struct Inbox(Folder);

impl Inbox {
    /// The inbox of the ledger in `dir`. Making one touches no file.
    pub fn of(dir: impl AsRef<Path>) -> Self {
        Self(Folder::new(OsDisk, dir).join(INBOX_DIR))
    }

    /// `None` for a ledger that other processes cannot see.
    pub(crate) fn beside(root: &Folder) -> Option<Self> {
        root.is_shared().then(|| Self::of(root.path()))
    }

    /// Leaves `observations` for the ledger's present or next owner, durably. Then [`Self::ring`].
    pub fn post(&self, mut observations: Vec<Observation>) -> Result<(), Error> {
        self.0.create()?;
        let file_count = self.list_files()?.len();
        if file_count >= LETTERS_MAX {
            let cause =
                io::Error::other(format!("inbox has {file_count} files (limit {LETTERS_MAX})"));
            let path = self.0.path().to_owned();
            return Err(StoreError::Io { action: "post to", path, cause: cause.into() }.into());
        }
        let now = Clock::default().now();
        observations.iter_mut().for_each(|said| said.at = said.at.or(Some(now)));
        let message = encode_message(&observations)?;
        // Files are consumed in the order of their names.
        static POSTED: AtomicU64 = AtomicU64::new(0);
        let nanos = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let (process, number) = (process::id(), POSTED.fetch_add(1, Ordering::Relaxed));
        let name = format!("{nanos:020}-{process}-{number:06}{LETTER_SUFFIX}");
        loop {
            match self.0.replace_durably(&name, &message) {
                Err(error) if error.is_disk_full() && self.release_space(message.len()) => {}
                written => return Ok(written?),
            }
        }
    }

    /// Wakes the owner. If this is true, it takes in all that was posted before it shuts down.
    pub fn ring(&self) -> bool {
        bell::ring(self)
    }

    /// The names of the files that wait, oldest first.
    fn list_files(&self) -> Result<Vec<String>, StoreError> {
        let mut names = self.0.list()?;
        names.retain(|name| name.ends_with(LETTER_SUFFIX));
        Ok(names)
    }
}

fn encode_message(observations: &[Observation]) -> Result<Vec<u8>, StoreError> {
    serde_json::to_vec(observations).map_err(|error| StoreError::Unencodable(error.to_string()))
}
