use std::assert_matches;

use flowledger::{
    Signal,
    dialect::dsh::{DispatchTools, Hooks},
    signal::LogBody,
};
use serde_json::{Value, json};

use super::{check, codex::read_findings, notices, read, told, with};

pub(crate) fn header(more: Value) -> Value {
    with(json!({"type": "session", "version": 4, "id": "s", "createdAt": 5}), more)
}

pub(crate) fn event(kind: &str, data: Value) -> Value {
    json!({"type": kind, "data": data})
}

pub(crate) fn tool_call(id: &str, step: u64, name: &str, arguments: &Value) -> Value {
    let arguments = arguments.to_string();
    event(
        "tool/call",
        json!({"turn": 1, "step": step, "callId": id, "name": name, "arguments": arguments}),
    )
}

pub(crate) fn call(id: &str, step: u64) -> Value {
    tool_call(id, step, "subagent", &json!({"description": "Look"}))
}

pub(crate) fn result(id: &str, step: u64, text: &str, is_error: bool) -> Value {
    let content = json!([{"type": "text", "text": text}]);
    let message = json!({"source": {"callId": id}, "content": content, "isError": is_error});
    event("tool/result", json!({"turn": 1, "step": step, "message": message}))
}

fn message(id: &str, source: Value, text: &str) -> Value {
    json!({"id": id, "source": source, "content": [{"type": "text", "text": text}]})
}

pub(crate) fn job_notice(id: &str, text: &str) -> Value {
    event(
        "agent/inbox/spliced",
        json!({"inserted": [message(id, json!({"kind": "tool-jobs"}), text)]}),
    )
}

fn catalog(child: &str) -> Value {
    let entry = json!({"version": 0, "childId": child, "childCreatedAt": 1, "mode": "one-shot", "label": "Look"});
    event("subagent/catalog", entry)
}

pub(crate) fn named_catalog(child: &str, name: &str) -> Value {
    let entry = json!({"version": 3, "childId": child, "childCreatedAt": 1, "mode": "continuable",
        "label": "Look", "name": name});
    event("subagent/catalog", entry)
}

pub(crate) fn activation_ack(id: &str, name: &str) -> Value {
    let mut ack = result(id, 1, &format!("started subagent {name}"), false);
    ack["data"]["meta"] = json!({"kind": "activation", "name": name});
    ack
}

/// The settlement of the child `k`, whose content has the blocks `texts`.
pub(crate) fn settlement(id: &str, stop_reason: &str, texts: &[&str]) -> Value {
    let source =
        json!({"kind": "subagent-settled", "senderSessionId": "k", "stopReason": stop_reason});
    let content = Vec::from_iter(texts.iter().map(|text| json!({"type": "text", "text": text})));
    event("user/message", json!({"id": id, "source": source, "content": content}))
}

/// A log in which call `c` has started the child `k` under the name `scout`.
pub(crate) fn build_activation_rows() -> Vec<Value> {
    vec![header(json!({})), call("c", 1), named_catalog("k", "scout"), activation_ack("c", "scout")]
}

/// What `rows` say when they follow those of [`build_activation_rows`].
fn read_after_activation(rows: &[Value]) -> Vec<String> {
    told(&read(&[&build_activation_rows(), rows].concat())[3..])
}

const START: &str = "s: start c in=1.1 subagent/Look";

#[test]
fn only_a_whole_text_is_an_ack() {
    for (text, answer) in [
        ("started subagent k1", "Continuable child=k1"),
        ("started background subagent job subagent-1", "Background job=subagent-1"),
        ("started subagent k1 as asked", "Foreground"),
        ("I started subagent k1", "Foreground"),
    ] {
        let rows = [header(json!({})), call("c", 1), result("c", 1, text, false)];
        check(&rows, &[START, &format!("s: end c in=1.1 {answer}")]);
    }
}

#[test]
fn a_failure_keeps_its_cause() {
    for (text, code, kind) in [
        ("Error: subagent run was cancelled", None, "Cancelled"),
        ("Error: subagent run failed\nsubagent run was cancelled", None, "Error"),
        ("Error: the user rejected tool \"subagent\"", None, "Denied"),
        ("Error: approval for tool \"subagent\" was cancelled", None, "Cancelled"),
        ("Error: tool \"subagent\" requires approval (not yet supported)", None, "Denied"),
        ("Error: tool \"subagent\" threw", None, "Error"),
        ("Error: stopped", Some("ABORTED"), "Cancelled"),
        ("Error: no outcome was recorded", Some("TOOL_OUTCOME_UNKNOWN"), "Unknown"),
    ] {
        let mut failed = result("c", 1, text, true);
        failed["data"]["error"] = json!(code.map(|code| json!({"code": code})));
        check(
            &[header(json!({})), call("c", 1), failed],
            &[START, &format!("s: end c in=1.1 {kind}")],
        );
    }
}

