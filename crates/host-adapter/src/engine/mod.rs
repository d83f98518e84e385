//! What runs behind the handles.
//!
//! ```text
//! handle ─ queue ─▶ router ─┬▶ sessions writer
//!                           └▶ intake, for each workflow ─▶ stages ─▶ recorder ─▶ writer
//! ```

mod attachments;
mod backoff;
mod effects;
mod pipeline;
mod question;
mod queue;
mod request;
mod router;
mod spans;
mod topics;

use std::{
    path::PathBuf,
    sync::{Arc, atomic::AtomicUsize},
};

use dashmap::DashMap;
use flowledger_ledger::{
    error::{NotOwner, StoreError},
    event::Release,
    ids::{DispatchId, SessionId},
    pipeline::{Command, Counter, Counters, Input},
    read_model::ReadModel,
    spares::Spares,
    store::Store,
};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot, watch};

pub(crate) use self::pipeline::Machines;
pub use self::request::Receipt;
use self::{attachments::Attachments, question::Question};
pub(crate) use self::{
    backoff::Backoff,
    pipeline::Workflow,
    queue::{Permit, Queue},
    request::{Fan, Located, Persistence, Request, Scope},
    router::{Envelope, Router, SESSIONS_DIR, restore::restore_routes, routes::Routes},
    spans::Spans,
    topics::{Listener, Topics},
};
use crate::{Error, Metrics, builder::Settings, extension::Extensions, workflow_gate::Approvals};

/// The last thing that happened to a call's admission, or to its dispatch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum CallNews {
    #[default]
    None,
    Admitted,
    Released(Release),
    StopRequested,
}

/// What the handles and the actors of one ledger share.
pub(crate) struct Engine {
    pub(crate) settings: Settings,
    pub(crate) queue: Queue,
    pub(crate) attachments: Attachments,
    pub(crate) approvals: Mutex<Approvals>,
    /// Tells that a session's dispatches have changed.
    pub(crate) sessions: Topics<SessionId, ()>,
    pub(crate) calls: Topics<DispatchId, CallNews>,
    pub(crate) extensions: Extensions,
    pub(crate) spans: Spans,
    /// How the shutdown went, once it is over.
    pub(crate) stopped: watch::Sender<Option<Result<(), Error>>>,
    /// The workflows that other hosts have taken over.
    pub(crate) losses: watch::Sender<Vec<NotOwner>>,
    /// By directory. Only the router adds to them.
    workflows: DashMap<PathBuf, Arc<Workflow>>,
    counters: Mutex<Counters>,
    spare_inputs: Mutex<Spares<Arc<Input>>>,
    /// Leave for a workflow to have its files open.
    awake: Arc<Semaphore>,
    waiting_to_wake: AtomicUsize,
}

impl Engine {
    pub(crate) fn new(settings: Settings) -> Self {
        let mut counters = Counters::default();
        counters.add(Counter::CapLimit, settings.roster.cap as u64);
        Self {
            queue: Queue::new(settings.queue_capacity),
            attachments: Attachments::default(),
            approvals: Mutex::default(),
            sessions: Topics::default(),
            calls: Topics::default(),
            extensions: Extensions::default(),
            spans: Spans::default(),
            stopped: watch::Sender::new(None),
            losses: watch::Sender::default(),
            workflows: DashMap::new(),
            counters: counters.into(),
            spare_inputs: Mutex::default(),
            awake: Arc::new(Semaphore::new(settings.open_workflows_max)),
            waiting_to_wake: 0.into(),
            settings,
        }
    }

    /// The map's own order differs from run to run, and a seed has to reproduce a simulation.
    fn workflows_in_order(&self) -> Vec<Arc<Workflow>> {
        let mut workflows: Vec<_> = self.workflows.iter().map(|found| found.clone()).collect();
        workflows.sort_by_key(|workflow| workflow.number);
        workflows
    }

    /// The directories of the workflows whose lease this ledger holds now.
    pub(crate) fn list_leased_dirs(&self) -> Vec<PathBuf> {
        let is_leased = |workflow: &Workflow| {
            workflow.home.place.journal.lease().is_some_and(|lease| lease.check().is_ok())
        };
        self.workflows.iter().filter(|it| is_leased(it)).map(|it| it.key().clone()).collect()
    }

    pub(crate) fn counters(&self) -> Counters {
        *self.counters.lock()
    }

    pub(crate) fn metrics(&self) -> Metrics {
        let loads: Vec<_> = self.workflows.iter().map(|it| *it.feed.load.lock()).collect();
        Metrics {
            counters: self.counters(),
            queue_depth: self.queue.depth() as u64,
            queue_capacity: self.queue.capacity as u64,
            running: loads.iter().map(|load| load.running as u64).sum(),
            queued: loads.iter().map(|load| load.queued as u64).sum(),
            workflows: loads.len() as u64,
            open_workflows: (self.settings.open_workflows_max - self.awake.available_permits())
                as u64,
            open_spans: self.spans.count() as u64,
            extensions: self.extensions.metrics(&self.settings.extensions),
        }
    }

