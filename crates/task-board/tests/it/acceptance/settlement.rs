use std::{assert_matches, sync::atomic::Ordering, time::Duration};

use flowledger_task_board::{
    BoardFile, Goal, Status, TurnEnd,
    acceptance::{
        DenialCode::{Anomaly, CycleClosed, Held, Rejected},
        scripted::ScriptedJudge as Judge,
    },
    testkit::Call,
};
use serde_json::{Value, json};

use super::world::{World, soon};

const HOUR: Duration = Duration::from_secs(3_600);

#[tokio::test]
async fn a_repaired_run_is_done_and_verified() {
    let mut world = World::running(json!({})).await;
    world.judged(Judge::fails).await;
    world.edits();
    world.judged(Judge::passes).await;
    world.restart().await;
    assert_eq!(world.complete().await, Status::Done);
    assert!(!world.card("oak").await.unverified);
    assert_eq!(world.judge.requests(), 12);
}

#[tokio::test]
async fn no_state_of_the_goal_stands_in_for_a_pass() {
    for goal in [Goal::Complete, Goal::Paused, Goal::Unreadable, Goal::Absent] {
        let world = World::running(json!({})).await;
        assert_eq!(world.end_turn(TurnEnd::completed().with_goal(goal)).await, Status::Failed);
    }
    let world = World::new().await;
    world.host.edit(|script| script.failures.insert(Call::ArmGoal, "no goals".to_owned()));
    world.create("oak", json!({})).await;
    world.ask("run").await.unwrap();
    assert_eq!(world.complete().await, Status::Failed);
}

#[tokio::test]
async fn a_failed_turn_stands_after_a_pass() {
    let world = World::running(json!({})).await;
    world.judged(Judge::passes).await;
    assert_eq!(world.end_turn(TurnEnd::because("max-tokens")).await, Status::Failed);
}

#[tokio::test]
async fn work_after_a_pass_is_judged_again_when_the_turn_ends() {
    type Script = fn(&Judge);
    let cases: [(Script, _); 3] = [
        (Judge::passes, Status::Done),
        (Judge::fails, Status::Failed),
        (Judge::is_down, Status::Running),
    ];
    for (script, status) in cases {
        let world = World::running(json!({})).await;
        world.judged(Judge::passes).await;
        world.edits();
        script(&world.judge);
        assert_eq!(world.complete().await, status);
        assert_eq!(world.record().await.attempts.len(), 2);
        assert_eq!(world.execution().await.is_held(), status == Status::Running);
    }
}

#[tokio::test]
async fn work_that_keeps_changing_fails_in_the_end() {
    let world = World::running(json!({})).await;
    for _ in 0..3 {
        assert_eq!(world.judged(Judge::passes).await, (None, true));
        world.edits();
    }
    assert_eq!(world.judged(Judge::passes).await, (Some(CycleClosed), false));
    assert_eq!(world.status().await, Status::Failed);
}

#[tokio::test]
async fn a_pass_that_cannot_be_confirmed_holds_the_run() {
    let world = World::running(json!({})).await;
    world.judged(Judge::passes).await;
    world.transcripts.set_unreadable(true);
    assert_eq!(world.complete().await, Status::Running);
    assert!(world.record().await.held_reason.unwrap().contains("cannot be read"));

    world.transcripts.set_unreadable(false);
    world.ask("reset-acceptance").await.unwrap();
    assert_eq!(world.judged(Judge::fails).await, (None, false));
    assert_eq!(world.complete().await, Status::Done);
}

#[tokio::test]
async fn a_turn_that_ends_during_judging_waits_for_the_verdict() {
    let world = World::running(json!({})).await;
    world.judge.pause(true);
    tokio::select! { _ = world.claim() => panic!("decided early"), () = soon(world.judge.asked(6)) => {} }
    assert_eq!(world.complete().await, Status::Running);
    world.judge.pause(false);
    assert_eq!(world.settled().await, Status::Done);
}

#[tokio::test]
async fn a_hold_suspends_the_deadline_until_a_person_lifts_it() {
    let mut world = World::running(json!({})).await;
    assert_eq!(world.ask("reset-acceptance").await.unwrap_err().code(), "not-held");
    world.clock.advance(HOUR).await;
    assert_eq!(world.judged(Judge::is_down).await, (Some(Anomaly), true));
    assert_eq!(world.judged(Judge::is_down).await, (Some(Held), true));
    assert_eq!(world.judged(Judge::passes).await, (Some(Held), false));
    let blocked = world.seen_by_host().goal;
    assert_matches!(blocked, Goal::Blocked(_));
    assert_eq!(world.end_turn(TurnEnd::completed().with_goal(blocked)).await, Status::Running);
    world.restart().await;
    world.clock.advance(100 * HOUR).await;

    world.ask("reset-acceptance").await.unwrap();
    assert_eq!(world.record().await.resets[0].by, "operator");
    world.clock.advance(3 * HOUR - Duration::from_millis(1)).await;
    assert_eq!(world.status().await, Status::Running);
    world.clock.advance(Duration::from_millis(1)).await;
    assert_eq!(world.status().await, Status::Failed);
}

