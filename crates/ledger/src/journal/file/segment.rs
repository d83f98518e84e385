//! Reading one file of the journal, and telling an unfinished write from damage.

use std::ops::ControlFlow;

use super::line::{self, Line, PADDING};
use crate::{
    disk::{File, Folder},
    error::{Damage, StoreError},
    ids::Seq,
};

const PROBE_BYTES: usize = 8 << 10;
const CHUNK_BYTES_MAX: usize = 1 << 20;

/// A file is named for its first record, so that names sort in order.
pub(super) fn name(first: Seq) -> String {
    format!("{:020}.jsonl", first.0)
}

/// The first record of each file, in order.
pub(super) fn list(folder: &Folder) -> Result<Vec<Seq>, StoreError> {
    let first = |file: &String| {
        let seq = Seq(file.strip_suffix(".jsonl")?.parse().ok()?);
        (seq > Seq::ZERO && name(seq) == *file).then_some(seq)
    };
    Ok(folder.list()?.iter().filter_map(first).collect())
}

pub(super) struct Segment {
    pub(super) file: File,
    pub(super) first: Seq,
}

/// A record's place in its file.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub(super) offset: u64,
    pub(super) seq: Seq,
}

/// Where a scan stopped.
pub(super) struct End {
    /// Where the next record is, or would go.
    pub(super) next: Mark,
    /// The highest record that any line vouches for.
    pub(super) synced: Seq,
    /// What an unfinished write left there.
    pub(super) torn: Option<Vec<u8>>,
}

impl End {
    pub(super) fn tail(&self) -> Seq {
        Seq(self.next.seq.0 - 1)
    }
}

impl Segment {
    pub(super) fn open(folder: &Folder, first: Seq) -> Result<Self, StoreError> {
        Ok(Self { file: folder.open(&name(first))?, first })
    }

    pub(super) fn damage(&self, offset: u64, problem: impl Into<String>) -> Damage {
        Damage::new(self.file.path(), offset, problem)
    }

    /// Bisects for a record at or shortly before `target`, and says what that record vouches for.
    pub(super) fn seek(&self, target: Seq) -> Result<(Mark, Seq), StoreError> {
        let mut found = (Mark { offset: 0, seq: self.first }, Seq::ZERO);
        let mut beyond = self.file.size()?;
        while found.0.seq < target && beyond.saturating_sub(found.0.offset) > PROBE_BYTES as u64 {
            let middle = found.0.offset.midpoint(beyond);
            match self.record_between(middle, beyond)? {
                Some(probe @ (mark, _)) if mark.seq <= target => found = probe,
                // Padding and damage send us left, which is merely slower.
                _ => beyond = middle,
            }
        }
        Ok(found)
    }

    /// The record on the first line that begins after `offset`, unless that is far past `beyond`.
    fn record_between(&self, offset: u64, beyond: u64) -> Result<Option<(Mark, Seq)>, StoreError> {
        let mut probe = Vec::new();
        let (before, after) = loop {
            let (from, wanted) = (offset + probe.len() as u64, probe.len().max(PROBE_BYTES));
            let is_at_end = self.file.read_onto(&mut probe, from, wanted)? < wanted
                || probe.ends_with(&[PADDING; PROBE_BYTES / 2]);
            let mut breaks = memchr::memchr_iter(b'\n', &probe);
            match (breaks.next(), breaks.next()) {
                (Some(before), Some(after)) => break (before, after),
                (None, _) if offset + probe.len() as u64 >= beyond => return Ok(None),
                _ if is_at_end => return Ok(None),
                _ => {}
            }
        };
        Ok(match Line::parse(&probe[before + 1..after]) {
            Some(Line::Record { seq, synced, .. }) if seq >= self.first => {
                Some((Mark { offset: offset + before as u64 + 1, seq }, synced))
            }
            _ => None,
        })
    }

    /// Passes each record from `start` on to `visit`, with the highest one vouched for so far.
    pub(super) fn scan(
        &self,
        start: Mark,
        mut visit: impl FnMut(Seq, &[u8], Seq) -> ControlFlow<()>,
    ) -> Result<End, StoreError> {
        let mut end = End { next: start, synced: Seq(self.first.0 - 1), torn: None };
        let (mut buffer, mut used, mut chunk) = (Vec::new(), 0, 2 * PROBE_BYTES);
        loop {
            let Some(len) = memchr::memchr(b'\n', &buffer[used..]) else {
                buffer.drain(..std::mem::take(&mut used));
                let offset = end.next.offset + buffer.len() as u64;
                if self.file.read_onto(&mut buffer, offset, chunk)? == 0 {
                    return self.judge_rest(end, buffer);
                }
                chunk = (chunk * 2).min(CHUNK_BYTES_MAX).max(buffer.len());
                continue;
            };
            match Line::parse(&buffer[used..used + len]) {
                Some(Line::Record { seq, synced, json }) if seq == end.next.seq => {
                    end.synced = end.synced.max(synced);
                    end.next = Mark { offset: end.next.offset + len as u64 + 1, seq: seq.next() };
                    used += len + 1;
                    if visit(seq, json, end.synced).is_break() {
                        return Ok(end);
                    }
                }
                Some(Line::Newer { version }) => {
                    let file = self.file.path().to_owned();
                    return Err(StoreError::NewerFormat { file, version });
                }
                _ => {
                    buffer.drain(..used);
                    let offset = end.next.offset + buffer.len() as u64;
                    buffer.extend(self.file.read_from(offset)?);
                    return self.judge_rest(end, buffer);
                }
            }
        }
    }

    /// What follows the last record is damage if a later line says that more had been synced.
    fn judge_rest(&self, mut end: End, mut rest: Vec<u8>) -> Result<End, StoreError> {
        rest.truncate(rest.iter().rposition(|byte| *byte != PADDING).map_or(0, |last| last + 1));
        let vouched = line::sound_lines(&rest).map(|(_, line)| line.synced()).max();
        end.synced = end.synced.max(vouched.unwrap_or_default());
        if end.synced >= end.next.seq {
            let problem = format!("record {} is missing or fails its checksum", end.next.seq);
            return Err(StoreError::Damaged(self.damage(end.next.offset, problem)));
        }
        // No unfinished write begins with another version, but a seal with a flipped bit can.
        let seal = line::seal(end.tail());
        if let Some(version) = line::later_version(&rest).filter(|_| rest.len() != seal.len()) {
            return Err(StoreError::NewerFormat { file: self.file.path().to_owned(), version });
        }
        end.torn = (!rest.is_empty() && rest != seal).then_some(rest);
        Ok(end)
    }
}
