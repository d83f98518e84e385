use anyhow::{Result, anyhow};
use clap::Args;
use flowledger::{
    Error, WorkflowId, escape,
    flow_view::{Bucket, DEFAULT_LIMIT, FlowView},
    protocol::Reply,
    signal::Hint,
};

use super::reading::Reading;
use crate::{
    Common, diagnostics,
    output::Output,
    render::{self, BOLD, Cell, DIM, PLAIN, Table},
};

#[derive(Args)]
pub(crate) struct Flow {
    /// The workflow [default: the one that a session in this directory would use]
    #[arg(long, value_name = "ID")]
    workflow: Option<WorkflowId>,
    /// How many of the newest rows to look at; a thousand are kept
    #[arg(long, short = 'n', value_name = "N", default_value_t = DEFAULT_LIMIT)]
    limit: usize,
    /// Print only the one-line digest that is meant for a model
    #[arg(long)]
    digest: bool,
}

impl Flow {
    pub(crate) async fn run(self, common: &Common) -> Result<()> {
        let reader = Reading::open(common)?;
        let hint = Hint { cwd: std::env::current_dir().ok(), ..Hint::default() };
        let workflow =
            self.workflow.map_or_else(|| reader.select(&hint), Ok).map_err(
                |error| match error {
                    Error::Unbound(cause) => anyhow!("{cause} (or pass --workflow)"),
                    other => other.into(),
                },
            )?;
        let view = reader.flow_view(&workflow, self.limit).await?;
        if view.skipped > 0 {
            let lines =
                render::count(view.skipped, "line that is no row", "lines that are no rows");
            diagnostics::warning(format_args!("skipped {lines} of agent-flow.jsonl"));
        }
        let mut out = Output::stdout();
        if common.json {
            out.json(&Reply::flow(workflow, view))?;
        } else if self.digest {
            view.digest().iter().try_for_each(|digest| out.line(escape(digest)))?;
        } else if view.events.is_empty() {
            diagnostics::note(format!("workflow {workflow} has no rows"));
        } else {
            rows(&view).print(&mut out)?;
            out.line("")?;
            summary(&view).print(&mut out)?;
        }
        out.flush()
    }
}

fn rows(view: &FlowView) -> Table {
    let mut table = Table::new(Some(2));
    for row in &view.events {
        let (kind, fields) = render::kind_and_fields(row, &["ts", "dispatchId", "paired"]);
        let at = render::time(row.ts);
        table.row([Cell::new(DIM, at), Cell::new(BOLD, kind), Cell::new(PLAIN, fields)]);
    }
    table
}

fn summary(view: &FlowView) -> Table {
    let mut table = Table::new(None);
    table.row(["count", "role", "outcome"].map(|heading| Cell::new(DIM, heading)));
    for tally in &view.summary {
        let role = match &tally.role {
            Bucket::Workflow => Cell::new(DIM, "(workflow)"),
            Bucket::Role(role) if role.is_empty() => Cell::new(DIM, render::UNKNOWN),
            Bucket::Role(role) => Cell::new(PLAIN, role),
        };
        let count = Cell::new(PLAIN, tally.count.to_string()).right();
        table.row([count, role, Cell::new(PLAIN, tally.outcome)]);
    }
    table
}
