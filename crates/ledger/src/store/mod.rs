//! State that is a fold over a journal, with snapshots so that opening need not replay it all.

mod aggregate;
mod audit;
mod copy;
mod load;
mod replica;
mod snapshot;

use std::sync::Arc;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_bytes::ByteBuf;
use tokio::sync::oneshot::{self, error::TryRecvError};

use self::snapshot::Snapshot;
pub use self::{
    aggregate::Aggregate,
    audit::{Audit, audit, audit_unread, discard_derived, repair},
    copy::{copy_rest, is_prefix},
    load::{Loaded, Origin, check_snapshot_seq, unless_damaged},
    replica::Replica,
    snapshot::has_snapshot,
};
use crate::{
    codec,
    error::StoreError,
    history::{History, Run},
    ids::Seq,
    signal::Source,
    time::Timestamp,
    writer::Writer,
};

/// The usual gap between snapshots. It bounds the replay after a crash, and the history in memory.
pub(crate) const CHECKPOINT_COMMITS: u64 = 32_768;
/// Replaying fewer commits than this is cheaper than writing a snapshot on close.
const CLOSING_CHECKPOINT_COMMITS: u64 = 128;
/// A usual commit puts no more than this many entries in the history.
const PUTS_PER_COMMIT: u64 = 4;
/// A large snapshot is written less often, so that it costs each commit at most this much.
const SNAPSHOT_BYTES_PER_COMMIT: u64 = 256;

/// State that events build. It is snapshotted with bincode, so it must not use serde's `skip`,
/// `flatten`, `tag` or `untagged`.
pub trait Projection: Default + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Stored as JSON for good. Give it a `#[serde(other)]` variant for kinds of later releases.
    type Event: Serialize + DeserializeOwned + Send + Sync + 'static;

    /// Raise it whenever the state or a history value changes shape or meaning. Derived files with
    /// another number are rebuilt.
    const LAYOUT: u32;

    /// Applies one event. What is finished belongs in `history`, whose errors are the only ones.
    fn apply(
        &mut self,
        stamp: Stamp,
        event: &Self::Event,
        history: &mut History,
    ) -> Result<(), StoreError>;
}

/// Machines that follow the same journal as a projection, and share its snapshots.
pub trait Companions<E>: Default + Send {
    /// Reads what [`Self::save`] wrote.
    fn restore(sections: &[Vec<u8>]) -> Option<Self>;

    /// One section for each machine.
    fn save(&self) -> Result<Vec<Vec<u8>>, StoreError>;

    /// Applies one commit.
    fn evolve(&mut self, at: Timestamp, events: &[E]);
}

impl<E> Companions<E> for () {
    fn restore(_sections: &[Vec<u8>]) -> Option<Self> {
        Some(())
    }

    fn save(&self) -> Result<Vec<Vec<u8>>, StoreError> {
        Ok(Vec::new())
    }

    fn evolve(&mut self, _at: Timestamp, _events: &[E]) {}
}

/// The place and time of an event's commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    /// Its place in the journal.
    pub seq: Seq,
    /// When it was decided.
    pub at: Timestamp,
}

/// A journal's record: the events of one signal or action, which are there whole or not at all.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Commit<Events> {
    /// When they were decided.
    pub at: Timestamp,
    /// What happened, in order.
    pub events: Events,
    /// The log line that caused them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
}

type Written = Result<Vec<Arc<Run>>, StoreError>;

/// A projection and its history, as of some commit.
#[derive(Default)]
pub struct Store<P> {
    /// The open work.
    pub state: P,
    /// The rest.
    pub history: History,
    seq: Seq,
    /// Of the commit at `seq`. It ties a snapshot to its journal.
    last_crc: u32,
    checkpoint_seq: Seq,
    snapshot_bytes: u64,
    checkpoint: Option<oneshot::Receiver<Written>>,
}

impl<P: Projection + Clone> Clone for Store<P> {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), history: self.history.clone(), checkpoint: None, ..*self }
    }
}

