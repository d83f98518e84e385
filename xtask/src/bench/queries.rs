//! Questions about a million rows, against the same about 10,000. The session has ten calls.

use std::{path::Path, process::Command, time::Instant};

use anyhow::{Context, Result, ensure};
use flowledger::{Dispatch, Filter, Flow, Reader};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::{
    Comparison, Unit, compare,
    latency::micros_since,
    median_of,
    process::millis,
    scratch,
    workload::{Call, Ledger, Load, SESSIONS},
};

const SAMPLES: usize = 15;

/// Returns a dispatch of that session, which lies at the start of the history.
async fn fill(dir: &Path, rows: u64) -> Result<Dispatch> {
    let flow = Flow::builder(dir).open().await?;
    for number in 0..10 {
        let call = Call::of(SESSIONS, rows + number)?;
        flow.start(&call).await?;
        flow.end(&call).await?;
    }
    let own = flow.session(Call::of(SESSIONS, 0)?.session)?.dispatches().await?;
    Load::of_rows(rows).run(flow).await?;
    own.into_iter().next().context("no dispatch")
}

fn large_against_small<Measure: FnMut() -> Result<f64>>(
    unit: Unit,
    runtime: &Runtime,
    prepare: impl Fn(TempDir, Dispatch) -> Result<Measure>,
) -> Result<Comparison> {
    let side = |rows| {
        let dir = scratch()?;
        let dispatch = runtime.block_on(fill(dir.path(), rows))?;
        prepare(dir, dispatch)
    };
    compare(unit, side(1_000_000)?, side(10_000)?)
}

/// `ask` says how many things it found.
fn through_the_api(ask: impl AsyncFn(&Reader, &Dispatch) -> Result<usize>) -> Result<Comparison> {
    let (runtime, ask) = (&Runtime::new()?, &ask);
    large_against_small(Unit::Cost("us"), runtime, |dir, dispatch| {
        let reader = runtime.block_on(Flow::builder(dir.path()).open())?.reader();
        Ok(move || {
            let _kept = &dir;
            median_of(SAMPLES, || {
                let began = Instant::now();
                ensure!(runtime.block_on(ask(&reader, &dispatch))? > 0, "nothing was found");
                Ok(micros_since(began))
            })
        })
    })
}

pub(super) fn latest() -> Result<Comparison> {
    through_the_api(async |reader, _| Ok(reader.dispatches(Filter::all().latest(50)).await?.len()))
}

pub(super) fn session() -> Result<Comparison> {
    through_the_api(async |reader, dispatch| {
        Ok(reader.dispatches(Filter::all().session(dispatch.session.clone())).await?.len())
    })
}

pub(super) fn evidence() -> Result<Comparison> {
    through_the_api(async |reader, dispatch| Ok(reader.evidence(dispatch).await?.len()))
}

/// A whole process. `SESSION` and `CALL` in `words` stand for the dispatch's.
pub(super) fn command(words: &str) -> Result<Comparison> {
    let binary = &crate::flowledger("release")?;
    large_against_small(Unit::Cost("ms"), &Runtime::new()?, |dir, dispatch| {
        let words = words
            .replace("SESSION", dispatch.session.as_str())
            .replace("CALL", dispatch.call_id.as_str());
        Ok(move || {
            let mut command = Command::new(binary);
            command.args(words.split(' ')).arg("--dir").arg(dir.path());
            median_of(SAMPLES, || millis(&mut command, ""))
        })
    })
}
