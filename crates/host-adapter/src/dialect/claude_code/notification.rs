//! The `<task-notification>` that reports the end of a background job.

use flowledger_ledger::{
    ids::CallId,
    signal::{EndStatus, JobDone, Optional, Usage},
    usage::ModelUsage,
};

use super::{outcome::describe_last_request, result_text};
use crate::dialect::{UNRECOGNISED, extract_reason, is_one_element, notice_id};

/// The opening tag, the closing tag and the element that holds the id. The second is version 2.0's.
const ENVELOPES: [(&str, &str, &str); 2] = [
    ("<task-notification>", "</task-notification>", "task-id"),
    ("<agent-notification>", "</agent-notification>", "agent-id"),
];
/// Some versions add one such line after the envelope.
const TRAILERS: [&str; 2] = ["Full transcript available at: ", "Read the output file to retrieve"];
/// With this, `stopped` is the host's word for an outcome that it does not know.
const NO_RECORD: &str = "No completion record was found";
/// Further ids in one notification are not read.
const JOBS_MAX: usize = 256;

/// Reads text that a person could have typed, so it must be one envelope and nothing else.
pub(super) fn read_unmarked(text: &str) -> Vec<JobDone> {
    let text = text.trim();
    let text = match text.rsplit_once('\n') {
        Some((envelope, last)) if TRAILERS.iter().any(|line| last.starts_with(line)) => envelope,
        _ => text,
    };
    let is_envelope =
        ENVELOPES.iter().any(|(open, close, _)| is_one_element(text.trim_end(), open, close));
    if is_envelope { read_marked(text) } else { Vec::new() }
}

/// Reads text that the host has marked as its own notification.
pub(super) fn read_marked(text: &str) -> Vec<JobDone> {
    let envelopes = ENVELOPES.iter().filter_map(|it| Some((text.find(it.0)?, it)));
    let Some((start, (open, close, id_element))) = envelopes.min() else { return Vec::new() };
    let Some((inside, _)) = text[start + open.len()..].rsplit_once(close) else {
        return Vec::new();
    };
    // A model wrote the label in the summary and all of the result, so no field is taken from them.
    let prose =
        ["<summary>", "<result>", "<event>", open].into_iter().filter_map(|tag| inside.find(tag));
    let head = &inside[..prose.min().unwrap_or(inside.len())];
    let tail = ["</result>", "</summary>"].iter().filter_map(|tag| inside.rfind(tag)).max();
    let tail = &inside[tail.unwrap_or_default()..];
    let before_result = inside.split_once("<result>").map_or(inside, |(before, _)| before);

    let word = match find_element(head, "status") {
        Some(word) => word,
        // A monitor's event ends nothing, and has no status.
        None if inside.contains("<event>") => return Vec::new(),
        None => UNRECOGNISED,
    };
    let usage = result_text::parse_usage(find_element(tail, "usage").unwrap_or_default());
    let summary = find_element(before_result, "summary").unwrap_or_default();
    let note = before_result.rsplit_once("</summary>").map_or("", |(_, note)| note);
    let reply = find_element(inside, "result").unwrap_or_default();
    let (status, reason) = match parse_status(word) {
        EndStatus::Killed if is_outcome_unknown(summary, note) => (EndStatus::Vanished, ""),
        EndStatus::Completed if result_text::is_host_error(reply, usage.tokens) => {
            (EndStatus::Failed, reply)
        }
        EndStatus::Failed => {
            (EndStatus::Failed, summary.split_once("\" failed: ").map_or(summary, |(_, it)| it))
        }
        status => (status, ""),
    };
    let call = find_element(head, "tool-use-id");
    let jobs = head
        .split(&format!("<{id_element}>"))
        .skip(1)
        .take(JOBS_MAX)
        .filter_map(|rest| rest.split_once('<')?.0.trim().parse().ok())
        .collect::<Vec<_>>();
    let build_ending = |job| {
        let done = JobDone::new(job, status.clone());
        // One run notifies again after a pause, and then only its figures differ.
        let Usage { duration_ms, tokens } = usage;
        let figures = format!("{duration_ms:?} {tokens:?}");
        let notice = notice_id([done.job_id.as_str(), word, call.unwrap_or(inside), &figures]);
        done.call(Optional::parse(call))
            .notice(notice)
            .usage(usage)
            .usage_detail(describe_last_request(tokens, ModelUsage::request(None)))
            .reason(extract_reason(reason))
    };
    jobs.into_iter().map(build_ending).collect()
}

/// Reads the text of a `TaskOutput` result, for transcripts that keep no `toolUseResult`.
pub(super) fn read_task_output(text: &str, call: &CallId) -> Option<JobDone> {
    let head = text.split_once("<output>").map_or(text, |(head, _)| head);
    let status = parse_final_status(find_element(head, "status")?)?;
    let job = find_element(head, "task_id")?;
    Some(JobDone::new(job.parse().ok()?, status).notice(notice_id([call.as_str(), job])))
}

fn is_outcome_unknown(summary: &str, note: &str) -> bool {
    // A summary of several jobs begins with their number, and any other quotes a label first.
    let is_of_several = summary.starts_with(|first: char| first.is_ascii_digit());
    summary.starts_with(NO_RECORD)
        || is_of_several && summary.contains(NO_RECORD)
        || note.contains(NO_RECORD)
}

fn parse_status(word: &str) -> EndStatus {
    match word {
        "completed" => EndStatus::Completed,
        "failed" => EndStatus::Failed,
        "killed" | "stopped" => EndStatus::Killed,
        word => EndStatus::other(word),
    }
}

/// `None` for a task that has not ended.
pub(super) fn parse_final_status(word: &str) -> Option<EndStatus> {
    (!matches!(word, "running" | "pending")).then(|| parse_status(word))
}

pub(super) fn find_element<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = text.split_once(&format!("<{name}>"))?;
    Some(rest.split_once(&format!("</{name}>"))?.0.trim())
}
