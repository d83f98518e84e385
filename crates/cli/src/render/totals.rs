//! Sums, with a mark on those that are incomplete.

use flowledger::{Cost, Sum, Totals};

use super::{Cell, DIM, PLAIN, UNKNOWN};

pub(crate) const PARTIAL_SUM_LEGEND: &str =
    "+ marks a sum that lacks a figure, part of one, or a price.";

pub(crate) fn build_sum_cell<T>(sum: Sum<T>, format_value: fn(T) -> String) -> Cell {
    match sum.known {
        Some(known) => {
            Cell::new(PLAIN, format_value(known) + if sum.incomplete { "+" } else { "" })
        }
        None => Cell::new(DIM, UNKNOWN),
    }
    .right()
}

/// Tokens with no price are never shown as free.
pub(crate) fn build_cost_cell(totals: &Totals) -> Cell {
    if totals.cost_usd.known.is_none() && totals.tokens.known.is_some_and(|count| count > 0) {
        return Cell::new(DIM, "unpriced").right();
    }
    build_sum_cell(totals.cost_usd, format_cost)
}

/// Whether the tokens or the cost are shown with a `+`.
pub(crate) fn has_partial_usage(Totals { tokens, cost_usd, .. }: &Totals) -> bool {
    tokens.incomplete && tokens.known.is_some() || cost_usd.incomplete && cost_usd.known.is_some()
}

/// To the cent, and never `$0.00`.
fn format_cost(cost: Cost) -> String {
    match cost.as_dollars() {
        ..0.005 => "<$0.01".to_owned(),
        dollars => format!("${dollars:.2}"),
    }
}
