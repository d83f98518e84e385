//! The values that events are made of.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::{
    ids::{CallId, DispatchId, HostName, JobId, MessageId, NoticeId, SessionId},
    signal::Usage,
    text::{FailureReason, Label, Role, kept_word},
    time::Timestamp,
    usage::UsageDetail,
};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// How a dispatch runs. It is `Foreground` until the answer says otherwise.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// The call's answer is its ending.
    #[default]
    Foreground,
    /// It runs on as a job.
    Background,
    /// Its child runs on, and can be resumed after it finishes.
    Continuable,
}

/// How a dispatch ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    /// It succeeded.
    Ok,
    /// It failed.
    Error,
    /// It was stopped.
    Cancelled,
    /// It was refused before it ran.
    Denied,
}

/// What proved an ending.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Evidence {
    /// The call's own answer.
    Answer,
    /// A notice about its job.
    JobNotice,
    /// A notice about its child.
    ChildNotice,
    /// The host confirmed a stop request.
    Stop,
    /// The child's own log.
    ChildLog,
}

/// What proved a link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Proof {
    /// The call's answer names the child.
    Answer,
    /// One record of the host's names both call and child.
    Announcement,
    /// The catalog entry at this seq and the call fit only each other.
    Catalog(u64),
    /// Only this call and this child have the label.
    Label,
    /// Only this call's answer and this child have the alias.
    Alias,
}

/// Why a dispatch is lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LostCause {
    /// Its host restarted.
    HostRestarted,
    /// Its ticket was dropped.
    TicketDropped,
    /// The caller gave it up.
    Abandoned,
    /// The host said that it does not know the outcome.
    OutcomeUnknown,
    /// A newer dispatch took its job id.
    JobIdReused,
    /// It gave no sign of life within the silence limit.
    Silence,
    /// Its caller's session ended first.
    SessionEnded,
}

/// Why a slot or a place in the queue was given up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Release {
    /// The dispatch ended or was lost.
    Ended,
    /// The call did not start in time.
    Expired,
    /// No slot came free in time.
    TimedOut,
    /// The caller stopped waiting, or its host restarted.
    Withdrawn,
    /// The caller was cancelled.
    Cancelled,
}

/// What the host's dispatch gate made of a call.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// No violation.
    #[default]
    Ok,
    /// Violations, but enforcement is soft.
    Advisory,
    /// Violations under hard enforcement. The host should refuse the call.
    Denied,
}

/// Whether the silence limit applies to a dispatch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Watch {
    /// It does.
    #[default]
    Silence,
    /// Not while its ticket is held.
    Ticket,
    /// It does, from the last record in the logs that it was read from.
    Imported,
}

/// How long a dispatch may give no sign of life. It is milliseconds in JSON, with 0 for no limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct SilenceTimeout(u64);

impl SilenceTimeout {
    /// `None` is no limit.
    pub fn new(timeout: Option<Duration>) -> Self {
        Self(timeout.map_or(0, |it| u64::try_from(it.as_millis()).unwrap_or(u64::MAX).max(1)))
    }

    /// When a dispatch that was last alive at `heard_at` is lost, if it ever is.
    pub fn deadline_after(self, heard_at: Timestamp) -> Option<Timestamp> {
        (self.0 > 0).then(|| heard_at + Duration::from_millis(self.0))
    }
}

impl Default for SilenceTimeout {
    /// One hour. Journals omit this value, so it never changes.
    fn default() -> Self {
        Self(3_600_000)
    }
}

/// What a dispatch is for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Description {
    /// The kind of agent.
    #[serde(skip_serializing_if = "Role::is_empty")]
    pub role: Role,
    /// The call's description.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<Label>,
    /// From the Assignment header.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<SmolStr>,
    /// From the Assignment's first task heading.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<SmolStr>,
    /// From the Assignment header.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub category: Option<SmolStr>,
}

/// The start of a dispatch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Started {
    /// Derives from the next three.
    pub dispatch: DispatchId,
    /// The caller.
    pub session: SessionId,
    /// The host's id for the call.
    pub call: CallId,
    /// The message that holds the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<MessageId>,
    /// What it is for.
    #[serde(flatten)]
    pub description: Description,
    /// Its host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: HostName,
    /// The dispatch gate's verdict.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verdict: Verdict,
    /// Whether enforcement was hard.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hard: bool,
    /// Whether the silence limit applies.
    #[serde(default, skip_serializing_if = "is_default")]
    pub watch: Watch,
    /// That limit. It stays the dispatch's, whichever process opens the ledger later.
    #[serde(default, skip_serializing_if = "is_default")]
    pub silence_ms: SilenceTimeout,
    /// The host's own time for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// Orders starts in different workflows within one millisecond.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ordinal: u64,
}

