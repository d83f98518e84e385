//! Dispatches under their callers.

use anyhow::Result;
use flowledger::{Node, NodeKind, Tone, Tree};

use super::{
    BOLD, Cell, DIM, PARTIAL_SUM_LEGEND, PLAIN, Table, build_cost_cell, build_sum_cell,
    describe_session, duration, has_partial_usage, status_style, tokens,
};
use crate::output::Output;

pub(crate) fn tree(out: &mut Output, tree: &Tree) -> Result<()> {
    let has_cost_column = tree
        .nodes
        .iter()
        .any(|node| matches!(&node.kind, NodeKind::Dispatch(dispatch) if dispatch.usage.is_some()));
    let mut table = Table::new(Some(0));
    table.row([
        Cell::default(),
        Cell::new(DIM, "time").right(),
        Cell::new(DIM, "tokens").right(),
        Cell::new(DIM, if has_cost_column { "cost" } else { "" }).right(),
        Cell::new(DIM, "id"),
    ]);
    let mut is_partial = false;
    for (index, (node, title)) in tree.outline().enumerate() {
        if node.depth == 0 && index > 0 {
            table.row([]);
        }
        let duration_ms = node.totals.duration_ms;
        is_partial |= duration_ms.incomplete && duration_ms.known.is_some();
        is_partial |= has_partial_usage(&node.totals);
        table.row(row(node, title, has_cost_column));
        if let NodeKind::Root { host, info, .. } = &node.kind
            && let description = describe_session(host.as_ref(), info)
            && !description.is_empty()
        {
            table.add_spanning_row(Cell::new(DIM, format!("│  {description}")));
        }
    }
    table.print(out)?;
    if is_partial {
        let legend = format!("Figures include descendants. {PARTIAL_SUM_LEGEND}");
        out.line(format_args!("\n{}", out.paint(DIM, &legend)))?;
    }
    Ok(())
}

fn row(
    Node { kind, totals, .. }: &Node,
    title: Vec<(Tone, String)>,
    has_cost_column: bool,
) -> [Cell; 5] {
    let style = |tone| match tone {
        Tone::Plain => PLAIN,
        Tone::Strong => BOLD,
        Tone::Faint => DIM,
        Tone::Status(status) => status_style(status),
    };
    let title =
        title.iter().fold(Cell::default(), |cell, (tone, text)| cell.then(style(*tone), text));
    let id =
        if let NodeKind::Dispatch(dispatch) = kind { dispatch.id.short() } else { String::new() };
    [
        title,
        build_sum_cell(totals.duration_ms, duration),
        build_sum_cell(totals.tokens, tokens),
        if has_cost_column { build_cost_cell(totals) } else { Cell::default() },
        Cell::new(DIM, id),
    ]
}
