//! Building a store from its snapshot and the journal.

use serde_bytes::ByteBuf;

use super::{
    CHECKPOINT_COMMITS, Commit, Companions, Projection, Store,
    snapshot::{self, Snapshot},
};
use crate::{
    codec,
    error::{Damage, StoreError},
    ids::Seq,
    journal::Reach,
    storage::Place,
    writer::Writer,
};

/// Where a load starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// At the snapshot, if there is a sound one.
    Snapshot,
    /// At the first commit, because derived files have proved damaged.
    Journal,
}

/// A store, up to date with its journal.
#[derive(Default)]
pub struct Loaded<P, C = ()> {
    /// The projection.
    pub store: Store<P>,
    /// The machines that follow the same journal.
    pub companions: C,
    /// What was passed over without changing any answer: a torn tail, or a damaged derived file.
    pub warnings: Vec<Damage>,
}

impl<P: Projection> Loaded<P> {
    /// Loads without a lock, and creates nothing. A directory with no journal gives the empty state.
    pub async fn read_only(place: &Place, origin: Origin) -> Result<Self, StoreError> {
        Self::load(place, origin, None).await
    }

    /// Runs `query`. If the index proves damaged, loads from the journal alone and runs it again.
    pub async fn query<T>(
        &mut self,
        place: &Place,
        query: impl Fn(&Store<P>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let answer = query(&self.store);
        let ask_journal = |damage| async move {
            *self = Self::read_only(place, Origin::Journal).await?;
            self.warnings.push(damage);
            query(&self.store)
        };
        unless_damaged(answer, ask_journal).await
    }
}

/// The `answer` to a query, unless it has met a damaged index. Then `ask_journal` is to load from
/// [`Origin::Journal`] and run the query again.
pub async fn unless_damaged<T, Again: Future<Output = Result<T, StoreError>>>(
    answer: Result<T, StoreError>,
    ask_journal: impl FnOnce(Damage) -> Again,
) -> Result<T, StoreError> {
    match answer {
        Err(StoreError::DerivedDamaged(damage)) => Box::pin(ask_journal(damage)).await,
        answer => answer,
    }
}

impl<P: Projection, C: Companions<P::Event>> Loaded<P, C> {
    /// As [`Loaded::read_only`], with the machines that follow the same journal.
    pub async fn with_companions(place: &Place, origin: Origin) -> Result<Self, StoreError> {
        Self::load(place, origin, None).await
    }

    /// Claims the journal through `writer`, and loads it. A long replay writes snapshots as it
    /// goes, to keep memory bounded.
    pub async fn claim(
        place: &Place,
        origin: Origin,
        writer: &mut Writer,
    ) -> Result<Self, StoreError> {
        let tail = writer.claim().await?.tail;
        let mut loaded = Self::load(place, origin, Some((writer, tail))).await?;
        loaded
            .warnings
            .iter()
            .for_each(|damage| tracing::warn!("rebuilt after damage in {damage}"));
        if origin == Origin::Journal || !loaded.warnings.is_empty() {
            loaded.checkpoint(writer, tail).await?;
        }
        Ok(loaded)
    }

    async fn load(
        place: &Place,
        origin: Origin,
        owner: Option<(&Writer, Seq)>,
    ) -> Result<Self, StoreError> {
        let mut loaded = Self::default();
        if origin == Origin::Snapshot {
            match Self::restore_and_replay(place, owner).await {
                Err(StoreError::DerivedDamaged(damage)) => loaded.warnings.push(damage),
                result => return result,
            }
        }
        loaded.replay(place, owner).await?;
        Ok(loaded)
    }

    async fn restore_and_replay(
        place: &Place,
        owner: Option<(&Writer, Seq)>,
    ) -> Result<Self, StoreError> {
        let mut loaded = Self::restore(place).await?;
        loaded.replay(place, owner).await?;
        Ok(loaded)
    }

    pub(super) async fn restore(place: &Place) -> Result<Self, StoreError> {
        let read = Snapshot::fetch(place, Some(P::LAYOUT));
        let Some((snapshot, history)) = read.await? else {
            return check_snapshot_seq(place).await.map(|()| Self::default());
        };
        let Snapshot { seq, last_crc, state, companions } = snapshot;
        let companions: Vec<_> = companions.into_iter().map(ByteBuf::into_vec).collect();
        let snapshot_bytes = companions.iter().chain([&state]).map(|part| part.len() as u64).sum();
        let Some((state, companions)) = codec::decode(&state).zip(C::restore(&companions)) else {
            return Err(StoreError::DerivedDamaged(snapshot::damage(
                &place.folder,
                "it has another layout",
            )));
        };
        let checkpoint = None;
        let store = Store {
            state,
            history,
            seq,
            last_crc,
            checkpoint_seq: seq,
            snapshot_bytes,
            checkpoint,
        };
        Ok(Self { store, companions, warnings: Vec::new() })
    }

