//! The supervisor of one follower. It runs none of the extension's code, so it never fails.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use flowledger_ledger::{
    actor::{self, ActorId, Address, Behavior, Supervisor},
    extension::{Extension, Fault},
    time::{Alarm, Clock, Timestamp},
};
use tokio::sync::watch;

use super::{follower::Follower, registry::Seat};
use crate::{Error, engine::Engine};

const PAUSE_MIN: Duration = Duration::from_millis(100);
const PAUSE_MAX: Duration = Duration::from_secs(60);

/// Spaces out the tries of something that keeps failing.
#[derive(Default)]
pub(super) struct Backoff {
    pause: Duration,
}

impl Backoff {
    /// Reports a fault, and says when to try again: at once, then after ever longer pauses.
    pub(super) fn after<E: Extension>(
        &mut self,
        fault: &Fault,
        seat: &Seat<E>,
        clock: &Clock,
    ) -> Timestamp {
        let (workflow, pause) = (seat.workflow().home.active.id.as_str(), self.pause);
        tracing::warn!(extension = E::NAME, ?workflow, "trying again in {pause:?}: {fault}");
        self.pause = (pause * 2).clamp(PAUSE_MIN, PAUSE_MAX);
        let next_try = clock.now() + pause;
        seat.progress.faults.fetch_add(1, Ordering::Relaxed);
        next_try
    }
}

/// Starts a follower. A shutdown waits until this is dropped.
pub(super) type Start = watch::Receiver<bool>;

pub(super) struct Keeper<E: Extension> {
    engine: Arc<Engine>,
    seat: Arc<Seat<E>>,
    backoff: Backoff,
    /// Where the last follower failed.
    failed_at: u64,
    restart: Option<Alarm>,
}

impl<E: Extension> Keeper<E> {
    pub(super) fn start(engine: Arc<Engine>, seat: Arc<Seat<E>>, router: &Supervisor) {
        let start = engine.extensions.closing.subscribe();
        let keeper =
            Self { engine, seat, backoff: Backoff::default(), failed_at: 0, restart: None };
        actor::spawn(keeper, Some(router)).tell(start);
    }
}

impl<E: Extension> Behavior for Keeper<E> {
    type Message = Start;

    async fn handle(&mut self, myself: &Address<Start>, start: Start) -> Result<(), Fault> {
        let follower = Follower::new(self.engine.clone(), self.seat.clone());
        actor::spawn(follower, Some(&myself.supervisor())).tell(start);
        Ok(())
    }

    async fn child_failed(
        &mut self,
        myself: &Address<Start>,
        _: ActorId,
        fault: Fault,
    ) -> Result<(), Fault> {
        if let Some(Error::NotOwner(_)) = fault.downcast_ref() {
            // The workflow's new owner goes on from the cursor.
            return Ok(());
        }
        let seq = self.seat.progress.seq.load(Ordering::Relaxed);
        if seq > std::mem::replace(&mut self.failed_at, seq) {
            self.backoff = Backoff::default();
        }
        let (clock, closing) =
            (&self.engine.settings.clock, self.engine.extensions.closing.clone());
        let (at, myself) = (self.backoff.after(&fault, &self.seat, clock), myself.clone());
        let restart = move || {
            if !*closing.borrow() {
                myself.tell(closing.subscribe());
            }
        };
        if at <= clock.now() {
            restart();
        } else {
            self.restart = Some(clock.alarm(at, async move { restart() }));
        }
        Ok(())
    }
}
