//! An agent's status, which Codex states in many places and always in the same form.

use std::{borrow::Cow, collections::BTreeMap};

use flowledger_ledger::{
    signal::{ChildDone, EndStatus, JobDone, Optional},
    text::FailureReason,
};
use serde::Deserialize;

use crate::dialect::{
    Voice, extract_reason,
    json::{self, Field, Nested, Text},
    notice_id,
};

/// A word, or an object whose one key is the word and whose value is the agent's last text.
pub(super) type Status<'a> = Field<'a, ()>;
/// By agent.
pub(super) type Statuses<'a> = Nested<'a, BTreeMap<String, Status<'a>>>;

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Statement<'a> {
    agent_path: Text<'a>,
    agent_id: Text<'a>,
    status: Status<'a>,
    previous_status: Status<'a>,
}

fn word_and_text(status: Status<'_>) -> Option<(Cow<'_, str>, Cow<'_, str>)> {
    if let Some(word) = status.cast::<String>().get() {
        return Some((word, "".into()));
    }
    let tagged: Nested<'_, BTreeMap<String, Text<'_>>> = status.cast();
    tagged.get()?.pop_first().map(|(word, text)| (word.into(), text.or_empty()))
}

fn is_active(word: &str) -> bool {
    matches!(word, "pending_init" | "running")
}

/// Reports how `agent`, a thread id or a path, ended, unless it has not.
pub(super) fn report(agent: &str, status: Status<'_>, voice: &mut Voice<'_>) {
    if let Some((word, text)) = word_and_text(status).filter(|(word, _)| !is_active(word)) {
        end(agent, &word, &text, voice);
    }
}

pub(super) fn report_all(statuses: Statuses<'_>, voice: &mut Voice<'_>) {
    for (agent, status) in statuses.fields() {
        report(&agent, status, voice);
    }
}

fn end(agent: &str, word: &str, text: &str, voice: &mut Voice<'_>) {
    let status = match word {
        "completed" => EndStatus::Completed,
        "errored" => EndStatus::Failed,
        "interrupted" | "shutdown" => EndStatus::Killed,
        "not_found" => EndStatus::Vanished,
        word => EndStatus::other(word),
    };
    let notice = notice_id([agent, word, text]);
    let reason = if status == EndStatus::Failed { extract_reason(text) } else { Optional::Absent };
    if agent.starts_with('/') {
        let done = agent.parse().ok().map(|path| JobDone::new(path, status));
        voice.say_any(done.map(|done| done.notice(notice).reason(reason)));
    } else {
        let done = agent.parse().ok().map(|id| ChildDone::new(id, status));
        voice.say_any(done.map(|done| done.notice(notice).reason(reason)));
    }
}

/// Reads the output of `wait_agent`.
pub(super) fn waited(output: &str, voice: &mut Voice<'_>) {
    let output = json::repair(output);
    report_all(json::record::<Statement<'_>>(&output).unwrap_or_default().status.cast(), voice);
}

/// Reads the output of `close_agent`, which stops an agent that was still at work.
pub(super) fn closed(agent: &str, output: &str, voice: &mut Voice<'_>) {
    let output = json::repair(output);
    let output: Statement<'_> = json::record(&output).unwrap_or_default();
    match word_and_text(output.previous_status.or(output.status)) {
        Some((word, _)) if is_active(&word) => end(agent, "shutdown", "", voice),
        Some((word, text)) => end(agent, &word, &text, voice),
        None => {}
    }
}

/// Reads a user message, which counts only if it is one notification and nothing else.
pub(super) fn notification(text: &str, voice: &mut Voice<'_>) {
    let inside = text.trim().strip_prefix("<subagent_notification>");
    let inside = inside.and_then(|rest| rest.strip_suffix("</subagent_notification>"));
    let inside = inside.map(json::repair);
    if let Some(Ok(notice)) = inside.as_deref().map(json::record::<Statement<'_>>) {
        report(&notice.agent_path.or(notice.agent_id).or_empty(), notice.status, voice);
    }
}

/// How a child ended and why, if `text` is its final answer. For a child that gave none, the host
/// writes one.
pub(super) fn final_answer(text: &str) -> Option<(EndStatus, Optional<FailureReason>)> {
    let rest = text.strip_prefix("Message Type: FINAL_ANSWER")?;
    let status = match rest.split_once("\nPayload:").map_or("", |(_, payload)| payload.trim()) {
        "Agent shut down." => EndStatus::Killed,
        "Agent was not found." => EndStatus::Vanished,
        payload if let Some(error) = payload.strip_prefix("Agent errored:") => {
            return Some((EndStatus::Failed, extract_reason(error)));
        }
        _ => EndStatus::Completed,
    };
    Some((status, Optional::Absent))
}
