//! Who reads the logs: this process, or the `serve` that has the ledger.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flowledger::{
    Flow,
    dialect::dsh::DispatchTools,
    import::{Importer, Summary, Update},
};
use tokio::sync::Mutex;

use crate::served::{Client, Logs, News};

#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Own(&'a OwnImporter),
    /// With the ledger's directory.
    Served(&'a Path),
}

impl Source<'_> {
    pub(super) async fn import(self, logs: Logs, tell: impl FnMut(News) + Send) -> Result<Summary> {
        match self {
            Self::Own(importer) => importer.import(logs, tell).await,
            Self::Served(dir) => {
                let paths = logs.paths.iter().map(std::path::absolute);
                let logs = Logs { paths: paths.collect::<Result<Vec<PathBuf>, _>>()?, ..logs };
                let serve = Client::connect(dir).await.context("`flowledger serve` has stopped")?;
                serve.import_logs(logs, tell).await
            }
        }
    }

    /// Makes the cursors durable, which `serve` does by itself.
    pub(super) async fn save(self) -> Result<()> {
        match self {
            Self::Own(importer) => importer.save().await,
            Self::Served(_) => Ok(()),
        }
    }
}

/// An importer that opens at its first use, and makes one pass at a time.
pub(crate) struct OwnImporter {
    flow: Flow,
    idle: Mutex<Option<Importer>>,
}

impl OwnImporter {
    pub(crate) fn of(flow: &Flow) -> Self {
        Self { flow: flow.clone(), idle: Mutex::default() }
    }

    pub(crate) async fn import(
        &self,
        logs: Logs,
        mut tell: impl FnMut(News) + Send,
    ) -> Result<Summary> {
        let mut idle = self.idle.lock().await;
        // Taken out, so that a pass that is dropped halfway leaves no cursor to be saved.
        let importer = match idle.take() {
            Some(importer) => importer,
            None => Importer::open(&self.flow).await?,
        };
        let mut importer = importer.dsh_tools(DispatchTools::with_prefixes(&logs.dsh_tools));
        if logs.again {
            importer.rewind();
        }
        let summary = importer.import(&logs.paths, |update| match update {
            Update::Progress { done, total } => tell(News::Progress { done, total }),
            Update::Problem(problem) => tell(News::Problem(problem.to_string())),
            _ => {}
        });
        let summary = summary.await;
        *idle = Some(importer);
        Ok(summary?)
    }

    pub(crate) async fn save(&self) -> Result<()> {
        match &mut *self.idle.lock().await {
            Some(importer) => Ok(importer.save().await?),
            None => Ok(()),
        }
    }

    pub(crate) async fn close(&self) -> Result<()> {
        match self.idle.lock().await.take() {
            Some(importer) => Ok(importer.close().await?),
            None => Ok(()),
        }
    }
}
