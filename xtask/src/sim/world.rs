//! One seed's run: its settings, its steps, and its ending without faults.

use std::{collections::BTreeMap, future::ready, num::NonZero, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use flowledger::{
    Builder, Cap, Mode, StopOutcome, Timestamp, WorkflowId,
    board::{BoardOptions, Settings},
    testkit::{Harness, Ids},
};
use tokio::task::JoinSet;

use super::{
    audit::Record,
    calls::{Call, Caller},
    cards::Cards,
    note,
    plot::STOPPABLE,
};

pub(super) const MINUTE: Duration = Duration::from_secs(60);
/// A failing disk is tried again and again, each time with a replay. More of those show nothing new.
const FAULTY_SECONDS_MAX: u64 = 130;

/// How often each thing happened, which shows that the seeds reach it.
pub(super) type Tally = BTreeMap<&'static str, u64>;

/// What a task that has finished leaves for the simulator to do.
type Sequel = Box<dyn FnOnce(&mut Sim) -> Result<()> + Send>;

/// What stays the same throughout a run. Leaving features out of some runs lets the rest go deeper.
#[derive(Debug, Clone)]
pub(super) struct Profile {
    steps: usize,
    pub(super) cap: usize,
    queues: bool,
    silence_limit: Duration,
    queue_capacity: usize,
    open_workflows_max: usize,
    pub(super) workflows: Vec<WorkflowId>,
    /// Whether sessions change their workflow while they have calls open.
    pub(super) sessions_move: bool,
    pub(super) children_die: bool,
    pub(super) has_board: bool,
    pub(super) host_fails: bool,
    fault_weight: u32,
    crash_weight: u32,
}

impl Profile {
    fn draw(rng: &mut Rng) -> Result<Self> {
        let is_plain = rng.u8(..3) > 0;
        let names: &[&str] = if is_plain { &["default"] } else { &["north", "south"] };
        Ok(Self {
            steps: if rng.u8(..32) == 0 { rng.usize(1000..2000) } else { rng.usize(40..300) },
            cap: rng.usize(..5),
            queues: rng.bool(),
            silence_limit: if rng.bool() { 5 * MINUTE } else { 60 * MINUTE },
            queue_capacity: if rng.u8(..4) == 0 { 4 } else { 1000 },
            open_workflows_max: if rng.u8(..4) == 0 { 1 } else { 128 },
            workflows: names.iter().map(|name| name.parse()).collect::<Result<_, _>>()?,
            sessions_move: !is_plain && rng.bool(),
            children_die: rng.bool(),
            has_board: rng.bool(),
            host_fails: rng.u8(..3) == 0,
            fault_weight: rng.u32(..8),
            crash_weight: rng.u32(1..4),
        })
    }

    fn configure(&self, flow: Builder) -> Builder {
        let cap = Cap::per_caller(self.cap);
        let flow = flow
            .cap(if self.queues { cap.queue() } else { cap })
            .silence_limit(self.silence_limit)
            .queue_capacity(self.queue_capacity)
            .open_workflows_max(self.open_workflows_max)
            .on_stop(|dispatch| {
                let stops =
                    dispatch.role.as_str() == STOPPABLE && dispatch.mode != Mode::Foreground;
                ready(if stops { StopOutcome::Stopped } else { StopOutcome::Unconfirmed })
            });
        let mut board = Settings::default();
        (board.time_zone, board.max_running) = ("UTC".into(), NonZero::new(self.cap));
        if self.has_board { flow.board(BoardOptions::default().settings(board)) } else { flow }
    }
}

pub(super) struct Sim {
    pub(super) rng: Rng,
    pub(super) ids: Ids,
    pub(super) profile: Profile,
    pub(super) harness: Harness,
    pub(super) life: Life,
    pub(super) callers: Vec<Caller>,
    pub(super) calls: Vec<Call>,
    pub(super) cards: Cards,
    pub(super) record: Record,
    pub(super) tally: Tally,
    /// The sum of the backward clock steps, each of which postpones the deadlines set before it.
    stepped_back: Duration,
}

/// What a crash wipes out.
#[derive(Default)]
pub(super) struct Life {
    pub(super) tasks: JoinSet<Sequel>,
    /// How many tasks are moving the clock.
    advancing: usize,
    /// A second panic over one signal would have it given up, which the workload does not expect.
    pub(super) log_has_panicked: bool,
}

impl Sim {
    pub(super) async fn new(mut rng: Rng) -> Result<Self> {
        let profile = Profile::draw(&mut rng)?;
        note(format!("{profile:?}"));
        let settings = profile.clone();
        let configure = move |flow| settings.configure(flow);
        let harness = match profile.workflows.len() {
            1 => Harness::with(configure).await,
            _ => Harness::under("xtask/src/sim/two-workflows", configure).await,
        };
        let (life, callers, calls, cards, record, tally, stepped_back) = Default::default();
        let ids = Ids::seeded(rng.u64(..));
        let mut sim = Self {
            rng,
            ids,
            profile,
            harness,
            life,
            callers,
            calls,
            cards,
            record,
            tally,
            stepped_back,
        };
        for lead in 0..sim.rng.u8(1..4) {
            sim.add_caller(format!("lead-{lead}").parse()?)?;
        }
        sim.subscribe();
        Ok(sim)
    }

    pub(super) async fn run(mut self) -> Result<Tally> {
        for step in 0..self.profile.steps {
            self.step().await.with_context(|| format!("at step {step}"))?;
        }
        self.finish().await.context("after the faults stopped")?;
        Ok(self.tally)
    }

    async fn step(&mut self) -> Result<()> {
        let Profile { has_board, fault_weight, crash_weight, .. } = self.profile;
        let board_weight = if has_board { 50 } else { 0 };
        match self.weighted(&[20, 90, 20, board_weight, 5, fault_weight, 4, crash_weight, 1]) {
            0 => self.plot_call()?,
            1 => self.advance_some_call()?,
            2 => self.aside()?,
            3 => self.board_step()?,
            4 => self.pass_time().await?,
            5 => self.inject_fault(),
            6 => self.heal(),
            // A long run has long lives, so that workflows and the board write snapshots unasked.
            _ if self.profile.steps >= 1000 && !self.one_in(8) => {}
            7 => self.crash().await?,
            _ => self.audit_live().await?,
        }
        // Often the actors are left in the middle of their work.
        match self.rng.u8(..8) {
            0..2 => {}
            2..6 => {
                for _ in 0..self.rng.u8(1..12) {
                    tokio::task::yield_now().await;
                }
            }
            _ => self.harness.idle().await,
        }
        self.collect()
    }

    async fn pass_time(&mut self) -> Result<()> {
        if self.life.advancing > 0 {
            return Ok(());
        }
        if self.one_in(6) {
            return self.step_clock().await;
        }
        let seconds = [1, 2, 31, 61, 130, 400, 4000][self.weighted(&[6, 4, 3, 3, 3, 2, 1])];
        note(format!("{seconds} s pass"));
        self.start_advancing(Duration::from_secs(seconds));
        if seconds > FAULTY_SECONDS_MAX {
            self.heal();
            self.settle().await?;
        }
        Ok(())
    }

    /// Steps the clock forward or back. Overdue timers run late, and the others wait longer.
    async fn step_clock(&mut self) -> Result<()> {
        // A retry that is pending on the manual clock would be delayed with every other timer.
        self.heal();
        self.tick().await?;
        // The board, and job ids that are reused across workflows, order events by their time.
        let can_step_back = !self.profile.has_board && !self.profile.sessions_move;
        let step_count = if can_step_back { 6 } else { 3 };
        let seconds: i64 = [61, 4000, 86_400, -1, -61, -600][self.rng.usize(..step_count)];
        note(format!("the clock steps by {seconds} s"));
        self.count(if seconds < 0 { "clock steps: back" } else { "clock steps: forward" }, 1);
        self.stepped_back += Duration::from_secs(seconds.min(0).unsigned_abs());
        let clock = self.harness.clock.clone();
        let now = Timestamp::from_millis(clock.now().as_millis() + seconds * 1000);
        self.start_moving_clock(async move { clock.jump_to(now).await });
        self.settle().await
    }

    fn start_advancing(&mut self, by: Duration) {
        let clock = self.harness.clock.clone();
        self.start_moving_clock(async move { clock.advance(by).await });
    }

    /// In a task, since a timer's work may have to wait for a stalled disk or for a later timer.
    fn start_moving_clock(&mut self, movement: impl Future<Output = ()> + Send + 'static) {
        self.life.advancing += 1;
        self.spawn(movement, |sim, ()| {
            sim.life.advancing -= 1;
            Ok(())
        });
    }

    /// Lets a second or a few pass, so that whatever has failed is tried again.
    pub(super) async fn tick(&mut self) -> Result<()> {
        self.settle().await?;
        for _ in 0..8 {
            self.start_advancing(Duration::from_secs(1));
            self.settle().await?;
            if self.life.advancing == 0 {
                break;
            }
        }
        Ok(())
    }

    /// With no more faults, every call and every run has to come to its end.
    async fn finish(&mut self) -> Result<()> {
        self.heal();
        self.tick().await?;
        let mut waits = [Duration::from_secs(2), 2 * MINUTE, 61 * MINUTE, 61 * MINUTE].into_iter();
        self.stop_schedules().await?;
        while self.calls.iter().any(|call| !call.is_delivered()) {
            let before = self.progress();
            (0..self.calls.len()).try_for_each(|call| self.advance_call(call))?;
            self.flush();
            self.settle().await?;
            if self.progress() == before {
                let stuck = self.calls.iter().find(|call| !call.is_delivered());
                let Some(wait) = waits.next() else { bail!("no progress with {stuck:?}") };
                self.harness.advance(wait).await;
                self.collect()?;
            }
        }
        self.audit_live().await?;
        // Frees what the rules leave open: admissions never used, and endings that came too early.
        self.harness.advance(61 * MINUTE + self.stepped_back).await;
        self.finish_runs().await?;
        self.audit_live().await?;
        self.check_slots_are_free().await?;
        self.harness.flow.shutdown().await?;
        self.settle().await?;
        ensure!(self.life.tasks.is_empty(), "shutting down left a caller without an answer");
        self.check_subscribers_heard_all().await
    }

    fn progress(&self) -> usize {
        self.calls.iter().map(|call| call.acknowledged).sum()
    }

    /// Runs `work` as a task of the host's. Unless a crash comes first, `then` gets its result.
    pub(super) fn spawn<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = T> + Send + 'static,
        then: impl FnOnce(&mut Self, T) -> Result<()> + Send + 'static,
    ) {
        self.life.tasks.spawn(async {
            let result = work.await;
            Box::new(|sim: &mut Self| then(sim, result)) as Sequel
        });
    }

    pub(super) fn collect(&mut self) -> Result<()> {
        while let Some(sequel) = self.life.tasks.try_join_next() {
            sequel?(self)?;
        }
        Ok(())
    }

    pub(super) async fn settle(&mut self) -> Result<()> {
        self.harness.idle().await;
        self.collect()
    }

    pub(super) fn count(&mut self, what: &'static str, count: u64) {
        *self.tally.entry(what).or_default() += count;
    }

    pub(super) fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    pub(super) fn pick<T: Clone>(&mut self, from: &[T]) -> Option<T> {
        self.rng.choice(from).cloned()
    }

    /// The position of one of `weights`, as likely as its weight.
    pub(super) fn weighted(&mut self, weights: &[u32]) -> usize {
        let mut left = self.rng.u32(..weights.iter().sum::<u32>());
        let is_passed =
            |weight: &&u32| left.checked_sub(**weight).map(|rest| left = rest).is_some();
        weights.iter().take_while(is_passed).count()
    }
}
