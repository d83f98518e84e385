//! Removing old, finished dispatches from the journal.

mod choice;
mod edit;
mod extensions;

use std::{collections::BTreeSet, sync::Arc};

use flowledger_ledger::{
    error::StoreError,
    pipeline::remove_flow_file,
    read_model::{Filter, ReadModel},
    storage::{Place, Storage},
    store::{self, Loaded, Origin},
    time::Timestamp,
    writer::Writer,
};
use futures_util::future::join_all;
use serde::Serialize;

use self::{
    choice::{Activity, Doomed},
    extensions::{States, Unseen},
};
use crate::{Error, Flow, Reader, engine::Machines};

/// What a prune removed, or would remove.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Pruned {
    /// How many dispatches.
    pub dispatches: usize,
    /// How many are old enough, but stay because work that bears on them is still running.
    pub spared: usize,
    /// How many are old enough, but stay because an extension has stored no state that counts them.
    pub unseen: usize,
    /// The extensions that those wait for.
    pub behind: BTreeSet<String>,
}

/// A removal of the dispatches that ended before some instant. A lost one counts from its last
/// event.
///
/// Running dispatches stay, and so do their ancestors and namesakes. A removed dispatch leaves its id
/// behind, so that importing its log again does not bring it back. Sequence numbers do not change,
/// and neither does any extension's state.
#[derive(Debug, Clone)]
#[must_use]
pub struct Prune {
    storage: Storage,
    before: Timestamp,
    retired: Vec<String>,
}

impl Prune {
    /// A removal of what ended before `before`.
    pub fn new(storage: impl Into<Storage>, before: Timestamp) -> Self {
        Self { storage: storage.into(), before, retired: Vec::new() }
    }

    /// Spares nothing for the extension of this name, which is no longer in use. If it runs again,
    /// it is not shown what was removed.
    pub fn retired_extension(mut self, name: impl Into<String>) -> Self {
        self.retired.push(name.into());
        self
    }

    /// Counts what [`Self::run`] would remove. It works beside a writer.
    pub async fn preview(&self) -> Result<Pruned, Error> {
        Ok(self.choose(&self.places().await?).await?.0.counts)
    }

    /// Rewrites the journals. It needs the ledger to itself, and refuses one that is damaged.
    /// If it is interrupted, run it again.
    pub async fn run(&self) -> Result<Pruned, Error> {
        let lock = self.storage.root().offload(|root| root.lock()).await?;
        let places = self.places().await?;
        if self.storage.fleet().is_some() {
            let pruned = self.rewrite_shared(&places).await;
            join_all(places.iter().map(|place| place.journal.resign())).await;
            return pruned;
        }
        let pruned = self.rewrite(&places).await?;
        drop(lock);
        // Opening writes the derived files anew.
        let builder = Flow::builder(self.storage.clone()).resume();
        builder.open().await?.shutdown().await?;
        Ok(pruned)
    }

    /// Every workflow's. A shared one is claimed in its last owner's name, who then still takes it
    /// back on opening.
    async fn places(&self) -> Result<Vec<Place>, Error> {
        let workflows = Reader::new(self.storage.clone()).workflows().await?;
        let owners = match self.storage.fleet() {
            Some(fleet) => fleet.list().await?,
            None => Vec::new(),
        };
        let places = workflows.iter().map(|workflow| {
            let owner = owners.iter().find(|(dir, _)| *dir == workflow.dir);
            let owner = owner.and_then(|(_, host)| host.clone()).unwrap_or_default();
            self.storage.clone().claiming_as(owner).place(&workflow.dir)
        });
        Ok(places.collect())
    }

    async fn choose(&self, places: &[Place]) -> Result<(Doomed, Vec<States>), Error> {
        let tree = Reader::new(self.storage.clone()).tree(Filter::all()).await?;
        let (mut unseen, mut states) = (Unseen::default(), Vec::new());
        let mut activity = Activity::default();
        for place in places {
            activity.scan(place, self.before).await?;
            let found = States::find(place, &self.retired).await?;
            found.note_unseen(place, &mut unseen).await?;
            states.push(found);
        }
        Ok((Doomed::among(&tree.nodes, self.before, &unseen, activity), states))
    }

    async fn rewrite(&self, places: &[Place]) -> Result<Pruned, Error> {
        if let Some(damage) = crate::verify(self.storage.clone()).await?.damage.pop() {
            return Err(StoreError::Damaged(damage).into());
        }
        let (doomed, states) = self.choose(places).await?;
        let doomed = Arc::new(doomed);
        for (place, states) in places.iter().zip(states) {
            // Fails here, with nothing changed, if this back end cannot rewrite.
            place.journal.rewrite(Box::new(|_, _| Ok(None))).await?;
            // This also makes room on a full disk.
            store::discard_derived(place).await?;
            place.folder.offload(remove_flow_file).await?;
            // A pass of its own, so that no crash leaves dispatches gone and the states not kept.
            if doomed.counts.dispatches > 0 {
                place.journal.rewrite(Box::new(move |seq, json| states.keep(seq, json))).await?;
            }
            let doomed = doomed.clone();
            place.journal.rewrite(Box::new(move |_, json| doomed.remove(json))).await?;
        }
        Ok(doomed.counts.clone())
    }

    /// No lock keeps a fleet's hosts out, so this owns every workflow before it looks at any.
    async fn rewrite_shared(&self, places: &[Place]) -> Result<Pruned, Error> {
        for place in places {
            place.journal.claim().await?;
        }
        let pruned = self.rewrite(places).await?;
        for place in places {
            let mut writer = Writer::spawn(place.clone(), None);
            let indexed = Loaded::<ReadModel, Machines>::claim(place, Origin::Journal, &mut writer);
            indexed.await.map(drop).and(writer.close().await)?;
        }
        Ok(pruned)
    }
}
