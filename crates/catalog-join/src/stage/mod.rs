//! The stage that feeds the session actors, and puts their work back in order.
//!
//! A session is live while its log is being reported. The windows of any other can match nothing,
//! so they are kept here, at no cost in messages.

mod live;
mod observe;

use std::{sync::Arc, time::Duration};

use flowledger_ledger::{
    actor::{Fault, Supervisor},
    codec,
    event::{Event, LogPosition},
    ids::SessionId,
    pipeline::{Command, Context, Interrupt, Past, Stage, Step},
    read_model::keys,
    time::Timestamp,
};

use self::{live::LiveSessions, observe::Reading};
use crate::machine::{Joins, session_of};

/// A session's actor is stopped once it has had no work for between one and two of these.
const IDLE_AFTER: Duration = Duration::from_secs(30);

/// The catalog join's stage in a pipeline.
pub struct CatalogJoin {
    joins: Joins,
    live: LiveSessions,
    /// When there may next be an actor to stop, or windows to expire.
    sweep_at: Option<Timestamp>,
}

impl CatalogJoin {
    /// The stage, going on from `joins`.
    pub fn new(joins: Joins, context: Arc<Context>) -> Self {
        let sweep_at = joins.parked.values().filter_map(|join| join.expires_at()).min();
        Self { joins, live: LiveSessions::new(context), sweep_at }
    }

    fn position(&self, session: &SessionId, past: &Past<'_>) -> Result<LogPosition, Interrupt> {
        if !self.joins.any_log {
            return Ok(LogPosition::default());
        }
        let parked = || self.joins.parked.get(session).map(|join| join.position());
        match self.live.position(session).or_else(parked) {
            Some(position) => Ok(position),
            None => Ok(past.of(keys::session(session))?.log(session)?.position),
        }
    }

    fn sweep(&mut self, now: Timestamp, events: &mut Vec<Event>) {
        self.live.retire_idle_since(now, IDLE_AFTER);
        let expiries = self
            .joins
            .parked
            .iter()
            .filter_map(|(session, join)| Some((session, join.expires_at()?)));
        let (mut due, later): (Vec<_>, Vec<_>) =
            expiries.partition(|(_, expires_at)| *expires_at <= now);
        due.sort();
        events.extend(
            due.into_iter().map(|(session, _)| Event::WindowsExpired { session: session.clone() }),
        );
        let next_expiry = later.into_iter().map(|(_, expires_at)| expires_at).min();
        self.sweep_at =
            next_expiry.into_iter().chain(self.live.any().then(|| now + IDLE_AFTER)).min();
    }

    fn sweep_by(&mut self, at: Option<Timestamp>) {
        self.sweep_at = self.sweep_at.into_iter().chain(at).min();
    }

    fn evolve_parked(&mut self, at: Timestamp, events: &[Event]) {
        self.joins.evolve(at, events);
        for (_, session) in events.iter().filter_map(Event::closes) {
            self.sweep_by(self.joins.parked.get(session).and_then(|join| join.expires_at()));
        }
    }
}

impl Stage for CatalogJoin {
    fn step(&mut self, step: &mut Step, past: &Past<'_>) -> Result<(), Interrupt> {
        let at = step.input.at;
        let Some(session) = step.input.command.session() else {
            if matches!(step.input.command, Command::Tick)
                && self.sweep_at.is_some_and(|due| due <= at)
            {
                self.sweep(at, &mut step.outcome.events);
            }
            for event in &step.outcome.events {
                match session_of(event).filter(|session| self.live.position(session).is_some()) {
                    Some(session) => self.live.tell(session, step, event.clone()),
                    None => self.evolve_parked(at, std::slice::from_ref(event)),
                }
            }
            return Ok(());
        };
        let mut reading = Reading::default();
        match &step.input.command {
            Command::Observe(observed) => {
                let (earlier, position) = (&step.outcome.events, || self.position(session, past));
                reading = observe::read(observed, earlier, position, &self.joins, past)?;
            }
            Command::Contest { label, .. } if !observe::is_contested(session, *label, past)? => {
                reading
                    .after
                    .push(Event::LabelContested { session: session.clone(), label: *label });
            }
            _ => {}
        }
        let Reading { advanced_to, after, entry, counts, position } = reading;
        if let Some(position) = advanced_to {
            step.outcome
                .events
                .insert(0, Event::LogAdvanced { session: session.clone(), position });
        }
        step.outcome.events.extend(after);
        step.outcome.counts.extend(counts);

        let Some(position) = position.or_else(|| self.live.position(session)) else {
            self.evolve_parked(at, &step.outcome.events);
            return Ok(());
        };
        self.joins.note_kinds(&step.outcome.events);
        self.live.defer(session, position, step, entry, &mut self.joins);
        self.sweep_by(Some(at + IDLE_AFTER));
        Ok(())
    }

    async fn finish(&mut self, steps: &mut [Step], myself: &Supervisor) -> Result<(), Fault> {
        let expiry = self.live.run_deferred(steps, myself, &mut self.joins).await?;
        self.sweep_by(expiry);
        Ok(())
    }

    fn touches(event: &Event, mut touch: impl FnMut(u128)) {
        match event {
            Event::LogAdvanced { session, .. } => touch(keys::session(session)),
            Event::SessionDescribed { session, .. } => touch(keys::session_info(session)),
            Event::LabelContested { session, label } => touch(keys::contested(session, *label)),
            Event::Run { session, incarnation, seq, .. } => {
                touch(keys::run_step(session, *incarnation, *seq))
            }
            Event::ChildSeen { session, child, .. } => {
                touch(keys::child(session, child));
                if event.is_self_description() {
                    touch(keys::self_described(session));
                }
            }
            _ => {}
        }
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.sweep_at
    }

    async fn save(&mut self) -> Result<Vec<u8>, Fault> {
        let expiry = self.live.retire_all(&mut self.joins).await?;
        self.sweep_by(expiry);
        Ok(codec::encode(&self.joins)?)
    }
}
