//! Usage, cost, failure reasons and corrections in the query commands, and `abandon`.

use std::fs;

use serde_json::{Value, json};

use crate::{
    drive::{Drive, ended, started},
    support::{Ledger, Ran},
};

const HAIKU: &str = "claude-haiku-4-5";

fn build_usage_result(tokens_by_model: &[(&str, u64)]) -> Value {
    let build_row =
        |(model, tokens): &_| json!({"model": model, "requests": 1, "inputTokens": tokens});
    let models = Vec::from_iter(tokens_by_model.iter().map(build_row));
    json!({"kind": "foreground", "usageDetail": {"models": models}})
}

fn record_at(ledger: &Ledger, instant: &str, requests: &[Value]) {
    let ran = ledger.drive(&["--simulate", instant], requests);
    assert_eq!(ran.stdout.matches(r#"{"ok":true"#).count(), requests.len(), "{ran:?}");
}

/// Haiku's input costs $1 per million tokens, and `local` has no price.
fn create_ledger() -> Ledger {
    let ledger = Ledger::new();
    let first_day = [
        started("alpha", "c1", "explore", "Find the Callers"),
        ended("alpha", "c1", build_usage_result(&[(HAIKU, 100_000)])),
    ];
    record_at(&ledger, "2020-03-01T23:59:59.999Z", &first_day);
    let second_day = [
        started("beta", "c2", "review", "Check the parser"),
        ended("beta", "c2", build_usage_result(&[(HAIKU, 150_000), ("local", 50_000)])),
        started("beta", "c3", "test", "Run the suite"),
        ended("beta", "c3", build_usage_result(&[("local", 7000)])),
    ];
    record_at(&ledger, "2020-03-02T00:00:00Z", &second_day);
    ledger
}

/// A transcript that calls its child completed, and the child's log, which ends in `error_text`.
fn import_failed_child(error_text: &str, title: &str) -> Ledger {
    let build_row = |second: u32, kind: &str, message: Value| {
        json!({"type": kind, "sessionId": "s", "cwd": "/src/parser", "message": message,
            "timestamp": format!("2026-03-01T00:00:{second:02}Z")})
    };
    let call =
        json!({"type": "tool_use", "id": "c1", "name": "Agent", "input": {"description": "Look"}});
    let result = json!({"type": "tool_result", "tool_use_id": "c1", "content": "done"});
    let mut parent = [
        build_row(1, "assistant", json!({"content": [call]})),
        build_row(9, "user", json!({"content": [result]})),
        json!({"type": "custom-title", "sessionId": "s", "customTitle": title}),
    ];
    parent[1]["toolUseResult"] = json!({"status": "completed", "agentId": "a1", "totalTokens": 34});
    let usage = json!({"input_tokens": 20_000, "output_tokens": 2000});
    let mut child = [
        build_row(2, "user", json!({"content": "p"})),
        build_row(3, "assistant", json!({"id": "m1", "model": HAIKU, "usage": usage})),
        build_row(
            4,
            "assistant",
            json!({"id": "m2", "model": "<synthetic>", "content": error_text}),
        ),
    ];
    child.iter_mut().for_each(|row| row["agentId"] = "a1".into());
    child[2]["isApiErrorMessage"] = true.into();

    let ledger = Ledger::new();
    let directory = ledger.dir().with_file_name("logs");
    fs::create_dir_all(directory.join("s/subagents")).unwrap();
    for (name, rows) in [("s.jsonl", parent), ("s/subagents/agent-a1.jsonl", child)] {
        fs::write(directory.join(name), rows.map(|row| format!("{row}\n")).concat()).unwrap();
    }
    ledger.stdout(&["import", directory.to_str().unwrap()]);
    ledger
}

#[track_caller]
fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

#[test]
fn usage_lists_the_largest_group_first_and_days_in_order() {
    let ledger = create_ledger();
    for (by, expected) in [
        ("session", json!([["beta", 2, 207_000, 0.15, true], ["alpha", 1, 100_000, 0.1, false]])),
        ("model", json!([[HAIKU, 2, 250_000, 0.25, false], ["local", 2, 57_000, null, true]])),
        (
            "day",
            json!([["2020-03-01", 1, 100_000, 0.1, false], ["2020-03-02", 2, 207_000, 0.15, true]]),
        ),
        (
            "role",
            json!([
                ["review", 1, 200_000, 0.15, true],
                ["explore", 1, 100_000, 0.1, false],
                ["test", 1, 7000, null, true]
            ]),
        ),
    ] {
        let fields = ["key", "dispatches", "tokens", "costUsd", "costIncomplete"];
        let rows = ledger.json(&["usage", "--by", by]);
        let rows = Vec::from_iter(rows.iter().map(|row| fields.map(|field| &row[field])));
        assert_eq!(json!(rows), expected, "{by}");
    }
    assert_eq!(ledger.json(&["usage", "--by", "role", "--until", "2020-03-01"]).len(), 1);
    assert_eq!(ledger.run(&["usage", "--by", "colour"]).code, Some(2));
}

#[test]
fn usage_marks_unpriced_tokens_and_counts_a_dispatch_once_in_the_total() {
    let ledger = create_ledger();
    record_at(&ledger, "2020-03-03T00:00:00Z", &[started("beta", "c4", "", "No usage")]);
    let expected = "\
model             dispatches   tokens      cost
claude-haiku-4-5           2   250.0k     $0.25
local                      2    57.0k  unpriced
-                          1        -         -
total                      4  307.0k+    $0.25+

+ marks a sum that lacks a figure, part of one, or a price.
";
    assert_eq!(ledger.stdout(&["usage", "--by", "model"]), expected);
    assert_eq!(ledger.json(&["usage", "--by", "model"])[2]["key"], Value::Null);
}

#[test]
fn days_and_dates_are_in_the_users_time_zone() {
    let ledger = create_ledger();
    let run_in_tokyo = |args: &[&str]| Ran::of(ledger.command(args).env("TZ", "JST-9")).stdout;
    assert!(
        run_in_tokyo(&["usage", "--json"]).starts_with(r#"{"key":"2020-03-02","dispatches":3"#)
    );
    assert_eq!(run_in_tokyo(&["dispatches", "--json", "--until", "2020-03-01"]), "");
}

#[test]
fn search_and_time_options_narrow_the_list() {
    let ledger = create_ledger();
    let recent = ledger.drive(&[], &[started("gamma", "c4", "", "Recent")]);
    assert_eq!(recent.code, Some(0));
    let id = ledger.json(&["dispatches"])[1]["id"].as_str().unwrap().to_uppercase();
    for (options, expected) in [
        (&["--search", "the callers"][..], "c1"),
        (&["--search", "REVIEW"], "c2"),
        (&["--search", "Bet"], "c2 c3"),
        (&["--search", &id[..12]], "c2"),
        (&["--search", "the", "--limit", "1"], "c3"),
        (&["--search", "absent"], ""),
        (&["--until", "2020-03-01"], "c1"),
        (&["--since", "2020-03-02", "--until", "2020-03-02"], "c2 c3"),
        (&["--until", "2020-03-01T12:00:00Z"], ""),
        (&["--until", "2020-03-02T09:00:00+09:00"], "c1 c2 c3"),
        (&["--since", "2020-03-01 23:59:59", "--until", "2d"], "c1 c2 c3"),
        (&["--since", "2d"], "c4"),
        (&["--since", "1h30m"], "c4"),
    ] {
        let found = ledger.json(&[&["dispatches"], options].concat());
        let calls = Vec::from_iter(found.iter().map(|it| it["callId"].as_str().unwrap()));
        assert_eq!(calls.join(" "), expected, "{options:?}");
    }
    for invalid in ["soon", "2020-02-30", "", "19998y"] {
        let ran = ledger.run(&["dispatches", "--since", invalid]);
        assert!(ran.code == Some(2) && ran.stderr.contains("--since"), "{ran:?}");
    }
}

#[test]
fn the_tree_shows_cost_and_marks_what_has_no_price() {
    let ledger = create_ledger();
    let tree = ledger.stdout(&["tree"]);
    assert_contains(
        &tree,
        &["tokens      cost", "100.0k     $0.10", "207.0k    $0.15+", "7.0k  unpriced"],
    );
    let root = &ledger.json(&["tree", "--session", "beta"])[0];
    assert_eq!(root["totals"]["costUsd"], json!({"known": 0.15, "incomplete": true}));
    let costs = Vec::from_iter(ledger.json(&["dispatches"]).iter().map(|it| it["costUsd"].clone()));
    assert_eq!(json!(costs), json!([0.1, null, null]));
}

#[test]
fn why_shows_both_sides_of_a_correction_with_the_reason_and_usage() {
    let ledger = import_failed_child("API Error: 529 Overloaded", "Parser rewrite");
    let expected = [
        "status     error: the child's own log says so\n",
        "reason     API Error: 529 Overloaded\n",
        "corrected  status: ok (the call's answer) → error (the child's own log)\n",
        "corrected  tokens: 34 (the call's answer) → 22000 (the child's own log)\n",
        "project    /src/parser\n",
        "title      Parser rewrite\n",
        "usage      20000 input, 2000 output, 0 cache read, 0 cache write\n",
        "model      claude-haiku-4-5\n",
        "cost       $0.030000\n",
        "agent-a1.jsonl:3\n",
    ];
    assert_contains(&ledger.stdout(&["why", "c1"]), &expected);
    assert_contains(&ledger.stdout(&["dispatches"]), &["$0.03  Look  (API Error: 529 Overloaded)"]);
    let why = &ledger.json(&["why", "c1"])[0];
    let fields = ["failureReason", "correctedFrom", "costUsd", "title"].map(|field| &why[field]);
    assert_eq!(json!(fields), json!(["API Error: 529 Overloaded", "ok", 0.03, "Parser rewrite"]));
}

#[test]
fn why_names_the_resumed_dispatch_and_a_session_that_ended() {
    let ledger = Ledger::new();
    let ack = json!({"kind": "continuable", "childId": "k1"});
    ledger.record(&[
        started("s", "c1", "", "First run"),
        ended("s", "c1", ack.clone()),
        json!({"op": "child-done", "session": "s", "childId": "k1", "status": "completed"}),
        started("s", "c2", "", "Second run"),
        ended("s", "c2", ack),
        json!({"op": "session-ended", "session": "s"}),
    ]);
    let first_id = ledger.json(&["why", "c1"])[0]["id"].as_str().unwrap().to_owned();
    let expected = ["lost: its caller's session ended first", &format!("resumes   {first_id}")];
    assert_contains(&ledger.stdout(&["why", "c2"]), &expected);
}

#[test]
fn sessions_show_their_host_project_and_title() {
    let ledger = import_failed_child("API Error", "Parser rewrite");
    for args in [&["tree"][..], &["tree", "--session", "s"], &["usage", "--by", "session"]] {
        assert_contains(&ledger.stdout(args), &["claude-code  /src/parser  Parser rewrite\n"]);
        let row = &ledger.json(args)[0];
        let fields = ["host", "project", "title"].map(|field| &row[field]);
        assert_eq!(fields, ["claude-code", "/src/parser", "Parser rewrite"]);
    }
}

#[test]
fn reasons_titles_and_keys_are_escaped() {
    let text = "a\u{1b}[2J\u{9b}\u{202e}b";
    let ledger = import_failed_child(text, text);
    ledger.record(&[
        started(text, "c2", text, ""),
        ended(text, "c2", build_usage_result(&[(text, 5)])),
    ]);
    let queries = [
        "dispatches",
        "tree",
        "why c1",
        "why c2",
        "usage --by session",
        "usage --by role",
        "usage --by model",
    ];
    for query in queries {
        for format in [None, Some("--json")] {
            let printed = ledger.stdout(&Vec::from_iter(query.split(' ').chain(format)));
            assert!(!printed.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{query}: {printed:?}");
        }
    }
}

#[test]
fn abandon_loses_only_a_running_dispatch_and_is_idempotent() {
    let ledger = Ledger::new();
    let absent = ledger.run(&["abandon", "c1"]);
    assert!(absent.code == Some(1) && !ledger.dir().exists(), "{absent:?}");
    let mut requests = Vec::from(["c1", "c2", "c3"].map(|call| started("s", call, "", "")));
    requests.push(ended("s", "c2", json!({"kind": "foreground"})));
    ledger.drive(&[], &requests);

    let id = ledger.json(&["why", "c1"])[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(ledger.stdout(&["abandon", &id[..12]]), format!("dispatch {} is lost\n", &id[..12]));
    assert_eq!(ledger.json(&["abandon", &id])[0]["lostCause"], "abandoned");
    let finished = ledger.run(&["abandon", "c2"]);
    assert!(finished.code == Some(1) && finished.stderr.contains("already ended"), "{finished:?}");
    assert_eq!(ledger.statuses(), ["c1 lost", "c2 ok", "c3 running"]);
}

#[test]
fn abandon_works_while_another_command_owns_the_ledger() {
    let ledger = Ledger::new();
    let mut drive = Drive::start(&ledger, &[]);
    drive.ask(started("s", "c1", "", ""));
    assert_eq!(ledger.json(&["abandon", "c1"])[0]["status"], "lost");
    assert_eq!(drive.ask(json!({"op": "dispatches"}))["dispatches"][0]["status"], "lost");
}
