//! The cards and the open runs.

use std::collections::{BTreeMap, BTreeSet};

use flowledger_ledger::{ids::SessionId, time::Timestamp};
use foldhash::HashMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{
    index::{Index, Keys},
    lazy::LazyTask,
    run::{Brief, Member, Run},
};
use crate::{Execution, ExecutionRef, Task, TaskId, archive::Json};

/// The board's state. Older executions and past requests are in its history instead.
#[derive(Debug, Default)]
pub(crate) struct State {
    pub(super) facts: Facts,
    pub(super) cards: HashMap<TaskId, Box<Card>>,
    pub(super) index: Index,
    seats: HashMap<TaskId, Seat>,
}

/// What a snapshot holds besides the cards.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Facts {
    pub revision: u64,
    runs: BTreeMap<u64, Run>,
    /// Numbers cards and runs in the order of their making.
    serials: u64,
    /// Sessions that the host has yet to be told to stop.
    pub stops: BTreeSet<SessionId>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Card {
    serial: u64,
    pub keys: Keys,
    pub task: LazyTask,
}

/// An open execution's place in its run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Seat {
    pub run: u64,
    pub place: usize,
}

fn seats_in(serial: u64, run: &Run) -> impl Iterator<Item = (TaskId, Seat)> {
    let open = run.members.iter().enumerate().filter(|(_, member)| member.result.is_none());
    open.map(move |(place, member)| (member.of.task_id.clone(), Seat { run: serial, place }))
}

impl State {
    pub(crate) fn revision(&self) -> u64 {
        self.facts.revision
    }

    pub(crate) fn task(&self, id: &TaskId) -> Option<&Task> {
        self.cards.get(id).map(|card| card.task.get())
    }

    /// Tells a card from any deleted one of the same id, and gives its stored order.
    pub(crate) fn serial(&self, id: &TaskId) -> Option<u64> {
        self.cards.get(id).map(|card| card.serial)
    }

    pub(crate) fn card_count(&self) -> usize {
        self.cards.len()
    }

