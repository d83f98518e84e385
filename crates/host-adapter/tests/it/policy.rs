//! Admission policies fail closed, and hold up only their own caller.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use flowledger::{
    Answer, Cap, Error, Event, Flow, Signal,
    extension::{Candidate, Commit, Decision, Extension},
    signal::Hint,
};
use futures_util::poll;

use crate::{
    extension::until,
    world::{World, call},
};

async fn by_role(call: Candidate) -> Result<Decision, Error> {
    match call.role.as_str() {
        "banned" => Ok(Decision::Refuse(format!("not {}", call.label.unwrap().text()))),
        "slow" => std::future::pending().await,
        "panics" => panic!("a fault in the policy"),
        "fails" => Err(Error::Overloaded),
        _ => Ok(Decision::Allow),
    }
}

#[tokio::test]
async fn a_policy_that_objects_fails_or_panics_refuses_the_call() {
    for cap in [Cap::none(), Cap::per_caller(1)] {
        let world = World::with(move |builder| builder.cap(cap).policy("roles", by_role)).await;
        let lead = world.session("s1");
        let refusal = async |role| lead.dispatch("a", role, "this").await.unwrap_err();
        let banned = refusal("banned").await;
        assert_eq!((banned.code(), banned.to_string().as_str()), ("policy", "not this"));
        assert_eq!(refusal("panics").await.code(), "policy-silent");
        assert_eq!(refusal("fails").await.code(), "overloaded");
        let asked =
            lead.admit(call("b")).describe(&Signal::call_started(call("b")).role("panics")).await;
        assert_eq!(asked.unwrap_err().code(), "policy-silent");

        lead.dispatch("c", "fine", "").await.unwrap().finish(Answer::ok()).await.unwrap();
        assert_eq!(world.summary().await, "c ok");
        let counters = world.flow.counters();
        assert_eq!((counters.policy_refused, counters.policy_failed), (1, 3));
    }
}

#[tokio::test]
async fn a_silent_policy_stalls_only_its_call_and_then_refuses_it() {
    let world = World::with(|builder| builder.policy("roles", by_role)).await;
    let lead = world.session("s1");
    let mut slow = Box::pin(lead.dispatch("a", "slow", ""));
    assert!(poll!(&mut slow).is_pending());
    lead.dispatch("b", "fine", "").await.unwrap().finish(Answer::ok()).await.unwrap();

    world.clock.advance(Duration::from_millis(4_999)).await;
    assert!(poll!(&mut slow).is_pending());
    world.clock.advance(Duration::from_millis(1)).await;
    assert_eq!(slow.await.unwrap_err().code(), "policy-silent");
    assert_eq!(world.summary().await, "b ok");
}

#[tokio::test]
async fn a_call_that_waited_is_asked_about_again_and_gives_its_slot_back() {
    let is_open = Arc::new(AtomicBool::new(true));
    let seen = is_open.clone();
    let policy = move |_| {
        let decision =
            if seen.load(SeqCst) { Decision::Allow } else { Decision::Refuse("no".into()) };
        async { Ok(decision) }
    };
    let cap = Cap::per_caller(1).queue();
    let world = World::with(move |builder| builder.cap(cap).policy("door", policy.clone())).await;
    let (lead, same) = (world.session("s1"), world.session("s1"));
    let first = lead.dispatch("a", "", "").await.unwrap();
    let second = tokio::spawn(async move { same.dispatch("b", "", "").await });
    until(async || world.flow.metrics().queued == 1).await;

    is_open.store(false, SeqCst);
    first.finish(Answer::ok()).await.unwrap();
    assert_eq!(second.await.unwrap().unwrap_err().code(), "policy");
    is_open.store(true, SeqCst);
    lead.admit(call("c")).within(Duration::ZERO).await.unwrap();
}

struct Starts;

impl Extension for Starts {
    const NAME: &str = "starts";
    type Event = ();
    type State = usize;

    fn observe(starts: &mut usize, commit: Commit<'_>) {
        *starts += commit.events.iter().filter(|event| matches!(event, Event::Started(_))).count();
    }
}

#[tokio::test]
async fn a_policy_reads_the_projection_of_the_workflow_that_the_call_selects() {
    let dir = crate::selection::Harness::listing(&["w1", "w2"]).0;
    let one_each = |call: Candidate| async move {
        let starts = call.extension::<Starts>().read(|starts| *starts).await?;
        Ok(if starts == 0 { Decision::Allow } else { Decision::Refuse("one is enough".into()) })
    };
    let builder = Flow::builder(dir.path()).extension(Starts).policy("one-each", one_each);
    let flow = builder.open().await.unwrap();
    let mut results = Vec::new();
    for (session, workflow) in [("s1", "w1"), ("s2", "w2"), ("s3", "w1")] {
        let hint = Hint { selected_workflow_id: workflow.parse().ok(), ..Hint::default() };
        let started = Signal::call_started(call("a")).hint(hint);
        let ticket = flow.session(session).unwrap().dispatch_call(started).await;
        results.push(ticket.map(drop).map_err(|error| error.code()));
    }
    assert_eq!(results, [Ok(()), Ok(()), Err("policy")]);
    flow.shutdown().await.unwrap();
}
