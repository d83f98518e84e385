//! A row of `agent-flow.jsonl`, in the format that readers of that file already know.
//!
//! Another program may have written the file. There a bad required field costs the row, and a bad
//! optional one only itself.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Number;
use smol_str::SmolStr;

use crate::{
    event::{Ending, GateMode, GateVerdict, GatedTool, Verdict},
    ids::{DispatchId, RunId, SessionId, checked_id},
    input::parse_json,
    signal::{Optional, StopReason},
    text::{LABEL_CHARS_MAX, NAME_CHARS_MAX, Role, clean_text},
    time::Timestamp,
};

/// One valid line. It serializes as a view shows it, with the keys of an [`Identity`] always there.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct FlowRow {
    /// When it happened.
    pub ts: Timestamp,
    /// What happened.
    pub kind: RowKind,
}

/// What a row says.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum RowKind {
    /// A session called a dispatch tool.
    Dispatch {
        /// The dispatch.
        #[serde(flatten)]
        identity: Identity,
        /// What the host's dispatch gate made of it.
        verdict: Verdict,
        /// Whether violations veto the call.
        hard: bool,
    },
    /// A dispatch ended.
    Settle {
        /// The dispatch. It has a role exactly if the row is paired with its start.
        #[serde(flatten)]
        identity: Identity,
        /// Never cancelled, which the format calls denied.
        outcome: Ending,
        /// How long it ran.
        #[serde(default, deserialize_with = "spare", skip_serializing_if = "Option::is_none")]
        duration_ms: Option<Number>,
        /// Its child.
        #[serde(default, deserialize_with = "spare", skip_serializing_if = "Option::is_none")]
        child_id: Option<SessionId>,
        /// Its job.
        #[serde(default, deserialize_with = "spare", skip_serializing_if = "Option::is_none")]
        task_ref: Option<SmolStr>,
    },
    /// The catalog join found a dispatch's child.
    SubagentLink {
        /// The dispatch.
        #[serde(flatten)]
        identity: Identity,
        /// The child.
        child_id: SessionId,
        /// The call's description.
        label: SmolStr,
        /// The dispatch's job.
        #[serde(default, deserialize_with = "spare", skip_serializing_if = "Option::is_none")]
        task_ref: Option<SmolStr>,
    },
    /// The workflow gate judged a call.
    WorkflowVerdict {
        /// The caller.
        #[serde(flatten)]
        identity: Identity,
        /// What it called.
        tool: GatedTool,
        /// The script's name, for `workflow`.
        #[serde(default, deserialize_with = "spare", skip_serializing_if = "Option::is_none")]
        workflow: Option<SmolStr>,
        /// The loop's objective, for `ralph`.
        #[serde(default, deserialize_with = "spare", skip_serializing_if = "Option::is_none")]
        objective: Option<SmolStr>,
        /// How strict the gate was.
        mode: GateMode,
        /// What it decided.
        verdict: GateVerdict,
        /// Why that was not `ok`.
        #[serde(default, deserialize_with = "spare", skip_serializing_if = "Option::is_none")]
        code: Option<SmolStr>,
    },
    /// A run of the `workflow` tool began.
    WorkflowRun {
        /// The run.
        run_id: RunId,
        /// The script's name.
        name: SmolStr,
        /// The caller.
        #[serde(flatten)]
        identity: Identity,
    },
    /// A run started a member.
    WorkflowAgent {
        /// The run.
        run_id: RunId,
        /// Counts the run's members from 1.
        seq: u32,
        /// What the member is to do.
        label: SmolStr,
        /// The phase of the script that started it.
        #[serde(default, deserialize_with = "spare", skip_serializing_if = "Option::is_none")]
        phase: Option<SmolStr>,
        /// The member's session.
        child_id: SessionId,
    },
    /// A run ended.
    WorkflowRunEnd {
        /// The run.
        run_id: RunId,
        /// Why.
        stop_reason: StopReason,
    },
}

/// Whom and what a row is about, as far as it says.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Identity {
    /// The dispatch. The plugin's own rows have none.
    #[serde(deserialize_with = "spare", skip_serializing_if = "Option::is_none")]
    pub dispatch_id: Option<DispatchId>,
    /// The calling session.
    #[serde(deserialize_with = "spare", skip_serializing_if = "Option::is_none")]
    pub agent: Option<SmolStr>,
    /// The role that the call asked for, which may be empty.
    #[serde(deserialize_with = "spare", skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    /// The plan that the Assignment header names.
    #[serde(deserialize_with = "spare", skip_serializing_if = "Option::is_none")]
    pub plan_id: Option<SmolStr>,
    /// The task that the prompt names.
    #[serde(deserialize_with = "spare", skip_serializing_if = "Option::is_none")]
    pub task_id: Option<SmolStr>,
    /// The category that the Assignment header names.
    #[serde(deserialize_with = "spare", skip_serializing_if = "Option::is_none")]
    pub task_category: Option<SmolStr>,
}

