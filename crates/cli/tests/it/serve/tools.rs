//! `mcp`, which must answer alike whether `serve` runs or not.

use std::{io::Write, process::Stdio};

use serde_json::{Value, json};

use super::{Bench, peer::Tools};

fn with_and_without_serve(check: impl Fn(&Bench)) {
    check(&Bench::new());
    check(&Bench::serving(&[]));
}

pub(super) fn hook(bench: &Bench, options: &[&str], event: &str, call: &str) -> String {
    let payload = json!({
        "hook_event_name": event, "session_id": "lead", "tool_name": "Agent", "tool_use_id": call,
        "tool_input": {"description": call}, "tool_response": {"status": "completed"},
    });
    let mut hook = bench.ledger.command(&[&["hook"], options].concat());
    let mut hook = hook.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    hook.stdin.take().unwrap().write_all(payload.to_string().as_bytes()).unwrap();
    String::from_utf8(hook.wait_with_output().unwrap().stdout).unwrap()
}

#[test]
fn listing_the_tools_creates_nothing() {
    let bench = Bench::new();
    let listed = bench.tools(&[]).peer.ask("tools/list", json!({}));
    let tools = listed["result"]["tools"].as_array().unwrap();
    assert!(tools.iter().all(|tool| tool["inputSchema"]["type"] == "object"));
    let names = Vec::from_iter(tools.iter().map(|tool| tool["name"].as_str().unwrap()));
    let (of_the_board, others) = names.split_at(8);
    assert!(of_the_board.iter().all(|name| name.starts_with("task_board_")));
    assert_eq!(others, ["join_subagents", "update_goal"]);
    assert!(!bench.ledger.dir().exists());
}

#[test]
fn a_client_of_the_stateless_protocol_needs_no_greeting() {
    let bench = Bench::new();
    let mut tools = Tools::ungreeted(bench.ledger.command(&["mcp"]));
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let listed = tools.peer.ask("tools/list", json!({"_meta": meta}))["result"].take();
    assert!(listed["ttlMs"].is_number() && listed["cacheScope"].is_string(), "{listed}");
    let create = json!({"_meta": meta, "name": "task_board_create", "arguments": {"title": "One"}});
    let call = tools.peer.request("tools/call", create);
    assert_eq!(tools.finish(call)["task"]["title"], "One");
}

#[test]
fn the_board_is_read_while_another_program_has_the_ledger() {
    let bench = Bench::new();
    let mut tools = bench.tools(&[]);
    assert_eq!(tools.call("task_board_list", json!({}))["total"], 0);
    assert!(!bench.ledger.dir().exists());
    bench.create("oak", json!({}));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _host = runtime.block_on(flowledger::Flow::builder(bench.ledger.dir()).open()).unwrap();
    assert_eq!(tools.call("task_board_list", json!({}))["total"], 1);
    assert_eq!(tools.call("task_board_get", json!({"taskId": "oak"}))["task"]["id"], "oak");
}

#[test]
fn agents_share_the_board_and_have_no_persons_rights() {
    with_and_without_serve(|bench| {
        let (mut first, mut second) = (bench.tools(&[]), bench.tools(&[]));
        let calls = [&mut first, &mut second]
            .map(|it| it.begin("task_board_create", json!({"title": "Same"})));
        let id = first.finish(calls[0])["task"]["id"].clone();
        assert_eq!(second.finish(calls[1])["ok"], true);
        bench.create("mine", json!({}));
        assert_eq!(first.call("task_board_list", json!({}))["total"], 3);

        let ungated =
            second.call("task_board_update", json!({"taskId": id, "skipVerification": true}));
        assert_eq!(ungated["reason"], "forbidden");
        assert_eq!(
            second.call("task_board_get", json!({"taskId": "nobody"}))["code"],
            "task-not-found"
        );
        assert_eq!(second.claim(), "no-goal");
    });
}

