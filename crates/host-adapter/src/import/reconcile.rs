//! What the summaries of logs change about the dispatches in the ledger.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use flowledger_ledger::{
    event::LostCause,
    ids::SessionId,
    read_model::{Dispatch, Entry, Status},
    signal::{Observation, Progress, Signal, Source},
    time::Timestamp,
};
use flowledger_pairing::is_changed_by_report;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::dialect::LogSummary;

/// A summary, and how far which file had been read for it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct SourcedSummary {
    pub(super) summary: LogSummary,
    pub(super) file: Arc<str>,
    pub(super) line: u64,
}

pub(super) type Summaries = HashMap<SessionId, SourcedSummary>;

impl SourcedSummary {
    pub(super) fn add_source(&self, observation: Observation) -> Observation {
        let source = Source { file: Arc::clone(&self.file), line: self.line };
        Observation { source: Some(source), ..observation }
    }
}

/// Whether a sign of life matters to `dispatch`.
pub(super) fn depends_on_liveness(dispatch: &Dispatch) -> bool {
    dispatch.status == Status::Running
        || dispatch.status == Status::Lost && dispatch.lost_cause == Some(LostCause::Silence)
}

/// The reports of the children in `summaries` that would change one of `entries`.
pub(super) fn report_runs(entries: &[Entry], summaries: &Summaries) -> Vec<Observation> {
    let mut runs_by_child = BTreeMap::<_, Vec<&Entry>>::new();
    for entry in entries {
        if let Some(child) =
            entry.dispatch.child_id.as_ref().filter(|id| summaries.contains_key(*id))
        {
            runs_by_child.entry(child).or_default().push(entry);
        }
    }
    let mut observations = Vec::new();
    for (child, mut runs) in runs_by_child {
        let log = &summaries[child];
        runs.sort_by_key(|entry| entry.dispatch.started_at);
        let dispatches = Vec::from_iter(runs.iter().map(|entry| &entry.dispatch));
        // There is one report for each dispatch, in their order.
        let mut runs = runs.iter();
        let is_change = |observation: &Observation| match &observation.signal {
            Signal::RunReported(report) => {
                runs.next().is_some_and(|entry| is_changed_by_report(entry, report))
            }
            _ => true,
        };
        let changes = log.summary.report_runs(&dispatches).into_iter().filter(is_change);
        observations.extend(changes.map(|observation| log.add_source(observation)));
    }
    observations
}

/// When each open dispatch was last alive: by its child's log, or without one by its caller's.
///
/// The newest goes first, because a child's sign of life is its ancestors' too.
pub(super) fn report_liveness(entries: &[Entry], summaries: &Summaries) -> Vec<Observation> {
    let mut latest_runs = HashMap::default();
    for Entry { dispatch, .. } in entries {
        latest_runs.extend(dispatch.child_id.as_ref().map(|child| (child, dispatch.id)));
    }
    let report = |entry: &Entry| {
        let dispatch = &entry.dispatch;
        let is_running = dispatch.status == Status::Running;
        let child = dispatch.child_id.as_ref();
        let child = child.filter(|child| is_running || latest_runs[child] == dispatch.id);
        // That the caller goes on does not show that a lost child is back.
        let caller = is_running.then_some(&dispatch.session);
        let log = child.into_iter().chain(caller).find_map(|session| summaries.get(session))?;
        let at: Timestamp =
            log.summary.last_record_at?.max(entry.host_start_time().unwrap_or_default());
        let progress = Progress::new(dispatch.call_id.clone()).message(dispatch.message_id.clone());
        let observation = Observation::new(dispatch.session.clone(), progress);
        Some(log.add_source(Observation {
            host: Some(dispatch.host.clone()),
            at: Some(at),
            ..observation
        }))
    };
    let open = entries.iter().filter(|entry| depends_on_liveness(&entry.dispatch));
    let mut observations = Vec::from_iter(open.filter_map(report));
    observations.sort_by_key(|observation| Reverse(observation.at));
    observations
}
