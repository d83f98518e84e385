//! The permission gate. A confirmation covers one level, for a card and its subtasks as they stand.

use super::{Decider, Event, State};
use crate::{Permission, Refusal, Task, TaskId};

impl State {
    /// The card's own permission, else that of its nearest ancestor that has one.
    pub(crate) fn permission(&self, task: &Task) -> Option<Permission> {
        self.lineage(task).find_map(Task::own_permission)
    }

    /// The card's permission, if it is above `baseline` and no person has confirmed it, either on
    /// the card or on an ancestor that it comes through.
    pub(crate) fn unconfirmed(&self, task: &Task, baseline: Permission) -> Option<Permission> {
        let level = self.permission(task).filter(|level| *level > baseline)?;
        let confirms = |card: &Task| card.confirmed_permission == Some(level);
        let decisive =
            self.lineage(task).find(|card| confirms(card) || card.own_permission().is_some());
        (!decisive.is_some_and(confirms)).then_some(level)
    }
}

impl<'a> Decider<'a> {
    pub(super) fn confirm_permission(&mut self, id: &TaskId) -> Result<(), Refusal> {
        let task = self.found(id)?;
        let permission = self.state.permission(task);
        if task.permission_confirmed_at.is_none() || task.confirmed_permission != permission {
            self.emit(Event::PermissionConfirmed { task_id: id.clone(), permission });
        }
        Ok(())
    }

    pub(super) fn void_confirmations(&mut self, tasks: impl IntoIterator<Item = &'a Task>) {
        let confirmed = tasks.into_iter().filter(|task| task.permission_confirmed_at.is_some());
        self.events
            .extend(confirmed.map(|task| Event::ConfirmationVoided { task_id: task.id.clone() }));
    }

    /// Lets a run open, or refuses it whole. The first of `members` is its root.
    pub(super) fn check_permissions(&self, members: &[&Task], team: bool) -> Result<(), Refusal> {
        let baseline = self.situation.baseline();
        let (with_sessions, teammates) = members.split_at(if team { 1 } else { members.len() });
        for task in with_sessions {
            if let Some(permission) = self.state.unconfirmed(task, baseline) {
                return Err(Refusal::ConfirmationRequired { task: task.id.clone(), permission });
            }
        }
        let lead = self.state.permission(members[0]).unwrap_or(baseline);
        for task in teammates {
            if let Some(permission) = task.own_permission().filter(|pin| *pin > lead) {
                return Err(Refusal::SubtaskPin { task: task.id.clone(), permission, lead });
            }
        }
        Ok(())
    }
}
