//! What a hook learns from the logs beside its payload.

use std::{fs, io::Write, path::PathBuf};

use serde_json::{Value, json};

use super::{CAP_1, after, before, hook, launched, payload, quietly, refusal};
use crate::support::{Ledger, Ran};

/// A Claude Code session whose call `c1` has launched the background child `a1`.
struct Session {
    ledger: Ledger,
    transcript: PathBuf,
}

impl Session {
    fn start() -> Self {
        let ledger = Ledger::new();
        let transcript = ledger.dir().with_file_name("s.jsonl");
        quietly(&ledger, &[], after("c1", &launched("a1")));
        Self { ledger, transcript }
    }

    fn append_child_row(&self, kind: &str, message: &Value) {
        let directory = self.transcript.with_extension("").join("subagents");
        fs::create_dir_all(&directory).unwrap();
        let now = jiff::Timestamp::now().to_string();
        let row = json!({"type": kind, "sessionId": "s", "agentId": "a1", "isSidechain": true, "timestamp": now, "message": message});
        let path = directory.join("agent-a1.jsonl");
        writeln!(fs::File::options().append(true).create(true).open(path).unwrap(), "{row}")
            .unwrap();
    }

    fn append_child_reply(&self, id: &str, stop_reason: &str) {
        let usage = json!({"input_tokens": 10, "cache_read_input_tokens": 200, "output_tokens": 5});
        let content = json!([{"type": "text", "text": "Checked."}]);
        let message = json!({"id": id, "model": "house-model", "stop_reason": stop_reason, "usage": usage, "content": content});
        self.append_child_row("assistant", &message);
    }

    /// Returns whether the hook let the payload pass.
    fn send(&self, mut payload: Value) -> bool {
        payload["transcript_path"] = json!(self.transcript);
        let ran = hook(&self.ledger, CAP_1, payload);
        assert_eq!(ran.stderr, "");
        refusal(&ran).is_none()
    }

    fn get_dispatch(&self, call: &str) -> Value {
        let listed = self.ledger.stdout(&["dispatches", "--json"]);
        let mut rows = listed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        rows.find(|row| row["callId"] == call).unwrap()
    }
}

fn build_message(event: &str, call: &str) -> Value {
    let input = json!({"to": "a1", "message": "Check the rest too"});
    let response = json!({"success": true});
    payload(
        event,
        json!({"tool_name": "SendMessage", "tool_use_id": call, "tool_input": input, "tool_response": response}),
    )
}

#[test]
fn a_child_holds_its_slot_until_its_own_log_ends() {
    let session = Session::start();
    session.append_child_reply("m1", "tool_use");
    assert!(!session.send(before("c2")));
    session.append_child_reply("m2", "end_turn");
    assert!(session.send(before("c3")));
    assert_eq!(session.ledger.statuses(), ["c1 ok", "c2 denied", "c3 running"]);
    let first = session.get_dispatch("c1");
    assert_eq!((&first["endedBy"], &first["tokens"]), (&json!("child-log"), &json!(430)));
}

#[test]
fn a_follow_up_takes_a_slot_only_if_it_restarts_the_child() {
    let session = Session::start();
    assert!(session.send(build_message("PreToolUse", "m1")));
    assert!(session.send(build_message("PostToolUse", "m1")));
    assert_eq!(session.ledger.statuses(), ["c1 running"]);

    session.append_child_reply("r1", "end_turn");
    assert!(session.send(build_message("PreToolUse", "m2")));
    assert!(session.send(build_message("PostToolUse", "m2")));
    assert!(!session.send(before("c2")));
    assert_eq!(session.ledger.statuses(), ["c1 ok", "c2 denied", "m2 running"]);
    assert_eq!(session.get_dispatch("m2")["resumes"], session.get_dispatch("c1")["id"]);
}

#[test]
fn a_restart_is_refused_at_the_cap() {
    let session = Session::start();
    session.append_child_reply("r1", "end_turn");
    assert!(session.send(before("c2")));
    assert!(!session.send(build_message("PreToolUse", "m1")));
    assert_eq!(session.ledger.statuses(), ["c1 ok", "c2 running", "m1 denied"]);
}

