//! What is finished, kept on disk so that memory and the time to open follow open work.
//!
//! Recent entries sit in memory. Each checkpoint writes them to an immutable, sorted file (a run)
//! and merges runs of like size. This is a small log-structured store of our own because the
//! embedded stores that we measured lock other processes out, or check no checksum on a read.

mod filter;
mod memtable;
mod merge;
mod run;
mod run_writer;

use std::{marker::PhantomData, ops::RangeInclusive, path::Path, sync::Arc};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub(crate) use self::run::{Run, RunOutline};
use self::{
    filter::Probe,
    memtable::Memtable,
    merge::{Cursor, Merge},
};
use crate::{
    codec,
    disk::Folder,
    error::{Damage, StoreError},
    ids::{SESSION_BITS, Seq},
};

/// A run is rewritten once what is newer than it is this many times its size.
const MERGE_RATIO: usize = 7;

/// Set in the number of a table whose keys are in no filter or hash table.
const FOR_SCANS: u8 = 0x80;

/// Names a map from 128-bit keys to values of one type. Values are stored with bincode.
#[derive(Debug)]
pub struct Table<V>(u8, PhantomData<fn(V) -> V>);

impl<V> Table<V> {
    /// The table with this number, which no other table of the same history may have.
    pub const fn new(number: u8) -> Self {
        assert!(number < FOR_SCANS);
        Self(number, PhantomData)
    }

    /// As [`Self::new`], for a table that is only ever scanned, whose puts then cost less.
    pub const fn for_scans(number: u8) -> Self {
        Self(Self::new(number).0 | FOR_SCANS, PhantomData)
    }

    fn key(&self, id: u128) -> Key {
        Key::new(self.0, id)
    }
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
struct Key {
    table: u8,
    high: u64,
    low: u64,
}

impl Key {
    const MAX: Self = Self { table: u8::MAX, high: u64::MAX, low: u64::MAX };

    fn new(table: u8, id: u128) -> Self {
        Self { table, high: (id >> 64) as u64, low: id as u64 }
    }

    fn id(self) -> u128 {
        u128::from(self.high) << 64 | u128::from(self.low)
    }

    /// Stands in a filter for all the keys that begin as this one does, which a session's do.
    fn group(self) -> Self {
        Self { high: self.high >> (u64::BITS - SESSION_BITS), low: 0, ..self }
    }

    fn can_be_looked_up(self) -> bool {
        self.table & FOR_SCANS == 0
    }
}

/// Sorted tables, derived from a journal. A read fails with [`StoreError::DerivedDamaged`] rather
/// than give a wrong answer.
#[derive(Clone, Default)]
pub struct History {
    active: Memtable,
    /// On their way into a run. Oldest first, as are the runs.
    frozen: Vec<Arc<Memtable>>,
    runs: Vec<Arc<Run>>,
}

impl History {
    /// Sets the value of `key`.
    pub fn put<V: Serialize>(
        &mut self,
        table: &Table<V>,
        key: u128,
        value: &V,
    ) -> Result<(), StoreError> {
        self.active.put(table.key(key), value)
    }

    /// The value of `key`.
    pub fn get<V: DeserializeOwned>(
        &self,
        table: &Table<V>,
        key: u128,
    ) -> Result<Option<V>, StoreError> {
        let key = table.key(key);
        assert!(key.can_be_looked_up(), "a table for scans has no look-ups");
        if let Some(bytes) = self.memtables().find_map(|memtable| memtable.get(key)) {
            return decode(bytes).map(Some);
        }
        let probe = Probe::new(key);
        for run in self.runs.iter().rev() {
            if let Some(bytes) = run.get(key, &probe)? {
                return decode(&bytes).map(Some);
            }
        }
        Ok(None)
    }

