//! Cards on an agent that behaves.

use std::{fs, os::unix::fs::symlink};

use serde_json::{Value, json};

use super::{Bench, JUDGE_KEY, peer::Agent, text_of};
use crate::running::eventually;

pub(super) fn task(id: &str, label: &str) -> Value {
    let input = json!({"description": label, "prompt": "Go", "subagent_type": "general"});
    json!({"sessionUpdate": "tool_call", "toolCallId": id, "title": "task", "kind": "think", "rawInput": input})
}

pub(super) fn ended(id: &str, status: &str, output: Value) -> Value {
    json!({"sessionUpdate": "tool_call_update", "toolCallId": id, "status": status, "rawOutput": output})
}

pub(super) fn answered(id: &str, child: &str, state: &str) -> Value {
    let output = format!("<task id=\"{child}\" state=\"{state}\">\n</task>");
    ended(id, "completed", json!({"output": output, "metadata": {"sessionId": child}}))
}

fn message(id: &str, child: &str, annotations: Value) -> Value {
    let text = format!("<task id=\"{child}\" state=\"completed\">\n</task>");
    let content = json!({"type": "text", "text": text, "annotations": annotations});
    json!({"sessionUpdate": "user_message_chunk", "messageId": id, "content": content})
}

#[test]
fn a_card_fans_out_is_refused_at_the_gate_repairs_and_passes() {
    let bench = Bench::serving(&["--check", "test -f done"]);
    let (mut agent, prompt) = bench.start("t", json!({}));
    assert!(
        text_of(&prompt).starts_with("Do the work") && text_of(&prompt).contains("update_goal")
    );
    assert_eq!(agent.opening["params"]["cwd"], bench.workspace().to_str().unwrap());
    assert!(agent.surroundings.starts_with(bench.workspace().to_str().unwrap()));

    let mut history = vec![
        task("a", "Read"),
        task("b", "Break"),
        task("c", "Linger"),
        answered("a", "ses_a", "completed"),
        ended("b", "failed", json!({"error": "no", "metadata": {"sessionId": "ses_b"}})),
        answered("c", "ses_c", "running"),
    ];
    history.iter().for_each(|update| agent.update(update));
    agent.end_turn(&prompt);
    // What a person typed is no notice.
    history.push(message("m1", "ses_c", Value::Null));
    agent.replay(&history);
    agent.catch_up();
    assert_eq!(bench.dispatches(), ["Read ok ses_a", "Break error ses_b", "Linger running ses_c"]);

    history.push(message("m2", "ses_c", json!({"audience": ["assistant"]})));
    agent.replay(&history);
    let prompt = agent.prompt();
    assert_eq!(bench.dispatches(), ["Read ok ses_a", "Break error ses_b", "Linger ok ses_c"]);
    let mut tools = agent.tools();
    assert_eq!(tools.call("join_subagents", json!({}))["dispatches"].as_array().unwrap().len(), 3);
    assert_eq!(tools.claim(), "rejected");
    fs::write(bench.workspace().join("done"), "").unwrap();
    assert_eq!(tools.claim(), Value::Null);
    // The claim's own call is no change to the work that passed.
    let claim = json!({"sessionUpdate": "tool_call", "toolCallId": "d", "title": "flowledger_update_goal", "status": "completed"});
    agent.update(&claim);
    agent.end_turn(&prompt);

    let run = bench.outcome("t");
    assert_eq!(run["result"], "succeeded");
    let attempts = run["verification"]["attempts"].as_array().unwrap();
    assert_eq!(Vec::from_iter(attempts.iter().map(|it| &it["passed"])), [false, true]);
    assert_eq!(attempts[1]["evidence"]["entries"], 8, "two prompts, three calls and their results");
    agent.assert_ended();
    assert_eq!(tools.claim(), "run-over");
}

#[test]
fn a_claim_waits_for_subagents_and_work_after_a_pass_is_examined_again() {
    let bench = Bench::serving(&["--check", "true"]);
    let (mut agent, prompt) = bench.start("t", json!({}));
    let mut tools = agent.tools();
    agent.update(&task("a", "Read"));
    agent.catch_up();
    assert_eq!(tools.claim(), "children-running");
    agent.update(&answered("a", "ses_a", "completed"));
    agent.catch_up();
    assert_eq!(tools.claim(), Value::Null);
    // A model may use a call's id again.
    agent.update(&task("a", "Read again"));
    agent.update(&answered("a", "ses_b", "completed"));
    agent.end_turn(&prompt);
    assert_eq!(bench.outcome("t")["verification"]["attempts"].as_array().unwrap().len(), 2);
    assert_eq!(bench.dispatches(), ["Read ok ses_a", "Read again ok ses_b"]);
}

