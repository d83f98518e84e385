//! Instants, and the clock that every timer runs on.

use std::{
    collections::BTreeMap,
    fmt,
    ops::Add,
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize};
use tokio::{sync::oneshot, task::AbortHandle};

/// Milliseconds since the Unix epoch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Timestamp(i64);

impl<'de> Deserialize<'de> for Timestamp {
    /// In JSON it may have a fraction, as a host's clock gives it.
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if !from.is_human_readable() {
            return i64::deserialize(from).map(Self);
        }
        let number = serde_json::Number::deserialize(from)?;
        Ok(Self(number.as_i64().unwrap_or_else(|| number.as_f64().unwrap_or_default() as i64)))
    }
}

impl Timestamp {
    /// 9999-01-01T00:00:00Z. A [`ManualClock`] stops here, so that later deadlines still exist.
    pub const CLOCK_MAX: Self = Self(253_370_764_800_000);

    /// The instant this many milliseconds after the epoch.
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    /// Milliseconds since the epoch.
    pub const fn as_millis(self) -> i64 {
        self.0
    }

    /// The time from `earlier` to this instant; `None` if `earlier` is later.
    pub fn since(self, earlier: Self) -> Option<Duration> {
        u64::try_from(self.0.checked_sub(earlier.0)?).ok().map(Duration::from_millis)
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, later_by: Duration) -> Self {
        Self(self.0.saturating_add(i64::try_from(later_by.as_millis()).unwrap_or(i64::MAX)))
    }
}

/// The system's clock by default, or a [`ManualClock`].
#[derive(Debug, Clone, Default)]
pub struct Clock {
    manual: Option<ManualClock>,
}

/// tokio's timers stand still while the machine sleeps, so long waits look at the clock again.
const SLEEP_MAX: Duration = Duration::from_secs(30);

impl Clock {
    /// The present instant.
    pub fn now(&self) -> Timestamp {
        match &self.manual {
            Some(manual) => manual.now(),
            None => Timestamp(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        }
    }

    /// Whether it is a [`ManualClock`].
    pub fn is_manual(&self) -> bool {
        self.manual.is_some()
    }

    /// Runs `job` at `at`, unless the alarm is dropped first. A job that has begun runs to its end.
    ///
    /// [`ManualClock::advance`] waits for the job, so it should finish once its effects are done.
    pub fn alarm(&self, at: Timestamp, job: impl Future<Output = ()> + Send + 'static) -> Alarm {
        if let Some(manual) = self.manual.as_ref() {
            return manual.alarm(at, job.boxed());
        }
        let clock = self.clone();
        let timer = tokio::spawn(async move {
            while let Some(left) = at.since(clock.now()).filter(|left| !left.is_zero()) {
                tokio::time::sleep(left.min(SLEEP_MAX)).await;
            }
            tokio::spawn(job);
        });
        Alarm { at, pending: Pending::Task(timer.abort_handle()) }
    }

    /// As [`Self::alarm`], after `delay`. A step of the system's clock does not move it.
    pub fn alarm_after(
        &self,
        delay: Duration,
        job: impl Future<Output = ()> + Send + 'static,
    ) -> Alarm {
        let at = self.now() + delay;
        if self.manual.is_some() {
            return self.alarm(at, job);
        }
        let timer = tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            tokio::spawn(job);
        });
        Alarm { at, pending: Pending::Task(timer.abort_handle()) }
    }

    /// Completes at `at`. The timer is set by this call, not by the first poll.
    pub fn sleep_until(&self, at: Timestamp) -> impl Future<Output = ()> + Send + use<> {
        let (ring, rung) = oneshot::channel::<()>();
        let alarm = (at > self.now()).then(|| self.alarm(at, async move { drop(ring) }));
        async move {
            let _ = rung.await;
            drop(alarm);
        }
    }
}

/// A job that waits for its instant. Dropping the alarm cancels it.
#[derive(Debug)]
#[must_use = "dropping an alarm cancels it"]
pub struct Alarm {
    at: Timestamp,
    pending: Pending,
}

#[derive(Debug)]
enum Pending {
    Task(AbortHandle),
    Manual(Weak<Mutex<Dial>>, u64),
}

impl Alarm {
    /// When the job is due.
    pub fn at(&self) -> Timestamp {
        self.at
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        match &self.pending {
            Pending::Task(timer) => timer.abort(),
            Pending::Manual(dial, number) => {
                let job = dial.upgrade().map(|dial| dial.lock().alarms.remove(&(self.at, *number)));
                // Outside the lock, since the job may own other alarms.
                drop(job);
            }
        }
    }
}

/// A clock that moves only when told to, for tests and simulations.
#[derive(Debug, Clone)]
pub struct ManualClock(Arc<Mutex<Dial>>);

struct Dial {
    now: Timestamp,
    alarms: BTreeMap<(Timestamp, u64), BoxFuture<'static, ()>>,
    alarms_set: u64,
}

impl fmt::Debug for Dial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dial").field("now", &self.now).finish_non_exhaustive()
    }
}

impl ManualClock {
    /// A clock that stands at `now`.
    pub fn at(now: Timestamp) -> Self {
        Self(Arc::new(Mutex::new(Dial { now, alarms: BTreeMap::new(), alarms_set: 0 })))
    }

    /// The instant at which the clock stands.
    pub fn now(&self) -> Timestamp {
        self.0.lock().now
    }

    /// Moves forward. Alarms run in order, each at its own instant and to its end.
    pub async fn advance(&self, by: Duration) {
        self.advance_with(by, || async {}).await;
    }

    /// As [`Self::advance`], and awaits `after_each` alarm before the clock moves on.
    pub async fn advance_with<F: Future<Output = ()>>(
        &self,
        by: Duration,
        after_each: impl Fn() -> F,
    ) {
        let target = (self.now() + by).min(Timestamp::CLOCK_MAX.max(self.now()));
        while let Some(job) = self.next_due(target) {
            job.await;
            after_each().await;
        }
    }

    /// Jumps to `now`, forward or back, as a machine's clock does when it is corrected or wakes
    /// from sleep. Overdue alarms run late, at `now`.
    pub async fn jump_to(&self, now: Timestamp) {
        self.0.lock().now = now;
        self.advance(Duration::ZERO).await;
    }

    fn next_due(&self, target: Timestamp) -> Option<BoxFuture<'static, ()>> {
        let mut dial = self.0.lock();
        let due = dial.alarms.first_entry().filter(|first| first.key().0 <= target);
        let due = due.map(|entry| entry.remove_entry());
        dial.now = dial.now.max(due.as_ref().map_or(target, |((at, _), _)| *at));
        due.map(|(_, job)| job)
    }

    fn alarm(&self, at: Timestamp, job: BoxFuture<'static, ()>) -> Alarm {
        let mut dial = self.0.lock();
        dial.alarms_set += 1;
        let number = dial.alarms_set;
        dial.alarms.insert((at, number), job);
        Alarm { at, pending: Pending::Manual(Arc::downgrade(&self.0), number) }
    }
}

impl From<ManualClock> for Clock {
    fn from(manual: ManualClock) -> Self {
        Self { manual: Some(manual) }
    }
}
