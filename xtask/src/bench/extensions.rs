//! What extensions cost `durable/64`, against the same ledger with none.

use std::time::Duration;

use anyhow::{Result, ensure};
use flowledger::{
    Builder, Event, Flow, Metrics,
    extension::{Commit, Extension, Fault},
};
use tokio::runtime::Runtime;

use super::{Comparison, Unit, compare, scratch, throughput::RUN, workload::Load};

const NAMES: [&str; 10] = ["t0", "t1", "t2", "t3", "t4", "t5", "t6", "t7", "t8", "t9"];

/// Counts endings, and appends an event at every thousandth.
struct Tally<const NUMBER: usize>;

fn endings(commit: Commit<'_>) -> u64 {
    commit.events.iter().filter(|event| matches!(event, Event::Settled { .. })).count() as u64
}

impl<const NUMBER: usize> Extension for Tally<NUMBER> {
    const NAME: &str = NAMES[NUMBER];
    type Event = u64;
    type State = u64;

    fn observe(count: &mut u64, commit: Commit<'_>) {
        *count += endings(commit);
    }

    async fn react(&self, count: &u64, commit: Commit<'_>) -> Result<Vec<u64>, Fault> {
        Ok((endings(commit) > 0 && count.is_multiple_of(1000))
            .then_some(*count)
            .into_iter()
            .collect())
    }
}

/// Never gets past its first commit.
struct Stalled;

impl Extension for Stalled {
    const NAME: &str = "stalled";
    type Event = ();
    type State = ();

    async fn react(&self, (): &(), _: Commit<'_>) -> Result<Vec<()>, Fault> {
        std::future::pending().await
    }
}

pub(super) fn ten() -> Result<Comparison> {
    let configure = |builder: Builder| {
        let builder = builder.extension(Tally::<0>).extension(Tally::<1>).extension(Tally::<2>);
        let builder = builder.extension(Tally::<3>).extension(Tally::<4>).extension(Tally::<5>);
        let builder = builder.extension(Tally::<6>).extension(Tally::<7>).extension(Tally::<8>);
        builder.extension(Tally::<9>)
    };
    // Their closing cursors are all that may be left.
    measure(configure, |after| after.extensions.iter().all(|it| it.faults == 0 && it.lag < 100))
}

pub(super) fn stalled() -> Result<Comparison> {
    measure(
        |builder| builder.extension(Stalled),
        |after| after.extensions[0].lag == after.counters.signals,
    )
}

fn measure(
    configure: fn(Builder) -> Builder,
    is_as_meant: fn(&Metrics) -> bool,
) -> Result<Comparison> {
    let runtime = Runtime::new()?;
    let run = |configure: fn(Builder) -> Builder| -> Result<(f64, Metrics)> {
        let dir = scratch()?;
        // Short, so that an extension that has not kept up cannot make up for it untimed.
        let builder = Flow::builder(dir.path()).extension_grace(Duration::from_millis(100));
        let flow = runtime.block_on(configure(builder).open())?;
        let calls_per_second = runtime.block_on(Load { tasks: 64, ..RUN }.run(flow.clone()))?;
        Ok((2.0 * calls_per_second, flow.metrics()))
    };
    let ours = || {
        let (rate, after) = run(configure)?;
        ensure!(is_as_meant(&after), "the extensions ended as {:?}", after.extensions);
        Ok(rate)
    };
    compare(Unit::Rate("rows/s"), ours, || Ok(run(|builder| builder)?.0))
}
