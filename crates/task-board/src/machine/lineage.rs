//! Links between cards, and the actions that cover a subtree.

use std::collections::HashSet;

use super::{Decider, Event, idle};
use crate::{Actor, Refusal, Status, Task, TaskId};

impl<'a> Decider<'a> {
    pub(super) fn set_parent(
        &mut self,
        id: &TaskId,
        parent_id: Option<&TaskId>,
        actor: Actor,
    ) -> Result<(), Refusal> {
        let task = idle(self.live(id)?)?;
        if parent_id == task.parent_id.as_ref() {
            return Ok(());
        }
        let subtree = self.state.subtree(task);
        if let Some(parent_id) = parent_id {
            if parent_id == id {
                return Err(Refusal::SelfParent);
            }
            let parent = self.open_parent(parent_id)?;
            if self.state.lineage(parent).any(|ancestor| ancestor.id == *id) {
                return Err(Refusal::Cycle(parent_id.clone()));
            }
            let deepest = subtree.last().copied().unwrap_or(task);
            let height = self.state.lineage(deepest).take_while(|above| above.id != *id).count();
            self.check_depth(parent, height)?;
            self.void_confirmations(self.state.lineage(parent));
        }
        self.void_confirmations(self.state.lineage(task).skip(1));
        if actor == Actor::Agent {
            // They now inherit other pins.
            self.void_confirmations(subtree);
        }
        self.emit(Event::ParentSet { task_id: id.clone(), parent_id: parent_id.cloned() });
        Ok(())
    }

    pub(super) fn open_parent(&self, id: &TaskId) -> Result<&'a Task, Refusal> {
        match self.state.task(id) {
            None => Err(Refusal::UnknownParent(id.clone())),
            Some(parent) if parent.is_archived() => Err(Refusal::ArchivedParent(id.clone())),
            Some(parent) => Ok(parent),
        }
    }

    /// The limit binds new links only. Stored ones count in full, however deep they go.
    pub(super) fn check_depth(&self, parent: &Task, height: usize) -> Result<(), Refusal> {
        let depth = self.state.lineage(parent).count() + height;
        let limit = self.situation.settings.depth_limit();
        if depth > limit { Err(Refusal::DepthExceeded { depth, limit }) } else { Ok(()) }
    }

    fn idle_subtree(&self, id: &TaskId) -> Result<Vec<&'a Task>, Refusal> {
        let subtree = self.state.task(id).map(|root| self.state.subtree(root));
        subtree.into_iter().flatten().map(idle).collect()
    }

    pub(super) fn archive(&mut self, id: &TaskId) -> Result<(), Refusal> {
        let refuse = |task: &TaskId, why| Err(Refusal::NotArchivable { task: task.clone(), why });
        let mut subtree = self.idle_subtree(id)?;
        let Some(&root) = subtree.first() else { return refuse(id, "does not exist") };
        if root.is_archived() {
            return refuse(id, "is already archived");
        }
        subtree.retain(|task| !task.is_archived());
        if let Some(running) = subtree.iter().find(|task| task.status == Status::Running) {
            return refuse(&running.id, "is in `running`; move it first");
        }
        self.void_confirmations(self.state.lineage(root).skip(1));
        self.events
            .extend(subtree.iter().map(|task| Event::TaskArchived { task_id: task.id.clone() }));
        Ok(())
    }

    pub(super) fn restore(&mut self, id: &TaskId) -> Result<(), Refusal> {
        let subtree = self.idle_subtree(id)?;
        let root = subtree.first().copied().filter(|root| root.is_archived());
        let root = root.ok_or_else(|| Refusal::NotArchived(id.clone()))?;
        let family: Vec<_> = self.state.lineage(root).skip(1).chain(subtree).collect();
        // Whichever of them has subtasks may be gaining members.
        let parents: HashSet<_> =
            family.iter().filter_map(|task| task.parent_id.as_ref()).collect();
        self.void_confirmations(family.iter().copied().filter(|task| parents.contains(&task.id)));
        let archived = family.iter().filter(|task| task.is_archived());
        self.events.extend(archived.map(|task| Event::TaskRestored { task_id: task.id.clone() }));
        Ok(())
    }
}
