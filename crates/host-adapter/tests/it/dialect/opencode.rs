use std::path::Path;

use flowledger::{
    Signal,
    dialect::{Findings, LogReader, dsh::DispatchTools, opencode::EventLog},
};
use serde_json::{Value, json};

use super::{check, notices, read, told, with};

fn updated(part: Value) -> Value {
    json!({"type": "message.part.updated", "properties": {"part": with(json!({"sessionID": "ses_s"}), part)}})
}

fn task(state: Value) -> Value {
    let input = json!({"input": {"subagent_type": "general", "description": "Look"}});
    updated(
        json!({"type": "tool", "tool": "task", "messageID": "m1", "callID": "0", "state": with(input, state)}),
    )
}

pub(super) fn synthetic(message: &str, text: &str) -> Value {
    updated(json!({"type": "text", "messageID": message, "synthetic": true, "text": text}))
}

const START: &str = "ses_s: start 0 in=m1 general/Look";

#[test]
fn a_running_task_already_names_its_child() {
    let metadata = json!({"sessionId": "ses_a"});
    let said = read(&[
        task(json!({"status": "pending", "input": {}})),
        task(json!({"status": "running", "metadata": metadata})),
        task(
            json!({"status": "completed", "metadata": metadata, "time": {"start": 100, "end": 350}}),
        ),
    ]);
    let (announced, ended) =
        ("ses_s: announce ses_a call=0", "ses_s: end 0 in=m1 Foreground child=ses_a");
    assert_eq!(told(&said), ["ses_s: start 0 in=m1 /", START, announced, START, announced, ended]);
    let Signal::CallEnded(end) = &said[5].signal else { unreachable!() };
    assert_eq!((end.result.usage.duration_ms, said[5].at.unwrap().as_millis()), (Some(250), 350));
}

#[test]
fn each_final_state_has_its_answer() {
    let completed = |output| json!({"status": "completed", "output": output});
    for (state, answer) in [
        (json!({"status": "error", "error": "boom"}), "Error"),
        (json!({"status": "error", "error": "Task cancelled"}), "Cancelled"),
        (json!({"status": "error", "error": "Cancelled"}), "Cancelled"),
        (json!({"status": "error", "error": "Tool execution failed: Task cancelled"}), "Cancelled"),
        (
            json!({"status": "error", "error": {"message": "Tool execution interrupted"}}),
            "Cancelled",
        ),
        (json!({"status": "error", "error": "x", "metadata": {"interrupted": true}}), "Cancelled"),
        (
            json!({"status": "error", "error": "The user rejected permission to use this tool."}),
            "Denied",
        ),
        (completed("<task id=\"ses_a\" state=\"running\">\n</task>"), "Background child=ses_a"),
        (completed("<task id=\"ses_a\" state=\"completed\">\n</task>"), "Foreground child=ses_a"),
        (
            completed("task_id: ses_a (to resume)\n<task id=\"ses_b\" state=\"running\">"),
            "Foreground child=ses_a",
        ),
        (
            json!({"status": "error", "error": {"type": "permission.rejected", "message": "No"}}),
            "Denied",
        ),
        (json!({"status": "error", "error": {"type": "aborted", "message": "Stop"}}), "Cancelled"),
        (
            json!({"status": "error", "error": "Subagent failed (task_id: ses_a): Subagent cancelled"}),
            "Error child=ses_a",
        ),
        (json!({"status": "expired"}), "Other(\"expired\")"),
        (json!({"status": 7}), "Other(\"unrecognised\")"),
        (completed("<task id=\"ses_a\" state=\"parked\">"), "Other(\"parked\") child=ses_a"),
        (completed("<task id='ses_a' state='error'>"), "Other(\"unrecognised\")"),
        (completed("It said\nsessionID: ses_b"), "Foreground"),
    ] {
        check(&[task(state)], &[START, &format!("ses_s: end 0 in=m1 {answer}")]);
    }
}

#[test]
fn only_an_injected_envelope_at_the_start_of_a_part_ends_a_child() {
    let envelope = "<task id=\"ses_a\" state=\"completed\">\nok\n</task>";
    let said = read(&[
        synthetic("m2", envelope),
        synthetic(
            "m3",
            "<subagent sessionID=\"ses_a\" state=\"CANCELLED\" description=\"state=\"x\"\">",
        ),
        synthetic("m4", envelope),
        synthetic("m5", &format!("File contents: {envelope}")),
        updated(json!({"type": "text", "messageID": "m6", "text": envelope})),
    ]);
    let completed = "ses_s: child ses_a Completed";
    assert_eq!(told(&said), [completed, "ses_s: child ses_a Killed", completed]);
    assert_ne!(notices(&said)[0], notices(&said)[2]);
}

