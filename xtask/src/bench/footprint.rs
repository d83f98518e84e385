//! What a `drive` process holds and uses, as Linux reports it.

use std::{fs, thread, time::Duration};

use anyhow::{Context, Result};
use serde_json::json;
use tokio::runtime::Runtime;

use super::{
    Comparison, Unit, compare,
    process::Process,
    workflows::{By, FEW, MANY, used},
    workload::filled,
};

/// tokio keeps a thread that has nothing to do for ten seconds.
const SETTLING: Duration = Duration::from_secs(12);

fn status(process: &Process, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    Ok(line.and_then(|line| line.split_whitespace().next()).context("no such field")?.parse()?)
}

/// The peak memory of opening a million rows and writing one more, against a thousand.
pub(super) fn memory() -> Result<Comparison> {
    let binary = &crate::flowledger("release")?;
    let side = |rows| {
        let (dir, mut calls) = (filled(rows)?, 0);
        anyhow::Ok(move || {
            calls += 1;
            let mut drive = Process::start(binary, dir.path(), &["drive"])?;
            drive.drive(
                &json!({"op": "call-started", "session": "s", "callId": calls.to_string()}),
            )?;
            Ok(status(&drive, "VmHWM:")? / 1024.0)
        })
    };
    compare(Unit::Cost("MiB"), side(1_000_000)?, side(1_000)?)
}

/// With 1,000 workflows against ten, once nothing has happened for a while.
fn when_idle(unit: Unit, measure: fn(&Process) -> Result<f64>) -> Result<Comparison> {
    let (binary, runtime) = (crate::flowledger("release")?, Runtime::new()?);
    let side = |count| {
        let dir = used(&runtime, count, By::Pick)?;
        let mut drive = Process::start(&binary, dir.path(), &["drive"])?;
        drive.drive(&json!({"op": "dispatches", "latest": 1}))?;
        anyhow::Ok((drive, dir))
    };
    let (many, few) = (side(MANY)?, side(FEW)?);
    thread::sleep(SETTLING);
    compare(unit, || measure(&many.0), || measure(&few.0))
}

pub(super) fn idle_threads() -> Result<Comparison> {
    when_idle(Unit::Cost("threads"), |process| status(process, "Threads:"))
}

pub(super) fn idle_cpu() -> Result<Comparison> {
    when_idle(Unit::Cost("us/s"), |process| {
        let before = cpu_micros(process)?;
        thread::sleep(Duration::from_secs(1));
        Ok(cpu_micros(process)? - before)
    })
}

fn cpu_micros(process: &Process) -> Result<f64> {
    let nanos = |thread: std::io::Result<fs::DirEntry>| {
        let times = fs::read_to_string(thread?.path().join("schedstat"))?;
        Ok(times.split(' ').next().context("no time")?.parse::<f64>()?)
    };
    let threads = fs::read_dir(format!("/proc/{}/task", process.id()))?;
    Ok(threads.map(nanos).sum::<Result<f64>>()? / 1e3)
}
