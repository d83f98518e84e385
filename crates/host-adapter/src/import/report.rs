//! What an import tells its caller.

use std::{collections::BTreeMap, fmt, io, path::PathBuf};

use flowledger_ledger::{error::StoreError, ids::HostName};
use serde::{Deserialize, Serialize};

use crate::dialect::{Malformed, UnknownShape};
use crate::input::LINE_BYTES_MAX;

/// Why an import stopped. What it had recorded stays, and the next one goes over it again.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ImportError {
    /// A path that was asked for is not there, or cannot be listed.
    #[error("cannot import {}: {cause}", .path.display())]
    Path {
        /// As it was given.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A transcript that a hook named cannot be read.
    #[error(transparent)]
    Transcript(Problem),
    /// The cursors cannot be read or written.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The ledger cannot record.
    #[error(transparent)]
    Flow(#[from] crate::Error),
}

/// Something that an import left out, and went on.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct Problem {
    /// The file.
    pub file: PathBuf,
    /// The line, counting from 1, unless the rest of the file is affected too.
    pub line: Option<u64>,
    /// What is wrong.
    pub trouble: Trouble,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file.display(), self.trouble),
            None => write!(f, "{}: {}", self.file.display(), self.trouble),
        }
    }
}

/// What is wrong with a line or a file.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Trouble {
    /// The line is no record of its host.
    #[error(transparent)]
    Malformed(#[from] Malformed),
    /// The line is a result or a notice in a form that this release does not know.
    #[error(transparent)]
    UnknownShape(UnknownShape),
    /// The text is in an encoding that JSON does not allow.
    #[error("not UTF-8, nor UTF-16 after a byte-order mark")]
    NotText,
    /// The line is longer than [`LINE_BYTES_MAX`].
    #[error("the line is longer than {} MiB", LINE_BYTES_MAX >> 20)]
    LineTooLong,
    /// The file cannot be opened, read or unpacked.
    #[error("cannot read it: {0}")]
    Unreadable(String),
    /// The ledger refused what the line says. The next import tries the file again.
    #[error("not recorded: {0}")]
    Refused(String),
}

/// News from an import that is under way.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Update<'a> {
    /// How far it is, in bytes of the files that are new or have changed.
    Progress {
        /// Bytes read.
        done: u64,
        /// Bytes in all.
        total: u64,
    },
    /// It left something out. Only a file's first malformed lines are told; all are counted.
    Problem(&'a Problem),
}

/// What one pass over the files came to.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Summary {
    /// The logs found, by host.
    pub logs: BTreeMap<HostName, u64>,
    /// Those that had not changed since the last import, and were not opened.
    pub unchanged: u64,
    /// Those whose last line is still being written.
    pub unfinished: u64,
    /// Files that are no host's log, or an older format of another file.
    pub skipped: u64,
    /// Files and folders that could not be read to the end.
    pub unreadable: u64,
    /// Records read.
    pub lines: u64,
    /// Records that were left out.
    pub malformed: u64,
    /// Results and notices of an unknown shape, whose dispatches stay open.
    #[serde(default)]
    pub unknown_shapes: u64,
    /// Signals that the ledger took, repeats included.
    pub signals: u64,
    /// Signals that the ledger refused.
    pub refused: u64,
    /// Calls left out because a fork or a resumed session had copied them.
    pub copied_calls: u64,
}
