//! What each event does to the state.

use flowledger_ledger::time::Timestamp;

use super::{Event, State, run::Run};
use crate::{
    Execution, ExecutionRef, LaunchStep, Schedule, Status, Task, TaskId, Verdict,
    execution::Outcome,
};

/// How many of a card's executions stay in memory. The history has the rest.
const RECENT_EXECUTIONS: usize = 10;

impl State {
    pub(crate) fn evolve(&mut self, at: Timestamp, event: &Event) {
        match event {
            Event::RequestAccepted { reply, .. } => self.facts.revision = reply.revision,
            Event::Revised { revision } => self.facts.revision = *revision,

            Event::TaskCreated { task } | Event::TaskImported { task } => self.put(task.clone()),
            Event::TaskUpdated { task_id, patch } => {
                self.touch(at, task_id, |task| patch.clone().apply(task))
            }
            Event::TaskMoved { task_id, status } => {
                self.touch(at, task_id, |task| task.status = *status)
            }
            Event::TaskDeleted { task_id } => _ = self.remove(task_id),
            Event::TaskArchived { task_id } => self.touch(at, task_id, |task| {
                task.archived_at = Some(at);
                task.schedule.iter_mut().for_each(Schedule::disable);
            }),
            Event::TaskRestored { task_id } => {
                self.touch(at, task_id, |task| task.archived_at = None)
            }
            Event::ParentSet { task_id, parent_id } => {
                self.touch(at, task_id, |task| task.parent_id = parent_id.clone());
            }
            Event::PermissionConfirmed { task_id, permission } => self.touch(at, task_id, |task| {
                task.permission_confirmed_at = Some(at);
                task.confirmed_permission = *permission;
            }),
            Event::ConfirmationVoided { task_id } => {
                self.edit(task_id, Task::void_confirmation);
            }

            Event::ScheduleSet { task_id, schedule } => {
                self.touch(at, task_id, |task| task.schedule = Some(schedule.clone()));
            }
            Event::ScheduleFired { task_id, .. } => {
                self.on_schedule(task_id, |schedule| schedule.last_triggered_at = Some(at));
            }
            Event::FiresSkipped { task_id, skip } => self.on_schedule(task_id, |schedule| {
                schedule.skipped_fires += skip.count;
                schedule.last_skip = Some(skip.clone());
            }),

            Event::RunOpened { run } => {
                self.close_forgotten(at, run);
                self.open_run(run.clone());
            }
            Event::ExecutionOpened { task_id, execution } => self.touch(at, task_id, |task| {
                task.status = Status::Running;
                task.executions.push(Execution::clone(execution));
            }),
            Event::LaunchBegan { of, deadline_at } => self.on_execution(at, of, |execution| {
                execution.launch = Some(LaunchStep::Session);
                execution.deadline_at = *deadline_at;
            }),
            Event::SessionAttached { of, session_id, workspace_id, workflow } => {
                self.on_execution(at, of, |execution| {
                    execution.session_id = Some(session_id.clone());
                    execution.workflow = workflow.clone();
                    execution.launch = Some(LaunchStep::Configure);
                    if let Some(targets) = &mut execution.targets {
                        targets.workspace_id = workspace_id.clone();
                    }
                });
            }
            Event::LaunchStepBegan { of, step } => self.on_execution(at, of, |execution| {
                execution.launch = Some(*step);
                execution.prompted_at =
                    execution.prompted_at.or((*step == LaunchStep::Prompt).then_some(at));
            }),
            Event::LaunchFinished { of, warning } => self.on_execution(at, of, |execution| {
                execution.launch = None;
                execution.warnings.extend(warning.clone());
            }),
            Event::TurnCompleted { of } => {
                self.on_execution(at, of, |execution| execution.turn_completed_at = Some(at));
            }
            Event::ChildrenLost { of, children } => {
                self.on_execution(at, of, |execution| execution.lost_children = children.clone());
            }
            Event::AcceptanceChanged { of, change } => {
                self.on_execution(at, of, |execution| execution.evolve_gate(change, at));
            }
            Event::OutcomeReported { of, outcome, inherited } => {
                self.report(at, of, outcome.clone(), *inherited)
            }
            Event::ExecutionSettled { of, outcome } => self.settle(at, of, outcome.clone()),
            Event::StopRequested { session_id } => _ = self.facts.stops.insert(session_id.clone()),
            Event::StopSent { session_id } => _ = self.facts.stops.remove(session_id),

            Event::SourceImported { .. } | Event::Unknown => {}
        }
    }

    /// Takes the executions that no longer need to be in memory, with the number of the first.
    pub(crate) fn retire(&mut self, id: &TaskId) -> Option<(usize, Vec<Execution>)> {
        self.edit(id, |task| {
            let spare = task.executions.len().saturating_sub(RECENT_EXECUTIONS);
            let count = task.executions[..spare].iter().take_while(|old| !old.is_open()).count();
            task.earlier_executions += count;
            (task.earlier_executions - count, task.executions.drain(..count).collect())
        })
    }

    fn touch(&mut self, at: Timestamp, id: &TaskId, change: impl FnOnce(&mut Task)) {
        self.edit(id, |task| {
            change(task);
            task.updated_at = at;
        });
    }

    fn on_schedule(&mut self, id: &TaskId, change: impl FnOnce(&mut Schedule)) {
        self.edit(id, |task| task.schedule.as_mut().map(change));
    }

    pub(super) fn on_execution(
        &mut self,
        at: Timestamp,
        of: &ExecutionRef,
        change: impl FnOnce(&mut Execution),
    ) {
        self.touch(at, &of.task_id, |task| {
            if let Some(execution) = task.executions.iter_mut().rfind(|it| it.id == of.execution_id)
            {
                change(execution);
            }
        });
    }

    fn report(&mut self, at: Timestamp, of: &ExecutionRef, outcome: Outcome, inherited: bool) {
        if let Some(member) = self.member_mut(&of.task_id) {
            member.own = Some(outcome.clone());
            member.brief = None;
        }
        self.on_execution(at, of, |execution| {
            execution.own_result = Some(outcome.result);
            execution.own_error = outcome.error;
            execution.inherited = inherited;
            execution.verification.iter_mut().for_each(|cycle| cycle.wind_up(at));
        });
    }

    /// A card can run again while it seems busy only if damage took the commit that settled it.
    fn close_forgotten(&mut self, at: Timestamp, run: &Run) {
        for member in run.members.iter().filter(|member| member.result.is_none()) {
            let open = self.task(&member.of.task_id).and_then(Task::open_ref);
            if let Some(earlier) = open.filter(|open| *open != member.of) {
                self.settle(
                    at,
                    &earlier,
                    Outcome::cancelled("its ending is missing from the journal"),
                );
            }
        }
    }

    fn settle(&mut self, at: Timestamp, of: &ExecutionRef, outcome: Outcome) {
        if let Some(member) = self.member_mut(&of.task_id) {
            member.result = Some(outcome.clone());
        }
        self.edit(&of.task_id, |task| task.status = column_after(task, outcome.result));
        self.on_execution(at, of, |execution| execution.settle(outcome, at));
        self.unseat(&of.task_id);
    }
}

fn column_after(task: &Task, verdict: Verdict) -> Status {
    let recurs = task.schedule.as_ref().is_some_and(|schedule| schedule.enabled);
    match verdict {
        Verdict::Succeeded if recurs => Status::Todo,
        Verdict::Succeeded => Status::Done,
        Verdict::Failed => Status::Failed,
        Verdict::Cancelled if task.status == Status::Running => Status::Todo,
        Verdict::Cancelled => task.status,
    }
}
