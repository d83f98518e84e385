use std::time::Duration;

use flowledger_task_board::{
    Inspection, LaunchStep,
    Status::{Done, Failed, Running, Todo},
    Verdict,
    testkit::Call,
};
use serde_json::json;

use super::world::*;

async fn cascade() -> World {
    let world = World::new().await;
    world.family("p", json!({}), &["a", "b"]).await;
    assert_eq!(world.run("p").await, ["p", "a", "b"]);
    world
}

async fn lose_session(world: &World, name: &str) {
    world.change_session(name, |it| it.inspection = Some(Inspection::Gone)).await;
}

#[tokio::test]
async fn a_parent_settles_only_after_its_subtasks() {
    let world = cascade().await;
    world.end("p", "completed").await;
    world.end("a", "completed").await;
    let parent = world.last("p").await;
    assert_eq!((parent.own_result, parent.ended_at), (Some(Verdict::Succeeded), None));
    assert!(world.board.task(&id("p")).await.unwrap().awaiting_subtasks);
    assert_eq!(parent.run_group_id, world.last("b").await.run_group_id);

    world.end("b", "completed").await;
    assert_eq!(world.columns(["p", "a", "b"]).await, [Done; 3]);
}

#[tokio::test]
async fn failure_wins_and_the_first_subtask_in_stored_order_gives_the_error() {
    let world = cascade().await;
    lose_session(&world, "p#1").await;
    world.end("b", "disk").await;
    world.end("a", "lint").await;
    assert_eq!(world.ending("p").await, failed("lint"));
    assert_eq!(world.last("p").await.own_result, Some(Verdict::Cancelled));
}

#[tokio::test]
async fn a_cancelled_subtask_cancels_a_successful_parent() {
    let world = cascade().await;
    world.end("p", "completed").await;
    lose_session(&world, "a#1").await;
    world.end("b", "completed").await;
    assert_eq!(world.ending("p").await, cancelled("the session is gone"));
    assert_eq!(world.columns(["p", "a", "b"]).await, [Todo, Todo, Done]);
}

#[tokio::test]
async fn every_member_keeps_its_own_outcome_and_reason() {
    let world = World::new().await;
    world.family("p", json!({}), &["m1", "m2", "m3"]).await;
    world.run("p").await;
    for (name, reason) in [("p", "completed"), ("m1", "completed"), ("m2", "rate-limit")] {
        world.end(name, reason).await;
        assert_eq!(world.columns(["p"]).await, [Running]);
    }
    world.end("m3", "max-turns").await;
    assert_eq!(world.columns(["p", "m1"]).await, [Failed, Done]);
    assert_eq!(
        [world.ending("m2").await, world.ending("m3").await],
        [failed("rate-limit"), failed("max-turns")]
    );
}

#[tokio::test]
async fn only_a_members_first_outcome_counts() {
    let world = cascade().await;
    assert!(world.end("p", "completed").await);
    assert!(!world.end("p", "error").await);
    world.end("a", "lint").await;
    // Neither running it again nor deleting it changes what it gave its run.
    world.run("a").await;
    world.end("a", "completed").await;
    world.act(on("delete", "a")).await;
    world.end("b", "completed").await;
    assert_eq!(world.ending("p").await, failed("lint"));
}

#[tokio::test]
async fn a_busy_subtask_is_left_out_but_its_children_are_awaited() {
    let mut world = World::new().await;
    world.configure(|settings| settings.max_subtask_depth = 2).await;
    world.chain(&["p", "m"]).await;
    world.run("m").await;
    world.card("g", json!({ "parentId": "m" })).await;
    assert_eq!(world.run("p").await, ["p", "g"]);
    assert_eq!(world.task("m").await.executions.len(), 1);

    world.end("p", "completed").await;
    assert_eq!(world.columns(["p"]).await, [Running]);
    world.end("g", "completed").await;
    assert_eq!(world.columns(["p", "m", "g"]).await, [Done, Running, Done]);
}

#[tokio::test]
async fn a_silent_teammate_inherits_the_leads_verdict_and_a_failed_one_fails_the_lead() {
    let world = World::new().await;
    world.family("p", json!({ "teamRun": true }), &["a", "b"]).await;
    world.run("p").await;
    world.end("a", "red").await;
    world.end("p", "completed").await;
    assert_eq!(world.columns(["p", "a", "b"]).await, [Failed, Failed, Done]);
    assert_eq!(world.ending("p").await, failed("red"));
    assert_eq!([world.last("a").await.inherited, world.last("b").await.inherited], [false, true]);
}

#[tokio::test]
async fn a_teammate_that_arrives_after_its_lead_failed_is_stopped_and_not_attached() {
    let world = World::new().await;
    world.family("p", json!({ "teamRun": true }), &["a"]).await;
    world.host.set_stalled(Call::SpawnTeammate, true);
    world.run("p").await;
    world.end("p", "quota").await;
    world.host.set_stalled(Call::SpawnTeammate, false);
    world.until(async || world.session("a#1").calls.contains(&Call::Cancel)).await;

    assert_eq!(
        [world.ending("p").await, world.ending("a").await],
        [failed("quota"), failed("quota")]
    );
    assert_eq!(world.last("a").await.session_id, None);
}

#[tokio::test]
async fn a_run_keeps_the_mode_that_it_started_with() {
    let world = World::new().await;
    world.family("p", json!({}), &["a", "b"]).await;
    world.act(update("a", json!({ "teamRun": true }))).await;
    world.run("p").await;
    world.act(update("p", json!({ "teamRun": true }))).await;
    world.end("a", "completed").await;
    world.end("p", "completed").await;
    assert_eq!(world.columns(["p", "a", "b"]).await, [Running, Done, Running]);
}

