//! What no hook reported, from the logs that a hook's payload leads to.

mod child_log;
mod known;

use std::{collections::BTreeSet, path::Path, time::Duration};

use flowledger_ledger::{
    ids::{DispatchId, SessionId},
    read_model::{Dispatch, Entry, Filter, Status},
    signal::{Answer, AnswerKind, CallEnded, Observation, Signal},
    time::Timestamp,
};
use foldhash::HashSet;

use self::known::KnownDispatches;
use super::{
    ImportError,
    reading::Reading,
    reconcile::{self, SourcedSummary, Summaries},
};
use crate::{
    Error, Reader,
    dialect::{HookEvent, get_last_segment},
    event::Mode,
};

/// For this long after its ending, the logs are still read for corrections to a dispatch.
const CORRECTION_WINDOW: Duration = Duration::from_secs(3600);

/// Brings the ledger up to date with the logs of one hook's session tree.
///
/// Call the methods in their order here, and record what each returns before calling the next. A
/// log that is not there says nothing, and none is read while the ledger has nothing that it could
/// concern.
#[derive(Debug)]
pub struct HookLogs {
    reader: Reader,
    event: HookEvent,
    now: Timestamp,
    /// The dispatches that were open or had just ended, at any step.
    active: HashSet<DispatchId>,
    summaries: Summaries,
    /// The tree's dispatches, until a step returns something that changes them.
    entries: Option<Vec<Entry>>,
}

/// Reads the whole of `path`, and adds its summaries to `summaries`.
async fn read_log(path: &Path, summaries: &mut Summaries) -> Result<Vec<Observation>, ImportError> {
    let owned_path = path.to_owned();
    let reading = tokio::task::spawn_blocking(move || Reading::read_whole(&owned_path));
    let found = reading.await.map_err(|_| Error::Closed)?.map_err(ImportError::Transcript)?;
    for summary in found.summaries {
        let log = SourcedSummary { summary, file: path.to_string_lossy().into(), line: 1 };
        summaries.insert(log.summary.session.clone(), log);
    }
    Ok(found.observations)
}

impl HookLogs {
    /// `now` is the time of the hook.
    pub fn new(reader: Reader, event: HookEvent, now: Timestamp) -> Self {
        Self {
            reader,
            event,
            now,
            active: HashSet::default(),
            summaries: Summaries::default(),
            entries: None,
        }
    }

    /// Every dispatch in the tree, oldest first.
    async fn list_entries(&mut self) -> Result<Vec<Entry>, Error> {
        if let Some(entries) = self.entries.take() {
            return Ok(entries);
        }
        let mut callers =
            BTreeSet::from_iter(self.reader.subtree(&self.event.root).await?.sessions);
        // A child that runs in the foreground is not linked until it has finished.
        callers.insert(self.event.session.clone());
        let entries = self.reader.list_entries(Vec::from_iter(callers)).await?;
        let is_active = |dispatch: &&Dispatch| {
            dispatch.status.ending().is_none()
                || dispatch.ended_at.is_none_or(|at| at + CORRECTION_WINDOW > self.now)
        };
        let active = entries.iter().map(|entry| &entry.dispatch).filter(is_active);
        self.active.extend(active.map(|dispatch| dispatch.id));
        Ok(entries)
    }

    /// The answers, notices and restarts that the callers' transcripts have for known children.
    pub async fn read_transcripts(&mut self) -> Result<Vec<Observation>, ImportError> {
        let mut known = KnownDispatches::default();
        let entries = self.list_entries().await?;
        for Entry { dispatch, .. } in &entries {
            known.insert(dispatch, self.active.contains(&dispatch.id));
        }
        // This session may continue another, whose children then report here.
        for dispatch in self.reader.read_unpriced(Filter::all().status(Status::Running)).await? {
            known.insert_job(&dispatch);
        }
        if known.is_empty() {
            self.entries = Some(entries);
            return Ok(Vec::new());
        }
        let mut observations = Vec::new();
        for path in self.event.transcripts.iter().filter(|path| path.is_file()) {
            observations.extend(read_log(path, &mut self.summaries).await?);
        }
        let mut observations = known.select(observations, &self.event.observations);
        if let Some(log) = self.summaries.get(&self.event.root).filter(|_| !self.active.is_empty())
            && let Some(title) = log.summary.title.clone()
        {
            let titled = Observation::new(self.event.root.clone(), Signal::SessionTitled { title });
            observations.push(log.add_source(titled));
        }
        self.entries = observations.is_empty().then_some(entries);
        Ok(observations)
    }

