//! Calls with their answers, and jobs with their endings.

use std::assert_matches;

use flowledger::{
    Answer, EndStatus, Enforcement, Error, HostName, Mode, Observation, Refusal, Signal, Status,
    Timestamp,
    event::{LostCause, Verdict},
    signal::{CallStarted, Usage},
};
use serde_json::json;

use crate::world::{World, call, check, step};

const PROMPT: &str = "## Assignment\n**Execute as**: mason\n**Task category**: build\n\
                      **Plan Path**: plans/kiln.md\n## Task 4\nFire the QUINCE.";

fn assigned(id: &str) -> CallStarted {
    Signal::call_started(call(id)).label("glaze").prompt(PROMPT)
}

#[tokio::test]
async fn a_foreground_call_settles_once() {
    let world =
        check("pre c1; post c1 foreground k1; post c1 foreground k1; post c1 error", "c1 ok k1")
            .await;
    let counters = world.flow.counters();
    assert_eq!((counters.acks, counters.settled_at_once, counters.replayed), (1, 1, 2));
    check("pre c1; post c1 error k1", "c1 error k1").await;
    check("pre c1; pre c2; post c1 cancelled; post c2 denied", "c1 cancelled; c2 denied").await;
}

#[tokio::test]
async fn sessions_share_neither_call_ids_nor_job_ids() {
    check("pre c1; s2: pre c1; s2: post c1 foreground k2; post c1 error", "c1 error; c1 ok k2")
        .await;
    check("pre c1; post c1 background job=j1; s2: job j1 completed", "c1 running").await;
    check("pre c1; post c1 continuable k1; s2: done k1 completed", "c1 running k1").await;
}

#[tokio::test]
async fn a_message_is_part_of_a_calls_identity() {
    let world = World::new().await;
    let (lead, message) =
        (world.session("s1"), |id: &str| id.parse::<flowledger::MessageId>().unwrap());
    for id in ["m1", "m2"] {
        lead.record(Signal::call_started(call("0")).message(message(id))).await.unwrap();
    }
    lead.record(Signal::call_ended(call("0"), Answer::ok()).message(message("m2"))).await.unwrap();
    assert_eq!(world.summary().await, "0 running; 0 ok");
}

#[tokio::test]
async fn a_repeated_start_fills_blanks_and_changes_nothing_else() {
    for script in ["beat", "post c1 foreground"] {
        let world = World::new().await;
        let lead = world.session("s1");
        lead.record(Signal::call_started(call("c1")).role("potter")).await.unwrap();
        world.play(script).await;
        lead.record(assigned("c1")).await.unwrap();
        lead.record(assigned("c1").label("other")).await.unwrap();
        let [found] = &world.dispatches().await[..] else { panic!("not one dispatch") };
        assert_eq!((found.role.as_str(), found.label.as_deref()), ("potter", Some("glaze")));
        assert_eq!(
            (found.plan_id.as_deref(), found.task_id.as_deref()),
            (Some("kiln"), Some("T4"))
        );
    }
}

#[tokio::test]
async fn the_hosts_role_beats_the_headers_which_beats_the_default() {
    let world = World::new().await;
    let plain = Signal::call_started(call("c3"));
    for call in [assigned("c1").role(" @Potter"), assigned("c2"), plain] {
        world.session("s1").record(call.default_role("subagent")).await.unwrap();
    }
    let roles: Vec<_> =
        world.dispatches().await.iter().map(|found| found.role.to_string()).collect();
    assert_eq!(roles, ["Potter", "mason", "subagent"]);
}

#[tokio::test]
async fn rows_keep_the_known_format_and_no_prompt_is_stored() {
    let world = World::new().await;
    let lead = world.session("s1");
    lead.record(assigned("c1")).await.unwrap();
    world
        .play("cat 0 k1 one-shot; post c1 background job=subagent-3; job subagent-3 running")
        .await;
    let at = Timestamp::from_millis;
    let killed =
        Signal::job_done("subagent-3".parse().unwrap(), EndStatus::Killed).ran(at(200), at(950));
    lead.record(killed.clone()).await.unwrap();
    lead.record(killed).await.unwrap();

    let with_identity = |mut row: serde_json::Value| {
        let identity = json!({"agent": "s1", "role": "mason", "planId": "kiln", "taskId": "T4"});
        row.as_object_mut().unwrap().extend(identity.as_object().unwrap().clone());
        row
    };
    let expected = [
        json!({"kind": "dispatch", "taskCategory": "build", "verdict": "ok", "hard": false}),
        json!({"kind": "subagent-link", "childId": "k1", "label": "glaze", "taskRef": "subagent-3"}),
        json!({"kind": "settle", "outcome": "denied", "durationMs": 750, "childId": "k1", "taskRef": "subagent-3"}),
    ];
    assert_eq!(world.rows().await, expected.map(with_identity));
    assert_eq!(world.dispatches().await[0].host_status.as_deref(), Some("running"));
    let journal = world.storage().root().join("workflows/default/journal");
    let stored = journal.read(&journal.list().unwrap()[0]).unwrap().unwrap();
    assert!(!String::from_utf8(stored).unwrap().contains("QUINCE"));
}

