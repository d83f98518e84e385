//! Copying a journal, record for record, into another back end.

use super::snapshot;
use crate::{
    error::StoreError,
    ids::Seq,
    journal::{Epoch, Reach},
    storage::Place,
};

/// Whether every record in `copy` is the one that `original` has in the same place.
pub async fn is_prefix(copy: &Place, original: &Place) -> Result<bool, StoreError> {
    let mut after = Seq::ZERO;
    loop {
        let ours = copy.journal.read(after, Reach::Written).await?.records;
        if ours.is_empty() {
            return Ok(true);
        }
        let theirs = original.journal.read(after, Reach::Written).await?.records;
        if theirs.is_empty() || ours.iter().zip(theirs.iter()).any(|(ours, theirs)| ours != theirs)
        {
            return Ok(false);
        }
        after = after.plus(ours.len().min(theirs.len()));
    }
}

/// Appends what `from` has after `tail` to `to`, which is claimed and ends there, and puts the
/// snapshot on its shelf. Returns the new tail.
pub async fn copy_rest(
    from: &Place,
    to: &Place,
    epoch: Epoch,
    mut tail: Seq,
) -> Result<Seq, StoreError> {
    loop {
        let records = from.journal.read(tail, Reach::Written).await?.records;
        let count = records.len();
        if count == 0 {
            break;
        }
        to.journal.append(epoch, tail, records).await?;
        tail = tail.plus(count);
    }
    if let Some(shelf) = to.journal.shelf() {
        let target = shelf.folder();
        let copied = from.derived().offload(move |source| snapshot::copy(source, &target)).await?;
        if let Some(seq) = copied {
            shelf.publish(seq).await?;
        }
    }
    Ok(tail)
}
