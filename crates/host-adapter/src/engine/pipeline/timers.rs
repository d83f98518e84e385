//! A workflow's three alarms: its machines' deadline, the next retry, and going idle.

use std::{sync::Arc, time::Duration};

use flowledger_ledger::{
    actor::Address,
    time::{Alarm, Timestamp},
};

use super::intake::Message;
use crate::engine::{Backoff, Engine};

/// A workflow closes its files once it has had no request for between one and two of these.
const IDLE_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Timers {
    pub(super) deadline: Option<Timestamp>,
    /// Grows with each timed retry or tick that fails.
    pub(super) backoff: Backoff,
    /// Stays set while its tick runs, so that the same deadline is not acted on twice.
    tick: Option<Alarm>,
    retry: Option<Alarm>,
    idle: Option<Alarm>,
}

impl Timers {
    /// Brings the alarm forward if need be. One that rings too early costs only an empty tick.
    pub(super) fn follow_deadline(&mut self, engine: &Arc<Engine>, intake: &Address<Message>) {
        let is_covered = |deadline| self.tick.as_ref().is_some_and(|tick| tick.at() <= deadline);
        if let Some(deadline) = self.deadline.filter(|deadline| !is_covered(*deadline)) {
            self.set_tick(engine, intake, deadline);
        }
    }

    /// Sets the alarm to the deadline exactly, or to `not_before` if that is later.
    pub(super) fn reset_tick(
        &mut self,
        engine: &Arc<Engine>,
        intake: &Address<Message>,
        not_before: Option<Timestamp>,
    ) {
        self.tick = None;
        if let Some(at) = self.deadline.max(not_before) {
            self.set_tick(engine, intake, at);
        }
    }

    fn set_tick(&mut self, engine: &Arc<Engine>, intake: &Address<Message>, at: Timestamp) {
        let (weak, intake) = (Arc::downgrade(engine), intake.clone());
        self.tick = Some(engine.settings.clock.alarm(at, async move {
            let Some(engine) = weak.upgrade() else { return };
            let failed = super::tick(&intake, &engine).await.is_err();
            intake.ask(|done| Message::Ticked { failed, done }).await;
        }));
    }

    pub(super) fn retry_later(&mut self, engine: &Engine, intake: &Address<Message>) {
        self.retry = Some(alarm(engine, intake, self.backoff.delay(), Message::Retry));
    }

    pub(super) fn check_idle_later(&mut self, engine: &Engine, intake: &Address<Message>) {
        self.idle = Some(alarm(engine, intake, IDLE_AFTER, Message::CheckIdle));
    }
}

fn alarm(
    engine: &Engine,
    intake: &Address<Message>,
    after: Duration,
    message: fn(tokio::sync::oneshot::Sender<()>) -> Message,
) -> Alarm {
    let (clock, intake) = (&engine.settings.clock, intake.clone());
    clock.alarm_after(after, async move { _ = intake.ask(message).await })
}
