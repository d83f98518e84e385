//! The endings, failure reasons and usage that the logs of Codex and dsh give a dispatch.

use flowledger::{Dispatch, Filter, import::Importer};
use serde_json::{Value, json};

use super::{Logs, jsonl};
use crate::dialect::{codex, dsh, with};

/// Imports both logs. Also checks that reading them again changes nothing.
async fn import_dispatches(caller_rows: &[Value], child_rows: &[Value]) -> Vec<Dispatch> {
    let mut logs = Logs::new().await;
    logs.write("caller.jsonl", jsonl(caller_rows));
    logs.write("child.jsonl", jsonl(child_rows));
    logs.import().await;
    assert_eq!(logs.problems, [""; 0]);
    let mut dispatches = logs.flow.dispatches(Filter::all()).await.unwrap();
    logs.import_with(Importer::rewind).await;
    assert_eq!(logs.flow.dispatches(Filter::all()).await.unwrap(), dispatches);
    dispatches.sort_by_key(|dispatch| dispatch.started_at);
    dispatches
}

/// The ending and the failure reason, or `open` for a dispatch that has no ending.
fn format_ending(dispatch: &Dispatch) -> String {
    let reason = dispatch.failure_reason.as_ref().map_or_default(|reason| format!(": {reason}"));
    dispatch.status.ending().map_or("open".into(), |_| format!("{}{reason}", dispatch.status))
}

/// Uncached input, cache reads, cache writes and output.
fn list_token_classes(dispatch: &Dispatch) -> [u64; 4] {
    let usage = dispatch.usage.as_ref().unwrap();
    [usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens, usage.output_tokens]
}

fn build_codex_child_header(id: &str) -> Value {
    let source = json!({"subagent": {"thread_spawn": {"parent_thread_id": "s"}}});
    codex::header(json!({"id": id, "source": source}))
}

/// The dispatch of a Codex child whose first turn goes on with `rows`.
async fn import_codex_turn(rows: &[Value]) -> Dispatch {
    let start = [build_codex_child_header("k"), codex::event("task_started", json!({}))];
    import_dispatches(&codex::build_spawn_rows(), &[&start, rows].concat()).await.remove(0)
}

fn build_token_count(totals: &Value, last: &Value) -> Value {
    let info = json!({"total_token_usage": totals, "last_token_usage": last});
    codex::event("token_count", json!({"info": info}))
}

fn build_codex_usage(request_count: u64) -> Value {
    json!({"input_tokens": 100 * request_count, "cached_input_tokens": 60 * request_count,
        "cache_write_input_tokens": 30 * request_count, "output_tokens": 5 * request_count,
        "reasoning_output_tokens": 2 * request_count, "total_tokens": 105 * request_count})
}

#[tokio::test]
async fn a_codex_childs_last_turn_ends_its_dispatch() {
    let complete = || codex::event("task_complete", json!({}));
    let abort = |reason| codex::event("turn_aborted", json!({"reason": reason}));
    let error = || codex::event("error", json!({"message": "stream closed"}));
    let failure = codex::event("task_complete", json!({"error": {"message": "quota"}}));
    let next_turn = || codex::event("task_started", json!({}));
    for (rows, expected) in [
        (vec![complete()], "ok"),
        (vec![failure], "error: quota"),
        (vec![error(), complete()], "error: stream closed"),
        (vec![error(), next_turn(), complete()], "ok"),
        (vec![abort("interrupted")], "cancelled"),
        (vec![abort("replaced")], "open"),
        (vec![complete(), next_turn()], "open"),
    ] {
        assert_eq!(format_ending(&import_codex_turn(&rows).await), expected, "{rows:?}");
    }
}

#[tokio::test]
async fn a_codex_callers_rollout_gives_failure_reasons() {
    let notification = codex::notification(&json!({"errored": "rate limit"}));
    let failed_spawn = codex::output("c", "agent thread limit reached");
    let after_spawn = |row| [codex::build_spawn_rows(), vec![row]].concat();
    for (rows, expected) in [
        (after_spawn(codex::user_message(&notification)), "error: rate limit"),
        (after_spawn(codex::final_answer("Agent errored: quota\n\nTry again.")), "error: quota"),
        (after_spawn(codex::final_answer("A reply.")), "ok"),
        (
            vec![codex::header(json!({})), codex::spawn("c"), failed_spawn],
            "error: agent thread limit reached",
        ),
    ] {
        assert_eq!(format_ending(&import_dispatches(&rows, &[]).await[0]), expected);
    }
}