#[tokio::test]
async fn a_hold_that_is_lifted_with_no_host_resumes_the_session_once_there_is_one() {
    let mut world = World::running(json!({})).await;
    world.judged(Judge::fails).await;
    world.judged(Judge::is_down).await;
    assert_eq!(world.complete().await, Status::Running);
    assert_eq!(world.judged(Judge::passes).await, (Some(Held), false));

    let host = world.options.host.take();
    world.restart().await;
    world.ask("reset-acceptance").await.unwrap();
    world.options.host = host;
    world.restart().await;
    world.restart().await;
    let session = world.seen_by_host();
    assert_eq!((session.prompts.len(), session.goal), (2, Goal::Active));

    assert_eq!(world.judged(Judge::is_down).await, (Some(Anomaly), true));
    assert_eq!(world.judged(Judge::fails).await, (Some(CycleClosed), true));
}

#[tokio::test]
async fn a_passed_run_that_ended_while_the_host_was_down_beats_its_deadline() {
    let mut world = World::running(json!({})).await;
    world.judged(Judge::passes).await;
    world.board.shutdown().await.unwrap();
    world.host.edit_session(&world.session, |session| {
        (session.running, session.goal) = (false, Goal::Complete);
        session.turns.push((world.clock.now(), "completed".to_owned()));
    });
    world.clock.advance(9 * HOUR).await;
    world.restart().await;
    assert_eq!(world.settled().await, Status::Done);
}

#[tokio::test]
async fn a_passed_run_waits_for_its_children() {
    let world = World::running(json!({})).await;
    world.judged(Judge::passes).await;
    world.children.0.store(1, Ordering::SeqCst);
    assert_eq!(world.complete().await, Status::Running);
    world.children.0.store(0, Ordering::SeqCst);
    world.board.catch_up().await.expect("it runs");
    assert_eq!(world.status().await, Status::Done);
}

async fn imported(verification: Value) -> World {
    let execution =
        json!({"id": "e1", "startedAt": 1, "sessionId": "oak#1", "verification": verification});
    let file = json!({"schemaVersion": 5, "revision": 1, "scheduler": {"timeZone": "UTC"}, "tasks": [{
        "id": "oak", "title": "Oak", "description": "", "prompt": "", "status": "running",
        "createdAt": 1, "updatedAt": 1, "executions": [execution],
    }]});
    let world = World::new().await;
    let file = BoardFile::parse(file.to_string().as_bytes()).expect("a valid file");
    world.board.import(file).await.expect("it imports");
    world
}

#[tokio::test]
async fn a_malformed_imported_record_keeps_its_run_gated() {
    let world = imported(json!({"applicability": "skipped", "attempts": 3})).await;
    assert!(world.execution().await.warnings[0].contains("malformed"));
    assert_eq!(world.judged(Judge::fails).await, (Some(Rejected), true));
    assert_eq!(world.complete().await, Status::Failed);
}

#[tokio::test]
async fn an_imported_record_keeps_its_verdicts_but_runs_no_command() {
    let block = |passed: bool| {
        json!({
            "contract": {"enabled": true, "modelSource": "inherit", "preset": "coding", "threshold": 0.65, "checks": [{"shell": "true"}]},
            "applicability": "enforced",
            "attempts": [{
                "index": 1, "at": 2, "stage": "quality", "passed": passed, "score": 0.7, "baseline": 0,
                "criteria": [], "findings": ["token=plum42"], "rounds": 2,
                "usage": {"calls": 6, "inputTokens": 1, "outputTokens": 1, "reasoningTokens": 0},
                "evidence": {"chars": 1, "omittedCharacters": 0, "entries": 1, "hash": "00"},
            }],
        })
    };
    let failed_once = imported(block(false)).await;
    let record = failed_once.record().await;
    assert!(record.contract.checks.is_empty() && record.attempts[0].findings == ["[REDACTED]"]);
    assert_eq!(failed_once.judged(Judge::fails).await, (Some(CycleClosed), true));

    assert_eq!(imported(block(true)).await.complete().await, Status::Done);

    let mut closed = block(false);
    closed["failedReason"] = json!("it failed twice");
    assert_eq!(imported(closed).await.execution().await.error.unwrap(), "it failed twice");
}

#[tokio::test]
async fn without_git_the_checks_must_still_pass_when_the_turn_ends() {
    for (is_undone, status) in [(false, Status::Done), (true, Status::Failed)] {
        let (world, directory) = (World::new().await, tempfile::tempdir().unwrap());
        let proof = directory.path().join("proof");
        world.transcripts.work_in(directory.path());
        let terms = json!({"checks": [{"command": ["test", "-f", "proof"]}]});
        world.create("oak", json!({"acceptance": terms})).await;
        world.ask("run").await.unwrap();
        std::fs::write(&proof, "").unwrap();
        assert_eq!(world.judged(Judge::passes).await, (None, true));
        if is_undone {
            std::fs::remove_file(proof).unwrap();
        }
        world.complete().await;
        assert_eq!(world.settled().await, status);
    }
}

#[tokio::test]
async fn a_hosts_failure_reason_is_redacted() {
    let mut world = World::new().await;
    world.options.acceptance = world.options.acceptance.take().map(|it| it.secret("ripe plum"));
    world.restart().await;
    world.create("oak", json!({})).await;
    world.ask("run").await.unwrap();
    world.end_turn(TurnEnd::because("a ripe plum and mysql -pplum42")).await;
    assert_eq!(world.execution().await.error.unwrap(), "a [REDACTED] and mysql -p[REDACTED]");
}
