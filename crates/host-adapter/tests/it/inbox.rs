//! Signals that another process leaves for whoever has the ledger open.

use std::{assert_matches, fs, path::Path, time::Duration};

use flowledger::{Error, Filter, Flow, Observation, Reader, Signal, inbox::Inbox};
use tempfile::TempDir;
use tokio::time::timeout;

fn start(call: &str) -> Vec<Observation> {
    vec![Observation::new("s".parse().unwrap(), Signal::call_started(call.parse().unwrap()))]
}

async fn calls(dir: &Path) -> Vec<String> {
    let all = Reader::new(dir).dispatches(Filter::all()).await.unwrap();
    all.iter().map(|dispatch| dispatch.call_id.to_string()).collect()
}

#[tokio::test]
async fn letters_are_taken_in_on_opening_and_on_shutdown() {
    let dir = TempDir::new().unwrap();
    let inbox = Inbox::of(&dir);
    inbox.post(start("first")).unwrap();
    fs::write(dir.path().join("inbox/0.json"), "[{").unwrap();
    inbox.post(start("second")).unwrap();
    assert!(!inbox.ring());

    let flow = Flow::builder(&dir).open().await.unwrap();
    assert_eq!(calls(dir.path()).await, ["first", "second"]);
    inbox.post(start("unrung")).unwrap();
    flow.shutdown().await.unwrap();
    assert_eq!(calls(dir.path()).await, ["first", "second", "unrung"]);
    assert!(!inbox.ring());
    let left = fs::read_dir(dir.path().join("inbox")).unwrap().map(|it| it.unwrap().file_name());
    assert_eq!(left.collect::<Vec<_>>(), ["0.json.damaged"]);
}

#[tokio::test]
async fn a_ring_wakes_the_owner_however_long_its_path() {
    let scratch = TempDir::new().unwrap();
    let dir = scratch.path().join("deep".repeat(40));
    let flow = Flow::builder(&dir).open().await.unwrap();
    let lead = flow.session("s").unwrap();
    lead.record(Signal::call_started("c".parse().unwrap())).await.unwrap();

    let end = Signal::call_ended("c".parse().unwrap(), flowledger::Answer::ok());
    Inbox::of(&dir).post(vec![Observation::new(lead.id().clone(), end)]).unwrap();
    assert!(Inbox::of(&dir).ring());
    let report = lead.join().all().within(Duration::from_secs(20)).await.unwrap();
    assert_eq!(report.dispatches[0].status, flowledger::Status::Ok);
}

#[tokio::test]
async fn opening_waits_for_a_brief_owner_and_for_no_other() {
    let dir = TempDir::new().unwrap();
    let brief = Flow::builder(&dir).briefly().open().await.unwrap();
    let mut opening = Box::pin(Flow::builder(&dir).open());
    assert!(timeout(Duration::from_millis(50), &mut opening).await.is_err());
    brief.shutdown().await.unwrap();
    let _owner = opening.await.unwrap();
    assert_matches!(Flow::builder(&dir).briefly().open().await, Err(Error::Busy(_)));
}

#[tokio::test]
async fn a_file_of_a_newer_release_stays_in_the_inbox() {
    let dir = TempDir::new().unwrap();
    Inbox::of(&dir).post(start("known")).unwrap();
    let newer = dir.path().join("inbox/0.json");
    fs::write(&newer, r#"[{"op": "future", "session": "s"}]"#).unwrap();
    Flow::builder(&dir).open().await.unwrap().shutdown().await.unwrap();
    assert_eq!(calls(dir.path()).await, ["known"]);
    assert!(newer.exists());
}
