//! A workflow's dispatches: the running ones in memory, the rest in its history.

mod dispatch;
mod excerpt;
mod filter;
pub mod keys;
mod query;
mod roll;
mod row;
mod rows;
mod sessions;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use self::roll::Rolls;
pub use self::{
    dispatch::{Age, Dispatch, Entry, Status},
    excerpt::{Excerpt, Standing, Tally},
    filter::Filter,
    query::Load,
    row::{FlowRow, Identity, RowKind},
    rows::{ROWS_MAX, Rows},
    sessions::{Child, SessionInfo, SessionLog},
};
use crate::{
    error::StoreError,
    event::{Event, Handle, Proof, Started},
    history::{History, Table},
    ids::{CallId, DispatchId, SessionId},
    lazy_map::LazyMap,
    signal::Usage,
    spares::Spares,
    store::{Projection, Stamp},
    time::Timestamp,
};

const FINISHED: Table<Entry> = Table::new(1);
const NEWEST_FIRST: Table<DispatchId> = Table::for_scans(2);
/// The latest dispatch with each job id or child.
const HANDLES: Table<DispatchId> = Table::new(3);
const CHILDREN: Table<Child> = Table::new(4);
const PARENTS: Table<SessionId> = Table::new(5);
const LOGS: Table<SessionLog> = Table::new(6);
const SEEN: Table<()> = Table::new(7);
const PRUNED: Table<()> = Table::new(8);
const SESSION_INFO: Table<SessionInfo> = Table::new(10);
const BY_CALL: Table<DispatchId> = Table::for_scans(9);

/// The projection of a workflow's journal. Ask it through its [`Store`](crate::store::Store).
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ReadModel {
    running: LazyMap<DispatchId, Box<Entry>>,
    queued: BTreeMap<DispatchId, (SessionId, CallId)>,
    rows: Rows,
    /// Keeps lists in the order of the journal even if the clock steps back.
    latest_start: Timestamp,
    ordinal: u64,
    /// Until this is set, no signal pays for looking in [`PRUNED`].
    any_pruned: bool,
    #[serde(skip)]
    spares: Spares<Box<Entry>>,
    #[serde(skip)]
    rolls: Rolls,
    /// Until a child has told what it used, no dispatch needs to look that up.
    has_child_usage: bool,
}

impl Projection for ReadModel {
    type Event = Event;
    /// Also covers the pipeline's machines, which share the snapshot.
    const LAYOUT: u32 = 4;

    fn apply(
        &mut self,
        stamp: Stamp,
        event: &Event,
        history: &mut History,
    ) -> Result<(), StoreError> {
        match event {
            Event::Started(started) => return self.start(stamp, started, history),
            Event::Reopened(reopened) => {
                return self.update(reopened.dispatch, stamp, event, history);
            }
            Event::Corrected(correction) => {
                self.update(correction.dispatch, stamp, event, history)?;
            }
            Event::Amended(amendment) => self.update(amendment.dispatch, stamp, event, history)?,
            Event::Described { dispatch, .. }
            | Event::Settled { dispatch, .. }
            | Event::Linked { dispatch, .. }
            | Event::Lost { dispatch, .. }
            | Event::StatusNoted { dispatch, .. }
            | Event::StopRequested { dispatch, .. } => {
                self.update(*dispatch, stamp, event, history)?
            }
            Event::Acked { dispatch, session, job, .. } => {
                if let Some(job) = job {
                    history.put(&HANDLES, Handle::Job(job.clone()).key(session), dispatch)?;
                }
                self.update(*dispatch, stamp, event, history)?;
            }
            Event::ChildSeen { session, child, usage, .. } if *usage != Usage::default() => {
                self.has_child_usage = true;
                sessions::apply(event, history, &mut self.rolls)?;
                if let Some(id) =
                    history.get(&HANDLES, Handle::Child(child.clone()).key(session))?
                {
                    self.update(id, stamp, event, history)?;
                }
            }
            Event::Collected { dispatches } => {
                dispatches.iter().try_for_each(|id| self.update(*id, stamp, event, history))?;
            }
            Event::Pruned { dispatch } => self.mark_pruned(dispatch.key(), history)?,
            Event::ChildPruned { session, child } => {
                self.mark_pruned(keys::child(session, child), history)?
            }
            Event::Queued { dispatch, session, call, .. } => {
                self.queued.insert(*dispatch, (session.clone(), call.clone()));
            }
            Event::Admitted { dispatch, .. } | Event::Released { dispatch, .. } => {
                self.queued.remove(dispatch);
            }
            _ => {
                self.rows.add_for_session(stamp.at, event);
                sessions::apply(event, history, &mut self.rolls)?;
            }
        }
        Ok(())
    }
}

