//! Where a child's own log is, given the log that a hook's payload names.

use std::path::{Path, PathBuf};

use flowledger_ledger::{ids::SessionId, time::Timestamp};

use crate::dialect::{HookEvent, child_transcript, codex};

const DAY_MS: i64 = 86_400_000;

/// `started_at` is the time of the first dispatch of `child`.
pub(super) fn find(event: &HookEvent, child: &SessionId, started_at: Timestamp) -> Option<PathBuf> {
    let known_log = event.transcripts.first()?;
    if event.host == codex::HOST {
        return find_rollout(known_log, child, started_at);
    }
    child_transcript(known_log, child.as_str()).filter(|path| path.is_file())
}

/// Codex files a rollout under the local date of its start, which is within a day of the UTC date.
fn find_rollout(known_log: &Path, child: &SessionId, started_at: Timestamp) -> Option<PathBuf> {
    let get_directory = |offset_ms: i64| {
        let instant =
            jiff::Timestamp::from_millisecond(started_at.as_millis().saturating_add(offset_ms));
        Some(known_log.ancestors().nth(4)?.join(instant.ok()?.strftime("%Y/%m/%d").to_string()))
    };
    let dated = [0, -DAY_MS, DAY_MS].into_iter().filter_map(get_directory);
    let directories = known_log.parent().map(Path::to_owned).into_iter().chain(dated);
    let suffix = format!("-{child}.jsonl");
    let mut files = directories.flat_map(|directory| directory.read_dir()).flatten().flatten();
    files.find(|file| file.file_name().to_string_lossy().ends_with(&suffix)).map(|file| file.path())
}
