//! Corrections, repeated notices, stored timeouts and the limits on a signal's text.

use std::time::Duration;

use flowledger::{
    Cap, Dispatch, Error, Filter, Flow, ManualClock, Refusal, Status, Storage, Timestamp,
    acceptance::Redactor,
    event::{Ending, Evidence, LostCause},
};
use futures_util::FutureExt;
use serde_json::{Value, json};

use crate::world::{MINUTE, World, call};

const DAY: Duration = Duration::from_secs(86_400);

/// Records `signal`, in the session `s1`.
async fn record(flow: &Flow, mut signal: Value) {
    signal["session"] = "s1".into();
    flow.record(serde_json::from_value(signal).unwrap()).await.unwrap();
}

async fn get_first(world: &World) -> Dispatch {
    world.dispatches().await.remove(0)
}

async fn get_status(flow: &Flow) -> Status {
    flow.dispatches(Filter::all()).await.unwrap()[0].status
}

fn build_report(state: &str) -> Value {
    let usage = json!({"model": "m", "requests": 2, "inputTokens": 70, "outputTokens": 30});
    json!({"op": "run-reported", "callId": "c1", "state": state, "reason": "Overloaded", "usageDetail": {"models": [usage]}})
}

#[tokio::test]
async fn a_childs_log_corrects_an_ok_once_and_survives_a_crash() {
    let mut world = World::new().await;
    world.play("pre c1; post c1 foreground k1").await;
    record(&world.flow, build_report("error")).await;
    let corrected = get_first(&world).await;
    assert_eq!((corrected.status, corrected.corrected_from), (Status::Error, Some(Ending::Ok)));
    assert_eq!((corrected.ended_by, corrected.tokens), (Some(Evidence::ChildLog), Some(100)));
    assert_eq!(corrected.failure_reason.as_ref().unwrap().as_str(), "Overloaded");
    let commit_count = world.flow.reader().evidence(&corrected).await.unwrap().len();

    world.cut_power().await;
    record(&world.flow, build_report("error")).await;
    world.play("post c1 foreground k1").await;
    assert_eq!(get_first(&world).await, corrected);
    assert_eq!(world.flow.reader().evidence(&corrected).await.unwrap().len(), commit_count);
}

#[tokio::test]
async fn a_childs_log_does_not_turn_a_failure_into_a_success() {
    for (answer, expected) in [("error", Status::Error), ("cancelled", Status::Cancelled)] {
        let world = World::new().await;
        world.play(&format!("pre c1; post c1 {answer} k1")).await;
        record(&world.flow, build_report("ok")).await;
        let dispatch = get_first(&world).await;
        assert_eq!((dispatch.status, dispatch.tokens), (expected, Some(100)));
    }
}

#[tokio::test]
async fn a_child_that_works_again_takes_its_slot_back() {
    let world = World::with(|builder| builder.cap(Cap::per_caller(1))).await;
    world.play("pre c1; post c1 background k1 job=k1").await;
    record(&world.flow, build_report("ok")).await;
    assert_eq!(world.summary().await, "c1 ok k1");
    record(&world.flow, build_report("working")).await;
    let refused = world.session("s1").admit(call("c2")).await;
    std::assert_matches!(refused, Err(Error::Refused(Refusal::CapReached { .. })));
    world.play("job k1 failed").await;
    assert_eq!(world.summary().await, "c1 error k1");
}

#[tokio::test]
async fn a_notice_from_before_a_resumption_does_not_end_it() {
    let world = World::new().await;
    let build_notice =
        |status, at| json!({"op": "child-done", "childId": "k1", "status": status, "at": at});
    for (id, at) in [("c1", 500), ("c2", 2000)] {
        let result = json!({"kind": "continuable", "childId": "k1"});
        record(&world.flow, json!({"op": "call-started", "callId": id, "at": at})).await;
        record(&world.flow, json!({"op": "call-ended", "callId": id, "result": result})).await;
        record(&world.flow, build_notice("failed", 1000)).await;
    }
    assert_eq!(world.summary().await, "c1 error k1; c2 running k1");
    record(&world.flow, build_notice("completed", 3000)).await;
    assert_eq!(world.summary().await, "c1 error k1; c2 ok k1");
}

#[tokio::test]
async fn the_end_of_a_session_loses_what_is_running_until_its_ending_comes() {
    let world = World::new().await;
    world.play("pre c1; post c1 background job=j1; s2: pre c2").await;
    record(&world.flow, json!({"op": "session-ended"})).await;
    assert_eq!(world.summary().await, "c1 lost; c2 running");
    assert_eq!(get_first(&world).await.lost_cause, Some(LostCause::SessionEnded));
    world.play("job j1 completed").await;
    assert_eq!(world.summary().await, "c1 ok; c2 running");
}

