//! Finding the workflow to show, and its view.

use std::path::Path;

use flowledger_ledger::{ids::WorkflowId, signal::Hint};

use super::Reader;
use crate::{
    Error, Session,
    flow_view::FlowView,
    selection::{Active, Registry, SelectionError},
};

impl Reader {
    /// The workflow to show to a session with this hint: the one that it would write to or, with
    /// none active, the one that finished last.
    pub fn select(&self, hint: &Hint) -> Result<WorkflowId, Error> {
        Ok(self.registry().select_for_reading(hint)?.id)
    }

    /// The newest `limit` rows of a workflow, listed or not. A thousand are kept for this.
    pub async fn flow_view(&self, id: &WorkflowId, limit: usize) -> Result<FlowView, Error> {
        let workflow = self.find(id).await?;
        Ok(FlowView::from_lines(self.flow_rows(&workflow).await?, limit))
    }

    async fn find(&self, id: &WorkflowId) -> Result<Active, Error> {
        let registry = self.registry();
        let listed = registry.listing().ok().flatten().unwrap_or_default();
        if let Some(listed) = listed.iter().find(|active| active.id == *id) {
            return Ok(listed.clone());
        }
        let written = self.workflows().await?.into_iter().rfind(|active| active.id == *id);
        // One that the host delisted before the ledger first opened has only its folder.
        let usual =
            Active { id: id.clone(), dir: Active::default().dir.with_file_name(id.as_str()) };
        let has_folder = Path::new(id.as_str()).file_name().is_some_and(|name| name == id.as_str())
            && self.storage.root().path().join(&usual.dir).is_dir();
        written
            .or((has_folder || usual == Active::default()).then_some(usual))
            .ok_or_else(|| Error::no_such_workflow(id))
    }

    fn registry(&self) -> Registry {
        Registry::new(self.storage.root().path().to_owned())
    }
}

impl Session {
    /// The newest `limit` rows of the session's workflow. Its [digest](FlowView::digest) is one
    /// line for the model's context.
    pub async fn flow_view(&self, limit: usize) -> Result<FlowView, Error> {
        self.flow().reader().flow_view(&self.workflow_to_read().await?, limit).await
    }

    pub(crate) async fn workflow_to_read(&self) -> Result<WorkflowId, Error> {
        match self.workflow().await {
            Err(Error::Unbound(SelectionError::NoActive)) => {
                self.flow().reader().select(&Hint::default())
            }
            selected => selected,
        }
    }
}
