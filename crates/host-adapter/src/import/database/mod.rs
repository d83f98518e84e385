//! OpenCode's SQLite database. Each session that has changed is read whole, in one transaction.

mod connection;
mod schema;

use std::{
    borrow::Cow,
    collections::{BTreeMap, VecDeque},
    io,
    path::Path,
};

use flowledger_ledger::{ids::SessionId, time::Timestamp};
use foldhash::HashMap;
use rusqlite::{Connection, ErrorCode, Row};

pub(super) use self::connection::{build_wal_path, is_auxiliary_file, is_database};
use self::schema::{Schema, Watermarks};
use crate::dialect::{
    Findings, Malformed,
    opencode::{MessageRow, RowReader, SessionInfo},
};

/// How far a database has been read, by the name of each generation's message table.
pub(super) type DatabaseCursor = BTreeMap<String, Watermarks>;

/// The `data` of the relevant parts, by message id and sort key.
type PartsByMessage = HashMap<String, BTreeMap<String, String>>;

/// Receives what the rows say.
pub(super) trait RowSink {
    fn get_findings(&mut self) -> &mut Findings;

    /// Called after the session or message with this `rowid` has been read.
    fn count_row(&mut self, rowid: u64, outcome: Result<(), Malformed>);
}

pub(super) struct Database {
    connection: Connection,
    /// The rowids of the sessions that are yet to be read.
    pending: VecDeque<(Schema, i64)>,
    /// Taken before the first session is read, so the next import covers concurrent writes.
    cursor: DatabaseCursor,
    /// The first damage found. The sessions that it does not affect are still read.
    corruption: Option<rusqlite::Error>,
}

impl Database {
    /// Finds the sessions that have changed since `previous`. `None` if the database at `path`,
    /// which begins with `header`, is another program's.
    pub(super) fn open(
        path: &Path,
        header: &[u8],
        previous: &DatabaseCursor,
    ) -> io::Result<Option<Self>> {
        let connection = connection::open_read_only(path, header);
        connection
            .and_then(|connection| Self::plan_reading(connection, previous))
            .map_err(io::Error::other)
    }

    fn plan_reading(
        connection: Connection,
        previous: &DatabaseCursor,
    ) -> rusqlite::Result<Option<Self>> {
        let mut pending = VecDeque::new();
        let mut cursor = DatabaseCursor::new();
        let snapshot = connection.unchecked_transaction()?;
        for schema in Schema::detect_all(&snapshot)? {
            cursor.insert(schema.messages.to_owned(), schema.query_watermarks(&snapshot)?);
            let rowids = schema.list_changed_sessions(&snapshot, previous.get(schema.messages))?;
            pending.extend(rowids.into_iter().map(|rowid| (schema, rowid)));
        }
        drop(snapshot);
        Ok((!cursor.is_empty()).then_some(Self { connection, pending, cursor, corruption: None }))
    }

    /// Reads the next session that has changed. Returns `false` if there is none.
    pub(super) fn read_next_session(&mut self, sink: &mut impl RowSink) -> io::Result<bool> {
        let Some((schema, rowid)) = self.pending.pop_front() else { return Ok(false) };
        match self.read_session(schema, rowid, sink) {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) => {
                self.corruption.get_or_insert(error);
            }
            outcome => outcome.map_err(io::Error::other)?,
        }
        Ok(true)
    }

    /// The cursor for the next import. Fails if a session could not be read.
    pub(super) fn finish(self) -> io::Result<DatabaseCursor> {
        self.corruption.map_or(Ok(self.cursor), |error| Err(io::Error::other(error)))
    }

    fn read_session(
        &mut self,
        schema: Schema,
        rowid: i64,
        sink: &mut impl RowSink,
    ) -> rusqlite::Result<()> {
        let snapshot = self.connection.unchecked_transaction()?;
        let mut session_query = snapshot.prepare_cached(&schema.build_session_query())?;
        let mut sessions = session_query.query([rowid])?;
        // The host may have deleted the session since it was listed.
        let Some(session_row) = sessions.next()? else { return Ok(()) };
        let id: SessionId = match get_text(session_row, 0).unwrap_or_default().parse() {
            Ok(id) => id,
            Err(error) => {
                sink.count_row(rowid.unsigned_abs(), Err(Malformed::Id(error)));
                return Ok(());
            }
        };
        let info = parse_session_info(session_row);
        let mut reader = RowReader::new(id.clone(), info, sink.get_findings());
        sink.count_row(rowid.unsigned_abs(), Ok(()));

        let mut parts_by_message = query_parts(&snapshot, schema, &id)?;
        let mut message_query = snapshot.prepare_cached(&schema.build_message_query())?;
        let mut messages = message_query.query([id.as_str()])?;
        while let Some(row) = messages.next()? {
            let message_id = get_text(row, 1).unwrap_or_default();
            let parts = parts_by_message.remove(&*message_id).unwrap_or_default();
            let kind = get_text(row, 2);
            let message = MessageRow {
                id: &message_id,
                kind: kind.as_deref(),
                data: &get_text(row, 3).unwrap_or_default(),
                parts: &Vec::from_iter(parts.into_values()),
            };
            let outcome = reader.read_message(&message, sink.get_findings());
            sink.count_row(row.get::<_, i64>(0)?.unsigned_abs(), outcome);
        }
        if let Some(last_record_at) = reader.finish(sink.get_findings())
            && let Some(watermarks) = self.cursor.get_mut(schema.messages)
        {
            watermarks.insert_unfinished(id, last_record_at);
        }
        Ok(())
    }
}

/// The column at `index`, if it holds text or a blob.
fn get_text<'a>(row: &'a Row<'_>, index: usize) -> Option<Cow<'a, str>> {
    let bytes = row.get_ref(index).ok()?.as_bytes().ok()?;
    Some(str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed))
}

fn parse_session_info(row: &Row<'_>) -> SessionInfo {
    let created_ms = row.get(5).ok().or_else(|| get_text(row, 5)?.parse().ok());
    SessionInfo {
        parent: get_text(row, 1).and_then(|parent| parent.parse().ok()),
        title: get_text(row, 2).map(Into::into),
        version: get_text(row, 3).map(Into::into),
        directory: get_text(row, 4).map(Into::into),
        created_at: created_ms.map(Timestamp::from_millis),
    }
}

fn query_parts(
    connection: &Connection,
    schema: Schema,
    session: &SessionId,
) -> rusqlite::Result<PartsByMessage> {
    let mut parts = PartsByMessage::default();
    let Some(sql) = schema.build_part_query() else { return Ok(parts) };
    let mut query = connection.prepare_cached(&sql)?;
    let mut rows = query.query([session.as_str()])?;
    while let Some(row) = rows.next()? {
        if let Some(data) = get_text(row, 2).filter(|data| RowReader::is_relevant_part(data)) {
            let [message_id, sort_key] =
                [0, 1].map(|index| get_text(row, index).unwrap_or_default());
            parts.entry(message_id.into()).or_default().insert(sort_key.into(), data.into());
        }
    }
    Ok(parts)
}
