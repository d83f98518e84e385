//! What only several logs together can say.

use flowledger::{Filter, import::Importer};
use serde_json::{Value, json};

use super::{Logs, jsonl};
use crate::dialect::{claude_code, codex, dsh, with};

fn launched(call: &str, child: &str) -> [Value; 2] {
    let ack = json!({"status": "async_launched", "agentId": child});
    [claude_code::call(call, "Agent"), claude_code::result(call, "", false, ack)]
}

fn notified(child: &str, call: &str, status: &str) -> Value {
    claude_code::queued(&claude_code::notification(child, call, status, ""))
}

#[tokio::test]
async fn metadata_links_a_child_that_still_runs_to_its_real_caller() {
    let mut logs = Logs::new().await;
    let nested = |call| with(claude_code::call(call, "Agent"), json!({"agentId": "a1"}));
    logs.write("s.jsonl", jsonl(&[claude_code::call("c1", "Agent")]));
    logs.write("s/subagents/agent-a1.jsonl", jsonl(&[nested("c2"), nested("c3")]));
    for (child, meta) in [
        ("a1", json!({"toolUseId": "c1"})),
        ("a2", json!({"toolUseId": "c2"})),
        ("a3", json!({"toolUseId": "c3", "parentAgentId": "a1"})),
        ("a4", json!({"agentType": "Explore"})),
    ] {
        logs.write(&format!("s/subagents/agent-{child}.meta.json"), meta.to_string());
    }
    logs.check(&["a1/c2 running a2", "a1/c3 running a3", "s/c1 running a1"]).await;
}

#[tokio::test]
async fn the_root_can_be_told_of_a_grandchilds_ending() {
    let mut logs = Logs::new().await;
    let nested = launched("c2", "a2").map(|row| with(row, json!({"agentId": "a1"})));
    logs.write("s.jsonl", jsonl(&[notified("a2", "c2", "failed")]));
    logs.write("s/subagents/agent-a1.jsonl", jsonl(&nested));
    logs.write(
        "t.jsonl",
        jsonl(&[with(notified("a2", "c2", "killed"), json!({"sessionId": "t"}))]),
    );
    logs.check(&["a1/c2 error a2"]).await;
}

#[tokio::test]
async fn a_notification_seen_before_its_call_counts_once_the_call_is_known() {
    let mut logs = Logs::new().await;
    let notice = notified("a1", "c1", "completed");
    logs.write("tail.jsonl", jsonl(std::slice::from_ref(&notice)));
    logs.check(&[]).await;
    logs.write("s.jsonl", jsonl(&launched("c1", "a1")) + &jsonl(&[notice]));
    logs.check(&["s/c1 ok a1"]).await;
}

#[tokio::test]
async fn a_resumed_transcript_repeats_no_call_but_a_reused_id_is_a_new_one() {
    let mut logs = Logs::new().await;
    logs.write("s.jsonl", jsonl(&launched("c1", "a1")));
    logs.import().await;
    let resumed = [launched("c1", "a1"), launched("c2", "a2")].concat();
    let resumed: Vec<_> =
        resumed.into_iter().map(|row| with(row, json!({"sessionId": "t"}))).collect();
    logs.write("t.jsonl", jsonl(&resumed));
    let later = json!({"sessionId": "u", "timestamp": "2026-04-01T00:00:00Z"});
    logs.write("u.jsonl", jsonl(&[with(claude_code::call("c1", "Agent"), later)]));
    logs.check(&["s/c1 running a1", "t/c2 running a2", "u/c1 running -"]).await;
}

#[tokio::test]
async fn a_forked_rollout_repeats_no_turn_of_its_parent_whichever_comes_first() {
    let mut logs = Logs::new().await;
    let turn = |id| codex::row("turn_context", json!({"turn_id": id}));
    let history =
        [codex::header(json!({})), turn("t1"), codex::spawn("c1"), codex::output("c1", "no")];
    let fork = [codex::header(json!({"id": "f", "forked_from_id": "s"}))];
    logs.write(
        "a.jsonl",
        jsonl(&[&fork[..], &history, &[turn("t2"), codex::spawn("c2")]].concat()),
    );
    logs.write("later/b.jsonl", jsonl(&history));
    logs.check(&["f/c2 running -", "s/c1 error -"]).await;
}

#[tokio::test]
async fn a_rollout_is_linked_by_its_path() {
    let mut logs = Logs::new().await;
    let source = json!({"subagent": {"thread_spawn": {"parent_thread_id": "s", "agent_path": "/root/look"}}});
    logs.write("a.jsonl", jsonl(&[codex::header(json!({"id": "k", "source": source}))]));
    let ack = codex::output("c", json!({"task_name": "/root/look"}));
    logs.write("b.jsonl", jsonl(&[codex::header(json!({})), codex::spawn("c"), ack]));
    logs.check(&["s/c running k"]).await;
}

