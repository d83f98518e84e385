//! The actor that supervises a workflow's stages, and keeps each request until it is durable.
//!
//! After a panic or a failed write it rebuilds the stages from the journal. The journal's tail
//! tells which kept requests got there, and the rest are sent again in order.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering},
};

use flowledger_ledger::{
    actor::{ActorId, Address, Behavior, Fault},
    error::StoreError,
    event::Event,
    fleet::Lease,
    ids::Seq,
    pipeline::{Command, Counter, Outcome, Refusal, Report, Response},
    store::{Loaded, Origin},
    writer::Writer,
};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::{Feed, generation::Generation, timers::Timers};
use crate::{
    Committed, Error,
    engine::{Engine, Request, Spans, effects},
    read::{Home, check_without_stored_tail},
};

pub(super) enum Message {
    Submit(Vec<Request>),
    /// The recorder or the writer has left a report.
    Reported,
    Ticked {
        failed: bool,
        done: oneshot::Sender<()>,
    },
    Retry(oneshot::Sender<()>),
    CheckIdle(oneshot::Sender<()>),
    MakeRoom,
    #[cfg(feature = "testkit")]
    Checkpoint,
    /// Another host has taken the workflow over.
    Deposed,
    ShutDown(oneshot::Sender<Result<(), Error>>),
}

pub(super) struct Intake {
    engine: Arc<Engine>,
    home: Home,
    lease: Option<Lease>,
    feed: Arc<Feed>,
    kept: VecDeque<Request>,
    /// The outcomes of the first kept requests, each with the seq at which it is durable.
    decided: VecDeque<(Seq, Outcome)>,
    /// How many of the first kept requests a dead generation had, until the journal is read again.
    in_doubt: usize,
    durable: Seq,
    /// Not sent as messages, since a recovery must see them all before it decides what to repeat.
    reports: Arc<Mutex<Vec<Report>>>,
    generation: Option<Generation>,
    /// With the leave to have files open.
    writer: Option<(Writer, OwnedSemaphorePermit)>,
    origin: Origin,
    has_loaded: bool,
    /// The last failure, until a write succeeds.
    failure: Option<Error>,
    timers: Timers,
    used_since_idle_check: bool,
    shutdown: Option<oneshot::Sender<Result<(), Error>>>,
}

impl Intake {
    pub(super) fn new(engine: Arc<Engine>, home: Home, feed: Arc<Feed>) -> Self {
        Self {
            engine,
            lease: home.place.journal.lease(),
            home,
            feed,
            kept: VecDeque::new(),
            decided: VecDeque::new(),
            in_doubt: 0,
            durable: Seq::ZERO,
            reports: Arc::default(),
            generation: None,
            writer: None,
            origin: Origin::Snapshot,
            has_loaded: false,
            failure: None,
            timers: Timers::default(),
            used_since_idle_check: false,
            shutdown: None,
        }
    }

    async fn submit(&mut self, myself: &Address<Message>, requests: Vec<Request>) {
        self.used_since_idle_check = true;
        if let Some(generation) = &mut self.generation {
            generation.send(requests.iter().map(|request| request.input.clone()));
            return self.kept.extend(requests);
        }
        let retry_is_set = self.failure.is_some() && !self.kept.is_empty();
        let is_awaited = requests.iter().any(|request| request.reply.is_some());
        self.kept.extend(requests);
        if is_awaited || !retry_is_set {
            self.start(myself, None).await;
        }
    }

    async fn submit_again(&mut self, myself: &Address<Message>) {
        if self.generation.is_none() && !self.kept.is_empty() {
            self.start(myself, None).await;
        }
    }

