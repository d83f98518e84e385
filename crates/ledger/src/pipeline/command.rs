//! What goes into a pipeline, and what comes of it.

use std::sync::Arc;

use super::Counter;
use crate::{
    error::StoreError,
    event::{Event, LogPosition, LostCause, Notice},
    ids::{CallId, DispatchId, HostName, MessageId, SessionId},
    read_model::{ReadModel, Status},
    signal::{Hint, Observation, Optional, SessionView, Signal, Source},
    store::Store,
    text::LabelKey,
    time::Timestamp,
};

/// Reads the store at its place in the order of steps, and keeps its own result. It runs again if
/// the pipeline has to be rebuilt.
pub type Query = Box<dyn Fn(&Store<ReadModel>) -> Result<(), StoreError> + Send + Sync>;

/// A command, with what the handle fixed about it on the host's thread.
pub struct Input {
    /// When it was given. Machines have no other clock.
    pub at: Timestamp,
    /// Orders starts across workflows.
    pub ordinal: u64,
    /// What to do.
    pub command: Command,
}

/// A host's signal.
#[derive(Clone)]
pub struct Observed {
    /// The signal and its origin.
    pub observation: Observation,
    /// The observation's host, else the one that opened the ledger.
    pub host: HostName,
    /// Where the session's log stood when the host gave the signal.
    pub position: Option<LogPosition>,
    /// The session's log, if the host has attached it.
    pub view: Option<Arc<dyn SessionView>>,
    /// Whether a ticket is held for the call.
    pub ticket: bool,
    /// Whether an ending is only for the calls in flight here. Other workflows have a stake in it,
    /// so a lost dispatch gets it by [`Command::EndLost`] or not at all.
    pub spares_lost: bool,
}

impl Observed {
    /// The session in which it happened.
    pub fn session(&self) -> &SessionId {
        &self.observation.session
    }

    /// Whether it was read from a log.
    pub fn is_imported(&self) -> bool {
        self.observation.source.is_some()
    }

    /// The dispatch that a call in this session makes.
    pub fn dispatch(&self, call: &CallId, message: &Optional<MessageId>) -> DispatchId {
        DispatchId::of(self.session(), call, message.get())
    }
}

/// Something for a workflow to do.
#[expect(missing_docs, reason = "the variants' docs and the field types say it all")]
#[expect(clippy::large_enum_variant, reason = "nearly every command is the large one")]
pub enum Command {
    /// Record a host's signal.
    Observe(Observed),
    /// Give a call a slot, or a place in the queue until `wait_until`.
    Admit {
        session: SessionId,
        dispatch: DispatchId,
        call: CallId,
        host: HostName,
        hint: Option<Box<Hint>>,
        cap: usize,
        wait_until: Option<Timestamp>,
    },
    /// Take back the slot or place of a call that has not started.
    Withdraw { session: SessionId, dispatch: DispatchId },
    /// Give up on a dispatch, started or not.
    Abandon { session: SessionId, dispatch: DispatchId, cause: LostCause },
    /// Ask the host to stop these sessions' dispatches, and empty their queues.
    Cancel { sessions: Arc<[SessionId]> },
    /// Give a dispatch, if it is still lost, the ending that no call in any workflow has claimed.
    EndLost { session: SessionId, dispatch: DispatchId, notice: Box<Notice> },
    /// Link no catalog entry with this label, which a call in another workflow awaits too.
    Contest { session: SessionId, label: LabelKey },
    /// The host confirmed that it stopped a dispatch.
    Stopped { session: SessionId, dispatch: DispatchId },
    /// Mark these as collected, if they still have the status that was reported.
    Collect { session: SessionId, reported: Vec<(DispatchId, Status)> },
    /// Lose all that runs on this host.
    HostRestarted { host: HostName },
    /// The ledger has a new owner, so nobody waits for the calls that are queued.
    DetachQueue,
    /// Do what has fallen due.
    Tick,
    /// Commit events that need no deciding.
    Append { session: Option<SessionId>, events: Vec<Event> },
    /// Read the store.
    Read(Query),
    /// Have the writer run a job that writes derived files. It may run twice, or not at all.
    Derive(Arc<dyn Fn() + Send + Sync>),
}

impl Command {
    /// What the command says of its session's workflow.
    pub fn hint(&self) -> Option<&Hint> {
        match self {
            Self::Observe(observed)
                if let Signal::CallStarted(call) = &observed.observation.signal =>
            {
                call.hint.as_deref()
            }
            Self::Admit { hint, .. } => hint.as_deref(),
            _ => None,
        }
    }

    /// The log line that the command was read from.
    pub fn source(&self) -> Option<&Source> {
        let Self::Observe(observed) = self else { return None };
        observed.observation.source.as_ref()
    }

