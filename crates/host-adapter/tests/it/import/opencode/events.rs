use serde_json::{Value, json};

use super::*;
use crate::import::jsonl;

fn build_event(session: &str, kind: &str, created_ms: i64, data: Value) -> Value {
    json!({"type": format!("session.{kind}"), "created": created_ms,
        "data": with(json!({"sessionID": session}), data)})
}

fn build_tool_event(kind: &str, call: &str, created_ms: i64, data: Value) -> Value {
    let ids = json!({"assistantMessageID": "m1", "id": call});
    build_event(LEAD, &format!("tool.{kind}"), created_ms, with(ids, data))
}

/// The events with which `call` starts `child`.
fn build_call_events(call: &str, child: &str) -> Vec<Value> {
    vec![
        build_tool_event("input.started", call, 1000, json!({"name": "subagent"})),
        build_tool_event("called", call, 1001, json!({"input": {"description": "Review"}})),
        build_tool_event("progress", call, 1002, build_ack(child, "running")),
    ]
}

#[tokio::test]
async fn version_2_events_give_each_ending() {
    let mut events = Vec::new();
    for (call, child) in [("c1", "ses_a"), ("c2", "ses_b"), ("c3", "ses_c")] {
        events.extend(build_call_events(call, child));
    }
    let cancellation =
        json!({"type": "tool.execution", "message": "Subagent cancelled (sessionID: ses_b)"});
    let denial = json!({"type": "permission.rejected", "message": "Over the cap"});
    let notice = json!({"inboxID": "m2", "item": {"type": "synthetic", "payload": {
        "text": "<subagent sessionID=\"ses_c\" state=\"error\" description=\"Review\">\nNo quota\n</subagent>",
        "metadata": {"source": "subagent", "childID": "ses_c", "state": "error"}}}});
    events.extend([
        build_tool_event("input.started", "c4", 1003, json!({"name": "subagent"})),
        build_tool_event("input.started", "c5", 1003, json!({"name": "glob"})),
        build_tool_event("success", "c1", 1500, build_ack("ses_a", "completed")),
        build_tool_event("failed", "c2", 1500, json!({"error": cancellation})),
        build_tool_event("success", "c3", 1500, build_ack("ses_c", "running")),
        build_tool_event("failed", "c4", 1500, json!({"error": denial})),
        build_tool_event("success", "c5", 1500, build_ack("ses_d", "completed")),
        build_event(LEAD, "inbox.enqueued", 1600, notice),
    ]);
    let mut logs = Logs::new().await;
    logs.write("events.jsonl", jsonl(&events));
    logs.check(&[
        "ses_lead/c1 ok ses_a",
        "ses_lead/c2 cancelled ses_b",
        "ses_lead/c3 error ses_c",
        "ses_lead/c4 denied -",
    ])
    .await;
    assert_eq!(get_reason(&logs, "c3").await.unwrap(), "No quota");
    assert_eq!(get_reason(&logs, "c4").await.unwrap(), "Over the cap");
    let dispatch = get_dispatch(&logs, "c1").await;
    assert_eq!((dispatch.label.as_deref(), dispatch.duration_ms), (Some("Review"), Some(500)));
}

#[tokio::test]
async fn a_childs_version_2_events_give_its_usage_and_outcome_across_imports() {
    let build_step_event = |kind, created_ms, data| {
        build_event("ses_a", kind, created_ms, with(json!({"assistantMessageID": "a1"}), data))
    };
    for (outcome, status) in
        [("succeeded", "ok"), ("failed", "error"), ("interrupted", "cancelled")]
    {
        let mut events = build_call_events("c1", "ses_a");
        events.extend([
            build_tool_event("success", "c1", 1005, build_ack("ses_a", "running")),
            build_event("ses_a", "execution.started", 1010, json!({})),
            build_step_event("step.started", 1020, json!({"model": {"id": "small"}})),
        ]);
        let mut logs = Logs::new().await;
        logs.write("events.jsonl", jsonl(&events));
        logs.import().await;
        let tokens = json!({"tokens": {"input": 10, "output": 5, "reasoning": 2}});
        let last_events = [
            build_step_event("step.ended", 1100, tokens),
            build_event("ses_a", &format!("execution.{outcome}"), 1110, json!({})),
        ];
        logs.append("events.jsonl", jsonl(&last_events));
        logs.check(&[&format!("ses_lead/c1 {status} ses_a")]).await;
        let dispatch = get_dispatch(&logs, "c1").await;
        assert_eq!((dispatch.tokens, dispatch.model.as_deref()), (Some(17), Some("small")));
    }
}

#[tokio::test]
async fn a_version_1_message_that_is_sent_again_is_counted_once() {
    let build_update = |fields| {
        let info = build_v1_reply("a1", 1100, fields, &[])["info"].take();
        json!({"type": "message.updated", "properties": {"info": with(info, json!({"sessionID": "ses_a"}))}})
    };
    let task = with(build_task("c1", "ses_a", "running", 1000), json!({"sessionID": LEAD}));
    let events = [
        json!({"type": "message.part.updated", "properties": {"part": task}}),
        build_update(json!({})),
        build_update(build_final_fields(10)),
        build_update(build_final_fields(10)),
    ];
    let mut logs = Logs::new().await;
    logs.write("events.jsonl", jsonl(&events));
    logs.check(&["ses_lead/c1 ok ses_a"]).await;
    assert_eq!(get_dispatch(&logs, "c1").await.tokens, Some(17));
}
