//! Reading a page of records, with no lock, while a writer may be at work.

use std::ops::ControlFlow;

use super::{
    line,
    segment::{self, Segment},
    tail_file::{StoredTail, TailFile},
};
use crate::{
    disk::Folder,
    error::{Damage, StoreError},
    ids::Seq,
    journal::{Page, Reach, Records},
};

const PAGE_BYTES: usize = 512 << 10;

pub(super) const TORN: &str = "an unfinished write, which was never acknowledged";

/// A write in progress looks torn or damaged, but never twice in the same way.
pub(super) fn read(
    folder: &Folder,
    tail_file: Option<&TailFile>,
    after: Seq,
    reach: Reach,
) -> Result<Page, StoreError> {
    const TRIES_MAX: u32 = 8;
    let (mut seen, mut tries) = (None, 0);
    loop {
        let result = read_once(folder, StoredTail::read(tail_file)?, after, reach);
        let fault = match &result {
            Ok(Page { torn: Some(fault), .. }) | Err(StoreError::Damaged(fault)) => fault,
            _ => return result,
        };
        if seen.replace(fault.clone()).as_ref() == Some(fault) || tries == TRIES_MAX {
            return result;
        }
        tries += 1;
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
}

fn read_once(
    folder: &Folder,
    stored: StoredTail,
    after: Seq,
    reach: Reach,
) -> Result<Page, StoreError> {
    let firsts = segment::list(folder)?;
    let (earlier, later) = firsts.split_at(firsts.partition_point(|first| *first <= after.next()));
    if let Some(oldest) = firsts.first().filter(|oldest| **oldest != Seq(1)) {
        let file = folder.path().join(segment::name(*oldest));
        return Err(StoreError::Damaged(Damage::new(&file, 0, "the file before it is missing")));
    }
    let Some(first) = earlier.last() else {
        return stored.check(Seq::ZERO, folder.path(), 0).map(|()| Page::default());
    };
    let segment = Segment::open(folder, *first)?;
    let only_vouched = reach == Reach::Synced && later.is_empty();

    let (mut records, mut page_full) = (Records::default(), false);
    let mut has_overlap = false;
    let end = segment.scan(segment.seek(after.next())?.0, |seq, json, synced| {
        // An interrupted split leaves copies of the next file's first records.
        if later.first() == Some(&seq) {
            has_overlap = true;
            return ControlFlow::Break(());
        }
        if seq > after {
            records.push(json);
        }
        // A file's last record never ends a page, so that what follows it is always looked at.
        page_full = records.size_bytes() >= PAGE_BYTES
            && (!only_vouched || synced > after)
            && later.first() != Some(&seq.next());
        if page_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    if only_vouched {
        records.truncate(end.synced.0.saturating_sub(after.0) as usize);
    }

    let damaged = |problem| Err(StoreError::Damaged(segment.damage(end.next.offset, problem)));
    if !page_full && !has_overlap && later.first().is_some_and(|next| *next != end.next.seq) {
        return damaged("the records do not run on into the next file");
    }
    if !page_full && later.is_empty() {
        stored.check(end.tail(), segment.file.path(), end.next.offset)?;
        if let Some(damage) =
            stored.damage.filter(|_| reach == Reach::Audited && records.is_empty())
        {
            return Err(StoreError::Damaged(damage));
        }
    }
    match &end.torn {
        Some(rest)
            if reach == Reach::Audited
                && (!later.is_empty() || is_marred_seal(rest, end.tail())) =>
        {
            damaged("the bytes after the last record are not as they were written")
        }
        Some(_) if later.is_empty() => {
            Ok(Page { records, torn: Some(segment.damage(end.next.offset, TORN)) })
        }
        _ => Ok(Page { records, torn: None }),
    }
}

/// No interrupted write leaves a seal that is right but for one byte.
fn is_marred_seal(rest: &[u8], tail: Seq) -> bool {
    let seal = line::seal(tail);
    rest.len() == seal.len()
        && rest.iter().zip(&seal).filter(|(found, due)| found != due).count() == 1
}
