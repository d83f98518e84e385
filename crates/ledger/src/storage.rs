//! Where a ledger's journals and derived files live.

use std::{
    collections::HashMap,
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;

use crate::{
    disk::{Disk, Folder, MemoryDisk, OsDisk},
    error::StoreError,
    fleet::Fleet,
    ids::{HostName, Seq},
    journal::{FileJournal, Journal, MemoryJournal, Reach},
};

/// The directory of the journal that records how far each log has been imported.
pub const IMPORTS_DIR: &str = "imports";

type OpenJournal = dyn Fn(&Folder) -> Arc<dyn Journal> + Send + Sync;

/// A ledger's directory, and the back end of the journals in it. Making one touches no file.
#[derive(Clone)]
pub struct Storage {
    root: Folder,
    journals: Journals,
}

#[derive(Clone)]
enum Journals {
    Files,
    Local(Arc<OpenJournal>),
    Shared(Arc<dyn Fleet>, HostName),
}

impl Storage {
    /// Files under `dir`.
    pub fn directory(dir: impl AsRef<Path>) -> Self {
        Self::on_disk(OsDisk, dir)
    }

    /// Files under `dir` of another disk, such as a [`MemoryDisk`] that fails on demand.
    pub fn on_disk(disk: impl Disk, dir: impl AsRef<Path>) -> Self {
        Self { root: Folder::new(disk, dir), journals: Journals::Files }
    }

    /// Memory only. Clones share it, so a ledger can be shut down and opened again.
    pub fn memory() -> Self {
        let journals = Mutex::new(HashMap::<PathBuf, MemoryJournal>::new());
        Self::with_journals(Folder::new(MemoryDisk::default(), "/memory"), move |folder| {
            journals.lock().entry(folder.path().to_owned()).or_default().clone()
        })
    }

    /// Derived files under `root`, and for each directory in it the journal that `open` returns.
    pub fn with_journals<J: Journal>(
        root: Folder,
        open: impl Fn(&Folder) -> J + Send + Sync + 'static,
    ) -> Self {
        Self { root, journals: Journals::Local(Arc::new(move |folder| Arc::new(open(folder)))) }
    }

    /// Journals that several machines share. `dir` is this machine's own: `status.json` is read
    /// from it, and the inbox and each owned workflow's `agent-flow.jsonl` are kept in it.
    pub fn shared(fleet: impl Fleet, dir: impl AsRef<Path>) -> Self {
        let journals = Journals::Shared(Arc::new(fleet), HostName::default());
        Self { root: Folder::new(OsDisk, dir), journals }
    }

    /// Names the host in whose name shared journals are claimed.
    #[must_use]
    pub fn claiming_as(mut self, name: HostName) -> Self {
        if let Journals::Shared(_, host) = &mut self.journals {
            *host = name;
        }
        self
    }

    /// The back end, if several machines share it.
    pub fn fleet(&self) -> Option<&dyn Fleet> {
        match &self.journals {
            Journals::Files | Journals::Local(_) => None,
            Journals::Shared(fleet, _) => Some(&**fleet),
        }
    }

    /// Whether its journals are files under [`Self::root`].
    pub fn has_file_journals(&self) -> bool {
        matches!(self.journals, Journals::Files)
    }

    /// The ledger's directory.
    pub fn root(&self) -> &Folder {
        &self.root
    }

    /// A new handle on the journal in `dir`, which is relative to the root.
    pub fn place(&self, dir: impl AsRef<Path>) -> Place {
        let folder = self.root.join(&dir);
        let journal = match &self.journals {
            Journals::Files => Arc::new(FileJournal::in_ledger(&self.root, dir.as_ref())),
            Journals::Local(open) => open(&folder),
            Journals::Shared(fleet, host) => fleet.journal(dir.as_ref(), host),
        };
        Place { folder, journal }
    }

    /// As [`Self::place`], for a journal that every host of a fleet writes to.
    pub fn common_place(&self, dir: impl AsRef<Path>) -> Place {
        let Some(fleet) = self.fleet() else { return self.place(dir) };
        Place { folder: self.root.join(&dir), journal: fleet.common_journal(dir.as_ref()) }
    }
}

impl<P: AsRef<Path>> From<P> for Storage {
    fn from(dir: P) -> Self {
        Self::directory(dir)
    }
}

impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut storage = f.debug_tuple("Storage");
        storage.field(&self.root.path());
        self.fleet().map(|fleet| storage.field(&fleet));
        storage.finish()
    }
}

/// One journal, and the directory for what derives from it.
#[derive(Debug, Clone)]
pub struct Place {
    /// The directory.
    pub folder: Folder,
    /// The journal.
    pub journal: Arc<dyn Journal>,
}

impl Place {
    /// The directory under which the snapshot and index are read and written.
    pub(crate) fn derived(&self) -> Folder {
        self.journal.shelf().map_or_else(|| self.folder.clone(), |shelf| shelf.folder())
    }

    /// Whether its journal holds anything.
    pub async fn has_records(&self) -> Result<bool, StoreError> {
        Ok(!self.journal.read(Seq::ZERO, Reach::Written).await?.records.is_empty())
    }
}
