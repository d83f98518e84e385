mod gated;
mod server;
mod wire;

use std::time::Duration;

use flowledger_integrations::judge::Wire;

/// It has no secret's shape, so only knowing it can hide it.
const KEY: &str = "quince-7-medlar";
const WIRES: [Wire; 2] = [Wire::OpenAi, Wire::Anthropic];

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(30), future).await.expect("it ends in time")
}
