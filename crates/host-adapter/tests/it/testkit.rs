//! The test kit itself.

use std::{panic::AssertUnwindSafe, time::Duration};

use flowledger::{
    CallId,
    EndStatus::{Completed, Failed},
    Status,
    acceptance::DenialCode,
    board::{self, TaskInput, TurnEnd},
    testkit::{Fault, Harness, Ids},
};
use futures_util::FutureExt;

async fn failure_of(assertion: impl Future) -> String {
    let panic = AssertUnwindSafe(assertion).catch_unwind().await.err().unwrap();
    *panic.downcast().unwrap()
}

#[tokio::test]
async fn a_fan_out_and_its_join_need_no_sleep() {
    let harness = Harness::new().await;
    harness.spawn("lead", "parser").await.unwrap();
    harness.spawn("lead", "lexer").await.unwrap();
    let lead = harness.session("lead");
    let mut join = lead.join().into_future();
    harness.end("parser", Completed).await.unwrap();
    harness.assert_waits(&mut join).await;
    harness.end("lexer", Failed).await.unwrap();
    assert_eq!(harness.assert_ready(join).await.unwrap().uncollected, 2);
}

#[tokio::test]
async fn a_failed_assertion_names_its_line_and_prints_the_tree() {
    let harness = Harness::new().await;
    for (caller, child) in [("lead", "parser"), ("parser", "grammar"), ("lead", "lexer")] {
        harness.spawn(caller, child).await.unwrap();
    }
    harness.end("grammar", Completed).await.unwrap();
    let tree = "lead  3 dispatches, 2 running\n\
                ├─ ● running  parser\n\
                │  └─ ✓ ok       grammar\n\
                └─ ● running  lexer\n";
    let lead = harness.session("lead");
    for (failure, problem) in [
        (failure_of(harness.assert_status("lexer", Status::Ok)).await, "but it is running"),
        (failure_of(harness.assert_status("docs", Status::Ok)).await, "0 dispatches are named"),
        (failure_of(harness.assert_dispatches("parser ok")).await, "found `parser running; "),
        (failure_of(harness.assert_ready(lead.join())).await, "but it waits"),
        (failure_of(harness.assert_waits(&mut lead.tree().boxed())).await, "but it is done"),
    ] {
        assert!(failure.starts_with(file!()) && failure.contains(problem), "{failure}");
        assert!(failure.ends_with(tree), "{failure}");
    }
}

#[tokio::test]
async fn idle_waits_for_spawned_tasks_and_not_for_a_stalled_disk() {
    let harness = Harness::new().await;
    let lead = harness.session("lead");
    harness.disk.set_stalled(true);
    let task = tokio::spawn(async move {
        for n in 0..300 {
            drop(lead.dispatch(format!("c{n}").as_str(), "", "").await.unwrap());
        }
    });
    harness.idle().await;
    assert_eq!(harness.flow.counters().started, 0);
    harness.heal();
    harness.idle().await;
    assert!(task.is_finished());
    assert_eq!(harness.flow.counters().lost, 300);
}

#[tokio::test(start_paused = true)]
async fn idle_leaves_paused_time_paused() {
    Harness::new().await.idle().await;
    tokio::time::advance(Duration::from_secs(1)).await;
}

#[tokio::test]
async fn signals_are_repeated_dropped_and_reordered_on_demand() {
    let harness = Harness::new().await;
    harness.inject(Fault::Reorder);
    harness.spawn("lead", "early").await.unwrap();
    assert_eq!(harness.flow.counters().unpaired, 1);
    harness.spawn("lead", "silent").await.unwrap();
    harness.inject(Fault::Repeat);
    harness.inject(Fault::Drop);
    harness.end("early", Completed).await.unwrap();
    harness.end("silent", Completed).await.unwrap();
    assert_eq!(harness.flow.counters().repeats, 1);
    harness.assert_dispatches("early ok; silent running").await;
    harness.advance(Duration::from_secs(3600)).await;
    harness.assert_status("silent", Status::Lost).await;
}

#[tokio::test]
async fn a_crash_comes_after_exactly_so_many_commits() {
    // An admission, a start, its answer and an ending.
    let outcomes = ["", "", "a lost", "a lost", "a ok"];
    for (commits, expected) in outcomes.into_iter().enumerate() {
        let mut harness = Harness::new().await;
        harness.inject(Fault::CrashAfter(commits));
        let story = async {
            harness.spawn("lead", "a").await?;
            harness.end("a", Completed).await
        };
        assert_eq!(story.await.is_ok(), commits == 4);
        assert!(harness.spawn("lead", "b").await.is_err());
        harness.restart().await;
        harness.assert_dispatches(expected).await;
    }
}

#[tokio::test]
async fn the_ledger_outlives_each_fault_of_its_own_parts() {
    for fault in [Fault::FailedSync, Fault::PipelinePanic, Fault::WriterPanic] {
        let harness = Harness::new().await;
        harness.spawn("lead", "a").await.unwrap();
        harness.inject(fault);
        harness.end("a", Completed).await.unwrap();
        harness.assert_dispatches("a ok").await;
        assert_eq!(harness.flow.counters().recoveries, 1, "{fault:?}");
    }
    let harness = Harness::new().await;
    harness.inject(Fault::FullDisk);
    assert_eq!(harness.spawn("lead", "a").await.unwrap_err().code(), "storage");
    harness.heal();
    harness.spawn("lead", "a").await.unwrap();
}

#[tokio::test]
async fn a_snapshot_is_written_on_demand() {
    let harness = Harness::new().await;
    let snapshot =
        || harness.flow.storage().root().join("workflows/default/index").read("snapshot");
    harness.spawn("lead", "a").await.unwrap();
    assert!(snapshot().unwrap().is_none());
    harness.snapshot().await.unwrap();
    assert!(snapshot().unwrap().is_some());
    harness.assert_replays().await;
}

#[tokio::test]
async fn a_gated_run_needs_no_model_and_a_crash_refunds_no_attempt() {
    let mut harness = Harness::with_board().await;
    let run = harness.run_card("notes", TaskInput::new("Notes", "Draft them.")).await.unwrap();
    harness.spawn(run.id().as_str(), "research").await.unwrap();
    assert_eq!(harness.claim(&run).await.code(), Some(DenialCode::ChildrenRunning));
    harness.end("research", Completed).await.unwrap();
    harness.judge.fails();
    assert_eq!(harness.claim(&run).await.code(), Some(DenialCode::Rejected));

    harness.cut_power().await;
    harness.inject(Fault::BoardPanic);
    harness.judge.passes();
    assert!(harness.claim(&run).await.is_allowed());
    harness.end_turn(&run, TurnEnd::completed()).await.unwrap();
    let card = harness.board().await.task(&"notes".parse().unwrap()).await.unwrap().task;
    assert_eq!(card.status, board::Status::Done);
    assert_eq!(card.executions[0].verification.as_ref().unwrap().attempts.len(), 2);
}

#[test]
fn seeded_ids_differ_by_seed() {
    let first = |seed| Ids::seeded(seed).id::<CallId>("call");
    assert_eq!(first(1), first(1));
    assert_ne!(first(1), first(2));
}
