//! The questions that a workflow's store answers.

use std::ops::RangeInclusive;

use super::{
    BY_CALL, CHILDREN, Child, Entry, FINISHED, Filter, HANDLES, LOGS, NEWEST_FIRST, PARENTS,
    PRUNED, ReadModel, Rows, SEEN, SESSION_INFO, SessionInfo, SessionLog, Status, keys,
};
use crate::{
    error::StoreError,
    event::Handle,
    history::Table,
    ids::{CallId, DispatchId, SessionId},
    store::Store,
};

/// How much of a workflow's work is open.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Load {
    /// Dispatches that are running.
    pub running: usize,
    /// Calls that wait for a slot.
    pub queued: usize,
}

impl Store<ReadModel> {
    /// How much work is open.
    pub fn load(&self) -> Load {
        Load { running: self.state.running.len(), queued: self.state.queued.len() }
    }

    /// The dispatch with this id.
    pub fn entry(&self, id: DispatchId) -> Result<Option<Entry>, StoreError> {
        match self.state.running.get(&id) {
            Some(running) => Ok(Some(Entry::clone(running))),
            None => self.history.get(&FINISHED, id.key()),
        }
    }

    /// The dispatches that `filter` admits, oldest first. Its `workflow` is not looked at.
    pub fn entries(&self, filter: &Filter) -> Result<Vec<Entry>, StoreError> {
        let Some(ids) = filter.ids() else { return Ok(Vec::new()) };
        let admitted =
            |entry: &Result<Entry, _>| entry.as_ref().map_or(true, |entry| filter.admits(entry));
        let mut entries = match (filter, filter.latest.filter(|_| filter.id_prefix.is_none())) {
            (Filter { call_id: Some(call), .. }, _) => {
                let keys = keys::call(call, *ids.start())..=keys::call(call, *ids.end());
                let mut found: Vec<_> =
                    self.listed_in(&BY_CALL, keys).filter(admitted).collect::<Result<_, _>>()?;
                // A key holds only the first digits of an id.
                found.retain(|entry| ids.contains(&entry.dispatch.id));
                found
            }
            (Filter { status: Some(Status::Running), .. }, _) => {
                self.running_in(ids).filter(|entry| filter.admits(entry)).cloned().collect()
            }
            (Filter { session: None, .. }, Some(count)) => {
                let newest = self.listed_in(&NEWEST_FIRST, 0..=u128::MAX);
                newest.filter(admitted).take(count).collect::<Result<_, _>>()?
            }
            (Filter { session: Some(session), .. }, Some(count)) if !filter.is_picky() => {
                self.newest(session, count)?.entries
            }
            _ => self.all_in(ids).filter(admitted).collect::<Result<_, _>>()?,
        };
        filter.arrange(&mut entries);
        Ok(entries)
    }

    /// Every dispatch of `session`, in no order.
    pub fn entries_of(&self, session: &SessionId) -> Result<Vec<Entry>, StoreError> {
        let mut entries: Vec<_> =
            self.all_in(DispatchId::range_of(session)).collect::<Result<_, _>>()?;
        entries.retain(|entry| entry.dispatch.session == *session);
        Ok(entries)
    }

    fn running_in(&self, ids: RangeInclusive<DispatchId>) -> impl Iterator<Item = &Entry> {
        self.state.running.range(ids).map(|(_, entry)| &**entry)
    }

    fn all_in(
        &self,
        ids: RangeInclusive<DispatchId>,
    ) -> impl Iterator<Item = Result<Entry, StoreError>> {
        let finished = self.history.scan(&FINISHED, ids.start().key()..=ids.end().key());
        // A lost dispatch that has been reopened is still in the history too.
        let is_current = |entry: &Result<Entry, _>| {
            !entry.as_ref().is_ok_and(|entry| self.state.running.contains_key(&entry.dispatch.id))
        };
        finished.filter(is_current).chain(self.running_in(ids).cloned().map(Ok))
    }

    fn listed_in(
        &self,
        index: &Table<DispatchId>,
        keys: RangeInclusive<u128>,
    ) -> impl Iterator<Item = Result<Entry, StoreError>> {
        self.history.scan(index, keys).filter_map(|id| id.and_then(|id| self.entry(id)).transpose())
    }

