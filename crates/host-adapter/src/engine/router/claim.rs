//! How strongly a workflow lays claim to a signal, for sessions that have written to several.

use flowledger_ledger::{
    error::StoreError,
    event::Name,
    ids::DispatchId,
    pipeline::{Command, Observed},
    read_model::{Entry, ReadModel, keys},
    signal::{ChildAnnounced, LogBody, Signal},
    store::Store,
    text::Label,
};

use super::routes::Parked;
use crate::selection::Active;

/// Where a signal goes, whatever its session selects.
#[derive(Default)]
pub(super) struct Destination {
    /// None if it is up to selection after all.
    pub(super) workflows: Vec<Active>,
    /// See [`Observed::spares_lost`].
    pub(super) spares_lost: bool,
    /// To be durable before the signal is sent on.
    pub(super) parked: Option<Parked>,
}

impl Destination {
    pub(super) fn to(workflows: Vec<Active>) -> Self {
        Self { workflows, ..Self::default() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    None,
    /// It cannot tell yet. Every workflow that says so gets the signal.
    Possible,
    /// It has this very call or run.
    Certain,
}

pub(super) fn winners(claims: Vec<(Active, Claim)>) -> Vec<Active> {
    if let Some((certain, _)) = claims.iter().rfind(|(_, claim)| *claim == Claim::Certain) {
        return vec![certain.clone()];
    }
    let possible = claims.into_iter().filter(|(_, claim)| *claim == Claim::Possible);
    possible.map(|(workflow, _)| workflow).collect()
}

/// What was pruned here counts too, since it must not come back in another workflow.
pub(super) fn holds(store: &Store<ReadModel>, dispatch: DispatchId) -> Result<bool, StoreError> {
    Ok(store.entry(dispatch)?.is_some() || store.is_pruned(dispatch.key())?)
}

/// For any command but the ending of a job or a child.
pub(super) fn claim(store: &Store<ReadModel>, command: &Command) -> Result<Claim, StoreError> {
    let certain_if = |is_so| if is_so { Claim::Certain } else { Claim::None };
    let of_call = |dispatch| holds(store, dispatch).map(certain_if);
    let observed = match command {
        Command::Observe(observed) => observed,
        Command::Admit { dispatch, .. } => return of_call(*dispatch),
        _ => return Ok(Claim::None),
    };
    let session = observed.session();
    let was_pruned = |child| store.is_pruned(keys::child(session, child));
    match &observed.observation.signal {
        Signal::CallStarted(call) => of_call(observed.dispatch(&call.call_id, &call.message_id)),
        Signal::CallEnded(call) => of_call(observed.dispatch(&call.call_id, &call.message_id)),
        Signal::Progress(call) => of_call(observed.dispatch(&call.call_id, &call.message_id)),
        Signal::RunReported(run) => of_call(observed.dispatch(&run.call_id, &run.message_id)),
        Signal::ChildAnnounced(child) if let Some(call) = child.call_id.get() => {
            of_call(observed.dispatch(call, &child.message_id))
        }
        Signal::ChildAnnounced(child) if was_pruned(&child.child_id)? => Ok(Claim::Certain),
        Signal::ChildAnnounced(child) if has_call_for(store, observed, child)? => {
            Ok(Claim::Possible)
        }
        Signal::SessionEvent { event }
            if let LogBody::Catalog(entry) = &event.body
                && was_pruned(&entry.child_id)? =>
        {
            Ok(Claim::Certain)
        }
        Signal::UnkeyedAck(_) => Ok(certain_if(store.running_of(session).any(Entry::is_in_flight))),
        Signal::SessionEvent { event } if let LogBody::Run(run, _) = &event.body => {
            Ok(certain_if(store.has_seen(keys::run(session, run))?))
        }
        _ if store.has_running(session)
            || store.awaits_child(session, None)?
            || observed.is_imported() && store.has_dispatches(session)? =>
        {
            Ok(Claim::Possible)
        }
        _ => Ok(Claim::None),
    }
}

/// The names that a child gives as its own.
pub(super) fn names_of(child: &ChildAnnounced) -> Vec<Name> {
    let label = child.label.as_ref().and_then(Label::key);
    Name::all_of(label, child.alias.get(), Some(&child.child_id)).collect()
}

/// Whether a call here, finished or not, has a name in common with the child.
fn has_call_for(
    store: &Store<ReadModel>,
    observed: &Observed,
    child: &ChildAnnounced,
) -> Result<bool, StoreError> {
    let names = names_of(child);
    let (calls, _) = store.namesakes(observed.session(), &names)?;
    Ok(calls.iter().flat_map(|call| call.names()).any(|name| names.contains(&name)))
}