#[test]
fn a_call_id_that_recurs_names_another_call() {
    let rows = [
        header(json!({})),
        call("c", 1),
        tool_call("c", 2, "bash", &json!({})),
        result("c", 2, "ok", false),
        call("c", 3),
        result("c", 3, "ok", false),
    ];
    check(&rows, &[START, "s: start c in=1.3 subagent/Look", "s: end c in=1.3 Foreground"]);
}

#[test]
fn a_settlement_is_classified_by_its_first_words() {
    for (words, status) in [
        ("finished and will do no further work.", "Completed"),
        ("finished. It cannot receive follow-up messages.", "Completed"),
        ("was stopped before it finished.", "Killed"),
        ("failed before it finished.", "Failed"),
        ("ran out of room before it finished and stopped.", "Failed"),
        ("declined the task.", "Failed"),
        ("ended abnormally before it finished.", "Failed"),
        ("dozed off.", "Other(\"dozed\")"),
    ] {
        let summary = format!("Background subagent k1 {words}");
        let source = |kind| json!({"kind": kind, "senderSessionId": "k1", "summary": summary});
        let said = read(&[
            header(json!({})),
            call("c", 1),
            event("user/message", message("m0", source("subagent-report"), &summary)),
            event(
                "agent/inbox/spliced",
                json!({"inserted": [message("m1", source("subagent-settled"), "")]}),
            ),
        ]);
        assert_eq!(told(&said), [START, &format!("s: child k1 {status}")]);
        assert_eq!(notices(&said), ["m1"]);
    }
}

#[test]
fn a_job_ends_by_its_notice_or_its_output_and_by_nothing_else() {
    let acked = [
        header(json!({})),
        call("c", 1),
        result("c", 1, "started background subagent job j", false),
    ];
    let output = |tool, text| {
        vec![tool_call("o", 2, tool, &json!({"job_id": "j"})), result("o", 2, text, false)]
    };
    let notice = "background job j (subagent: say [status: completed]) finished [status: killed].";
    for (rows, expected) in [
        (vec![job_notice("m", notice)], Some("s: job j Killed")),
        (output("job_output", "[status: failed]\n[status: completed]"), Some("s: job j Completed")),
        (output("job_output", "[status: completed]\n[status: running]"), None),
        (output("bash", "[status: completed]"), None),
        (
            vec![job_notice("m", "background job bash-1 (bash: ls) finished [status: completed].")],
            None,
        ),
        (vec![event("user/message", message("m", json!({"kind": "user"}), notice))], None),
    ] {
        let said = read(&[&acked[..], &rows].concat());
        assert_eq!(told(&said[2..]), Vec::from_iter(expected));
        assert_eq!(notices(&said).len(), said.len() - 2);
    }
}

#[test]
fn positions_come_from_the_log_or_from_counting_its_events() {
    let packed = event("text-chunks", json!({"texts": ["a", "b", "c"], "dt": [0, 0]}));
    let said =
        read(&[header(json!({})), packed, call("c", 1), catalog("k"), result("c", 1, "", false)]);
    assert_eq!(
        (said[0].next_seq, &*told(&said)[1], said[2].next_seq),
        (Some(4), "s: event 4", Some(6))
    );

    let placed = |row, seq| with(row, json!({"seq": seq, "time": 1000 + seq}));
    let said = read(&[header(json!({})), placed(call("c", 1), 40), placed(catalog("k"), 41)]);
    assert_eq!((said[0].next_seq, said[0].at.unwrap().as_millis()), (Some(41), 1040));
    let Signal::SessionEvent { event } = &said[1].signal else { unreachable!() };
    assert_matches!((event.seq, &event.body), (Some(41), LogBody::Catalog(_)));
}

#[test]
fn a_forks_copied_history_says_nothing() {
    let child = |more| header(with(json!({"parentSession": "p", "origin": "subagent"}), more));
    let descriptor = |label| event("subagent/descriptor", json!({"label": label}));
    let marker = |inherited| event("session/end-seed", json!({"inherited": inherited}));
    let expected = ["p: announce s", "p: announce s label=Own", START];
    // The parent was a fork too, so the copy holds its marker and its descriptor.
    let history = |inherited| {
        vec![
            call("old", 1),
            marker(inherited),
            descriptor("Parent"),
            call("older", 1),
            marker(inherited),
            descriptor("Own"),
            marker(false),
            call("c", 1),
        ]
    };
    check(&[vec![child(json!({"isSeeded": true}))], history(true)].concat(), &expected);
    check(&[vec![child(json!({"seedLength": 4}))], history(false)].concat(), &expected);
    let numbered =
        (0..).zip(history(false)).map(|(seq, row)| with(row, json!({"seq": seq, "time": 1})));
    check(&[vec![child(json!({"seedLength": 4}))], numbered.collect()].concat(), &expected);
    check(&[child(json!({})), descriptor("Own"), marker(false), call("c", 1)], &expected);
}

