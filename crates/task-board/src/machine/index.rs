//! The indexes that keep the cost of an action, a timer or a listing apart from the number of cards.

use std::{collections::BTreeMap, slice};

use flowledger_ledger::{ids::SessionId, time::Timestamp};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::state::Seat;
use crate::{LaunchStep, Status, Task, TaskId};

/// Cards by their serials, which is their stored order.
pub(super) type Group = BTreeMap<u64, TaskId>;

/// Cards grouped by a key. No group is empty.
#[derive(Debug)]
pub(super) struct Groups<K>(BTreeMap<K, Group>);

impl<K> Default for Groups<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Clone> Groups<K> {
    pub(super) fn get(&self, key: &K) -> Option<&Group> {
        self.0.get(key)
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = (&K, &Group)> {
        self.0.iter()
    }

    pub(super) fn under<'a>(&'a self, key: &K) -> impl Iterator<Item = &'a TaskId> + use<'a, K> {
        self.get(key).into_iter().flat_map(Group::values)
    }

    /// By key, then in stored order.
    pub(super) fn entries(&self) -> impl Iterator<Item = (&K, &TaskId)> {
        self.groups().flat_map(|(key, group)| group.values().map(move |id| (key, id)))
    }

    fn refile(&mut self, (serial, id): (u64, &TaskId), from: &[K], to: &[K]) {
        if from == to {
            return;
        }
        for key in from {
            if let Some(group) = self.0.get_mut(key) {
                group.remove(&serial);
                if group.is_empty() {
                    self.0.remove(key);
                }
            }
        }
        for key in to {
            self.0.entry(key.clone()).or_default().insert(serial, id.clone());
        }
    }
}

/// What a listing can ask of a card that has only a few answers, so that all can be counted ahead.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Class {
    pub status: Status,
    pub is_archived: bool,
    pub is_hidden: bool,
    pub is_root: bool,
}

/// Where one card is filed. The default is nowhere.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Keys {
    pub class: Option<Class>,
    pub tags: Vec<SmolStr>,
    parent: Option<TaskId>,
    due: Option<Timestamp>,
    has_schedule_error: bool,
    closed: Option<SessionId>,
    deadline: Option<Timestamp>,
    session: Option<SessionId>,
    queued: Option<Seat>,
    is_launched: bool,
    is_draining: bool,
}

impl Keys {
    /// `seat` is asked for only if the card waits for a slot.
    pub(super) fn of(task: &Task, seat: impl FnOnce() -> Option<Seat>) -> Self {
        let (status, is_archived, schedule) =
            (task.status, task.is_archived(), task.schedule.as_ref());
        let last =
            task.executions.last().filter(|_| matches!(status, Status::Running | Status::Failed));
        let closed = last.filter(|last| last.gate().is_some_and(|it| it.failed_reason.is_some()));
        let work = task.open_execution().filter(|open| open.is_working());
        let is_queued =
            work.filter(|it| !it.is_teammate()).map(|it| it.launch == Some(LaunchStep::Queued));
        let is_root = task.parent_id.is_none();
        Self {
            class: Some(Class { status, is_archived, is_hidden: task.hidden, is_root }),
            tags: task.tags.iter().map(|tag| SmolStr::new(&tag.name)).collect(),
            parent: task.parent_id.clone(),
            due: schedule.and_then(|it| it.next_run_at),
            has_schedule_error: !is_archived && schedule.is_some_and(|it| it.error.is_some()),
            closed: closed.and_then(|it| it.session_id.clone()),
            deadline: work.and_then(|it| it.running_deadline()),
            session: work.and_then(|it| it.session_id.clone()),
            queued: (is_queued == Some(true)).then(seat).flatten(),
            is_launched: is_queued == Some(false),
            is_draining: work.is_some_and(|it| it.is_draining()),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Index {
    pub classes: Groups<Class>,
    pub tagged: Groups<SmolStr>,
    pub children: Groups<TaskId>,
    pub due: Groups<Timestamp>,
    pub schedule_errors: Groups<()>,
    /// The sessions of cards that have failed acceptance, and have not been moved or run since.
    pub closed: Groups<SessionId>,
    /// The rest cover working executions only.
    pub deadlines: Groups<Timestamp>,
    pub sessions: Groups<SessionId>,
    pub queue: Groups<Seat>,
    /// Those that hold one of the limited slots.
    pub launched: Groups<()>,
    /// Those whose completed turn waits for their dispatches.
    pub draining: Groups<()>,
}

impl Index {
    /// Moves a card in those indexes where its keys have changed.
    pub(super) fn refile(&mut self, card: (u64, &TaskId), from: &Keys, to: &Keys) {
        let flag = |is_set: bool| if is_set { slice::from_ref(&()) } else { &[] };
        self.classes.refile(card, from.class.as_slice(), to.class.as_slice());
        self.tagged.refile(card, &from.tags, &to.tags);
        self.children.refile(card, from.parent.as_slice(), to.parent.as_slice());
        self.due.refile(card, from.due.as_slice(), to.due.as_slice());
        self.schedule_errors.refile(
            card,
            flag(from.has_schedule_error),
            flag(to.has_schedule_error),
        );
        self.closed.refile(card, from.closed.as_slice(), to.closed.as_slice());
        self.deadlines.refile(card, from.deadline.as_slice(), to.deadline.as_slice());
        self.sessions.refile(card, from.session.as_slice(), to.session.as_slice());
        self.queue.refile(card, from.queued.as_slice(), to.queued.as_slice());
        self.launched.refile(card, flag(from.is_launched), flag(to.is_launched));
        self.draining.refile(card, flag(from.is_draining), flag(to.is_draining));
    }
}
