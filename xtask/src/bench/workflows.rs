//! A ledger with 1,000 active workflows, against one with ten.

use std::{fs, path::Path, time::Instant};

use anyhow::{Result, ensure};
use flowledger::{Answer, Flow, Signal, signal::Hint};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{runtime::Runtime, task::JoinSet};

use super::{
    Comparison, Unit, compare,
    latency::micros_since,
    median_of, scratch,
    workload::{Call, Ledger},
};

pub(super) const MANY: u64 = 1000;
pub(super) const FEW: u64 = 10;
/// Each round has so many calls, spread evenly over the workflows.
const CALLS: u64 = 20_000;

/// What selects a session's workflow.
#[derive(Clone, Copy)]
pub(super) enum By {
    Pick,
    Directory,
}

/// Session `n` belongs to workflow `n`.
async fn run_call(flow: &Flow, by: By, workflow: u64, number: u64) -> Result<()> {
    let call = Call::of(workflow, number)?;
    let hint = match by {
        By::Pick => {
            Hint { selected_workflow_id: Some(format!("w{workflow}").parse()?), ..Hint::default() }
        }
        By::Directory => {
            let cwd = flow.storage().root().path().join(format!("workflows/w{workflow}"));
            Hint { cwd: Some(cwd), ..Hint::default() }
        }
    };
    let session = flow.session(call.session)?;
    session.record(Signal::call_started(call.id.clone()).label(Call::LABEL).hint(hint)).await?;
    Ok(session.record(Signal::call_ended(call.id, Answer::ok())).await?)
}

fn list(root: &Path, count: u64) -> Result<()> {
    let entry = |number| {
        let (id, dir) = (format!("w{number}"), format!("workflows/w{number}"));
        fs::create_dir_all(root.join(&dir))?;
        let snapshot = json!({"status": "running", "control_worktree_path": root.join(&dir)});
        fs::write(root.join(&dir).join("snapshot.json"), snapshot.to_string())?;
        Ok(json!({"id": id, "type": "plan", "started_at": "2027-01-01", "dir": dir}))
    };
    let workflows = (0..count).map(entry).collect::<Result<Vec<Value>>>()?;
    let status = json!({"version": 2, "workflows": workflows});
    Ok(fs::write(root.join("status.json"), status.to_string())?)
}

/// A closed ledger with one call in each of so many workflows.
pub(super) fn used(runtime: &Runtime, count: u64, by: By) -> Result<TempDir> {
    let dir = scratch()?;
    list(dir.path(), count)?;
    runtime.block_on(async {
        let flow = Flow::builder(dir.path()).open().await?;
        round(&flow, by, count, 0..count).await?;
        ensure!(flow.close().await? == 2 * count, "a call was not recorded");
        Ok(dir)
    })
}

/// A thousand tasks share the calls with these numbers.
async fn round(flow: &Flow, by: By, workflows: u64, numbers: std::ops::Range<u64>) -> Result<()> {
    let task = |first: u64| {
        let (flow, numbers) = (flow.clone(), numbers.clone());
        async move {
            for number in numbers.skip(first as usize).step_by(MANY as usize) {
                run_call(&flow, by, number % workflows, number).await?;
            }
            anyhow::Ok(())
        }
    };
    (0..MANY).map(task).collect::<JoinSet<_>>().join_all().await.into_iter().collect()
}

/// `measure` gets the ledger, how many workflows it has, and the first unused call number.
fn many_against_few(
    by: By,
    measure: impl Fn(&Runtime, &Flow, u64, u64) -> Result<f64>,
) -> Result<Comparison> {
    let (runtime, measure) = (&Runtime::new()?, &measure);
    let side = |count| {
        let dir = used(runtime, count, by)?;
        let (flow, mut unused) = (runtime.block_on(Flow::builder(dir.path()).open())?, 0);
        anyhow::Ok(move || {
            let _kept = &dir;
            unused += CALLS;
            measure(runtime, &flow, count, unused)
        })
    };
    compare(Unit::Cost("us"), side(MANY)?, side(FEW)?)
}

/// The time for each call while all the workflows are busy.
pub(super) fn all_busy(by: By) -> Result<Comparison> {
    many_against_few(by, |runtime, flow, count, unused| {
        let began = Instant::now();
        runtime.block_on(round(flow, by, count, unused..unused + CALLS))?;
        Ok(micros_since(began) / CALLS as f64)
    })
}

/// The time for one call while the other workflows are idle.
pub(super) fn one_busy(by: By) -> Result<Comparison> {
    many_against_few(by, |runtime, flow, _, mut unused| {
        median_of(101, || {
            let began = Instant::now();
            unused += 1;
            runtime.block_on(run_call(flow, by, 0, unused)).map(|()| micros_since(began))
        })
    })
}

/// The time to open and close the ledger, for each workflow.
pub(super) fn open() -> Result<Comparison> {
    let runtime = &Runtime::new()?;
    let side = |count| {
        let dir = used(runtime, count, By::Pick)?;
        anyhow::Ok(move || {
            let began = Instant::now();
            runtime.block_on(async { Flow::builder(dir.path()).open().await?.shutdown().await })?;
            Ok(micros_since(began) / count as f64)
        })
    };
    compare(Unit::Cost("us"), side(MANY)?, side(FEW)?)
}
