use flowledger::{
    GateDecision, Objection, Storage, WorkflowGate,
    disk::MemoryDisk,
    event::{
        GateMode,
        GateVerdict::{self, Advisory, Ask, Denied},
        GatedTool,
    },
    testkit::ScriptedLog,
};
use serde_json::{Value, json};

use super::{Runs, Site, id};
use crate::selection::{Harness, leased_plan};

const OK: GateVerdict = GateVerdict::Ok;
const UNKNOWN: &str = "workflow.name.unknown";

async fn gated(mode: GateMode, workflows: &[&str]) -> Site {
    let gate = WorkflowGate::new(mode).allow(["mop", &"x".repeat(2000)]);
    Site::open(Harness::listing(workflows), |builder| builder.workflow_gate(gate)).await
}

impl Site {
    async fn decision(&self, session: &str, name: &str) -> GateDecision {
        self.session(session).gate(GatedTool::Workflow, &json!({"meta": {"name": name}})).await
    }

    async fn verdict(&self, name: &str) -> GateVerdict {
        self.decision("s1", name).await.verdict
    }
}

fn row(mode: &str, verdict: &str, code: Option<&str>) -> Value {
    let mut row = json!({"kind": "workflow-verdict", "agent": "s1", "tool": "workflow",
        "workflow": "sweep", "mode": mode, "verdict": verdict});
    row.as_object_mut().unwrap().extend(code.map(|code| ("code".into(), code.into())));
    row
}

#[tokio::test]
async fn each_mode_has_its_answer_to_an_unknown_name() {
    for (mode, verdict, rows) in [
        (GateMode::Off, OK, vec![]),
        (GateMode::Warn, Advisory, vec![row("warn", "advisory", Some(UNKNOWN))]),
        (GateMode::Ask, Ask, vec![row("ask", "ask", Some(UNKNOWN))]),
        (GateMode::Hard, Denied, vec![row("hard", "denied", Some(UNKNOWN))]),
    ] {
        let mut site = gated(mode, &["alpha"]).await;
        assert_eq!(site.verdict("sweep").await, verdict);
        site.reopen().await;
        assert_eq!(site.rows("alpha").await, rows);
    }
    assert_eq!(Site::listing(&["alpha"]).await.verdict("sweep").await, Advisory);
}

#[tokio::test]
async fn names_compare_whole_and_without_control_characters() {
    let site = gated(GateMode::Hard, &["alpha"]).await;
    for (name, verdict) in
        [("m\nop", OK), ("Mop", Denied), (&"x".repeat(2000), OK), (&"x".repeat(2001), Denied)]
    {
        assert_eq!(site.verdict(name).await, verdict);
    }
    assert_eq!(site.rows("alpha").await[3]["workflow"], "x".repeat(1023) + "…");
}

#[tokio::test]
async fn malformed_arguments_are_allowed_with_no_row() {
    let site = gated(GateMode::Hard, &["alpha"]).await;
    for arguments in [json!({}), json!(null), json!({"meta": {"name": "\n"}, "objective": 4})] {
        for tool in [GatedTool::Workflow, GatedTool::Ralph] {
            let decision = site.session("s1").gate(tool, &arguments).await;
            assert_eq!((decision.verdict, decision.recorded), (OK, false));
        }
    }
    assert_eq!((site.kinds("alpha").await.as_str(), site.flow.counters().malformed), ("", 6));
}

#[tokio::test]
async fn a_loop_needs_no_name_but_it_does_need_leases() {
    let site = gated(GateMode::Hard, &["alpha"]).await;
    let (lead, arguments) = (site.session("s1"), json!({"objective": "tidy\nup"}));
    assert_eq!(lead.gate(GatedTool::Ralph, &arguments).await.verdict, OK);
    let expected = json!({"kind": "workflow-verdict", "agent": "s1", "tool": "ralph",
        "objective": "tidyup", "mode": "hard", "verdict": "ok"});
    assert_eq!(site.rows("alpha").await, [expected]);

    site.harness.snapshot("alpha", json!({"plans": [{"status": "InProgress"}]}));
    let decision = lead.gate(GatedTool::Ralph, &arguments).await;
    assert_eq!((decision.verdict, decision.objection), (Denied, Some(Objection::LeaseUncovered)));
    site.harness.write("workflows/alpha/snapshot.json", "{");
    assert_eq!([site.verdict("mop").await, site.verdict("sweep").await], [OK, Denied]);
}

