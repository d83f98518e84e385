//! One set of a workflow's stages, from their loading to their end.

use std::sync::Arc;

use flowledger_catalog_join::{CatalogJoin, Joins};
use flowledger_ledger::{
    actor::{self, ActorId, Address, Supervisor},
    codec,
    error::StoreError,
    event::Event,
    pipeline::{
        Context, Input, Machine, Message, Outcome, Pure, Recorder, Report, Stage, StageActor, Step,
    },
    read_model::ReadModel,
    spares::Spares,
    storage::Place,
    store::{Companions, Loaded},
    time::Timestamp,
    writer::Writer,
};
use flowledger_pairing::{CallPairing, JobPairing, Roster};

use crate::builder::Settings;

/// The stages' machines, in the pipeline's order.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Machines(CallPairing, JobPairing, Joins, Roster);

impl Companions<Event> for Machines {
    fn restore(sections: &[Vec<u8>]) -> Option<Self> {
        let [calls, jobs, joins, roster] = sections else { return None };
        Some(Self(
            codec::decode(calls)?,
            codec::decode(jobs)?,
            codec::decode(joins)?,
            codec::decode(roster)?,
        ))
    }

    fn save(&self) -> Result<Vec<Vec<u8>>, StoreError> {
        Ok(vec![
            codec::encode(&self.0)?,
            codec::encode(&self.1)?,
            codec::encode(&self.2)?,
            codec::encode(&self.3)?,
        ])
    }

    fn evolve(&mut self, at: Timestamp, events: &[Event]) {
        for event in events {
            self.0.evolve(at, event);
            self.1.evolve(at, event);
            self.3.evolve(at, event);
        }
        self.2.evolve(at, events);
    }
}

/// Dropping it kills its actors.
pub(super) struct Generation {
    context: Arc<Context>,
    /// From the recorder back to the first stage.
    actors: Vec<Address<Message>>,
    steps_sent: u64,
    pub(super) spares: Spares<Outcome>,
}

impl Generation {
    pub(super) async fn start(
        loaded: Loaded<ReadModel, Machines>,
        place: &Place,
        writer: Writer,
        settings: &Settings,
        supervisor: &Supervisor,
        report: impl Fn(Report) + Send + Sync + 'static,
    ) -> Result<Self, StoreError> {
        let Machines(calls, jobs, joins, roster) = loaded.companions;
        let context = Context::new(loaded.store);
        let recorder =
            Recorder::open(place, context.clone(), writer, settings.clock.now(), report).await?;
        let actors = vec![actor::spawn(recorder, Some(supervisor))];
        let mut generation =
            Self { context: context.clone(), actors, steps_sent: 0, spares: Spares::default() };
        generation.prepend(Pure { machine: roster, rules: settings.roster }, supervisor);
        generation.prepend(CatalogJoin::new(joins, context), supervisor);
        generation.prepend(Pure { machine: jobs, rules: () }, supervisor);
        generation.prepend(Pure { machine: calls, rules: settings.calls }, supervisor);
        generation.context.connect(generation.first().clone());
        Ok(generation)
    }

    fn prepend(&mut self, stage: impl Stage, supervisor: &Supervisor) {
        let stage = StageActor::new(stage, self.context.clone(), self.first().clone());
        self.actors.push(actor::spawn(stage, Some(supervisor)));
    }

    fn first(&self) -> &Address<Message> {
        &self.actors[self.actors.len() - 1]
    }

    pub(super) fn owns(&self, actor: ActorId) -> bool {
        self.actors.iter().any(|own| own.id() == actor)
    }

    pub(super) fn send(&mut self, inputs: impl ExactSizeIterator<Item = Arc<Input>>) {
        self.context.send(inputs.map(|input| {
            self.steps_sent += 1;
            Step { number: self.steps_sent, input, outcome: self.spares.take().unwrap_or_default() }
        }));
    }

    /// How many steps were sent after the one that caused a panic.
    pub(super) fn steps_after_culprit(&self) -> Option<usize> {
        Some(self.steps_sent.checked_sub(self.context.culprit()?)? as usize)
    }

    pub(super) fn checkpoint(&self) {
        self.first().tell(Message::Checkpoint(Vec::new()));
    }

    /// Hands the writer all that is left to write.
    pub(super) async fn close(self) {
        if self.context.wants_closing_checkpoint() {
            self.checkpoint();
        }
        self.first().ask(Message::Close).await;
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        self.actors.iter().for_each(Address::kill);
    }
}
