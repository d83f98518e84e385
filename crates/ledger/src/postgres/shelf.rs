//! Snapshots and index runs in the database.
//!
//! Files are named by their digests, so a run that has not changed is sent once. A snapshot is true
//! whoever wrote it, so publishing needs no fence: the one from the later commit wins.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use futures_util::FutureExt;
use parking_lot::Mutex;

use super::{
    journal::Stream,
    read,
    scratch::{PART_BYTES, Scratch, ScratchFile},
    unlogged::Unlogged,
};
use crate::{
    disk::{DiskFile, Folder},
    error::{Damage, StoreError},
    fleet::Shelf,
    ids::Seq,
    journal::Pending,
};

const RECENT_FILES_MAX: usize = 64;
/// The owner may replace a snapshot while it is being fetched.
const FETCH_TRIES: usize = 3;

const LIST: &str = "
    SELECT path, digest, size
    FROM flowledger.snapshots, unnest(paths, digests, sizes) AS file (path, digest, size)
    WHERE stream = $1";

const GET_PART: &str =
    "SELECT bytes FROM flowledger.snapshot_parts WHERE stream = $1 AND digest = $2 AND start = $3";

/// Keeps what is there of a file from being swept by the publisher of an earlier snapshot.
const KEEP_PARTS: &str = "
    UPDATE flowledger.snapshot_parts SET seq = greatest(seq, $3)
    WHERE stream = $1 AND digest = $2 RETURNING start";

const PUT_PART: &str = "
    INSERT INTO flowledger.snapshot_parts AS old (stream, digest, start, seq, bytes)
    VALUES ($1, $2, $3, $4, $5)
    ON CONFLICT (stream, digest, start) DO UPDATE SET seq = greatest(old.seq, $4), bytes = $5";

const PUBLISH: &str = "
    WITH published AS (
        INSERT INTO flowledger.snapshots AS old VALUES ($1, $2, $3, $4, $5)
        ON CONFLICT (stream) DO UPDATE SET seq = $2, paths = $3, digests = $4, sizes = $5
        WHERE old.seq <= $2
    )
    DELETE FROM flowledger.snapshot_parts WHERE stream = $1 AND seq < $2";

const DISCARD: &str = "
    WITH discarded AS (DELETE FROM flowledger.snapshots WHERE stream = $1)
    DELETE FROM flowledger.snapshot_parts WHERE stream = $1";

/// The files that were last fetched or published, so that a reader does not fetch them each time.
#[derive(Default)]
pub(super) struct Recent(Mutex<VecDeque<(String, Arc<ScratchFile>)>>);

impl Recent {
    fn get(&self, digest: &str) -> Option<Arc<ScratchFile>> {
        self.0.lock().iter().find(|(known, _)| known == digest).map(|(_, file)| file.clone())
    }

    fn keep(&self, digest: &str, file: &Arc<ScratchFile>) {
        let mut files = self.0.lock();
        files.retain(|(known, _)| known != digest);
        files.push_front((digest.to_owned(), file.clone()));
        files.truncate(RECENT_FILES_MAX);
    }

    /// A merged run would otherwise take up the disk until others push it out.
    fn forget(&self, file: &Arc<ScratchFile>) {
        self.0.lock().retain(|(_, known)| !Arc::ptr_eq(known, file));
    }
}

#[derive(Clone)]
pub(super) struct DatabaseShelf {
    stream: Stream,
    scratch: Scratch,
    /// The files that this handle last found on the shelf, or put there.
    shelved: Arc<Mutex<Vec<Arc<ScratchFile>>>>,
    /// Parts that are there already cannot be trusted, so the next snapshot sends them all.
    is_damaged: Arc<AtomicBool>,
}

impl DatabaseShelf {
    pub(super) fn new(stream: Stream) -> Self {
        Self {
            stream,
            scratch: Scratch::default(),
            shelved: Arc::default(),
            is_damaged: Arc::default(),
        }
    }

    pub(super) fn close_files(&self) {
        self.scratch.0.lock().clear();
        self.shelved.lock().clear();
    }

    pub(super) async fn discard(&self) -> Result<(), StoreError> {
        self.stream.database.query(DISCARD, &[&self.stream.name]).await.map(drop)
    }

    async fn download(self) -> Result<(), StoreError> {
        for _ in 0..FETCH_TRIES {
            if let Some(files) = self.download_listed().await? {
                self.note_shelved(files.values().cloned().collect());
                *self.scratch.0.lock() = files;
                return Ok(());
            }
        }
        self.is_damaged.store(true, Ordering::Relaxed);
        let (place, problem) =
            (self.stream.location().join("index"), "a file is missing or fails its checksum");
        Err(StoreError::DerivedDamaged(Damage::new(&place, 0, problem)))
    }