fn spare<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    Optional::deserialize(from).map(Optional::into_option)
}

/// A row as the file has it.
#[derive(Serialize, Deserialize)]
struct Stored<K> {
    v: Number,
    ts: Timestamp,
    #[serde(flatten)]
    kind: K,
}

impl FlowRow {
    /// `None` unless the line is a version 1 row with all that its kind requires.
    pub fn parse(line: &str) -> Option<Self> {
        let Stored { v, ts, mut kind } = parse_json::<Stored<RowKind>>(line).ok()?;
        (v.as_f64() == Some(1.0) && kind.bound()).then_some(Self { ts, kind })
    }

    pub(super) fn to_line(&self) -> String {
        let stored = Stored { v: 1.into(), ts: self.ts, kind: &self.kind };
        serde_json::to_string(&stored).expect("a row has only string keys")
    }

    /// Whom and what it is about.
    pub fn identity(&self) -> Identity {
        self.kind.clone().take_identity()
    }

    /// Empty when unknown.
    pub fn role(&self) -> Role {
        self.identity().role.unwrap_or_default()
    }
}

impl Serialize for FlowRow {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Shown {
            ts: Timestamp,
            #[serde(flatten)]
            kind: RowKind,
            #[serde(skip_serializing_if = "std::ops::Not::not")]
            paired: bool,
            agent: Option<SmolStr>,
            role: Role,
            plan_id: Option<SmolStr>,
            task_id: Option<SmolStr>,
            task_category: Option<SmolStr>,
            #[serde(skip_serializing_if = "Option::is_none")]
            dispatch_id: Option<DispatchId>,
        }
        let (ts, mut kind) = (self.ts, self.kind.clone());
        let Identity { dispatch_id, agent, role, plan_id, task_id, task_category } =
            kind.take_identity();
        let paired = role.is_some() && matches!(kind, RowKind::Settle { .. });
        let role = role.unwrap_or_default();
        Shown { ts, kind, paired, agent, role, plan_id, task_id, task_category, dispatch_id }
            .serialize(to)
    }
}

impl RowKind {
    fn take_identity(&mut self) -> Identity {
        match self {
            Self::Dispatch { identity, .. }
            | Self::Settle { identity, .. }
            | Self::SubagentLink { identity, .. }
            | Self::WorkflowVerdict { identity, .. }
            | Self::WorkflowRun { identity, .. } => std::mem::take(identity),
            Self::WorkflowAgent { .. } | Self::WorkflowRunEnd { .. } => Identity::default(),
        }
    }

    /// Holds its texts to their limits, and says whether it then has all that it requires.
    fn bound(&mut self) -> bool {
        let has_text = |text: &mut SmolStr, chars_max| {
            *text = clean_text(text, chars_max).into();
            !text.is_empty()
        };
        let bound = |text: &mut Option<_>, chars_max| {
            text.as_mut().is_some_and(|text| has_text(text, chars_max))
        };
        if let Self::Settle { task_ref, .. } | Self::SubagentLink { task_ref, .. } = self {
            task_ref.take_if(|job| checked_id(job, "job id").is_err());
        }
        match self {
            Self::Dispatch { identity, .. } => identity.role.is_some(),
            Self::Settle { outcome, .. } => *outcome != Ending::Cancelled,
            Self::SubagentLink { identity, label, .. } => {
                identity.role.is_some() && has_text(label, LABEL_CHARS_MAX)
            }
            Self::WorkflowVerdict { tool, workflow, objective, .. } => {
                if !bound(workflow, NAME_CHARS_MAX) {
                    *workflow = None;
                }
                bound(objective, NAME_CHARS_MAX);
                if *tool == GatedTool::Workflow { workflow } else { objective }.is_some()
            }
            Self::WorkflowRun { name, .. } => has_text(name, NAME_CHARS_MAX),
            Self::WorkflowAgent { seq, label, phase, .. } => {
                bound(phase, LABEL_CHARS_MAX);
                i32::try_from(*seq).is_ok_and(|seq| seq >= 1) && has_text(label, LABEL_CHARS_MAX)
            }
            Self::WorkflowRunEnd { .. } => true,
        }
    }
}
