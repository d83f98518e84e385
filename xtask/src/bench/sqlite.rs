//! SQLite, set up as well as we know how without giving up a sync on every commit.

use std::path::Path;

use anyhow::Result;
use rusqlite::Connection;

/// Opens a database with a write-ahead log, a 256 MiB cache and rare checkpoints.
pub(super) fn open(path: &Path) -> Result<Connection> {
    let db = Connection::open(path)?;
    db.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = FULL;
         PRAGMA cache_size = -262144;
         PRAGMA temp_store = MEMORY;
         PRAGMA wal_autocheckpoint = 10000;",
    )?;
    Ok(db)
}

/// As [`open`], with the log grown beforehand so that no commit has to sync a change of size.
pub(super) fn create(path: &Path) -> Result<Connection> {
    let db = open(path)?;
    db.execute_batch(
        "CREATE TABLE filler AS SELECT zeroblob(48 << 20);
         DROP TABLE filler;
         PRAGMA wal_checkpoint(RESTART);",
    )?;
    Ok(db)
}
