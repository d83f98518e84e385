//! Checking every stored byte of one directory, and repairing it.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    Commit, Loaded, Projection, Stamp, Store, check_snapshot_seq,
    snapshot::{self, Snapshot},
};
use crate::{
    error::{Damage, StoreError},
    extension,
    history::History,
    ids::Seq,
    journal::Reach,
    storage::Place,
};

/// What a check of every stored byte found in one directory.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Audit {
    /// How many sound commits were read.
    pub commits: u64,
    /// Bytes that are not what was written.
    pub damage: Vec<Damage>,
    /// Unfinished writes, which are normal after a crash.
    pub torn: Vec<Damage>,
}

impl Audit {
    /// Adds what was found in another directory.
    pub fn add(&mut self, other: Self) {
        self.commits += other.commits;
        self.damage.extend(other.damage);
        self.torn.extend(other.torn);
    }

    /// Records `result` if it is damage, and returns any other error.
    pub fn note(&mut self, result: Result<(), StoreError>) -> Result<(), StoreError> {
        match result {
            Err(StoreError::Damaged(damage) | StoreError::DerivedDamaged(damage)) => {
                self.damage.extend((!self.damage.contains(&damage)).then_some(damage));
                Ok(())
            }
            other => other,
        }
    }
}

/// Checks every byte of the journal, snapshot and index in `place`. Takes no lock.
pub async fn audit<P: Projection>(place: &Place) -> Result<Audit, StoreError> {
    audit_from(place, Loaded::<P>::restore(place)).await
}

/// As [`audit`], for a journal whose events and state this build does not know.
pub async fn audit_unread(place: &Place) -> Result<Audit, StoreError> {
    let restored = async {
        let mut loaded = Loaded::<Unread>::default();
        if let Some((Snapshot { seq, last_crc, .. }, history)) =
            Snapshot::fetch(place, None).await?
        {
            loaded.store = Store { history, seq, last_crc, ..loaded.store };
        }
        check_snapshot_seq(place).await?;
        Ok(loaded)
    };
    audit_from(place, restored).await
}

async fn audit_from<P: Projection>(
    place: &Place,
    restored: impl Future<Output = Result<Loaded<P>, StoreError>>,
) -> Result<Audit, StoreError> {
    let mut audit = Audit::default();
    let journal = async {
        loop {
            let page = place.journal.read(Seq(audit.commits), Reach::Audited).await?;
            for json in page.records.iter() {
                Commit::<Vec<P::Event>>::decode(place, Seq(audit.commits + 1), json)?;
                audit.commits += 1;
            }
            if page.records.is_empty() {
                audit.torn.extend(page.torn);
                return Ok(());
            }
        }
    };
    let journal = journal.await;
    audit.note(journal)?;
    let derived = async {
        let mut loaded = restored.await?;
        loaded.store.history.audit()?;
        if loaded.store.seq == Seq::ZERO {
            return Ok(());
        }
        loaded.replay(place, None).await
    };
    audit.note(derived.await)?;
    audit.note(place.derived().offload(extension::snapshot::audit).await)?;
    Ok(audit)
}

#[derive(Default, Serialize, Deserialize)]
struct Unread;

impl Projection for Unread {
    type Event = Box<RawValue>;
    const LAYOUT: u32 = 0;

    fn apply(&mut self, _: Stamp, _: &Self::Event, _: &mut History) -> Result<(), StoreError> {
        Ok(())
    }
}

/// Salvages the journal in `place`, and removes its derived files for the next writer to rebuild.
/// The caller must keep other writers out meanwhile. Returns the journal's damage.
pub async fn repair(place: &Place) -> Result<Vec<Damage>, StoreError> {
    let found = place.journal.repair().await?;
    discard_derived(place).await?;
    Ok(found)
}

/// Removes the snapshots and index in `place`. The caller must keep writers out.
pub async fn discard_derived(place: &Place) -> Result<(), StoreError> {
    place.derived().offload(|folder| snapshot::sweep(folder, &[])).await?;
    place.derived().offload(extension::snapshot::remove_all).await
}
