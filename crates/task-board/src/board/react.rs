//! Which jobs follow from what has been committed.

use flowledger_ledger::ids::SessionId;

use super::{
    BoardError,
    actor::BoardActor,
    jobs::Job,
    launch::Plan,
    link::Link,
    watch::{self, Watched},
};
use crate::{ExecutionRef, machine::Event};

impl BoardActor {
    /// Starts the job that a durable event calls for.
    pub(super) fn react(&mut self, link: &Link, event: &Event) {
        match event {
            Event::LaunchBegan { of, .. } => {
                if let Some(plan) = Plan::of(link, self.state(), of) {
                    self.jobs.start(link, Job::Launch(of.clone()), |worker| worker.launch(plan));
                }
            }
            Event::LaunchFinished { of, .. } => {
                self.start_drain(link, of);
                // A quick turn may have ended before the board could take it.
                self.start_inspection(link, of, true);
            }
            Event::TurnCompleted { of } => self.start_drain(link, of),
            Event::AcceptanceChanged { of, change } => self.gate_changed(link, of, change),
            Event::OutcomeReported { of, .. } => {
                self.abandon_flight(link, of);
                [Job::Inspect, Job::Drain, Job::Expire]
                    .iter()
                    .for_each(|job| self.jobs.end(&job(of.clone())));
            }
            Event::StopRequested { session_id } => self.start_stop(link, session_id.clone()),
            Event::TaskImported { task } => {
                task.open_ref().iter().for_each(|of| self.start_inspection(link, of, false))
            }
            _ => {}
        }
    }

    pub(super) fn start_inspection(&mut self, link: &Link, of: &ExecutionRef, is_new: bool) {
        if let Some(watched) = Watched::of(link, self.state(), of) {
            self.jobs
                .start(link, Job::Inspect(of.clone()), |worker| worker.inspect(watched, is_new));
        }
    }

    pub(super) fn start_drain(&mut self, link: &Link, of: &ExecutionRef) {
        if let Some(session) = watch::draining_session(self.state(), of) {
            self.jobs
                .start(link, Job::Drain(of.clone()), |worker| worker.drain(of.clone(), session));
        }
    }

    pub(super) fn start_stop(&mut self, link: &Link, session: SessionId) {
        if let Some(host) = link.options.host.clone() {
            self.jobs.start(link, Job::Stop(session.clone()), |worker| worker.stop(host, session));
        }
    }

    pub(super) async fn inspect(
        &mut self,
        link: &Link,
        session: &SessionId,
    ) -> Result<(), BoardError> {
        if let Some(of) = self.store().await?.state().working_in(session) {
            self.start_inspection(link, &of, false);
        }
        Ok(())
    }
}
