//! Signals about a call: its start, its answer and its child.

use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize};
use smol_str::SmolStr;

use super::PATH_BYTES_MAX;
use super::{Assignment, Optional, Usage, assignment, ending::status_word};
use crate::{
    ids::{CallId, JobId, MessageId, SessionId, WorkflowId},
    text::{FailureReason, Label, Role, host_label, kept_word},
    usage::UsageDetail,
};

/// What a host knows that can bind a session to one of several workflows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hint {
    /// The session's working directory.
    pub cwd: Option<PathBuf>,
    /// The name under which the session's agent holds leases.
    pub lease_holder: Option<String>,
    /// The workflow that was picked for the session.
    pub selected_workflow_id: Option<WorkflowId>,
}

impl Hint {
    /// A copy without the fields that are over [`PATH_BYTES_MAX`].
    #[must_use]
    pub fn limit_fields(&self) -> Self {
        Self {
            cwd: self.cwd.as_ref().filter(|cwd| cwd.as_os_str().len() <= PATH_BYTES_MAX).cloned(),
            lease_holder: self
                .lease_holder
                .as_ref()
                .filter(|name| name.len() <= PATH_BYTES_MAX)
                .cloned(),
            selected_workflow_id: self.selected_workflow_id.clone(),
        }
    }
}

/// A call of a dispatch tool. A repeat fills in blanks and changes nothing else.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[must_use]
#[non_exhaustive]
pub struct CallStarted {
    /// The host's id for the call.
    pub call_id: CallId,
    /// Part of the call's identity where call ids restart in every message.
    #[serde(default)]
    pub message_id: Optional<MessageId>,
    /// Wins over the Assignment header's role.
    #[serde(default, deserialize_with = "host_role", serialize_with = "role_for_host")]
    pub role: Role,
    /// Stands in when neither the host nor the header names a role.
    #[serde(default, deserialize_with = "host_role", serialize_with = "role_for_host")]
    pub default_role: Role,
    /// The call's description.
    #[serde(default, deserialize_with = "host_label")]
    pub label: Option<Label>,
    /// All that is kept of the prompt.
    #[serde(default, rename = "prompt", deserialize_with = "assignment::from_prompt")]
    pub assignment: Option<Box<Assignment>>,
    /// How many violations the host's own dispatch gate found.
    #[serde(default, deserialize_with = "host_count")]
    pub violations: u32,
    /// Selects the session's workflow.
    #[serde(default)]
    pub hint: Option<Box<Hint>>,
}

fn host_count<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or(0))
}

fn host_role<'de, D: Deserializer<'de>>(from: D) -> Result<Role, D::Error> {
    Ok(Option::<SmolStr>::deserialize(from)?.map_or_default(|raw| Role::new(&raw)))
}

/// Reading a host's role removes one `@`, so writing it adds one.
fn role_for_host<S: serde::Serializer>(role: &Role, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&format_args!("@{role}"))
}

impl CallStarted {
    /// A call of which only the id is known.
    pub fn new(call_id: CallId) -> Self {
        Self {
            call_id,
            message_id: Optional::Absent,
            role: Role::default(),
            default_role: Role::default(),
            label: None,
            assignment: None,
            violations: 0,
            hint: None,
        }
    }

    /// Sets the role.
    pub fn role(self, role: impl Into<Role>) -> Self {
        Self { role: role.into(), ..self }
    }

    /// Sets the role to use when the prompt names none.
    pub fn default_role(self, role: impl Into<Role>) -> Self {
        Self { default_role: role.into(), ..self }
    }

    /// The role that is recorded: the host's, else the header's, else the default.
    pub fn effective_role(&self) -> Role {
        let header = self.assignment.as_ref().map(|header| &header.role);
        let roles = [Some(&self.role), header, Some(&self.default_role)];
        roles.into_iter().flatten().find(|role| !role.is_empty()).cloned().unwrap_or_default()
    }

    /// Sets the label.
    pub fn label(self, label: &str) -> Self {
        Self { label: Label::new(label), ..self }
    }

    /// Reads the prompt's Assignment header. The prompt itself is not kept.
    pub fn prompt(self, prompt: &str) -> Self {
        Self { assignment: Assignment::parse(prompt).map(Box::new), ..self }
    }

    /// Sets how many violations the host's dispatch gate found.
    pub fn violations(self, violations: u32) -> Self {
        Self { violations, ..self }
    }

    /// Sets what selects the session's workflow.
    pub fn hint(self, hint: Hint) -> Self {
        Self { hint: Some(Box::new(hint)), ..self }
    }
}

/// What a call's answer says.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AnswerKind {
    /// The child ran and succeeded.
    Foreground,
    /// The child runs on as a job.
    Background,
    /// The child runs on, and can be resumed after it finishes.
    Continuable,
    /// The call failed.
    Error,
    /// The call was stopped.
    Cancelled,
    /// The call was refused before it ran.
    Denied,
    /// The host does not know what became of the call, so the dispatch is lost.
    Unknown,
    /// A word that we do not know. The dispatch stays open.
    #[serde(untagged, deserialize_with = "status_word")]
    Other(SmolStr),
}

impl AnswerKind {
    /// Keeps a word that says nothing we understand.
    pub fn other(word: &str) -> Self {
        Self::Other(kept_word(word))
    }
}

