//! The gate's policy, and what it remembers of approvals.

use std::collections::{BTreeMap, BTreeSet};

use flowledger_ledger::{
    event::{GateMode, GateVerdict},
    ids::SessionId,
    text::{NAME_CHARS_MAX, clean_text},
};
use smol_str::SmolStr;

use super::Objection;
use crate::selection::LeaseCoverage;

/// Past this many, all are forgotten, so that a person is asked again.
const APPROVALS_MAX: usize = 16_384;

/// How the workflow gate judges. The default warns, and knows no name.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct WorkflowGate {
    pub(super) mode: GateMode,
    names: BTreeSet<String>,
}

/// What a call wants to run.
pub(super) enum Subject {
    /// A script, by its whole name.
    Workflow(String),
    Ralph {
        objective: SmolStr,
    },
}

/// Where a person's approval of one name stands, in one session.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Approval {
    /// A run that begins at this seq of the session's log or later shows that it was given.
    Asked {
        from_seq: u64,
    },
    Allowed,
    Denied,
}

/// A name as the gate compares it: without control characters, and never cut.
pub(super) fn whole_name(raw: &str) -> String {
    clean_text(raw, usize::MAX).into_owned()
}

impl WorkflowGate {
    /// A gate that knows no name.
    pub fn new(mode: GateMode) -> Self {
        Self { mode, names: BTreeSet::new() }
    }

    /// Adds names of workflow scripts that may run.
    pub fn allow(mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.names.extend(names.into_iter().map(|name| whole_name(name.as_ref())));
        self
    }

    pub(super) fn judge(
        &self,
        subject: &Subject,
        coverage: LeaseCoverage,
        approval: Option<Approval>,
    ) -> (GateVerdict, Option<Objection>) {
        let objection = match subject {
            _ if coverage == LeaseCoverage::Uncovered => Objection::LeaseUncovered,
            Subject::Workflow(name) if !self.names.contains(name) => Objection::NameUnknown,
            Subject::Workflow(_) | Subject::Ralph { .. } => return (GateVerdict::Ok, None),
        };
        let verdict = match (self.mode, objection, approval) {
            (GateMode::Hard, ..) => GateVerdict::Denied,
            (GateMode::Ask, Objection::NameUnknown, Some(Approval::Allowed)) => GateVerdict::Ok,
            (GateMode::Ask, Objection::NameUnknown, Some(Approval::Denied)) => GateVerdict::Denied,
            (GateMode::Ask, Objection::NameUnknown, _) => GateVerdict::Ask,
            _ => GateVerdict::Advisory,
        };
        (verdict, (verdict != GateVerdict::Ok).then_some(objection))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Approvals(BTreeMap<(SessionId, SmolStr), Approval>);

impl Approvals {
    pub(super) fn get(&self, session: &SessionId, name: &str) -> Option<Approval> {
        self.0.get(&key(session, name)?).copied()
    }

    pub(super) fn set(&mut self, session: &SessionId, name: &str, approval: Approval) {
        if self.0.len() >= APPROVALS_MAX {
            self.0.clear();
        }
        self.0.extend(key(session, name).map(|key| (key, approval)));
    }

    /// A run of a name that was asked about shows that the person allowed it.
    pub(super) fn run_began(&mut self, session: &SessionId, name: &str, seq: Option<u64>) {
        if let Some(Approval::Asked { from_seq }) = self.get(session, name)
            && seq.is_none_or(|seq| seq >= from_seq)
        {
            self.set(session, name, Approval::Allowed);
        }
    }
}

/// A run reports a long name cut, so it could stand for another. Such a name is always asked about.
fn key(session: &SessionId, name: &str) -> Option<(SessionId, SmolStr)> {
    (name.chars().count() < NAME_CHARS_MAX).then(|| (session.clone(), name.into()))
}
