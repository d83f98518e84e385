//! What can go wrong, on demand.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use flowledger_ledger::{
    journal::{Claim, Edit, Epoch, FileJournal, Journal, Page, Pending, Reach, Records},
    pipeline::Command,
};
use futures_util::{FutureExt, future};
use parking_lot::Mutex;

use super::Harness;
use crate::{
    Damage, Error, Observation, Seq, StoreError,
    engine::{Persistence, Scope},
};

/// Something to [`inject`](Harness::inject). The harness's [`disk`](Harness::disk) has more.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The next signal that the harness sends arrives twice.
    Repeat,
    /// It never arrives.
    Drop,
    /// It arrives after the one that follows it.
    Reorder,
    /// The disk is full, until [`Harness::heal`].
    FullDisk,
    /// The next sync fails.
    FailedSync,
    /// This many more commits reach the disk, and then the machine is dead: requests fail until the
    /// harness crashes and recovers. A commit holds the events of one signal.
    CrashAfter(usize),
    /// An actor in each workflow's pipeline panics, behind the signals taken so far.
    PipelinePanic,
    /// The writer that is next to write panics.
    WriterPanic,
    /// The board's actor panics, if the board is open.
    BoardPanic,
}

/// Carries signals from the harness to the ledger.
#[derive(Default)]
pub(super) struct Courier {
    /// One for each of the next signals.
    mishaps: VecDeque<Fault>,
    overtaken: Vec<Observation>,
}

impl Courier {
    fn deliveries(&mut self, signal: Observation) -> Vec<Observation> {
        let copies = match self.mishaps.pop_front() {
            Some(Fault::Reorder) => {
                self.overtaken.push(signal);
                return Vec::new();
            }
            Some(Fault::Drop) => 0,
            Some(Fault::Repeat) => 2,
            _ => 1,
        };
        std::iter::repeat_n(signal, copies).chain(self.overtaken.drain(..)).collect()
    }
}

impl Harness {
    /// Makes something go wrong. Faults of signals queue up, one for each signal.
    pub fn inject(&self, fault: Fault) {
        match fault {
            Fault::Repeat | Fault::Drop | Fault::Reorder => {
                self.courier.lock().mishaps.push_back(fault)
            }
            Fault::FullDisk => self.disk.set_full(true),
            Fault::FailedSync => self.disk.fail_syncs(1),
            Fault::CrashAfter(commits) => *self.fuses.commits_left.lock() = Some(commits),
            Fault::WriterPanic => self.fuses.writer_panics.store(true, SeqCst),
            Fault::BoardPanic => {
                let Some(board) = self.flow.open_board() else { return };
                let panicking = board.read(|_| {
                    panic_if(true);
                    Ok(())
                });
                // The first poll sends it.
                tokio::task::unconstrained(panicking).now_or_never();
            }
            Fault::PipelinePanic => {
                let panicking = |_: &_| {
                    let is_armed = AtomicBool::new(true);
                    Command::Read(Box::new(move |_| {
                        panic_if(is_armed.swap(false, SeqCst));
                        Ok(())
                    }))
                };
                let engine = self.flow.engine();
                drop(engine.fan(Scope::Used, Persistence::UntilFailure, None, panicking));
            }
        }
    }

    /// Ends every fault of the disk and of the writers, and those of signals not yet sent.
    pub fn heal(&self) {
        self.disk.heal();
        self.courier.lock().mishaps.clear();
        self.fuses.commits_left.lock().take();
        self.fuses.writer_panics.store(false, SeqCst);
    }

    /// Records a signal, subject to the injected faults.
    pub async fn send(&self, signal: Observation) -> Result<(), Error> {
        let deliveries = self.courier.lock().deliveries(signal);
        for signal in deliveries {
            self.flow.record(signal).await?;
        }
        Ok(())
    }
}

/// Unwinds past the panic hook, so that a planned panic prints nothing.
pub(super) fn panic_if(is_due: bool) {
    if is_due {
        std::panic::resume_unwind(Box::new("an injected panic"));
    }
}

/// The faults that all the journals of one life share.
#[derive(Debug, Default)]
pub(super) struct Fuses {
    commits_left: Mutex<Option<usize>>,
    writer_panics: AtomicBool,
}

#[derive(Debug)]
pub(super) struct FusedJournal {
    pub(super) inner: FileJournal,
    pub(super) fuses: Arc<Fuses>,
}

fn crashed() -> StoreError {
    StoreError::Backend(Arc::new(std::io::Error::other("the machine has crashed")))
}

impl Journal for FusedJournal {
    fn claim(&self) -> Pending<Claim> {
        let is_dead = *self.fuses.commits_left.lock() == Some(0);
        if is_dead { future::err(crashed()).boxed() } else { self.inner.claim() }
    }

    fn append(&self, epoch: Epoch, tail: Seq, mut records: Records) -> Pending<()> {
        panic_if(self.fuses.writer_panics.swap(false, SeqCst));
        let wanted = records.len();
        if let Some(left) = &mut *self.fuses.commits_left.lock() {
            records.truncate(*left);
            *left -= records.len();
        }
        let is_cut_short = records.len() < wanted;
        let appended = self.inner.append(epoch, tail, records);
        if is_cut_short {
            return appended.map(|_| Err(StoreError::OutcomeUnknown(crashed().into()))).boxed();
        }
        appended
    }

    fn read(&self, after: Seq, reach: Reach) -> Pending<Page> {
        self.inner.read(after, reach)
    }

    fn release(&self, epoch: Epoch) -> Pending<()> {
        self.inner.release(epoch)
    }

    fn repair(&self) -> Pending<Vec<Damage>> {
        self.inner.repair()
    }

    fn rewrite(&self, edit: Box<Edit>) -> Pending<()> {
        self.inner.rewrite(edit)
    }
}
