//! What `serve` stores of the secrets that agents, checks and options contain.

use std::process::Command;

use serde_json::json;

use super::{Bench, JUDGE_KEY, runs::task};

#[track_caller]
fn assert_not_stored(bench: &Bench, secret: &str) {
    let grep =
        Command::new("grep").args(["-rlF", secret]).arg(bench.ledger.dir()).output().unwrap();
    assert_eq!((grep.status.code(), &*String::from_utf8_lossy(&grep.stdout)), (Some(1), ""));
}

#[test]
fn a_withheld_value_in_an_agents_label_or_error_is_not_stored() {
    let bench = Bench::serving(&[]);
    let (mut agent, prompt) = bench.start("t", json!({}));
    agent.update(&task("a", &format!("Try {JUDGE_KEY}")));
    let error = json!({"code": -32603, "message": format!("bad {JUDGE_KEY}, DB_PASS=plum42")});
    agent.peer.send(json!({"id": prompt["id"], "error": error}));
    bench.assert_failed("t", "bad [REDACTED], DB_[REDACTED]");
    assert_eq!(bench.dispatches(), ["Try [REDACTED] cancelled -"]);
    assert_not_stored(&bench, JUDGE_KEY);
    assert_not_stored(&bench, "plum42");
}

#[test]
fn a_secret_in_the_check_option_is_used_but_not_stored() {
    let bench = Bench::serving(&["--check", "DB_PASS=plum42 sh -c 'test ${#DB_PASS} = 6'"]);
    let (mut agent, prompt) = bench.start("t", json!({}));
    assert_eq!(agent.tools().claim(), json!(null));
    agent.end_turn(&prompt);
    assert_eq!(bench.outcome("t")["result"], "succeeded");
    assert_not_stored(&bench, "plum42");
}

#[test]
fn git_works_without_a_withheld_configuration_variable() {
    let mut bench = Bench::new();
    assert!(
        Command::new("git").arg("init").arg(bench.workspace()).output().unwrap().status.success()
    );
    bench.environment = vec![
        ("GIT_CONFIG_COUNT", "2"),
        ("GIT_CONFIG_KEY_0", "http.extraHeader"),
        ("GIT_CONFIG_VALUE_0", "Authorization: Bearer plum42plum42"),
        ("GIT_CONFIG_KEY_1", "user.name"),
        ("GIT_CONFIG_VALUE_1", "Ann"),
    ];
    bench.serve_agent(&["--check", "test $(git config user.name) = Ann && ! env | grep plum42"]);
    let (mut agent, prompt) = bench.start("t", json!({}));
    assert_eq!(agent.tools().claim(), json!(null));
    agent.end_turn(&prompt);
    assert_eq!(bench.outcome("t")["verification"]["attempts"][0]["evidence"]["workspaceFiles"], 0);
}
