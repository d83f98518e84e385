//! `snapshot.json`: the host's description of one workflow. A bad field costs only itself.

use std::path::PathBuf;

use flowledger_ledger::{ids::WorkflowId, input::parse_json, signal::Optional};
use serde::{Deserialize, Deserializer};

use super::status::non_blank;

/// Whether the work in progress in a workflow is leased.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LeaseCoverage {
    /// Every plan in progress has a valid lease, or the host keeps no snapshot.
    Covered,
    /// A plan in progress has none.
    Uncovered,
    /// The snapshot cannot be read.
    Unreadable,
}

#[derive(Debug)]
pub(super) struct Snapshot {
    pub(super) id: Option<WorkflowId>,
    pub(super) finished: bool,
    pub(super) control_tree: Option<PathBuf>,
    /// The valid ones.
    pub(super) leases: Vec<Lease>,
    has_unleased_work: bool,
}

#[derive(Debug)]
pub(super) struct Lease {
    pub(super) holder: String,
    pub(super) tree: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SnapshotFile {
    id: Optional<WorkflowId>,
    status: Optional<String>,
    control_worktree_path: Optional<PathBuf>,
    plans: Optional<Vec<Optional<Plan>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Plan {
    status: Optional<String>,
    execution_lease: Optional<StatedLease>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StatedLease {
    holder: Optional<String>,
    working_branch: Optional<String>,
    worktree_path: Optional<PathBuf>,
    claimed_at: Optional<String>,
    #[serde(rename = "session_label", deserialize_with = "is_no_string")]
    has_bad_label: bool,
}

fn is_no_string<'de, D: Deserializer<'de>>(from: D) -> Result<bool, D::Error> {
    Ok(Optional::<String>::deserialize(from)?.get().is_none())
}

impl Snapshot {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let file: SnapshotFile = parse_json(text).ok()?;
        let mut snapshot = Self {
            id: file.id.into_option(),
            finished: matches!(non_blank(&file.status), Some("completed" | "failed" | "stopped")),
            control_tree: file.control_worktree_path.into_option(),
            leases: Vec::new(),
            has_unleased_work: false,
        };
        for plan in file.plans.get().into_iter().flatten().filter_map(Optional::get) {
            match plan.execution_lease.get().and_then(StatedLease::check) {
                Some(lease) => snapshot.leases.push(lease),
                None => snapshot.has_unleased_work |= non_blank(&plan.status) == Some("InProgress"),
            }
        }
        Some(snapshot)
    }

    pub(super) fn lease_coverage(&self) -> LeaseCoverage {
        if self.has_unleased_work { LeaseCoverage::Uncovered } else { LeaseCoverage::Covered }
    }
}

impl StatedLease {
    fn check(&self) -> Option<Lease> {
        non_blank(&self.working_branch).filter(|_| !self.has_bad_label)?;
        self.claimed_at.get().filter(|text| is_date_or_utc_time(text))?;
        let tree = self.worktree_path.get().filter(|tree| tree.is_absolute())?.clone();
        Some(Lease { holder: non_blank(&self.holder)?.to_owned(), tree })
    }
}

/// jiff reads more forms than RFC 3339 has, so the punctuation is checked as well.
fn is_date_or_utc_time(text: &str) -> bool {
    match text.as_bytes() {
        [_, _, _, _, b'-', _, _, b'-', _, _] => text.parse::<jiff::civil::Date>().is_ok(),
        [_, _, _, _, b'-', _, _, b'-', _, _, b'T', _, _, b':', _, _, b':', .., b'Z'] => {
            text.parse::<jiff::Timestamp>().is_ok()
        }
        _ => false,
    }
}
