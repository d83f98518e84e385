//! Keeps each log's summary, and applies it once the dispatches that it concerns are recorded.

use std::{collections::BTreeSet, mem};

use flowledger_ledger::{
    ids::SessionId,
    read_model::Entry,
    signal::{Observation, RunState, Signal},
};
use foldhash::HashSet;

use super::Pass;
use crate::{
    dialect::claude_code::ownership_key,
    engine::Scope,
    import::{
        ImportError,
        reading::Reading,
        reconcile::{self, SourcedSummary, Summaries},
    },
};

const CALLERS_PER_QUERY_MAX: usize = 256;

/// The sessions whose dispatches may disagree with the summaries.
#[derive(Default)]
pub(super) struct Outdated {
    /// All those whose dispatches are to be loaded.
    sessions: BTreeSet<SessionId>,
    /// Those with new signals. All their children are looked at.
    callers: HashSet<SessionId>,
    /// Those with a new summary.
    logs: HashSet<SessionId>,
    /// Those with a dispatch that the silence timeout concerns.
    open_callers: BTreeSet<SessionId>,
}

impl Outdated {
    pub(super) fn add_caller(&mut self, caller: &SessionId) {
        if !self.callers.contains(caller) {
            self.callers.insert(caller.clone());
            self.sessions.insert(caller.clone());
        }
    }
}

impl Pass<'_> {
    pub(super) async fn store_summaries(
        &mut self,
        reading: &mut Reading,
    ) -> Result<(), ImportError> {
        for mut summary in mem::take(&mut reading.found.summaries) {
            let (progress, session) = (&mut self.importer.progress, summary.session.clone());
            let mut roots = Vec::from_iter(summary.caller.clone());
            if let Some(previous) = progress.get_summary(&session).await? {
                // In a continued session a child's log names the new session, which did not call it.
                let first_caller = previous.summary.caller.clone();
                summary = summary.merge(previous.summary);
                summary.caller = first_caller.or(summary.caller);
                roots.extend(summary.caller.clone());
            }
            for root in roots {
                let key = ownership_key(root.as_str(), session.as_str());
                self.outdated
                    .sessions
                    .extend(progress.claimant(key).await?.into_iter().chain([root]));
            }
            let (file, line) = (reading.name.clone(), reading.cursor.lines.max(1));
            progress.set_summary(&SourcedSummary { summary, file, line })?;
            self.outdated.sessions.insert(session.clone());
            self.outdated.logs.insert(session);
        }
        Ok(())
    }

    /// Records what the children's logs say of their dispatches, and the callers' titles.
    pub(super) async fn report_runs(&mut self) -> Result<(), ImportError> {
        let sessions = Vec::from_iter(mem::take(&mut self.outdated.sessions));
        let (callers, logs) =
            (mem::take(&mut self.outdated.callers), mem::take(&mut self.outdated.logs));
        self.wait_until_in_flight(0).await?;
        for sessions in sessions.chunks(CALLERS_PER_QUERY_MAX) {
            let entries = self.importer.flow.reader().list_entries(sessions.to_vec()).await?;
            let mut summaries = Summaries::default();
            let mut titled = HashSet::default();
            for Entry { dispatch, .. } in &entries {
                let is_outdated = |log| callers.contains(&dispatch.session) || logs.contains(log);
                if let Some(child) = dispatch.child_id.as_ref().filter(|child| is_outdated(child)) {
                    self.load_summary(child, &mut summaries).await?;
                }
                if is_outdated(&dispatch.session) && titled.insert(&dispatch.session) {
                    self.report_title(&dispatch.session).await?;
                }
                if reconcile::depends_on_liveness(dispatch) {
                    self.outdated.open_callers.insert(dispatch.session.clone());
                }
            }
            for report in reconcile::report_runs(&entries, &summaries) {
                if matches!(&report.signal, Signal::RunReported(run) if run.state == Some(RunState::Working))
                {
                    self.outdated.open_callers.insert(report.session.clone());
                }
                self.send(report).await?;
            }
        }
        Ok(())
    }

    async fn report_title(&mut self, session: &SessionId) -> Result<(), ImportError> {
        if let Some(log) = self.importer.progress.get_summary(session).await?
            && let Some(title) = log.summary.title.clone()
        {
            let titled = Observation::new(session.clone(), Signal::SessionTitled { title });
            self.send(log.add_source(titled)).await?;
        }
        Ok(())
    }

    /// Dates the open dispatches by their logs, and loses those that have been silent too long.
    /// It runs last, since until then an ending may still be read.
    pub(super) async fn report_liveness(&mut self) -> Result<(), ImportError> {
        let callers = Vec::from_iter(mem::take(&mut self.outdated.open_callers));
        self.wait_until_in_flight(0).await?;
        let mut signs = Vec::new();
        for callers in callers.chunks(CALLERS_PER_QUERY_MAX) {
            let entries = self.importer.flow.reader().list_entries(callers.to_vec()).await?;
            let mut summaries = Summaries::default();
            for Entry { dispatch, .. } in &entries {
                if reconcile::depends_on_liveness(dispatch) {
                    for session in dispatch.child_id.iter().chain([&dispatch.session]) {
                        self.load_summary(session, &mut summaries).await?;
                    }
                }
            }
            signs.extend(reconcile::report_liveness(&entries, &summaries));
        }
        if signs.is_empty() {
            return Ok(());
        }
        signs.sort_by_key(|sign| std::cmp::Reverse(sign.at));
        for sign in signs {
            self.send(sign).await?;
        }
        self.wait_until_in_flight(0).await?;
        Ok(self.importer.flow.engine().run_due_work(Scope::Sessions(callers)).await?)
    }

    async fn load_summary(
        &mut self,
        session: &SessionId,
        summaries: &mut Summaries,
    ) -> Result<(), ImportError> {
        if !summaries.contains_key(session) {
            let log = self.importer.progress.get_summary(session).await?;
            summaries.extend(log.map(|log| (session.clone(), log)));
        }
        Ok(())
    }
}
