//! The journal of what belongs to no workflow: where each session has written, its pick, its floor,
//! and the endings that wait between workflows.

use std::{collections::BTreeSet, path::PathBuf};

use flowledger_ledger::{
    error::StoreError,
    event::Notice,
    history::{History, Table},
    ids::{DispatchId, SessionId, WorkflowId},
    read_model::keys,
    signal::Hint,
    store::{Projection, Stamp},
};
use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::selection::Active;

const BINDINGS: Table<Binding> = Table::new(1);
/// Past this many parked endings the oldest is forgotten, and its job stays lost.
const PARKED_MAX: usize = 256;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub(crate) enum RouteEvent {
    /// A workflow was first written to. It stays readable after the host delists it.
    WorkflowOpened {
        id: WorkflowId,
        dir: PathBuf,
    },
    Session {
        session: SessionId,
        change: Change,
    },
    EndingParked(Box<Parked>),
    /// The ending that was parked for this dispatch has gone to it, or to a rival.
    EndingUnparked {
        heir: DispatchId,
    },
    #[serde(other)]
    Unknown,
}

/// The ending of a job, which is a lost dispatch's unless a call in flight turns out to have been
/// given the same job id.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Parked {
    pub(super) session: SessionId,
    #[serde(with = "flowledger_ledger::codec::as_json")]
    pub(super) notice: Notice,
    pub(super) heir: Placed,
    pub(super) rivals: Vec<Placed>,
}

/// A dispatch, with the directory of its workflow.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Placed {
    pub(super) dir: PathBuf,
    pub(super) dispatch: DispatchId,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Change {
    /// It has written to the workflow in this directory.
    Joined(PathBuf),
    /// A dispatch in this workflow started it.
    Born(PathBuf),
    /// This stands in for the hints that later signals lack.
    Hinted(Hint),
    /// Runs before this seq were skipped, and are never recorded.
    FloorRaised(u64),
    /// Its signals are being refused, for this reason.
    Skipped(SmolStr),
}

/// What is known of one session.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Binding {
    /// Oldest first.
    pub(super) homes: Vec<PathBuf>,
    pub(super) born_in: Option<PathBuf>,
    pub(super) hint: Hint,
    pub(super) floor: u64,
    skipped_for: Option<SmolStr>,
}

impl Binding {
    /// Returns whether anything changed.
    pub(super) fn evolve(&mut self, change: &Change) -> bool {
        match change {
            Change::Joined(dir) if !self.homes.contains(dir) => self.homes.push(dir.clone()),
            Change::Born(dir) if self.born_in.is_none() => self.born_in = Some(dir.clone()),
            Change::Hinted(hint) if self.hint != *hint => self.hint = hint.clone(),
            Change::FloorRaised(floor) if self.floor < *floor => self.floor = *floor,
            Change::Skipped(reason) if self.skipped_for.as_ref() != Some(reason) => {
                self.skipped_for = Some(reason.clone());
            }
            _ => return false,
        }
        true
    }

    /// `given`, with its blanks filled from earlier hints. A pick does not follow the session to
    /// another working directory.
    pub(super) fn complete(&self, given: Option<&Hint>) -> Hint {
        let (Some(given), known) = (given.map(Hint::limit_fields), self.hint.clone()) else {
            return self.hint.clone();
        };
        let has_moved = given.cwd.is_some() && known.cwd.is_some() && given.cwd != known.cwd;
        Hint {
            cwd: given.cwd.or(known.cwd),
            lease_holder: given.lease_holder.or(known.lease_holder),
            selected_workflow_id: given
                .selected_workflow_id
                .or(known.selected_workflow_id.filter(|_| !has_moved)),
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Routes {
    workflows: Vec<(WorkflowId, PathBuf)>,
    /// The directories that some session has written to.
    joined: BTreeSet<PathBuf>,
    /// Oldest first, and one for each heir.
    pub(super) parked: Vec<Parked>,
}

impl Routes {
    pub(crate) fn workflows(&self) -> impl Iterator<Item = Active> {
        self.workflows.iter().cloned().map(|(id, dir)| Active { id, dir })
    }

    pub(crate) fn joined_dirs(&self) -> impl Iterator<Item = PathBuf> {
        self.joined.iter().cloned()
    }

    /// The directories of the workflows that none of `sessions` can have written to.
    pub(crate) fn unvisited_by(
        &self,
        history: &History,
        sessions: &[SessionId],
    ) -> Result<HashSet<PathBuf>, StoreError> {
        let mut dirs: HashSet<_> = self.workflows.iter().map(|(_, dir)| dir.clone()).collect();
        // No routes are kept while it is the only workflow.
        dirs.remove(&Active::default().dir);
        for session in sessions {
            let homes = Self::binding(history, session)?.unwrap_or_default().homes;
            homes.iter().for_each(|dir| _ = dirs.remove(dir));
        }
        Ok(dirs)
    }

    pub(super) fn binding(
        history: &History,
        session: &SessionId,
    ) -> Result<Option<Binding>, StoreError> {
        history.get(&BINDINGS, keys::session(session))
    }
}

impl Projection for Routes {
    type Event = RouteEvent;
    const LAYOUT: u32 = 3;

    fn apply(
        &mut self,
        _: Stamp,
        event: &RouteEvent,
        history: &mut History,
    ) -> Result<(), StoreError> {
        match event {
            RouteEvent::WorkflowOpened { id, dir } => {
                // Two hosts of a fleet can both see a workflow first.
                if self.workflows.iter().all(|(_, known)| known.as_os_str() != dir.as_os_str()) {
                    self.workflows.push((id.clone(), dir.clone()));
                }
            }
            RouteEvent::Session { session, change } => {
                if let Change::Joined(dir) = change
                    && !self.joined.contains(dir)
                {
                    self.joined.insert(dir.clone());
                }
                let mut binding = Self::binding(history, session)?.unwrap_or_default();
                binding.evolve(change);
                history.put(&BINDINGS, keys::session(session), &binding)?;
            }
            RouteEvent::EndingParked(parked) => {
                if self.parked.iter().all(|known| known.heir.dispatch != parked.heir.dispatch) {
                    self.parked.push((**parked).clone());
                    self.parked.drain(..self.parked.len().saturating_sub(PARKED_MAX));
                }
            }
            RouteEvent::EndingUnparked { heir } => {
                self.parked.retain(|parked| parked.heir.dispatch != *heir)
            }
            RouteEvent::Unknown => {}
        }
        Ok(())
    }
}
