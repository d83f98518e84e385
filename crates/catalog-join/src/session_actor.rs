//! The actor that owns a live session's join, and walks its log.

use std::sync::Arc;

use flowledger_ledger::{
    actor::{Address, Behavior, Fault},
    event::{Event, Evidence, LogPosition},
    ids::SessionId,
    pipeline::{Command, Context, Counter, Input, Outcome},
    signal::{CatalogEntry, LogBody, SessionView},
};
use tokio::sync::oneshot;

use crate::machine::{session::SessionJoin, session_of};

/// A walk lets other tasks run after this many events.
const WALK_STRIDE: u64 = 512;

/// One step, or the part of it that concerns this session.
pub(crate) struct Work {
    pub(crate) number: u64,
    pub(crate) input: Arc<Input>,
    pub(crate) outcome: Outcome,
    /// The catalog entry that the step delivers, with its seq.
    pub(crate) entry: Option<(u64, CatalogEntry)>,
}

pub(crate) enum Message {
    Work(Vec<Work>, oneshot::Sender<Vec<Work>>),
    /// Sent only with nothing outstanding.
    Retire(oneshot::Sender<SessionJoin>),
}

pub(crate) struct SessionActor {
    session: SessionId,
    join: SessionJoin,
    context: Arc<Context>,
    /// No open window has an unread position before this one.
    walked_to: LogPosition,
}

impl SessionActor {
    pub(crate) fn new(session: SessionId, join: SessionJoin, context: Arc<Context>) -> Self {
        Self { session, join, context, walked_to: LogPosition::default() }
    }

    async fn work(&mut self, Work { number, input, outcome, entry }: &mut Work) {
        let context = self.context.clone();
        let _blame = context.suspect(*number);
        // What the log held comes first in a commit, then what the signal did.
        let from_log = outcome
            .events
            .iter()
            .take_while(|event| matches!(event, Event::LogAdvanced { .. }))
            .count();
        let mut own = outcome.events.split_off(from_log);
        outcome.events.iter().for_each(|event| self.join.evolve(input.at, event));

        let only_starts =
            !own.is_empty() && own.iter().all(|event| matches!(event, Event::Started(_)));
        if let Command::Observe(observed) = &input.command
            && let Some((view, position)) = observed.view.as_deref().zip(observed.position)
        {
            if only_starts {
                self.walked_to.next_seq = self.walked_to.next_seq.min(position.next_seq);
            } else {
                self.walk(view, position, input, outcome).await;
            }
        }
        if let Some((seq, entry)) = entry.take() {
            self.offer(seq, entry, input, outcome);
        }

        let brings_news = outcome.events.len() > from_log || own.iter().any(is_answer);
        own.iter()
            .filter(|event| session_of(event).is_some())
            .for_each(|event| self.join.evolve(input.at, event));
        outcome.events.append(&mut own);
        if brings_news {
            let resolution = self.join.resolve(&self.session);
            resolution.links.iter().for_each(|link| self.join.evolve(input.at, link));
            outcome.events.extend(resolution.links);
            outcome.counts.extend(resolution.ambiguous.then_some((Counter::Ambiguous, 1)));
        }
        self.join.tidy();
    }

    /// Reads what the open windows cover, up to where the log stood when the signal was given.
    async fn walk(
        &mut self,
        view: &dyn SessionView,
        to: LogPosition,
        input: &Input,
        outcome: &mut Outcome,
    ) {
        let walked =
            if self.walked_to.incarnation == to.incarnation { self.walked_to.next_seq } else { 0 };
        let Some(first_open) = self.join.first_open_seq() else { return };
        let mut unreadable = 0;
        for seq in first_open.max(walked)..to.next_seq {
            let event = view.event_at(seq);
            // The log may have been rebuilt since, and then this is another event.
            let is_catalog =
                event.as_ref().is_ok_and(|event| matches!(event.body, LogBody::Catalog(_)));
            match event.map(|event| (event.seq, event.body)) {
                _ if is_catalog && view.incarnation() != to.incarnation => return,
                Ok((found, LogBody::Catalog(entry))) if found.is_none_or(|found| found == seq) => {
                    self.offer(seq, entry, input, outcome);
                }
                Ok(_) => {}
                Err(_) => unreadable += 1,
            }
            if seq % WALK_STRIDE == WALK_STRIDE - 1 {
                tokio::task::yield_now().await;
            }
        }
        self.walked_to = LogPosition { next_seq: walked.max(to.next_seq), ..to };
        if unreadable > 0 {
            tracing::warn!(session = ?self.session.as_str(), unreadable, "skipped unreadable log positions");
            outcome.counts.push((Counter::Unreadable, unreadable));
        }
    }

    fn offer(&mut self, seq: u64, entry: CatalogEntry, input: &Input, outcome: &mut Outcome) {
        if entry.child_id != self.session && self.join.wants(seq, &entry) {
            let seen =
                Event::CatalogSeen { session: self.session.clone(), seq, entry: Box::new(entry) };
            self.join.evolve(input.at, &seen);
            outcome.emit(seen);
        }
    }
}

fn is_answer(event: &Event) -> bool {
    matches!(
        event,
        Event::Acked { .. } | Event::Linked { .. } | Event::Settled { by: Evidence::Answer, .. }
    )
}

impl Behavior for SessionActor {
    type Message = Message;

    async fn handle(&mut self, myself: &Address<Message>, message: Message) -> Result<(), Fault> {
        match message {
            Message::Work(mut batch, reply) => {
                for work in &mut batch {
                    self.work(work).await;
                }
                let _ = reply.send(batch);
            }
            Message::Retire(reply) => {
                let _ = reply.send(std::mem::take(&mut self.join));
                myself.stop();
            }
        }
        Ok(())
    }
}
