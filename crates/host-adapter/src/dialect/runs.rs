//! Which turns of a child's log belong to which of its dispatches, and what they prove.

use flowledger_ledger::{
    event::{Ending, Evidence, Mode},
    read_model::{Dispatch, Status},
    signal::{CallStarted, Observation, RunReported, RunState, Signal},
    text::Label,
    time::Timestamp,
    usage::UsageDetail,
};

use super::{LogSummary, millis_between, summary::Turn};

impl LogSummary {
    /// What this child's log says of `dispatches`, which are all those linked to it, oldest first.
    /// Recording the result ends, corrects and measures them. Recording it again changes nothing.
    pub fn report_runs(&self, dispatches: &[&Dispatch]) -> Vec<Observation> {
        let mut observations = Vec::new();
        let mut turns = self.get_own_turns(dispatches);
        for (index, dispatch) in dispatches.iter().enumerate() {
            let next = dispatches.get(index + 1);
            let run_length = match next {
                None => turns.len(),
                Some(_) if turns.iter().any(|turn| turn.updated_at.is_none()) => 1,
                Some(next) => turns.partition_point(|turn| turn.updated_at < Some(next.started_at)),
            };
            let run;
            (run, turns) = turns.split_at(run_length);
            let (mut report, at) = report_run(dispatch, run, next.is_none());
            // For a restarted child, a host's duration counts from the first start.
            let is_restart = index > 0;
            let is_extended = run.len() > 1 && is_ending_from_log(dispatch, &report);
            if dispatch.duration_ms.is_none() || is_restart || is_extended {
                let earliest_start = is_restart.then_some(dispatch.started_at);
                report.duration_ms =
                    report.duration_ms.or_else(|| measure_run(run, earliest_start));
            }
            report.resumes = index.checked_sub(1).map(|previous| dispatches[previous].id);
            let inherited = inherit_description(dispatch, dispatches[0]).map(Signal::from);
            for signal in inherited.into_iter().chain([report.into()]) {
                let host = Some(dispatch.host.clone());
                let observation = Observation::new(dispatch.session.clone(), signal);
                observations.push(Observation { host, at, ..observation });
            }
        }
        observations
    }

    /// The turns that can be attributed to `dispatches`.
    fn get_own_turns(&self, dispatches: &[&Dispatch]) -> &[Turn] {
        if self.turns.iter().any(|turn| turn.updated_at.is_none()) {
            // With no times, only their number can match turns with dispatches.
            let is_matched = dispatches.len() == 1 || dispatches.len() == self.turns.len();
            return if is_matched { &self.turns } else { &[] };
        }
        // Turns that were over before the first call are a copy of the caller's history, or the
        // work of a dispatch that the ledger does not have.
        let first_start = dispatches.first().map(|dispatch| dispatch.started_at);
        let first_own = self.turns.iter().position(|turn| turn.updated_at >= first_start);
        &self.turns[first_own.unwrap_or(0)..]
    }
}

/// A follow-up names neither role nor label, so it takes those of its child's first dispatch.
fn inherit_description(dispatch: &Dispatch, first: &Dispatch) -> Option<CallStarted> {
    let lacks_role = dispatch.role.is_empty() && !first.role.is_empty();
    let lacks_label = dispatch.label.is_none() && first.label.is_some();
    (lacks_role || lacks_label).then(|| {
        let mut start = CallStarted::new(dispatch.call_id.clone());
        start.label = first.label.as_deref().and_then(Label::new);
        start.message(dispatch.message_id.clone()).role(first.role.clone())
    })
}

/// The milliseconds from the start of `run` to its ending, if it has one.
fn measure_run(run: &[Turn], earliest_start: Option<Timestamp>) -> Option<u64> {
    let last_turn = run.last().filter(|turn| turn.ending.is_some())?;
    millis_between(run.first()?.started_at.max(earliest_start), last_turn.updated_at)
}

/// Whether the child's log is the evidence for the ending of `dispatch`, once `report` is recorded.
fn is_ending_from_log(dispatch: &Dispatch, report: &RunReported) -> bool {
    let is_replaceable = matches!(dispatch.status, Status::Running | Status::Lost | Status::Ok);
    dispatch.ended_by == Some(Evidence::ChildLog)
        || is_replaceable && report.state != dispatch.status.ending().map(RunState::Ended)
}

/// Whether a background child made requests after it had reported success. It reports each time
/// that it pauses, and a job of its own can wake it.
fn was_woken(dispatch: &Dispatch, run: &[Turn]) -> bool {
    let Some((last_turn, earlier_turns)) = run.split_last() else { return false };
    (dispatch.mode, dispatch.status) == (Mode::Background, Status::Ok)
        && !last_turn.usage.models().is_empty()
        && last_turn.updated_at > dispatch.ended_at
        // Some versions mark no turn as ended, and then an open turn shows nothing.
        && earlier_turns.iter().any(|turn| turn.ending.is_some())
}

/// The report on one run, and the time of its ending.
fn report_run(
    dispatch: &Dispatch,
    run: &[Turn],
    is_latest: bool,
) -> (RunReported, Option<Timestamp>) {
    let mut report =
        RunReported::new(dispatch.call_id.clone()).message(dispatch.message_id.clone());
    if run.is_empty() {
        return (report, None);
    }
    let usage = UsageDetail::from_iter(run.iter().flat_map(|turn| turn.usage.models()).cloned());
    report.usage_detail = (!usage.models().is_empty()).then(|| Box::new(usage));
    report.duration_ms = run.iter().filter_map(|turn| turn.duration_ms).reduce(u64::saturating_add);

    // Turns that began after the caller recorded the ending are not what that ending was about.
    let follows_log = dispatch.ended_by == Some(Evidence::ChildLog) || was_woken(dispatch, run);
    let cutoff = dispatch.ended_at.filter(|_| !follows_log);
    let last_index = run.iter().rposition(|turn| cutoff.is_none() || turn.started_at <= cutoff);
    let last_index = last_index.unwrap_or(0);
    let last_turn = &run[last_index];
    // A notice that came late can end a dispatch whose child has begun a queued follow-up.
    let is_notice_outdated = dispatch.mode == Mode::Continuable
        && run[..last_index].iter().any(|turn| turn.ending.is_some())
        && dispatch.status == Status::Ok
        && last_turn.updated_at > cutoff;
    let was_denied =
        dispatch.status == Status::Denied || dispatch.corrected_from == Some(Ending::Denied);
    report.state = match last_turn.ending {
        // The child ran, so its call was stopped and not refused.
        _ if was_denied => Some(RunState::Ended(Ending::Cancelled)),
        Some(ending) => Some(RunState::Ended(ending)),
        None if is_latest && (follows_log || is_notice_outdated) => Some(RunState::Working),
        None => None,
    };
    let ended_at = if was_denied { dispatch.ended_at } else { last_turn.updated_at };
    (report.reason(last_turn.reason.clone()), ended_at)
}
