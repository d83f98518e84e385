//! What a host may tune.

use std::{num::NonZeroUsize, time::Duration};

use crate::{Permission, schedule::system_zone};

/// The deepest nesting that [`Settings::max_subtask_depth`] can allow.
pub const SUBTASK_DEPTH_MAX: usize = 3;

/// The board's settings. They are not stored, and can change while it runs.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// A disabled board refuses every action and fires no schedule, but still settles runs.
    pub enabled: bool,
    /// How deep a new link may put a card, from 1 to [`SUBTASK_DEPTH_MAX`]. A root is at 0.
    pub max_subtask_depth: usize,
    /// The permission that needs no confirmation. Without it, the host's default applies.
    pub session_default_permission: Option<Permission>,
    /// The zone of a new schedule that names none.
    pub time_zone: String,
    /// How long a session may work, from its launch.
    pub run_deadline: Option<Duration>,
    /// How many sessions work at once. Further executions queue; teammates are not counted.
    pub max_running: Option<NonZeroUsize>,
    /// How many cards the board holds, archived ones included. Further ones are refused.
    pub max_cards: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            enabled: true,
            max_subtask_depth: 1,
            session_default_permission: None,
            time_zone: system_zone(),
            run_deadline: Some(Duration::from_hours(4)),
            max_running: NonZeroUsize::new(8),
            max_cards: 100_000,
        }
    }
}

impl Settings {
    /// These settings, with no deadline and no limit on the number of runs.
    #[must_use]
    pub fn without_run_limits(self) -> Self {
        Self { run_deadline: None, max_running: None, ..self }
    }

    /// [`Self::max_subtask_depth`], brought into its range.
    pub fn depth_limit(&self) -> usize {
        self.max_subtask_depth.clamp(1, SUBTASK_DEPTH_MAX)
    }
}
