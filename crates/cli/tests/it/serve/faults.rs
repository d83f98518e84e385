//! Agents that misbehave, cards that cannot run, and a `serve` that stops.

use std::fs;

use serde_json::{Value, json};

use super::{
    Bench,
    runs::{answered, task},
    text_of,
};

#[test]
fn a_missing_agent_fails_each_of_its_executions() {
    let mut bench = Bench::new();
    bench.serve(&["--agent", "./no-such-agent acp"]);
    for id in ["t", "u"] {
        bench.run(id, json!({}));
        bench.assert_failed(id, "cannot start the agent `./no-such-agent`: No such file");
    }
}

#[test]
fn a_crash_fails_the_execution_and_loses_its_subagents() {
    let bench = Bench::serving(&[]);
    let (mut agent, _) = bench.start("t", json!({}));
    agent.update(&task("a", "Read"));
    agent.crash();
    bench.assert_failed("t", "the agent ended (exit status: 3): out of memory");
    assert_eq!(bench.dispatches(), ["Read lost -"]);
    agent.assert_ended();

    bench.run("u", json!({}));
    bench.agent().crash();
    bench.assert_failed("u", "the agent ended (exit status: 3)");

    // A turn that has ended is not the end of the work.
    let (mut agent, prompt) = bench.start("v", json!({"goalRun": false}));
    agent.update(&task("a", "Linger"));
    agent.update(&answered("a", "ses_a", "running"));
    agent.end_turn(&prompt);
    agent.crash();
    bench.assert_failed("v", "the agent ended (exit status: 3)");
    assert_eq!(bench.dispatches(), ["Read lost -", "Linger lost ses_a"]);
}

