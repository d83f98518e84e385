use flowledger_task_board::{Schedule, SkipReason, Status, audit};
use serde_json::{Value, json};

use super::world::*;

fn today(time: &str) -> flowledger_ledger::time::Timestamp {
    at(&format!("2027-06-04T{time}Z"))
}

fn set(name: &str, mut fields: Value) -> Value {
    (fields["kind"], fields["taskId"]) = ("set-schedule".into(), name.into());
    fields
}

async fn scheduled(time: &str, cron: &str) -> World {
    let world = World::at(&format!("2027-06-04T{time}Z")).await;
    world.card("oak", json!({ "schedule": { "enabled": true, "cron": cron } })).await;
    world
}

async fn schedule(world: &World) -> Schedule {
    world.task("oak").await.schedule.unwrap()
}

async fn runs(world: &World) -> usize {
    world.task("oak").await.executions.len()
}

#[tokio::test]
async fn a_schedule_stores_its_zone_and_shows_its_next_fires() {
    let mut world = World::at("2027-06-04T08:00:00Z").await;
    world.configure(|settings| settings.time_zone = "Asia/Tokyo".into()).await;
    world.card("oak", json!({ "schedule": { "enabled": false, "cron": "ignored" } })).await;
    assert_eq!(world.task("oak").await.schedule, None);

    let reply = world.act(set("oak", json!({ "enabled": true, "cron": "0 7 * * 1-5" }))).await;
    assert_eq!(reply.time_zone.as_deref(), Some("Asia/Tokyo"));
    assert_eq!(
        reply.next_fires,
        ["06", "07", "08"].map(|day| at(&format!("2027-06-{day}T22:00Z")))
    );

    world.configure(|settings| settings.time_zone = "UTC".into()).await;
    world.act(set("oak", json!({ "enabled": false }))).await;
    assert_eq!(
        json!(schedule(&world).await),
        json!({ "enabled": false, "cron": "0 7 * * 1-5", "timeZone": "Asia/Tokyo" })
    );
    world.act(set("oak", json!({ "enabled": true, "timeZone": null }))).await;
    assert_eq!(schedule(&world).await.next_run_at, Some(at("2027-06-07T07:00Z")));
}

#[tokio::test]
async fn a_bad_schedule_changes_nothing() {
    let world = scheduled("08:00", "@daily").await;
    world.card("plain", json!({})).await;
    for action in [
        set("oak", json!({ "cron": "61 * * * *" })),
        set("oak", json!({ "timeZone": "Mars/Olympus" })),
        set("oak", json!({ "cron": "0 0 31 4 *" })),
        set("plain", json!({ "enabled": true })),
    ] {
        assert_eq!(world.refusal(action).await, "invalid-schedule");
    }
    world.act(set("oak", json!({ "cron": "0 0 31 4 *", "enabled": false }))).await;
}

#[tokio::test]
async fn a_fire_over_a_live_run_is_recorded_and_skipped() {
    let world = scheduled("08:45", "*/10 * * * *").await;
    world.advance(15 * 60).await;
    let after = schedule(&world).await;
    assert_eq!(
        (after.next_run_at, after.last_triggered_at),
        (Some(today("09:10")), Some(today("08:50")))
    );
    assert_eq!(
        json!(after.last_skip),
        json!({ "dueAt": today("09:00"), "count": 1, "reason": "busy" })
    );
    assert_eq!(runs(&world).await, 1);
}

#[tokio::test]
async fn a_fire_may_be_a_minute_late_and_no_more() {
    for (woke, fires) in [("09:01:00.000", true), ("09:01:00.001", false)] {
        let world = scheduled("08:55", "*/10 * * * *").await;
        world.clock.jump_to(today(woke)).await;
        assert_eq!(world.end("oak", "completed").await, fires);
        let after = schedule(&world).await;
        assert_eq!(
            (after.next_run_at, after.last_triggered_at),
            (Some(today("09:10")), fires.then(|| today(woke)))
        );
        assert_eq!(world.columns(["oak"]).await, [Status::Todo]);
    }
}

