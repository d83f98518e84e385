//! Opening a ledger.

use std::{sync::Arc, time::Duration};

use flowledger_ledger::{event::SilenceTimeout, redact::Redactor};
use flowledger_ledger::{ids::HostName, read_model::Dispatch, storage::Storage, time::Clock};
use flowledger_pairing::{CallRules, Enforcement, RosterRules};
use futures_util::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use rustix::process::{Resource, getrlimit};

use crate::{
    Error, Flow, StopOutcome, WorkflowGate,
    board::Slot,
    engine::{Engine, Router},
    extension::{Policies, Registrations},
    inbox::{Door, Inbox, Porter, Turn},
};

type OnStop = dyn Fn(Dispatch) -> BoxFuture<'static, StopOutcome> + Send + Sync;

/// How many children each caller may have at once, and what happens to one more.
///
/// It binds callers that ask, through [`Session::dispatch`](crate::Session::dispatch) or
/// [`Session::admit`](crate::Session::admit). Observed calls are recorded regardless.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Cap {
    per_caller: usize,
    wait: Duration,
    depth_limit: Option<u32>,
}

impl Default for Cap {
    /// Eight for each caller. One more is refused.
    fn default() -> Self {
        Self::per_caller(8)
    }
}

impl Cap {
    /// `slots` for each caller; 0 for no limit. One more is refused.
    pub fn per_caller(slots: usize) -> Self {
        Self { per_caller: slots, wait: Duration::ZERO, depth_limit: None }
    }

    /// No limit.
    pub fn none() -> Self {
        Self::per_caller(0)
    }

    /// One more waits for a slot, first come first served, for up to ten minutes.
    pub fn queue(self) -> Self {
        self.queue_for(Duration::from_secs(600))
    }

    /// As [`Self::queue`], for up to `wait`.
    pub fn queue_for(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// A session with `limit` ancestors is refused any child.
    pub fn depth(self, limit: u32) -> Self {
        Self { depth_limit: Some(limit), ..self }
    }
}

pub(crate) struct Settings {
    pub(crate) storage: Storage,
    pub(crate) clock: Clock,
    pub(crate) host: HostName,
    pub(crate) roster: RosterRules,
    pub(crate) admission_wait: Duration,
    pub(crate) calls: CallRules,
    pub(crate) redactor: Option<Redactor>,
    pub(crate) workflow_gate: WorkflowGate,
    pub(crate) is_restart: bool,
    pub(crate) stands_by: bool,
    pub(crate) opens_on_demand: bool,
    pub(crate) is_brief: bool,
    pub(crate) queue_capacity: usize,
    pub(crate) open_workflows_max: usize,
    pub(crate) shutdown_deadline: Duration,
    pub(crate) extensions: Registrations,
    pub(crate) policies: Policies,
    pub(crate) on_stop: Option<Box<OnStop>>,
}

impl Settings {
    pub(crate) fn is_named(&self) -> bool {
        self.host != HostName::default()
    }

    /// In a fleet, a dispatch with no host's name may belong to any host that is still alive.
    pub(crate) fn loses_running_dispatches(&self) -> bool {
        self.is_restart && (self.is_named() || self.storage.fleet().is_none())
    }
}

/// Settings for a [`Flow`]. The defaults suit a host that embeds it.
#[must_use]
pub struct Builder {
    pub(crate) settings: Settings,
    pub(crate) board: Slot,
}

fn open_workflows_default() -> usize {
    let files_max = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (files_max / 8).clamp(1, 2048) as usize
}

impl Builder {
    pub(crate) fn new(storage: Storage) -> Self {
        let settings = Settings {
            storage,
            clock: Clock::default(),
            host: HostName::default(),
            roster: RosterRules { cap: 0, depth_limit: None },
            admission_wait: Duration::ZERO,
            calls: CallRules::default(),
            redactor: None,
            workflow_gate: WorkflowGate::default(),
            is_restart: true,
            stands_by: false,
            opens_on_demand: false,
            is_brief: false,
            queue_capacity: 65_536,
            open_workflows_max: open_workflows_default(),
            shutdown_deadline: Duration::from_secs(30),
            extensions: Registrations::default(),
            policies: Policies::default(),
            on_stop: None,
        };
        Self { settings, board: Slot::default() }.cap(Cap::default())
    }

    /// Limits fan-out. The default is eight children for each caller.
    pub fn cap(mut self, cap: Cap) -> Self {
        self.settings.roster.cap = cap.per_caller;
        self.settings.roster.depth_limit = cap.depth_limit;
        self.settings.admission_wait = cap.wait;
        self
    }

    /// How long a dispatch may give no sign of life before it is lost. The default is an hour.
    /// Each dispatch keeps the limit that it started with. Held tickets have none.
    pub fn silence_limit(mut self, limit: impl Into<Option<Duration>>) -> Self {
        self.settings.calls.silence_timeout = SilenceTimeout::new(limit.into());
        self
    }

