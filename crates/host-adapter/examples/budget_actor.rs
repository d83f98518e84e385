//! A token budget for each tree of agents: an extension keeps the accounts, a policy enforces them.

use std::collections::BTreeMap;

use flowledger::{
    Answer, Error, Event, Flow, SessionId, Storage,
    extension::{Candidate, Commit, Decision, Extension},
    signal::Usage,
};
use serde::{Deserialize, Serialize};

const TOKENS_PER_TREE: u64 = 10_000;

#[derive(Default, Serialize, Deserialize)]
struct Accounts {
    roots: BTreeMap<SessionId, SessionId>,
    spent: BTreeMap<SessionId, u64>,
    granted: BTreeMap<SessionId, u64>,
}

impl Accounts {
    fn root(&self, session: &SessionId) -> SessionId {
        self.roots.get(session).unwrap_or(session).clone()
    }

    fn left(&self, session: &SessionId) -> u64 {
        let of = |tokens: &BTreeMap<_, u64>| tokens.get(&self.root(session)).copied().unwrap_or(0);
        TOKENS_PER_TREE.saturating_add(of(&self.granted)).saturating_sub(of(&self.spent))
    }
}

/// The extension's own event: somebody has raised a tree's budget.
#[derive(Serialize, Deserialize)]
struct Granted {
    root: SessionId,
    tokens: u64,
}

struct Budget;

impl Extension for Budget {
    const NAME: &str = "budget";
    type Event = Granted;
    type State = Accounts;

    fn observe(accounts: &mut Accounts, commit: Commit<'_>) {
        for event in commit.events {
            match event {
                Event::Linked { session, child, .. }
                | Event::Acked { session, child: Some(child), .. } => {
                    accounts.roots.insert(child.clone(), accounts.root(session));
                }
                Event::Settled { session, usage: Usage { tokens: Some(tokens), .. }, .. } => {
                    let spent = accounts.spent.entry(accounts.root(session)).or_default();
                    *spent = spent.saturating_add(*tokens);
                }
                _ => {}
            }
        }
    }

    fn evolve(accounts: &mut Accounts, Granted { root, tokens }: Granted) {
        *accounts.granted.entry(root).or_default() += tokens;
    }
}

async fn within_budget(call: Candidate) -> Result<Decision, Error> {
    Ok(match call.extension::<Budget>().read(|accounts| accounts.left(call.caller.id())).await? {
        0 => Decision::Refuse("the token budget is spent; finish without more subagents".into()),
        _ => Decision::Allow,
    })
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let builder = Flow::builder(Storage::memory());
    let flow = builder.extension(Budget).policy("budget", within_budget).open().await?;
    let lead = flow.session("lead")?;
    let used = |tokens| Answer::ok().tokens(tokens);

    let planning = lead.dispatch("c1", "planner", "Plan the work").await?;
    let planner = planning.child("planner-1").await?;
    planner.dispatch("c1", "reader", "Read the code").await?.finish(used(7_000)).await?;
    planning.finish(used(4_000)).await?;

    let refusal = lead.dispatch("c2", "writer", "Write it").await.expect_err("11,000 are spent");
    println!("refused: {refusal}");

    let budget = lead.extension::<Budget>();
    budget.append(vec![Granted { root: lead.id().clone(), tokens: 5_000 }]).await?;
    lead.dispatch("c3", "writer", "Write it").await?.finish(used(1_500)).await?;
    println!("after a grant: {} tokens left", budget.read(|it| it.left(lead.id())).await?);
    flow.shutdown().await
}
