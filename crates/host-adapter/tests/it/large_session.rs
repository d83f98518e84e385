//! Sessions so large that questions about them are answered from an index, and not by reading all.

use std::time::Duration;

use flowledger::{Filter, JoinReport, Status};

use crate::world::{World, call, step, summary};

const CALLS: usize = 7000;

/// Each call `cN` has the label `lN`, and has ended with the child `kN`.
async fn session_of(calls: usize) -> World {
    let world = World::new().await;
    for number in 0..calls {
        for text in
            [format!("pre c{number} l{number}"), format!("post c{number} foreground k{number}")]
        {
            world.flow.observe(step(&text)).unwrap();
        }
    }
    world
}

async fn look(world: &World) -> JoinReport {
    let report = world.session("s1").join().within(Duration::ZERO).await.unwrap();
    let all = world.session("s1").dispatches().await.unwrap();
    assert_eq!(*report, JoinReport::new(all, Vec::new(), &[]));
    report.ack().await.unwrap()
}

#[tokio::test]
async fn a_join_reports_what_reading_the_whole_session_would() {
    let mut world = session_of(CALLS).await;
    world.play("pre slow; pre gone").await;
    for page in 0..CALLS / 1000 {
        let report = look(&world).await;
        assert_eq!((report.uncollected, report.running), (CALLS - page * 1000, 2));
    }
    world.play("post slow foreground; restart").await;
    assert_eq!(look(&world).await.uncollected, 2);
    world.play("post gone background job=j").await;
    assert_eq!(look(&world).await.running, 1);
    world.cut_power().await;
    world.play("job j failed").await;
    assert_eq!(look(&world).await.uncollected, 1);
    let last = look(&world).await;
    assert_eq!((last.done, last.uncollected, last.omitted), (true, 0, CALLS + 2 - 1000));
}

#[tokio::test]
async fn the_newest_and_a_named_call_are_found() {
    let world = session_of(CALLS).await;
    let own = Filter::all().session("s1".parse().unwrap());
    let list = async |filter| summary(&world.flow.dispatches(filter).await.unwrap());
    assert_eq!(list(own.clone().latest(1)).await, "c6999 ok k6999");
    world.play("pre late; s2: pre c7").await;
    assert_eq!(list(own.clone().latest(2)).await, "c6999 ok k6999; late running");
    assert_eq!(list(own.clone().status(Status::Ok).latest(1)).await, "c6999 ok k6999");
    assert_eq!(list(own.call(call("c7"))).await, "c7 ok k7");
    assert_eq!(list(Filter::all().call(call("c7"))).await, "c7 ok k7; c7 running");
}

#[tokio::test]
async fn labels_and_aliases_link_as_in_a_small_session() {
    let cases = [
        ("pre x new; child y label=new", Some("y")),
        ("child y label=new; pre x new", Some("y")),
        ("pre x; post x background job=a; child y alias=a", Some("y")),
        ("child y alias=a; pre x; post x background job=a", Some("y")),
        ("pre x l5; child y label=l5", None),
        ("pre x new; child k5 label=new", None),
        ("child k5 label=new; pre x new", None),
        ("child y label=new; child z label=new; pre x new", None),
        ("cat 0 k1 one-shot l1; pre x new; child y label=new", None),
        // The call that is looked up for its alias must not pass for the only one with its label.
        ("pre x l5; child y label=l5 alias=b; post x background job=a; child y alias=b", None),
    ];
    for (script, child) in cases {
        let world = session_of(100).await;
        world.play(&format!("child first label=other; {script}")).await;
        let found = world.flow.dispatches(Filter::all().call(call("x"))).await.unwrap();
        assert_eq!(found[0].child_id.as_ref().map(|id| id.as_str()), child, "{script}");
    }
}

#[tokio::test]
async fn a_session_of_many_children_and_few_calls_links_alike() {
    let world = World::new().await;
    for number in 0..100 {
        world.play(&format!("child k{number} label=l{}", number.min(98))).await;
    }
    world.play("pre c1 l5; pre c2 l98; pre c3 new; child y label=new").await;
    assert_eq!(world.summary().await, "c1 running k5; c2 running; c3 running y");
}

#[tokio::test]
async fn a_session_that_was_not_asked_about_for_long_is_answered_for_again() {
    let world = session_of(100).await;
    let newest = Filter::all().session("s1".parse().unwrap()).latest(1);
    for round in 0..3 {
        world.flow.dispatches(newest.clone()).await.unwrap();
        for number in 0..1000 {
            world.flow.observe(step(&format!("pre r{round}-{number}"))).unwrap();
        }
        let found = world.flow.dispatches(newest.clone()).await.unwrap();
        assert_eq!(summary(&found), format!("r{round}-999 running"));
    }
}
