use flowledger::{Cap, Mode};
use rig_agent::completion::Usage;

use super::*;

fn costing(turn: MockTurn, tokens: u64) -> MockTurn {
    let mut usage = Usage::default();
    usage.total_tokens = Some(tokens);
    turn.with_usage(usage)
}

#[tokio::test]
async fn parentage_is_carried_down_and_each_child_has_its_own_tokens() {
    let (flow, ledger) = open(|builder| builder).await;
    let grandkid = agent("grandkid", model([costing(MockTurn::text("deep"), 5)])).build();
    let kid = agent("kid", model([costing(ask("c1", "grandkid"), 7), MockTurn::error("down")]));
    // A subagent that has the hook already is given it again.
    let kid = kid.add_hook(ledger.hook()).dynamic_tool(ledger.subagent(grandkid)).build();
    let lead = agent("lead", model([ask("c1", "kid")])).add_hook(ledger.hook());
    soon(lead.dynamic_tool(ledger.subagent(kid)).build().prompt("go")).await.unwrap();

    assert_eq!(summary(&flow).await, "lead>kid error; kid>grandkid ok");
    let tokens: Vec<_> = dispatches(&flow).await.iter().map(|it| it.tokens).collect();
    assert_eq!(tokens, [Some(7), Some(5)]);
}

#[tokio::test]
async fn the_depth_limit_reaches_subagents_and_bad_input_starts_none() {
    let (flow, ledger) = open(|builder| builder.cap(Cap::none().depth(1))).await;
    let kids_model = model([ask("c1", "grandkid")]);
    let grandkid = ledger.subagent(agent("grandkid", model([])).build());
    let kid = agent("kid", kids_model.clone()).dynamic_tool(grandkid).build();
    let leads_model = model([MockTurn::tool_call("c0", "kid", json!({})), ask("c1", "kid")]);
    let lead = agent("lead", leads_model.clone()).add_hook(ledger.hook());
    soon(lead.dynamic_tool(ledger.subagent(kid)).build().prompt("go")).await.unwrap();

    assert_eq!(summary(&flow).await, "lead>kid error; lead>kid ok");
    assert!(heard(&leads_model).contains("missing field `prompt`"));
    assert!(heard(&kids_model).contains("nested only 1 deep"));
}

#[tokio::test]
async fn a_background_child_holds_its_slot_outlives_the_run_and_replies_to_the_join() {
    let (flow, ledger) = open(|builder| builder.cap(Cap::per_caller(1))).await;
    let gate = Gate::default();
    let leads_model =
        model([ask("c1", "start_kid"), ask("c2", "start_kid"), MockTurn::text("later"), join()]);
    let lead = agent("lead", leads_model.clone())
        .add_hook(ledger.hook())
        .dynamic_tool(ledger.background_subagent(gate.agent("kid")))
        .dynamic_tool(ledger.join_tool())
        .build();
    soon(lead.prompt("go")).await.unwrap();
    assert!(heard(&leads_model).contains("which is the limit"));
    assert_eq!(summary(&flow).await, "lead>kid running");

    gate.opened.notify_one();
    soon(lead.prompt("and now?")).await.unwrap();
    assert!(heard(&leads_model).contains("the late reply"));
    let [kid] = &dispatches(&flow).await[..] else { panic!("one was admitted") };
    assert_eq!(
        (kid.status.to_string().as_str(), kid.mode, kid.collected),
        ("ok", Mode::Background, true)
    );
    assert_eq!((kid.lost_cause, flow.counters().lost), (None, 0));
}

#[tokio::test]
async fn a_background_child_that_fails_is_an_error_and_one_that_panics_is_lost() {
    struct Panics;
    impl AgentHook for Panics {
        async fn on_completion_call(
            &self,
            _: &HookContext,
            _: CompletionCallEvent<'_>,
        ) -> CompletionCallAction {
            panic!("a fault in the host")
        }
    }
    let (flow, ledger) = open(|builder| builder).await;
    let lead = agent("lead", model([ask("c1", "start_a"), ask("c2", "start_b"), join()]))
        .add_hook(ledger.hook())
        .dynamic_tool(
            ledger.background_subagent(agent("a", model([MockTurn::error("down")])).build()),
        )
        .dynamic_tool(ledger.background_subagent(agent("b", model([])).add_hook(Panics).build()))
        .dynamic_tool(ledger.join_tool())
        .build();
    soon(lead.prompt("go")).await.unwrap();
    assert_eq!(summary(&flow).await, "lead>a error; lead>b lost");
}

#[tokio::test]
async fn cancelling_a_session_stops_its_subagents_at_every_depth() {
    for (outer, inner) in
        [("kid", "grandkid"), ("start_kid", "grandkid"), ("kid", "start_grandkid")]
    {
        let ((flow, ledger), gate) = (open(|builder| builder).await, Gate::default());
        let kid = agent("kid", model([ask("c1", inner), join()]))
            .dynamic_tool(ledger.subagent(gate.agent("grandkid")))
            .dynamic_tool(ledger.background_subagent(gate.agent("grandkid")))
            .dynamic_tool(ledger.join_tool())
            .build();
        let lead = agent("lead", model([ask("c1", outer)]))
            .add_hook(ledger.hook())
            .dynamic_tool(ledger.subagent(kid.clone()))
            .dynamic_tool(ledger.background_subagent(kid))
            .build();
        let run = tokio::spawn(lead.prompt("go").run());
        soon(gate.reached.notified()).await;

        let report = soon(flow.session("lead").unwrap().cancel()).await.unwrap();
        assert_eq!(report.unconfirmed, []);
        assert_eq!(summary(&flow).await, "lead>kid cancelled; kid>grandkid cancelled");
        soon(run).await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn an_agents_name_is_made_fit_for_a_tool_and_stays_its_role() {
    let (flow, ledger) = open(|builder| builder).await;
    let kid = ledger.subagent(agent("Code Reviewer", model([])).build());
    let lead = agent("lead", model([ask("c1", "Code_Reviewer")])).add_hook(ledger.hook());
    soon(lead.dynamic_tool(kid).build().prompt("go")).await.unwrap();
    assert_eq!(summary(&flow).await, "lead>Code Reviewer ok");
}