#[tokio::test]
async fn a_due_instant_fires_once_whatever_the_clock_does() {
    let mut world = scheduled("08:00", "15 * * * *").await;
    world.advance(16 * 60).await;
    world.end("oak", "completed").await;
    world.restart().await;
    world.clock.jump_to(today("08:14")).await;
    world.restart().await;
    world.act(set("oak", json!({ "enabled": false }))).await;
    world.act(set("oak", json!({ "enabled": true }))).await;
    world.advance(30 * 60).await;
    assert_eq!((runs(&world).await, schedule(&world).await.next_run_at), (1, Some(today("09:15"))));
    assert_eq!(world.last("oak").await.due_at, Some(today("08:15")));
}

#[tokio::test]
async fn missed_fires_are_recorded_and_may_get_one_run() {
    for outage in ["sleep", "restart", "disabled"] {
        for (policy, started, skipped) in [("skip", 0, 3), ("once", 1, 2)] {
            let mut world = scheduled("08:30", "15 * * * *").await;
            world.act(set("oak", json!({ "missed": policy }))).await;
            match outage {
                "restart" => world.crash().await,
                "disabled" => world.configure(|settings| settings.enabled = false).await,
                _ => {}
            }
            world.clock.jump_to(today("11:40")).await;
            match outage {
                "restart" => world.reopen().await,
                "disabled" => world.configure(|settings| settings.enabled = true).await,
                _ => {}
            }
            let after = schedule(&world).await;
            assert_eq!(
                (runs(&world).await, after.skipped_fires),
                (started, skipped),
                "{outage} {policy}"
            );
            assert_eq!(after.last_skip.unwrap().reason, SkipReason::Missed);
            assert_eq!(after.next_run_at, Some(today("12:15")));
        }
    }
}

#[tokio::test]
async fn reading_an_overdue_schedule_changes_nothing() {
    let mut world = scheduled("08:30", "15 * * * *").await;
    let (before, host) = (world.dump().await, world.options.host.take());
    world.restart().await;
    world.clock.jump_to(today("09:15:10")).await;
    assert_eq!(world.dump().await, before);

    // A fire that came due while nothing ran is missed, however recent it is.
    world.options.host = host;
    world.restart().await;
    assert_eq!((runs(&world).await, schedule(&world).await.skipped_fires), (0, 1));
}

#[tokio::test]
async fn a_refused_fire_shows_on_its_card_and_stops_no_other() {
    let world = scheduled("08:30", "@hourly").await;
    world.act(update("oak", json!({ "permission": "workspace-write" }))).await;
    world.card("elm", json!({ "schedule": { "enabled": true, "cron": "@hourly" } })).await;
    world.advance(30 * 60).await;
    assert_eq!(world.columns(["oak", "elm"]).await, [Status::Todo, Status::Running]);
    assert_eq!(schedule(&world).await.last_skip.unwrap().reason, SkipReason::Refused);
    assert!(world.board.summary().await.unwrap().scheduler_error.unwrap().contains("confirm"));

    world.act(on("confirm-permission", "oak")).await;
    world.advance(3600).await;
    assert_eq!((runs(&world).await, schedule(&world).await.error), (1, None));
}

#[tokio::test]
async fn a_parent_and_a_subtask_that_are_due_together_open_the_subtask_once() {
    let world = scheduled("08:30", "@hourly").await;
    world
        .card(
            "sub",
            json!({ "parentId": "oak", "schedule": { "enabled": true, "cron": "@hourly" } }),
        )
        .await;
    world.advance(30 * 60).await;
    let subtask = world.task("sub").await;
    assert_eq!((subtask.executions.len(), subtask.schedule.unwrap().skipped_fires), (1, 1));
}

