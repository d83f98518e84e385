//! The jobs of the acceptance gate.

use std::time::Duration;

use flowledger_ledger::{ids::SessionId, telemetry};
use futures_util::FutureExt;

use super::{BoardError, actor::Message, jobs::Worker};
use crate::{
    ExecutionRef, HostError,
    acceptance::{
        Acceptance, CHECK_RUNS_MAX, Decision, Examined, GOAL_BLOCK_CODE, Phase, Subject, Trace,
    },
    goal_objective,
    machine::{GateNews, Progress, State},
};

/// For reading a session or a workspace, which may be large.
const READ_TIME_MAX: Duration = Duration::from_secs(300);
const RESUMPTION: &str = "A person has lifted the hold on this run. Make sure that the work is \
                          finished, then claim completion again.";

/// An execution to examine, as of the moment that its examination began.
pub(super) struct Case {
    subject: Subject,
    /// Whether its session has finished, so that nobody is left to claim again.
    is_final: bool,
}

impl Case {
    pub(super) fn of(state: &State, of: &ExecutionRef, is_final: bool) -> Option<Self> {
        let execution = state.working(of)?;
        // A card that has run cannot be edited, unlike the goal in its session.
        let mut statement = state.task(&of.task_id)?.statement().to_owned();
        for teammate in state.teammates_of(&of.task_id) {
            statement += &format!("\n\nGiven to a teammate:\n{}", teammate.statement());
        }
        let subject = Subject {
            session: execution.session_id.clone()?,
            started_at: execution.window_start(),
            statement,
            verification: execution.gate()?.clone(),
        };
        Some(Self { subject, is_final })
    }

    fn checking_time_max(&self) -> Duration {
        let checks = self.subject.verification.contract.checks.iter();
        checks.map(|check| check.timeout()).sum::<Duration>() * CHECK_RUNS_MAX + READ_TIME_MAX
    }
}

impl Worker {
    /// Notes where the session and its workspace stand, before the prompt can change either.
    pub(super) async fn origin(&mut self, session: &SessionId) -> Option<Progress> {
        let acceptance = self.link.options.acceptance.clone()?;
        let origin = self.read(acceptance.origin(session)).await.ok()?;
        Some(Progress::Gate(GateNews::Began(origin)))
    }

    pub(super) async fn examine(
        mut self,
        of: ExecutionRef,
        case: Option<Case>,
    ) -> Result<(), BoardError> {
        let decision = match case {
            Some(case) => self
                .decide(&of, &case)
                .await
                .unwrap_or_else(|error| Some(Decision::gate_error(error))),
            None => Some(Decision::run_over()),
        };
        decision
            .into_iter()
            .for_each(|decision| self.link.tell(Message::Decided(of.clone(), decision)));
        Ok(())
    }

    /// `None` means that an attempt was recorded, from which the actor takes the decision.
    async fn decide(
        &mut self,
        of: &ExecutionRef,
        case: &Case,
    ) -> Result<Option<Decision>, BoardError> {
        let Case { subject, is_final } = case;
        let link = self.link.clone();
        let report = |news| link.report(of, Progress::Gate(news));
        if subject.verification.phase() == Phase::Verifying {
            // The result of the last attempt could not be written.
            return report(GateNews::interrupted()).await.map(|_| None);
        }
        if let Some(ledger) = link.options.ledger.as_ref().filter(|_| !is_final) {
            match ledger.running(&subject.session).await {
                Ok(0) => {}
                Ok(_) => return Ok(Some(Decision::children_running())),
                Err(error) => return Ok(Some(Decision::gate_error(error))),
            }
        }
        let unjudged = self.unjudged_work(link.options.acceptance.as_ref(), case).await;
        let (acceptance, trace) = match unjudged {
            Ok(Some(work)) => work,
            nothing_to_judge => {
                let error = nothing_to_judge.err().map(|error| error.0);
                if *is_final {
                    report(error.clone().map_or(GateNews::Unchanged, GateNews::Unconfirmed))
                        .await?;
                }
                return Ok(Some(error.map_or_default(Decision::gate_error)));
            }
        };

        report(GateNews::Starting).await?;
        let wanted = of.clone();
        let phase = link.read(move |view| {
            Ok(view.state.working(&wanted).and_then(|it| Some(it.gate()?.phase())))
        });
        if phase.await? != Some(Phase::Verifying) {
            return Ok(Some(Decision::gate_error("the run changed meanwhile")));
        }
        let limit = case.checking_time_max().saturating_add(acceptance.get_judging_timeout());
        let examining = acceptance.examine(subject, trace, &link.options.clock);
        let examined = self.call_within(limit, || examining.map(Ok).boxed()).await;
        let examined = Box::new(examined.unwrap_or_else(|error| Examined::aborted(&error.0)));
        let verdict = examined.outcome.as_ref().ok().map(|it| (it.passed, it.score));
        let was_scored = examined.outcome.as_ref().is_ok_and(|it| !it.criteria.is_empty());
        report(GateNews::Examined(examined)).await?;
        if let Some((passed, score)) = verdict {
            tracing::info!(
                name: telemetry::EVALUATION_RESULT,
                target: telemetry::VERDICT_TARGET,
                {
                    { telemetry::EVALUATION_NAME } = "acceptance",
                    { telemetry::SCORE_LABEL } = if passed { "pass" } else { "fail" },
                    { telemetry::SCORE_VALUE } = was_scored.then(|| f64::from(score)),
                    { telemetry::CONVERSATION_ID } = subject.session.as_str(),
                },
                "{}",
                telemetry::EVALUATION_RESULT,
            );
        }
        Ok(None)
    }

