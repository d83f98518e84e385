//! The actor that runs one extension on one workflow.
//!
//! An extension's events lie later in the journal than the commits that caused them, but each names
//! its cause. Replay applies it right after that commit, as happened the first time.

use std::{
    panic::AssertUnwindSafe,
    pin::pin,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use flowledger_ledger::{
    actor::{Address, Behavior},
    error::StoreError,
    event::Event,
    extension::{Commit, Extension, Fault, OwnEvent, Record, encode, snapshot::Snapshot},
    ids::Seq,
    pipeline::Command,
};
use futures_util::FutureExt;
use tokio::{
    sync::mpsc,
    task::{self, coop},
};

use super::{
    keeper::{Backoff, Start},
    outbox::Outbox,
    registry::{Projection, Seat},
};
use crate::{Committed, Error, Subscription, engine::Engine};

/// Bounds the replay after a crash.
const SNAPSHOT_COMMITS: u64 = 32_768;
/// A large snapshot is written less often, so that it costs each commit at most this much.
const SNAPSHOT_BYTES_PER_COMMIT: u64 = 256;
/// Readers wait while the follower works, so it stops for them this often.
const TURN_MAX: Duration = Duration::from_millis(50);

pub(super) struct Follower<E: Extension> {
    shared: Shared<E>,
    outbox: Outbox,
    snapshot_seq: Seq,
    snapshot_bytes: u64,
}

/// The part that a reaction borrows, while the outbox stays free.
struct Shared<E: Extension> {
    engine: Arc<Engine>,
    seat: Arc<Seat<E>>,
}

impl<E: Extension> Behavior for Follower<E> {
    type Message = Start;

    async fn handle(&mut self, myself: &Address<Start>, closing: Start) -> Result<(), Fault> {
        let settings = &self.shared.engine.settings;
        let grace = settings.extensions.grace().min(settings.shutdown_deadline / 2);
        let mut watching = closing.clone();
        let grace_over = async {
            closes(&mut watching).await;
            // In real time, since a manual clock that nobody moves must not hang a shutdown.
            tokio::time::sleep(grace).await;
        };
        let followed = tokio::select! {
            biased;
            followed = unwinding(Box::pin(self.follow(closing))) => followed,
            () = grace_over => Ok(()),
        };
        // Whatever went wrong, the reactions before it are whole, and need not be repeated.
        followed.and(self.outbox.send::<E>().await.map_err(Fault::from))?;
        // However little has happened, since a prune removes only what a snapshot has counted.
        self.snapshot_if_behind_by(1).await?;
        myself.stop();
        Ok(())
    }
}

async fn closes(closing: &mut Start) {
    let _ = closing.wait_for(|is_closing| *is_closing).await;
}

/// Turns a panic into a fault. The panic hook has its message, which may hold a label.
async fn unwinding<T>(work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| Err("it panicked".into()))
}

impl<E: Extension> Follower<E> {
    pub(super) fn new(engine: Arc<Engine>, seat: Arc<Seat<E>>) -> Self {
        let outbox = Outbox::new(engine.clone(), seat.workflow().clone());
        Self { shared: Shared { engine, seat }, outbox, snapshot_seq: Seq::ZERO, snapshot_bytes: 0 }
    }

    /// Returns once the ledger is closing and it has caught up.
    async fn follow(&mut self, mut closing: Start) -> Result<(), Fault> {
        let mut commits = self.restore().await?;
        loop {
            let interval = SNAPSHOT_COMMITS.max(self.snapshot_bytes / SNAPSHOT_BYTES_PER_COMMIT);
            self.snapshot_if_behind_by(interval).await?;
            tokio::select! {
                biased;
                () = closes(&mut closing) => break,
                () = self.outbox.due() => self.outbox.send::<E>().await?,
                first = next(&mut commits) => self.take_turn(first?, &mut commits).await?,
            }
        }
        let tail = self.shared.tail().await?;
        while commits.position() < tail {
            self.take_turn(next(&mut commits).await?, &mut commits).await?;
        }
        Ok(())
    }

