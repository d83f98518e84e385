//! The little that we need of a file system, so that tests can put a faulty one in its place.

mod folder;
mod memory;
mod os;

use std::{any::Any, fmt::Debug, io, path::Path, sync::Arc};

pub use self::{
    folder::{File, Folder},
    memory::MemoryDisk,
    os::OsDisk,
};

/// Holds a lock until it is dropped or its process dies.
pub type Lock = Box<dyn Any + Send + Sync>;

/// A file system. What it creates is private to the user.
pub trait Disk: Debug + Send + Sync + 'static {
    /// Opens a file that exists, for reading.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;

    /// Opens a file for reading and writing, and creates it if need be.
    fn open_or_create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;

    /// The names in a directory, in any order.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;

    /// Creates a directory and its parents, durably.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;

    /// Makes a directory's entries durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;

    /// Gives a file another's name, atomically.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file. Those who have it open can still read it.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Takes the exclusive lock on a file, or returns `None` at once if it is held.
    fn try_lock(&self, path: &Path) -> io::Result<Option<Lock>>;

    /// Whether other processes see its files under the same paths.
    fn is_shared(&self) -> bool {
        false
    }

    /// Runs a job that uses this disk, where it holds up no async task.
    fn offload(&self, job: Box<dyn FnOnce() + Send>);
}

/// An open file.
pub trait DiskFile: Send + Sync {
    /// Its length in bytes.
    fn size(&self) -> io::Result<u64>;

    /// Reads what it can into `buffer`; 0 at the end.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    /// Writes all of `bytes`. On failure any part of them may have been written.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;

    /// Cuts the file to `size` bytes.
    fn truncate(&self, size: u64) -> io::Result<()>;

    /// Makes its contents durable.
    fn sync(&self) -> io::Result<()>;
}
