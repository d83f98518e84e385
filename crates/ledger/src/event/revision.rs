//! Changes that later or stronger evidence makes to a dispatch's record.

use serde::{Deserialize, Serialize};

use super::{Ending, Evidence};
use crate::{
    ids::{DispatchId, SessionId},
    signal::Usage,
    text::FailureReason,
    time::Timestamp,
    usage::UsageDetail,
};

/// Replaces an ending or a link that stronger evidence contradicts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Correction {
    /// The dispatch.
    pub dispatch: DispatchId,
    /// The caller.
    pub session: SessionId,
    /// The stronger evidence.
    pub by: Evidence,
    /// The ending that is withdrawn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous_ending: Option<Ending>,
    /// The ending that replaces it. Without one, the commit also reopens or loses the dispatch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ending: Option<Ending>,
    /// The host's error text for the new ending.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<FailureReason>,
    /// The host's own time for the new ending.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// The link that is withdrawn. The commit also has the new one, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous_child: Option<SessionId>,
}

impl Correction {
    /// A correction that changes nothing yet.
    pub fn new(dispatch: DispatchId, session: SessionId, by: Evidence) -> Self {
        Self {
            dispatch,
            session,
            by,
            previous_ending: None,
            ending: None,
            reason: None,
            at: None,
            previous_child: None,
        }
    }
}

/// Sets figures and details of a dispatch. Its status stays as it is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Amendment {
    /// The dispatch.
    pub dispatch: DispatchId,
    /// The evidence for them.
    pub by: Evidence,
    /// The figures that replace the earlier ones.
    #[serde(flatten)]
    pub usage: Usage,
    /// The tokens by class and model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage_detail: Option<Box<UsageDetail>>,
    /// The host's error text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<FailureReason>,
    /// The dispatch whose child this one restarted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resumes: Option<DispatchId>,
    /// Whether `by` states the ending that so far only the child's log had stated.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub confirms_ending: bool,
    /// The host's own time for that statement.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
}

impl Amendment {
    /// An amendment that changes nothing yet.
    pub fn new(dispatch: DispatchId, by: Evidence) -> Self {
        Self {
            dispatch,
            by,
            usage: Usage::default(),
            usage_detail: None,
            reason: None,
            resumes: None,
            confirms_ending: false,
            at: None,
        }
    }

    /// Whether it changes nothing.
    pub fn is_empty(&self) -> bool {
        *self == Self::new(self.dispatch, self.by)
    }
}
