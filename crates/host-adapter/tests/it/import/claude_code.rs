//! Endings and usage from Claude Code's transcripts, those of children included.

use std::time::Duration;

use flowledger::{
    Dispatch, Filter, Flow, ManualClock, NodeKind, Status, Storage, Timestamp,
    event::{Ending, Evidence, LostCause},
};
use serde_json::{Value, json};

use super::{Logs, jsonl};
use crate::dialect::{
    claude_code::{call, delivered, notification, queued, result, row},
    with,
};

/// 2026-03-01T00:00:00Z. Every row's time is given in seconds after it.
const START_MS: i64 = 1_772_323_200_000;
const CHILD_LOG: &str = "s/subagents/agent-a1.jsonl";
const MODEL: &str = "claude-haiku-4-5-20251001";

async fn open_logs() -> (Logs, ManualClock) {
    let clock = ManualClock::at(Timestamp::from_millis(START_MS + 600_000));
    let flow = Flow::builder(Storage::memory()).clock(clock.clone()).open().await.unwrap();
    (Logs { flow, ..Logs::new().await }, clock)
}

async fn list_dispatches(logs: &Logs) -> Vec<Dispatch> {
    logs.flow.dispatches(Filter::all()).await.unwrap()
}

/// Imports one transcript, and compares each dispatch's `session/call status child`.
async fn check_transcript(rows: &[Value], expected: &[&str]) -> Vec<Dispatch> {
    let (mut logs, _) = open_logs().await;
    logs.write("s.jsonl", jsonl(rows));
    logs.check(expected).await;
    list_dispatches(&logs).await
}

fn get_reason(dispatch: &Dispatch) -> Option<&str> {
    dispatch.failure_reason.as_ref().map(|reason| reason.as_str())
}

fn format_time(second: i64) -> String {
    jiff::Timestamp::from_millisecond(START_MS + second * 1000).unwrap().to_string()
}

fn set_time(second: i64, row: Value) -> Value {
    with(row, json!({"timestamp": format_time(second)}))
}

fn build_launch() -> Vec<Value> {
    let ack = json!({"status": "async_launched", "agentId": "a1"});
    vec![set_time(1, call("c1", "Agent")), set_time(2, result("c1", "", false, ack))]
}

fn build_completed_call(outcome: Value) -> Vec<Value> {
    let outcome = with(json!({"status": "completed", "agentId": "a1"}), outcome);
    vec![set_time(1, call("c1", "Agent")), set_time(9, result("c1", "done", false, outcome))]
}

fn build_tool_use(second: i64, id: &str, name: &str, input: Value, outcome: Value) -> Vec<Value> {
    let block = json!({"type": "tool_use", "id": id, "name": name, "input": input});
    vec![
        set_time(second, row("assistant", json!([block]))),
        set_time(second + 1, result(id, "", false, outcome)),
    ]
}

fn build_notice(second: i64, call: &str, status: &str) -> Vec<Value> {
    vec![set_time(second, delivered(&notification("a1", call, status, "")))]
}

fn build_child_row(second: i64, kind: &str, message: Value) -> Value {
    json!({"type": kind, "sessionId": "s", "agentId": "a1", "isSidechain": true,
        "uuid": format!("u{second}"), "timestamp": format_time(second), "message": message})
}

fn build_prompt(second: i64, text: &str) -> Value {
    build_child_row(second, "user", json!({"content": text}))
}

/// A request of 1110 input tokens, 1100 of them read from the cache or written to it.
fn build_reply(second: i64, id: &str, output_tokens: u64, stop_reason: Option<&str>) -> Value {
    let usage = json!({"input_tokens": 10, "cache_read_input_tokens": 1000,
        "cache_creation_input_tokens": 100, "output_tokens": output_tokens});
    let message = json!({"id": id, "model": MODEL, "stop_reason": stop_reason, "usage": usage,
        "content": [{"type": "text", "text": "API Error: only quoted"}]});
    build_child_row(second, "assistant", message)
}

fn build_api_error(second: i64, text: &str) -> Value {
    let message = json!({"id": "error", "model": "<synthetic>", "stop_reason": "stop_sequence",
        "content": [{"type": "text", "text": text}]});
    with(build_child_row(second, "assistant", message), json!({"isApiErrorMessage": true}))
}

