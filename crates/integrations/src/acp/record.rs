//! What it takes to pick a session up again in another process: one small file for each.

use std::path::PathBuf;

use agent_client_protocol::v1::schema;
use flowledger::{
    SessionId, Timestamp,
    board::{ExecutionRef, Goal, Inspection, Permission},
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Record {
    pub(super) id: SessionId,
    /// The same as `id`, unless the agent has given that out before.
    pub(super) agent_id: schema::SessionId,
    pub(super) can_load: bool,
    pub(super) directory: PathBuf,
    pub(super) mode: Option<String>,
    pub(super) model: Option<String>,
    pub(super) run: Run,
}

/// The session's present execution.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Run {
    pub(super) of: ExecutionRef,
    pub(super) permission: Permission,
    /// How its first prompt begins, redacted, which finds its start in the session's history.
    pub(super) opening: Option<String>,
    pub(super) goal: Goal,
    pub(super) rounds: u32,
    pub(super) stage: Stage,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Stage {
    Idle,
    Working,
    Ended { at: Timestamp, reason: String },
}

impl Run {
    pub(super) fn new(of: ExecutionRef) -> Self {
        let (permission, goal) = (Permission::ReadOnly, Goal::Absent);
        Self { of, permission, opening: None, goal, rounds: 0, stage: Stage::Idle }
    }

    pub(super) fn inspection(&self) -> Inspection {
        let turns = match &self.stage {
            Stage::Ended { at, reason } => vec![(*at, reason.clone())],
            Stage::Idle | Stage::Working => Vec::new(),
        };
        Inspection::Present {
            running: self.stage == Stage::Working,
            turns,
            goal: self.goal.clone(),
        }
    }
}
