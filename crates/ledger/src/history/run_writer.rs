//! Writing a run.

use super::{
    filter::{self, Probe},
    merge::Merge,
    run::{self, Run, RunOutline, Span},
};
use crate::{
    codec,
    courtesy::Courtesy,
    disk::{File, Folder},
    error::StoreError,
};

const BLOCK_BYTES: usize = 4 << 10;
/// Commits do not wait for a run, so its writer gives way after this many, for up to half its time.
const BLOCKS_PER_TURN: usize = 8;
/// Each write is synced, since a commit's sync waits behind whatever the disk was given before it.
const WRITE_BYTES: usize = 1 << 20;

pub(super) fn write(
    folder: &Folder,
    name: String,
    entries_max: usize,
    mut entries: Merge<'_>,
) -> Result<Run, StoreError> {
    let mut out =
        Parts { file: folder.create_anew(&name)?, written: 0, buffer: Vec::new(), part_start: 0 };
    let mut filter = vec![0; filter::size_bytes(entries_max)];
    let (mut blocks, mut first_key, mut count) = (Vec::new(), None, 0);
    let (mut group, mut courtesy) = (None, Courtesy::new(1));
    while let Some((key, value)) = entries.next()? {
        if key.can_be_looked_up() {
            Probe::new(key).insert(&mut filter);
            if group.replace(key.group()) != Some(key.group()) {
                Probe::new(key.group()).insert(&mut filter);
            }
        }
        run::write_entry(&mut out.buffer, key, value);
        count += 1;
        let first = *first_key.get_or_insert(key);
        if out.buffer.len() - out.part_start >= BLOCK_BYTES {
            blocks.push((first, out.end_part()?));
            first_key = None;
            if blocks.len() % BLOCKS_PER_TURN == 0 {
                courtesy.give_way();
            }
        }
    }
    if let Some(first) = first_key {
        blocks.push((first, out.end_part()?));
    }
    let filter_pages = filter.chunks(filter::PAGE_BYTES).map(|page| out.add_part(page));
    let filter_pages = filter_pages.collect::<Result<_, _>>()?;
    let block_list = out.add_part(&codec::encode(&blocks)?)?;
    // Or a power cut could leave a sound snapshot that names a torn run.
    out.write_durably()?;
    Run::open(folder, RunOutline { name, entries: count, filter_pages, block_list })
}

struct Parts {
    file: File,
    written: u64,
    buffer: Vec<u8>,
    part_start: usize,
}

impl Parts {
    fn add_part(&mut self, part: &[u8]) -> Result<Span, StoreError> {
        self.buffer.extend_from_slice(part);
        self.end_part()
    }

    fn end_part(&mut self) -> Result<Span, StoreError> {
        let part = &self.buffer[self.part_start..];
        let offset = self.written + self.part_start as u64;
        let span = Span { offset, len: part.len(), crc: crc32fast::hash(part) };
        if self.buffer.len() >= WRITE_BYTES {
            self.write_durably()?;
        }
        self.part_start = self.buffer.len();
        Ok(span)
    }

    fn write_durably(&mut self) -> Result<(), StoreError> {
        self.file.write_at(&self.buffer, self.written)?;
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        self.file.sync()
    }
}