    /// Rebuilds the projection up to the durable cursor, and returns the commits after it.
    async fn restore(&mut self) -> Result<Subscription, Fault> {
        let Shared { engine, seat } = &self.shared;
        let mut slot = seat.projection.lock().await;
        *slot = None;
        let tail = self.shared.tail().await?;
        let (mut start, mut state) = match Snapshot::load::<E>(&seat.workflow().home.place).await {
            Err(StoreError::DerivedDamaged(damage)) => {
                tracing::warn!("rebuilding after damage in {damage}");
                Default::default()
            }
            loaded => loaded?.unwrap_or_default(),
        };
        self.snapshot_seq = start;
        let follow = |after| Subscription::of_feed(engine, seat.workflow().clone(), after);
        let (mut ahead, mut commits) = (follow(start), follow(start));
        while ahead.position() < tail {
            let found = next(&mut ahead).await?;
            let Some(record @ Record { cursor: Some(cursor), .. }) = record_in(&found) else {
                continue;
            };
            if record.name != E::NAME {
                continue;
            }
            if let Some(kept) = record.kept.as_ref().filter(|kept| kept.seq > start) {
                (start, state) = (kept.seq.min(tail), kept.restore::<E>()?);
                commits = follow(start);
            }
            // A repair renumbers commits, which can leave a cursor pointing past its own record.
            let cursor = Seq(cursor.0.min(found.seq.0 - 1));
            let cause = |event: &OwnEvent| event.cause.unwrap_or(cursor).min(cursor);
            let unseen = record.events.partition_point(|event| cause(event) <= start);
            let mut events = record.events[unseen..].iter().peekable();
            while commits.position() < cursor {
                let commit = next(&mut commits).await?;
                self.shared.observe(&mut state, &commit)?;
                while let Some(event) = events.next_if(|event| cause(event) <= commit.seq) {
                    E::evolve(&mut state, event.decode::<E>(record.version)?);
                }
            }
        }
        seat.progress.seq.store(commits.position().0, Ordering::Relaxed);
        *slot = Some(Projection { state, seq: commits.position() });
        seat.advanced.notify_waiters();
        Ok(commits)
    }

    /// Handles `commit` and those that are ready behind it.
    async fn take_turn(
        &mut self,
        mut commit: Arc<Committed>,
        commits: &mut Subscription,
    ) -> Result<(), Fault> {
        // The commit has also woken the host's tasks. They go first, and we work during their write.
        task::yield_now().await;
        let Self { shared, outbox, .. } = self;
        let (seat, clock) = (&shared.seat, &shared.engine.settings.clock);
        let mut slot = seat.projection.lock().await;
        let mut state = slot.take().ok_or("its projection is gone")?.state;
        let mut ends_at = None;
        loop {
            if shared.observe(&mut state, &commit)? {
                let (events, bytes) = {
                    let mut reaction = pin!(shared.react(&state, &commit));
                    match (&mut reaction).now_or_never() {
                        Some(reacted) => reacted,
                        None => {
                            ends_at.get_or_insert_with(|| clock.now() + TURN_MAX);
                            tokio::select! {
                                biased;
                                reacted = &mut reaction => reacted,
                                () = outbox.due() => {
                                    outbox.send::<E>().await?;
                                    reaction.await
                                }
                            }
                        }
                    }
                };
                for event in &events {
                    E::evolve(&mut state, event.decode::<E>(E::VERSION)?);
                }
                outbox.add(commit.seq, events, bytes);
            }
            seat.progress.seq.store(commit.seq.0, Ordering::Relaxed);
            let is_late = ends_at.is_some_and(|ends_at| clock.now() >= ends_at);
            if outbox.is_full() || is_late {
                break;
            }
            let Some(ready) = commits.next_ready() else { break };
            commit = ready;
            coop::consume_budget().await;
        }
        if outbox.has_events() {
            outbox.send::<E>().await?;
        }
        *slot = Some(Projection { state, seq: commit.seq });
        seat.advanced.notify_waiters();
        Ok(())
    }

