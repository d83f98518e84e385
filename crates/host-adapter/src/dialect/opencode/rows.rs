//! The rows of one session in the host's database. Their JSON lacks the ids that an export has.

use flowledger_ledger::{ids::SessionId, time::Timestamp};
use serde::Deserialize;
use serde_json::Value;

use super::{
    message::Message,
    session::{Session, SessionInfo},
};
use crate::dialect::{Findings, Malformed, json};

/// A row of `message` or `session_message`.
pub(crate) struct MessageRow<'a> {
    pub(crate) id: &'a str,
    /// The `type` column of version 2.
    pub(crate) kind: Option<&'a str>,
    pub(crate) data: &'a str,
    /// The `data` of its rows in `part` or `session_part`, in order.
    pub(crate) parts: &'a [String],
}

#[derive(Deserialize)]
struct AnyObject {}

/// Reads all messages of one session, oldest first.
pub(crate) struct RowReader {
    session: Session,
    is_last_message_final: bool,
}

impl RowReader {
    pub(crate) fn new(id: SessionId, info: SessionInfo, found: &mut Findings) -> Self {
        let mut session = Session::new(id);
        session.update_info(info, found);
        Self { session, is_last_message_final: true }
    }

    /// Whether the part with this `data` may be a dispatch or an envelope.
    pub(crate) fn is_relevant_part(data: &str) -> bool {
        let contains =
            |text: &str| memchr::memmem::find(data.as_bytes(), text.as_bytes()).is_some();
        contains("\"task\"")
            || contains("\"subagent\"")
            || contains("\"synthetic\"") && contains("state=")
    }

    /// A bad part is reported once the others are read.
    pub(crate) fn read_message(
        &mut self,
        row: &MessageRow<'_>,
        found: &mut Findings,
    ) -> Result<(), Malformed> {
        let mut outcome = Ok(());
        let mut parts = Vec::new();
        for part in row.parts.iter().map(|part| json::repair(part)) {
            match json::record(&part) {
                Ok(AnyObject {}) => parts.push(part),
                Err(malformed) => outcome = Err(malformed),
            }
        }
        let columns = format!(
            r#"{{"id":{},"type":{},"parts":[{}]}}"#,
            Value::from(row.id),
            Value::from(row.kind),
            parts.join(",")
        );
        let columns: Message<'_> = json::record(&columns)?;
        let data = json::repair(row.data);
        let mut message: Message<'_> = json::record(&data).unwrap_or_else(|malformed| {
            outcome = Err(malformed);
            Message::default()
        });
        message.id = columns.id;
        message.r#type = columns.r#type;
        message.parts = columns.parts;
        self.is_last_message_final =
            row.kind == Some("idle") || message.time.fields().ended().is_some();
        self.session.read_message(&message, row.id, found).and(outcome)
    }

    /// Adds the session's summary. Returns the time of its last record if the host may still
    /// update its rows.
    pub(crate) fn finish(self, found: &mut Findings) -> Option<Timestamp> {
        found.summaries.push(self.session.log.build());
        let is_unfinished = !self.is_last_message_final || self.session.has_pending_calls();
        self.session.log.last_record_at().filter(|_| is_unfinished)
    }
}
