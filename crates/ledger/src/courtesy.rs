//! Letting other threads run first, at a bounded cost.

use std::time::{Duration, Instant};

/// A yield that lasts this long gave a whole time slice to a busy thread.
const TIME_SLICE: Duration = Duration::from_millis(1);

/// A yield is free beside an idle core. Beside a compiler on every core, each costs milliseconds.
pub(crate) struct Courtesy {
    rest: u32,
    resumes_at: Option<Instant>,
}

impl Courtesy {
    /// After a costly yield, it makes none for `rest` times as long.
    pub(crate) fn new(rest: u32) -> Self {
        Self { rest, resumes_at: None }
    }

    /// Yields the thread, or says that it is resting from that.
    pub(crate) fn give_way(&mut self) -> bool {
        let began = Instant::now();
        if self.resumes_at.is_some_and(|resumes_at| began < resumes_at) {
            return false;
        }
        std::thread::yield_now();
        let lost = began.elapsed();
        self.resumes_at = (lost >= TIME_SLICE).then(|| began + lost * (1 + self.rest));
        true
    }
}
