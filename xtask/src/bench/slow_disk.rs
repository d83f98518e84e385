//! The real disk, with time added to every sync.

use std::{io, path::Path, sync::Arc, thread, time::Duration};

use flowledger::disk::{Disk, DiskFile, Lock, OsDisk};

#[derive(Debug)]
pub(super) struct SlowDisk(pub(super) Duration);

struct SlowFile(Arc<dyn DiskFile>, Duration);

impl Disk for SlowDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        OsDisk.open(path)
    }

    fn open_or_create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(SlowFile(OsDisk.open_or_create(path)?, self.0)))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        OsDisk.list(dir)
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        OsDisk.create_dir(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        OsDisk.sync_dir(dir).inspect(|()| thread::sleep(self.0))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        OsDisk.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        OsDisk.remove(path)
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<Lock>> {
        OsDisk.try_lock(path)
    }

    fn is_shared(&self) -> bool {
        OsDisk.is_shared()
    }

    fn offload(&self, job: Box<dyn FnOnce() + Send>) {
        OsDisk.offload(job);
    }
}

impl DiskFile for SlowFile {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.0.read_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.0.write_at(bytes, offset)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.truncate(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync().inspect(|()| thread::sleep(self.1))
    }
}