#[tokio::test]
async fn a_failure_in_the_childs_log_corrects_completed_in_either_import_order() {
    let parent = ("s.jsonl", jsonl(&build_completed_call(json!({"totalTokens": 1115}))));
    let error = build_api_error(5, "API Error: 529 Overloaded");
    let child = (CHILD_LOG, jsonl(&[build_prompt(2, "p"), build_reply(3, "m1", 5, None), error]));
    for order in [[&parent, &child], [&child, &parent]] {
        let (mut logs, _) = open_logs().await;
        for (name, text) in order {
            logs.write(name, text);
            logs.import().await;
        }
        logs.check(&["s/c1 error a1"]).await;
        let dispatch = &list_dispatches(&logs).await[0];
        assert_eq!(dispatch.corrected_from, Some(Ending::Ok));
        assert_eq!(dispatch.ended_by, Some(Evidence::ChildLog));
        assert_eq!(get_reason(dispatch), Some("API Error: 529 Overloaded"));
    }
}

#[tokio::test]
async fn an_error_that_the_child_recovered_from_or_only_quoted_corrects_nothing() {
    let (mut logs, _) = open_logs().await;
    logs.write("s.jsonl", jsonl(&build_completed_call(json!({}))));
    let error = build_api_error(3, "API Error: 529 Overloaded");
    let reply = build_reply(4, "m1", 5, Some("end_turn"));
    logs.write(CHILD_LOG, jsonl(&[build_prompt(2, "p"), error, reply]));
    logs.check(&["s/c1 ok a1"]).await;
    let dispatch = &list_dispatches(&logs).await[0];
    assert_eq!((dispatch.corrected_from, get_reason(dispatch)), (None, None));
}

#[tokio::test]
async fn usage_counts_streamed_and_copied_rows_once() {
    let (mut logs, _) = open_logs().await;
    logs.write("s.jsonl", jsonl(&build_completed_call(json!({"totalTokens": 1130}))));
    logs.write(CHILD_LOG, jsonl(&[build_prompt(2, "p"), build_reply(3, "m1", 1, None)]));
    logs.import().await;
    let forked = json!({"forkedFrom": {"sessionId": "older"}});
    let later_rows = [
        build_reply(4, "m1", 50, Some("tool_use")),
        with(build_reply(5, "m0", 7, Some("tool_use")), forked),
        build_reply(6, "m2", 20, Some("end_turn")),
        build_reply(4, "m1", 50, Some("tool_use")),
    ];
    logs.append(CHILD_LOG, jsonl(&later_rows));
    logs.write("copy/agent-a1.jsonl", std::fs::read(logs.path(CHILD_LOG)).unwrap());
    logs.check(&["s/c1 ok a1"]).await;

    let dispatch = json!(list_dispatches(&logs).await[0]);
    let expected_usage = json!({"inputTokens": 20, "outputTokens": 70, "cacheReadTokens": 2000,
        "cacheWriteTokens": 200, "complete": true});
    assert_eq!(dispatch["usage"], expected_usage);
    assert_eq!([&dispatch["tokens"], &dispatch["model"]], [&json!(2290), &json!(MODEL)]);
    // Per million tokens: $1 input, $5 output, $0.10 cache read and $1.25 cache write.
    assert_eq!(dispatch["costUsd"], 0.00082);
}

#[tokio::test]
async fn without_the_childs_log_usage_is_incomplete_and_numbers_may_be_text() {
    let outcome = json!({"totalTokens": "34", "totalDurationMs": "12", "resolvedModel": MODEL,
        "usage": {"input_tokens": "30", "output_tokens": "4"}});
    let dispatches = check_transcript(&build_completed_call(outcome), &["s/c1 ok a1"]).await;
    assert_eq!((dispatches[0].tokens, dispatches[0].duration_ms), (Some(34), Some(12)));
    let usage = dispatches[0].usage.as_deref().unwrap();
    assert_eq!((usage.input_tokens, usage.output_tokens, usage.complete), (30, 4, false));
}

#[tokio::test]
async fn task_stop_cancels_a_child_unless_the_stop_failed() {
    let outcome = json!({"task_id": "a1", "task_type": "local_agent", "message": "Stopped"});
    let mut stop = build_tool_use(5, "t1", "TaskStop", json!({"task_id": "a1"}), outcome);
    check_transcript(&[build_launch(), stop.clone()].concat(), &["s/c1 cancelled a1"]).await;

    stop[1] = set_time(6, result("t1", "No task found with ID: a1", true, Value::Null));
    check_transcript(&[build_launch(), stop].concat(), &["s/c1 running a1"]).await;
}

