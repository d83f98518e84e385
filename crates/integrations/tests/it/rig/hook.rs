use flowledger::{Cap, board::BoardOptions};
use flowledger_integrations::rig::Caller;
use rig_agent::{
    agent::{DispatchAction, DispatchEvent},
    test_utils::MockStreamEvent,
    tool::ToolContext,
};

use super::*;

/// Answers every tool call with one action.
struct Later(DispatchAction);

impl AgentHook for Later {
    async fn on_dispatch(&self, _: &HookContext, event: DispatchEvent<'_>) -> DispatchAction {
        event.tool_name().map_or(DispatchAction::Proceed, |_| self.0.clone())
    }
}

#[tokio::test]
async fn a_tracked_tool_is_recorded_with_the_providers_call_id_and_others_are_not() {
    let (flow, ledger) = open(|builder| builder).await;
    let tool = |name, turns| agent(name, model(turns)).build().into_tool().unwrap();
    let lead = agent("lead", model([ask("c1", "plain"), ask("c1", "plain"), ask("c2", "other")]))
        .add_hook(ledger.track("plain").hook())
        .dynamic_tool(tool("plain", vec![MockTurn::error("overloaded")]))
        .dynamic_tool(tool("other", vec![]))
        .build();
    soon(lead.prompt("go")).await.unwrap();

    assert_eq!(summary(&flow).await, "lead>plain error; lead>plain ok");
    let all = dispatches(&flow).await;
    assert!(all.iter().all(|it| it.call_id == "c1" && it.label.as_deref() == Some("a label")));
    assert!(!format!("{all:?}").contains("secret"));
}

#[tokio::test]
async fn ids_that_repeat_after_a_restart_make_new_dispatches() {
    let (flow, _) = open(|builder| builder).await;
    for _ in 0..2 {
        let ledger = Adapter::new(flow.session("lead").unwrap());
        let lead = agent("lead", model([ask("c1", "kid")])).add_hook(ledger.hook());
        let lead = lead.dynamic_tool(ledger.subagent(agent("kid", model([])).build())).build();
        soon(lead.prompt("go")).await.unwrap();
    }
    assert_eq!(summary(&flow).await, "lead>kid ok; lead>kid ok");
}

#[tokio::test]
async fn a_later_hooks_denial_is_recorded_and_frees_the_slot() {
    for (action, tool, expected) in [
        (DispatchAction::skip("no"), "kid", "lead>kid denied; lead>kid denied"),
        (DispatchAction::skip("no"), "plain", "lead>plain denied; lead>plain denied"),
        (DispatchAction::stop("no"), "kid", "lead>kid denied"),
        (DispatchAction::stop("no"), "start_kid", "lead>kid denied"),
        (DispatchAction::stop("no"), "plain", "lead>plain lost"),
    ] {
        let (flow, ledger) = open(|builder| builder.cap(Cap::per_caller(1))).await;
        let (ledger, child) = (ledger.track("plain"), model([]));
        let lead = agent("lead", model([ask("c1", tool), ask("c2", tool)]))
            .add_hook(ledger.hook())
            .add_hook(Later(action))
            .dynamic_tool(ledger.subagent(agent("kid", child.clone()).build()))
            .dynamic_tool(ledger.background_subagent(agent("kid", child.clone()).build()))
            .dynamic_tool(agent("plain", child.clone()).build().into_tool().unwrap())
            .build();
        soon(lead.prompt("go")).await.ok();
        assert_eq!((summary(&flow).await.as_str(), child.request_count()), (expected, 0));
        flow.session("lead").unwrap().admit("next".parse().unwrap()).await.unwrap();
    }
}