#[tokio::test]
async fn violations_advise_or_deny_as_enforcement_says() {
    let hard_header = |id| assigned(id).prompt(&format!("Enforcement: hard\n{PROMPT}"));
    let cases = [
        (Enforcement::ByHeader, [Verdict::Ok, Verdict::Advisory, Verdict::Denied]),
        (Enforcement::Hard, [Verdict::Ok, Verdict::Denied, Verdict::Denied]),
        (Enforcement::Soft, [Verdict::Ok, Verdict::Advisory, Verdict::Advisory]),
    ];
    for (enforcement, verdicts) in cases {
        let world = World::with(move |builder| builder.enforcement(enforcement)).await;
        for call in
            [hard_header("c1"), assigned("c2").violations(1), hard_header("c3").violations(1)]
        {
            world.session("s1").record(call).await.unwrap();
        }
        world.play("post c1 error; post c2 error; post c3 error").await;
        for (found, verdict) in world.dispatches().await.iter().zip(verdicts) {
            let status = if verdict == Verdict::Denied { Status::Denied } else { Status::Error };
            assert_eq!((found.verdict, found.status), (verdict, status));
        }
    }
    let world = World::new().await;
    let refused = world.session("s1").dispatch_call(hard_header("c1").violations(2)).await;
    assert_matches!(refused, Err(Error::Refused(Refusal::Vetoed)));
    assert_eq!(world.summary().await, "c1 denied");
}

#[tokio::test]
async fn a_failed_call_has_no_job_and_a_nameless_job_never_ends() {
    let world = check("pre c1; post c1 error job=j1; job j1 completed", "c1 error").await;
    assert_eq!(world.dispatches().await[0].mode, Mode::Foreground);
    check("pre c1; post c1 background; job j1 completed", "c1 running").await;
}

#[tokio::test]
async fn a_bad_optional_id_costs_only_itself() {
    let (longest, too_long) = ("k".repeat(512), "k".repeat(513));
    let script = format!(
        "pre c1; post c1 foreground {longest}; pre c2; post c2 foreground {too_long}; \
         pre c3; post c3 background job={too_long}; job {too_long} completed"
    );
    let world = check(&script, &format!("c1 ok {longest}; c2 ok; c3 ok")).await;
    assert_eq!(world.flow.counters().bad_ids, 1);
    assert_eq!(world.rows().await[5].get("taskRef"), None);
}

#[tokio::test]
async fn an_unknown_word_leaves_the_dispatch_open() {
    let world = check(
        "pre c1; post c1 pondering; pre c2; post c2 continuable k2; done k2 idle n1",
        "c1 running; c2 running k2",
    )
    .await;
    let words: Vec<_> =
        world.dispatches().await.into_iter().filter_map(|found| found.host_status).collect();
    assert_eq!(
        (words, world.flow.counters().unknown_status),
        (vec!["pondering".into(), "idle".into()], 2)
    );
    world.play("post c1 foreground; done k2 failed n1").await;
    assert_eq!(world.summary().await, "c1 ok; c2 error k2");
}

#[tokio::test]
async fn answers_announcements_and_endings_come_in_any_order() {
    check("post c1 foreground k1; pre c1", "c1 ok k1").await;
    check("child k1 call=c1; pre c1", "c1 running k1").await;
    check("pre c1; job j1 failed; post c1 background job=j1", "c1 error").await;
    let [ack, announcement, ending] =
        ["post c1 continuable", "child k1 call=c1", "done k1 completed"];
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let script = order.map(|place| [ack, announcement, ending][place]).join("; ");
        check(&format!("pre c1; {script}"), "c1 ok k1").await;
    }
}

#[tokio::test]
async fn an_early_ending_pairs_only_with_a_call_that_was_in_flight() {
    check("job j1 failed; pre c1; post c1 background job=j1", "c1 running").await;
    check("pre c1; job j1 failed; pre c2; post c2 background job=j1", "c1 running; c2 running")
        .await;
    check("pre c1; job j1 failed call=c9; post c1 background job=j1", "c1 running").await;
    let script = "pre k1; pre k2; done s2 completed; post k2 continuable s2; post k1 continuable s3; done s9 completed";
    let world = check(script, "k1 running s3; k2 ok s2").await;
    assert_eq!(world.flow.counters().unpaired, 2);
}

#[tokio::test]
async fn a_reused_job_id_goes_to_the_newer_dispatch() {
    let reuse = "pre c1; post c1 background job=j1; pre c2; post c2 background job=j1";
    let world = check(&format!("{reuse}; job j1 completed; job j1 failed"), "c1 lost; c2 ok").await;
    assert_eq!(world.dispatches().await[0].lost_cause, Some(LostCause::JobIdReused));
    check(&format!("{reuse}; job j1 failed call=c1"), "c1 error; c2 running").await;
}