    /// The values of `keys`, in key order.
    pub fn scan<'a, V: DeserializeOwned + 'a>(
        &'a self,
        table: &Table<V>,
        keys: RangeInclusive<u128>,
    ) -> impl Iterator<Item = Result<V, StoreError>> + use<'a, V> {
        let keys = table.key(*keys.start())..=table.key(*keys.end());
        let recent = self.memtables().filter(|_| !keys.is_empty());
        let recent = recent.filter_map(|memtable| memtable.cursor(keys.clone()));
        let group = Some(keys.start().group())
            .filter(|group| group.can_be_looked_up() && *group == keys.end().group());
        let group = group.map(Probe::new);
        // A filter that cannot be read rules nothing out.
        let may_hold =
            |run: &&Arc<Run>| group.as_ref().is_none_or(|it| run.may_hold(it).unwrap_or(true));
        let older = self.runs.iter().rev().filter(may_hold).map(|run| run.cursor(keys.clone()));
        let mut merge = Merge::new(recent.chain(older).collect());
        std::iter::from_fn(move || merge.next().transpose().map(|entry| decode(entry?.1)))
    }

    /// Newest first.
    fn memtables(&self) -> impl Iterator<Item = &Memtable> {
        std::iter::once(&self.active).chain(self.frozen.iter().rev().map(Arc::as_ref))
    }

    /// How many there have been since the last [`Self::freeze`].
    pub(crate) fn recent_puts(&self) -> usize {
        self.active.len()
    }

    pub(crate) fn from_runs(runs: Vec<Arc<Run>>) -> Self {
        Self { runs, ..Self::default() }
    }

    /// Stops changes to what has been put so far, and returns it to be written out.
    pub(crate) fn freeze(&mut self) -> Frozen {
        let successor = self.active.successor();
        self.frozen.push(Arc::new(std::mem::replace(&mut self.active, successor)));
        Frozen { memtables: self.frozen.clone(), runs: self.runs.clone() }
    }

    /// Takes the runs that the last [`Self::freeze`] became.
    pub(crate) fn adopt(&mut self, runs: Vec<Arc<Run>>) {
        self.frozen.clear();
        self.runs = runs;
    }

    /// Reads every byte of every run.
    pub(crate) fn audit(&self) -> Result<(), StoreError> {
        self.runs.iter().try_for_each(|run| run.audit())
    }
}

fn decode<V: DeserializeOwned>(bytes: &[u8]) -> Result<V, StoreError> {
    let damage = || Damage::new(Path::new("index"), 0, "an entry has another layout");
    codec::decode(bytes).ok_or_else(|| StoreError::DerivedDamaged(damage()))
}

/// A history as it stood at a checkpoint.
pub(crate) struct Frozen {
    memtables: Vec<Arc<Memtable>>,
    runs: Vec<Arc<Run>>,
}

impl Frozen {
    /// Writes one new run, named for `seq`, and returns all the runs that now make up the history.
    pub(crate) fn write(mut self, folder: &Folder, seq: Seq) -> Result<Vec<Arc<Run>>, StoreError> {
        let fresh: usize = self.memtables.iter().map(|memtable| memtable.len()).sum();
        if fresh == 0 {
            return Ok(self.runs);
        }
        let (mut newer, mut kept, mut entries) = (fresh, self.runs.len(), fresh);
        for (position, run) in self.runs.iter().enumerate().rev() {
            if run.len() * MERGE_RATIO <= newer {
                (kept, entries) = (position, newer + run.len());
            }
            newer += run.len();
        }
        let merged = self.runs.split_off(kept);
        let recent = self.memtables.iter().rev().map(|memtable| memtable.whole());
        let older = merged.iter().rev().map(|run| run.cursor(Key::default()..=Key::MAX));
        let sources: Vec<Box<dyn Cursor>> = recent.chain(older).collect();
        let run = run_writer::write(folder, format!("{seq}.run"), entries, Merge::new(sources))?;
        self.runs.push(Arc::new(run));
        Ok(self.runs)
    }
}
