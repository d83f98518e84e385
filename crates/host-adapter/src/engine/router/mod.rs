//! The actor at the root of the tree: it takes requests from the queue, in order, to their workflows.

mod bindings;
mod claim;
mod endings;
mod fleet;
mod host_files;
mod known;
pub(crate) mod restore;
pub(crate) mod routes;
mod targets;
mod twins;
mod workflows;

use std::{
    collections::{BTreeMap, VecDeque},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use flowledger_ledger::{
    actor::{self, ActorId, Address, Behavior, Fault, Supervisor},
    disk::{Folder, Lock},
    fleet::stand_by,
    ids::{SessionId, WorkflowId},
    pipeline::Counter,
    read_model::ReadModel,
    store::{Aggregate, Replica},
    time::Alarm,
};
use foldhash::{HashMap, HashSet};
use futures_util::{TryFutureExt, future::join_all};
use tokio::sync::oneshot;

use self::{
    host_files::HostFile,
    known::Known,
    routes::{Binding, RouteEvent, Routes},
};
use super::{Backoff, Engine, Fan, Located, Persistence, Request, Scope, Workflow};
use crate::{Error, selection::Registry};

/// The directory of the journal that belongs to no workflow.
pub(crate) const SESSIONS_DIR: &str = "sessions";

type Reply = oneshot::Sender<Result<(), Error>>;

pub(crate) enum Envelope {
    /// For the workflow that its session selects, or that holds its dispatch.
    Routed(Request),
    Fan(Box<Fan>),
    Pick(Box<(SessionId, WorkflowId)>, Reply),
    Locate(Box<Scope>, oneshot::Sender<Result<Located, Error>>),
    /// The first of all: it opens the stored workflows.
    Open(Reply),
}

pub(crate) struct Router {
    engine: Arc<Engine>,
    lock: Option<Lock>,
    registry: Registry,
    /// Opened once there has been a `status.json`. Until then all goes to `default`.
    routes: Option<Aggregate<Routes>>,
    default: Option<Arc<Workflow>>,
    known: Known,
    primed: HashSet<usize>,
    /// The workflows that other hosts have refused us in this batch.
    refused: HashMap<usize, Error>,
    /// How many of the workflows in `routes` have been looked for in `known`.
    routed_workflows: usize,
    /// Other hosts' workflows that routing has had to ask.
    replicas: HashMap<PathBuf, Replica<ReadModel>>,
    /// Decided but not yet durable. What depends on them waits in `outgoing`.
    changes: Vec<RouteEvent>,
    bindings: HashMap<SessionId, Binding>,
    outgoing: BTreeMap<usize, (Arc<Workflow>, Vec<Request>)>,
    /// Held back by a failure to write the routes.
    stalled: VecDeque<Envelope>,
    retry: Option<Alarm>,
    /// Set from a failed write until `retry` fires.
    is_backing_off: Arc<AtomicBool>,
    backoff: Backoff,
    /// The files that have stayed unreadable for a whole timeout, and are not waited for again.
    timed_out_files: HashSet<HostFile>,
    ordinal: u64,
    has_warned_unbound: bool,
}

impl Router {
    /// Takes the directory's lock, starts the router and opens the stored workflows.
    pub(crate) async fn start(engine: &Arc<Engine>) -> Result<(), Error> {
        let root = engine.settings.storage.root();
        let waits = |error: &Error| engine.settings.stands_by && error.can_pass();
        // The hosts of a fleet own workflows one by one, and nobody owns the whole.
        let is_sole_writer = engine.settings.storage.fleet().is_none();
        let lock = move |root: &Folder| is_sole_writer.then(|| root.lock()).transpose();
        let lock = stand_by(waits, || root.offload(lock).map_err(Error::from)).await;
        let router = Self {
            engine: engine.clone(),
            lock: lock.inspect_err(|_| _ = engine.stopped.send_replace(Some(Ok(()))))?,
            registry: Registry::new(root.path().to_owned()),
            routes: None,
            default: None,
            known: Known::default(),
            primed: HashSet::default(),
            refused: HashMap::default(),
            routed_workflows: 0,
            replicas: HashMap::default(),
            changes: Vec::new(),
            bindings: HashMap::default(),
            outgoing: BTreeMap::new(),
            stalled: VecDeque::new(),
            retry: None,
            is_backing_off: Arc::default(),
            backoff: Backoff::default(),
            timed_out_files: HashSet::default(),
            ordinal: 0,
            has_warned_unbound: false,
        };
        engine.queue.connect(actor::spawn(router, None));
        let open = || async {
            let (reply, replied) = oneshot::channel();
            engine.queue.push(Envelope::Open(reply))?;
            replied.await.unwrap_or(Err(Error::Closed))
        };
        stand_by(waits, open).await
    }

    /// The workflow that takes everything, while there has never been a `status.json`.
    fn sole_workflow(&self) -> Option<&Arc<Workflow>> {
        self.default
            .as_ref()
            .filter(|_| self.routes.is_none() && matches!(self.registry.listing(), Ok(None)))
    }

    async fn work(&mut self, myself: &Supervisor) -> Result<(), Error> {
        self.registry.refresh();
        if self.must_wait_for(HostFile::Status) {
            Box::pin(self.wait_until_readable(HostFile::Status, |_| {})).await;
        }
        self.refused.clear();
        while let Some(envelope) = self.stalled.pop_front() {
            match envelope {
                Envelope::Routed(request) => match self.sole_workflow().cloned() {
                    Some(workflow) => self.send_later(workflow, request),
                    None => Box::pin(self.route(myself, request)).await?,
                },
                Envelope::Fan(fan) => Box::pin(self.spread(myself, fan)).await?,
                Envelope::Pick(pick, reply) => {
                    _ = reply.send(Box::pin(self.pick(myself, pick.0, pick.1)).await)
                }
                Envelope::Locate(scope, reply) => {
                    _ = reply.send(Box::pin(self.locate(myself, &scope)).await)
                }
                Envelope::Open(reply) => _ = reply.send(Box::pin(self.open(myself)).await),
            }
        }
        self.flush().await
    }

    /// Fails only if routes cannot be read or written, and then keeps the command.
    async fn spread(&mut self, myself: &Supervisor, mut fan: Box<Fan>) -> Result<(), Error> {
        // A timer may have lost the rival of a parked ending, and so may this command.
        self.unpark(myself, |session| fan.scope.may_concern(session)).await;
        match self.in_scope(myself, &fan.scope).await {
            Ok(workflows) => {
                let requests = fan.spread(workflows);
                requests.into_iter().for_each(|(to, request)| self.send_later(to, request));
                self.unpark(myself, |session| fan.scope.may_concern(session)).await;
            }
            Err(error @ Error::Store(_)) => {
                self.stalled.push_front(Envelope::Fan(fan));
                return Err(error);
            }
            Err(error) => fan.fail(&error),
        }
        Ok(())
    }

    fn send_later(&mut self, workflow: Arc<Workflow>, request: Request) {
        let room = self.stalled.len() + 1;
        let is_sole = self.routes.is_none();
        let batch = || (workflow.clone(), Vec::with_capacity(if is_sole { room } else { 1 }));
        self.outgoing.entry(workflow.number).or_insert_with(batch).1.push(request);
    }

    /// A route is durable before anything travels on it, so that a restart finds every dispatch.
    async fn flush(&mut self) -> Result<(), Error> {
        let is_fleet = self.is_fleet();
        if let Some(routes) = self.routes.as_mut().filter(|_| !self.changes.is_empty()) {
            let now = self.engine.settings.clock.now();
            if is_fleet {
                Box::pin(routes.merge(now, &self.changes)).await?;
            } else {
                Box::pin(routes.commit(now, &self.changes)).await?;
            }
            self.changes.clear();
        }
        self.bindings.clear();
        while let Some((_, (workflow, requests))) = self.outgoing.pop_first() {
            workflow.submit(requests);
        }
        Ok(())
    }

    /// Tells those who wait, and keeps what nobody could send again.
    fn stall(&mut self, error: &Error) {
        let is_retry = self.retry.is_some();
        if !is_retry {
            tracing::error!("cannot record: {error}");
        }
        let keep = |request: &mut Request| {
            request.fail(error);
            !request.given_up
        };
        self.outgoing.values_mut().for_each(|(_, requests)| requests.retain_mut(keep));
        for envelope in std::mem::take(&mut self.stalled) {
            match envelope {
                Envelope::Routed(mut request) => {
                    self.stalled.extend(keep(&mut request).then_some(Envelope::Routed(request)));
                }
                Envelope::Fan(mut fan) => {
                    fan.fail(error);
                    self.stalled.extend(
                        (fan.persistence == Persistence::UntilWritten)
                            .then_some(Envelope::Fan(fan)),
                    );
                }
                Envelope::Locate(_, reply) => _ = reply.send(Err(error.clone())),
                Envelope::Pick(_, reply) | Envelope::Open(reply) => {
                    _ = reply.send(Err(error.clone()))
                }
            }
        }
        let (clock, engine) = (&self.engine.settings.clock, Arc::downgrade(&self.engine));
        // Reading `status.json` again is cheap, so every new signal may do that.
        let is_store_failure = !matches!(error, Error::Unbound(_));
        let was_backing_off = self.is_backing_off.swap(is_store_failure, Ordering::SeqCst);
        if is_retry && is_store_failure && !was_backing_off {
            self.backoff.increase();
        }
        let is_backing_off = self.is_backing_off.clone();
        let ring = async move {
            is_backing_off.store(false, Ordering::SeqCst);
            engine.upgrade().inspect(|engine| engine.queue.ring());
        };
        self.retry = Some(clock.alarm_after(self.backoff.delay(), ring));
    }

    async fn shut_down(&mut self, last_work: Result<(), Error>) -> Result<(), Error> {
        if matches!(last_work, Err(Error::Unbound(_))) {
            self.move_stalled_to_inbox().await;
        }
        let held_back = self.outgoing.values().map(|(_, requests)| requests.len()).sum::<usize>()
            + self.stalled.len();
        self.engine.counters.lock().add(Counter::Unrecorded, held_back as u64);
        self.engine.extensions.finish().await;
        let closing: Vec<_> =
            self.engine.workflows_in_order().iter().map(|workflow| workflow.shut_down()).collect();
        let mut results = join_all(closing).await;
        self.engine.spans.close_all();
        if let Some(routes) = self.routes.take() {
            results.push(routes.close().await.map_err(Error::from));
        }
        self.lock = None;
        results.into_iter().chain((held_back > 0).then_some(last_work)).collect()
    }
}

impl Behavior for Router {
    type Message = ();

    async fn handle(&mut self, myself: &Address<()>, (): ()) -> Result<(), Fault> {
        // Senders that were woken together get to add theirs first, and so share one batch.
        tokio::task::yield_now().await;
        let (envelopes, closed) = self.engine.queue.take();
        let is_deferred = self.is_backing_off.load(Ordering::SeqCst)
            && !closed
            && envelopes
                .iter()
                .all(|it| matches!(it, Envelope::Routed(Request { reply: None, .. })));
        if self.stalled.is_empty() {
            self.stalled = envelopes.into();
        } else {
            self.stalled.extend(envelopes);
        }
        if is_deferred {
            return Ok(());
        }
        let worked = self.work(&myself.supervisor()).await.inspect_err(|error| self.stall(error));
        if worked.is_ok() && self.retry.take().is_some() {
            self.is_backing_off.store(false, Ordering::SeqCst);
            self.backoff.reset();
        }
        if closed {
            let result = Box::pin(self.shut_down(worked)).await;
            self.engine.stopped.send_replace(Some(result));
            myself.stop();
        }
        Ok(())
    }

    async fn child_failed(
        &mut self,
        _: &Address<()>,
        _: ActorId,
        fault: Fault,
    ) -> Result<(), Fault> {
        // An intake holds the only copy of its requests, so it cannot be rebuilt without losing
        // them in silence. Closing makes every later request fail in the open.
        tracing::error!("shutting down after a fault in the ledger itself: {fault}");
        self.engine.queue.close();
        Ok(())
    }
}

impl Drop for Router {
    /// However the router ends, nobody is left waiting.
    fn drop(&mut self) {
        self.lock = None;
        self.engine.queue.close();
        drop(self.engine.queue.take());
        self.engine.workflows.clear();
        self.engine.stopped.send_if_modified(|result| {
            result.is_none() && result.replace(Err(Error::Closed)).is_none()
        });
    }
}
