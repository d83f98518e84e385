//! Extensions, as a workflow goes from one host to another.

use std::{
    ops::Range,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use flowledger::{
    Event, Flow, WorkflowId,
    extension::{Commit, Extension, Fault},
};

use crate::support::{Site, in_time, start, until_ok};

/// How many starts each test's extension has observed, replays included.
static OBSERVED: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];

/// Answers each start with an event.
struct Echo<const TEST: usize>;

fn started(commit: Commit<'_>) -> impl Iterator<Item = String> {
    commit.events.iter().filter_map(|event| match event {
        Event::Started(started) => Some(started.call.to_string()),
        _ => None,
    })
}

impl<const TEST: usize> Extension for Echo<TEST> {
    const NAME: &str = "echo";
    type Event = String;
    type State = Vec<String>;

    fn observe(_: &mut Vec<String>, commit: Commit<'_>) {
        OBSERVED[TEST].fetch_add(started(commit).count(), SeqCst);
    }

    fn evolve(echoes: &mut Vec<String>, call: String) {
        echoes.push(call);
    }

    async fn react(&self, _: &Vec<String>, commit: Commit<'_>) -> Result<Vec<String>, Fault> {
        Ok(started(commit).collect())
    }
}

impl<const TEST: usize> Echo<TEST> {
    async fn on(site: &Site, host: &str) -> Flow {
        in_time(site.host(host).extension(Self).standby().open()).await.unwrap()
    }

    async fn assert_echoed(flow: &Flow, calls: usize) {
        let handle = flow.extension::<Self>(WorkflowId::default());
        let echoes = in_time(handle.read(Clone::clone)).await.unwrap();
        assert_eq!(echoes, Vec::from_iter((0..calls).map(|call| call.to_string())));
    }
}

async fn record(flow: &Flow, calls: Range<usize>) {
    for call in calls {
        until_ok(async || flow.record(start("lead", &call.to_string())).await).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_next_host_goes_on_from_the_shared_snapshot() {
    let site = Site::new();
    let first = Echo::<0>::on(&site, "a").await;
    record(&first, 0..200).await;
    Echo::<0>::assert_echoed(&first, 200).await;
    first.shutdown().await.unwrap();

    let second = Echo::<0>::on(&site, "b").await;
    record(&second, 200..203).await;
    Echo::<0>::assert_echoed(&second, 203).await;
    assert_eq!(OBSERVED[0].load(SeqCst), 203, "it replayed what the snapshot holds");
    second.shutdown().await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_takeover_repeats_no_event_and_the_deposed_host_shuts_down() {
    let site = Site::new();
    let first = Echo::<1>::on(&site, "a").await;
    record(&first, 0..20).await;
    site.expire_leases();
    let second = Echo::<1>::on(&site, "b").await;
    record(&second, 20..40).await;
    in_time(first.deposed()).await;
    let refusal =
        first.extension::<Echo<1>>(WorkflowId::default()).append(vec!["late".into()]).await;
    assert_eq!(refusal.unwrap_err().code(), "not-owner");
    in_time(first.shutdown()).await.unwrap();
    Echo::<1>::assert_echoed(&second, 40).await;
    second.shutdown().await.unwrap();
    Echo::<1>::assert_echoed(&Echo::<1>::on(&site, "c").await, 40).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_crash_of_the_server_loses_and_repeats_no_event() {
    let mut site = Site::new();
    let flow = Echo::<2>::on(&site, "a").await;
    record(&flow, 0..20).await;
    site.server.crash().unwrap();
    assert!(flow.record(start("lead", "20")).await.is_err());
    site.server.restart().unwrap();
    record(&flow, 20..40).await;
    Echo::<2>::assert_echoed(&flow, 40).await;
    flow.shutdown().await.unwrap();
    Echo::<2>::assert_echoed(&Echo::<2>::on(&site, "b").await, 40).await;
}
