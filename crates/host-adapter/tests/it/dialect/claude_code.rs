use std::assert_matches;

use flowledger::{
    Signal,
    dialect::{Findings, Moment, claude_code::Transcript},
    signal::Usage,
};
use serde_json::{Value, json};

use super::{check, hook, notices, read, told, with};

pub(crate) fn row(kind: &str, content: Value) -> Value {
    json!({"type": kind, "sessionId": "s", "timestamp": "2026-03-01T00:00:01.5Z",
           "message": {"content": content}})
}

pub(crate) fn call(id: &str, tool: &str) -> Value {
    let input = json!({"subagent_type": "Explore", "description": "Look", "prompt": "p"});
    row("assistant", json!([{"type": "tool_use", "id": id, "name": tool, "input": input}]))
}

pub(crate) fn result(id: &str, text: &str, is_error: bool, outcome: Value) -> Value {
    let block =
        json!({"type": "tool_result", "tool_use_id": id, "content": text, "is_error": is_error});
    with(row("user", json!([block])), json!({"toolUseResult": outcome}))
}

pub(crate) fn notification(job: &str, call: &str, status: &str, reply: &str) -> String {
    format!(
        "<task-notification>\n<task-id>{job}</task-id>\n<tool-use-id>{call}</tool-use-id>\n\
         <status>{status}</status>\n<result>{reply}</result>\n\
         <usage><total_tokens>70</total_tokens><duration_ms>900</duration_ms></usage>\n\
         </task-notification>"
    )
}

pub(crate) fn queued(text: &str) -> Value {
    json!({"type": "queue-operation", "operation": "enqueue", "sessionId": "s", "content": text})
}

pub(crate) fn delivered(text: &str) -> Value {
    with(row("user", json!(text)), json!({"origin": {"kind": "task-notification"}}))
}

fn payload(event: &str, more: Value) -> Value {
    with(
        json!({"hook_event_name": event, "session_id": "s", "transcript_path": "/p/s.jsonl"}),
        more,
    )
}

#[test]
fn a_result_gives_the_hosts_time_duration_and_tokens() {
    let outcome =
        json!({"status": "completed", "agentId": "a1", "totalDurationMs": 12, "totalTokens": 34});
    let said = read(&[call("c1", "Task"), result("c1", "done", false, outcome)]);
    assert_eq!(told(&said), ["s: start c1 Explore/Look", "s: end c1 Foreground child=a1"]);
    let Signal::CallEnded(end) = &said[1].signal else { unreachable!() };
    assert_eq!(end.result.usage, Usage { duration_ms: Some(12), tokens: Some(34) });
    assert_eq!(said[1].at.unwrap().as_millis(), 1_772_323_201_500);
}

#[test]
fn failures_refusals_and_interruptions_are_told_apart() {
    for (text, more, kind) in [
        ("Agent type 'x' not found", json!({}), "Error"),
        ("The child said: Permission to use Bash was denied", json!({}), "Error"),
        ("The user doesn't want to proceed with this tool use.", json!({}), "Denied"),
        ("PreToolUse:Agent hook error: at the cap", json!({}), "Denied"),
        ("at the cap", json!({"toolDenialKind": "permission-rule"}), "Denied"),
        ("[Request interrupted by user for tool use]", json!({}), "Cancelled"),
        ("[Request interrupted: the session ended before this", json!({}), "Cancelled"),
        ("[Tool call skipped: the turn paused", json!({}), "Cancelled"),
        ("[Tool call refused by user]", json!({}), "Denied"),
        ("Subagent spawn denied by a plugin: no", json!({}), "Denied"),
        ("[Tool call result not in this copy: it is", json!({}), "Unknown"),
        (
            "[Tool call interrupted: the session ended before its result",
            json!({"toolDenialKind": "interrupted"}),
            "Unknown",
        ),
        (
            "The user doesn't want to proceed. But this call was stopped while running, not refused.",
            json!({"toolDenialKind": "user-rejected"}),
            "Cancelled",
        ),
    ] {
        let failed = with(result("c1", text, true, json!(format!("Error: {text}"))), more);
        check(
            &[call("c1", "Agent"), failed],
            &["s: start c1 Explore/Look", &format!("s: end c1 {kind}")],
        );
    }
}

#[test]
fn a_remote_launch_has_a_job_and_an_unknown_status_keeps_its_word() {
    check(
        &[
            call("c1", "Agent"),
            call("c2", "Agent"),
            result("c2", "", false, json!({"status": "napping"})),
            result("c1", "", false, json!({"status": "remote_launched", "taskId": "r7"})),
        ],
        &[
            "s: start c1 Explore/Look",
            "s: start c2 Explore/Look",
            "s: end c2 Other(\"napping\")",
            "s: end c1 Background job=r7",
        ],
    );
}

#[test]
fn a_result_with_no_outcome_is_read_from_the_hosts_text() {
    let launched =
        "Async agent launched successfully. (Internal.)\nagentId: a1 (internal ID)\nWait.";
    let trailer =
        "agentId: a2 (use SendMessage)\n<usage>subagent_tokens: 5\nduration_ms: 6</usage>";
    for (text, answer, tokens) in [
        (launched.to_owned(), "Background child=a1 job=a1", None),
        (format!("{launched}\n{trailer}"), "Foreground child=a2", Some(5)),
        (trailer.replace("\n<", "\nworktreePath: /w\n<"), "Foreground child=a2", Some(5)),
        (
            "The agent has not finished. It is waiting for the user.\nagentId: a4".to_owned(),
            "Background child=a4 job=a4",
            None,
        ),
        ("Cloud agent launched.".to_owned(), "Other(\"remote_launched\")", None),
        ("Spawned successfully.".to_owned(), "Other(\"teammate_spawned\")", None),
        ("Done.\nagentId: a3".to_owned(), "Foreground", None),
    ] {
        let said = read(&[call("c1", "Agent"), result("c1", &text, false, Value::Null)]);
        assert_eq!(told(&said)[1], format!("s: end c1 {answer}"));
        assert_matches!(&said[1].signal, Signal::CallEnded(end) if end.result.usage.tokens == tokens);
    }
}

