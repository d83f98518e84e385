//! Comparing a ledger with what its journals alone give.

use flowledger_ledger::{
    disk::{Folder, MemoryDisk},
    journal::FileJournal,
    read_model::ReadModel,
    store::{Loaded, Origin},
};

use super::Harness;
use crate::{
    Error, Filter, Reader, Storage,
    engine::{Machines, Scope},
};

impl Harness {
    /// Has every workflow write a snapshot, which otherwise takes thousands of commits.
    pub async fn snapshot(&self) -> Result<(), Error> {
        let woken = self.flow.engine().read(Scope::All, |_| Ok(())).await?;
        woken.iter().for_each(|(workflow, ())| workflow.checkpoint());
        self.idle().await;
        Ok(())
    }

    /// The ledger's journals without any snapshot or index, to read.
    pub fn journals_alone(&self) -> Storage {
        let (disk, root) = (self.disk.clone(), self.flow.storage().root().path());
        Storage::with_journals(Folder::new(MemoryDisk::default(), root), move |folder| {
            FileJournal::new(Folder::new(disk.clone(), folder.path()))
        })
    }

    /// A snapshot holds the machines as they were live, so this compares them with a replay too.
    pub(super) async fn replay_difference(&self) -> Result<Option<String>, Error> {
        let (live, storage) = (self.flow.tree().await?, self.flow.storage());
        let replays = [("the snapshot", storage.clone()), ("the journal", self.journals_alone())];
        for (origin, storage) in replays {
            let replayed = Reader::new(storage).tree(Filter::all()).await?;
            if replayed != live {
                let mut pairs = live.nodes.iter().zip(&replayed.nodes);
                let first = pairs.find(|(live, replayed)| live != replayed);
                return Ok(Some(format!("a replay from {origin} gives\n{replayed}\n{first:#?}")));
            }
        }
        for workflow in self.flow.reader().workflows().await? {
            let place = storage.place(&workflow.dir);
            let load = |origin| Loaded::<ReadModel, Machines>::with_companions(&place, origin);
            let (saved, replayed) = (load(Origin::Snapshot).await?, load(Origin::Journal).await?);
            let (saved, replayed) = (saved.companions, replayed.companions);
            if saved != replayed {
                return Ok(Some(format!(
                    "the machines of {} differ\nfrom the snapshot: {saved:?}\nfrom the journal: {replayed:?}",
                    workflow.id
                )));
            }
        }
        Ok(None)
    }
}