#[test]
fn a_background_result_ends_a_child_only_if_its_kind_is_subagent() {
    let build_notice = |attributes| {
        synthetic("m2", &format!("<background-result {attributes}>\nok\n</background-result>"))
    };
    check(
        &[
            build_notice(r#"kind="subagent" sessionID="ses_a" state="completed""#),
            build_notice(r#"kind="shell" sessionID="ses_b" state="completed""#),
            build_notice(r#"sessionID="ses_c" state="completed" description="" kind="subagent""#),
        ],
        &["ses_s: child ses_a Completed"],
    );
}

#[test]
fn a_call_has_its_sessions_directory_and_the_summary_its_title() {
    let info = json!({"id": "ses_s", "title": "Fix it", "location": {"directory": "/project"}});
    let part = task(json!({"status": "running"}))["properties"]["part"].take();
    let export = json!({"info": info, "messages": [{"parts": [part]}]});
    let mut found = Findings::default();
    EventLog::default().read(&export.to_string(), &mut found).unwrap();
    let Signal::CallStarted(start) = &found.observations[0].signal else { unreachable!() };
    assert_eq!(start.hint.as_ref().unwrap().cwd.as_deref(), Some(Path::new("/project")));
    assert_eq!(found.summaries[0].title.as_ref().unwrap().text(), "Fix it");
}

#[test]
fn a_flat_export_gives_calls_endings_and_its_own_parent() {
    let state = json!({"status": "completed", "input": {"agent": "Tester", "description": "Lint"},
        "metadata": {"sessionID": "ses_a", "status": "running"}});
    let quoted = "<subagent sessionID=\"ses_a\" state=\"completed\"></subagent>";
    let messages = json!([
        {"id": "m1", "type": "assistant", "content": [
            {"type": "tool", "id": 7, "name": "subagent", "state": state}, {"type": "text", "text": quoted}]},
        {"id": "m2", "type": "user", "text": quoted},
        {"id": "m3", "type": "synthetic", "metadata": {"source": "subagent", "childID": "ses_a", "state": "error"}},
    ]);
    check(
        &[json!({"info": {"id": "ses_s", "parentID": "ses_p"}, "messages": messages})],
        &[
            "ses_p: announce ses_s",
            "ses_s: start 7 in=m1 tester/Lint",
            "ses_s: announce ses_a call=7",
            "ses_s: end 7 in=m1 Background child=ses_a",
            "ses_s: child ses_a Failed",
        ],
    );
}

#[test]
fn an_export_and_the_stream_agree_on_a_notice() {
    let part = synthetic("m2", "<task id=\"ses_a\" state=\"error\"></task>");
    let message =
        json!({"info": {"id": "m2", "role": "user"}, "parts": [part["properties"]["part"]]});
    let exported = read(&[json!({"info": {"id": "ses_s"}, "messages": [message]})]);
    assert_eq!(told(&exported), ["ses_s: child ses_a Failed"]);
    assert_eq!(notices(&exported), notices(&read(&[part])));
}

#[test]
fn a_forks_copied_calls_are_skipped() {
    let info = json!({"id": "ses_s", "title": "Fix it (fork #1)", "time": {"created": 200}});
    let started = |at| task(json!({"status": "running", "time": {"start": at}}));
    let created = json!({"type": "session.created", "properties": {"info": info}});
    check(&[created, started(100), started(300)], &[START]);

    let parts = [100, 300].map(|at| started(at)["properties"]["part"].take());
    check(&[json!({"info": info, "messages": [{"parts": parts}]})], &[START]);
}

#[test]
fn run_output_nests_the_metadata_twice() {
    let state = json!({"status": "completed", "metadata": {"metadata": {"sessionID": "ses_a", "status": "running"}}});
    let part = json!({"type": "tool", "id": "c", "tool": "subagent", "state": state});
    check(
        &[json!({"type": "tool_use", "timestamp": 1, "sessionID": "ses_s", "part": part})],
        &[
            "ses_s: start c /",
            "ses_s: announce ses_a call=c",
            "ses_s: end c Background child=ses_a",
        ],
    );
}

#[test]
fn a_server_sent_stream_is_read_as_it_was_saved() {
    let created = json!({"type": "session.created", "properties": {"info": {"id": "ses_a", "parentID": "ses_s"}}});
    let reply =
        json!({"type": "message.updated", "properties": {"info": {"id": "m2", "parentID": "m1"}}});
    let lines = [
        format!("data: {}", json!({"payload": created})),
        ": ping".into(),
        format!("data: {reply}"),
    ];
    let (mut reader, mut found) =
        (LogReader::recognise(&lines[0]).unwrap().unwrap(), Findings::default());
    for line in &lines {
        reader.read(line, &DispatchTools::default(), &mut found).unwrap();
    }
    assert_eq!(told(&found.observations), ["ses_s: announce ses_a"]);
}
