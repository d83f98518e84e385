//! The truth: an append-only sequence of JSON records with one writer at a time.

#[cfg(feature = "testkit")]
pub mod conformance;
mod file;
mod memory;

use std::{fmt, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use serde::Serialize;

pub use self::{file::FileJournal, memory::MemoryJournal};
use crate::{
    error::{Damage, StoreError},
    fleet::{Lease, Shelf},
    ids::Seq,
};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The result of a journal's work, when it is done.
pub type Pending<T> = BoxFuture<'static, Result<T, StoreError>>;

/// Gives a record's replacement, if it is to have one.
pub type Edit = dyn FnMut(Seq, &[u8]) -> Result<Option<Vec<u8>>, StoreError> + Send;

/// Stores records under consecutive sequence numbers, from 1.
///
/// Claims, appends and releases take effect in the order of the *calls*, whenever their futures
/// are polled, so a writer can keep several appends in flight.
pub trait Journal: fmt::Debug + Send + Sync + 'static {
    /// Becomes the writer, or fails with [`StoreError::Busy`] or [`StoreError::NotOwner`] if
    /// another handle is.
    ///
    /// Claiming again fences the earlier epoch. Every record up to the tail is then durable.
    fn claim(&self) -> Pending<Claim>;

    /// Adds `records` after `tail`, and completes once they and all before them are durable.
    ///
    /// Fails with [`StoreError::Fenced`] or [`StoreError::StaleTail`] and changes nothing if
    /// `epoch` or `tail` is out of date. After [`StoreError::OutcomeUnknown`], some leading
    /// records may be there, each one whole. After any other error none is, and no later append
    /// of this epoch succeeds.
    fn append(&self, epoch: Epoch, tail: Seq, records: Records) -> Pending<()>;

    /// Some of the records that follow `after`; none only at the end. Needs no claim.
    fn read(&self, after: Seq, reach: Reach) -> Pending<Page>;

    /// Ends the claim, so that another handle can write.
    fn release(&self, epoch: Epoch) -> Pending<()>;

    /// Keeps damaged bytes aside and salvages the records around them, which it may renumber.
    /// Returns what it found.
    fn repair(&self) -> Pending<Vec<Damage>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    /// Puts what `edit` returns in the place of each record for which it returns something, oldest
    /// first. Sequence numbers stay. It fails if the journal has another writer. `edit` may be
    /// called again for a record that could not be replaced.
    fn rewrite(&self, _edit: Box<Edit>) -> Pending<()> {
        let unsupported: Box<dyn std::error::Error + Send + Sync> =
            "this back end cannot rewrite a journal, so it cannot be pruned".into();
        Box::pin(async { Err(StoreError::Backend(unsupported.into())) })
    }

    /// Completes when there may be records after `after`. By default that is after a short pause.
    fn wait_for_more(&self, _after: Seq) -> Pending<()> {
        Box::pin(async {
            tokio::time::sleep(POLL_INTERVAL).await;
            Ok(())
        })
    }

    /// This handle's ownership, if another host can take it away.
    fn lease(&self) -> Option<Lease> {
        None
    }

    /// As [`Self::release`], but a handle with a lease stays the owner, and can claim again.
    fn pause(&self, epoch: Epoch) -> Pending<()> {
        self.release(epoch)
    }

    /// Gives up the lease, if this handle has one.
    fn resign(&self) -> Pending<()> {
        Box::pin(async { Ok(()) })
    }

    /// Where the snapshot and index are kept, if not in the journal's directory.
    fn shelf(&self) -> Option<Arc<dyn Shelf>> {
        None
    }
}

/// Counts the claims on a journal. Only the latest can write.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(pub u64);

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The right to append.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    /// To be passed with each append.
    pub epoch: Epoch,
    /// The last record.
    pub tail: Seq,
    /// An unfinished write that has been set aside.
    pub torn: Option<Damage>,
}

/// How far a read goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Every whole record, so all that was ever acknowledged.
    Written,
    /// Only records known to be durable, which a failed write cannot take back.
    Synced,
    /// As `Written`, and damage that changes no record is an error too.
    Audited,
}

/// Consecutive records.
#[derive(Debug, Default)]
pub struct Page {
    /// The records.
    pub records: Records,
    /// An unfinished write, met at the end.
    pub torn: Option<Damage>,
}

/// JSON values, none with a line break in it, in one buffer.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Records {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Records {
    /// Room for `count` records of the usual size.
    pub fn with_capacity(count: usize) -> Self {
        Self { bytes: Vec::with_capacity(count * 256), ends: Vec::with_capacity(count) }
    }

    /// Adds a record that is already JSON.
    pub fn push(&mut self, json: &[u8]) {
        self.bytes.extend_from_slice(json);
        self.ends.push(self.bytes.len());
    }

    /// Adds `value` as a record, and returns its bytes.
    pub fn encode(&mut self, value: &impl Serialize) -> Result<&[u8], StoreError> {
        let start = self.bytes.len();
        if let Err(error) = serde_json::to_writer(&mut self.bytes, value) {
            self.bytes.truncate(start);
            return Err(StoreError::Unencodable(error.to_string()));
        }
        // Opaque host JSON is copied as it came. A line break in it can only be white space.
        if memchr::memchr(b'\n', &self.bytes[start..]).is_some() {
            self.bytes[start..]
                .iter_mut()
                .filter(|byte| **byte == b'\n')
                .for_each(|byte| *byte = b' ');
        }
        self.ends.push(self.bytes.len());
        Ok(&self.bytes[start..])
    }

    /// How many records there are.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The size of all records together.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Keeps the first `len` records.
    pub fn truncate(&mut self, len: usize) {
        self.ends.truncate(len);
        self.bytes.truncate(self.ends.last().copied().unwrap_or(0));
    }

    /// The records, in order.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let starts = std::iter::once(0).chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(start, end)| &self.bytes[start..*end])
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for Records {
    fn from_iter<I: IntoIterator<Item = T>>(records: I) -> Self {
        let mut all = Self::default();
        records.into_iter().for_each(|record| all.push(record.as_ref()));
        all
    }
}
