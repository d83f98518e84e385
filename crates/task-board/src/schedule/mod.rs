//! When a card runs by itself.

mod cron;
mod fired;
mod zones;

use std::time::Duration;

use flowledger_ledger::time::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::cron::{Timetable, local_text};
pub(crate) use self::cron::{read_differently_before, system_zone, utc_text};
use self::fired::FiredRanges;
use crate::{Change, TaskId, ZoneName, task::is_default};

/// How far before its last run a schedule without `firedRanges` is assumed to have fired.
const ASSUMED_FIRED_SPAN: Duration = Duration::from_hours(24);

/// A card's schedule.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Schedule {
    /// Whether it fires.
    pub enabled: bool,
    /// Five cron fields, or a macro such as `@daily`.
    pub cron: String,
    /// The zone whose clock the fields are read on.
    pub time_zone: ZoneName,
    /// What happens to fires that come due while nothing is running the board.
    #[serde(default, skip_serializing_if = "is_default")]
    pub missed: MissedFires,
    /// The next due instant. Absent while disabled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_run_at: Option<Timestamp>,
    /// When it last started a run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_triggered_at: Option<Timestamp>,
    /// The last due instant that was fired or skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_due_at: Option<Timestamp>,
    /// The due instants that were fired, or skipped as busy or refused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) fired_ranges: FiredRanges,
    /// How many fires were skipped in all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped_fires: u64,
    /// The latest skip. The journal has them all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_skip: Option<Skip>,
    /// Why it was switched off, or why its last fire was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Schedule {
    /// Reads the expression and the zone.
    pub fn timetable(&self) -> Result<Timetable, ScheduleError> {
        Timetable::new(&self.cron, &self.time_zone)
    }

    /// The first due instant after `now` that has not fired.
    pub(crate) fn next_after(&self, now: Timestamp) -> Result<Timestamp, ScheduleError> {
        let (timetable, fired) = (self.timetable()?, self.get_fired_ranges());
        let mut next = timetable.next_after(now);
        while let Some(range_end) = next.and_then(|next| fired.find_end(next)) {
            next = timetable.next_after(range_end);
        }
        next.ok_or_else(|| ScheduleError::Never(self.cron.clone()))
    }

    pub(crate) fn get_fired_ranges(&self) -> FiredRanges {
        match self.last_due_at.min(self.last_triggered_at) {
            Some(last) if is_default(&self.fired_ranges) => {
                let first = last.as_millis().saturating_sub(ASSUMED_FIRED_SPAN.as_millis() as i64);
                FiredRanges::from_range(Timestamp::from_millis(first), last)
            }
            _ => self.fired_ranges.clone(),
        }
    }

    /// Aims at the next fire, or switches off with the reason why there is none.
    pub(crate) fn aimed_from(mut self, now: Timestamp) -> Self {
        match self.next_after(now) {
            Ok(next) => self.next_run_at = self.enabled.then_some(next),
            Err(ScheduleError::Never(_)) if !self.enabled => self.next_run_at = None,
            Err(error) => {
                self.disable();
                self.error = Some(error.to_string());
            }
        }
        self
    }

    pub(crate) fn disable(&mut self) {
        self.enabled = false;
        self.next_run_at = None;
    }
}

/// The parts of a schedule to set. What is left out stays as it is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ScheduleInput {
    /// Whether it fires. A new schedule is off unless this says otherwise.
    pub enabled: Option<bool>,
    /// The expression. A new schedule needs one.
    pub cron: Option<String>,
    /// The zone. A new schedule without one, or a cleared one, takes the board's.
    #[serde(skip_serializing_if = "Change::is_keep")]
    pub time_zone: Change<ZoneName>,
    /// What to do about missed fires.
    pub missed: Option<MissedFires>,
}

/// What a schedule does about fires that it missed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MissedFires {
    /// It records them and waits for the next.
    #[default]
    Skip,
    /// It starts one run for them all.
    Once,
}

/// Consecutive fires that started no run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Skip {
    /// When the first was due.
    pub due_at: Timestamp,
    /// How many there were.
    pub count: u64,
    /// Why they were skipped.
    pub reason: SkipReason,
}

/// Why a fire started no run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum SkipReason {
    /// The board was not running, or was over a minute late.
    Missed,
    /// The card's previous run was still open.
    Busy,
    /// The permission gate refused the run.
    Refused,
}

/// Why a schedule cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its variant means")]
pub enum ScheduleError {
    #[error("there is no task `{0}` to schedule")]
    UnknownTask(TaskId),
    #[error("a schedule needs a cron expression")]
    NoExpression,
    #[error("`{text}` is no cron expression: {problem}")]
    Expression { text: String, problem: String },
    #[error("`{0}` is no time zone: use `UTC` or an IANA name such as `Europe/Berlin`")]
    Zone(String),
    #[error("`{0}` does not fire in the next five years")]
    Never(String),
}
