//! The directory `agents/`, with one file for each session's [`Record`].

use std::{
    cmp::Reverse,
    collections::HashMap,
    fs::{self, DirBuilder},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::SystemTime,
};

use flowledger::{
    SessionId,
    board::{Backoff, ExecutionRef},
};
use tempfile::NamedTempFile;
use tokio::{sync::Mutex, task::spawn_blocking};

use super::record::Record;

/// Beyond this many files, the least recently used ones of finished executions are deleted.
pub const SESSION_FILES_MAX: usize = 1_000;

/// A record that cannot be written stays in memory and is retried, so a full disk fails no run.
pub(super) struct RecordStore {
    directory: PathBuf,
    /// Locked during each write, so that a retry cannot overwrite a newer record.
    unwritten: Mutex<HashMap<SessionId, Record>>,
}

impl RecordStore {
    pub(super) fn in_ledger(ledger: &Path) -> Arc<Self> {
        Arc::new(Self { directory: ledger.join("agents"), unwritten: Mutex::default() })
    }

    pub(super) async fn load(&self, id: &SessionId) -> Result<Option<Record>, String> {
        if let Some(record) = self.unwritten.lock().await.get(id) {
            return Ok(Some(record.clone()));
        }
        let path = self.get_path(id);
        let loaded = run_blocking(path.clone(), read_record).await;
        loaded.map_err(|cause| format!("cannot read {}: {cause}", path.display()))
    }

    pub(super) async fn save(self: &Arc<Self>, record: Record) {
        self.write_or_defer(&mut *self.unwritten.lock().await, record).await;
    }

    /// Saves a new session. Returns false, and saves nothing, if its id is taken.
    pub(super) async fn add(self: &Arc<Self>, record: Record) -> bool {
        let mut unwritten = self.unwritten.lock().await;
        // The file of an id that an agent gives out repeatedly has to outlast eviction.
        let touch = |path: &Path| {
            let _ = fs::File::open(path)?.set_modified(SystemTime::now());
            Ok(())
        };
        let is_taken = unwritten.contains_key(&record.id)
            || run_blocking(self.get_path(&record.id), touch).await.is_ok();
        if !is_taken {
            self.write_or_defer(&mut unwritten, record).await;
        }
        !is_taken
    }

    /// Deletes the files beyond [`SESSION_FILES_MAX`], except those of working executions.
    pub(super) async fn evict<F: Future<Output = bool>>(
        &self,
        is_working: impl Fn(ExecutionRef) -> F,
    ) -> io::Result<()> {
        for path in run_blocking(self.directory.clone(), list_excess_files).await? {
            let is_needed = match run_blocking(path.clone(), read_record).await {
                Ok(Some(record)) => is_working(record.run.of).await,
                Ok(None) => continue,
                Err(_) => false,
            };
            if !is_needed {
                run_blocking(path, |path| fs::remove_file(path)).await?;
            }
        }
        Ok(())
    }

    async fn write_or_defer(
        self: &Arc<Self>,
        unwritten: &mut HashMap<SessionId, Record>,
        record: Record,
    ) {
        let id = record.id.clone();
        match self.write(record.clone()).await {
            Ok(()) => drop(unwritten.remove(&id)),
            Err(error) => {
                if unwritten.insert(id.clone(), record).is_none() {
                    let path = self.get_path(&id);
                    tracing::warn!(path = %path.display(), %error, "cannot write; retrying");
                    tokio::spawn(Self::retry_write(Arc::downgrade(self), id));
                }
            }
        }
    }

    async fn retry_write(store: Weak<Self>, id: SessionId) {
        let mut backoff = Backoff::STORAGE;
        loop {
            tokio::time::sleep(backoff.next_delay()).await;
            let Some(store) = store.upgrade() else { return };
            let mut unwritten = store.unwritten.lock().await;
            let Some(record) = unwritten.get(&id) else { return };
            if store.write(record.clone()).await.is_ok() {
                unwritten.remove(&id);
                return;
            }
        }
    }

    async fn write(&self, record: Record) -> io::Result<()> {
        let directory = self.directory.clone();
        run_blocking(self.get_path(&record.id), move |path| {
            DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
            let mut file = NamedTempFile::new_in(&directory)?;
            file.write_all(&serde_json::to_vec(&record)?)?;
            file.as_file().sync_data()?;
            file.persist(path)?;
            fs::File::open(directory)?.sync_all()
        })
        .await
    }

    fn get_path(&self, id: &SessionId) -> PathBuf {
        self.directory.join(format!("{:032x}.json", id.key("agent", "")))
    }
}

async fn run_blocking<T: Send + 'static>(
    path: PathBuf,
    operation: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    spawn_blocking(move || operation(&path)).await?
}

fn read_record(path: &Path) -> io::Result<Option<Record>> {
    match fs::read(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => Ok(Some(serde_json::from_slice(&bytes?)?)),
    }
}

fn list_excess_files(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let describe = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        Some((Reverse(metadata.modified().ok()?), entry.path()))
    };
    let mut files: Vec<_> = fs::read_dir(directory)?.flatten().filter_map(describe).collect();
    files.sort_unstable();
    Ok(files.into_iter().skip(SESSION_FILES_MAX).map(|(_, path)| path).collect())
}
