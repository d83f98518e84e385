//! Opens a SQLite database that another process may be writing, without changing or creating files.

use std::{
    fmt::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{Connection, OpenFlags, config::DbConfig};

const MAGIC: &[u8] = b"SQLite format 3\0";
/// The header's byte at this offset is [`WAL_FORMAT`] if the database uses a write-ahead log.
const READ_FORMAT_OFFSET: usize = 19;
const WAL_FORMAT: u8 = 2;
const WAL_SUFFIX: &str = "-wal";
const WAL_INDEX_SUFFIX: &str = "-shm";
const JOURNAL_SUFFIX: &str = "-journal";
const BUSY_TIMEOUT: Duration = Duration::from_secs(1);
const VFS_WITHOUT_LOCKS: &str = if cfg!(windows) { "win32-none" } else { "unix-none" };

/// Whether a file that begins with `header` is a SQLite database.
pub(in crate::import) fn is_database(header: &[u8]) -> bool {
    header.starts_with(MAGIC)
}

/// Whether SQLite keeps the file at `path` for a database beside it.
pub(in crate::import) fn is_auxiliary_file(path: &Path) -> bool {
    let Some(name) = path.file_name().and_then(|name| name.to_str()) else { return false };
    let suffixes = [WAL_SUFFIX, WAL_INDEX_SUFFIX, JOURNAL_SUFFIX];
    let database_name = suffixes.iter().find_map(|suffix| name.strip_suffix(suffix));
    database_name.is_some_and(|name| path.with_file_name(name).is_file())
}

/// The path of the write-ahead log of the database at `path`.
pub(in crate::import) fn build_wal_path(path: &Path) -> PathBuf {
    append_suffix(path, WAL_SUFFIX)
}

/// SQLite names auxiliary files after the target of a symbolic link.
fn append_suffix(path: &Path, suffix: &str) -> PathBuf {
    let target = if path.is_symlink() { path.canonicalize().ok() } else { None };
    let mut path = target.unwrap_or_else(|| path.to_owned()).into_os_string();
    path.push(suffix);
    path.into()
}

/// Opens the database at `path`, whose first bytes are `header`.
///
/// Even a read-only connection creates a missing write-ahead log or its index. If either is
/// missing, no process has the database open, so it is read without them and without locks.
pub(super) fn open_read_only(path: &Path, header: &[u8]) -> rusqlite::Result<Connection> {
    let has_wal = build_wal_path(path).exists();
    let is_immutable = !has_wal && header.get(READ_FORMAT_OFFSET) == Some(&WAL_FORMAT);
    let lacks_wal_index = has_wal && !append_suffix(path, WAL_INDEX_SUFFIX).exists();
    let mut uri = build_uri(path);
    if is_immutable {
        uri.push_str("?immutable=1");
    } else if lacks_wal_index {
        uri.extend(["?vfs=", VFS_WITHOUT_LOCKS]);
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY
        | OpenFlags::SQLITE_OPEN_URI
        | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(uri, flags)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    if lacks_wal_index {
        // In this mode the index is kept in memory.
        connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    }
    Ok(connection)
}

fn build_uri(path: &Path) -> String {
    let mut uri = String::from("file:");
    for byte in path.as_os_str().as_encoded_bytes() {
        // Writing to a string cannot fail.
        let _ = write!(uri, "%{byte:02x}");
    }
    uri
}