/// All that the actors need to follow a dispatch again, having forgotten it when it was lost.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reopened {
    /// The dispatch.
    pub dispatch: DispatchId,
    /// The caller.
    pub session: SessionId,
    /// Its host.
    pub host: HostName,
    /// Whether the silence limit applies.
    pub watch: Watch,
    /// That limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub silence_ms: SilenceTimeout,
    /// The host's own time for its start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Timestamp>,
    /// Whether the dispatch gate denied it.
    pub vetoed: bool,
    /// Whether the call has been answered.
    pub answered: bool,
    /// Its job.
    pub job: Option<JobId>,
    /// Its child.
    pub child: Option<SessionId>,
}

/// What an answer or a notice says of a dispatch.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Said {
    /// It has ended.
    Ended(Ending),
    /// It runs on.
    RunsOn(Mode),
    /// The host does not know.
    Unknown,
    /// A word that we do not know.
    Word(SmolStr),
}

impl Said {
    /// A word that we do not know, cleaned and cut short.
    pub fn word(word: &str) -> Self {
        Self::Word(kept_word(word))
    }
}

/// A call's answer, checked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Answered {
    /// What it says.
    pub said: Said,
    /// The child that it names.
    pub child: Option<SessionId>,
    /// The job or alias that it names.
    pub job: Option<JobId>,
    /// How long the child ran.
    pub duration_ms: Option<u64>,
    /// The tokens that the child used.
    pub tokens: Option<u64>,
    /// Those tokens by class and model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage_detail: Option<Box<UsageDetail>>,
    /// The host's error text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<FailureReason>,
    /// The host's own time for it.
    pub at: Option<Timestamp>,
}

/// What a notice names in place of a call.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Handle {
    /// A job, or a child's alias.
    Job(JobId),
    /// A child.
    Child(SessionId),
}

impl Handle {
    /// Identifies the handle among all sessions': job ids are small counters, and recur.
    pub fn key(&self, owner: &SessionId) -> u128 {
        match self {
            Self::Job(job) => owner.key(job.as_str(), "job"),
            Self::Child(child) => owner.key(child.as_str(), "child"),
        }
    }
}

/// A statement that a job or a child has ended, checked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notice {
    /// Recognises a repeat.
    pub id: Option<NoticeId>,
    /// What it is about.
    pub handle: Handle,
    /// The only dispatch that it can end, if it names a call.
    pub only_for: Option<DispatchId>,
    /// What it says.
    pub said: Said,
    /// How long the child ran.
    pub duration_ms: Option<u64>,
    /// The tokens that the child used.
    pub tokens: Option<u64>,
    /// Those tokens by class and model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage_detail: Option<Box<UsageDetail>>,
    /// The host's error text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<FailureReason>,
    /// The host's own time for it.
    pub at: Option<Timestamp>,
}

impl Answered {
    /// What the child used.
    pub fn usage(&self) -> Usage {
        Usage { duration_ms: self.duration_ms, tokens: self.tokens }
    }
}

impl Notice {
    /// What the child used.
    pub fn usage(&self) -> Usage {
        Usage { duration_ms: self.duration_ms, tokens: self.tokens }
    }
}

/// How far a session's log has got.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogPosition {
    /// Differs whenever the log was rebuilt.
    pub incarnation: u64,
    /// The seq that its next event will get.
    pub next_seq: u64,
}

/// A tool that the workflow gate judges.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GatedTool {
    /// Runs a named workflow script.
    Workflow,
    /// Loops on an objective.
    Ralph,
}

/// How strict the workflow gate is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GateMode {
    /// It allows everything and records nothing.
    Off,
    /// It allows everything, and records what it would object to.
    #[default]
    Warn,
    /// It has a person approve unknown workflows.
    Ask,
    /// It refuses what it objects to.
    Hard,
}

/// What the workflow gate made of a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GateVerdict {
    /// Proceed.
    Ok,
    /// Proceed, though there is an objection.
    Advisory,
    /// Ask a person.
    Ask,
    /// Refuse.
    Denied,
}

/// The workflow gate's record of one call.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkflowVerdict {
    /// The caller.
    pub agent: SessionId,
    /// What it called.
    pub tool: GatedTool,
    /// The script's name, for `workflow`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workflow: Option<SmolStr>,
    /// The objective, for `ralph`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objective: Option<SmolStr>,
    /// How strict the gate was.
    pub mode: GateMode,
    /// What it decided.
    pub verdict: GateVerdict,
    /// Its objection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<SmolStr>,
}
