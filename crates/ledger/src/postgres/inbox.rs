//! The table of signals that wait for the owner of a journal.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{database::Database, journal::format_stream_name};
use crate::{fleet::SharedInbox, journal::Pending};

const ROWS_MAX: i64 = 65_536;

/// A statement that is repeated after a lost reply stores a duplicate, which signals tolerate.
const POST: &str = "
    INSERT INTO flowledger.inbox (journal, message)
    SELECT $1, $2 WHERE (SELECT count(*) FROM flowledger.inbox) < $3 RETURNING id";
const READ: &str = "
    SELECT id, message FROM flowledger.inbox
    WHERE id > $1 AND ($2::text[] IS NULL OR journal = ANY ($2)) ORDER BY id LIMIT 256";
const REMOVE: &str = "DELETE FROM flowledger.inbox WHERE id = ANY ($1)";

pub(super) struct InboxTable(pub(super) Arc<Database>);

impl SharedInbox for InboxTable {
    fn post(&self, journal: &Path, message: Vec<u8>) -> Pending<()> {
        let (database, name) = (self.0.clone(), format_stream_name(journal));
        Box::pin(async move {
            database.migrate().await?;
            if database.query(POST, &[&name, &message, &ROWS_MAX]).await?.is_empty() {
                return Err(
                    database.refusal(format!("table inbox is full (limit {ROWS_MAX} rows)"))
                );
            }
            Ok(())
        })
    }

    fn read(&self, journals: Option<&[PathBuf]>, after_id: i64) -> Pending<Vec<(i64, Vec<u8>)>> {
        let database = self.0.clone();
        let names: Option<Vec<String>> =
            journals.map(|journals| journals.iter().map(|dir| format_stream_name(dir)).collect());
        Box::pin(async move {
            if !database.has_inbox_table().await? {
                return Ok(Vec::new());
            }
            let rows = database.query(READ, &[&after_id, &names]).await?;
            rows.iter().map(|row| Ok((database.get(row, 0)?, database.get(row, 1)?))).collect()
        })
    }

    fn remove(&self, ids: Vec<i64>) -> Pending<()> {
        let database = self.0.clone();
        Box::pin(async move { database.query(REMOVE, &[&ids]).await.map(drop) })
    }
}
