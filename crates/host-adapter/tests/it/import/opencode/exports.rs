use serde_json::{Value, json};

use super::*;

async fn write_exports(sessions: &[Session]) -> Logs {
    let logs = Logs::new().await;
    for (index, Session { info, messages }) in sessions.iter().enumerate() {
        logs.write(
            &format!("{index}.json"),
            format!("{:#}", json!({"info": info, "messages": messages})),
        );
    }
    logs
}

fn build_child(reply_fields: Value) -> Session {
    let reply = build_v1_reply("a2", 1100, reply_fields, &[]);
    Session::child("ses_a", vec![build_v1_prompt("a1", 1020, &[]), reply])
}

#[tokio::test]
async fn a_childs_error_corrects_its_callers_result() {
    let error = json!({"error": {"name": "APIError", "data": {"message": "Overloaded"}}});
    let mut logs = write_exports(&[build_lead("completed"), build_child(error)]).await;
    logs.check(&["ses_lead/c1 error ses_a"]).await;
    assert_eq!(get_reason(&logs, "c1").await.unwrap(), "Overloaded");
}

#[tokio::test]
async fn a_childs_last_reply_ends_a_background_dispatch() {
    for (fields, status) in [
        (json!({"finish": "stop"}), "ok"),
        (json!({"error": {"name": "MessageAbortedError"}}), "cancelled"),
        (json!({"error": {"name": "ProviderAuthError"}}), "error"),
        (json!({"finish": "tool-calls"}), "open"),
        (json!({"finish": "stop", "summary": true}), "open"),
    ] {
        let mut logs = write_exports(&[build_lead("running"), build_child(fields)]).await;
        logs.import().await;
        let actual = get_dispatch(&logs, "c1").await.status;
        assert_eq!(actual.ending().map_or("open".into(), |_| actual.to_string()), status);
    }
}

#[tokio::test]
async fn reasoning_is_added_to_output_only_if_it_is_separate() {
    let tokens =
        json!({"input": 100, "output": 20, "reasoning": 5, "cache": {"read": 30, "write": "4"}});
    let build_v1_child =
        |total| build_child(json!({"tokens": with(tokens.clone(), json!({"total": total}))}));
    let v2_reply = build_v2_message("a2", "assistant", 1100, json!({"tokens": tokens}));
    for (child, output_tokens) in [
        (build_v1_child(json!(159)), 25),
        (build_v1_child(json!(154)), 20),
        (build_v1_child(Value::Null), 20),
        (Session::child("ses_a", vec![v2_reply.clone(), v2_reply]), 25),
    ] {
        let mut logs = write_exports(&[build_lead("completed"), child]).await;
        logs.check(&["ses_lead/c1 ok ses_a"]).await;
        let usage = get_dispatch(&logs, "c1").await.usage.unwrap();
        assert_eq!(
            [
                usage.input_tokens,
                usage.output_tokens,
                usage.cache_read_tokens,
                usage.cache_write_tokens
            ],
            [100, output_tokens, 30, 4]
        );
    }
}

#[tokio::test]
async fn the_hosts_cost_is_used_unless_it_is_zero() {
    for (cost, expected) in [(0.25, Some(0.25)), (0.0, None)] {
        let child = build_child(with(build_final_fields(10), json!({"cost": cost})));
        let mut logs = write_exports(&[build_lead("completed"), child]).await;
        logs.import().await;
        let dispatch = get_dispatch(&logs, "c1").await;
        assert_eq!(dispatch.cost_usd.map(|cost| cost.as_dollars()), expected);
        assert_eq!(dispatch.model.as_deref(), Some("small"));
    }
}

#[tokio::test]
async fn a_call_that_resumes_a_child_has_its_own_usage() {
    let mut lead = build_lead("completed");
    let resumption = build_task("c2", "ses_a", "completed", 2000);
    lead.messages.push(build_v1_reply("m2", 1900, json!({}), &[resumption]));
    let mut child = build_child(build_final_fields(10));
    child.messages.push(build_v1_prompt("a3", 2020, &[]));
    child.messages.push(build_v1_reply("a4", 2100, build_final_fields(50), &[]));
    let mut logs = write_exports(&[lead, child]).await;
    logs.check(&["ses_lead/c1 ok ses_a", "ses_lead/c2 ok ses_a"]).await;
    let first = get_dispatch(&logs, "c1").await;
    let second = get_dispatch(&logs, "c2").await;
    assert_eq!([first.tokens, second.tokens], [Some(17), Some(57)]);
    assert_eq!(second.resumes, Some(first.id));
}

#[tokio::test]
async fn a_call_is_lost_if_its_session_went_on_without_the_answer() {
    let lead = Session::lead(vec![
        build_v1_reply("m1", 900, json!({}), &[build_running_task("c1", 1000)]),
        build_v1_reply("m2", 1900, json!({}), &[]),
    ]);
    let mut logs = write_exports(&[lead]).await;
    logs.check(&["ses_lead/c1 lost -"]).await;
    let cause = get_dispatch(&logs, "c1").await.lost_cause;
    assert_ne!(json!(cause), json!("silence"));
}

#[tokio::test]
async fn an_unknown_state_is_reported_with_the_version_and_ends_nothing() {
    let mut logs = write_exports(&[build_lead("parked")]).await;
    logs.import().await;
    assert_eq!(get_dispatch(&logs, "c1").await.status.ending(), None);
    let [problem] = &logs.problems[..] else { panic!("{:?}", logs.problems) };
    assert!(problem.contains("version 9.1.0") && problem.contains("parked"), "{problem}");
}

#[tokio::test]
async fn an_export_with_one_message_per_line_is_one_record() {
    let Session { info, messages } = build_lead("completed");
    for indentation in ["", "  "] {
        let mut logs = Logs::new().await;
        let prompt = build_v1_prompt("m0", 800, &[]);
        let lines = format!("{indentation}{prompt},\n{indentation}{}", messages[0]);
        logs.write("a.json", format!("{{\"info\": {info},\n\"messages\": [\n{lines}\n]}}\n"));
        logs.check(&["ses_lead/c1 ok ses_a"]).await;
    }
}
