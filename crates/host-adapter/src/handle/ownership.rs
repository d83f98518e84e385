//! Which workflows this ledger owns, when a fleet of hosts shares the store.

use flowledger_ledger::{error::NotOwner, fleet::stand_by, ids::WorkflowId};

use crate::{Error, Flow, engine::Scope};

impl Flow {
    /// Becomes the owner of a workflow now, or fails with [`Error::NotOwner`].
    ///
    /// The first signal for a workflow does the same. In a directory, every workflow is owned.
    pub async fn own(&self, workflow: WorkflowId) -> Result<(), Error> {
        self.engine().read(Scope::Named(workflow), |_| Ok(())).await.map(drop)
    }

    /// As [`Self::own`], but waits until the owner has shut down or its lease has run out.
    pub async fn stand_by_for(&self, workflow: WorkflowId) -> Result<(), Error> {
        stand_by(Error::can_pass, || self.own(workflow.clone())).await
    }

    /// Completes once another host has taken over a workflow or the board from this ledger, which
    /// never writes to it again. To compete for it again, shut down and open anew.
    pub async fn deposed(&self) -> NotOwner {
        let mut losses = self.engine().losses.subscribe();
        loop {
            if let Some(first) = losses.borrow_and_update().first() {
                return first.clone();
            }
            let _ = losses.changed().await;
        }
    }
}
