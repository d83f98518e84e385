//! Which workflow a session writes to.
//!
//! The host lists its active workflows in `status.json` and describes each in a `snapshot.json`.
//! flowledger only reads those files. Without `status.json` there is one workflow, `default`.

mod error;
mod machine;
mod snapshot;
mod status;
mod territory;
mod tree;
mod watched;

use std::{
    fs,
    path::{Path, PathBuf},
};

use flowledger_ledger::{ids::WorkflowId, signal::Hint};
use foldhash::HashMap;
use serde::Serialize;

pub use self::{
    error::{EntryFault, SelectionError},
    snapshot::LeaseCoverage,
    watched::FILE_BYTES_MAX,
};
use self::{
    snapshot::Snapshot, status::Listing, territory::Territory, tree::Cwd, watched::Watched,
};

pub(crate) const STATUS_FILE: &str = "status.json";
const SNAPSHOT_FILE: &str = "snapshot.json";
const WORKFLOWS_DIR: &str = "workflows";

/// A workflow and its place.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Active {
    /// Its name.
    pub id: WorkflowId,
    /// Its directory, relative to the ledger's and normalised.
    pub dir: PathBuf,
}

impl Default for Active {
    /// The workflow that takes everything when there is no `status.json`.
    fn default() -> Self {
        let id = WorkflowId::default();
        Self { dir: [WORKFLOWS_DIR, id.as_str()].iter().collect(), id }
    }
}

impl Active {
    /// Whether each of its plans in progress is leased, by its snapshot under `root`.
    pub fn lease_coverage(&self, root: &Path) -> LeaseCoverage {
        let mut file = watch_snapshot(root.join(&self.dir));
        file.refresh();
        match file.get() {
            Ok(None) => LeaseCoverage::Covered,
            Ok(Some(Some(snapshot))) => snapshot.lease_coverage(),
            Ok(Some(None)) | Err(_) => LeaseCoverage::Unreadable,
        }
    }
}

/// The evidence that chose a workflow, strongest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rung {
    /// The session holds a lease on one of its plans, or works in a leased tree.
    Lease,
    /// The session works in its control tree.
    Cwd,
    /// It was picked for the session.
    Pick,
    /// It is the only active one.
    Unique,
    /// There is no `status.json`.
    Default,
}

/// A session's workflow, and why.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selected {
    /// The workflow.
    pub workflow: Active,
    /// What chose it.
    pub rung: Rung,
}

/// The host's workflow files under one directory, parsed again only when they change.
#[derive(Debug)]
pub struct Registry {
    root: PathBuf,
    status: Watched<Result<Listing, SelectionError>>,
    snapshots: HashMap<PathBuf, Watched<Option<Snapshot>>>,
    /// Surveyed once after each refresh, if a hint asks for them.
    territories: Option<Vec<Territory>>,
    /// Whether the last survey met a snapshot that exists but cannot be read.
    has_unreadable_snapshot: bool,
}

impl Registry {
    /// Reads the `status.json` under `root`, if there is one.
    pub fn new(root: PathBuf) -> Self {
        let status = Watched::new(root.join(STATUS_FILE), Listing::parse);
        let mut registry = Self {
            root,
            status,
            snapshots: HashMap::default(),
            territories: None,
            has_unreadable_snapshot: false,
        };
        registry.refresh();
        registry
    }

    /// Catches up with `status.json`, and says whether it changed. One `stat` if it did not.
    pub fn refresh(&mut self) -> bool {
        self.territories = None;
        let changed = self.status.refresh();
        if changed {
            self.snapshots.clear();
        }
        changed
    }

    /// The active workflows at the last refresh, in the host's order. `None`: there is no
    /// `status.json`.
    pub fn listing(&self) -> Result<Option<&[Active]>, SelectionError> {
        Ok(parsed(&self.status)?.map(Listing::active))
    }

    /// The workflow that a session with this hint writes to, among those of the last refresh.
    ///
    /// Snapshots are looked at only if the hint has a directory or a lease holder.
    pub fn select(&mut self, hint: &Hint) -> Result<Selected, SelectionError> {
        self.territories = None;
        self.select_in_batch(hint)
    }

    /// As [`Self::select`], for signals that were all given before the last refresh, and so can
    /// share one look at the snapshots.
    pub(crate) fn select_in_batch(&mut self, hint: &Hint) -> Result<Selected, SelectionError> {
        let Some(listing) = parsed(&self.status)? else {
            return Ok(Selected { workflow: Active::default(), rung: Rung::Default });
        };
        let cwd = hint.cwd.as_deref().and_then(Cwd::new);
        let holder = hint.lease_holder.as_deref();
        let mut claims = Vec::new();
        if cwd.is_some() || holder.is_some() {
            self.has_unreadable_snapshot &= self.territories.is_some();
            let survey = |workflow: &Active| {
                let file = self.snapshots.entry(workflow.dir.clone());
                let file = file.or_insert_with(|| watch_snapshot(self.root.join(&workflow.dir)));
                let territory = current(file).map(|it| Territory::new(workflow.clone(), it));
                self.has_unreadable_snapshot |= matches!(file.get(), Err(_) | Ok(Some(None)));
                territory
            };
            let territories = self
                .territories
                .get_or_insert_with(|| listing.active().iter().filter_map(survey).collect());
            claims.extend(territories.iter().filter_map(|it| it.claim(holder, cwd.as_ref())));
        }
        machine::choose(listing, &claims, hint.selected_workflow_id.as_ref())
    }

    pub(crate) fn has_unreadable_snapshot(&self) -> bool {
        self.has_unreadable_snapshot
    }

    /// The workflow to show to such a session. With none active, that is the one that finished
    /// last. Never write to it.
    pub fn select_for_reading(&mut self, hint: &Hint) -> Result<Active, SelectionError> {
        match self.select(hint) {
            Err(SelectionError::NoActive) => self.last_finished().ok_or(SelectionError::NoSnapshot),
            selected => Ok(selected?.workflow),
        }
    }

    fn last_finished(&self) -> Option<Active> {
        let folders = fs::read_dir(self.root.join(WORKFLOWS_DIR)).ok()?.flatten();
        let mut dated: Vec<_> = folders
            .filter_map(|folder| {
                let written = folder.path().join(SNAPSHOT_FILE).metadata().ok()?.modified().ok()?;
                Some((written, folder.file_name().into_string().ok()?))
            })
            .collect();
        dated.sort_unstable();
        dated.into_iter().rev().find_map(|(_, name)| {
            let dir: PathBuf = [WORKFLOWS_DIR, &name].iter().collect();
            let mut file = watch_snapshot(self.root.join(&dir));
            let snapshot = current(&mut file).filter(|snapshot| snapshot.finished)?;
            Some(Active { id: snapshot.id.clone().or_else(|| name.parse().ok())?, dir })
        })
    }
}

fn parsed(
    status: &Watched<Result<Listing, SelectionError>>,
) -> Result<Option<&Listing>, SelectionError> {
    let listing = status.get().map_err(|cause| SelectionError::Unreadable(cause.to_owned()))?;
    listing.map(|listing| listing.as_ref().map_err(Clone::clone)).transpose()
}

fn watch_snapshot(dir: PathBuf) -> Watched<Option<Snapshot>> {
    Watched::new(dir.join(SNAPSHOT_FILE), Snapshot::parse)
}

/// A snapshot that is missing or unreadable is no evidence.
fn current(file: &mut Watched<Option<Snapshot>>) -> Option<&Snapshot> {
    file.refresh();
    file.get().ok()??.as_ref()
}
