use std::{
    future::ready,
    sync::{Arc, Weak},
};

use futures_util::FutureExt;
use parking_lot::Mutex;

use super::{Claim, Epoch, Journal, Page, Pending, Reach, Records};
use crate::{error::StoreError, ids::Seq};

const PAGE_RECORDS_MAX: usize = 4096;

/// A journal that lasts as long as any handle on it. Each clone is a handle of its own.
#[derive(Debug, Default)]
pub struct MemoryJournal {
    shared: Arc<Mutex<Shared>>,
    /// Dies with the handle, as a file lock dies with its process.
    identity: Arc<()>,
}

#[derive(Debug, Default)]
struct Shared {
    records: Vec<Box<[u8]>>,
    epoch: Epoch,
    owner: Weak<()>,
}

impl Clone for MemoryJournal {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), identity: Arc::default() }
    }
}

impl Shared {
    fn tail(&self) -> Seq {
        Seq::ZERO.plus(self.records.len())
    }

    fn claim(&mut self, claimant: &Arc<()>) -> Result<Claim, StoreError> {
        if self.owner.upgrade().is_some_and(|owner| !Arc::ptr_eq(&owner, claimant)) {
            return Err(StoreError::Busy("memory".into()));
        }
        self.owner = Arc::downgrade(claimant);
        self.epoch.0 += 1;
        Ok(Claim { epoch: self.epoch, tail: self.tail(), torn: None })
    }

    fn check(&self, epoch: Epoch) -> Result<(), StoreError> {
        let owns = epoch == self.epoch && self.owner.strong_count() > 0;
        if owns { Ok(()) } else { Err(StoreError::Fenced(epoch)) }
    }

    fn append(&mut self, epoch: Epoch, tail: Seq, records: &Records) -> Result<(), StoreError> {
        self.check(epoch)?;
        if tail != self.tail() {
            return Err(StoreError::StaleTail { expected: tail, actual: self.tail() });
        }
        self.records.extend(records.iter().map(Box::from));
        Ok(())
    }
}

impl Journal for MemoryJournal {
    fn claim(&self) -> Pending<Claim> {
        ready(self.shared.lock().claim(&self.identity)).boxed()
    }

    fn append(&self, epoch: Epoch, tail: Seq, records: Records) -> Pending<()> {
        ready(self.shared.lock().append(epoch, tail, &records)).boxed()
    }

    fn read(&self, after: Seq, _reach: Reach) -> Pending<Page> {
        let shared = self.shared.lock();
        let records = shared.records.iter().skip(after.0 as usize).take(PAGE_RECORDS_MAX).collect();
        ready(Ok(Page { records, torn: None })).boxed()
    }

    fn release(&self, epoch: Epoch) -> Pending<()> {
        let mut shared = self.shared.lock();
        ready(shared.check(epoch).map(|()| shared.owner = Weak::new())).boxed()
    }
}
