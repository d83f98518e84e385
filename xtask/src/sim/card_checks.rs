//! The invariants of the board and its gate.

use std::{collections::BTreeSet, sync::atomic::Ordering::Relaxed, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use flowledger::{
    Reader, StoreError,
    acceptance::{Criterion, QUALITY_FAILURES_MAX, Stage, Verification},
    board::{Action, Execution, ExecutionRef, Filter, Page, Task, Verdict, View},
    testkit::Call,
};

use super::{cards::PROMPT, world::Sim};

/// A judge is asked twice about each criterion, with the runs in either order.
const ROUNDS: usize = 2;

fn everything(view: View<'_>) -> Result<(u64, Vec<Task>), StoreError> {
    let listing = view.list(&Filter::default(), Page::default())?;
    Ok((view.revision(), listing.tasks.into_iter().map(|view| view.task).collect()))
}

fn attempts_begun(execution: &Execution) -> usize {
    let begun =
        |cycle: &Verification| cycle.attempts.len() + usize::from(cycle.in_flight.is_some());
    execution.verification.as_deref().map_or(0, begun)
}

impl Sim {
    pub(super) async fn audit_board(&mut self) -> Result<()> {
        if !self.profile.has_board {
            return Ok(());
        }
        let live = self.harness.flow.board().await?.read(everything).await?;
        for storage in [self.harness.flow.storage().clone(), self.harness.journals_alone()] {
            let replayed = Reader::new(storage).board().await?.read(everything).await?;
            ensure!(replayed == live, "the board is {live:#?}\nbut a replay gives {replayed:#?}");
        }
        let (revision, tasks) = live;
        let replies = || self.cards.requests.iter().filter_map(|(_, reply)| reply.as_ref());
        let reached = replies().map(|reply| reply.revision).fold(self.cards.revision, u64::max);
        ensure!(revision >= reached, "the board went back from revision {reached} to {revision}");
        self.cards.revision = revision;

        let before = std::mem::take(&mut self.cards.executions);
        for task in tasks {
            let mut fires = BTreeSet::new();
            let open = task.executions.iter().filter(|execution| execution.is_open());
            ensure!(open.count() <= 1, "{} runs twice at once", task.id);
            for execution in task.executions {
                ensure!(execution.due_at.is_none_or(|due| fires.insert(due)), "a fire ran twice");
                let of =
                    ExecutionRef { task_id: task.id.clone(), execution_id: execution.id.clone() };
                self.check_execution(before.get(&of), &execution)
                    .with_context(|| format!("{:#?}\n{execution:#?}\n", before.get(&of)))?;
                self.cards.executions.insert(of, execution);
            }
        }
        let replies = self.cards.requests.iter().filter_map(|(_, reply)| reply.as_ref());
        for of in before.keys().chain(replies.flat_map(|reply| &reply.started)) {
            ensure!(self.cards.executions.contains_key(of), "an execution is gone: {of:?}");
        }
        let begun: usize = self.cards.executions.values().map(attempts_begun).sum();
        let asked = self.cards.judge_answers.load(Relaxed);
        let paid_for = begun * ROUNDS * Criterion::coding().len();
        ensure!(asked <= paid_for, "the judge answered {asked} times for {begun} attempts");
        self.check_launches()
    }

    fn check_execution(&self, before: Option<&Execution>, now: &Execution) -> Result<()> {
        fn attempts(execution: &Execution) -> &[flowledger::acceptance::Attempt] {
            execution.verification.as_ref().map_or(&[], |cycle| &cycle.attempts)
        }
        if let Some(before) = before {
            ensure!(before.is_open() || before == now, "a settled execution has changed");
            let is_kept = attempts(now).starts_with(attempts(before));
            ensure!(
                is_kept && attempts_begun(now) >= attempts_begun(before),
                "an attempt is refunded"
            );
        }
        let failures = attempts(now).iter().filter(|it| it.stage == Stage::Quality && !it.passed);
        let (failures, session) = (failures.count(), now.session_id.as_ref());
        ensure!(failures <= QUALITY_FAILURES_MAX, "the budget of attempts is overrun");
        let was_rejected = session.is_some_and(|session| self.cards.rejected.contains(session));
        ensure!(!was_rejected || failures > 0, "a rejected attempt is refunded");
        if now.own_result == Some(Verdict::Succeeded) && !now.inherited {
            let has_completed =
                session.is_some_and(|session| self.cards.completed.contains(session));
            ensure!(has_completed, "a success was invented");
            let is_gated = now.verification.as_ref().is_some_and(|cycle| cycle.is_enforced());
            let has_passed = attempts(now).last().is_some_and(|last| last.passed);
            ensure!(!is_gated || has_passed, "it succeeded without a pass");
        }
        Ok(())
    }

    /// The host names each session for its card and for the number of its execution.
    fn check_launches(&self) -> Result<()> {
        for (id, session) in self.harness.host.edit(|script| script.sessions.clone()) {
            let opens = |call: &&Call| matches!(call, Call::CreateSession | Call::SpawnTeammate);
            let prompts = session.prompts.iter().filter(|prompt| prompt.contains(PROMPT)).count();
            let is_once = session.calls.iter().filter(opens).count() <= 1 && prompts <= 1;
            ensure!(is_once, "{id} was launched twice: {session:?}");
            let (card, number) =
                id.as_str().split_once('#').context("a scripted session's name")?;
            let runs =
                self.cards.executions.keys().filter(|of| of.task_id.as_str() == card).count();
            ensure!(number.parse::<usize>()? <= runs, "{id} was launched for no execution");
        }
        Ok(())
    }

    /// Every agent finishes well, and a person lifts every hold. Then no run may stay open.
    pub(super) async fn finish_runs(&mut self) -> Result<()> {
        self.judge_gives(Some('A'));
        for round in 0..24 {
            self.audit_board().await?;
            let open = self.cards.executions.iter().filter(|(_, execution)| execution.is_open());
            let open: Vec<_> = open.map(|(of, _)| of.task_id.clone()).collect();
            if open.is_empty() {
                let executions = || self.cards.executions.values();
                let succeeded = executions().filter(|it| it.result == Some(Verdict::Succeeded));
                let counts = [
                    ("executions", executions().count()),
                    ("executions that succeeded", succeeded.count()),
                    ("attempts at acceptance", executions().map(attempts_begun).sum()),
                ];
                counts.into_iter().for_each(|(what, count)| self.count(what, count as u64));
                return Ok(());
            }
            open.into_iter().for_each(|task_id| self.request(Action::ResetAcceptance { task_id }));
            self.settle().await?;
            for session in self.sessions_at_work() {
                self.claim(session.clone());
                self.settle().await?;
                self.end_turn(session, true);
            }
            // Only the deadline ends a run whose session the host has failed to resume.
            let waits_out = round == 16 && self.profile.host_fails;
            self.harness.advance(Duration::from_secs(if waits_out { 5 * 3600 } else { 10 })).await;
            self.collect()?;
        }
        let open = self.cards.executions.iter().find(|(_, execution)| execution.is_working());
        bail!("a run stays open: {open:#?}")
    }
}