    /// Loads the stages and sends them all that is kept. With `give_up`, only finds out what has
    /// reached the journal, and fails the rest.
    async fn start(&mut self, myself: &Address<Message>, give_up: Option<Error>) {
        let Err(error) = Box::pin(self.try_start(myself, give_up)).await else { return };
        let lost = self.check_lease().err().filter(|it| matches!(it, StoreError::NotOwner(_)));
        let error = lost.map_or(error, Error::from);
        if matches!(error, Error::NotOwner(_)) {
            return self.refuse_all(myself, &error).await;
        }
        let workflow = self.home.active.id.as_str();
        tracing::error!(?workflow, "cannot record: {error}");
        self.kept.iter_mut().for_each(|request| request.fail(&error));
        self.drop_given_up();
        self.failure = Some(error);
        if !self.kept.is_empty() {
            self.timers.retry_later(&self.engine, myself);
        }
        self.sleep(myself).await.ok();
    }

    fn check_lease(&self) -> Result<(), StoreError> {
        self.lease.as_ref().map_or(Ok(()), Lease::check)
    }

    /// Nothing is kept for a workflow that another host owns.
    async fn refuse_all(&mut self, myself: &Address<Message>, error: &Error) {
        self.generation = None;
        self.decided.clear();
        self.in_doubt = 0;
        for mut request in self.kept.drain(..).filter(|request| !request.given_up) {
            self.engine.refuse(&mut request, error.clone());
        }
        self.sleep(myself).await.ok();
    }

    /// Stops for good. The journal refuses every later claim of ours.
    async fn step_down(&mut self, myself: &Address<Message>) {
        let Err(StoreError::NotOwner(loss)) = self.check_lease() else { return };
        tracing::error!("no longer recording: {loss}");
        self.timers = Timers::default();
        self.refuse_all(myself, &Error::NotOwner(loss.clone())).await;
        self.engine.losses.send_modify(|losses| losses.push(loss));
    }

    async fn try_start(
        &mut self,
        myself: &Address<Message>,
        give_up: Option<Error>,
    ) -> Result<(), Error> {
        if !self.has_loaded {
            check_without_stored_tail(&self.engine.settings.storage, &self.home.active.dir).await?;
        }
        let (mut writer, leave) = match self.writer.take() {
            Some(open) => open,
            None => (
                Writer::spawn(self.home.place.clone(), Some(&myself.supervisor())),
                self.leave_to_wake().await?,
            ),
        };
        let loaded = Loaded::claim(&self.home.place, self.origin, &mut writer).await;
        self.writer = Some((writer.clone(), leave));
        let loaded = loaded.map_err(|error| give_up.clone().unwrap_or(error.into()))?;
        (self.origin, self.has_loaded) = (Origin::Snapshot, true);
        self.check_lease()?;

        self.read_reports();
        self.durable = loaded.store.seq();
        *self.feed.load.lock() = loaded.store.load();
        self.release(myself);
        self.feed.publish(Vec::new(), self.durable);
        self.decided.clear();
        self.in_doubt = 0;
        self.drop_given_up();
        give_up.map_or(Ok(()), Err)?;

        self.reports = Arc::default();
        let (reports, intake) = (self.reports.clone(), myself.clone());
        let report = move |report| {
            reports.lock().push(report);
            intake.tell(Message::Reported);
        };
        let (place, settings) = (&self.home.place, &self.engine.settings);
        let mut generation =
            Generation::start(loaded, place, writer, settings, &myself.supervisor(), report)
                .await?;
        generation.send(self.kept.iter().map(|request| request.input.clone()));
        self.generation = Some(generation);
        self.timers.check_idle_later(&self.engine, myself);
        Ok(())
    }

    async fn leave_to_wake(&self) -> Result<OwnedSemaphorePermit, Error> {
        let Engine { awake, waiting_to_wake, .. } = &*self.engine;
        if let Ok(leave) = awake.clone().try_acquire_owned() {
            return Ok(leave);
        }
        if waiting_to_wake.fetch_add(1, Ordering::SeqCst) == 0 {
            self.engine.workflows_in_order().iter().for_each(|workflow| workflow.make_room());
        }
        let leave = awake.clone().acquire_owned().await;
        waiting_to_wake.fetch_sub(1, Ordering::SeqCst);
        leave.map_err(|_| Error::Closed)
    }

    /// Those in doubt may have outcomes, reported or not, that go by position, so they stay.
    fn drop_given_up(&mut self) {
        let mut undecided = self.kept.split_off(self.in_doubt.max(self.decided.len()));
        undecided.retain(|request| !request.given_up);
        self.kept.append(&mut undecided);
    }

