//! One dispatch, as its events leave it.

use std::fmt;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::{
    event::{
        Amendment, Correction, Description, Ending, Event, Evidence, LostCause, Mode, Name, Proof,
        SilenceTimeout, Started, Verdict, Watch,
    },
    ids::{CallId, DispatchId, HostName, JobId, MessageId, Seq, SessionId, WorkflowId},
    signal::Usage,
    store::Stamp,
    text::{FailureReason, LabelKey, Role},
    time::Timestamp,
    usage::{Cost, ModelUsage, TokenUsage, UsageDetail, sum_costs},
};

/// A dispatch with a longer story keeps its first commits and its latest.
const EVIDENCE_COMMITS_MAX: usize = 32;

/// Where a dispatch stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// No ending has been seen.
    Running,
    /// It succeeded.
    Ok,
    /// It failed.
    Error,
    /// It was stopped.
    Cancelled,
    /// It was refused before it ran.
    Denied,
    /// No ending can be expected. This frees its slot and ends a wait, but later evidence
    /// replaces it.
    Lost,
}

impl From<Ending> for Status {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::Ok => Self::Ok,
            Ending::Error => Self::Error,
            Ending::Cancelled => Self::Cancelled,
            Ending::Denied => Self::Denied,
        }
    }
}

impl Status {
    /// The ending, unless the dispatch is running or lost.
    pub fn ending(self) -> Option<Ending> {
        match self {
            Self::Ok => Some(Ending::Ok),
            Self::Error => Some(Ending::Error),
            Self::Cancelled => Some(Ending::Cancelled),
            Self::Denied => Some(Ending::Denied),
            Self::Running | Self::Lost => None,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Ok => "ok",
            Self::Error => "error",
            Self::Cancelled => "cancelled",
            Self::Denied => "denied",
            Self::Lost => "lost",
        })
    }
}

/// One call of a dispatch tool, and what became of it. What is unknown is `None`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Dispatch {
    /// The same on every replay, and from hooks and logs alike.
    pub id: DispatchId,
    /// The workflow that holds it.
    pub workflow: WorkflowId,
    /// The caller.
    pub session: SessionId,
    /// The host's id for the call.
    pub call_id: CallId,
    /// The message that holds the call.
    pub message_id: Option<MessageId>,
    /// The kind of agent; empty if unknown.
    pub role: Role,
    /// The call's description.
    pub label: Option<SmolStr>,
    /// What the answer said of how it runs.
    pub mode: Mode,
    /// Where it stands.
    pub status: Status,
    /// The child's session.
    pub child_id: Option<SessionId>,
    /// The job, or the child's alias.
    pub job_id: Option<JobId>,
    /// From the Assignment header.
    pub plan_id: Option<SmolStr>,
    /// From the Assignment's first task heading.
    pub task_id: Option<SmolStr>,
    /// From the Assignment header.
    pub task_category: Option<SmolStr>,
    /// The dispatch gate's verdict.
    pub verdict: Verdict,
    /// Its host.
    pub host: HostName,
    /// By the host's own account, else when it was reported.
    pub started_at: Timestamp,
    /// As `started_at`. A lost dispatch has not ended.
    pub ended_at: Option<Timestamp>,
    /// How long the child ran, if the host said.
    pub duration_ms: Option<u64>,
    /// The tokens of the child's own requests, cache reads and writes included.
    pub tokens: Option<u64>,
    /// Those tokens by class, unless the host only stated their number.
    pub usage: Option<Box<TokenUsage>>,
    /// Those tokens by model.
    pub model_usage: Vec<ModelUsage>,
    /// The model that used the most of them.
    pub model: Option<SmolStr>,
    /// The host's own cost, else the cost at the model's prices. `None` for an unknown model.
    pub cost_usd: Option<Cost>,
    /// The host's error text, redacted.
    pub failure_reason: Option<FailureReason>,
    /// The dispatch whose child this one restarted.
    pub resumes: Option<DispatchId>,
    /// The ending that it had before stronger evidence corrected it.
    pub corrected_from: Option<Ending>,
    /// What proved the ending.
    pub ended_by: Option<Evidence>,
    /// What proved the link to the child.
    pub linked_by: Option<Proof>,
    /// Why it is lost, or was until its ending came.
    pub lost_cause: Option<LostCause>,
    /// Whether its ending came after it had been lost.
    pub late: bool,
    /// The host's last status word that we do not know.
    pub host_status: Option<SmolStr>,
    /// Whether the host has been asked to stop it.
    pub stop_requested: bool,
    /// Whether the caller has acknowledged a join that reported this status.
    pub collected: bool,
}