#[tokio::test]
async fn a_crowd_of_schedules_shares_commits_and_comes_back_from_a_snapshot() {
    const CARDS: usize = 600;
    let mut world = World::at("2027-06-04T08:30:00Z").await;
    world.configure(|settings| settings.max_running = Some(2.try_into().unwrap())).await;
    let card = |number: usize| {
        let cron = ["0 * * * *", "0 9 * * *"][number % 2];
        json!({
            "id": format!("c{number}"), "title": "Sweep", "description": "", "prompt": "",
            "status": "todo", "createdAt": 1, "updatedAt": 1, "executions": [],
            "schedule": { "enabled": true, "cron": cron },
        })
    };
    let tasks: Vec<_> = (0..CARDS).map(card).collect();
    let imported = world.act(json!({ "kind": "import", "sourceId": "s", "tasks": tasks })).await;
    world.advance(30 * 60).await;
    let (revision, cards) = world.dump().await;
    assert!(cards.iter().all(|card| card.executions.len() == 1));
    // One for each fire, and one for each session that was attached.
    assert_eq!(revision, imported.revision + CARDS as u64 + 2);
    assert!(audit(&place(&world.disk)).await.unwrap().commits < 30);

    assert!(place(&world.disk).folder.join("index").read("snapshot").unwrap().is_some());
    world.board.shutdown().await.unwrap();
    world.clock.jump_to(today("12:30")).await;
    world.reopen().await;
    for (name, missed) in [("c0", 3), ("c1", 0), ("c598", 3), ("c599", 0)] {
        assert_eq!(world.task(name).await.schedule.unwrap().skipped_fires, missed);
    }
    // The slots and the queue's order have come back too.
    assert!(world.end("c0", "completed").await);
    assert!(world.last("c2").await.session_id.is_some());
    assert!(world.last("c3").await.session_id.is_none());
}

#[tokio::test]
async fn a_catch_up_run_is_for_the_last_fire_however_many_were_missed() {
    for (cron, last) in [("* * * * *", "2027-08-04T11:40Z"), ("* * * 6 *", "2027-06-30T23:59Z")] {
        let mut world = scheduled("08:30", cron).await;
        world.act(set("oak", json!({ "missed": "once" }))).await;
        world.crash().await;
        world.clock.jump_to(at("2027-08-04T11:40:30Z")).await;
        world.reopen().await;
        assert_eq!((runs(&world).await, schedule(&world).await.last_due_at), (1, Some(at(last))));
    }
}

#[tokio::test]
async fn a_schedule_recovers_from_a_clock_that_stepped_forward_and_back() {
    let year_ahead = today("08:20") + std::time::Duration::from_hours(365 * 24);
    for recovery in ["running", "restart", "set"] {
        for fires_ahead in [0, 12] {
            let mut world = scheduled("08:00", "15 * * * *").await;
            world.advance(16 * 60).await;
            world.end("oak", "completed").await;
            world.clock.jump_to(year_ahead).await;
            for _ in 0..fires_ahead {
                world.advance(3600).await;
                world.end("oak", "completed").await;
                // An outage, so that no two fires are consecutive.
                world.clock.jump_to(world.clock.now() + std::time::Duration::from_hours(2)).await;
            }
            world.clock.jump_to(today("08:10")).await;
            match recovery {
                "restart" => world.restart().await,
                "set" => drop(world.act(set("oak", json!({ "enabled": true }))).await),
                _ => {}
            }
            assert_eq!(schedule(&world).await.next_run_at, Some(today("09:15")), "{recovery}");
            world.advance(66 * 60).await;
            assert_eq!(world.last("oak").await.due_at, Some(today("09:15")), "{recovery}");
            world.end("oak", "completed").await;

            if fires_ahead > 0 {
                // The instants that fired while the clock was ahead do not fire again.
                world.clock.jump_to(year_ahead).await;
                world.advance(3600).await;
                assert_eq!(world.last("oak").await.due_at, Some(today("09:15")), "{recovery}");
            }
        }
    }
}