impl ReadModel {
    fn mark_pruned(&mut self, key: u128, history: &mut History) -> Result<(), StoreError> {
        self.any_pruned = true;
        history.put(&PRUNED, key, &())
    }

    fn start(
        &mut self,
        stamp: Stamp,
        started: &Started,
        history: &mut History,
    ) -> Result<(), StoreError> {
        self.latest_start = self.latest_start.max(stamp.at);
        self.ordinal = self.ordinal.max(started.ordinal);
        let age = Age {
            at: started.at.unwrap_or(self.latest_start),
            ordinal: self.ordinal,
            seq: stamp.seq,
        };
        let since_first_instant = age.at.as_millis().abs_diff(i64::MIN);
        let oldest_first = u128::from(since_first_instant) << 64 | u128::from(age.seq.0);
        history.put(&NEWEST_FIRST, !oldest_first, &started.dispatch)?;
        history.put(&BY_CALL, keys::call(&started.call, started.dispatch), &started.dispatch)?;
        let entry = match self.spares.take() {
            Some(mut spare) => {
                *spare = Entry::new(started, stamp, age, std::mem::take(&mut spare.evidence));
                spare
            }
            None => Box::new(Entry::new(started, stamp, age, Vec::new())),
        };
        self.rows.add_start(stamp.at, &entry.dispatch, started.hard);
        self.queued.remove(&started.dispatch);
        if let Some(roll) = self.rolls.for_change(&started.session) {
            roll.add(&entry);
        }
        self.running.insert(started.dispatch, entry);
        Ok(())
    }

    /// Makes `entry` the latest dispatch with `child`, which resumes the one that was the latest
    /// before. A link that comes late does not displace a newer dispatch.
    fn index_child(
        &self,
        history: &mut History,
        child: &SessionId,
        entry: &mut Entry,
    ) -> Result<(), StoreError> {
        let dispatch = &mut entry.dispatch;
        let key = Handle::Child(child.clone()).key(&dispatch.session);
        if let Some(previous) = history.get(&HANDLES, key)?.filter(|id| *id != dispatch.id) {
            let previous_age = match self.running.get(&previous) {
                Some(running) => Some(running.age),
                None => history.get(&FINISHED, previous.key())?.map(|finished| finished.age),
            };
            if previous_age > Some(entry.age) {
                return Ok(());
            }
            dispatch.resumes = Some(previous);
        }
        history.put(&HANDLES, key, &dispatch.id)?;
        sessions::adopt(history, &dispatch.session, child)
    }

    fn update(
        &mut self,
        id: DispatchId,
        stamp: Stamp,
        event: &Event,
        history: &mut History,
    ) -> Result<(), StoreError> {
        let found = match self.running.remove(&id) {
            None => history.get(&FINISHED, id.key())?.map(Box::new),
            running => running,
        };
        // Its start was in a record that a repair had to leave out.
        let Some(mut entry) = found else { return Ok(()) };
        match self.rolls.for_change(&entry.dispatch.session) {
            Some(roll) => {
                roll.remove(&entry);
                entry.evolve(stamp, event);
                roll.add(&entry);
            }
            None => entry.evolve(stamp, event),
        }
        match event {
            Event::Settled { ending, .. } => {
                self.rows.add_settle(stamp.at, &entry.dispatch, *ending)
            }
            Event::Linked { proof: Proof::Catalog(_), .. } => {
                self.rows.add_link(stamp.at, &entry.dispatch)
            }
            _ => {}
        }
        let uses_announced_usage = self.has_child_usage && !entry.has_log_usage;
        if let Event::Acked { child: Some(child), .. } | Event::Linked { child, .. } = event {
            self.index_child(history, child, &mut entry)?;
        }
        let dispatch = &mut entry.dispatch;
        if let Some(child) = dispatch.child_id.as_ref().filter(|_| uses_announced_usage)
            && dispatch.resumes.is_none()
            && let Some(child) = history.get(&CHILDREN, keys::child(&dispatch.session, child))?
        {
            dispatch.duration_ms = dispatch.duration_ms.max(child.duration_ms);
            dispatch.tokens = dispatch.tokens.max(child.tokens);
        }
        if entry.dispatch.status == Status::Running {
            self.running.insert(id, entry);
        } else {
            history.put(&FINISHED, id.key(), &entry)?;
            self.spares.give(entry);
        }
        Ok(())
    }
}
