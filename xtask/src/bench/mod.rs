//! Benchmarks. Each is a ratio to a baseline within one run, since absolute rates drift.
//!
//! To add one, write a function that returns [`compare`] of both sides and list it below.

mod board;
mod evidence;
mod extensions;
mod footprint;
mod hosts;
mod latency;
mod mcp;
mod open;
mod page;
mod postgres;
mod process;
mod queries;
mod sessions;
mod slow_disk;
mod sqlite;
mod table;
mod throughput;
mod workflows;
mod workload;

use std::fs;

use anyhow::{Result, ensure};
use serde::Serialize;
use tempfile::TempDir;

use self::{sessions::Shape, table::Design, workflows::By};

type Benchmark = (&'static str, fn() -> Result<Comparison>);

const BENCHMARKS: &[Benchmark] = &[
    ("durable/1", || throughput::durable(1, Design::Indexed)),
    ("durable/64", || throughput::durable(64, Design::Indexed)),
    ("durable/1024", || throughput::durable(1024, Design::Indexed)),
    ("bare/1", || throughput::durable(1, Design::Bare)),
    ("bare/64", || throughput::durable(64, Design::Bare)),
    ("bare/1024", || throughput::durable(1024, Design::Bare)),
    ("slow-sync/1", || throughput::durable(1, Design::SlowDisk)),
    ("slow-sync/64", || throughput::durable(64, Design::SlowDisk)),
    ("slow-sync/1024", || throughput::durable(1024, Design::SlowDisk)),
    ("busy-cores/1", || throughput::on_busy_cores(1)),
    ("busy-cores/64", || throughput::on_busy_cores(64)),
    ("busy-cores/1024", || throughput::on_busy_cores(1024)),
    ("admit/1024", || throughput::admitted(1024)),
    ("growth/1m", throughput::growth),
    ("session/foreground", || sessions::long(Shape::Foreground)),
    ("session/background", || sessions::long(Shape::Background)),
    ("session/catalog", || sessions::long(Shape::Catalogued)),
    ("session/labels", || sessions::long(Shape::SelfDescribed)),
    ("session/wide", || sessions::all_at_once(Shape::Background, true)),
    ("session/join", sessions::join),
    ("session/cancel", sessions::cancel),
    ("session/catch-up", sessions::catch_up),
    ("live/jobs", || sessions::all_at_once(Shape::Background, false)),
    ("live/logs", || sessions::all_at_once(Shape::Catalogued, false)),
    ("workflows/one", || workflows::one_busy(By::Pick)),
    ("workflows/one-by-cwd", || workflows::one_busy(By::Directory)),
    ("workflows/all", || workflows::all_busy(By::Pick)),
    ("workflows/all-by-cwd", || workflows::all_busy(By::Directory)),
    ("workflows/open", workflows::open),
    ("query/latest", queries::latest),
    ("query/session", queries::session),
    ("query/evidence", queries::evidence),
    ("command/latest", || queries::command("dispatches --limit 50")),
    ("command/tree", || queries::command("tree --session SESSION")),
    ("command/why", || queries::command("why CALL")),
    ("command/tail", || queries::command("tail")),
    ("command/flow", || queries::command("flow")),
    ("memory/1m", footprint::memory),
    ("idle/threads", footprint::idle_threads),
    ("idle/cpu", footprint::idle_cpu),
    ("extensions/ten", extensions::ten),
    ("extensions/stalled", extensions::stalled),
    ("observe/p99", latency::observe_in_a_burst),
    ("observe/p99-idle", latency::observe_after_a_lull),
    ("join/wake", latency::join_wake_up),
    ("open/1m", open::against_a_small_ledger),
    ("open/sqlite", open::against_sqlite),
    ("board/10k", board::against_sqlite),
    ("board/growth", board::against_small),
    ("mcp/list", mcp::list),
    ("mcp/create", mcp::create),
    ("mcp/join", mcp::join),
    ("mcp/get-alone", mcp::get_alone),
    ("mcp/join-alone", mcp::join_alone),
    ("page/tree", page::tree),
    ("page/board", page::board),
    ("postgres/64", postgres::durable::<64>),
    ("postgres/1024", postgres::durable::<1024>),
    ("postgres/takeover", postgres::takeover),
    ("evidence/history", evidence::after_history),
    ("evidence/100k", evidence::long_run),
    ("import", hosts::import),
    ("large-import", hosts::import_large),
    ("reimport", hosts::import_unchanged),
    ("drive", hosts::drive),
    ("hook/1m", hosts::hook),
];

const PAIRS: usize = 5;

/// What a measurement counts, and which way is better.
#[derive(Debug, Clone, Copy, Serialize)]
#[serde(untagged)]
pub enum Unit {
    /// More is better, as with `rows/s`.
    Rate(&'static str),
    /// Less is better, as with `us`.
    Cost(&'static str),
}

/// The medians of both sides, and of their ratio pair by pair.
#[derive(Debug, Serialize)]
pub struct Comparison {
    ours: f64,
    baseline: f64,
    unit: Unit,
    /// Above 1 when flowledger is better.
    ratio: f64,
}

/// Measures the two sides in pairs, taking turns to go first.
pub fn compare(
    unit: Unit,
    mut ours: impl FnMut() -> Result<f64>,
    mut baseline: impl FnMut() -> Result<f64>,
) -> Result<Comparison> {
    let mut pairs = Vec::new();
    for pair in 0..PAIRS {
        pairs.push(if pair % 2 == 0 {
            (ours()?, baseline()?)
        } else {
            let baseline = baseline()?;
            (ours()?, baseline)
        });
    }
    let median = |of: fn(&(f64, f64)) -> f64| percentile(pairs.iter().map(of).collect(), 50);
    let ratio = match unit {
        // Both can be zero.
        _ if median(|pair| pair.0) == median(|pair| pair.1) => 1.0,
        Unit::Rate(_) => median(|(ours, baseline)| ours / baseline),
        Unit::Cost(_) => median(|(ours, baseline)| baseline / ours),
    };
    Ok(Comparison { ours: median(|pair| pair.0), baseline: median(|pair| pair.1), unit, ratio })
}

/// The sample that `percent` of the others lie below. There must be at least one.
pub fn percentile(mut samples: Vec<f64>, percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() * percent / 100]
}

/// The median of `count` measurements.
fn median_of(count: usize, measure: impl FnMut() -> Result<f64>) -> Result<f64> {
    Ok(percentile(std::iter::repeat_with(measure).take(count).collect::<Result<_>>()?, 50))
}

/// An empty directory on the checkout's disk. The system's may be in memory, where syncs are free.
pub fn scratch() -> Result<TempDir> {
    let parent = crate::root().join("target/bench");
    fs::create_dir_all(&parent)?;
    Ok(TempDir::new_in(parent)?)
}

pub(crate) fn run(options: &[&str]) -> Result<()> {
    #[derive(Serialize)]
    struct Line<'a> {
        name: &'a str,
        #[serde(flatten)]
        comparison: Comparison,
    }

    let (json, asked): (Vec<&str>, Vec<&str>) = options.iter().partition(|word| **word == "--json");
    let fits = |name: &str, word: &str| name == word || name.starts_with(&format!("{word}/"));
    let names: Vec<_> = BENCHMARKS.iter().map(|(name, _)| *name).collect();
    for word in &asked {
        let known = names.iter().any(|name| fits(name, word));
        ensure!(known, "no benchmark is named {word}; there are {}", names.join(", "));
    }
    for (name, measure) in BENCHMARKS {
        if !asked.is_empty() && !asked.iter().any(|word| fits(name, word)) {
            continue;
        }
        let comparison = measure().map_err(|error| error.context(*name))?;
        if json.is_empty() {
            let Comparison { ours, baseline, unit: Unit::Rate(unit) | Unit::Cost(unit), ratio } =
                comparison;
            println!("{name:<22} {ratio:>7.2}x {ours:>12.2} against {baseline:>12.2} {unit}");
        } else {
            println!("{}", serde_json::to_string(&Line { name, comparison })?);
        }
    }
    Ok(())
}