#[tokio::test]
async fn a_host_without_teams_refuses_a_team_run_and_fails_scheduled_teammates() {
    let world = World::new().await;
    world.host.edit(|script| {
        script.lacks_teams = true;
        script.failures.insert(Call::SpawnTeammate, "no teams".into());
    });
    world
        .family(
            "p",
            json!({ "teamRun": true, "schedule": { "enabled": true, "cron": "@hourly" } }),
            &["a"],
        )
        .await;
    assert_eq!(world.refusal(on("run", "p")).await, "teams-unavailable");
    world.advance(3600).await;
    assert_eq!(world.ending("a").await, failed("cannot spawn the teammate: no teams"));
}

#[tokio::test]
async fn interrupted_starts_are_cancelled_and_never_sent_again() {
    let mut world = World::new().await;
    world.family("p", json!({ "reuseSession": true }), &["a", "b"]).await;
    world.run("p").await;
    world.act(on("settle", "p")).await;
    // The parent reuses its session, so only the subtasks hang.
    world.host.set_stalled(Call::CreateSession, true);
    world.run("p").await;
    world.end("p", "completed").await;
    world.crash().await;
    world.host.set_stalled(Call::CreateSession, false);
    world.reopen().await;

    assert_eq!(world.columns(["p", "a", "b"]).await, [Todo; 3]);
    assert_eq!(world.ending("p").await, cancelled("the start was interrupted"));
    assert!(world.session("a#2").calls.is_empty());
    let recovered = world.dump().await;
    world.restart().await;
    assert_eq!(world.dump().await, recovered);
}

#[tokio::test]
async fn a_crash_after_the_attach_stops_the_session_unless_the_prompt_is_known_to_be_sent() {
    for (call, goes_on) in
        [(Call::SetPermission, false), (Call::Prompt, false), (Call::ArmGoal, true)]
    {
        let mut world = World::new().await;
        world.card("oak", json!({})).await;
        world.host.set_stalled(call, true);
        world.run("oak").await;
        world.restart().await;
        assert_eq!(world.task("oak").await.is_busy(), goes_on, "{call:?}");
        assert_eq!(world.session("oak#1").calls.contains(&Call::Cancel), !goes_on, "{call:?}");
        world.end("oak", "completed").await;
        assert_eq!(world.columns(["oak"]).await, [if goes_on { Done } else { Todo }]);
    }
}

#[tokio::test]
async fn settling_cancels_the_subtree_and_stops_its_sessions() {
    let world = cascade().await;
    world.end("p", "completed").await;
    world.end("a", "completed").await;
    world.send(request("r", on("settle", "p")).initiator("ops")).await.unwrap();
    assert_eq!(world.ending("p").await, cancelled("settled by ops"));
    assert_eq!(world.columns(["p", "a", "b"]).await, [Todo, Done, Todo]);
    assert_eq!(
        ["a#1", "b#1"].map(|name| world.session(name).calls.contains(&Call::Cancel)),
        [false, true]
    );
}

#[tokio::test]
async fn a_stop_that_no_host_heard_is_sent_once_by_the_next() {
    let mut world = cascade().await;
    let host = world.options.host.take();
    world.restart().await;
    world.act(on("settle", "b")).await;
    assert!(world.session("b#1").running);
    world.options.host = host;
    world.restart().await;
    world.restart().await;
    assert_eq!(world.session("b#1").calls.iter().filter(|call| **call == Call::Cancel).count(), 1);
}

#[tokio::test]
async fn runs_past_the_limit_queue_in_order_and_across_a_restart() {
    let mut world = World::new().await;
    world.configure(|settings| settings.max_running = Some(1.try_into().unwrap())).await;
    world.family("p", json!({}), &["a", "b"]).await;
    world.run("p").await;
    world.restart().await;
    assert_eq!(world.last("a").await.launch, Some(LaunchStep::Queued));

    // A parent that only waits for subtasks holds no slot.
    world.end("p", "completed").await;
    assert_eq!(
        [world.last("a").await.launch, world.last("b").await.launch],
        [None, Some(LaunchStep::Queued)]
    );
    world.end("a", "completed").await;
    world.end("b", "completed").await;
    assert_eq!(world.columns(["p"]).await, [Done]);
}

#[tokio::test]
async fn a_deadline_counts_from_the_launch_and_fails_a_hung_session() {
    let mut world = World::new().await;
    world
        .configure(|settings| {
            settings.max_running = Some(1.try_into().unwrap());
            settings.run_deadline = Some(Duration::from_secs(100));
        })
        .await;
    world.family("p", json!({}), &["a"]).await;
    world.run("p").await;
    world.advance(99).await;
    world.restart().await;
    assert!(world.session("p#1").running);
    world.advance(100).await;
    assert_eq!([world.session("p#1").running, world.session("a#1").running], [false, true]);
    world.advance(1).await;
    assert_eq!(world.ending("a").await, failed("the run passed its deadline"));
    assert_eq!(world.columns(["p"]).await, [Failed]);
}

#[tokio::test]
async fn work_that_ended_while_the_board_was_down_is_not_called_overdue() {
    let mut world = World::new().await;
    world.configure(|settings| settings.run_deadline = Some(Duration::from_secs(100))).await;
    world.card("oak", json!({ "goalRun": false })).await;
    world.run("oak").await;
    world.crash().await;
    world.host.edit_session(&session("oak#1"), |it| {
        it.running = false;
        it.turns.push((world.clock.now(), "completed".into()));
    });
    world.advance(500).await;
    world.reopen().await;
    assert_eq!(world.columns(["oak"]).await, [Done]);
}