#[test]
fn a_persons_fork_is_nobodys_child() {
    check(&[header(json!({"parentSession": "p", "delegationDepth": 0}))], &[]);
}

#[test]
fn code_can_start_a_subagent() {
    for kind in ["tool/code-dispatch", "tool/ptc-dispatch"] {
        let sub = json!({"subCallId": "r:code:1", "name": "subagent", "arguments": {"description": "Look"}});
        let done =
            json!({"isError": false, "content": [{"type": "text", "text": "started subagent k"}]});
        let start = "s: start r:code:1 in=1.2 subagent/Look";
        check(
            &[
                header(json!({})),
                tool_call("r", 2, "run_code", &json!({})),
                event(&format!("{kind}-start"), sub.clone()),
                event(kind, with(sub, done)),
                result("r", 2, "", false),
            ],
            &[start, start, "s: end r:code:1 in=1.2 Continuable child=k"],
        );
    }
}

#[test]
fn an_active_teammate_is_a_child() {
    let member = |id, phase| event("team/member", json!({"member": {"id": id, "phase": phase}}));
    check(
        &[header(json!({})), member("k1", "active"), member("k2", "failed")],
        &["s: announce k1"],
    );
}

fn hooks() -> Hooks {
    Hooks::new("s".parse().unwrap(), DispatchTools::default())
}

const EXECUTION: &str =
    r#"{"callId": "c", "name": "subagent", "arguments": {"description": "Look"}}"#;

#[test]
fn hooks_name_a_call_as_its_log_does() {
    let mut hooks = hooks();
    assert_eq!(hooks.session_event(&call("c", 1).to_string()), Ok(None));
    assert_eq!(told(&[hooks.pre_execute(EXECUTION).unwrap().unwrap()]), [START]);
    let entry = with(catalog("k"), json!({"seq": 7, "time": 1})).to_string();
    assert_eq!(told(&[hooks.session_event(&entry).unwrap().unwrap()]), ["s: event 7"]);
}

#[test]
fn dispatch_tools_are_configuration() {
    let hooks = Hooks::new("s".parse().unwrap(), DispatchTools::with_prefixes(["delegate"]));
    assert_eq!(hooks.pre_execute(EXECUTION), Ok(None));
    assert_eq!(hooks.result(EXECUTION, "{}"), Ok(vec![]));
    assert!(hooks.pre_execute(&EXECUTION.replace("subagent", "delegate_fast")).unwrap().is_some());
}

#[test]
fn a_typed_result_gives_its_answer() {
    let foreground = json!({"kind": "foreground", "runId": "k"});
    for (result, answer) in [
        (json!({"value": foreground}), "Foreground child=k"),
        (json!({"isError": false}), "Foreground"),
        (json!({"error": null, "value": foreground}), "Error child=k"),
        (json!({"isError": true, "value": {"kind": "background", "jobId": "j"}}), "Error"),
        (json!({"error": {"message": "no", "info": {"code": "APPROVAL_REJECTED"}}}), "Denied"),
        (json!({"value": {"kind": "background", "jobId": "j"}}), "Background job=j"),
        (json!({"value": {"kind": "continuable", "subagentId": "k"}}), "Continuable child=k"),
        (json!({"value": {"kind": "remote"}}), "Other(\"remote\")"),
        (json!({"value": {"kind": 7}}), "Other(\"unrecognised\")"),
        (json!({"value": ["background"]}), "Other(\"unrecognised\")"),
    ] {
        let said = hooks().result(EXECUTION, &result.to_string()).unwrap();
        assert_eq!(told(&said)[1], format!("s: end c {answer}"));
    }
    assert!(hooks().result(EXECUTION, "\"done\"").is_err());
}

