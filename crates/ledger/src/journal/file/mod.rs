//! The journal as files in a directory.

mod appender;
mod line;
mod linger;
mod read;
mod repair;
mod rewrite;
mod segment;
mod tail_file;

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::{appender::Appender, linger::Linger, tail_file::TailFile};
use super::{Claim, Edit, Epoch, Journal, Page, Pending, Reach, Records};
use crate::{
    disk::{Folder, Lock},
    error::{Damage, StoreError},
    ids::Seq,
    storage::IMPORTS_DIR,
};

const SEGMENT_BYTES: u64 = 64 << 20;

/// A journal in `journal/` under a directory, which an OS lock keeps to one writer.
///
/// Requests queue up, and one blocking job takes all that are waiting, writes once, syncs once and
/// answers. The job ends with the queue, so an idle journal holds no thread.
pub struct FileJournal(Arc<Shared>);

struct Shared {
    directory: Folder,
    segments: Folder,
    segment_bytes: u64,
    tail_file: Option<TailFile>,
    queue: Mutex<Queue>,
    ownership: Mutex<Ownership>,
}

#[derive(Default)]
struct Queue {
    requests: Vec<Request>,
    draining: bool,
}

type Reply<T> = oneshot::Sender<Result<T, StoreError>>;

enum Request {
    Claim(Reply<Claim>),
    Append(Append),
    Release(Epoch, Reply<()>),
}

struct Append {
    epoch: Epoch,
    tail: Seq,
    records: Records,
    reply: Reply<()>,
}

struct Ownership {
    lock: Option<Lock>,
    epoch: Epoch,
    /// Or why this epoch cannot write.
    appender: Result<Appender, StoreError>,
    linger: Linger,
}

impl FileJournal {
    /// The journal of `directory`. Nothing is created before the first claim.
    pub fn new(directory: Folder) -> Self {
        Self::with_segment_bytes(directory, SEGMENT_BYTES)
    }

    /// As [`Self::new`], starting a new file whenever one has grown past `segment_bytes`.
    pub fn with_segment_bytes(directory: Folder, segment_bytes: u64) -> Self {
        Self::with_options(directory, segment_bytes, None)
    }

    /// The journal in `dir` of the ledger in `root`. Its last durable seq is also stored in
    /// `root/tails`, so that truncating or deleting the journal is reported as damage. A repair
    /// keeps its sequence numbers.
    pub fn in_ledger(root: &Folder, dir: &Path) -> Self {
        let directory = root.join(dir);
        // Deleting the import cursors as a whole loses nothing, so their tail file goes with them.
        let tail_root = if dir == Path::new(IMPORTS_DIR) { &directory } else { root };
        let tail_file = TailFile::new(tail_root, dir);
        Self::with_options(directory, SEGMENT_BYTES, Some(tail_file))
    }

    /// The directories of the journals that [`Self::in_ledger`] has written under `root`, whether
    /// or not they still exist. Paths over about 240 bytes are omitted. It blocks.
    pub fn list_written(root: &Folder) -> Result<Vec<PathBuf>, StoreError> {
        tail_file::list_journals(root)
    }

    /// Whether the journal in `dir` under `root` has a stored tail. One that only release 0.1.0 has
    /// written has none. It blocks.
    pub fn has_stored_tail(root: &Folder, dir: &Path) -> Result<bool, StoreError> {
        Ok(TailFile::new(root, dir).read()?.seq > Seq::ZERO)
    }

    fn with_options(directory: Folder, segment_bytes: u64, tail_file: Option<TailFile>) -> Self {
        let appender = Err(StoreError::Stopped);
        Self(Arc::new(Shared {
            segments: directory.join("journal"),
            directory,
            segment_bytes: segment_bytes.max(1),
            tail_file,
            queue: Mutex::default(),
            ownership: Mutex::new(Ownership {
                lock: None,
                epoch: Epoch::default(),
                appender,
                linger: Linger::new(),
            }),
        }))
    }

    fn under_lock<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Folder) -> Result<T, StoreError> + Send + 'static,
    ) -> Pending<T> {
        let segments = self.0.segments.clone();
        let locked = move |directory: &Folder| directory.lock().and_then(|_lock| job(&segments));
        self.0.directory.offload(locked).boxed()
    }

    fn enqueue<T: Send + 'static>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Pending<T> {
        let (reply, replied) = oneshot::channel();
        let was_draining = {
            let mut queue = self.0.queue.lock();
            queue.requests.push(request(reply));
            std::mem::replace(&mut queue.draining, true)
        };
        if !was_draining {
            let shared = self.0.clone();
            self.0.directory.detach(move || shared.drain());
        }
        replied.map(|reply| reply.unwrap_or(Err(StoreError::Stopped))).boxed()
    }
}