#[test]
fn a_goal_gets_a_bounded_number_of_rounds() {
    let bench = Bench::serving(&["--rounds", "2"]);
    let (mut agent, first) = bench.start("t", json!({}));
    agent.end_turn(&first);
    let second = agent.prompt();
    agent.end_turn(&second);
    bench.assert_failed("t", "no claim of completion passed in 2 rounds");

    let (mut agent, prompt) = bench.start("u", json!({}));
    let blocked = json!({"action": "blocked", "reason": "no network"});
    assert_eq!(agent.tools().call("update_goal", blocked)["goal"], "blocked");
    agent.end_turn(&prompt);
    bench.assert_failed("u", "the goal is blocked: no network");
}

#[test]
fn a_plain_run_is_one_turn_and_a_reused_session_is_loaded() {
    let bench = Bench::serving(&[]);
    let (mut agent, prompt) = bench.start("t", json!({"goalRun": false, "reuseSession": true}));
    assert_eq!(text_of(&prompt), "Do the work");
    agent.end_turn(&prompt);
    assert_eq!(bench.outcome("t")["result"], "succeeded");

    bench.act(json!({"kind": "run", "taskId": "t"}));
    let mut agent = bench.agent().greet(true);
    agent.replay(&[]);
    let prompt = agent.prompt();
    agent.end_turn(&prompt);
    let run = bench.outcome("t");
    assert_eq!([&run["result"], &run["sessionId"]], ["succeeded", Agent::SESSION]);
}

#[test]
fn sessions_stay_apart_when_an_agent_gives_each_the_same_id() {
    let bench = Bench::serving(&[]);
    let (mut first, first_prompt) = bench.start("t", json!({}));
    let (mut second, second_prompt) = bench.start("u", json!({}));
    assert_eq!(second.tools().claim(), Value::Null);
    second.end_turn(&second_prompt);
    assert_ne!(bench.outcome("u")["sessionId"], Agent::SESSION);
    first.end_turn(&first_prompt);
    assert!(text_of(&first.prompt()).starts_with("The goal is not complete"));
}

#[test]
fn pins_reach_the_agent_before_the_prompt() {
    let bench = Bench::serving(&[]);
    bench.run("t", json!({"model": "large"}));
    let mut agent = bench.agent().greet(true).open();
    let choice = agent.peer.expect("session/set_config_option");
    assert_eq!([&choice["params"]["configId"], &choice["params"]["value"]], ["llm", "large"]);
    agent
        .peer
        .send(json!({"id": choice["id"], "error": {"code": -32602, "message": "no such model"}}));
    bench.assert_failed("t", "no such model");
    agent.assert_ended();
}

#[test]
fn requests_are_answered_by_the_cards_level() {
    let bench = Bench::serving(&[]);
    let (inside, outside) = (bench.workspace(), bench.ledger.dir());
    symlink(&outside, inside.join("link")).unwrap();
    symlink(outside.join("new"), inside.join("dangling")).unwrap();
    let on = |kind: &str, path: &str| json!({"toolCallId": "c", "kind": kind, "locations": [{"path": inside.join(path)}]});
    let named = |kind: &str, title: &str| json!({"toolCallId": "c", "kind": kind, "title": title, "rawInput": {"subagent_type": "x"}});
    let needs = [
        (on("read", "a"), 0),
        (named("other", "flowledger_update_goal"), 0),
        (named("other", "task"), 0),
        (on("edit", "new/file"), 1),
        (on("delete", "a"), 1),
        (on("read", "link/lock"), 2),
        (on("edit", "../a"), 2),
        (on("edit", "new/../../a"), 2),
        (on("edit", "link/a"), 2),
        (on("edit", "dangling"), 2),
        (named("edit", "names no path"), 2),
        (named("read", "names no path"), 2),
        (named("search", "names no path"), 0),
        (named("execute", "task"), 2),
        (named("execute", "flowledger_update_goal"), 2),
        (named("other", "deploy"), 2),
        (named("switch_mode", "bypass"), 2),
    ];
    for (rank, level) in ["read-only", "workspace-write", "danger-full-access"].iter().enumerate() {
        let (mut agent, _) = bench.start(level, json!({"permission": level}));
        for (call, needed) in &needs {
            assert_eq!(agent.may(call.clone()), rank >= *needed, "{level}: {call}");
        }
    }

    let bench = Bench::serving(&["--allow-commands"]);
    for (level, may) in [("read-only", false), ("workspace-write", true)] {
        let (mut agent, _) = bench.start(level, json!({"permission": level}));
        assert_eq!(agent.may(named("execute", "make")), may);
    }
}

