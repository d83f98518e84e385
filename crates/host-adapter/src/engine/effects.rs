//! What a step sets off once it is durable. Replay sets off nothing.

use std::sync::Arc;

use flowledger_ledger::{
    event::{Event, LostCause, Release},
    ids::{DispatchId, SessionId},
    pipeline::{Command, Counter, Counters, Outcome},
    read_model::Status,
};

use super::{CallNews, Engine, Scope};
use crate::{Error, StopOutcome};

pub(super) fn count(counters: &mut Counters, command: &Command, outcome: &Outcome) {
    if let Command::Observe(observed) = command {
        counters.add(Counter::Signals, 1);
        counters.add(Counter::BadIds, observed.observation.signal.has_bad_id().into());
    }
    outcome.counts.iter().for_each(|(counter, amount)| counters.add(*counter, *amount));
    for event in &outcome.events {
        let counter = match event {
            Event::Started(_) => Counter::Started,
            Event::Settled { .. } => Counter::Settled,
            Event::Lost { .. } => Counter::Lost,
            Event::Released { why: Release::Ended, .. } => Counter::CapReleased,
            Event::Released { why: Release::Expired, .. } => Counter::CapExpired,
            Event::Released { why: Release::TimedOut, .. } => Counter::CapDenied,
            Event::Poisoned { .. } => Counter::Poisoned,
            _ => continue,
        };
        counters.add(counter, 1);
    }
}

pub(super) fn act(engine: &Arc<Engine>, event: &Event) {
    match event {
        Event::Acked { session, .. }
        | Event::Linked { session, .. }
        | Event::Settled { session, .. }
        | Event::Lost { session, .. } => engine.sessions.publish(session, ()),
        Event::Corrected(correction) => engine.sessions.publish(&correction.session, ()),
        Event::Admitted { dispatch, session, .. } => {
            engine.calls.publish(dispatch, CallNews::Admitted);
            engine.sessions.publish(session, ());
        }
        // A queued call that the host started regardless waits no longer.
        Event::Started(started) => engine.calls.publish(&started.dispatch, CallNews::Admitted),
        Event::Released { dispatch, session, why } => {
            engine.calls.publish(dispatch, CallNews::Released(*why));
            engine.sessions.publish(session, ());
        }
        Event::StopRequested { dispatch, session } => {
            engine.calls.publish(dispatch, CallNews::StopRequested);
            if engine.settings.on_stop.is_some() {
                tokio::spawn(ask_host_to_stop(engine.clone(), session.clone(), *dispatch));
            }
        }
        _ => {}
    }
}

async fn ask_host_to_stop(
    engine: Arc<Engine>,
    session: SessionId,
    id: DispatchId,
) -> Result<(), Error> {
    let scope = Scope::session(&session);
    let found = engine.read(scope.clone(), move |store| store.entry(id)).await?;
    let running = found.into_iter().find_map(|(workflow, entry)| {
        let mut dispatch = entry?.dispatch;
        dispatch.workflow = workflow.home.active.id.clone();
        (dispatch.status == Status::Running).then_some(dispatch)
    });
    let Some((dispatch, stop)) = running.zip(engine.settings.on_stop.as_ref()) else {
        return Ok(());
    };
    let outcome = tokio::select! {
        biased;
        outcome = stop(dispatch) => outcome,
        () = engine.closing() => return Err(Error::Closed),
    };
    if outcome == StopOutcome::Unconfirmed {
        return Ok(());
    }
    let command = move || match (outcome, session.clone()) {
        (StopOutcome::Stopped, session) => Command::Stopped { session, dispatch: id },
        (_, session) => {
            Command::Abandon { session, dispatch: id, cause: LostCause::OutcomeUnknown }
        }
    };
    engine.command(scope, command).await
}
