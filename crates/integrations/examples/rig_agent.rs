//! A rig agent with a foreground and a background subagent, on scripted models.

use flowledger::{Filter, Flow, Storage};
use flowledger_integrations::rig::Adapter;
use rig_agent::{
    AgentBuilder,
    test_utils::{MockCompletionModel, MockTurn},
};
use serde_json::json;

/// Any of rig's providers goes where the scripted model is.
fn agent<const N: usize>(name: &str, turns: [MockTurn; N]) -> AgentBuilder {
    AgentBuilder::new(MockCompletionModel::from_turns(turns)).name(name).default_max_turns(8)
}

fn ask(call: &str, tool: &str, task: &str) -> MockTurn {
    MockTurn::tool_call(call, tool, json!({ "description": task, "prompt": task }))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let flow = Flow::builder(Storage::memory()).open().await?;
    let ledger = Adapter::new(flow.session("chat-42")?);

    let tester = agent("tester", [MockTurn::text("All 12 tests pass.")]).build();
    let reader = agent("reader", [MockTurn::text("The lexer is table-driven.")]).build();
    let reviewer =
        agent("reviewer", [ask("c1", "reader", "Read the lexer"), MockTurn::text("Fine.")])
            .dynamic_tool(ledger.subagent(reader))
            .build();

    let script = [
        ask("c1", "start_tester", "Run the tests"),
        ask("c2", "reviewer", "Review the parser"),
        MockTurn::tool_call("c3", "join_subagents", json!({})),
        MockTurn::text("Reviewed and tested."),
    ];
    let lead = agent("lead", script)
        .add_hook(ledger.hook())
        .dynamic_tool(ledger.subagent(reviewer))
        .dynamic_tool(ledger.background_subagent(tester))
        .dynamic_tool(ledger.join_tool())
        .build();
    println!("{}\n", lead.prompt("Check the parser").await?.output());

    for dispatch in flow.dispatches(Filter::all()).await? {
        let (role, label) = (dispatch.role.as_str(), dispatch.label.unwrap_or_default());
        println!("{:<4}{role:<10}{label:<19}called by {}", dispatch.status, dispatch.session);
    }
    Ok(flow.shutdown().await?)
}
