//! How far a file has been read.

use std::{fs, path::Path, time::SystemTime};

use flowledger_ledger::ids::HostName;
use serde::{Deserialize, Serialize};

use super::database::{self, DatabaseCursor};
use crate::dialect::LogReader;

const TEXT_EXTENSIONS: [&str; 4] = ["json", "jsonl", "zst", "zstd"];

/// What a file looks like from outside. While this stays the same, it is not opened.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Outline {
    pub(super) bytes: u64,
    modified_ns: u64,
}

impl From<&fs::Metadata> for Outline {
    fn from(file: &fs::Metadata) -> Self {
        let age =
            file.modified().ok().and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok());
        Self { bytes: file.len(), modified_ns: age.map_or(0, |age| age.as_nanos() as u64) }
    }
}

impl Outline {
    /// Includes the write-ahead log of the file at `path`, if that has one. A commit changes only
    /// the log. Its removal changes the outline too, but an empty log counts as none.
    pub(super) fn add_wal(self, path: &Path) -> Self {
        // This saves a system call for each text log.
        if path.extension().is_some_and(|it| TEXT_EXTENSIONS.iter().any(|text| it == *text)) {
            return self;
        }
        let wal = fs::metadata(database::build_wal_path(path)).ok().filter(|wal| wal.len() > 0);
        let wal = wal.as_ref().map_or_default(Self::from);
        Self {
            bytes: self.bytes.saturating_add(wal.bytes),
            modified_ns: self.modified_ns.max(wal.modified_ns),
        }
    }
}

/// A place in a file's text. Compressed and re-encoded text cannot be entered just anywhere.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Position {
    /// Where in the file decoding can begin.
    pub(super) entry: u64,
    /// Bytes of text from there.
    pub(super) skip: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Cursor {
    pub(super) outline: Outline,
    /// Absent if the file must be read from its start again when it changes.
    pub(super) fingerprint: Option<u64>,
    pub(super) position: Position,
    /// The line breaks before the position.
    pub(super) lines: u64,
    /// Absent unless the file has a host's records.
    pub(super) reader: Option<Box<LogReader>>,
    /// Empty unless the file is a host's database.
    #[serde(default, skip_serializing_if = "DatabaseCursor::is_empty")]
    pub(super) database: DatabaseCursor,
    /// Absent if the file is no log.
    pub(super) host: Option<HostName>,
}
