//! Requests to the board, and their replies.

use flowledger_ledger::time::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{
    Change, ExecutionRef, MissedFires, Refusal, RequestId, ScheduleInput, Status, TaskId,
    TaskInput, input::check_name, refusal::require,
};

/// The most UTF-16 units in a request id, an initiator or an import's source id.
pub const ENVELOPE_TEXT_UNITS_MAX: usize = 256;
/// A larger action is refused.
pub const ACTION_BYTES_MAX: usize = 64 * 1024;
/// A larger `import` action is refused.
pub const IMPORT_ACTION_BYTES_MAX: usize = 2 * 1024 * 1024;

/// An action, and who asks for it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Request {
    /// Sending the same action under this id again returns the first reply and does nothing.
    pub request_id: RequestId,
    /// What to do.
    pub action: Action,
    /// A name for the record, usually a session's. It is not authenticated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initiator: Option<String>,
    /// What kind of party acts. Whoever takes requests from outside must set it.
    #[serde(default)]
    pub actor: Actor,
    /// Refuses the request unless the board is at this revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_revision: Option<u64>,
}

impl Request {
    /// A request by `actor`.
    pub fn new(actor: Actor, request_id: RequestId, action: Action) -> Self {
        Self { request_id, action, initiator: None, actor, expected_revision: None }
    }

    /// Names who asks, for the record.
    #[must_use]
    pub fn initiator(self, initiator: impl Into<String>) -> Self {
        Self { initiator: Some(initiator.into()), ..self }
    }

    /// Makes the request conditional on the board's revision.
    #[must_use]
    pub fn expecting(self, revision: u64) -> Self {
        Self { expected_revision: Some(revision), ..self }
    }

    /// Checks the envelope's bounds, and hashes the action regardless of its keys' order.
    pub(crate) fn fingerprint(&self) -> Result<String, Refusal> {
        check_name("request id", self.request_id.as_str(), ENVELOPE_TEXT_UNITS_MAX)?;
        if let Some(initiator) = &self.initiator {
            check_name("initiator", initiator, ENVELOPE_TEXT_UNITS_MAX)?;
        }
        let mut action = serde_json::to_value(&self.action)
            .map_err(|error| Refusal::Malformed(error.to_string()))?;
        action.sort_all_objects();
        let text = action.to_string();
        let bytes_max = match self.action {
            Action::Import { .. } => IMPORT_ACTION_BYTES_MAX,
            _ => ACTION_BYTES_MAX,
        };
        require(text.len() <= bytes_max, || format!("the action is over {bytes_max} bytes"))?;
        Ok(hex::encode(Sha256::digest(text)))
    }
}

/// The kind of party behind a request.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Actor {
    /// May do everything.
    #[default]
    Person,
    /// The program around the board. It may do everything but confirm a permission.
    Host,
    /// A model. It may not confirm, import, hand over, or change how a run is checked.
    Agent,
}

/// Something to do to the board.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", rename_all_fields = "camelCase")]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Action {
    /// Adds a card to `todo`.
    Create { id: TaskId, input: Box<TaskInput> },
    /// Changes the fields that the patch mentions.
    Update { task_id: TaskId, patch: Box<TaskInput> },
    /// Puts an idle card in another column.
    Move { task_id: TaskId, status: Status },
    /// Removes a card that has no subtasks.
    Delete { task_id: TaskId },
    /// Archives a card and its descendants, and switches their schedules off.
    Archive { task_id: TaskId },
    /// Brings back a card, its descendants and its ancestors.
    Restore { task_id: TaskId },
    /// Puts a card under a parent, or under none.
    SetParent { task_id: TaskId, parent_id: Option<TaskId> },
    /// Changes the given parts of a card's schedule, as [`ScheduleInput`] describes them.
    SetSchedule {
        task_id: TaskId,
        enabled: Option<bool>,
        cron: Option<String>,
        #[serde(default, skip_serializing_if = "Change::is_keep")]
        time_zone: Change<ZoneName>,
        missed: Option<MissedFires>,
    },
    /// Starts a card and its idle descendants.
    Run { task_id: TaskId },
    /// The same as `Run`.
    Rerun { task_id: TaskId },
    /// Confirms the permission of a card as it now stands, subtasks included.
    ConfirmPermission { task_id: TaskId },
    /// Cancels the open executions of a card and its descendants, and stops their sessions.
    Settle { task_id: TaskId },
    /// Forgives the anomalies of a card's open execution, and lifts its hold.
    ResetAcceptance { task_id: TaskId },
    /// Renames a tag on every card.
    RenameTag { from: String, to: String },
    /// Removes a tag from every card.
    DeleteTag { name: String },
    /// Merges cards from elsewhere, once per source. Nothing in them is trusted.
    Import { source_id: String, tasks: Vec<Value> },
    /// Asks an extension, which answers with another action.
    ExtensionAction {
        extension_id: String,
        action: String,
        task_id: Option<TaskId>,
        #[serde(default)]
        payload: Value,
    },
}

/// `UTC`, or an IANA name such as `Europe/Berlin`.
pub type ZoneName = String;

impl Action {
    /// Creates a card.
    pub fn create(id: TaskId, input: TaskInput) -> Self {
        Self::Create { id, input: Box::new(input) }
    }

    /// Updates a card.
    pub fn update(task_id: TaskId, patch: TaskInput) -> Self {
        Self::Update { task_id, patch: Box::new(patch) }
    }

    /// Sets a card's schedule.
    pub fn set_schedule(task_id: TaskId, input: ScheduleInput) -> Self {
        let ScheduleInput { enabled, cron, time_zone, missed } = input;
        Self::SetSchedule { task_id, enabled, cron, time_zone, missed }
    }
}

/// The answer to an accepted request.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Reply {
    /// The board's revision just after the action.
    pub revision: u64,
    /// The executions that the action opened, the root's first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub started: Vec<ExecutionRef>,
    /// The zone of the schedule that the action set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<ZoneName>,
    /// That schedule's next fires.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub next_fires: Vec<Timestamp>,
    /// What an import did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub import: Option<ImportReport>,
}

/// What an import did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ImportReport {
    /// Whether this source was imported before, so that nothing was done.
    pub repeated: bool,
    /// How many cards were new.
    pub added: usize,
    /// How many cards were merged with one of the same id.
    pub merged: usize,
    /// What was repaired or needs a look, each naming its card.
    pub notes: Vec<String>,
}
