//! The bounded queue between the handles and the router.

use std::sync::{Arc, OnceLock};

use flowledger_ledger::actor::Address;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, TryAcquireError, watch};

use super::Envelope;
use crate::Error;

/// Room for one request, held until the request is durable or has failed.
pub(crate) type Permit = OwnedSemaphorePermit;

/// Senders add to a shared list, and only the first rings the router, which takes them all.
pub(crate) struct Queue {
    pub(super) capacity: usize,
    room: Arc<Semaphore>,
    waiting: Mutex<Waiting>,
    router: OnceLock<Address<()>>,
    closed: watch::Sender<bool>,
}

#[derive(Default)]
struct Waiting {
    envelopes: Vec<Envelope>,
    closed: bool,
}

impl Queue {
    pub(super) fn new(capacity: usize) -> Self {
        let capacity = capacity.clamp(1, Semaphore::MAX_PERMITS);
        Self {
            capacity,
            room: Arc::new(Semaphore::new(capacity)),
            waiting: Mutex::default(),
            router: OnceLock::new(),
            closed: watch::Sender::new(false),
        }
    }

    /// How much of the room is taken.
    pub(super) fn depth(&self) -> usize {
        self.capacity - self.room.available_permits()
    }

    pub(super) fn connect(&self, router: Address<()>) {
        let _ = self.router.set(router);
    }

    pub(crate) async fn reserve(&self) -> Result<Permit, Error> {
        match self.try_reserve() {
            Err(Error::Overloaded) => {
                self.room.clone().acquire_owned().await.map_err(|_| Error::Closed)
            }
            reserved => reserved,
        }
    }

    pub(crate) fn try_reserve(&self) -> Result<Permit, Error> {
        self.room.clone().try_acquire_owned().map_err(|error| match error {
            TryAcquireError::NoPermits => Error::Overloaded,
            TryAcquireError::Closed => Error::Closed,
        })
    }

    pub(crate) fn push(&self, envelope: Envelope) -> Result<(), Error> {
        let mut waiting = self.waiting.lock();
        if waiting.closed {
            return Err(Error::Closed);
        }
        waiting.envelopes.push(envelope);
        let is_first = waiting.envelopes.len() == 1;
        drop(waiting);
        if is_first {
            self.ring();
        }
        Ok(())
    }

    pub(super) fn ring(&self) {
        self.router.get().inspect(|router| router.tell(()));
    }

    /// All that is waiting, and whether nothing more will come.
    pub(super) fn take(&self) -> (Vec<Envelope>, bool) {
        let mut waiting = self.waiting.lock();
        let room = Vec::with_capacity(waiting.envelopes.len().min(256));
        (std::mem::replace(&mut waiting.envelopes, room), waiting.closed)
    }

    /// Takes no more, and has the router drain and shut down.
    pub(crate) fn close(&self) {
        self.waiting.lock().closed = true;
        self.room.close();
        self.closed.send_replace(true);
        self.ring();
    }

    pub(super) async fn closed(&self) {
        let _ = self.closed.subscribe().wait_for(|closed| *closed).await;
    }

    /// Ends every actor at once. Whoever waits for a reply is told that the ledger is closed.
    pub(crate) fn abort(&self) {
        self.router.get().inspect(|router| router.kill());
        drop(self.take());
    }
}
