use serde_json::{Value, json};

use crate::support::Ledger;

const JUDGED: [&str; 4] = ["--simulate", "2027-03-01T00:00:00Z", "--judge", "scripted"];

fn drive(ledger: &Ledger, options: &[&str], requests: &[Value]) -> Vec<Value> {
    let ran = ledger.drive(options, requests);
    ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn running() -> Ledger {
    let ledger = Ledger::new();
    ledger.stdout(&["board", "create", "oak", "--title", "Oak"]);
    let run = json!({"op": "board", "requestId": "r1", "action": {"kind": "run", "taskId": "oak"}});
    assert_eq!(drive(&ledger, &JUDGED, &[run])[0]["ok"], true);
    ledger
}

fn claim(judge: &str) -> Value {
    json!({"op": "claim", "taskId": "oak", "judge": judge})
}

fn gist(replies: &[Value]) -> Value {
    replies.iter().map(|reply| json!([reply["ok"], reply["code"], reply["judged"]])).collect()
}

#[test]
fn a_claim_waits_for_the_children_in_the_ledger() {
    let started = json!({"op": "call-started", "session": "oak#1", "callId": "c1"});
    let ended = json!({"op": "call-ended", "session": "oak#1", "callId": "c1", "result": {"kind": "foreground"}});
    let replies =
        drive(&running(), &JUDGED, &[started, claim("pass"), ended, claim("pass"), claim("fail")]);
    let expected = json!([
        [false, "children-running", false],
        [true, null, null],
        [true, null, true],
        [true, null, false]
    ]);
    assert_eq!(gist(&replies[1..]), expected);
}

#[test]
fn an_operator_sees_why_a_run_is_held_and_lifts_the_hold() {
    let ledger = running();
    let replies = drive(&ledger, &JUDGED, &["fail", "outage", "outage", "pass"].map(claim));
    let expected = json!([
        [false, "rejected", true],
        [false, "anomaly", true],
        [false, "held", true],
        [false, "held", false]
    ]);
    assert_eq!(gist(&replies), expected);

    let report = || -> Value {
        serde_json::from_str(&ledger.stdout(&["board", "acceptance", "oak", "--json"])).unwrap()
    };
    let (held, shown) = (report(), ledger.stdout(&["board", "acceptance", "oak"]));
    assert_eq!(held["phase"], "held");
    let hash = held["attempts"][0]["evidence"]["hash"].as_str().unwrap();
    for part in
        ["reset-acceptance", "0.11 low Output Match", "6 requests", "a scripted outage", hash]
    {
        assert!(shown.contains(part), "{part} is not in\n{shown}");
    }
    assert!(ledger.stdout(&["board", "list"]).contains("held"));

    ledger.stdout(&["board", "reset-acceptance", "oak", "--initiator", "on-call"]);
    assert_eq!(report()["resets"][0]["by"], "on-call");
    assert!(ledger.run(&["board", "reset-acceptance", "oak"]).stderr.contains("not-held"));
    let turn_ended = json!({"op": "turn-ended", "taskId": "oak", "reason": "completed"});
    let replies = drive(
        &ledger,
        &JUDGED,
        &[claim("pass"), turn_ended, json!({"op": "task", "taskId": "oak"})],
    );
    assert_eq!(replies[2]["task"]["status"], "done");
}

#[test]
fn a_claim_needs_a_scripted_judge_and_a_known_answer() {
    let ledger = running();
    assert_eq!(drive(&ledger, &JUDGED[..2], &[claim("pass")])[0]["code"], "bad-request");
    assert_eq!(drive(&ledger, &JUDGED, &[claim("maybe")])[0]["code"], "bad-request");
    assert_eq!(ledger.run(&["drive", "--judge", "scripted"]).code, Some(2));
}

#[test]
fn a_cards_terms_are_set_from_options() {
    let ledger = Ledger::new();
    let terms = || -> Value {
        let card: Value =
            serde_json::from_str(&ledger.stdout(&["board", "show", "oak", "--json"])).unwrap();
        card["acceptance"].clone()
    };
    ledger.stdout(&[
        "board",
        "create",
        "oak",
        "--title",
        "Oak",
        "--acceptance",
        r#"{"threshold": 0.8}"#,
    ]);
    assert_eq!(terms(), json!({"threshold": 0.8}));
    let refused = ledger.run(&["board", "update", "oak", "--acceptance", r#"{"threshold": 8}"#]);
    assert!(refused.code == Some(1) && refused.stderr.contains("from 0 to 1"));
    ledger.stdout(&["board", "update", "oak", "--acceptance", "{}"]);
    assert_eq!(terms(), Value::Null);
}
