//! Following all the dispatches under a session until none is running.

use std::collections::BTreeMap;

use flowledger_ledger::{
    NoAnswer, OpenWork,
    ids::SessionId,
    read_model::{Dispatch, Status},
};
use futures_util::{
    FutureExt,
    future::{BoxFuture, select_all},
};

use crate::{
    Error, Flow,
    engine::{Engine, Listener},
    read::Subtree,
};

/// Looks at a subtree again whenever one of its running dispatches changes.
pub(super) struct Follower<'a> {
    flow: &'a Flow,
    root: &'a SessionId,
    listeners: BTreeMap<SessionId, Listener<'a, SessionId, ()>>,
}

impl<'a> Follower<'a> {
    pub(super) fn new(flow: &'a Flow, root: &'a SessionId) -> Self {
        // Listening from the start saves a second look, when only the root's own calls are running.
        let of_root = (root.clone(), flow.engine().sessions.listen(root.clone()));
        Self { flow, root, listeners: [of_root].into() }
    }

    /// The subtree now. No later change to a running dispatch in it is missed.
    pub(super) async fn look(&mut self) -> Result<Subtree, Error> {
        let engine: &'a Engine = self.flow.engine();
        loop {
            let subtree = self.flow.reader().subtree(self.root).await?;
            let known = self.listeners.len();
            for caller in subtree.running().map(|dispatch| &dispatch.session) {
                self.listeners
                    .entry(caller.clone())
                    .or_insert_with(|| engine.sessions.listen(caller.clone()));
            }
            if self.listeners.len() == known {
                return Ok(subtree);
            }
        }
    }

    /// Call this only after a look has found something running.
    pub(super) async fn changed(&mut self) -> Result<(), Error> {
        tokio::select! {
            biased;
            _ = select_all(self.listeners.values_mut().map(|listener| listener.next().boxed())) => Ok(()),
            () = self.flow.engine().closing() => Err(Error::Closed),
        }
    }
}

pub(crate) fn no_answer(error: Error) -> NoAnswer {
    NoAnswer(error.to_string())
}

/// The child, or the call if no child is known.
pub(crate) fn child_name(dispatch: &Dispatch) -> String {
    dispatch.child_id.as_ref().map_or(dispatch.call_id.as_str(), SessionId::as_str).to_owned()
}

impl OpenWork for Flow {
    fn running(&self, session: &SessionId) -> BoxFuture<'static, Result<usize, NoAnswer>> {
        let (reader, session) = (self.reader(), session.clone());
        Box::pin(
            async move { Ok(reader.subtree(&session).await.map_err(no_answer)?.running().count()) },
        )
    }

    fn settled(&self, session: &SessionId) -> BoxFuture<'static, Result<Vec<String>, NoAnswer>> {
        let (flow, session) = (self.clone(), session.clone());
        Box::pin(async move {
            let mut follower = Follower::new(&flow, &session);
            loop {
                let subtree = follower.look().await.map_err(no_answer)?;
                if subtree.running().next().is_none() {
                    return Ok(subtree
                        .dispatches
                        .iter()
                        .filter(|dispatch| dispatch.status == Status::Lost)
                        .map(child_name)
                        .collect());
                }
                follower.changed().await.map_err(no_answer)?;
            }
        })
    }
}
