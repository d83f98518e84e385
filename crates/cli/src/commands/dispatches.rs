use anyhow::Result;
use clap::Args;
use flowledger::{Dispatch, Totals};

use super::reading::{Filters, Reading};
use crate::{
    Common, diagnostics,
    output::Output,
    render::{self, Cell, DIM, PLAIN, Table, or_unknown},
};

#[derive(Args)]
pub(crate) struct Dispatches {
    #[command(flatten)]
    filters: Filters,
}

impl Dispatches {
    pub(crate) async fn run(self, common: &Common) -> Result<()> {
        let dispatches = Reading::open(common)?.dispatches(self.filters.into()).await?;
        print(common, &dispatches)
    }
}

pub(super) fn print(common: &Common, dispatches: &[Dispatch]) -> Result<()> {
    let mut out = Output::stdout();
    if common.json {
        dispatches.iter().try_for_each(|dispatch| out.json(dispatch))?;
    } else if dispatches.is_empty() {
        diagnostics::note("no dispatches");
    } else {
        table(dispatches, out.width().is_some()).print(&mut out)?;
    }
    out.flush()
}

/// A terminal cuts the last column, so there a failure reason gets its own line.
fn table(dispatches: &[Dispatch], is_terminal: bool) -> Table {
    let has_cost_column = dispatches.iter().any(|dispatch| dispatch.usage.is_some());
    let has_workflows = dispatches.iter().any(|dispatch| dispatch.workflow != "default");
    let workflow = |name| if has_workflows { name } else { "" };
    let heading = |name| Cell::new(DIM, name);
    let mut table = Table::new(Some(9));
    let left = ["id", "started", "status", workflow("workflow"), "session", "role"].map(heading);
    let figures = ["time", "tokens", if has_cost_column { "cost" } else { "" }];
    let figures = figures.map(|name| heading(name).right());
    table.row(left.into_iter().chain(figures).chain([heading("label")]));
    for dispatch in dispatches {
        let role = Some(&dispatch.role).filter(|role| !role.is_empty());
        let totals = Totals::from_dispatch(dispatch);
        let status_style = render::status_style(dispatch.status);
        let reason = dispatch.failure_reason.as_ref();
        let inline_reason =
            reason.filter(|_| !is_terminal).map_or_default(|it| format!("  ({it})"));
        table.row([
            Cell::new(DIM, dispatch.id.short()),
            Cell::new(PLAIN, render::time(dispatch.started_at)),
            Cell::new(status_style, dispatch.status.to_string()),
            Cell::new(PLAIN, workflow(dispatch.workflow.as_str())),
            Cell::new(PLAIN, dispatch.session.as_str()),
            Cell::new(PLAIN, or_unknown(role)),
            Cell::new(PLAIN, or_unknown(dispatch.duration_ms.map(render::duration))).right(),
            render::build_sum_cell(totals.tokens, render::tokens),
            if has_cost_column { render::build_cost_cell(&totals) } else { Cell::default() },
            Cell::new(PLAIN, or_unknown(dispatch.label.as_ref())).then(status_style, inline_reason),
        ]);
        if let Some(reason) = reason.filter(|_| is_terminal) {
            table.add_spanning_row(Cell::new(DIM, "└─ ").then(status_style, reason.as_str()));
        }
    }
    table
}