#[tokio::test]
async fn an_unlinked_child_keeps_the_unanswered_call_alive() {
    let world = World::new().await;
    world.play("pre c1; pre c2; post c2 background k2 job=k2").await;
    for _ in 0..7 {
        world.advance(10 * MINUTE).await;
        record(&world.flow, json!({"op": "child-heartbeat", "childId": "k1"})).await;
    }
    assert_eq!(world.summary().await, "c1 running; c2 lost k2");
}

#[tokio::test]
async fn a_dispatch_keeps_the_silence_timeout_that_it_started_with() {
    for (first, second, expected) in
        [(None, Some(MINUTE), Status::Running), (Some(MINUTE), None, Status::Lost)]
    {
        let (storage, clock) = (Storage::memory(), ManualClock::at(Timestamp::default()));
        let open = |limit| {
            Flow::builder(storage.clone()).resume().clock(clock.clone()).silence_limit(limit).open()
        };
        let flow = open(first).await.unwrap();
        record(&flow, json!({"op": "call-started", "callId": "c1"})).await;
        flow.shutdown().await.unwrap();
        clock.advance(DAY).await;
        assert_eq!(get_status(&open(second).await.unwrap()).await, expected);
    }
}

#[tokio::test]
async fn a_timeout_that_was_set_by_a_clock_far_ahead_restarts_when_it_is_corrected() {
    let storage = Storage::memory();
    let open = |clock| Flow::builder(storage.clone()).resume().clock(clock).open();
    let flow = open(ManualClock::at(Timestamp::default() + 30 * DAY)).await.unwrap();
    record(&flow, json!({"op": "call-started", "callId": "c1"})).await;
    flow.shutdown().await.unwrap();

    let clock = ManualClock::at(Timestamp::default());
    let flow = open(clock.clone()).await.unwrap();
    assert_eq!(get_status(&flow).await, Status::Running);
    clock.advance(61 * MINUTE).await;
    assert_eq!(get_status(&flow).await, Status::Lost);
}

#[tokio::test]
async fn the_cap_holds_for_calls_that_an_import_saw_first() {
    let world = World::with(|builder| builder.cap(Cap::per_caller(2))).await;
    let (calls, source) = (["c1", "c2", "c3", "c4"], json!({"file": "s1.jsonl", "line": 1}));
    for id in calls {
        record(&world.flow, json!({"op": "call-started", "callId": id, "source": source})).await;
    }
    let mut decisions = Vec::new();
    for id in calls {
        decisions.push(world.session("s1").admit(call(id)).await.is_ok());
    }
    assert_eq!(decisions, [true, true, false, false]);
}

#[tokio::test]
async fn calls_that_a_dead_client_queued_hold_no_slot() {
    let mut world = World::with(|builder| builder.cap(Cap::per_caller(1).queue())).await;
    world.play("pre c1").await;
    let session = world.session("s1");
    let mut queued = Box::pin(session.admit(call("q1")).into_future());
    assert!((&mut queued).now_or_never().is_none());
    world.flow.flush().await.unwrap();
    world.cut_power().await;
    world.play("post c1 foreground").await;
    world.session("s1").admit(call("c2")).within(Duration::ZERO).await.unwrap();
}

#[tokio::test]
async fn secrets_in_labels_and_reasons_are_not_stored() {
    let redactor = Redactor::default().with_secret("plum-orchard-seven");
    let world = World::with(move |builder| builder.redactor(redactor.clone())).await;
    let text = "Use plum-orchard-seven\non postgres://app:quince4242@db/x";
    let result = json!({"kind": "error", "reason": text});
    record(&world.flow, json!({"op": "call-started", "callId": "c1", "label": text})).await;
    record(&world.flow, json!({"op": "call-ended", "callId": "c1", "result": result})).await;
    let dispatch = get_first(&world).await;
    for stored in [&*dispatch.label.unwrap(), dispatch.failure_reason.unwrap().as_str()] {
        assert!(stored.starts_with("Use ") && stored.contains(" on postgres://"), "{stored}");
        assert!(!stored.contains("plum") && !stored.contains("quince"), "{stored}");
    }
}

#[tokio::test]
async fn oversized_hints_and_sources_are_not_stored_whole() {
    let directory = tempfile::tempdir().unwrap();
    let flow = Flow::builder(directory.path()).open().await.unwrap();
    let long = "x".repeat(1 << 20);
    let (hint, source) =
        (json!({"cwd": long, "leaseHolder": long}), json!({"file": long, "line": 1}));
    record(&flow, json!({"op": "call-started", "callId": "c1", "hint": hint, "source": source}))
        .await;
    assert_eq!(get_status(&flow).await, Status::Running);
    flow.shutdown().await.unwrap();
    let files = walkdir::WalkDir::new(directory.path()).into_iter().flatten();
    let contents = files.filter_map(|file| std::fs::read(file.path()).ok());
    let stored_count = contents.flatten().filter(|byte| *byte == b'x').count();
    assert!(stored_count < 40_000, "{stored_count} bytes of the input are stored");
}