#[tokio::test]
async fn task_output_ends_a_child_only_with_a_final_status() {
    for (status, expected) in [
        ("completed", "s/c1 ok a1"),
        ("failed", "s/c1 error a1"),
        ("killed", "s/c1 cancelled a1"),
        ("running", "s/c1 running a1"),
    ] {
        let task = json!({"task_id": "a1", "task_type": "local_agent", "status": status});
        let mut output =
            build_tool_use(5, "t1", "TaskOutput", json!({"task_id": "a1"}), json!({"task": task}));
        check_transcript(&[build_launch(), output.clone()].concat(), &[expected]).await;

        let text = format!(
            "<task_id>a1</task_id>\n<status>{status}</status>\n\
             <output><status>completed</status></output>"
        );
        output[1] = set_time(6, result("t1", &text, false, Value::Null));
        check_transcript(&[build_launch(), output].concat(), &[expected]).await;
    }
}

#[tokio::test]
async fn a_teammates_idle_notification_ends_its_run_unless_a_model_wrote_it() {
    let ack = json!({"status": "teammate_spawned", "agent_id": "scout@team", "name": "scout"});
    let spawn = [set_time(1, call("c1", "Agent")), set_time(2, result("c1", "", false, ack))];
    for (attributes, fields, status, reason) in [
        ("", json!({"idleReason": "available"}), "ok", None),
        ("", json!({"idleReason": "interrupted"}), "cancelled", None),
        ("", json!({"idleReason": "failed", "failureReason": "529"}), "error", Some("529")),
        (" summary=\"done\"", json!({"idleReason": "available"}), "running", None),
        ("", json!({"from": "other"}), "running", None),
    ] {
        let body =
            json!({"type": "idle_notification", "from": "scout", "timestamp": format_time(5)});
        let text = format!(
            "<teammate-message teammate_id=\"scout\"{attributes}>\n{}\n</teammate-message>",
            with(body, fields)
        );
        let rows = [&spawn[..], &[set_time(6, row("user", json!(text)))]].concat();
        let dispatches = check_transcript(&rows, &[&format!("s/c1 {status} scout@team")]).await;
        assert_eq!(get_reason(&dispatches[0]), reason);
    }
}

#[tokio::test]
async fn an_agent_notification_counts_only_as_a_whole_message() {
    let envelope = "<agent-notification>\n<agent-id>a1</agent-id>\n<status>failed</status>\n\
        <summary>Agent \"Look\" failed: out of memory</summary>\n</agent-notification>";
    let rows = [build_launch(), vec![set_time(5, queued(envelope))]].concat();
    let dispatches = check_transcript(&rows, &["s/c1 error a1"]).await;
    assert_eq!(get_reason(&dispatches[0]), Some("out of memory"));

    let quoted = set_time(5, queued(&format!("What is this? {envelope}")));
    check_transcript(&[build_launch(), vec![quoted]].concat(), &["s/c1 running a1"]).await;
}

#[tokio::test]
async fn a_continued_session_ends_the_dispatch_of_the_session_that_it_copied() {
    let (mut logs, _) = open_logs().await;
    let continued = [build_launch(), build_notice(20, "c1", "completed")].concat().into_iter();
    let continued = continued.map(|row| with(row, json!({"sessionId": "t", "sessionKind": "bg"})));
    logs.write("a.jsonl", jsonl(&Vec::from_iter(continued)));
    logs.write("s.jsonl", jsonl(&build_launch()));
    logs.check(&["s/c1 ok a1"]).await;
}

#[tokio::test]
async fn a_refusal_is_an_interruption_if_the_child_ran() {
    let text = "The user doesn't want to proceed with this tool use.";
    let start = set_time(1, call("c1", "Agent"));
    let refusal = set_time(9, result("c1", text, true, Value::Null));
    check_transcript(&[start.clone(), refusal.clone()], &["s/c1 denied -"]).await;

    let progress = json!({"type": "progress", "sessionId": "s", "parentToolUseID": "c1",
        "data": {"type": "agent_progress", "agentId": "a1"}});
    let rows = [start.clone(), set_time(2, progress), refusal.clone()];
    check_transcript(&rows, &["s/c1 cancelled a1"]).await;

    let (mut logs, _) = open_logs().await;
    logs.write("s.jsonl", jsonl(&[start, refusal]));
    logs.write("s/subagents/agent-a1.meta.json", json!({"toolUseId": "c1"}).to_string());
    logs.write(CHILD_LOG, jsonl(&[build_prompt(2, "p"), build_reply(3, "m1", 5, None)]));
    logs.check(&["s/c1 cancelled a1"]).await;
}

