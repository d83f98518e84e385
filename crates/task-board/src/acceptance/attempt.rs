//! The record of one try at acceptance.

use std::fmt;

use flowledger_ledger::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::{CheckReport, Judgement, Redactor, Route, Score, excerpt::Excerpt, hearing::ROUNDS};

pub(super) const ERROR_CHARS_MAX: usize = 500;

/// One try at acceptance, and how it ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Attempt {
    /// Its number among the attempts of its stage, from 1.
    pub index: usize,
    /// When it ended.
    pub at: Timestamp,
    /// Whether it gave a verdict.
    pub stage: Stage,
    /// Whether the work was accepted.
    pub passed: bool,
    /// The judge's total; 0 if no judge scored the work.
    pub score: Score,
    /// The total of a run that did nothing.
    pub baseline: Score,
    /// The score on each criterion.
    pub criteria: Vec<CriterionScore>,
    /// The judge's findings, each with a quote from the evidence. They are a model's words.
    pub findings: Vec<String>,
    /// The checks that ran. They stop at the first failure.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckReport>,
    /// What the judge cost.
    pub usage: Usage,
    /// What the evidence was.
    pub evidence: EvidenceSummary,
    /// The model that was asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<Route>,
    /// How the scores were read.
    #[serde(default)]
    pub channel: Channel,
    /// How often each criterion was to be asked.
    pub rounds: usize,
    /// What went wrong, for an anomaly.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The kind of that anomaly.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_kind: Option<AnomalyKind>,
}

/// Which budget an [`Attempt`] is charged to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// The work passed or failed.
    Quality,
    /// An anomaly left the work unjudged.
    Exception,
}

/// How a judge gives its scores.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Channel {
    /// As a letter between tags.
    #[default]
    ExplicitTag,
}

/// How the work did on one criterion.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CriterionScore {
    /// The criterion's id.
    pub id: String,
    /// Its name.
    pub name: String,
    /// The work's mean over both rounds.
    pub score: Score,
    /// The baseline's.
    pub baseline: Score,
    /// What the work had to reach.
    pub threshold: Score,
    /// Whether it did.
    pub passed: bool,
}

/// The cost of an attempt, failed and repeated requests included.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    /// Requests made.
    pub calls: usize,
    /// Tokens in prompts.
    pub input_tokens: u64,
    /// Tokens in answers.
    pub output_tokens: u64,
    /// Tokens spent on reasoning.
    pub reasoning_tokens: u64,
    /// `true` if some request reported no tokens, so that the counts are a lower bound.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage_incomplete: Option<bool>,
}

/// What is kept of the evidence. The evidence itself is never stored.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EvidenceSummary {
    /// The length of the trace.
    pub chars: usize,
    /// The length of the entries that did not fit into it.
    pub omitted_characters: usize,
    /// The entries in the window, shown or not.
    pub entries: usize,
    /// SHA-256 of the task, the trace and the host's observations, with a NUL between each.
    pub hash: String,
    /// The window's first event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_seq: Option<u64>,
    /// Its last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_seq: Option<u64>,
    /// How many files changed, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace_files: Option<usize>,
    /// Why that is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace_error: Option<String>,
    /// SHA-256 over the metadata of all files, ignored ones included, as the checks left them. If
    /// it differs when the turn ends, the checks run again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// SHA-256 over the tool calls and the workspace. A pass holds while this stays the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub work_hash: Option<String>,
}

/// Why an attempt gave no verdict.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum AnomalyKind {
    /// No judge serves the frozen route.
    RouteUnavailable,
    /// The judge did not answer.
    Timeout,
    /// The credentials were refused.
    Auth,
    /// The answer was empty, cut short or without scores.
    Parse,
    /// The judging ran out of time, or the host stopped during it.
    Aborted,
    /// Any other failed request, rate limits included.
    Request,
    /// A check could not be started, or the workspace kept changing during the checks.
    Check,
}

impl fmt::Display for AnomalyKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A failure of the gate's means, which says nothing about the work.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Anomaly {
    /// Its kind.
    pub kind: AnomalyKind,
    /// What happened: one redacted, bounded line.
    pub detail: String,
}

impl Anomaly {
    /// Cleans `detail` for the record.
    pub fn new(kind: AnomalyKind, detail: &str, redactor: &Redactor) -> Self {
        Self { kind, detail: redactor.line(detail, ERROR_CHARS_MAX) }
    }
}

/// What an examination found, before the cycle numbers it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Examined {
    /// The verdict, of the checks alone if no judge was asked.
    pub outcome: Result<Judgement, Anomaly>,
    /// The checks that ran.
    pub checks: Vec<CheckReport>,
    /// What the judge cost.
    pub usage: Usage,
    /// What the evidence was.
    pub evidence: EvidenceSummary,
}

impl Examined {
    /// An attempt that started and never reported. The judge may have been paid, so it counts.
    pub fn interrupted() -> Self {
        Self::aborted("the attempt was interrupted before its result was recorded")
    }

    pub(crate) fn aborted(why: &str) -> Self {
        Self {
            outcome: Err(Anomaly::new(AnomalyKind::Aborted, why, &Redactor::default())),
            checks: Vec::new(),
            usage: Usage { usage_incomplete: Some(true), ..Usage::default() },
            evidence: EvidenceSummary::default(),
        }
    }

    pub(super) fn into_attempt(
        self,
        earlier: &[Attempt],
        route: Option<Route>,
        at: Timestamp,
    ) -> Attempt {
        let (stage, verdict, anomaly) = match self.outcome {
            Ok(verdict) => (Stage::Quality, verdict, None),
            Err(anomaly) => (Stage::Exception, Judgement::default(), Some(anomaly)),
        };
        Attempt {
            index: 1 + earlier.iter().filter(|attempt| attempt.stage == stage).count(),
            at,
            stage,
            passed: verdict.passed,
            score: verdict.score,
            baseline: verdict.baseline,
            criteria: verdict.criteria,
            findings: verdict.findings,
            checks: self.checks,
            usage: self.usage,
            evidence: self.evidence,
            route,
            channel: Channel::ExplicitTag,
            rounds: ROUNDS,
            error_kind: anomaly.as_ref().map(|anomaly| anomaly.kind),
            error: anomaly.map(|anomaly| anomaly.detail),
        }
    }
}

impl Attempt {
    /// Why it ended as it did, in one line.
    pub fn summary(&self) -> String {
        if self.stage == Stage::Exception {
            return self.error.clone().unwrap_or_else(|| "no verdict".to_owned());
        }
        if let Some(check) = self.checks.iter().find(|check| !check.passed) {
            return check.to_string();
        }
        let Some(CriterionScore { threshold, .. }) = self.criteria.first() else {
            return format!("the checks {}", if self.passed { "passed" } else { "failed" });
        };
        let failed = self.criteria.iter().filter(|criterion| !criterion.passed);
        let failed: Vec<_> = failed.map(|low| format!("{} {}", low.name, low.score)).collect();
        let totals =
            format!("total {}, threshold {threshold}, baseline {}", self.score, self.baseline);
        match (self.passed, failed.is_empty()) {
            (true, _) => totals,
            (false, true) => format!("{totals}; no better than doing nothing"),
            (false, false) => format!("{totals}; below the threshold: {}", failed.join(", ")),
        }
    }
}