    /// The session's trace, unless a pass covers its work.
    async fn unjudged_work<'a>(
        &mut self,
        acceptance: Option<&'a Acceptance>,
        case: &Case,
    ) -> Result<Option<(&'a Acceptance, Trace)>, HostError> {
        let subject = &case.subject;
        let passed_work = subject.verification.pass().map(|pass| &pass.evidence.work_hash);
        if passed_work == Some(&None) {
            // An imported pass is bound to nothing.
            return Ok(None);
        }
        let acceptance =
            acceptance.ok_or_else(|| HostError("the host has no acceptance set up".into()))?;
        let trace =
            self.read(acceptance.trace(subject)).await?.map_err(|error| HostError(error.0))?;
        let mut is_covered = match passed_work {
            Some(Some(passed)) => {
                self.read(acceptance.work_hash(subject, &trace)).await? == *passed
            }
            _ => false,
        };
        if is_covered && case.is_final {
            let clock = self.link.options.clock.clone();
            let rechecking = || acceptance.confirm_checks(subject, &clock).map(Ok).boxed();
            is_covered = self.call_within(case.checking_time_max(), rechecking).await?;
        }
        Ok((!is_covered).then_some((acceptance, trace)))
    }

    async fn read<T>(&mut self, reading: impl Future<Output = T> + Send) -> Result<T, HostError> {
        self.call_within(READ_TIME_MAX, || reading.map(Ok).boxed()).await
    }

    /// Waits for the examination under way. Returns whether there was one.
    pub(super) async fn outwait_examination(
        &mut self,
        of: &ExecutionRef,
    ) -> Result<bool, BoardError> {
        let landing = self.link.ask(|reply| Message::Follow(of.clone(), reply)).await?;
        let Some(landing) = landing else { return Ok(false) };
        Ok(self.wait(None, landing).await.is_some())
    }

    /// Keeps the host from giving further turns to a run that cannot go on.
    pub(super) async fn block_goal(
        mut self,
        session: SessionId,
        reason: String,
    ) -> Result<(), BoardError> {
        let Some(host) = self.link.options.host.clone() else { return Ok(()) };
        if let Err(error) = self.call(|| host.block_goal(&session, GOAL_BLOCK_CODE, &reason)).await
        {
            tracing::warn!(%session, "the host did not block a goal: {error}");
        }
        Ok(())
    }

    /// Sends a held session back to work. If the host fails at that, the deadline ends the run.
    pub(super) async fn resume(
        mut self,
        of: ExecutionRef,
        session: SessionId,
        goal: String,
    ) -> Result<(), BoardError> {
        let Some(host) = self.link.options.host.clone() else { return Ok(()) };
        let objective = goal_objective(&goal);
        let prompted = self.call(|| host.prompt(&session, RESUMPTION)).await;
        if let Err(error) = prompted.and(self.call(|| host.arm_goal(&session, &objective)).await) {
            tracing::warn!(%session, "the host did not resume a session: {error}");
        }
        self.link.report(&of, Progress::Gate(GateNews::Resumed)).await.map(drop)
    }
}
