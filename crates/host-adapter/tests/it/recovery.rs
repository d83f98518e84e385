//! Durability, failed writes, panics, overload and shutdown.

use std::{assert_matches, time::Duration};

use flowledger::{
    Answer, Error, Event, Filter, Flow, Reader, Refusal, Seq, Status, Storage, Subscription,
    WorkflowId, testkit::Children,
};
use futures_util::{FutureExt, future::join_all};

use crate::{
    catalog::{append, attached},
    world::{MINUTE, World, step, summary},
};

pub(crate) async fn next_seqs(subscription: &mut Subscription, count: usize) -> Vec<u64> {
    let mut seqs = Vec::new();
    while seqs.len() < count {
        seqs.push(subscription.next().await.unwrap().unwrap().seq.0);
    }
    seqs
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_reply_comes_before_its_sync() {
    let world = World::new().await;
    let producer = async |n| {
        for (text, status) in [("pre c", Status::Running), ("post c foreground", Status::Ok)] {
            let observation = step(&format!("s{n}: {text}"));
            let filter = Filter::all().session(observation.session.clone());
            world.flow.record(observation).await.unwrap();
            let survivor =
                Storage::on_disk(world.disk.after_power_cut(), world.storage().root().path());
            assert_eq!(Reader::new(survivor).dispatches(filter).await.unwrap()[0].status, status);
        }
    };
    join_all((0..40).map(producer)).await;
}

#[tokio::test]
async fn neither_a_repeat_nor_a_read_is_answered_ahead_of_the_disk() {
    let world = World::new().await;
    world.disk.set_stalled(true);
    let first = world.flow.submit(step("pre c1")).await.unwrap();
    let repeat = world.flow.submit(step("pre c1")).await.unwrap();
    let lead = world.session("s1");
    let mut waiting =
        [first.boxed(), repeat.boxed(), lead.dispatches().map(|found| found.map(drop)).boxed()];
    for _ in 0..200 {
        assert!(waiting.iter_mut().all(|future| future.now_or_never().is_none()));
        tokio::task::yield_now().await;
    }
    world.disk.set_stalled(false);
    assert!(join_all(waiting).await.iter().all(Result::is_ok));
}

#[tokio::test]
async fn a_failed_sync_is_tried_again_and_repeats_nothing() {
    for failed_syncs in [1, 2] {
        let mut world = World::new().await;
        world.play("pre c1; post c1 continuable k1; pre c2").await;
        world.disk.fail_syncs(failed_syncs);
        // Repeating this notice, which has no id, would end the second run too.
        world.play("done k1 completed; pre c3; post c3 continuable k1").await;
        assert_eq!(world.flow.counters().recoveries, 1);
        world.cut_power().await;
        assert_eq!(world.summary().await, "c1 ok k1; c2 running; c3 running k1");
    }
}

#[tokio::test]
async fn a_full_disk_fails_requests_clearly_and_the_ledger_then_works_again() {
    let mut world = World::new().await;
    world.play("pre c1").await;
    world.disk.set_full(true);
    for _ in 0..2 {
        let error = world.try_play("pre c2").await.unwrap_err();
        assert!(
            error.code() == "storage" && error.to_string().contains("no storage space"),
            "{error}"
        );
        assert_eq!(world.summary().await, "c1 running");
    }
    world.disk.set_full(false);
    world.play("post c1 foreground").await;
    world.cut_power().await;
    assert_eq!(world.summary().await, "c1 ok");
}

#[tokio::test]
async fn observed_signals_and_tickets_endings_outlast_a_full_disk() {
    let world = World::new().await;
    let lead = world.session("s1");
    let (finished, dropped) =
        (lead.dispatch("c1", "", "").await.unwrap(), lead.dispatch("c2", "", "").await.unwrap());
    let mut subscription = world.flow.subscribe(WorkflowId::default(), Seq(4)).await.unwrap();
    world.disk.set_full(true);
    world.flow.observe(step("pre c3")).unwrap();
    drop(dropped);
    assert!(finished.finish(Answer::ok()).await.is_err());
    world.clock.advance(Duration::from_secs(5)).await;
    assert!(world.flow.flush().await.is_err());

    world.disk.set_full(false);
    world.clock.advance(Duration::from_secs(1)).await;
    assert_eq!(next_seqs(&mut subscription, 3).await, [5, 6, 7]);
    assert_eq!(world.summary().await, "c1 ok; c2 lost; c3 running");
}

#[tokio::test]
async fn shutting_down_on_a_full_disk_says_what_is_unrecorded() {
    let world = World::new().await;
    world.disk.set_full(true);
    world.flow.observe(step("pre c1")).unwrap();
    assert_eq!(world.flow.shutdown().await.unwrap_err().code(), "storage");
    assert_eq!(world.flow.counters().unrecorded, 1);
}

#[tokio::test]
async fn a_panic_loses_and_repeats_nothing() {
    let world = World::new().await;
    let log = attached(&world).await;
    world.play("pre c1").await;
    append(&log, "cat k1 one-shot");
    log.panic_on_reads(1);
    for text in ["s2: pre c2", "post c1 foreground", "s2: post c2 error"] {
        world.flow.observe(step(text)).unwrap();
    }
    assert_eq!(world.summary().await, "c1 ok k1; c2 error");
    let counters = world.flow.counters();
    assert_eq!((counters.recoveries, counters.repeats, counters.settled), (1, 0, 2));
}

#[tokio::test]
async fn a_signal_that_panics_twice_is_refused_and_recorded() {
    let world = World::new().await;
    let log = attached(&world).await;
    world.play("pre c1").await;
    append(&log, "log");
    log.panic_on_reads(usize::MAX);
    let mut subscription = world.flow.subscribe(WorkflowId::default(), Seq(2)).await.unwrap();
    let answers = join_all(
        ["s2: pre c2", "post c1 foreground", "s2: post c2 error"].map(|text| world.try_play(text)),
    )
    .await;
    assert_matches!(answers[..], [Ok(()), Err(Error::Refused(Refusal::Poisoned)), Ok(())]);
    assert_eq!(world.summary().await, "c1 running; c2 error");
    let recorded = subscription.next().await.unwrap().unwrap();
    assert_eq!(recorded.events, [Event::Poisoned { session: "s1".parse().ok() }]);
}

#[tokio::test]
async fn a_full_queue_is_said_and_counted_and_a_ticket_still_ends() {
    let world = World::with(|builder| builder.queue_capacity(100)).await;
    let ticket = world.session("s1").dispatch("held", "", "").await.unwrap();
    world.disk.set_stalled(true);
    let taken = (0..150).map(|n| world.flow.observe(step(&format!("pre c{n}"))));
    assert_eq!(taken.filter(|taken| matches!(taken, Err(Error::Overloaded))).count(), 50);
    drop(ticket);
    world.disk.set_stalled(false);
    let found = world.dispatches().await;
    assert_eq!(
        (found.len(), found[0].status, world.flow.counters().overloaded),
        (101, Status::Lost, 50)
    );
}

#[tokio::test]
async fn a_second_writer_is_busy_and_two_ledgers_share_a_process() {
    let (dir, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let flow = Flow::builder(dir.path()).open().await.unwrap();
    assert_matches!(Flow::builder(dir.path()).open().await, Err(Error::Busy(path)) if path == dir.path());
    let neighbour = Flow::builder(other.path()).open().await.unwrap();
    flow.record(step("pre c1")).await.unwrap();
    assert_eq!(neighbour.dispatches(Filter::all()).await.unwrap(), []);
    flow.shutdown().await.unwrap();
    let again = Flow::builder(dir.path()).open().await.unwrap();
    assert_eq!(summary(&again.dispatches(Filter::all()).await.unwrap()), "c1 lost");
}

#[tokio::test]
async fn shutdown_drains_the_queue_and_answers_every_waiter() {
    let world = World::new().await;
    world.play("pre c0").await;
    let lead = world.session("s1");
    let mut join = lead.join().into_future();
    assert!((&mut join).now_or_never().is_none());
    (1..=40).for_each(|n| world.flow.observe(step(&format!("pre c{n}"))).unwrap());
    world.flow.shutdown().await.unwrap();
    assert_matches!(join.await, Err(Error::Closed));
    assert_matches!(world.flow.observe(step("pre late")), Err(Error::Closed));
    assert_eq!(Reader::new(world.storage()).dispatches(Filter::all()).await.unwrap().len(), 41);
}

#[tokio::test]
async fn shutdown_gives_up_on_a_disk_that_hangs() {
    let world = World::new().await;
    world.disk.set_stalled(true);
    let receipt = world.flow.submit(step("pre c1")).await.unwrap();
    let (result, ()) = tokio::join!(world.flow.shutdown(), world.clock.advance(MINUTE));
    assert_matches!(result, Err(Error::ShutdownTimedOut));
    assert_matches!(receipt.await, Err(Error::Closed));
}

#[tokio::test]
async fn a_subscriber_catches_up_then_follows_with_no_gap() {
    let mut world = World::new().await;
    let calls = |world: &World, range: std::ops::Range<u64>| {
        range.for_each(|n| world.flow.observe(step(&format!("pre c{n}"))).unwrap());
    };
    calls(&world, 0..300);
    world.reopen().await;
    let mut subscription = world.flow.subscribe(WorkflowId::default(), Seq(100)).await.unwrap();
    calls(&world, 300..310);
    assert!(next_seqs(&mut subscription, 210).await.into_iter().eq(101..=310));
    // Far more than is kept in memory for subscribers, and then the workflow goes idle.
    calls(&world, 310..20_000);
    world.flow.flush().await.unwrap();
    world.clock.advance(3 * MINUTE).await;
    calls(&world, 20_000..20_001);
    world.flow.shutdown().await.unwrap();
    assert!(next_seqs(&mut subscription, 19_691).await.into_iter().eq(311..=20_001));
    assert_eq!(subscription.next().await.unwrap(), None);
}

#[tokio::test]
async fn a_long_history_still_knows_its_repeats_and_its_order() {
    let mut world = World::new().await;
    for n in 0..20_000 {
        world.flow.submit(step(&format!("s{}: pre c{n}", n % 7))).await.unwrap();
        world.flow.submit(step(&format!("s{}: post c{n} foreground", n % 7))).await.unwrap();
    }
    world.reopen().await;
    world.play("s5: pre c5; s5: post c5 error; pre last").await;
    assert_eq!(world.flow.counters().repeats, 2);
    let latest = world.flow.dispatches(Filter::all().latest(3)).await.unwrap();
    assert_eq!(summary(&latest), "c19998 ok; c19999 ok; last running");
    let own = world.session("s5").dispatches().await.unwrap();
    assert_eq!((own.len(), summary(&own[..2]).as_str()), (2857, "c5 ok; c12 ok"));
    let by_id = world.flow.dispatches(Filter::all().id_prefix(own[0].id.short())).await.unwrap();
    let evidence = world.flow.reader().evidence(&by_id[0]).await.unwrap();
    assert_eq!(evidence.iter().map(|commit| commit.seq.0).collect::<Vec<_>>(), [11, 12]);
    assert_eq!(flowledger::verify(world.storage()).await.unwrap().damage, []);
}

#[tokio::test]
async fn a_running_ledger_rebuilds_an_index_that_proves_damaged() {
    let dir = tempfile::tempdir().unwrap();
    let open = async || Flow::builder(dir.path()).resume().open().await.unwrap();
    let flow = open().await;
    for n in 0..200 {
        flow.observe(step(&format!("pre c{n}"))).unwrap();
        flow.observe(step(&format!("post c{n} foreground"))).unwrap();
    }
    flow.shutdown().await.unwrap();
    std::fs::write(dir.path().join("workflows/default/index/400.run"), [0; 90_000]).unwrap();

    let flow = open().await;
    flow.record(step("pre c7")).await.unwrap();
    assert_eq!(
        (flow.counters().repeats, flow.dispatches(Filter::all()).await.unwrap().len()),
        (1, 200)
    );
    flow.shutdown().await.unwrap();
    assert_eq!(flowledger::verify(dir.path()).await.unwrap().damage, []);
}

#[tokio::test]
async fn a_power_cut_after_a_snapshot_leaves_no_damage() {
    for seed in 0..40 {
        let mut world = World::new().await;
        world.play("pre c1; post c1 foreground; pre c2").await;
        world.snapshot().await.unwrap();
        let disk = world.disk.after_torn_power_cut(seed);
        world.recover(disk, Children::Survive).await.unwrap();
        world.idle().await;
        assert_eq!(flowledger::verify(world.storage()).await.unwrap().damage, [], "seed {seed}");
        assert_eq!(world.summary().await, "c1 ok; c2 running");
    }
}

#[tokio::test]
async fn a_request_that_is_given_up_leaves_its_outcome_to_no_other() {
    for first in 0..8 {
        let mut world = World::new().await;
        world.play("pre c1; post c1 continuable k1; restart").await;
        world.snapshot().await.unwrap();
        world.reopen().await;
        world.idle().await;
        // The flush is decided. The notice then needs the index, and the rebuild fails too.
        world.disk.fail_operations(first..u64::MAX);
        assert!(world.flow.flush().now_or_never().is_none());
        world.flow.observe(step("done k1 completed")).unwrap();
        world.idle().await;
        world.heal();
        assert_eq!(world.summary().await, "c1 ok k1", "from operation {first}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_panic_deep_in_a_backlog_loses_and_repeats_nothing() {
    let world = World::new().await;
    let log = attached(&world).await;
    world.play("pre c1").await;
    append(&log, "cat k1 one-shot");
    log.panic_on_reads(1);
    let calls = |numbers: std::ops::Range<u32>| {
        numbers.flat_map(|n| [format!("s2: pre d{n}"), format!("s2: post d{n} foreground")])
    };
    let backlog = calls(0..4000).chain(["post c1 foreground".into()]).chain(calls(4000..8000));
    for observation in Vec::from_iter(backlog.map(|text| step(&text))) {
        world.flow.observe(observation).unwrap();
    }
    world.flow.shutdown().await.unwrap();
    let counters = world.flow.counters();
    assert_eq!((counters.recoveries, counters.repeats), (1, 0));
    let ended = Reader::new(world.storage()).dispatches(Filter::all().status(Status::Ok)).await;
    assert_eq!(ended.unwrap().len(), 8001);
}

#[tokio::test]
async fn a_snapshot_that_a_burst_put_off_follows_the_next_commit() {
    let world = World::new().await;
    let index = world.storage().root().join("workflows/default/index");
    for n in 0..16_400 {
        world.flow.observe(step(&format!("pre c{n}"))).unwrap();
        world.flow.observe(step(&format!("post c{n} foreground"))).unwrap();
    }
    world.flow.flush().await.unwrap();
    assert_eq!(index.read("snapshot").unwrap(), None);
    world.clock.advance(Duration::from_secs(1)).await;
    world.play("pre late; post late foreground").await;
    assert!(index.read("snapshot").unwrap().is_some());
}
