//! The journal, its schema and its snapshots.

use std::{assert_matches, time::Duration};

use flowledger::{
    Error, Filter, HostName, Seq, StoreError,
    journal::{Journal, Reach, Records, conformance::check_journal},
    postgres::{Postgres, PostgresJournal},
};
use futures_util::future::try_join_all;

use crate::{
    proxy::{MARK, Proxy},
    support::{Site, end, in_time, start},
};

fn open(url: &str, dir: &str) -> PostgresJournal {
    Postgres::new(url).unwrap().open(dir, &HostName::default())
}

fn one(text: &str) -> Records {
    Records::from_iter([format!("{text:?}")])
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn it_passes_the_conformance_suite() {
    let (site, mut journals) = (Site::new(), 0);
    let create = async || {
        journals += 1;
        let (url, dir) = (site.server.url(), format!("journal-{journals}"));
        move || open(&url, &dir)
    };
    in_time(check_journal(create)).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn appends_in_flight_share_a_transaction() {
    let site = Site::new();
    let journal = open(&site.server.url(), "grouped");
    let epoch = journal.claim().await.unwrap().epoch;
    try_join_all(
        (0..500).map(|tail| journal.append(epoch, Seq(tail), one("x"))).collect::<Vec<_>>(),
    )
    .await
    .unwrap();
    assert_eq!(
        site.sql("SELECT count(*), count(DISTINCT xmin::text) FROM flowledger.records"),
        "500|1"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_commit_whose_reply_is_lost_is_acknowledged_and_stored_once() {
    let site = Site::new();
    let proxy = Proxy::to(site.server.port());
    let journal = open(&site.server.url_through(proxy.port), "lossy");
    let epoch = journal.claim().await.unwrap().epoch;
    for (tail, text) in (0..).zip(["first", MARK, "third"]) {
        in_time(journal.append(epoch, Seq(tail), one(text))).await.unwrap();
    }
    assert!(proxy.has_cut());
    let stored =
        site.sql("SELECT string_agg(commit #>> '{}', ' ' ORDER BY seq) FROM flowledger.commits");
    assert_eq!(stored, format!("first {MARK} third"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_deposed_handle_never_writes_again_even_when_the_journal_is_free() {
    let site = Site::new();
    let (old, new) = (open(&site.server.url(), "taken"), open(&site.server.url(), "taken"));
    let epoch = old.claim().await.unwrap().epoch;
    site.expire_leases();
    let claim = new.claim().await.unwrap();
    new.release(claim.epoch).await.unwrap();

    let late = old.append(epoch, Seq::ZERO, one("late")).await;
    assert_matches!(&late, Err(StoreError::NotOwner(loss)) if loss.deposed);
    assert_matches!(old.claim().await, Err(StoreError::NotOwner(loss)) if loss.deposed);
    assert!(new.read(Seq::ZERO, Reach::Written).await.unwrap().records.is_empty());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_owner_notices_that_the_database_has_lost_commits() {
    let site = Site::new();
    let journal = open(&site.server.url(), "rolled-back");
    let epoch = journal.claim().await.unwrap().epoch;
    journal.append(epoch, Seq::ZERO, one("gone")).await.unwrap();
    site.sql("DELETE FROM flowledger.records; UPDATE flowledger.streams SET tail = 0");
    assert!(journal.append(epoch, Seq(1), one("next")).await.is_err());
    assert!(journal.claim().await.unwrap_err().to_string().contains("has lost commits"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn writers_migrate_once_and_readers_create_nothing() {
    let site = Site::new();
    assert!(site.reader().dispatches(Filter::all()).await.unwrap().is_empty());
    assert_eq!(site.sql("SELECT count(*) FROM pg_namespace WHERE nspname = 'flowledger'"), "0");
    assert!(!site.dir("reader").exists());

    let journals: Vec<_> = (0..6).map(|n| open(&site.server.url(), &format!("j{n}"))).collect();
    try_join_all(journals.iter().map(Journal::claim)).await.unwrap();
    assert_eq!(site.sql("SELECT version FROM flowledger.migrations ORDER BY 1"), "1\n2");

    site.sql("INSERT INTO flowledger.migrations VALUES (99)");
    let refused = site.host("old-release").open().await;
    assert_matches!(refused, Err(Error::Store(StoreError::NewerFormat { version: 99, .. })));
}

async fn record_calls(site: &Site, calls: usize) {
    let flow = site.host("writer").open().await.unwrap();
    for call in (0..calls).map(|call| call.to_string()) {
        flow.observe(start("lead", &call)).unwrap();
        flow.observe(end("lead", &call)).unwrap();
    }
    flow.shutdown().await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_changed_or_missing_record_is_named() {
    let site = Site::new();
    record_calls(&site, 3).await;
    for (harm, problem) in [
        ("DELETE FROM flowledger.records WHERE seq = 6", "record 6 is missing"),
        (
            "UPDATE flowledger.records SET body = set_byte(body, 9, 48) || ' ' WHERE seq = 4",
            "record 4 fails",
        ),
        ("DELETE FROM flowledger.records WHERE seq = 2", "record 2 is missing"),
    ] {
        site.sql(harm);
        let error = site.reader().dispatches(Filter::all()).await.unwrap_err().to_string();
        assert!(error.contains(problem) && error.contains("workflows/default"), "{error}");
    }
    let error = flowledger::repair(site.storage("fixer")).await.unwrap_err().to_string();
    assert!(error.contains("restore it from a backup"), "{error}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn another_machine_starts_from_the_snapshot_and_its_history() {
    let site = Site::new();
    record_calls(&site, 20_000).await;
    // A replay would now fail.
    site.sql("DELETE FROM flowledger.records WHERE seq < 39000");
    assert_eq!(site.reader().dispatches(Filter::all()).await.unwrap().len(), 20_000);

    let flow = site.host("heir").open().await.unwrap();
    flow.record(start("lead", "7")).await.unwrap();
    assert_eq!(flow.counters().started, 0, "a repeat of a call in the history");
    flow.shutdown().await.unwrap();
    let unused = "SELECT count(*) FROM flowledger.snapshot_parts p JOIN flowledger.snapshots s USING (stream)
                  WHERE digest <> ALL (digests)";
    assert_eq!(site.sql(unused), "0");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_damaged_snapshot_changes_no_answer_and_is_replaced() {
    let site = Site::new();
    record_calls(&site, 200).await;
    site.sql(
        "UPDATE flowledger.snapshot_parts SET bytes = set_byte(bytes, 40, get_byte(bytes, 40) # 1)",
    );
    let reader = site.reader();
    assert_eq!(reader.dispatches(Filter::all()).await.unwrap().len(), 200);
    assert_eq!(reader.take_warnings().len(), 1);
    assert_eq!(flowledger::verify(site.storage("checker")).await.unwrap().damage.len(), 1);

    site.host("heir").open().await.unwrap().shutdown().await.unwrap();
    assert_eq!(flowledger::verify(site.storage("checker")).await.unwrap().damage, []);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_follower_is_woken_by_a_notification_and_needs_none() {
    let site = Site::new();
    let (writer, follower) =
        (open(&site.server.url(), "followed"), open(&site.server.url(), "followed"));
    let epoch = writer.claim().await.unwrap().epoch;
    // Polling alone takes a second for each of these.
    let rounds = async {
        for tail in (0..40).map(Seq) {
            let write = async {
                tokio::time::sleep(Duration::from_millis(20)).await;
                writer.append(epoch, tail, one("x")).await
            };
            tokio::try_join!(follower.wait_for_more(tail), write).unwrap();
        }
    };
    tokio::time::timeout(Duration::from_secs(20), rounds).await.expect("nothing woke it");

    let mut waiting = follower.wait_for_more(Seq(40));
    assert!(tokio::time::timeout(Duration::from_millis(200), &mut waiting).await.is_err());
    site.sql("UPDATE flowledger.streams SET tail = 41");
    in_time(waiting).await.unwrap();
}
