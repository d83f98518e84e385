//! Which dispatches and children a prune removes.

use flowledger_ledger::{
    error::StoreError,
    event::Event,
    ids::{DispatchId, Seq, SessionId},
    read_model::{Child, Dispatch, Status, keys},
    storage::Place,
    time::Timestamp,
};
use foldhash::HashSet;

use super::{
    Pruned, edit,
    extensions::{Unseen, for_each_event},
};
use crate::{Node, NodeKind};

/// What the journals show about dispatches, and the tree does not.
#[derive(Default)]
pub(super) struct Activity {
    /// Those with an event at or after the cutoff.
    recent: HashSet<DispatchId>,
    /// Those that an earlier prune removed. If it was interrupted, their later events remain.
    pruned: HashSet<DispatchId>,
}

impl Activity {
    pub(super) async fn scan(
        &mut self,
        place: &Place,
        cutoff: Timestamp,
    ) -> Result<(), StoreError> {
        let note = |_, at, event: Event| match event {
            Event::Pruned { dispatch } => _ = self.pruned.insert(dispatch),
            _ => self.recent.extend(event.dispatch().filter(|_| at >= cutoff)),
        };
        for_each_event(place, Seq::ZERO, note).await
    }
}

#[derive(Default)]
pub(super) struct Doomed {
    dispatches: HashSet<DispatchId>,
    children: HashSet<u128>,
    /// Those with no dispatch left. Their project and title go too.
    callers: HashSet<SessionId>,
    pub(super) counts: Pruned,
}

impl Doomed {
    pub(super) fn among(
        nodes: &[Node],
        before: Timestamp,
        unseen: &Unseen,
        activity: Activity,
    ) -> Self {
        let dispatches = || {
            nodes.iter().filter_map(|node| match &node.kind {
                NodeKind::Dispatch(dispatch) => Some((&**dispatch, node.totals.running > 0)),
                _ => None,
            })
        };
        // Without its twin, a running call could be given the twin's child.
        let name = |dispatch: &Dispatch| (dispatch.session.clone(), dispatch.label.clone());
        let awaits_child = |dispatch: &&Dispatch| {
            dispatch.status == Status::Running
                && dispatch.child_id.is_none()
                && dispatch.label.is_some()
        };
        let contested: HashSet<_> =
            dispatches().map(|(dispatch, _)| dispatch).filter(awaits_child).map(name).collect();

        let mut doomed = Self { dispatches: activity.pruned, ..Self::default() };
        let (mut kept_callers, mut emptied_callers) = (HashSet::default(), HashSet::default());
        let mut kept_children = HashSet::default();
        for (dispatch, has_open_work) in dispatches() {
            let is_old = match dispatch.ended_at {
                _ if dispatch.status == Status::Running => false,
                Some(ended_at) => ended_at < before,
                None => dispatch.started_at < before && !activity.recent.contains(&dispatch.id),
            };
            let child = dispatch.child_id.as_ref().map(|id| keys::child(&dispatch.session, id));
            let awaited = child.into_iter().chain([dispatch.id.key()]);
            let behind = awaited.filter_map(|key| unseen.by(key)).next();
            match behind {
                _ if !is_old => {}
                _ if has_open_work || contested.contains(&name(dispatch)) => {
                    doomed.counts.spared += 1;
                }
                Some(extension) => {
                    doomed.counts.unseen += 1;
                    doomed.counts.behind.insert(extension.to_owned());
                }
                None => {
                    doomed.counts.dispatches += 1;
                    doomed.dispatches.insert(dispatch.id);
                    doomed.children.extend(child);
                    emptied_callers.insert(&dispatch.session);
                    continue;
                }
            }
            kept_children.extend(child);
            kept_callers.insert(&dispatch.session);
        }
        doomed.children.retain(|child| !kept_children.contains(child));
        emptied_callers.retain(|caller| !kept_callers.contains(caller));
        doomed.callers.extend(emptied_callers.iter().map(|caller| (*caller).clone()));
        doomed.children.extend(
            unlinked_children(nodes)
                .filter(|(parent, _)| emptied_callers.contains(parent))
                .map(|(parent, child)| keys::child(parent, child))
                .filter(|child| unseen.by(*child).is_none()),
        );
        doomed
    }

    /// The commit without their events, if it has any.
    pub(super) fn remove(&self, json: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        edit::replace_events(json, |event| Ok(self.covers(&event).then(|| tombstone(&event))))
    }

    fn covers(&self, event: &Event) -> bool {
        match event.dispatch() {
            Some(id) => self.dispatches.contains(&id),
            None if let Event::SessionDescribed { session, .. } = event => {
                self.callers.contains(session)
            }
            None => subject(event).is_some_and(|child| self.children.contains(&child)),
        }
    }
}

/// The key of the dispatch or child that `event` would be removed with.
pub(super) fn subject(event: &Event) -> Option<u128> {
    let child = || named_child(event).map(|child| keys::child(&child.session, &child.id));
    event.dispatch().map(|id| id.key()).or_else(child)
}

/// The children of no call that have nothing running, each with its parent.
fn unlinked_children(nodes: &[Node]) -> impl Iterator<Item = (&SessionId, &SessionId)> {
    let mut ancestors: Vec<Option<&SessionId>> = Vec::new();
    nodes.iter().filter_map(move |node| {
        ancestors.truncate(node.depth);
        let parent = ancestors.last().copied().flatten();
        ancestors.push(node.kind.session());
        match &node.kind {
            NodeKind::Unlinked { child_id, .. } if node.totals.running == 0 => {
                Some((parent?, child_id))
            }
            _ => None,
        }
    })
}

/// The members of a `workflow` run belong to the run, which stays.
fn named_child(event: &Event) -> Option<Child> {
    Child::seen_in(event).filter(|_| !matches!(event, Event::Run { .. }))
}

fn tombstone(event: &Event) -> Option<Event> {
    match event {
        Event::Started(started) => Some(Event::Pruned { dispatch: started.dispatch }),
        _ => named_child(event)
            .map(|child| Event::ChildPruned { session: child.session, child: child.id }),
    }
}