    /// The endings, usage and signs of life that the children's own logs have.
    pub async fn read_child_logs(&mut self) -> Result<Vec<Observation>, ImportError> {
        let entries = self.list_entries().await?;
        let mut child_logs = Summaries::default();
        let mut visited = HashSet::default();
        for Entry { dispatch, .. } in &entries {
            let is_active = |other: &Entry| {
                other.dispatch.child_id == dispatch.child_id
                    && self.active.contains(&other.dispatch.id)
            };
            let Some(child) = dispatch.child_id.as_ref().filter(|child| visited.insert(*child))
            else {
                continue;
            };
            if let Some(log) = self.summaries.remove(child) {
                child_logs.insert(child.clone(), log);
            } else if entries.iter().any(is_active)
                && let Some(path) = child_log::find(&self.event, child, dispatch.started_at)
            {
                read_log(&path, &mut child_logs).await?;
            }
        }
        let mut observations = reconcile::report_runs(&entries, &child_logs);
        observations.extend(reconcile::report_liveness(&entries, &child_logs));
        Ok(observations)
    }

    /// The start or the answer of the hook's follow-up, if that restarts a child that had ended.
    pub async fn resolve_follow_up(&mut self) -> Result<Option<Observation>, ImportError> {
        let Some(follow_up) = self.event.follow_up.clone() else { return Ok(None) };
        let entries = self.list_entries().await?;
        let (call, target) = (&follow_up.start.call_id, follow_up.target.as_str());
        let mut dispatches = entries.iter().rev().map(|entry| &entry.dispatch);
        let is_started =
            dispatches.clone().any(|it| it.call_id == *call && it.session == self.event.session);
        let is_target = |dispatch: &&Dispatch| {
            let job = dispatch.job_id.as_ref().map(|job| job.as_str());
            dispatch.call_id != *call
                && (dispatch.child_id.as_ref().is_some_and(|child| child.as_str() == target)
                    || job.is_some_and(|job| job == target || get_last_segment(job) == target))
        };
        let Some(previous) = dispatches.find(is_target) else { return Ok(None) };
        let signal: Signal = match follow_up.is_delivered {
            None if previous.status == Status::Running => return Ok(None),
            None => follow_up.start.role(previous.role.clone()).into(),
            Some(_) if !is_started => return Ok(None),
            Some(true) => CallEnded::new(call.clone(), build_restart_ack(previous)).into(),
            Some(false) => CallEnded::new(call.clone(), Answer::error()).into(),
        };
        Ok(Some(self.observe(self.event.session.clone(), signal)))
    }

    /// For a session that has ended, the same news for each caller in its tree.
    pub async fn end_sessions(&mut self) -> Result<Vec<Observation>, ImportError> {
        let dispatches = self.list_entries().await?.into_iter().map(|entry| entry.dispatch);
        let running = dispatches.filter(|dispatch| dispatch.status == Status::Running);
        let callers = BTreeSet::from_iter(running.map(|dispatch| dispatch.session));
        Ok(callers.into_iter().map(|caller| self.observe(caller, Signal::SessionEnded)).collect())
    }

    fn observe(&self, session: SessionId, signal: Signal) -> Observation {
        Observation { host: Some(self.event.host.clone()), ..Observation::new(session, signal) }
    }
}

fn build_restart_ack(previous: &Dispatch) -> Answer {
    let child = previous.child_id.clone();
    let answer = match previous.mode {
        Mode::Continuable => Answer::new(AnswerKind::Continuable).job(previous.job_id.clone()),
        _ => {
            let job = child.as_ref().and_then(|child| child.as_str().parse().ok());
            Answer::new(AnswerKind::Background).job(previous.job_id.clone().or(job))
        }
    };
    answer.child(child)
}
