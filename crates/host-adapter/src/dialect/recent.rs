use std::{collections::BTreeMap, mem};

use serde::{Deserialize, Serialize};

/// How many of the newest entries a [`Recent`] is sure to have.
const KEPT_MIN: usize = 16_384;

/// A map that forgets its oldest entries, for calls that a host may never answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Recent<K: Ord, V>(BTreeMap<K, V>, BTreeMap<K, V>);

impl<K: Ord, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new(), BTreeMap::new())
    }
}

impl<K: Ord, V> Recent<K, V> {
    /// Returns the value that the key had.
    pub(super) fn insert(&mut self, key: K, value: V) -> Option<V> {
        let replaced = self.remove(&key);
        let Self(newer, older) = self;
        if newer.len() >= KEPT_MIN {
            *older = mem::take(newer);
        }
        newer.insert(key, value);
        replaced
    }

    pub(super) fn get(&self, key: &K) -> Option<&V> {
        self.0.get(key).or_else(|| self.1.get(key))
    }

    pub(super) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.0.get_mut(key).or_else(|| self.1.get_mut(key))
    }

    pub(super) fn contains(&self, key: &K) -> bool {
        self.0.contains_key(key) || self.1.contains_key(key)
    }

    pub(super) fn remove(&mut self, key: &K) -> Option<V> {
        self.0.remove(key).or_else(|| self.1.remove(key))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty() && self.1.is_empty()
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.1.values_mut().chain(self.0.values_mut())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.1.iter().chain(&self.0)
    }
}
