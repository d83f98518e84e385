//! Which dispatch an ending belongs to, and how long one that fits none is held.

use std::collections::{BTreeSet, VecDeque};

use flowledger_ledger::{
    codec,
    event::{Ending, Event, Evidence, Handle, LostCause, Notice, Proof, Said},
    ids::{DispatchId, HostName, JobId, SessionId},
    lazy_map::LazyMap,
    pipeline::{Command, Counter, Observed, Outcome},
    read_model::{Entry, Status},
    signal::Signal,
    time::Timestamp,
};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::notice::{applied, precedes_start};
use crate::revision::{Statement, revise_ending};

/// Past this many held endings in one session, the oldest is released. As many again are kept, in
/// all, for calls that were lost before their answer.
const HELD_MAX: usize = 4096;

/// The running dispatches with the jobs and children that their endings will name, and the
/// endings that came too early.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobPairing {
    calls: LazyMap<DispatchId, Call>,
    by_handle: BTreeSet<(u128, DispatchId)>,
    held: HashMap<SessionId, VecDeque<Held>>,
    /// Endings that a lost call could have claimed, in case its ack still comes.
    #[serde(with = "codec::as_json")]
    bequests: VecDeque<(DispatchId, Notice)>,
    /// Numbers calls and held endings in one series, to tell which came first.
    next_number: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Call {
    number: u64,
    session: SessionId,
    host: HostName,
    /// By the host's own account.
    started_at: Option<Timestamp>,
    answered: bool,
    job: Option<JobId>,
    child: Option<SessionId>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Held {
    number: u64,
    #[serde(with = "codec::as_json")]
    notice: Notice,
    /// Gets the ending if no call claims it.
    lost: Option<DispatchId>,
    /// One call that may claim it. Only a change to that call makes it look for another.
    claimant: Option<DispatchId>,
}

/// A notice, and what the past holds of it.
pub struct Recalled {
    pub(super) notice: Notice,
    pub(super) seen: bool,
    /// The latest dispatch with its handle, if this machine knows of none that is running.
    pub(super) holder: Option<Box<Entry>>,
}

impl Call {
    fn handles(&self) -> impl Iterator<Item = Handle> + use<> {
        let handles = [self.job.clone().map(Handle::Job), self.child.clone().map(Handle::Child)];
        handles.into_iter().flatten()
    }

    fn fits(&self, dispatch: DispatchId, notice: &Notice) -> bool {
        notice.only_for.is_none_or(|only| only == dispatch)
            && !precedes_start(notice, self.started_at)
    }

    fn has(&self, dispatch: DispatchId, notice: &Notice) -> bool {
        self.fits(dispatch, notice) && self.handles().any(|handle| handle == notice.handle)
    }

    /// Whether an answer or announcement could yet tie this call to the notice.
    fn may_claim(&self, dispatch: DispatchId, notice: &Notice, has_lost_holder: bool) -> bool {
        let is_open_to = match (&notice.handle, &self.child) {
            // A job id can be given out again, so even a lost job's may be this call's.
            (Handle::Job(_), _) => !self.answered,
            (Handle::Child(named), Some(child)) => !self.answered && named == child,
            (Handle::Child(_), None) => !has_lost_holder,
        };
        is_open_to && self.fits(dispatch, notice)
    }

    fn may_claim_held(&self, dispatch: DispatchId, held: &Held) -> bool {
        self.number < held.number && self.may_claim(dispatch, &held.notice, held.lost.is_some())
    }
}

/// The first call of `session` that `may_claim` the notice, searching from the id `first` and
/// wrapping around. Ids are hashes, so few of the calls that are answered are ever the one found.
fn find_claimant(
    calls: &LazyMap<DispatchId, Call>,
    session: &SessionId,
    notice: &Notice,
    first: DispatchId,
    may_claim: impl Fn(DispatchId, &Call) -> bool,
) -> Option<DispatchId> {
    let is_claimant =
        |(id, call): &(&DispatchId, &Call)| call.session == *session && may_claim(**id, call);
    if let Some(only) = &notice.only_for {
        return Some((only, calls.get(only)?)).filter(is_claimant).map(|(id, _)| *id);
    }
    let (start, end) = DispatchId::range_of(session).into_inner();
    let first = first.clamp(start, end);
    calls.range(first..=end).chain(calls.range(start..first)).find(is_claimant).map(|(id, _)| *id)
}

impl JobPairing {
    /// There is more than one when a follow-up has joined a child's run.
    pub(super) fn running_for(
        &self,
        session: &SessionId,
        notice: &Notice,
    ) -> impl Iterator<Item = DispatchId> {
        self.holders(session, &notice.handle)
            .filter(|id| self.calls.get(id).is_some_and(|call| call.fits(*id, notice)))
    }

    fn holders(
        &self,
        session: &SessionId,
        handle: &Handle,
    ) -> impl Iterator<Item = DispatchId> + use<'_> {
        let (key, ids) = (handle.key(session), DispatchId::range_of(session));
        self.by_handle.range((key, *ids.start())..=(key, *ids.end())).map(|(_, dispatch)| *dispatch)
    }

    fn calls_of(&self, session: &SessionId) -> impl Iterator<Item = (DispatchId, &Call)> {
        let calls = self.calls.range(DispatchId::range_of(session));
        calls.filter(move |(_, call)| call.session == *session).map(|(id, call)| (*id, call))
    }

    fn held_in(&self, session: &SessionId) -> impl Iterator<Item = &Held> {
        self.held.get(session).into_iter().flatten()
    }

    pub(super) fn decide_command(
        &self,
        command: &Command,
        recalled: Option<Recalled>,
        out: &mut Outcome,
    ) {
        let is_of = |session, dispatch| {
            self.calls.get(dispatch).is_some_and(|call| &call.session == session)
        };
        // Calls in flight are gone by now: call pairing has closed them.
        match (command, recalled) {
            (Command::Observe(observed), Some(recalled)) => self.take(observed, recalled, out),
            (Command::Observe(observed), None)
                if matches!(observed.observation.signal, Signal::SessionEnded) =>
            {
                for (dispatch, call) in self.calls_of(observed.session()) {
                    let session = call.session.clone();
                    out.emit(Event::Lost { dispatch, session, cause: LostCause::SessionEnded });
                }
            }
            (
                Command::EndLost { session, .. },
                Some(Recalled { notice, holder: Some(holder), .. }),
            ) if holder.dispatch.status == Status::Lost => {
                out.events.extend(applied(&notice, session, holder.dispatch.id));
                let session = session.clone();
                out.events.extend(notice.id.map(|notice| Event::NoticeSeen { session, notice }));
            }
            (Command::Abandon { session, dispatch, cause }, _) if is_of(session, dispatch) => {
                out.emit(Event::Lost {
                    dispatch: *dispatch,
                    session: session.clone(),
                    cause: *cause,
                });
            }
            (Command::Stopped { session, dispatch }, _) if is_of(session, dispatch) => {
                out.emit(Statement::bare(Evidence::Stop).build_settled(
                    session,
                    *dispatch,
                    Ending::Cancelled,
                    None,
                ));
            }
            (Command::HostRestarted { host }, _) => {
                for (dispatch, call) in self.calls.sorted().filter(|(_, call)| call.host == *host) {
                    let session = call.session.clone();
                    out.emit(Event::Lost { dispatch, session, cause: LostCause::HostRestarted });
                }
            }
            _ => {}
        }
    }

    fn take(
        &self,
        observed: &Observed,
        Recalled { notice, seen, holder }: Recalled,
        out: &mut Outcome,
    ) {
        let session = observed.session();
        if seen {
            return out.count(Counter::Repeats);
        }
        // The catalog join, a later stage, may have given the child to a dispatch.
        let catalogued = holder.as_ref().map(|holder| holder.dispatch.id);
        let catalogued = catalogued.filter(|id| {
            self.calls.get(id).is_some_and(|call| call.answered && call.fits(*id, &notice))
        });
        let running: Vec<_> = self.running_for(session, &notice).chain(catalogued).collect();
        out.events
            .extend(running.iter().filter_map(|dispatch| applied(&notice, session, *dispatch)));
        if matches!(notice.said, Said::Word(_)) {
            return out.count(Counter::UnknownStatus);
        }
        // A notice that names its call can end no other, so it may come again once the call is known.
        let is_premature = notice.only_for.is_some() && running.is_empty() && holder.is_none();
        let id = notice.id.clone().filter(|_| !is_premature);
        if running.is_empty() {
            self.take_unpaired(observed, notice, holder.as_deref(), out);
        }
        out.events.extend(id.map(|notice| Event::NoticeSeen { session: session.clone(), notice }));
    }

    fn take_unpaired(
        &self,
        observed: &Observed,
        notice: Notice,
        holder: Option<&Entry>,
        out: &mut Outcome,
    ) {
        let session = observed.session();
        let ends = matches!(notice.said, Said::Ended(_));
        let lost = holder.filter(|holder| ends && holder.dispatch.status == Status::Lost);
        let lost = lost.map(|holder| holder.dispatch.id);
        let has_claimant_since = |number| {
            let may_claim = |id, call: &Call| {
                call.number >= number && call.may_claim(id, &notice, lost.is_some())
            };
            find_claimant(&self.calls, session, &notice, DispatchId::MIN, may_claim).is_some()
        };
        if !has_claimant_since(0) {
            return match (lost, holder) {
                (Some(lost), _) => out.events.extend(applied(&notice, session, lost)),
                (None, Some(holder)) => {
                    out.count(Counter::Repeats);
                    let statement = Statement::from_notice(&notice);
                    let is_imported = observed.is_imported();
                    out.events.extend(revise_ending(holder, &notice.said, statement, is_imported));
                }
                (None, None) => out.count(Counter::Unpaired),
            };
        }
        let covers = |held: &Held| {
            (held.notice.only_for, &held.notice.handle) == (notice.only_for, &notice.handle)
                && !has_claimant_since(held.number)
        };
        if self.held_in(session).any(covers) {
            return out.count(Counter::Repeats);
        }
        out.count(if holder.is_some() && lost.is_none() {
            Counter::Repeats
        } else {
            Counter::Unpaired
        });
        if let Some(oldest) =
            self.held.get(session).filter(|held| held.len() >= HELD_MAX).and_then(VecDeque::front)
        {
            out.events.extend(release(session, oldest));
        }
        let number = self.next_number + 1;
        out.emit(Event::EndingHeld {
            session: session.clone(),
            number,
            notice: Box::new(notice),
            lost,
        });
    }

    pub(super) fn consequences(&self, event: &Event) -> Vec<Event> {
        let (dispatch, session) = match event {
            Event::Acked { dispatch, session, .. }
            | Event::Linked { dispatch, session, .. }
            | Event::Settled { dispatch, session, .. }
            | Event::Lost { dispatch, session, .. } => (*dispatch, session),
            _ => return Vec::new(),
        };
        let Some(call) = self.calls.get(&dispatch).filter(|call| call.answered) else {
            return self.release_unclaimed(session);
        };
        let mut events = Vec::new();
        if let Event::Acked { job: Some(job), .. } = event {
            let same_child = |older: &DispatchId| {
                call.child.is_some()
                    && self.calls.get(older).is_some_and(|older| older.child == call.child)
            };
            let displaced = self.holders(session, &Handle::Job(job.clone()));
            events.extend(displaced.filter(|older| *older != dispatch && !same_child(older)).map(
                |older| Event::Lost {
                    dispatch: older,
                    session: session.clone(),
                    cause: LostCause::JobIdReused,
                },
            ));
        }
        let held = self
            .held_in(session)
            .find(|held| call.number < held.number && call.has(dispatch, &held.notice));
        let bequest = self
            .bequests
            .iter()
            .find(|(heir, notice)| *heir == dispatch && call.has(dispatch, notice));
        match held.map(|held| &held.notice).or(bequest.map(|(_, notice)| notice)) {
            // The ending that this emits releases whatever else is unclaimed.
            Some(notice) => {
                events.extend(held.map(|held| Event::EndingReleased {
                    session: session.clone(),
                    number: held.number,
                }));
                events.extend(applied(notice, session, dispatch));
            }
            None => events.extend(self.release_unclaimed(session)),
        }
        events
    }

    fn release_unclaimed(&self, session: &SessionId) -> Vec<Event> {
        let mut ended = BTreeSet::new();
        let unclaimed = self.held_in(session).filter(|held| held.claimant.is_none());
        let events = unclaimed.flat_map(|held| release(session, held));
        events
            .filter(|event| event.closes().is_none_or(|(dispatch, _)| ended.insert(dispatch)))
            .collect()
    }

    pub(super) fn apply(&mut self, event: &Event) {
        match event {
            Event::Started(started) => {
                let number = self.number();
                let (session, host) = (started.session.clone(), started.host.clone());
                let call = Call {
                    number,
                    session,
                    host,
                    started_at: started.at,
                    answered: false,
                    job: None,
                    child: None,
                };
                self.calls.insert(started.dispatch, call);
            }
            Event::Reopened(reopened) => {
                let (dispatch, session, host) =
                    (reopened.dispatch, reopened.session.clone(), reopened.host.clone());
                self.forget_lost(&session, dispatch);
                // A job id that a newer dispatch has taken stays with that one.
                let is_free = |job: &JobId| {
                    self.holders(&session, &Handle::Job(job.clone())).next().is_none()
                };
                let (job, child) = (reopened.job.clone().filter(is_free), reopened.child.clone());
                let call = Call {
                    number: self.number(),
                    session,
                    host,
                    started_at: reopened.started_at,
                    answered: reopened.answered,
                    job,
                    child,
                };
                self.calls.insert(dispatch, call);
                self.index(dispatch);
            }
            Event::Acked { dispatch, session, job, child, .. } => {
                self.update_call(session, *dispatch, |call| {
                    (call.answered, call.job, call.child) = (true, job.clone(), child.clone());
                });
            }
            Event::Linked {
                dispatch,
                session,
                child,
                proof: Proof::Answer | Proof::Announcement,
            } => self.update_call(session, *dispatch, |call| call.child = Some(child.clone())),
            Event::Settled { dispatch, session, .. } => {
                self.remove(*dispatch);
                self.forget_lost(session, *dispatch);
                self.bequests.retain(|(heir, _)| heir != dispatch);
                self.replace_claimant(session, Some(*dispatch));
            }
            Event::Lost { dispatch, session, .. } => {
                let Some(call) = self.remove(*dispatch) else { return };
                let held = self.held.get(session).into_iter().flatten();
                let claimable =
                    held.filter(|held| held.lost.is_none() && call.may_claim_held(*dispatch, held));
                self.bequests.extend(claimable.map(|held| (*dispatch, held.notice.clone())));
                self.bequests.drain(..self.bequests.len().saturating_sub(HELD_MAX));
                self.replace_claimant(session, Some(*dispatch));
            }
            Event::EndingHeld { session, number, notice, lost } => {
                // It states its number, since pruning changes how many calls a replay counts.
                self.next_number = self.next_number.max(*number);
                let held = Held {
                    number: *number,
                    notice: (**notice).clone(),
                    lost: *lost,
                    claimant: None,
                };
                self.held.entry(session.clone()).or_default().push_back(held);
                self.replace_claimant(session, None);
            }
            Event::EndingReleased { session, number } => {
                if let Some(held) = self.held.get_mut(session) {
                    held.retain(|held| held.number != *number);
                    if held.is_empty() {
                        self.held.remove(session);
                    }
                }
            }
            _ => {}
        }
    }

    fn number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number
    }

    fn update_call(
        &mut self,
        session: &SessionId,
        dispatch: DispatchId,
        update: impl FnOnce(&mut Call),
    ) {
        if let Some(mut call) = self.remove(dispatch) {
            update(&mut call);
            self.calls.insert(dispatch, call);
            self.index(dispatch);
            self.replace_claimant(session, Some(dispatch));
        }
    }

    /// Finds a claimant anew for each held ending that has `previous` as its claimant.
    fn replace_claimant(&mut self, session: &SessionId, previous: Option<DispatchId>) {
        let held = self.held.get_mut(session).into_iter().flatten();
        for held in held.filter(|held| held.claimant == previous) {
            let may_claim = |id, call: &Call| call.may_claim_held(id, held);
            let first = previous.unwrap_or(DispatchId::MIN);
            held.claimant = find_claimant(&self.calls, session, &held.notice, first, may_claim);
        }
    }

    /// Until its answer, a call's mode is unknown, so a notice about its child must wait.
    fn index(&mut self, dispatch: DispatchId) {
        if let Some(call) = self.calls.get(&dispatch).filter(|call| call.answered) {
            self.by_handle
                .extend(call.handles().map(|handle| (handle.key(&call.session), dispatch)));
        }
    }

    fn remove(&mut self, dispatch: DispatchId) -> Option<Call> {
        let call = self.calls.remove(&dispatch)?;
        if call.answered {
            for handle in call.handles() {
                self.by_handle.remove(&(handle.key(&call.session), dispatch));
            }
        }
        Some(call)
    }

    fn forget_lost(&mut self, session: &SessionId, dispatch: DispatchId) {
        for held in self.held.get_mut(session).into_iter().flatten() {
            held.lost.take_if(|lost| *lost == dispatch);
        }
    }
}

fn release(session: &SessionId, held: &Held) -> impl Iterator<Item = Event> + use<> {
    let released = Event::EndingReleased { session: session.clone(), number: held.number };
    std::iter::once(released).chain(held.lost.and_then(|lost| applied(&held.notice, session, lost)))
}
