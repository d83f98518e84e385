//! The `error` of a call or a message: a string, or an object whose fields vary by version.

use flowledger_ledger::{
    event::Ending,
    ids::SessionId,
    signal::{Answer, AnswerKind},
    text::FailureReason,
};
use serde::Deserialize;

use crate::dialect::{
    extract_reason,
    json::{Nested, Text},
};

const CANCELLATION_TYPES: [&str; 2] = ["aborted", "MessageAbortedError"];
const CANCELLATION_MESSAGES: [&str; 5] = [
    "Tool execution aborted",
    "Tool execution interrupted",
    "Task cancelled",
    "Cancelled",
    "Subagent cancelled",
];
const DENIAL_PREFIXES: [&str; 4] = [
    "The user rejected permission",
    "The user has specified a rule",
    "The user declined this tool call",
    "Subagent denied",
];

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct ErrorFields<'a> {
    r#type: Text<'a>,
    name: Text<'a>,
    message: Text<'a>,
    data: Nested<'a, ErrorFields<'a>>,
}

pub(super) struct Failure {
    error_type: String,
    message: String,
}

impl Failure {
    pub(super) fn parse(error: Text<'_>) -> Self {
        let fields = error.cast::<Option<ErrorFields<'_>>>().fields();
        let message = fields.message.or(fields.data.fields().message).or(error).or_empty();
        // A task that a command started has the second prefix before the cause.
        let message = message.trim_prefix("Error: ").trim_prefix("Tool execution failed: ");
        Self {
            error_type: fields.r#type.or(fields.name).or_empty().into(),
            message: message.into(),
        }
    }

    /// The answer of a call that failed. `is_interrupted` is the flag in the call's metadata.
    pub(super) fn to_answer(&self, is_interrupted: bool) -> Answer {
        let (summary, child, cause) = match split_child_failure(&self.message) {
            Some((summary, child, cause)) => (summary, Some(child), cause),
            None => (&*self.message, None, &*self.message),
        };
        let is_denied = self.error_type == "permission.rejected"
            || DENIAL_PREFIXES.iter().any(|prefix| summary.starts_with(prefix));
        let is_cancelled = self.has_cancellation_type() || CANCELLATION_MESSAGES.contains(&summary);
        let answer = if is_interrupted || is_cancelled && !is_denied {
            Answer::cancelled()
        } else {
            let kind = if is_denied { AnswerKind::Denied } else { AnswerKind::Error };
            Answer::new(kind).reason(extract_reason(cause))
        };
        answer.child(child)
    }

    /// How a turn ends whose request failed, and why.
    pub(super) fn to_ending(&self) -> (Ending, Option<FailureReason>) {
        if self.has_cancellation_type() {
            return (Ending::Cancelled, None);
        }
        let text = if self.message.is_empty() { &self.error_type } else { &self.message };
        (Ending::Error, extract_reason(text).into_option())
    }

    fn has_cancellation_type(&self) -> bool {
        CANCELLATION_TYPES.contains(&&*self.error_type)
    }
}

/// Splits `Subagent failed (sessionID: ID): CAUSE` into the summary, the child and the cause.
fn split_child_failure(message: &str) -> Option<(&str, SessionId, &str)> {
    let (summary, rest) = message.split_once(" (")?;
    if !matches!(summary, "Subagent failed" | "Subagent cancelled") {
        return None;
    }
    let rest = rest.strip_prefix("sessionID: ").or_else(|| rest.strip_prefix("task_id: "))?;
    let (child, cause) = rest.split_once(')')?;
    Some((summary, child.parse().ok()?, cause.trim_prefix(": ")))
}
