//! Calls of the agent tools through `flowledger mcp`: a large ledger against a small one.
//!
//! The large one has a million rows, about 500 dispatches of the caller's among them, and 1,000
//! cards. The small one has 2,000 rows and 10 cards.

use std::{path::Path, time::Instant};

use anyhow::{Result, ensure};
use flowledger::{
    Flow,
    board::{Action, Actor, Request, RequestId, TaskInput},
};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::{
    Comparison, Unit, compare,
    latency::micros_since,
    median_of,
    process::Process,
    scratch,
    workload::{Call, Load},
};

const CALLS: usize = 31;

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Serve,
    Nobody,
}

pub(super) fn list() -> Result<Comparison> {
    large_against_small(Owner::Serve, "task_board_list", json!({"limit": 10}))
}

pub(super) fn create() -> Result<Comparison> {
    large_against_small(Owner::Serve, "task_board_create", json!({"title": "Review the parser"}))
}

pub(super) fn join() -> Result<Comparison> {
    large_against_small(Owner::Serve, "join_subagents", json!({}))
}

pub(super) fn get_alone() -> Result<Comparison> {
    large_against_small(Owner::Nobody, "task_board_get", json!({"taskId": "card-1"}))
}

pub(super) fn join_alone() -> Result<Comparison> {
    large_against_small(Owner::Nobody, "join_subagents", json!({}))
}

fn large_against_small(owner: Owner, tool: &str, input: Value) -> Result<Comparison> {
    let (binary, runtime) = (crate::flowledger("release")?, Runtime::new()?);
    let call = json!({"name": tool, "arguments": input});
    let side = |rows, cards| {
        let dir = scratch()?;
        runtime.block_on(fill(dir.path(), rows, cards))?;
        let start = |words: &[&str]| Process::start(&binary, dir.path(), words);
        let mut serve = (owner == Owner::Serve).then(|| start(&["serve"])).transpose()?;
        serve.as_mut().map(Process::line).transpose()?;
        let mut mcp = start(&["mcp", "--session", Call::of(0, 0)?.session.as_str()])?;
        let client = json!({"name": "bench", "version": "1"});
        let greeting =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
        mcp.ask(&request(0, "initialize", &greeting))?;
        let (call, mut id) = (&call, 0);
        anyhow::Ok(move || {
            let _alive = (&dir, &serve);
            median_of(CALLS, || {
                id += 1;
                let began = Instant::now();
                let answer = mcp.ask(&request(id, "tools/call", call))?;
                let took = micros_since(began);
                ensure!(answer.contains(r#""isError":false"#), "{answer}");
                Ok(took)
            })
        })
    };
    compare(Unit::Cost("us"), side(1_000_000, 1_000)?, side(2_000, 10)?)
}

pub(super) async fn fill(dir: &Path, rows: u64, cards: usize) -> Result<()> {
    let flow = Flow::builder(dir).open().await?;
    let board = flow.board().await?;
    for number in 0..cards {
        let card = TaskInput::new("Review the parser", "Look at its error paths.");
        let create = Action::create(format!("card-{number}").parse()?, card);
        board.act(Request::new(Actor::Person, RequestId::unique(), create)).await?;
    }
    Load::of_rows(rows).run(flow).await.map(drop)
}

fn request(id: usize, method: &str, params: &Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
}
