//! The cap, joins, silence and cancelling.

use std::{assert_matches, pin::pin, sync::Arc, time::Duration};

use flowledger::{
    Answer, Cap, Error, Observation, OpenWork, Refusal, Signal, Status, StopOutcome,
    event::LostCause,
    signal::{Source, Usage},
};
use futures_util::{FutureExt, future::join_all};
use parking_lot::Mutex;

use crate::world::{MINUTE, World, call, step, summary};

const SECOND: Duration = Duration::from_secs(1);

async fn capped(cap: Cap) -> World {
    World::with(move |builder| builder.cap(cap)).await
}

/// `+` for each call that is admitted, and `-` for each that is refused.
async fn admit(world: &World, session: &str, calls: &str) -> String {
    let session = world.session(session);
    let answers = join_all(calls.split(' ').map(|id| session.admit(call(id)).into_future())).await;
    let sign = |answer| match answer {
        Ok(()) => '+',
        Err(Error::Refused(Refusal::CapReached { .. })) => '-',
        Err(other) => panic!("{other}"),
    };
    answers.into_iter().map(sign).collect()
}

#[tokio::test]
async fn each_caller_has_eight_slots_by_default() {
    let world = World::new().await;
    assert_eq!(admit(&world, "s1", "a b c d e f g h i j k").await, "++++++++---");
    assert_eq!(admit(&world, "s2", "a").await, "+");
    let counters = world.flow.counters();
    assert_eq!((counters.cap_limit, counters.cap_denied, counters.cap_pending_max), (8, 3, 8));
    assert_eq!(
        admit(&capped(Cap::none()).await, "s1", "a b c d e f g h i j k").await,
        "+".repeat(11)
    );
}

#[tokio::test]
async fn a_slot_is_released_once_and_by_its_own_call() {
    let mut world = capped(Cap::per_caller(2)).await;
    assert_eq!(admit(&world, "s1", "c1 c2 c2 c3").await, "+++-");
    world.play("pre c1; post c1 continuable k1; post c2 error; post c2 error").await;
    assert_eq!(world.flow.counters().cap_released, 1);
    world.cut_power().await;
    assert_eq!(admit(&world, "s1", "c3 c4").await, "+-");
    world.play("done k1 completed; done k1 completed").await;
    assert_eq!(admit(&world, "s1", "c1 c4 c5").await, "++-");
    assert_eq!(world.flow.counters().cap_released, 1);
}

#[tokio::test]
async fn observed_calls_are_recorded_regardless_and_carry_load() {
    let world = capped(Cap::per_caller(1)).await;
    world.play("pre c1; pre c2; post c1 error").await;
    assert_eq!(admit(&world, "s1", "c3").await, "-");
    world.play("restart").await;
    assert_eq!(admit(&world, "s1", "c3 c4").await, "+-");
    world.play("restart").await;
    assert_eq!(admit(&world, "s1", "c4").await, "+");
}

#[tokio::test]
async fn an_admission_expires_and_its_late_answer_frees_no_other() {
    let world = capped(Cap::per_caller(1)).await;
    assert_eq!(admit(&world, "s1", "c1").await, "+");
    world.clock.advance(59 * SECOND).await;
    assert_eq!(admit(&world, "s1", "c2").await, "-");
    world.clock.advance(2 * SECOND).await;
    assert_eq!(admit(&world, "s1", "c3").await, "+");
    world.play("pre c1; post c1 error; pre c3").await;
    world.clock.advance(10 * MINUTE).await;
    assert_eq!(admit(&world, "s1", "c4").await, "-");
    assert_eq!((world.flow.counters().cap_expired, world.flow.counters().cap_released), (1, 0));
}

#[tokio::test]
async fn the_queue_is_first_come_first_served_with_a_deadline() {
    let world = capped(Cap::per_caller(1).queue_for(5 * MINUTE)).await;
    let lead = world.session("s1");
    let first = lead.dispatch("c1", "", "").await.unwrap();
    let mut waiting = ["c2", "c3", "c4", "c5"].map(|id| Box::pin(lead.dispatch(id, "", "")));
    for future in &mut waiting {
        world.assert_waits(future).await;
    }
    let [second, dropped, mut fourth, late] = waiting;
    drop(dropped);
    first.finish(Answer::ok()).await.unwrap();
    let second = second.await.unwrap();
    world.assert_waits(&mut fourth).await;
    drop(second);
    let _fourth = fourth.await.unwrap();
    world.clock.advance(5 * MINUTE).await;
    assert_matches!(late.await, Err(Error::Refused(Refusal::CapReached { cap: 1 })));
    assert_eq!(world.summary().await, "c1 ok; c2 lost; c4 running");
}

