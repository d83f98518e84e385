use std::{assert_matches, fs};

use flowledger::{Error, Filter, Reader, Status};
use serde_json::json;

use super::{Site, id, unbound};
use crate::{
    selection::{Harness, hint, leased_plan},
    world::call,
};

#[tokio::test]
async fn a_lease_beats_the_directory_and_the_pick() {
    for order in [["alpha", "beta"], ["beta", "alpha"]] {
        let site = Site::listing(&order).await;
        site.harness.snapshot("alpha", json!({"control_worktree_path": "/w/app"}));
        site.harness.snapshot("beta", json!({"plans": [leased_plan("s1", "/w/lib")]}));
        site.session("s1").set_hint(hint(Some("/w/app/src"), Some("s1"), Some("alpha")));
        site.play("pre c1").await.unwrap();
        assert_eq!([site.kinds("alpha").await, site.kinds("beta").await], ["", "dispatch"]);

        // With a lease in both, the directory decides.
        let plans = [leased_plan("s1", "/w/other")];
        site.harness.snapshot("alpha", json!({"control_worktree_path": "/w/app", "plans": plans}));
        site.play("pre c2; post c1 foreground").await.unwrap();
        let kinds = [site.kinds("alpha").await, site.kinds("beta").await];
        assert_eq!(kinds, ["dispatch", "dispatch settle"]);
    }
}

#[tokio::test]
async fn an_unbound_session_writes_nothing_and_is_counted() {
    let site = Site::listing(&["alpha", "beta"]).await;
    site.harness.snapshot("alpha", json!({"control_worktree_path": "/w/app"}));
    site.harness.snapshot("beta", json!({"control_worktree_path": "/w/lib"}));
    site.session("s1").set_hint(hint(Some("/w/app-old"), None, Some("finished")));
    for text in ["pre c1", "post c1 foreground k1"] {
        assert_eq!(unbound(site.play(text).await), "workflow.selection.unbound-multi-active");
    }
    let admitted = site.session("s1").admit(call("c2")).await;
    assert_eq!(unbound(admitted), "workflow.selection.unbound-multi-active");
    assert_eq!(site.flow.counters().unbound, 3);
    assert_eq!(site.flow.dispatches(Filter::all()).await.unwrap(), []);
}

#[tokio::test]
async fn a_broken_list_refuses_new_calls_but_no_ending() {
    let site = Site::listing(&["alpha"]).await;
    site.play("pre c1").await.unwrap();
    site.harness.list(&["alpha", "../../x"]);
    assert_eq!(unbound(site.play("pre c2").await), "workflow.selection.invalid-entry");
    site.play("post c1 foreground").await.unwrap();
    site.harness.list(&["alpha"]);
    site.play("pre c2").await.unwrap();
    assert_eq!(site.kinds("alpha").await, "dispatch settle dispatch");
}

#[tokio::test]
async fn an_ending_follows_its_dispatch_into_a_delisted_workflow() {
    let mut site = Site::listing(&["alpha"]).await;
    site.play("pre c1").await.unwrap();
    site.harness.list(&["beta"]);
    site.play("cat 0 k1 one-shot; post c1 background job=j3").await.unwrap();
    site.reopen().await;
    site.play("pre c1; job j3 completed").await.unwrap();
    let kinds = [site.kinds("alpha").await, site.kinds("beta").await];
    assert_eq!(kinds, ["dispatch subagent-link settle", ""]);
}

#[tokio::test]
async fn a_list_that_appears_later_leaves_open_work_in_the_default_workflow() {
    let harness = Harness::listing(&[]);
    fs::remove_file(harness.0.path().join("status.json")).unwrap();
    let site = Site::open(harness, |builder| builder).await;
    site.play("pre c1").await.unwrap();
    site.harness.list(&["alpha"]);
    site.play("pre c2; post c1 error").await.unwrap();
    let all = site.session("s1").dispatches().await.unwrap();
    let places: Vec<_> = all.iter().map(|one| (one.workflow.as_str(), one.status)).collect();
    assert_eq!(places, [("default", Status::Error), ("alpha", Status::Running)]);
}

#[tokio::test]
async fn with_none_active_only_reads_fall_back() {
    let site = Site::listing(&["alpha"]).await;
    site.play("pre c1").await.unwrap();
    site.harness.snapshot("alpha", json!({"status": "completed"}));
    site.harness.list(&[]);
    assert_eq!(unbound(site.play("pre c2").await), "workflow.selection.no-active");
    assert_eq!(site.session("s1").flow_view(50).await.unwrap().events.len(), 1);
    assert_eq!(Reader::new(site.harness.0.path()).select(&Default::default()).unwrap(), "alpha");
}

#[tokio::test]
async fn a_pick_is_durable_and_needs_an_active_workflow_and_no_conflict() {
    let mut site = Site::listing(&["alpha", "beta"]).await;
    site.harness.snapshot("alpha", json!({"control_worktree_path": "/w/app"}));
    site.session("s2").set_hint(hint(Some("/w/app"), None, None));
    for (session, workflow) in [("s1", "gamma"), ("s2", "beta")] {
        let refused = site.session(session).pick(id(workflow)).await;
        assert_matches!(refused, Err(Error::BadWorkflow { .. }));
    }
    site.session("s1").set_hint(hint(Some("/w/one"), None, None));
    site.session("s1").pick(id("beta")).await.unwrap();
    site.reopen().await;
    site.play("pre c1").await.unwrap();
    assert_eq!(site.kinds("beta").await, "dispatch");

    site.session("s1").set_hint(hint(Some("/w/two"), None, None));
    assert_eq!(unbound(site.play("pre c2").await), "workflow.selection.unbound-multi-active");
}

#[tokio::test]
async fn a_workflow_is_found_in_its_own_dir_after_it_is_delisted() {
    let mut site = Site::listing(&[]).await;
    let entry = json!({"id": "alpha", "type": "plan", "started_at": "now", "dir": "plans/été 1"});
    site.harness.write("status.json", json!({"version": 2, "workflows": [entry]}).to_string());
    site.play("pre c1").await.unwrap();
    site.harness.list(&["beta"]);
    site.reopen().await;
    assert!(site.harness.0.path().join("plans/été 1/agent-flow.jsonl").is_file());
    assert_eq!(site.kinds("alpha").await, "dispatch");
    assert!(site.flow.reader().flow_view(&id("../plans"), 1).await.is_err());
}
