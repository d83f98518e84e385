//! What happens to an execution between its opening and its settlement.

use flowledger_ledger::{
    ids::{SessionId, WorkflowId},
    time::Timestamp,
};

use super::{Decider, Event, GateNews, Order};
use crate::{
    Execution, ExecutionRef, Goal, LaunchStep, Refusal, Task, TaskId, TurnEnd,
    execution::{Outcome, bounded_reason},
};

/// News of a working execution, from its launch, its session or a timer.
#[derive(Debug, Clone)]
pub(crate) enum Progress {
    Attached {
        session_id: SessionId,
        workspace_id: Option<String>,
        workflow: Option<WorkflowId>,
    },
    /// The launch is about to take this step.
    Step(LaunchStep),
    Launched {
        warning: Option<String>,
    },
    TurnEnded(TurnEnd),
    /// No dispatch of the session is running.
    Drained {
        lost: Vec<(Timestamp, String)>,
    },
    Gate(GateNews),
    Overdue,
    /// The launch failed, or the session is gone or unreadable.
    Ended(Outcome),
}

impl Decider<'_> {
    /// Returns whether the execution was still working. If not, the news changes nothing.
    pub(crate) fn progress(&mut self, of: &ExecutionRef, news: Progress) -> bool {
        let Some(execution) = self.state.working(of) else { return false };
        match news {
            Progress::Attached { session_id, workspace_id, workflow } => {
                self.emit(Event::SessionAttached {
                    of: of.clone(),
                    session_id,
                    workspace_id,
                    workflow,
                });
                if execution.is_teammate() {
                    // Spawning a teammate prompts it too.
                    self.emit(Event::LaunchFinished { of: of.clone(), warning: None });
                }
            }
            Progress::Step(step) => self.emit(Event::LaunchStepBegan { of: of.clone(), step }),
            // A retry of a write that was recorded after all.
            Progress::Launched { .. } if execution.launch.is_none() => {}
            Progress::Launched { warning } => self.finish_launch(of, warning.as_deref()),
            Progress::TurnEnded(turn) => self.turn_ended(of, execution, turn),
            Progress::Drained { lost } => self.drained(of, execution, lost),
            Progress::Gate(news) => self.gate(of, execution, news),
            Progress::Overdue if execution.running_deadline().is_some_and(|at| at <= self.now) => {
                self.conclude(of, Outcome::failed("the run passed its deadline"));
            }
            Progress::Overdue => {}
            Progress::Ended(outcome) => self.conclude(of, outcome),
        }
        true
    }

    /// Returns whether the session works on an execution.
    pub(crate) fn turn_ended_in(&mut self, session: &SessionId, turn: &TurnEnd) -> bool {
        let of = self.state.working_in(session);
        of.is_some_and(|of| self.progress(&of, Progress::TurnEnded(turn.clone())))
    }

    fn finish_launch(&mut self, of: &ExecutionRef, warning: Option<&str>) {
        self.emit(Event::LaunchFinished { of: of.clone(), warning: warning.map(bounded_reason) });
        let state = self.state;
        let led = state.run_of(&of.task_id).filter(|(run, seat)| run.team && seat.place == 0);
        let teammates = led.into_iter().flat_map(|(run, _)| &run.members[1..]);
        let waiting = teammates.filter(|member| state.working(&member.of).is_some());
        // The Lead's deadline covers them.
        self.events.extend(
            waiting.map(|member| Event::LaunchBegan { of: member.of.clone(), deadline_at: None }),
        );
    }

    fn turn_ended(&mut self, of: &ExecutionRef, execution: &Execution, turn: TurnEnd) {
        if execution.launch.is_some_and(|step| step < LaunchStep::Prompt) {
            return;
        }
        if !turn.is_completed() {
            return self.conclude_turn(of, execution, Outcome::failed(turn.failure()));
        }
        let is_arming = execution.launch.is_some()
            && self.state.brief(&of.task_id).is_some_and(|brief| brief.goal);
        match turn.goal {
            Goal::Active => {}
            Goal::Absent if is_arming => {}
            Goal::Blocked(why) => self.conclude_turn(
                of,
                execution,
                Outcome::failed(&format!("the goal is blocked: {why}")),
            ),
            _ if execution.turn_completed_at.is_some() => {}
            _ => self.emit(Event::TurnCompleted { of: of.clone() }),
        }
    }

    /// A session's work comes to count as a success here, or once the gate has confirmed its pass.
    fn drained(
        &mut self,
        of: &ExecutionRef,
        execution: &Execution,
        lost: Vec<(Timestamp, String)>,
    ) {
        if !execution.is_draining() {
            return;
        }
        // A reused session may have lost children in earlier runs.
        let own = lost.into_iter().filter(|(dispatched_at, _)| execution.spans(*dispatched_at));
        let lost: Vec<_> = own.map(|(_, child)| child).collect();
        if !lost.is_empty() && lost != execution.lost_children {
            self.emit(Event::ChildrenLost { of: of.clone(), children: lost });
        }
        self.conclude_turn(of, execution, Outcome::SUCCEEDED);
    }

    pub(super) fn settle(&mut self, id: &TaskId, order: &Order) -> Result<(), Refusal> {
        let subtree = self.state.subtree(self.live(id)?);
        let open: Vec<_> = subtree.into_iter().filter_map(Task::open_ref).collect();
        if open.is_empty() {
            return Err(Refusal::NothingOpen(id.clone()));
        }
        let outcome = Outcome::cancelled(&format!("settled by {}", order.who()));
        self.force_all(open.into_iter().map(|of| (of, outcome.clone())));
        Ok(())
    }

    /// Ends the launches that nothing is carrying out any more. None is ever sent twice.
    pub(crate) fn end_interrupted_launches(
        &mut self,
        is_under_way: impl Fn(&ExecutionRef) -> bool,
    ) {
        let state = self.state;
        let mut interrupted = Vec::new();
        for member in state.runs().flat_map(|run| &run.members) {
            match state.working(&member.of).and_then(|working| working.launch) {
                _ if is_under_way(&member.of) => {}
                None | Some(LaunchStep::Queued) => {}
                Some(LaunchStep::Goal) => {
                    self.finish_launch(
                        &member.of,
                        Some("the launch was interrupted as it armed the goal"),
                    );
                }
                Some(_) => interrupted.push((member.of.clone(), interrupted_start())),
            }
        }
        self.fold_each(interrupted, |fold, place, outcome| fold.report(place, outcome, false));
    }

    pub(crate) fn stop_sent(&mut self, session_id: SessionId) {
        if self.state.stops_owed().contains(&session_id) {
            self.emit(Event::StopSent { session_id });
        }
    }
}

pub(super) fn interrupted_start() -> Outcome {
    Outcome::cancelled("the start was interrupted")
}
