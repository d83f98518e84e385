//! The running dispatches, and when each last gave a sign of life.

use std::collections::BTreeSet;

use flowledger_ledger::{
    event::{Event, SilenceTimeout, Watch},
    ids::{DispatchId, SessionId},
    lazy_map::LazyMap,
    read_model::keys,
    time::Timestamp,
};
use serde::{Deserialize, Serialize};

/// A sign of life counts for at most this many levels of a tree.
const TREE_DEPTH_MAX: usize = 64;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Running {
    all: LazyMap<DispatchId, Member>,
    /// Those that a silence timeout applies to.
    by_deadline: BTreeSet<(Timestamp, DispatchId)>,
    by_child: BTreeSet<(u128, DispatchId)>,
    started_count: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Member {
    session: SessionId,
    child: Option<SessionId>,
    watch: Watch,
    silence_timeout: SilenceTimeout,
    heard_at: Timestamp,
    /// Whether `heard_at` is only the time of the import, which the time in its logs replaces.
    has_import_time: bool,
    /// Orders the starts.
    number: u64,
    is_acked: bool,
    to_stop: bool,
}

impl Member {
    fn get_deadline(&self) -> Option<Timestamp> {
        self.silence_timeout.deadline_after(self.heard_at).filter(|_| self.watch != Watch::Ticket)
    }

    /// A host logs a call before it asks for admission, so this one may not have begun to run.
    fn is_only_logged(&self) -> bool {
        self.watch == Watch::Imported && !self.is_acked && self.child.is_none()
    }
}

impl Running {
    pub(super) fn contains(&self, dispatch: DispatchId) -> bool {
        self.all.contains_key(&dispatch)
    }

    /// Whether the dispatch is known only from the record of its call in a log.
    pub(super) fn is_only_logged(&self, dispatch: DispatchId) -> bool {
        self.all.get(&dispatch).is_some_and(Member::is_only_logged)
    }

    pub(super) fn of(&self, session: &SessionId) -> impl Iterator<Item = DispatchId> {
        self.members(session).map(|(id, _)| *id)
    }

    /// The dispatches that count against the cap when `candidate` asks for admission. Calls that
    /// were only logged after it have yet to ask, unless `is_admitted` says that they have.
    pub(super) fn list_slot_holders(
        &self,
        session: &SessionId,
        candidate: DispatchId,
        is_admitted: impl Fn(DispatchId) -> bool,
    ) -> impl Iterator<Item = DispatchId> {
        let own_number = self.all.get(&candidate).map_or(u64::MAX, |member| member.number);
        let holders = self.members(session).filter(move |(id, member)| {
            member.number < own_number || !member.is_only_logged() || is_admitted(**id)
        });
        holders.map(|(id, _)| *id).filter(move |id| *id != candidate)
    }

    fn members(&self, session: &SessionId) -> impl Iterator<Item = (&DispatchId, &Member)> {
        let members = self.all.range(DispatchId::range_of(session));
        members.filter(move |(_, member)| member.session == *session)
    }

    pub(super) fn with_child(&self, child: &SessionId) -> impl Iterator<Item = DispatchId> {
        let key = if self.by_child.is_empty() { 0 } else { keys::session(child) };
        self.by_child.range((key, DispatchId::MIN)..=(key, DispatchId::MAX)).map(|(_, id)| *id)
    }

    /// `dispatches`, and the running dispatches that started their callers, at any depth.
    pub(super) fn add_ancestors(&self, mut dispatches: Vec<DispatchId>) -> BTreeSet<DispatchId> {
        let mut found = BTreeSet::new();
        for _ in 0..TREE_DEPTH_MAX {
            dispatches.retain(|dispatch| found.insert(*dispatch));
            if dispatches.is_empty() {
                break;
            }
            let callers = dispatches.iter().filter_map(|id| Some(&self.all.get(id)?.session));
            dispatches = callers.flat_map(|caller| self.with_child(caller)).collect();
        }
        found
    }

    /// The unanswered calls in the tree of `root` whose child is not known yet.
    pub(super) fn find_unlinked(&self, root: &SessionId) -> Vec<DispatchId> {
        let mut unlinked = Vec::new();
        let mut visited = BTreeSet::from([root]);
        let mut pending = vec![root];
        while let Some(session) = pending.pop() {
            for (id, member) in self.members(session) {
                match &member.child {
                    Some(child) if visited.insert(child) => pending.push(child),
                    None if !member.is_acked => unlinked.push(*id),
                    _ => {}
                }
            }
        }
        unlinked
    }

    pub(super) fn is_to_stop(&self, dispatch: DispatchId) -> bool {
        self.all.get(&dispatch).is_some_and(|member| member.to_stop)
    }

    /// Whether a sign of life at `alive_at` moves the dispatch's deadline.
    pub(super) fn is_deadline_moved(&self, dispatch: DispatchId, alive_at: Timestamp) -> bool {
        self.all.get(&dispatch).is_some_and(|member| {
            member.watch != Watch::Ticket
                && (member.heard_at < alive_at
                    || member.has_import_time && member.heard_at > alive_at)
        })
    }

    /// The dispatches whose last sign of life is later than `time`.
    pub(super) fn list_heard_after(&self, time: Timestamp) -> impl Iterator<Item = DispatchId> {
        let later = self.by_deadline.range((time, DispatchId::MIN)..).map(|(_, id)| *id);
        later.filter(move |id| self.all.get(id).is_some_and(|member| member.heard_at > time))
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.by_deadline.first().map(|(deadline, _)| *deadline)
    }

    pub(super) fn list_silent(&self, now: Timestamp) -> Vec<(SessionId, DispatchId)> {
        let overdue = self.by_deadline.range(..=(now, DispatchId::MAX));
        overdue.filter_map(|(_, id)| Some((self.all.get(id)?.session.clone(), *id))).collect()
    }

    pub(super) fn mark_to_stop(&mut self, dispatch: DispatchId) {
        self.change(dispatch, |member| member.to_stop = true);
    }

    pub(super) fn apply(&mut self, at: Timestamp, event: &Event) {
        match event {
            Event::Started(started) => {
                let member = self.new_member(at, &started.session, started.watch);
                let member = Member { silence_timeout: started.silence_ms, ..member };
                self.insert(started.dispatch, member);
            }
            Event::Reopened(reopened) => {
                let member = Member {
                    silence_timeout: reopened.silence_ms,
                    child: reopened.child.clone(),
                    is_acked: reopened.answered,
                    ..self.new_member(at, &reopened.session, reopened.watch)
                };
                self.insert(reopened.dispatch, member);
            }
            Event::Acked { dispatch, child, .. } => self.change(*dispatch, |member| {
                // The ack uses up the ticket.
                member.watch =
                    if member.watch == Watch::Ticket { Watch::Silence } else { member.watch };
                member.child = child.clone().or(member.child.take());
                member.heard_at = at;
                member.has_import_time = member.watch == Watch::Imported;
                member.is_acked = true;
            }),
            Event::Linked { dispatch, child, .. } => {
                self.change(*dispatch, |member| member.child = Some(child.clone()));
            }
            Event::Heard { dispatch, at: logged_at } => self.change(*dispatch, |member| {
                member.heard_at = logged_at.unwrap_or(at);
                member.has_import_time = false;
            }),
            Event::StopRequested { dispatch, .. } => self.mark_to_stop(*dispatch),
            Event::Settled { dispatch, .. } | Event::Lost { dispatch, .. } => {
                drop(self.remove(*dispatch))
            }
            _ => {}
        }
    }

    fn new_member(&mut self, at: Timestamp, session: &SessionId, watch: Watch) -> Member {
        self.started_count += 1;
        Member {
            session: session.clone(),
            child: None,
            watch,
            silence_timeout: SilenceTimeout::default(),
            heard_at: at,
            has_import_time: watch == Watch::Imported,
            number: self.started_count,
            is_acked: false,
            to_stop: false,
        }
    }

    fn change(&mut self, dispatch: DispatchId, change: impl FnOnce(&mut Member)) {
        if let Some(mut member) = self.remove(dispatch) {
            change(&mut member);
            self.insert(dispatch, member);
        }
    }

    fn insert(&mut self, dispatch: DispatchId, member: Member) {
        self.by_deadline.extend(member.get_deadline().map(|deadline| (deadline, dispatch)));
        self.by_child.extend(member.child.as_ref().map(|child| (keys::session(child), dispatch)));
        self.all.insert(dispatch, member);
    }

    fn remove(&mut self, dispatch: DispatchId) -> Option<Member> {
        let member = self.all.remove(&dispatch)?;
        if let Some(deadline) = member.get_deadline() {
            self.by_deadline.remove(&(deadline, dispatch));
        }
        if let Some(child) = &member.child {
            self.by_child.remove(&(keys::session(child), dispatch));
        }
        Some(member)
    }
}
