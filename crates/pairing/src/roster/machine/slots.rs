//! Admissions, each under the id of its own call, from the queue to their one release.

use std::collections::{BTreeMap, BTreeSet};

use flowledger_ledger::{
    event::{Event, Release},
    ids::{DispatchId, HostName, SessionId},
    lazy_map::LazyMap,
    time::Timestamp,
};
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Slots {
    all: LazyMap<DispatchId, Slot>,
    reserved: BTreeSet<DispatchId>,
    /// Each caller's waiting calls, first come first.
    queues: BTreeMap<(SessionId, u64), DispatchId>,
    /// Those of them that are attached.
    attached_queues: BTreeMap<(SessionId, u64), DispatchId>,
    by_deadline: BTreeSet<(Timestamp, DispatchId)>,
    queued_so_far: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Slot {
    session: SessionId,
    host: HostName,
    state: State,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum State {
    Queued {
        number: u64,
        until: Timestamp,
        /// Whether a caller in the ledger's present owner waits for it.
        is_attached: bool,
    },
    Reserved {
        until: Timestamp,
        to_stop: bool,
    },
    /// The running dispatch now carries the load.
    InUse,
}

fn list_queue(
    queues: &BTreeMap<(SessionId, u64), DispatchId>,
    session: &SessionId,
) -> impl Iterator<Item = DispatchId> {
    let waiting = (!queues.is_empty())
        .then(|| queues.range((session.clone(), 0)..=(session.clone(), u64::MAX)));
    waiting.into_iter().flatten().map(|(_, id)| *id)
}

impl Slots {
    pub(super) fn state(&self, dispatch: DispatchId) -> Option<State> {
        self.all.get(&dispatch).map(|slot| slot.state)
    }

    pub(super) fn reserved(&self, session: &SessionId) -> impl Iterator<Item = DispatchId> {
        let ids = self.reserved.range(DispatchId::range_of(session)).copied();
        ids.filter(move |id| self.all.get(id).is_some_and(|slot| slot.session == *session))
    }

    pub(super) fn queue(&self, session: &SessionId) -> impl Iterator<Item = DispatchId> {
        list_queue(&self.queues, session)
    }

    /// The call that gets the session's next free slot.
    pub(super) fn find_first_attached(&self, session: &SessionId) -> Option<DispatchId> {
        list_queue(&self.attached_queues, session).next()
    }

    pub(super) fn has_attached_queue(&self) -> bool {
        !self.attached_queues.is_empty()
    }

    pub(super) fn is_reserved_after(&self, dispatch: DispatchId, time: Timestamp) -> bool {
        matches!(self.state(dispatch), Some(State::Reserved { until, .. }) if until > time)
    }

    /// Releases the reservations that would last beyond `time`.
    pub(super) fn expire_reserved_after(&self, time: Timestamp) -> impl Iterator<Item = Event> {
        let later = self.reserved.iter().filter(move |id| self.is_reserved_after(**id, time));
        later.filter_map(|id| self.release(*id, Release::Expired))
    }

    pub(super) fn queued_count(&self) -> usize {
        self.queues.len()
    }

    pub(super) fn of_host(&self, host: &HostName) -> impl Iterator<Item = DispatchId> {
        self.all.sorted().filter(move |(_, slot)| slot.host == *host).map(|(id, _)| id)
    }

    pub(super) fn next_due(&self) -> Option<Timestamp> {
        self.by_deadline.first().map(|(until, _)| *until)
    }

    pub(super) fn overdue(&self, now: Timestamp) -> impl Iterator<Item = Event> {
        self.by_deadline.range(..=(now, DispatchId::MAX)).filter_map(|(_, id)| {
            let queued = matches!(self.state(*id)?, State::Queued { .. });
            self.release(*id, if queued { Release::TimedOut } else { Release::Expired })
        })
    }

    pub(super) fn admit_queued(&self, dispatch: DispatchId, until: Timestamp) -> Option<Event> {
        let Slot { session, host, .. } = self.all.get(&dispatch)?;
        Some(Event::Admitted { dispatch, session: session.clone(), host: host.clone(), until })
    }

    pub(super) fn release(&self, dispatch: DispatchId, why: Release) -> Option<Event> {
        Some(Event::Released { dispatch, session: self.all.get(&dispatch)?.session.clone(), why })
    }

    pub(super) fn release_unstarted(&self, dispatch: DispatchId, why: Release) -> Option<Event> {
        self.release(dispatch, why).filter(|_| self.state(dispatch) != Some(State::InUse))
    }

    /// Returns a dispatch that has started although its caller was cancelled.
    pub(super) fn apply(&mut self, event: &Event) -> Option<DispatchId> {
        let slot = |session: &SessionId, host: &HostName, state| Slot {
            session: session.clone(),
            host: host.clone(),
            state,
        };
        match event {
            Event::Queued { dispatch, session, host, until, .. } => {
                self.queued_so_far += 1;
                let number = match self.remove(*dispatch).map(|slot| slot.state) {
                    Some(State::Queued { number, .. }) => number,
                    _ => self.queued_so_far,
                };
                let state = State::Queued { number, until: *until, is_attached: true };
                self.insert(*dispatch, slot(session, host, state));
            }
            Event::QueueDetached => {
                for dispatch in std::mem::take(&mut self.attached_queues).into_values() {
                    if let Some(Slot { state: State::Queued { is_attached, .. }, .. }) =
                        self.all.get_mut(&dispatch)
                    {
                        *is_attached = false;
                    }
                }
            }
            Event::Admitted { dispatch, session, host, until } => {
                self.remove(*dispatch);
                self.insert(
                    *dispatch,
                    slot(session, host, State::Reserved { until: *until, to_stop: false }),
                );
            }
            Event::Released { dispatch, .. } => drop(self.remove(*dispatch)),
            Event::StopRequested { dispatch, .. } => {
                if let State::Reserved { to_stop, .. } = &mut self.all.get_mut(dispatch)?.state {
                    *to_stop = true;
                }
            }
            Event::Started(started) => return self.take_into_use(started.dispatch),
            Event::Reopened(reopened) => return self.take_into_use(reopened.dispatch),
            _ => {}
        }
        None
    }

    pub(super) fn take_into_use(&mut self, dispatch: DispatchId) -> Option<DispatchId> {
        let slot = self.remove(dispatch)?;
        let to_stop = matches!(slot.state, State::Reserved { to_stop: true, .. });
        self.insert(dispatch, Slot { state: State::InUse, ..slot });
        to_stop.then_some(dispatch)
    }

    fn insert(&mut self, dispatch: DispatchId, slot: Slot) {
        match slot.state {
            State::Queued { number, until, is_attached } => {
                if is_attached {
                    self.attached_queues.insert((slot.session.clone(), number), dispatch);
                }
                self.queues.insert((slot.session.clone(), number), dispatch);
                self.by_deadline.insert((until, dispatch));
            }
            State::Reserved { until, .. } => {
                self.reserved.insert(dispatch);
                self.by_deadline.insert((until, dispatch));
            }
            State::InUse => {}
        }
        self.all.insert(dispatch, slot);
    }

    fn remove(&mut self, dispatch: DispatchId) -> Option<Slot> {
        let slot = self.all.remove(&dispatch)?;
        if let State::Queued { number, .. } = slot.state {
            let key = (slot.session.clone(), number);
            self.queues.remove(&key);
            self.attached_queues.remove(&key);
        }
        if let State::Queued { until, .. } | State::Reserved { until, .. } = slot.state {
            self.reserved.remove(&dispatch);
            self.by_deadline.remove(&(until, dispatch));
        }
        Some(slot)
    }
}