/// Sorts dispatches oldest first, across workflows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Age {
    pub(super) at: Timestamp,
    pub(super) ordinal: u64,
    pub(super) seq: Seq,
}

/// A dispatch, with what only the ledger needs of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// What users see. Its `workflow` is for the caller to fill in.
    pub dispatch: Dispatch,
    /// Its place in lists.
    pub age: Age,
    /// Whether the call has been answered.
    pub answered: bool,
    /// Whether the silence limit applies.
    pub watch: Watch,
    /// That limit.
    pub silence_timeout: SilenceTimeout,
    /// Whether `started_at` is the host's own time.
    pub has_host_start_time: bool,
    /// Whether the tokens were summed over the child's log, so that no other figure replaces them.
    pub has_log_usage: bool,
    /// What the catalog join compares.
    pub label_key: Option<LabelKey>,
    /// The commits that changed it.
    pub evidence: Vec<Seq>,
}

impl Entry {
    /// `evidence` is wanted only for its allocation.
    pub(super) fn new(started: &Started, stamp: Stamp, age: Age, mut evidence: Vec<Seq>) -> Self {
        let dispatch = Dispatch {
            id: started.dispatch,
            workflow: WorkflowId::default(),
            session: started.session.clone(),
            call_id: started.call.clone(),
            message_id: started.message.clone(),
            role: Role::default(),
            label: None,
            mode: Mode::Foreground,
            status: Status::Running,
            child_id: None,
            job_id: None,
            plan_id: None,
            task_id: None,
            task_category: None,
            verdict: started.verdict,
            host: started.host.clone(),
            started_at: started.at.unwrap_or(stamp.at),
            ended_at: None,
            duration_ms: None,
            tokens: None,
            usage: None,
            model_usage: Vec::new(),
            model: None,
            cost_usd: None,
            failure_reason: None,
            resumes: None,
            corrected_from: None,
            ended_by: None,
            linked_by: None,
            lost_cause: None,
            late: false,
            host_status: None,
            stop_requested: false,
            collected: false,
        };
        evidence.clear();
        evidence.push(stamp.seq);
        let mut entry = Self {
            dispatch,
            age,
            answered: false,
            watch: started.watch,
            silence_timeout: started.silence_ms,
            has_host_start_time: started.at.is_some(),
            has_log_usage: false,
            label_key: None,
            evidence,
        };
        entry.describe(&started.description);
        entry
    }

    /// What it can have in common with a child.
    pub fn names(&self) -> impl Iterator<Item = Name> + use<> {
        let Dispatch { job_id, child_id, .. } = &self.dispatch;
        Name::all_of(self.label_key, job_id.as_ref(), child_id.as_ref())
    }

    /// The host's own time for its start.
    pub fn host_start_time(&self) -> Option<Timestamp> {
        self.has_host_start_time.then_some(self.dispatch.started_at)
    }

    /// Whether it runs, and its call has no answer yet.
    pub fn is_in_flight(&self) -> bool {
        self.dispatch.status == Status::Running && !self.answered
    }

    /// Whether its caller's log may yet list its child.
    pub(super) fn awaits_child(&self) -> bool {
        self.dispatch.status == Status::Running
            || !self.answered
            || self.dispatch.child_id.is_none() && self.dispatch.mode != Mode::Foreground
    }

    /// The part of `offered` that would fill a blank.
    pub fn blanks_in(&self, offered: Description) -> Description {
        let known = &self.dispatch;
        Description {
            role: if known.role.is_empty() { offered.role } else { Role::default() },
            label: offered.label.filter(|_| known.label.is_none()),
            plan: offered.plan.filter(|_| known.plan_id.is_none()),
            task: offered.task.filter(|_| known.task_id.is_none()),
            category: offered.category.filter(|_| known.task_category.is_none()),
        }
    }

