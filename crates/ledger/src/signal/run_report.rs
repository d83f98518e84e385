//! What a child's own log says of one dispatch.

use serde::{Deserialize, Serialize};

use super::Optional;
use crate::{
    event::Ending,
    ids::{CallId, DispatchId, MessageId},
    text::FailureReason,
    usage::UsageDetail,
};

/// The state in which a child's log leaves the run that one dispatch started.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunState {
    /// The child is at work, although an ending was recorded.
    Working,
    /// The run has ended.
    #[serde(untagged)]
    Ended(Ending),
}

/// Evidence from the log of a dispatch's child. It ends an open dispatch, corrects an `ok` or
/// `denied` that the log contradicts, and replaces the figures.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[must_use]
#[non_exhaustive]
pub struct RunReported {
    /// The call that made the dispatch.
    pub call_id: CallId,
    /// As in the call's start.
    #[serde(default)]
    pub message_id: Optional<MessageId>,
    /// `None` if the log says nothing of that.
    #[serde(default)]
    pub state: Option<RunState>,
    /// The host's error text.
    #[serde(default)]
    pub reason: Optional<FailureReason>,
    /// How long the child ran.
    #[serde(default)]
    pub duration_ms: Option<u64>,
    /// The run's requests.
    #[serde(default)]
    pub usage_detail: Option<Box<UsageDetail>>,
    /// The child's previous dispatch.
    #[serde(default)]
    pub resumes: Option<DispatchId>,
}

impl RunReported {
    /// A report on the dispatch of `call_id` that says nothing yet.
    pub fn new(call_id: CallId) -> Self {
        Self {
            call_id,
            message_id: Optional::Absent,
            state: None,
            reason: Optional::Absent,
            duration_ms: None,
            usage_detail: None,
            resumes: None,
        }
    }
}
