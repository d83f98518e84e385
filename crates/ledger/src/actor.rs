//! The one ractor shell that every flowledger actor runs in.
//!
//! Actors are unnamed, so that two ledgers can share a process. Mailboxes have no bound of their
//! own: whoever feeds an actor bounds what it sends.

use std::{fmt, marker::PhantomData};

pub use ractor::ActorId;
use ractor::{Actor, ActorCell, ActorRef, ActorRuntime, SupervisionEvent};
use tokio::sync::oneshot;

/// Ends an actor, and is passed to its supervisor. A panic arrives as one too.
pub type Fault = ractor::ActorProcessingErr;

/// An actor's state, and what it does with each message.
pub trait Behavior: Send + Sized + 'static {
    /// What the actor accepts.
    type Message: Send + 'static;

    /// Handles one message. Refusals are replies; an error ends the actor and its children.
    fn handle(
        &mut self,
        myself: &Address<Self::Message>,
        message: Self::Message,
    ) -> impl Future<Output = Result<(), Fault>> + Send;

    /// Called when a child ends in a fault. By default the fault goes on up the tree.
    fn child_failed(
        &mut self,
        _myself: &Address<Self::Message>,
        _child: ActorId,
        fault: Fault,
    ) -> impl Future<Output = Result<(), Fault>> + Send {
        async { Err(fault) }
    }
}

/// Starts an actor on the current runtime. It takes messages at once.
pub fn spawn<B: Behavior>(behavior: B, supervisor: Option<&Supervisor>) -> Address<B::Message> {
    let shell = Shell::<B>(PhantomData);
    let spawned = match supervisor {
        Some(parent) => ActorRuntime::spawn_linked_instant(None, shell, behavior, parent.0.clone()),
        None => ActorRuntime::spawn_instant(None, shell, behavior),
    };
    Address(spawned.expect("only a name that is taken refuses a spawn").0)
}

/// An actor that others can be started under. They are killed when it ends.
#[derive(Debug, Clone)]
pub struct Supervisor(ActorCell);

/// Where to send an actor's messages.
pub struct Address<M>(ActorRef<M>);

impl<M: Send + 'static> Address<M> {
    /// Sends `message`. It is dropped if the actor has ended, which its supervisor knows.
    pub fn tell(&self, message: M) {
        let _ = self.0.send_message(message);
    }

    /// Sends a message now, and returns its reply: `None` if the actor ends without one.
    pub fn ask<T, F: FnOnce(oneshot::Sender<T>) -> M>(
        &self,
        message: F,
    ) -> impl Future<Output = Option<T>> + use<M, T, F> {
        let (reply, replied) = oneshot::channel();
        self.tell(message(reply));
        async { replied.await.ok() }
    }

    /// Ends the actor once its current message is handled. Queued messages are dropped.
    pub fn stop(&self) {
        self.0.stop(None);
    }

    /// Ends the actor at its next await.
    pub fn kill(&self) {
        self.0.kill();
    }

    /// Tells this actor from any other, past or present.
    pub fn id(&self) -> ActorId {
        self.0.get_id()
    }

    /// This actor, as a parent for others.
    pub fn supervisor(&self) -> Supervisor {
        Supervisor(self.0.get_cell())
    }
}

impl<M> Clone for Address<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M> fmt::Debug for Address<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Address").field(&self.0.get_id()).finish()
    }
}

struct Shell<B>(PhantomData<fn(B)>);

impl<B: Behavior> Actor for Shell<B> {
    type Msg = B::Message;
    type State = B;
    type Arguments = B;

    async fn pre_start(&self, _myself: ActorRef<B::Message>, behavior: B) -> Result<B, Fault> {
        Ok(behavior)
    }

    async fn handle(
        &self,
        myself: ActorRef<B::Message>,
        message: B::Message,
        behavior: &mut B,
    ) -> Result<(), Fault> {
        behavior.handle(&Address(myself), message).await
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<B::Message>,
        event: SupervisionEvent,
        behavior: &mut B,
    ) -> Result<(), Fault> {
        match event {
            SupervisionEvent::ActorFailed(child, fault) => {
                behavior.child_failed(&Address(myself), child.get_id(), fault).await
            }
            _ => Ok(()),
        }
    }
}
