//! The crash simulator: the real actors on one thread with paused time, over a disk in memory.
//!
//! A seed decides the settings, the workload, the faults and the order in which tasks run.

mod audit;
mod calls;
mod card_checks;
mod cards;
mod faults;
mod losses;
mod plot;
mod world;

use std::{
    cell::RefCell,
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    num::NonZero,
    panic,
    sync::{Mutex, mpsc},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};

use self::world::{Sim, Tally};

/// Every so many seeds, one runs twice, and has to do exactly the same.
const RERUN_EVERY: u64 = 16;
/// A seed takes well under a second. A task that spins would hold paused time still for ever.
const REAL_TIME_MAX: Duration = Duration::from_secs(120);
const FAILURES_MAX: usize = 10;

struct Options {
    first_seed: u64,
    seeds: u64,
    /// Whether to print every step and every commit.
    trace: bool,
}

impl Options {
    fn parse(words: &[&str]) -> Result<Self> {
        let (mut options, mut words) =
            (Self { first_seed: 0, seeds: 1000, trace: false }, words.iter());
        while let Some(word) = words.next() {
            let mut number = || {
                let number = words.next().and_then(|number| number.parse().ok());
                number.with_context(|| format!("`{word}` takes a whole number"))
            };
            match *word {
                "--first-seed" => options.first_seed = number()?,
                "--seeds" => options.seeds = number()?,
                "--trace" => options.trace = true,
                _ => bail!("no option `{word}`; see `cargo xtask help`"),
            }
        }
        Ok(options)
    }
}

thread_local! {
    /// Each run has a thread of its own.
    static RUN: RefCell<Run> = RefCell::default();
}

#[derive(Default)]
struct Run {
    trace: Vec<String>,
    tally: Tally,
    /// Supervisors hide panics, so the panic hook notes them here. Injected ones bypass it.
    failure: Option<String>,
}

fn note(line: String) {
    RUN.with_borrow_mut(|run| run.trace.push(line));
}

fn fail(failure: String) {
    RUN.with_borrow_mut(|run| _ = run.failure.get_or_insert(failure));
}

#[derive(Default)]
struct Summary {
    ran: u64,
    tally: Tally,
    /// Of all the traces, in any order.
    digest: u64,
    failures: BTreeMap<u64, String>,
}

/// Runs the seeds that `options` name, and fails if one does.
pub fn run(options: &[&str]) -> Result<()> {
    let options = Options::parse(options)?;
    let end = options.first_seed.checked_add(options.seeds).context("the seeds overflow")?;
    // Error messages get into journals, so the ledger's path has to be the same everywhere.
    std::env::set_current_dir(crate::root())?;
    panic::set_hook(Box::new(|panic| fail(panic.to_string())));

    let shared = Mutex::new((options.first_seed..end, Summary::default()));
    let lock = || shared.lock().expect("no worker panics");
    let next_seed = || {
        let (seeds, summary) = &mut *lock();
        seeds.next().filter(|_| summary.failures.len() < FAILURES_MAX)
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    let run = run_checked(seed);
                    lock().1.add(seed, run, options.trace);
                }
            });
        }
    });
    drop(panic::take_hook());
    lock().1.print()
}

fn run_checked(seed: u64) -> Run {
    let mut run = run_watched(seed);
    if run.failure.is_none() && seed.is_multiple_of(RERUN_EVERY) {
        let again = run_watched(seed);
        let mut pairs = run.trace.iter().zip(&again.trace);
        let parting = pairs.find(|(first, second)| first != second);
        run.failure = again.failure.or(parting.map(|(first, second)| {
            format!("the seed does not reproduce its run:\n  {first}\n  {second}")
        }));
    }
    run
}

fn run_watched(seed: u64) -> Run {
    let (done, outcome) = mpsc::channel();
    thread::spawn(move || {
        match panic::catch_unwind(|| simulate(seed)) {
            Ok(Ok(tally)) => RUN.with_borrow_mut(|run| run.tally = tally),
            Ok(Err(error)) => fail(format!("{error:#}")),
            Err(_) => fail("an injected panic reached the host".into()),
        }
        done.send(RUN.take())
    });
    let spinning = |_| Run { failure: Some("a task spins for ever".into()), ..Run::default() };
    outcome.recv_timeout(REAL_TIME_MAX).unwrap_or_else(spinning)
}

fn simulate(seed: u64) -> Result<Tally> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut builder = tokio::runtime::Builder::new_current_thread();
    // How many tasks run each time that the simulator yields.
    builder.enable_time().start_paused(true).event_interval([1, 2, 7, 61][rng.usize(..4)]);
    // tokio wakes the receivers of a `watch` in random order.
    #[cfg(tokio_unstable)]
    builder.rng_seed(tokio::runtime::RngSeed::from_bytes(&seed.to_le_bytes()));
    builder.build()?.block_on(async {
        let story = async { Sim::new(rng).await?.run().await };
        // Paused time gets this far only if every task waits for another.
        let ended = tokio::time::timeout(Duration::from_hours(24), story).await;
        ended.map_err(|_| anyhow!("everything waits, and nothing can move"))?
    })
}

impl Summary {
    fn add(&mut self, seed: u64, run: Run, prints_trace: bool) {
        if prints_trace {
            run.trace.iter().for_each(|line| println!("{seed}: {line}"));
        }
        self.ran += 1;
        self.digest ^= BuildHasherDefault::<DefaultHasher>::new().hash_one(&run.trace);
        run.tally
            .into_iter()
            .for_each(|(what, count)| *self.tally.entry(what).or_default() += count);
        self.failures.extend(run.failure.map(|failure| (seed, failure)));
    }

    fn print(&self) -> Result<()> {
        self.tally.iter().for_each(|(what, count)| println!("{count:>12}  {what}"));
        self.failures.iter().for_each(|(seed, failure)| println!("seed {seed} failed: {failure}"));
        println!("digest {:016x}", self.digest);
        println!("{} seeds ran, {} failed", self.ran, self.failures.len());
        if let Some(seed) = self.failures.keys().next() {
            bail!("see the first with `cargo xtask sim --first-seed {seed} --seeds 1 --trace`");
        }
        ensure!(self.ran > 0, "no seed ran");
        Ok(())
    }
}
