//! The last stage: it turns each step into a commit, for the read model and the writer.

use std::{sync::Arc, time::Duration};

use parking_lot::RwLockWriteGuard;

use super::{
    Batch, Command, Context, Message, Outcome, Step, mirror::Mirror, stage::STEPS_PER_LOCK,
};
use crate::{
    actor::{Address, Behavior, Fault},
    error::StoreError,
    event::Event,
    ids::Seq,
    journal::Records,
    read_model::Load,
    storage::Place,
    store::{CHECKPOINT_COMMITS, Commit},
    time::Timestamp,
    writer::Writer,
};

/// This soon after the last, a checkpoint waits for more commits. A burst then leaves fewer runs to
/// merge and to search.
const BURST_GAP: Duration = Duration::from_millis(250);
const BURST_CHECKPOINT_COMMITS: u64 = 4 * CHECKPOINT_COMMITS;

/// What the recorder tells the intake.
pub enum Report {
    /// The next steps are decided. Each counts once the journal is durable up to its seq.
    ///
    /// This is sent before they are written, so that after any failure the journal's tail tells
    /// which of them need not be repeated.
    Decided {
        /// In order.
        outcomes: Vec<(Seq, Outcome)>,
        /// When the stages next need a tick.
        deadline: Option<Timestamp>,
        /// Whether to send a [`Message::Checkpoint`].
        wants_checkpoint: bool,
        /// The open work after these steps.
        load: Load,
    },
    /// The journal is durable up to here, or a write has failed.
    Durable(Result<Seq, StoreError>),
}

/// The actor at the end of a pipeline.
pub struct Recorder {
    context: Arc<Context>,
    writer: Writer,
    report: Arc<dyn Fn(Report) + Send + Sync>,
    mirror: Mirror,
    tail: Seq,
    checkpoint_asked: bool,
    /// When the last was asked for, or else when this opened.
    checkpoint_at: Timestamp,
}

impl Recorder {
    /// A recorder for a journal that `writer` has claimed. If the journal is empty and an
    /// `agent-flow.jsonl` is there already, its rows become the first commit.
    pub async fn open(
        place: &Place,
        context: Arc<Context>,
        writer: Writer,
        now: Timestamp,
        report: impl Fn(Report) + Send + Sync + 'static,
    ) -> Result<Self, StoreError> {
        let (mirror, found) = Mirror::open(&place.folder).await?;
        let tail = context.store.read().seq();
        let mut recorder = Self {
            context,
            writer,
            report: Arc::new(report),
            mirror,
            tail,
            checkpoint_asked: false,
            checkpoint_at: now,
        };
        if tail == Seq::ZERO && !found.is_empty() {
            let events: Vec<_> = found.into_iter().map(|line| Event::Inherited { line }).collect();
            let mut records = Records::default();
            records.encode(&Commit { at: now, events: &events, source: None })?;
            recorder.context.store.write().apply_ahead(now, &events)?;
            recorder.append(records);
        }
        Ok(recorder)
    }

    /// Brings the store up to the last of `steps`, and runs each query at its place among them.
    fn apply(&self, steps: &[Step]) -> Result<(), StoreError> {
        let mut store = self.context.store.write();
        for Step { number, input, outcome } in steps {
            let _blame = self.context.suspect(*number);
            match &input.command {
                Command::Read(query) => {
                    RwLockWriteGuard::unlocked(&mut store, || query(&self.context.store.read()))?;
                }
                Command::Derive(job) => {
                    let job = job.clone();
                    drop(self.writer.derive(self.tail, move |_| {
                        job();
                        Ok(())
                    }));
                }
                _ => {}
            }
            if !outcome.events.is_empty() {
                store.apply_ahead(input.at, &outcome.events)?;
            }
        }
        Ok(())
    }

    fn work(&mut self, Batch { mut steps, deadline }: Batch) -> Result<(), StoreError> {
        let Some(last) = steps.last() else { return Ok(()) };
        let (last, now, count) = (last.number, last.input.at, steps.len());
        let mut records = Records::with_capacity(count);
        let mut seqs = Vec::with_capacity(count);
        for steps in steps.chunks_mut(STEPS_PER_LOCK) {
            for step in &mut *steps {
                let _blame = self.context.suspect(step.number);
                encode(step, &mut records)?;
                seqs.push(self.tail.plus(records.len()));
            }
            self.apply(steps)?;
        }
        let outcomes = seqs.into_iter().zip(steps.into_iter().map(|step| step.outcome)).collect();
        self.context.applied.send_replace(last);
        let wants_checkpoint = self.asks_for_checkpoint(now)?;
        let load = self.context.store.read().load();
        (self.report)(Report::Decided { outcomes, deadline, wants_checkpoint, load });
        self.append(records);
        // Last, since tokio keeps the task that was woken last on this worker.
        self.context.inlet.lock().note_applied(count);
        Ok(())
    }

    fn asks_for_checkpoint(&mut self, now: Timestamp) -> Result<bool, StoreError> {
        let is_burst = now.since(self.checkpoint_at).is_some_and(|gap| gap < BURST_GAP);
        let commits = if is_burst { BURST_CHECKPOINT_COMMITS } else { CHECKPOINT_COMMITS };
        if self.checkpoint_asked || !self.context.store.write().wants_checkpoint(commits)? {
            return Ok(false);
        }
        (self.checkpoint_asked, self.checkpoint_at) = (true, now);
        Ok(true)
    }

    fn append(&mut self, records: Records) {
        let Some(last) = records.iter().last() else { return };
        self.context.store.write().note_last(last);
        let (report, new_tail) = (self.report.clone(), self.tail.plus(records.len()));
        let then = move |result: Result<(), _>| report(Report::Durable(result.map(|()| new_tail)));
        self.writer.append(std::mem::replace(&mut self.tail, new_tail), records, then);
    }
}

/// Adds the commit that a step makes, if it makes one.
fn encode(step: &mut Step, records: &mut Records) -> Result<(), StoreError> {
    let Step { input, outcome: Outcome { events, .. }, .. } = step;
    if let Command::Append { events: given, .. } = &input.command {
        events.extend_from_slice(given);
    }
    if !events.is_empty() {
        let source = input.command.source().cloned();
        records.encode(&Commit { at: input.at, events: &events[..], source })?;
    }
    Ok(())
}

impl Behavior for Recorder {
    type Message = Message;

    async fn handle(&mut self, myself: &Address<Message>, message: Message) -> Result<(), Fault> {
        let mut closed = None;
        match message {
            Message::Batch(batch) => self.work(batch)?,
            Message::Checkpoint(sections) => {
                self.checkpoint_asked = false;
                let pending = self.context.store.write().take_checkpoint();
                let written = match pending {
                    Some(pending) => Some(pending.await.ok()),
                    None => None,
                };
                let mut store = self.context.store.write();
                written.map(|written| store.end_checkpoint(written)).transpose()?;
                store.start_checkpoint(&self.writer, self.tail, sections)?;
            }
            Message::MirrorIdle => self.mirror.finish().await,
            Message::Close(reply) => {
                self.mirror.finish().await;
                closed = Some(reply);
            }
        }
        self.mirror.catch_up(self.context.store.read().rows(), &self.writer, self.tail, myself);
        closed.map(|reply| reply.send(()));
        Ok(())
    }
}