#[test]
fn nonsense_fails_the_execution_with_the_reason() {
    let bench = Bench::serving(&[]);
    let endless = "x".repeat(33 << 20);
    let with_params = |it: &str| format!(r#"{{"jsonrpc":"2.0","method":"x","params":{it}}}"#);
    let params = json!({"sessionId": "ses_lead", "update": task(&"x".repeat(10_000), "Read")});
    let unfit = json!({"jsonrpc": "2.0", "method": "session/update", "params": params}).to_string();
    for (id, line, reason) in [
        (
            "prose",
            "Welcome! sk-abcdefghijklmnopqrstuvwxyz012345",
            "not JSON-RPC: Welcome! [REDACTED]",
        ),
        ("json", r#"{"hello":1}"#, r#"not JSON-RPC: {"hello":1}"#),
        ("id", &unfit, "an unfit id"),
        ("empty", r#"{"jsonrpc":"2.0"}"#, "not JSON-RPC"),
        ("deep", &with_params(&("[".repeat(130) + &"]".repeat(130))), "recursion limit"),
        ("wide", &with_params(&format!("[{}0]", "0,".repeat(1 << 20))), "keys and values"),
        ("endless", &endless, "a line of over 33554432 bytes"),
    ] {
        let (mut agent, _) = bench.start(id, json!({}));
        agent.peer.write(line);
        bench.assert_failed(id, reason);
    }
    for (id, mut response, reason) in [
        ("shape", json!({"result": {"stopReason": 7}}), "the agent failed `session/prompt`"),
        ("error", json!({"error": {"code": -32603, "message": "no credit"}}), "no credit"),
        ("tokens", json!({"result": {"stopReason": "max_tokens"}}), "`max-tokens`"),
    ] {
        let (mut agent, prompt) = bench.start(id, json!({}));
        response["id"] = prompt["id"].clone();
        agent.peer.send(response);
        bench.assert_failed(id, reason);
        agent.assert_ended();
    }
}

#[test]
fn what_a_newer_agent_may_send_does_no_harm() {
    let bench = Bench::serving(&[]);
    let (mut agent, prompt) = bench.start("t", json!({"goalRun": false}));
    agent.peer.write("\r");
    agent.update(&json!({"sessionUpdate": "weather", "outlook": "fair"}));
    let write =
        json!({"sessionId": "ses_lead", "path": bench.workspace().join("a"), "content": ""});
    assert_eq!(agent.peer.ask("fs/write_text_file", write)["error"]["code"], -32601);
    agent.end_turn(&prompt);
    assert_eq!(bench.outcome("t")["result"], "succeeded");
}

#[test]
fn a_hang_ends_the_process_group() {
    let bench = Bench::serving(&["--start-limit", "1s"]);
    bench.run("t", json!({}));
    let agent = bench.agent();
    bench.assert_failed("t", "did not open a session within 1s");
    agent.assert_ended();

    for (limit, reason) in [("--silence-limit", "said nothing for 3s"), ("--deadline", "deadline")]
    {
        let bench = Bench::serving(&[limit, "3s"]);
        let (agent, _) = bench.start("t", json!({}));
        bench.assert_failed("t", reason);
        agent.assert_ended();
    }
}

#[test]
fn cancelling_a_card_ends_the_process_group_and_its_subagents() {
    let bench = Bench::serving(&[]);
    let (mut agent, _) = bench.start("t", json!({}));
    agent.update(&task("a", "Read"));
    agent.catch_up();
    bench.act(json!({"kind": "settle", "taskId": "t"}));
    agent.peer.expect("session/cancel");
    agent.assert_ended();
    assert_eq!(bench.outcome("t")["result"], "cancelled");
    bench.await_dispatches(&["Read cancelled -"]);
}

#[test]
fn what_cannot_run_is_refused_before_an_agent_starts() {
    let bench = Bench::serving(&["--confine"]);
    fs::create_dir(bench.workspace().join("part")).unwrap();
    let elsewhere = tempfile::tempdir().unwrap();
    for (id, workspace, reason) in [
        ("around", bench.ledger.dir().parent().unwrap(), "contains the ledger's directory"),
        ("within", &bench.ledger.dir().join("board"), "is inside the ledger's directory"),
        ("missing", "nowhere".as_ref(), "cannot open the workspace"),
        ("outside", elsewhere.path(), "is outside"),
    ] {
        bench.run(id, json!({"workspaceId": workspace}));
        bench.assert_failed(id, reason);
    }
    bench.create("team", json!({"teamRun": true}));
    let refused = bench.try_act(json!({"kind": "run", "taskId": "team"}), Some(&bench.token));
    assert!(refused.unwrap_err().contains("team"));

    // So this is the first agent to have started.
    let (agent, _) = bench.start("part", json!({"workspaceId": "part"}));
    assert!(agent.surroundings.starts_with(bench.workspace().join("part").to_str().unwrap()));
}

#[test]
fn a_killed_serve_takes_its_agents_along_and_the_next_goes_on() {
    let mut bench = Bench::serving(&["--check", "true"]);
    let (mut agent, _) = bench.start("t", json!({}));
    let history = [task("a", "Read"), answered("a", "ses_a", "completed"), task("b", "Write")];
    history.iter().for_each(|update| agent.update(update));
    bench.await_dispatches(&["Read ok ses_a", "Write running -"]);
    bench.stop("KILL");
    agent.assert_ended();

    bench.serve_agent(&["--check", "true"]);
    let mut agent = bench.agent().greet(true);
    agent.replay(&[&history[..], &[task("c", "Unheard of")]].concat());
    let prompt = agent.prompt();
    assert!(text_of(&prompt).contains("restarted"));
    assert_eq!(bench.dispatches(), ["Read ok ses_a", "Write lost -", "Unheard of lost -"]);
    assert_eq!(agent.tools().claim(), Value::Null);
    agent.end_turn(&prompt);
    let run = bench.outcome("t");
    assert_eq!(run["result"], "succeeded");
    assert_eq!(run["verification"]["attempts"][0]["evidence"]["entries"], 3);
}

#[test]
fn a_terminated_serve_stops_its_agents_and_leaves_a_clean_ledger() {
    let mut bench = Bench::serving(&[]);
    bench.run("t", json!({}));
    let mut agent = bench.agent().greet(false).open();
    agent.prompt();
    agent.update(&task("a", "Read"));
    agent.catch_up();
    assert!(bench.stop("TERM").success());
    agent.assert_ended();
    assert_eq!(bench.dispatches(), ["Read cancelled -"]);
    assert_eq!(bench.ledger.run(&["verify"]).stderr, "");

    bench.serve_agent(&[]);
    bench.assert_failed("t", "the agent was interrupted: the agent cannot load a session");
}

#[test]
fn queued_runs_outlast_a_serve_that_stops_during_a_launch() {
    let mut bench = Bench::serving(&["--max-running", "1"]);
    bench.run("launching", json!({}));
    bench.run("queued", json!({"goalRun": false}));
    let mut agent = bench.agent();
    agent.peer.expect("initialize");
    assert!(bench.stop("TERM").success());
    agent.assert_ended();

    bench.serve_agent(&[]);
    assert_eq!(bench.outcome("launching")["error"], "the start was interrupted");
    let mut agent = bench.agent().greet(true).open();
    let prompt = agent.prompt();
    agent.end_turn(&prompt);
    assert_eq!(bench.outcome("queued")["result"], "succeeded");
}

#[test]
fn text_that_an_agent_cut_inside_a_pair_loses_no_subagent() {
    let bench = Bench::serving(&[]);
    let (mut agent, _) = bench.start("t", json!({}));
    for update in [task("a", "Read CUT"), answered("a", "ses_a", "completed")] {
        let params = json!({"sessionId": "ses_lead", "update": update, "_meta": {"note": "CUT"}});
        let message = json!({"jsonrpc": "2.0", "method": "session/update", "params": params});
        agent.peer.write(&message.to_string().replace("CUT", r"\ud83d"));
    }
    agent.catch_up();
    assert_eq!(bench.dispatches(), ["Read \u{fffd} ok ses_a"]);
}

#[test]
fn a_killed_serve_takes_its_checks_along() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    // With job control, the background job has a process group of its own.
    let job_control = if cfg!(target_os = "linux") { "set -m;" } else { "" };
    let script =
        format!("exec 3<>/dev/tcp/127.0.0.1/{port}; {job_control} sleep 60 & echo >&3; wait");
    let mut bench = Bench::serving(&["--check", &format!("bash -c '{script}'")]);
    let (agent, _) = bench.start("t", json!({}));
    let mut tools = agent.tools();
    tools.begin("update_goal", json!({"action": "complete"}));
    let lines = super::peer::lines(listener.accept().unwrap().0);
    lines.recv_timeout(super::PATIENCE).unwrap();
    bench.stop("KILL");
    // Every process of the check holds the connection.
    assert_eq!(
        lines.recv_timeout(super::PATIENCE),
        Err(std::sync::mpsc::RecvTimeoutError::Disconnected)
    );
}