    pub(crate) fn count(&self, counter: Counter) {
        self.counters.lock().add(counter, 1);
    }

    /// Tells a request's sender why it is refused, or counts it if nobody waits.
    fn refuse(&self, request: &mut Request, error: Error) {
        if !request.answer(Err(error)) {
            self.count(Counter::Unrecorded);
        }
    }

    pub(crate) fn input(&self, command: Command) -> Arc<Input> {
        let at = self.settings.clock.now();
        // Never worth waiting for.
        if let Some(mut spare) = self.spare_inputs.try_lock().and_then(|mut spares| spares.take())
            && let Some(input) = Arc::get_mut(&mut spare)
        {
            *input = Input { at, ordinal: 0, command };
            return spare;
        }
        Arc::new(Input { at, ordinal: 0, command })
    }

    fn recycle(&self, mut used: Vec<Arc<Input>>) {
        // Emptied now, so that nothing of the host's is kept alive.
        used.retain_mut(|input| {
            Arc::get_mut(input).map(|input| input.command = Command::Tick).is_some()
        });
        let mut spares = self.spare_inputs.lock();
        used.into_iter().for_each(|input| spares.give(input));
    }

    /// Completes once the ledger takes no more requests.
    pub(crate) async fn closing(&self) {
        self.queue.closed().await;
    }

    /// Completes once another host has taken over a workflow in `scope`.
    pub(crate) async fn deposed_in(&self, scope: impl Fn() -> Scope) -> Error {
        let (mut losses, mut seen) = (self.losses.subscribe(), 0);
        loop {
            seen = losses.wait_for(|all| all.len() > seen).await.map_or(seen, |all| all.len());
            if let Err(error @ Error::NotOwner(_)) = Box::pin(self.read(scope(), |_| Ok(()))).await
            {
                return error;
            }
        }
    }

    /// Finds the workflows in `scope`, behind every request that came before, and takes none.
    pub(crate) async fn locate(&self, scope: Scope) -> Result<Located, Error> {
        let (_permit, (reply, replied)) = (self.queue.reserve().await?, oneshot::channel());
        self.queue.push(Envelope::Locate(Box::new(scope), reply))?;
        replied.await.unwrap_or(Err(Error::Closed))
    }

    /// Sends a command to each workflow in `scope`, now, and returns their acknowledgements.
    pub(crate) fn fan(
        &self,
        scope: Scope,
        persistence: Persistence,
        permit: Option<Permit>,
        command: impl Fn(&Workflow) -> Command + Send + Sync + 'static,
    ) -> impl Future<Output = Result<Vec<Arc<Workflow>>, Error>> + 'static {
        let (reply, replied) = oneshot::channel();
        let at = self.settings.clock.now();
        let fan =
            Fan { scope, at, command: Box::new(command), persistence, permit, reply: Some(reply) };
        let sent = self.queue.push(Envelope::Fan(Box::new(fan)));
        async {
            sent?;
            let (workflows, receipts): (Vec<_>, Vec<_>) =
                replied.await.map_err(|_| Error::Closed)??.into_iter().unzip();
            try_join_all(receipts).await?;
            Ok(workflows)
        }
    }

    /// As [`Self::fan`], once there is room in the queue.
    pub(crate) async fn command(
        &self,
        scope: Scope,
        command: impl Fn() -> Command + Send + Sync + 'static,
    ) -> Result<(), Error> {
        let permit = self.queue.reserve().await?;
        self.fan(scope, Persistence::UntilFailure, Some(permit), move |_| command()).await.map(drop)
    }

    /// Does all that has fallen due in `scope`, the loss of silent dispatches included.
    #[cfg(feature = "import")]
    pub(crate) async fn run_due_work(&self, scope: Scope) -> Result<(), Error> {
        for (workflow, ()) in self.read(scope, |_| Ok(())).await? {
            workflow.tick(self).await?;
        }
        Ok(())
    }

    /// Runs `query` on each workflow in `scope`, behind every request that came before it.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        scope: Scope,
        query: impl Fn(&Store<ReadModel>) -> Result<T, StoreError> + Send + Sync + 'static,
    ) -> Result<Vec<(Arc<Workflow>, T)>, Error> {
        let permit = self.queue.reserve().await?;
        let question = Question::new(query);
        let asking = question.clone();
        let command = move |workflow: &Workflow| asking.command_for(workflow);
        let workflows = self.fan(scope, Persistence::UntilFailure, Some(permit), command).await?;
        let answered = |workflow: Arc<_>| question.answer_of(&workflow).map(|it| (workflow, it));
        Ok(workflows.into_iter().filter_map(answered).collect())
    }
}
