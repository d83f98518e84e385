//! Creating, changing, moving and deleting one card.

use super::{Decider, Event, Order, idle};
use crate::{Actor, Change, Refusal, Reply, Status, Task, TaskId, TaskInput, refusal::require};

impl Decider<'_> {
    pub(super) fn create(
        &mut self,
        id: &TaskId,
        input: &TaskInput,
        order: &Order,
        reply: &mut Reply,
    ) -> Result<(), Refusal> {
        let mut input = input.clone().checked(self.now, order.initiator.as_deref())?;
        if self.state.task(id).is_some() {
            return Err(Refusal::IdExists(id.clone()));
        }
        self.check_card_limit(1)?;
        let mut task = Task::blank(id.clone(), self.now);
        if let Some(schedule) = input.schedule.take().filter(|it| it.enabled == Some(true)) {
            task.schedule = Some(self.merged_schedule(None, schedule, reply)?);
        }
        task.parent_id = std::mem::take(&mut input.parent_id).applied_to(None);
        input.apply(&mut task);
        if task.title.is_empty() {
            return Err(Refusal::TitleRequired);
        }
        if let Some(parent_id) = &task.parent_id {
            let parent = self.open_parent(parent_id)?;
            self.check_depth(parent, 0)?;
            self.void_confirmations(self.state.lineage(parent));
            task.workspace_id = task.workspace_id.or_else(|| parent.workspace_id.clone());
            task.mode = task.mode.or_else(|| parent.mode.clone());
            task.model = task.model.or_else(|| parent.model.clone());
        } else {
            task.workspace_id = task.workspace_id.or_else(|| order.home_workspace.clone());
        }
        self.emit(Event::TaskCreated { task: Box::new(task) });
        Ok(())
    }

    pub(super) fn check_card_limit(&self, added_count: usize) -> Result<(), Refusal> {
        let count = self.state.card_count() + added_count;
        let limit = self.situation.settings.max_cards;
        if added_count > 0 && count > limit {
            return Err(Refusal::TooManyCards { count, limit });
        }
        Ok(())
    }

    pub(super) fn update(
        &mut self,
        id: &TaskId,
        patch: &TaskInput,
        order: &Order,
    ) -> Result<(), Refusal> {
        require(patch.parent_id.is_keep() && patch.schedule.is_none(), || {
            "an update cannot hold `parentId` or `schedule`; use `set-parent` or `set-schedule`"
                .into()
        })?;
        let patch = patch.clone().checked(self.now, order.initiator.as_deref())?;
        let before = self.live(id)?;
        if patch.mentions_content() && before.execution_count() > 0 {
            return Err(Refusal::ContentFrozen(id.clone()));
        }
        let mut after = before.clone();
        patch.clone().apply(&mut after);
        if after.title.is_empty() {
            return Err(Refusal::TitleRequired);
        }
        let is_redirected = order.actor == Actor::Agent && direction(before) != direction(&after);
        let hands_over = matches!(patch.handover, Change::Set(_));
        if is_redirected || hands_over || substance(before) != substance(&after) {
            self.void_confirmations(self.state.lineage(before));
        }
        if is_redirected {
            self.void_confirmations(self.state.subtree(before).into_iter().skip(1));
        }
        self.emit(Event::TaskUpdated { task_id: id.clone(), patch: Box::new(patch) });
        Ok(())
    }

    pub(super) fn move_to(&mut self, id: &TaskId, status: Status) -> Result<(), Refusal> {
        if idle(self.live(id)?)?.status == status {
            return Err(Refusal::SameColumn(status));
        }
        self.emit(Event::TaskMoved { task_id: id.clone(), status });
        Ok(())
    }

    pub(super) fn delete(&mut self, id: &TaskId) -> Result<(), Refusal> {
        let task = idle(self.found(id)?)?;
        if self.state.children(id).next().is_some() {
            return Err(Refusal::HasSubtasks(id.clone()));
        }
        if !task.is_archived() {
            self.void_confirmations(self.state.lineage(task).skip(1));
        }
        self.emit(Event::TaskDeleted { task_id: id.clone() });
        Ok(())
    }
}

/// The level and content that a person confirms.
fn substance(task: &Task) -> impl PartialEq {
    let texts = (&task.title, &task.description, &task.prompt);
    (task.permission, texts, &task.tags, &task.freeze, &task.handover)
}

/// Where and how a card runs. An agent must not point confirmed work somewhere else.
fn direction(task: &Task) -> impl PartialEq {
    (&task.workspace_id, &task.mode, &task.model, task.team_run, task.reuse_session)
}