#[tokio::test]
async fn a_message_to_an_ended_child_is_a_dispatch_with_its_own_usage() {
    let input = json!({"to": "a1", "message": "Go on"});
    let queued = json!({"success": true, "message": "Message queued for delivery"});
    let message = build_tool_use(4, "c2", "SendMessage", input.clone(), queued);
    check_transcript(&[build_launch(), message].concat(), &["s/c1 running a1"]).await;

    let (mut logs, _) = open_logs().await;
    let resumed = json!({"success": true, "resumedAgentId": "a1"});
    let restart = build_tool_use(20, "c2", "SendMessage", input, resumed);
    let first_notice = build_notice(10, "c1", "completed");
    let rows = [build_launch(), first_notice.clone(), restart, first_notice].concat();
    logs.write("s.jsonl", jsonl(&rows));
    let first_run = [build_prompt(2, "p"), build_reply(3, "m1", 5, Some("end_turn"))];
    let second_run = [build_prompt(21, "Go on"), build_reply(22, "m2", 90, Some("tool_use"))];
    logs.write(CHILD_LOG, jsonl(&[first_run, second_run].concat()));
    logs.check(&["s/c1 ok a1", "s/c2 running a1"]).await;

    logs.append("s.jsonl", jsonl(&build_notice(30, "c2", "failed")));
    logs.check(&["s/c1 ok a1", "s/c2 error a1"]).await;
    let [first, second] = &list_dispatches(&logs).await[..] else { panic!("not two dispatches") };
    assert_eq!((first.resumes, second.resumes), (None, Some(first.id)));
    assert_eq!((first.tokens, second.tokens), (Some(1115), Some(1200)));
    assert_eq!(second.role, first.role);
}

#[tokio::test]
async fn an_imported_dispatch_is_lost_after_an_hour_of_silence_until_evidence_arrives() {
    let (mut logs, clock) = open_logs().await;
    logs.write("s.jsonl", jsonl(&build_launch()));
    logs.write(CHILD_LOG, jsonl(&[build_prompt(2, "p"), build_reply(500, "m1", 5, None)]));
    logs.check(&["s/c1 running a1"]).await;
    // The clock is at second 600, and the timeout runs from the child's row at second 500.
    clock.advance(Duration::from_secs(3490)).await;
    logs.check(&["s/c1 running a1"]).await;
    clock.advance(Duration::from_secs(20)).await;
    logs.check(&["s/c1 lost a1"]).await;
    assert_eq!(list_dispatches(&logs).await[0].lost_cause, Some(LostCause::Silence));

    logs.append("s.jsonl", jsonl(&build_notice(4100, "c1", "completed")));
    logs.check(&["s/c1 ok a1"]).await;
}

#[tokio::test]
async fn a_dispatch_in_an_old_log_is_lost_by_its_first_import() {
    let (mut logs, clock) = open_logs().await;
    clock.advance(Duration::from_hours(90 * 24)).await;
    logs.write("s.jsonl", jsonl(&build_launch()));
    logs.check(&["s/c1 lost a1"]).await;
}

#[tokio::test]
async fn a_result_of_an_unknown_shape_is_reported_with_the_version_and_ends_nothing() {
    let (mut logs, _) = open_logs().await;
    let unknown = result("c1", "done", false, json!({"verdict": {"state": 7}}));
    let rows = [call("c1", "Agent"), with(unknown, json!({"version": "9.1.0"}))];
    logs.write("s.jsonl", jsonl(&rows));
    let summary = logs.import().await;
    assert_eq!((summary.unknown_shapes, summary.malformed), (1, 0));
    let expected = "s.jsonl:2: a record of claude-code (version 9.1.0) has an unknown shape \
        (status \"unrecognised\"); its dispatch stays open";
    assert_eq!(logs.problems, [expected]);
    assert_eq!(list_dispatches(&logs).await[0].status, Status::Running);
}

#[tokio::test]
async fn a_root_has_its_host_project_and_the_title_that_a_person_chose() {
    let (mut logs, _) = open_logs().await;
    let rows = [
        with(call("c1", "Agent"), json!({"cwd": "/src/parser"})),
        json!({"type": "custom-title", "sessionId": "s", "customTitle": "Parser rewrite"}),
        json!({"type": "ai-title", "sessionId": "s", "aiTitle": "Generated title"}),
    ];
    logs.write("s.jsonl", jsonl(&rows));
    logs.check(&["s/c1 running -"]).await;
    let tree = logs.flow.tree().await.unwrap();
    let NodeKind::Root { host, info, .. } = &tree.nodes[0].kind else { panic!("no root") };
    assert_eq!(host.as_ref().unwrap().as_str(), "claude-code");
    assert_eq!(info.project.as_deref(), Some("/src/parser"));
    assert_eq!(info.title.as_deref(), Some("Parser rewrite"));
}
