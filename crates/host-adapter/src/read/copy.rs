//! Moving a ledger from a directory into a shared store.

use std::path::{Path, PathBuf};

use flowledger_ledger::{
    disk::Folder,
    error::StoreError,
    ids::Seq,
    journal::FileJournal,
    storage::{Place, Storage},
    store::{self, Loaded, Origin},
};
use futures_util::future::join_all;
use serde::Serialize;

use super::{check_without_stored_tail, discover};
use crate::{
    Error,
    engine::{Routes, SESSIONS_DIR},
    inbox::InboxCopy,
};

/// What [`copy`] or [`back_up`](crate::back_up) did with one journal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Copied {
    /// Its directory, relative to the ledger's.
    pub journal: PathBuf,
    /// How many commits it has. For `inbox`, how many files.
    pub commits: u64,
    /// How many of them the target lacked.
    pub added: u64,
}

/// Why [`copy`] or [`back_up`](crate::back_up) stopped.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum CopyError {
    /// The source is not a ledger in a directory.
    #[error("{} holds no journal to copy", .0.display())]
    Empty(PathBuf),
    /// The target has commits that the source does not. Nothing was copied.
    #[error("the target already has other records for {}; nothing was copied", .0.display())]
    Diverged(PathBuf),
    /// The target is the source's own directory.
    #[error("{} is the ledger's own directory; a backup needs another", .0.display())]
    SamePlace(PathBuf),
    /// A side is in use or has failed. Copying again goes on from where this stopped.
    #[error(transparent)]
    Ledger(#[from] Error),
}

impl From<StoreError> for CopyError {
    fn from(error: StoreError) -> Self {
        Self::Ledger(error.into())
    }
}

/// Copies every journal of the ledger in a directory, with its snapshot, to `target`.
///
/// Neither side may have a writer. The source's records stay as they are. Records that the target
/// has already are compared and passed over, so a copy can be repeated.
pub async fn copy(source: impl Into<Storage>, target: &Storage) -> Result<Vec<Copied>, CopyError> {
    let source = source.into();
    if journals(&source).await?.is_empty() {
        return Err(CopyError::Empty(source.root().path().to_owned()));
    }
    let _lock = source.root().offload(Folder::lock).await?;
    let pair = |dir: PathBuf| Pair { from: source.place(&dir), to: target.place(&dir), dir };
    let pairs: Vec<_> = journals(&source).await?.into_iter().map(pair).collect();
    let copied = copy_all(&pairs).await;
    join_all(pairs.iter().map(|pair| pair.to.journal.resign())).await;
    let mut copied = copied?;
    if source.root().path().canonicalize().ok() != target.root().path().canonicalize().ok() {
        copied.extend(InboxCopy::read(&source).await?.write(target, false).await?);
    }
    Ok(copied)
}

struct Pair {
    dir: PathBuf,
    from: Place,
    to: Place,
}

async fn copy_all(pairs: &[Pair]) -> Result<Vec<Copied>, CopyError> {
    let mut claims = Vec::new();
    for Pair { dir, from, to } in pairs {
        store::check_snapshot_seq(from).await?;
        claims.push(to.journal.claim().await?);
        if !store::is_prefix(to, from).await? {
            return Err(CopyError::Diverged(dir.clone()));
        }
    }
    let mut copied = Vec::new();
    for (Pair { dir, from, to }, claim) in pairs.iter().zip(claims) {
        // A board can be open without the ledger around it.
        let _lock = from.folder.offload(Folder::lock).await?;
        let Seq(commits) = store::copy_rest(from, to, claim.epoch, claim.tail).await?;
        to.journal.release(claim.epoch).await?;
        copied.push(Copied { journal: dir.clone(), commits, added: commits - claim.tail.0 });
    }
    Ok(copied)
}

/// The workflows' journals, wherever they are, and all others near the root.
async fn journals(source: &Storage) -> Result<Vec<PathBuf>, StoreError> {
    let routes = Loaded::<Routes>::read_only(&source.place(SESSIONS_DIR), Origin::Snapshot).await?;
    let workflows = discover(source, Some(&routes.store.state)).await?;
    let mut dirs = source.root().offload(|root| journals_under(root, Path::new(""), 3)).await?;
    dirs.extend(source.root().offload(FileJournal::list_written).await?);
    for workflow in workflows {
        check_without_stored_tail(source, &workflow.dir).await?;
        dirs.push(workflow.dir);
    }
    dirs.sort();
    dirs.dedup();
    Ok(dirs)
}

fn journals_under(root: &Folder, dir: &Path, depth: usize) -> Result<Vec<PathBuf>, StoreError> {
    let mut found = Vec::new();
    for name in root.join(dir).list()? {
        if name == "journal" {
            let segments = root.join(dir).join(name).list()?;
            found.extend(segments.iter().any(|it| it.ends_with(".jsonl")).then(|| dir.to_owned()));
        } else if depth > 0 {
            found.extend(journals_under(root, &dir.join(name), depth - 1)?);
        }
    }
    Ok(found)
}