#[tokio::test]
async fn each_codex_request_is_counted_once_by_class() {
    let [one, two] = [1, 2].map(build_codex_usage);
    let record = |thread, id| {
        let fields = json!({"thread_id": thread, "response_id": id, "model": "m", "usage": one});
        codex::row("token_usage_record", fields)
    };
    let context = codex::row("turn_context", json!({"model": "m"}));
    let count = build_token_count;
    for rows in [
        vec![
            record("s", "r0"),
            record("k", "r1"),
            count(&one, &one),
            record("k", "r2"),
            record("k", "r1"),
        ],
        vec![context.clone(), count(&one, &one), count(&one, &one), count(&two, &one)],
        vec![context, count(&one, &Value::Null), count(&two, &Value::Null)],
    ] {
        let dispatch = import_codex_turn(&rows).await;
        assert_eq!(list_token_classes(&dispatch), [20, 120, 60, 10], "{rows:?}");
        assert_eq!((dispatch.tokens, dispatch.model.as_deref()), (Some(210), Some("m")));
    }

    let total = json!({"total_tokens": "700"});
    let dispatch = import_codex_turn(&[count(&total, &total)]).await;
    assert_eq!((dispatch.tokens, dispatch.usage.unwrap().complete), (Some(700), false));
}

#[tokio::test]
async fn a_codex_turn_that_is_older_than_its_thread_is_not_counted() {
    let uuid = |time| format!("019a0000-{time}-7000-8000-000000000000");
    let turn = |time| codex::event("task_started", json!({"turn_id": uuid(time)}));
    let count = |request_count| build_token_count(&build_codex_usage(request_count), &Value::Null);
    let ack = codex::output("c", json!({"agent_id": uuid("2000")}));
    let caller_rows = [codex::header(json!({})), codex::spawn("c"), ack];
    let header = build_codex_child_header(&uuid("2000"));
    let copied_ending = codex::event("task_complete", json!({}));
    let child_rows = [header, turn("1000"), count(9), copied_ending, turn("3000"), count(10)];
    let dispatch = &import_dispatches(&caller_rows, &child_rows).await[0];
    assert_eq!((dispatch.tokens, &*format_ending(dispatch)), (Some(105), "open"));
}

#[tokio::test]
async fn a_rollout_that_was_copied_twice_has_used_no_more() {
    let turn = codex::event("task_complete", json!({"duration_ms": 70}));
    let header = build_codex_child_header("k");
    let update = with(header.clone(), json!({"timestamp": "2026-03-01T00:00:09Z"}));
    let rows = [header, turn.clone(), update, turn];
    let dispatches =
        import_dispatches(&codex::build_spawn_rows(), &[rows.clone(), rows].concat()).await;
    assert_eq!(dispatches[0].duration_ms, Some(140));
}

#[tokio::test]
async fn each_run_of_a_codex_child_has_its_own_ending_and_usage() {
    let at =
        |second: u32, row| with(row, json!({"timestamp": format!("2026-03-01T00:00:0{second}Z")}));
    let count =
        |total, last| build_token_count(&build_codex_usage(total), &build_codex_usage(last));
    let mut caller_rows = codex::build_spawn_rows();
    caller_rows.extend([
        at(3, codex::activity("done", "completed")),
        at(4, codex::call("f", "followup_task", &json!({"target": "look"}))),
        at(6, codex::output("f", "")),
        at(6, codex::final_answer("The first run's reply.")),
    ]);
    let child_rows = [
        build_codex_child_header("k"),
        at(1, codex::event("task_started", json!({}))),
        at(1, count(1, 1)),
        at(2, codex::event("task_complete", json!({}))),
        at(5, codex::event("task_started", json!({}))),
        at(5, count(3, 2)),
        at(7, codex::event("turn_aborted", json!({"reason": "interrupted"}))),
    ];
    let [first, second] = &import_dispatches(&caller_rows, &child_rows).await[..] else {
        panic!("expected 2 dispatches");
    };
    assert_eq!((&*format_ending(first), first.tokens), ("ok", Some(105)));
    assert_eq!((&*format_ending(second), second.tokens), ("cancelled", Some(210)));
    assert_eq!((second.resumes, &second.label), (Some(first.id), &first.label));
}

