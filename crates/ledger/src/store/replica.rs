//! A copy of a store whose journal another process writes.

use super::{CHECKPOINT_COMMITS, Loaded, Origin, Projection, Store};
use crate::{error::StoreError, ids::Seq, storage::Place};

/// Answers queries without a claim. Each reads only the commits that are new since the last.
pub struct Replica<P> {
    place: Place,
    /// With the commit at which it was loaded.
    loaded: Option<(Loaded<P>, Seq)>,
}

impl<P: Projection> Replica<P> {
    /// A replica of the journal in `place`, which is loaded by the first query.
    pub fn new(place: Place) -> Self {
        Self { place, loaded: None }
    }

    /// Runs `query` on all that has been committed.
    pub async fn query<T>(
        &mut self,
        query: impl Fn(&Store<P>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        // It writes no snapshot, so it keeps its memory bounded by starting again from the owner's.
        let mut kept = self.loaded.take();
        kept.take_if(|(loaded, start)| loaded.store.seq.0 - start.0 > CHECKPOINT_COMMITS);
        if let Some((loaded, _)) = &mut kept {
            match loaded.store.catch_up(&self.place).await {
                Err(StoreError::DerivedDamaged(_)) => kept = None,
                caught_up => caught_up?,
            }
        }
        let (loaded, _) = self.loaded.insert(match kept {
            Some(kept) => kept,
            None => {
                let loaded = Loaded::<P>::read_only(&self.place, Origin::Snapshot).await?;
                let start = loaded.store.seq;
                (loaded, start)
            }
        });
        loaded.query(&self.place, query).await
    }
}
