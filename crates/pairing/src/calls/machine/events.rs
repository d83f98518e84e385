//! From a host's signals to the values that events hold.

use flowledger_ledger::{
    event::{
        Answered, Description, Ending, Event, Handle, Mode, Proof, Reopened, Said, Started, Watch,
    },
    ids::{CallId, DispatchId, SessionId},
    pipeline::{Counter, Input, Observed, Outcome},
    read_model::Entry,
    signal::{Answer, AnswerKind, CallStarted, Usage},
};

use super::{Call, CallRules};

/// The call id of a dispatch that is known only from its ack.
pub(crate) fn generic_call(session: &SessionId, handle: &Handle) -> CallId {
    CallId::parse(&format!("unkeyed:{:032x}", handle.key(session)))
        .expect("40 characters make an id")
}

pub(super) fn description(call: &CallStarted) -> Description {
    let header = call.assignment.as_deref();
    Description {
        role: call.effective_role(),
        label: call.label.clone(),
        plan: header.and_then(|header| header.plan_id.clone()),
        task: header.and_then(|header| header.task_id.clone()),
        category: header.and_then(|header| header.task_category.clone()),
    }
}

pub(super) fn started(
    rules: CallRules,
    input: &Input,
    observed: &Observed,
    call: &CallStarted,
) -> Started {
    Started {
        dispatch: observed.dispatch(&call.call_id, &call.message_id),
        session: observed.session().clone(),
        call: call.call_id.clone(),
        message: call.message_id.get().cloned(),
        description: description(call),
        host: observed.host.clone(),
        verdict: rules.enforcement.verdict(call),
        hard: rules.enforcement.is_hard(call),
        silence_ms: rules.silence_timeout,
        watch: match (observed.ticket, observed.is_imported()) {
            (true, _) => Watch::Ticket,
            (_, true) => Watch::Imported,
            _ => Watch::Silence,
        },
        at: observed.observation.at,
        ordinal: input.ordinal,
    }
}

pub(super) fn checked(observed: &Observed, answer: &Answer, out: &mut Outcome) -> Answered {
    let mut child = answer.child_id.get().cloned();
    if child.take_if(|child| child == observed.session()).is_some() {
        out.count(Counter::UnusableChild);
    }
    let said = match &answer.kind {
        AnswerKind::Foreground => Said::Ended(Ending::Ok),
        AnswerKind::Error => Said::Ended(Ending::Error),
        AnswerKind::Cancelled => Said::Ended(Ending::Cancelled),
        AnswerKind::Denied => Said::Ended(Ending::Denied),
        AnswerKind::Background => Said::RunsOn(Mode::Background),
        AnswerKind::Continuable => Said::RunsOn(Mode::Continuable),
        AnswerKind::Unknown => Said::Unknown,
        AnswerKind::Other(word) => Said::word(word),
    };
    let Usage { duration_ms, tokens } = answer.usage;
    Answered {
        said,
        child,
        job: answer.job_id.get().cloned(),
        duration_ms,
        tokens,
        usage_detail: answer.usage_detail.get().cloned(),
        reason: answer.reason.get().cloned(),
        at: observed.observation.at,
    }
}

pub(super) fn reopened(entry: &Entry, watch: Watch) -> Event {
    let Call { session, host, child, vetoed, .. } = entry.into();
    let (dispatch, job, answered) =
        (entry.dispatch.id, entry.dispatch.job_id.clone(), entry.answered);
    Event::Reopened(Box::new(Reopened {
        dispatch,
        session,
        host,
        watch,
        silence_ms: entry.silence_timeout,
        started_at: entry.host_start_time(),
        vetoed,
        answered,
        job,
        child,
    }))
}

pub(super) fn linked(
    dispatch: DispatchId,
    session: &SessionId,
    child: &SessionId,
    proof: Proof,
) -> Event {
    Event::Linked { dispatch, session: session.clone(), child: child.clone(), proof }
}
