//! Reads hosts' log files into a ledger. Needs the feature `import`.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use flowledger::{Flow, import::Importer};
//!
//! let flow = Flow::builder("state/agents").resume().open().await?;
//! let mut importer = Importer::open(&flow).await?;
//! let summary = importer.import(&["logs".into()], |_update| {}).await?;
//! println!("{} lines", summary.lines);
//! importer.close().await?;
//! # Ok(())
//! # }
//! ```

mod cursor;
mod database;
mod document;
mod locations;
mod pass;
mod progress;
mod reading;
mod reconcile;
mod recovery;
mod report;
mod source;
mod walk;

use std::{fmt, num::NonZero, path::PathBuf, thread};

pub(crate) use self::progress::audit;
pub use self::{
    locations::list_default_locations,
    recovery::HookLogs,
    report::{ImportError, Problem, Summary, Trouble, Update},
};
use self::{pass::Pass, progress::Progress};
use crate::{Flow, dialect::dsh::DispatchTools, read::IMPORTS_DIR};

const READERS_MAX: usize = 8;

/// How many threads read files at once.
fn readers() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get).min(READERS_MAX)
}

/// Imports logs, and remembers how far it has read each.
pub struct Importer {
    flow: Flow,
    progress: Progress,
    tools: DispatchTools,
    rereads: bool,
}

impl Importer {
    /// Loads the cursors that earlier imports left in `flow`'s directory.
    pub async fn open(flow: &Flow) -> Result<Self, ImportError> {
        let progress = Progress::open(flow.storage().place(IMPORTS_DIR)).await?;
        Ok(Self { flow: flow.clone(), progress, tools: DispatchTools::default(), rereads: false })
    }

    /// Sets which of dsh's tools start a child.
    #[must_use]
    pub fn dsh_tools(self, tools: DispatchTools) -> Self {
        Self { tools, ..self }
    }

    /// Has the next [`Self::import`] read every file from its start.
    pub fn rewind(&mut self) {
        self.rereads = true;
    }

    /// Records what is new in the files and folders at `paths`. Call it again to follow them.
    ///
    /// All that it read is on disk when it returns. The cursors may not be, until [`Self::save`] or
    /// [`Self::close`]; without them the next import reads the same lines again, to no effect.
    pub async fn import(
        &mut self,
        paths: &[PathBuf],
        mut tell: impl FnMut(Update<'_>) + Send,
    ) -> Result<Summary, ImportError> {
        let summary = Pass::new(self, &mut tell).run(paths).await?;
        self.rereads = false;
        Ok(summary)
    }

    /// Makes the cursors durable.
    pub async fn save(&mut self) -> Result<(), ImportError> {
        Ok(self.progress.save(self.flow.clock().now()).await?)
    }

    /// Saves the cursors and releases them. The ledger stays open.
    pub async fn close(mut self) -> Result<(), ImportError> {
        self.save().await?;
        Ok(self.progress.close().await?)
    }
}

impl fmt::Debug for Importer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Importer").field("flow", &self.flow).finish_non_exhaustive()
    }
}
