//! Exponential backoff.

use std::time::Duration;

/// The bounds of the delay before a failed write is repeated. A request with a waiting sender is
/// tried at once.
const STORE_DELAY_MIN: Duration = Duration::from_secs(1);
const STORE_DELAY_MAX: Duration = Duration::from_secs(30);

/// The delay is the time waited so far divided by this, so recovery adds little to an outage.
const WAITED_PER_DELAY: u32 = 6;

/// A delay that grows with each failure. The default suits a failing store.
pub(crate) struct Backoff {
    min: Duration,
    max: Duration,
    waited: Duration,
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new(STORE_DELAY_MIN, STORE_DELAY_MAX)
    }
}

impl Backoff {
    pub(crate) fn new(min: Duration, max: Duration) -> Self {
        Self { min, max, waited: Duration::ZERO }
    }

    pub(crate) fn delay(&self) -> Duration {
        (self.waited / WAITED_PER_DELAY).clamp(self.min, self.max)
    }

    /// Call it when a delay has passed and the failure persists.
    pub(crate) fn increase(&mut self) {
        self.waited = self.waited.saturating_add(self.delay());
    }

    pub(crate) fn reset(&mut self) {
        self.waited = Duration::ZERO;
    }
}