fn child(id: &str) -> String {
    let header = dsh::header(json!({"id": id, "parentSession": "s", "origin": "subagent"}));
    jsonl(&[header, dsh::event("subagent/descriptor", json!({"label": "Look"}))])
}

#[tokio::test]
async fn a_label_links_only_a_child_that_has_no_twin() {
    let parent =
        jsonl(&[dsh::header(json!({})), dsh::call("c", 1), dsh::result("c", 1, "", false)]);
    let mut twins = Logs::new().await;
    for (name, log) in [("a", child("k1")), ("b", parent.clone()), ("c", child("k2"))] {
        twins.write(name, log);
    }
    twins.check(&["s/c ok -"]).await;

    for order in [[child("k1"), parent.clone()], [parent.clone(), child("k1")]] {
        let mut logs = Logs::new().await;
        logs.write("a", &order[0]);
        logs.import().await;
        logs.write("b", &order[1]);
        logs.check(&["s/c ok k1"]).await;
    }
}

async fn usage_of(parent: &str, child: &str) -> (Option<u64>, Option<u64>) {
    let mut found = Vec::new();
    for order in [[parent, child], [child, parent]] {
        let mut logs = Logs::new().await;
        for (name, log) in ["a", "b"].into_iter().zip(order) {
            logs.write(name, log);
            logs.import().await;
        }
        logs.import_with(Importer::rewind).await;
        let dispatch = logs.flow.dispatches(Filter::all()).await.unwrap().remove(0);
        found.push((dispatch.duration_ms, dispatch.tokens));
    }
    assert_eq!(found[0], found[1]);
    found[0]
}

#[tokio::test]
async fn a_childs_own_log_gives_its_dispatch_a_duration_and_tokens() {
    let parent = [dsh::header(json!({})), dsh::call("c", 1), dsh::result("c", 1, "", false)];
    let turn = |from: u64| {
        let usage = json!({"usage": {"inputTokens": 10, "cacheReadTokens": 100, "outputTokens": 5, "reasoningTokens": 3}});
        let at = |kind, time| with(dsh::event(kind, json!({})), json!({"time": time}));
        jsonl(&[
            at("turn/start", from),
            dsh::event("assistant/message", usage),
            at("turn/end", from + 40),
        ])
    };
    let turns = child("k") + &turn(1000) + &turn(9000);
    assert_eq!(usage_of(&jsonl(&parent), &turns).await, (Some(80), Some(230)));

    let parent =
        [codex::header(json!({})), codex::spawn("c"), codex::output("c", json!({"agent_id": "k"}))];
    let count = |total, last| {
        let info = json!({"total_token_usage": {"total_tokens": total}, "last_token_usage": {"total_tokens": last}});
        codex::row("event_msg", json!({"type": "token_count", "info": info}))
    };
    let source = json!({"subagent": {"thread_spawn": {"parent_thread_id": "s"}}});
    let done = codex::row("event_msg", json!({"type": "task_complete", "duration_ms": 7}));
    let rollout = [
        codex::header(json!({"id": "k", "source": source})),
        count(510, 10),
        count(510, 10),
        count(530, 20),
        done,
    ];
    assert_eq!(usage_of(&jsonl(&parent), &jsonl(&rollout)).await, (Some(7), Some(30)));

    let state = json!({"status": "completed", "metadata": {"sessionId": "k"}, "time": {"start": 1, "end": 4}});
    let task = json!({"parts": [{"tool": "task", "callID": "c", "state": state}]});
    let parent = json!({"info": {"id": "s"}, "messages": [task]}).to_string();
    let run = [
        json!({"info": {"role": "user"}}),
        json!({"info": {"role": "assistant", "tokens": {"total": 9}}}),
    ];
    let export = |messages: &[Value]| {
        json!({"info": {"id": "k", "parentID": "s"}, "messages": messages}).to_string()
    };
    assert_eq!(usage_of(&parent, &export(&run)).await, (Some(3), Some(9)));
    assert_eq!(usage_of(&parent, &export(&[run.clone(), run].concat())).await, (Some(3), Some(18)));
}

#[tokio::test]
async fn an_old_notice_does_not_end_a_later_job_with_its_id() {
    let mut logs = Logs::new().await;
    let job = |step| {
        [
            dsh::call(&format!("c{step}"), step),
            dsh::result(&format!("c{step}"), step, "started background subagent job j", false),
        ]
    };
    let notice =
        dsh::job_notice("m1", "background job j (subagent: Look) finished [status: completed].");
    logs.write("s", jsonl(&[&[dsh::header(json!({}))][..], &job(1), &[notice], &job(2)].concat()));
    logs.check(&["s/c1 ok -", "s/c2 running -"]).await;
}
