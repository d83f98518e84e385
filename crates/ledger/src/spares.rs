//! Reusing allocations on the hot path.

/// Enough for the requests that a busy workflow has in flight.
const SPARES_MAX: usize = 2048;

/// Used values, kept for their allocations. They are no part of any state.
///
/// A request is allocated on one thread and freed on another, and the system allocator's lock
/// then limits throughput. A library cannot choose a better allocator for its host.
#[derive(Debug)]
pub struct Spares<T>(Vec<T>);

impl<T> Spares<T> {
    /// A used value, if there is one.
    pub fn take(&mut self) -> Option<T> {
        self.0.pop()
    }

    /// Keeps `used`, unless there are plenty.
    pub fn give(&mut self, used: T) {
        if self.0.len() < SPARES_MAX {
            self.0.push(used);
        }
    }
}

impl<T> Default for Spares<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Clone for Spares<T> {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl<T> PartialEq for Spares<T> {
    fn eq(&self, _other: &Self) -> bool {
        true
    }
}
