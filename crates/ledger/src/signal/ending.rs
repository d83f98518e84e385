//! Signals that a job or a child has ended.

use serde::{Deserialize, Deserializer, Serialize};
use smol_str::SmolStr;

use super::{Optional, Whole};
use crate::{
    ids::{CallId, JobId, NoticeId, SessionId},
    text::{FailureReason, kept_word},
    time::Timestamp,
    usage::UsageDetail,
};

pub(super) fn status_word<'de, D: Deserializer<'de>>(from: D) -> Result<SmolStr, D::Error> {
    Ok(kept_word(&SmolStr::deserialize(from)?))
}

/// A bad figure must not cost the ending that it comes with.
fn figure<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Figure {
        Number(Whole),
        Text(SmolStr),
    }
    Ok(match Optional::<Figure>::deserialize(from)?.into_option() {
        Some(Figure::Number(whole)) => Some(whole.0),
        Some(Figure::Text(text)) => serde_json::from_str(&text).ok().map(|Whole(count)| count),
        None => None,
    })
}

/// What a child used, as far as the host says.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    /// How long it ran.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "figure")]
    pub duration_ms: Option<u64>,
    /// Its own tokens, without those of its children.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "figure")]
    pub tokens: Option<u64>,
}

/// How a host says that a job or child ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EndStatus {
    /// It succeeded.
    Completed,
    /// It failed.
    Failed,
    /// It was stopped.
    Killed,
    /// The host no longer knows of it, so the dispatch is lost.
    Vanished,
    /// A word that we do not know. The dispatch stays open.
    #[serde(untagged, deserialize_with = "status_word")]
    Other(SmolStr),
}

impl EndStatus {
    /// Keeps a word that says nothing we understand.
    pub fn other(word: &str) -> Self {
        Self::Other(kept_word(word))
    }
}

/// The ending of a background job. One that comes before its ack is held for it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[must_use]
#[non_exhaustive]
pub struct JobDone {
    /// The job, or the child's alias.
    pub job_id: JobId,
    /// How it ended.
    pub status: EndStatus,
    /// If given, only the dispatch of this call can be ended.
    #[serde(default)]
    pub call_id: Optional<CallId>,
    /// A notice that was seen before ends nothing.
    #[serde(default)]
    pub notice_id: Optional<NoticeId>,
    /// When the job began.
    #[serde(default)]
    pub started_at: Optional<Timestamp>,
    /// When it ended.
    #[serde(default)]
    pub finished_at: Optional<Timestamp>,
    /// What it used.
    #[serde(flatten)]
    pub usage: Usage,
    /// Those tokens by class and model.
    #[serde(default, skip_serializing_if = "Optional::is_absent")]
    pub usage_detail: Optional<Box<UsageDetail>>,
    /// The host's error text.
    #[serde(default, skip_serializing_if = "Optional::is_absent")]
    pub reason: Optional<FailureReason>,
}

impl JobDone {
    /// `job_id` ended with `status`.
    pub fn new(job_id: JobId, status: EndStatus) -> Self {
        Self {
            job_id,
            status,
            call_id: Optional::Absent,
            notice_id: Optional::Absent,
            started_at: Optional::Absent,
            finished_at: Optional::Absent,
            usage: Usage::default(),
            usage_detail: Optional::Absent,
            reason: Optional::Absent,
        }
    }

    /// Sets when the job ran.
    pub fn ran(self, from: Timestamp, until: Timestamp) -> Self {
        Self { started_at: from.into(), finished_at: until.into(), ..self }
    }
}

/// The end of a child's run. One that comes before its ack is held for it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[must_use]
#[non_exhaustive]
pub struct ChildDone {
    /// The child.
    pub child_id: SessionId,
    /// How its run ended.
    pub status: EndStatus,
    /// A notice that was seen before ends nothing, even if the child has been resumed since.
    #[serde(default)]
    pub notice_id: Optional<NoticeId>,
    /// What it used.
    #[serde(flatten)]
    pub usage: Usage,
    /// Those tokens by class and model.
    #[serde(default, skip_serializing_if = "Optional::is_absent")]
    pub usage_detail: Optional<Box<UsageDetail>>,
    /// The host's error text.
    #[serde(default, skip_serializing_if = "Optional::is_absent")]
    pub reason: Optional<FailureReason>,
}

impl ChildDone {
    /// The run of `child_id` ended with `status`.
    pub fn new(child_id: SessionId, status: EndStatus) -> Self {
        Self {
            child_id,
            status,
            notice_id: Optional::Absent,
            usage: Usage::default(),
            usage_detail: Optional::Absent,
            reason: Optional::Absent,
        }
    }
}
