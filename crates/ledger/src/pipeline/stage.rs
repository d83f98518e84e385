//! The actor around a stage: it keeps the order, and keeps the stage's view of the past exact.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{oneshot, watch};

use super::{
    Interrupt, Past, Step,
    inlet::Inlet,
    past::{InFlight, Turn},
};
use crate::{
    actor::{Address, Behavior, Fault, Supervisor},
    event::Event,
    read_model::ReadModel,
    store::Store,
    time::Timestamp,
};

/// The recorder and the stages take turns at the store. Taking a turn for every step would have two
/// cores hand the same memory back and forth, and a turn for a whole batch would keep one waiting.
pub(super) const STEPS_PER_LOCK: usize = 64;

/// One stop on a step's way.
pub trait Stage: Send + 'static {
    /// Works on a step. If it is interrupted it must have changed nothing.
    fn step(&mut self, step: &mut Step, past: &Past<'_>) -> Result<(), Interrupt>;

    /// Completes whatever `step` left to other actors, before `steps` move on.
    fn finish(
        &mut self,
        _steps: &mut [Step],
        _myself: &Supervisor,
    ) -> impl Future<Output = Result<(), Fault>> + Send {
        async { Ok(()) }
    }

    /// Names the keys under which [`Past::of`] would be stale until `event` has been applied.
    fn touches(event: &Event, touch: impl FnMut(u128));

    /// When the stage next needs a [`Tick`](super::Command::Tick).
    fn deadline(&self) -> Option<Timestamp>;

    /// Its section of a snapshot.
    fn save(&mut self) -> impl Future<Output = Result<Vec<u8>, Fault>> + Send;
}

/// Consecutive steps.
#[derive(Default)]
pub struct Batch {
    /// The steps, in order.
    pub steps: Vec<Step>,
    /// The earliest deadline of the stages that it has passed.
    pub deadline: Option<Timestamp>,
}

/// What passes from stage to stage.
pub enum Message {
    /// Steps to work on. They come to the first stage only through [`Context::send`].
    Batch(Batch),
    /// A barrier that gathers each stage's section of a snapshot.
    Checkpoint(Vec<Vec<u8>>),
    /// The last barrier, sent once every step is decided. It is answered once the writer has it all.
    Close(oneshot::Sender<()>),
    /// For the recorder alone: `agent-flow.jsonl` can be written again.
    MirrorIdle,
}

/// What the actors of one generation of a pipeline share.
pub struct Context {
    pub(super) store: RwLock<Store<ReadModel>>,
    /// The last step that the store holds.
    pub(super) applied: watch::Sender<u64>,
    pub(super) inlet: Mutex<Inlet>,
    suspect: AtomicU64,
}

impl Context {
    /// For a generation that starts from `store`, and numbers its steps from 1.
    pub fn new(store: Store<ReadModel>) -> Arc<Self> {
        Arc::new(Self {
            store: store.into(),
            applied: watch::Sender::new(0),
            inlet: Mutex::default(),
            suspect: 0.into(),
        })
    }

    /// Names the stage that steps go to first. Until then they wait.
    pub fn connect(&self, first_stage: Address<Message>) {
        self.inlet.lock().connect(first_stage);
    }

    /// Sends the next steps on their way. A barrier may overtake those that still wait.
    pub fn send(&self, steps: impl ExactSizeIterator<Item = Step>) {
        self.inlet.lock().add(steps);
    }

    /// Blames `step` if the thread panics before the guard is dropped.
    pub fn suspect(&self, step: u64) -> Suspicion<'_> {
        Suspicion { context: self, step }
    }

    /// The step that an actor was working on when it panicked.
    pub fn culprit(&self) -> Option<u64> {
        Some(self.suspect.load(Ordering::Acquire)).filter(|step| *step > 0)
    }

    /// Whether so much has happened since the last snapshot that closing should write one.
    pub fn wants_closing_checkpoint(&self) -> bool {
        self.store.read().wants_closing_checkpoint()
    }
}

/// See [`Context::suspect`].
pub struct Suspicion<'a> {
    context: &'a Context,
    step: u64,
}

impl Drop for Suspicion<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.context.suspect.store(self.step, Ordering::Release);
        }
    }
}

/// Runs a [`Stage`], and passes its steps to the next.
pub struct StageActor<S> {
    stage: S,
    context: Arc<Context>,
    in_flight: InFlight,
    next: Address<Message>,
}

impl<S: Stage> StageActor<S> {
    /// An actor for `stage`, which feeds `next`.
    pub fn new(stage: S, context: Arc<Context>, next: Address<Message>) -> Self {
        Self { stage, context, in_flight: InFlight::default(), next }
    }

    async fn work(&mut self, myself: &Supervisor, mut batch: Batch) -> Result<(), Fault> {
        while let Some(done) = self.work_until_behind(&mut batch.steps)? {
            let rest = batch.steps.split_off(done);
            let needed = rest[0].number - 1;
            let steps = std::mem::replace(&mut batch.steps, rest);
            self.pass_on(myself, Batch { steps, deadline: batch.deadline }).await?;
            self.context.applied.subscribe().wait_for(|applied| *applied >= needed).await?;
        }
        self.pass_on(myself, batch).await
    }

    /// Returns how many steps were done, unless all were.
    fn work_until_behind(&mut self, steps: &mut [Step]) -> Result<Option<usize>, Fault> {
        let applied = *self.context.applied.borrow();
        self.in_flight.forget_through(applied);
        let mut caught_up = steps.first().is_some_and(|first| first.number == applied + 1);
        let mut done = 0;
        for steps in steps.chunks_mut(STEPS_PER_LOCK) {
            let store = Turn::at(&self.context.store);
            for step in steps {
                let _blame = self.context.suspect(step.number);
                let past = Past { store: &store, in_flight: &self.in_flight, caught_up };
                match self.stage.step(step, &past) {
                    Ok(()) => (caught_up, done) = (false, done + 1),
                    Err(Interrupt::Behind) => return Ok(Some(done)),
                    Err(Interrupt::Store(error)) => return Err(error.into()),
                }
                for event in &step.outcome.events {
                    S::touches(event, |key| self.in_flight.touch(step.number, key));
                }
            }
        }
        Ok(None)
    }

    async fn pass_on(&mut self, myself: &Supervisor, mut batch: Batch) -> Result<(), Fault> {
        if !batch.steps.is_empty() {
            self.stage.finish(&mut batch.steps, myself).await?;
            batch.deadline = batch.deadline.into_iter().chain(self.stage.deadline()).min();
            self.next.tell(Message::Batch(batch));
        }
        Ok(())
    }
}

impl<S: Stage> Behavior for StageActor<S> {
    type Message = Message;

    async fn handle(&mut self, myself: &Address<Message>, message: Message) -> Result<(), Fault> {
        match message {
            Message::Batch(batch) => self.work(&myself.supervisor(), batch).await?,
            Message::Checkpoint(mut sections) => {
                sections.push(self.stage.save().await?);
                self.next.tell(Message::Checkpoint(sections));
            }
            Message::Close(_) | Message::MirrorIdle => self.next.tell(message),
        }
        Ok(())
    }
}