    /// `None` if a file is not as listed.
    async fn download_listed(
        &self,
    ) -> Result<Option<BTreeMap<PathBuf, Arc<ScratchFile>>>, StoreError> {
        let (Stream { database, name }, mut files) = (&self.stream, BTreeMap::new());
        if !database.has_schema().await? {
            return Ok(Some(files));
        }
        for row in database.query(LIST, &[name]).await? {
            let (path, digest): (&str, &str) = (database.get(&row, 0)?, database.get(&row, 1)?);
            let file = match database.recent_files.get(digest) {
                Some(file) => Some(file),
                None => self.download_file(digest, database.get(&row, 2)?).await?,
            };
            let Some(file) = file else { return Ok(None) };
            database.recent_files.keep(digest, &file);
            files.insert(self.stream.location().join(path), file);
        }
        Ok(Some(files))
    }

    async fn download_file(
        &self,
        digest: &str,
        size: i64,
    ) -> Result<Option<Arc<ScratchFile>>, StoreError> {
        let Stream { database, name } = &self.stream;
        let file = self.blocking(ScratchFile::new).await?;
        for start in (0..size).step_by(PART_BYTES) {
            let Some(row) = database.query(GET_PART, &[name, &digest, &start]).await?.pop() else {
                return Ok(None);
            };
            let (bytes, file): (Vec<u8>, _) = (database.get(&row, 0)?, file.clone());
            self.blocking(move || file.file.write_at(&bytes, start as u64)).await?;
        }
        let (found, _) = self.measure(&file).await?;
        Ok((found == digest).then_some(file))
    }

    async fn upload(self, seq: Seq) -> Result<(), StoreError> {
        let (Stream { database, name }, seq) = (&self.stream, read::column(seq));
        let (mut files, root) = (self.scratch.0.lock().clone(), self.stream.location());
        // A draft of some other derived file may still be being written.
        files.retain(|path, _| path.extension().is_none_or(|ending| ending != "new"));
        let (mut paths, mut digests, mut sizes) = (Vec::new(), Vec::new(), Vec::new());
        for (path, file) in &files {
            let (digest, size) = self.measure(file).await?;
            let mut there = Vec::new();
            for row in database.query(KEEP_PARTS, &[name, &digest, &seq]).await? {
                there.push(database.get::<i64>(&row, 0)?);
            }
            there.retain(|_| !self.is_damaged.load(Ordering::Relaxed));
            for start in (0..size).step_by(PART_BYTES).filter(|start| !there.contains(start)) {
                let file = file.clone();
                let bytes = self.blocking(move || file.part(start as u64)).await?;
                database.query(PUT_PART, &[name, &digest, &start, &seq, &Unlogged(bytes)]).await?;
            }
            database.recent_files.keep(&digest, file);
            paths.push(path.strip_prefix(&root).unwrap_or(path).to_string_lossy());
            digests.push(digest);
            sizes.push(size);
        }
        database.query(PUBLISH, &[name, &seq, &paths, &digests, &sizes]).await?;
        self.note_shelved(files.values().cloned().collect());
        self.is_damaged.store(false, Ordering::Relaxed);
        Ok(())
    }

    fn note_shelved(&self, files: Vec<Arc<ScratchFile>>) {
        let mut shelved = self.shelved.lock();
        let gone = shelved.iter().filter(|old| !files.iter().any(|file| Arc::ptr_eq(old, file)));
        gone.for_each(|file| self.stream.database.recent_files.forget(file));
        *shelved = files;
    }

    /// A file's digest and size.
    async fn measure(&self, file: &Arc<ScratchFile>) -> Result<(String, i64), StoreError> {
        let file = file.clone();
        self.blocking(move || Ok((file.digest()?, file.file.size()? as i64))).await
    }

    async fn blocking<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let failed = |cause: io::Error| {
            let (action, path) = ("keep a copy of the index in", std::env::temp_dir());
            StoreError::Io { action, path, cause: cause.into() }
        };
        self.folder().offload(move |_| job().map_err(failed)).await
    }
}

impl Shelf for DatabaseShelf {
    fn folder(&self) -> Folder {
        Folder::new(self.scratch.clone(), self.stream.location())
    }

    fn fetch(&self) -> Pending<()> {
        self.clone().download().boxed()
    }

    fn publish(&self, seq: Seq) -> Pending<()> {
        self.clone().upload(seq).boxed()
    }
}
