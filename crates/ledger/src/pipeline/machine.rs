//! A pure machine, and the stage that runs one.

use serde::{Serialize, de::DeserializeOwned};

use super::{Input, Interrupt, Outcome, Past, Stage, Step};
use crate::{actor::Fault, codec, event::Event, time::Timestamp};

/// Decides and evolves, with no I/O, clock or randomness. Replay only evolves.
///
/// A machine holds open work only, and must ignore what only later stages can emit about it.
pub trait Machine: Default + Serialize + DeserializeOwned + Send + 'static {
    /// Its settings. They are not stored, so `evolve` cannot see them.
    type Rules: Send + 'static;
    /// What it needs to know of finished work to decide a command.
    type Recalled;

    /// Asks the past for that. This is the shell's half: it may be run more than once.
    fn recall(
        &self,
        rules: &Self::Rules,
        input: &Input,
        past: &Past<'_>,
    ) -> Result<Self::Recalled, Interrupt>;

    /// The key under which `recall` could get a stale answer until `event` has been applied.
    fn touches(event: &Event) -> Option<u128>;

    /// Adds what follows from a command. The earlier stages' events have been applied.
    fn decide(
        &self,
        rules: &Self::Rules,
        input: &Input,
        recalled: Self::Recalled,
        outcome: &mut Outcome,
    );

    /// What follows from one event of the commit, an earlier stage's or its own.
    fn follow_up(&self, _rules: &Self::Rules, _at: Timestamp, _event: &Event) -> Vec<Event> {
        Vec::new()
    }

    /// Applies an event.
    fn evolve(&mut self, at: Timestamp, event: &Event);

    /// When it next needs a [`Tick`](super::Command::Tick).
    fn deadline(&self, _rules: &Self::Rules) -> Option<Timestamp> {
        None
    }
}

/// The stage that is just one machine.
pub struct Pure<M: Machine> {
    /// Its state.
    pub machine: M,
    /// Its settings.
    pub rules: M::Rules,
}

impl<M: Machine> Pure<M> {
    fn evolve(&mut self, at: Timestamp, events: &[Event]) {
        events.iter().for_each(|event| self.machine.evolve(at, event));
    }
}

impl<M: Machine> Stage for Pure<M> {
    fn step(
        &mut self,
        Step { input, outcome, .. }: &mut Step,
        past: &Past<'_>,
    ) -> Result<(), Interrupt> {
        let recalled = self.machine.recall(&self.rules, input, past)?;
        let earlier = outcome.events.len();
        self.evolve(input.at, &outcome.events);
        self.machine.decide(&self.rules, input, recalled, outcome);
        self.evolve(input.at, &outcome.events[earlier..]);
        let mut next = 0;
        while let Some(event) = outcome.events.get(next) {
            let consequences = self.machine.follow_up(&self.rules, input.at, event);
            self.evolve(input.at, &consequences);
            outcome.events.extend(consequences);
            next += 1;
        }
        Ok(())
    }

    fn touches(event: &Event, touch: impl FnMut(u128)) {
        M::touches(event).into_iter().for_each(touch);
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.machine.deadline(&self.rules)
    }

    async fn save(&mut self) -> Result<Vec<u8>, Fault> {
        Ok(codec::encode(&self.machine)?)
    }
}
