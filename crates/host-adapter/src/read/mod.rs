//! Queries, on a running ledger or on its files alone.

mod backup;
mod copy;
mod discovery;
mod flow_view;
mod outline;
mod reader;
mod totals;
mod tree;
mod verify;

pub(crate) use flowledger_ledger::storage::IMPORTS_DIR;
use flowledger_ledger::{
    ids::{SessionId, WorkflowId},
    read_model::{Child, Dispatch, Entry, Filter, Status},
    storage::{Place, Storage},
};

pub(crate) use self::discovery::{check_without_stored_tail, discover, store_missing_board_tail};
pub use self::{
    backup::back_up,
    copy::{Copied, CopyError, copy},
    outline::Tone,
    reader::{RawCommit, Reader},
    totals::{Sum, Totals},
    tree::{Node, NodeKind, Tree},
    verify::{repair, verify},
};
use crate::selection::Active;

/// Where the board keeps its journal. A build without the board still copies and checks that.
pub(crate) const BOARD_DIR: &str = "board";

/// A workflow, and where it is stored.
#[derive(Debug, Clone)]
pub(crate) struct Home {
    pub(crate) active: Active,
    pub(crate) place: Place,
}

impl Home {
    pub(crate) fn new(storage: &Storage, active: Active) -> Self {
        Self { place: storage.place(&active.dir), active }
    }
}

/// The entries of several workflows as one list, oldest first.
pub(crate) fn merge_dispatches(
    workflows: impl IntoIterator<Item = (WorkflowId, Vec<Entry>)>,
    filter: &Filter,
) -> Vec<Dispatch> {
    let mut all = Vec::new();
    for (workflow, mut entries) in workflows {
        entries.iter_mut().for_each(|entry| entry.dispatch.workflow = workflow.clone());
        if all.is_empty() { all = entries } else { all.append(&mut entries) }
    }
    filter.arrange(&mut all);
    all.into_iter().map(|entry| entry.dispatch).collect()
}

/// A session, its descendants, and what they dispatched.
#[derive(Debug, Default)]
pub(crate) struct Subtree {
    pub(crate) sessions: Vec<SessionId>,
    pub(crate) dispatches: Vec<Dispatch>,
    pub(crate) children: Vec<Child>,
}

impl Subtree {
    pub(crate) fn running(&self) -> impl Iterator<Item = &Dispatch> {
        self.dispatches.iter().filter(|dispatch| dispatch.status == Status::Running)
    }
}
