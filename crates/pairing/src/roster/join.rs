//! What a join reports, and when it has waited long enough.

use flowledger_ledger::{
    ids::CallId,
    read_model::{Dispatch, Standing, Status, Tally},
};
use serde::{Deserialize, Serialize};

/// A report lists at most this many dispatches.
pub const JOIN_PAGE_MAX: usize = 1000;

/// What a join waits for. It never waits when nothing is outstanding.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Awaited {
    /// That none is running or queued.
    #[default]
    All,
    /// That at least this many have ended or been lost, and are not collected yet.
    AtLeast(usize),
}

/// Where a caller's dispatches stand.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct JoinReport {
    /// Whether none is running or queued.
    pub done: bool,
    /// How many are running.
    pub running: usize,
    /// How many have ended or been lost, and were not collected before.
    pub uncollected: usize,
    /// Oldest first. If there are too many, uncollected endings go in first, then running
    /// dispatches, then the newest of the collected.
    pub dispatches: Vec<Dispatch>,
    /// How many did not fit. Acknowledge the report and join again for the next uncollected ones.
    pub omitted: usize,
    /// Calls that wait for a slot.
    pub queued: Vec<CallId>,
    /// Calls that were asked for, but that this caller has not started.
    pub unknown: Vec<CallId>,
}

impl JoinReport {
    /// Reports on a caller's `dispatches`, oldest first, and `queued` calls: on those of `calls`,
    /// or on all if that is empty.
    pub fn new(mut dispatches: Vec<Dispatch>, mut queued: Vec<CallId>, calls: &[CallId]) -> Self {
        let mut unknown = Vec::new();
        if !calls.is_empty() {
            let asked: foldhash::HashSet<&CallId> = calls.iter().collect();
            dispatches.retain(|dispatch| asked.contains(&dispatch.call_id));
            queued.retain(|call| asked.contains(call));
            let known = dispatches.iter().map(|dispatch| &dispatch.call_id).chain(&queued);
            let mut accounted_for: foldhash::HashSet<&CallId> = known.collect();
            unknown.extend(calls.iter().filter(|call| accounted_for.insert(call)).cloned());
        }
        let count =
            |wanted| dispatches.iter().filter(|dispatch| Standing::of(dispatch) == wanted).count();
        let (running, uncollected) = (count(Standing::Running), count(Standing::Uncollected));
        let omitted = dispatches.len().saturating_sub(JOIN_PAGE_MAX);
        if omitted > 0 {
            dispatches = most_urgent(dispatches);
        }
        let done = running == 0 && queued.is_empty();
        Self { done, running, uncollected, dispatches, omitted, queued, unknown }
    }

    /// Counts in the dispatches that the report was not given, as being less urgent.
    pub fn omit(&mut self, left_out: Tally) {
        self.running += left_out.running;
        self.uncollected += left_out.uncollected;
        self.omitted += left_out.total();
        self.done &= left_out.running == 0;
    }

    /// Whether a join that waits for `awaited` returns with this report. One that names an unknown
    /// call returns at once, since the caller is mistaken about what it waits for.
    pub fn satisfies(&self, awaited: Awaited) -> bool {
        self.done
            || !self.unknown.is_empty()
            || matches!(awaited, Awaited::AtLeast(count) if self.uncollected >= count)
    }

    /// The listed dispatches that are lost.
    pub fn lost(&self) -> impl Iterator<Item = &Dispatch> {
        self.dispatches.iter().filter(|dispatch| dispatch.status == Status::Lost)
    }
}

fn most_urgent(dispatches: Vec<Dispatch>) -> Vec<Dispatch> {
    let rank = |(place, dispatch): (usize, &Dispatch)| match Standing::of(dispatch) {
        Standing::Collected => (Standing::Collected, usize::MAX - place),
        standing => (standing, place),
    };
    let mut ranks: Vec<_> = dispatches.iter().enumerate().map(rank).collect();
    let first_omitted = *ranks.select_nth_unstable(JOIN_PAGE_MAX).1;
    let placed = dispatches.into_iter().enumerate();
    placed
        .filter(|(place, dispatch)| rank((*place, dispatch)) < first_omitted)
        .map(|(_, kept)| kept)
        .collect()
}
