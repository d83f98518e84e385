//! The sessions that have an actor, and the work that waits for each.

use std::{sync::Arc, time::Duration};

use flowledger_ledger::{
    actor::{self, Address, Fault, Supervisor},
    event::{Event, LogPosition},
    ids::SessionId,
    pipeline::{Context, Outcome, Step},
    signal::CatalogEntry,
    time::Timestamp,
};
use foldhash::HashMap;
use futures_util::future::Either;

use crate::{
    machine::{Joins, session::SessionJoin},
    session_actor::{Message, SessionActor, Work},
};

/// Past this many actors, the half that has waited longest for work is stopped.
const LIVE_MAX: usize = 2048;

pub(super) struct LiveSessions {
    context: Arc<Context>,
    sessions: HashMap<SessionId, Live>,
    /// Those with deferred work, in the order of their first.
    busy: Vec<SessionId>,
    idle: Vec<SessionId>,
}

struct Live {
    actor: Actor,
    position: LogPosition,
    last_work: (Timestamp, u64),
    deferred: Vec<Work>,
}

enum Actor {
    ToStart(SessionJoin),
    Running(Address<Message>),
}

impl LiveSessions {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self { context, sessions: HashMap::default(), busy: Vec::new(), idle: Vec::new() }
    }

    pub(super) fn any(&self) -> bool {
        self.sessions.len() > self.idle.len()
    }

    /// Where the session's log stands, if it is live.
    pub(super) fn position(&self, session: &SessionId) -> Option<LogPosition> {
        self.sessions.get(session).map(|live| live.position)
    }

    /// Leaves the rest of a step to the session's actor, and makes the session live.
    pub(super) fn defer(
        &mut self,
        session: &SessionId,
        position: LogPosition,
        step: &Step,
        entry: Option<(u64, CatalogEntry)>,
        joins: &mut Joins,
    ) {
        let live = self.sessions.entry(session.clone()).or_insert_with(|| {
            let actor = Actor::ToStart(*joins.parked.remove(session).unwrap_or_default());
            Live { actor, position, last_work: (step.input.at, step.number), deferred: Vec::new() }
        });
        live.position = position;
        self.push(session, step, Outcome::default(), entry);
    }

    /// Shows a live session its own event from a step that concerns many.
    pub(super) fn tell(&mut self, session: &SessionId, step: &Step, event: Event) {
        self.push(session, step, Outcome { events: vec![event], ..Outcome::default() }, None);
    }

    fn push(
        &mut self,
        session: &SessionId,
        step: &Step,
        outcome: Outcome,
        entry: Option<(u64, CatalogEntry)>,
    ) {
        let Some(live) = self.sessions.get_mut(session) else { return };
        if live.deferred.is_empty() {
            self.busy.push(session.clone());
        }
        live.last_work = (step.input.at, step.number);
        live.deferred.push(Work { number: step.number, input: step.input.clone(), outcome, entry });
    }

    /// Marks the sessions to be retired once the deferred work is done.
    pub(super) fn retire_idle_since(&mut self, now: Timestamp, idle_after: Duration) {
        let idle = self.sessions.iter().filter(|(_, live)| live.last_work.0 + idle_after <= now);
        self.idle = idle.map(|(session, _)| session.clone()).collect();
    }

    /// Has the actors do their deferred work side by side, and puts each outcome back on its step.
    /// Returns the earliest expiry among the joins that it parks.
    pub(super) async fn run_deferred(
        &mut self,
        steps: &mut [Step],
        supervisor: &Supervisor,
        joins: &mut Joins,
    ) -> Result<Option<Timestamp>, Fault> {
        let first = steps.first().map_or(0, |step| step.number);
        let is_whole_step = |work: &Work| work.input.command.session().is_some();
        let mut replies = Vec::new();
        for session in self.busy.drain(..) {
            let Some(live) = self.sessions.get_mut(&session) else { continue };
            let mut batch = std::mem::take(&mut live.deferred);
            for work in batch.iter_mut().filter(|work| is_whole_step(work)) {
                work.outcome = std::mem::take(&mut steps[(work.number - first) as usize].outcome);
            }
            if let Actor::ToStart(join) = &mut live.actor {
                let actor = SessionActor::new(session, std::mem::take(join), self.context.clone());
                live.actor = Actor::Running(actor::spawn(actor, Some(supervisor)));
            }
            if let Actor::Running(actor) = &live.actor {
                replies.push(actor.ask(|reply| Message::Work(batch, reply)));
            }
        }
        for reply in replies {
            for work in answer(reply).await?.into_iter().filter(is_whole_step) {
                steps[(work.number - first) as usize].outcome = work.outcome;
            }
        }

        let mut retiring = std::mem::take(&mut self.idle);
        if self.sessions.len() > LIVE_MAX {
            let mut by_use: Vec<_> =
                self.sessions.iter().map(|(session, live)| (live.last_work.1, session)).collect();
            by_use.sort();
            retiring
                .extend(by_use[..by_use.len() / 2].iter().map(|(_, session)| (*session).clone()));
        }
        self.retire(retiring, joins).await
    }

    pub(super) async fn retire_all(
        &mut self,
        joins: &mut Joins,
    ) -> Result<Option<Timestamp>, Fault> {
        self.retire(self.sessions.keys().cloned().collect(), joins).await
    }

    async fn retire(
        &mut self,
        sessions: Vec<SessionId>,
        joins: &mut Joins,
    ) -> Result<Option<Timestamp>, Fault> {
        let retire = |session| {
            let join = match self.sessions.remove(&session)?.actor {
                Actor::Running(actor) => Either::Left(answer(actor.ask(Message::Retire))),
                Actor::ToStart(join) => Either::Right(std::future::ready(Ok(join))),
            };
            Some((session, join))
        };
        let mut expiry = None;
        // All are asked before any is waited for.
        for (session, join) in sessions.into_iter().filter_map(retire).collect::<Vec<_>>() {
            let join = join.await?;
            expiry = expiry.into_iter().chain(join.expires_at()).min();
            if !join.is_empty() {
                joins.parked.insert(session, Box::new(join));
            }
        }
        Ok(expiry)
    }
}

/// A session actor ends without a reply only if it panics. Failing here too has the pipeline rebuilt.
async fn answer<T>(reply: impl Future<Output = Option<T>>) -> Result<T, Fault> {
    reply.await.ok_or_else(|| "a session's join actor panicked".into())
}
