//! What snapshots keep in memory. Each part is bounded, and drops its oldest entries first.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use smol_str::SmolStr;

use super::manifest::Manifest;
use crate::acceptance::fingerprint::Stamp;

const HASHES_MAX: usize = 500_000;
const CONTENT_BYTES_MAX: usize = 64 << 20;
/// What an entry costs besides its content.
const CONTENT_OVERHEAD_BYTES: usize = 256;
const MANIFEST_PATHS_MAX: usize = 500_000;

#[derive(Default)]
pub(super) struct Cache {
    hashes: HashMap<Stamp, SmolStr>,
    contents: WeightedCache<Arc<[u8]>>,
    manifests: WeightedCache<Arc<Manifest>>,
}

impl Cache {
    pub(super) fn get_hash(&self, stamp: Stamp) -> Option<SmolStr> {
        self.hashes.get(&stamp).cloned()
    }

    pub(super) fn insert_hash(&mut self, stamp: Stamp, hash: SmolStr) {
        if self.hashes.len() >= HASHES_MAX {
            self.hashes.clear();
        }
        self.hashes.insert(stamp, hash);
    }

    pub(super) fn get_content(&self, hash: &str) -> Option<Arc<[u8]>> {
        self.contents.values.get(hash).cloned()
    }

    pub(super) fn insert_content(&mut self, hash: &str, content: &[u8]) {
        let weight = content.len() + CONTENT_OVERHEAD_BYTES;
        self.contents.insert(hash, content.into(), weight, CONTENT_BYTES_MAX);
    }

    pub(super) fn get_manifest(&self, key: &str) -> Option<Arc<Manifest>> {
        self.manifests.values.get(key).cloned()
    }

    pub(super) fn insert_manifest(&mut self, key: &str, manifest: Manifest) {
        let weight = manifest.commits.len() + manifest.uncommitted.len();
        self.manifests.insert(key, Arc::new(manifest), weight, MANIFEST_PATHS_MAX);
    }
}

struct WeightedCache<V> {
    values: HashMap<SmolStr, V>,
    /// Each key with its weight, oldest first.
    order: VecDeque<(SmolStr, usize)>,
    total_weight: usize,
}

impl<V> Default for WeightedCache<V> {
    fn default() -> Self {
        Self { values: HashMap::new(), order: VecDeque::new(), total_weight: 0 }
    }
}

impl<V> WeightedCache<V> {
    fn insert(&mut self, key: &str, value: V, weight: usize, weight_max: usize) {
        if self.values.contains_key(key) {
            return;
        }
        while self.total_weight + weight > weight_max
            && let Some((oldest, weight)) = self.order.pop_front()
        {
            self.values.remove(&oldest);
            self.total_weight -= weight;
        }
        self.values.insert(key.into(), value);
        self.order.push_back((key.into(), weight));
        self.total_weight += weight;
    }
}
