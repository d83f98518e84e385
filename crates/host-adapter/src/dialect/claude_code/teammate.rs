//! The message in which the host tells a lead that a teammate has stopped working.

use flowledger_ledger::{
    signal::{EndStatus, JobDone},
    time::Timestamp,
};
use serde::Deserialize;

use crate::dialect::{
    extract_reason,
    json::{self, Text},
};

const OPEN: &str = "<teammate-message ";
const CLOSE: &str = "</teammate-message>";
/// The host's only words before the first message.
const PREAMBLE: &str = "Another Claude session sent a message";

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a", rename_all = "camelCase")]
struct Body<'a> {
    r#type: Text<'a>,
    from: Text<'a>,
    timestamp: Text<'a>,
    idle_reason: Text<'a>,
    failure_reason: Text<'a>,
}

/// The end of a teammate's run, under its name.
pub(super) struct TeammateEnding {
    pub(super) done: JobDone,
    /// When it stopped, which can be long before its lead is told.
    pub(super) at: Option<Timestamp>,
}

/// Reads a user message that is a list of teammates' messages.
pub(super) fn read_messages(text: &str) -> Vec<TeammateEnding> {
    let mut rest = match text.split_once('\n') {
        Some((first_line, rest)) if first_line.starts_with(PREAMBLE) => rest,
        _ => text,
    };
    let mut endings = Vec::new();
    while let Some(message) = rest.trim_start().strip_prefix(OPEN)
        && let Some((message, after)) = message.split_once(CLOSE)
        && let Some((attributes, body)) = message.split_once('>')
    {
        rest = after;
        let sender = attributes.strip_prefix("teammate_id=\"").and_then(|it| it.split_once('"'));
        // What a model sends has a summary, and may imitate the host.
        if let Some((sender, _)) = sender.filter(|(_, others)| !others.contains("summary=")) {
            endings.extend(read_body(sender, body));
        }
    }
    let is_whole = rest.trim().is_empty() || text.starts_with(PREAMBLE);
    if is_whole { endings } else { Vec::new() }
}

/// Reads one message of the teammate `sender`.
pub(super) fn read_body(sender: &str, body: &str) -> Option<TeammateEnding> {
    let body: Body<'_> = json::record(body).ok().filter(|body: &Body<'_>| body.from.is(sender))?;
    let status = match (&*body.r#type.get()?, body.idle_reason.get().as_deref()) {
        ("idle_notification", None | Some("available")) => EndStatus::Completed,
        ("idle_notification", Some("failed")) => EndStatus::Failed,
        ("idle_notification", Some("interrupted")) | ("shutdown_approved", _) => EndStatus::Killed,
        ("idle_notification", Some(word)) => EndStatus::other(word),
        _ => return None,
    };
    let reason = extract_reason(&body.failure_reason.or_empty());
    let done = JobDone::new(sender.parse().ok()?, status).reason(reason);
    Some(TeammateEnding { done, at: body.timestamp.instant() })
}
