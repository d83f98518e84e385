//! Folders and files whose errors name the path and what was tried.

use std::{io, path::Path, sync::Arc};

use tokio::sync::oneshot;

use super::{Disk, DiskFile, Lock};
use crate::error::StoreError;

fn naming<T>(action: &'static str, path: &Path, result: io::Result<T>) -> Result<T, StoreError> {
    result.map_err(|cause| StoreError::Io { action, path: path.to_owned(), cause: cause.into() })
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match result {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

/// A directory on a disk. Its methods block; async code calls them through [`Self::offload`].
#[derive(Debug, Clone)]
pub struct Folder {
    disk: Arc<dyn Disk>,
    path: Arc<Path>,
}

impl Folder {
    /// The directory `path` of `disk`, which need not exist.
    pub fn new(disk: impl Disk, path: impl AsRef<Path>) -> Self {
        Self { disk: Arc::new(disk), path: path.as_ref().into() }
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether other processes see it under the same path.
    pub fn is_shared(&self) -> bool {
        self.disk.is_shared()
    }

    /// A directory inside it.
    #[must_use]
    pub fn join(&self, relative: impl AsRef<Path>) -> Self {
        Self { disk: self.disk.clone(), path: self.path.join(relative).into() }
    }

    /// Starts `job` now, where it holds up no async task, and returns its result.
    pub fn offload<T, F>(&self, job: F) -> impl Future<Output = Result<T, StoreError>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Self) -> Result<T, StoreError> + Send + 'static,
    {
        let (folder, (reply, replied)) = (self.clone(), oneshot::channel());
        self.detach(move || drop(reply.send(job(&folder))));
        async { replied.await.unwrap_or(Err(StoreError::Stopped)) }
    }

    pub(crate) fn detach(&self, job: impl FnOnce() + Send + 'static) {
        self.disk.offload(Box::new(job));
    }

    /// Creates the directory if need be, and takes its writer's lock.
    pub fn lock(&self) -> Result<Lock, StoreError> {
        self.create()?;
        let path = self.path.join("lock");
        let lock = naming("lock", &path, self.disk.try_lock(&path))?;
        lock.ok_or_else(|| StoreError::Busy(self.path.to_path_buf()))
    }

    /// The names in it, sorted. None if it does not exist.
    pub fn list(&self) -> Result<Vec<String>, StoreError> {
        let names = naming("list", &self.path, unless_missing(self.disk.list(&self.path)))?;
        let mut names = names.unwrap_or_default();
        names.sort();
        Ok(names)
    }

    /// All of a file, if it exists.
    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        match self.open(name) {
            Err(error) if error.is_not_found() => Ok(None),
            file => file?.read_from(0).map(Some),
        }
    }

    /// Creates it and its parents, durably, unless it exists.
    pub fn create(&self) -> Result<(), StoreError> {
        naming("create", &self.path, self.disk.create_dir(&self.path))
    }

    pub(crate) fn sync(&self) -> Result<(), StoreError> {
        naming("sync", &self.path, self.disk.sync_dir(&self.path))
    }

    pub(crate) fn open(&self, name: &str) -> Result<File, StoreError> {
        let path = self.path.join(name);
        Ok(File { inner: naming("open", &path, self.disk.open(&path))?, path: path.into() })
    }

    pub(crate) fn open_or_create(&self, name: &str) -> Result<File, StoreError> {
        let path = self.path.join(name);
        Ok(File {
            inner: naming("create", &path, self.disk.open_or_create(&path))?,
            path: path.into(),
        })
    }

    /// A new, empty file. Readers of an older one of that name keep what they had.
    pub(crate) fn create_anew(&self, name: &str) -> Result<File, StoreError> {
        self.remove(name)?;
        self.open_or_create(name)
    }

    /// Removes a file, if it exists.
    pub fn remove(&self, name: &str) -> Result<(), StoreError> {
        let path = self.path.join(name);
        naming("remove", &path, unless_missing(self.disk.remove(&path))).map(drop)
    }

    /// As [`Self::remove`], and so that the file does not come back after a power cut.
    pub fn remove_durably(&self, name: &str) -> Result<(), StoreError> {
        self.remove(name).and_then(|()| self.sync())
    }

    /// Puts `bytes` under `name` in one step, as far as readers can tell. Nothing is synced.
    pub(crate) fn replace(&self, name: &str, bytes: &[u8]) -> Result<(), StoreError> {
        self.replace_with(name, |draft| draft.write_at(bytes, 0))
    }

    /// Puts `bytes` under `name` in one step, and so that the file survives a power cut.
    pub fn replace_durably(&self, name: &str, bytes: &[u8]) -> Result<(), StoreError> {
        self.replace_with(name, |draft| draft.write_at(bytes, 0).and_then(|()| draft.sync()))?;
        self.sync()
    }

    fn replace_with(
        &self,
        name: &str,
        fill: impl FnOnce(&File) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let draft_name = format!("{name}.new");
        let draft = self.create_anew(&draft_name)?;
        fill(&draft).inspect_err(|_| drop(self.remove(&draft_name)))?;
        self.rename(&draft_name, name)
    }

    /// Gives a file another name, in one step.
    pub fn rename(&self, from: &str, to: &str) -> Result<(), StoreError> {
        let to = self.path.join(to);
        naming("replace", &to, self.disk.rename(&self.path.join(from), &to))
    }
}

/// An open file.
#[derive(Clone)]
pub struct File {
    inner: Arc<dyn DiskFile>,
    path: Arc<Path>,
}

impl File {
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn size(&self) -> Result<u64, StoreError> {
        naming("read", &self.path, self.inner.size())
    }

    /// Adds up to `len` bytes from `offset` to `buffer`, and says how many there were.
    pub(crate) fn read_onto(
        &self,
        buffer: &mut Vec<u8>,
        offset: u64,
        len: usize,
    ) -> Result<usize, StoreError> {
        let (start, mut got) = (buffer.len(), 0);
        buffer.resize(start + len, 0);
        while got < len {
            let more = self.inner.read_at(&mut buffer[start + got..], offset + got as u64);
            match naming("read", &self.path, more)? {
                0 => break,
                more => got += more,
            }
        }
        buffer.truncate(start + got);
        Ok(got)
    }

    pub(crate) fn read_at(&self, offset: u64, len: usize) -> Result<Vec<u8>, StoreError> {
        let mut bytes = Vec::new();
        self.read_onto(&mut bytes, offset, len)?;
        Ok(bytes)
    }

    pub(crate) fn read_from(&self, offset: u64) -> Result<Vec<u8>, StoreError> {
        self.read_at(offset, self.size()?.saturating_sub(offset) as usize)
    }

    pub(crate) fn write_at(&self, bytes: &[u8], offset: u64) -> Result<(), StoreError> {
        naming("write", &self.path, self.inner.write_at(bytes, offset))
    }

    pub(crate) fn truncate(&self, size: u64) -> Result<(), StoreError> {
        naming("truncate", &self.path, self.inner.truncate(size))
    }

    pub(crate) fn sync(&self) -> Result<(), StoreError> {
        naming("sync", &self.path, self.inner.sync())
    }
}
