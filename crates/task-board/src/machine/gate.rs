//! Where the acceptance cycle meets the board: arming, attempts, resets and settlement.

use flowledger_ledger::time::Timestamp;

use super::{Decider, Event, Order};
use crate::{
    Execution, ExecutionRef, Refusal, Task, TaskId,
    acceptance::{Card, Examined, GateEvent, Origin, Phase, Settlement, Verification},
    execution::{Outcome, bounded_reason},
};

/// What the gate's jobs report.
#[derive(Debug, Clone)]
pub(crate) enum GateNews {
    Began(Origin),
    Starting,
    /// A pass takes effect only after [`Self::Unchanged`]: the work may change during the judging.
    Examined(Box<Examined>),
    /// The session has finished, and its work is still what passed.
    Unchanged,
    /// The session has finished, and its work cannot be read, for this reason.
    Unconfirmed(String),
    Resumed,
}

impl GateNews {
    pub(crate) fn interrupted() -> Self {
        Self::Examined(Box::new(Examined::interrupted()))
    }
}

impl Decider<'_> {
    /// Freezes a card's contract. A Lead answers for its `teammates`, and so for their checks.
    pub(super) fn arm(&self, task: &Task, teammates: &[&Task]) -> Box<Verification> {
        let mut terms = task.acceptance.clone();
        let gated = teammates.iter().filter(|teammate| !teammate.skip_verification);
        for check in gated.flat_map(|teammate| &teammate.acceptance.checks) {
            if !terms.checks.contains(check) {
                terms.checks.push(check.clone());
            }
        }
        let (skips_verification, has_goal) = (task.skip_verification, task.goal_run);
        let card = Card { terms: &terms, skips_verification, has_goal };
        Box::new(Verification::arm(self.situation.policy, card))
    }

    pub(super) fn gate(&mut self, of: &ExecutionRef, execution: &Execution, news: GateNews) {
        let Some(cycle) = execution.gate() else { return };
        let (changes, succeeds) = match news {
            GateNews::Began(origin) => (vec![GateEvent::Began(origin)], false),
            GateNews::Starting => (Vec::from_iter(cycle.start_attempt()), false),
            GateNews::Examined(examined) => (cycle.end_attempt(*examined, self.now), false),
            GateNews::Unchanged => (Vec::new(), cycle.pass().is_some()),
            GateNews::Unconfirmed(why) => {
                let reason = bounded_reason(&format!("the pass could not be confirmed: {why}"));
                (Vec::from_iter(cycle.pass().map(|_| GateEvent::Held { reason })), false)
            }
            GateNews::Resumed => {
                (Vec::from_iter(cycle.owes_resumption().then_some(GateEvent::Resumed)), false)
            }
        };
        self.record(of, changes);
        if succeeds && execution.is_draining() {
            self.conclude(of, Outcome::SUCCEEDED);
        }
    }

    /// Gives an execution the outcome of its last turn, unless the gate says otherwise.
    pub(super) fn conclude_turn(
        &mut self,
        of: &ExecutionRef,
        execution: &Execution,
        outcome: Outcome,
    ) {
        let completed = outcome == Outcome::SUCCEEDED;
        match execution.gate().map_or(Settlement::Stands, |cycle| cycle.settlement(completed)) {
            Settlement::Stands => self.conclude(of, outcome),
            Settlement::Fails(why) => self.conclude(of, Outcome::failed(&why)),
            Settlement::Waits(changes) => self.record(of, changes),
        }
    }

    pub(super) fn reset_acceptance(&mut self, id: &TaskId, order: &Order) -> Result<(), Refusal> {
        let of = self.live(id)?.open_ref().ok_or_else(|| Refusal::NotHeld(id.clone()))?;
        let cycle = self.state.working(&of).and_then(Execution::gate);
        let reset = cycle.and_then(|cycle| cycle.reset(order.who().to_owned()));
        self.record(&of, [reset.ok_or_else(|| Refusal::NotHeld(id.clone()))?]);
        Ok(())
    }

    fn record(&mut self, of: &ExecutionRef, changes: impl IntoIterator<Item = GateEvent>) {
        for change in changes {
            let failure = match &change {
                GateEvent::Closed { reason } => Some(Outcome::failed(reason)),
                _ => None,
            };
            self.emit(Event::AcceptanceChanged { of: of.clone(), change });
            failure.into_iter().for_each(|failure| self.conclude(of, failure));
        }
    }
}

impl Execution {
    /// Its acceptance cycle, if it cannot succeed without a pass.
    pub fn gate(&self) -> Option<&Verification> {
        self.verification.as_deref().filter(|cycle| cycle.is_enforced())
    }

    /// Whether it waits for a person to reset its acceptance or to settle it.
    pub fn is_held(&self) -> bool {
        self.gate().is_some_and(|cycle| cycle.phase() == Phase::Held)
    }

    /// Whether it succeeded on a pass.
    pub fn is_verified(&self) -> bool {
        self.outcome() == Some(Outcome::SUCCEEDED)
            && self.gate().is_some_and(|cycle| cycle.pass().is_some())
    }

    /// Its deadline, which a hold suspends.
    pub(crate) fn running_deadline(&self) -> Option<Timestamp> {
        self.deadline_at.filter(|_| !self.is_held())
    }

    pub(super) fn evolve_gate(&mut self, change: &GateEvent, at: Timestamp) {
        let Some(cycle) = &mut self.verification else { return };
        if let (GateEvent::Reset { .. }, Some(held_at)) = (change, cycle.held_at) {
            let held_for = at.since(held_at).unwrap_or_default();
            self.deadline_at = self.deadline_at.map(|deadline| deadline + held_for);
            // The session is sent back to work, so it has another turn to end.
            self.turn_completed_at = None;
        }
        cycle.evolve(change, at);
    }
}
