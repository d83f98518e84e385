//! Figures summed over dispatches.

use flowledger_ledger::{
    read_model::{Dispatch, Status},
    usage::{Cost, ModelUsage},
};
use serde::Serialize;

/// Figures summed over dispatches.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Totals {
    /// How many there are.
    pub dispatches: usize,
    /// How many of them are running.
    pub running: usize,
    /// Their tokens.
    pub tokens: Sum,
    /// Their durations, added up although they may overlap.
    pub duration_ms: Sum,
    /// The cost of those of their tokens that have a price.
    pub cost_usd: Sum<Cost>,
}

/// A sum of what hosts reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Sum<T = u64> {
    /// `None` if no host reported anything.
    pub known: Option<T>,
    /// Whether some dispatch has no figure or a partial one, so that the true sum is higher.
    pub incomplete: bool,
}

impl<T> Default for Sum<T> {
    fn default() -> Self {
        Self { known: None, incomplete: false }
    }
}

impl<T: Copy> Sum<T> {
    fn add_with(&mut self, other: Self, add: fn(T, T) -> T) {
        self.known = self.known.into_iter().chain(other.known).reduce(add);
        self.incomplete |= other.incomplete;
    }
}

impl Totals {
    /// The figures of `dispatch` alone, without its descendants.
    pub fn from_dispatch(dispatch: &Dispatch) -> Self {
        Self::from_parts(dispatch, dispatch.tokens, dispatch.model_usage.iter())
    }

    /// As [`Self::from_dispatch`], with only the tokens and cost of its requests to `model`.
    /// `None` selects the tokens for which the host named no model.
    pub fn from_model(dispatch: &Dispatch, model: Option<&str>) -> Self {
        if dispatch.model_usage.is_empty() {
            let tokens = dispatch.tokens.filter(|_| model.is_none());
            return Self::from_parts(dispatch, tokens, [].iter());
        }
        let rows = dispatch.model_usage.iter().filter(|row| row.model.as_deref() == model);
        let tokens = rows.clone().map(ModelUsage::total_tokens).reduce(u64::saturating_add);
        Self::from_parts(dispatch, tokens, rows)
    }

    fn from_parts<'a>(
        dispatch: &Dispatch,
        tokens: Option<u64>,
        rows: impl Iterator<Item = &'a ModelUsage> + Clone,
    ) -> Self {
        // A call that never ran used nothing.
        let has_run = dispatch.status != Status::Denied;
        let is_partial = dispatch.usage.as_ref().is_some_and(|usage| !usage.complete);
        let has_unpriced_row = rows.clone().any(|row| row.cost_usd.is_none());
        let cost = rows.filter_map(|row| row.cost_usd).reduce(Cost::saturating_add);
        let duration_ms = dispatch.duration_ms;
        Self {
            dispatches: 1,
            running: usize::from(dispatch.status == Status::Running),
            tokens: Sum { known: tokens, incomplete: is_partial || has_run && tokens.is_none() },
            duration_ms: Sum { known: duration_ms, incomplete: has_run && duration_ms.is_none() },
            cost_usd: Sum {
                known: cost,
                incomplete: is_partial || has_unpriced_row || has_run && cost.is_none(),
            },
        }
    }

    /// Adds the figures of other dispatches.
    pub fn add(&mut self, other: Self) {
        self.dispatches += other.dispatches;
        self.running += other.running;
        self.tokens.add_with(other.tokens, u64::saturating_add);
        self.duration_ms.add_with(other.duration_ms, u64::saturating_add);
        self.cost_usd.add_with(other.cost_usd, Cost::saturating_add);
    }
}
