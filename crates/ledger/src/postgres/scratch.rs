//! A private disk of temporary files that have no names, so that none outlives its process.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use xxhash_rust::xxh3::Xxh3;

use crate::disk::{Disk, DiskFile, Lock, OsDisk};

/// How much of a file is read, or sent, at a time.
pub(super) const PART_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Default)]
pub(super) struct Scratch(pub(super) Arc<Mutex<BTreeMap<PathBuf, Arc<ScratchFile>>>>);

/// Nothing is written to it once its digest has been asked for.
#[derive(Debug)]
pub(super) struct ScratchFile {
    pub(super) file: Arc<File>,
    digest: OnceLock<String>,
}

impl ScratchFile {
    pub(super) fn new() -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { file: tempfile::tempfile()?.into(), digest: OnceLock::new() }))
    }

    pub(super) fn part(&self, start: u64) -> io::Result<Vec<u8>> {
        let len = self.file.size()?.saturating_sub(start).min(PART_BYTES as u64);
        let mut bytes = vec![0; len as usize];
        std::os::unix::fs::FileExt::read_exact_at(&*self.file, &mut bytes, start)?;
        Ok(bytes)
    }

    pub(super) fn digest(&self) -> io::Result<String> {
        if let Some(known) = self.digest.get() {
            return Ok(known.clone());
        }
        let mut hasher = Xxh3::new();
        for start in (0..self.file.size()?).step_by(PART_BYTES) {
            hasher.update(&self.part(start)?);
        }
        Ok(self.digest.get_or_init(|| format!("{:032x}", hasher.digest128())).clone())
    }
}

impl Disk for Scratch {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(self.0.lock().get(path).ok_or(io::ErrorKind::NotFound)?.file.clone())
    }

    fn open_or_create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        self.open(path).or_else(|_| {
            let created = ScratchFile::new()?;
            self.0.lock().insert(path.to_owned(), created.clone());
            Ok(created.file.clone())
        })
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let name = |path: &PathBuf| Some(path.strip_prefix(dir).ok()?.to_str()?.to_owned());
        Ok(self.0.lock().keys().filter_map(name).collect())
    }

    fn create_dir(&self, _dir: &Path) -> io::Result<()> {
        Ok(())
    }

    fn sync_dir(&self, _dir: &Path) -> io::Result<()> {
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut files = self.0.lock();
        let file = files.remove(from).ok_or(io::ErrorKind::NotFound)?;
        files.insert(to.to_owned(), file);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.lock().remove(path).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    fn try_lock(&self, _path: &Path) -> io::Result<Option<Lock>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn offload(&self, job: Box<dyn FnOnce() + Send>) {
        OsDisk.offload(job);
    }
}
