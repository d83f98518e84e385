//! Keeping extensions' states, which a replay of a pruned journal could no longer give.
//!
//! A prune has none of their code. It moves each one's snapshot into the journal, where replay then
//! starts, and removes only what all those snapshots have counted.

use std::collections::BTreeMap;

use flowledger_ledger::{
    error::StoreError,
    event::Event,
    extension::{KeptState, Record, snapshot::Snapshot},
    ids::Seq,
    journal::Reach,
    storage::Place,
    time::Timestamp,
};
use foldhash::HashMap;
use smol_str::SmolStr;

use super::{choice::subject, edit};
use crate::Committed;

/// The extensions that have run on one workflow, by name.
pub(super) struct States(BTreeMap<SmolStr, Stored>);

struct Stored {
    /// Its first commit with a cursor. Replay meets that before it observes anything.
    first: Seq,
    state: Option<KeptState>,
    is_retired: bool,
}

/// The dispatches and children that some extension's stored state does not wholly count.
#[derive(Default)]
pub(super) struct Unseen(HashMap<u128, SmolStr>);

impl Unseen {
    /// The extension that is behind on this one, if any is.
    pub(super) fn by(&self, key: u128) -> Option<&str> {
        self.0.get(&key).map(SmolStr::as_str)
    }
}

impl Stored {
    fn counted_to(&self) -> Seq {
        self.state.as_ref().map_or(Seq::ZERO, |state| state.seq)
    }
}

impl States {
    pub(super) async fn find(place: &Place, retired: &[String]) -> Result<Self, StoreError> {
        let mut states = BTreeMap::new();
        for_each_event(place, Seq::ZERO, |first, _, event| {
            if let Event::Extension(record) = event
                && let Record { name, cursor: Some(_), kept: state, .. } = *record
            {
                let is_retired = retired.iter().any(|retired| *retired == name);
                states.entry(name).or_insert(Stored { first, state, is_retired });
            }
        })
        .await?;
        for (name, stored) in &mut states {
            let (snapshot, counted_to) = (Snapshot::keep(place, name).await?, stored.counted_to());
            stored.state = snapshot.filter(|it| it.seq >= counted_to).or(stored.state.take());
        }
        Ok(Self(states))
    }

    pub(super) async fn note_unseen(
        &self,
        place: &Place,
        unseen: &mut Unseen,
    ) -> Result<(), StoreError> {
        let in_use = self.0.iter().filter(|(_, stored)| !stored.is_retired);
        let Some((name, last)) = in_use.min_by_key(|(_, stored)| stored.counted_to()) else {
            return Ok(());
        };
        let note = |_, _, event| unseen.0.extend(subject(&event).map(|key| (key, name.clone())));
        for_each_event(place, last.counted_to(), note).await
    }

    /// The commit at `seq` with an extension's state in it, if it is the one to hold that.
    pub(super) fn keep(&self, seq: Seq, json: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        let holder = self.0.values().find(|stored| stored.first == seq);
        let Some(state) = holder.and_then(|stored| stored.state.as_ref()) else { return Ok(None) };
        edit::replace_events(json, |event| {
            let Event::Extension(record) = event else { return Ok(None) };
            let keeping = Record { kept: Some(state.clone()), ..*record };
            Ok(Some(Some(Event::Extension(Box::new(keeping)))))
        })
    }
}

/// Calls `visit` with the seq and time of each commit after `after`, for each of its events.
pub(super) async fn for_each_event(
    place: &Place,
    mut after: Seq,
    mut visit: impl FnMut(Seq, Timestamp, Event),
) -> Result<(), StoreError> {
    loop {
        let records = place.journal.read(after, Reach::Written).await?.records;
        if records.is_empty() {
            return Ok(());
        }
        for json in records.iter() {
            after = after.next();
            let commit = Committed::decode(place, after, json)?;
            for event in commit.events {
                visit(after, commit.at, event);
            }
        }
    }
}
