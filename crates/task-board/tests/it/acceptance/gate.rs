use std::{sync::atomic::Ordering, time::Duration};

use flowledger_task_board::{
    Actor, Goal, Status,
    acceptance::{
        Acceptance, AnomalyKind, Applicability,
        DenialCode::{Anomaly, ChildrenRunning, CycleClosed, Held, Rejected},
        Phase, Stage,
        scripted::{ScriptedJudge as Judge, grades},
    },
    testkit::Call,
};
use serde_json::json;

use super::world::{World, soon};

#[tokio::test]
async fn no_restart_refunds_a_failure_and_a_closed_cycle_asks_no_judge() {
    let mut world = World::running(json!({})).await;
    assert_eq!(world.judged(Judge::is_down).await, (Some(Anomaly), true));
    assert_eq!(world.judged(Judge::fails).await, (Some(Rejected), true));
    world.restart().await;
    assert_eq!(world.judged(Judge::fails).await, (Some(CycleClosed), true));
    world.restart().await;
    assert_eq!(world.judged(Judge::passes).await, (Some(CycleClosed), false));

    let reason = world.record().await.failed_reason.unwrap();
    assert_eq!(
        (world.status().await, world.execution().await.error),
        (Status::Failed, Some(reason.clone()))
    );
    let session = world.seen_by_host();
    assert_eq!(session.goal, Goal::Blocked(reason));
    assert_eq!(session.calls.iter().filter(|call| **call == Call::BlockGoal).count(), 1);
}

#[tokio::test]
async fn a_new_execution_has_a_new_cycle() {
    let mut world = World::running(json!({"reuseSession": true})).await;
    world.judged(Judge::fails).await;
    world.judged(Judge::fails).await;
    world.ask("rerun").await.unwrap();
    world.session = world.execution().await.session_id.unwrap();
    assert_eq!(world.judged(Judge::fails).await, (Some(Rejected), true));
}

#[tokio::test]
async fn claims_that_arrive_together_share_one_judging() {
    let world = World::running(json!({})).await;
    let (first, second) = tokio::join!(world.claim(), world.claim());
    assert!(first.is_allowed() && first == second);
    assert_eq!(world.judged(Judge::fails).await, (None, false));
    assert_eq!((world.judge.requests(), world.record().await.attempts.len()), (6, 1));
}

#[tokio::test]
async fn an_attempt_is_on_record_before_the_judge_answers_and_a_restart_charges_it() {
    let mut world = World::running(json!({})).await;
    world.judge.pause(true);
    let (board, session) = (world.board.clone(), world.session.clone());
    let claim = tokio::spawn(async move { board.claim(&session).await });
    soon(world.judge.asked(6)).await;
    assert_eq!(world.record().await.phase(), Phase::Verifying);

    world.restart().await;
    assert!(!soon(claim).await.unwrap().is_allowed());
    assert_eq!(world.record().await.attempts[0].error_kind, Some(AnomalyKind::Aborted));
    world.judge.pause(false);
    assert_eq!(world.judged(Judge::is_down).await, (Some(Held), true));
}

#[tokio::test]
async fn a_run_that_is_cancelled_during_judging_stays_cancelled() {
    let world = World::running(json!({})).await;
    world.judge.pause(true);
    let cancel = async {
        soon(world.judge.asked(6)).await;
        world.ask("settle").await.unwrap();
        world.judge.pause(false);
    };
    let (decision, ()) = tokio::join!(world.claim(), cancel);
    assert!(!decision.is_allowed());
    let record = world.record().await;
    assert_eq!((world.status().await, record.in_flight), (Status::Todo, None));
    assert_eq!(record.attempts[0].stage, Stage::Exception);
}

#[tokio::test]
async fn running_children_and_an_unreadable_session_deny_at_no_cost() {
    let world = World::running(json!({})).await;
    let revision = world.board.summary().await.unwrap().revision;
    world.children.0.store(1, Ordering::SeqCst);
    assert_eq!(world.judged(Judge::passes).await, (Some(ChildrenRunning), false));
    world.children.0.store(0, Ordering::SeqCst);
    world.transcripts.set_unreadable(true);
    assert_eq!(world.judged(Judge::passes).await, (Some(Anomaly), false));
    assert_eq!(world.board.summary().await.unwrap().revision, revision);
}

#[tokio::test]
async fn nothing_is_paid_or_allowed_that_the_journal_does_not_hold() {
    let world = World::running(json!({})).await;
    world.disk.set_full(true);
    assert_eq!((world.claim().await.code(), world.judge.requests()), (Some(Anomaly), 0));
    world.disk.set_full(false);

    let disk = world.disk.clone();
    world.judge.answers(move |prompt| {
        disk.set_full(true);
        Ok(grades(prompt, 'A', 'T'))
    });
    assert_eq!(world.claim().await.code(), Some(Anomaly));
    world.disk.set_full(false);
    world.clock.advance(Duration::from_secs(1)).await;
    assert_eq!(world.record().await.anomalies(), 1);
    assert_eq!(world.judged(Judge::passes).await, (None, true));
}