impl<P: Projection> Store<P> {
    /// The last commit applied.
    pub fn seq(&self) -> Seq {
        self.seq
    }

    /// Applies the next commit, whose stored form is `json`.
    pub(crate) fn apply(
        &mut self,
        at: Timestamp,
        events: &[P::Event],
        json: &[u8],
    ) -> Result<(), StoreError> {
        self.note_last(json);
        self.apply_ahead(at, events)
    }

    /// As [`Self::apply`], for one of many commits. The last must be given to [`Self::note_last`].
    pub(crate) fn apply_ahead(
        &mut self,
        at: Timestamp,
        events: &[P::Event],
    ) -> Result<(), StoreError> {
        self.seq = self.seq.next();
        let stamp = Stamp { seq: self.seq, at };
        events.iter().try_for_each(|event| self.state.apply(stamp, event, &mut self.history))
    }

    pub(crate) fn note_last(&mut self, json: &[u8]) {
        self.last_crc = crc32fast::hash(json);
    }

    /// Whether the last checkpoint has been written, and lies at least `commits` back.
    pub(crate) fn wants_checkpoint(&mut self, commits: u64) -> Result<bool, StoreError> {
        match self.checkpoint.as_mut().map(oneshot::Receiver::try_recv) {
            Some(Err(TryRecvError::Empty)) => return Ok(false),
            Some(result) => self.end_checkpoint(result.ok())?,
            None => {}
        }
        let interval = commits.max(self.snapshot_bytes / SNAPSHOT_BYTES_PER_COMMIT);
        Ok(self.commits_to_replay() >= interval)
    }

    pub(crate) fn wants_closing_checkpoint(&self) -> bool {
        self.commits_to_replay() >= CLOSING_CHECKPOINT_COMMITS
    }

    /// One commit that changes thousands of things, such as a join's, counts as many.
    fn commits_to_replay(&self) -> u64 {
        (self.seq.0 - self.checkpoint_seq.0)
            .max(self.history.recent_puts() as u64 / PUTS_PER_COMMIT)
    }

    /// Has `writer` store a snapshot in the background, unless it is still storing the last.
    /// `tail` is where the journal ends.
    pub(crate) fn start_checkpoint(
        &mut self,
        writer: &Writer,
        tail: Seq,
        companions: Vec<Vec<u8>>,
    ) -> Result<(), StoreError> {
        if self.checkpoint.is_some() {
            return Ok(());
        }
        let state = codec::encode(&self.state)?;
        self.snapshot_bytes = companions.iter().chain([&state]).map(|part| part.len() as u64).sum();
        self.checkpoint_seq = self.seq;
        let companions = companions.into_iter().map(ByteBuf::from).collect();
        let snapshot = Snapshot { seq: self.seq, last_crc: self.last_crc, state, companions };
        let frozen = self.history.freeze();
        let write = move |folder: &_| snapshot.write(folder, P::LAYOUT, frozen);
        self.checkpoint = Some(writer.derive_snapshot(tail, self.seq, write));
        Ok(())
    }

    async fn finish_checkpoint(&mut self) -> Result<(), StoreError> {
        let Some(checkpoint) = self.take_checkpoint() else { return Ok(()) };
        self.end_checkpoint(checkpoint.await.ok())
    }

    /// The snapshot that is being written. Its result must go to [`Self::end_checkpoint`].
    pub(crate) fn take_checkpoint(&mut self) -> Option<oneshot::Receiver<Written>> {
        self.checkpoint.take()
    }

    pub(crate) fn end_checkpoint(&mut self, result: Option<Written>) -> Result<(), StoreError> {
        self.checkpoint = None;
        match result.unwrap_or(Err(StoreError::Stopped)) {
            Ok(runs) => self.history.adopt(runs),
            Err(error @ StoreError::DerivedDamaged(_)) => return Err(error),
            // Nothing is lost: the entries stay in memory until the next checkpoint.
            Err(error) => tracing::warn!("no snapshot was written: {error}"),
        }
        Ok(())
    }
}
