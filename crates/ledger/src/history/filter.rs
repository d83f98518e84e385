//! A run's Bloom filter, which can only say "certainly not here".
//!
//! All of a key's bits fall in one word, so a probe needs one page of the filter and not the rest.

use super::Key;

pub(super) const PAGE_BYTES: usize = 4096;
const WORD_BYTES: usize = 8;
/// About one wrong "maybe" in two hundred.
const BYTES_PER_KEY: usize = 2;

pub(super) fn size_bytes(keys: usize) -> usize {
    (keys * BYTES_PER_KEY).max(1).next_multiple_of(PAGE_BYTES)
}

/// A key's bits, worked out once for all the runs that are asked.
pub(super) struct Probe {
    place: u64,
    bits: u64,
}

impl Probe {
    pub(super) fn new(key: Key) -> Self {
        let hash = xxhash_rust::xxh3::xxh3_128(&key.to_bytes());
        let bits = (0..6).fold(0, |bits, round| bits | 1 << (hash >> (6 * round) & 63));
        Self { place: (hash >> 64) as u64, bits }
    }

    /// Where the key's word is, in a filter of this size.
    pub(super) fn offset(&self, filter_bytes: usize) -> usize {
        ((u128::from(self.place) * (filter_bytes / WORD_BYTES) as u128) >> 64) as usize * WORD_BYTES
    }

    pub(super) fn insert(&self, filter: &mut [u8]) {
        let offset = self.offset(filter.len());
        if let Some(word) = filter[offset..].first_chunk_mut() {
            *word = (u64::from_le_bytes(*word) | self.bits).to_le_bytes();
        }
    }

    /// `from_word` begins with the key's word.
    pub(super) fn may_be_in(&self, from_word: &[u8]) -> bool {
        from_word
            .first_chunk()
            .is_none_or(|word| u64::from_le_bytes(*word) & self.bits == self.bits)
    }
}
