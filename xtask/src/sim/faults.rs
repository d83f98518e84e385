//! Faults, crashes and recoveries.

use anyhow::{Context, Result};
use flowledger::testkit::{Children, Fault, MemoryDisk};

use super::{note, world::Sim};

/// A little over the ledger's own deadline.
const SHUTDOWN_SECONDS_MAX: usize = 32;

impl Sim {
    pub(super) fn happens(&mut self, what: &'static str) {
        note(what.into());
        self.count(what, 1);
    }

    pub(super) fn inject_fault(&mut self) {
        let disk = self.harness.disk.clone();
        let what = match self.weighted(&[3, 2, 4, 2, 1, 2, 2, 2, 1]) {
            0 => {
                disk.fail_syncs(self.rng.usize(1..4));
                "faults: failed syncs"
            }
            1 => {
                disk.set_full(true);
                "faults: full disk"
            }
            2 => {
                self.fail_some_operations(&disk, 30);
                "faults: failed disk operations"
            }
            3 => {
                disk.set_stalled(true);
                "faults: stalled disk"
            }
            4 => {
                self.harness.inject(Fault::CrashAfter(self.rng.usize(1..6)));
                "faults: dead after some commits"
            }
            5 => {
                self.harness.inject(Fault::PipelinePanic);
                "panics: pipeline"
            }
            6 => {
                self.harness.inject(Fault::WriterPanic);
                "panics: writer"
            }
            7 if !std::mem::replace(&mut self.life.log_has_panicked, true) => {
                let mut logs = self.callers.iter().filter_map(|caller| caller.attached_log());
                logs.next().inspect(|log| log.panic_on_reads(1));
                "panics: session log"
            }
            8 if self.profile.has_board => {
                self.harness.inject(Fault::BoardPanic);
                "panics: board"
            }
            _ => return,
        };
        self.happens(what);
    }

    fn fail_some_operations(&mut self, disk: &MemoryDisk, within: u64) {
        let first = self.rng.u64(..within);
        disk.fail_operations(first..first + [1, 1, 2, 5, 1 << 32][self.rng.usize(..5)]);
    }

    pub(super) fn heal(&mut self) {
        note("faults end".into());
        self.harness.heal();
    }

    /// Ends this life, recovers, and checks the invariants.
    pub(super) async fn crash(&mut self) -> Result<()> {
        self.count("pipelines rebuilt", self.harness.flow.counters().recoveries);
        let mut is_released = false;
        if self.one_in(4) {
            self.happens("shutdowns");
            self.harness.disk.set_stalled(false);
            let flow = self.harness.flow.clone();
            let shutdown = tokio::spawn(async move { flow.shutdown().await });
            self.settle().await?;
            for _ in 0..SHUTDOWN_SECONDS_MAX {
                if !shutdown.is_finished() {
                    self.tick().await?;
                }
            }
            is_released = shutdown.await?.is_ok();
            self.collect()?;
        } else if self.one_in(2) {
            // Stops the disk in the middle of an operation, which no step's boundary would.
            self.harness.disk.fail_operations(self.rng.u64(..8)..u64::MAX);
            self.settle().await?;
        }
        let mut disk = self.harness.disk.clone();
        if is_released && self.one_in(2) {
            disk.heal();
        } else {
            disk = self.aftermath();
        }
        self.life = Default::default();

        let dies = self.profile.children_die && self.one_in(2);
        let children = if dies { Children::Die } else { Children::Survive };
        while self.one_in(4) {
            self.happens("crashes during recovery");
            self.fail_some_operations(&disk, 120);
            self.harness.recover(disk, children).await.ok();
            disk = self.aftermath();
        }
        note(format!("recovers; children {children:?}"));
        self.harness.recover(disk, children).await.context("cannot recover")?;
        self.resume_calls()?;
        self.subscribe();
        self.audit().await.context("after a recovery")?;
        if self.one_in(3) {
            self.check_loss_is_reported().await?;
        }
        Ok(())
    }

    fn aftermath(&mut self) -> MemoryDisk {
        let disk = &self.harness.disk;
        let (what, disk) = match self.rng.u8(..4) {
            0 => ("crashes: killed", disk.after_kill()),
            1 => ("crashes: unsynced data lost", disk.after_power_cut()),
            _ => ("crashes: torn writes", disk.after_torn_power_cut(self.rng.u64(..))),
        };
        self.happens(what);
        disk
    }
}
