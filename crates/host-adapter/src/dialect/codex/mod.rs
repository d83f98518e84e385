//! Codex CLI. Its hook payloads are read by [`HookEvent`](super::HookEvent).

mod rollout;
mod row;
mod status;
mod turns;

use flowledger_ledger::{
    ids::{CallId, HostName, NoticeId},
    signal::{Answer, AnswerKind, CallEnded, CallStarted, ChildDone, Signal},
    text::Label,
};
use serde::Deserialize;

pub use self::rollout::Rollout;
use super::{
    Findings, FollowUp, LogSummary, Malformed, UNRECOGNISED, Voice, extract_reason,
    hook::Payload,
    json::{self, Text},
    notice_id, unknown_answer,
};

/// The name under which its dispatches are recorded.
pub const HOST: HostName = HostName::from_static("codex");

/// The tools that start a child, or say how one ended.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Tool {
    Spawn,
    /// Restarts a child that has ended.
    FollowUp,
    Wait,
    /// Stops a child, and answers with the status that it had.
    Close,
}

impl Tool {
    /// Hooks glue the namespace to the name, and rollouts keep the two apart.
    fn named(name: &str) -> Option<Self> {
        let tools = [
            ("spawn_agent", Self::Spawn),
            ("followup_task", Self::FollowUp),
            ("assign_task", Self::FollowUp),
            ("send_input", Self::FollowUp),
            ("wait_agent", Self::Wait),
            ("wait", Self::Wait),
            ("close_agent", Self::Close),
            ("stop_agent", Self::Close),
            ("interrupt_agent", Self::Close),
        ];
        let is_hosts = !name.starts_with("mcp__");
        tools.into_iter().find(|(end, _)| is_hosts && name.ends_with(end)).map(|(_, tool)| tool)
    }
}

pub(super) fn is_dispatch_tool(name: &str) -> bool {
    Tool::named(name) == Some(Tool::Spawn)
}

pub(super) fn is_agent_tool(name: &str) -> bool {
    Tool::named(name).is_some()
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Arguments<'a> {
    agent_type: Text<'a>,
    task_name: Text<'a>,
    message: Text<'a>,
    target: Text<'a>,
    id: Text<'a>,
}

impl<'a> Arguments<'a> {
    /// A model can write arguments that are not JSON. The call was made all the same.
    fn parse(json: &'a str) -> Self {
        json::record(json).unwrap_or_default()
    }

    fn start(&self, call: CallId) -> CallStarted {
        CallStarted::new(call)
            .role(&*self.agent_type.or_empty())
            .label(&self.task_name.or_empty())
            .prompt(&self.message.or_empty())
    }

    fn get_target(&self) -> String {
        self.target.or(self.id).or_empty().into()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Spawned<'a> {
    agent_id: Text<'a>,
    task_name: Text<'a>,
}

/// A spawn has no error flag: it succeeded if its output is JSON, and failed if that is prose.
fn spawn_answer(output: &str) -> Answer {
    let output = json::repair(output.trim());
    let is_prose = !output.starts_with(['{', '[']) && !matches!(&*output, "" | "null");
    match json::record::<Spawned<'_>>(&output) {
        Ok(spawned) if spawned.agent_id.or(spawned.task_name).is_given() => {
            Answer::new(AnswerKind::Continuable)
                .child(spawned.agent_id.optional())
                .job(spawned.task_name.optional())
        }
        _ if !is_prose => unknown_answer(UNRECOGNISED),
        _ if output == "aborted" || output.starts_with("aborted by user") => Answer::cancelled(),
        _ if output.starts_with("Tool call blocked by PreToolUse hook") => {
            Answer::denied().reason(extract_reason(&output))
        }
        _ => Answer::error().reason(extract_reason(&output)),
    }
}

/// A follow-up that reached its target has an empty or a JSON output. A failure is prose.
fn is_follow_up_delivered(output: &str) -> bool {
    output.trim().is_empty() || json::record::<Spawned<'_>>(&json::repair(output)).is_ok()
}

/// The time in a version 7 UUID, such as a thread's or a turn's id, in milliseconds since the epoch.
pub(crate) fn get_creation_time(id: &str) -> Option<u64> {
    let is_version_7 = id.len() == 36 && id.get(13..15) == Some("-7");
    let digits = [id.get(..8)?, id.get(9..13)?].concat();
    u64::from_str_radix(&digits, 16).ok().filter(|_| is_version_7)
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct IndexRow<'a> {
    id: Text<'a>,
    thread_name: Text<'a>,
}

/// Reads a row of `session_index.jsonl`.
pub(super) fn read_title(record: &str, found: &mut Findings) -> Result<(), Malformed> {
    let record = json::repair(record);
    let row: IndexRow<'_> = json::record(&record)?;
    let session = row.id.id("id")?;
    if let title @ Some(_) = Label::new(&row.thread_name.or_empty()) {
        found.summaries.push(LogSummary { title, ..LogSummary::new(session) });
    }
    Ok(())
}

pub(super) fn translate_hook(
    hook: &Payload<'_>,
    voice: &mut Voice<'_>,
) -> Result<Option<FollowUp>, Malformed> {
    let follow_up = read_hook(hook, voice)?;
    // A hook can report a child whose spawn no hook saw. The rollout's word must then still count.
    for said in voice.said.iter_mut() {
        if let Signal::ChildDone(ChildDone { notice_id: id, .. }) = &mut said.signal {
            *id = notice_id(["hook", id.get().map_or("", NoticeId::as_str)]);
        }
    }
    Ok(follow_up)
}

fn read_hook(hook: &Payload<'_>, voice: &mut Voice<'_>) -> Result<Option<FollowUp>, Malformed> {
    let answered = match &*hook.hook_event_name.or_empty() {
        "PreToolUse" => false,
        "PostToolUse" => true,
        "UserPromptSubmit" => {
            status::notification(&hook.prompt.or_empty(), voice);
            return Ok(None);
        }
        _ => return Ok(None),
    };
    let Some(tool) = Tool::named(&hook.tool_name.or_empty()) else { return Ok(None) };
    let (input, output) = (hook.tool_input.embedded(), hook.tool_response.embedded());
    let input = json::repair(&input);
    let arguments = Arguments::parse(&input);
    match tool {
        Tool::Spawn => {
            let call: CallId = hook.tool_use_id.id("tool_use_id")?;
            voice.say(arguments.start(call.clone()));
            voice.say_any(answered.then(|| CallEnded::new(call, spawn_answer(&output))));
        }
        Tool::FollowUp => {
            let start = CallStarted::new(hook.tool_use_id.id("tool_use_id")?);
            let is_delivered = answered.then(|| is_follow_up_delivered(&output));
            let target = Some(arguments.get_target()).filter(|target| !target.is_empty());
            return Ok(target.map(|target| FollowUp { start, target, is_delivered }));
        }
        Tool::Wait if answered => status::waited(&output, voice),
        Tool::Close if answered => status::closed(&arguments.get_target(), &output, voice),
        Tool::Wait | Tool::Close => {}
    }
    Ok(None)
}
