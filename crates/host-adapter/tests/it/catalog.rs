//! Linking children through a session's log, and by their own labels.

use flowledger::{
    NodeKind, Observation, Signal,
    signal::{LogEvent, SessionView, Source, Unreadable},
    testkit::ScriptedLog,
};
use serde_json::json;

use crate::world::{MINUTE, World, check, step};

/// Appends `cat CHILD MODE [LABEL]`, `log` or `unreadable`, and tells nobody.
pub(crate) fn append(log: &ScriptedLog, text: &str) {
    let (kind, rest) = text.split_once(' ').unwrap_or((text, ""));
    let event =
        (kind != "unreadable").then(|| step(format!("{kind} {} {rest}", log.seq()).trim()).signal);
    log.push(match event {
        Some(Signal::SessionEvent { event }) => Ok(event),
        _ => Err(Unreadable),
    });
}

pub(crate) async fn attached(world: &World) -> ScriptedLog {
    let log = ScriptedLog::default();
    world.session("s1").attach(log.clone()).await.unwrap();
    log
}

async fn link_rows(world: &World) -> usize {
    world.rows().await.iter().filter(|row| row["kind"] == "subagent-link").count()
}

#[tokio::test]
async fn a_link_waits_for_the_answer() {
    check("pre c1; cat 0 k1 one-shot", "c1 running").await;
    check("pre c1; cat 0 k1 one-shot; post c1 background job=j1", "c1 running k1").await;
    check("pre c1; cat 0 k1 one-shot; post c1 foreground", "c1 ok k1").await;
    check("pre c1; cat 0 k1 one-shot; post c1 error", "c1 error k1").await;
    check("pre c1; cat 0 k1 one-shot; post c1 background job=j1; done k1 failed", "c1 error k1")
        .await;
}

#[tokio::test]
async fn a_background_window_outlasts_the_ending_and_links_once() {
    let script =
        "pre c1; post c1 background job=j1; job j1 completed; cat 0 k1 one-shot; cat 0 k1 one-shot";
    assert_eq!(link_rows(&check(script, "c1 ok k1").await).await, 1);
}

#[tokio::test]
async fn an_entry_outside_the_window_does_not_link() {
    check("cat 0 k1 one-shot; pre c1; post c1 background job=j1", "c1 running").await;
    check("log 5; pre c1; cat 3 k1 one-shot; post c1 background job=j1", "c1 running").await;
    check("pre c1; post c1 foreground; cat 0 k1 one-shot", "c1 ok").await;
    check("pre c1; post c1 background job=j1; s2: cat 0 k1 one-shot", "c1 running").await;
    check(
        "pre c1; post c1 background job=j1; cat 0 k1 continuable; cat 1 k2 one-shot Glaze",
        "c1 running",
    )
    .await;
}

#[tokio::test]
async fn twins_are_not_guessed_apart() {
    let script = "pre c1; pre c2; post c1 background job=j1; post c2 background job=j2; cat 0 k2 one-shot; cat 1 k1 one-shot";
    let world = check(script, "c1 running; c2 running").await;
    assert!(world.flow.counters().ambiguous > 0);
    let tree = world.flow.tree().await.unwrap();
    assert_eq!(
        tree.nodes.iter().filter(|node| matches!(node.kind, NodeKind::Unlinked { .. })).count(),
        2
    );
    check("pre c1; pre c2; cat 0 k1 one-shot; post c1 foreground; cat 1 k2 one-shot; post c2 foreground", "c1 ok; c2 ok").await;
    check("pre c1; cat 0 k1 one-shot; cat 1 k2 one-shot; post c1 foreground", "c1 ok").await;
}

#[tokio::test]
async fn twins_that_their_answers_tell_apart_both_link() {
    let script = "pre c1; pre c2; post c1 background job=j1; post c2 continuable k2; cat 0 k2 continuable; cat 1 k1 one-shot";
    assert_eq!(link_rows(&check(script, "c1 running k1; c2 running k2").await).await, 2);
    check(
        "pre c1; pre c2; cat 0 k1 one-shot; post c1 foreground; post c2 continuable k2",
        "c1 ok k1; c2 running k2",
    )
    .await;
    check("pre c1; pre c2; cat 0 k1 one-shot; cat 1 k2 one-shot; post c1 foreground k1; post c2 foreground", "c1 ok k1; c2 ok k2").await;
}

