//! Very large sessions and very many, against ordinary ones.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use flowledger::{
    Answer, EndStatus, Filter, Flow, JobId, Observation, Signal,
    signal::{CatalogMode, LogEvent, SessionView, Unreadable},
};
use tokio::runtime::Runtime;

use super::{
    Comparison, Unit, compare,
    latency::micros_since,
    median_of, scratch,
    workload::{Call, Ledger},
};

const LARGE: u64 = 100_000;
const SMALL: u64 = 1_000;
const SAMPLES: usize = 5;

/// How a call gets its child and its ending.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    Foreground,
    Background,
    Catalogued,
    SelfDescribed,
}

impl Shape {
    /// The last signal is the ending. `seq` is where the session's log stands.
    fn signals(self, call: &Call, seq: u64) -> Result<Vec<Observation>> {
        let (label, child) = (format!("Review part {seq}"), call.child.clone());
        let answered = |answer| Signal::call_ended(call.id.clone(), answer).into();
        let mut signals: Vec<Signal> =
            vec![Signal::call_started(call.id.clone()).role(Call::ROLE).label(&label).into()];
        signals.extend(match self {
            Self::Foreground => vec![answered(Answer::ok().child(child))],
            Self::Background => {
                let job: JobId = format!("job-{seq}").parse()?;
                let done = Signal::job_done(job.clone(), EndStatus::Completed);
                vec![answered(Answer::background(job).child(child)), done.into()]
            }
            Self::Catalogued => {
                let entry = LogEvent::catalog(seq, child, CatalogMode::OneShot, &label);
                vec![entry.into(), answered(Answer::ok())]
            }
            Self::SelfDescribed => {
                vec![Signal::child_announced(child).label(&label).into(), answered(Answer::ok())]
            }
        });
        let observed = |signal| Observation::new(call.session.clone(), signal);
        Ok(signals.into_iter().map(observed).collect())
    }
}

/// Records all but the last `unsent` signals of each call, as fast as they are taken.
async fn pour(
    flow: &Flow,
    shape: Shape,
    calls: impl Iterator<Item = (u64, u64, u64)>,
    unsent: usize,
) -> Result<()> {
    for (session, number, seq) in calls {
        let signals = shape.signals(&Call::of(session, number)?, seq)?;
        let count = signals.len() - unsent;
        for signal in signals.into_iter().take(count) {
            drop(flow.submit(signal).await?);
        }
    }
    Ok(flow.flush().await?)
}

/// The time for each of `count` calls in a new ledger, all of which must end with a child.
fn poured(runtime: &Runtime, count: u64, send: impl AsyncFn(&Flow) -> Result<()>) -> Result<f64> {
    let dir = scratch()?;
    runtime.block_on(async {
        let (flow, began) = (Flow::builder(dir.path()).open().await?, Instant::now());
        send(&flow).await?;
        let each = micros_since(began) / count as f64;
        let linked = flow.dispatches(Filter::all()).await?.into_iter().filter_map(|it| it.child_id);
        ensure!(linked.count() as u64 == count, "a call has no child");
        ensure!(flow.close().await? == 2 * count, "a call has not ended");
        Ok(each)
    })
}

/// The time for each call of a session with 100,000, one after another.
pub(super) fn long(shape: Shape) -> Result<Comparison> {
    let runtime = Runtime::new()?;
    let side = |count| {
        let calls = move || (0..count).map(|number| (0, number, number));
        poured(&runtime, count, async |flow| pour(flow, shape, calls(), 0).await)
    };
    compare(Unit::Cost("us"), || side(LARGE), || side(SMALL))
}

/// The same when all have started before any ends: in one session, or each in its own.
pub(super) fn all_at_once(shape: Shape, is_one_session: bool) -> Result<Comparison> {
    let runtime = Runtime::new()?;
    let place = |number| if is_one_session { (0, number, number) } else { (number, number, 0) };
    let side = |count| {
        poured(&runtime, count, async |flow| {
            pour(flow, shape, (0..count).map(place), 1).await?;
            for (session, number, seq) in (0..count).map(place) {
                let ending = shape.signals(&Call::of(session, number)?, seq)?.pop();
                drop(flow.submit(ending.context("no signal")?).await?);
            }
            Ok(flow.flush().await?)
        })
    };
    compare(Unit::Cost("us"), || side(LARGE), || side(SMALL))
}

/// Times `step` in a session whose earlier calls have ended and been collected.
fn after_many(step: impl AsyncFn(&Flow, &Call) -> Result<()>) -> Result<Comparison> {
    let (runtime, step) = (&Runtime::new()?, &step);
    let side = |count| {
        let dir = scratch()?;
        let flow = runtime.block_on(async {
            let flow = Flow::builder(dir.path()).open().await?;
            pour(&flow, Shape::Foreground, (0..count).map(|number| (0, number, number)), 0).await?;
            let session = flow.session(Call::of(0, 0)?.session)?;
            while session.join().await?.ack().await?.uncollected > 0 {}
            anyhow::Ok(flow)
        })?;
        let mut number = count;
        anyhow::Ok(move || {
            let _kept = &dir;
            median_of(SAMPLES, || {
                number += 1;
                let (call, began) = (Call::of(0, number)?, Instant::now());
                runtime.block_on(step(&flow, &call)).map(|()| micros_since(began))
            })
        })
    };
    compare(Unit::Cost("us"), side(LARGE)?, side(SMALL)?)
}

/// One more dispatch, and a join that collects it.
pub(super) fn join() -> Result<Comparison> {
    after_many(async |flow, call| {
        let session = flow.session(&call.session)?;
        session.dispatch(&call.id, Call::ROLE, Call::LABEL).await?.finish(Answer::ok()).await?;
        ensure!(session.join().await?.ack().await?.uncollected == 1, "the join missed it");
        Ok(())
    })
}

/// One more dispatch, and a cancel that finds it.
pub(super) fn cancel() -> Result<Comparison> {
    after_many(async |flow, call| {
        flow.start(call).await?;
        let report = flow.session(&call.session)?.cancel_within(Duration::ZERO).await?;
        ensure!(report.unconfirmed.len() == 1, "the cancel missed it");
        flow.end(call).await
    })
}

/// A log whose last event lists the call's child.
struct Log(u64, Call);

impl SessionView for Log {
    fn seq(&self) -> u64 {
        self.0
    }

    fn event_at(&self, seq: u64) -> Result<LogEvent, Unreadable> {
        Ok(if seq + 1 == self.0 {
            LogEvent::catalog(seq, self.1.child.clone(), CatalogMode::OneShot, Call::LABEL)
        } else {
            LogEvent::other(seq)
        })
    }
}

/// The time for each event of a log that grew by a million unseen, against 10,000.
pub(super) fn catch_up() -> Result<Comparison> {
    let (runtime, call) = (Runtime::new()?, Call::of(0, 0)?);
    let side = |events| {
        let took = poured(&runtime, 1, async |flow| {
            let session = flow.session(&call.session)?;
            flow.start(&call).await?;
            session.attach(Log(events, call.clone())).await?;
            Ok(session.record(Signal::call_ended(call.id.clone(), Answer::ok())).await?)
        });
        Ok(took? * 1e3 / events as f64)
    };
    compare(Unit::Cost("ns"), || side(1_000_000), || side(10_000))
}
