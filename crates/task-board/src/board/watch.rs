//! Seeing a launched session to its end, when no event of the host's does.

use std::{sync::Arc, time::Duration};

use flowledger_ledger::{ids::SessionId, time::Timestamp};

use super::{BoardError, actor::Message, jobs::Worker, link::Link};
use crate::{
    ExecutionRef, Inspection, SessionHost, TurnEnd,
    acceptance::Redactor,
    execution::Outcome,
    machine::{Progress, State},
};

const RETRY_DELAY: Duration = Duration::from_secs(5);
/// This many unreadable answers in a row, which take two minutes, fail the execution.
const UNREADABLE_MAX: u32 = 24;

/// A launched session.
pub(super) struct Watched {
    host: Arc<dyn SessionHost>,
    of: ExecutionRef,
    session: SessionId,
    since: Timestamp,
    /// Teammates never go idle.
    counts_while_running: bool,
}

impl Watched {
    pub(super) fn of(link: &Link, state: &State, of: &ExecutionRef) -> Option<Self> {
        let execution = state.working(of).filter(|it| it.launch.is_none())?;
        // The turns up to the lifting of a hold have been dealt with.
        let resumed =
            execution.gate().and_then(|cycle| Some(cycle.lifted_at()? + Duration::from_millis(1)));
        Some(Self {
            host: link.options.host.clone()?,
            of: of.clone(),
            session: execution.session_id.clone()?,
            since: resumed.unwrap_or(execution.window_start()),
            counts_while_running: execution.is_teammate(),
        })
    }

    /// What the board would have been told, had it been listening.
    fn news(&self, inspection: Inspection, redactor: &Redactor) -> Option<Progress> {
        match inspection {
            Inspection::Gone => Some(Progress::Ended(Outcome::cancelled("the session is gone"))),
            Inspection::Present { running, turns, goal }
                if !running || self.counts_while_running =>
            {
                let own = turns.into_iter().filter(|(at, _)| *at >= self.since);
                // The first failure, else a completed turn.
                let decisive = own
                    .map(|(_, reason)| TurnEnd::because(reason))
                    .min_by_key(TurnEnd::is_completed);
                Some(Progress::TurnEnded(decisive?.with_goal(goal).redact(redactor)))
            }
            Inspection::Present { .. } | Inspection::Unreadable(_) => None,
        }
    }
}

/// The session of an execution whose completed turn waits for its dispatches.
pub(super) fn draining_session(state: &State, of: &ExecutionRef) -> Option<SessionId> {
    state.working(of).filter(|it| it.is_draining())?.session_id.clone()
}

pub(super) fn draining(state: &State) -> Vec<(ExecutionRef, SessionId)> {
    state
        .draining()
        .filter_map(|of| draining_session(state, &of).map(|session| (of, session)))
        .collect()
}

impl Worker {
    /// Asks after a session until the host gives an answer. A host may not list a new one yet.
    pub(super) async fn inspect(
        mut self,
        watched: Watched,
        is_new: bool,
    ) -> Result<(), BoardError> {
        let mut unreadable = 0;
        let news = loop {
            match self.call(|| watched.host.inspect(&watched.session, watched.since)).await {
                Err(error) => tracing::debug!("a session cannot be inspected yet: {error}"),
                Ok(Inspection::Unreadable(why)) => {
                    unreadable += 1;
                    if unreadable == UNREADABLE_MAX {
                        let why = self.link.redactor.redact(&why);
                        let why = format!("the session's history cannot be read: {why}");
                        break Some(Progress::Ended(Outcome::failed(&why)));
                    }
                }
                Ok(Inspection::Gone) if is_new => break None,
                Ok(inspection) => break watched.news(inspection, &self.link.redactor),
            }
            self.sleep(RETRY_DELAY).await;
        };
        self.pass_on(&watched.of, news).await
    }

    async fn pass_on(&self, of: &ExecutionRef, news: Option<Progress>) -> Result<(), BoardError> {
        match news {
            Some(news) => self.link.report(of, news).await.map(drop),
            None => Ok(()),
        }
    }

    /// Lets a completed turn count once the session's last dispatch has ended or is lost.
    pub(super) async fn drain(
        mut self,
        of: ExecutionRef,
        session: SessionId,
    ) -> Result<(), BoardError> {
        while !self.drain_now(&of, &session).await? {
            let Some(ledger) = self.link.options.ledger.clone() else { break };
            let settled = self.wait(None, ledger.settled(&session)).await;
            if matches!(settled, Some(Ok(_))) && self.drain_now(&of, &session).await? {
                break;
            }
            self.sleep(RETRY_DELAY).await;
        }
        Ok(())
    }

    /// Returns whether the session is known to have no running dispatch.
    pub(super) async fn drain_now(
        &self,
        of: &ExecutionRef,
        session: &SessionId,
    ) -> Result<bool, BoardError> {
        let lost = match &self.link.options.ledger {
            None => Some(Vec::new()),
            Some(ledger) if ledger.running(session).await == Ok(0) => {
                ledger.lost(session).await.ok()
            }
            Some(_) => None,
        };
        let is_drained = lost.is_some();
        self.pass_on(of, lost.map(|lost| Progress::Drained { lost })).await?;
        Ok(is_drained)
    }

    /// Fails an overdue execution, unless a last look shows that it has ended by itself.
    pub(super) async fn expire(
        mut self,
        of: ExecutionRef,
        watched: Option<Watched>,
    ) -> Result<(), BoardError> {
        if let Some(watched) = watched {
            let found = self.call(|| watched.host.inspect(&watched.session, watched.since)).await;
            let news = found.ok().and_then(|found| watched.news(found, &self.link.redactor));
            self.pass_on(&of, news).await?;
            // An examination has time limits of its own, and may yet end the run well.
            while self.drain_now(&of, &watched.session).await?
                && self.outwait_examination(&of).await?
            {}
        }
        self.pass_on(&of, Some(Progress::Overdue)).await
    }

    pub(super) async fn stop(
        mut self,
        host: Arc<dyn SessionHost>,
        session: SessionId,
    ) -> Result<(), BoardError> {
        self.cancel(&*host, &session).await;
        self.link.ask(|reply| Message::StopSent(session, reply)).await
    }

    pub(super) async fn cancel(&mut self, host: &dyn SessionHost, session: &SessionId) {
        if let Err(error) = self.call(|| host.cancel(session)).await {
            tracing::warn!(%session, "the host did not stop a session: {error}");
        }
    }
}
