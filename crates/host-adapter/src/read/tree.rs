//! Dispatches under their callers, with what each subtree used.

use flowledger_ledger::{
    ids::{HostName, SessionId},
    read_model::{Child, Dispatch, SessionInfo},
};
use foldhash::{HashMap, HashSet};
use serde::Serialize;
use smol_str::SmolStr;

use super::Totals;

/// A forest in reading order: each node is followed by its descendants. It is flat, so that no
/// depth of nesting can overflow a stack.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Tree {
    /// The nodes.
    pub nodes: Vec<Node>,
}

/// A line of a [`Tree`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Node {
    /// 0 for a root.
    pub depth: usize,
    /// Whether it is the last under its parent.
    pub is_last: bool,
    /// What it stands for.
    #[serde(flatten)]
    pub kind: NodeKind,
    /// Its own figures and those of all its descendants.
    pub totals: Totals,
}

/// What a [`Node`] stands for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "node", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum NodeKind {
    /// A session that no known dispatch started.
    #[non_exhaustive]
    Root {
        /// The session.
        session: SessionId,
        /// The host of its first dispatch.
        host: Option<HostName>,
        /// Its project and title.
        #[serde(flatten)]
        info: SessionInfo,
    },
    /// A dispatch. Its child's dispatches come under it.
    Dispatch(Box<Dispatch>),
    /// A child that belongs to its parent, but to no call that can be proved.
    Unlinked {
        /// The child's session.
        child_id: SessionId,
        /// Its label.
        label: Option<SmolStr>,
    },
}

impl NodeKind {
    /// The session whose dispatches come under it.
    pub fn session(&self) -> Option<&SessionId> {
        match self {
            Self::Root { session, .. } | Self::Unlinked { child_id: session, .. } => Some(session),
            Self::Dispatch(dispatch) => dispatch.child_id.as_ref(),
        }
    }

    fn as_dispatch(&self) -> Option<&Dispatch> {
        if let Self::Dispatch(dispatch) = self { Some(dispatch) } else { None }
    }
}

impl Tree {
    /// `dispatches` are oldest first.
    pub(super) fn new(dispatches: Vec<Dispatch>, mut children: Vec<Child>) -> Self {
        let mut have_parent: HashSet<_> =
            dispatches.iter().filter_map(|dispatch| dispatch.child_id.clone()).collect();
        children.sort_by(|a, b| (&a.session, &a.id).cmp(&(&b.session, &b.id)));
        children.retain(|child| have_parent.insert(child.id.clone()));
        let linked = dispatches
            .into_iter()
            .map(|dispatch| (dispatch.session.clone(), NodeKind::Dispatch(Box::new(dispatch))));
        let unlinked = children.into_iter().map(|child| {
            (child.session, NodeKind::Unlinked { child_id: child.id, label: child.label })
        });

        let (mut callers, mut under) = (Vec::new(), HashMap::<SessionId, Vec<NodeKind>>::default());
        for (caller, kind) in linked.chain(unlinked) {
            under
                .entry(caller)
                .or_insert_with_key(|caller| {
                    callers.push(caller.clone());
                    Vec::new()
                })
                .push(kind);
        }
        // Sessions that name each other as children have no root, so the oldest stands in last.
        callers.sort_by_key(|caller| have_parent.contains(caller));

        let mut tree = Self::default();
        for session in callers {
            let Some(own_nodes) = under.get(&session) else { continue };
            let host = own_nodes.iter().find_map(NodeKind::as_dispatch).map(|it| it.host.clone());
            let root = NodeKind::Root { session, host, info: SessionInfo::default() };
            let mut pending = vec![(0, true, root)];
            while let Some((depth, is_last, kind)) = pending.pop() {
                // A child that was resumed has its dispatches under its first.
                let below =
                    kind.session().and_then(|session| under.remove(session)).unwrap_or_default();
                pending.extend(
                    below
                        .into_iter()
                        .rev()
                        .enumerate()
                        .map(|(from_end, kind)| (depth + 1, from_end == 0, kind)),
                );
                let totals = kind.as_dispatch().map_or_default(Totals::from_dispatch);
                tree.nodes.push(Node { depth, is_last, kind, totals });
            }
        }
        tree.sum_up();
        tree
    }

    /// The session of each root, and where its project and title go.
    pub(super) fn roots_mut(&mut self) -> impl Iterator<Item = (&SessionId, &mut SessionInfo)> {
        self.nodes.iter_mut().filter_map(|node| match &mut node.kind {
            NodeKind::Root { session, info, .. } => Some((&*session, info)),
            _ => None,
        })
    }

    fn sum_up(&mut self) {
        let mut by_depth: Vec<Totals> = Vec::new();
        for node in self.nodes.iter_mut().rev() {
            by_depth.resize(by_depth.len().max(node.depth + 2), Totals::default());
            node.totals.add(std::mem::take(&mut by_depth[node.depth + 1]));
            by_depth[node.depth].add(node.totals);
        }
    }

    /// The figures of the whole forest.
    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        self.nodes.iter().filter(|node| node.depth == 0).for_each(|root| totals.add(root.totals));
        totals
    }
}
