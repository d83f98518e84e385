//! Writing the store and its answers. `cargo xtask pin` runs these; they check next to nothing.

use std::{
    fs::{self, File},
    path::Path,
    time::{Duration, SystemTime},
};

use flowledger::{
    Answer, Cap, Flow, ManualClock, Prune, Signal,
    acceptance::Acceptance,
    board::BoardOptions,
    import::Importer,
    protocol::Server,
    signal::LogEvent,
    testkit::{ScriptedHost, ScriptedJudge, ScriptedLog, ScriptedTranscripts},
};
use futures_util::FutureExt;
use serde_json::json;

use super::{ANSWERS, Meter, clock_at, put, script, stored, this_version, versions};
use crate::support::Ledger;

/// The journals name the logs that were imported, so those lie where no machine shows through.
const LOGS: &str = "/tmp/flowledger-pinned-logs";
const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/codex");
const PLUGIN_ROW: &str = r#"{"v":1,"ts":1800000000000,"kind":"dispatch","role":"mason","verdict":"ok","hard":false}
"#;

/// Opens the ledger, does `work`, plays the scripts and shuts down.
async fn live(dir: &Path, clock: &ManualClock, work: impl AsyncFnOnce(&Flow), scripts: &[&str]) {
    let (host, judge) = (ScriptedHost::new(clock.clone()), ScriptedJudge::default());
    let acceptance = Acceptance::new(ScriptedTranscripts::default()).judge(judge.clone());
    let board = BoardOptions::default().host(host.clone()).acceptance(acceptance);
    let builder = Flow::builder(dir).resume().clock(clock.clone()).cap(Cap::per_caller(2));
    let flow = builder.board(board).extension(Meter).open().await.unwrap();
    work(&flow).await;
    let server = Server::new(flow.clone()).simulated(clock.clone()).judged_by(judge);
    let server = server.scripted(host).await.unwrap();
    for name in scripts {
        let (requests, mut replies) = (fs::read(script(name)).unwrap(), Vec::new());
        server.serve(&requests[..], &mut replies).await.unwrap();
        let replies = String::from_utf8(replies).unwrap();
        assert!(!replies.contains("bad-request"), "{replies}");
    }
    flow.shutdown().await.unwrap();
}

/// Leaves a call waiting for a slot, as a host that dies does.
async fn leave_queued_call(flow: &Flow) {
    let crowded = flow.session("crowded").unwrap();
    for call in ["first", "second"] {
        crowded.record(Signal::call_started(call.parse().unwrap())).await.unwrap();
    }
    let admission = crowded.admit("third".parse().unwrap()).within(Duration::from_secs(864_000));
    assert!(Box::leak(Box::new(Box::pin(admission.into_future()))).now_or_never().is_none());
    flow.flush().await.unwrap();
}

/// What no request can cause.
async fn embed(flow: &Flow) {
    flow.extension::<Meter>(Default::default()).append(vec!["given".into()]).await.unwrap();

    let (session, log) = (flow.session("attached").unwrap(), ScriptedLog::default());
    log.push(Ok(LogEvent::other(0)));
    session.attach(log.clone()).await.unwrap();
    let ticket = session.dispatch("poison", "", "Its answer panics").await.unwrap();
    log.push(Ok(LogEvent::other(1)));
    log.panic_on_reads(2);
    let ended = Signal::call_ended("poison".parse().unwrap(), Answer::ok());
    assert_eq!(session.record(ended).await.unwrap_err().code(), "poisoned");
    ticket.finish(Answer::error()).await.unwrap();

    put(LOGS.as_ref(), stored(SAMPLE.as_ref()));
    for name in stored(LOGS.as_ref()).keys() {
        let log = File::open(Path::new(LOGS).join(name)).unwrap();
        log.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    let mut importer = Importer::open(flow).await.unwrap();
    importer.import(&[LOGS.into()], |_| {}).await.unwrap();
    importer.close().await.unwrap();
    fs::remove_dir_all(LOGS).unwrap();
}

#[tokio::test]
#[ignore = "writes the pinned store"]
async fn the_store() {
    let (ledger, clock) = (Ledger::new(), clock_at("2027-03-01T00:00:00Z"));
    let (dir, nothing) = (&ledger.dir(), async |_: &Flow| {});
    put(dir, [("workflows/default/agent-flow.jsonl", PLUGIN_ROW)]);
    live(dir, &clock, nothing, &["pruned"]).await;
    let pruned = Prune::new(dir, clock_at(super::LATER).now()).run().await.unwrap();
    assert_eq!(pruned.dispatches, 1);
    live(dir, &clock, leave_queued_call, &[]).await;
    live(dir, &clock, embed, &["dispatches", "board"]).await;

    let entry = |id, dir| json!({"id": id, "type": "plan", "started_at": "2027-03-01", "dir": dir});
    let workflows = [entry("alpha", "workflows/alpha"), entry("beta", "plans/beta")];
    put(dir, [("status.json", json!({"version": 2, "workflows": workflows}).to_string())]);
    live(dir, &clock, nothing, &["workflows"]).await;

    // Journals this short get a snapshot only in the place of a damaged one.
    let journals = ["board", "imports", "sessions", "workflows/alpha", "workflows/default"];
    put(dir, journals.map(|journal| (format!("{journal}/index/snapshot"), "damaged")));
    let open_all = async |flow: &Flow| {
        flow.tree().await.unwrap();
        Importer::open(flow).await.unwrap().close().await.unwrap();
    };
    live(dir, &clock, open_all, &["later"]).await;

    let store = this_version().join("store");
    fs::remove_dir_all(&store).ok();
    put(&store, stored(dir));
}

#[tokio::test]
#[ignore = "writes the pinned answers"]
async fn the_answers() {
    for version in versions() {
        let answers = Ledger::holding(stored(&version.join("store"))).answers().await;
        fs::write(version.join(ANSWERS), answers).unwrap();
    }
}
