//! One form for the endings of jobs and of children.

use flowledger_ledger::{
    event::{Ending, Event, Handle, LostCause, Notice, Said},
    ids::{DispatchId, NoticeId, SessionId, digest},
    pipeline::Observed,
    read_model::Entry,
    signal::{EndStatus, JobDone, Optional, Signal},
    time::Timestamp,
};

use crate::revision::Statement;

/// The ending of a job or a child that a signal reports, if it is of that kind.
pub fn notice_in(observed: &Observed) -> Option<Notice> {
    let at = observed.observation.at;
    match &observed.observation.signal {
        Signal::JobDone(done) => {
            let ran = done.finished_at.get().zip(done.started_at.get());
            let ran_ms =
                ran.and_then(|(end, start)| end.since(*start)).map(|ran| ran.as_millis() as u64);
            Some(Notice {
                id: done.notice_id.get().cloned().or_else(|| id_from_times(done)),
                handle: Handle::Job(done.job_id.clone()),
                only_for: done.call_id.get().map(|call| observed.dispatch(call, &Optional::Absent)),
                said: said(&done.status),
                duration_ms: done.usage.duration_ms.or(ran_ms),
                tokens: done.usage.tokens,
                usage_detail: done.usage_detail.get().cloned(),
                reason: done.reason.get().cloned(),
                at,
            })
        }
        Signal::ChildDone(done) => Some(Notice {
            id: done.notice_id.get().cloned(),
            handle: Handle::Child(done.child_id.clone()),
            only_for: None,
            said: said(&done.status),
            duration_ms: done.usage.duration_ms,
            tokens: done.usage.tokens,
            usage_detail: done.usage_detail.get().cloned(),
            reason: done.reason.get().cloned(),
            at,
        }),
        _ => None,
    }
}

/// Job ids recur after a restart, but two jobs with one id never end alike at one instant.
fn id_from_times(done: &JobDone) -> Option<NoticeId> {
    let ending = format!("{} {:?}", done.finished_at.get()?.as_millis(), done.status);
    NoticeId::parse(&format!("{:032x}", digest([done.job_id.as_str(), &ending]))).ok()
}

fn said(status: &EndStatus) -> Said {
    match status {
        EndStatus::Completed => Said::Ended(Ending::Ok),
        EndStatus::Failed => Said::Ended(Ending::Error),
        EndStatus::Killed => Said::Ended(Ending::Cancelled),
        EndStatus::Vanished => Said::Unknown,
        EndStatus::Other(word) => Said::word(word),
    }
}

/// Whether the notice is about this dispatch's job or child.
pub(super) fn names(notice: &Notice, Entry { dispatch, .. }: &Entry) -> bool {
    match &notice.handle {
        Handle::Job(job) => dispatch.job_id.as_ref() == Some(job),
        Handle::Child(child) => dispatch.child_id.as_ref() == Some(child),
    }
}

/// What the notice does to a dispatch that it has been paired with.
pub(super) fn applied(notice: &Notice, session: &SessionId, dispatch: DispatchId) -> Option<Event> {
    let session = session.clone();
    match notice.said.clone() {
        Said::Ended(ending) => {
            Some(Statement::from_notice(notice).build_settled(&session, dispatch, ending, None))
        }
        Said::Unknown => Some(Event::Lost { dispatch, session, cause: LostCause::OutcomeUnknown }),
        Said::Word(word) => Some(Event::StatusNoted { dispatch, word }),
        Said::RunsOn(_) => None,
    }
}

/// Whether the notice is about an earlier run than the one that began at the host's `started_at`.
pub(super) fn precedes_start(notice: &Notice, started_at: Option<Timestamp>) -> bool {
    notice.at.is_some() && notice.at < started_at
}
