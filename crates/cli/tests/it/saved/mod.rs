//! Every reader of users' files gives the clean file's result, however the file was saved.

mod forms;
mod limits;

use std::{
    fs::{self, File},
    path::PathBuf,
};

use serde_json::{Value, json};

use self::forms::*;
use crate::support::{Ledger, Ran};

const LABEL: &str = "Été \u{fffd}";
const FLOW_FILE: &str = "workflows/default/agent-flow.jsonl";

fn jsonl(records: &[Value]) -> String {
    records.iter().map(|record| format!("{record}\n")).collect()
}

impl Ledger {
    /// Saves a file beside the ledger.
    fn save(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        save(self.dir().with_file_name("mes données").join(name), bytes.as_ref())
    }

    fn save_inside(&self, name: &str, bytes: impl AsRef<[u8]>) {
        save(self.dir().join(name), bytes.as_ref());
    }

    fn feed(&self, command: &str, bytes: impl AsRef<[u8]>) -> Ran {
        let input = File::open(self.save("input", bytes)).unwrap();
        Ran::of(self.command(&[command]).stdin(input))
    }

    fn import(&self, bytes: impl AsRef<[u8]>) -> Ran {
        self.run(&["import", "--no-tree", self.save("journal n° 1.txt", bytes).to_str().unwrap()])
    }

    /// These fields of each dispatch.
    fn fields(&self, names: &[&str]) -> Value {
        let pick = |line: &str| {
            let dispatch: Value = line.parse().unwrap();
            Value::from_iter(names.iter().map(|name| dispatch[name].clone()))
        };
        self.stdout(&["dispatches", "--json"]).lines().map(pick).collect()
    }
}

fn save(path: PathBuf, bytes: &[u8]) -> PathBuf {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, bytes).unwrap();
    path
}

#[track_caller]
fn check(
    forms: &[&[Form]],
    clean: &[Value],
    expected: Value,
    read: impl Fn(&Ledger, Vec<u8>) -> Value,
) {
    let clean = jsonl(clean);
    assert!(clean.contains(CUT));
    for (name, form) in OF_ANY_FILE.iter().chain(forms.iter().copied().flatten()) {
        assert_eq!(read(&Ledger::new(), form(&clean)), expected, "{name}");
    }
}

/// Each log has one call, and ends it in its last record.
#[track_caller]
fn check_log(log: &[Value]) {
    let forms = [&OF_DOCUMENTS[..], &OF_LINES, &OF_RUN_ON_LINES, &OF_LOGS];
    check(&forms, log, json!([["s", "c", LABEL, "ok", "k"]]), |ledger, bytes| {
        let ran = ledger.import(bytes);
        assert_eq!(ran.code, Some(0), "{ran:?}");
        ledger.fields(&["session", "callId", "label", "status", "childId"])
    });
}

fn claude_code_log() -> [Value; 2] {
    let call =
        json!({"type": "tool_use", "id": "c", "name": "Agent", "input": {"description": LABEL}});
    let result = json!({"type": "tool_result", "tool_use_id": "c", "content": CUT});
    [
        json!({"type": "assistant", "sessionId": "s", "message": {"content": [call]}}),
        json!({"type": "user", "sessionId": "s", "message": {"content": [result]},
            "toolUseResult": {"status": "completed", "agentId": "k"}}),
    ]
}

fn hook_payload() -> Value {
    json!({"hook_event_name": "PostToolUse", "session_id": "s", "tool_name": "Agent",
        "tool_use_id": "c", "tool_input": {"description": LABEL},
        "tool_response": {"status": "completed", "agentId": "k"}})
}

fn board_file() -> Value {
    let card = json!({"id": "t", "title": LABEL, "description": "", "prompt": CUT,
        "status": "todo", "createdAt": 1, "updatedAt": 1, "executions": []});
    json!({"schemaVersion": 5.0, "tasks": [card]})
}

fn call_started() -> Value {
    json!({"op": "call-started", "session": "s", "callId": "c", "label": LABEL})
}

#[test]
fn a_claude_code_transcript() {
    check_log(&claude_code_log());
}