#[tokio::test]
async fn a_child_that_an_answer_named_goes_to_no_twin() {
    check("log 0; pre c1; pre c2; post c1 foreground k1; post c2 background job=j2; cat 1 k1 one-shot", "c1 ok k1; c2 running").await;
    check(
        "pre c1; pre c2; post c1 foreground k1; post c2 background job=j2; cat 0 k1 one-shot",
        "c1 ok k1; c2 running",
    )
    .await;
    check("pre c1; cat 0 k1 one-shot; post c1 foreground; pre c2; post c2 background job=j2; cat 1 k1 one-shot", "c1 ok k1; c2 running").await;
}

#[tokio::test]
async fn a_retry_links_after_a_failure_or_a_restart() {
    check(
        "pre c1; post c1 error; pre c2; cat 0 k2 one-shot; post c2 foreground",
        "c1 error; c2 ok k2",
    )
    .await;
    check(
        "pre c1; post c1 background job=j1; restart; pre c2; cat 0 k2 one-shot; post c2 foreground",
        "c1 lost; c2 ok k2",
    )
    .await;
}

#[tokio::test]
async fn a_label_is_never_used_up() {
    let world = World::new().await;
    for n in 0..10_000 {
        for text in
            [format!("pre c{n}"), format!("cat {n} k{n} one-shot"), format!("post c{n} foreground")]
        {
            world.flow.observe(step(&text)).unwrap();
        }
    }
    let found = world.dispatches().await;
    assert_eq!(found.len(), 10_000);
    assert!(
        found
            .iter()
            .all(|found| found.child_id.as_ref().unwrap().as_str()[1..]
                == found.call_id.as_str()[1..])
    );
}

#[tokio::test]
async fn a_label_must_be_neither_empty_nor_oversized() {
    for (label, expected) in [
        ("\u{1}\u{7f}".into(), "c1 ok"),
        ("g".repeat(1025), "c1 ok"),
        ("g".repeat(700), "c1 ok k1"),
    ] {
        check(&format!("pre c1 {label}; cat 0 k1 one-shot {label}; post c1 foreground"), expected)
            .await;
    }
    let (label, twin) = ("g".repeat(700), "g".repeat(701));
    check(&format!("pre c1 {label}; cat 0 k1 one-shot {twin}; post c1 foreground"), "c1 ok").await;
}

#[tokio::test]
async fn an_entry_that_fails_a_check_leaves_the_window_open() {
    let world = World::new().await;
    world.play("pre c1; post c1 continuable k1").await;
    let faults = [
        json!({"version": 1}),
        json!({"childCreatedAt": -5}),
        json!({"childCreatedAt": 2.5}),
        json!({"childId": ""}),
        json!({"childId": "k9"}),
        json!({"label": "Glaze"}),
        json!({"mode": "one-shot"}),
        json!({}),
    ];
    for (seq, fault) in faults.into_iter().enumerate() {
        assert_eq!(link_rows(&world).await, 0);
        let mut data = json!({"version": 0, "childId": "k1", "childCreatedAt": 1, "mode": "continuable", "label": "glaze"});
        data.as_object_mut().unwrap().extend(fault.as_object().unwrap().clone());
        let event = json!({"type": "subagent/catalog", "seq": seq, "time": 5, "data": data});
        world
            .session("s1")
            .record(serde_json::from_value::<LogEvent>(event).unwrap())
            .await
            .unwrap();
    }
    assert_eq!((link_rows(&world).await, world.flow.counters().malformed), (1, 4));
}

#[tokio::test]
async fn the_walk_reads_the_window_once_and_skips_what_it_cannot_read() {
    let world = World::new().await;
    let log = attached(&world).await;
    append(&log, "cat k0 one-shot");
    world.play("pre c1; pre c2 other").await;
    ["unreadable", "unreadable", "log", "unreadable", "cat k1 one-shot", "cat k2 one-shot other"]
        .iter()
        .for_each(|event| append(&log, event));
    world.play("post c1 background job=j1; post c2 foreground").await;
    assert_eq!(world.summary().await, "c1 running k1; c2 ok k2");
    assert_eq!((world.flow.counters().unreadable, log.reads()), (3, 6));
}

