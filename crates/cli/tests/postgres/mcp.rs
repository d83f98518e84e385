//! `mcp --store`.

use serde_json::{Value, json};

use crate::support::{Process, Site, call_ended, call_started};

fn tools(site: &Site, machine: &str) -> Process {
    let mut tools = Process::start(&mut site.command(machine, &["mcp", "--session", "lead"]));
    let client = json!({"name": "test", "version": "1"});
    let params = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    tools.ask(json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params}));
    tools
}

fn call(tools: &mut Process, name: &str, arguments: Value) -> Value {
    let params = json!({"name": name, "arguments": arguments});
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    tools.ask(request)["result"]["structuredContent"].take()
}

#[track_caller]
fn create(tools: &mut Process, title: &str) {
    let answer = call(tools, "task_board_create", json!({"title": title}));
    assert_eq!(answer["task"]["title"], title, "{answer}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn agents_on_several_machines_share_a_board_that_nobody_serves() {
    let site = Site::new();
    let (mut a, mut b) = (tools(&site, "a"), tools(&site, "b"));
    assert_eq!(call(&mut a, "task_board_list", json!({}))["total"], 0);
    std::thread::scope(|scope| {
        for tools in [&mut a, &mut b] {
            scope.spawn(|| (0..3).for_each(|_| create(tools, "At once")));
        }
    });
    let mut owner = site.drive("c", &[]);
    owner.ok(call_started("while-the-board-is-free"));
    create(&mut a, "Beside an owner of the workflow");
    assert_eq!(call(&mut b, "task_board_list", json!({}))["total"], 7);
    assert_eq!(
        site.sql("SELECT name FROM flowledger.streams WHERE owner IS NOT NULL"),
        "workflows/default"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_served_board_is_changed_on_its_machine_and_read_on_any() {
    let site = Site::new();
    let serve = Process::start(&mut site.command("a", &["serve", "--json", "--host-name", "a"]));
    serve.line();
    let (mut near, mut far) = (tools(&site, "a"), tools(&site, "b"));
    create(&mut near, "Near");
    assert_eq!(call(&mut far, "task_board_list", json!({}))["tasks"][0]["title"], "Near");
    let refusal = call(&mut far, "task_board_create", json!({"title": "Far"}));
    assert_eq!(refusal["code"], "not-owner", "{refusal}");
    assert!(refusal["message"].as_str().unwrap().contains(r#"the host "a""#), "{refusal}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_join_collects_once_the_workflow_is_free() {
    let site = Site::new();
    let (mut owner, mut tools) = (site.drive("a", &[]), tools(&site, "b"));
    owner.ok(call_started("review"));
    owner.ok(call_ended("review"));
    let refusal = call(&mut tools, "join_subagents", json!({}));
    assert_eq!(refusal["code"], "not-owner", "{refusal}");
    owner.finish();
    for uncollected in [1, 0] {
        let report = call(&mut tools, "join_subagents", json!({}));
        assert_eq!(report["dispatches"][0]["status"], "ok", "{report}");
        assert_eq!(report["uncollected"], uncollected);
    }
}
