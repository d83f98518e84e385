//! Merging cards from elsewhere into the board, in one commit.

use std::collections::{HashMap, HashSet};

use super::{
    Decider, Event, Recalled,
    fold::Fold,
    progress::interrupted_start,
    run::{Member, Run},
};
use crate::{
    Execution, ExecutionRef, ImportReport, RunGroupId, Schedule, Status, Task, TaskId, TeamRole,
    execution::Outcome,
};

/// Far past any board's setting. Every look at a card walks its ancestors.
const DEPTH_MAX: usize = 64;
/// Further warnings are only counted.
const NOTES_MAX: usize = 1000;

/// Cards that have been read and checked, each id once.
#[derive(Debug, Clone)]
pub(crate) struct Batch {
    pub source_id: String,
    pub tasks: Vec<Task>,
    pub notes: Vec<String>,
}

/// The imported cards as they will be stored, laid over the board.
struct Merged<'a> {
    board: &'a super::State,
    tasks: Vec<Task>,
    places: HashMap<TaskId, usize>,
}

impl Merged<'_> {
    fn task(&self, id: &TaskId) -> Option<&Task> {
        self.places.get(id).map(|place| &self.tasks[*place]).or_else(|| self.board.task(id))
    }

    fn parent_of(&self, id: &TaskId) -> Option<&TaskId> {
        self.task(id)?.parent_id.as_ref()
    }

    /// Only once there is no cycle.
    fn ancestors<'m>(&'m self, id: &TaskId) -> impl Iterator<Item = &'m TaskId> + use<'m> {
        std::iter::successors(self.parent_of(id), |id| self.parent_of(id))
    }

    fn repair_links(&mut self, notes: &mut Vec<String>) {
        let mut cut = |tasks: &mut [Task], place: usize, why| {
            if let Some(parent) = tasks[place].parent_id.take() {
                notes.push(format!(
                    "task `{}`: detached from `{parent}`, which {why}",
                    tasks[place].id
                ));
            }
        };
        for place in 0..self.tasks.len() {
            let task = &self.tasks[place];
            match task.parent_id.as_ref().map(|parent| self.task(parent)) {
                Some(None) => cut(&mut self.tasks, place, "does not exist"),
                Some(Some(parent)) if parent.is_archived() && !task.is_archived() => {
                    cut(&mut self.tasks, place, "is archived");
                }
                _ => {}
            }
        }
        for place in self.leading_into_cycles() {
            cut(&mut self.tasks, place, "leads into a cycle");
        }
        for place in 0..self.tasks.len() {
            if self.ancestors(&self.tasks[place].id).nth(DEPTH_MAX).is_some() {
                cut(&mut self.tasks, place, "is nested too deep");
            }
        }
    }

    fn leading_into_cycles(&self) -> Vec<usize> {
        // A card counts as cyclic from when a walk reaches it until that walk finds a root.
        let mut cyclic = HashMap::new();
        let places = 0..self.tasks.len();
        let walk = |place: &usize| {
            let (mut path, mut next) = (Vec::new(), Some(&self.tasks[*place].id));
            while let Some(id) = next.filter(|id| !cyclic.contains_key(id)) {
                cyclic.insert(id, true);
                path.push(id);
                next = self.parent_of(id);
            }
            let verdict = next.is_some_and(|id| cyclic[id]);
            cyclic.extend(path.into_iter().map(|id| (id, verdict)));
            verdict
        };
        places.filter(walk).collect()
    }
}

