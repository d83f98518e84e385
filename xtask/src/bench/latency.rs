//! How long a host waits.

use std::{
    fs::File,
    io::Write,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use flowledger::{Flow, Status};
use tokio::{runtime::Runtime, sync::oneshot};

use super::{
    Comparison, Unit, compare, percentile, scratch,
    table::{Design, Row, Table, rows_of_session},
    workload::{Call, Ledger},
};

const JOINS: u64 = 300;
/// Long enough for a join to be waiting, and for every thread to have gone to sleep.
const LULL: Duration = Duration::from_millis(1);

pub(super) fn micros_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e6
}

/// Signals come one right after another.
pub(super) fn observe_in_a_burst() -> Result<Comparison> {
    observe(20_000, Duration::ZERO)
}

/// Each signal finds the ledger asleep, and has to wake it.
pub(super) fn observe_after_a_lull() -> Result<Comparison> {
    observe(1_000, LULL)
}

/// Against opening a file, appending a row under a lock and closing it, with no sync.
fn observe(signals: u64, pause: Duration) -> Result<Comparison> {
    let calls = (0..signals / 2).map(Call::numbered).collect::<Result<Vec<_>>>()?;
    let held_p99 = |report: &dyn Fn(&Call, bool) -> Result<()>| {
        let steps = calls.iter().flat_map(|call| [(call, true), (call, false)]);
        let held = steps.map(|(call, is_start)| {
            thread::sleep(pause);
            let began = Instant::now();
            report(call, is_start).map(|()| micros_since(began))
        });
        Ok(percentile(held.collect::<Result<_>>()?, 99))
    };
    let runtime = Runtime::new()?;
    let ours = || {
        let dir = scratch()?;
        let flow = runtime.block_on(Flow::builder(dir.path()).open())?;
        let held = held_p99(&|call, is_start| {
            Ok(flow.observe(if is_start { call.start() } else { call.end() })?)
        });
        ensure!(runtime.block_on(flow.close())? == signals, "signals were not recorded");
        held
    };
    let baseline = || {
        let dir = scratch()?;
        let path = dir.path().join("rows.jsonl");
        held_p99(&|call, is_start| {
            let mut line =
                serde_json::to_vec(&if is_start { Row::start(call) } else { Row::end(call) })?;
            line.push(b'\n');
            let mut file = File::options().create(true).append(true).open(&path)?;
            file.lock()?;
            Ok(file.write_all(&line)?)
        })
    };
    compare(Unit::Cost("us"), ours, baseline)
}

/// The median time from reporting an ending until the join that waited for it has its report.
///
/// The baseline does not poll: it wakes its waiter in memory, which then reads the session's rows.
pub(super) fn join_wake_up() -> Result<Comparison> {
    let runtime = Runtime::new()?;
    let ours = || {
        let dir = scratch()?;
        let flow = runtime.block_on(Flow::builder(dir.path()).open())?;
        median_wake_up(&runtime, flow.clone(), |call, _| {
            let session = flow.session(&call.session);
            async move {
                let report = session?.join().await?;
                Ok(report.dispatches.iter().map(|dispatch| dispatch.status).eq([Status::Ok]))
            }
        })
    };
    let baseline = || {
        let dir = scratch()?;
        let (table, read) =
            (Table::create(dir.path(), Design::Indexed)?, rows_of_session(dir.path())?);
        median_wake_up(&runtime, table, |call, ended| {
            let (read, session) = (read.clone(), call.session.clone());
            async move {
                ended.await?;
                Ok(read(&session)?.len() == 2)
            }
        })
    };
    compare(Unit::Cost("us"), ours, baseline)
}

/// `join` is told when the ending is durable, and says whether it saw it.
fn median_wake_up<Join: Future<Output = Result<bool>> + Send + 'static>(
    runtime: &Runtime,
    ledger: impl Ledger,
    join: impl Fn(&Call, oneshot::Receiver<()>) -> Join,
) -> Result<f64> {
    let mut samples = Vec::new();
    for number in 0..JOINS {
        let (call, ledger, (tell, told)) =
            (Call::of(number, number)?, ledger.clone(), oneshot::channel());
        runtime.block_on(ledger.start(&call))?;
        let join = join(&call, told);
        let joined = runtime.spawn(async { (join.await, Instant::now()) });
        thread::sleep(LULL);
        let ending = runtime.spawn(async move {
            let began = Instant::now();
            ledger.end(&call).await?;
            tell.send(()).ok();
            anyhow::Ok(began)
        });
        let (saw_it, woke) = runtime.block_on(joined)?;
        ensure!(saw_it?, "a join missed its ending");
        samples.push((woke - runtime.block_on(ending)??).as_secs_f64() * 1e6);
    }
    runtime.block_on(ledger.close())?;
    Ok(percentile(samples, 50))
}
