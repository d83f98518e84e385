//! Turns a subagent's tool call into signals.
//!
//! The protocol has no word for a subagent. OpenCode passes on its own tool's input and output,
//! and other agents' inputs have the same fields, so the call is put back into OpenCode's form and
//! read by that dialect.

use agent_client_protocol::v1::schema::ToolCallStatus;
use flowledger::{
    Answer, Signal,
    acceptance::Redactor,
    dialect::{Findings, opencode::EventLog},
    signal::AnswerKind,
};
use serde_json::{Value, json};

use super::call::Call;

/// Names a call in its session. A model may use an id again, so its uses are counted from 0.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) id: String,
    pub(super) repeat: u32,
}

/// The call's start, and its answer if it is over.
pub(super) fn signals(
    session: &str,
    key: &Key,
    call: &Call,
    is_stopping: bool,
    redactor: &Redactor,
) -> Vec<Signal> {
    let status = match call.status {
        ToolCallStatus::Completed => "completed",
        ToolCallStatus::Failed => "error",
        _ => "running",
    };
    // What the call displays may be the child's own words, so only the raw output is read.
    let [output, error, metadata] = ["output", "error", "metadata"].map(|it| &call.output[it]);
    let mut part = json!({
        "tool": "task",
        "callID": key.id,
        "messageID": (key.repeat > 0).then(|| key.repeat.to_string()),
        "state": {
            "status": status, "input": call.input,
            "output": output, "error": error, "metadata": metadata,
        },
    });
    for stored in ["/state/input/description", "/state/error"] {
        if let Some(Value::String(text)) = part.pointer_mut(stored) {
            *text = redactor.redact(text).into_owned();
        }
    }
    let mut signals = read(session, part);
    if let Some(Signal::CallEnded(end)) = signals.last_mut() {
        refine(&mut end.result, call, is_stopping);
    }
    signals
}

/// An error, a refusal and a cancellation all read `failed`, but we know what we did.
fn refine(answer: &mut Answer, call: &Call, is_stopping: bool) {
    let is_detached = ["background", "run_in_background"].iter().any(|it| call.input[it] == true);
    match answer.kind {
        AnswerKind::Error if call.is_permitted == Some(false) => answer.kind = AnswerKind::Denied,
        AnswerKind::Error if is_stopping => answer.kind = AnswerKind::Cancelled,
        // The call has only started its child, and has given us nothing to follow it by.
        AnswerKind::Foreground if is_detached && answer.child_id.get().is_none() => {
            answer.kind = AnswerKind::Unknown;
        }
        _ => {}
    }
}

/// The ending, if any, in a message that the agent's own program wrote to its model.
pub(super) fn notice(session: &str, message: Option<String>, text: &str) -> Vec<Signal> {
    read(session, json!({"type": "text", "synthetic": true, "messageID": message, "text": text}))
}

fn read(session: &str, part: Value) -> Vec<Signal> {
    let record = json!({"type": "tool_use", "sessionID": session, "part": part});
    let mut found = Findings::default();
    if let Err(why) = EventLog::default().read(&record.to_string(), &mut found) {
        tracing::warn!(session, "a subagent's call is not recorded: {why}");
    }
    found.observations.into_iter().map(|observation| observation.signal).collect()
}