    pub(super) fn all<'a>(
        &'a self,
        ids: impl Iterator<Item = &'a TaskId>,
    ) -> impl Iterator<Item = &'a Task> {
        ids.filter_map(|id| self.task(id))
    }

    /// A card's subtasks, in stored order.
    pub(crate) fn children<'a>(&'a self, id: &TaskId) -> impl Iterator<Item = &'a Task> + use<'a> {
        self.all(self.index.children.under(id))
    }

    /// A card, its parent, and so on up to the root. Walks are bounded, because a journal that lost
    /// a commit to damage can hold a cycle.
    pub(crate) fn lineage<'a>(&'a self, task: &'a Task) -> impl Iterator<Item = &'a Task> {
        std::iter::successors(Some(task), |task| self.task(task.parent_id.as_ref()?))
            .take(self.cards.len())
    }

    /// A card and its descendants, breadth first.
    pub(crate) fn subtree<'a>(&'a self, root: &'a Task) -> Vec<&'a Task> {
        let mut tasks = vec![root];
        let mut next = 0;
        while let Some(task) = tasks.get(next) {
            tasks.extend(self.children(&task.id).filter(|child| child.id != root.id));
            next += 1;
        }
        tasks
    }

    /// The execution, while it is open.
    pub(crate) fn open(&self, of: &ExecutionRef) -> Option<&Execution> {
        self.task(&of.task_id)?.open_execution().filter(|open| open.id == of.execution_id)
    }

    /// The execution, while its own outcome is still to come.
    pub(crate) fn working(&self, of: &ExecutionRef) -> Option<&Execution> {
        self.open(of).filter(|open| open.is_working())
    }

    /// The execution that a session works on.
    pub(crate) fn working_in(&self, session: &SessionId) -> Option<ExecutionRef> {
        self.all(self.index.sessions.under(session)).find_map(Task::open_ref)
    }

    /// The execution in which a session has failed acceptance.
    pub(crate) fn closed_in(&self, session: &SessionId) -> Option<&Execution> {
        self.all(self.index.closed.under(session)).find_map(|task| task.executions.last())
    }

    /// The other cards of the team that a card's open execution leads.
    pub(crate) fn teammates_of(&self, id: &TaskId) -> impl Iterator<Item = &Task> {
        let led = self.run_of(id).filter(|(run, seat)| run.team && seat.place == 0);
        self.all(led.into_iter().flat_map(|(run, _)| &run.members[1..]).map(|it| &it.of.task_id))
    }

    /// Every working execution that has a session.
    pub(crate) fn attached(&self) -> impl Iterator<Item = ExecutionRef> {
        self.all(self.index.sessions.entries().map(|(_, id)| id)).filter_map(Task::open_ref)
    }

    /// The executions whose completed turn waits for their dispatches.
    pub(crate) fn draining(&self) -> impl Iterator<Item = ExecutionRef> {
        self.all(self.index.draining.under(&())).filter_map(Task::open_ref)
    }

    /// Working executions by their deadlines, nearest first.
    pub(crate) fn deadlines(&self) -> impl Iterator<Item = (Timestamp, ExecutionRef)> {
        let deadlines = self.index.deadlines.entries();
        deadlines.filter_map(|(at, id)| Some((*at, self.task(id)?.open_ref()?)))
    }

    /// Enabled schedules by their due instants, nearest first.
    pub(crate) fn due(&self) -> impl Iterator<Item = (Timestamp, &TaskId)> {
        self.index.due.entries().map(|(at, id)| (*at, id))
    }

    /// The executions that wait for a slot, oldest first.
    pub(crate) fn queue(&self) -> impl Iterator<Item = ExecutionRef> {
        self.all(self.index.queue.entries().map(|(_, id)| id)).filter_map(Task::open_ref)
    }

    pub(crate) fn slots_taken(&self) -> usize {
        self.index.launched.get(&()).map_or(0, BTreeMap::len)
    }

    pub(crate) fn stops_owed(&self) -> &BTreeSet<SessionId> {
        &self.facts.stops
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = &Run> {
        self.facts.runs.values()
    }

    /// The run of a card's open execution, and its seat there.
    pub(super) fn run_of(&self, id: &TaskId) -> Option<(&Run, Seat)> {
        let seat = *self.seats.get(id)?;
        Some((self.facts.runs.get(&seat.run)?, seat))
    }

    /// What the launch of a card's open execution sends.
    pub(crate) fn brief(&self, id: &TaskId) -> Option<&Brief> {
        let (run, seat) = self.run_of(id)?;
        run.members.get(seat.place)?.brief.as_ref()
    }

    /// The root of the run of a card's open execution.
    pub(crate) fn lead_of(&self, id: &TaskId) -> Option<&Execution> {
        self.open(&self.run_of(id)?.0.members.first()?.of)
    }

    fn next_serial(&mut self) -> u64 {
        self.facts.serials += 1;
        self.facts.serials
    }

    /// Adds a card, or replaces one and keeps its place.
    pub(super) fn put(&mut self, task: Box<Task>) {
        let serial = self.remove(&task.id).unwrap_or_else(|| self.next_serial());
        let keys = Keys::of(&task, || self.seats.get(&task.id).copied());
        self.insert(task.id.clone(), Box::new(Card { serial, keys, task: LazyTask::new(task) }));
    }

    fn insert(&mut self, id: TaskId, card: Box<Card>) {
        self.index.refile((card.serial, &id), &Keys::default(), &card.keys);
        self.cards.insert(id, card);
    }

    pub(super) fn remove(&mut self, id: &TaskId) -> Option<u64> {
        let card = self.cards.remove(id)?;
        self.index.refile((card.serial, id), &card.keys, &Keys::default());
        Some(card.serial)
    }

    /// The one way to change a card, so that the indexes follow.
    pub(super) fn edit<T>(
        &mut self,
        id: &TaskId,
        change: impl FnOnce(&mut Task) -> T,
    ) -> Option<T> {
        let card = self.cards.get_mut(id)?;
        let changed = change(card.task.get_mut());
        let keys = Keys::of(card.task.get(), || self.seats.get(id).copied());
        self.index.refile((card.serial, id), &card.keys, &keys);
        card.keys = keys;
        Some(changed)
    }

    pub(super) fn open_run(&mut self, run: Run) {
        let serial = self.next_serial();
        self.seats.extend(seats_in(serial, &run));
        self.facts.runs.insert(serial, run);
    }

    pub(super) fn member_mut(&mut self, id: &TaskId) -> Option<&mut Member> {
        let seat = self.seats.get(id)?;
        self.facts.runs.get_mut(&seat.run)?.members.get_mut(seat.place)
    }

    /// Frees a settled member's seat, and forgets its run if it was the last.
    pub(super) fn unseat(&mut self, id: &TaskId) {
        let Some(seat) = self.seats.remove(id) else { return };
        let is_over = |run: &Run| run.members.iter().all(|member| member.result.is_some());
        if self.facts.runs.get(&seat.run).is_some_and(is_over) {
            self.facts.runs.remove(&seat.run);
        }
    }
}

impl Serialize for State {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut cards: Vec<_> = self.cards.iter().collect();
        // In this order, reading them back only ever appends to a group.
        cards.sort_by_cached_key(|(_, card)| card.serial);
        (Json(&self.facts), cards).serialize(to)
    }
}

impl<'de> Deserialize<'de> for State {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let (Json::<Facts>(facts), cards): (_, Vec<_>) = Deserialize::deserialize(from)?;
        let seats = facts.runs.iter().flat_map(|(serial, run)| seats_in(*serial, run)).collect();
        let mut state = Self { facts, seats, ..Self::default() };
        state.cards.reserve(cards.len());
        cards.into_iter().for_each(|(id, card)| state.insert(id, card));
        Ok(state)
    }
}
