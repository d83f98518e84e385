//! A handle on one journal in the database.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot, watch};

use super::{
    database::Database,
    news,
    owner::{Append, Owner, Reply, Request},
    read, rewrite,
    shelf::DatabaseShelf,
};
use crate::{
    error::{Damage, StoreError},
    fleet::{Lease, Shelf, Tenure},
    ids::{HostName, Seq},
    journal::{Claim, Edit, Epoch, Journal, Page, Pending, Reach, Records},
};

/// A journal whose owner holds a lease, which the database times.
///
/// Once another handle has taken over, every call that would write fails with
/// [`StoreError::NotOwner`], claims too. Dropping the handle gives the lease up soon after.
pub struct PostgresJournal {
    stream: Stream,
    /// `None` for a journal that every host writes to.
    host: Option<HostName>,
    tenure: watch::Sender<Tenure>,
    /// The owner's task is started by the first request, so a reader has none.
    requests: OnceLock<mpsc::UnboundedSender<Request>>,
    shelf: Arc<DatabaseShelf>,
}

/// A journal's name in its database.
#[derive(Clone)]
pub(super) struct Stream {
    pub(super) database: Arc<Database>,
    pub(super) name: String,
}

impl Stream {
    /// Stands in for a file's name in reports of damage.
    pub(super) fn location(&self) -> PathBuf {
        format!("{}/{}", self.database.target.name, self.name).into()
    }
}

pub(super) fn format_stream_name(dir: &Path) -> String {
    dir.iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/")
}

impl PostgresJournal {
    pub(super) fn new(database: Arc<Database>, dir: &Path, host: Option<HostName>) -> Self {
        let stream = Stream { database, name: format_stream_name(dir) };
        let shelf = Arc::new(DatabaseShelf::new(stream.clone()));
        Self { stream, host, tenure: watch::Sender::default(), requests: OnceLock::new(), shelf }
    }

    fn enqueue<T: Send + 'static>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Pending<T> {
        let requests = self.requests.get_or_init(|| {
            let (requests, queue) = mpsc::unbounded_channel();
            let owner = Owner::new(self.stream.clone(), self.host.clone(), self.tenure.clone());
            tokio::spawn(owner.serve(queue));
            requests
        });
        let (reply, replied) = oneshot::channel();
        let _ = requests.send(request(reply));
        replied.map(|reply| reply.unwrap_or(Err(StoreError::Stopped))).boxed()
    }
}

impl Journal for PostgresJournal {
    fn claim(&self) -> Pending<Claim> {
        self.enqueue(Request::Claim)
    }

    fn append(&self, epoch: Epoch, tail: Seq, records: Records) -> Pending<()> {
        self.enqueue(|reply| Request::Append(Append { epoch, tail, records, reply }))
    }

    /// Every reach gives the same, since the database shows only what is committed.
    fn read(&self, after: Seq, _reach: Reach) -> Pending<Page> {
        read::page(self.stream.clone(), after).boxed()
    }

    fn release(&self, epoch: Epoch) -> Pending<()> {
        self.enqueue(|reply| Request::Resign(Some(epoch), reply))
    }

    /// Discards the snapshot. Records are never renumbered, since other hosts may be following them.
    fn repair(&self) -> Pending<Vec<Damage>> {
        let (stream, shelf) = (self.stream.clone(), self.shelf.clone());
        Box::pin(async move {
            let mut after = Seq::ZERO;
            loop {
                match read::page(stream.clone(), after).await {
                    Ok(page) if page.records.is_empty() => break,
                    Ok(page) => after = after.plus(page.records.len()),
                    Err(StoreError::Damaged(Damage { problem, .. })) => {
                        let advice =
                            format!("{}: {problem}; restore it from a backup", stream.name);
                        return Err(stream.database.refusal(advice));
                    }
                    Err(error) => return Err(error),
                }
            }
            shelf.discard().await.map(|()| Vec::new())
        })
    }

    /// Claims the journal, which stays this handle's, and discards the snapshot.
    fn rewrite(&self, edit: Box<Edit>) -> Pending<()> {
        let (claim, stream, shelf) = (self.claim(), self.stream.clone(), self.shelf.clone());
        Box::pin(async move {
            let epoch = claim.await?.epoch;
            shelf.discard().await?;
            rewrite::rewrite(stream, epoch, edit).await
        })
    }

    fn wait_for_more(&self, after: Seq) -> Pending<()> {
        news::wait_for_more(self.stream.clone(), after).boxed()
    }

    fn lease(&self) -> Option<Lease> {
        self.host.is_some().then(|| Lease::new(self.tenure.subscribe()))
    }

    fn pause(&self, _epoch: Epoch) -> Pending<()> {
        self.shelf.close_files();
        Box::pin(async { Ok(()) })
    }

    fn resign(&self) -> Pending<()> {
        self.enqueue(|reply| Request::Resign(None, reply))
    }

    fn shelf(&self) -> Option<Arc<dyn Shelf>> {
        Some(self.shelf.clone())
    }
}

impl fmt::Debug for PostgresJournal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PostgresJournal").field(&self.stream.location()).finish()
    }
}
