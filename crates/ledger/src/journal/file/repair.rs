//! Salvaging a damaged journal.

use super::{
    line::{self, Line, PADDING},
    segment,
    tail_file::{StoredTail, TailFile},
};
use crate::{
    disk::Folder,
    error::{Damage, StoreError},
    ids::Seq,
};

/// Takes the seq of a lost commit, so that cursors and idempotency keys stay valid.
const EMPTY_COMMIT: &[u8] = br#"{"at":0,"events":[]}"#;

/// Rewrites each file that holds damage, or follows a gap. A damaged file is first copied, whole.
///
/// A ledger's journal, which has a `tail_file`, gets an empty commit for each lost one. The record
/// format of any other journal is unknown, so its sound records are renumbered.
pub(super) fn repair(
    folder: &Folder,
    tail_file: Option<&TailFile>,
) -> Result<Vec<Damage>, StoreError> {
    let stored = StoredTail::read(tail_file)?;
    let (mut found, mut tail) = (Vec::new(), Seq::ZERO);
    let mut due = Seq::ZERO;
    for first in segment::list(folder)? {
        let (name, new_name) = (segment::name(first), segment::name(tail.next()));
        let path = folder.path().join(&name);
        let bytes = folder.open(&name)?.read_from(0)?;
        let (mut salvaged, mut damaged_at) = (Vec::new(), None);
        let mut covered = 0;
        due = due.max(first);
        for (range, line) in line::sound_lines(&bytes) {
            let in_place = match line {
                Line::Newer { version } => {
                    return Err(StoreError::NewerFormat { file: path, version });
                }
                Line::Seal { synced } => synced.next() == due,
                Line::Record { seq, json, .. } => {
                    if seq >= due {
                        if tail_file.is_some() {
                            fill_gap(&mut salvaged, &mut tail, Seq(seq.0 - 1));
                        }
                        line::write_record(&mut salvaged, tail.next(), tail, json);
                        tail = tail.next();
                    }
                    let in_place = seq == due;
                    due = due.max(seq.next());
                    in_place
                }
            };
            if range.start != covered || !in_place {
                damaged_at.get_or_insert(covered);
            }
            covered = range.end;
        }
        if bytes[covered..].iter().any(|byte| *byte != PADDING) {
            damaged_at.get_or_insert(covered);
        }

        if let Some(offset) = damaged_at {
            let kept = format!("damaged-{first}-{:08x}.bytes", crc32fast::hash(&bytes));
            folder.replace_durably(&kept, &bytes)?;
            found.push(Damage::new(&path, offset as u64, format!("the file is kept as {kept}")));
        } else if name == new_name {
            continue;
        } else if found.is_empty() {
            found.push(Damage::new(&path, 0, "records before this file are missing"));
        }
        salvaged.extend(line::seal(tail));
        // In place and then renamed, so that a crash in between never leaves a record twice.
        folder.replace_durably(&name, &salvaged)?;
        folder.rename(&name, &new_name)?;
        folder.sync()?;
    }
    if tail < stored.seq {
        let (name, mut bytes) = (segment::name(tail.next()), Vec::new());
        fill_gap(&mut bytes, &mut tail, stored.seq);
        bytes.extend(line::seal(tail));
        folder.create()?;
        folder.replace_durably(&name, &bytes)?;
    }
    tail_file.map(|tail_file| tail_file.write(&mut None, stored.seq)).transpose()?;
    Ok(found)
}

/// Appends empty commits to `bytes` until `tail` is `last`.
fn fill_gap(bytes: &mut Vec<u8>, tail: &mut Seq, last: Seq) {
    while *tail < last {
        line::write_record(bytes, tail.next(), *tail, EMPTY_COMMIT);
        *tail = tail.next();
    }
}
