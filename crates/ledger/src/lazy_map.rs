//! A hash map that is sorted only once somebody asks for a range of it.

use std::{
    collections::BTreeSet,
    hash::Hash,
    ops::{Index, RangeBounds},
    sync::OnceLock,
};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

/// A map with room for no more than this many never shrinks.
const ROOM_KEPT: usize = 8192;

/// Most signals look up one key, and many hosts never cause a scan. So the keys' order is worked
/// out by the first [`Self::range`], and kept up only from then on.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent, bound(deserialize = "K: Hash + Eq + Deserialize<'de>, V: Deserialize<'de>"))]
pub struct LazyMap<K, V> {
    values: HashMap<K, V>,
    #[serde(skip)]
    order: OnceLock<BTreeSet<K>>,
}

impl<K: Copy + Ord + Hash, V> LazyMap<K, V> {
    /// How many entries there are.
    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Whether `key` has a value.
    pub fn contains_key(&self, key: &K) -> bool {
        self.values.contains_key(key)
    }

    /// The value of `key`.
    pub fn get(&self, key: &K) -> Option<&V> {
        self.values.get(key)
    }

    /// The value of `key`, to change.
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.values.get_mut(key)
    }

    /// Sets the value of `key`.
    #[inline]
    pub fn insert(&mut self, key: K, value: V) {
        if let Some(order) = self.order.get_mut() {
            order.insert(key);
        }
        self.values.insert(key, value);
    }

    /// Takes the value of `key` out.
    #[inline]
    pub fn remove(&mut self, key: &K) -> Option<V> {
        let value = self.values.remove(key)?;
        if let Some(order) = self.order.get_mut() {
            order.remove(key);
        }
        // Memory follows open work, after a burst too.
        if self.values.capacity() > ROOM_KEPT && self.values.len() < self.values.capacity() / 8 {
            self.values.shrink_to(self.values.len() * 2);
        }
        Some(value)
    }

    /// The entries of `keys`, in key order.
    pub fn range(&self, keys: impl RangeBounds<K>) -> impl Iterator<Item = (&K, &V)> {
        let order = self.order.get_or_init(|| self.values.keys().copied().collect());
        order.range(keys).map(|key| (key, self.values.index(key)))
    }

    /// Every entry, in key order. Unlike a range, this costs later changes nothing.
    pub fn sorted(&self) -> impl Iterator<Item = (K, &V)> {
        let mut entries: Vec<_> = self.values.iter().map(|(key, value)| (*key, value)).collect();
        entries.sort_unstable_by_key(|(key, _)| *key);
        entries.into_iter()
    }
}

impl<K, V> Default for LazyMap<K, V> {
    fn default() -> Self {
        Self { values: HashMap::default(), order: OnceLock::new() }
    }
}

impl<K: Hash + Eq, V: PartialEq> PartialEq for LazyMap<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.values == other.values
    }
}
