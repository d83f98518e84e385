//! The board's rules. A [`Decider`] turns a command into events or a refusal, and
//! [`State`] evolves on those events. Neither has I/O, a clock or randomness.

mod cards;
mod event;
mod evolve;
mod find;
mod firing;
mod fold;
mod gate;
mod import;
mod index;
mod lazy;
mod lineage;
mod permission;
mod progress;
mod request;
mod run;
mod start;
mod state;
mod tags;

use flowledger_ledger::time::Timestamp;

pub(crate) use self::{
    event::Event,
    gate::GateNews,
    import::Batch,
    progress::Progress,
    request::{Deed, Order, Recalled},
    run::{Brief, Reusable},
    state::State,
};
use crate::{Permission, Refusal, Settings, Task, TaskId, acceptance::Policy};

/// What the machine needs to know of the attached host, read anew for each command.
#[derive(Debug, Clone, Copy)]
pub(crate) struct HostFacts {
    pub default_permission: Option<Permission>,
    pub runs_teams: bool,
}

/// Everything besides the state that a decision may depend on.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Situation<'a> {
    pub now: Timestamp,
    pub settings: &'a Settings,
    pub host: Option<HostFacts>,
    pub policy: &'a Policy,
}

impl Situation<'_> {
    /// The highest permission that needs no confirmation.
    pub(crate) fn baseline(&self) -> Permission {
        let of_host = || self.host?.default_permission;
        self.settings.session_default_permission.or_else(of_host).unwrap_or_default()
    }
}

/// Collects the events of one commit. Each family of commands adds its methods in its own file.
/// A refusal leaves no event.
pub(crate) struct Decider<'a> {
    state: &'a State,
    situation: Situation<'a>,
    now: Timestamp,
    events: Vec<Event>,
}

impl<'a> Decider<'a> {
    pub(crate) fn new(state: &'a State, situation: Situation<'a>) -> Self {
        Self { state, situation, now: situation.now, events: Vec::new() }
    }

    /// The commit. Unless it has set the revision itself, it moves that by at most one.
    pub(crate) fn into_events(mut self) -> Vec<Event> {
        let is_revised = matches!(
            self.events.last(),
            Some(Event::RequestAccepted { .. } | Event::Revised { .. })
        );
        if !is_revised && self.events.iter().any(Event::revises) {
            self.emit(Event::Revised { revision: self.state.revision() + 1 });
        }
        self.events
    }

    fn emit(&mut self, event: Event) {
        self.events.push(event);
    }

    fn found(&self, id: &TaskId) -> Result<&'a Task, Refusal> {
        self.state.task(id).ok_or_else(|| Refusal::NotFound(id.clone()))
    }

    /// A card that exists and is not archived.
    fn live(&self, id: &TaskId) -> Result<&'a Task, Refusal> {
        let task = self.found(id)?;
        if task.is_archived() { Err(Refusal::Archived(id.clone())) } else { Ok(task) }
    }
}

fn idle(task: &Task) -> Result<&Task, Refusal> {
    if task.is_busy() { Err(Refusal::Busy(task.id.clone())) } else { Ok(task) }
}
