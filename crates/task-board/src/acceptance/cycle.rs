//! One execution's acceptance cycle: its budgets, its holds and what a pass is worth.
//!
//! This is a pure machine. Its decisions return [`GateEvent`]s, and only `evolve` changes it.

use flowledger_ledger::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Attempt, Contract, Examined, Policy, Snapshot, Stage, Terms};

/// This many quality failures close the cycle.
pub const QUALITY_FAILURES_MAX: usize = 2;
/// This many anomalies hold the run for a person.
pub const ANOMALIES_MAX: usize = 2;
/// Work that changes after a pass is judged again this often.
const REJUDGINGS_MAX: usize = 2;

/// An execution's acceptance record. It outlives the execution's settlement.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Verification {
    /// What the execution has to meet.
    pub contract: Contract,
    /// Its attempts, oldest first.
    pub attempts: Vec<Attempt>,
    /// Whether it is gated, or why not.
    pub applicability: Applicability,
    /// `true` from an attempt's start until its result is recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_flight: Option<bool>,
    /// Why the cycle closed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_reason: Option<String>,
    /// When it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_at: Option<Timestamp>,
    /// Since when the run waits for a person.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_at: Option<Timestamp>,
    /// Why it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_reason: Option<String>,
    /// Who forgave anomalies, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resets: Vec<Reset>,
    /// Where the session and the workspace stood before the prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// Whether an execution is gated.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Applicability {
    /// It cannot succeed without a pass.
    Enforced,
    /// The card opted out.
    Skipped,
    /// There is neither a judge nor a check.
    Disabled,
    /// The card runs one plain turn, so there is no goal to claim.
    GoalUnavailable,
    /// An imported team run that was not judged.
    TeamMember,
}

/// Where a cycle stands, for display.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Phase {
    /// The execution is not gated.
    Off,
    /// The cycle is closed.
    Failed,
    /// A person is needed.
    Held,
    /// An attempt is under way.
    Verifying,
    /// The last attempt passed.
    Passed,
    /// There is no verdict yet.
    Executing,
    /// There is a verdict, and no pass that stands.
    Repairing,
}

/// A person's forgiving of the anomalies so far.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reset {
    /// When.
    pub at: Timestamp,
    /// Who, as the request named them.
    pub by: String,
    /// How many attempts came before it.
    pub after_attempts: usize,
    /// When the hold that it lifted began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_at: Option<Timestamp>,
    /// When the session was then sent back to work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed_at: Option<Timestamp>,
}

/// Where an execution began.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    /// The session's last event before the prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after_seq: Option<u64>,
    /// The workspace's content then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Snapshot>,
    /// Why the workspace could not be read then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace_error: Option<String>,
}

/// A change to a [`Verification`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum GateEvent {
    /// The session is about to be prompted.
    Began(Origin),
    /// An attempt is about to run checks and pay the judge.
    AttemptStarted,
    /// It ended.
    AttemptEnded(Box<Attempt>),
    /// The run waits for a person.
    Held {
        /// Why.
        reason: String,
    },
    /// A person forgave the anomalies.
    Reset {
        /// Who.
        by: String,
    },
    /// The session was sent back to work after a hold.
    Resumed,
    /// No further attempt is allowed, and the run fails.
    Closed {
        /// Why.
        reason: String,
    },
}

/// What the end of its turn means for an execution.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Settlement {
    /// The turn's own outcome stands.
    Stands,
    /// The execution fails, for this reason.
    Fails(String),
    /// It stays open, and these events are recorded.
    Waits(Vec<GateEvent>),
}

/// What of a card bears on its gate.
#[derive(Debug, Clone, Copy)]
pub struct Card<'a> {
    /// Its rubric, threshold and checks.
    pub terms: &'a Terms,
    /// Whether it opts out.
    pub skips_verification: bool,
    /// Whether it runs as a goal.
    pub has_goal: bool,
}

impl Verification {
    /// The record of an execution that is about to start.
    pub fn arm(policy: &Policy, card: Card<'_>) -> Self {
        let contract = Contract::freeze(policy, card.terms, card.skips_verification);
        let applicability = match card {
            Card { skips_verification: true, .. } => Applicability::Skipped,
            _ if !contract.enabled => Applicability::Disabled,
            Card { has_goal: false, .. } => Applicability::GoalUnavailable,
            _ => Applicability::Enforced,
        };
        Self {
            contract,
            attempts: Vec::new(),
            applicability,
            in_flight: None,
            failed_reason: None,
            failed_at: None,
            held_at: None,
            held_reason: None,
            resets: Vec::new(),
            origin: None,
        }
    }

    /// Whether the execution needs a pass to succeed.
    pub fn is_enforced(&self) -> bool {
        self.applicability == Applicability::Enforced
    }

    /// Where the cycle stands.
    pub fn phase(&self) -> Phase {
        match self.attempts.last() {
            _ if !self.is_enforced() => Phase::Off,
            _ if self.failed_reason.is_some() => Phase::Failed,
            _ if self.held_at.is_some() => Phase::Held,
            _ if self.in_flight == Some(true) => Phase::Verifying,
            Some(last) if last.passed => Phase::Passed,
            _ if self.verdicts().next().is_none() => Phase::Executing,
            _ => Phase::Repairing,
        }
    }

    /// The pass that stands, for as long as the work stays what its evidence names.
    pub fn pass(&self) -> Option<&Attempt> {
        self.attempts.last().filter(|_| self.phase() == Phase::Passed)
    }

    /// How many more verdicts the cycle allows if all of them are failures.
    pub fn attempts_left(&self) -> usize {
        let failures = self.verdicts().filter(|verdict| !verdict.passed).count();
        let left = QUALITY_FAILURES_MAX.saturating_sub(failures);
        match self.verdicts().skip_while(|verdict| !verdict.passed).count().checked_sub(1) {
            Some(rejudgings) => left.min(REJUDGINGS_MAX.saturating_sub(rejudgings)),
            None => left,
        }
    }

