//! Links by a child's own label or alias, for logs that have no catalog.

use std::{collections::BTreeMap, mem};

use flowledger_ledger::{
    event::{Event, Name, Proof},
    ids::{DispatchId, JobId, SessionId},
    read_model::{Child, Entry},
    text::{Label, LabelKey},
};

use super::session::Resolution;

/// The names that `event` gives to a call or a child.
pub(crate) fn names_in(event: &Event) -> impl Iterator<Item = Name> + use<> {
    let (label, alias, child) = match event {
        Event::Started(started) => (started.description.label.as_ref(), None, None),
        Event::Described { description, .. } => (description.label.as_ref(), None, None),
        Event::Acked { job, .. } => (None, job.as_ref(), None),
        Event::ChildSeen { child, label, alias, .. } => {
            (label.as_ref(), alias.as_ref(), Some(child))
        }
        _ => (None, None, None),
    };
    Name::all_of(label.and_then(Label::key), alias, child)
}

/// Calls and children of one session.
pub(crate) struct Family {
    calls: BTreeMap<DispatchId, Call>,
    children: BTreeMap<SessionId, Child>,
}

struct Call {
    label: Option<LabelKey>,
    alias: Option<JobId>,
    child: Option<SessionId>,
}

impl Family {
    pub(crate) fn new(calls: Vec<Entry>, children: Vec<Child>) -> Self {
        let call = |Entry { dispatch, label_key, .. }| {
            (
                dispatch.id,
                Call { label: label_key, alias: dispatch.job_id, child: dispatch.child_id },
            )
        };
        Self {
            calls: calls.into_iter().map(call).collect(),
            children: children.into_iter().map(|child| (child.id.clone(), child)).collect(),
        }
    }

    /// Adds an event that the history does not hold yet.
    pub(crate) fn evolve(&mut self, event: &Event) {
        let mut update = |dispatch, job: Option<&JobId>, child: Option<&SessionId>| {
            if let Some(call) = self.calls.get_mut(dispatch) {
                call.alias = job.cloned().or(mem::take(&mut call.alias));
                call.child = child.cloned().or(mem::take(&mut call.child));
            }
        };
        match event {
            Event::Acked { dispatch, job, child, .. } => {
                update(dispatch, job.as_ref(), child.as_ref())
            }
            Event::Settled { dispatch, child, .. } => update(dispatch, None, child.as_ref()),
            Event::Linked { dispatch, child, .. } => update(dispatch, None, Some(child)),
            Event::Started(started) => {
                let label = started.description.label.as_ref().and_then(Label::key);
                self.calls.insert(started.dispatch, Call { label, alias: None, child: None });
            }
            Event::Described { dispatch, description } => {
                if let Some(call) = self.calls.get_mut(dispatch) {
                    call.label = call.label.or(description.label.as_ref().and_then(Label::key));
                }
            }
            _ => {
                if let Some(news) = Child::seen_in(event) {
                    let known = self.children.remove(&news.id);
                    self.children.insert(news.id.clone(), news.after(known));
                }
            }
        }
    }

    /// Links by the names of which the family `has_every_bearer`.
    pub(crate) fn resolve(
        &self,
        session: &SessionId,
        has_every_bearer: impl Fn(&Name) -> bool,
    ) -> Resolution {
        let mut resolution = Resolution::default();
        let mut links = self.pairs(
            |call| call.alias.as_ref().map(Name::alias),
            |child| child.alias.as_ref().map(Name::alias).filter(&has_every_bearer),
            Proof::Alias,
            &mut resolution,
        );
        // Where there is a catalog, its windows decide.
        if !self.children.values().any(|child| child.catalogued) {
            links.extend(self.pairs(
                |call| call.label.map(Name::label),
                |child| child.label_key.map(Name::label).filter(&has_every_bearer),
                Proof::Label,
                &mut resolution,
            ));
        }
        let mut taken: foldhash::HashSet<_> =
            self.calls.values().filter_map(|call| call.child.as_ref()).collect();
        let mut linked = foldhash::HashSet::default();
        links.retain(|(dispatch, child, _)| {
            !linked.contains(dispatch) && taken.insert(child) && linked.insert(*dispatch)
        });
        resolution.links.extend(links.into_iter().map(|(dispatch, child, proof)| Event::Linked {
            dispatch,
            session: session.clone(),
            child: child.clone(),
            proof,
        }));
        resolution
    }

    /// The names that have to be unique for one of its links to hold.
    pub(crate) fn names_behind(&self, link: &Event) -> Vec<Name> {
        let Event::Linked { dispatch, child, proof, .. } = link else { return Vec::new() };
        let call = self.calls.get(dispatch);
        let label = call.and_then(|call| call.label).filter(|_| *proof == Proof::Label);
        let alias = call.and_then(|call| call.alias.as_ref()).filter(|_| *proof == Proof::Alias);
        Name::all_of(label, alias, Some(child)).collect()
    }

    /// The unlinked calls whose name belongs to exactly one call and one child.
    fn pairs(
        &self,
        of_call: impl Fn(&Call) -> Option<Name>,
        of_child: impl Fn(&Child) -> Option<Name>,
        proof: Proof,
        resolution: &mut Resolution,
    ) -> Vec<(DispatchId, &SessionId, Proof)> {
        let mut bearers = BTreeMap::<Name, (Vec<_>, Vec<_>)>::new();
        for (name, call) in self.calls.iter().filter_map(|call| Some((of_call(call.1)?, call))) {
            bearers.entry(name).or_default().0.push(call);
        }
        for (name, child) in
            self.children.values().filter_map(|child| Some((of_child(child)?, child)))
        {
            bearers.entry(name).or_default().1.push(&child.id);
        }
        let mut pairs = Vec::new();
        for (calls, children) in bearers.values() {
            match (&calls[..], &children[..]) {
                _ if children.is_empty() || calls.iter().all(|(_, call)| call.child.is_some()) => {}
                ([(dispatch, _)], [child]) => pairs.push((**dispatch, *child, proof)),
                _ => resolution.ambiguous = true,
            }
        }
        pairs
    }
}
