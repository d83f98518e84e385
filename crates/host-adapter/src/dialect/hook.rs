//! The hook payload that Claude Code defined and Codex adopted.

use std::path::{Path, PathBuf};

use flowledger_ledger::{
    ids::{HostName, SessionId},
    signal::{CallStarted, Observation, Signal},
};
use serde::Deserialize;

use super::{
    Malformed, Voice, claude_code, codex, cwd_hint,
    json::{self, Field, Flag, Text},
};

/// What a hook asks of its handler, beyond recording its observations.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Moment {
    /// A dispatch is about to run, and can still be refused. Its start is the only observation.
    BeforeDispatch,
    /// A call, a child, a turn or the session stopped. The transcripts may say more than the payload.
    Stopped,
    /// Nothing more.
    Other,
}

/// A message to a child. It is a dispatch only if that child has ended, which the ledger knows.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct FollowUp {
    /// The start of the dispatch that it would be.
    pub start: CallStarted,
    /// The child's id or alias.
    pub target: String,
    /// Whether it reached the child. `None` before the call runs.
    pub is_delivered: Option<bool>,
}

/// One hook payload of Claude Code or Codex, translated.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct HookEvent {
    /// Which of the two sent it.
    pub host: HostName,
    /// The session that a person started.
    pub root: SessionId,
    /// The session that acted: a child, if the payload names one.
    pub session: SessionId,
    /// What it asks for.
    pub moment: Moment,
    /// What it reports.
    pub observations: Vec<Observation>,
    /// The message to a child that it is about, unless the observations settle what that is.
    pub follow_up: Option<FollowUp>,
    /// The logs that hold the calls of the session, and of its caller, as far as the payload says.
    pub transcripts: Vec<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(super) struct Payload<'a> {
    pub(super) hook_event_name: Text<'a>,
    session_id: Text<'a>,
    agent_id: Text<'a>,
    turn_id: Text<'a>,
    cwd: Text<'a>,
    transcript_path: Text<'a>,
    agent_transcript_path: Text<'a>,
    pub(super) tool_name: Text<'a>,
    pub(super) tool_use_id: Text<'a>,
    pub(super) tool_input: Field<'a, ()>,
    pub(super) tool_response: Field<'a, ()>,
    pub(super) error: Text<'a>,
    pub(super) reason: Text<'a>,
    pub(super) is_interrupt: Flag<'a>,
    pub(super) prompt: Text<'a>,
}

impl Payload<'_> {
    fn host(&self) -> HostName {
        let path = self.transcript_path.or_empty();
        let file = path.rsplit(['/', '\\']).next().unwrap_or_default();
        let codex = self.turn_id.is_given()
            || file.starts_with("rollout-")
            || codex::is_agent_tool(&self.tool_name.or_empty());
        if codex && !claude_code::is_dispatch_tool(self.tool_name) {
            codex::HOST
        } else {
            claude_code::HOST
        }
    }

    fn transcripts(&self, host: &HostName) -> Vec<PathBuf> {
        let path = |field: Text<'_>| field.get().map(|path| PathBuf::from(&*path));
        let named = path(self.transcript_path);
        let child = path(self.agent_transcript_path).or_else(|| {
            let root = named.as_deref().filter(|_| *host == claude_code::HOST)?;
            child_transcript(root, &self.agent_id.get()?)
        });
        named.into_iter().chain(child).collect()
    }
}

/// Where Claude Code keeps the transcript of `child`, given that of its `root` session.
pub(crate) fn child_transcript(root: &Path, child: &str) -> Option<PathBuf> {
    (!child.contains(['/', '\\']))
        .then(|| root.with_extension("").join("subagents").join(format!("agent-{child}.jsonl")))
}

impl HookEvent {
    /// Translates what the host wrote to the hook's standard input.
    pub fn parse(payload: &str) -> Result<Self, Malformed> {
        let payload = json::repair(payload);
        let payload: Payload<'_> = json::record(&payload)?;
        let name = payload.hook_event_name.get().ok_or(Malformed::Missing("hook_event_name"))?;
        let host = payload.host();
        let root: SessionId = payload.session_id.id("session_id")?;
        let session: SessionId = payload.agent_id.or(payload.session_id).id("agent_id")?;

        let mut observations = Vec::new();
        let mut voice = Voice::new(host.clone(), session.clone(), &mut observations);
        let mut follow_up = if host == codex::HOST {
            codex::translate_hook(&payload, &mut voice)?
        } else {
            claude_code::translate_hook(&payload, &mut voice)?
        };
        let has_signals = !voice.said.is_empty();
        let moment = match &*name {
            "PreToolUse" if has_signals => Moment::BeforeDispatch,
            "SubagentStop" | "Stop" | "SessionEnd" => Moment::Stopped,
            _ if has_signals => Moment::Stopped,
            _ => Moment::Other,
        };
        // With these reasons the process goes on under another session id, and so do its children.
        if name == "SessionEnd" && !matches!(&*payload.reason.or_empty(), "clear" | "resume") {
            voice.say(Signal::SessionEnded);
        }
        if moment == Moment::Other && payload.agent_id.is_given() {
            voice.say(Signal::Heartbeat);
            voice.session = root.clone();
            voice.say(Signal::ChildHeartbeat { child_id: session.clone() });
        }
        if let Some(follow_up) = &mut follow_up {
            follow_up.start.hint = cwd_hint(payload.cwd.get().as_deref());
        }
        for observation in &mut observations {
            if let Signal::CallStarted(start) = &mut observation.signal {
                start.hint = cwd_hint(payload.cwd.get().as_deref());
            }
        }
        Ok(Self {
            transcripts: payload.transcripts(&host),
            host,
            root,
            session,
            moment,
            observations,
            follow_up,
        })
    }

    /// Whether `payload` may come before a dispatch runs. One that cannot be read may, unless it
    /// can be seen to be about another event or tool.
    pub fn precedes_dispatch(payload: &str) -> bool {
        let payload = json::repair(payload);
        let payload: Payload<'_> = json::record(&payload).unwrap_or_default();
        let tool = payload.tool_name;
        let is_dispatch_tool =
            claude_code::is_dispatch_tool(tool) || codex::is_dispatch_tool(&tool.or_empty());
        payload.hook_event_name.get().is_none_or(|event| event == "PreToolUse")
            && (is_dispatch_tool || tool.get().is_none())
    }

    pub(super) fn host_of(record: &str) -> Option<HostName> {
        json::record::<Payload<'_>>(record).ok().map(|payload| payload.host())
    }

    /// What a hook prints to refuse a dispatch. Both hosts show `reason` to the model.
    pub fn refusal(reason: &str) -> String {
        let decision = serde_json::json!({
            "hookEventName": "PreToolUse",
            "permissionDecision": "deny",
            "permissionDecisionReason": reason,
        });
        serde_json::json!({ "hookSpecificOutput": decision }).to_string()
    }
}
