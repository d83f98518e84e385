//! Signals that are delayed by a failing disk or by a half-written host file.

use std::{
    assert_matches,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use flowledger::{
    Error, Filter, Flow, ManualClock, Observation, Reader, Seq, Signal, Storage, Timestamp,
    disk::{Folder, MemoryDisk},
    journal::{Claim, Epoch, FileJournal, Journal, Page, Pending, Reach, Records},
    selection::SelectionError,
};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    selection::{Harness as Host, hint, leased_plan},
    world::{MINUTE, World, call, step, summary},
};

const HALF_WRITTEN: &str = r#"{"version": 2, "workfl"#;
const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn an_awaited_signal_waits_while_status_json_is_being_written() {
    let host = Host::listing(&["alpha"]);
    let world = World::under(host.0.path()).await;
    host.write("status.json", HALF_WRITTEN);
    let finish_writing = async {
        sleep(SECOND).await;
        host.list(&["beta"]);
    };
    tokio::join!(world.play("pre c1"), finish_writing);
    assert_eq!(world.dispatches().await[0].workflow.as_str(), "beta");
}

#[tokio::test(start_paused = true)]
async fn a_signal_waits_while_the_snapshot_that_binds_it_is_being_written() {
    let host = Host::listing(&["alpha", "beta"]);
    let world = World::under(host.0.path()).await;
    host.write("workflows/beta/snapshot.json", r#"{"plans": ["#);
    let start = Signal::call_started(call("c1")).hint(hint(None, Some("holder"), None));
    let finish_writing = async {
        sleep(SECOND).await;
        host.snapshot("beta", json!({"plans": [leased_plan("holder", "/srv/kiln")]}));
    };
    let start = Observation::new("s1".parse().unwrap(), start);
    tokio::join!(world.flow.record(start), finish_writing).0.unwrap();
    assert_eq!(world.dispatches().await[0].workflow.as_str(), "beta");
}

#[tokio::test(start_paused = true)]
async fn observed_signals_are_kept_in_order_for_as_long_as_status_json_is_unreadable() {
    let host = Host::listing(&["alpha"]);
    let world = World::under(host.0.path()).await;
    host.write("status.json", HALF_WRITTEN);
    world.flow.observe(step("pre c1")).unwrap();
    world.flow.observe(step("post c1 foreground")).unwrap();
    let error = world.flow.flush().await.unwrap_err();
    assert!(error.can_pass());
    assert_matches!(error, Error::Unbound(SelectionError::Unreadable(_)));
    world.advance(10 * MINUTE).await;

    host.list(&["alpha"]);
    world.advance(SECOND).await;
    let stored = Reader::new(world.storage()).dispatches(Filter::all()).await.unwrap();
    assert_eq!(summary(&stored), "c1 ok");
    assert_eq!(world.flow.counters().unrecorded, 0);
}

#[tokio::test]
async fn a_shutdown_leaves_the_delayed_signals_to_the_next_owner() {
    let host = Host::listing(&["alpha"]);
    let flow = Flow::builder(&host.0).briefly().open().await.unwrap();
    host.write("status.json", HALF_WRITTEN);
    flow.observe(step("pre c1")).unwrap();
    flow.shutdown().await.unwrap();

    host.list(&["alpha"]);
    let flow = Flow::builder(&host.0).resume().open().await.unwrap();
    assert_eq!(summary(&flow.dispatches(Filter::all()).await.unwrap()), "c1 running");
}

/// Counts the claims, of which each retry makes at least one.
#[derive(Debug)]
struct CountingJournal(FileJournal, Arc<AtomicUsize>);

impl Journal for CountingJournal {
    fn claim(&self) -> Pending<Claim> {
        self.1.fetch_add(1, Ordering::SeqCst);
        self.0.claim()
    }

    fn append(&self, epoch: Epoch, tail: Seq, records: Records) -> Pending<()> {
        self.0.append(epoch, tail, records)
    }

    fn read(&self, after: Seq, reach: Reach) -> Pending<Page> {
        self.0.read(after, reach)
    }

    fn release(&self, epoch: Epoch) -> Pending<()> {
        self.0.release(epoch)
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_is_retried_with_backoff_by_a_pipeline_and_by_the_router() {
    // With a `status.json`, a new session's route is the first write.
    for host in [Host(tempfile::tempdir().unwrap()), Host::listing(&["alpha"])] {
        let (disk, claim_count) = (MemoryDisk::default(), Arc::<AtomicUsize>::default());
        let counter = claim_count.clone();
        let storage = Storage::with_journals(Folder::new(disk.clone(), &host.0), move |folder| {
            CountingJournal(FileJournal::new(folder.clone()), counter.clone())
        });
        let clock = ManualClock::at(Timestamp::from_millis(0));
        let flow = Flow::builder(storage.clone()).clock(clock.clone()).open().await.unwrap();
        flow.record(step("pre first")).await.unwrap();
        // On paused time, a sleep ends only when every task is idle.
        let advance_one_second = async || {
            sleep(SECOND).await;
            clock.advance(SECOND).await;
        };

        disk.set_full(true);
        for second in 0..300 {
            flow.observe(step(&format!("s2: pre c{second}"))).unwrap();
            advance_one_second().await;
        }
        let claim_count = claim_count.load(Ordering::SeqCst);
        assert!((10..100).contains(&claim_count), "{claim_count} claims in 300 s");

        disk.heal();
        for _ in 0..32 {
            advance_one_second().await;
        }
        assert_eq!(Reader::new(storage).dispatches(Filter::all()).await.unwrap().len(), 301);
    }
}
