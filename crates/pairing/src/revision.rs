//! When later evidence changes a dispatch that has already ended.

use flowledger_ledger::{
    event::{
        Amendment, Answered, Correction, Ending, Event, Evidence, Handle, LostCause, Mode, Notice,
        Said,
    },
    ids::{DispatchId, SessionId},
    read_model::{Dispatch, Entry},
    signal::{RunReported, RunState, Usage},
    text::FailureReason,
    time::Timestamp,
    usage::UsageDetail,
};

/// What an answer, a notice or a child's log states about one run.
#[derive(Clone, Copy)]
pub(crate) struct Statement<'a> {
    by: Evidence,
    usage: Usage,
    usage_detail: Option<&'a UsageDetail>,
    reason: Option<&'a FailureReason>,
    at: Option<Timestamp>,
}

impl<'a> Statement<'a> {
    pub(crate) fn bare(by: Evidence) -> Self {
        Self { by, usage: Usage::default(), usage_detail: None, reason: None, at: None }
    }

    pub(crate) fn from_answer(answer: &'a Answered) -> Self {
        Self {
            by: Evidence::Answer,
            usage: answer.usage(),
            usage_detail: answer.usage_detail.as_deref(),
            reason: answer.reason.as_ref(),
            at: answer.at,
        }
    }

    pub(crate) fn from_notice(notice: &'a Notice) -> Self {
        Self {
            by: match notice.handle {
                Handle::Job(_) => Evidence::JobNotice,
                Handle::Child(_) => Evidence::ChildNotice,
            },
            usage: notice.usage(),
            usage_detail: notice.usage_detail.as_deref(),
            reason: notice.reason.as_ref(),
            at: notice.at,
        }
    }

    fn from_report(report: &'a RunReported, at: Option<Timestamp>) -> Self {
        Self {
            by: Evidence::ChildLog,
            usage: Usage { duration_ms: report.duration_ms, tokens: None },
            usage_detail: report.usage_detail.as_deref(),
            reason: report.reason.get(),
            at,
        }
    }

    /// The first ending of a dispatch.
    pub(crate) fn build_settled(
        self,
        session: &SessionId,
        dispatch: DispatchId,
        ending: Ending,
        child: Option<SessionId>,
    ) -> Event {
        Event::Settled {
            dispatch,
            session: session.clone(),
            ending,
            by: self.by,
            child,
            usage: Usage { tokens: self.count_tokens(), ..self.usage },
            usage_detail: self.usage_detail.cloned().map(Box::new),
            reason: self.get_reason(ending),
            at: self.at,
        }
    }

    /// Replaces the recorded ending with `ending`, or withdraws it.
    pub(crate) fn build_correction(self, dispatch: &Dispatch, ending: Option<Ending>) -> Event {
        let mut correction = Correction::new(dispatch.id, dispatch.session.clone(), self.by);
        correction.previous_ending = dispatch.status.ending();
        correction.ending = ending;
        correction.reason = ending.and_then(|ending| self.get_reason(ending));
        correction.at = self.at;
        Event::Corrected(Box::new(correction))
    }

    fn count_tokens(self) -> Option<u64> {
        self.usage_detail.map(UsageDetail::total_tokens).or(self.usage.tokens)
    }

    fn get_reason(self, ending: Ending) -> Option<FailureReason> {
        self.reason.filter(|_| ending != Ending::Ok).cloned()
    }

    /// Whether this is the very record that ended `dispatch`, which an earlier release misread.
    fn is_ending_record(self, dispatch: &Dispatch) -> bool {
        dispatch.ended_by == Some(self.by) && self.at.is_some() && dispatch.ended_at == self.at
    }

    /// The figures in which it is better informed than `entry`.
    fn diff_figures(self, entry: &Entry) -> Amendment {
        let dispatch = &entry.dispatch;
        let mut amendment = Amendment::new(dispatch.id, self.by);
        // A child's log is the whole account. A caller's figures only grow while the run goes on.
        let is_log = self.by == Evidence::ChildLog;
        let is_authoritative = is_log || dispatch.ended_by == Some(Evidence::ChildLog);
        amendment.usage.duration_ms = self.usage.duration_ms.filter(|duration| {
            let ordering = Some(*duration).cmp(&dispatch.duration_ms);
            match dispatch.resumes {
                // The caller's figure may include the child's earlier runs.
                Some(_) if !is_log => dispatch.duration_ms.is_none(),
                _ => ordering.is_gt() || is_authoritative && ordering.is_ne(),
            }
        });
        let tokens = self.count_tokens();
        let has_new_tokens = match self.usage_detail {
            Some(detail) if is_log => {
                !entry.has_log_usage || detail.models() != dispatch.model_usage
            }
            _ if entry.has_log_usage => false,
            Some(_) if dispatch.usage.is_none() => tokens >= dispatch.tokens,
            _ => tokens > dispatch.tokens,
        };
        if has_new_tokens {
            amendment.usage.tokens = tokens;
            amendment.usage_detail = self.usage_detail.cloned().map(Box::new);
        }
        amendment
    }
}

