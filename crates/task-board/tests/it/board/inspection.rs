use flowledger_ledger::time::Timestamp;
use flowledger_task_board::{
    Goal, Inspection,
    Status::{Done, Failed, Running},
    TurnEnd,
    testkit::Call,
};
use serde_json::json;

use super::world::*;

async fn running() -> World {
    let world = World::at("1970-01-01T00:00:01Z").await;
    world.card("oak", json!({})).await;
    world.run("oak").await;
    world
}

fn idle_after(turns: &[(i64, &str)]) -> Option<Inspection> {
    let turns = turns
        .iter()
        .map(|(at, reason)| (Timestamp::from_millis(*at), reason.to_string()))
        .collect();
    Some(Inspection::Present { running: false, turns, goal: Goal::Absent })
}

#[tokio::test]
async fn only_turns_since_the_start_count_and_any_failure_among_them_fails() {
    let world = running().await;
    world.change_session("oak#1", |it| it.inspection = idle_after(&[(900, "completed")])).await;
    assert_eq!(world.columns(["oak"]).await, [Running]);
    let turns = [
        (900, "error"),
        (1100, "completed"),
        (1200, "max-tokens"),
        (1300, "error"),
        (1400, "completed"),
    ];
    world.change_session("oak#1", |it| it.inspection = idle_after(&turns)).await;
    assert_eq!(world.ending("oak").await, failed("max-tokens"));
}

#[tokio::test]
async fn the_goal_decides_what_a_completed_turn_means() {
    for (goal, column, error) in [
        (Goal::Active, Running, ""),
        (Goal::Blocked("no key".into()), Failed, "the goal is blocked: no key"),
        (Goal::Complete, Done, ""),
        (Goal::Paused, Done, ""),
        (Goal::Unreadable, Done, ""),
    ] {
        let world = running().await;
        world
            .host
            .end_turn(&world.board, &id("oak"), TurnEnd::completed().with_goal(goal))
            .await
            .unwrap();
        assert_eq!(
            (world.columns(["oak"]).await, world.ending("oak").await.1.as_str()),
            ([column], error)
        );
    }
}

#[tokio::test]
async fn a_later_turn_of_a_goal_can_still_fail_it() {
    let world = running().await;
    let first = TurnEnd::completed().with_goal(Goal::Active);
    world.host.end_turn(&world.board, &id("oak"), first).await.unwrap();
    world.end("oak", "").await;
    assert_eq!(world.ending("oak").await, failed("the turn ended without a reason"));
}

#[tokio::test]
async fn a_turn_of_a_running_session_counts_for_a_teammate_only() {
    for (team, column) in [(true, Done), (false, Running)] {
        let world = World::new().await;
        world.family("p", json!({ "teamRun": team }), &["a"]).await;
        world.run("p").await;
        let now = world.clock.now();
        world
            .change_session("a#1", |it| {
                (it.turns, it.goal) = (vec![(now, "completed".into())], Goal::Absent)
            })
            .await;
        assert_eq!(world.columns(["a"]).await, [column]);
    }
}

#[tokio::test]
async fn history_must_be_unreadable_24_times_in_a_row_to_fail_a_run() {
    let world = running().await;
    let unreadable = || Some(Inspection::Unreadable("corrupt".into()));
    world.change_session("oak#1", |it| it.inspection = unreadable()).await;
    world.advance(22 * 5).await;
    world.host.edit_session(&session("oak#1"), |it| it.inspection = None);
    world.advance(5).await;

    world.change_session("oak#1", |it| it.inspection = unreadable()).await;
    world.advance(22 * 5).await;
    assert_eq!(world.columns(["oak"]).await, [Running]);
    world.advance(5).await;
    assert_eq!(world.ending("oak").await, failed("the session's history cannot be read: corrupt"));
}

#[tokio::test]
async fn a_host_that_cannot_tell_decides_nothing_and_is_asked_again() {
    let mut world = running().await;
    world.host.edit(|script| script.failures.insert(Call::Inspect, "roster down".into()));
    world.host.edit_session(&session("oak#1"), |it| it.inspection = Some(Inspection::Gone));
    world.restart().await;
    world.advance(600).await;
    assert_eq!(world.columns(["oak"]).await, [Running]);
    world.host.edit(|script| script.failures.clear());
    world.advance(5).await;
    assert_eq!(world.ending("oak").await, cancelled("the session is gone"));
}
