//! The sentences in which dsh's log keeps what its hooks get as typed values.

use flowledger_ledger::{
    ids::JobId,
    signal::{Answer, AnswerKind, EndStatus, Optional},
    text::FailureReason,
};

use super::{event::TextBlock, job_status};
use crate::dialect::{
    UNRECOGNISED, extract_reason,
    json::{Content, List},
};

/// What a result that is no error says. A child's reply can resemble an ack, so only a whole
/// text is one.
pub(super) fn answer(text: &str) -> Answer {
    let id_after = |opening| {
        let id = text.strip_prefix(opening);
        id.filter(|id| !id.is_empty() && !id.contains(char::is_whitespace))
    };
    if let job @ Some(_) = id_after("started background subagent job ") {
        Answer::new(AnswerKind::Background).job(Optional::parse(job))
    } else if let child @ Some(_) = id_after("started subagent ") {
        Answer::new(AnswerKind::Continuable).child(Optional::parse(child))
    } else {
        Answer::ok()
    }
}

/// Reads `background job <id> (<kind>: <label>) finished [status: <word>…]`.
pub(super) fn job_notice(text: &str) -> Option<(JobId, EndStatus)> {
    let (job, rest) = text.strip_prefix("background job ")?.split_once(' ')?;
    // The model wrote the label, and could have put a bracket in it.
    let (_, status) =
        rest.rsplit_once("finished [status: ").or_else(|| rest.rsplit_once("[status: "))?;
    Some((job.parse().ok()?, leading_status(status)?))
}

/// Reads the bracket that the host puts on a line of its own after a job's output.
pub(super) fn job_output(text: &str) -> Option<EndStatus> {
    let text = text.trim_end().strip_suffix(']')?;
    let last = text.rsplit_once("\n[status: ").map(|(_, status)| status);
    leading_status(last.or_else(|| text.strip_prefix("[status: "))?)
        .filter(|status| !matches!(status, EndStatus::Other(_)))
}

fn leading_status(text: &str) -> Option<EndStatus> {
    text.split([',', ';', ']', ' ']).next().map(job_status)
}

/// Classifies a settlement by the words right after the child's id. Several failures have
/// "finished" further on.
pub(super) fn settlement(summary: &str, child: &str) -> EndStatus {
    let words = summary.split_once(&format!(" {child} ")).map_or("", |(_, words)| words);
    let failures = ["failed", "ran out of room", "declined", "ended abnormally"];
    if words.starts_with("finished and") || words.starts_with("finished.") {
        EndStatus::Completed
    } else if words.starts_with("was stopped") {
        EndStatus::Killed
    } else if failures.iter().any(|opening| words.starts_with(opening)) {
        EndStatus::Failed
    } else {
        EndStatus::other(words.split_whitespace().next().unwrap_or(UNRECOGNISED))
    }
}

/// The host's diagnostic in a settlement. It is the last block, unless that is the child's reply.
pub(super) fn find_failure_reason(content: Content<'_>) -> Optional<FailureReason> {
    let blocks: List<'_, TextBlock<'_>> = content.cast();
    let blocks = Vec::from_iter(blocks.objects().map(|block| block.text.or_empty()));
    match &blocks[..] {
        [.., previous, last]
            if last.starts_with("Subagent failure") && previous != "Its closing message:" =>
        {
            extract_reason(last)
        }
        _ => Optional::Absent,
    }
}
