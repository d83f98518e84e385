//! `flowledger mcp`
//!
//! It holds nothing between calls. Each goes to `serve` if one is running, and otherwise opens the
//! ledger for a moment, so any number of agents and commands can share a directory.

use std::{env, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use clap::Args;
use flowledger::{
    Error, Filter, Flow, Reader, SessionId, Storage,
    acceptance::GOAL_TOOL,
    board::{Board, BoardOptions, BoardReader, JOIN_TOOL, JoinInput, Tool, ToolCall},
};
use flowledger_integrations::{
    acp::{AcpHost, TICKET_VARIABLE, goal_tool},
    mcp,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::{
    Common,
    served::{Caller, Client, Refusal, Request},
    unserved::with_board,
};

/// How often a join looks at a ledger that nobody serves.
const LOOK_PERIOD: Duration = Duration::from_millis(200);
/// How long a call waits for a `serve` that is starting or stopping, or for another command.
const HANDOVER: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(20);

#[derive(Args)]
pub(crate) struct Mcp {
    /// The calling agent's session, whose subagents a join waits for
    #[arg(long, value_name = "ID", env = "FLOWLEDGER_SESSION")]
    session: Option<SessionId>,
}

/// Every tool that an agent gets.
pub(super) async fn tools(flow: &Flow, host: Option<AcpHost>) -> Result<Vec<Tool>, Error> {
    Ok([flow.board().await?.tools(), vec![flow.join_tool(), goal_tool(host)]].concat())
}

pub(super) async fn call(tools: &[Tool], name: &str, call: ToolCall) -> Result<Value, Refusal> {
    let tool = tools.iter().find(|tool| tool.name == name);
    Ok(tool.ok_or_else(|| Refusal::new("bad-request", "there is no such tool"))?.call(call).await)
}

pub(super) fn run_is_over() -> Refusal {
    Refusal::new("run-over", "the run that these tools were given to is over")
}

impl Mcp {
    pub(crate) async fn run(self, common: &Common) -> Result<()> {
        let unnamed = || SessionId::parse(&format!("mcp-{}", Uuid::new_v4().simple()));
        let has_session = self.session.is_some() || env::var(TICKET_VARIABLE).is_ok();
        let session = self.session.map_or_else(unnamed, Ok)?;
        let caller =
            env::var(TICKET_VARIABLE).map_or(Caller::Named(session.clone()), Caller::Ticket);
        let route = Arc::new(Route { storage: common.storage()?, caller, has_session });

        let blank = Flow::builder(Storage::memory()).open().await?;
        let relay = |Tool { name, description, input_schema, .. }| {
            let route = route.clone();
            Tool::new(name, description, input_schema, move |call| {
                let route = route.clone();
                async move { Ok(route.answer(name, call).await) }
            })
        };
        let relays = tools(&blank, None).await?.into_iter().map(relay).collect();
        blank.shutdown().await?;
        let served = mcp::serve(relays, session, tokio::io::stdin(), tokio::io::stdout()).await;
        served.context("cannot speak MCP on standard input and output")
    }
}

struct Route {
    storage: Storage,
    caller: Caller,
    /// False for a generated session id, under which no host records a subagent.
    has_session: bool,
}

impl Route {
    /// The tool's whole answer, its `ok` included.
    async fn answer(&self, name: &'static str, call: ToolCall) -> Value {
        let join = call.parse::<JoinInput>().ok().filter(|_| name == JOIN_TOOL);
        let deadline = Instant::now() + join.as_ref().map_or_default(JoinInput::wait);
        let mut patience = None;
        loop {
            let error = match self.deliver(name, call.clone(), join.as_ref(), deadline).await {
                Ok(answer) => return answer,
                Err(error) => error,
            };
            let code = match (error.downcast_ref::<Refusal>(), error.downcast_ref::<Error>()) {
                (Some(refusal), _) => &refusal.code,
                (_, Some(error)) => error.code(),
                _ => "unavailable",
            };
            // The ledger is changing hands. A call that is delivered twice has its effect once.
            let is_passing = matches!(code, "busy" | "not-owner" | "stopped" | "unavailable");
            if !is_passing || Instant::now() > *patience.get_or_insert(Instant::now() + HANDOVER) {
                return json!({"ok": false, "code": code, "reason": code, "message": error.to_string()});
            }
            sleep(RETRY).await;
        }
    }

    /// `deadline` ends the wait of a join.
    async fn deliver(
        &self,
        name: &'static str,
        mut call: ToolCall,
        join: Option<&JoinInput>,
        deadline: Instant,
    ) -> Result<Value> {
        if join.is_some() && !self.has_session {
            let message =
                "cannot see the caller's subagents: start `flowledger mcp` with --session";
            return Err(Refusal::new("no-session", message).into());
        }
        let serve = loop {
            let serve = Client::connect(self.storage.root().path()).await;
            if serve.is_none() && matches!(self.caller, Caller::Ticket(_)) {
                return Err(run_is_over().into());
            }
            // Holding the ledger through a wait would keep out whoever has the endings.
            match join.filter(|_| serve.is_none() && Instant::now() < deadline) {
                Some(join) if !self.is_met(join, &call).await? => sleep(LOOK_PERIOD).await,
                _ => break serve,
            }
        };
        if join.is_some() {
            let left = if serve.is_some() { deadline - Instant::now() } else { Duration::ZERO };
            call.input["waitSeconds"] = (left.as_secs_f64().ceil() as u64).into();
        }
        let Some(serve) = serve else {
            // A cancelled call must still close the ledger.
            return tokio::spawn(call_alone(self.storage.clone(), name, call)).await?;
        };
        let (name, caller) = (name.to_owned(), self.caller.clone());
        let request = Request::Tool { name, caller, call: call.call_id, input: call.input };
        serve.ask(&request, &[], drop).await
    }

    async fn is_met(&self, join: &JoinInput, call: &ToolCall) -> Result<bool> {
        let own = Reader::new(self.storage.clone())
            .dispatches(Filter::all().session(call.session.clone()))
            .await?;
        Ok(join.is_met_by(own))
    }
}

async fn call_alone(storage: Storage, name: &str, tool_call: ToolCall) -> Result<Value> {
    if BoardReader::TOOLS.contains(&name) {
        let tools = Reader::new(storage).board().await?.into_tools();
        return Ok(call(&tools, name, tool_call).await?);
    }
    if name == JOIN_TOOL {
        let flow = Flow::builder(storage).resume().briefly().open().await?;
        let answer = flow.join_tool().call(tool_call).await;
        flow.shutdown().await?;
        return Ok(answer);
    }
    if name == GOAL_TOOL {
        return Ok(goal_tool(None).call(tool_call).await);
    }
    let answer = |board: Board| async move { call(&board.tools(), name, tool_call).await };
    Ok(with_board(storage, BoardOptions::default(), answer).await??)
}