impl Decider<'_> {
    pub(super) fn import(&mut self, batch: &Batch, recalled: &Recalled) -> ImportReport {
        if recalled.source_imported {
            return ImportReport { repeated: true, ..ImportReport::default() };
        }
        let mut notes = batch.notes.clone();
        let mut ended_elsewhere = Vec::new();
        let tasks: Vec<_> = batch
            .tasks
            .iter()
            .map(|task| self.merge(task, recalled, &mut ended_elsewhere))
            .collect();
        let places =
            tasks.iter().enumerate().map(|(place, task)| (task.id.clone(), place)).collect();
        let mut merged = Merged { board: self.state, tasks, places };
        merged.repair_links(&mut notes);
        bind_confirmations(&mut merged);
        let runs = self.adopt_runs(&mut merged);

        for task in &merged.tasks {
            let error = task.schedule.as_ref().and_then(|schedule| schedule.error.as_ref());
            notes.extend(
                error.map(|error| format!("task `{}`: its schedule says: {error}", task.id)),
            );
            self.emit(Event::TaskImported { task: Box::new(task.clone()) });
        }
        self.mend_stored_cards(&merged, &mut notes);
        self.force_all(ended_elsewhere);
        runs.into_iter().for_each(|run| self.open_adopted(run, &merged));
        self.emit(Event::SourceImported { source_id: batch.source_id.clone() });
        let known = merged.tasks.iter().filter(|task| self.state.task(&task.id).is_some()).count();
        if notes.len() > NOTES_MAX {
            let more = notes.drain(NOTES_MAX..).count();
            notes.push(format!("and {more} more"));
        }
        ImportReport { repeated: false, added: merged.tasks.len() - known, merged: known, notes }
    }

    fn merge(
        &self,
        incoming: &Task,
        recalled: &Recalled,
        ended_elsewhere: &mut Vec<(ExecutionRef, Outcome)>,
    ) -> Task {
        let stored = self.state.task(&incoming.id);
        let task = match stored {
            Some(stored) if stored.updated_at >= incoming.updated_at => stored.clone(),
            _ => self.arriving(incoming, stored),
        };
        let earlier = recalled.earlier_executions.get(&task.id).into_iter().flatten();
        let mut executions: Vec<_> =
            earlier.chain(stored.iter().flat_map(|it| &it.executions)).cloned().collect();
        let mut places: HashMap<_, _> =
            executions.iter().enumerate().map(|(place, it)| (it.id.clone(), place)).collect();
        let live = stored.and_then(Task::open_ref);
        for arrival in &incoming.executions {
            let rank =
                |it: &Execution| (it.ended_at.is_some(), it.ended_at.unwrap_or(it.started_at));
            match (
                places.get(&arrival.id),
                live.as_ref().filter(|of| of.execution_id == arrival.id),
            ) {
                // Its run is open here, so it ends through the fold.
                (_, Some(of)) => {
                    ended_elsewhere.extend(arrival.outcome().map(|it| (of.clone(), it)))
                }
                (Some(&place), _) if rank(arrival) >= rank(&executions[place]) => {
                    executions[place] = arrival.clone()
                }
                (Some(_), _) => {}
                (None, _) => {
                    places.insert(arrival.id.clone(), executions.len());
                    executions.push(arrival.clone());
                }
            }
        }
        executions.sort_by_key(|execution| execution.started_at);

        let newest_open =
            executions.iter().rfind(|it| it.is_open()).filter(|_| !task.is_archived());
        let kept = live.map(|of| of.execution_id).or(newest_open.map(|it| it.id.clone()));
        for other in
            executions.iter_mut().filter(|it| it.is_open() && Some(&it.id) != kept.as_ref())
        {
            other.settle(
                Outcome::cancelled("imported open, on a card that is archived or has another run"),
                self.now,
            );
        }
        let status = if kept.is_some() { Status::Running } else { task.status };
        Task { status, executions, earlier_executions: 0, ..task }
    }

    /// An incoming card that is new, or newer than the stored one.
    fn arriving(&self, incoming: &Task, stored: Option<&Task>) -> Task {
        let mut task = incoming.clone();
        task.acceptance = stored.map_or_default(|stored| stored.acceptance.clone());
        if stored.is_some_and(Task::is_busy) {
            task.archived_at = None;
        }
        let last_due_at = stored.and_then(|stored| stored.schedule.as_ref()?.last_due_at);
        task.schedule = task.schedule.take().map(|schedule| {
            let zone = Some(schedule.time_zone.clone()).filter(|zone| !zone.is_empty());
            Schedule {
                enabled: schedule.enabled && !task.is_archived(),
                time_zone: zone.unwrap_or_else(|| self.situation.settings.time_zone.clone()),
                last_due_at: last_due_at.max(schedule.last_triggered_at),
                ..schedule
            }
            .aimed_from(self.now)
        });
        task
    }

    /// Stored cards that the import bears on: the relatives of cards that it added or replaced.
    fn mend_stored_cards(&mut self, merged: &Merged, notes: &mut Vec<String>) {
        let state = self.state;
        let mut voided = HashSet::new();
        for task in &merged.tasks {
            let stored = state.task(&task.id);
            if stored.is_some_and(|stored| {
                stored.updated_at >= task.updated_at && stored.parent_id == task.parent_id
            }) {
                continue;
            }
            let former = stored.into_iter().flat_map(|stored| state.lineage(stored));
            let present = merged.ancestors(&task.id).filter_map(|id| state.task(id));
            for relative in former.chain(present).filter(|it| voided.insert(&it.id)) {
                if merged.task(&relative.id).is_some_and(|it| it.permission_confirmed_at.is_some())
                {
                    self.emit(Event::ConfirmationVoided { task_id: relative.id.clone() });
                }
            }
            let stranded =
                |child: &&Task| !child.is_archived() && !merged.places.contains_key(&child.id);
            for child in state.children(&task.id).filter(|_| task.is_archived()).filter(stranded) {
                notes.push(format!(
                    "task `{}`: detached from `{}`, which is archived",
                    child.id, task.id
                ));
                self.emit(Event::ParentSet { task_id: child.id.clone(), parent_id: None });
            }
        }
    }

    /// The runs of the open executions that the import brings.
    fn adopt_runs(&self, merged: &mut Merged) -> Vec<Run> {
        let deadline_at = self.situation.settings.run_deadline.map(|limit| self.now + limit);
        let is_new = |task: &Task| self.state.task(&task.id).is_none_or(|stored| !stored.is_busy());
        let (mut order, mut groups) = (Vec::new(), HashMap::<_, Vec<Member>>::new());
        for task in merged.tasks.iter_mut().filter(|task| is_new(task)) {
            let Some(open) = task.executions.iter_mut().rfind(|it| it.is_open()) else { continue };
            let alone = || RunGroupId::of(&task.id, self.state.revision(), self.now.as_millis());
            let group = open.run_group_id.get_or_insert_with(alone).clone();
            open.deadline_at = deadline_at;
            order.extend(groups.insert(group.clone(), Vec::new()).is_none().then_some(group));
        }
        for task in &merged.tasks {
            for execution in task.executions.iter().filter(|it| !it.is_open() || is_new(task)) {
                let Some(members) =
                    execution.run_group_id.as_ref().and_then(|id| groups.get_mut(id))
                else {
                    continue;
                };
                let of =
                    ExecutionRef { task_id: task.id.clone(), execution_id: execution.id.clone() };
                members.push(Member {
                    own: execution.own_outcome(),
                    result: execution.outcome(),
                    ..Member::new(of, None)
                });
            }
        }
        let adopt = |id: RunGroupId| {
            let mut members = groups.remove(&id)?;
            members.sort_by_cached_key(|member| merged.ancestors(&member.of.task_id).count());
            let team = merged.task(&members.first()?.of.task_id)?.team_run;
            let run = Run::new(id, team, members, |id| merged.parent_of(id));
            if team {
                mark_team(&run, merged);
            }
            Some(run)
        };
        order.into_iter().filter_map(adopt).collect()
    }

    /// Opens an imported run, cancels its interrupted starts and settles what is ready.
    fn open_adopted(&mut self, run: Run, merged: &Merged) {
        self.emit(Event::RunOpened { run: run.clone() });
        let mut fold = Fold::new(&run);
        for (place, member) in run.members.iter().enumerate() {
            let open = merged.task(&member.of.task_id).and_then(Task::open_execution);
            if open.is_some_and(|open| open.session_id.is_none()) {
                fold.report(place, interrupted_start(), false);
            }
            if let Some(reason) = open.and_then(|open| open.gate()?.failed_reason.as_ref()) {
                fold.report(place, Outcome::failed(reason), false);
            }
            fold.reconsider(place);
        }
        self.emit_fold(fold);
    }
}

/// A file's confirmation holds for a card that is new here, at the level that it now has.
fn bind_confirmations(merged: &mut Merged) {
    for place in 0..merged.tasks.len() {
        let task = &merged.tasks[place];
        if task.permission_confirmed_at.is_none() {
            continue;
        }
        match merged.board.task(&task.id) {
            Some(stored) if stored.updated_at >= task.updated_at => {}
            Some(_) => merged.tasks[place].void_confirmation(),
            None => merged.tasks[place].confirmed_permission = task.own_permission(),
        }
    }
}

fn mark_team(run: &Run, merged: &mut Merged) {
    for (place, member) in run.members.iter().enumerate() {
        let executions = &mut merged.tasks[merged.places[&member.of.task_id]].executions;
        for execution in executions.iter_mut().filter(|it| it.id == member.of.execution_id) {
            execution.team_role =
                Some(if place == 0 { TeamRole::Lead } else { TeamRole::Teammate });
        }
    }
}