#[tokio::test]
async fn nested_callers_have_their_own_slots_down_to_the_depth_limit() {
    let world = capped(Cap::per_caller(1).depth(3)).await;
    let (mut caller, mut tickets) = (world.session("root"), Vec::new());
    for child in ["one", "two", "three"] {
        tickets.push(caller.dispatch("c", "", "").await.unwrap());
        caller = tickets.last().unwrap().child(child).await.unwrap();
    }
    let refused = caller.dispatch("c", "", "").await.unwrap_err();
    assert_matches!(refused, Error::Refused(Refusal::DepthExceeded { limit: 3 }));
    assert!(refused.to_string().contains('3'));
}

#[tokio::test]
async fn a_dispatch_that_is_dropped_at_any_point_leaks_no_slot() {
    for polls in 1..5 {
        let world = capped(Cap::per_caller(1)).await;
        let lead = world.session("s1");
        let mut dispatching = Box::pin(lead.dispatch("c1", "", ""));
        for _ in 0..polls {
            world.flow.flush().await.unwrap();
            if (&mut dispatching).now_or_never().is_some() {
                break;
            }
        }
        drop(dispatching);
        assert_eq!(admit(&world, "s1", "c2").await, "+", "after {polls} polls");
    }
}

#[tokio::test]
async fn a_join_wakes_at_the_last_ending_it_waits_for() {
    let world = World::new().await;
    world.play("pre a; pre b; pre c; s2: pre d").await;
    let lead = world.session("s1");
    let (mut all, mut some) =
        (lead.join().into_future(), lead.join().calls([call("a")]).into_future());
    world.assert_waits(&mut some).await;
    world.play("post a foreground").await;
    assert_eq!(summary(&some.await.unwrap().dispatches), "a ok");
    world.play("post b error").await;
    world.assert_waits(&mut all).await;
    lead.abandon(world.dispatches().await[2].id).await.unwrap();
    let report = all.await.unwrap();
    assert_eq!(
        (report.done, summary(&report.dispatches).as_str(), report.lost().count()),
        (true, "a ok; b error; c lost", 1)
    );
}

#[tokio::test]
async fn a_join_returns_at_its_deadline_and_changes_nothing() {
    let world = capped(Cap::per_caller(1).queue()).await;
    world.play("pre a; post a foreground; pre c").await;
    let lead = world.session("s1");
    let mut queued = lead.admit(call("b")).into_future();
    world.assert_waits(&mut queued).await;
    for _ in 0..2 {
        let mut join = lead.join().within(45 * SECOND).into_future();
        world.assert_waits(&mut join).await;
        world.clock.advance(45 * SECOND).await;
        let report = join.await.unwrap();
        assert_eq!((report.done, summary(&report.dispatches).as_str()), (false, "a ok; c running"));
        assert_eq!(report.queued, ["b"]);
    }
}

#[tokio::test]
async fn a_join_on_nothing_or_on_an_unknown_call_answers_at_once() {
    let world = World::new().await;
    let lead = world.session("s1");
    assert!(lead.join().any().await.unwrap().done);
    world.play("pre a; s2: pre b").await;
    let report = lead.join().calls([call("a"), call("b")]).await.unwrap();
    assert_eq!(
        (report.done, summary(&report.dispatches).as_str(), &report.unknown[..]),
        (false, "a running", &[call("b")][..])
    );
}

#[tokio::test]
async fn endings_stay_uncollected_across_a_restart_until_acknowledged() {
    let mut world = World::new().await;
    world.play("pre x; pre y; pre z; pre w; post x foreground").await;
    assert_eq!(world.session("s1").join().any().await.unwrap().uncollected, 1);
    world.cut_power().await;
    world.session("s1").join().any().await.unwrap().ack().await.unwrap();
    world.cut_power().await;

    let lead = world.session("s1");
    let mut two = lead.join().at_least(2).into_future();
    world.play("post y foreground").await;
    world.assert_waits(&mut two).await;
    world.play("post z error").await;
    let collected: Vec<_> =
        two.await.unwrap().dispatches.iter().map(|found| found.collected).collect();
    assert_eq!(collected, [true, false, false, false]);
}