    /// Has the workflow's writer store the projection, if the last one stored is this much older.
    async fn snapshot_if_behind_by(&mut self, commits: u64) -> Result<(), Fault> {
        let Shared { engine, seat } = &self.shared;
        if seat.progress.seq.load(Ordering::Relaxed) < self.snapshot_seq.0 + commits {
            return Ok(());
        }
        self.outbox.send::<E>().await?;
        let snapshot = {
            let slot = seat.projection.lock().await;
            let Some(Projection { state, seq }) = &*slot else { return Ok(()) };
            self.snapshot_seq = *seq;
            Snapshot::take::<E>(&seat.workflow().home.place, *seq, state).await
        };
        // Closed once the writer has let go of the job, whether or not it ran.
        let (done, mut result) = mpsc::channel(1);
        let written = async {
            let snapshot = snapshot?;
            self.snapshot_bytes = snapshot.size_bytes() as u64;
            let write = move || drop(done.try_send(snapshot.write()));
            seat.workflow().send(engine, Command::Derive(Arc::new(write))).await?;
            Ok::<_, Error>(result.recv().await.unwrap_or(Err(StoreError::Stopped))?)
        };
        if let Err(error) = written.await {
            tracing::warn!(extension = E::NAME, "no snapshot was written: {error}");
        }
        Ok(())
    }
}

async fn next(commits: &mut Subscription) -> Result<Arc<Committed>, Error> {
    // A long backlog must not keep the runtime's only worker to itself.
    coop::consume_budget().await;
    commits.next().await?.ok_or(Error::Closed)
}

/// An extension's record has its commit to itself.
fn record_in(commit: &Committed) -> Option<&Record> {
    let [Event::Extension(record)] = &commit.events[..] else { return None };
    Some(record)
}

impl<E: Extension> Shared<E> {
    /// The end of the journal, once all that was sent to it has got there or failed for good.
    async fn tail(&self) -> Result<Seq, Error> {
        let workflow = self.seat.workflow();
        workflow.send(&self.engine, Command::Read(Box::new(|_| Ok(())))).await?;
        Ok(*workflow.feed.durable.borrow())
    }

    fn view<'a>(&'a self, commit: &'a Committed) -> Commit<'a> {
        let workflow = &self.seat.workflow().home.active.id;
        Commit { workflow, seq: commit.seq, at: commit.at, events: &commit.events }
    }

    /// Returns whether the commit is one that the extension is shown. Those that are not move no
    /// cursor, or each cursor's commit would call for another.
    fn observe(&self, state: &mut E::State, commit: &Committed) -> Result<bool, Fault> {
        match record_in(commit) {
            Some(record) if record.name == E::NAME && record.cursor.is_none() => {
                record.decode::<E>()?.into_iter().for_each(|event| E::evolve(state, event));
            }
            Some(record) if record.events.is_empty() || !E::FOLLOWS.contains(&&*record.name) => {
                return Ok(false);
            }
            _ => {}
        }
        E::observe(state, self.view(commit));
        Ok(true)
    }

    /// Tries until the extension gives events that can be stored.
    async fn react(&self, state: &E::State, commit: &Committed) -> (Vec<OwnEvent>, usize) {
        let (clock, mut backoff) = (&self.engine.settings.clock, Backoff::default());
        loop {
            let attempt = async {
                let events = self.seat.extension.react(state, self.view(commit)).await?;
                encode::<E>(events, Some(commit.seq))
            };
            match unwinding(attempt).await {
                Ok(reaction) => return reaction,
                Err(fault) => clock.sleep_until(backoff.after(&fault, &self.seat, clock)).await,
            }
        }
    }
}
