//! Reading several sorted sources as one.

use super::Key;
use crate::error::StoreError;

/// Walks entries in key order, starting before the first.
pub(super) trait Cursor {
    fn advance(&mut self) -> Result<Option<Key>, StoreError>;

    /// The value of the key that `advance` last returned.
    fn value(&self) -> &[u8];
}

pub(super) struct Merge<'a> {
    /// Newest first, each with the key that it stands at.
    sources: Vec<(Option<Key>, Box<dyn Cursor + 'a>)>,
    returned: Option<Key>,
}

impl<'a> Merge<'a> {
    pub(super) fn new(newest_first: Vec<Box<dyn Cursor + 'a>>) -> Self {
        Self {
            sources: newest_first.into_iter().map(|source| (None, source)).collect(),
            returned: None,
        }
    }

    /// The next key, with its newest value.
    pub(super) fn next(&mut self) -> Result<Option<(Key, &[u8])>, StoreError> {
        for (key, source) in self.sources.iter_mut().filter(|(key, _)| *key == self.returned) {
            *key = source.advance()?;
        }
        self.sources.retain(|(key, _)| key.is_some());
        let least = self.sources.iter().min_by_key(|(key, _)| *key);
        self.returned = least.and_then(|(key, _)| *key);
        Ok(self.returned.zip(least.map(|(_, source)| source.value())))
    }
}
