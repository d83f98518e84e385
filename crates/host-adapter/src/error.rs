use std::path::PathBuf;

use flowledger_ledger::{
    error::{NotOwner, StoreError},
    ids::{IdError, WorkflowId},
    pipeline::Refusal,
};

#[cfg(feature = "board")]
use crate::board::BoardError;
use crate::selection::SelectionError;

/// Why a request was not carried out.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An id is empty or too long.
    #[error(transparent)]
    BadId(#[from] IdError),
    /// The ledger decided against it. The message is fit to pass on to a model.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The task board decided against it, or was interrupted.
    #[cfg(feature = "board")]
    #[error(transparent)]
    Board(BoardError),
    /// No workflow is selected for the session.
    #[error(transparent)]
    Unbound(#[from] SelectionError),
    /// The workflow is not one that can be used for this.
    #[error("workflow {:?} {problem}", .id.as_str())]
    BadWorkflow {
        /// The workflow.
        id: WorkflowId,
        /// What is wrong with it.
        problem: String,
    },
    /// Another writer has the directory open. Read it with a [`Reader`](crate::Reader), or try later.
    #[error("{} is busy: another writer has it open", .0.display())]
    Busy(PathBuf),
    /// Another host of the fleet owns the workflow. Send the request there, or stand by.
    #[error(transparent)]
    NotOwner(NotOwner),
    /// An extension is wrongly registered, or cannot do what was asked.
    #[error("extension {name:?} {problem}")]
    Extension {
        /// Its name.
        name: &'static str,
        /// What is wrong.
        problem: String,
    },
    /// The queue is full, so the signal was counted and not taken.
    #[error("the ledger's queue is full; the signal was not recorded")]
    Overloaded,
    /// Stored data cannot be read or written.
    #[error(transparent)]
    Store(StoreError),
    /// The ledger has been shut down.
    #[error("the ledger is shut down")]
    Closed,
    /// Shutting down took too long, so what was still queued may not be recorded.
    #[error("the ledger did not drain in time; signals that were still queued may be unrecorded")]
    ShutdownTimedOut,
}

impl Error {
    pub(crate) fn no_such_workflow(id: &WorkflowId) -> Self {
        Self::BadWorkflow { id: id.clone(), problem: "has no journal".into() }
    }

    /// Whether waiting can help: for the owner to go, for the store to come back, or for the host
    /// to finish writing `status.json`.
    pub fn can_pass(&self) -> bool {
        match self {
            Self::NotOwner(refusal) => !refusal.deposed,
            Self::Store(error) => error.can_pass(),
            other => matches!(other, Self::Busy(_) | Self::Unbound(SelectionError::Unreadable(_))),
        }
    }

    /// Whether the ledger has counted the signal as refused, so that it need not be kept for
    /// another try. An invalid `status.json` says nothing about the signal, and is no such refusal.
    pub fn is_final_refusal(&self) -> bool {
        use SelectionError::{NoActive, UnboundMultiActive};
        matches!(self, Self::Refused(_) | Self::Unbound(NoActive | UnboundMultiActive { .. }))
    }

    /// A stable name for the kind of error, such as `cap-reached`.
    pub fn code(&self) -> &'static str {
        match self {
            Self::BadId(_) => "bad-request",
            Self::Refused(refusal) => refusal.code(),
            #[cfg(feature = "board")]
            Self::Board(error) => error.code(),
            Self::Unbound(_) => "unbound",
            Self::BadWorkflow { .. } => "bad-workflow",
            Self::Busy(_) => "busy",
            Self::NotOwner(_) => "not-owner",
            Self::Extension { .. } => "extension",
            Self::Overloaded => "overloaded",
            Self::Store(StoreError::Damaged(_)) => "damaged",
            Self::Store(_) => "storage",
            Self::Closed | Self::ShutdownTimedOut => "closed",
        }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Busy(path) => Self::Busy(path),
            StoreError::NotOwner(refusal) => Self::NotOwner(refusal),
            other => Self::Store(other),
        }
    }
}

#[cfg(feature = "board")]
impl From<BoardError> for Error {
    fn from(error: BoardError) -> Self {
        match error {
            BoardError::Store(error) => error.into(),
            BoardError::Stopped => Self::Closed,
            other => Self::Board(other),
        }
    }
}

impl From<!> for Error {
    fn from(never: !) -> Self {
        never
    }
}