    /// The one session that the command is about, if it is about one.
    pub fn session(&self) -> Option<&SessionId> {
        match self {
            Self::Observe(observed) => Some(observed.session()),
            Self::Admit { session, .. }
            | Self::Withdraw { session, .. }
            | Self::Abandon { session, .. }
            | Self::EndLost { session, .. }
            | Self::Contest { session, .. }
            | Self::Stopped { session, .. }
            | Self::Collect { session, .. } => Some(session),
            Self::Append { session, .. } => session.as_ref(),
            Self::Cancel { .. }
            | Self::HostRestarted { .. }
            | Self::DetachQueue
            | Self::Tick
            | Self::Read(_)
            | Self::Derive(_) => None,
        }
    }
}

/// A decision not to do what was asked. The messages are written for a model to read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The caller has no free slot.
    #[error(
        "you already have {cap} subagent{} running, which is the limit; \
         wait for one to finish, then make this call again",
        if *.cap == 1 { "" } else { "s" }
    )]
    CapReached {
        /// The cap.
        cap: usize,
    },
    /// The caller is too deep in the tree to have children.
    #[error("subagents may be nested only {limit} deep; do this work yourself")]
    DepthExceeded {
        /// The depth limit.
        limit: u32,
    },
    /// The caller was cancelled while the call waited for a slot.
    #[error("the call was cancelled before it started")]
    Cancelled,
    /// A ticket was asked for a call that has been answered, or a slot for one that was denied.
    #[error("a call with this id is over already; give each call an id of its own")]
    CallIsOver,
    /// The dispatch gate denied the call.
    #[error("the call has violations, and enforcement is hard")]
    Vetoed,
    /// The workflow holds as many running dispatches as it can.
    #[error("the workflow already has {limit} running dispatches, which is the limit")]
    TooManyRunning {
        /// The limit.
        limit: usize,
    },
    /// One of the host's admission policies objects.
    #[error("{reason}")]
    Policy {
        /// Its name.
        policy: &'static str,
        /// What it said.
        reason: String,
    },
    /// One of the host's admission policies panicked, or did not answer in time.
    #[error("the admission policy {policy:?} gave no answer, so the call may not start; try later")]
    PolicySilent {
        /// Its name.
        policy: &'static str,
    },
    /// Handling the signal panicked twice.
    #[error("the signal was given up, because handling it panicked twice")]
    Poisoned,
}

impl Refusal {
    /// A stable name for the kind of refusal.
    pub fn code(&self) -> &'static str {
        match self {
            Self::CapReached { .. } => "cap-reached",
            Self::DepthExceeded { .. } => "depth-exceeded",
            Self::Cancelled => "cancelled",
            Self::CallIsOver => "call-is-over",
            Self::Vetoed => "vetoed",
            Self::TooManyRunning { .. } => "too-many-running",
            Self::Policy { .. } => "policy",
            Self::PolicySilent { .. } => "policy-silent",
            Self::Poisoned => "poisoned",
        }
    }
}

/// What the sender of a command is told, once the step is durable.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Response {
    /// It is done.
    #[default]
    Done,
    /// The call waits for a slot.
    Queued,
    /// These have passed the silence limit. Only a command at the intake can lose them.
    Silent(Vec<(SessionId, DispatchId)>),
    /// It is not done.
    Refused(Refusal),
}

/// What the stages have made of a command so far.
#[derive(Debug, Default)]
pub struct Outcome {
    /// To be committed together.
    pub events: Vec<Event>,
    /// What to count that no event shows.
    pub counts: Vec<(Counter, u64)>,
    /// For the sender.
    pub response: Response,
}

impl Outcome {
    /// A new outcome, in the allocations of this one if they are of the usual size.
    #[must_use]
    pub fn emptied(mut self) -> Self {
        self.events.clear();
        self.events.shrink_to(4);
        self.counts.clear();
        Self { events: self.events, counts: self.counts, ..Self::default() }
    }

    /// Adds an event.
    pub fn emit(&mut self, event: Event) {
        self.events.push(event);
    }

    /// Counts one.
    pub fn count(&mut self, counter: Counter) {
        self.counts.push((counter, 1));
    }

    /// Refuses the command.
    pub fn refuse(&mut self, refusal: Refusal) {
        self.response = Response::Refused(refusal);
    }
}

/// A command on its way through the stages.
pub struct Step {
    /// Its place in the order. The first is 1.
    pub number: u64,
    /// Shared with the intake, which keeps it until it is durable.
    pub input: Arc<Input>,
    /// What has come of it.
    pub outcome: Outcome,
}
