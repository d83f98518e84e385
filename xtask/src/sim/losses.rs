//! Truncating and deleting journals. Each loss is injected into a copy of the disk, since the
//! workload's invariants assume that acknowledged commits stay.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flowledger::{
    Error, Filter, Flow, Reader, Seq, Storage, StoreError,
    disk::{Disk, Folder},
    journal::Reach,
    testkit::MemoryDisk,
};

use super::world::Sim;

const SEGMENT: &str = "00000000000000000001.jsonl";

impl Sim {
    /// Call it right after a recovery, when every journal is idle and has been claimed.
    pub(super) async fn check_loss_is_reported(&mut self) -> Result<()> {
        let mut dirs = vec![PathBuf::from("sessions"), "board".into()];
        dirs.extend(
            self.profile.workflows.iter().map(|id| Path::new("workflows").join(id.as_str())),
        );
        let dir = self.pick(&dirs).context("no journal")?;
        let disk = self.harness.disk.after_kill();
        let storage = Storage::on_disk(disk.clone(), self.harness.flow.storage().root().path());
        let place = storage.place(&dir);
        if place.journal.read(Seq::ZERO, Reach::Written).await?.records.is_empty() {
            return Ok(());
        }
        let intact_ids = list_dispatch_ids(&storage).await?;
        self.inject_loss(&disk, &place.folder)?;

        for moment in ["before a write", "after a write"] {
            let read = match dir.to_str() {
                Some("board") => Reader::new(storage.clone()).board().await.map(drop),
                _ => list_dispatch_ids(&storage).await.map(drop),
            };
            let is_reported = matches!(read, Err(Error::Store(StoreError::Damaged(_))));
            ensure!(is_reported, "a reader misses the loss in {dir:?} {moment}: {read:?}");
            let audit = flowledger::verify(storage.clone()).await?;
            ensure!(!audit.damage.is_empty(), "`verify` misses the loss in {dir:?} {moment}");
            let writer = Flow::builder(storage.clone()).clock(self.harness.clock.clone());
            if let Ok(flow) = writer.open().await {
                flow.shutdown().await?;
            }
        }

        flowledger::repair(storage.clone()).await.context("cannot repair")?;
        let damage = flowledger::verify(storage.clone()).await?.damage;
        ensure!(damage.is_empty(), "`verify` finds damage after a repair: {damage:?}");
        let repaired_ids = list_dispatch_ids(&storage).await?;
        ensure!(
            dir.starts_with("workflows") || repaired_ids == intact_ids,
            "the repair of {dir:?} changed the dispatches"
        );
        Ok(())
    }

    fn inject_loss(&mut self, disk: &MemoryDisk, directory: &Folder) -> Result<()> {
        let journal = directory.join("journal");
        let kind = match self.rng.u8(..4) {
            0 => {
                journal.remove(SEGMENT)?;
                "losses: journal deleted"
            }
            1 => {
                remove_recursively(directory)?;
                "losses: directory deleted"
            }
            _ => {
                let text = String::from_utf8(journal.read(SEGMENT)?.unwrap_or_default())?;
                let last_record =
                    text.rfind(r#","commit":"#).context("the journal has no record")?;
                let mut size = self.rng.usize(..last_record);
                if self.rng.bool() {
                    let line_break =
                        text.as_bytes()[..size].iter().rposition(|byte| *byte == b'\n');
                    size = line_break.map_or(0, |index| index + 1);
                }
                disk.open(&journal.path().join(SEGMENT))?.truncate(size as u64)?;
                "losses: journal truncated"
            }
        };
        self.happens(kind);
        Ok(())
    }
}

async fn list_dispatch_ids(storage: &Storage) -> Result<Vec<flowledger::DispatchId>, Error> {
    let dispatches = Reader::new(storage.clone()).dispatches(Filter::all()).await?;
    let mut ids: Vec<_> = dispatches.iter().map(|dispatch| dispatch.id).collect();
    ids.sort();
    Ok(ids)
}

fn remove_recursively(directory: &Folder) -> Result<(), StoreError> {
    directory.list()?.iter().try_for_each(|name| {
        remove_recursively(&directory.join(name)).and_then(|()| directory.remove(name))
    })
}
