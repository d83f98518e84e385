//! One run of one card.

use flowledger_ledger::{
    ids::{SessionId, WorkflowId},
    time::Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::{ExecutionId, Permission, RunGroupId, acceptance::Verification, task::is_default};

/// One run of one card.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Execution {
    /// The execution's name.
    pub id: ExecutionId,
    /// When it was opened.
    pub started_at: Timestamp,
    /// The session that does the work, once there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_id: Option<SessionId>,
    /// When it was settled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Timestamp>,
    /// How it ended, its subtasks included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Verdict>,
    /// Why it did not succeed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Who asked for it, in their own words. Absent for a scheduled run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initiated_by: Option<String>,
    /// The due instant of the schedule that started it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub due_at: Option<Timestamp>,
    /// From the card's freeze at the start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frozen_at: Option<Timestamp>,
    /// From the card's freeze at the start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frozen_by: Option<String>,
    /// Shared by the executions that one start opened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_group_id: Option<RunGroupId>,
    /// Its place in a team run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team_role: Option<TeamRole>,
    /// How its own session ended, subtasks aside.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_result: Option<Verdict>,
    /// Why its own session did not succeed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_error: Option<String>,
    /// Whether this teammate never reported, and took its Lead's verdict.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inherited: bool,
    /// Where and as what it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub targets: Option<Targets>,
    /// The workflow that holds its session's dispatches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workflow: Option<WorkflowId>,
    /// The last launch step that was begun. Absent once the launch is complete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch: Option<LaunchStep>,
    /// When the prompt was sent. Earlier turns of the session are not this execution's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompted_at: Option<Timestamp>,
    /// When it fails, unless its session has ended by then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline_at: Option<Timestamp>,
    /// When its last turn completed. That counts once the session's dispatches have ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn_completed_at: Option<Timestamp>,
    /// Children of its session whose ending was never seen.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lost_children: Vec<String>,
    /// What went wrong without ending it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Its acceptance record. A teammate has none, since its Lead answers for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verification: Option<Box<Verification>>,
}

impl Execution {
    pub(crate) fn opened(id: ExecutionId, started_at: Timestamp) -> Self {
        Self {
            id,
            started_at,
            session_id: None,
            ended_at: None,
            result: None,
            error: None,
            initiated_by: None,
            due_at: None,
            frozen_at: None,
            frozen_by: None,
            run_group_id: None,
            team_role: None,
            own_result: None,
            own_error: None,
            inherited: false,
            targets: None,
            workflow: None,
            launch: None,
            prompted_at: None,
            deadline_at: None,
            turn_completed_at: None,
            lost_children: Vec::new(),
            warnings: Vec::new(),
            verification: None,
        }
    }

    /// Whether it has not been settled.
    pub fn is_open(&self) -> bool {
        self.ended_at.is_none()
    }

    /// Whether its own outcome is still to come. An open execution may only await subtasks.
    pub fn is_working(&self) -> bool {
        self.is_open() && self.own_result.is_none()
    }

    /// Whether its last turn has completed, and only its session's dispatches may hold it up.
    pub fn is_draining(&self) -> bool {
        self.is_working() && self.turn_completed_at.is_some() && self.launch.is_none()
    }

    /// Whether it runs inside its Lead's team.
    pub fn is_teammate(&self) -> bool {
        self.team_role == Some(TeamRole::Teammate)
    }

    /// The instant from which its session's events are its own.
    pub fn window_start(&self) -> Timestamp {
        self.prompted_at.unwrap_or(self.started_at)
    }

    /// Whether something that its session did at `instant` is this execution's doing.
    pub fn spans(&self, instant: Timestamp) -> bool {
        self.window_start() <= instant && self.ended_at.is_none_or(|end| instant <= end)
    }

    pub(crate) fn own_outcome(&self) -> Option<Outcome> {
        Some(Outcome { result: self.own_result?, error: self.own_error.clone() })
    }

    pub(crate) fn outcome(&self) -> Option<Outcome> {
        let result = self.result.unwrap_or(Verdict::Cancelled);
        self.ended_at.map(|_| Outcome { result, error: self.error.clone() })
    }

    pub(crate) fn settle(&mut self, outcome: Outcome, at: Timestamp) {
        self.verification.iter_mut().for_each(|cycle| cycle.wind_up(at));
        self.ended_at = Some(at);
        self.result = Some(outcome.result);
        self.error = outcome.error;
    }
}

/// How an execution ended. When outcomes are folded, the greatest wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// The work was done.
    Succeeded,
    /// The work was stopped, or never began.
    Cancelled,
    /// The work went wrong.
    Failed,
}

/// Longer reasons are cut.
pub const ERROR_CHARS_MAX: usize = 4000;

/// A verdict and its reason.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub result: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Outcome {
    pub(crate) const SUCCEEDED: Self = Self { result: Verdict::Succeeded, error: None };

    pub(crate) fn failed(why: &str) -> Self {
        Self { result: Verdict::Failed, error: Some(bounded_reason(why)) }
    }

    pub(crate) fn cancelled(why: &str) -> Self {
        Self { result: Verdict::Cancelled, error: Some(bounded_reason(why)) }
    }
}

/// `why` as it may be stored: redacted, then truncated.
pub(crate) fn bounded_reason(why: &str) -> String {
    crate::acceptance::redact(why).chars().take(ERROR_CHARS_MAX).collect()
}

/// An execution's place in a team run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TeamRole {
    /// It answers for the team.
    Lead,
    /// The Lead's session spawned it.
    Teammate,
}

/// Where and as what an execution runs, after inheritance and handover.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Targets {
    /// The workspace. For an unpinned card it is known once the session is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace_id: Option<String>,
    /// The agent preset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
    /// The model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The permission, which is the baseline for a card that asks for none.
    pub permission: Permission,
}

/// A step of a launch. Each is journalled before it is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LaunchStep {
    /// Waiting for a free slot or, for a teammate, for its Lead.
    Queued,
    /// Finding or making the session.
    Session,
    /// Setting its title, permission and model.
    Configure,
    /// Sending the prompt.
    Prompt,
    /// Arming the goal.
    Goal,
}
