//! An extension's events and cursor, on their way to the workflow's writer.

use std::{sync::Arc, time::Duration};

use flowledger_ledger::{
    event::Event,
    extension::{EVENTS_BYTES_MAX, Extension, OwnEvent, Record},
    ids::Seq,
    pipeline::Command,
};
use futures_util::{FutureExt, future::BoxFuture};

use crate::{
    Error,
    engine::{Engine, Workflow},
};

/// A cursor with no events waits this long, so that it costs next to no commits.
const CURSOR_DELAY: Duration = Duration::from_secs(5);

pub(super) struct Outbox {
    engine: Arc<Engine>,
    workflow: Arc<Workflow>,
    events: Vec<OwnEvent>,
    bytes: usize,
    /// The last commit reacted to, and the timer for saying so. `None` if that has been said.
    unsent: Option<(Seq, BoxFuture<'static, ()>)>,
}

impl Outbox {
    pub(super) fn new(engine: Arc<Engine>, workflow: Arc<Workflow>) -> Self {
        Self { engine, workflow, events: Vec::new(), bytes: 0, unsent: None }
    }

    /// Adds the reaction to the commit at `seq`.
    pub(super) fn add(&mut self, seq: Seq, events: Vec<OwnEvent>, bytes: usize) {
        let clock = &self.engine.settings.clock;
        let timer = || (seq, clock.sleep_until(clock.now() + CURSOR_DELAY).boxed());
        self.unsent.get_or_insert_with(timer).0 = seq;
        self.events.extend(events);
        self.bytes += bytes;
    }

    pub(super) fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes >= EVENTS_BYTES_MAX
    }

    /// Completes when it is time to send.
    pub(super) async fn due(&mut self) {
        match &mut self.unsent {
            Some((_, timer)) => timer.await,
            None => std::future::pending().await,
        }
    }

    /// Appends the events and the cursor as one commit.
    ///
    /// Nothing is sent twice. After an error only the journal knows whether they got there, so the
    /// follower must not react to anything more.
    pub(super) async fn send<E: Extension>(&mut self) -> Result<(), Error> {
        let Some((cursor, _)) = self.unsent.take() else { return Ok(()) };
        let record = Record::of::<E>(Some(cursor), std::mem::take(&mut self.events));
        self.bytes = 0;
        let events = vec![Event::Extension(Box::new(record))];
        self.workflow.send(&self.engine, Command::Append { session: None, events }).await
    }
}