#[tokio::test]
async fn the_run_that_follows_a_question_approves_the_name_for_that_session_only() {
    let (site, log) = (gated(GateMode::Ask, &["alpha"]).await, ScriptedLog::default());
    assert_eq!([site.verdict("sweep").await, site.verdict("sweep").await], [Ask, Ask]);
    site.session("s1").observe(log.start("r1", "sweep")).unwrap();
    assert_eq!(site.verdict("sweep").await, OK);
    let (mut rows, asked) = (site.rows("alpha").await, row("ask", "ask", Some(UNKNOWN)));
    assert_eq!(rows.remove(2)["kind"], "workflow-run");
    assert_eq!(rows, [asked.clone(), asked, row("ask", "ok", None)]);
    assert_eq!(site.decision("s2", "sweep").await.verdict, Ask);
    assert_eq!(site.verdict("dust").await, Ask);
}

#[tokio::test]
async fn a_run_that_nobody_was_asked_about_approves_nothing_even_if_it_is_replayed() {
    let (site, log) = (gated(GateMode::Ask, &["alpha"]).await, ScriptedLog::default());
    site.harness.snapshot("alpha", json!({"plans": [{"status": "InProgress"}]}));
    assert_eq!(site.verdict("sweep").await, Advisory);
    let run = log.start("r1", "sweep");
    site.session("s1").record(run.clone()).await.unwrap();
    site.harness.snapshot("alpha", json!({"plans": [leased_plan("s9", "/w")]}));
    assert_eq!(site.verdict("sweep").await, Ask);
    site.session("s1").record(run).await.unwrap();
    assert_eq!(site.verdict("sweep").await, Ask);
    let uncovered = row("ask", "advisory", Some("workflow.lease.uncovered"));
    assert_eq!(site.rows("alpha").await[0], uncovered);
}

#[tokio::test]
async fn an_approval_does_not_depend_on_a_row() {
    let (site, log) = (gated(GateMode::Ask, &["alpha", "beta"]).await, ScriptedLog::default());
    let decision = site.decision("s1", "sweep").await;
    assert_eq!((decision.verdict, decision.recorded), (Ask, false));
    site.session("s1").record(log.start("r1", "sweep")).await.unwrap_err();
    site.session("s1").pick(id("beta")).await.unwrap();
    assert_eq!(site.verdict("sweep").await, OK);
    assert_eq!(site.rows("beta").await, [row("ask", "ok", None)]);
}

#[tokio::test]
async fn a_refusal_that_the_host_reports_stands() {
    let (site, log) = (gated(GateMode::Ask, &["alpha"]).await, ScriptedLog::default());
    site.session("s1").answer_gate("sweep", false);
    site.session("s1").record(log.start("r1", "sweep")).await.unwrap();
    assert_eq!(site.verdict("sweep").await, Denied);
    site.session("s1").answer_gate("sweep", true);
    assert_eq!(site.verdict("sweep").await, OK);
}

#[tokio::test]
async fn a_full_disk_costs_the_row_and_not_the_veto() {
    let (harness, disk) = (Harness::listing(&["alpha"]), MemoryDisk::default());
    let builder = flowledger::Flow::builder(Storage::on_disk(disk.clone(), harness.0.path()));
    let flow = builder.workflow_gate(WorkflowGate::new(GateMode::Hard)).open().await.unwrap();
    let site = Site { harness, flow };
    assert!(site.decision("s1", "sweep").await.recorded);
    disk.set_full(true);
    let decision = site.decision("s1", "sweep").await;
    assert_eq!((decision.verdict, decision.recorded), (Denied, false));
}