#[test]
fn a_join_waits_without_keeping_out_the_ending() {
    with_and_without_serve(|bench| {
        let mut tools = bench.tools(&["--session", "lead"]);
        hook(bench, &[], "PreToolUse", "a");
        hook(bench, &[], "PreToolUse", "b");
        let look = json!({"waitSeconds": 0});
        assert_eq!(tools.call("join_subagents", look.clone())["running"], 2);

        let join = tools.begin("join_subagents", json!({"atLeast": 1}));
        hook(bench, &[], "PostToolUse", "a");
        let report = tools.finish(join);
        assert_eq!([&report["running"], &report["uncollected"]], [1, 1]);
        assert_eq!(tools.call("join_subagents", look)["uncollected"], 0);
        assert_eq!(tools.call("join_subagents", json!({"waitSeconds": 1}))["done"], false);
    });
}

#[test]
fn the_tools_outlast_a_serve_that_comes_and_goes() {
    let mut bench = Bench::new();
    let mut tools = bench.tools(&["--session", "lead"]);
    hook(&bench, &[], "PreToolUse", "a");
    let join = tools.begin("join_subagents", json!({}));
    bench.serve(&[]);
    assert_eq!(tools.call("task_board_create", json!({"title": "One"}))["ok"], true);
    assert!(bench.stop("TERM").success());
    assert_eq!(tools.call("task_board_list", json!({}))["total"], 1);
    hook(&bench, &[], "PostToolUse", "a");
    assert_eq!(tools.finish(join)["dispatches"][0]["status"], "ok");
}

#[test]
fn bad_requests_are_refused_and_the_server_goes_on() {
    with_and_without_serve(|bench| {
        let mut tools = bench.tools(&[]);
        let huge = tools.begin("task_board_create", json!({"title": "x".repeat(2 << 20)}));
        assert_eq!(tools.peer.response(huge)["error"]["code"], -32600);
        let unknown = tools.begin("launch_missiles", json!({}));
        assert_eq!(tools.peer.response(unknown)["error"]["code"], -32602);
        tools.peer.write("not json");
        let long = json!({"title": "t", "prompt": "x".repeat(100_000)});
        assert_eq!(tools.call("task_board_create", long)["ok"], false);
        assert_eq!(
            tools.call("join_subagents", json!({"waitSeconds": "long"}))["reason"],
            "bad-request"
        );
        assert_eq!(tools.call("task_board_list", json!({}))["total"], 0);
    });
}

#[test]
fn only_its_ticket_speaks_for_a_running_session() {
    let bench = Bench::serving(&["--check", "true"]);
    let (agent, _) = bench.start("t", json!({}));
    assert_eq!(bench.tools(&["--session", "ses_lead"]).claim(), "forbidden");
    assert_eq!(agent.tools().claim(), Value::Null);
}

#[test]
fn a_join_repeats_only_the_newest_collected_endings() {
    let bench = Bench::serving(&[]);
    for call in (0..12).map(|number| format!("c{number}")) {
        hook(&bench, &[], "PreToolUse", &call);
        hook(&bench, &[], "PostToolUse", &call);
    }
    let mut tools = bench.tools(&["--session", "lead"]);
    let mut join = |input| {
        let report = tools.call("join_subagents", input);
        json!([
            report["dispatches"].as_array().unwrap().len(),
            report["omitted"],
            report["dispatches"][0]["callId"]
        ])
    };
    assert_eq!(join(json!({})), json!([12, 0, "c0"]));
    assert_eq!(join(json!({})), json!([10, 2, "c2"]));
    assert_eq!(join(json!({"callIds": ["c0"]})), json!([1, 0, "c0"]));
}

#[test]
fn a_request_that_is_hard_to_read_is_still_answered() {
    let bench = Bench::new();
    let mut tools = bench.tools(&[]);
    let mut create = |id: u64, title: &str| {
        let params = format!(r#"{{"name":"task_board_create","arguments":{{"title":{title}}}}}"#);
        tools.peer.write(&format!(
            r#"{{"jsonrpc":"2.0","method":"tools/call","params":{params},"id":{id}}}"#
        ));
        tools.peer.response(id).to_string()
    };
    assert!(create(101, r#""cut \ud83d""#).contains("cut \u{fffd}"));
    assert!(create(102, &("[".repeat(130) + &"]".repeat(130))).contains("recursion limit"));
    assert!(create(103, &format!("{:?}", "x".repeat(2 << 20))).contains("at most 1 MiB"));
}

#[test]
fn a_join_without_a_session_is_refused_rather_than_done() {
    let answer = Bench::new().tools(&[]).call("join_subagents", json!({}));
    assert_eq!(answer["code"], "no-session");
}