#[test]
fn a_codex_rollout() {
    let item = |payload| json!({"type": "response_item", "payload": payload});
    let arguments = json!({"task_name": LABEL}).to_string();
    let statuses = json!({"k": {"completed": CUT}});
    let log = [
        json!({"type": "session_meta", "payload": {"id": "s"}}),
        item(json!({"type": "function_call", "name": "spawn_agent", "call_id": "c",
            "arguments": arguments})),
        item(json!({"type": "function_call_output", "call_id": "c",
            "output": r#"{"agent_id":"k"}"#})),
        json!({"type": "event_msg", "payload": {"type": "collab_waiting_end", "statuses": statuses}}),
    ];
    check_log(&log);
}

#[test]
fn a_dsh_log() {
    let event = |kind, data| json!({"type": kind, "data": data});
    let arguments = json!({"description": LABEL}).to_string();
    let message = json!({"source": {"callId": "c"}, "content": [{"type": "text", "text": CUT}]});
    let log = [
        json!({"type": "session", "version": 4, "id": "s", "createdAt": 1}),
        event("tool/call", json!({"callId": "c", "name": "subagent", "arguments": arguments})),
        event(
            "subagent/catalog",
            json!({"version": 0, "childId": "k", "childCreatedAt": 1, "mode": "one-shot",
                "label": LABEL}),
        ),
        event("tool/result", json!({"message": message})),
    ];
    check_log(&log);
}

fn opencode_part(status: &str) -> Value {
    json!({"type": "tool", "tool": "task", "sessionID": "s", "messageID": "m", "callID": "c",
        "state": {"status": status, "input": {"description": LABEL}, "metadata": {"sessionId": "k"}}})
}

#[test]
fn an_opencode_event_stream() {
    let updated = |status| json!({"type": "message.part.updated", "properties": {"part": opencode_part(status)}});
    check_log(&["running", "completed"].map(updated));
}

#[test]
fn an_opencode_export() {
    let message = json!({"info": {"id": "m"}, "parts": [opencode_part("completed")]});
    check_log(&[json!({"info": {"id": "s"}, "messages": [message]})]);
}

#[test]
fn captured_hook_payloads() {
    check_log(&[hook_payload()]);
}

#[test]
fn a_hook_payload() {
    check(&[&OF_DOCUMENTS], &[hook_payload()], json!([[LABEL, "ok"]]), |ledger, bytes| {
        assert_eq!(ledger.feed("hook", bytes).stderr, "");
        ledger.fields(&["label", "status"])
    });
}

#[test]
fn requests() {
    let ended =
        json!({"op": "call-ended", "session": "s", "callId": "c", "result": {"kind": "error"}});
    let forms = [&OF_LINES[..], &[COPIED_TWICE]];
    check(&forms, &[call_started(), ended], json!([[LABEL, "error"]]), |ledger, bytes| {
        assert_eq!(ledger.feed("drive", bytes).code, Some(0));
        ledger.fields(&["label", "status"])
    });
}

#[test]
fn a_status_file() {
    let workflow = json!({"id": LABEL, "type": "plan", "started_at": "2027", "dir": "plans/été 1"});
    let status = json!({"version": 2, "workflows": [workflow]});
    check(&[&OF_DOCUMENTS], &[status], json!([[LABEL]]), |ledger, bytes| {
        ledger.save_inside("status.json", bytes);
        ledger.feed("drive", call_started().to_string());
        ledger.fields(&["workflow"])
    });
}

#[test]
fn a_board_file() {
    check(&[&OF_DOCUMENTS], &[board_file()], json!([LABEL]), |ledger, bytes| {
        ledger.stdout(&["board", "import", ledger.save("tâches 1", bytes).to_str().unwrap()]);
        let listed = ledger.stdout(&["board", "list", "--json"]);
        listed.lines().map(|line| line.parse::<Value>().unwrap()["title"].clone()).collect()
    });
}

#[test]
fn a_flow_file_before_and_after_the_ledger_takes_it_in() {
    let rows = [
        json!({"v": 1, "ts": 1, "kind": "dispatch", "role": LABEL, "verdict": "ok", "hard": false}),
        json!({"v": 1, "ts": 2, "kind": "settle", "outcome": "error"}),
    ];
    let expected = json!([["", LABEL], ["late", "", LABEL]]);
    check(&[&OF_LINES, &OF_RUN_ON_LINES], &rows, expected, |ledger, bytes| {
        let roles = || {
            let view: Value = ledger.stdout(&["flow", "--json"]).parse().unwrap();
            Value::from_iter(
                view["events"].as_array().unwrap().iter().map(|row| row["role"].clone()),
            )
        };
        ledger.save_inside(FLOW_FILE, bytes);
        let before = roles();
        ledger.feed("drive", r#"{"op":"call-started","session":"s","callId":"c","role":"late"}"#);
        json!([before, roles()])
    });
}

#[test]
fn a_flow_file_with_no_rows_is_not_taken_for_an_empty_one() {
    let ledger = Ledger::new();
    ledger.save_inside(FLOW_FILE, "{\n  \"v\": 1\n}\n");
    assert!(ledger.run(&["flow"]).stderr.contains("skipped 3 lines that are no rows"));
}

#[test]
fn a_fault_in_an_export_is_placed() {
    let export = "{\n  \"info\": {\"id\": \"ses_1\"},\n  \"messages\": [NaN]\n}";
    assert!(Ledger::new().import(export).stderr.contains(":3: not valid JSON at column 16"));
}

#[test]
fn text_in_another_encoding_is_never_misread_in_silence() {
    let latin_1 = |record: &Value| Vec::from_iter(format!("{record}\n").chars().map(|it| it as u8));
    let ledger = Ledger::new();
    assert!(ledger.import(latin_1(&claude_code_log()[0])).stderr.contains(":1: not UTF-8"));
    assert!(ledger.feed("drive", latin_1(&call_started())).stdout.contains("is UTF-8"));
    let board = ledger.save("board", latin_1(&board_file()));
    assert!(ledger.run(&["board", "import", board.to_str().unwrap()]).stderr.contains("UTF-8"));
    assert_eq!(ledger.statuses(), [""; 0]);

    assert!(ledger.feed("hook", latin_1(&hook_payload())).stderr.contains("not valid UTF-8"));
    assert_eq!(ledger.statuses(), ["c ok"]);

    ledger.save_inside("status.json", latin_1(&json!({"version": 2, "note": LABEL})));
    let refused = ledger.feed("drive", call_started().to_string().replace("\"c\"", "\"d\""));
    assert!(refused.stdout.contains("not valid UTF-8"), "{refused:?}");
}

#[test]
fn console_output_is_named_on_every_import() {
    let init = json!({"type": "system", "subtype": "init", "session_id": "s"});
    for (first, advice) in [
        (json!({"type": "thread.started", "thread_id": "t"}), "`codex exec --json` is no session"),
        (init, "import ~/.claude/projects instead"),
    ] {
        let ledger = Ledger::new();
        let path = ledger.save("output", jsonl(&[first, json!({"type": "turn.started"})]));
        for _ in 0..2 {
            let ran = ledger.run(&["import", path.to_str().unwrap()]);
            assert!(ran.code == Some(1) && ran.stderr.contains(advice), "{ran:?}");
        }
    }
}
