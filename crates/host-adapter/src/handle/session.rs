use std::sync::Arc;

use flowledger_ledger::{
    event::LostCause,
    ids::{DispatchId, SessionId, WorkflowId},
    pipeline::Command,
    read_model::{Dispatch, Filter},
    signal::{Hint, Observation, Signal},
};
use tokio::sync::oneshot;

use crate::{
    Error, Flow, Tree,
    engine::{Engine, Envelope, Scope},
};

/// One of the host's sessions: a caller of subagents, and perhaps a child itself.
#[derive(Debug, Clone)]
pub struct Session {
    flow: Flow,
    id: SessionId,
}

impl Session {
    pub(super) fn new(flow: Flow, id: SessionId) -> Self {
        Self { flow, id }
    }

    /// Its id.
    pub fn id(&self) -> &SessionId {
        &self.id
    }

    /// The ledger that it belongs to.
    pub fn flow(&self) -> &Flow {
        &self.flow
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        self.flow.engine()
    }

    pub(crate) fn scope(&self) -> Scope {
        Scope::session(&self.id)
    }

    pub(super) fn observation(&self, signal: impl Into<Signal>) -> Observation {
        Observation::new(self.id.clone(), signal)
    }

    /// Takes a signal without waiting for anything. See [`Flow::observe`].
    pub fn observe(&self, signal: impl Into<Signal>) -> Result<(), Error> {
        self.flow.observe(self.observation(signal))
    }

    /// Records a signal, and completes once it is on disk.
    pub fn record<S: Into<Signal>>(
        &self,
        signal: S,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<'_, S> {
        self.flow.record(self.observation(signal))
    }

    /// Gives up on one of its dispatches, which is lost unless it has ended.
    pub async fn abandon(&self, dispatch: DispatchId) -> Result<(), Error> {
        let (session, cause) = (self.id.clone(), LostCause::Abandoned);
        self.engine()
            .command(self.scope(), move || Command::Abandon {
                session: session.clone(),
                dispatch,
                cause,
            })
            .await
    }

    /// Its dispatches, oldest first.
    pub async fn dispatches(&self) -> Result<Vec<Dispatch>, Error> {
        self.flow.dispatches(Filter::all().session(self.id.clone())).await
    }

    /// Its dispatches and all their descendants.
    pub async fn tree(&self) -> Result<Tree, Error> {
        self.flow.reader().tree(Filter::all().session(self.id.clone())).await
    }

    /// Says what binds the session to a workflow, for signals that carry no hint of their own.
    pub fn set_hint(&self, hint: Hint) {
        self.engine().attachments.change(&self.id, |it| it.hint = Some(Arc::new(hint)));
    }

    /// Binds the session to an active workflow, durably. Runs already in its log stay out of it.
    pub async fn pick(&self, workflow: WorkflowId) -> Result<(), Error> {
        let (queue, (reply, replied)) = (&self.engine().queue, oneshot::channel());
        let _permit = queue.reserve().await?;
        queue.push(Envelope::Pick(Box::new((self.id.clone(), workflow)), reply))?;
        replied.await.unwrap_or(Err(Error::Closed))
    }

    /// The workflow that its next call would go to.
    pub async fn workflow(&self) -> Result<WorkflowId, Error> {
        let selected = self.engine().read(Scope::SelectedBy(self.id.clone()), |_| Ok(())).await?;
        selected.first().map(|(workflow, ())| workflow.home.active.id.clone()).ok_or(Error::Closed)
    }

    /// Forgets the view and the hint that were given for it. Call this when the session ends.
    pub fn detach(&self) {
        self.engine().attachments.forget(&self.id);
    }
}
