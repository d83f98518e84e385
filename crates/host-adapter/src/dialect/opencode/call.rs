//! A dispatch, which hooks, events, run output and exports all describe with the same fields.

use flowledger_ledger::{
    ids::{CallId, MessageId, SessionId},
    signal::{Answer, AnswerKind, CallStarted, EndStatus, Optional},
    time::Timestamp,
};
use serde::Deserialize;

use super::{
    envelope::{self, Tag},
    failure::Failure,
};
use crate::dialect::{
    UNRECOGNISED,
    json::{Content, Flag, Nested, Number, Text},
    unknown_answer,
};

/// The states of a call, or of its child, that precede an ending.
const ACTIVE_STATES: [&str; 4] = ["pending", "streaming", "queued", "running"];

/// A message's part, or a tool hook's payload.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(super) struct Part<'a> {
    pub(super) r#type: Text<'a>,
    pub(super) id: Text<'a>,
    #[serde(rename = "callID")]
    call_id: Text<'a>,
    #[serde(rename = "sessionID")]
    pub(super) session_id: Text<'a>,
    #[serde(rename = "messageID")]
    pub(super) message_id: Text<'a>,
    pub(super) agent: Text<'a>,
    tool: Text<'a>,
    name: Text<'a>,
    pub(super) state: Nested<'a, State<'a>>,
    pub(super) time: Nested<'a, Times<'a>>,
    pub(super) text: Text<'a>,
    pub(super) synthetic: Flag<'a>,
}

impl Part<'_> {
    pub(super) fn is_dispatch(&self) -> bool {
        matches!(&*self.tool.or(self.name).or_empty(), "task" | "subagent")
    }

    pub(super) fn call(&self) -> Text<'_> {
        self.call_id.or(self.id)
    }

    /// Version 2 says so when a child has finished; version 1 says so when it has not.
    pub(super) fn detaches_by_default(&self) -> bool {
        self.tool.or(self.name).is("subagent")
    }
}

/// A part's `state`. A hook's payload has the same fields at its top.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(super) struct State<'a> {
    pub(super) status: Text<'a>,
    input: Nested<'a, Input<'a>>,
    args: Nested<'a, Input<'a>>,
    title: Text<'a>,
    output: Text<'a>,
    content: Content<'a>,
    error: Text<'a>,
    metadata: Nested<'a, Metadata<'a>>,
    result: Nested<'a, State<'a>>,
    pub(super) time: Nested<'a, Times<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Input<'a> {
    agent: Text<'a>,
    subagent_type: Text<'a>,
    description: Text<'a>,
    prompt: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Metadata<'a> {
    #[serde(rename = "sessionId")]
    child_v1: Text<'a>,
    #[serde(rename = "sessionID")]
    child_v2: Text<'a>,
    status: Text<'a>,
    background: Flag<'a>,
    interrupted: Flag<'a>,
    metadata: Nested<'a, Metadata<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(super) struct Times<'a> {
    start: Number<'a>,
    created: Number<'a>,
    end: Number<'a>,
    completed: Number<'a>,
}

impl Times<'_> {
    pub(super) fn began(&self) -> Option<Timestamp> {
        self.start.or(self.created).instant()
    }

    pub(super) fn ended(&self) -> Option<Timestamp> {
        self.end.or(self.completed).instant()
    }
}

impl<'a> State<'a> {
    pub(super) fn start(&self, call: CallId, message: Optional<MessageId>) -> CallStarted {
        let input = self.input.or(self.args).fields();
        let role = input.subagent_type.get();
        let role = role.unwrap_or_else(|| input.agent.or_empty().to_lowercase().into());
        CallStarted::new(call)
            .message(message)
            .role(&*role)
            .label(input.description.or(self.title).or_empty().trim())
            .prompt(&input.prompt.or_empty())
    }

    pub(super) fn is_answered(&self) -> bool {
        self.status.is_given() && !ACTIVE_STATES.contains(&&*self.status.or_empty())
    }

    /// `opencode run` nests the metadata twice.
    fn metadata(&self) -> Metadata<'a> {
        let outer = self.metadata.fields();
        outer.metadata.get().unwrap_or(outer)
    }

    /// The child that the metadata names, which it does while the call still runs.
    pub(super) fn child(&self) -> Option<SessionId> {
        let metadata = self.metadata();
        metadata.child_v1.or(metadata.child_v2).get()?.trim().parse().ok()
    }

    /// The answer of a call that ended with `status`. The hooks of version 1 give no `status`.
    pub(super) fn read_answer(&self, status: Option<&str>, detaches_by_default: bool) -> Answer {
        let nested = self.result.get();
        let result = nested.as_ref().unwrap_or(self);
        let answer = match status {
            Some("error") => {
                Failure::parse(self.error).to_answer(result.metadata().interrupted.is_set())
            }
            Some("completed") if self.result.is_given() && !result.has_output() => {
                unknown_answer(UNRECOGNISED)
            }
            Some("completed") => result.read_output(detaches_by_default),
            None if !self.status.is_given() && !self.error.is_given() && result.has_output() => {
                result.read_output(detaches_by_default)
            }
            word => unknown_answer(word.unwrap_or(UNRECOGNISED)),
        };
        let child = result.child().or_else(|| answer.child_id.get().cloned());
        answer.child(child)
    }

    fn has_output(&self) -> bool {
        self.output.get().is_some() || self.content.is_given() || self.metadata.get().is_some()
    }

    /// The answer of a call whose tool returned.
    fn read_output(&self, detaches_by_default: bool) -> Answer {
        let metadata = self.metadata();
        let text = self.output.get().filter(|_| !self.content.is_given());
        let text = text.unwrap_or_else(|| self.content.text());
        // A child's reply can name any session, so only the host's first line is read.
        let tag = Tag::opening(&text);
        let named = tag.as_ref().map(|tag| tag.child.clone());
        let child = self.child().or(named).or_else(|| envelope::named_on_first_line(&text));

        let is_unparsed = metadata.status.is_given()
            || self.metadata.is_given() && self.metadata.get().is_none()
            || envelope::has_opening(&text);
        let word = metadata.status.get().or(tag.map(|tag| tag.state.into()));
        let answer = match word.as_deref().map(envelope::status) {
            Some(EndStatus::Completed) => Answer::ok(),
            Some(EndStatus::Failed) => Answer::error().reason(envelope::extract_error(&text)),
            Some(EndStatus::Killed) => Answer::cancelled(),
            Some(EndStatus::Other(word)) if !ACTIVE_STATES.contains(&&*word) => {
                unknown_answer(&word)
            }
            Some(_) => Answer::new(AnswerKind::Background),
            None if metadata.background.is_set() => Answer::new(AnswerKind::Background),
            None if is_unparsed => unknown_answer(UNRECOGNISED),
            None if !detaches_by_default => Answer::ok(),
            None if child.is_some() => Answer::new(AnswerKind::Background),
            None => unknown_answer(UNRECOGNISED),
        };
        answer.child(child)
    }
}

/// Whether the child may still run after `answer`.
pub(super) fn leaves_child_running(answer: &Answer) -> bool {
    matches!(answer.kind, AnswerKind::Background | AnswerKind::Other(_))
}

/// No ending can come for a detached child that has no id of its own, so its dispatch is lost.
pub(super) fn usable(answer: Answer, caller: &SessionId) -> Answer {
    match answer.child_id.get() {
        Some(child) if child != caller => answer,
        _ if answer.kind == AnswerKind::Background => Answer::new(AnswerKind::Unknown),
        _ => answer.child(None),
    }
}
