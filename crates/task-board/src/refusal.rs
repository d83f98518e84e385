//! Why the board says no.

use crate::{Permission, RequestId, ScheduleError, Status, TaskId, acceptance::InvalidTerms};

/// A request that the board will not carry out. Nothing has changed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its variant means")]
pub enum Refusal {
    #[error("{0}")]
    Malformed(String),
    #[error("the board is disabled")]
    Disabled,
    #[error("request id `{0}` was already used for a different action")]
    RequestReused(RequestId),
    #[error("the board is at revision {current}, not {expected}")]
    RevisionConflict { expected: u64, current: u64 },
    #[error("you may not {0}; ask a person to")]
    Forbidden(&'static str),
    #[error("there is no task `{0}`")]
    NotFound(TaskId),
    #[error("task `{0}` is archived; restore it first")]
    Archived(TaskId),
    #[error("task `{0}` has an open execution; wait for it or settle it")]
    Busy(TaskId),
    #[error("task `{0}` already exists")]
    IdExists(TaskId),
    #[error("the board would have {count} cards (limit {limit}); delete some first")]
    TooManyCards { count: usize, limit: usize },
    #[error(transparent)]
    InvalidSchedule(#[from] ScheduleError),
    #[error("a task needs a title")]
    TitleRequired,
    #[error("there is no task `{0}` to be the parent")]
    UnknownParent(TaskId),
    #[error("the parent `{0}` is archived")]
    ArchivedParent(TaskId),
    #[error("subtasks may be nested {limit} deep, and this would make it {depth}")]
    DepthExceeded { depth: usize, limit: usize },
    #[error("task `{0}` has run, so its title, description and prompt can no longer change")]
    ContentFrozen(TaskId),
    #[error("the task is already in `{0}`")]
    SameColumn(Status),
    #[error("task `{0}` has subtasks; delete or detach them first, archived ones too")]
    HasSubtasks(TaskId),
    #[error("task `{task}` {why}")]
    NotArchivable { task: TaskId, why: &'static str },
    #[error("there is no archived task `{0}`")]
    NotArchived(TaskId),
    #[error("a task cannot be its own parent")]
    SelfParent,
    #[error("task `{0}` is a descendant of the task that would go under it")]
    Cycle(TaskId),
    #[error("the host cannot run teams")]
    TeamsUnavailable,
    #[error("task `{task}` would run with `{permission}`, which a person must confirm first")]
    ConfirmationRequired { task: TaskId, permission: Permission },
    #[error("subtask `{task}` pins `{permission}`, above the `{lead}` that its Lead holds")]
    SubtaskPin { task: TaskId, permission: Permission, lead: Permission },
    #[error("no session host is attached to the board, so nothing can launch a run")]
    NoHost,
    #[error("task `{0}` and its subtasks have no open execution")]
    NothingOpen(TaskId),
    #[error(transparent)]
    InvalidAcceptance(#[from] InvalidTerms),
    #[error("task `{0}` has no run that is held or has an anomaly to forgive")]
    NotHeld(TaskId),
    #[error("no task has the tag `{0}`")]
    TagNotFound(String),
    #[error("there is no extension `{0}`")]
    UnknownExtension(String),
    #[error("extension `{extension}` refused: {message}")]
    Extension { extension: String, message: String },
}

impl Refusal {
    /// The refusal's stable name.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Malformed(_) => "bad-request",
            Self::Disabled => "disabled",
            Self::RequestReused(_) => "request-reused",
            Self::RevisionConflict { .. } => "revision-conflict",
            Self::Forbidden(_) => "forbidden",
            Self::NotFound(_) => "not-found",
            Self::Archived(_) => "archived",
            Self::Busy(_) => "busy",
            Self::IdExists(_) => "id-exists",
            Self::TooManyCards { .. } => "too-many-cards",
            Self::InvalidSchedule(_) => "invalid-schedule",
            Self::TitleRequired => "title-required",
            Self::UnknownParent(_) => "unknown-parent",
            Self::ArchivedParent(_) => "archived-parent",
            Self::DepthExceeded { .. } => "depth-exceeded",
            Self::ContentFrozen(_) => "content-frozen",
            Self::SameColumn(_) => "same-column",
            Self::HasSubtasks(_) => "has-subtasks",
            Self::NotArchivable { .. } => "not-archivable",
            Self::NotArchived(_) => "not-archived",
            Self::SelfParent => "self-parent",
            Self::Cycle(_) => "cycle",
            Self::TeamsUnavailable => "teams-unavailable",
            Self::ConfirmationRequired { .. } => "confirmation-required",
            Self::SubtaskPin { .. } => "subtask-pin",
            Self::NoHost => "no-host",
            Self::NothingOpen(_) => "nothing-open",
            Self::InvalidAcceptance(_) => "invalid-acceptance",
            Self::NotHeld(_) => "not-held",
            Self::TagNotFound(_) => "tag-not-found",
            Self::UnknownExtension(_) => "unknown-extension",
            Self::Extension { .. } => "extension-refused",
        }
    }
}

/// Refuses as malformed unless `holds`.
pub(crate) fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::Malformed(problem())) }
}
