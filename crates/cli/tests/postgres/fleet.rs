//! Several hosts on one database.

use std::{assert_matches, fs, time::Duration};

use flowledger::{
    Answer, Error, Filter, Flow, ManualClock, Observation, Seq, Timestamp, WorkflowId,
    selection::Active,
};
use futures_util::future::try_join_all;
use serde_json::json;

use crate::support::{Site, end, in_time, start, statuses};

fn id(workflow: &str) -> WorkflowId {
    workflow.parse().unwrap()
}

/// A host that lists the workflows `red` and `blue`.
async fn member(site: &Site, name: &str) -> Flow {
    let listed = ["red", "blue"].map(|id| json!({"id": id, "type": "plan", "started_at": "2027-01-01T00:00:00Z", "dir": format!("workflows/{id}")}));
    fs::create_dir_all(site.dir(name)).unwrap();
    let status = json!({"version": 2, "workflows": listed});
    fs::write(site.dir(name).join("status.json"), status.to_string()).unwrap();
    site.host(name).open().await.unwrap()
}

async fn pick(flow: &Flow, session: &str, workflow: &str) -> Result<(), Error> {
    flow.session(session)?.pick(id(workflow)).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_workflow_has_its_own_owner_and_everyone_reads_all() {
    let site = Site::new();
    let (a, b) = (member(&site, "a").await, member(&site, "b").await);
    pick(&a, "in-red", "red").await.unwrap();
    pick(&b, "in-blue", "blue").await.unwrap();
    a.record(start("in-red", "r")).await.unwrap();
    b.record(start("in-blue", "b")).await.unwrap();

    let Err(Error::NotOwner(refusal)) = b.record(end("in-red", "r")).await else { panic!() };
    assert_eq!(refusal.to_string(), r#"workflows/red is owned by the host "a""#);
    // A refusal holds nothing else up.
    b.observe(end("in-red", "r")).unwrap();
    b.record(end("in-blue", "b")).await.unwrap();
    assert_eq!(b.counters().unrecorded, 1);
    for reader in [a.reader(), b.reader(), site.reader()] {
        assert_eq!(statuses(&reader).await, ["b Ok", "r Running"]);
    }

    // The heir finds the session's pick and its dispatch, which only the other host was told of.
    let (waited, closed) = tokio::join!(in_time(b.stand_by_for(id("red"))), a.shutdown());
    waited.and(closed).unwrap();
    b.record(end("in-red", "r")).await.unwrap();
    assert_eq!(statuses(&b.reader()).await, ["b Ok", "r Ok"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn routes_that_hosts_add_at_once_are_all_kept() {
    let site = Site::new();
    let (a, b) = (member(&site, "a").await, member(&site, "b").await);
    let work = |flow: Flow, workflow: &'static str| async move {
        for session in (0..100).map(|n| format!("{workflow}-{n}")) {
            pick(&flow, &session, workflow).await?;
            flow.record(start(&session, "first")).await?;
        }
        flow.shutdown().await
    };
    in_time(try_join_all([work(a, "red"), work(b, "blue")])).await.unwrap();

    let heir = member(&site, "c").await;
    for (workflow, n) in ["red", "blue"].into_iter().flat_map(|it| (0..100).map(move |n| (it, n))) {
        heir.record(start(&format!("{workflow}-{n}"), "second")).await.unwrap();
    }
    for workflow in ["red", "blue"] {
        assert_eq!(heir.dispatches(Filter::all().workflow(id(workflow))).await.unwrap().len(), 200);
    }
    assert_eq!(site.reader().workflows().await.unwrap().len(), 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_session_moves_on_from_a_workflow_that_another_host_owns() {
    let site = Site::new();
    let (a, b) = (member(&site, "a").await, member(&site, "b").await);
    pick(&a, "lead", "red").await.unwrap();
    a.record(start("lead", "early")).await.unwrap();
    pick(&b, "lead", "blue").await.unwrap();
    b.record(start("lead", "late")).await.unwrap();
    assert_matches!(b.record(end("lead", "early")).await, Err(Error::NotOwner(_)));
    a.record(end("lead", "early")).await.unwrap();
    assert_eq!(statuses(&site.reader()).await, ["early Ok", "late Running"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_restarted_host_takes_back_its_own_workflows_only() {
    let site = Site::new();
    for (name, workflow) in [("a", "red"), ("b", "blue")] {
        let flow = member(&site, name).await;
        pick(&flow, name, workflow).await.unwrap();
        flow.record(start(name, workflow)).await.unwrap();
        flow.shutdown().await.unwrap();
    }
    let _restarted = member(&site, "a").await;
    assert_eq!(statuses(&site.reader()).await, ["blue Running", "red Lost"]);
    assert_eq!(
        site.sql("SELECT name FROM flowledger.streams WHERE owner IS NOT NULL"),
        "workflows/red"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_host_without_a_name_loses_nobodys_children() {
    let site = Site::new();
    for call in ["first", "second"] {
        let flow = Flow::builder(site.storage(call)).open().await.unwrap();
        flow.record(start("lead", call)).await.unwrap();
        flow.shutdown().await.unwrap();
    }
    assert_eq!(statuses(&site.reader()).await, ["first Running", "second Running"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_idle_owner_stays_the_owner_until_it_shuts_down() {
    let (site, clock) = (Site::new(), ManualClock::at(Timestamp::from_millis(0)));
    let flow = site.host("a").clock(clock.clone()).open().await.unwrap();
    flow.record(start("lead", "slow")).await.unwrap();
    clock.advance(Duration::from_secs(300)).await;
    let standby = tokio::time::timeout(Duration::from_secs(3), site.host("b").standby().open());
    assert!(standby.await.is_err(), "the lease was not renewed");
    flow.record(end("lead", "slow")).await.unwrap();
    clock.advance(Duration::from_secs(300)).await;
    flow.shutdown().await.unwrap();
    site.host("b").open().await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_deposed_host_is_told_and_so_is_whoever_waits_on_it() {
    let site = Site::new();
    let flow = site.host("a").open().await.unwrap();
    let lead = flow.session("lead").unwrap();
    let ticket = lead.dispatch("held", "reviewer", "Review").await.unwrap();
    let join = tokio::spawn(async move { lead.join().all().await.map(drop) });
    flow.flush().await.unwrap();

    site.expire_leases();
    let heir = site.host("b").open().await.unwrap();
    assert!(in_time(flow.deposed()).await.deposed);
    assert_matches!(in_time(join).await.unwrap(), Err(Error::NotOwner(_)));
    assert_matches!(ticket.finish(Answer::ok()).await, Err(Error::NotOwner(_)));
    assert_matches!(
        in_time(flow.stand_by_for(WorkflowId::default())).await,
        Err(Error::NotOwner(_))
    );

    heir.record(end("lead", "held")).await.unwrap();
    assert_eq!(statuses(&flow.reader()).await, ["held Ok"], "it reads on, from the database");
    flow.shutdown().await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_subscriber_on_another_machine_gets_each_commit_once_across_a_takeover() {
    let site = Site::new();
    let mut subscription = site.reader().subscribe(&Active::default(), Seq::ZERO);
    let follow = async {
        for seq in 1..=40 {
            assert_eq!(subscription.next().await.unwrap().unwrap().seq, Seq(seq));
        }
    };
    let write = async {
        for name in ["a", "b"] {
            let flow = site.host(name).open().await.unwrap();
            let calls: Vec<Observation> = (0..20).map(|n| start(name, &n.to_string())).collect();
            for call in calls {
                flow.record(call).await.unwrap();
            }
            flow.shutdown().await.unwrap();
        }
    };
    in_time(async { tokio::join!(follow, write) }).await;
}
