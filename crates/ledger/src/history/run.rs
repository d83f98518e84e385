//! Reading a run: blocks of sorted entries, then the filter's pages, then the list of blocks.
//!
//! Each part is read, and checked, only when it is first needed.

use std::{
    ops::{Range, RangeInclusive},
    sync::OnceLock,
};

use serde::{Deserialize, Serialize};

use super::{
    Key,
    filter::{PAGE_BYTES, Probe},
    merge::Cursor,
};
use crate::{
    codec,
    disk::{File, Folder},
    error::{Damage, StoreError},
};

const KEY_BYTES: usize = 17;

impl Key {
    pub(super) fn to_bytes(self) -> [u8; KEY_BYTES] {
        let mut bytes = [self.table; KEY_BYTES];
        bytes[1..9].copy_from_slice(&self.high.to_le_bytes());
        bytes[9..].copy_from_slice(&self.low.to_le_bytes());
        bytes
    }
}

pub(super) fn write_entry(block: &mut Vec<u8>, key: Key, value: &[u8]) {
    block.extend_from_slice(&key.to_bytes());
    block.extend_from_slice(&(value.len() as u32).to_le_bytes());
    block.extend_from_slice(value);
}

/// The entry at `offset` of a block, and where its value is.
fn read_entry(block: &[u8], offset: usize) -> Option<(Key, Range<usize>)> {
    let (table, rest) = block.get(offset..)?.split_first()?;
    let (high, rest) = rest.split_first_chunk()?;
    let (low, rest) = rest.split_first_chunk()?;
    let (len, rest) = rest.split_first_chunk()?;
    let key = Key { table: *table, high: u64::from_le_bytes(*high), low: u64::from_le_bytes(*low) };
    let (start, len) = (block.len() - rest.len(), u32::from_le_bytes(*len) as usize);
    (len <= rest.len()).then_some((key, start..start + len))
}

/// A checksummed part of a run.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Span {
    pub(super) offset: u64,
    pub(super) len: usize,
    pub(super) crc: u32,
}

/// What the snapshot records of a run. Every other checksum hangs from it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct RunOutline {
    pub(crate) name: String,
    pub(super) entries: usize,
    pub(super) filter_pages: Vec<Span>,
    pub(super) block_list: Span,
}

pub(crate) struct Run {
    outline: RunOutline,
    file: File,
    filter_pages: Vec<OnceLock<Vec<u8>>>,
    /// Each block with its first key.
    blocks: OnceLock<Vec<(Key, Span)>>,
}

fn cached<T>(
    cell: &OnceLock<T>,
    load: impl FnOnce() -> Result<T, StoreError>,
) -> Result<&T, StoreError> {
    match cell.get() {
        Some(value) => Ok(value),
        None => load().map(|value| cell.get_or_init(|| value)),
    }
}

impl Run {
    pub(crate) fn open(folder: &Folder, outline: RunOutline) -> Result<Self, StoreError> {
        Ok(Self {
            file: folder.open(&outline.name)?,
            filter_pages: outline.filter_pages.iter().map(|_| OnceLock::new()).collect(),
            blocks: OnceLock::new(),
            outline,
        })
    }

    pub(crate) fn outline(&self) -> &RunOutline {
        &self.outline
    }

    pub(super) fn len(&self) -> usize {
        self.outline.entries
    }

    pub(super) fn may_hold(&self, probe: &Probe) -> Result<bool, StoreError> {
        let offset = probe.offset(self.filter_pages.len() * PAGE_BYTES);
        let load_page = || self.read(self.outline.filter_pages[offset / PAGE_BYTES]);
        let page = cached(&self.filter_pages[offset / PAGE_BYTES], load_page)?;
        Ok(probe.may_be_in(page.get(offset % PAGE_BYTES..).unwrap_or_default()))
    }

    pub(super) fn get(&self, key: Key, probe: &Probe) -> Result<Option<Vec<u8>>, StoreError> {
        if !self.may_hold(probe)? {
            return Ok(None);
        }
        let mut cursor = self.cursor(key..=key);
        Ok(cursor.advance()?.map(|_| cursor.value().to_vec()))
    }

    pub(super) fn cursor(&self, keys: RangeInclusive<Key>) -> Box<dyn Cursor + '_> {
        Box::new(RunCursor { run: self, keys, next_block: None, block: Vec::new(), value: 0..0 })
    }

    pub(super) fn audit(&self) -> Result<(), StoreError> {
        let blocks = self.blocks()?.iter().map(|(_, span)| span);
        blocks.chain(&self.outline.filter_pages).try_for_each(|span| self.read(*span).map(drop))?;
        let end = self.outline.block_list.offset + self.outline.block_list.len as u64;
        if self.file.size()? == end { Ok(()) } else { Err(self.damaged(end)) }
    }

    fn blocks(&self) -> Result<&Vec<(Key, Span)>, StoreError> {
        let span = self.outline.block_list;
        cached(&self.blocks, || {
            codec::decode(&self.read(span)?).ok_or_else(|| self.damaged(span.offset))
        })
    }

    fn read(&self, span: Span) -> Result<Vec<u8>, StoreError> {
        let bytes = self.file.read_at(span.offset, span.len)?;
        let sound = bytes.len() == span.len && crc32fast::hash(&bytes) == span.crc;
        if sound { Ok(bytes) } else { Err(self.damaged(span.offset)) }
    }

    fn damaged(&self, offset: u64) -> StoreError {
        StoreError::DerivedDamaged(Damage::new(self.file.path(), offset, "the checksum fails"))
    }
}

struct RunCursor<'a> {
    run: &'a Run,
    keys: RangeInclusive<Key>,
    next_block: Option<usize>,
    block: Vec<u8>,
    value: Range<usize>,
}

impl Cursor for RunCursor<'_> {
    fn advance(&mut self) -> Result<Option<Key>, StoreError> {
        loop {
            while let Some((key, value)) = read_entry(&self.block, self.value.end) {
                self.value = value;
                if key >= *self.keys.start() {
                    return Ok((key <= *self.keys.end()).then_some(key));
                }
            }
            let blocks = self.run.blocks()?;
            let next = self.next_block.unwrap_or_else(|| {
                blocks.partition_point(|(first, _)| first <= self.keys.start()).saturating_sub(1)
            });
            let Some((_, span)) = blocks.get(next).filter(|(first, _)| first <= self.keys.end())
            else {
                return Ok(None);
            };
            (self.block, self.value, self.next_block) =
                (self.run.read(*span)?, 0..0, Some(next + 1));
        }
    }

    fn value(&self) -> &[u8] {
        &self.block[self.value.clone()]
    }
}
