//! Telling a session's workflows of the names that they share.
//!
//! A link by label or alias holds only if the name is unique in the session. No workflow can see a
//! twin in another, so each would take the other's child for its own.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use flowledger_ledger::{
    actor::Supervisor,
    error::StoreError,
    event::{Event, Name},
    ids::{DispatchId, SessionId},
    pipeline::{Command, Observed},
    read_model::{ReadModel, keys},
    signal::{Answer, Signal},
    store::Store,
    text::{Label, LabelKey},
};

use super::{Router, claim::names_of};
use crate::{Error, selection::Active};

/// Which of some names are borne by calls, and by which children.
#[derive(Default)]
struct Bearers {
    calls: BTreeSet<Name>,
    children: BTreeSet<(Name, SessionId)>,
}

/// The names that a signal gives to a call or a child.
struct Naming {
    session: SessionId,
    bearers: Bearers,
    /// For a start, which opens a window on the catalog.
    start: Option<(DispatchId, LabelKey)>,
}

/// What one workflow has of the names in a [`Naming`].
#[derive(Default)]
struct Namesakes {
    bearers: Bearers,
    /// Those that it already knows to be shared.
    shared: BTreeSet<Name>,
    /// Whether it has had the start, label and all.
    has_start: bool,
    /// Whether a catalog entry with the start's label could be that of a call here.
    has_open_twin: bool,
}

impl Bearers {
    /// The names of children here that `other` has given to a call, or to another child.
    fn shared_with<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = Name> + 'a {
        let is_shared = |name: &Name| {
            other.calls.contains(name)
                || other.children.difference(&self.children).any(|(theirs, _)| theirs == name)
        };
        self.children.iter().map(|(name, _)| *name).filter(is_shared)
    }
}

impl Naming {
    fn of(observed: &Observed) -> Self {
        let (mut bearers, mut start) = (Bearers::default(), None);
        let names_in =
            |answer: &Answer| Name::all_of(None, answer.job_id.get(), answer.child_id.get());
        match &observed.observation.signal {
            Signal::CallStarted(call)
                if let Some(label) = call.label.as_ref().and_then(Label::key) =>
            {
                bearers.calls.insert(Name::label(label));
                start = Some((observed.dispatch(&call.call_id, &call.message_id), label));
            }
            Signal::CallEnded(end) => bearers.calls.extend(names_in(&end.result)),
            Signal::UnkeyedAck(ack) => bearers.calls.extend(names_in(&ack.result)),
            Signal::ChildAnnounced(child) => {
                let names = names_of(child).into_iter();
                bearers.children.extend(names.map(|name| (name, child.child_id.clone())));
                bearers.calls.extend(child.call_id.get().map(|_| Name::child(&child.child_id)));
            }
            _ => {}
        }
        Self { session: observed.session().clone(), bearers, start }
    }

    fn names(&self) -> Vec<Name> {
        let Bearers { calls, children } = &self.bearers;
        calls.iter().chain(children.iter().map(|(name, _)| name)).copied().collect()
    }

    fn namesakes_in(&self, store: &Store<ReadModel>) -> Result<Namesakes, StoreError> {
        let (session, names, mut found) = (&self.session, self.names(), Namesakes::default());
        let (calls, children) = store.namesakes(session, &names)?;
        let is_asked = |name: &Name| names.contains(name);
        found.bearers.calls.extend(calls.iter().flat_map(|call| call.names()).filter(is_asked));
        // Where there is a catalog, a child's own label links nothing anyway.
        for child in children.iter().filter(|child| !child.catalogued || child.alias.is_some()) {
            let own = child.names().filter(is_asked);
            found.bearers.children.extend(own.map(|name| (name, child.id.clone())));
        }
        for name in &names {
            found.shared.extend(store.has_seen(keys::shared(session, *name))?.then_some(*name));
        }
        if let Some((dispatch, label)) = self.start {
            found.has_start = store.entry(dispatch)?.is_some_and(|it| it.label_key.is_some());
            found.has_open_twin = store.awaits_child(session, Some(label))?;
        }
        Ok(found)
    }
}

/// What each workflow must be told before the signal goes to its `targets`.
fn warnings(
    naming: &Naming,
    targets: &[Active],
    mut found: Vec<(Active, Namesakes)>,
) -> Vec<(Active, Command)> {
    for (_, own) in found.iter_mut().filter(|(workflow, _)| targets.contains(workflow)) {
        own.bearers.calls.extend(&naming.bearers.calls);
        own.bearers.children.extend(naming.bearers.children.iter().cloned());
    }
    let is_rival =
        |(workflow, it): &(Active, Namesakes)| it.has_open_twin && !targets.contains(workflow);
    let is_contested = found.iter().any(is_rival) && !found.iter().any(|(_, it)| it.has_start);
    let contested = naming.start.filter(|_| is_contested).map(|(_, label)| label);

    let (session, mut warnings) = (&naming.session, Vec::new());
    for (workflow, own) in &found {
        if let Some(label) = contested.filter(|_| own.has_open_twin || targets.contains(workflow)) {
            warnings.push((workflow.clone(), Command::Contest { session: session.clone(), label }));
        }
        let others = found.iter().filter(|(other, _)| other != workflow);
        let shared: BTreeSet<_> =
            others.flat_map(|(_, other)| own.bearers.shared_with(&other.bearers)).collect();
        let event = |name: &Name| Event::NameShared { session: session.clone(), name: *name };
        let events: Vec<_> = shared.difference(&own.shared).map(event).collect();
        if !events.is_empty() {
            warnings.push((workflow.clone(), Command::Append { session: None, events }));
        }
    }
    warnings
}

impl Router {
    /// What it tells them is durable before the signal goes on.
    pub(super) async fn warn_of_twins(
        &mut self,
        myself: &Supervisor,
        observed: &Observed,
        homes: &[PathBuf],
        targets: &[Active],
    ) -> Result<(), Error> {
        let naming = Arc::new(Naming::of(observed));
        if naming.names().is_empty() {
            return Ok(());
        }
        let dirs = homes.iter().chain(targets.iter().map(|target| &target.dir));
        let (workflows, asked) = (self.known.among(&Vec::from_iter(dirs.cloned())), naming.clone());
        let found =
            self.ask_each(myself, workflows, move |store| asked.namesakes_in(store)).await?;
        for (workflow, warning) in warnings(&naming, targets, found) {
            // Another host asks the same before it sends a name to a workflow of its own.
            if self.is_ours(&workflow) {
                self.workflow(myself, &workflow).await?.send(&self.engine, warning).await?;
            }
        }
        Ok(())
    }
}
