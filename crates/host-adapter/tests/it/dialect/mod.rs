//! Each host's records, and the signals that they give.

pub(crate) mod claude_code;
pub(crate) mod codex;
pub(crate) mod dsh;
mod opencode;
mod opencode_hooks;

use flowledger::{
    NoticeId, Observation, Signal,
    dialect::{Findings, HookEvent, LogReader, Malformed, dsh::DispatchTools},
    signal::{Answer, Optional},
};
use proptest::prelude::*;
use serde_json::{Value, json};

/// Reads a log, storing and restoring the reader between lines as an import may.
fn read(rows: &[Value]) -> Vec<Observation> {
    let mut reader = LogReader::recognise(&rows[0].to_string()).unwrap().expect("a host's log");
    let mut found = Findings::default();
    for row in rows {
        reader.read(&row.to_string(), &DispatchTools::default(), &mut found).unwrap();
        reader = serde_json::from_str(&serde_json::to_string(&reader).unwrap()).unwrap();
    }
    found.observations
}

fn hook(payload: &Value) -> HookEvent {
    HookEvent::parse(&payload.to_string()).unwrap()
}

pub(crate) fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

fn named(name: &str, id: &Optional<impl std::fmt::Display>) -> String {
    id.get().map_or_default(|id| format!(" {name}={id}"))
}

fn answer(answer: &Answer) -> String {
    format!("{:?}{}{}", answer.kind, named("child", &answer.child_id), named("job", &answer.job_id))
}

fn told(observations: &[Observation]) -> Vec<String> {
    let tell = |signal: &Signal| match signal {
        Signal::CallStarted(it) => {
            let role = if it.role.is_empty() { &it.default_role } else { &it.role };
            let label = it.label.as_ref().map_or("", |label| label.text());
            format!("start {}{} {role}/{label}", it.call_id, named("in", &it.message_id))
        }
        Signal::CallEnded(it) => {
            format!("end {}{} {}", it.call_id, named("in", &it.message_id), answer(&it.result))
        }
        Signal::UnkeyedAck(it) => format!("ack {}", answer(&it.result)),
        Signal::JobDone(it) => {
            format!("job {} {:?}{}", it.job_id, it.status, named("call", &it.call_id))
        }
        Signal::ChildDone(it) => format!("child {} {:?}", it.child_id, it.status),
        Signal::ChildAnnounced(it) => {
            let label = it.label.as_ref().map_or(Optional::Absent, |it| Optional::Given(it.text()));
            let proofs =
                [named("call", &it.call_id), named("label", &label), named("alias", &it.alias)];
            format!("announce {}{}", it.child_id, proofs.concat())
        }
        Signal::SessionEvent { event } => format!("event {}", event.seq.unwrap()),
        other => format!("{other:?}"),
    };
    observations.iter().map(|it| format!("{}: {}", it.session, tell(&it.signal))).collect()
}

#[track_caller]
fn check(rows: &[Value], expected: &[&str]) {
    assert_eq!(told(&read(rows)), expected);
}

fn notices(observations: &[Observation]) -> Vec<NoticeId> {
    let ids = observations.iter().filter_map(|it| match &it.signal {
        Signal::JobDone(done) => Some(&done.notice_id),
        Signal::ChildDone(done) => Some(&done.notice_id),
        _ => None,
    });
    ids.map(|id| id.get().expect("an ending from a log has a notice id").clone()).collect()
}

#[test]
fn other_programs_records_are_no_hosts() {
    for record in [
        json!({"display": "fix it", "sessionId": "s", "timestamp": 1}),
        json!({"type": "session", "version": 3, "id": "s", "timestamp": "2026-01-01T00:00:00Z"}),
        json!({"type": "Feature", "properties": {}}),
        json!({"info": {"title": "an API"}, "messages": []}),
    ] {
        assert_eq!(LogReader::recognise(&record.to_string()), Ok(None), "{record}");
    }
}

#[test]
fn a_bad_record_names_its_fault_and_not_its_text() {
    let cases = [
        ("[]", Malformed::NotAnObject),
        (r#"{"prompt": "secr"#, Malformed::CutShort),
        ("{secret}", Malformed::Syntax { column: 2 }),
        (r#"{"hook_event_name": "Stop"}"#, Malformed::Missing("session_id")),
    ];
    for (payload, fault) in cases {
        assert_eq!(HookEvent::parse(payload), Err(fault));
    }
}

#[test]
fn deep_nesting_is_passed_over() {
    let deep = format!("{}{}", "[".repeat(200_000), "]".repeat(200_000));
    let payload = format!(
        r#"{{"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": "Agent",
            "tool_use_id": "c", "tool_input": {{"description": "Go", "extra": {deep}}}}}"#
    );
    assert_eq!(told(&HookEvent::parse(&payload).unwrap().observations), ["s: start c /Go"]);
}

fn envelope_like_text() -> impl Strategy<Value = String> {
    let pieces = prop::sample::select(vec![
        "<task-notification>",
        "</task-notification>",
        "<task-id>",
        "</task-id>",
        "<status>",
        "</status>",
        "<result>",
        "</result>",
        "<subagent ",
        "</subagent>",
        "<task ",
        "id=\"",
        "state=\"",
        "\"",
        ">",
        "completed",
        "background job ",
        "[status: ",
        "]",
        "é",
        " ",
        "\n",
        "<subagent_notification>",
        "</subagent_notification>",
        "{",
        "}",
    ]);
    prop::collection::vec(pieces, 0..14).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_a_child_replies_only_its_own_ending_is_read(reply in envelope_like_text()) {
        let notice = claude_code::notification("a1", "c1", "failed", &reply);
        check(&[claude_code::delivered(&notice)], &["s: job a1 Failed call=c1"]);
        let envelope = format!("<task id=\"ses_a\" state=\"error\">{reply}</task>");
        check(&[opencode::synthetic("m1", &envelope)], &["ses_s: child ses_a Failed"]);
    }

    #[test]
    fn a_notification_that_a_person_wrapped_in_words_ends_nothing(
        text in envelope_like_text(),
        is_before in any::<bool>(),
    ) {
        let wrap = |notice: String| match is_before {
            true => format!("See {text}{notice}"),
            false => format!("{notice}{text} Why?"),
        };
        let notice = wrap(claude_code::notification("a1", "c1", "completed", ""));
        check(&[claude_code::queued(&notice)], &[]);
        let notice = wrap(codex::notification(&json!("shutdown")));
        check(&[codex::header(json!({})), codex::user_message(&notice)], &[]);
    }

    #[test]
    fn a_label_or_a_last_word_cannot_change_how_a_child_ended(text in envelope_like_text()) {
        let notice = codex::notification(&json!({"errored": text}));
        check(&[codex::header(json!({})), codex::user_message(&notice)], &["s: child k Failed"]);
        let notice = format!("background job j (subagent: {text}) finished [status: killed].");
        let said = read(&[dsh::header(json!({})), dsh::call("c", 1), dsh::job_notice("m", &notice)]);
        prop_assert_eq!(told(&said[1..]), ["s: job j Killed"]);
    }

    #[test]
    fn no_text_makes_a_parser_panic(text in envelope_like_text()) {
        read(&[claude_code::delivered(&text), claude_code::queued(&text)]);
        read(&[opencode::synthetic("m1", &text)]);
        read(&[dsh::header(json!({})), dsh::call("c", 1), dsh::job_notice("m", &text), dsh::result("c", 1, &text, false)]);
        read(&[codex::header(json!({})), codex::user_message(&text)]);
    }
}