    /// Whether `session` has any dispatch.
    pub fn has_dispatches(&self, session: &SessionId) -> Result<bool, StoreError> {
        let is_own = |entry: &Result<Entry, _>| {
            entry.as_ref().map_or(true, |entry| entry.dispatch.session == *session)
        };
        Ok(self.all_in(DispatchId::range_of(session)).find(is_own).transpose()?.is_some())
    }

    /// The dispatches of `session` that are running, in no order.
    pub fn running_of(&self, session: &SessionId) -> impl Iterator<Item = &Entry> {
        let in_range = self.running_in(DispatchId::range_of(session));
        in_range.filter(move |entry| entry.dispatch.session == *session)
    }

    /// Whether any dispatch of `session` is running.
    pub fn has_running(&self, session: &SessionId) -> bool {
        self.running_of(session).next().is_some()
    }

    /// The calls of `session` that wait for a slot.
    pub fn queued(&self, session: &SessionId) -> Vec<CallId> {
        let queued = self.state.queued.range(DispatchId::range_of(session));
        queued
            .filter(|(_, (owner, _))| owner == session)
            .map(|(_, (_, call))| call.clone())
            .collect()
    }

    /// The latest dispatch of `session` with this job id or child.
    pub fn holder(
        &self,
        session: &SessionId,
        handle: &Handle,
    ) -> Result<Option<Entry>, StoreError> {
        self.history.get(&HANDLES, handle.key(session))?.map_or(Ok(None), |id| self.entry(id))
    }

    /// Whether the notice, run or other fact with this [key](keys) has been recorded.
    pub fn has_seen(&self, key: u128) -> Result<bool, StoreError> {
        Ok(self.history.get(&SEEN, key)?.is_some())
    }

    /// Whether the dispatch or child with this key has been pruned.
    pub fn is_pruned(&self, key: u128) -> Result<bool, StoreError> {
        Ok(self.state.any_pruned && self.history.get(&PRUNED, key)?.is_some())
    }

    /// Whether something of `session`'s has been pruned or, rarely, of one that shares its keys.
    pub fn may_have_pruned(&self, session: &SessionId) -> Result<bool, StoreError> {
        let first = || self.history.scan(&PRUNED, session.key_range()).next().transpose();
        Ok(self.state.any_pruned && first()?.is_some())
    }

    /// What the host has said of one child of `session`.
    pub fn child(
        &self,
        session: &SessionId,
        child: &SessionId,
    ) -> Result<Option<Child>, StoreError> {
        self.history.get(&CHILDREN, keys::child(session, child))
    }

    /// The children that the host has named: of one session, or of all.
    pub fn children(&self, session: Option<&SessionId>) -> Result<Vec<Child>, StoreError> {
        let keys = session.map_or(0..=u128::MAX, SessionId::key_range);
        let mut children = self.history.scan(&CHILDREN, keys).collect::<Result<Vec<_>, _>>()?;
        children.retain(|child| session.is_none_or(|session| *session == child.session));
        Ok(children)
    }

    /// How many known ancestors `session` has, counting no further than `limit`.
    pub fn depth(&self, session: &SessionId, limit: u32) -> Result<u32, StoreError> {
        let (mut depth, mut key) = (0, keys::session(session));
        while depth < limit
            && let Some(parent) = self.history.get(&PARENTS, key)?
        {
            (depth, key) = (depth + 1, keys::session(&parent));
        }
        Ok(depth)
    }

    /// The project and title of `session`.
    pub fn session_info(&self, session: &SessionId) -> Result<SessionInfo, StoreError> {
        Ok(self.history.get(&SESSION_INFO, keys::session_info(session))?.unwrap_or_default())
    }

    /// What has been read of the log of `session`.
    pub fn log(&self, session: &SessionId) -> Result<SessionLog, StoreError> {
        Ok(self.history.get(&LOGS, keys::session(session))?.unwrap_or_default())
    }

    /// The newest rows of `agent-flow.jsonl`.
    pub fn rows(&self) -> &Rows {
        &self.state.rows
    }

    /// The highest ordinal of any start.
    pub fn ordinal(&self) -> u64 {
        self.state.ordinal
    }
}
