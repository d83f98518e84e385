//! Opening a run, and letting its executions launch.

use super::{
    Brief, Decider, Event, Reusable, idle,
    run::{Member, Run},
};
use crate::{
    Execution, ExecutionId, ExecutionRef, LaunchStep, Refusal, RunGroupId, Targets, Task, TaskId,
    TeamRole,
    prompt::{Company, Firing, compose, teammate_name},
};

impl<'a> Decider<'a> {
    pub(super) fn run(
        &mut self,
        id: &TaskId,
        initiator: Option<&str>,
    ) -> Result<Vec<ExecutionRef>, Refusal> {
        let lacks_teams = self.situation.host.is_some_and(|host| !host.runs_teams);
        if lacks_teams && self.found(id)?.team_run {
            return Err(Refusal::TeamsUnavailable);
        }
        let members = self.members(idle(self.live(id)?)?)?;
        self.situation.host.ok_or(Refusal::NoHost)?;
        Ok(self.open_run(&members, initiator, None))
    }

    /// The cards that a run of `root` would open, if the permission gate lets it.
    pub(super) fn members(&self, root: &'a Task) -> Result<Vec<&'a Task>, Refusal> {
        let mut members = self.state.subtree(root);
        members.retain(|task| task.id == root.id || !task.is_archived() && !task.is_busy());
        self.check_permissions(&members, root.team_run)?;
        Ok(members)
    }

    pub(super) fn open_run(
        &mut self,
        members: &[&'a Task],
        initiator: Option<&str>,
        firing: Option<Firing>,
    ) -> Vec<ExecutionRef> {
        let (state, root) = (self.state, members[0]);
        let group = RunGroupId::of(&root.id, state.revision(), self.now.as_millis());
        let started: Vec<_> = members
            .iter()
            .map(|task| ExecutionRef {
                task_id: task.id.clone(),
                execution_id: ExecutionId::of(&group, &task.id),
            })
            .collect();
        let briefs = briefs(members, &group, firing);
        let seats =
            started.iter().zip(briefs).map(|(of, brief)| Member::new(of.clone(), Some(brief)));
        let parent_of = |id: &TaskId| state.task(id)?.parent_id.as_ref();
        self.emit(Event::RunOpened {
            run: Run::new(group.clone(), root.team_run, seats.collect(), parent_of),
        });

        for (task, of) in members.iter().zip(&started) {
            let role = if task.id == root.id { TeamRole::Lead } else { TeamRole::Teammate };
            let execution = Execution {
                initiated_by: initiator.map(str::to_owned),
                due_at: firing.map(|firing| firing.due_at),
                frozen_at: task.freeze.as_ref().map(|freeze| freeze.frozen_at),
                frozen_by: task.freeze.as_ref().and_then(|freeze| freeze.frozen_by.clone()),
                run_group_id: Some(group.clone()),
                team_role: root.team_run.then_some(role),
                // Teammates work inside the Lead's session settings.
                targets: Some(self.targets(if root.team_run { root } else { task })),
                launch: Some(LaunchStep::Queued),
                verification: match role {
                    _ if !root.team_run => Some(self.arm(task, &[])),
                    TeamRole::Lead => Some(self.arm(task, &members[1..])),
                    TeamRole::Teammate => None,
                },
                ..Execution::opened(of.execution_id.clone(), self.now)
            };
            self.emit(Event::ExecutionOpened {
                task_id: task.id.clone(),
                execution: Box::new(execution),
            });
        }
        started
    }

    fn targets(&self, task: &Task) -> Targets {
        let inherited = |pin: fn(&Task) -> &Option<String>| {
            self.state.lineage(task).find_map(|card| pin(card).clone())
        };
        let handover = task.handover.as_deref().cloned().unwrap_or_default();
        Targets {
            workspace_id: handover.workspace_id.or_else(|| inherited(|card| &card.workspace_id)),
            mode: handover.mode.or_else(|| inherited(|card| &card.mode)),
            model: inherited(|card| &card.model),
            permission: self.state.permission(task).unwrap_or(self.situation.baseline()),
        }
    }

    /// Begins as many queued launches as there are free slots.
    pub(crate) fn fill_slots(&mut self) {
        let settings = self.situation.settings;
        let slots = settings.max_running.map_or(usize::MAX, usize::from);
        let deadline_at = settings.run_deadline.map(|limit| self.now + limit);
        let next = self.state.queue().take(slots.saturating_sub(self.state.slots_taken()));
        self.events.extend(next.map(|of| Event::LaunchBegan { of, deadline_at }));
    }
}

fn briefs(members: &[&Task], group: &RunGroupId, firing: Option<Firing>) -> Vec<Brief> {
    let (root, others) = (members[0], &members[1..]);
    let in_own_session = |task: &Task, company| Brief {
        prompt: compose(task, firing, company),
        goal: task.goal_run,
        reuse: reusable(task).filter(|_| task.reuse_session && !task.team_run),
        teammate: None,
    };
    if !root.team_run {
        let others_briefs = others.iter().map(|task| in_own_session(task, None));
        let root_brief = in_own_session(root, Some(Company::Cascade(others)));
        return std::iter::once(root_brief).chain(others_briefs).collect();
    }
    let names: Vec<_> =
        (1..).zip(others).map(|(place, task)| teammate_name(task, place, group)).collect();
    let lead = in_own_session(root, Some(Company::Team(others, &names)));
    let teammates = others.iter().zip(names).map(|(task, name)| Brief {
        prompt: compose(task, None, None),
        goal: false,
        reuse: None,
        teammate: Some(name),
    });
    std::iter::once(lead).chain(teammates).collect()
}

/// The card's newest session of its own. A teammate's belongs to its Lead.
fn reusable(task: &Task) -> Option<Reusable> {
    let last =
        task.executions.iter().rfind(|past| past.session_id.is_some() && !past.is_teammate())?;
    let Targets { workspace_id, mode, .. } = last.targets.clone().unwrap_or_default();
    Some(Reusable { session_id: last.session_id.clone()?, workspace_id, mode })
}
