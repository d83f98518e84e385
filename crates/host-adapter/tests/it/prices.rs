//! Costs that queries compute from the bundled price list.

use flowledger::{Answer, Filter, Flow, ManualClock, Signal, Storage, Timestamp};
use serde_json::{Value, json};

/// 2026-03-01T00:00:00Z
const MARCH_MS: i64 = 1_772_323_200_000;
/// 2026-04-01T00:00:00Z
const APRIL_MS: i64 = 1_775_001_600_000;

/// Records one dispatch that made `requests`.
async fn record_requests(now_ms: i64, requests: Value) -> Flow {
    let clock = ManualClock::at(Timestamp::from_millis(now_ms));
    let flow = Flow::builder(Storage::memory()).clock(clock).open().await.unwrap();
    let answer = json!({"kind": "foreground", "usageDetail": {"models": requests}});
    let answer: Answer = serde_json::from_value(answer).unwrap();
    let session = flow.session("s").unwrap();
    session.record(Signal::call_started("c1".parse().unwrap())).await.unwrap();
    session.record(Signal::call_ended("c1".parse().unwrap(), answer)).await.unwrap();
    flow
}

async fn query_cost(now_ms: i64, requests: Value) -> Option<f64> {
    let flow = record_requests(now_ms, requests).await;
    let cost = flow.dispatches(Filter::all()).await.unwrap()[0].cost_usd;
    let session = flow.session("s").unwrap();
    assert_eq!(session.join().await.unwrap().dispatches[0].cost_usd, cost);
    cost.map(|cost| cost.as_dollars())
}

fn build_request(model: &str, input_tokens: u64) -> Value {
    json!({"model": model, "requests": 1, "inputTokens": input_tokens})
}

#[tokio::test]
async fn each_token_class_has_its_rate_and_averaging_loses_no_token() {
    let requests = json!([{"model": "claude-haiku-4-5", "requests": 7, "inputTokens": 1,
        "outputTokens": 10, "cacheReadTokens": 1000, "cacheWriteTokens": 300,
        "cacheWrite1hTokens": 100}]);
    // In microdollars: 1 × 1 + 10 × 5 + 1000 × 0.1 + 200 × 1.25 + 100 × 2.
    assert_eq!(query_cost(MARCH_MS, requests).await, Some(0.000_601));
}

#[tokio::test]
async fn the_long_context_rate_depends_on_each_request_and_on_the_date() {
    let requests =
        json!([150_000, 150_000, 300_000].map(|n| build_request("claude-sonnet-4-6", n)));
    // $3 per million, and until 13 March $6 in a request of over 200,000.
    assert_eq!(query_cost(MARCH_MS, requests.clone()).await, Some(2.7));
    assert_eq!(query_cost(APRIL_MS, requests).await, Some(1.8));
}

#[tokio::test]
async fn a_context_suffix_or_a_provider_prefix_names_the_same_model() {
    for model in ["claude-haiku-4-5[1m]", "anthropic/claude-haiku-4-5"] {
        let requests = json!([build_request(model, 1000)]);
        assert_eq!(query_cost(MARCH_MS, requests).await, Some(0.001), "{model}");
    }
}

#[tokio::test]
async fn the_hosts_own_cost_wins() {
    let mut request = build_request("claude-haiku-4-5", 1000);
    request["costUsd"] = json!(0.25);
    assert_eq!(query_cost(MARCH_MS, json!([request])).await, Some(0.25));
}

#[tokio::test]
async fn an_unknown_model_or_unclassified_tokens_have_no_price() {
    for request in [
        build_request("local-model", 1000),
        build_request("claude-unreleased", 1000),
        json!({"requests": 1, "inputTokens": 1000}),
        json!({"model": "claude-haiku-4-5", "inputTokens": 5, "unclassifiedTokens": 1000}),
    ] {
        assert_eq!(query_cost(MARCH_MS, json!([request])).await, None, "{request}");
    }
}

#[tokio::test]
async fn the_tree_sums_the_priced_part_and_marks_it_incomplete() {
    let requests = json!(["claude-haiku-4-5", "local-model"].map(|it| build_request(it, 1000)));
    assert_eq!(query_cost(MARCH_MS, requests.clone()).await, None);
    let flow = record_requests(MARCH_MS, requests).await;
    for tree in [flow.tree().await, flow.session("s").unwrap().tree().await] {
        let cost = tree.unwrap().totals().cost_usd;
        assert_eq!(json!(cost), json!({"known": 0.001, "incomplete": true}));
    }
}
