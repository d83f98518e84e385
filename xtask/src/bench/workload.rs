//! The calls that both sides of a benchmark record.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    str::FromStr,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use flowledger::{Answer, CallId, Flow, IdError, Observation, SessionId, Signal};
use tempfile::TempDir;
use tokio::{runtime::Runtime, task::JoinSet};

use super::scratch;

pub(super) const SESSIONS: u64 = 1000;

/// A foreground call, with random ids as long as real hosts'.
#[derive(Clone)]
pub(super) struct Call {
    pub(super) session: SessionId,
    pub(super) id: CallId,
    pub(super) child: SessionId,
}

impl Call {
    pub(super) const ROLE: &str = "reviewer";
    pub(super) const LABEL: &str = "Review the parser's error paths";

    /// The call with this number, in one of [`SESSIONS`] sessions.
    pub(super) fn numbered(number: u64) -> Result<Self> {
        Self::of(scrambled(number) % SESSIONS, number)
    }

    pub(super) fn of(session: u64, number: u64) -> Result<Self> {
        Ok(Self {
            session: id(b"ses__", session)?,
            id: id(b"call_", number)?,
            child: id(b"ses__", !number)?,
        })
    }

    pub(super) fn start(&self) -> Observation {
        let start = Signal::call_started(self.id.clone()).role(Self::ROLE).label(Self::LABEL);
        Observation::new(self.session.clone(), start)
    }

    pub(super) fn end(&self) -> Observation {
        let answer = Answer::ok().child(self.child.clone());
        Observation::new(self.session.clone(), Signal::call_ended(self.id.clone(), answer))
    }
}

/// Made on the stack, so that the time goes to the ledger and not to making up its input.
fn id<Id: FromStr<Err = IdError>>(prefix: &[u8; 5], number: u64) -> Result<Id> {
    let mut text = [0; 21];
    let (start, digits) = text.split_at_mut(prefix.len());
    start.copy_from_slice(prefix);
    let bits = scrambled(number);
    for (place, digit) in digits.iter_mut().enumerate() {
        *digit = b"0123456789abcdef"[(bits >> (4 * place)) as usize & 15];
    }
    Ok(str::from_utf8(&text)?.parse()?)
}

fn scrambled(number: u64) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(number)
}

/// What both sides do. Each step completes once it is durable.
pub(super) trait Ledger: Clone + Send + Sync + 'static {
    /// Fails if there is no slot under a cap of eight.
    fn admit(&self, call: &Call) -> impl Future<Output = Result<()>> + Send;
    fn start(&self, call: &Call) -> impl Future<Output = Result<()>> + Send;
    fn end(&self, call: &Call) -> impl Future<Output = Result<()>> + Send;
    /// How many of the rows that [`Self::close`] will count are there already.
    fn rows_so_far(&self) -> u64 {
        0
    }
    /// Closes it, and says how many starts and endings it has recorded.
    fn close(self) -> impl Future<Output = Result<u64>>;
}

impl Ledger for Flow {
    async fn admit(&self, call: &Call) -> Result<()> {
        Ok(self.session(&call.session)?.admit(call.id.clone()).await?)
    }

    async fn start(&self, call: &Call) -> Result<()> {
        Ok(self.record(call.start()).await?)
    }

    async fn end(&self, call: &Call) -> Result<()> {
        Ok(self.record(call.end()).await?)
    }

    fn rows_so_far(&self) -> u64 {
        self.counters().started + self.counters().settled
    }

    async fn close(self) -> Result<u64> {
        self.shutdown().await?;
        Ok(self.rows_so_far())
    }
}

/// A closed ledger of so many rows, two for each call.
pub(super) fn filled(rows: u64) -> Result<TempDir> {
    let dir = scratch()?;
    let fill = async { Load::of_rows(rows).run(Flow::builder(dir.path()).open().await?).await };
    Runtime::new()?.block_on(fill)?;
    Ok(dir)
}

/// How many tasks there are, and what each does.
#[derive(Clone, Copy)]
pub(super) struct Load {
    pub(super) tasks: u64,
    /// Each task is a session of its own, and asks for a slot before each call.
    pub(super) admits: bool,
    pub(super) time_max: Duration,
    pub(super) calls_max: u64,
}

impl Load {
    /// Fills a ledger.
    pub(super) fn of_rows(rows: u64) -> Self {
        Self { tasks: 1024, admits: false, time_max: Duration::MAX, calls_max: rows / 2 }
    }

    /// Starts and ends calls, awaiting each step. Closes the ledger, and returns calls per second.
    pub(super) async fn run(self, ledger: impl Ledger) -> Result<f64> {
        let (before, began) = (ledger.rows_so_far(), Instant::now());
        let tasks = (0..self.tasks).map(|task| self.run_task(ledger.clone(), task, began));
        let counts = tasks.collect::<JoinSet<_>>().join_all().await;
        let elapsed = began.elapsed();
        let calls: u64 = counts.into_iter().sum::<Result<_>>()?;
        let rows = ledger.close().await? - before;
        ensure!(rows == 2 * calls, "{calls} calls were acknowledged, but there are {rows} rows");
        Ok(calls as f64 / elapsed.as_secs_f64())
    }

    async fn run_task(self, ledger: impl Ledger, task: u64, began: Instant) -> Result<u64> {
        let mut calls = 0;
        for number in (task..self.calls_max).step_by(self.tasks as usize) {
            if began.elapsed() > self.time_max {
                break;
            }
            let call = if self.admits { Call::of(task, number) } else { Call::numbered(number) }?;
            if self.admits {
                ledger.admit(&call).await?;
            }
            ledger.start(&call).await?;
            ledger.end(&call).await?;
            calls += 1;
        }
        Ok(calls)
    }
}
