//! What an execution changed on disk, as the host saw it.

use std::path::Path;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::{Redactor, Unreadable, excerpt::Excerpt};

/// The diffs of this many files are shown.
pub const DIFFS_MAX: usize = 8;
/// This many files are named; the rest are counted.
pub(super) const FILES_LISTED_MAX: usize = 40;
const PATH_CHARS_MAX: usize = 160;
const DIFF_CHARS_MAX: usize = 6_000;
const ALL_DIFFS_CHARS_MAX: usize = 24_000;

/// Tells how a directory changed between two moments.
///
/// A failure here never blocks a claim: the judge is told that the changes are unknown, and
/// why.
pub trait Workspace: Send + Sync + 'static {
    /// Names the directory's present content. Equal content gives an equal first line, also
    /// after a restart. Further lines are for [`Self::changes`].
    fn snapshot<'a>(&'a self, directory: &'a Path) -> BoxFuture<'a, Result<Snapshot, Unreadable>>;

    /// The files that differ. Only the first [`DIFFS_MAX`] need their `diff`.
    fn changes<'a>(
        &'a self,
        directory: &'a Path,
        from: &'a Snapshot,
        to: &'a Snapshot,
    ) -> BoxFuture<'a, Result<Vec<FileChange>, Unreadable>>;
}

/// Names a directory's content at one moment, such as a git tree id. It is journalled.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot(pub String);

impl Snapshot {
    /// The part that identifies the content.
    pub(super) fn content_id(&self) -> &str {
        self.0.split_once('\n').map_or(&self.0, |(first_line, _)| first_line)
    }
}

/// One file that differs between two snapshots.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileChange {
    /// Its path within the directory.
    pub path: String,
    /// The lines added and removed; `None` for a file that was not compared as text.
    pub lines: Option<(u64, u64)>,
    /// A unified diff, if it could be read.
    pub diff: Option<String>,
}

pub(super) fn render(changes: &[FileChange], redactor: &Redactor) -> String {
    let counts = changes.iter().filter_map(|file| file.lines);
    let (added, removed) = counts.fold((0u64, 0u64), |(added, removed), (more, fewer)| {
        (added.saturating_add(more), removed.saturating_add(fewer))
    });
    let mut text = format!("Files changed: {}", changes.len());
    // The lines of files that are not listed need not be counted.
    if changes.len() <= FILES_LISTED_MAX {
        text += &format!(" (+{added} -{removed} lines)");
    }
    let share = DIFF_CHARS_MAX.min(ALL_DIFFS_CHARS_MAX / changes.len().clamp(1, DIFFS_MAX));
    for (place, file) in changes.iter().take(FILES_LISTED_MAX).enumerate() {
        let path = redactor.line(&file.path, PATH_CHARS_MAX);
        text += &match (file.lines, file.diff.as_ref().filter(|_| place < DIFFS_MAX)) {
            (None, _) => format!("\n\nfile {path:?}, binary, large or not comparable"),
            (Some((added, removed)), None) => {
                format!("\n\nfile {path:?}, +{added} -{removed}, diff not shown")
            }
            (Some((added, removed)), Some(diff)) => {
                format!("\n\nfile {path:?}, +{added} -{removed}\n{}", redactor.quoted(diff, share))
            }
        };
    }
    if changes.len() > FILES_LISTED_MAX {
        text += &format!("\n\n[{} more files]", changes.len() - FILES_LISTED_MAX);
    }
    text
}
