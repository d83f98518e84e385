//! The rungs. The first that exactly one workflow stands on wins; list order never decides.

use flowledger_ledger::ids::WorkflowId;

use super::{Active, Rung, Selected, SelectionError, status::Listing};

/// What one workflow's snapshot says about a session.
pub(super) struct Claim<'a> {
    pub(super) workflow: &'a Active,
    pub(super) by_lease: bool,
    pub(super) by_cwd: bool,
}

pub(super) fn choose(
    listing: &Listing,
    claims: &[Claim<'_>],
    pick: Option<&WorkflowId>,
) -> Result<Selected, SelectionError> {
    if listing.active().is_empty() {
        return Err(SelectionError::NoActive);
    }
    let claimed = |by: fn(&Claim<'_>) -> bool| {
        only(claims.iter().filter(|claim| by(claim)).map(|claim| claim.workflow))
    };
    let rungs = [
        (Rung::Lease, claimed(|claim| claim.by_lease)),
        (Rung::Cwd, claimed(|claim| claim.by_cwd)),
        (Rung::Pick, pick.and_then(|id| listing.find(id))),
        (Rung::Unique, only(listing.active().iter())),
    ];
    rungs
        .into_iter()
        .find_map(|(rung, winner)| Some(Selected { workflow: winner?.clone(), rung }))
        .ok_or_else(|| SelectionError::UnboundMultiActive { active: listing.ids() })
}

fn only<T>(mut matches: impl Iterator<Item = T>) -> Option<T> {
    matches.next().filter(|_| matches.next().is_none())
}
