//! Claude Code. Its hook payloads are read by [`HookEvent`](super::HookEvent).

mod meta;
mod notification;
mod outcome;
mod result_text;
mod row;
mod teammate;
mod transcript;
mod turns;

use flowledger_ledger::{
    ids::{CallId, HostName},
    signal::{Answer, CallEnded, CallStarted},
};
use serde::Deserialize;

use self::outcome::Outcome;
pub use self::{
    meta::{ChildMeta, ownership_key},
    transcript::Transcript,
};
use super::{
    FollowUp, Malformed, UNRECOGNISED, Voice, extract_reason,
    hook::Payload,
    json::{Nested, Text},
    unknown_answer,
};

/// The name under which its dispatches are recorded.
pub const HOST: HostName = HostName::from_static("claude-code");

/// The tools that start a child, or say how one ended.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Tool {
    Dispatch,
    /// Restarts a child that has ended.
    SendMessage,
    /// Starts a child only if the skill is forked.
    Skill,
    TaskStop,
    TaskOutput,
}

impl Tool {
    fn from_name(name: Text<'_>) -> Option<Self> {
        Some(match &*name.get()? {
            "Agent" | "Task" => Self::Dispatch,
            "SendMessage" => Self::SendMessage,
            "Skill" => Self::Skill,
            "TaskStop" => Self::TaskStop,
            "TaskOutput" | "AgentOutputTool" => Self::TaskOutput,
            _ => return None,
        })
    }
}

pub(super) fn is_dispatch_tool(name: Text<'_>) -> bool {
    Tool::from_name(name) == Some(Tool::Dispatch)
}

/// The input of any [`Tool`].
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Input<'a> {
    subagent_type: Text<'a>,
    description: Text<'a>,
    prompt: Text<'a>,
    skill: Text<'a>,
    r#type: Text<'a>,
    to: Text<'a>,
    recipient: Text<'a>,
    message: Text<'a>,
    content: Text<'a>,
    summary: Text<'a>,
}

impl Input<'_> {
    fn start(&self, call: CallId) -> CallStarted {
        CallStarted::new(call)
            .role(&*self.subagent_type.or_empty())
            .label(&self.description.or(self.skill).or(self.summary).or_empty())
            .prompt(&self.prompt.or_empty())
    }

    /// The agent that a `SendMessage` gives work to. A protocol message, such as a request to shut
    /// down, gives none.
    fn get_recipient(&self) -> Option<String> {
        let is_plain = self.message.or(self.content).get().is_some()
            && self.r#type.get().is_none_or(|kind| kind == "message");
        self.to.or(self.recipient).get().filter(|_| is_plain).map(Into::into)
    }
}

pub(super) fn translate_hook(
    hook: &Payload<'_>,
    voice: &mut Voice<'_>,
) -> Result<Option<FollowUp>, Malformed> {
    let event = hook.hook_event_name.or_empty();
    if event == "UserPromptSubmit" {
        voice.say_all(notification::read_unmarked(&hook.prompt.or_empty()));
        return Ok(None);
    }
    let Some(tool) = Tool::from_name(hook.tool_name) else { return Ok(None) };
    let failure = match &*event {
        "PreToolUse" | "PostToolUse" => None,
        "PostToolUseFailure" if hook.is_interrupt.is_set() => Some(Answer::cancelled()),
        "PostToolUseFailure" => Some(result_text::failure(&hook.error.or_empty(), None)),
        "PermissionDenied" => {
            Some(Answer::denied().reason(extract_reason(&hook.reason.or_empty())))
        }
        _ => return Ok(None),
    };
    let call: CallId = hook.tool_use_id.id("tool_use_id")?;
    let input: Input<'_> = hook.tool_input.cast::<Option<_>>().fields();
    let response: Nested<'_, Outcome<'_>> = hook.tool_response.cast();
    let outcome = (event == "PostToolUse").then(|| response.fields());
    let answer = match (tool, &outcome) {
        (Tool::Dispatch, Some(outcome)) => {
            Some(outcome.read_answer().unwrap_or_else(|| unknown_answer(UNRECOGNISED)))
        }
        (Tool::Dispatch, None) => failure,
        (Tool::Skill, Some(outcome)) if let Some(answer) = outcome.read_forked_skill() => {
            Some(answer)
        }
        (Tool::SendMessage, Some(outcome)) if let Some(ack) = outcome.read_resumption() => {
            Some(ack)
        }
        (Tool::SendMessage, _) => {
            let is_delivered = match &outcome {
                Some(outcome) => Some(outcome.is_delivered()),
                None => failure.map(|_| false),
            };
            let start = input.start(call);
            return Ok(input.get_recipient().map(|target| FollowUp {
                start,
                target,
                is_delivered,
            }));
        }
        (Tool::TaskStop | Tool::TaskOutput, Some(outcome)) => {
            voice.say_all(outcome.read_task_endings(tool, &call));
            return Ok(None);
        }
        _ => return Ok(None),
    };
    voice.say(input.start(call.clone()));
    voice.say_any(answer.map(|answer| CallEnded::new(call, answer)));
    Ok(None)
}
