//! What every request goes through: idempotency, the revision, who may do what.

use std::collections::HashMap;

use super::{Batch, Decider, Event};
use crate::{
    Action, Actor, Execution, Refusal, Reply, RequestId, ScheduleInput, TaskId, archive::Receipt,
};

/// A request, once its envelope has been checked.
#[derive(Debug, Clone)]
pub(crate) struct Order {
    pub request_id: RequestId,
    pub fingerprint: String,
    pub actor: Actor,
    pub initiator: Option<String>,
    pub expected_revision: Option<u64>,
    /// The workspace of the initiator's session, to which a new root card is pinned.
    pub home_workspace: Option<String>,
    pub deed: Deed,
}

impl Order {
    /// Who gave it, for the record.
    pub(super) fn who(&self) -> &str {
        self.initiator.as_deref().unwrap_or(match self.actor {
            Actor::Person => "a person",
            Actor::Host => "the host",
            Actor::Agent => "an agent",
        })
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Deed {
    Act(Action),
    Import(Batch),
}

/// What the history says that bears on an order.
#[derive(Debug, Default)]
pub(crate) struct Recalled {
    pub receipt: Option<Receipt>,
    pub source_imported: bool,
    /// The executions that have left memory, of each card that an import names.
    pub earlier_executions: HashMap<TaskId, Vec<Execution>>,
}

impl Decider<'_> {
    pub(crate) fn request(&mut self, order: &Order, recalled: &Recalled) -> Result<Reply, Refusal> {
        if let Some(receipt) = &recalled.receipt {
            return receipt.answer(&order.request_id, &order.fingerprint);
        }
        if !self.situation.settings.enabled {
            return Err(Refusal::Disabled);
        }
        let current = self.state.revision();
        if let Some(expected) = order.expected_revision.filter(|expected| *expected != current) {
            return Err(Refusal::RevisionConflict { expected, current });
        }
        if let Some(what) = self.beyond(order) {
            return Err(Refusal::Forbidden(what));
        }
        let mut reply = Reply { revision: current + 1, ..Reply::default() };
        match &order.deed {
            Deed::Act(action) => {
                self.act(action, order, &mut reply).inspect_err(|_| self.events.clear())?
            }
            Deed::Import(batch) => {
                reply.revision -= u64::from(recalled.source_imported);
                let added = batch.tasks.iter().filter(|task| self.state.task(&task.id).is_none());
                self.check_card_limit(if recalled.source_imported { 0 } else { added.count() })?;
                reply.import = Some(self.import(batch, recalled));
            }
        }
        self.emit(Event::RequestAccepted {
            request_id: order.request_id.clone(),
            fingerprint: order.fingerprint.clone(),
            actor: order.actor,
            initiator: order.initiator.clone(),
            reply: reply.clone(),
        });
        Ok(reply)
    }

    /// What the order asks that its actor may not do.
    fn beyond(&self, order: &Order) -> Option<&'static str> {
        match (order.actor, &order.deed) {
            (Actor::Person, _) => None,
            (_, Deed::Act(Action::ConfirmPermission { .. })) => Some("confirm a permission"),
            (Actor::Host, _) => None,
            (Actor::Agent, Deed::Act(Action::ResetAcceptance { .. })) => Some("reset acceptance"),
            (Actor::Agent, Deed::Import(_)) => Some("import cards"),
            (Actor::Agent, Deed::Act(Action::Create { input, .. })) => input.beyond_an_agent(None),
            (Actor::Agent, Deed::Act(Action::Update { task_id, patch })) => {
                patch.beyond_an_agent(self.state.task(task_id))
            }
            (Actor::Agent, Deed::Act(_)) => None,
        }
    }

    fn act(&mut self, action: &Action, order: &Order, reply: &mut Reply) -> Result<(), Refusal> {
        match action {
            Action::Create { id, input } => self.create(id, input, order, reply),
            Action::Update { task_id, patch } => self.update(task_id, patch, order),
            Action::Move { task_id, status } => self.move_to(task_id, *status),
            Action::Delete { task_id } => self.delete(task_id),
            Action::Archive { task_id } => self.archive(task_id),
            Action::Restore { task_id } => self.restore(task_id),
            Action::SetParent { task_id, parent_id } => {
                self.set_parent(task_id, parent_id.as_ref(), order.actor)
            }
            Action::SetSchedule { task_id, enabled, cron, time_zone, missed } => {
                let (cron, time_zone) = (cron.clone(), time_zone.clone());
                let input = ScheduleInput { enabled: *enabled, cron, time_zone, missed: *missed };
                self.set_schedule(task_id, input, reply)
            }
            Action::Run { task_id } | Action::Rerun { task_id } => {
                reply.started = self.run(task_id, order.initiator.as_deref())?;
                Ok(())
            }
            Action::ConfirmPermission { task_id } => self.confirm_permission(task_id),
            Action::Settle { task_id } => self.settle(task_id, order),
            Action::ResetAcceptance { task_id } => self.reset_acceptance(task_id, order),
            Action::RenameTag { from, to } => self.rename_tag(from, to),
            Action::DeleteTag { name } => self.delete_tag(name),
            // The handle turns these two into other deeds, so only an extension gets here.
            Action::Import { .. } | Action::ExtensionAction { .. } => {
                Err(Refusal::Malformed("an extension may not answer with this action".into()))
            }
        }
    }
}
