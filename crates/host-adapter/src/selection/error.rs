use std::sync::Arc;

use flowledger_ledger::ids::{IdError, WorkflowId};

const IDS_SHOWN_MAX: usize = 8;

/// Why no workflow was selected.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SelectionError {
    /// `status.json` cannot be read, is too large or is no JSON.
    #[error("status.json cannot be read: {0}")]
    Unreadable(String),
    /// `status.json` is of another version.
    #[error("status.json must be an object with \"version\": 2")]
    MigrationRequired,
    /// `workflows` is missing or no array.
    #[error("status.json must have an array \"workflows\"")]
    NotAList,
    /// The list is empty.
    #[error("status.json lists no active workflow")]
    NoActive,
    /// One entry is invalid, which fails the whole list.
    #[error("status.json: workflows[{index}]{}: {fault}", aside(id.as_ref()))]
    InvalidEntry {
        /// Its place in the list, from 0.
        index: usize,
        /// Its id, if that much is valid.
        id: Option<WorkflowId>,
        /// The rule that it breaks.
        fault: EntryFault,
    },
    /// Two entries have one id.
    #[error("status.json: workflows[{index}] repeats the id {:?} of workflows[{first}]", id.as_str())]
    RepeatedId {
        /// The later entry's place in the list, from 0.
        index: usize,
        /// The earlier one's.
        first: usize,
        /// The id.
        id: WorkflowId,
    },
    /// Nothing ties the session to exactly one of several workflows.
    #[error(
        "several workflows are active ({}) and the session is bound to none; pick one for it",
        some_of(active)
    )]
    UnboundMultiActive {
        /// All of them, in the host's order.
        active: Arc<[WorkflowId]>,
    },
    /// There is nothing to read: no workflow is active and none has finished.
    #[error("status.json lists no active workflow, and no snapshot.json shows a finished one")]
    NoSnapshot,
}

impl SelectionError {
    /// A stable name for the kind of error, such as `workflow.selection.invalid-entry`.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Unreadable(_) => "status.unreadable",
            Self::MigrationRequired => "status.migration-required",
            Self::NotAList | Self::RepeatedId { .. } => "workflow.selection.invalid-registry",
            Self::NoActive => "workflow.selection.no-active",
            Self::InvalidEntry { .. } => "workflow.selection.invalid-entry",
            Self::UnboundMultiActive { .. } => "workflow.selection.unbound-multi-active",
            Self::NoSnapshot => "workflow.selection.no-snapshot",
        }
    }
}

/// The rule that an entry of `status.json` breaks.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EntryFault {
    /// It is no object.
    #[error("an entry must be an object")]
    NotAnObject,
    /// This field is missing, blank or no string.
    #[error("\"{0}\" must be a non-blank string")]
    Blank(&'static str),
    /// Its id is out of bounds.
    #[error(transparent)]
    Id(#[from] IdError),
    /// Its type is unknown.
    #[error("\"type\" must be \"plan\" or \"iteration\"")]
    UnknownType,
    /// Its directory could lie outside the ledger's.
    #[error("\"dir\" must be a relative path with no \"..\" segment")]
    DirEscapes,
    /// No file system can hold its directory.
    #[error("\"dir\" must have no control character and at most {0} bytes")]
    DirUnusable(usize),
    /// Its directory is, or lies in, this place of the ledger's own.
    #[error("\"dir\" must not use {0:?}, which is reserved for the ledger's own files")]
    DirReserved(&'static str),
    /// This workflow has the same directory.
    #[error("\"dir\" repeats that of workflow {:?}; each needs its own", .0.as_str())]
    DirRepeated(WorkflowId),
    /// Its directory lies in the journal files of this workflow.
    #[error("\"dir\" is nested in the journal files of workflow {:?}", .0.as_str())]
    DirNested(WorkflowId),
}

fn aside(id: Option<&WorkflowId>) -> String {
    id.map_or_default(|id| format!(" ({:?})", id.as_str()))
}

fn some_of(ids: &[WorkflowId]) -> String {
    let shown: Vec<_> =
        ids.iter().take(IDS_SHOWN_MAX).map(|id| format!("{:?}", id.as_str())).collect();
    match ids.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
