//! A card and its parts.

use std::{collections::BTreeMap, fmt, str::FromStr};

use flowledger_ledger::time::Timestamp;
use serde::{Deserialize, Serialize, de::IntoDeserializer};
use serde_json::{Map, Value};

use crate::{Execution, ExecutionRef, Schedule, TaskId, acceptance::Terms};

/// A card on the board.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Task {
    /// The card's name.
    pub id: TaskId,
    /// Never blank.
    pub title: String,
    /// For people; it is never sent to an agent.
    pub description: String,
    /// What the agent is asked. The title stands in for an empty one.
    pub prompt: String,
    /// The column.
    pub status: Status,
    /// When the card was made.
    pub created_at: Timestamp,
    /// When the card last changed.
    pub updated_at: Timestamp,
    /// Set while the card is archived.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archived_at: Option<Timestamp>,
    /// A page of the card's executions, oldest first.
    pub executions: Vec<Execution>,
    /// How many executions come before that page.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier_executions: usize,
    /// Set on a subtask.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_id: Option<TaskId>,
    /// The pinned workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace_id: Option<String>,
    /// The pinned agent preset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
    /// The pinned model, as `provider/model` or a bare id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The pinned permission.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permission: Option<Permission>,
    /// When a person confirmed the card as it now stands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permission_confirmed_at: Option<Timestamp>,
    /// The level that the person confirmed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confirmed_permission: Option<Permission>,
    /// Whether a run continues in the card's last session when it can.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reuse_session: bool,
    /// Whether the card's session leads its subtasks as teammates.
    #[serde(default, skip_serializing_if = "is_default")]
    pub team_run: bool,
    /// Whether the card opts out of the acceptance gate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skip_verification: bool,
    /// Its rubric, threshold and command checks.
    #[serde(default, skip_serializing_if = "Terms::is_empty")]
    pub acceptance: Terms,
    /// Whether the card is left out of every column.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hidden: bool,
    /// Whether a run is a goal. Otherwise it is one plain turn.
    #[serde(default = "yes", skip_serializing_if = "Clone::clone")]
    pub goal_run: bool,
    /// When the card runs by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Schedule>,
    /// Labels, some of which add to the prompt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<Tag>,
    /// Where an earlier session left this work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub freeze: Option<Box<Freeze>>,
    /// What an earlier session passed on. It overrides the pins of the same names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handover: Option<Box<Handover>>,
    /// Each extension's own data.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub integrations: BTreeMap<String, Map<String, Value>>,
    /// Keys of an imported card that the board does not know.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub extra: Map<String, Value>,
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn yes() -> bool {
    true
}

impl Task {
    pub(crate) fn blank(id: TaskId, now: Timestamp) -> Self {
        Self {
            id,
            title: String::new(),
            description: String::new(),
            prompt: String::new(),
            status: Status::Todo,
            created_at: now,
            updated_at: now,
            archived_at: None,
            executions: Vec::new(),
            earlier_executions: 0,
            parent_id: None,
            workspace_id: None,
            mode: None,
            model: None,
            permission: None,
            permission_confirmed_at: None,
            confirmed_permission: None,
            reuse_session: false,
            team_run: false,
            skip_verification: false,
            acceptance: Terms::default(),
            hidden: false,
            goal_run: true,
            schedule: None,
            tags: Vec::new(),
            freeze: None,
            handover: None,
            integrations: BTreeMap::new(),
            extra: Map::new(),
        }
    }

    /// The execution that has not ended. A card has at most one.
    pub fn open_execution(&self) -> Option<&Execution> {
        self.executions.iter().rfind(|execution| execution.is_open())
    }

    /// Names [`Self::open_execution`].
    pub fn open_ref(&self) -> Option<ExecutionRef> {
        let execution_id = self.open_execution()?.id.clone();
        Some(ExecutionRef { task_id: self.id.clone(), execution_id })
    }

    /// Whether the card has an open execution. Its column alone locks nothing.
    pub fn is_busy(&self) -> bool {
        self.open_execution().is_some()
    }

    /// Whether the card is archived.
    pub fn is_archived(&self) -> bool {
        self.archived_at.is_some()
    }

    /// Whether it is in `done` although its last execution did not succeed on a pass.
    pub fn is_unverified(&self) -> bool {
        self.status == Status::Done && !self.executions.last().is_some_and(Execution::is_verified)
    }

    /// How many executions the card has ever had.
    pub fn execution_count(&self) -> usize {
        self.earlier_executions + self.executions.len()
    }

    /// The permission that the card itself asks for: its handover's, else its pin.
    pub fn own_permission(&self) -> Option<Permission> {
        self.handover.as_ref().and_then(|handover| handover.permission).or(self.permission)
    }

    /// What the agent is asked to do: the prompt, or the title if there is none.
    pub fn statement(&self) -> &str {
        if self.prompt.is_empty() { &self.title } else { &self.prompt }
    }

    pub(crate) fn has_tag(&self, name: &str) -> bool {
        self.tags.iter().any(|tag| tag.name == name)
    }

    pub(crate) fn void_confirmation(&mut self) {
        self.permission_confirmed_at = None;
        self.confirmed_permission = None;
    }
}

/// Gives a field-less enum its serde names as `Display` and `FromStr`.
macro_rules! named_as_in_json {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }

        impl FromStr for $name {
            type Err = serde::de::value::Error;

            fn from_str(word: &str) -> Result<Self, Self::Err> {
                Self::deserialize(word.into_deserializer())
            }
        }
    )*};
}

named_as_in_json!(
    Status,
    Permission,
    crate::Verdict,
    crate::LaunchStep,
    crate::MissedFires,
    crate::SkipReason
);

/// A column of the board.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// Not planned yet.
    Backlog,
    /// Ready to run.
    Todo,
    /// Started.
    Running,
    /// Its last run succeeded, or someone moved it here.
    Done,
    /// Its last run failed, or someone moved it here.
    Failed,
}

impl Status {
    /// Every column, from left to right.
    pub const ALL: [Self; 5] = [Self::Backlog, Self::Todo, Self::Running, Self::Done, Self::Failed];
}

/// What a session may touch, from least to most.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum Permission {
    /// It may read.
    #[default]
    ReadOnly,
    /// It may write in its workspace.
    WorkspaceWrite,
    /// It may do anything.
    DangerFullAccess,
}

/// A label on a card.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Tag {
    /// Unique on its card.
    pub name: String,
    /// Text that goes before the card's prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_prefix: Option<String>,
}

/// A note of where a session left some work. Its texts are never sent to an agent.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Freeze {
    /// What the work is for.
    pub goal: String,
    /// What is done.
    pub progress: String,
    /// What comes next.
    pub next: String,
    /// When the note was taken. The board sets it.
    #[serde(default)]
    pub frozen_at: Timestamp,
    /// Whether secrets were removed from the texts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub redacted: bool,
    /// The initiator of the request that set the note. The board sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frozen_by: Option<String>,
}

/// Settings and references that one session passes to the next.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Handover {
    /// Overrides the card's workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace_id: Option<String>,
    /// Overrides the card's preset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
    /// Overrides the card's permission.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permission: Option<Permission>,
    /// Paths or addresses that the prompt lists.
    #[serde(default)]
    pub references: Vec<String>,
    /// When the bundle was made. The board sets it.
    #[serde(default)]
    pub bundled_at: Timestamp,
}
