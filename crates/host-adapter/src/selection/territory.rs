//! The lease holders and directory trees that bind sessions to a workflow.

use super::{
    Active,
    machine::Claim,
    snapshot::Snapshot,
    tree::{Cwd, Tree},
};

/// A snapshot's, with its trees as they stood when this was made.
#[derive(Debug)]
pub(super) struct Territory {
    workflow: Active,
    holders: Vec<String>,
    leased_trees: Vec<Tree>,
    control_tree: Option<Tree>,
}

impl Territory {
    pub(super) fn new(workflow: Active, Snapshot { leases, control_tree, .. }: &Snapshot) -> Self {
        Self {
            workflow,
            holders: leases.iter().map(|lease| lease.holder.clone()).collect(),
            leased_trees: leases.iter().filter_map(|lease| Tree::new(&lease.tree)).collect(),
            control_tree: control_tree.as_deref().and_then(Tree::new),
        }
    }

    pub(super) fn claim(&self, holder: Option<&str>, cwd: Option<&Cwd>) -> Option<Claim<'_>> {
        let holds_cwd = |tree| cwd.is_some_and(|cwd| cwd.is_in(tree));
        let by_lease = self.holders.iter().any(|known| holder == Some(known))
            || self.leased_trees.iter().any(holds_cwd);
        let by_cwd = self.control_tree.as_ref().is_some_and(holds_cwd);
        (by_lease || by_cwd).then_some(Claim { workflow: &self.workflow, by_lease, by_cwd })
    }
}
