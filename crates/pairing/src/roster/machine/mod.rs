//! Admitting calls under the cap, and what follows when a dispatch starts or ends.

mod running;
mod slots;

use std::time::Duration;

use flowledger_ledger::{
    event::{Event, Release, Said},
    ids::{DispatchId, SessionId},
    pipeline::{Command, Counter, Input, Observed, Outcome, Refusal, Response},
    signal::Signal,
    time::Timestamp,
};
use serde::{Deserialize, Serialize};

use self::{
    running::Running,
    slots::{Slots, State},
};

/// An admission whose call has not started by then gives its slot back.
const ADMISSION_TTL: Duration = Duration::from_secs(60);
/// A recorded time that is further ahead than this shows that the clock has been set back.
const CLOCK_STEP_MIN: Duration = Duration::from_secs(60);
/// With this many calls waiting in a workflow, further ones are refused.
const QUEUED_MAX: usize = 100_000;

/// The roster's settings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RosterRules {
    /// Slots for each caller; 0 for no limit.
    pub cap: usize,
    /// A session with this many ancestors is refused admission.
    pub depth_limit: Option<u32>,
}

/// The running dispatches, and the slots that callers hold or wait for.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    running: Running,
    slots: Slots,
    /// The latest time at which a dispatch or a slot was recorded.
    latest_commit_at: Timestamp,
}

/// What the past holds of a command.
#[derive(Default)]
pub struct Recalled {
    /// Whether the call that asks for admission was answered long ago.
    pub(super) answered: bool,
    /// Whether that answer was a refusal.
    pub(super) denied: bool,
    /// The depth of the session that asks.
    pub(super) depth: u32,
    /// The dispatches to collect that are still as they were reported.
    pub(super) uncollected: Vec<DispatchId>,
}

impl Roster {
    pub(super) fn decide_command(
        &self,
        rules: &RosterRules,
        input: &Input,
        recalled: Recalled,
        out: &mut Outcome,
    ) {
        match &input.command {
            Command::Observe(observed) => self.hear(input.at, observed, out),
            Command::DetachQueue if self.slots.has_attached_queue() => {
                out.emit(Event::QueueDetached);
            }
            Command::Admit { .. } => self.admit(rules, input, &recalled, out),
            Command::Withdraw { dispatch, .. } | Command::Abandon { dispatch, .. } => {
                out.events.extend(self.slots.release_unstarted(*dispatch, Release::Withdrawn));
            }
            Command::HostRestarted { host } => {
                let unstarted = self.slots.of_host(host);
                out.events.extend(
                    unstarted.filter_map(|id| self.slots.release_unstarted(id, Release::Withdrawn)),
                );
            }
            Command::Cancel { sessions } => sessions.iter().for_each(|it| self.cancel(it, out)),
            Command::Collect { .. } if !recalled.uncollected.is_empty() => {
                out.emit(Event::Collected { dispatches: recalled.uncollected });
            }
            Command::Tick => {
                out.events.extend(self.slots.overdue(input.at));
                self.undo_clock_step(input.at, out);
                out.response = Response::Silent(self.running.list_silent(input.at));
            }
            _ => {}
        }
    }

    fn cancel(&self, session: &SessionId, out: &mut Outcome) {
        let queued = self.slots.queue(session);
        out.events
            .extend(queued.filter_map(|id| self.slots.release_unstarted(id, Release::Cancelled)));
        // An admitted call may start at any moment, and is then to be stopped too.
        let stoppable = self.running.of(session).chain(self.slots.reserved(session));
        out.events.extend(
            stoppable.map(|dispatch| Event::StopRequested { dispatch, session: session.clone() }),
        );
    }

    /// Starts the timers anew that were set while the clock was ahead of `now`.
    fn undo_clock_step(&self, now: Timestamp, out: &mut Outcome) {
        let limit = now + CLOCK_STEP_MIN;
        if self.latest_commit_at > limit {
            let ahead = self.running.list_heard_after(limit);
            out.events.extend(ahead.map(|dispatch| Event::Heard { dispatch, at: None }));
            out.events.extend(self.slots.expire_reserved_after(limit + ADMISSION_TTL));
        }
    }

    /// Any live signal in a child's session is a sign of life for the dispatch that started it, and
    /// for those that wait for that one. Of an import's signals only `progress` is, as of its time.
    fn hear(&self, now: Timestamp, observed: &Observed, out: &mut Outcome) {
        let session = observed.session();
        let mut alive = match &observed.observation.signal {
            Signal::Progress(call) => vec![observed.dispatch(&call.call_id, &call.message_id)],
            _ if observed.is_imported() => return,
            Signal::ChildHeartbeat { child_id }
                if self.running.with_child(child_id).next().is_none() =>
            {
                self.running.find_unlinked(session)
            }
            _ => Vec::new(),
        };
        if !observed.is_imported() {
            alive.extend(self.running.with_child(session));
        }
        let at = observed.observation.at.filter(|_| observed.is_imported()).map(|at| at.min(now));
        for dispatch in self.running.add_ancestors(alive) {
            if self.running.is_deadline_moved(dispatch, at.unwrap_or(now)) {
                out.emit(Event::Heard { dispatch, at });
            }
        }
    }