    /// Returns a failure to write, if one is reported.
    fn read_reports(&mut self) -> Option<StoreError> {
        let mut failure = None;
        for report in std::mem::take(&mut *self.reports.lock()) {
            match report {
                Report::Decided { outcomes, deadline, wants_checkpoint, load } => {
                    *self.feed.load.lock() = load;
                    self.decided.extend(outcomes);
                    self.timers.deadline = deadline;
                    self.generation
                        .iter()
                        .filter(|_| wants_checkpoint)
                        .for_each(Generation::checkpoint);
                }
                Report::Durable(Ok(seq)) => {
                    if seq > self.durable {
                        self.timers.backoff.reset();
                    }
                    (self.durable, self.failure) = (self.durable.max(seq), None);
                }
                Report::Durable(Err(error)) => failure = failure.or(Some(error)),
            }
        }
        failure
    }

    /// Counts, acts on and answers the requests that are durable, in that order.
    fn release(&mut self, myself: &Address<Message>) {
        let count = self.decided.partition_point(|(seq, _)| *seq <= self.durable);
        if count == 0 {
            return;
        }
        let mut counters = self.engine.counters.lock();
        for (request, (_, outcome)) in self.kept.iter().zip(&self.decided).take(count) {
            effects::count(&mut counters, &request.input.command, outcome);
        }
        drop(counters);
        self.timers.follow_deadline(&self.engine, myself);

        let (mut commits, has_subscribers) = (Vec::new(), self.feed.is_followed());
        for (request, (seq, outcome)) in self.kept.iter().zip(&mut self.decided).take(count) {
            let host_span = request.host_span.as_deref();
            Spans::follow(&self.engine, &self.home.active.id, host_span, &outcome.events);
            outcome.events.iter().for_each(|event| effects::act(&self.engine, event));
            if has_subscribers && !outcome.events.is_empty() {
                commits.push(Arc::new(Committed::new(
                    *seq,
                    &request.input,
                    std::mem::take(&mut outcome.events),
                )));
            }
        }
        self.feed.publish(commits, self.durable);

        // All at once, before any sender wakes and wants room again.
        let room = self.kept.iter_mut().take(count).filter_map(|request| request.permit.take());
        drop(room.reduce(|mut all, permit| {
            all.merge(permit);
            all
        }));
        let mut inputs = Vec::with_capacity(count);
        for (mut request, (_, mut outcome)) in
            self.kept.drain(..count).zip(self.decided.drain(..count))
        {
            request.host_span = None;
            match std::mem::take(&mut outcome.response) {
                Response::Refused(refusal) => self.engine.refuse(&mut request, refusal.into()),
                response => _ = request.answer(Ok(response)),
            }
            inputs.push(request.input);
            if let Some(generation) = &mut self.generation {
                generation.spares.give(outcome.emptied());
            }
        }
        self.engine.recycle(inputs);
    }

    /// Only the journal can now tell what became of the requests that it was sent.
    fn abandon_generation(&mut self) -> Option<Generation> {
        self.generation.take().inspect(|_| self.in_doubt = self.kept.len())
    }

    async fn recover(&mut self, myself: &Address<Message>, fault: Fault) {
        let workflow = self.home.active.id.as_str();
        tracing::warn!(?workflow, "rebuilding from the journal: {fault}");
        self.engine.count(Counter::Recoveries);
        let after_culprit = self.abandon_generation().and_then(|it| it.steps_after_culprit());
        let culprit = after_culprit.and_then(|after| self.kept.iter_mut().nth_back(after));
        let error =
            fault.downcast().map_or_else(|other| StoreError::Backend(other.into()), |error| *error);

        let mut give_up = None;
        match (culprit, error) {
            (Some(request), _) if !request.has_panicked => request.has_panicked = true,
            (Some(request), _)
                if request.input.command.session().is_some() || request.reply.is_some() =>
            {
                let session = request.input.command.session().cloned();
                let events = vec![Event::Poisoned { session }];
                request.input = self.engine.input(Command::Append { session: None, events });
                request.answer(Err(Refusal::Poisoned.into()));
            }
            (_, error) => {
                if matches!(error, StoreError::DerivedDamaged(_)) {
                    self.origin = Origin::Journal;
                }
                // One failure is worth a second try. After two, those who wait are told.
                give_up = self.failure.replace(error.into()).and(self.failure.clone());
            }
        }
        self.start(myself, give_up).await;
    }