#[test]
fn other_tools_are_no_dispatches() {
    let launched = json!({"status": "async_launched", "taskId": "w1", "runId": "wf"});
    check(&[call("c1", "Workflow"), result("c1", "\"Agent\"", false, launched)], &[]);
}

#[test]
fn a_result_whose_start_is_missing_starts_the_call() {
    let outcome =
        json!({"status": "async_launched", "agentId": "a1", "description": "Late", "prompt": "p"});
    check(
        &[result("c1", "", false, outcome)],
        &["s: start c1 /Late", "s: end c1 Background child=a1 job=a1"],
    );
}

#[test]
fn a_childs_call_is_its_own_and_a_forks_copy_is_the_originals() {
    check(
        &[
            with(call("c1", "Agent"), json!({"agentId": "a1", "isSidechain": true})),
            with(call("c2", "Agent"), json!({"forkedFrom": {"sessionId": "older"}})),
        ],
        &["a1: start c1 Explore/Look", "older: start c2 Explore/Look"],
    );
}

#[test]
fn every_carrier_of_a_notification_gives_one_notice() {
    let text = notification("a1", "c1", "stopped", "<total_tokens>1</total_tokens>");
    let attachment =
        json!({"type": "queued_command", "commandMode": "task-notification", "prompt": text});
    let mut said = read(&[
        queued(&format!("{text}\nFull transcript available at: /p/a1.output")),
        delivered(&text),
        json!({"type": "attachment", "sessionId": "s", "attachment": attachment}),
    ]);
    said.extend(hook(&payload("UserPromptSubmit", json!({"prompt": text}))).observations);
    assert_eq!(told(&said), ["s: job a1 Killed call=c1"; 4]);
    assert!(notices(&said).iter().all(|id| *id == notices(&said)[0]));
    let Signal::JobDone(done) = &said[0].signal else { unreachable!() };
    assert_eq!(done.usage, Usage { duration_ms: Some(900), tokens: Some(70) });

    let next_run = read(&[queued(&notification("a1", "c2", "stopped", ""))]);
    assert_ne!(notices(&next_run)[0], notices(&said)[0]);
}

#[test]
fn a_quoted_notification_ends_nothing() {
    let text = notification("a1", "c1", "completed", "");
    let typed = json!({"type": "queued_command", "commandMode": "prompt", "prompt": text});
    let mut rows = vec![
        row("user", json!(text)),
        row("assistant", json!([{"type": "text", "text": text}])),
        result("c9", &text, false, json!({"stdout": text})),
        with(queued(&text), json!({"operation": "remove"})),
        json!({"type": "attachment", "sessionId": "s", "attachment": typed}),
    ];
    for prompt in [format!("Look: {text}"), format!("{text} Why?"), format!("{text}\n{text}")] {
        assert_eq!(hook(&payload("UserPromptSubmit", json!({"prompt": prompt}))).observations, []);
        rows.push(queued(&prompt));
    }
    check(&rows, &[]);
    check(&[queued(&notification("a2", "c2", "failed", &text))], &["s: job a2 Failed call=c2"]);
}

#[test]
fn text_cut_inside_a_surrogate_pair_is_read() {
    let row = call("c1", "Agent").to_string().replace("Look", r"Look \ud83d");
    let mut found = Findings::default();
    Transcript::default().read(&row, &mut found).unwrap();
    assert_eq!(told(&found.observations), ["s: start c1 Explore/Look \u{fffd}"]);
}

#[test]
fn hooks_report_each_way_that_a_call_ends() {
    let tool =
        json!({"tool_name": "Agent", "tool_use_id": "c1", "tool_input": {"description": "Go"}});
    assert_eq!(hook(&payload("PreToolUse", tool.clone())).moment, Moment::BeforeDispatch);
    for (event, more, kind) in [
        ("PostToolUse", json!({"tool_response": {"status": "completed"}}), "Foreground"),
        ("PostToolUseFailure", json!({"error": "boom"}), "Error"),
        ("PostToolUseFailure", json!({"error": "boom", "is_interrupt": true}), "Cancelled"),
        ("PermissionDenied", json!({"reason": "no"}), "Denied"),
    ] {
        let said = hook(&payload(event, with(tool.clone(), more))).observations;
        assert_eq!(told(&said), ["s: start c1 /Go".to_owned(), format!("s: end c1 {kind}")]);
    }
}

#[test]
fn a_childs_hooks_show_life_and_its_stop_ends_nothing() {
    let working = hook(&payload("PreToolUse", json!({"agent_id": "a1", "tool_name": "Bash"})));
    let expected = ["a1: Heartbeat", r#"s: ChildHeartbeat { child_id: SessionId("a1") }"#];
    assert_eq!(told(&working.observations), expected);
    assert_eq!(working.moment, Moment::Other);

    let stop = hook(&payload("SubagentStop", json!({"agent_id": "a1"})));
    assert_eq!((stop.observations, stop.moment), (vec![], Moment::Stopped));
    assert_eq!(
        stop.transcripts,
        ["/p/s.jsonl", "/p/s/subagents/agent-a1.jsonl"].map(std::path::Path::new)
    );
}