    pub(super) fn evolve(&mut self, stamp: Stamp, event: &Event) {
        let dispatch = &mut self.dispatch;
        match event {
            Event::Described { description, .. } => self.describe(description),
            Event::Acked { mode, job, child, .. } => {
                (dispatch.mode, dispatch.job_id, self.answered) = (*mode, job.clone(), true);
                dispatch.host_status = None;
                self.link(child.as_ref(), Proof::Answer);
            }
            Event::Settled { ending, by, child, usage, usage_detail, reason, at, .. } => {
                dispatch.late = dispatch.lost_cause.is_some();
                (dispatch.status, dispatch.collected) = ((*ending).into(), false);
                (dispatch.ended_by, dispatch.ended_at) = (Some(*by), Some(at.unwrap_or(stamp.at)));
                dispatch.failure_reason.clone_from(reason);
                self.set_usage(*by, *usage, usage_detail.as_deref());
                self.answered = true;
                self.link(child.as_ref(), Proof::Answer);
            }
            Event::Corrected(correction) => self.apply_correction(stamp, correction),
            Event::Amended(amendment) => self.apply_amendment(amendment),
            Event::Lost { cause, .. } => {
                (dispatch.status, dispatch.lost_cause) = (Status::Lost, Some(*cause));
            }
            Event::Reopened(reopened) => {
                (dispatch.status, dispatch.collected) = (Status::Running, false);
                (dispatch.lost_cause, self.watch) = (None, reopened.watch);
            }
            Event::Linked { child, proof, .. } => self.link(Some(child), *proof),
            Event::StatusNoted { word, .. } => dispatch.host_status = Some(word.clone()),
            Event::StopRequested { .. } => dispatch.stop_requested = true,
            Event::Collected { .. } => dispatch.collected = true,
            _ => {}
        }
        if self.evidence.last() != Some(&stamp.seq) {
            if self.evidence.len() == EVIDENCE_COMMITS_MAX {
                self.evidence.remove(EVIDENCE_COMMITS_MAX / 2);
            }
            self.evidence.push(stamp.seq);
        }
    }

    fn set_usage(&mut self, by: Evidence, usage: Usage, detail: Option<&UsageDetail>) {
        let dispatch = &mut self.dispatch;
        dispatch.duration_ms = usage.duration_ms.or(dispatch.duration_ms);
        if self.has_log_usage && by != Evidence::ChildLog {
            return;
        }
        dispatch.tokens = usage.tokens.or(dispatch.tokens);
        if let Some(detail) = detail {
            dispatch.tokens = Some(detail.total_tokens());
            dispatch.usage = Some(Box::new(detail.sum_classes()));
            dispatch.model_usage = detail.models().to_vec();
            dispatch.model = detail.find_main_model();
            dispatch.cost_usd = sum_costs(detail.models());
            self.has_log_usage = by == Evidence::ChildLog;
        }
    }

    fn apply_correction(&mut self, stamp: Stamp, correction: &Correction) {
        let dispatch = &mut self.dispatch;
        if correction.previous_child.is_some() {
            dispatch.child_id = None;
            dispatch.linked_by = None;
        }
        if correction.previous_ending.is_some() {
            dispatch.corrected_from = correction.previous_ending;
            dispatch.status = correction.ending.map_or(Status::Lost, Status::from);
            dispatch.ended_by = correction.ending.map(|_| correction.by);
            dispatch.ended_at = correction.ending.map(|_| correction.at.unwrap_or(stamp.at));
            dispatch.failure_reason.clone_from(&correction.reason);
            dispatch.late &= correction.ending.is_some();
            // A join has reported only the status that is now withdrawn.
            dispatch.collected = false;
        }
    }

    fn apply_amendment(&mut self, amendment: &Amendment) {
        self.set_usage(amendment.by, amendment.usage, amendment.usage_detail.as_deref());
        let dispatch = &mut self.dispatch;
        dispatch.failure_reason = amendment.reason.clone().or(dispatch.failure_reason.take());
        dispatch.resumes = amendment.resumes.or(dispatch.resumes);
        if amendment.confirms_ending {
            dispatch.ended_by = Some(amendment.by);
            dispatch.ended_at = amendment.at.or(dispatch.ended_at);
        }
    }

    fn describe(&mut self, Description { role, label, plan, task, category }: &Description) {
        let dispatch = &mut self.dispatch;
        if !role.is_empty() {
            dispatch.role = role.clone();
        }
        if let Some(label) = label {
            (dispatch.label, self.label_key) = (Some(label.text().clone()), label.key());
        }
        let fields = [&mut dispatch.plan_id, &mut dispatch.task_id, &mut dispatch.task_category];
        for (field, value) in fields.into_iter().zip([plan, task, category]) {
            if value.is_some() {
                field.clone_from(value);
            }
        }
    }

    fn link(&mut self, child: Option<&SessionId>, proof: Proof) {
        if child.is_some() && child != self.dispatch.child_id.as_ref() {
            (self.dispatch.child_id, self.dispatch.linked_by) = (child.cloned(), Some(proof));
        }
    }
}