#[tokio::test]
async fn acknowledging_a_loss_does_not_collect_the_ending_that_replaced_it() {
    let world = World::new().await;
    world.play("pre a; pre b; restart").await;
    let lead = world.session("s1");
    let report = lead.join().await.unwrap();
    world.play("post a foreground").await;
    report.ack().await.unwrap();
    assert_eq!(lead.join().await.unwrap().uncollected, 1);
    world.play("post b foreground").await;
    assert_eq!(lead.join().await.unwrap().uncollected, 2);
}

#[tokio::test]
async fn a_large_join_is_paged_by_acknowledging() {
    let world = World::new().await;
    for n in 0..2300 {
        world.flow.observe(step(&format!("pre c{n}"))).unwrap();
        world.flow.observe(step(&format!("post c{n} foreground"))).unwrap();
    }
    let mut fresh = Vec::new();
    for expected in [1000, 1000, 300, 0] {
        let report = world.session("s1").join().await.unwrap().ack().await.unwrap();
        let page: Vec<_> = report
            .dispatches
            .iter()
            .filter(|found| !found.collected)
            .map(|found| found.id)
            .collect();
        assert_eq!((page.len(), report.omitted), (expected, 1300));
        fresh.extend(page);
    }
    assert!(fresh.into_iter().eq(world.dispatches().await.iter().map(|found| found.id)));
}

#[tokio::test]
async fn silence_loses_a_dispatch_and_signs_of_life_put_it_off() {
    let world =
        World::with(|builder| builder.silence_limit(15 * MINUTE).cap(Cap::per_caller(9))).await;
    assert_eq!(admit(&world, "s1", "b").await, "+");
    world.play("pre b; post b continuable kb; pre c; pre d; post d continuable kd").await;
    let _ticket = world.session("s1").dispatch("held", "", "").await.unwrap();
    let source = Some(Source { file: "log.jsonl".into(), line: 1 });
    world.flow.record(Observation { source, ..step("pre imported") }).await.unwrap();
    for _ in 0..3 {
        assert_eq!(world.dispatches().await[0].status, Status::Running);
        world.play("progress c; kd: beat").await;
        world.clock.advance(5 * MINUTE).await;
    }
    assert_eq!(
        world.summary().await,
        "b lost kb; c running; d running kd; held running; imported lost"
    );

    world.play("done kb completed").await;
    let late = &world.dispatches().await[0];
    assert_eq!(
        (late.status, late.late, late.lost_cause),
        (Status::Ok, true, Some(LostCause::Silence))
    );
    assert_eq!(world.flow.counters().cap_released, 1);
    world.clock.advance(600 * MINUTE).await;
    world.play("progress c").await;
    assert_eq!(world.summary().await, "b ok kb; c running; d lost kd; held running; imported lost");
}

#[tokio::test]
async fn silence_that_passed_while_the_ledger_was_closed_counts() {
    let mut world = capped(Cap::per_caller(1)).await;
    world.play("pre c1").await;
    world.flow.shutdown().await.unwrap();
    world.clock.advance(61 * MINUTE).await;
    world.flow = world.builder().resume().open().await.unwrap();
    assert_eq!(admit(&world, "s1", "c2").await, "+");
}

