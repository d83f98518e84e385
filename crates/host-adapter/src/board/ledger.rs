//! The ledger, as the board sees it.

use flowledger_ledger::{
    NoAnswer, OpenWork,
    ids::{SessionId, WorkflowId},
    read_model::Status,
    time::Timestamp,
};
use flowledger_task_board::RunLedger;
use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};

use crate::{
    Error, Flow,
    handle::{child_name, no_answer},
    selection::SelectionError,
};

pub(super) struct Ledger(pub Flow);

impl Ledger {
    /// The session's own workflow, else its initiator's, else the first that is active.
    async fn pick(
        &self,
        id: &SessionId,
        initiator: Option<&SessionId>,
    ) -> Result<WorkflowId, Error> {
        let session = self.0.session(id)?;
        let workflow = match session.workflow().await {
            Err(Error::Unbound(SelectionError::UnboundMultiActive { active }))
                if !active.is_empty() =>
            {
                let of_initiator = match initiator {
                    Some(initiator) => self.0.session(initiator)?.workflow().await.ok(),
                    None => None,
                };
                of_initiator.unwrap_or_else(|| active[0].clone())
            }
            selected => selected?,
        };
        if workflow != WorkflowId::default() {
            // So that it stays bound when another workflow becomes active.
            session.pick(workflow.clone()).await?;
        }
        Ok(workflow)
    }
}

impl OpenWork for Ledger {
    fn running(&self, session: &SessionId) -> BoxFuture<'static, Result<usize, NoAnswer>> {
        self.0.running(session)
    }

    fn settled(&self, session: &SessionId) -> BoxFuture<'static, Result<Vec<String>, NoAnswer>> {
        self.0.settled(session)
    }
}

impl RunLedger for Ledger {
    fn bind<'a>(
        &'a self,
        session: &'a SessionId,
        initiator: Option<&'a SessionId>,
    ) -> BoxFuture<'a, Result<WorkflowId, NoAnswer>> {
        self.pick(session, initiator).map_err(no_answer).boxed()
    }

    fn lost<'a>(
        &'a self,
        session: &'a SessionId,
    ) -> BoxFuture<'a, Result<Vec<(Timestamp, String)>, NoAnswer>> {
        Box::pin(async move {
            let subtree = self.0.reader().subtree(session).await.map_err(no_answer)?;
            let lost = subtree.dispatches.iter().filter(|dispatch| dispatch.status == Status::Lost);
            Ok(lost.map(|dispatch| (dispatch.started_at, child_name(dispatch))).collect())
        })
    }
}