#[tokio::test]
async fn the_window_is_fixed_when_the_host_gives_the_signal() {
    let world = World::new().await;
    let log = attached(&world).await;
    world.flow.observe(step("pre c1")).unwrap();
    append(&log, "cat k1 one-shot");
    world.flow.observe(step("post c1 foreground")).unwrap();
    append(&log, "cat k2 one-shot");
    assert_eq!(world.summary().await, "c1 ok k1");
}

#[tokio::test]
async fn attaching_after_a_restart_finds_what_was_missed() {
    let mut world = World::new().await;
    let log = attached(&world).await;
    world.play("pre c1; post c1 background job=j1").await;
    append(&log, "cat k1 one-shot");
    world.cut_power().await;
    world.session("s1").attach(log).await.unwrap();
    assert_eq!(world.summary().await, "c1 running k1");
}

#[tokio::test]
async fn a_rebuilt_log_fills_no_older_window() {
    let world = World::new().await;
    let log = attached(&world).await;
    world.play("pre c1").await;
    log.rebuild();
    append(&log, "cat k1 one-shot");
    world.play("post c1 background job=j1").await;
    assert_eq!(world.summary().await, "c1 running");
}

#[tokio::test]
async fn a_join_outlives_its_idle_actor_and_a_finished_window_expires() {
    let world = World::new().await;
    world.play("log 0; pre c1; post c1 background job=j1; pre c2 other; post c2 background job=j2; job j2 completed").await;
    world.clock.advance(10 * MINUTE).await;
    world.play("cat 1 k1 one-shot; job j1 completed").await;
    world.clock.advance(62 * MINUTE).await;
    world.play("cat 2 k2 one-shot other").await;
    assert_eq!(world.summary().await, "c1 ok k1; c2 ok");
}

#[tokio::test]
async fn more_live_sessions_than_actors_all_link() {
    let world = World::new().await;
    for text in ["pre c1", "cat 0 kN one-shot", "post c1 foreground"] {
        for n in 0..5000 {
            world
                .flow
                .observe(step(&format!("s{n}: {}", text.replace('N', &n.to_string()))))
                .unwrap();
        }
    }
    assert_eq!(
        world.dispatches().await.iter().filter(|found| found.child_id.is_some()).count(),
        5000
    );
}

#[tokio::test]
async fn a_childs_own_label_links_it_if_it_has_no_twin() {
    check("pre c1; child k1 label=glaze", "c1 running k1").await;
    check("child k1 label=glaze; pre c1; post c1 foreground", "c1 ok k1").await;
    check("pre c1; pre c2; child k1 label=glaze", "c1 running; c2 running").await;
    check("child k1 label=glaze; child k2 label=glaze; pre c1", "c1 running").await;
    check(
        "pre c1; child k1 label=glaze; pre c2; child k2 label=glaze",
        "c1 running k1; c2 running",
    )
    .await;
    check("cat 0 k0 one-shot other; pre c1; child k1 label=glaze", "c1 running").await;
    check(
        "pre c1; post c1 continuable job=/root/a; child k1 alias=/root/a; done k1 completed",
        "c1 ok k1",
    )
    .await;
}

#[tokio::test]
async fn imported_children_link_only_once_every_twin_is_read() {
    let world = World::new().await;
    let source = Some(Source { file: "log.jsonl".into(), line: 1 });
    for text in [
        "child k1 label=glaze",
        "child k3 label=fire",
        "pre c1",
        "post c1 foreground",
        "pre c2",
        "pre c3 fire",
    ] {
        world.flow.record(Observation { source: source.clone(), ..step(text) }).await.unwrap();
    }
    world.session("s1").record(Signal::LogsRead).await.unwrap();
    assert_eq!(world.summary().await, "c1 ok; c2 running; c3 running k3");
}
