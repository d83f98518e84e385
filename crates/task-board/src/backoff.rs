//! Delays between retries.

use std::time::Duration;

/// Delays that double up to a maximum.
#[derive(Debug, Clone, Copy)]
pub struct Backoff {
    next: Duration,
    max: Duration,
}

impl Backoff {
    /// For a full or failing disk: from a quarter of a second up to ten seconds.
    pub const STORAGE: Self = Self::new(Duration::from_millis(250), Duration::from_secs(10));

    pub(crate) const fn new(first: Duration, max: Duration) -> Self {
        Self { next: first, max }
    }

    /// The delay before the next retry.
    pub fn next_delay(&mut self) -> Duration {
        let doubled = self.next.saturating_mul(2).min(self.max);
        std::mem::replace(&mut self.next, doubled)
    }
}
