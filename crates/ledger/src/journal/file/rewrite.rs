//! Replacing records in place, a file at a time.

use std::ops::ControlFlow;

use super::{
    line::{self, Line},
    segment::{self, Mark, Segment},
};
use crate::{disk::Folder, error::StoreError, ids::Seq, journal::Edit};

/// Each file is replaced atomically, so a crash leaves the older ones done and the rest untouched.
/// A file whose replacement does not fit on the disk is split first.
pub(super) fn rewrite(folder: &Folder, edit: &mut Edit) -> Result<(), StoreError> {
    let mut newest_first = segment::list(folder)?;
    newest_first.reverse();
    while let Some(first) = newest_first.pop() {
        let next_file = newest_first.last().copied();
        match rewrite_file(folder, first, next_file, edit) {
            Err(error) if error.is_disk_full() => {
                let parts = split_file(folder, first, next_file)?;
                if parts.is_empty() {
                    return Err(error);
                }
                newest_first.extend(parts);
                newest_first.push(first);
            }
            result => result?,
        }
    }
    Ok(())
}

fn rewrite_file(
    folder: &Folder,
    first: Seq,
    next_file: Option<Seq>,
    edit: &mut Edit,
) -> Result<(), StoreError> {
    let (mut bytes, mut has_changed) = (Vec::new(), Ok(false));
    let mut tail = Seq(first.0 - 1);
    let end =
        Segment::open(folder, first)?.scan(Mark { offset: 0, seq: first }, |seq, json, _| {
            // The rest is what an interrupted split has copied to the next file.
            if Some(seq) == next_file {
                has_changed = Ok(true);
                return ControlFlow::Break(());
            }
            let edited = match edit(seq, json) {
                Ok(edited) => edited,
                Err(error) => {
                    has_changed = Err(error);
                    return ControlFlow::Break(());
                }
            };
            if edited.is_some() {
                has_changed = Ok(true);
            }
            line::write_record(&mut bytes, seq, tail, edited.as_deref().unwrap_or(json));
            tail = seq;
            ControlFlow::Continue(())
        })?;
    if has_changed? {
        // A torn tail stays, for the next writer to set aside.
        bytes.extend(end.torn.unwrap_or_else(|| line::seal(tail)));
        folder.replace_durably(&segment::name(first), &bytes)?;
    }
    Ok(())
}

/// Moves records from the end of a file into new files that fit into the free space. Each is
/// durable before the original is truncated. Returns their first records, newest first.
fn split_file(folder: &Folder, first: Seq, next_file: Option<Seq>) -> Result<Vec<Seq>, StoreError> {
    let file = folder.open_or_create(&segment::name(first))?;
    let mut bytes = file.read_from(0)?;
    let mut starts = Vec::new();
    let mut expected_offset = 0;
    for (range, line) in line::sound_lines(&bytes) {
        let Line::Record { seq, .. } = line else { break };
        if range.start != expected_offset {
            break;
        }
        starts.push((range.start, seq));
        expected_offset = range.end;
    }
    if let Some(index) = starts.iter().position(|(_, seq)| Some(*seq) == next_file) {
        bytes.truncate(starts[index].0);
        starts.truncate(index);
        file.truncate(bytes.len() as u64)?;
    }

    let (mut parts, mut part_bytes_max) = (Vec::new(), bytes.len() / 2);
    while bytes.len() > part_bytes_max {
        let index = starts.partition_point(|(offset, _)| *offset < bytes.len() - part_bytes_max);
        let Some(&(offset, seq)) = starts.get(index) else { break };
        match folder.replace_durably(&segment::name(seq), &bytes[offset..]) {
            Err(error) if error.is_disk_full() => part_bytes_max /= 2,
            result => {
                result?;
                file.truncate(offset as u64)?;
                file.sync()?;
                bytes.truncate(offset);
                starts.truncate(index);
                parts.push(seq);
            }
        }
    }
    Ok(parts)
}