#[test]
fn the_end_of_a_session_loses_only_what_its_logs_leave_open() {
    let session = Session::start();
    quietly(&session.ledger, &[], after("c2", &launched("a2")));
    session.send(payload("SessionEnd", json!({"reason": "clear"})));
    assert_eq!(session.ledger.statuses(), ["c1 running", "c2 running"]);
    session.append_child_reply("r1", "end_turn");
    session.send(payload("SessionEnd", json!({"reason": "prompt_input_exit"})));
    assert_eq!(session.ledger.statuses(), ["c1 ok", "c2 lost"]);
}

#[test]
fn a_response_of_an_unknown_shape_is_reported_and_stays_open() {
    let ledger = Ledger::new();
    let ran = hook(&ledger, &[], after("c1", &json!([1, 2])));
    assert!(ran.stderr.contains("unknown shape"), "{ran:?}");
    assert_eq!(ledger.statuses(), ["c1 running"]);
}

#[test]
fn import_with_no_path_reads_each_hosts_location_and_its_override() {
    let (ledger, home) = (Ledger::new(), tempfile::tempdir().unwrap());
    let run_import = |variables: &[(&str, PathBuf)]| {
        let mut command = ledger.command(&["import", "--no-tree"]);
        command.env_clear().env("HOME", home.path()).envs(variables.iter().cloned());
        Ran::of(command.arg("--dir").arg(ledger.dir()))
    };
    assert!(run_import(&[]).stderr.contains(".codex/sessions"));
    for (directory, call) in [(".claude/projects/p", "default"), ("moved/projects/p", "override")] {
        let content = json!([{"type": "tool_use", "id": call, "name": "Agent", "input": {}}]);
        let row = json!({"type": "assistant", "sessionId": call, "timestamp": "2020-01-01T00:00:00Z", "message": {"content": content}});
        fs::create_dir_all(home.path().join(directory)).unwrap();
        fs::write(home.path().join(directory).join("s.jsonl"), format!("{row}\n")).unwrap();
    }
    run_import(&[("CLAUDE_CONFIG_DIR", home.path().join("moved"))]);
    assert_eq!(ledger.statuses(), ["override lost"]);
    run_import(&[]);
    assert_eq!(ledger.statuses(), ["default lost", "override lost"]);
}

#[test]
fn a_child_that_wakes_after_its_notice_holds_a_slot_and_ends_as_its_log_does() {
    let session = Session::start();
    session.append_child_reply("r1", "end_turn");
    let notice = super::notification("a1", "c1").replace("failed", "completed");
    session.send(payload("UserPromptSubmit", json!({"prompt": notice})));
    assert_eq!(session.ledger.statuses(), ["c1 ok"]);

    session.append_child_row("user", &json!({"content": "A shell job has finished."}));
    session.append_child_reply("r2", "tool_use");
    assert!(!session.send(before("c2")));
    session.append_child_row("user", &json!({"content": "[Request interrupted by user]"}));
    assert!(session.send(before("c3")));
    assert_eq!(session.ledger.statuses(), ["c1 cancelled", "c2 denied", "c3 running"]);
}

#[test]
fn a_follow_up_that_another_hook_blocks_gives_its_slot_back() {
    let session = Session::start();
    session.append_child_reply("r1", "end_turn");
    assert!(session.send(build_message("PreToolUse", "m1")));
    let input = json!({"to": "a1", "message": "Check the rest too"});
    let call = json!({"type": "tool_use", "id": "m1", "name": "SendMessage", "input": input});
    let text = "PreToolUse:SendMessage hook error: not now";
    let result =
        json!({"type": "tool_result", "tool_use_id": "m1", "is_error": true, "content": text});
    let rows = [("assistant", call), ("user", result)].map(|(kind, block)| {
        format!("{}\n", json!({"type": kind, "sessionId": "s", "message": {"content": [block]}}))
    });
    fs::write(&session.transcript, rows.concat()).unwrap();
    assert!(session.send(before("c2")));
    assert_eq!(session.ledger.statuses(), ["c1 ok", "c2 running", "m1 denied"]);
}