fn push_amendment(events: &mut Vec<Event>, amendment: Amendment) {
    events.extend((!amendment.is_empty()).then(|| Event::Amended(Box::new(amendment))));
}

/// Each later one says more about why a call did not succeed.
fn rank_specificity(ending: Ending) -> u8 {
    match ending {
        Ending::Ok => 0,
        Ending::Error => 1,
        Ending::Denied => 2,
        Ending::Cancelled => 3,
    }
}

/// What a further answer or notice in the caller's session changes about an ended dispatch.
///
/// A live repeat changes nothing, unless only the child's log had ended the dispatch.
pub(crate) fn revise_ending(
    entry: &Entry,
    said: &Said,
    statement: Statement<'_>,
    is_imported: bool,
) -> Vec<Event> {
    let dispatch = &entry.dispatch;
    let is_ended_by_log = dispatch.ended_by == Some(Evidence::ChildLog);
    let recorded = dispatch.status.ending().filter(|_| is_imported || is_ended_by_log);
    let Some(recorded) = recorded else { return Vec::new() };
    let ending = match said {
        Said::Ended(ending) => *ending,
        Said::Unknown | Said::Word(_) if statement.is_ending_record(dispatch) => {
            let (session, cause) = (dispatch.session.clone(), LostCause::OutcomeUnknown);
            let lost = Event::Lost { dispatch: dispatch.id, session, cause };
            return vec![statement.build_correction(dispatch, None), lost];
        }
        _ => return Vec::new(),
    };
    let is_stronger = match statement.by {
        _ if is_ended_by_log => matches!(ending, Ending::Error | Ending::Cancelled),
        Evidence::Answer => {
            dispatch.ended_by == Some(Evidence::Answer)
                && rank_specificity(ending) > rank_specificity(recorded)
        }
        // A background child reports each time that it pauses, and all of that is one run.
        _ => {
            let is_later_failure = dispatch.mode == Mode::Background
                && dispatch.child_id.is_some()
                && (recorded, ending) == (Ending::Ok, Ending::Error);
            is_later_failure || statement.is_ending_record(dispatch)
        }
    };
    let mut events = Vec::new();
    let mut amendment = statement.diff_figures(entry);
    if ending == recorded {
        amendment.reason = statement.get_reason(ending).filter(|reason| {
            dispatch.failure_reason.as_ref().is_none_or(|it| is_ended_by_log && it != reason)
        });
        amendment.confirms_ending = is_ended_by_log;
        amendment.at = statement.at.filter(|_| is_ended_by_log);
    } else if is_stronger {
        events.push(statement.build_correction(dispatch, Some(ending)));
    } else if !is_ended_by_log {
        return events;
    }
    push_amendment(&mut events, amendment);
    events
}

/// What the log of its child changes about a dispatch. If the result withdraws the ending, the
/// caller has to reopen the dispatch.
pub(crate) fn apply_run_report(
    entry: &Entry,
    report: &RunReported,
    at: Option<Timestamp>,
) -> Vec<Event> {
    let dispatch = &entry.dispatch;
    let statement = Statement::from_report(report, at);
    let mut amendment = statement.diff_figures(entry);
    let mut events = Vec::new();
    match (report.state, dispatch.status.ending()) {
        (Some(RunState::Ended(ending)), None) => {
            events.push(statement.build_settled(&dispatch.session, dispatch.id, ending, None));
            amendment = Amendment::new(dispatch.id, Evidence::ChildLog);
        }
        (Some(RunState::Ended(ending)), Some(recorded)) if ending == recorded => {
            amendment.reason =
                statement.get_reason(ending).filter(|_| dispatch.failure_reason.is_none());
        }
        (Some(RunState::Ended(ending)), Some(recorded))
            if matches!(recorded, Ending::Ok | Ending::Denied)
                || dispatch.ended_by == Some(Evidence::ChildLog) =>
        {
            events.push(statement.build_correction(dispatch, Some(ending)));
        }
        (Some(RunState::Working), Some(_)) => {
            events.push(statement.build_correction(dispatch, None));
        }
        _ => {}
    }
    amendment.resumes = report.resumes.filter(|resumes| dispatch.resumes != Some(*resumes));
    push_amendment(&mut events, amendment);
    events
}

/// Whether recording `report` would change the dispatch.
pub fn is_changed_by_report(entry: &Entry, report: &RunReported) -> bool {
    !apply_run_report(entry, report, None).is_empty()
}
