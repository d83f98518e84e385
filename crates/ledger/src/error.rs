//! What can go wrong with stored data.

use std::{
    fmt, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::Serialize;

use crate::{
    ids::{HostName, Seq},
    journal::Epoch,
};

/// Bytes that are not what was written.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Damage {
    /// The file that holds them.
    pub file: PathBuf,
    /// Where they begin.
    pub offset: u64,
    /// What is wrong with them.
    pub problem: String,
}

impl Damage {
    /// `problem` at `offset` of `file`.
    pub fn new(file: &Path, offset: u64, problem: impl Into<String>) -> Self {
        Self { file: file.to_owned(), offset, problem: problem.into() }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at offset {}: {}", self.file.display(), self.offset, self.problem)
    }
}

/// Another host owns a journal in a shared store.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NotOwner {
    /// The journal's directory, relative to the ledger's.
    pub journal: PathBuf,
    /// The host that claimed it last.
    pub owner: Option<HostName>,
    /// Whether it was taken from us. A write that was under way then may have been recorded.
    pub deposed: bool,
}

impl fmt::Display for NotOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let how = if self.deposed { "has been taken over" } else { "is owned" };
        write!(f, "{} {how} by ", self.journal.display())?;
        match self.owner.as_ref().filter(|owner| **owner != HostName::default()) {
            Some(owner) => write!(f, "the host {:?}", owner.as_str()),
            None => f.write_str("another host"),
        }
    }
}

impl std::error::Error for NotOwner {}

/// A failure to read or write stored data.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// Another writer owns the directory. Read it, or try again later.
    #[error("{} is busy: another writer has it open", .0.display())]
    Busy(PathBuf),
    /// Another host owns the journal. Read it, or stand by for it.
    #[error(transparent)]
    NotOwner(NotOwner),
    /// The lease has not been renewed in time, so another host may own the journal by now.
    #[error("the lease may have run out, and has not been renewed yet")]
    LeaseLapsed,
    /// The shared store does not answer. A write that was under way may have been recorded.
    #[error("cannot reach {store}: {cause}")]
    Unavailable {
        /// Its address, without any password.
        store: String,
        /// What the last attempt met.
        cause: String,
    },
    /// The disk refused. Nothing was recorded; try again once the cause is gone.
    #[error("cannot {action} {}: {cause}", .path.display())]
    Io {
        /// What was tried.
        action: &'static str,
        /// On which file.
        path: PathBuf,
        /// What the system said.
        cause: Arc<io::Error>,
    },
    /// The journal is damaged. Its bytes are untouched.
    #[error("damage in {0}; `flowledger verify --repair` salvages the rest")]
    Damaged(Damage),
    /// A snapshot or index is damaged. Loading from the journal alone replaces it.
    #[error("damage in {0}; this file can be rebuilt from the journal")]
    DerivedDamaged(Damage),
    /// A later release wrote the journal. It is untouched.
    #[error("{} has format version {version}; upgrade flowledger to open it", .file.display())]
    NewerFormat {
        /// The first such file.
        file: PathBuf,
        /// Its version.
        version: u64,
    },
    /// A record is intact, but holds a value that only a later release knows. It is untouched.
    #[error("record {seq} of {} has a newer format; upgrade flowledger to open it", .journal.display())]
    NewerRecord {
        /// The journal's directory.
        journal: PathBuf,
        /// The first such record.
        seq: Seq,
    },
    /// The journal has been claimed again, or released. Stop writing.
    #[error("epoch {0} no longer owns the journal; stop writing")]
    Fenced(Epoch),
    /// The journal does not end where the writer thinks. Reload before writing.
    #[error("the journal ends at {actual}, not at {expected}; reload before writing")]
    StaleTail {
        /// Where the writer thought it ends.
        expected: Seq,
        /// Where it ends.
        actual: Seq,
    },
    /// The append may have committed. Claim again and look at the tail.
    #[error("the write may or may not have been recorded: {0}")]
    OutcomeUnknown(Arc<StoreError>),
    /// A value has no stored form.
    #[error("cannot encode a record: {0}")]
    Unencodable(String),
    /// The writer has stopped.
    #[error("the writer has stopped")]
    Stopped,
    /// A journal back end failed in a way of its own.
    #[error("{0}")]
    Backend(Arc<dyn std::error::Error + Send + Sync>),
}

impl StoreError {
    /// Whether waiting can help: for the owner to go, or for the store to come back.
    pub fn can_pass(&self) -> bool {
        match self {
            Self::NotOwner(refusal) => !refusal.deposed,
            Self::OutcomeUnknown(cause) => cause.can_pass(),
            other => matches!(other, Self::Busy(_) | Self::LeaseLapsed | Self::Unavailable { .. }),
        }
    }

    /// Whether a write failed for lack of space or quota.
    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }

    /// Whether a file was missing.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}
