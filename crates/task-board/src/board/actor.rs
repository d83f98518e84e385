//! The shell around the machine: decide, commit, apply, then act.

use std::{
    any::Any,
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering},
};

use flowledger_ledger::{
    actor::{self, Address, Behavior, Fault},
    error::StoreError,
    fleet::Lease,
    ids::SessionId,
    storage::Place,
    store::Aggregate,
    time::{Alarm, Timestamp},
};
use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::{
    BoardError, BoardOptions,
    gate::{Flights, Landing},
    jobs::{Job, Jobs},
    link::{Letter, Link, Shared},
    timer,
};
use crate::{
    Backoff, ExecutionRef, Reply, Settings, TurnEnd, View,
    acceptance::Decision,
    machine::{Decider, HostFacts, Order, Progress, Situation, State},
};

/// What a commit has beyond this many events counts toward an early snapshot.
const USUAL_COMMIT_EVENTS: usize = 16;
/// Replaying fewer events than this is cheaper than any snapshot.
const BULK_EVENTS_MIN: usize = 256;

pub(super) type Answer<T> = oneshot::Sender<Result<T, BoardError>>;
type Query = dyn Fn(View<'_>) -> Result<Box<dyn Any + Send>, StoreError> + Send + Sync;

pub(super) enum Message {
    Act(Box<Order>, Answer<Reply>),
    Progress(ExecutionRef, Progress, Answer<bool>),
    TurnEnded(SessionId, TurnEnd, Answer<bool>),
    SessionChanged(SessionId, Answer<()>),
    StopSent(SessionId, Answer<()>),
    Claim(SessionId, Answer<Decision>),
    /// An examination has ended without an attempt.
    Decided(ExecutionRef, Decision),
    /// Asks to be told when the examination under way, if any, has ended.
    Follow(ExecutionRef, Answer<Option<Landing>>),
    Configure(Settings, Answer<()>),
    Read(Box<Query>, Answer<Box<dyn Any + Send>>),
    JobEnded(Job, Option<tokio::task::Id>),
    JobFailed,
    /// A fire, a deadline or a repair may be due.
    Wake,
    /// The clock may have stepped back, which delays every alarm.
    CheckClock,
    Close(Answer<()>),
}

pub(super) struct BoardActor {
    shared: Arc<Shared>,
    place: Place,
    /// Absent after a panic, until it has been loaded again.
    pub store: Option<Aggregate<State>>,
    pub settings: Settings,
    pub jobs: Jobs,
    pub flights: Flights,
    pub alarm: Option<Alarm>,
    /// When to derive the owed work from the state again. Opening counts as such a moment.
    pub repair_at: Option<Timestamp>,
    /// The delays of further repairs. A successful write resets it.
    pub repair_backoff: Backoff,
    /// When the previous message was handled.
    pub last_seen_at: Timestamp,
    /// Whether the schedules have had a timer since they were last looked at.
    pub is_watching: bool,
    /// The store counts commits, but a few large ones can make for a long replay too.
    bulk_events: usize,
}

impl Behavior for BoardActor {
    type Message = Letter;

    async fn handle(&mut self, myself: &Address<Letter>, letter: Letter) -> Result<(), Fault> {
        let Letter { message, held: _held } = letter;
        let link = Link { address: myself.clone(), shared: self.shared.clone() };
        if AssertUnwindSafe(self.serve(&link, message)).catch_unwind().await.is_err() {
            tracing::error!("the board panicked, and is rebuilt from its journal");
            self.store = None;
            self.plan_repair(&link);
        }
        // Another host has taken over, and owes whatever was under way here.
        if link.lease.as_ref().is_some_and(Lease::is_lost) {
            (self.jobs, self.flights, self.alarm) = Default::default();
        }
        Ok(())
    }
}

impl BoardActor {
    pub(super) fn spawn(place: Place, store: Aggregate<State>, options: BoardOptions) -> Link {
        let (settings, repair_at) = (options.settings.clone(), Some(options.clock.now()));
        let shared = Arc::new(Shared::new(options, store.state(), place.journal.lease()));
        let (store, jobs) = (Some(store), Jobs::default());
        let actor = Self {
            shared: shared.clone(),
            place,
            store,
            settings,
            jobs,
            flights: Flights::new(),
            alarm: None,
            repair_at,
            repair_backoff: Backoff::STORAGE,
            last_seen_at: shared.options.clock.now(),
            is_watching: false,
            bulk_events: 0,
        };
        let link = Link { address: actor::spawn(actor, None), shared };
        if let Some(lease) = link.lease.clone() {
            let address = link.address.clone();
            let wake = Letter { message: Message::Wake, held: (None, None) };
            tokio::spawn(async move { lease.lost().await.map(|_| address.tell(wake)) });
        }
        if link.options.host.is_some() && !link.options.clock.is_manual() {
            tokio::spawn(timer::poll_clock(link.address.clone(), link.room.clone()));
        }
        link
    }

    async fn serve(&mut self, link: &Link, message: Message) {
        if link.room.is_closed() {
            return;
        }
        if self.has_clock_stepped_back(link) {
            Box::pin(self.reschedule(link)).await;
        }
        match message {
            Message::CheckClock => {}
            Message::Act(order, reply) => drop(reply.send(self.act(link, &order).await)),
            Message::Progress(of, news, reply) => {
                let taken = self.execute(link, |decider| decider.progress(&of, news.clone())).await;
                if taken.is_ok() && matches!(news, Progress::Drained { .. }) {
                    self.recheck(link, &of);
                }
                drop(reply.send(taken));
            }
            Message::TurnEnded(session, turn, reply) => {
                drop(reply.send(
                    self.execute(link, |decider| decider.turn_ended_in(&session, &turn)).await,
                ));
            }
            Message::SessionChanged(session, reply) => {
                drop(reply.send(self.inspect(link, &session).await))
            }
            Message::StopSent(session, reply) => {
                drop(
                    reply.send(
                        self.execute(link, |decider| decider.stop_sent(session.clone())).await,
                    ),
                );
            }
            Message::Claim(session, reply) => self.claim(link, &session, reply).await,
            Message::Decided(of, decision) => self.land(link, &of, &decision),
            Message::Follow(of, reply) => drop(reply.send(Ok(self.follow(&of)))),
            Message::Configure(settings, reply) => {
                self.is_watching &= settings.enabled;
                self.settings = settings;
                drop(reply.send(Box::pin(self.wake(link)).await));
            }
            Message::Read(query, reply) => drop(reply.send(self.read(query).await)),
            Message::JobEnded(job, task) => {
                self.jobs.ended(&job, task);
                self.set_alarm(link);
            }
            Message::JobFailed => self.plan_repair(link),
            Message::Wake => Box::pin(self.ring(link)).await,
            Message::Close(reply) => drop(reply.send(Box::pin(self.close(link)).await)),
        }
    }

    fn situation(&self) -> Situation<'_> {
        let BoardOptions { clock, host, .. } = &self.shared.options;
        let host = host.as_ref().map(|host| HostFacts {
            default_permission: host.default_permission(),
            runs_teams: host.runs_teams(),
        });
        Situation { now: clock.now(), settings: &self.settings, host, policy: &self.shared.policy }
    }

    pub(super) async fn store(&mut self) -> Result<&mut Aggregate<State>, StoreError> {
        match &mut self.store {
            Some(store) => Ok(store),
            absent => Ok(absent.insert(Box::pin(Aggregate::open(self.place.clone())).await?)),
        }
    }

    async fn read(&mut self, query: Box<Query>) -> Result<Box<dyn Any + Send>, BoardError> {
        let (baseline, settings) = (self.situation().baseline(), &self.settings.clone());
        let answer = self
            .store()
            .await?
            .query(|state, history| query(View { state, history, settings, baseline }));
        Ok(answer.await?)
    }

    async fn act(&mut self, link: &Link, order: &Order) -> Result<Reply, BoardError> {
        loop {
            let recalled =
                self.store().await?.query(|state, history| state.recall(history, order)).await?;
            if let Some(reply) =
                self.try_commit(link, |decider| decider.request(order, &recalled)).await?
            {
                self.follow_up(link).await;
                return Ok(reply?);
            }
        }
    }

    async fn execute<T>(
        &mut self,
        link: &Link,
        decide: impl Fn(&mut Decider) -> T,
    ) -> Result<T, BoardError> {
        let decided = self.commit(link, decide).await?;
        self.follow_up(link).await;
        Ok(decided)
    }

    pub(super) async fn commit<T>(
        &mut self,
        link: &Link,
        decide: impl Fn(&mut Decider) -> T,
    ) -> Result<T, BoardError> {
        loop {
            if let Some(decided) = self.try_commit(link, &decide).await? {
                return Ok(decided);
            }
        }
    }

    /// `None` means that an earlier commit has turned up after all, so the decision was stale.
    async fn try_commit<T>(
        &mut self,
        link: &Link,
        decide: impl Fn(&mut Decider) -> T,
    ) -> Result<Option<T>, BoardError> {
        self.store().await?;
        let situation = self.situation();
        let mut decider = Decider::new(self.state(), situation);
        let (decided, now) = (decide(&mut decider), situation.now);
        let events = decider.into_events();
        if let Err(error) = self.store().await?.commit(now, &events).await {
            link.has_write_failure.store(true, Ordering::Release);
            self.plan_repair(link);
            return if matches!(error, StoreError::StaleTail { .. }) {
                Ok(None)
            } else {
                Err(error.into())
            };
        }
        self.bulk_events += events.len().saturating_sub(USUAL_COMMIT_EVENTS);
        events.iter().for_each(|event| self.react(link, event));
        link.is_draining.store(self.state().draining().next().is_some(), Ordering::Release);
        if !events.is_empty() {
            self.repair_backoff = Backoff::STORAGE;
            if link.has_write_failure.swap(false, Ordering::AcqRel) {
                // The disk works again, so a planned repair need not wait for its backoff.
                self.repair_at = self.repair_at.map(|at| at.min(now));
            }
            link.revision.send_replace(self.state().revision());
        }
        Ok(Some(decided))
    }

    pub(super) fn state(&self) -> &State {
        self.store.as_ref().expect("every message loads the store before it reads it").state()
    }

    /// Uses any slot that a commit has freed, aims the timer, and keeps the next replay short.
    pub(super) async fn follow_up(&mut self, link: &Link) {
        let may_launch = link.options.host.is_some() && self.state().queue().next().is_some();
        if may_launch && let Err(error) = self.commit(link, |decider| decider.fill_slots()).await {
            tracing::warn!("queued runs stay queued for now: {error}");
        }
        self.set_alarm(link);
        if self.bulk_events >= BULK_EVENTS_MIN.max(self.state().card_count() / 2)
            && let Some(store) = &mut self.store
        {
            self.bulk_events = 0;
            if let Err(error) = Box::pin(store.snapshot()).await {
                tracing::warn!("no snapshot of the board was written: {error}");
            }
        }
    }

    async fn close(&mut self, link: &Link) -> Result<(), BoardError> {
        link.room.close();
        (self.jobs, self.flights, self.alarm) = Default::default();
        link.address.stop();
        match self.store.take() {
            Some(store) => Ok(store.close().await?),
            None => Ok(()),
        }
    }
}
