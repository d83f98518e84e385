//! The tables of each schema generation, and the queries that find which sessions have changed.

use std::collections::BTreeSet;

use flowledger_ledger::{ids::SessionId, time::Timestamp};
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};

/// A session that has been unfinished for this long is read again only when it gains a row.
const UNFINISHED_AGE_MAX_MS: i64 = 24 * 60 * 60 * 1000;
const SESSION_COLUMNS: &str = "id, parent_id, title, version, directory, time_created";
/// Excludes the sessions that version 2 has migrated and not continued. Their copies lack the token
/// totals, which show whether `output` includes `reasoning`.
const NOT_A_MIGRATED_COPY: &str = "NOT EXISTS (SELECT 1 FROM session original \
    WHERE original.id = session_v2.id AND original.time_updated >= \
    (SELECT max(time_created) FROM session_message WHERE session_id = original.id))";

/// The tables of one generation. A database that the host has migrated has both.
#[derive(Clone, Copy)]
pub(super) struct Schema {
    sessions: &'static str,
    pub(super) messages: &'static str,
    message_kind: &'static str,
    message_order: &'static str,
    parts: Option<&'static str>,
    part_order: &'static str,
    /// The SQL condition that a session must meet to be read.
    session_filter: &'static str,
}

const V1: Schema = Schema {
    sessions: "session",
    messages: "message",
    message_kind: "NULL",
    message_order: "time_created, id",
    parts: Some("part"),
    part_order: "id",
    session_filter: "TRUE",
};
const V2: Schema = Schema {
    sessions: "session_v2",
    messages: "session_message",
    message_kind: "type",
    message_order: "seq",
    parts: Some("session_part"),
    part_order: "ordinal",
    session_filter: "TRUE",
};

/// How far the tables of one generation have been read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::import) struct Watermarks {
    /// The latest `time_updated` of a session.
    updated_ms: i64,
    /// The last message's rowid and id. Rowids are reused after a deletion or a replacement of the
    /// file, which the id reveals.
    last_message: Option<(i64, String)>,
    last_part_rowid: i64,
    /// Sessions whose rows may be updated with no effect on the other fields.
    unfinished: BTreeSet<SessionId>,
}

impl Watermarks {
    pub(super) fn insert_unfinished(&mut self, session: SessionId, last_record_at: Timestamp) {
        if self.updated_ms.saturating_sub(last_record_at.as_millis()) <= UNFINISHED_AGE_MAX_MS {
            self.unfinished.insert(session);
        }
    }
}

fn has_columns(connection: &Connection, table: &str, columns: &str) -> rusqlite::Result<bool> {
    let mut query = connection.prepare_cached(
        "SELECT c.name FROM sqlite_master t, pragma_table_info(t.name) c \
         WHERE t.type = 'table' AND t.name = ?1",
    )?;
    let names: Vec<String> =
        query.query_map([table], |row| row.get(0))?.collect::<Result<_, _>>()?;
    Ok(columns.split(", ").all(|column| names.iter().any(|name| name == column)))
}

impl Schema {
    /// The generations that the database has. There are none if it is another program's.
    pub(super) fn detect_all(connection: &Connection) -> rusqlite::Result<Vec<Self>> {
        let mut schemas = Vec::new();
        for mut schema in [V1, V2] {
            if has_columns(connection, schema.sessions, "id, parent_id, directory, time_updated")?
                && has_columns(connection, schema.messages, "id, session_id, data")?
            {
                if let Some(parts) = schema.parts
                    && !has_columns(connection, parts, "message_id, session_id, data")?
                {
                    schema.parts = None;
                }
                if !schemas.is_empty() {
                    schema.session_filter = NOT_A_MIGRATED_COPY;
                }
                schemas.push(schema);
            }
        }
        Ok(schemas)
    }

    /// The watermarks at the present end of the tables.
    pub(super) fn query_watermarks(self, connection: &Connection) -> rusqlite::Result<Watermarks> {
        let query_maximum = |expression: &str, table: &str| {
            let sql = format!("SELECT coalesce(max({expression}), 0) FROM {table}");
            connection.query_row(&sql, [], |row| row.get(0))
        };
        let sql = format!(
            "SELECT rowid, coalesce(CAST(id AS TEXT), '') FROM {} ORDER BY rowid DESC LIMIT 1",
            self.messages
        );
        let last_message = connection.query_row(&sql, [], |row| Ok((row.get(0)?, row.get(1)?)));
        Ok(Watermarks {
            updated_ms: query_maximum("CAST(time_updated AS INTEGER)", self.sessions)?,
            last_message: last_message.optional()?,
            last_part_rowid: self.parts.map_or(Ok(0), |parts| query_maximum("rowid", parts))?,
            unfinished: BTreeSet::new(),
        })
    }

    /// The rowids of the sessions that have changed since `previous`, oldest first, so that callers
    /// precede their children.
    pub(super) fn list_changed_sessions(
        self,
        connection: &Connection,
        previous: Option<&Watermarks>,
    ) -> rusqlite::Result<Vec<i64>> {
        let Self { sessions, messages, session_filter, .. } = self;
        let list_sessions = |condition: &str, parameters: &[&dyn rusqlite::ToSql]| {
            let sql = format!(
                "SELECT rowid FROM {sessions} WHERE ({condition}) AND {session_filter} \
                 ORDER BY time_created"
            );
            connection.prepare(&sql)?.query_map(parameters, |row| row.get(0))?.collect()
        };
        let Some(previous @ Watermarks { last_message: Some((rowid, id)), .. }) = previous else {
            return list_sessions("TRUE", &[]);
        };
        let sql = format!("SELECT 1 FROM {messages} WHERE rowid = ?1 AND id = ?2");
        if !connection.prepare(&sql)?.exists(params![rowid, id])? {
            return list_sessions("TRUE", &[]);
        }
        let mut condition = format!(
            "CAST(time_updated AS INTEGER) >= ?1 OR id IN (SELECT value FROM json_each(?2)) \
             OR id IN (SELECT session_id FROM {messages} WHERE rowid > ?3)"
        );
        condition.extend(self.parts.map(|parts| {
            let rowid = previous.last_part_rowid;
            format!(" OR id IN (SELECT session_id FROM {parts} WHERE rowid > {rowid})")
        }));
        let unfinished = serde_json::json!(previous.unfinished).to_string();
        list_sessions(&condition, params![previous.updated_ms, unfinished, rowid])
    }

    /// Selects [`SESSION_COLUMNS`] by rowid.
    pub(super) fn build_session_query(self) -> String {
        format!("SELECT {SESSION_COLUMNS} FROM {} WHERE rowid = ?1", self.sessions)
    }

    /// Selects the rowid, id, type and data of a session's messages, in order.
    pub(super) fn build_message_query(self) -> String {
        let Self { messages, message_kind, message_order, .. } = self;
        format!(
            "SELECT rowid, id, {message_kind}, data FROM {messages} WHERE session_id = ?1 \
             ORDER BY {message_order}"
        )
    }

    /// Selects the message id, sort key and data of a session's parts. Sorting them in SQL would
    /// copy every tool's output.
    pub(super) fn build_part_query(self) -> Option<String> {
        let Self { parts, part_order, .. } = self;
        let sort_key = format!("printf('%20s', {part_order})");
        Some(format!("SELECT message_id, {sort_key}, data FROM {} WHERE session_id = ?1", parts?))
    }
}
