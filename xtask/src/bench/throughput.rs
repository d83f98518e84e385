//! Acknowledged work per second, with default settings, against the SQLite table.

use std::{
    hint::black_box,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use anyhow::Result;
use flowledger::{Flow, Storage};
use tokio::runtime::Runtime;

use super::{
    Comparison, Unit, compare, scratch,
    slow_disk::SlowDisk,
    table::{Design, SLOW_SYNC, Table},
    workload::Load,
};

pub(super) const RUN: Load =
    Load { tasks: 1, admits: false, time_max: Duration::from_secs(2), calls_max: u64::MAX };

const ROWS: Unit = Unit::Rate("rows/s");

/// Each task starts and ends calls, and awaits each acknowledgement.
pub(super) fn durable(tasks: u64, design: Design) -> Result<Comparison> {
    measure(Load { tasks, ..RUN }, design, ROWS, 2.0)
}

/// As [`durable`], while other work keeps every core busy, as the agents' own builds do.
pub(super) fn on_busy_cores(tasks: u64) -> Result<Comparison> {
    let (cores, is_over) = (thread::available_parallelism()?.get(), AtomicBool::new(false));
    thread::scope(|scope| {
        for _ in 0..cores {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    black_box(());
                }
            });
        }
        let comparison = durable(tasks, Design::Indexed);
        is_over.store(true, Ordering::Relaxed);
        comparison
    })
}

/// Each caller is admitted under the cap, then starts and ends its call.
pub(super) fn admitted(callers: u64) -> Result<Comparison> {
    let load = Load { tasks: callers, admits: true, ..RUN };
    measure(load, Design::Indexed, Unit::Rate("calls/s"), 1.0)
}

/// Filling a ledger to a million rows, against filling one to 100,000.
pub(super) fn growth() -> Result<Comparison> {
    let runtime = Runtime::new()?;
    let side = |rows| Ok(calls_per_second(&runtime, Load::of_rows(rows), Design::Indexed)? * 2.0);
    compare(ROWS, || side(1_000_000), || side(100_000))
}

fn calls_per_second(runtime: &Runtime, load: Load, design: Design) -> Result<f64> {
    let dir = scratch()?;
    let storage = match design {
        Design::Indexed | Design::Bare => Storage::directory(dir.path()),
        Design::SlowDisk => Storage::on_disk(SlowDisk(SLOW_SYNC), dir.path()),
    };
    runtime.block_on(async { load.run(Flow::builder(storage).open().await?).await })
}

fn measure(load: Load, design: Design, unit: Unit, per_call: f64) -> Result<Comparison> {
    let runtime = Runtime::new()?;
    let baseline = || {
        let dir = scratch()?;
        Ok(runtime.block_on(load.run(Table::create(dir.path(), design)?))? * per_call)
    };
    compare(unit, || Ok(calls_per_second(&runtime, load, design)? * per_call), baseline)
}