#[tokio::test]
async fn a_dropped_run_loses_all_that_ran_inside_it() {
    let ((flow, ledger), gate) = (open(|builder| builder).await, Gate::default());
    let ledger = ledger.track("plain");
    let kid = agent("kid", model([ask("c1", "plain")]));
    let kid = kid.dynamic_tool(gate.agent("plain").into_tool().unwrap()).build();
    let lead = agent("lead", model([ask("c1", "kid")])).add_hook(ledger.hook());
    let lead = lead.dynamic_tool(ledger.subagent(kid)).build();
    tokio::select! {
        _ = lead.prompt("go").run() => panic!("the gate is shut"),
        () = soon(gate.reached.notified()) => {}
    }
    assert_eq!(summary(&flow).await, "lead>kid lost; kid>plain lost");
}

#[tokio::test]
async fn without_the_hook_or_the_ledger_no_subagent_starts() {
    for has_hook in [false, true] {
        let ((flow, ledger), child) = (open(|builder| builder).await, model([]));
        let lead = agent("lead", model([ask("c1", "kid")]));
        let lead = lead.dynamic_tool(ledger.subagent(agent("kid", child.clone()).build())).build();
        let mut run = lead.prompt("go");
        if has_hook {
            run = run.add_hook(ledger.hook());
            flow.shutdown().await.unwrap();
        }
        let said = format!("{:?}", soon(run).await.unwrap().messages());
        assert!(said.contains(if has_hook { "cannot be recorded" } else { "lacks" }), "{said}");
        assert_eq!(child.request_count(), 0);
    }
}

#[tokio::test]
async fn one_agent_serves_many_sessions_at_once() {
    let (flow, ledger) = open(|builder| builder).await;
    let gate = Gate::default();
    let lead = agent("lead", model([ask("c1", "kid"), ask("c1", "kid"), MockTurn::text("done")]));
    let lead =
        lead.add_hook(ledger.hook()).dynamic_tool(ledger.subagent(gate.agent("kid"))).build();
    let mut runs = Vec::new();
    for chat in ["a", "b"] {
        let mut context = ToolContext::new();
        context.insert(Caller(chat.parse().unwrap())).unwrap();
        runs.push(tokio::spawn(lead.prompt("go").tool_context(context).run()));
        soon(gate.reached.notified()).await;
    }
    gate.opened.notify_waiters();
    soon(futures_util::future::try_join_all(runs)).await.unwrap();
    assert_eq!(summary(&flow).await, "a>kid ok; b>kid ok");
}

#[tokio::test]
async fn a_streamed_run_is_recorded_too() {
    use futures_util::StreamExt;

    let (flow, ledger) = open(|builder| builder).await;
    let end = MockStreamEvent::final_response_with_default_usage;
    let streamed = MockCompletionModel::from_stream_turns([
        [MockStreamEvent::tool_call("c1", "kid", json!({ "prompt": "go" })), end()],
        [MockStreamEvent::text("done"), end()],
    ]);
    let lead = agent("lead", streamed).add_hook(ledger.hook());
    let lead = lead.dynamic_tool(ledger.subagent(agent("kid", model([])).build())).build();
    assert!(soon(lead.prompt("go").stream().all(async |item| item.is_ok())).await);
    assert_eq!(summary(&flow).await, "lead>kid ok");
}

#[tokio::test]
async fn the_boards_tools_tell_calls_with_one_id_apart() {
    let (flow, ledger) = open(|builder| builder.board(BoardOptions::default())).await;
    let create = |title| MockTurn::tool_call("c1", "task_board_create", json!({ "title": title }));
    let board = flow.board().await.unwrap();
    let lead = agent("lead", model([create("Lex"), create("Parse")])).add_hook(ledger.hook());
    let lead = lead.dynamic_tools(ledger.tools(board.tools())).build();
    soon(lead.prompt("go")).await.unwrap();

    let list = board.tools().into_iter().find(|tool| tool.name == "task_board_list").unwrap();
    let call =
        flowledger::board::ToolCall::new("x".parse().unwrap(), "x".parse().unwrap(), json!({}));
    let cards = list.call(call).await.to_string();
    assert!(cards.contains("Lex") && cards.contains("Parse"), "{cards}");
    assert_eq!(summary(&flow).await, "");
}
