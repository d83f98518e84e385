//! The traps of actor runtimes, each on one thread, on one worker and on several.

use std::{assert_matches, time::Duration};

use flowledger::{
    Error, Filter, Reader, Seq, Status, WorkflowId,
    testkit::{Fault, ScriptedLog},
};
use futures_util::{FutureExt, future::join_all};
use tokio::runtime::Builder;

use crate::{
    catalog::append,
    recovery::next_seqs,
    world::{MINUTE, World, step},
};

/// The test is a task, so with one worker it shares that worker with every actor.
fn on_every_runtime<F: Future<Output = ()> + Send + 'static>(test: fn() -> F) {
    let mut builders =
        [Builder::new_current_thread(), Builder::new_multi_thread(), Builder::new_multi_thread()];
    builders[1].worker_threads(1);
    builders[2].worker_threads(3);
    for builder in &mut builders {
        let runtime = builder.enable_time().build().unwrap();
        let test = runtime.spawn(async move { tokio::time::timeout(5 * MINUTE, test()).await });
        runtime.block_on(test).unwrap().unwrap();
    }
}

#[test]
fn a_flood_on_a_slow_disk_is_bounded_and_all_that_was_taken_is_kept() {
    on_every_runtime(|| async {
        let world = World::with(|builder| builder.queue_capacity(500)).await;
        let mut slow = world.flow.subscribe(WorkflowId::default(), Seq::ZERO).await.unwrap();
        let mut taken = Vec::new();
        let mut calls = (0..).map(|n| format!("c{n}"));
        while taken.len() < 20_000 {
            world.disk.set_stalled(true);
            let before = taken.len();
            for call in calls.by_ref().take(520) {
                match world.flow.observe(step(&format!("pre {call}"))) {
                    Ok(()) => taken.push(call),
                    Err(error) => assert!(matches!(error, Error::Overloaded), "{error}"),
                }
                tokio::task::consume_budget().await;
            }
            assert_eq!(taken.len() - before, 500);
            world.disk.set_stalled(false);
            world.flow.flush().await.unwrap();
        }
        assert_eq!(world.flow.counters().overloaded, 40 * 20);
        let recorded = world.flow.dispatches(Filter::all()).await.unwrap();
        assert!(recorded.iter().map(|dispatch| dispatch.call_id.as_str()).eq(&taken));
        assert!(next_seqs(&mut slow, 20_000).await.into_iter().eq(1..=20_000));
    });
}

#[test]
fn a_child_that_stops_or_panics_takes_no_sibling_with_it() {
    on_every_runtime(|| async {
        let world = World::new().await;
        let logs = [(); 3].map(|()| ScriptedLog::default());
        for (name, log) in ["stops", "panics", "lives"].into_iter().zip(&logs) {
            append(log, "log");
            world.session(name).attach(log.clone()).await.unwrap();
            world.play(&format!("{name}: pre {name}")).await;
            append(log, &format!("cat {name}-child one-shot"));
        }
        // The first session's actor is stopped for being idle, while the others have work.
        for _ in 0..4 {
            world.play("panics: beat; lives: beat").await;
            world.clock.advance(Duration::from_secs(20)).await;
        }
        assert_eq!(world.flow.counters().recoveries, 0);

        append(&logs[1], "log");
        logs[1].panic_on_reads(1);
        for name in ["lives", "panics", "stops"] {
            world.flow.observe(step(&format!("{name}: post {name} foreground"))).unwrap();
        }
        assert_eq!(
            world.summary().await,
            "stops ok stops-child; panics ok panics-child; lives ok lives-child"
        );
        assert_eq!(world.flow.counters().recoveries, 1);

        world.inject(Fault::PipelinePanic);
        world.play("pre after").await;
        world.inject(Fault::WriterPanic);
        world.play("post after error").await;
        assert!(world.summary().await.ends_with("; after error"));
        assert_eq!(world.flow.counters().recoveries, 3);
    });
}

#[test]
fn shutdown_drains_the_queue_and_answers_every_caller() {
    on_every_runtime(|| async {
        let world = World::new().await;
        world.play("pre c0").await;
        let lead = world.session("s1");
        let mut join = lead.join().into_future();
        assert!((&mut join).now_or_never().is_none());
        world.disk.set_stalled(true);
        let mut receipts = Vec::new();
        for n in 1..=40 {
            receipts.push(world.flow.submit(step(&format!("pre c{n}"))).await.unwrap());
        }
        let mut shutdown = world.flow.shutdown().boxed();
        assert!((&mut shutdown).now_or_never().is_none());
        assert_matches!(world.flow.observe(step("pre late")), Err(Error::Closed));

        world.disk.set_stalled(false);
        shutdown.await.unwrap();
        assert!(join_all(receipts).await.iter().all(Result::is_ok));
        assert_matches!(join.await, Err(Error::Closed));
        let stored = Reader::new(world.storage()).dispatches(Filter::all()).await.unwrap();
        assert_eq!(stored.len(), 41);
    });
}

#[test]
fn durability_does_not_wait_for_an_actor_to_stop() {
    on_every_runtime(|| async {
        let mut world = World::new().await;
        world.play("pre c1; post c1 foreground").await;
        let ticket = world.session("s1").dispatch("held", "", "").await.unwrap();
        world.cut_power().await;
        drop(ticket);
        let statuses: Vec<_> = world.dispatches().await.iter().map(|found| found.status).collect();
        assert_eq!(statuses, [Status::Ok, Status::Running]);
    });
}
