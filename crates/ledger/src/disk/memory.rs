//! A disk for tests and simulations. Its fault model:
//!
//! - Only a sync makes a file's bytes durable, and only a sync of its directory makes its name so.
//! - A power cut may keep any sectors of the rest, and any of the unsynced changes to names.
//! - A failed sync forgets which bytes were unsynced, as Linux does, so a second one does not help.
//! - A failed write may have stored a part.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, io,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard, RwLock};

use super::{Disk, DiskFile, Lock};

/// Smaller than real ones too, so that small records are torn as well.
const SECTOR_BYTES: [usize; 3] = [16, 128, 512];

type Job = Box<dyn FnOnce() + Send>;
type Directory = BTreeMap<PathBuf, Arc<Inode>>;

/// A disk in memory that knows what has been synced, and fails on demand. It uses no thread.
#[derive(Clone, Default)]
pub struct MemoryDisk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    files: Directory,
    synced_files: Directory,
    inodes_made: u64,
    locks: BTreeSet<PathBuf>,
    full: bool,
    capacity_bytes: Option<usize>,
    syncs_to_fail: usize,
    operations: u64,
    operations_to_fail: Range<u64>,
    held_jobs: Option<Vec<Job>>,
    /// Each job holds this while it runs.
    working: Arc<RwLock<()>>,
}

struct Inode {
    number: u64,
    contents: Mutex<Contents>,
}

#[derive(Clone, Default)]
struct Contents {
    bytes: Vec<u8>,
    synced: Vec<u8>,
    /// The next sync stores the bytes from here on.
    dirty_from: usize,
}

impl MemoryDisk {
    /// What would be found if the process were killed now: everything, as unsynced as it was.
    #[must_use]
    pub fn after_kill(&self) -> Self {
        let state = self.0.lock();
        let mut copies = BTreeMap::new();
        let mut copy = |(path, inode): (&PathBuf, &Arc<Inode>)| {
            let copy = || Inode::new(inode.number, inode.contents.lock().clone());
            (path.clone(), copies.entry(inode.number).or_insert_with(copy).clone())
        };
        let files = state.files.iter().map(&mut copy).collect();
        state.successor(files, state.synced_files.iter().map(copy).collect())
    }

    /// What would be found if the power went now, at worst: only what was synced.
    #[must_use]
    pub fn after_power_cut(&self) -> Self {
        let state = self.0.lock();
        state.rebooted(&state.synced_files, |contents| contents.synced.clone())
    }

    /// As [`Self::after_power_cut`], but a part of what was unsynced survives too, with holes in it.
    /// `seed` decides which.
    #[must_use]
    pub fn after_torn_power_cut(&self, seed: u64) -> Self {
        let (state, mut rng) = (self.0.lock(), Rng::with_seed(seed));
        // Decided for each file, so that a rename is whole or absent.
        let mut lands = BTreeMap::new();
        let mut lands = |inode: &Inode| *lands.entry(inode.number).or_insert_with(|| rng.bool());
        let mut names = state.synced_files.clone();
        names.retain(|path, inode| state.files.contains_key(path) || !lands(inode));
        names.extend(state.files.clone().into_iter().filter(|(_, inode)| lands(inode)));
        state.rebooted(&names, |contents| contents.torn(&mut rng))
    }

    /// While the disk is full, a write of anything new stores half of its bytes and fails.
    pub fn set_full(&self, full: bool) {
        self.0.lock().full = full;
    }

    /// Limits the total size of all files to what they hold now, plus `free_bytes`. Unlike with
    /// [`Self::set_full`], removing or truncating a file makes room.
    pub fn set_free_bytes(&self, free_bytes: usize) {
        let mut state = self.0.lock();
        state.capacity_bytes = Some(state.count_used_bytes() + free_bytes);
    }

    /// The next `count` syncs of a file fail.
    pub fn fail_syncs(&self, count: usize) {
        self.0.lock().syncs_to_fail = count;
    }

