//! Journals in a PostgreSQL database that a fleet of hosts shares.
//!
//! ```no_run
//! use flowledger_ledger::{postgres::Postgres, storage::Storage};
//!
//! let database = Postgres::new("postgres://agents@db.internal/ledger?sslmode=verify-full")?;
//! let storage = Storage::shared(database.password("from the vault"), "state/agents");
//! # Ok::<(), flowledger_ledger::postgres::BadUrl>(())
//! ```

mod certificate;
mod database;
mod inbox;
mod journal;
mod news;
mod owner;
mod read;
mod rewrite;
mod schema;
mod scratch;
mod shelf;
#[cfg(feature = "testkit")]
mod throwaway;
mod tls;
mod unlogged;
mod url;

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

#[cfg(feature = "testkit")]
pub use self::throwaway::ThrowawayServer;
use self::{database::Database, url::Target};
pub use self::{journal::PostgresJournal, url::BadUrl};
use crate::{
    fleet::{Fleet, SharedInbox},
    ids::HostName,
    journal::{Journal, Pending},
};

const DURATION_MIN: Duration = Duration::from_millis(100);
const DURATION_MAX: Duration = Duration::from_secs(3600);
const CONNECTIONS_MAX: usize = 1024;

/// A database, and how to use it. It connects when first used, on a runtime with I/O enabled.
pub struct Postgres {
    target: Target,
    database: OnceLock<Arc<Database>>,
}

impl Postgres {
    /// Reads a `postgres://user:password@host:port/database?option=value` URL. `PGSSLMODE` and
    /// `PGSSLROOTCERT` supply `sslmode` and `sslrootcert` if the URL lacks them.
    pub fn new(url: &str) -> Result<Self, BadUrl> {
        Target::parse(url).map(Self::of)
    }

    fn of(target: Target) -> Self {
        Self { target, database: OnceLock::new() }
    }

    /// The password to use if the URL has none.
    #[must_use]
    pub fn password(mut self, password: impl AsRef<[u8]>) -> Self {
        if self.target.config.get_password().is_none() {
            self.target.config.password(password);
        }
        Self::of(self.target)
    }

    /// How long a silent owner keeps a journal, from 0.1 s to an hour. The default is 10 seconds.
    #[must_use]
    pub fn lease(self, term: Duration) -> Self {
        Self::of(Target { lease: term.clamp(DURATION_MIN, DURATION_MAX), ..self.target })
    }

    /// How long one statement is tried, from 0.1 s to an hour. The default is 5 seconds.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self::of(Target { timeout: timeout.clamp(DURATION_MIN, DURATION_MAX), ..self.target })
    }

    /// How many connections the pool may open. The default is 8. Following takes one more.
    #[must_use]
    pub fn connections(self, count: usize) -> Self {
        Self::of(Target { connections: count.clamp(1, CONNECTIONS_MAX), ..self.target })
    }

    /// A new handle on the journal in `dir`, which claims in the name of `host`.
    pub fn open(&self, dir: impl AsRef<Path>, host: &HostName) -> PostgresJournal {
        PostgresJournal::new(self.database().clone(), dir.as_ref(), Some(host.clone()))
    }

    fn database(&self) -> &Arc<Database> {
        self.database.get_or_init(|| Database::new(self.target.clone()))
    }
}

impl Fleet for Postgres {
    fn journal(&self, dir: &Path, host: &HostName) -> Arc<dyn Journal> {
        Arc::new(self.open(dir, host))
    }

    fn common_journal(&self, dir: &Path) -> Arc<dyn Journal> {
        Arc::new(PostgresJournal::new(self.database().clone(), dir, None))
    }

    fn list(&self) -> Pending<Vec<(PathBuf, Option<HostName>)>> {
        Box::pin(read::list(self.database().clone()))
    }

    fn inbox(&self) -> Option<Arc<dyn SharedInbox>> {
        Some(Arc::new(inbox::InboxTable(self.database().clone())))
    }
}

/// The URL without its password and options.
impl fmt::Display for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.target.name)
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Postgres").field(&self.target.name).finish()
    }
}
