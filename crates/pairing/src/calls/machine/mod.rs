//! Which call an answer or an announcement belongs to, whichever of them comes first.

mod events;
mod repeats;

use std::collections::VecDeque;

use flowledger_ledger::{
    codec,
    event::{
        Answered, Ending, Event, Evidence, Handle, LostCause, Proof, Reopened, Said, Started,
        Verdict,
    },
    ids::{DispatchId, HostName, SessionId},
    lazy_map::LazyMap,
    pipeline::{Command, Counter, Input, Observed, Outcome, Refusal},
    read_model::{Entry, Status},
    signal::{CallStarted, Signal, UnkeyedAck},
    text::{Label, LabelKey},
};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

pub(crate) use self::events::generic_call;
use self::{
    events::{checked, linked, reopened, started},
    repeats::{correct_inferred_link, is_revived, repeat_answer, repeat_start, report_run},
};
use super::CallRules;
use crate::revision::Statement;

/// A workflow with this many running dispatches refuses new ones.
const RUNNING_MAX: usize = 1_000_000;
/// Past this many answers and links that wait for their call, the oldest is forgotten.
const EARLY_MAX: usize = 4096;

/// The calls that have started and have no answer yet.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallPairing {
    in_flight: LazyMap<DispatchId, Call>,
    early: HashMap<DispatchId, Early>,
    early_order: VecDeque<DispatchId>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Call {
    session: SessionId,
    host: HostName,
    label: Option<LabelKey>,
    child: Option<SessionId>,
    vetoed: bool,
}

/// What came for a call before its start.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Early {
    #[serde(with = "codec::as_json")]
    answer: Option<Answered>,
    child: Option<SessionId>,
}

/// What the past holds of the call that a signal names.
#[derive(Default)]
pub struct Recalled {
    /// Boxed, since it is large and most signals have none.
    pub(super) entry: Option<Box<Entry>>,
    /// How many dispatches the workflow has running.
    pub(super) running: usize,
    /// Whether the call is known, though its record has been pruned.
    pub(super) pruned: bool,
}

impl Recalled {
    pub(super) fn of(entry: Option<Entry>) -> Self {
        Self { entry: entry.map(Box::new), ..Self::default() }
    }

    fn is_over(&self) -> bool {
        let is_over = |entry: &Entry| entry.answered && entry.dispatch.status != Status::Running;
        self.pruned || self.entry.as_deref().is_some_and(is_over)
    }
}

impl CallPairing {
    pub(super) fn is_in_flight(&self, dispatch: DispatchId) -> bool {
        self.in_flight.contains_key(&dispatch)
    }

    pub(super) fn decide_command(
        &self,
        rules: CallRules,
        input: &Input,
        recalled: Recalled,
        out: &mut Outcome,
    ) {
        let is_of = |session, dispatch| {
            self.in_flight.get(dispatch).is_some_and(|call| &call.session == session)
        };
        match &input.command {
            // A ticket is leave to run a child, which this one would do unrecorded and past the cap.
            Command::Observe(Observed { ticket: true, observation, .. })
                if matches!(observation.signal, Signal::CallStarted(_)) && recalled.is_over() =>
            {
                out.refuse(Refusal::CallIsOver);
            }
            Command::Observe(_) if recalled.pruned => out.count(Counter::Repeats),
            Command::Observe(observed) => self.observe(rules, input, observed, recalled, out),
            Command::Abandon { session, dispatch, cause } if is_of(session, dispatch) => {
                out.emit(Event::Lost {
                    dispatch: *dispatch,
                    session: session.clone(),
                    cause: *cause,
                });
            }
            Command::Stopped { session, dispatch } if is_of(session, dispatch) => {
                out.emit(Statement::bare(Evidence::Stop).build_settled(
                    session,
                    *dispatch,
                    Ending::Cancelled,
                    None,
                ));
            }
            Command::HostRestarted { host } => {
                for (dispatch, call) in
                    self.in_flight.sorted().filter(|(_, call)| call.host == *host)
                {
                    let session = call.session.clone();
                    out.emit(Event::Lost { dispatch, session, cause: LostCause::HostRestarted });
                }
            }
            _ => {}
        }
    }

