//! Opening a ledger that was closed cleanly, and recording one more start. The page cache is warm.

use std::{path::Path, time::Instant};

use anyhow::Result;
use flowledger::Flow;
use tokio::runtime::Runtime;

use super::{
    Comparison, Unit, compare,
    latency::micros_since,
    percentile, scratch,
    table::{Design, Table},
    workload::{Call, Ledger, Load},
};

const MILLION: u64 = 1_000_000;
const OPENINGS: usize = 9;

/// A million rows against a thousand.
pub(super) fn against_a_small_ledger() -> Result<Comparison> {
    let runtime = Runtime::new()?;
    let large = reopening(&runtime, MILLION, open_flow, open_flow)?;
    compare(Unit::Cost("us"), large, reopening(&runtime, 1_000, open_flow, open_flow)?)
}

/// A million rows on both sides.
pub(super) fn against_sqlite() -> Result<Comparison> {
    let runtime = Runtime::new()?;
    let ours = reopening(&runtime, MILLION, open_flow, open_flow)?;
    let (create, open) = (
        async |dir: &Path| Table::create(dir, Design::Indexed),
        async |dir: &Path| Table::open(dir),
    );
    compare(Unit::Cost("us"), ours, reopening(&runtime, MILLION, create, open)?)
}

async fn open_flow(dir: &Path) -> Result<Flow> {
    Ok(Flow::builder(dir).open().await?)
}

/// Fills a ledger with `rows`, and returns what measures it.
fn reopening<L: Ledger>(
    runtime: &Runtime,
    rows: u64,
    create: impl AsyncFn(&Path) -> Result<L>,
    open: impl AsyncFn(&Path) -> Result<L>,
) -> Result<impl FnMut() -> Result<f64>> {
    let dir = scratch()?;
    runtime.block_on(async { Load::of_rows(rows).run(create(dir.path()).await?).await })?;
    let mut unused_numbers = rows..;
    Ok(move || {
        let samples = unused_numbers.by_ref().take(OPENINGS).map(|number| {
            runtime.block_on(async {
                let (call, began) = (Call::numbered(number)?, Instant::now());
                let ledger = open(dir.path()).await?;
                ledger.start(&call).await?;
                let took = micros_since(began);
                ledger.end(&call).await?;
                ledger.close().await.map(|_| took)
            })
        });
        Ok(percentile(samples.collect::<Result<_>>()?, 50))
    })
}
