use std::fs;

use flowledger::{Storage, disk::MemoryDisk, testkit::ScriptedLog};
use serde_json::{Value, json};

use super::{Runs, Site, id, run_event, unbound};
use crate::selection::Harness;

fn run_row(run: &str, name: &str, agent: &str) -> Value {
    json!({"kind": "workflow-run", "runId": run, "name": name, "agent": agent})
}

async fn attached(site: &Site) -> ScriptedLog {
    let log = ScriptedLog::default();
    site.session("s1").attach(log.clone()).await.unwrap();
    log
}

async fn reload(site: &mut Site, log: &ScriptedLog) {
    site.reopen().await;
    site.session("s1").attach(log.clone()).await.unwrap();
}

#[tokio::test]
async fn each_step_of_a_run_is_written_once() {
    let mut site = Site::listing(&["alpha"]).await;
    let log = attached(&site).await;
    for (step, data) in [
        ("run-start", json!({"runId": "r1", "name": "sweep"})),
        ("agent-start", json!({"runId": "r1", "seq": 1, "label": "north", "childId": "k1"})),
        ("agent-end", json!({"runId": "r1", "seq": 1, "outcome": "completed"})),
        ("run-end", json!({"runId": "r1", "stopReason": "cancelled"})),
    ] {
        let event = log.append(step, data);
        site.session("s1").record(event.clone()).await.unwrap();
        site.session("s1").record(event).await.unwrap();
    }
    reload(&mut site, &log).await;
    let member = json!({"kind": "workflow-agent", "runId": "r1", "seq": 1, "label": "north", "childId": "k1"});
    let end = json!({"kind": "workflow-run-end", "runId": "r1", "stopReason": "cancelled"});
    assert_eq!(site.rows("alpha").await, [run_row("r1", "sweep", "s1"), member, end]);
    let view = site.session("s1").flow_view(1).await.unwrap();
    assert_eq!(view.events[0].ts.as_millis(), 1000, "a row has the event's own time");
}

#[tokio::test]
async fn malformed_steps_are_counted_and_names_are_bounded() {
    let site = Site::listing(&["alpha"]).await;
    let bricks = |count| "🧱".repeat(count);
    for event in [
        run_event(0.5, "run-start", json!({"runId": "r0", "name": "a"})),
        run_event(1, "run-start", json!({"runId": "r".repeat(513), "name": "a"})),
        run_event(2, "agent-start", json!({"runId": "r1", "seq": 0, "label": "a", "childId": "k"})),
        run_event(3, "run-start", json!({"runId": "r1", "name": "sw\neep"})),
        run_event(4, "run-start", json!({"runId": "r2", "name": bricks(1024)})),
        run_event(5, "run-start", json!({"runId": "r3", "name": bricks(1025)})),
    ] {
        site.session("s1").record(event).await.unwrap();
    }
    let names = [("r1", "sweep".into()), ("r2", bricks(1024)), ("r3", bricks(1023) + "…")];
    assert_eq!(site.rows("alpha").await, names.map(|(run, name)| run_row(run, &name, "s1")));
    assert_eq!(site.flow.counters().malformed, 3);
}

#[tokio::test]
async fn a_step_that_could_not_be_written_is_not_passed_by_a_later_one() {
    let (harness, disk) = (Harness::listing(&["alpha"]), MemoryDisk::default());
    let storage = Storage::on_disk(disk.clone(), harness.0.path());
    let mut site = Site::on(harness, storage).await;
    let log = attached(&site).await;
    disk.set_full(true);
    site.session("s1").record(log.start("r1", "sweep")).await.unwrap_err();
    disk.set_full(false);
    site.session("s1").record(log.end("r1")).await.unwrap();
    for _ in 0..2 {
        reload(&mut site, &log).await;
        assert_eq!(site.kinds("alpha").await, "workflow-run-end workflow-run");
    }
}

#[tokio::test]
async fn what_an_unbound_session_ran_is_never_backfilled() {
    let mut site = Site::listing(&["alpha", "beta"]).await;
    let log = attached(&site).await;
    let refused = site.session("s1").record(log.start("r1", "sweep")).await;
    assert_eq!(unbound(refused), "workflow.selection.unbound-multi-active");
    log.start("r2", "never reported");
    site.session("s1").pick(id("beta")).await.unwrap();
    site.session("s1").record(log.end("r1")).await.unwrap();
    reload(&mut site, &log).await;
    assert_eq!([site.kinds("alpha").await, site.kinds("beta").await], ["", "workflow-run-end"]);
}

#[tokio::test]
async fn the_floor_holds_when_one_workflow_is_left_but_other_skips_are_retried() {
    let mut site = Site::listing(&["alpha", "beta"]).await;
    let log = attached(&site).await;
    site.session("s1").record(log.start("r1", "while unbound")).await.unwrap_err();
    site.harness.write("status.json", "{");
    site.session("s1").record(log.start("r2", "while broken")).await.unwrap_err();
    site.harness.list(&["alpha"]);
    reload(&mut site, &log).await;
    assert_eq!(site.rows("alpha").await, [run_row("r2", "while broken", "s1")]);
}

#[tokio::test]
async fn a_floor_outlasts_a_rebuilt_log() {
    let site = Site::listing(&["alpha", "beta"]).await;
    let log = attached(&site).await;
    site.session("s1").record(log.start("r1", "while unbound")).await.unwrap_err();
    site.harness.list(&["alpha"]);
    log.rebuild();
    site.session("s1").record(log.start("r1", "while unbound")).await.unwrap();
    site.session("s1").record(log.start("r2", "mop")).await.unwrap();
    assert_eq!(site.rows("alpha").await, [run_row("r2", "mop", "s1")]);
}

#[tokio::test]
async fn a_fork_skips_what_it_inherited() {
    let site = Site::listing(&["alpha"]).await;
    let log = attached(&site).await;
    site.session("s1").record(log.start("r1", "sweep")).await.unwrap();
    let fork = log.fork();
    fork.start("r2", "mop");
    site.session("s2").attach(fork).await.unwrap();
    let rows = [run_row("r1", "sweep", "s1"), run_row("r2", "mop", "s2")];
    assert_eq!(site.rows("alpha").await, rows);
}

#[tokio::test]
async fn a_rebuilt_log_is_read_from_its_start() {
    let site = Site::listing(&["alpha"]).await;
    let log = ScriptedLog::default();
    for run in ["r1", "r2"] {
        log.rebuild();
        log.start(run, "sweep");
        site.session("s1").attach(log.clone()).await.unwrap();
    }
    assert_eq!(site.kinds("alpha").await, "workflow-run workflow-run");
}

#[tokio::test]
async fn a_run_stays_whole_where_it_began_and_no_rescan_copies_it() {
    for first in ["alpha", "default"] {
        let harness = Harness::listing(&[first]);
        if first == "default" {
            fs::remove_file(harness.0.path().join("status.json")).unwrap();
        }
        let mut site = Site::open(harness, |builder| builder).await;
        let log = attached(&site).await;
        site.session("s1").record(log.start("r1", "sweep")).await.unwrap();
        site.harness.list(&["beta"]);
        site.session("s1").record(log.end("r1")).await.unwrap();
        log.start("r2", "mop");
        reload(&mut site, &log).await;
        assert_eq!(site.kinds(first).await, "workflow-run workflow-run-end");
        assert_eq!(site.rows("beta").await, [run_row("r2", "mop", "s1")]);
    }
}
