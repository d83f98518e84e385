//! The writing end of the journal: recovery on claim, then one write and one sync per group.

use std::{ops::ControlFlow, sync::Arc};

use super::{
    line::{self, PADDING},
    read::TORN,
    segment::{self, Segment},
    tail_file::{StoredTail, TailFile},
};
use crate::{
    disk::{File, Folder},
    error::{Damage, StoreError},
    ids::Seq,
    journal::Records,
};

/// A sync is cheaper when the write stays inside space that is already filled.
const PADDING_BYTES_MAX: u64 = 256 << 10;
/// A write this large gains less from padding than it costs.
const PADDED_WRITE_BYTES_MAX: usize = 32 << 10;
/// A process that writes only this much, such as a hook, gains nothing from it.
const UNPADDED_BYTES: u64 = 4 << 10;

pub(super) struct Appender {
    folder: Folder,
    segment_bytes: u64,
    /// `None` until a new file's first write.
    file: Option<File>,
    /// Where the next record goes.
    offset: u64,
    size: u64,
    tail: Seq,
    sealed: bool,
    written_bytes: u64,
    buffer: Vec<u8>,
    tail_file: Option<TailFile>,
    open_tail_file: Option<File>,
    /// The seq that `tail_file` holds.
    stored_tail: Seq,
}

impl Appender {
    /// Finds the last record, sets aside what follows it, and makes what is kept durable.
    pub(super) fn recover(
        folder: Folder,
        segment_bytes: u64,
        tail_file: Option<TailFile>,
    ) -> Result<(Self, Option<Damage>), StoreError> {
        let stored = StoredTail::read(tail_file.as_ref())?;
        let last = segment::list(&folder)?.pop();
        if last.is_none() {
            stored.check(Seq::ZERO, folder.path(), 0)?;
        }
        let mut appender = Self {
            folder,
            segment_bytes,
            file: None,
            offset: 0,
            size: 0,
            tail: Seq::ZERO,
            sealed: true,
            written_bytes: 0,
            buffer: Vec::new(),
            tail_file,
            open_tail_file: None,
            stored_tail: stored.seq,
        };
        let torn = last.map(|first| appender.resume(first, &stored)).transpose()?.flatten();
        Ok((appender, torn))
    }

    fn resume(&mut self, first: Seq, stored: &StoredTail) -> Result<Option<Damage>, StoreError> {
        let segment = Segment { file: self.folder.open_or_create(&segment::name(first))?, first };
        let (_, surely_synced) = segment.seek(Seq(u64::MAX))?;
        let (start, _) = segment.seek(surely_synced.next())?;
        let end = segment.scan(start, |_, _, _| ControlFlow::Continue(()))?;
        (self.offset, self.tail) = (end.next.offset, end.tail());
        stored.check(self.tail, segment.file.path(), self.offset)?;

        let mut torn = None;
        if let Some(rest) = &end.torn {
            let kept = format!("torn-{}-{:08x}.bytes", end.next.seq, crc32fast::hash(rest));
            self.folder.replace_durably(&kept, rest)?;
            segment.file.truncate(self.offset)?;
            torn = Some(segment.damage(self.offset, format!("{TORN}; set aside as {kept}")));
        }
        if end.synced < self.tail || torn.is_some() {
            // After a failed sync the kernel may call pages clean that never reached the disk.
            let doubtful =
                segment.file.read_at(start.offset, (self.offset - start.offset) as usize)?;
            segment.file.write_at(&doubtful, start.offset)?;
            segment.file.sync()?;
            self.sealed = false;
        }
        self.size = segment.file.size()?;
        self.file = Some(segment.file);
        Ok(torn)
    }

    pub(super) fn tail(&self) -> Seq {
        self.tail
    }

    /// Makes all of `group` durable, or takes all of it back. The appender is spent after an error.
    pub(super) fn commit<'a>(
        &mut self,
        group: impl Iterator<Item = &'a Records>,
    ) -> Result<(), StoreError> {
        self.buffer.clear();
        let mut seq = self.tail;
        for json in group.flat_map(Records::iter) {
            seq = seq.next();
            line::write_record(&mut self.buffer, seq, self.tail, json);
        }
        if seq == self.tail {
            return Ok(());
        }
        let file = self.writable_file()?;
        let len = self.buffer.len();
        let outgrows = self.offset + len as u64 > self.size;
        if outgrows && len < PADDED_WRITE_BYTES_MAX && self.written_bytes > UNPADDED_BYTES {
            let padding = (self.written_bytes * 4).min(PADDING_BYTES_MAX);
            self.buffer.resize(len + padding as usize, PADDING);
        }
        if let Err(error) = file.write_at(&self.buffer, self.offset).and_then(|()| file.sync()) {
            let taken_back = file.truncate(self.offset).and_then(|()| file.sync()).is_ok();
            return Err(if taken_back {
                error
            } else {
                StoreError::OutcomeUnknown(Arc::new(error))
            });
        }
        self.size = self.size.max(self.offset + self.buffer.len() as u64);
        self.offset += len as u64;
        self.written_bytes += len as u64;
        (self.tail, self.sealed) = (seq, false);
        Ok(())
    }

    fn writable_file(&mut self) -> Result<File, StoreError> {
        if self.offset >= self.segment_bytes {
            self.close()?;
            self.file.take().as_ref().map(File::sync).transpose()?;
            (self.offset, self.size) = (0, 0);
        }
        let file = match &self.file {
            Some(file) => file.clone(),
            None => {
                self.folder.create()?;
                self.file
                    .insert(self.folder.open_or_create(&segment::name(self.tail.next()))?)
                    .clone()
            }
        };
        if self.offset == 0 {
            self.folder.sync()?;
        }
        Ok(file)
    }

    /// Brings the tail file up to date. A failure only leaves it behind until the next call.
    pub(super) fn store_tail(&mut self) {
        if let Some(tail_file) = &self.tail_file
            && self.stored_tail < self.tail
            && tail_file.write(&mut self.open_tail_file, self.tail).is_ok()
        {
            self.stored_tail = self.tail;
        }
    }

    /// Vouches for the last records. It needs no sync: losing it loses no record.
    pub(super) fn seal(&mut self) {
        let Some(file) = self.file.as_ref().filter(|_| !self.sealed) else { return };
        let seal = line::seal(self.tail);
        self.sealed = file.write_at(&seal, self.offset).is_ok();
        if self.sealed {
            self.size = self.size.max(self.offset + seal.len() as u64);
        } else if file.truncate(self.offset).is_ok() {
            self.size = self.offset;
        }
    }

    /// Leaves the file sealed and without padding.
    pub(super) fn close(&mut self) -> Result<(), StoreError> {
        self.seal();
        let size = self.offset + line::seal(self.tail).len() as u64;
        match &self.file {
            Some(file) if self.size > size => {
                let is_sealed = file.read_at(self.offset, 1)? != [PADDING];
                file.truncate(if is_sealed { size } else { self.offset })
            }
            _ => Ok(()),
        }
    }
}
