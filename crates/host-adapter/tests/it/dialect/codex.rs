use flowledger::dialect::{Findings, LogReader, dsh::DispatchTools};
use serde_json::{Value, json};

use super::{check, hook, notices, read, told, with};

pub(crate) fn row(kind: &str, payload: Value) -> Value {
    json!({"timestamp": "2026-03-01T00:00:00Z", "type": kind, "payload": payload})
}

pub(crate) fn header(more: Value) -> Value {
    row("session_meta", with(json!({"id": "s", "source": "cli"}), more))
}

pub(crate) fn call(id: &str, name: &str, arguments: &Value) -> Value {
    let arguments = arguments.to_string();
    row(
        "response_item",
        json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments}),
    )
}

pub(crate) fn spawn(id: &str) -> Value {
    call(id, "spawn_agent", &json!({"agent_type": "worker", "task_name": "look"}))
}

pub(crate) fn output(id: &str, text: impl ToString) -> Value {
    row(
        "response_item",
        json!({"type": "function_call_output", "call_id": id, "output": text.to_string()}),
    )
}

fn item(item: Value) -> Value {
    row("event_msg", json!({"type": "item_completed", "item": item}))
}

pub(crate) fn user_message(text: &str) -> Value {
    row("response_item", json!({"type": "message", "role": "user", "content": [{"text": text}]}))
}

pub(crate) fn notification(status: &Value) -> String {
    format!(
        "<subagent_notification>\n{}\n</subagent_notification>",
        json!({"agent_id": "k", "status": status})
    )
}

pub(crate) fn event(kind: &str, fields: Value) -> Value {
    row("event_msg", with(json!({"type": kind}), fields))
}

pub(crate) fn activity(id: &str, kind: &str) -> Value {
    item(json!({"type": "SubAgentActivity", "id": id, "kind": kind, "agent_thread_id": "k"}))
}

pub(crate) fn final_answer(payload: &str) -> Value {
    let text = format!("Message Type: FINAL_ANSWER\nSender: /root/look\nPayload:\n{payload}");
    row(
        "response_item",
        json!({"type": "agent_message", "author": "/root/look", "content": [{"text": text}]}),
    )
}

/// A rollout in which call `c` has started the child `k` under the task name `look`.
pub(crate) fn build_spawn_rows() -> Vec<Value> {
    let ack = output("c", json!({"task_name": "/root/look"}));
    vec![header(json!({})), spawn("c"), activity("c", "started"), ack]
}

/// What `rows` say when they follow those of [`build_spawn_rows`].
fn read_after_spawn(rows: &[Value]) -> Vec<String> {
    told(&read(&[&build_spawn_rows(), rows].concat())[3..])
}

pub(crate) fn read_findings(rows: &[Value]) -> Findings {
    let mut reader = LogReader::recognise(&rows[0].to_string()).unwrap().unwrap();
    let mut found = Findings::default();
    for row in rows {
        reader.read(&row.to_string(), &DispatchTools::default(), &mut found).unwrap();
    }
    reader.summarize(&mut found);
    found
}

const START: &str = "s: start c worker/look";

#[test]
fn a_spawn_that_answers_in_prose_did_not_start_a_child() {
    for (text, kind) in [
        ("agent thread limit reached", "Error"),
        ("Tool call blocked by PreToolUse hook: at the cap. Tool: spawn_agent", "Denied"),
        ("aborted by user after 0.4s", "Cancelled"),
    ] {
        check(
            &[header(json!({})), spawn("c"), output("c", text)],
            &[START, &format!("s: end c {kind}")],
        );
    }
}

#[test]
fn every_statement_of_one_completion_is_one_notice() {
    let status = json!({"completed": "done"});
    let waited = json!({"status": {"k": status, "other": "running"}});
    let mut said = read(&[
        header(json!({})),
        call("w", "wait", &json!({})),
        row("event_msg", json!({"type": "collab_waiting_end", "statuses": {"k": status}})),
        item(
            json!({"type": "CollabAgentToolCall", "tool": "wait", "agents_states": {"k": status}}),
        ),
        output("w", &waited),
        user_message(&notification(&status)),
        call("x", "close_agent", &json!({"target": "k"})),
        row(
            "event_msg",
            json!({"type": "collab_close_end", "receiver_thread_id": "k", "status": status}),
        ),
        output("x", json!({"previous_status": status})),
    ]);
    let payload = json!({"hook_event_name": "PostToolUse", "session_id": "s", "turn_id": "t",
        "tool_name": "multi_agent_v1wait_agent", "tool_response": waited.to_string()});
    said.extend(hook(&payload).observations);
    assert_eq!(told(&said), ["s: child k Completed"; 7]);
    assert!(notices(&said[..6]).iter().all(|id| *id == notices(&said)[0]));
    assert_ne!(notices(&said)[6], notices(&said)[0], "the hook may have missed the spawn");
}

