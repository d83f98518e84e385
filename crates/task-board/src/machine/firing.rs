//! Setting schedules, and what happens when one comes due.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use flowledger_ledger::time::Timestamp;

use super::{Decider, Event};
use crate::{
    MissedFires, Refusal, Reply, Schedule, ScheduleError, ScheduleInput, Skip, SkipReason, Task,
    TaskId, prompt::Firing,
};

/// A fire that is later than this is missed.
const LATENESS_MAX: Duration = Duration::from_secs(60);
/// One outage counts no more missed fires of a card than this.
const MISSED_FIRES_COUNTED_MAX: usize = 10_000;
const FIRES_SHOWN: usize = 3;
/// A commit takes no further fire once it has this many events.
const COMMIT_EVENTS_MAX: usize = 1024;

/// How many fires were due and the last of them, by expression, zone and the first. Cards often
/// share all three, and counting through a long outage is slow.
type Tallies<'a> = HashMap<(&'a str, &'a str, Timestamp), (u64, Timestamp)>;

impl<'a> Decider<'a> {
    pub(super) fn set_schedule(
        &mut self,
        id: &TaskId,
        input: ScheduleInput,
        reply: &mut Reply,
    ) -> Result<(), Refusal> {
        self.state.task(id).ok_or_else(|| ScheduleError::UnknownTask(id.clone()))?;
        let schedule = self.merged_schedule(self.live(id)?.schedule.clone(), input, reply)?;
        self.emit(Event::ScheduleSet { task_id: id.clone(), schedule });
        Ok(())
    }

    pub(super) fn merged_schedule(
        &self,
        current: Option<Schedule>,
        input: ScheduleInput,
        reply: &mut Reply,
    ) -> Result<Schedule, ScheduleError> {
        let cron = input.cron.or_else(|| Some(current.as_ref()?.cron.clone()));
        let zone = input.time_zone.applied_to(current.as_ref().map(|it| it.time_zone.clone()));
        let current = current.unwrap_or_default();
        let mut schedule = Schedule {
            enabled: input.enabled.unwrap_or(current.enabled),
            cron: cron.ok_or(ScheduleError::NoExpression)?,
            time_zone: zone.unwrap_or_else(|| self.situation.settings.time_zone.clone()),
            missed: input.missed.unwrap_or(current.missed),
            next_run_at: None,
            error: None,
            ..current
        };
        let timetable = schedule.timetable()?;
        if schedule.enabled {
            let next = schedule.next_after(self.now)?;
            schedule.next_run_at = Some(next);
            reply.next_fires = timetable.starting_at(next).take(FIRES_SHOWN).collect();
        }
        reply.time_zone = Some(schedule.time_zone.clone());
        Ok(schedule)
    }

    /// Deals with the first of the schedules that were due when the board woke, and returns how
    /// many. It stops before a relative of an earlier card, which has to see that card's run.
    pub(crate) fn fire_some(
        &mut self,
        due: &[TaskId],
        woke_at: Timestamp,
        was_watching: bool,
    ) -> usize {
        let state = self.state;
        let (mut families, mut tallies) = (HashSet::new(), Tallies::new());
        let (mut taken, mut revision) = (0, state.revision());
        for id in due {
            let root = state.task(id).and_then(|task| state.lineage(task).last());
            let events_before = self.events.len();
            if events_before >= COMMIT_EVENTS_MAX || !families.insert(root.map(|root| &root.id)) {
                break;
            }
            self.fire(id, woke_at, was_watching, &mut tallies);
            revision += u64::from(self.events.len() > events_before);
            taken += 1;
        }
        if revision > state.revision() {
            self.emit(Event::Revised { revision });
        }
        taken
    }

    /// If nothing was watching the clock until the board woke, a fire is missed however recent it is.
    fn fire(
        &mut self,
        id: &TaskId,
        woke_at: Timestamp,
        was_watching: bool,
        tallies: &mut Tallies<'a>,
    ) {
        let Some(task) = self.state.task(id) else { return };
        let Some(schedule) = &task.schedule else { return };
        let Some(first) = schedule.next_run_at.filter(|due| *due <= woke_at) else { return };
        let Ok(timetable) = schedule.timetable() else {
            let schedule = schedule.clone().aimed_from(woke_at);
            return self.emit(Event::ScheduleSet { task_id: id.clone(), schedule });
        };

        let is_on_time = was_watching && woke_at <= first + LATENESS_MAX;
        let until = if is_on_time { first } else { woke_at };
        let tally = || {
            let due = timetable.starting_at(first).take_while(|due| *due <= until);
            (
                due.take(MISSED_FIRES_COUNTED_MAX).count() as u64,
                timetable.last_between(first, until),
            )
        };
        let (count, last) =
            *tallies.entry((&schedule.cron, &schedule.time_zone, first)).or_insert_with(tally);
        let mut fired_ranges = schedule.get_fired_ranges();
        let starts = (is_on_time || schedule.missed == MissedFires::Once)
            && fired_ranges.find_end(last).is_none();
        if starts {
            fired_ranges.insert(last, &timetable);
        }
        let members = (starts && !task.is_busy()).then(|| self.members(task));
        let error =
            members.as_ref().and_then(|members| members.as_ref().err()).map(Refusal::to_string);
        let rolled = Schedule { last_due_at: Some(last), fired_ranges, error, ..schedule.clone() }
            .aimed_from(until);
        self.emit(Event::ScheduleSet { task_id: id.clone(), schedule: rolled });

        self.skip(task, first, count - u64::from(starts), SkipReason::Missed);
        match members {
            Some(Ok(members)) => {
                self.emit(Event::ScheduleFired { task_id: id.clone(), due_at: last });
                self.open_run(&members, None, Some(Firing { due_at: last, schedule }));
            }
            Some(Err(_)) => self.skip(task, last, 1, SkipReason::Refused),
            None => self.skip(task, last, u64::from(starts), SkipReason::Busy),
        }
    }

    fn skip(&mut self, task: &Task, due_at: Timestamp, count: u64, reason: SkipReason) {
        if count > 0 {
            self.emit(Event::FiresSkipped {
                task_id: task.id.clone(),
                skip: Skip { due_at, count, reason },
            });
        }
    }

    /// Aims every schedule that is not due afresh: the clock or a zone's rules may have changed.
    pub(crate) fn aim_schedules(&mut self) {
        let (state, now) = (self.state, self.now);
        for (_, id) in state.due().filter(|(due, _)| *due > now) {
            let Some(stored) = state.task(id).and_then(|task| task.schedule.as_ref()) else {
                continue;
            };
            let schedule = stored.clone().aimed_from(now);
            if schedule != *stored {
                self.emit(Event::ScheduleSet { task_id: id.clone(), schedule });
            }
        }
    }
}
