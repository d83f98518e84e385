//! Copying the journals of a ledger that may be in use.

use std::path::{Path, PathBuf};

use flowledger_ledger::{
    disk::Folder,
    error::StoreError,
    ids::Seq,
    journal::Reach,
    storage::{Place, Storage},
    store,
};

use super::{
    BOARD_DIR, Copied, CopyError, IMPORTS_DIR, Reader, check_without_stored_tail,
    discovery::INCOMPLETE_BACKUP_FILE,
};
use crate::{engine::SESSIONS_DIR, inbox::InboxCopy};

/// Copies every journal of a ledger, and its inbox, into the directory `target`, which is then a ledger too.
///
/// It works beside a writer, and holds all that was acknowledged when it began. Repeating it adds
/// only what is new. After a prune or a repair the two sides differ, and it needs a new directory.
///
/// It fails if a journal is damaged or has lost commits. A first backup that fails cannot be opened
/// until it has been repeated.
pub async fn back_up(
    source: impl Into<Storage>,
    target: impl AsRef<Path>,
) -> Result<Vec<Copied>, CopyError> {
    let (source, target) = (source.into(), Storage::directory(target));
    let [from, to] = [&source, &target].map(|side| side.root().path().canonicalize().ok());
    if to.is_some() && from == to {
        return Err(CopyError::SamePlace(target.root().path().to_owned()));
    }
    // Whatever a journal relies on is in one that ends later: an import's cursor relies on the
    // signals that it read, and a signal on its route. A signal leaves the inbox only once it is in
    // a journal.
    let inbox = InboxCopy::read(&source).await?;
    let mut ends = Vec::new();
    for dir in [IMPORTS_DIR, BOARD_DIR] {
        ends.push(End::of(&source, dir.into()).await?);
    }
    for workflow in Reader::new(source.clone()).workflows().await? {
        check_without_stored_tail(&source, &workflow.dir).await?;
        ends.push(End::of(&source, workflow.dir).await?);
    }
    ends.push(End::of(&source, SESSIONS_DIR.into()).await?);
    if inbox.is_empty() && ends.iter().all(|end| end.tail == Seq::ZERO) {
        return Err(CopyError::Empty(source.root().path().to_owned()));
    }

    let _lock = target.root().offload(Folder::lock).await?;
    check_prefixes(&ends, &target).await?;
    let mut is_first_backup = true;
    for end in &ends {
        is_first_backup &= !target.place(&end.dir).has_records().await?;
    }
    let mark_incomplete = |root: &Folder| root.replace_durably(INCOMPLETE_BACKUP_FILE, b"");
    if is_first_backup {
        target.root().offload(mark_incomplete).await?;
    }
    // For the same reason, an update that is interrupted is sound only in the opposite order.
    let mut copied = Vec::new();
    for end in ends.iter().rev() {
        if end.tail > Seq::ZERO {
            copied.push(end.copy_to(&target).await?);
        } else if ![IMPORTS_DIR, BOARD_DIR, SESSIONS_DIR].map(Path::new).contains(&&*end.dir) {
            // An empty workflow without a directory would count as deleted.
            target.root().join(&end.dir).offload(Folder::lock).await?;
        }
    }
    copied.extend(inbox.write(&target, true).await?);
    // A prune or a repair of the source may have changed records while they were being copied.
    let checked = check_prefixes(&ends, &target).await;
    if matches!(checked, Err(CopyError::Diverged(_))) {
        target.root().offload(mark_incomplete).await?;
    }
    checked?;
    target.root().offload(|root| root.remove_durably(INCOMPLETE_BACKUP_FILE)).await?;
    Ok(copied)
}

async fn check_prefixes(ends: &[End], target: &Storage) -> Result<(), CopyError> {
    for End { dir, place, .. } in ends {
        if !store::is_prefix(&target.place(dir), place).await? {
            return Err(CopyError::Diverged(dir.clone()));
        }
    }
    Ok(())
}

/// Where a journal ended at some moment. A busy writer would keep a copy from ever catching up.
struct End {
    dir: PathBuf,
    place: Place,
    tail: Seq,
}

impl End {
    async fn of(source: &Storage, dir: PathBuf) -> Result<Self, StoreError> {
        let (place, mut tail) = (source.place(&dir), Seq::ZERO);
        store::check_snapshot_seq(&place).await?;
        loop {
            match place.journal.read(tail, Reach::Written).await?.records.len() {
                0 => return Ok(Self { dir, place, tail }),
                count => tail = tail.plus(count),
            }
        }
    }

    async fn copy_to(&self, target: &Storage) -> Result<Copied, StoreError> {
        let journal = target.place(&self.dir).journal;
        let claim = journal.claim().await?;
        let mut tail = claim.tail;
        while tail < self.tail {
            let mut records = self.place.journal.read(tail, Reach::Written).await?.records;
            records.truncate((self.tail.0 - tail.0) as usize);
            let count = records.len();
            if count == 0 {
                // A write that failed has been taken back.
                break;
            }
            journal.append(claim.epoch, tail, records).await?;
            tail = tail.plus(count);
        }
        journal.release(claim.epoch).await?;
        Ok(Copied { journal: self.dir.clone(), commits: tail.0, added: tail.0 - claim.tail.0 })
    }
}
