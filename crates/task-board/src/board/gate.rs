//! The actor's side of the acceptance gate: one examination at a time for each execution, whose
//! decision all claims share.

use std::collections::BTreeMap;

use flowledger_ledger::ids::SessionId;
use serde_json::Value;
use tokio::sync::oneshot;

use super::{
    Board, BoardError,
    actor::{Answer, BoardActor, Message},
    examine::Case,
    jobs::Job,
    link::Link,
};
use crate::{
    Execution, ExecutionRef,
    acceptance::{Decision, GateEvent, Phase, Verification, is_claim},
    machine::{GateNews, Progress},
};

/// The executions that are being examined, each with the claims that wait for the decision.
pub(super) type Flights = BTreeMap<ExecutionRef, Vec<Answer<Decision>>>;
pub(super) type Landing = oneshot::Receiver<Result<Decision, BoardError>>;

impl Board {
    /// Call this before a tool runs, and run the tool only if the decision allows it. Anything but
    /// a claim of completion is allowed at once.
    pub async fn before_tool(
        &self,
        session: &SessionId,
        tool: &str,
        arguments: &Value,
    ) -> Decision {
        if is_claim(tool, arguments) { self.claim(session).await } else { Decision::default() }
    }

    /// Decides a session's claim that its goal is complete, which can take minutes. A session that
    /// works on no gated execution is allowed, and any error is a denial.
    ///
    /// Dropping the future does not stop the examination.
    pub async fn claim(&self, session: &SessionId) -> Decision {
        let decided = self.link.ask(|reply| Message::Claim(session.clone(), reply)).await;
        decided.unwrap_or_else(Decision::gate_error)
    }
}

impl BoardActor {
    pub(super) async fn claim(
        &mut self,
        link: &Link,
        session: &SessionId,
        reply: Answer<Decision>,
    ) {
        let state = match self.store().await {
            Ok(store) => store.state(),
            Err(error) => return drop(reply.send(Err(error.into()))),
        };
        let of = state.working_in(session);
        let execution =
            of.as_ref().map_or_else(|| state.closed_in(session), |of| state.working(of));
        let cycle = execution.and_then(Execution::gate);
        match (cycle.map_or(Some(Decision::default()), Verification::standing_decision), of) {
            (None, Some(of)) => {
                self.take_off(link, &of, false);
                self.flights.entry(of).or_default().push(reply);
            }
            (decision, _) => drop(reply.send(Ok(decision.unwrap_or_else(Decision::run_over)))),
        }
    }

    /// A session has finished. If it has a pass, that counts only for the work that was judged.
    pub(super) fn recheck(&mut self, link: &Link, of: &ExecutionRef) {
        let finished = self.state().working(of).filter(|execution| execution.is_draining());
        if finished.and_then(Execution::gate).is_some_and(|cycle| cycle.pass().is_some()) {
            self.take_off(link, of, true);
        }
    }

    fn take_off(&mut self, link: &Link, of: &ExecutionRef, is_final: bool) {
        if !self.flights.contains_key(of) {
            let case = Case::of(self.state(), of, is_final);
            self.flights.insert(of.clone(), Vec::new());
            self.jobs
                .start(link, Job::Examine(of.clone()), |worker| worker.examine(of.clone(), case));
        }
    }

    pub(super) fn follow(&mut self, of: &ExecutionRef) -> Option<Landing> {
        let (landed, landing) = oneshot::channel();
        self.flights.get_mut(of)?.push(landed);
        Some(landing)
    }

    /// Answers the waiting claims, then lets a turn that ended meanwhile take effect.
    pub(super) fn land(&mut self, link: &Link, of: &ExecutionRef, decision: &Decision) {
        for claim in self.flights.remove(of).unwrap_or_default() {
            let _ = claim.send(Ok(decision.clone()));
        }
        // A planned repair does the same, and waits for a failing disk first.
        if self.repair_at.is_none() {
            self.start_drain(link, of);
        }
    }

    pub(super) fn gate_changed(&mut self, link: &Link, of: &ExecutionRef, change: &GateEvent) {
        let Some(execution) = self.execution(of) else { return };
        let Some(cycle) = execution.gate() else { return };
        match change {
            GateEvent::AttemptEnded(_) => self.land(link, of, &cycle.last_decision()),
            GateEvent::Held { .. } | GateEvent::Closed { .. } => {
                let denial = cycle.standing_decision().and_then(|decision| decision.denial);
                let reason = cycle.failed_reason.clone().or(denial.map(|denial| denial.message));
                if let Some((session, reason)) = execution.session_id.clone().zip(reason) {
                    self.jobs.start(link, Job::Steer(of.clone()), |worker| {
                        worker.block_goal(session, reason)
                    });
                }
            }
            GateEvent::Reset { .. } => self.resume(link, of),
            GateEvent::Began(_) | GateEvent::AttemptStarted | GateEvent::Resumed => {}
        }
    }

    /// The execution has its outcome, so no pass could change anything.
    pub(super) fn abandon_flight(&mut self, link: &Link, of: &ExecutionRef) {
        self.jobs.end(&Job::Examine(of.clone()));
        let decision = match self.execution(of) {
            Some(execution) if execution.own_result == Some(crate::Verdict::Succeeded) => {
                Some(Decision::default())
            }
            execution => {
                execution.and_then(Execution::gate).and_then(Verification::standing_decision)
            }
        };
        self.land(link, of, &decision.unwrap_or_else(Decision::run_over));
    }

    /// Charges an attempt that nothing is carrying out any more, and sends what a reset still owes.
    pub(super) async fn repair_gate(
        &mut self,
        link: &Link,
        of: &ExecutionRef,
    ) -> Result<(), BoardError> {
        let phase = self.state().working(of).and_then(Execution::gate).map(Verification::phase);
        if phase == Some(Phase::Verifying) && !self.flights.contains_key(of) {
            self.commit(link, |decider| {
                decider.progress(of, Progress::Gate(GateNews::interrupted()))
            })
            .await?;
        }
        if !self.jobs.has(&Job::Steer(of.clone())) {
            self.resume(link, of);
        }
        Ok(())
    }

    fn resume(&mut self, link: &Link, of: &ExecutionRef) {
        let execution = self.state().working(of);
        let owed = execution.filter(|it| it.gate().is_some_and(Verification::owes_resumption));
        let Some(session) = owed.and_then(|execution| execution.session_id.clone()) else { return };
        let statement = self.state().task(&of.task_id).map(|task| task.statement());
        let goal = self.state().brief(&of.task_id).map(|brief| &*brief.prompt).or(statement);
        let goal = goal.unwrap_or_default().to_owned();
        self.jobs
            .start(link, Job::Steer(of.clone()), |worker| worker.resume(of.clone(), session, goal));
    }

    /// The execution, even if the last commit has settled it.
    fn execution(&self, of: &ExecutionRef) -> Option<&Execution> {
        self.state().task(&of.task_id)?.executions.iter().rfind(|it| it.id == of.execution_id)
    }
}
