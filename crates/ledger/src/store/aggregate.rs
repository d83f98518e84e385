//! A store that commits before it applies, for journals that are not hot.

use tokio::sync::oneshot;

use super::{CHECKPOINT_COMMITS, Commit, Loaded, Origin, Projection, Store, unless_damaged};
use crate::{
    error::StoreError,
    history::History,
    ids::Seq,
    journal::{Pending, Records},
    storage::Place,
    time::Timestamp,
    writer::Writer,
};

/// How often one merge lets another writer go first before it gives up.
const RACES_MAX: usize = 256;

/// A projection together with the writer of its journal. Its state is always what is on disk.
///
/// It recovers by itself: a failed write fails one commit, a writer that panics is replaced, and
/// damaged derived files are rebuilt.
/// Dropping it releases the journal soon after; to open the journal again at once, reuse the
/// [`Place`] or call [`Self::close`].
pub struct Aggregate<P> {
    place: Place,
    writer: Writer,
    store: Store<P>,
    /// The journal must be claimed again, and may be ahead of the store.
    in_doubt: bool,
}

impl<P: Projection> Aggregate<P> {
    /// Claims and loads the journal in `place`. Fails with [`StoreError::Busy`] if it has a writer.
    pub async fn open(place: Place) -> Result<Self, StoreError> {
        let writer = Writer::spawn(place.clone(), None);
        let mut aggregate = Self { place, writer, store: Store::default(), in_doubt: true };
        match aggregate.reload(Origin::Snapshot).await {
            Ok(()) => Ok(aggregate),
            Err(error) => {
                let _ = aggregate.writer.close().await;
                Err(error)
            }
        }
    }

    /// The state after the last durable commit.
    pub fn state(&self) -> &P {
        &self.store.state
    }

    /// The history after the last durable commit. [`Self::query`] also recovers from damage.
    pub fn history(&self) -> &History {
        &self.store.history
    }

    /// The last durable commit.
    pub fn seq(&self) -> Seq {
        self.store.seq
    }

    /// Runs `query`. If the index proves damaged, rebuilds it and runs the query again.
    pub async fn query<T>(
        &mut self,
        query: impl Fn(&P, &History) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        self.confirm_lease().await?;
        if self.in_doubt {
            // A commit that failed may have turned up. If the disk cannot say, the old state is true.
            Box::pin(self.reclaim()).await.ok();
        }
        let answer = query(self.state(), self.history());
        let ask_journal = |damage| async move {
            self.recover_from(Err(StoreError::DerivedDamaged(damage))).await?;
            query(self.state(), self.history())
        };
        unless_damaged(answer, ask_journal).await
    }

    /// Makes `events` durable as one commit, then applies them.
    ///
    /// [`StoreError::StaleTail`] means that an earlier commit whose outcome was unknown has turned
    /// up. The state now holds it, so decide again.
    pub async fn commit(&mut self, at: Timestamp, events: &[P::Event]) -> Result<(), StoreError> {
        let tail = self.seq();
        // Deciding to do nothing may be stale too.
        let must_reclaim = self.lease_has_lapsed() || self.in_doubt;
        if must_reclaim && self.reclaim().await? != tail {
            return Err(StoreError::StaleTail { expected: tail, actual: self.seq() });
        }
        if events.is_empty() {
            return Ok(());
        }
        let (json, appended) = self.append(at, events)?;
        // Set first, in case this future is dropped while the write is under way.
        self.in_doubt = true;
        if let Err(error) = appended.await {
            return match self.reclaim().await {
                Ok(found) if found > tail => Ok(()),
                Err(deposed @ StoreError::NotOwner(_)) => Err(deposed),
                _ => Err(error),
            };
        }
        self.in_doubt = false;
        self.apply(at, events, &json).await?;
        // The process may have stood still since the commit.
        self.confirm_lease().await
    }

    /// As [`Self::commit`], in a journal that others write to as well. The events must hold
    /// whatever came before them, and do no harm if repeated: after an error they may be there.
    pub async fn merge(&mut self, at: Timestamp, events: &[P::Event]) -> Result<(), StoreError> {
        let mut races_left = RACES_MAX;
        loop {
            let (json, appended) = self.append(at, events)?;
            match appended.await {
                Ok(()) => return self.apply(at, events, &json).await,
                Err(StoreError::StaleTail { .. }) if races_left > 0 => races_left -= 1,
                Err(StoreError::Stopped) => {
                    return self.reclaim().await.and(Err(StoreError::Stopped));
                }
                Err(error) => return Err(error),
            }
            self.catch_up().await?;
        }
    }

