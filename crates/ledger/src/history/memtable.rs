//! The entries that are not in a run yet.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    hash::BuildHasher,
    ops::{Range, RangeInclusive},
    sync::OnceLock,
};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use serde::Serialize;

use super::{Key, merge::Cursor};
use crate::{codec, error::StoreError};

/// How many values are fetched from memory side by side.
const FETCHED_TOGETHER: usize = 32;
const CACHE_LINE_BYTES: usize = 64;

/// Each table's puts are apart, so that scanning one costs the others nothing.
#[derive(Clone, Default)]
pub(super) struct Memtable(BTreeMap<u8, Puts>);

/// An id, and the place of its value.
type Put = (u128, Range<usize>);

/// A put only appends, and touches an index that is small enough to stay in the processor's cache.
#[derive(Clone, Default)]
struct Puts {
    puts: Vec<Put>,
    values: Vec<u8>,
    /// Positions in `puts`, if the table has look-ups.
    latest: HashTable<u32>,
    hasher: RandomState,
    /// Made by the first scan, and kept up only from then on.
    order: OnceLock<BTreeMap<u128, Range<usize>>>,
}

impl Memtable {
    /// An empty one, with room for a little more than this one holds.
    pub(super) fn successor(&self) -> Self {
        Self(self.0.iter().map(|(table, puts)| (*table, puts.successor())).collect())
    }

    pub(super) fn put(&mut self, key: Key, value: &impl Serialize) -> Result<(), StoreError> {
        let table = self.0.entry(key.table).or_default();
        let start = table.values.len();
        codec::encode_onto(&mut table.values, value)?;
        table.index(key, start..table.values.len());
        Ok(())
    }

    pub(super) fn get(&self, key: Key) -> Option<&[u8]> {
        let (Puts { puts, values, latest, hasher, .. }, id) = (self.0.get(&key.table)?, key.id());
        let position = latest.find(hasher.hash_one(id), |it| puts[*it as usize].0 == id)?;
        Some(&values[puts[*position as usize].1.clone()])
    }

    /// A key that was put twice counts twice.
    pub(super) fn len(&self) -> usize {
        self.0.values().map(|table| table.puts.len()).sum()
    }

    /// `keys` must be of one table, and not empty.
    pub(super) fn cursor(&self, keys: RangeInclusive<Key>) -> Option<Box<dyn Cursor + '_>> {
        let (table, ids) = (keys.start().table, keys.start().id()..=keys.end().id());
        let puts = self.0.get(&table)?;
        let order = puts.order.get_or_init(|| puts.sorted().into_iter().collect());
        let entry = move |(id, place): (&u128, &Range<usize>)| {
            (Key::new(table, *id), &puts.values[place.clone()])
        };
        Some(cursor_over(order.range(ids).map(entry)))
    }

    pub(super) fn whole(&self) -> Box<dyn Cursor + '_> {
        cursor_over(self.0.iter().flat_map(|(table, puts)| puts.whole(*table)))
    }
}

impl Puts {
    fn successor(&self) -> Self {
        let room = |len: usize| len + len / 8;
        Self {
            puts: Vec::with_capacity(room(self.puts.len())),
            values: Vec::with_capacity(room(self.values.len())),
            latest: HashTable::with_capacity(self.latest.len()),
            ..Self::default()
        }
    }

    fn index(&mut self, key: Key, place: Range<usize>) {
        let Self { puts, latest, hasher, order, .. } = self;
        let (id, position) = (key.id(), puts.len() as u32);
        if let Some(order) = order.get_mut() {
            order.insert(id, place.clone());
        }
        puts.push((id, place));
        if key.can_be_looked_up() {
            let id_at = |position: &u32| puts[*position as usize].0;
            let hash_at = |position: &u32| hasher.hash_one(id_at(position));
            latest.entry(hasher.hash_one(id), |it| id_at(it) == id, hash_at).insert(position);
        }
    }

    /// The latest put of each id.
    fn sorted(&self) -> Vec<Put> {
        let mut puts = self.puts.clone();
        puts.sort_unstable_by_key(|(id, place)| (*id, Reverse((place.end, place.start))));
        puts.dedup_by_key(|(id, _)| *id);
        puts
    }

    fn whole(&self, table: u8) -> impl Iterator<Item = (Key, &[u8])> {
        let sorted = self.sorted();
        (0..sorted.len()).map(move |position| {
            if position % FETCHED_TOGETHER == 0 {
                self.fetch(sorted[position..].iter().take(FETCHED_TOGETHER));
            }
            let (id, place) = sorted[position].clone();
            (Key::new(table, id), &self.values[place])
        })
    }

    /// In key order the values lie all over memory. Touching many at once overlaps the waits.
    fn fetch<'a>(&self, puts: impl Iterator<Item = &'a Put>) {
        let lines =
            puts.flat_map(|(_, at)| self.values[at.clone()].iter().step_by(CACHE_LINE_BYTES));
        std::hint::black_box(lines.fold(0, |so_far, byte| so_far ^ byte));
    }
}

fn cursor_over<'a>(entries: impl Iterator<Item = (Key, &'a [u8])> + 'a) -> Box<dyn Cursor + 'a> {
    Box::new(MemtableCursor { entries, value: &[] })
}

struct MemtableCursor<'a, Entries> {
    entries: Entries,
    value: &'a [u8],
}

impl<'a, Entries: Iterator<Item = (Key, &'a [u8])>> Cursor for MemtableCursor<'a, Entries> {
    fn advance(&mut self) -> Result<Option<Key>, StoreError> {
        Ok(self.entries.next().map(|(key, value)| {
            self.value = value;
            key
        }))
    }

    fn value(&self) -> &[u8] {
        self.value
    }
}
