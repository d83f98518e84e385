use anyhow::Result;
use clap::Args;
use flowledger::{Filter, SessionId, WorkflowId};

use super::reading::Reading;
use crate::{Common, diagnostics, output::Output, render};

#[derive(Args)]
pub(crate) struct Tree {
    /// Only this workflow
    #[arg(long, value_name = "ID")]
    workflow: Option<WorkflowId>,
    /// Only this session and its descendants
    #[arg(long, value_name = "ID", conflicts_with_all = ["workflow", "limit"])]
    session: Option<SessionId>,
    /// Only the newest N dispatches
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
}

impl Tree {
    pub(crate) async fn run(self, common: &Common) -> Result<()> {
        let mut filter = Filter::all();
        (filter.workflow, filter.session, filter.latest) =
            (self.workflow, self.session, self.limit);
        let tree = Reading::open(common)?.tree(filter).await?;
        let mut out = Output::stdout();
        if common.json {
            tree.nodes.iter().try_for_each(|node| out.json(node))?;
        } else if tree.nodes.is_empty() {
            diagnostics::note("no dispatches");
        } else {
            render::tree(&mut out, &tree)?;
        }
        out.flush()
    }
}
