//! Workspace evidence from git work trees.
//!
//! git only lists paths and reads committed objects. The files are hashed here, so nothing is
//! written to the repository and none of its filters runs.

mod cache;
mod command;
mod diff;
mod files;
mod manifest;

use std::{
    fmt, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

use self::{cache::Cache, manifest::Manifest};
use super::{FileChange, Redactor, Snapshot, Unreadable, Workspace};

/// Reads a git work tree: committed, staged, unstaged and new files, including those in submodules
/// and nested repositories. Ignored files are left out, unless the whole directory is ignored.
///
/// A snapshot names the checked-out commits and the files that differ from them. The content of
/// those files is kept in memory only. Clones share that memory.
#[derive(Clone, Default)]
pub struct Git {
    ignored: Vec<PathBuf>,
    /// The repository's configuration can run programs, so git inherits no secret.
    redactor: Redactor,
    cache: Arc<Mutex<Cache>>,
}

impl Git {
    /// Leaves out a directory that changes by itself, such as flowledger's own.
    #[must_use]
    pub fn ignoring(mut self, directory: impl Into<PathBuf>) -> Self {
        self.ignored.push(directory.into());
        self
    }

    pub(super) fn guarded_by(&self, redactor: &Redactor) -> Self {
        Self { redactor: redactor.clone(), ..self.clone() }
    }

    /// The canonical paths given to [`Self::ignoring`].
    pub(super) fn resolve_ignored(&self) -> Vec<PathBuf> {
        self.ignored.iter().filter_map(|ignored| ignored.canonicalize().ok()).collect()
    }

    async fn take_snapshot(&self, directory: &Path) -> io::Result<Snapshot> {
        let root = directory.canonicalize()?;
        let mut listing = self.list_workspace(&root).await?;
        let committed = self.list_committed(&root, &listing.commits).await?;
        let cache = self.cache.clone();
        let hashing = move || {
            let files = files::hash_all(&root, &listing.paths, &committed, &cache)?;
            let manifest = Manifest::new(std::mem::take(&mut listing.commits), &committed, &files);
            Ok(manifest.into_snapshot(&files, &mut cache.lock()))
        };
        tokio::task::spawn_blocking(hashing).await?
    }
}

impl Workspace for Git {
    fn snapshot<'a>(&'a self, directory: &'a Path) -> BoxFuture<'a, Result<Snapshot, Unreadable>> {
        self.take_snapshot(directory).map(|snapshot| snapshot.map_err(to_unreadable)).boxed()
    }

    fn changes<'a>(
        &'a self,
        directory: &'a Path,
        from: &'a Snapshot,
        to: &'a Snapshot,
    ) -> BoxFuture<'a, Result<Vec<FileChange>, Unreadable>> {
        self.compare(directory, from, to).map(|changes| changes.map_err(to_unreadable)).boxed()
    }
}

impl fmt::Debug for Git {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Git").field("ignored", &self.ignored).finish_non_exhaustive()
    }
}

fn to_unreadable(error: io::Error) -> Unreadable {
    Unreadable(error.to_string())
}