#[test]
fn each_status_has_its_ending() {
    for (status, ending) in [
        (json!({"errored": "rate limit"}), Some("Failed")),
        (json!("interrupted"), Some("Killed")),
        (json!("shutdown"), Some("Killed")),
        (json!("not_found"), Some("Vanished")),
        (json!("parked"), Some("Other(\"parked\")")),
        (json!("pending_init"), None),
    ] {
        let said = read(&[header(json!({})), user_message(&notification(&status))]);
        assert_eq!(told(&said), Vec::from_iter(ending.map(|it| format!("s: child k {it}"))));
    }
}

#[test]
fn closing_a_running_child_stops_it() {
    let close = || [header(json!({})), call("x", "close_agent", &json!({"id": "k"}))];
    check(
        &[&close()[..], &[output("x", json!({"previous_status": "running"}))]].concat(),
        &["s: child k Killed"],
    );
    check(&[&close()[..], &[output("x", "no such agent")]].concat(), &[]);
}

#[test]
fn interrupting_a_running_child_stops_it() {
    let payload = json!({"hook_event_name": "PostToolUse", "session_id": "s", "turn_id": "t",
        "tool_name": "collaborationinterrupt_agent", "tool_input": {"target": "/root/look"},
        "tool_response": r#"{"previous_status":"running"}"#});
    assert_eq!(told(&hook(&payload).observations), ["s: job /root/look Killed"]);
}

#[test]
fn rollouts_that_were_joined_keep_their_own_calls() {
    let turn = || row("event_msg", json!({"type": "task_started", "turn_id": "t"}));
    let [fork, copied, other] =
        [json!({"forked_from_id": "p"}), json!({"id": "p"}), json!({"id": "q"})].map(header);
    check(
        &[fork, turn(), copied, spawn("c"), other, spawn("d")],
        &[START, "q: start d worker/look"],
    );
}

#[test]
fn quoted_statuses_and_other_tools_end_nothing() {
    let text = notification(&json!({"completed": ""}));
    let mut theirs = spawn("m");
    theirs["payload"]["namespace"] = json!("mcp__helper");
    check(
        &[
            header(json!({})),
            user_message(&format!("What is {text}")),
            user_message(&format!("{text}{text}")),
            row(
                "response_item",
                json!({"type": "message", "role": "assistant", "content": [{"text": text}]}),
            ),
            call("e", "exec_command", &json!({})),
            output("e", json!({"status": {"k": {"completed": ""}}})),
            theirs,
        ],
        &[],
    );
}

#[test]
fn with_no_activity_items_a_child_is_known_by_its_path() {
    for (kind, payload, ending) in [
        ("FINAL_ANSWER", "All done.", Some("Completed")),
        ("FINAL_ANSWER", "Agent errored: quota", Some("Failed")),
        ("FINAL_ANSWER", "Agent shut down.", Some("Killed")),
        ("MESSAGE", "Halfway.", None),
    ] {
        let text = format!("Message Type: {kind}\nSender: /root/look\nPayload:\n{payload}");
        let said = read(&[
            header(json!({})),
            spawn("c"),
            output("c", json!({"task_name": "/root/look"})),
            row(
                "response_item",
                json!({"type": "agent_message", "author": "/root/look", "content": [{"text": text}]}),
            ),
        ]);
        assert_eq!(told(&said[..2]), [START, "s: end c Continuable job=/root/look"]);
        assert_eq!(
            told(&said[2..]),
            Vec::from_iter(ending.map(|it| format!("s: job /root/look {it} call=c")))
        );
    }
    let source = json!({"subagent": {"thread_spawn": {"parent_thread_id": "s", "agent_path": "/root/look"}}});
    check(&[header(json!({"id": "k", "source": source}))], &["s: announce k alias=/root/look"]);
}

#[test]
fn activity_is_read_as_an_event_of_its_own() {
    let activity = |id, kind| {
        row(
            "event_msg",
            json!({"type": "sub_agent_activity", "event_id": id, "kind": kind, "agent_thread_id": "k"}),
        )
    };
    check(
        &[
            header(json!({})),
            spawn("c"),
            activity("c", "started"),
            output("c", json!({"task_name": "/root/look"})),
            activity("d", "interacted"),
            activity("e", "interrupted"),
        ],
        &[
            START,
            "s: announce k call=c",
            "s: end c Continuable child=k job=/root/look",
            "s: child k Killed",
        ],
    );
}

#[test]
fn a_spawn_item_stands_in_for_a_call_that_is_not_logged() {
    let spawned = |id, children| {
        item(
            json!({"type": "CollabAgentToolCall", "tool": "spawn_agent", "id": id, "receiver_thread_ids": children}),
        )
    };
    check(
        &[
            header(json!({})),
            spawn("c"),
            spawned("c", json!(["k"])),
            spawned("d", json!(["l"])),
            spawned("e", json!([])),
        ],
        &[
            START,
            "s: announce k call=c",
            "s: start d /",
            "s: end d Continuable child=l",
            "s: start e /",
            "s: end e Error",
        ],
    );
}

#[test]
fn a_forks_copied_calls_are_skipped() {
    let numbered = |row, ordinal| with(row, json!({"ordinal": ordinal}));
    check(
        &[
            header(json!({"forked_from_id": "p", "subagent_history_start_ordinal": 3})),
            numbered(header(json!({"id": "p"})), 1),
            numbered(spawn("old"), 2),
            numbered(spawn("c"), 3),
        ],
        &[START],
    );

    let uuid = |time| format!("019a0000-{time}-7000-8000-000000000000");
    let turn = |time| row("event_msg", json!({"type": "task_started", "turn_id": uuid(time)}));
    let fork = header(json!({"id": uuid("2000"), "forked_from_id": uuid("0fff")}));
    check(
        &[fork, turn("1000"), spawn("old"), turn("3000"), spawn("c")],
        &[&format!("{}: start c worker/look", uuid("2000"))],
    );
}

const RESTART: [&str; 2] = ["s: start f /", "s: end f Continuable child=k job=/root/look"];

#[test]
fn a_follow_up_is_a_dispatch_only_if_it_reaches_an_ended_child() {
    for (tool, target, has_ended, result, is_dispatch) in [
        ("followup_task", "look", true, "", true),
        ("assign_task", "/root/look", true, "", true),
        ("send_input", "k", true, r#"{"submission_id": "7"}"#, true),
        ("followup_task", "look", false, "", false),
        ("followup_task", "look", true, "agent thread limit reached", false),
        ("followup_task", "other", true, "", false),
        ("send_message", "look", true, "", false),
    ] {
        let mut rows = Vec::from_iter(has_ended.then(|| activity("done", "completed")));
        rows.extend([call("f", tool, &json!({"target": target})), output("f", result)]);
        let expected = if is_dispatch { &RESTART[..] } else { &[] };
        assert_eq!(read_after_spawn(&rows)[usize::from(has_ended)..], *expected, "{tool} {target}");
    }
}

#[test]
fn final_answers_end_the_runs_of_a_path_in_order() {
    let follow_up = [call("f", "followup_task", &json!({"target": "look"})), output("f", "")];
    let answers = [final_answer("First."), final_answer("Agent errored: quota")];
    let rows = [&[activity("done", "completed")], &follow_up[..], &answers].concat();
    assert_eq!(
        read_after_spawn(&rows)[3..],
        ["s: job /root/look Completed call=c", "s: job /root/look Failed call=f"]
    );

    let interrupt = vec![
        call("x", "interrupt_agent", &json!({"target": "look"})),
        output("x", json!({"previous_status": "running"})),
    ];
    for interruption in [vec![activity("x", "interrupted")], interrupt] {
        let rows = [&interruption, &follow_up[..], &answers[..1]].concat();
        assert_eq!(read_after_spawn(&rows)[3..], ["s: job /root/look Completed call=f"]);
    }
}

#[test]
fn a_hook_leaves_a_follow_up_to_its_handler() {
    for (event, response, expected) in [
        ("PreToolUse", Value::Null, None),
        ("PostToolUse", json!(""), Some(true)),
        ("PostToolUse", json!("no such agent"), Some(false)),
    ] {
        let event = hook(&json!({"hook_event_name": event, "session_id": "s", "turn_id": "t",
            "tool_name": "collaborationfollowup_task", "tool_use_id": "f",
            "tool_input": {"target": "look"}, "tool_response": response}));
        let follow_up = event.follow_up.unwrap();
        assert_eq!((follow_up.start.call_id.as_str(), &*follow_up.target), ("f", "look"));
        assert_eq!((follow_up.is_delivered, event.observations), (expected, vec![]));
    }
}

#[test]
fn an_unparseable_spawn_output_is_an_unknown_shape() {
    for text in [r#"{"agent_id": "k"#, "[1]", "{}", ""] {
        let found = read_findings(&[
            header(json!({"cli_version": "9.1.0"})),
            spawn("c"),
            output("c", text),
        ]);
        assert_eq!(told(&found.observations), [START, "s: end c Other(\"unrecognised\")"]);
        assert_eq!(found.unknown_shapes[0].version.as_deref(), Some("9.1.0"));
    }
    check(
        &[header(json!({})), spawn("c"), output("c", r#"{"agent_id": "k", "key\ud83d": 1}"#)],
        &[START, "s: end c Continuable child=k"],
    );
}

#[test]
fn a_spawn_that_is_unanswered_at_the_next_turn_has_an_unknown_outcome() {
    let turn = || event("task_started", json!({}));
    check(
        &[header(json!({})), spawn("c"), turn(), turn(), output("c", "aborted")],
        &[START, "s: end c Unknown", "s: end c Cancelled"],
    );
}

#[test]
fn a_title_comes_from_the_rollout_or_the_index() {
    let renamed = event("thread_name_updated", json!({"thread_name": "Fix the parser"}));
    let index_row = json!({"id": "s", "thread_name": "Fix the parser"});
    for rows in [vec![header(json!({})), renamed], vec![index_row]] {
        let summary = &read_findings(&rows).summaries[0];
        assert_eq!(summary.session, "s");
        assert_eq!(summary.title.as_ref().unwrap().text(), "Fix the parser");
    }
}