    fn observe(
        &self,
        rules: CallRules,
        input: &Input,
        observed: &Observed,
        recalled: Recalled,
        out: &mut Outcome,
    ) {
        match (&observed.observation.signal, recalled.entry) {
            (Signal::CallStarted(call), Some(entry)) => repeat_start(observed, call, &entry, out),
            (Signal::CallStarted(_), None) if recalled.running >= RUNNING_MAX => {
                out.refuse(Refusal::TooManyRunning { limit: RUNNING_MAX });
            }
            (Signal::CallStarted(call), None) => {
                self.start(started(rules, input, observed, call), out)
            }
            (Signal::CallEnded(end), entry) => {
                let answer = checked(observed, &end.result, out);
                let dispatch = observed.dispatch(&end.call_id, &end.message_id);
                self.end(observed, dispatch, answer, entry, out);
            }
            (Signal::UnkeyedAck(_), Some(_)) => count_replay(out),
            (Signal::UnkeyedAck(ack), None) => self.end_unkeyed(rules, input, observed, ack, out),
            (Signal::ChildAnnounced(announced), entry) => {
                if announced.child_id == *observed.session() {
                    out.count(Counter::UnusableChild);
                } else if let Some(call) = announced.call_id.get() {
                    let dispatch = observed.dispatch(call, &announced.message_id);
                    self.link(observed.session(), dispatch, &announced.child_id, entry, out);
                }
            }
            (Signal::RunReported(report), Some(entry)) => report_run(observed, report, &entry, out),
            (Signal::RunReported(_), None) => out.count(Counter::Unpaired),
            (Signal::SessionEnded, _) => {
                let session = observed.session();
                let calls = self.in_flight.range(DispatchId::range_of(session));
                for (dispatch, _) in calls.filter(|(_, call)| call.session == *session) {
                    let cause = LostCause::SessionEnded;
                    out.emit(Event::Lost { dispatch: *dispatch, session: session.clone(), cause });
                }
            }
            (Signal::Progress(_), Some(entry)) if entry.dispatch.status == Status::Running => {}
            (Signal::Progress(_), Some(entry)) if is_revived(&entry, observed, input.at) => {
                out.emit(reopened(&entry, entry.watch))
            }
            (Signal::Progress(alive), _)
                if !self.is_in_flight(observed.dispatch(&alive.call_id, &alive.message_id)) =>
            {
                out.count(Counter::Unpaired);
            }
            _ => {}
        }
    }

    fn start(&self, started: Started, out: &mut Outcome) {
        let dispatch = started.dispatch;
        let Some(early) = self.early.get(&dispatch) else {
            return out.emit(Event::Started(started));
        };
        let call = Call { child: early.child.clone(), ..Call::from(&started) };
        out.emit(Event::Started(started));
        out.events.extend(
            call.child
                .as_ref()
                .map(|child| linked(dispatch, &call.session, child, Proof::Announcement)),
        );
        out.events.extend(early.answer.clone().map(|answer| call.answer(dispatch, answer)));
    }

    fn end(
        &self,
        observed: &Observed,
        dispatch: DispatchId,
        answer: Answered,
        entry: Option<Box<Entry>>,
        out: &mut Outcome,
    ) {
        let is_held = self.early.get(&dispatch).is_some_and(|early| early.answer.is_some());
        match (self.in_flight.get(&dispatch), entry) {
            (Some(call), _) => {
                count_answer(&answer, out);
                out.emit(call.answer(dispatch, answer));
            }
            (None, Some(entry)) if !entry.answered && answer.said != Said::Unknown => {
                count_answer(&answer, out);
                if matches!(answer.said, Said::RunsOn(_)) {
                    out.emit(reopened(&entry, entry.watch));
                }
                out.emit(Call::from(&*entry).answer(dispatch, answer));
            }
            (None, Some(entry)) => {
                count_replay(out);
                repeat_answer(&entry, answer, observed.is_imported(), out);
            }
            (None, None) if is_held => count_replay(out),
            (None, None) => {
                count_answer(&answer, out);
                out.count(Counter::Unpaired);
                if !matches!(answer.said, Said::Word(_)) {
                    out.emit(Event::AnswerHeld {
                        dispatch,
                        session: observed.session().clone(),
                        answer: Box::new(answer),
                    });
                }
            }
        }
    }

    fn end_unkeyed(
        &self,
        rules: CallRules,
        input: &Input,
        observed: &Observed,
        ack: &UnkeyedAck,
        out: &mut Outcome,
    ) {
        let (session, answer) = (observed.session(), checked(observed, &ack.result, out));
        count_answer(&answer, out);
        let label = ack.label.as_ref().and_then(Label::key);
        let mut fitting =
            self.in_flight.range(DispatchId::range_of(session)).filter(|(_, call)| {
                call.session == *session
                    && (label.is_none() || call.label.is_none() || call.label == label)
            });
        if let (Some((dispatch, call)), None) = (fitting.next(), fitting.next()) {
            return out.emit(call.answer(*dispatch, answer));
        }
        out.count(Counter::Unpaired);
        let handle =
            answer.child.clone().map(Handle::Child).or(answer.job.clone().map(Handle::Job));
        if let (Some(handle), Said::RunsOn(_)) = (handle, &answer.said) {
            let call = CallStarted::new(generic_call(session, &handle))
                .role("subagent")
                .label("host subagent");
            let started = started(rules, input, observed, &call);
            let ack = Call::from(&started).answer(started.dispatch, answer);
            out.events.extend([Event::Started(started), ack]);
            out.count(Counter::GenericLabel);
        }
    }