    /// The anomalies that no person has forgiven.
    pub fn anomalies(&self) -> usize {
        let forgiven = self.resets.last().map_or(0, |reset| reset.after_attempts);
        self.attempts
            .iter()
            .skip(forgiven)
            .filter(|attempt| attempt.stage == Stage::Exception)
            .count()
    }

    /// Whether a hold was lifted, and the session has yet to be sent back to work.
    pub(crate) fn owes_resumption(&self) -> bool {
        let lifted = self.resets.iter().rfind(|reset| reset.held_at.is_some());
        self.held_at.is_none() && lifted.is_some_and(|reset| reset.resumed_at.is_none())
    }

    /// When a hold was last lifted.
    pub(crate) fn lifted_at(&self) -> Option<Timestamp> {
        self.resets.iter().rfind(|reset| reset.held_at.is_some()).map(|reset| reset.at)
    }

    /// Starts an attempt, or closes the cycle if none is left. Nothing, if it is not its turn.
    pub fn start_attempt(&self) -> Option<GateEvent> {
        match self.phase() {
            Phase::Off | Phase::Failed | Phase::Held | Phase::Verifying => None,
            _ if self.attempts_left() > 0 => Some(GateEvent::AttemptStarted),
            _ => Some(GateEvent::Closed {
                reason: "acceptance failed: the work changed again, and no attempt is left".into(),
            }),
        }
    }

    /// Records the attempt under way, and closes or holds the cycle if that spends a budget.
    pub fn end_attempt(&self, examined: Examined, now: Timestamp) -> Vec<GateEvent> {
        if self.in_flight != Some(true) {
            return Vec::new();
        }
        let attempt = examined.into_attempt(&self.attempts, self.contract.route.clone(), now);
        let consequence = match attempt.stage {
            Stage::Exception if self.anomalies() + 1 >= ANOMALIES_MAX => {
                Some(GateEvent::Held { reason: attempt.summary() })
            }
            Stage::Quality if !attempt.passed && self.attempts_left() <= 1 => {
                let reason = format!("acceptance failed for the last time: {}", attempt.summary());
                Some(GateEvent::Closed { reason })
            }
            _ => None,
        };
        [GateEvent::AttemptEnded(Box::new(attempt))].into_iter().chain(consequence).collect()
    }

    /// Forgives the anomalies, never the quality failures. Nothing, if there is none to forgive.
    pub fn reset(&self, by: String) -> Option<GateEvent> {
        let is_open = !matches!(self.phase(), Phase::Off | Phase::Failed);
        (is_open && (self.held_at.is_some() || self.anomalies() > 0))
            .then_some(GateEvent::Reset { by })
    }

    /// What follows when the turn ends, `completed` or failed. A cancellation always stands.
    ///
    /// A pass waits too, until its work is shown to be unchanged.
    pub fn settlement(&self, completed: bool) -> Settlement {
        match self.phase() {
            Phase::Off => Settlement::Stands,
            Phase::Failed => Settlement::Fails(self.failed_reason.clone().unwrap_or_default()),
            Phase::Held => Settlement::Waits(Vec::new()),
            Phase::Verifying | Phase::Passed if completed => Settlement::Waits(Vec::new()),
            Phase::Verifying | Phase::Passed => Settlement::Stands,
            Phase::Executing | Phase::Repairing => match self.attempts.last() {
                Some(last) if last.stage == Stage::Exception => {
                    Settlement::Waits(vec![GateEvent::Held { reason: last.summary() }])
                }
                _ if !completed => Settlement::Stands,
                Some(last) => {
                    Settlement::Fails(format!("the run ended without a pass: {}", last.summary()))
                }
                None => Settlement::Fails(
                    "acceptance was never invoked: the agent made no claim".into(),
                ),
            },
        }
    }

    /// Applies an event that happened `at`.
    pub fn evolve(&mut self, event: &GateEvent, at: Timestamp) {
        match event {
            GateEvent::Began(origin) => self.origin = Some(origin.clone()),
            GateEvent::AttemptStarted => self.in_flight = Some(true),
            GateEvent::AttemptEnded(attempt) => {
                self.in_flight = None;
                self.attempts.push(Attempt::clone(attempt));
            }
            GateEvent::Held { reason } => {
                (self.held_at, self.held_reason) = (Some(at), Some(reason.clone()))
            }
            GateEvent::Reset { by } => {
                self.held_reason = None;
                self.resets.push(Reset {
                    at,
                    by: by.clone(),
                    after_attempts: self.attempts.len(),
                    held_at: self.held_at.take(),
                    resumed_at: None,
                });
            }
            GateEvent::Resumed => {
                let lifted = self.resets.iter_mut().rfind(|reset| reset.held_at.is_some());
                lifted.into_iter().for_each(|reset| reset.resumed_at = Some(at));
            }
            GateEvent::Closed { reason } => {
                self.failed_reason = Some(reason.clone());
                self.failed_at = Some(at);
            }
        }
    }

    /// The execution has its outcome, so nothing is under way or held any longer.
    pub(crate) fn wind_up(&mut self, at: Timestamp) {
        (self.held_at, self.held_reason) = (None, None);
        if self.in_flight.take() == Some(true) {
            let cut_short = Examined::aborted("the run ended during the attempt");
            self.attempts.push(cut_short.into_attempt(
                &self.attempts,
                self.contract.route.clone(),
                at,
            ));
        }
    }

    fn verdicts(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.iter().filter(|attempt| attempt.stage == Stage::Quality)
    }
}
