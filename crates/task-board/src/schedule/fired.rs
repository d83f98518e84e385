//! The due instants that must not come due again.
//!
//! One high-water mark would not do: after the clock has stepped forward and back, it would
//! suppress every fire in between.

use flowledger_ledger::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::Timetable;

const RANGES_MAX: usize = 8;

/// Inclusive ranges of due instants, in order and disjoint.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FiredRanges(Vec<(Timestamp, Timestamp)>);

impl FiredRanges {
    pub(super) fn from_range(first: Timestamp, last: Timestamp) -> Self {
        Self(vec![(first, last)])
    }

    /// The end of the range that contains `instant`.
    pub(crate) fn find_end(&self, instant: Timestamp) -> Option<Timestamp> {
        self.0.iter().find(|(first, last)| (*first..=*last).contains(&instant)).map(|it| it.1)
    }

    pub(crate) fn insert(&mut self, instant: Timestamp, timetable: &Timetable) {
        if self.find_end(instant).is_some() {
            return;
        }
        let index = self.0.partition_point(|(first, _)| *first < instant);
        match self.0[..index].last_mut() {
            Some((_, last)) if timetable.next_after(*last) == Some(instant) => *last = instant,
            _ => self.0.insert(index, (instant, instant)),
        }
        if self.0.len() > RANGES_MAX {
            self.close_gap(instant);
        }
    }

    /// Closes the gap that is smallest for its distance from `now`, since a corrected clock is
    /// least likely to return to it.
    fn close_gap(&mut self, now: Timestamp) {
        let distance = |a: Timestamp, b: Timestamp| a.as_millis().abs_diff(b.as_millis()) as f64;
        let weigh = |index: &usize| {
            let (start, end) = (self.0[index - 1].1, self.0[*index].0);
            distance(start, end) / distance(start, now).max(distance(end, now))
        };
        if let Some(index) = (1..self.0.len()).min_by(|a, b| weigh(a).total_cmp(&weigh(b))) {
            self.0[index - 1].1 = self.0.remove(index).1;
        }
    }
}
