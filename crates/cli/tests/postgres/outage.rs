//! While the database is away, and afterwards.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use flowledger::{Error, Filter, Flow};
use tokio::task::{JoinSet, block_in_place};

use crate::support::{Site, end, in_time, start, statuses, until_ok};

/// Records calls until enough are acknowledged. It sends none twice, and returns those that were.
async fn produce(flow: Flow, session: usize, total: Arc<AtomicUsize>, goal: usize) -> Vec<String> {
    let mut acknowledged = Vec::new();
    for call in (0..).map(|n| format!("{session}-{n}")).take_while(|_| total.load(SeqCst) < goal) {
        match flow.record(start(&session.to_string(), &call)).await {
            Ok(()) => {
                acknowledged.push(call);
                total.fetch_add(1, SeqCst);
            }
            Err(error) => {
                assert!(error.can_pass(), "{error}");
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }
    acknowledged
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_server_killed_under_load_loses_and_repeats_nothing() {
    let (mut site, total) = (Site::new(), Arc::new(AtomicUsize::new(0)));
    let flow = site.host("a").open().await.unwrap();
    let producers: JoinSet<_> =
        (0..32).map(|n| produce(flow.clone(), n, total.clone(), 12_000)).collect();
    for (mark, pause) in [(1000, 0), (4000, 3), (7000, 0)] {
        until_ok(async || if total.load(SeqCst) >= mark { Ok(()) } else { Err(()) }).await;
        block_in_place(|| site.server.crash()).unwrap();
        tokio::time::sleep(Duration::from_secs(pause)).await;
        block_in_place(|| site.server.restart()).unwrap();
    }
    let acknowledged = in_time(producers.join_all()).await.concat();
    until_ok(async || flow.flush().await).await;
    flow.shutdown().await.unwrap();

    let stored = site.reader().dispatches(Filter::all()).await.unwrap();
    let calls: HashSet<_> = stored.iter().map(|dispatch| dispatch.call_id.to_string()).collect();
    assert!(acknowledged.iter().all(|call| calls.contains(call)));
    let audit = flowledger::verify(site.storage("checker")).await.unwrap();
    assert_eq!((audit.commits as usize, audit.damage), (calls.len(), vec![]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_server_killed_in_the_middle_of_a_commit_takes_it_once_when_it_is_back() {
    let mut site = Site::new();
    let flow = site.host("a").open().await.unwrap();
    flow.record(start("lead", "before")).await.unwrap();
    // Holds the first COMMIT, after the fence and the rows are written.
    site.sql(
        "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS
           'BEGIN IF pg_postmaster_start_time() < TG_ARGV[0]::timestamptz THEN PERFORM pg_sleep(60); END IF; RETURN NULL; END';
         DO $$ BEGIN EXECUTE format('CREATE CONSTRAINT TRIGGER dawdle AFTER INSERT ON flowledger.records
           INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION dawdle(%L)', now()); END $$",
    );
    flow.observe(start("lead", "during")).unwrap();
    let committing = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    until_ok(async || if site.sql(committing) == "0" { Err(()) } else { Ok(()) }).await;
    block_in_place(|| site.server.crash().and_then(|()| site.server.restart())).unwrap();

    until_ok(async || flow.flush().await).await;
    assert_eq!(statuses(&site.reader()).await, ["before Running", "during Running"]);
    assert_eq!(site.sql("SELECT count(*) FROM flowledger.records"), "2");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn requests_to_a_silent_server_fail_in_time_and_work_resumes_by_itself() {
    let site = Site::new();
    let flow = site.host("a").open().await.unwrap();
    flow.record(start("lead", "early")).await.unwrap();
    site.server.freeze().unwrap();

    flow.observe(end("lead", "early")).unwrap();
    let (mut requests, began) = (JoinSet::new(), Instant::now());
    for n in 0..200 {
        let flow = flow.clone();
        requests.spawn(async move { flow.record(start("lead", &format!("refused-{n}"))).await });
        tokio::time::sleep(Duration::from_millis(15)).await;
    }
    for outcome in in_time(requests.join_all()).await {
        let error = outcome.unwrap_err();
        assert!(
            matches!(error, Error::Store(_)) && error.to_string().contains("no answer in 2s"),
            "{error}"
        );
    }
    // One after another, their timeouts would add up to minutes.
    assert!(began.elapsed() < Duration::from_secs(20));
    assert!(in_time(flow.session("lead").unwrap().admit("gated".parse().unwrap())).await.is_err());
    flow.observe(start("lead", "kept")).unwrap();

    site.server.thaw().unwrap();
    let reader = site.reader();
    until_ok(async || {
        let mut all = statuses(&reader).await;
        all.retain(|status| !status.starts_with("refused"));
        if all == ["early Ok", "kept Running"] { Ok(()) } else { Err(()) }
    })
    .await;
    flow.record(end("lead", "kept")).await.unwrap();
}