#[tokio::test]
async fn a_judge_that_panics_is_an_anomaly() {
    let world = World::running(json!({})).await;
    world.judge.answers(|_| panic!("a bug in the judge"));
    assert_eq!(world.claim().await.code(), Some(Anomaly));
    assert_eq!(world.judged(Judge::passes).await, (None, true));
}

#[tokio::test]
async fn the_gate_has_no_say_in_other_calls_or_sessions() {
    let world = World::running(json!({})).await;
    world.judge.fails();
    let (pause, complete) = (json!({"action": "pause"}), json!({"action": "complete"}));
    assert!(world.board.before_tool(&world.session, "update_goal", &pause).await.is_allowed());
    assert!(world.board.claim(&"chat".parse().unwrap()).await.is_allowed());
    let decision = world.board.before_tool(&world.session, "update_goal", &complete).await;
    assert_eq!(decision.code(), Some(Rejected));
}

#[tokio::test]
async fn later_changes_do_not_reach_a_running_contract() {
    let mut world = World::running(json!({})).await;
    let patch = json!({"skipVerification": true, "acceptance": {"threshold": 0.01}});
    world
        .act(Actor::Person, json!({"kind": "update", "taskId": "oak", "patch": patch}))
        .await
        .unwrap();
    assert_eq!(world.judged(Judge::fails).await, (Some(Rejected), true));

    world.options.acceptance = Some(Acceptance::new(world.transcripts.clone()));
    world.restart().await;
    assert_eq!(world.judged(Judge::passes).await, (Some(Anomaly), false));
    assert_eq!(world.record().await.attempts[1].error_kind, Some(AnomalyKind::RouteUnavailable));
}

#[tokio::test]
async fn an_agent_can_neither_set_terms_nor_lift_a_hold() {
    let world = World::running(json!({})).await;
    world.judged(Judge::is_down).await;
    let checks = json!({"title": "Elm", "acceptance": {"checks": [{"shell": "true"}]}});
    for action in [
        json!({"kind": "create", "id": "elm", "input": checks}),
        json!({"kind": "update", "taskId": "oak", "patch": {"acceptance": null}}),
        json!({"kind": "reset-acceptance", "taskId": "oak"}),
    ] {
        assert_eq!(world.act(Actor::Agent, action).await.unwrap_err().code(), "forbidden");
    }
    let unfit =
        json!({"kind": "update", "taskId": "oak", "patch": {"acceptance": {"checks": [{}]}}});
    assert_eq!(world.act(Actor::Person, unfit).await.unwrap_err().code(), "invalid-acceptance");
}

#[tokio::test]
async fn a_team_is_judged_at_its_lead_on_every_members_task_and_checks() {
    let (world, workspace) = (World::new().await, tempfile::tempdir().unwrap());
    world.transcripts.work_in(workspace.path());
    world.create("oak", json!({"teamRun": true})).await;
    let terms = json!({"checks": [{"command": ["cat", "elm.txt"]}]});
    world.create("elm", json!({"parentId": "oak", "acceptance": terms})).await;
    world.ask("run").await.unwrap();
    assert_eq!(world.card("elm").await.task.executions[0].verification, None);

    let decision = world.claim().await;
    assert!(
        !decision.judged
            && decision.denial.unwrap().message.contains("`cat elm.txt` exited with 1")
    );
    std::fs::write(workspace.path().join("elm.txt"), "").unwrap();
    assert_eq!(world.judged(Judge::passes).await, (None, true));
    assert!(world.judge.prompts()[0].contains("Do elm."));
    world.complete().await;
    assert_eq!(world.settled().await, Status::Done);
}

#[tokio::test]
async fn an_ungated_run_says_why_and_shows_as_unverified() {
    for (fields, has_judge, why) in [
        (json!({}), false, Applicability::Disabled),
        (json!({"skipVerification": true}), true, Applicability::Skipped),
        (json!({"goalRun": false}), true, Applicability::GoalUnavailable),
    ] {
        let mut world = World::new().await;
        world.options.acceptance.take_if(|_| !has_judge);
        world.restart().await;
        world.create("oak", fields).await;
        world.ask("run").await.unwrap();
        assert_eq!(world.judged(Judge::fails).await, (None, false));
        assert_eq!(world.complete().await, Status::Done);
        assert_eq!(
            (world.record().await.applicability, world.card("oak").await.unverified),
            (why, true)
        );
    }
}

#[tokio::test]
async fn each_verdict_is_one_event_and_replay_makes_none() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(log.reopen().unwrap());
    // With only one subscriber, tracing would ask whichever test's thread met the event first.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let _default = tracing::subscriber::set_default(subscriber.finish());
    let mut world = World::running(json!({})).await;
    world.judged(Judge::is_down).await;
    world.judged(Judge::fails).await;
    world.restart().await;
    world.judged(Judge::passes).await;
    world.complete().await;

    let log = std::fs::read_to_string(log.path()).unwrap();
    let verdicts: Vec<_> =
        log.lines().filter(|it| it.contains("gen_ai.evaluation.result")).collect();
    assert_eq!(verdicts.len(), 2, "{log}");
    for (line, label) in verdicts.iter().zip(["fail", "pass"]) {
        assert!(line.contains(&format!("score.label=\"{label}\"")), "{line}");
        assert!(line.contains("score.value=") && line.contains(world.session.as_str()), "{line}");
    }
}