    /// Stops the stages and the writer. The alarms go on.
    async fn sleep(&mut self, myself: &Address<Message>) -> Result<(), Error> {
        if let Some(generation) = self.generation.take() {
            generation.close().await;
            self.timers.reset_tick(&self.engine, myself, None);
        }
        let Some((writer, _leave)) = self.writer.take() else { return Ok(()) };
        Ok(writer.pause().await?)
    }

    async fn wind_down(&mut self, myself: &Address<Message>) {
        let is_stuck = self.generation.is_none();
        if let Some(reply) = self.shutdown.take_if(|_| self.kept.is_empty() || is_stuck) {
            let unwritten = self.kept.drain(..).filter(|request| !request.given_up).count() as u64;
            self.engine.counters.lock().add(Counter::Unrecorded, unwritten);
            let closed = self.sleep(myself).await;
            // A lease that cannot be given up runs out by itself.
            self.home.place.journal.resign().await.ok();
            let _ = reply.send(self.failure.take().filter(|_| unwritten > 0).map_or(closed, Err));
            myself.stop();
        } else if self.kept.is_empty() && self.engine.waiting_to_wake.load(Ordering::SeqCst) > 0 {
            self.sleep(myself).await.ok();
        }
    }
}

impl Behavior for Intake {
    type Message = Message;

    async fn handle(&mut self, myself: &Address<Message>, message: Message) -> Result<(), Fault> {
        match message {
            Message::Submit(requests) => self.submit(myself, requests).await,
            Message::Reported if self.generation.is_some() => match self.read_reports() {
                Some(error) => Box::pin(self.recover(myself, error.into())).await,
                None if self.check_lease().is_ok() => self.release(myself),
                // Nothing is answered until a new claim shows that the workflow is still ours.
                None => {
                    self.abandon_generation();
                    self.start(myself, None).await;
                }
            },
            Message::Reported | Message::MakeRoom => {}
            #[cfg(feature = "testkit")]
            Message::Checkpoint => self.generation.iter().for_each(Generation::checkpoint),
            Message::Deposed => self.step_down(myself).await,
            Message::Ticked { .. } if self.lease.as_ref().is_some_and(Lease::is_lost) => {}
            Message::Ticked { failed, done: _done } => {
                let delay = self.timers.backoff.delay();
                let not_before = failed.then(|| self.engine.settings.clock.now() + delay);
                if failed {
                    self.timers.backoff.increase();
                } else {
                    self.timers.backoff.reset();
                }
                self.timers.reset_tick(&self.engine, myself, not_before);
            }
            Message::Retry(_done) => {
                if self.failure.is_some() {
                    self.timers.backoff.increase();
                }
                self.submit_again(myself).await;
            }
            Message::CheckIdle(_done) => {
                if !std::mem::take(&mut self.used_since_idle_check) && self.kept.is_empty() {
                    self.sleep(myself).await.ok();
                } else if self.generation.is_some() {
                    self.timers.check_idle_later(&self.engine, myself);
                }
            }
            Message::ShutDown(reply) => {
                self.shutdown = Some(reply);
                self.submit_again(myself).await;
            }
        }
        self.wind_down(myself).await;
        Ok(())
    }

    async fn child_failed(
        &mut self,
        myself: &Address<Message>,
        child: ActorId,
        fault: Fault,
    ) -> Result<(), Fault> {
        let was_writer = self.writer.take_if(|(writer, _)| writer.id() == child).is_some();
        if was_writer || self.generation.as_ref().is_some_and(|generation| generation.owns(child)) {
            self.recover(myself, fault).await;
            self.wind_down(myself).await;
        }
        Ok(())
    }
}
