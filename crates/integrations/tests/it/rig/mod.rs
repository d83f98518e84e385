//! The rig adapter, under rig's own agent loop and mock model.
#![allow(clippy::unwrap_used)]

mod hook;
mod subagents;

use std::{sync::Arc, time::Duration};

use flowledger::{Builder, Dispatch, Filter, Flow, Storage};
use flowledger_integrations::rig::Adapter;
use rig_agent::{
    Agent, AgentBuilder, AgentHook, HookContext,
    agent::{CompletionCallAction, CompletionCallEvent},
    test_utils::{MockCompletionModel, MockTurn},
};
use serde_json::json;
use tokio::sync::Notify;

async fn open(configure: impl FnOnce(Builder) -> Builder) -> (Flow, Adapter) {
    let flow = configure(Flow::builder(Storage::memory())).open().await.unwrap();
    let ledger = Adapter::new(flow.session("lead").unwrap());
    (flow, ledger)
}

/// A model that takes `turns`, and then replies `done`.
fn model(turns: impl IntoIterator<Item = MockTurn>) -> MockCompletionModel {
    MockCompletionModel::from_turns(turns.into_iter().chain([MockTurn::text("done")]))
}

fn agent(name: &str, model: MockCompletionModel) -> AgentBuilder {
    AgentBuilder::new(model).name(name).default_max_turns(10)
}

fn ask(call: &str, tool: &str) -> MockTurn {
    MockTurn::tool_call(call, tool, json!({ "description": "a label", "prompt": "a secret" }))
}

fn join() -> MockTurn {
    MockTurn::tool_call("j", "join_subagents", json!({}))
}

/// All that `model` was last sent, tool results included.
fn heard(model: &MockCompletionModel) -> String {
    format!("{:?}", model.requests().last().unwrap())
}

async fn soon<T>(future: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(30), future).await.expect("it hangs")
}

async fn dispatches(flow: &Flow) -> Vec<Dispatch> {
    flow.dispatches(Filter::all()).await.unwrap()
}

/// Each dispatch as `CALLER>ROLE STATUS`. A child is named by its role.
async fn summary(flow: &Flow) -> String {
    let all = dispatches(flow).await;
    let one = |dispatch: &Dispatch| {
        let parent = all.iter().find(|it| it.child_id.as_ref() == Some(&dispatch.session));
        let caller = parent.map_or(dispatch.session.as_str(), |parent| parent.role.as_str());
        format!("{caller}>{} {}", dispatch.role, dispatch.status)
    };
    all.iter().map(one).collect::<Vec<_>>().join("; ")
}

/// Holds an agent before its model call.
#[derive(Clone, Default)]
struct Gate {
    reached: Arc<Notify>,
    opened: Arc<Notify>,
}

impl Gate {
    fn agent(&self, name: &str) -> Agent {
        agent(name, model([MockTurn::text("the late reply")])).add_hook(self.clone()).build()
    }
}

impl AgentHook for Gate {
    async fn on_completion_call(
        &self,
        _: &HookContext,
        _: CompletionCallEvent<'_>,
    ) -> CompletionCallAction {
        self.reached.notify_one();
        self.opened.notified().await;
        CompletionCallAction::Continue
    }
}