/// A host's answer to a call.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[must_use]
#[non_exhaustive]
pub struct Answer {
    /// What it says.
    pub kind: AnswerKind,
    /// The child it names, which proves the link.
    #[serde(default, skip_serializing_if = "Optional::is_absent")]
    pub child_id: Optional<SessionId>,
    /// The job, or the child's alias, under which the ending will come.
    #[serde(default, skip_serializing_if = "Optional::is_absent")]
    pub job_id: Optional<JobId>,
    /// What the child used.
    #[serde(flatten)]
    pub usage: Usage,
    /// Those tokens by class and model.
    #[serde(default, skip_serializing_if = "Optional::is_absent")]
    pub usage_detail: Optional<Box<UsageDetail>>,
    /// The host's error text.
    #[serde(default, skip_serializing_if = "Optional::is_absent")]
    pub reason: Optional<FailureReason>,
}

impl Answer {
    /// An answer that names nothing.
    pub fn new(kind: AnswerKind) -> Self {
        Self {
            kind,
            child_id: Optional::Absent,
            job_id: Optional::Absent,
            usage: Usage::default(),
            usage_detail: Optional::Absent,
            reason: Optional::Absent,
        }
    }

    /// The child ran and succeeded.
    pub fn ok() -> Self {
        Self::new(AnswerKind::Foreground)
    }

    /// The call failed.
    pub fn error() -> Self {
        Self::new(AnswerKind::Error)
    }

    /// The call was stopped.
    pub fn cancelled() -> Self {
        Self::new(AnswerKind::Cancelled)
    }

    /// The call was refused before it ran.
    pub fn denied() -> Self {
        Self::new(AnswerKind::Denied)
    }

    /// The child runs on as `job`.
    pub fn background(job: JobId) -> Self {
        Self::new(AnswerKind::Background).job(job)
    }

    /// `child` runs on, and can be resumed.
    pub fn continuable(child: SessionId) -> Self {
        Self::new(AnswerKind::Continuable).child(child)
    }

    /// Names the child.
    pub fn child(self, child: impl Into<Optional<SessionId>>) -> Self {
        Self { child_id: child.into(), ..self }
    }

    /// Names the job or alias.
    pub fn job(self, job: impl Into<Optional<JobId>>) -> Self {
        Self { job_id: job.into(), ..self }
    }

    /// Sets how many tokens the child used.
    pub fn tokens(self, tokens: u64) -> Self {
        Self { usage: Usage { tokens: Some(tokens), ..self.usage }, ..self }
    }

    pub(super) fn has_bad_id(&self) -> bool {
        self.child_id.is_bad() || self.job_id.is_bad()
    }
}

/// The answer to a call. One that comes before its start is held for it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[must_use]
#[non_exhaustive]
pub struct CallEnded {
    /// The call that is answered.
    pub call_id: CallId,
    /// As in the call's start.
    #[serde(default)]
    pub message_id: Optional<MessageId>,
    /// The answer.
    pub result: Answer,
}

impl CallEnded {
    /// `result` answers `call_id`.
    pub fn new(call_id: CallId, result: Answer) -> Self {
        Self { call_id, message_id: Optional::Absent, result }
    }
}

/// An answer with no call id. It goes to the only pending call, or to the only one that its input
/// fits. Otherwise its child is recorded under a generic label.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UnkeyedAck {
    /// The answer.
    pub result: Answer,
    /// The label in the input that the answer repeats.
    #[serde(default, deserialize_with = "host_label")]
    pub label: Option<Label>,
}

/// News that a session has a child.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[must_use]
#[non_exhaustive]
pub struct ChildAnnounced {
    /// The child.
    pub child_id: SessionId,
    /// The call that started it, which proves the link.
    #[serde(default)]
    pub call_id: Optional<CallId>,
    /// As in the call's start.
    #[serde(default)]
    pub message_id: Optional<MessageId>,
    /// The child's own label. It links only if exactly one call and one child have it.
    #[serde(default, deserialize_with = "host_label")]
    pub label: Option<Label>,
    /// The child's alias. It links only if exactly one answer and one child have it.
    #[serde(default)]
    pub alias: Optional<JobId>,
    /// What the child has used so far, by its own log. The highest figures go to its dispatch.
    #[serde(flatten)]
    pub usage: Usage,
}

impl ChildAnnounced {
    /// A child that is tied to no call.
    pub fn new(child_id: SessionId) -> Self {
        Self {
            child_id,
            call_id: Optional::Absent,
            message_id: Optional::Absent,
            label: None,
            alias: Optional::Absent,
            usage: Usage::default(),
        }
    }

    /// Sets the child's own label.
    pub fn label(self, label: &str) -> Self {
        Self { label: Label::new(label), ..self }
    }

    /// Sets the child's alias.
    pub fn alias(self, alias: impl Into<Optional<JobId>>) -> Self {
        Self { alias: alias.into(), ..self }
    }
}

/// A sign of life from a dispatch, which puts off the silence limit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[must_use]
#[non_exhaustive]
pub struct Progress {
    /// The call that made the dispatch.
    pub call_id: CallId,
    /// As in the call's start.
    #[serde(default)]
    pub message_id: Optional<MessageId>,
}

impl Progress {
    /// The dispatch of `call_id` is alive.
    pub fn new(call_id: CallId) -> Self {
        Self { call_id, message_id: Optional::Absent }
    }
}