#[tokio::test]
async fn cancel_reaches_descendants_and_reports_what_was_not_confirmed() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    let world = World::with(move |builder| {
        let log = log.clone();
        builder.cap(Cap::per_caller(1).queue()).on_stop(move |dispatch| {
            log.lock().push(summary(std::slice::from_ref(&dispatch)));
            std::future::ready(match (dispatch.call_id.as_str(), dispatch.child_id) {
                ("a", _) | ("slow", Some(_)) => StopOutcome::Stopped,
                ("idle", _) => StopOutcome::NotRunning,
                _ => StopOutcome::Unconfirmed,
            })
        })
    })
    .await;
    world.play("pre c; post c foreground kc; pre a; post a continuable ka; ka: pre a1; kc: pre idle; pre slow; s2: pre other").await;
    let (lead, child) = (world.session("s1"), world.session("ka"));
    let mut queued = child.admit(call("b")).into_future();
    world.assert_waits(&mut queued).await;

    let mut cancel = pin!(lead.cancel());
    world.assert_waits(&mut cancel).await;
    assert_matches!(queued.await, Err(Error::Refused(Refusal::Cancelled)));
    world.clock.advance(20 * SECOND).await;
    let report = cancel.await.unwrap();
    assert_eq!(summary(&report.ended), "a cancelled ka; idle lost");
    assert_eq!(summary(&report.unconfirmed), "a1 running; slow running");

    world.play("post slow continuable ks").await;
    lead.join().await.unwrap();
    assert!(asked.lock().contains(&"slow running ks".to_owned()));
    lead.cancel_within(Duration::ZERO).await.unwrap();
    assert_eq!(
        world.summary().await,
        "c ok kc; a cancelled ka; a1 running; idle lost; slow cancelled ks; other running"
    );
}

#[tokio::test]
async fn a_ticket_hears_that_it_is_to_stop() {
    let world = World::new().await;
    let lead = world.session("s1");
    let ticket = lead.dispatch("c1", "", "").await.unwrap();
    let child = async {
        ticket.stop_requested().await.unwrap();
        ticket.finish(Answer::cancelled()).await.unwrap();
    };
    let (report, ()) = tokio::join!(lead.cancel(), child);
    assert_eq!(summary(&report.unwrap().ended), "c1 cancelled");
}

#[tokio::test]
async fn open_work_covers_the_children_of_finished_children() {
    let world = World::new().await;
    world.play("pre c1; mid: pre c2; mid: post c2 continuable leaf; post c1 foreground mid").await;
    let root = world.session("s1").id().clone();
    assert_eq!(world.flow.running(&root).await, Ok(1));
    let mut settled = world.flow.settled(&root);
    world.assert_waits(&mut settled).await;
    world.play("restart").await;
    assert_eq!(settled.await.unwrap(), ["leaf"]);
}

#[tokio::test]
async fn usage_is_summed_up_the_tree_and_marked_where_incomplete() {
    let world = World::new().await;
    for (session, id, tokens) in
        [("root", "a", Some(100)), ("a", "a1", Some(20)), ("root", "b", Some(3)), ("b", "b1", None)]
    {
        let session = world.session(session);
        session.record(Signal::call_started(call(id))).await.unwrap();
        let answer =
            Answer::ok().child(id.parse().ok()).usage(Usage { tokens, duration_ms: Some(5) });
        session.record(Signal::call_ended(call(id), answer)).await.unwrap();
    }
    let tree = world.flow.tree().await.unwrap();
    let tokens: Vec<_> = tree
        .nodes
        .iter()
        .map(|node| (node.depth, node.totals.tokens.known, node.totals.tokens.incomplete))
        .collect();
    let expected = [
        (0, Some(123), true),
        (1, Some(120), false),
        (2, Some(20), false),
        (1, Some(3), true),
        (2, None, true),
    ];
    assert_eq!(tokens, expected);
    assert_eq!(tree.totals().duration_ms.known, Some(20));
    assert_eq!(world.session("root").tree().await.unwrap(), tree);
}

#[tokio::test]
async fn a_call_that_is_over_gets_no_second_ticket() {
    let world = World::new().await;
    let lead = world.session("s1");
    drop(lead.dispatch("c1", "", "").await.unwrap());
    lead.dispatch("c1", "", "").await.unwrap().finish(Answer::error()).await.unwrap();
    assert_eq!(lead.dispatch("c1", "", "").await.unwrap_err().code(), "call-is-over");
    assert_eq!(world.summary().await, "c1 error");
}

#[tokio::test]
async fn an_imported_dispatch_that_never_ends_holds_its_slot_for_an_hour() {
    let world = capped(Cap::per_caller(1)).await;
    let source = Some(Source { file: "log.jsonl".into(), line: 1 });
    world.flow.record(Observation { source, ..step("pre old") }).await.unwrap();
    world.clock.advance(59 * MINUTE).await;
    assert_eq!(admit(&world, "s1", "a").await, "-");
    world.clock.advance(MINUTE).await;
    assert_eq!(admit(&world, "s1", "a b").await, "+-");
    assert_eq!(world.summary().await, "old lost");
}