    /// Removes the values that `redactor` knows from labels, titles and failure reasons. Secrets
    /// of a known form are always removed.
    pub fn redactor(mut self, redactor: Redactor) -> Self {
        self.settings.redactor = Some(redactor);
        self
    }

    /// Names this host, where several share a ledger. A restart loses only its own dispatches.
    pub fn host(mut self, name: HostName) -> Self {
        self.settings.storage = self.settings.storage.claiming_as(name.clone());
        self.settings.host = name;
        self
    }

    /// Has [`Self::open`] wait while another writer has the ledger or the store is away. Drop its
    /// future to stop waiting.
    pub fn standby(mut self) -> Self {
        self.settings.stands_by = true;
        self
    }

    /// Says that the host's children outlived the last process. Otherwise opening counts as a
    /// restart, and the host's running dispatches are lost.
    pub fn resume(mut self) -> Self {
        self.settings.is_restart = false;
        self
    }

    /// Opens each workflow at its first use, which suits a process that lives for one request.
    /// The others' timers do not run.
    pub fn on_demand(mut self) -> Self {
        self.settings.opens_on_demand = true;
        self
    }

    /// As [`Self::on_demand`], and promises to shut down within moments. Whoever else opens the
    /// ledger meanwhile waits for that, up to five seconds, instead of finding it busy.
    pub fn briefly(mut self) -> Self {
        self.settings.is_brief = true;
        self.on_demand()
    }

    /// Whether the violations that the host reports with a call deny it.
    pub fn enforcement(mut self, enforcement: Enforcement) -> Self {
        self.settings.calls.enforcement = enforcement;
        self
    }

    /// How [`Session::gate`](crate::Session::gate) judges calls of the `workflow` and `ralph` tools.
    pub fn workflow_gate(mut self, gate: WorkflowGate) -> Self {
        self.settings.workflow_gate = gate;
        self
    }

    /// The clock for every timestamp and timer.
    pub fn clock(mut self, clock: impl Into<Clock>) -> Self {
        self.settings.clock = clock.into();
        self
    }

    /// How many requests may be on their way to the disk. The default is 65,536. Past it,
    /// `observe` fails with [`Error::Overloaded`] and the async methods wait.
    pub fn queue_capacity(mut self, requests: usize) -> Self {
        self.settings.queue_capacity = requests;
        self
    }

    /// How many workflows may have their files open, about four each. The default is an eighth of
    /// the process's limit on open files, and at most 2,048. Past it, idle ones close theirs early.
    pub fn open_workflows_max(mut self, workflows: usize) -> Self {
        self.settings.open_workflows_max = workflows.clamp(1, 1 << 20);
        self
    }

    /// How long [`Flow::shutdown`] lets the queue drain. The default is 30 seconds.
    pub fn shutdown_deadline(mut self, deadline: Duration) -> Self {
        self.settings.shutdown_deadline = deadline;
        self
    }

    /// How the host stops a dispatch when its caller is cancelled. It can be asked more than once,
    /// and is asked again when the dispatch's job or child becomes known.
    pub fn on_stop<F>(mut self, stop: impl Fn(Dispatch) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = StopOutcome> + Send + 'static,
    {
        self.settings.on_stop = Some(Box::new(move |dispatch| stop(dispatch).boxed()));
        self
    }

    /// Opens the ledger on the current tokio runtime, which needs its timer enabled.
    ///
    /// Fails at once with [`Error::Busy`] if another writer has the directory, and with
    /// [`Error::NotOwner`] if another host of a fleet has the `default` workflow.
    pub async fn open(self) -> Result<Flow, Error> {
        self.settings.extensions.check()?;
        let (inbox, is_brief) =
            (Inbox::beside(self.settings.storage.root()), self.settings.is_brief);
        // A standby would keep everyone else waiting for as long as it waits itself.
        let queue = inbox.as_ref().filter(|_| !self.settings.stands_by);
        let turn = OptionFuture::from(queue.map(|it| Turn::wait(it, is_brief))).await;
        let flow = Flow::new(Arc::new(Engine::new(self.settings)), self.board);
        let started = async {
            Router::start(flow.engine()).await?;
            let porter = OptionFuture::from(inbox.map(|it| Porter::start(it, &flow, is_brief)));
            let porter = porter.await.flatten();
            flow.keep(Door { porter, turn: turn.flatten().filter(|_| is_brief) });
            flow.take_board_if_hosted().await
        };
        if let Err(error) = started.await {
            if let (Error::NotOwner(refusal), true) = (&error, is_brief) {
                let inbox = Inbox::of(flow.storage().root().path());
                if let Err(error) = inbox.forward_all(&flow, &refusal.journal).await {
                    tracing::warn!("signals are still waiting in the inbox: {error}");
                }
            }
            // So that the locks are free by the time the caller tries again.
            flow.shutdown().await.ok();
            return Err(error);
        }
        Ok(flow)
    }
}
