//! DeepSeek Harness.

mod catalog;
mod event;
mod hooks;
mod log;
mod notice;
mod turns;

use std::sync::Arc;

use flowledger_ledger::{
    ids::{CallId, HostName, MessageId},
    input::parse_json,
    signal::{Answer, AnswerKind, CallStarted, EndStatus, HostEvent, LogBody, LogEvent, Optional},
};
use serde::{Deserialize, Serialize};

pub use self::{hooks::Hooks, log::SessionLog};
use super::{
    extract_reason,
    json::{self, Field, Nested, Number, Text},
};

/// The name under which its dispatches are recorded.
pub const HOST: HostName = HostName::from_static("dsh");

/// The tools that start a child, whose names are part of the host's configuration. By default,
/// those that begin with `subagent`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DispatchTools(Arc<[String]>);

impl Default for DispatchTools {
    fn default() -> Self {
        Self::with_prefixes(["subagent"])
    }
}

impl DispatchTools {
    /// The tools whose names begin with one of `prefixes`.
    pub fn with_prefixes(prefixes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(prefixes.into_iter().map(Into::into).collect())
    }

    /// The prefixes.
    pub fn prefixes(&self) -> &[String] {
        &self.0
    }

    fn include(&self, name: &str) -> bool {
        self.0.iter().any(|prefix| name.starts_with(prefix))
    }
}

/// Part of a call's identity, since some providers start their call ids again in every step.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Step(Option<(u64, u64)>);

impl Step {
    fn advance(&mut self, turn: Number<'_>, step: Number<'_>) {
        self.0 = turn.count().zip(step.count()).or(self.0);
    }

    fn message(self) -> Optional<MessageId> {
        Optional::parse(self.0.map(|(turn, step)| format!("{turn}.{step}")).as_deref())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Arguments<'a> {
    description: Text<'a>,
    prompt: Text<'a>,
    job_id: Text<'a>,
    subagent_id: Text<'a>,
    agent_id: Text<'a>,
    target: Text<'a>,
    name: Text<'a>,
    to: Text<'a>,
}

/// Passes the fields of a call's `arguments` to `read`.
fn read_arguments<T>(arguments: Field<'_, ()>, read: impl FnOnce(Arguments<'_>) -> T) -> T {
    let arguments = arguments.embedded();
    // A model can write arguments that are not JSON. The call was made all the same.
    read(json::record(&json::repair(&arguments)).unwrap_or_default())
}

fn start(call: CallId, step: Step, tool: &str, arguments: Field<'_, ()>) -> CallStarted {
    read_arguments(arguments, |arguments| {
        CallStarted::new(call)
            .message(step.message())
            .default_role(tool)
            .label(&arguments.description.or_empty())
            .prompt(&arguments.prompt.or_empty())
    })
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Fault<'a> {
    code: Text<'a>,
    message: Text<'a>,
    info: Nested<'a, Fault<'a>>,
}

impl Fault<'_> {
    /// The answer of a failed call, whose result reads `text`.
    fn answer(&self, text: &str) -> Answer {
        let message = self.message.get();
        let text = message.as_deref().unwrap_or(text);
        let text = text.trim_prefix("Error: ");
        let first_line = text.lines().next().unwrap_or_default().trim_end();
        let quotes_tool = |before, after| {
            let mut pieces = first_line.splitn(3, '"').map(str::trim);
            pieces.next() == Some(before) && pieces.nth(1).is_some_and(|it| it.starts_with(after))
        };
        let answer = match &*self.code.or(self.info.fields().code).or_empty() {
            "TOOL_OUTCOME_UNKNOWN" => Answer::new(AnswerKind::Unknown),
            "ABORTED" | "ABORTED_BEFORE_DISPATCH" | "APPROVAL_CANCELLED" => Answer::cancelled(),
            "APPROVAL_REJECTED" => Answer::denied(),
            _ if first_line == "subagent run was cancelled" => Answer::cancelled(),
            _ if first_line.starts_with("tool call aborted") => Answer::cancelled(),
            _ if quotes_tool("approval for tool", "was cancelled") => Answer::cancelled(),
            _ if quotes_tool("the user rejected tool", "") => Answer::denied(),
            _ if quotes_tool("tool", "requires approval") => Answer::denied(),
            _ => Answer::error(),
        };
        // The host appends the child's unfinished reply, which is not to be stored.
        let error_text = text.split_once("\nPartial output").map_or(text, |(error, _)| error);
        answer.reason(extract_reason(error_text))
    }
}

fn job_status(word: &str) -> EndStatus {
    match word {
        "completed" => EndStatus::Completed,
        "failed" => EndStatus::Failed,
        "killed" => EndStatus::Killed,
        word => EndStatus::other(word),
    }
}

fn parse_stop_reason(word: &str) -> EndStatus {
    match word {
        "completed" => EndStatus::Completed,
        "aborted" | "cancelled" => EndStatus::Killed,
        "error" | "max-tokens" | "refusal" => EndStatus::Failed,
        word => EndStatus::other(word),
    }
}

/// The event, if it belongs to the catalog or to a workflow run.
fn kept_event(kind: &str, event: &str) -> Option<LogEvent> {
    (kind == "subagent/catalog" || kind.starts_with("tool-workflow/")).then(|| {
        let malformed = LogEvent { seq: None, time: None, body: LogBody::Malformed };
        parse_json::<HostEvent>(event).map_or(malformed, LogEvent::from)
    })
}