    /// These operations fail, of whatever kind they are. The next one is number 0.
    pub fn fail_operations(&self, numbers: Range<u64>) {
        let mut state = self.0.lock();
        (state.operations, state.operations_to_fail) = (0, numbers);
    }

    /// While the disk is stalled, no work on it begins. Work that is under way ends first.
    pub fn set_stalled(&self, stalled: bool) {
        let held = std::mem::replace(&mut self.0.lock().held_jobs, stalled.then(Vec::new));
        let working = self.0.lock().working.clone();
        drop(working.write());
        held.into_iter().flatten().for_each(|job| self.offload(job));
    }

    /// Ends every fault.
    pub fn heal(&self) {
        self.set_full(false);
        self.0.lock().capacity_bytes = None;
        self.fail_syncs(0);
        self.fail_operations(0..0);
        self.set_stalled(false);
    }

    fn operate(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.0.lock();
        let fails = state.operations_to_fail.contains(&state.operations);
        state.operations += 1;
        if fails { Err(io::Error::other("the disk failed")) } else { Ok(state) }
    }

    fn file(&self, inode: &Arc<Inode>) -> Arc<dyn DiskFile> {
        Arc::new(MemoryFile { disk: self.clone(), inode: inode.clone() })
    }
}

impl State {
    fn count_used_bytes(&self) -> usize {
        self.files.values().map(|inode| inode.contents.lock().bytes.len()).sum()
    }

    /// Whether there is no room to extend `inode` to `size` bytes.
    fn is_full_for(&self, inode: &Inode, size: usize) -> bool {
        let exceeds = |capacity_bytes| {
            let growth = size.saturating_sub(inode.contents.lock().bytes.len());
            growth > 0 && self.count_used_bytes() + growth > capacity_bytes
        };
        self.full || self.capacity_bytes.is_some_and(exceeds)
    }

    /// A disk with no locks and no faults.
    fn successor(&self, files: Directory, synced_files: Directory) -> MemoryDisk {
        let state = Self { files, synced_files, inodes_made: self.inodes_made, ..Self::default() };
        MemoryDisk(Arc::new(Mutex::new(state)))
    }

    fn rebooted(
        &self,
        names: &Directory,
        mut surviving: impl FnMut(&Contents) -> Vec<u8>,
    ) -> MemoryDisk {
        let survive = |(path, inode): (&PathBuf, &Arc<Inode>)| {
            let synced = surviving(&inode.contents.lock());
            let contents = Contents { dirty_from: synced.len(), bytes: synced.clone(), synced };
            (path.clone(), Inode::new(inode.number, contents))
        };
        let files: Directory = names.iter().map(survive).collect();
        self.successor(files.clone(), files)
    }
}

impl Inode {
    fn new(number: u64, contents: Contents) -> Arc<Self> {
        Arc::new(Self { number, contents: contents.into() })
    }
}

impl Contents {
    fn torn(&self, rng: &mut Rng) -> Vec<u8> {
        let (old, new) = (self.synced.len(), self.bytes.len());
        let len = [old, new, new, rng.usize(old..=new.max(old))][rng.usize(..4)];
        let (sector, holes_in_8) = (SECTOR_BYTES[rng.usize(..SECTOR_BYTES.len())], rng.u8(..5));
        let mut torn = self.synced.clone();
        torn.resize(len, 0);
        let dirty = self.dirty_from..len.min(new);
        for start in (dirty.start / sector * sector..dirty.end).step_by(sector) {
            let part = start.max(dirty.start)..dirty.end.min(start + sector);
            if !part.is_empty() && rng.u8(..8) >= holes_in_8 {
                torn[part.clone()].copy_from_slice(&self.bytes[part]);
            }
        }
        torn
    }
}

impl fmt::Debug for MemoryDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.lock().files.keys()).finish()
    }
}

