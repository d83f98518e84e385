//! What changes when several machines share the journals: leases, standbys and a shared index.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use tokio::sync::watch;

use crate::{
    disk::Folder,
    error::{NotOwner, StoreError},
    ids::{HostName, Seq},
    journal::{Journal, Pending},
};

/// How often a standby asks for a journal.
pub const STANDBY_INTERVAL: Duration = Duration::from_millis(250);

/// Journals that several machines share. Each is named by its directory, relative to the ledger's.
pub trait Fleet: fmt::Debug + Send + Sync + 'static {
    /// A new handle on a journal that has one owner at a time. It claims in the name of `host`.
    fn journal(&self, dir: &Path, host: &HostName) -> Arc<dyn Journal>;

    /// A new handle on a journal that has no owner. Every claim succeeds and fences nobody, an
    /// append needs only the right tail, and a failed append does not fail later ones.
    fn common_journal(&self, dir: &Path) -> Arc<dyn Journal>;

    /// The journals that hold records, each with the host that owned it last.
    fn list(&self) -> Pending<Vec<(PathBuf, Option<HostName>)>>;

    /// The queue of signals for workflows that other hosts own, if the back end has one.
    fn inbox(&self) -> Option<Arc<dyn SharedInbox>> {
        None
    }
}

/// Messages that wait for the owner of a journal, on whichever machine that is.
pub trait SharedInbox: Send + Sync {
    /// Stores `message` durably for the owner of `journal`.
    fn post(&self, journal: &Path, message: Vec<u8>) -> Pending<()>;

    /// Some of the messages whose id is above `after_id`, with their ids, oldest first; none only at
    /// the end. `journals` selects their recipients, and `None` selects all.
    fn read(&self, journals: Option<&[PathBuf]>, after_id: i64) -> Pending<Vec<(i64, Vec<u8>)>>;

    /// Removes the messages with these ids.
    fn remove(&self, ids: Vec<i64>) -> Pending<()>;
}

/// Where a journal's snapshot and index are kept for every machine, with a private working copy.
pub trait Shelf: Send + Sync {
    /// The directory of the working copy.
    fn folder(&self) -> Folder;

    /// Replaces the working copy with what is on the shelf.
    fn fetch(&self) -> Pending<()>;

    /// Puts the working copy on the shelf, unless what is there is from later than `seq`.
    fn publish(&self, seq: Seq) -> Pending<()>;
}

/// An instant that has passed as soon as either of the machine's clocks says so. The monotonic one
/// stands still while the machine sleeps, and the other can be set back.
#[derive(Debug, Clone, Copy)]
pub struct Expiry(Instant, SystemTime);

impl Expiry {
    /// `term` from now.
    pub fn after(term: Duration) -> Self {
        Self(Instant::now() + term, SystemTime::now() + term)
    }

    /// How long it is until then.
    pub fn left(self) -> Duration {
        self.0.saturating_duration_since(Instant::now())
    }

    fn has_passed(self) -> bool {
        Instant::now() >= self.0 || SystemTime::now() >= self.1
    }
}

/// What a handle knows of its ownership.
#[derive(Debug, Clone, Default)]
pub enum Tenure {
    /// It has not claimed the journal, or has released it.
    #[default]
    None,
    /// Nobody else can own the journal before this. Afterwards only the store can tell.
    Until(Expiry),
    /// Another has taken over. This is final.
    Lost(NotOwner),
}

/// A view of one handle's ownership of its journal.
#[derive(Debug, Clone)]
pub struct Lease(watch::Receiver<Tenure>);

impl Lease {
    /// Follows the tenure that a back end keeps up to date.
    pub fn new(tenure: watch::Receiver<Tenure>) -> Self {
        Self(tenure)
    }

    /// Succeeds only if nobody else can own the journal at this moment. It does no I/O.
    pub fn check(&self) -> Result<(), StoreError> {
        match &*self.0.borrow() {
            Tenure::Until(expiry) if !expiry.has_passed() => Ok(()),
            Tenure::Lost(loss) => Err(StoreError::NotOwner(loss.clone())),
            _ => Err(StoreError::LeaseLapsed),
        }
    }

    /// Whether another has taken over.
    pub fn is_lost(&self) -> bool {
        matches!(*self.0.borrow(), Tenure::Lost(_))
    }

    /// As [`Self::check`], but waits while the lease is in doubt.
    pub async fn confirmed(mut self) -> Result<(), StoreError> {
        loop {
            match self.check() {
                Err(StoreError::LeaseLapsed) if self.0.changed().await.is_ok() => {}
                known => return known,
            }
        }
    }

    /// Completes when another takes over, or with `None` when the handle is gone.
    pub async fn lost(mut self) -> Option<NotOwner> {
        match &*self.0.wait_for(|tenure| matches!(tenure, Tenure::Lost(_))).await.ok()? {
            Tenure::Lost(loss) => Some(loss.clone()),
            _ => None,
        }
    }
}

/// Repeats `attempt` for as long as it fails with an error that `can_pass`.
pub async fn stand_by<T, E, F: Future<Output = Result<T, E>>>(
    can_pass: impl Fn(&E) -> bool,
    mut attempt: impl FnMut() -> F,
) -> Result<T, E> {
    loop {
        match attempt().await {
            Err(error) if can_pass(&error) => {}
            outcome => return outcome,
        }
        tokio::time::sleep(STANDBY_INTERVAL).await;
    }
}
