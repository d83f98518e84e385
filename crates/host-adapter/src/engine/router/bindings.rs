//! What the router remembers of each session, and the workflow that follows from it.

use flowledger_ledger::{
    actor::Supervisor,
    ids::{SessionId, WorkflowId},
    read_model::ReadModel,
    signal::Hint,
    store::Store,
};

use super::{
    Router,
    host_files::HostFile,
    routes::{Binding, Change, RouteEvent, Routes},
};
use crate::{
    Error,
    selection::{Active, Rung, SelectionError},
};

impl Router {
    /// The workflow for a new call of a session whose binding is loaded. What the hint says is
    /// remembered, a pick only if it decides.
    pub(super) async fn select(
        &mut self,
        session: &SessionId,
        given: Option<&Hint>,
    ) -> Result<Active, SelectionError> {
        let mut selected = self.select_now(session, given);
        if self.must_wait_for(HostFile::Snapshot) {
            let select_again = |router: &mut Self| selected = router.select_now(session, given);
            Box::pin(self.wait_until_readable(HostFile::Snapshot, select_again)).await;
        }
        selected
    }

    fn select_now(
        &mut self,
        session: &SessionId,
        given: Option<&Hint>,
    ) -> Result<Active, SelectionError> {
        let binding = self.bindings.get(session).cloned().unwrap_or_default();
        let attached = self.engine.attachments.of(session).hint;
        let mut hint = binding.complete(given.or(attached.as_deref()));
        let selected = self.registry.select_in_batch(&hint).map(|selected| selected.workflow);
        if hint.selected_workflow_id.is_some()
            && hint.selected_workflow_id.as_ref() != selected.as_ref().ok().map(|active| &active.id)
        {
            hint.selected_workflow_id = binding.hint.selected_workflow_id;
        }
        self.change(session, Change::Hinted(hint));
        // A child that nothing else binds stays in its parent's workflow.
        selected.or_else(|error| {
            let listed = self.registry.listing().ok().flatten().unwrap_or_default();
            listed
                .iter()
                .find(|active| Some(&active.dir) == binding.born_in.as_ref())
                .cloned()
                .ok_or(error)
        })
    }

    pub(super) async fn pick(
        &mut self,
        myself: &Supervisor,
        session: SessionId,
        id: WorkflowId,
    ) -> Result<(), Error> {
        let binding = self.load_binding(myself, &session).await?;
        let attachment = self.engine.attachments.of(&session);
        let hint = Hint {
            selected_workflow_id: Some(id.clone()),
            ..binding.complete(attachment.hint.as_deref())
        };
        match self.registry.select_in_batch(&hint) {
            Ok(selected) if selected.workflow.id == id => {}
            Ok(selected) if selected.rung < Rung::Pick => {
                let other = selected.workflow.id;
                let problem = format!(
                    "cannot be picked: a lease or directory binds the session to {:?}",
                    other.as_str()
                );
                return Err(Error::BadWorkflow { id, problem });
            }
            Ok(_) | Err(SelectionError::UnboundMultiActive { .. }) => {
                return Err(Error::BadWorkflow { id, problem: "is not active".into() });
            }
            Err(error) => return Err(error.into()),
        }
        if let Some(view) =
            attachment.view.filter(|_| binding.hint.selected_workflow_id != Some(id))
        {
            self.change(&session, Change::FloorRaised(view.seq()));
        }
        self.change(&session, Change::Hinted(hint));
        self.flush().await
    }

    pub(super) async fn load_binding(
        &mut self,
        myself: &Supervisor,
        session: &SessionId,
    ) -> Result<Binding, Error> {
        if let Some(binding) = self.bindings.get(session) {
            return Ok(binding.clone());
        }
        self.open_routes().await?;
        if self.bindings.is_empty() {
            self.catch_up_on_routes().await?;
        }
        let Some(routes) = &mut self.routes else { return Err(Error::Closed) };
        let binding =
            routes.query(|_, history| Routes::binding(history, session)).await?.unwrap_or_default();
        // Routes are not kept while `default` is the only workflow, so it is asked instead.
        let mut is_in_default = false;
        if let Some(default) =
            self.known.at(&Active::default().dir).filter(|_| binding.homes.is_empty())
        {
            let id = session.clone();
            let has_written = move |store: &Store<ReadModel>| {
                Ok(store.log(&id)?.position.next_seq > 0
                    || store.may_have_pruned(&id)?
                    || store.has_dispatches(&id)?)
            };
            is_in_default = self.ask_anywhere(myself, &default, has_written).await?;
        }
        self.bindings.insert(session.clone(), binding);
        if is_in_default {
            self.change(session, Change::Joined(Active::default().dir));
        }
        Ok(self.bindings.get(session).cloned().unwrap_or_default())
    }

    /// The session's binding must be loaded, which every flush undoes.
    pub(super) fn change(&mut self, session: &SessionId, change: Change) {
        if self.bindings.get_mut(session).is_some_and(|binding| binding.evolve(&change)) {
            self.changes.push(RouteEvent::Session { session: session.clone(), change });
        }
    }
}
