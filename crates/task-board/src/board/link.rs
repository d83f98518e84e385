//! The way to the actor, for handles, jobs and timers alike.

use std::{
    ops::Deref,
    sync::{Arc, atomic::AtomicBool},
};

use flowledger_ledger::{actor::Address, error::StoreError, fleet::Lease};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};

use super::{
    BoardError, BoardOptions,
    actor::{Answer, Message},
};
use crate::{
    ExecutionRef, View,
    acceptance::{Acceptance, Policy, Redactor},
    machine::{Progress, State},
};

/// Further senders wait for room.
const MAILBOX_MAX: usize = 1024;

#[derive(Clone)]
pub(super) struct Link {
    pub address: Address<Letter>,
    pub shared: Arc<Shared>,
}

pub(super) struct Shared {
    pub options: BoardOptions,
    pub policy: Policy,
    /// Knows the secrets of the acceptance gate, if there is one.
    pub redactor: Redactor,
    /// Set where another host can take the board over.
    pub lease: Option<Lease>,
    pub activity: Activity,
    pub revision: watch::Sender<u64>,
    /// Whether any completed turn waits for dispatches.
    pub is_draining: AtomicBool,
    /// Whether the last write to the journal failed.
    pub has_write_failure: AtomicBool,
    pub room: Arc<Semaphore>,
}

impl Shared {
    pub(super) fn new(options: BoardOptions, state: &State, lease: Option<Lease>) -> Self {
        let room = Arc::new(Semaphore::new(MAILBOX_MAX));
        Self {
            policy: options.acceptance.as_ref().map_or_default(Acceptance::policy),
            redactor: options.acceptance.as_ref().map_or_default(|it| it.redactor().clone()),
            options,
            lease,
            activity: Activity::default(),
            revision: watch::Sender::new(state.revision()),
            is_draining: AtomicBool::new(state.draining().next().is_some()),
            has_write_failure: AtomicBool::new(false),
            room,
        }
    }
}

/// A message, with what it holds until it has been handled.
pub(super) struct Letter {
    pub message: Message,
    pub held: (Option<OwnedSemaphorePermit>, Option<Busy>),
}

impl Deref for Link {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

impl Link {
    pub(super) async fn ask<T>(
        &self,
        message: impl FnOnce(Answer<T>) -> Message,
    ) -> Result<T, BoardError> {
        let room = self.room.clone().acquire_owned().await.map_err(|_| BoardError::Stopped)?;
        let (reply, replied) = oneshot::channel();
        let message = message(reply);
        let busy = (!matches!(message, Message::Read(..))).then(|| self.activity.begin());
        self.address.tell(Letter { message, held: (Some(room), busy) });
        let unanswered =
            || if self.room.is_closed() { BoardError::Stopped } else { BoardError::Interrupted };
        replied.await.map_err(|_| unanswered())?
    }

    /// For messages whose number something else bounds.
    pub(super) fn tell(&self, message: Message) {
        self.address.tell(Letter { message, held: (None, Some(self.activity.begin())) });
    }

    pub(super) async fn read<T: Send + 'static>(
        &self,
        query: impl Fn(View<'_>) -> Result<T, StoreError> + Send + Sync + 'static,
    ) -> Result<T, BoardError> {
        let answer = self
            .ask(|reply| Message::Read(Box::new(move |view| Ok(Box::new(query(view)?))), reply));
        Ok(*answer.await?.downcast().expect("the answer is what the query returned"))
    }

    /// Returns whether the execution was still working.
    pub(super) async fn report(
        &self,
        of: &ExecutionRef,
        news: Progress,
    ) -> Result<bool, BoardError> {
        self.ask(|reply| Message::Progress(of.clone(), news, reply)).await
    }

    /// Has the actor do what is due, and waits for what follows at once.
    pub(super) async fn wake(&self) {
        self.tell(Message::Wake);
        self.activity.quiet().await;
    }

    pub(super) fn close_soon(&self) {
        self.tell(Message::Close(oneshot::channel().0));
    }
}

/// Counts the messages and jobs that can get on without the host or the clock.
#[derive(Clone, Default)]
pub(super) struct Activity(watch::Sender<usize>);

pub(super) struct Busy(Activity);

impl Activity {
    pub(super) fn begin(&self) -> Busy {
        self.0.send_if_modified(|count| {
            *count += 1;
            false
        });
        Busy(self.clone())
    }

    pub(super) async fn quiet(&self) {
        let mut count = self.0.subscribe();
        if *count.borrow_and_update() > 0 {
            // Only reaching zero is announced, so a moment's quiet is never missed.
            let _ = count.changed().await;
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.0.send_if_modified(|count| {
            *count -= 1;
            *count == 0
        });
    }
}