    fn admit(&self, rules: &RosterRules, input: &Input, recalled: &Recalled, out: &mut Outcome) {
        let Command::Admit { session, dispatch, call, host, cap, wait_until, .. } = &input.command
        else {
            return;
        };
        let rules = &RosterRules { cap: *cap, ..*rules };
        match self.slots.state(*dispatch) {
            Some(State::Queued { is_attached, until, .. }) => {
                if !is_attached {
                    let (session, call, host) = (session.clone(), call.clone(), host.clone());
                    out.emit(Event::Queued { dispatch: *dispatch, session, call, host, until });
                }
                return out.response = Response::Queued;
            }
            None if self.running.is_only_logged(*dispatch) => {}
            None if recalled.denied => return out.refuse(Refusal::CallIsOver),
            None if !recalled.answered && !self.running.contains(*dispatch) => {}
            _ => return out.count(Counter::Repeats),
        }
        if let Some(limit) = rules.depth_limit.filter(|limit| recalled.depth >= *limit) {
            out.count(Counter::CapDenied);
            return out.refuse(Refusal::DepthExceeded { limit });
        }
        if rules.cap == 0 {
            return;
        }
        let (dispatch, session, host) = (*dispatch, session.clone(), host.clone());
        let may_queue =
            |until: &Timestamp| *until > input.at && self.slots.queued_count() < QUEUED_MAX;
        self.undo_clock_step(input.at, out);
        let is_first = self.slots.find_first_attached(&session).is_none();
        if is_first && self.has_room(rules, input.at, &session, dispatch) {
            out.counts
                .push((Counter::CapPendingMax, self.slots.reserved(&session).count() as u64 + 1));
            out.emit(Event::Admitted { dispatch, session, host, until: input.at + ADMISSION_TTL });
        } else if let Some(until) = wait_until.filter(may_queue) {
            out.emit(Event::Queued { dispatch, session, call: call.clone(), host, until });
            out.response = Response::Queued;
        } else {
            out.count(Counter::CapDenied);
            out.refuse(Refusal::CapReached { cap: rules.cap });
        }
    }

    fn has_room(
        &self,
        rules: &RosterRules,
        now: Timestamp,
        session: &SessionId,
        candidate: DispatchId,
    ) -> bool {
        let is_admitted = |dispatch| self.slots.state(dispatch) == Some(State::InUse);
        let running = self.running.list_slot_holders(session, candidate, is_admitted);
        let is_current = |dispatch: &DispatchId| {
            !self.slots.is_reserved_after(*dispatch, now + CLOCK_STEP_MIN + ADMISSION_TTL)
        };
        let mut load = running.chain(self.slots.reserved(session).filter(is_current));
        rules.cap.checked_sub(1).is_none_or(|last| load.nth(last).is_none())
    }

    pub(super) fn consequence(
        &self,
        rules: &RosterRules,
        at: Timestamp,
        event: &Event,
    ) -> Option<Event> {
        let stop = |dispatch, session: &SessionId| {
            let wanted = self.running.is_to_stop(dispatch);
            wanted.then(|| Event::StopRequested { dispatch, session: session.clone() })
        };
        let promote = |session: &SessionId| {
            let first = self.slots.find_first_attached(session);
            let first = first.filter(|first| self.has_room(rules, at, session, *first))?;
            self.slots.admit_queued(first, at + ADMISSION_TTL)
        };
        match event {
            Event::Settled { dispatch, session, .. } | Event::Lost { dispatch, session, .. } => {
                self.slots.release(*dispatch, Release::Ended).or_else(|| promote(session))
            }
            // The call was refused, or failed, before the host reported its start.
            Event::AnswerHeld { dispatch, answer, .. }
                if !matches!(answer.said, Said::RunsOn(_)) =>
            {
                self.slots.release(*dispatch, Release::Ended)
            }
            // A cap that was raised since the last run leaves room ahead of the queue.
            Event::Released { session, .. }
            | Event::Admitted { session, .. }
            | Event::Queued { session, .. } => promote(session),
            Event::Started(started) => stop(started.dispatch, &started.session),
            Event::Acked { dispatch, session, .. } | Event::Linked { dispatch, session, .. } => {
                stop(*dispatch, session)
            }
            _ => None,
        }
    }

    pub(super) fn apply(&mut self, at: Timestamp, event: &Event) {
        if matches!(
            event,
            Event::Started(_)
                | Event::Reopened(_)
                | Event::Acked { .. }
                | Event::Heard { .. }
                | Event::Admitted { .. }
        ) {
            self.latest_commit_at = self.latest_commit_at.max(at);
        }
        self.running.apply(at, event);
        if let Some(dispatch) = self.slots.apply(event) {
            self.running.mark_to_stop(dispatch);
        }
        // An import recorded the start before the call asked for admission.
        if let Event::Admitted { dispatch, .. } = event
            && self.running.contains(*dispatch)
        {
            self.slots.take_into_use(*dispatch);
        }
    }

    pub(super) fn next_due(&self) -> Option<Timestamp> {
        self.running.next_deadline().into_iter().chain(self.slots.next_due()).min()
    }
}