    pub(super) async fn replay(
        &mut self,
        place: &Place,
        owner: Option<(&Writer, Seq)>,
    ) -> Result<(), StoreError> {
        // The snapshot's own commit is read again, to see that it is the journal's.
        let mut overlap = self.store.seq > Seq::ZERO;
        loop {
            let after = Seq(self.store.seq.0 - u64::from(overlap));
            let page = place.journal.read(after, Reach::Written).await?;
            let mut records = page.records.iter();
            if std::mem::take(&mut overlap)
                && records.next().map(crc32fast::hash) != Some(self.store.last_crc)
            {
                return Err(StoreError::Damaged(cut_short(
                    place,
                    self.store.seq,
                    page.torn.clone(),
                )));
            }
            records.try_for_each(|json| self.apply(place, json))?;
            drop(records);
            if page.records.is_empty() || owner.is_some_and(|(_, tail)| self.store.seq >= tail) {
                self.warnings.extend(page.torn);
                return Ok(());
            }
            if let Some((writer, tail)) = owner
                && self.store.wants_checkpoint(CHECKPOINT_COMMITS)?
            {
                self.checkpoint(writer, tail).await?;
            }
        }
    }

    fn apply(&mut self, place: &Place, json: &[u8]) -> Result<(), StoreError> {
        let commit = Commit::<Vec<P::Event>>::decode(place, self.store.seq.next(), json)?;
        self.companions.evolve(commit.at, &commit.events);
        self.store.apply(commit.at, &commit.events, json)
    }

    async fn checkpoint(&mut self, writer: &Writer, tail: Seq) -> Result<(), StoreError> {
        self.store.start_checkpoint(writer, tail, self.companions.save()?)?;
        self.store.finish_checkpoint().await
    }
}

impl<P: Projection> Store<P> {
    /// Applies the commits that other writers have added.
    pub(super) async fn catch_up(&mut self, place: &Place) -> Result<(), StoreError> {
        loop {
            let records = place.journal.read(self.seq, Reach::Written).await?.records;
            if records.is_empty() {
                return Ok(());
            }
            for json in records.iter() {
                let commit = Commit::<Vec<P::Event>>::decode(place, self.seq.next(), json)?;
                self.apply(commit.at, &commit.events, json)?;
            }
        }
    }
}

/// Fails if the journal in `place` ends before its local snapshot, even one that cannot be restored.
pub async fn check_snapshot_seq(place: &Place) -> Result<(), StoreError> {
    let seq = place.derived().offload(snapshot::read_covered_seq).await?;
    let Some(after) = seq.0.checked_sub(1) else { return Ok(()) };
    let page = place.journal.read(Seq(after), Reach::Written).await?;
    if page.records.is_empty() {
        return Err(StoreError::Damaged(cut_short(place, seq, page.torn)));
    }
    Ok(())
}

fn cut_short(place: &Place, snapshot_seq: Seq, torn: Option<Damage>) -> Damage {
    let problem = format!("record {snapshot_seq} was synced, but is gone or has changed");
    match torn {
        Some(torn) => Damage { problem, ..torn },
        None => Damage::new(&place.folder.path().join("journal"), 0, problem),
    }
}

impl<Events: serde::de::DeserializeOwned> Commit<Events> {
    /// Reads the record at `seq` of the journal in `place`.
    pub fn decode(place: &Place, seq: Seq, json: &[u8]) -> Result<Self, StoreError> {
        serde_json::from_slice(json).map_err(|error| {
            let journal = place.folder.path().join("journal");
            // The journal has verified the checksum, so well-formed JSON is as it was written.
            if serde_json::from_slice::<serde::de::IgnoredAny>(json).is_ok() {
                return StoreError::NewerRecord { journal, seq };
            }
            let problem = format!("record {seq} is no commit: {error}");
            StoreError::Damaged(Damage::new(&journal, 0, problem))
        })
    }
}
