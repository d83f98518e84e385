//! The actor that does all the writing under one directory.

use futures_util::future::BoxFuture;
use tokio::{sync::oneshot, task::JoinSet};

use crate::{
    actor::{self, ActorId, Address, Behavior, Fault, Supervisor},
    disk::Folder,
    error::StoreError,
    ids::Seq,
    journal::{Claim, Epoch, Records},
    storage::Place,
};

type Reply<T> = oneshot::Sender<Result<T, StoreError>>;
type Then = Box<dyn FnOnce(Result<(), StoreError>) + Send>;
type Derive = Box<dyn FnOnce(Result<Place, StoreError>) -> BoxFuture<'static, ()> + Send>;

enum Message {
    Claim(Reply<Claim>),
    Append { epoch: Epoch, tail: Seq, records: Records, then: Then },
    Derive { epoch: Epoch, tail: Seq, job: Derive },
    Close { resigns: bool, reply: Reply<()> },
}

/// A handle on a directory's writer. Each claim starts a generation, and what an older generation
/// still sends is discarded.
#[derive(Debug, Clone)]
pub struct Writer {
    actor: Address<Message>,
    epoch: Epoch,
}

impl Writer {
    /// Starts the actor. It can write once it has claimed the journal.
    pub fn spawn(place: Place, supervisor: Option<&Supervisor>) -> Self {
        let actor = WriterActor { place, epoch: None, derivations: JoinSet::new() };
        Self { actor: actor::spawn(actor, supervisor), epoch: Epoch::default() }
    }

    /// The actor's id, for its supervisor.
    pub fn id(&self) -> ActorId {
        self.actor.id()
    }

    /// Claims the journal for this handle and its later clones, once earlier writes have ended.
    pub async fn claim(&mut self) -> Result<Claim, StoreError> {
        let claim = self.actor.ask(Message::Claim).await.ok_or(StoreError::Stopped)??;
        if let Some(torn) = &claim.torn {
            tracing::warn!("{torn}");
        }
        self.epoch = claim.epoch;
        Ok(claim)
    }

    /// Appends `records` after `tail`, and calls `then` once they are durable or have failed.
    pub fn append(
        &self,
        tail: Seq,
        records: Records,
        then: impl FnOnce(Result<(), StoreError>) + Send + 'static,
    ) {
        self.actor.tell(Message::Append { epoch: self.epoch, tail, records, then: Box::new(then) });
    }

    /// Writes derived files with `job`, once the journal is durable up to `tail`, its end.
    pub(crate) fn derive<T: Send + 'static>(
        &self,
        tail: Seq,
        job: impl FnOnce(&Folder) -> Result<T, StoreError> + Send + 'static,
    ) -> oneshot::Receiver<Result<T, StoreError>> {
        self.once_durable(tail, |place| place.folder.offload(job))
    }

    /// As [`Self::derive`], for the snapshot at `seq` and its index.
    pub(crate) fn derive_snapshot<T: Send + 'static>(
        &self,
        tail: Seq,
        seq: Seq,
        job: impl FnOnce(&Folder) -> Result<T, StoreError> + Send + 'static,
    ) -> oneshot::Receiver<Result<T, StoreError>> {
        self.once_durable(tail, move |place| async move {
            let written = place.derived().offload(job).await?;
            if let Some(shelf) = place.journal.shelf()
                && let Err(error) = shelf.publish(seq).await
            {
                tracing::warn!("the snapshot was not shared: {error}");
            }
            Ok(written)
        })
    }

    fn once_durable<T: Send + 'static, F: Future<Output = Result<T, StoreError>> + Send>(
        &self,
        tail: Seq,
        job: impl FnOnce(Place) -> F + Send + 'static,
    ) -> oneshot::Receiver<Result<T, StoreError>> {
        let (reply, replied) = oneshot::channel();
        let job: Derive = Box::new(|place| {
            Box::pin(async { drop(reply.send(async { job(place?).await }.await)) })
        });
        self.actor.tell(Message::Derive { epoch: self.epoch, tail, job });
        replied
    }

    /// Finishes all writes, releases the journal and stops the actor.
    pub async fn close(&self) -> Result<(), StoreError> {
        self.end(true).await.unwrap_or(Ok(()))
    }

    /// As [`Self::close`], but a lease on the journal is kept.
    pub async fn pause(&self) -> Result<(), StoreError> {
        self.end(false).await.unwrap_or(Ok(()))
    }

    /// As [`Self::close`], without waiting.
    pub fn close_soon(&self) {
        drop(self.end(true));
    }

    fn end(&self, resigns: bool) -> impl Future<Output = Option<Result<(), StoreError>>> {
        self.actor.ask(move |reply| Message::Close { resigns, reply })
    }
}

struct WriterActor {
    place: Place,
    epoch: Option<Epoch>,
    derivations: JoinSet<()>,
}

impl WriterActor {
    async fn finish_derivations(&mut self) {
        while self.derivations.join_next().await.is_some() {}
    }
}

impl Behavior for WriterActor {
    type Message = Message;

    async fn handle(&mut self, myself: &Address<Message>, message: Message) -> Result<(), Fault> {
        match message {
            Message::Claim(reply) => {
                self.finish_derivations().await;
                let claim = self.place.journal.claim().await;
                self.epoch = claim.as_ref().ok().map(|claim| claim.epoch);
                let _ = reply.send(claim);
            }
            Message::Append { epoch, tail, records, then } => {
                // Not awaited here: what arrives during this sync shares the next one.
                let appended = self.place.journal.append(epoch, tail, records);
                tokio::spawn(async move { then(appended.await) });
            }
            Message::Derive { epoch, tail, job } => {
                while self.derivations.try_join_next().is_some() {}
                let durable = self.place.journal.append(epoch, tail, Records::default());
                let place = self.place.clone();
                self.derivations.spawn(async { job(durable.await.map(|()| place)).await });
            }
            Message::Close { resigns, reply } => {
                self.finish_derivations().await;
                let released = match self.epoch.take() {
                    Some(epoch) if resigns => self.place.journal.release(epoch).await,
                    Some(epoch) => self.place.journal.pause(epoch).await,
                    None if resigns => self.place.journal.resign().await,
                    None => Ok(()),
                };
                let _ = reply.send(released);
                myself.stop();
            }
        }
        Ok(())
    }
}