/// The dispatch of a dsh child whose first turn goes on with `rows`.
async fn import_dsh_turn(rows: &[Value]) -> Dispatch {
    let header = dsh::header(json!({"id": "k", "parentSession": "s", "origin": "subagent"}));
    let start = [header, dsh::event("turn/start", json!({}))];
    import_dispatches(&dsh::build_activation_rows(), &[&start, rows].concat())
        .await
        .into_iter()
        .find(|dispatch| dispatch.session == "s")
        .unwrap()
}

#[tokio::test]
async fn a_dsh_childs_last_turn_ends_its_dispatch_unless_work_remains() {
    let end = |kind| dsh::event("turn/end", json!({"reason": {"kind": kind}}));
    let failure = json!({"reason": {"kind": "error", "error": {"message": "disk full"}}});
    let insert = || dsh::event("agent/inbox/spliced", json!({"inserted": [{"id": "m"}]}));
    let remove = || dsh::event("agent/inbox/spliced", json!({"removedCount": 1, "inserted": []}));
    let nested_ack = dsh::result("n", 1, "started subagent k2", false);
    for (rows, expected) in [
        (vec![end("completed")], "ok"),
        (vec![dsh::event("turn/end", failure)], "error: disk full"),
        (vec![end("max-tokens")], "error: max-tokens"),
        (vec![end("refusal")], "error: refusal"),
        (vec![end("aborted")], "cancelled"),
        (vec![end("forked")], "open"),
        (vec![end("interrupted")], "open"),
        (vec![insert(), end("completed")], "open"),
        (vec![insert(), remove(), end("completed")], "ok"),
        (vec![insert(), end("aborted"), remove()], "cancelled"),
        (vec![insert(), end("completed"), dsh::event("turn/start", json!({})), remove()], "open"),
        (vec![dsh::call("n", 1), nested_ack, end("completed")], "open"),
    ] {
        assert_eq!(format_ending(&import_dsh_turn(&rows).await), expected, "{rows:?}");
    }
}

#[tokio::test]
async fn each_dsh_request_is_counted_once_by_class() {
    let request = |id| {
        let usage = json!({"inputTokens": 10, "cacheReadTokens": 60, "cacheWriteTokens": 30,
            "outputTokens": 5, "totalTokens": 105});
        let message = json!({"id": id, "source": {"kind": "model", "model": "m"}});
        dsh::event("assistant/message", json!({"message": message, "usage": usage}))
    };
    let dispatch = import_dsh_turn(&[request("m1"), request("m2"), request("m1")]).await;
    assert_eq!(list_token_classes(&dispatch), [20, 120, 60, 10]);
    assert_eq!((dispatch.tokens, dispatch.model.as_deref()), (Some(210), Some("m")));
}

#[tokio::test]
async fn a_dsh_failure_reason_is_never_the_childs_reply() {
    let diagnostic = "Subagent failure (code: QUOTA)";
    let after_activation = |texts: &[&str]| {
        [dsh::build_activation_rows(), vec![dsh::settlement("m", "error", texts)]].concat()
    };
    let text = "Error: subagent run failed\nPartial output before the run ended:\nA reply.";
    for (rows, expected) in [
        (
            after_activation(&["It left no closing message.", diagnostic]),
            "error: Subagent failure (code: QUOTA)",
        ),
        (after_activation(&["Its closing message:", diagnostic]), "error"),
        (
            vec![dsh::header(json!({})), dsh::call("c", 1), dsh::result("c", 1, text, true)],
            "error: subagent run failed",
        ),
    ] {
        assert_eq!(format_ending(&import_dispatches(&rows, &[]).await[0]), expected);
    }
}
