//! What a signal changes about a call that is no longer in flight.

use flowledger_ledger::{
    event::{
        Answered, Correction, Description, Ending, Event, Evidence, LostCause, Mode, Proof, Said,
        Watch,
    },
    ids::SessionId,
    pipeline::{Counter, Observed, Outcome},
    read_model::{Dispatch, Entry, Status},
    signal::{CallStarted, RunReported, RunState},
    time::Timestamp,
};

use super::{
    Call,
    events::{description, linked, reopened},
};
use crate::revision::{Statement, apply_run_report, revise_ending};

fn is_lost_by_silence(dispatch: &Dispatch) -> bool {
    dispatch.status == Status::Lost && dispatch.lost_cause == Some(LostCause::Silence)
}

/// Whether `observed` shows that a dispatch that was lost by silence is alive at `now`.
pub(super) fn is_revived(entry: &Entry, observed: &Observed, now: Timestamp) -> bool {
    let alive_at = observed.observation.at.filter(|_| observed.is_imported()).unwrap_or(now);
    is_lost_by_silence(&entry.dispatch)
        && entry.silence_timeout.deadline_after(alive_at).is_none_or(|deadline| deadline > now)
}

pub(super) fn repeat_start(
    observed: &Observed,
    call: &CallStarted,
    entry: &Entry,
    out: &mut Outcome,
) {
    let is_unanswered_and_lost = entry.dispatch.status == Status::Lost && !entry.answered;
    if is_unanswered_and_lost && observed.ticket {
        // A new ticket for a lost call means that its host is running it again.
        out.emit(reopened(entry, Watch::Ticket));
    } else if is_unanswered_and_lost
        && entry.watch == Watch::Imported
        && !observed.is_imported()
        && is_lost_by_silence(&entry.dispatch)
    {
        // The call was logged long before it ran, as when it waited for a person's approval.
        out.emit(reopened(entry, Watch::Silence));
    }
    let description = entry.blanks_in(description(call));
    if description == Description::default() {
        return out.count(Counter::Repeats);
    }
    out.emit(Event::Described { dispatch: entry.dispatch.id, description: Box::new(description) });
}

/// Withdraws a link that was inferred, if a record that names both call and child has `child`.
pub(super) fn correct_inferred_link(dispatch: &Dispatch, child: &SessionId) -> Option<Event> {
    let is_inferred =
        matches!(dispatch.linked_by, Some(Proof::Catalog(_) | Proof::Label | Proof::Alias));
    withdraw_other_link(dispatch, child).filter(|_| is_inferred)
}

fn withdraw_other_link(dispatch: &Dispatch, child: &SessionId) -> Option<Event> {
    let mut correction = Correction::new(dispatch.id, dispatch.session.clone(), Evidence::Answer);
    correction.previous_child = Some(dispatch.child_id.clone().filter(|known| known != child)?);
    Some(Event::Corrected(Box::new(correction)))
}

pub(super) fn repeat_answer(entry: &Entry, answer: Answered, is_imported: bool, out: &mut Outcome) {
    let known = &entry.dispatch;
    let statement = Statement::from_answer(&answer);
    out.events.extend(revise_ending(entry, &answer.said, statement, is_imported));
    let agrees = match answer.said {
        Said::Ended(ending) => {
            known.mode == Mode::Foreground
                && (known.status == ending.into() || !out.events.is_empty())
        }
        Said::RunsOn(mode) => {
            if let Some(mut events) = correct_ack(entry, &answer, is_imported) {
                out.events.append(&mut events);
                return out.emit(Call::from(entry).answer(known.id, answer));
            }
            known.mode == mode && known.job_id == answer.job
        }
        Said::Unknown if is_imported && !entry.answered && is_lost_by_silence(known) => {
            return out.emit(Call::from(entry).answer(known.id, answer));
        }
        Said::Unknown | Said::Word(_) => false,
    };
    // A hook's answer can name the child that the log's leaves out.
    if let Some(child) = answer.child.filter(|_| agrees) {
        let correction = correct_inferred_link(known, &child);
        let is_new = correction.is_some() || known.child_id.is_none();
        out.events.extend(correction);
        out.events.extend(is_new.then(|| linked(known.id, &known.session, &child, Proof::Answer)));
    }
}

/// The events that go before `ack`, if it has to be recorded although the call has an answer.
fn correct_ack(entry: &Entry, ack: &Answered, is_imported: bool) -> Option<Vec<Event>> {
    let known = &entry.dispatch;
    match known.ended_by {
        // The child was so quick that its log ended the dispatch before the ack came.
        Some(Evidence::ChildLog) if known.mode == Mode::Foreground => Some(Vec::new()),
        // An earlier reading took the ack for a result.
        Some(Evidence::Answer) if is_imported && known.status.ending() == Some(Ending::Ok) => {
            let withdrawal = Statement::from_answer(ack).build_correction(known, None);
            Some(vec![withdrawal, reopened(entry, entry.watch)])
        }
        _ if is_imported && known.mode != Mode::Foreground => {
            Some(vec![withdraw_other_link(known, ack.child.as_ref()?)?])
        }
        _ => None,
    }
}

pub(super) fn report_run(
    observed: &Observed,
    report: &RunReported,
    entry: &Entry,
    out: &mut Outcome,
) {
    out.events.extend(apply_run_report(entry, report, observed.observation.at));
    if report.state == Some(RunState::Working) && entry.dispatch.status.ending().is_some() {
        out.emit(reopened(entry, entry.watch));
    }
    if out.events.is_empty() {
        out.count(Counter::Repeats);
    }
}
