//! Waiting after a write, for the next commits of those who have just been answered.

use std::time::{Duration, Instant};

use crate::courtesy::Courtesy;

/// About how long a writer takes to come back, and how much longer for each that was answered.
const COMEBACK: Duration = Duration::from_micros(60);
const COMEBACK_PER_RECORD: Duration = Duration::from_nanos(400);
const COMEBACK_MAX: Duration = Duration::from_micros(200);
/// Nothing wakes a job that has yielded, so it may lose at most a fiftieth of its time that way.
const REST: u32 = 50;
/// Where a write takes this long, it pays to wait an eighth as long again for more to share the next.
const SLOW_WRITE: Duration = Duration::from_millis(1);
const GATHERING_MAX: Duration = Duration::from_millis(2);

pub(super) struct Linger(Courtesy);

impl Linger {
    pub(super) fn new() -> Self {
        Self(Courtesy::new(REST))
    }

    /// After a write of `records` that `took` so long.
    pub(super) fn wait(&mut self, records: usize, took: Duration, is_idle: impl Fn() -> bool) {
        if records > 1 && took >= SLOW_WRITE {
            // Otherwise many writers settle into two groups, each of which waits for two syncs.
            std::thread::sleep(GATHERING_MAX.min(took / 8));
        } else if records > 0 {
            // Waking a thread for them would take a quarter as long as a fast sync.
            let comeback = COMEBACK_MAX.min(COMEBACK + COMEBACK_PER_RECORD * records as u32);
            let began = Instant::now();
            while is_idle() && began.elapsed() < comeback && self.0.give_way() {}
        }
    }
}