#[test]
fn a_subagent_past_the_cap_waits_for_its_answer() {
    let bench = Bench::serving(&["--cap", "1"]);
    let (mut agent, _) = bench.start("t", json!({}));
    agent.update(&task("a", "First"));
    agent.update(&task("b", "Second"));
    assert!(agent.may(json!({"toolCallId": "a"})));
    let second = agent.request_permission(json!({"toolCallId": "b"}));
    agent.catch_up();
    assert!(!agent.peer.has_response(second));
    agent.update(&answered("a", "ses_a", "completed"));
    assert_eq!(agent.peer.response(second)["result"]["outcome"]["optionId"], "allow_once");
}

#[test]
fn a_detached_subagent_that_cannot_be_followed_is_lost_not_finished() {
    let bench = Bench::serving(&[]);
    let (mut agent, _) = bench.start("t", json!({}));
    let mut start = task("a", "Detach");
    start["rawInput"]["run_in_background"] = true.into();
    agent.update(&start);
    agent.update(&ended("a", "completed", Value::Null));
    bench.await_dispatches(&["Detach lost -"]);
}

#[test]
fn an_agent_inherits_neither_the_token_nor_the_judges_key() {
    let bench = Bench::serving(&[]);
    let (agent, _) = bench.start("t", json!({}));
    let given = format!("{} {}", agent.surroundings, agent.opening);
    assert!(given.contains("HARMLESS=1"));
    assert!(!given.contains(JUDGE_KEY) && !given.contains(&bench.token));
}

#[test]
fn what_is_withheld_from_an_agent_is_withheld_from_its_checks() {
    let check = r#"test -z "$HARMLESS$COPY""#;
    let bench = Bench::serving(&["--withhold", "HARMLESS", "--check", check]);
    let (agent, _) = bench.start("t", json!({}));
    assert!(!agent.surroundings.contains("HARMLESS"));
    assert_eq!(agent.tools().claim(), Value::Null);
}

#[test]
fn what_the_protocol_may_add_is_declined_and_the_run_goes_on() {
    let bench = Bench::serving(&[]);
    let (mut agent, prompt) = bench.start("t", json!({"goalRun": false}));
    let session = json!({"sessionId": "ses_lead", "path": bench.workspace().join("a")});
    for method in ["fs/read_text_file", "_vendor/ask"] {
        assert_eq!(agent.peer.ask(method, session.clone())["error"]["code"], -32601);
    }
    agent.peer.send(json!({"method": "_vendor/tell", "params": session}));
    agent.update(&json!({"sessionUpdate": "of_a_later_version"}));
    agent.end_turn(&prompt);
    assert_eq!(bench.outcome("t")["result"], "succeeded");
}

#[test]
fn a_held_run_goes_on_when_a_person_resets_it_even_after_a_restart() {
    let mut bench = Bench::serving(&[]);
    let check = bench.workspace().join("check");
    let (mut agent, prompt) =
        bench.start("t", json!({"acceptance": {"checks": [{"command": [check]}]}}));
    let mut tools = agent.tools();
    assert_eq!([tools.claim(), tools.claim()], ["anomaly", "held"]);
    agent.end_turn(&prompt);
    eventually(|| bench.card("t")["executions"][0]["verification"]["heldAt"].is_number());
    bench.stop("TERM");

    bench.serve_agent(&[]);
    symlink("/bin/sh", check).unwrap();
    bench.act(json!({"kind": "reset-acceptance", "taskId": "t"}));
    let mut agent = bench.agent().greet(true);
    agent.replay(&[]);
    let prompt = agent.prompt();
    assert!(text_of(&prompt).contains("lifted the hold"));
    assert_eq!(agent.tools().claim(), Value::Null);
    agent.end_turn(&prompt);
    assert_eq!(bench.outcome("t")["result"], "succeeded");
}

#[test]
fn a_second_rejection_fails_the_run_and_ends_its_agent() {
    let bench = Bench::serving(&["--check", "false"]);
    let (agent, _) = bench.start("t", json!({}));
    let mut tools = agent.tools();
    assert_eq!([tools.claim(), tools.claim()], ["rejected", "cycle-closed"]);
    agent.assert_ended();
    assert_eq!(bench.outcome("t")["result"], "failed");
}

#[test]
fn a_claim_that_overtakes_the_sessions_updates_waits_for_them() {
    let bench = Bench::serving(&["--check", "true"]);
    let (mut agent, _) = bench.start("t", json!({}));
    let mut tools = agent.tools();
    agent.update(&task("a", "Read"));
    agent.catch_up();
    let claim = tools.begin("update_goal", json!({"action": "complete"}));
    tools.call("task_board_list", json!({}));
    agent.update(&answered("a", "ses_a", "completed"));
    agent.update(&json!({"sessionUpdate": "tool_call", "toolCallId": "b", "title": "update_goal"}));
    assert_eq!(tools.finish(claim)["goal"], "complete");
    let attempt = &bench.card("t")["executions"][0]["verification"]["attempts"][0];
    assert_eq!(attempt["evidence"]["entries"], 3, "the prompt, the call and its result");
}