impl Disk for MemoryDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(self.file(self.operate()?.files.get(path).ok_or(io::ErrorKind::NotFound)?))
    }

    fn open_or_create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let State { files, inodes_made, .. } = &mut *self.operate()?;
        Ok(self.file(files.entry(path.to_owned()).or_insert_with(|| {
            *inodes_made += 1;
            Inode::new(*inodes_made, Contents::default())
        })))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let state = self.operate()?;
        let names =
            state.files.keys().filter_map(|path| path.strip_prefix(dir).ok()?.iter().next());
        let names: BTreeSet<_> = names.map(|name| name.to_string_lossy().into_owned()).collect();
        Ok(names.into_iter().collect())
    }

    fn create_dir(&self, _dir: &Path) -> io::Result<()> {
        self.operate().map(drop)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let State { files, synced_files, .. } = &mut *self.operate()?;
        synced_files.retain(|path, _| path.parent() != Some(dir));
        let inside = files.iter().filter(|(path, _)| path.parent() == Some(dir));
        synced_files.extend(inside.map(|(path, inode)| (path.clone(), inode.clone())));
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let files = &mut self.operate()?.files;
        let inode = files.remove(from).ok_or(io::ErrorKind::NotFound)?;
        files.insert(to.to_owned(), inode);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.operate()?.files.remove(path).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<Lock>> {
        let taken = self.operate()?.locks.insert(path.to_owned());
        Ok(taken.then(|| Box::new(Locked(self.clone(), path.to_owned())) as Lock))
    }

    fn offload(&self, job: Job) {
        if let Some(held) = &mut self.0.lock().held_jobs {
            return held.push(job);
        }
        let disk = self.clone();
        tokio::spawn(async move {
            let working = disk.0.lock().working.clone();
            let _working = working.read();
            if let Some(held) = &mut disk.0.lock().held_jobs {
                return held.push(job);
            }
            job();
        });
    }
}

struct Locked(MemoryDisk, PathBuf);

impl Drop for Locked {
    fn drop(&mut self) {
        self.0.0.lock().locks.remove(&self.1);
    }
}

struct MemoryFile {
    disk: MemoryDisk,
    inode: Arc<Inode>,
}

impl MemoryFile {
    fn contents(&self) -> io::Result<MutexGuard<'_, Contents>> {
        drop(self.disk.operate()?);
        Ok(self.inode.contents.lock())
    }
}

impl DiskFile for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.contents()?.bytes.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let contents = self.contents()?;
        io::Read::read(&mut contents.bytes.get(offset as usize..).unwrap_or_default(), buffer)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let start = offset as usize;
        let is_full =
            self.disk.operate().map(|state| state.is_full_for(&self.inode, start + bytes.len()));
        let contents = &mut *self.inode.contents.lock();
        let result = is_full.and_then(|is_full| {
            let fits = !is_full || contents.bytes.get(start..start + bytes.len()) == Some(bytes);
            if fits { Ok(()) } else { Err(io::ErrorKind::StorageFull.into()) }
        });
        let bytes = if result.is_ok() { bytes } else { &bytes[..bytes.len() / 2] };
        let end = start + bytes.len();
        contents.bytes.resize(end.max(contents.bytes.len()), 0);
        contents.bytes[start..end].copy_from_slice(bytes);
        contents.dirty_from = contents.dirty_from.min(start);
        result
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let mut contents = self.contents()?;
        contents.bytes.truncate(size as usize);
        contents.dirty_from = contents.dirty_from.min(size as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let result = self.disk.operate().and_then(|mut state| {
            let left = state.syncs_to_fail.checked_sub(1);
            state.syncs_to_fail = left.unwrap_or(0);
            left.map_or(Ok(()), |_| Err(io::Error::other("the sync failed")))
        });
        let Contents { bytes, synced, dirty_from } = &mut *self.inode.contents.lock();
        let from = std::mem::replace(dirty_from, bytes.len());
        result?;
        synced.resize(from, 0);
        synced.extend_from_slice(&bytes[from..]);
        Ok(())
    }
}
