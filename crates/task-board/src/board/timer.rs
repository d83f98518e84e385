//! The board's one timer, and what it is for: fires, deadlines and repairs.

use std::{sync::Arc, time::Duration};

use flowledger_ledger::{
    actor::Address,
    time::{Alarm, Timestamp},
};
use tokio::sync::Semaphore;

use super::{
    BoardError,
    actor::{BoardActor, Message},
    jobs::Job,
    link::{Letter, Link},
    watch::Watched,
};

const CLOCK_POLL_INTERVAL: Duration = Duration::from_secs(5);

/// Has an idle board look at the system's clock, until its mailbox is closed.
pub(super) async fn poll_clock(address: Address<Letter>, mailbox: Arc<Semaphore>) {
    while let Ok(permit) = mailbox.clone().acquire_owned().await {
        address.tell(Letter { message: Message::CheckClock, held: (Some(permit), None) });
        tokio::time::sleep(CLOCK_POLL_INTERVAL).await;
    }
}

impl BoardActor {
    pub(super) fn has_clock_stepped_back(&mut self, link: &Link) -> bool {
        let now = link.options.clock.now();
        now < std::mem::replace(&mut self.last_seen_at, now) && link.options.host.is_some()
    }

    /// Moves the fires and the repair that were planned on a clock that was ahead.
    pub(super) async fn reschedule(&mut self, link: &Link) {
        self.repair_at = self.repair_at.map(|at| at.min(self.last_seen_at));
        if self.settings.enabled && self.commit(link, |it| it.aim_schedules()).await.is_err() {
            // The repair aims them instead.
            self.is_watching = false;
            self.plan_repair(link);
        }
        self.set_alarm(link);
    }

    pub(super) async fn ring(&mut self, link: &Link) {
        self.alarm = None;
        if let Err(error) = self.wake(link).await {
            tracing::warn!("the board could not do what is due: {error}");
            // A repair that is still due would ring again at once, for as long as this fails.
            self.repair_at = None;
            self.plan_repair(link);
        }
    }

    pub(super) async fn wake(&mut self, link: &Link) -> Result<(), BoardError> {
        self.store().await?;
        let needs_repair = self.repair_at.take().is_some();
        if link.options.host.is_none() {
            return Ok(());
        }
        if needs_repair {
            self.repair(link).await?;
        }
        let now = link.options.clock.now();
        if self.settings.enabled {
            self.fire_schedules(link, now).await?;
        }
        let overdue = self.state().deadlines().take_while(|(at, _)| *at <= now);
        let overdue: Vec<_> = overdue
            .map(|(_, of)| of)
            .filter(|of| !self.jobs.has(&Job::Expire(of.clone())))
            .collect();
        for of in overdue {
            let watched = Watched::of(link, self.state(), &of);
            self.jobs.start(link, Job::Expire(of.clone()), |worker| worker.expire(of, watched));
        }
        self.follow_up(link).await;
        Ok(())
    }

    async fn fire_schedules(&mut self, link: &Link, now: Timestamp) -> Result<(), BoardError> {
        let was_watching = self.is_watching;
        if !was_watching {
            self.commit(link, |decider| decider.aim_schedules()).await?;
        }
        let due = self.state().due().take_while(|(at, _)| *at <= now);
        let due: Vec<_> = due.map(|(_, id)| id.clone()).collect();
        let mut rest = &due[..];
        while !rest.is_empty() {
            let taken = self.commit(link, |it| it.fire_some(rest, now, was_watching)).await?;
            rest = &rest[taken..];
        }
        self.is_watching = true;
        Ok(())
    }

    /// Starts whatever the state owes and no job is doing.
    async fn repair(&mut self, link: &Link) -> Result<(), BoardError> {
        let launching = self.jobs.launching();
        self.commit(link, |decider| decider.end_interrupted_launches(|of| launching.contains(of)))
            .await?;
        for of in self.state().attached().collect::<Vec<_>>() {
            self.repair_gate(link, &of).await?;
            self.start_drain(link, &of);
            if !self.jobs.has(&Job::Inspect(of.clone())) {
                self.start_inspection(link, &of, false);
            }
        }
        for session in self.state().stops_owed().clone() {
            if !self.jobs.has(&Job::Stop(session.clone())) {
                self.start_stop(link, session);
            }
        }
        Ok(())
    }

    pub(super) fn plan_repair(&mut self, link: &Link) {
        let now = link.options.clock.now();
        self.repair_at.get_or_insert_with(|| now + self.repair_backoff.next_delay());
        self.set_alarm(link);
    }

    /// The timer derives from the state, so no change can leave it stale.
    pub(super) fn set_alarm(&mut self, link: &Link) {
        let next_due = || {
            let state = self.store.as_ref().filter(|_| link.options.host.is_some())?.state();
            let fire = state.due().next().filter(|_| self.settings.enabled).map(|(at, _)| at);
            let mut deadlines = state.deadlines();
            let deadline = deadlines.find(|(_, of)| !self.jobs.has(&Job::Expire(of.clone())));
            fire.into_iter().chain(deadline.map(|(at, _)| at)).min()
        };
        let at = self.repair_at.or_else(next_due);
        if at != self.alarm.as_ref().map(Alarm::at) {
            let waker = link.clone();
            self.alarm =
                at.map(|at| link.options.clock.alarm(at, async move { waker.wake().await }));
        }
    }
}