impl fmt::Debug for FileJournal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FileJournal").field(&self.0.segments.path()).finish()
    }
}

impl Journal for FileJournal {
    fn claim(&self) -> Pending<Claim> {
        self.enqueue(Request::Claim)
    }

    fn append(&self, epoch: Epoch, tail: Seq, records: Records) -> Pending<()> {
        self.enqueue(|reply| Request::Append(Append { epoch, tail, records, reply }))
    }

    fn read(&self, after: Seq, reach: Reach) -> Pending<Page> {
        let tail_file = self.0.tail_file.clone();
        let read = move |segments: &Folder| read::read(segments, tail_file.as_ref(), after, reach);
        self.0.segments.offload(read).boxed()
    }

    fn release(&self, epoch: Epoch) -> Pending<()> {
        self.enqueue(|reply| Request::Release(epoch, reply))
    }

    fn repair(&self) -> Pending<Vec<Damage>> {
        let tail_file = self.0.tail_file.clone();
        self.under_lock(move |segments| repair::repair(segments, tail_file.as_ref()))
    }

    fn rewrite(&self, mut edit: Box<Edit>) -> Pending<()> {
        self.under_lock(move |segments| rewrite::rewrite(segments, &mut edit))
    }
}

impl Shared {
    fn drain(&self) {
        let mut ownership = self.ownership.lock();
        let (mut requests, mut last) = (Vec::new(), None);
        loop {
            if let (Ok(appender), true) = (&mut ownership.appender, self.is_idle()) {
                appender.seal();
            }
            if let Some((records, took)) = last.filter(|_| self.directory.is_shared()) {
                ownership.linger.wait(records, took, || self.is_idle());
            }
            let mut queue = self.queue.lock();
            if queue.requests.is_empty() {
                queue.draining = false;
                return;
            }
            std::mem::swap(&mut requests, &mut queue.requests);
            drop(queue);

            let (mut group, began) = (Vec::new(), Instant::now());
            for request in requests.drain(..) {
                match request {
                    Request::Append(append) => ownership.join(&mut group, append),
                    Request::Claim(reply) => {
                        ownership.commit(&mut group);
                        let _ = reply.send(ownership.claim(self));
                    }
                    Request::Release(epoch, reply) => {
                        ownership.commit(&mut group);
                        let _ = reply.send(ownership.release(epoch));
                    }
                }
            }
            let records: usize = group.iter().map(|append| append.records.len()).sum();
            ownership.commit(&mut group);
            last = Some((records, began.elapsed()));
        }
    }

    fn is_idle(&self) -> bool {
        self.queue.lock().requests.is_empty()
    }
}

impl Ownership {
    fn claim(&mut self, shared: &Shared) -> Result<Claim, StoreError> {
        let lock = self.lock.take().map_or_else(|| shared.directory.lock(), Ok)?;
        self.epoch.0 += 1;
        let (appender, torn) = Appender::recover(
            shared.segments.clone(),
            shared.segment_bytes,
            shared.tail_file.clone(),
        )?;
        let claim = Claim { epoch: self.epoch, tail: appender.tail(), torn };
        (self.lock, self.appender) = (Some(lock), Ok(appender));
        Ok(claim)
    }

    fn check(&self, epoch: Epoch) -> Result<(), StoreError> {
        let owns = epoch == self.epoch && self.lock.is_some();
        if owns { Ok(()) } else { Err(StoreError::Fenced(epoch)) }
    }

    fn join(&self, group: &mut Vec<Append>, append: Append) {
        let checked = self.check(append.epoch).and_then(|()| {
            let written = self.appender.as_ref().map_err(Clone::clone)?.tail();
            let actual = group.last().map_or(written, |last| last.tail.plus(last.records.len()));
            let expected = append.tail;
            if actual == expected {
                Ok(())
            } else {
                Err(StoreError::StaleTail { expected, actual })
            }
        });
        match checked {
            Ok(()) => group.push(append),
            refusal => drop(append.reply.send(refusal)),
        }
    }

    fn commit(&mut self, group: &mut Vec<Append>) {
        let Ok(appender) = &mut self.appender else { return };
        let result = appender.commit(group.iter().map(|append| &append.records));
        if let Err(error) = &result {
            self.appender = Err(error.clone());
        }
        group.drain(..).for_each(|append| drop(append.reply.send(result.clone())));
        // After the replies, so that no sender waits for it.
        if let Ok(appender) = &mut self.appender {
            appender.store_tail();
        }
    }

    fn release(&mut self, epoch: Epoch) -> Result<(), StoreError> {
        self.check(epoch)?;
        let appender = std::mem::replace(&mut self.appender, Err(StoreError::Stopped));
        let closed = appender.map_or(Ok(()), |mut appender| appender.close());
        self.lock = None;
        closed
    }
}
