//! Reading an extension's projection, and giving it events, from outside.

use std::{fmt, marker::PhantomData, pin::pin, time::Duration};

use flowledger_ledger::{
    event::Event,
    extension::{Extension, Record, encode},
    ids::WorkflowId,
    pipeline::Command,
};

use crate::{Error, Flow, Session, engine::Scope};

/// How long a read waits for the extension to catch up.
const READ_WAIT: Duration = Duration::from_secs(30);

/// One extension in one workflow.
pub struct ExtensionHandle<E> {
    flow: Flow,
    scope: Scope,
    extension: PhantomData<fn() -> E>,
}

impl Flow {
    /// The extension `E` in `workflow`.
    pub fn extension<E: Extension>(&self, workflow: WorkflowId) -> ExtensionHandle<E> {
        ExtensionHandle::new(self, Scope::Named(workflow))
    }
}

impl Session {
    /// The extension `E` in the workflow that this session's next call would go to.
    pub fn extension<E: Extension>(&self) -> ExtensionHandle<E> {
        ExtensionHandle::new(self.flow(), Scope::SelectedBy(self.id().clone()))
    }
}

fn error<E: Extension>(problem: impl Into<String>) -> Error {
    Error::Extension { name: E::NAME, problem: problem.into() }
}

fn unregistered<E: Extension>() -> Error {
    error::<E>("is not registered")
}

impl<E: Extension> ExtensionHandle<E> {
    pub(super) fn new(flow: &Flow, scope: Scope) -> Self {
        Self { flow: flow.clone(), scope, extension: PhantomData }
    }

    /// Runs `query` on its state, once that reflects every signal taken before this call.
    ///
    /// Fails if the extension has not caught up within thirty seconds.
    pub async fn read<T>(&self, query: impl FnOnce(&E::State) -> T) -> Result<T, Error> {
        let (engine, clock) = (self.flow.engine(), self.flow.clock());
        let deadline = clock.now() + READ_WAIT;
        let found = engine.read(self.scope.clone(), |store| Ok(store.seq())).await?;
        let (workflow, tail) = found.into_iter().next().ok_or(Error::Closed)?;
        let seat = engine.extensions.seat::<E>(&workflow).ok_or_else(unregistered::<E>)?;
        let caught_up = async {
            loop {
                let advanced = pin!(seat.advanced.notified());
                if let Some(now) = seat.projection.lock().await.as_ref().filter(|it| it.seq >= tail)
                {
                    return query(&now.state);
                }
                advanced.await;
            }
        };
        tokio::select! {
            biased;
            answer = caught_up => Ok(answer),
            () = engine.closing() => Err(Error::Closed),
            () = async { clock.sleep_until(deadline).await } => {
                Err(error::<E>(format!("has not caught up within {READ_WAIT:?}")))
            }
        }
    }

    /// Appends events in its name, and completes once they are on disk. It evolves on them, and is
    /// then shown their commit like any other.
    pub async fn append(&self, events: Vec<E::Event>) -> Result<(), Error> {
        let engine = self.flow.engine();
        if !engine.settings.extensions.has::<E>() {
            return Err(unregistered::<E>());
        }
        let (events, _) = encode::<E>(events, None)
            .map_err(|fault| error::<E>(format!("cannot store these events: {fault}")))?;
        let event = Event::Extension(Box::new(Record::of::<E>(None, events)));
        let append = move || Command::Append { session: None, events: vec![event.clone()] };
        engine.command(self.scope.clone(), append).await
    }
}

impl<E> Clone for ExtensionHandle<E> {
    fn clone(&self) -> Self {
        Self { flow: self.flow.clone(), scope: self.scope.clone(), extension: PhantomData }
    }
}

impl<E: Extension> fmt::Debug for ExtensionHandle<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ExtensionHandle").field(&E::NAME).field(&self.scope).finish()
    }
}
