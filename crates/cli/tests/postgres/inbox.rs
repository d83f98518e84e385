//! A hook's signal for a workflow that another machine owns.

use std::fs;

use serde_json::json;

use crate::support::{Process, Site, call_started, statuses, stdout, until_ok};

fn run_hook(site: &Site, machine: &str, call_id: &str) {
    let mut hook = Process::start(&mut site.command(machine, &["hook"]));
    hook.send(&json!({
        "hook_event_name": "PreToolUse", "session_id": "hooked", "tool_name": "Agent",
        "tool_use_id": call_id, "tool_input": {"description": "Look", "prompt": "Look around."},
    }));
    hook.finish();
}

fn list_alpha(site: &Site, machine: &str) {
    let entry = json!({"id": "alpha", "type": "plan", "started_at": "now", "dir": "plans/alpha"});
    fs::create_dir_all(site.dir(machine)).unwrap();
    let status = json!({"version": 2, "workflows": [entry]});
    fs::write(site.dir(machine).join("status.json"), status.to_string()).unwrap();
}

async fn wait_for_statuses(site: &Site, expected: &[&str]) {
    let reader = site.reader();
    until_ok(async || (statuses(&reader).await == expected).then_some(()).ok_or(())).await;
    let count_rows = || site.sql("SELECT count(*) FROM flowledger.inbox");
    until_ok(async || (count_rows() == "0").then_some(()).ok_or(())).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_owner_of_the_default_workflow_records_it() {
    let site = Site::new();
    let mut owner = site.drive("a", &[]);
    owner.ok(call_started("own"));
    run_hook(&site, "b", "remote");
    wait_for_statuses(&site, &["own Running", "remote Running"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_owner_of_a_listed_workflow_records_it_with_or_without_a_local_host() {
    let site = Site::new();
    ["a", "b", "c"].into_iter().for_each(|machine| list_alpha(&site, machine));
    let (mut owner, mut other) = (site.drive("a", &[]), site.drive("c", &[]));
    owner.ok(call_started("own"));
    other.ok(json!({"op": "counters"}));
    run_hook(&site, "b", "alone");
    run_hook(&site, "c", "served");
    wait_for_statuses(&site, &["alone Running", "own Running", "served Running"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn it_is_in_a_backup_and_waits_for_the_next_owner() {
    let site = Site::new();
    let mut owner = site.drive("a", &[]);
    owner.ok(call_started("own"));
    owner.pause();
    site.sql("UPDATE flowledger.streams SET lease_until = now() + interval '1 hour'");
    run_hook(&site, "b", "remote");
    let printed = stdout(site.command("d", &["backup"]).arg(site.dir("backup")));
    assert!(printed.contains("inbox: 1 file"), "{printed}");

    drop(owner);
    site.expire_leases();
    stdout(&mut site.command("c", &["drive"]));
    wait_for_statuses(&site, &["own Running", "remote Running"]).await;
}