    /// Applies what others have added to such a journal.
    pub async fn catch_up(&mut self) -> Result<(), StoreError> {
        match self.store.catch_up(&self.place).await.and_then(|()| self.checkpoint_if_due()) {
            damaged @ Err(StoreError::DerivedDamaged(_)) => self.recover_from(damaged).await,
            caught_up => caught_up,
        }
    }

    /// Returns the commit's stored form, and the outcome of writing it.
    fn append(
        &self,
        at: Timestamp,
        events: &[P::Event],
    ) -> Result<(Vec<u8>, Pending<()>), StoreError> {
        let mut records = Records::default();
        let json = records.encode(&Commit { at, events, source: None })?.to_vec();
        let (reply, replied) = oneshot::channel();
        self.writer.append(self.seq(), records, |result| drop(reply.send(result)));
        Ok((json, Box::pin(async { replied.await.unwrap_or(Err(StoreError::Stopped)) })))
    }

    async fn apply(
        &mut self,
        at: Timestamp,
        events: &[P::Event],
        json: &[u8],
    ) -> Result<(), StoreError> {
        let applied = self.store.apply(at, events, json).and_then(|()| self.checkpoint_if_due());
        self.recover_from(applied).await
    }

    fn lease_has_lapsed(&self) -> bool {
        self.place.journal.lease().is_some_and(|lease| lease.check().is_err())
    }

    /// Fails unless this is still the journal's owner.
    async fn confirm_lease(&mut self) -> Result<(), StoreError> {
        if self.lease_has_lapsed() {
            Box::pin(self.reclaim()).await?;
        }
        Ok(())
    }

    /// Writes a snapshot now. Worth it after a few commits that add much to the state, which bring
    /// on none themselves.
    pub async fn snapshot(&mut self) -> Result<(), StoreError> {
        let written = async {
            self.store.finish_checkpoint().await?;
            self.store.start_checkpoint(&self.writer, self.store.seq, Vec::new())?;
            self.store.finish_checkpoint().await
        };
        let written = written.await;
        self.recover_from(written).await
    }

    /// Writes a snapshot if one is worth it, and releases the journal.
    pub async fn close(mut self) -> Result<(), StoreError> {
        self.store.finish_checkpoint().await.ok();
        if self.store.wants_closing_checkpoint() {
            self.store.start_checkpoint(&self.writer, self.store.seq, Vec::new())?;
        }
        self.writer.close().await
    }

    fn checkpoint_if_due(&mut self) -> Result<(), StoreError> {
        if self.store.wants_checkpoint(CHECKPOINT_COMMITS)? {
            self.store.start_checkpoint(&self.writer, self.store.seq, Vec::new())?;
        }
        Ok(())
    }

    async fn recover_from(&mut self, result: Result<(), StoreError>) -> Result<(), StoreError> {
        let Err(error) = result else { return Ok(()) };
        tracing::warn!("rebuilding from the journal: {error}");
        self.reload(Origin::Journal).await
    }

    /// Claims the journal again and catches up with it. Returns its tail.
    async fn reclaim(&mut self) -> Result<Seq, StoreError> {
        self.reload(Origin::Snapshot).await.map(|()| self.seq())
    }

    async fn reload(&mut self, origin: Origin) -> Result<(), StoreError> {
        self.in_doubt = true;
        let mut loaded = Loaded::<P>::claim(&self.place, origin, &mut self.writer).await;
        if matches!(loaded, Err(StoreError::Stopped)) {
            tracing::warn!("replacing the writer of {}", self.place.folder.path().display());
            self.writer = Writer::spawn(self.place.clone(), None);
            loaded = Loaded::<P>::claim(&self.place, origin, &mut self.writer).await;
        }
        self.store = loaded?.store;
        self.in_doubt = false;
        Ok(())
    }
}

impl<P> Drop for Aggregate<P> {
    fn drop(&mut self) {
        self.writer.close_soon();
    }
}