    fn link(
        &self,
        session: &SessionId,
        dispatch: DispatchId,
        child: &SessionId,
        entry: Option<Box<Entry>>,
        out: &mut Outcome,
    ) {
        let has_child = match (self.in_flight.get(&dispatch), entry) {
            (Some(call), _) => call.child.is_some(),
            (None, Some(entry)) => {
                out.events.extend(correct_inferred_link(&entry.dispatch, child));
                entry.dispatch.child_id.is_some() && out.events.is_empty()
            }
            (None, None)
                if self.early.get(&dispatch).is_some_and(|early| early.child.is_some()) =>
            {
                true
            }
            (None, None) => return out.emit(Event::LinkHeld { dispatch, child: child.clone() }),
        };
        if has_child {
            return out.count(Counter::Repeats);
        }
        out.emit(linked(dispatch, session, child, Proof::Announcement));
    }

    pub(super) fn apply(&mut self, event: &Event) {
        match event {
            Event::Started(started) => {
                self.early.remove(&started.dispatch);
                self.in_flight.insert(started.dispatch, Call::from(started));
            }
            Event::Reopened(reopened) if !reopened.answered => {
                let Reopened { dispatch, session, host, child, vetoed, .. } =
                    Reopened::clone(reopened);
                self.in_flight.insert(dispatch, Call { session, host, label: None, child, vetoed });
            }
            Event::Described { dispatch, description } => {
                if let Some((call, label)) =
                    self.in_flight.get_mut(dispatch).zip(description.label.as_ref())
                {
                    call.label = label.key();
                }
            }
            Event::Linked { dispatch, child, proof: Proof::Announcement, .. } => {
                if let Some(call) = self.in_flight.get_mut(dispatch) {
                    call.child = Some(child.clone());
                }
            }
            Event::Acked { dispatch, .. }
            | Event::Settled { dispatch, .. }
            | Event::Lost { dispatch, .. } => {
                self.in_flight.remove(dispatch);
            }
            Event::AnswerHeld { dispatch, answer, .. } => {
                self.hold(*dispatch).answer = Some((**answer).clone())
            }
            Event::LinkHeld { dispatch, child } => self.hold(*dispatch).child = Some(child.clone()),
            _ => {}
        }
    }

    fn hold(&mut self, dispatch: DispatchId) -> &mut Early {
        if !self.early.contains_key(&dispatch) {
            if self.early_order.len() == EARLY_MAX {
                self.early_order.pop_front().map(|oldest| self.early.remove(&oldest));
            }
            self.early_order.push_back(dispatch);
        }
        self.early.entry(dispatch).or_default()
    }
}

impl Call {
    fn answer(&self, dispatch: DispatchId, answer: Answered) -> Event {
        let session = self.session.clone();
        match answer.said {
            Said::Ended(ending) => {
                // Hosts report a call that they vetoed as a plain error.
                let ending =
                    if self.vetoed && ending == Ending::Error { Ending::Denied } else { ending };
                let child = answer.child.clone();
                Statement::from_answer(&answer).build_settled(&session, dispatch, ending, child)
            }
            Said::RunsOn(mode) => Event::Acked {
                dispatch,
                session,
                mode,
                job: answer.job,
                child: answer.child.or_else(|| self.child.clone()),
            },
            Said::Unknown => Event::Lost { dispatch, session, cause: LostCause::OutcomeUnknown },
            Said::Word(word) => Event::StatusNoted { dispatch, word },
        }
    }
}

impl From<&Started> for Call {
    fn from(started: &Started) -> Self {
        Self {
            session: started.session.clone(),
            host: started.host.clone(),
            label: started.description.label.as_ref().and_then(Label::key),
            child: None,
            vetoed: started.verdict == Verdict::Denied,
        }
    }
}

impl From<&Entry> for Call {
    fn from(Entry { dispatch, label_key, .. }: &Entry) -> Self {
        Self {
            session: dispatch.session.clone(),
            host: dispatch.host.clone(),
            label: *label_key,
            child: dispatch.child_id.clone(),
            vetoed: dispatch.verdict == Verdict::Denied,
        }
    }
}

fn count_replay(out: &mut Outcome) {
    out.count(Counter::Repeats);
    out.count(Counter::Replayed);
}

fn count_answer(answer: &Answered, out: &mut Outcome) {
    out.count(match answer.said {
        Said::Word(_) => Counter::UnknownStatus,
        Said::RunsOn(_) if answer.child.is_some() || answer.job.is_some() => Counter::Registered,
        Said::Ended(_) if answer.child.is_some() => Counter::SettledAtOnce,
        _ => Counter::NoChildId,
    });
    out.count(Counter::Acks);
}
