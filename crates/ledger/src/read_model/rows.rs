//! The newest rows of `agent-flow.jsonl`, and the events that make them.

use std::collections::VecDeque;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smol_str::SmolStr;

use super::{Dispatch, FlowRow, Identity, RowKind};
use crate::{
    event::{Ending, Event, Evidence, Mode, WorkflowVerdict},
    ids::SessionId,
    signal::RunEvent,
    time::Timestamp,
};

/// How many rows are kept. Older ones are in the journal only.
pub const ROWS_MAX: usize = 1000;

/// The newest rows. They are encoded only when read, since under load most never are.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Rows {
    newest: VecDeque<Line>,
    total: u64,
}

#[derive(Debug, Clone)]
#[expect(clippy::large_enum_variant, reason = "nearly all are typed, and a box would cost each")]
enum Line {
    Typed(FlowRow),
    Encoded(String),
}

impl From<&SessionId> for Identity {
    fn from(caller: &SessionId) -> Self {
        let is_blank = caller.as_str().trim().is_empty();
        Self { agent: (!is_blank).then(|| caller.clone().into()), ..Self::default() }
    }
}

impl From<&Dispatch> for Identity {
    fn from(dispatch: &Dispatch) -> Self {
        Self {
            dispatch_id: Some(dispatch.id),
            role: Some(dispatch.role.clone()),
            plan_id: dispatch.plan_id.clone(),
            task_id: dispatch.task_id.clone(),
            ..Self::from(&dispatch.session)
        }
    }
}

impl From<WorkflowVerdict> for RowKind {
    fn from(judged: WorkflowVerdict) -> Self {
        let WorkflowVerdict { agent, tool, workflow, objective, mode, verdict, code } = judged;
        let identity = Identity::from(&agent);
        Self::WorkflowVerdict { identity, tool, workflow, objective, mode, verdict, code }
    }
}

fn task_ref(dispatch: &Dispatch) -> Option<SmolStr> {
    let job = dispatch.job_id.as_ref().filter(|_| dispatch.mode == Mode::Background)?;
    (!job.is_digest()).then(|| job.clone().into())
}

impl Rows {
    /// How many rows there have ever been.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// The newest `count` rows as lines of JSON, oldest first.
    pub fn lines(&self, count: usize) -> Vec<String> {
        self.newest.iter().skip(self.newest.len().saturating_sub(count)).map(Line::encode).collect()
    }

    pub(super) fn add_start(&mut self, at: Timestamp, dispatch: &Dispatch, hard: bool) {
        let task_category = dispatch.task_category.clone();
        let identity = Identity { task_category, ..dispatch.into() };
        self.add(at, RowKind::Dispatch { identity, verdict: dispatch.verdict, hard });
    }

    pub(super) fn add_settle(&mut self, at: Timestamp, dispatch: &Dispatch, ending: Ending) {
        let settle = RowKind::Settle {
            identity: dispatch.into(),
            // The format has no word of its own for a stopped child.
            outcome: if ending == Ending::Cancelled { Ending::Denied } else { ending },
            duration_ms: dispatch
                .duration_ms
                .filter(|_| dispatch.ended_by != Some(Evidence::Answer))
                .map(Into::into),
            child_id: dispatch.child_id.clone(),
            task_ref: task_ref(dispatch),
        };
        self.add(at, settle);
    }

    pub(super) fn add_link(&mut self, at: Timestamp, dispatch: &Dispatch) {
        if let Some((child_id, label)) = dispatch.child_id.clone().zip(dispatch.label.clone()) {
            let task_ref = task_ref(dispatch);
            self.add(
                at,
                RowKind::SubagentLink { identity: dispatch.into(), child_id, label, task_ref },
            );
        }
    }

    pub(super) fn add_for_session(&mut self, now: Timestamp, event: &Event) {
        match event {
            Event::Gated(verdict) => self.add(now, (**verdict).clone().into()),
            Event::Inherited { line } => self.push(Line::Encoded(line.clone())),
            Event::Run { session, run, at, step, .. } => {
                let run_id = run.clone();
                let kind = match (**step).clone() {
                    RunEvent::Started { name } => {
                        RowKind::WorkflowRun { run_id, name, identity: session.into() }
                    }
                    RunEvent::MemberStarted { member, label, phase, child } => {
                        RowKind::WorkflowAgent {
                            run_id,
                            seq: member,
                            label,
                            phase,
                            child_id: child,
                        }
                    }
                    RunEvent::MemberEnded { .. } => return,
                    RunEvent::Ended { reason } => {
                        RowKind::WorkflowRunEnd { run_id, stop_reason: reason }
                    }
                };
                self.add(at.unwrap_or(now), kind);
            }
            _ => {}
        }
    }

    fn add(&mut self, ts: Timestamp, kind: RowKind) {
        self.push(Line::Typed(FlowRow { ts, kind }));
    }

    fn push(&mut self, line: Line) {
        if self.newest.len() >= ROWS_MAX {
            self.newest.pop_front();
        }
        self.newest.push_back(line);
        self.total += 1;
    }
}

impl Line {
    fn encode(&self) -> String {
        match self {
            Self::Typed(row) => row.to_line(),
            Self::Encoded(line) => line.clone(),
        }
    }
}

impl Serialize for Line {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&self.encode())
    }
}

impl<'de> Deserialize<'de> for Line {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from).map(Self::Encoded)
    }
}