#[test]
fn jobs_and_children_end_by_their_hooks() {
    let job = hooks()
        .job_done(r#"{"id": "j", "status": "killed", "startedAt": 200, "finishedAt": 950}"#)
        .unwrap();
    let Signal::JobDone(done) = &job.signal else { unreachable!() };
    assert_eq!(
        done.finished_at.get().unwrap().since(*done.started_at.get().unwrap()).unwrap().as_millis(),
        750
    );
    let end =
        hooks().subagent_end(r#"{"runId": "r1", "id": "k", "stopReason": "max-tokens"}"#).unwrap();
    assert_eq!(notices(std::slice::from_ref(&end)), ["r1"]);
    assert_eq!(told(&[job, end]), ["s: job j Killed", "s: child k Failed"]);
}

#[test]
fn an_ack_by_name_gets_its_child_from_the_catalog() {
    let text_ack = result("c", 1, "started subagent scout", false);
    for (ack, name) in [
        (activation_ack("c", "scout"), "scout"),
        (activation_ack("c", "agent-1/scout"), "agent-1/scout"),
        (text_ack, "scout"),
    ] {
        check(
            &[header(json!({})), call("c", 1), named_catalog("k", "scout"), ack],
            &[START, "s: event 1", &format!("s: end c in=1.1 Continuable child=k job={name}")],
        );
    }
}

#[test]
fn a_catalog_entry_after_the_ack_announces_the_child() {
    check(
        &[
            header(json!({})),
            call("c", 1),
            activation_ack("c", "scout"),
            named_catalog("k", "scout"),
            settlement("m", "completed", &[]),
        ],
        &[
            START,
            "s: end c in=1.1 Continuable job=scout",
            "s: announce k call=c",
            "s: event 2",
            "s: child k Completed",
        ],
    );
}

#[test]
fn a_result_of_an_unknown_kind_is_reported_with_the_format_version() {
    let mut ack = result("c", 1, "queued", false);
    ack["data"]["meta"] = json!({"kind": "remote"});
    let found = read_findings(&[header(json!({})), call("c", 1), ack]);
    assert_eq!(told(&found.observations), [START, "s: end c in=1.1 Other(\"remote\")"]);
    assert_eq!(found.unknown_shapes[0].version.as_deref(), Some("4"));
}

#[test]
fn a_stop_reason_classifies_a_settlement() {
    for (stop_reason, status) in [
        ("completed", "Completed"),
        ("aborted", "Killed"),
        ("error", "Failed"),
        ("max-tokens", "Failed"),
        ("refusal", "Failed"),
        ("paused", "Other(\"paused\")"),
    ] {
        let observations =
            read(&[build_activation_rows(), vec![settlement("m", stop_reason, &[])]].concat());
        assert_eq!(told(&observations[3..]), [format!("s: child k {status}")]);
        assert_ne!(notices(&observations), ["m"], "release 0.1.0 recorded that id as seen");
    }
}

#[test]
fn a_message_is_a_dispatch_only_if_it_reaches_an_ended_child() {
    let restart = ["s: start f in=1.2 /", "s: end f in=1.2 Continuable child=k job=scout"];
    for (tool, arguments, has_ended, is_error, is_dispatch) in [
        ("send_message", json!({"subagent_id": "k"}), true, false, true),
        ("send_message", json!({"agent_id": "k"}), true, false, true),
        ("send_message", json!({"to": "scout"}), true, false, true),
        ("followup_task", json!({"target": "scout"}), true, false, true),
        ("followup_task", json!({"name": "scout"}), true, false, true),
        ("send_message", json!({"to": "scout"}), false, false, false),
        ("send_message", json!({"to": "scout"}), true, true, false),
        ("send_message", json!({"to": "lead"}), true, false, false),
    ] {
        let mut rows = Vec::from_iter(has_ended.then(|| settlement("m", "completed", &[])));
        rows.extend([tool_call("f", 2, tool, &arguments), result("f", 2, "", is_error)]);
        let expected = if is_dispatch { &restart[..] } else { &[] };
        assert_eq!(
            read_after_activation(&rows)[usize::from(has_ended)..],
            *expected,
            "{arguments}"
        );
    }
}

#[test]
fn only_a_new_settlement_ends_a_restarted_child() {
    let [first, second] = [settlement("m1", "completed", &[]), settlement("m2", "error", &[])];
    let rows = [
        first.clone(),
        tool_call("f", 2, "send_message", &json!({"to": "scout"})),
        second.clone(),
        result("f", 2, "", false),
        first,
        second,
    ];
    assert_eq!(read_after_activation(&rows)[3..], ["s: child k Failed"]);
}

#[test]
fn a_call_that_is_unanswered_at_the_next_turn_has_an_unknown_outcome() {
    let turn = || event("turn/start", json!({}));
    check(&[header(json!({})), call("c", 1), turn(), turn()], &[START, "s: end c in=1.1 Unknown"]);
}

#[test]
fn a_session_has_its_latest_title() {
    let title = |text| event("session/title", json!({"title": text}));
    let prompt = event("session/title", json!({"title": "Please", "source": {"kind": "fallback"}}));
    let found = read_findings(&[header(json!({})), title("Fix"), title("Fix the parser"), prompt]);
    assert_eq!(found.summaries[0].title.as_ref().unwrap().text(), "Fix the parser");
}

#[test]
fn a_hooks_activation_gets_its_child_from_the_catalog() {
    let mut hooks = hooks();
    hooks.session_event(&named_catalog("k", "scout").to_string()).unwrap();
    let result = r#"{"value": {"kind": "activation", "name": "scout", "key\ud83d": 1}}"#;
    let observations = hooks.result(EXECUTION, result).unwrap();
    assert_eq!(told(&observations)[1], "s: end c Continuable child=k job=scout");
}
