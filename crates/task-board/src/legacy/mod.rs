//! Reading cards that another board wrote: whole files of schema 2 to 5, and the `import` action.

mod row;

use std::collections::HashSet;

use flowledger_ledger::{
    input::{decode, items, parse_json},
    signal::Whole,
    text::clean_text,
};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use sha2::{Digest, Sha256};

use self::row::Origin;
use crate::{ENVELOPE_TEXT_UNITS_MAX, Refusal, input::check_name, machine::Batch};

/// A larger file is refused.
pub const BOARD_FILE_BYTES_MAX: usize = 64 * 1024 * 1024;

const SHOWN_ID_CHARS_MAX: usize = 80;
const SCHEMAS: std::ops::RangeInclusive<u64> = 2..=5;
/// An imported card must not carry anything that looks like a program to run.
const FORBIDDEN_KEYS: [&str; 5] = ["args", "command", "executable", "powershell", "shell"];

/// Why a file or a list of cards cannot be imported. None of it has been.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its variant means")]
pub enum ImportError {
    #[error("the file is over {} MiB", BOARD_FILE_BYTES_MAX >> 20)]
    TooLarge,
    #[error("this is no task-board file: {0}")]
    NotABoard(String),
    #[error("the file has schema {0}, and only schemas 2 to 5 can be imported")]
    Schema(u64),
    #[error("task {number}{} is invalid: {problem}", .id.as_ref().map_or_default(|id| format!(" (`{id}`)")))]
    Row { number: usize, id: Option<String>, problem: String },
}

impl From<ImportError> for Refusal {
    fn from(error: ImportError) -> Self {
        Self::Malformed(error.to_string())
    }
}

/// The cards of a `ledger-v2.json` file of dsh-task-board, checked and ready to import.
#[derive(Debug, Clone)]
pub struct BoardFile(pub(crate) Batch);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object with `schemaVersion` and `tasks`")]
struct Document<'a> {
    schema_version: Whole,
    #[serde(borrow)]
    tasks: Option<&'a RawValue>,
    #[serde(borrow)]
    scheduler: Option<&'a RawValue>,
}

impl BoardFile {
    /// Reads a file's bytes.
    pub fn parse(bytes: &[u8]) -> Result<Self, ImportError> {
        if bytes.len() > BOARD_FILE_BYTES_MAX {
            return Err(ImportError::TooLarge);
        }
        let text = decode(bytes).map_err(not_a_board)?;
        let Document { schema_version: Whole(schema), tasks, scheduler } =
            serde_json::from_str(&text).map_err(not_a_board)?;
        if !SCHEMAS.contains(&schema) {
            return Err(ImportError::Schema(schema));
        }
        let scheduler: Value =
            parse_json(scheduler.map_or("null", RawValue::get)).map_err(not_a_board)?;
        let rows = tasks.and_then(|tasks| items(tasks.get()));
        let rows = rows.ok_or_else(|| not_a_board("`tasks` is no list"))?;

        // The same cards are the same source, however the file was saved.
        let mut source = Sha256::new_with_prefix("[");
        // They are parsed one at a time, since each takes many times its bytes as a `Value`.
        let rows = rows.enumerate().map(|(place, row)| {
            let mut row: Value = parse_json(row).map_err(|error| error.to_string())?;
            row.sort_all_objects();
            source.update(if place == 0 { "" } else { "," });
            source.update(row.to_string());
            Ok(row)
        });
        let origin = Origin::File { schema, zone: scheduler["timeZone"].as_str() };
        let batch = read(rows, origin)?;
        let source_id = format!("file:{}", hex::encode(source.chain_update("]").finalize()));
        Ok(Self(Batch { source_id, ..batch }))
    }
}

fn not_a_board(cause: impl ToString) -> ImportError {
    ImportError::NotABoard(cause.to_string())
}

/// The cards of an `import` action.
pub(crate) fn read_action(source_id: &str, rows: &[Value]) -> Result<Batch, Refusal> {
    check_name("source id", source_id, ENVELOPE_TEXT_UNITS_MAX)?;
    let batch = read(rows.iter().cloned().map(Ok), Origin::Action)?;
    Ok(Batch { source_id: format!("action:{source_id}"), ..batch })
}

/// Leaves the source id to the caller.
fn read(
    rows: impl Iterator<Item = Result<Value, String>>,
    origin: Origin,
) -> Result<Batch, ImportError> {
    let mut batch = Batch { source_id: String::new(), tasks: Vec::new(), notes: Vec::new() };
    let mut ids = HashSet::new();
    for (number, row) in (1..).zip(rows) {
        let id = row.as_ref().ok().and_then(|row| row["id"].as_str());
        let id = id.map(|id| clean_text(id, SHOWN_ID_CHARS_MAX).into_owned());
        let invalid = |problem| ImportError::Row { number, id: id.clone(), problem };
        let row = row.map_err(invalid)?;
        if let Some(key) = forbidden_key(&row).filter(|_| origin == Origin::Action) {
            return Err(invalid(format!("it holds the key `{key}`")));
        }
        let (task, notes) = row::read(row, origin).map_err(invalid)?;
        if !ids.insert(task.id.clone()) {
            return Err(invalid("an earlier task has the same id".into()));
        }
        batch.notes.extend(notes.iter().map(|note| format!("task `{}`: {note}", task.id)));
        batch.tasks.push(task);
    }
    Ok(batch)
}

fn forbidden_key(value: &Value) -> Option<&'static str> {
    match value {
        Value::Array(items) => items.iter().find_map(forbidden_key),
        Value::Object(fields) => fields.iter().find_map(|(key, value)| {
            FORBIDDEN_KEYS
                .into_iter()
                .find(|it| key.eq_ignore_ascii_case(it))
                .or_else(|| forbidden_key(value))
        }),
        _ => None,
    }
}