#[tokio::test]
async fn an_ending_for_a_lost_job_waits_for_a_newer_calls_answer() {
    let contested = "pre c1; post c1 background job=j1; restart; pre c2; job j1 completed";
    check(contested, "c1 lost; c2 running").await;
    check(&format!("{contested}; post c2 background job=j1"), "c1 lost; c2 ok").await;
    check(&format!("{contested}; post c2 background job=j2"), "c1 ok; c2 running").await;
    check(&format!("{contested}; post c2 error"), "c1 ok; c2 error").await;
    check(&format!("{contested}; restart"), "c1 ok; c2 lost").await;
}

#[tokio::test]
async fn later_evidence_replaces_lost() {
    let world = check("pre c1; restart; post c1 foreground k1", "c1 ok k1").await;
    assert!(world.dispatches().await[0].late);
    check("pre c1; post c1 unknown; post c1 unknown", "c1 lost").await;
    check("pre c1; post c1 continuable k1; done k1 vanished; done k1 failed", "c1 error k1").await;
    check("pre c1; restart; post c1 background job=j1", "c1 running").await;
    check("pre c1; job j1 failed n1; restart; post c1 background job=j1", "c1 error").await;
    check(
        "pre c1; post c1 background job=j1; restart; pre c1; post c1 background job=j1",
        "c1 lost",
    )
    .await;
}

#[tokio::test]
async fn a_resumed_child_is_settled_only_by_a_new_notice() {
    let resumed = "pre c1; post c1 continuable k1; done k1 completed n1; done k1 failed n2; pre c2";
    let replayed =
        format!("{resumed}; done k1 completed n1; post c2 continuable k1; done k1 failed n2");
    check(&replayed, "c1 ok k1; c2 running k1").await;
    check(&format!("{replayed}; done k1 killed n3"), "c1 ok k1; c2 cancelled k1").await;
}

#[tokio::test]
async fn a_follow_up_joins_a_running_childs_run() {
    check(
        "pre c1; post c1 continuable k1; pre c2; post c2 continuable k1; done k1 completed",
        "c1 ok k1; c2 ok k1",
    )
    .await;
}

#[tokio::test]
async fn a_result_goes_to_the_session_that_asked_for_it() {
    let script = "mid: pre c1; mid: post c1 continuable x; mid: done x completed n1; \
                  root: pre c2; root: post c2 continuable x; root: done x failed n2";
    check(script, "c1 ok x; c2 error x").await;
}

#[tokio::test]
async fn an_ending_delivered_three_times_settles_once() {
    let mut world = check("pre c1; post c1 continuable k1", "c1 running k1").await;
    let ended = |duration_ms| {
        let usage = Usage { duration_ms: Some(duration_ms), tokens: None };
        Signal::child_done("k1".parse().unwrap(), EndStatus::Completed).usage(usage)
    };
    world.session("s1").record(ended(10)).await.unwrap();
    world.reopen().await;
    for duration_ms in [20, 30] {
        world.session("s1").record(ended(duration_ms)).await.unwrap();
    }
    assert_eq!(
        (world.dispatches().await[0].duration_ms, world.flow.counters().repeats),
        (Some(10), 2)
    );
}

#[tokio::test]
async fn a_session_is_not_its_own_child() {
    let world = check("pre c1; child s1 call=c1; post c1 continuable s1", "c1 running").await;
    assert_eq!(world.flow.counters().unusable_child, 2);
}

#[tokio::test]
async fn an_ack_with_no_call_id_is_never_guessed() {
    check(
        "s2: pre c0; pre c1; post - continuable k1; post - continuable k1",
        "c0 running; c1 running k1",
    )
    .await;
    check("pre c1 one; pre c2 two; post - continuable k2 label=two", "c1 running; c2 running k2")
        .await;

    let world = World::new().await;
    world.play("pre c1 one; pre c2 two; post - continuable k1; post - continuable k1; done k1 completed").await;
    let found = world.dispatches().await;
    let statuses: Vec<_> = found.iter().map(|found| found.status).collect();
    assert_eq!(statuses, [Status::Running, Status::Running, Status::Ok]);
    assert_eq!(
        (found[2].role.as_str(), found[2].label.as_deref()),
        ("subagent", Some("host subagent"))
    );
    assert_eq!((world.flow.counters().generic_label, world.flow.counters().replayed), (1, 1));
}

#[tokio::test]
async fn opening_loses_only_this_hosts_dispatches() {
    let mut world = World::new().await;
    world.play("pre c1; pre c2; post c2 background job=j1").await;
    let elsewhere = Observation { host: Some(HostName::from_static("other")), ..step("pre c3") };
    world.flow.record(elsewhere).await.unwrap();
    world.reopen().await;
    assert_eq!(world.summary().await, "c1 running; c2 running; c3 running");
    world.flow.shutdown().await.unwrap();
    world.flow = world.builder().open().await.unwrap();
    assert_eq!(world.summary().await, "c1 lost; c2 lost; c3 running");
}
