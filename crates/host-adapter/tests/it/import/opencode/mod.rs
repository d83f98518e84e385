//! OpenCode's exports, events and databases, imported into a ledger.

mod database;
mod events;
mod exports;

use flowledger::{Dispatch, Filter};
use serde_json::{Value, json};

use super::Logs;
use crate::dialect::with;

const LEAD: &str = "ses_lead";

/// A session and its messages, in the form of an export of either version.
struct Session {
    info: Value,
    messages: Vec<Value>,
}

impl Session {
    fn lead(messages: Vec<Value>) -> Self {
        let info = json!({"id": LEAD, "title": "Fix the parser", "version": "9.1.0",
            "directory": "/project", "time": {"created": 100}});
        Self { info, messages }
    }

    fn child(id: &str, messages: Vec<Value>) -> Self {
        let info = json!({"id": id, "parentID": LEAD, "time": {"created": 1010}});
        Self { info: with(Self::lead(Vec::new()).info, info), messages }
    }
}

fn build_envelope(child: &str, state: &str, body: &str) -> String {
    format!("<task id=\"{child}\" state=\"{state}\">\n{body}\n</task>")
}

/// A `task` part of version 1 whose result has `state`.
fn build_task(call: &str, child: &str, state: &str, started_ms: i64) -> Value {
    json!({"type": "tool", "tool": "task", "callID": call, "state": {
        "status": "completed", "input": {"subagent_type": "general", "description": "Review"},
        "metadata": {"sessionId": child}, "output": build_envelope(child, state, ""),
        "time": {"start": started_ms, "end": started_ms + 500}}})
}

fn build_running_task(call: &str, started_ms: i64) -> Value {
    json!({"type": "tool", "tool": "task", "callID": call,
        "state": {"status": "running", "time": {"start": started_ms}}})
}

fn build_v1_prompt(id: &str, created_ms: i64, parts: &[Value]) -> Value {
    json!({"info": {"id": id, "role": "user", "time": {"created": created_ms}}, "parts": parts})
}

fn build_v1_reply(id: &str, created_ms: i64, fields: Value, parts: &[Value]) -> Value {
    let time = json!({"created": created_ms, "completed": created_ms + 10});
    let info = json!({"id": id, "role": "assistant", "modelID": "small", "time": time});
    json!({"info": with(info, fields), "parts": parts})
}

/// A lead whose call `c1` started `ses_a`, and got a result with `state`.
fn build_lead(state: &str) -> Session {
    let task = build_task("c1", "ses_a", state, 1000);
    Session::lead(vec![build_v1_reply("m1", 900, json!({}), &[task])])
}

/// The fields of a final reply that used 7 output tokens.
fn build_final_fields(input_tokens: u64) -> Value {
    json!({"finish": "stop", "cost": 0, "tokens": {"input": input_tokens, "output": 7}})
}

/// A `subagent` part of version 2.
fn build_subagent(call: &str, state: Value) -> Value {
    let input = json!({"input": {"agent": "general", "description": "Review"}});
    json!({"type": "tool", "name": "subagent", "id": call, "state": with(input, state),
        "time": {"created": 1000, "completed": 1500}})
}

fn build_ack(child: &str, status: &str) -> Value {
    json!({"status": "completed", "metadata": {"sessionID": child, "status": status}})
}

fn build_v2_message(id: &str, kind: &str, created_ms: i64, fields: Value) -> Value {
    with(json!({"id": id, "type": kind, "time": {"created": created_ms}}), fields)
}

async fn get_dispatch(logs: &Logs, call: &str) -> Dispatch {
    let dispatches = logs.flow.dispatches(Filter::all()).await.unwrap();
    dispatches.into_iter().find(|dispatch| dispatch.call_id.as_str() == call).unwrap()
}

async fn get_reason(logs: &Logs, call: &str) -> Option<String> {
    get_dispatch(logs, call).await.failure_reason.map(|reason| reason.to_string())
}
