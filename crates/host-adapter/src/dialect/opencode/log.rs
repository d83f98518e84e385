use std::mem;

use flowledger_ledger::{
    ids::SessionId,
    signal::{Observation, Signal},
    time::Timestamp,
};
use serde::{Deserialize, Serialize};

use super::{
    call::{Part, State, Times},
    envelope,
    message::{Message, Unmarked},
    session::{Call, Session, SessionInfo},
};
use crate::dialect::{
    Findings, Malformed,
    json::{self, List, Nested, Number, Text},
    recent::Recent,
};

/// Reads the event streams of versions 1 and 2, the output of `opencode run --format json`, and
/// exports.
///
/// It reads live events as well, from a plugin or from `/event`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct EventLog {
    /// The time of the last record that had one, since most parts have none.
    latest: Option<Timestamp>,
    sessions: Recent<SessionId, Session>,
    /// The sessions that have had events since the last [`Self::summarize`].
    changed: Recent<SessionId, ()>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Record<'a> {
    r#type: Text<'a>,
    /// The server's global stream wraps each event.
    payload: Nested<'a, Record<'a>>,
    /// The body of an event of version 1.
    properties: Nested<'a, Record<'a>>,
    /// The body of an event of version 2.
    data: Nested<'a, EventData<'a>>,
    location: Nested<'a, Info<'a>>,
    #[serde(rename = "sessionID")]
    session_id: Text<'a>,
    timestamp: Number<'a>,
    time: Number<'a>,
    created: Number<'a>,
    part: Nested<'a, Part<'a>>,
    info: Nested<'a, Info<'a>>,
    messages: List<'a, Message<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct EventData<'a> {
    #[serde(rename = "sessionID")]
    session_id: Text<'a>,
    #[serde(rename = "assistantMessageID")]
    message_id: Text<'a>,
    #[serde(rename = "inboxID")]
    inbox_id: Text<'a>,
    id: Text<'a>,
    item: Nested<'a, InboxItem<'a>>,
    source: Text<'a>,
    reason: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct InboxItem<'a> {
    r#type: Text<'a>,
    payload: Nested<'a, Message<'a>>,
}

/// Of a session, or of a message.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Info<'a> {
    id: Text<'a>,
    #[serde(rename = "sessionID")]
    session_id: Text<'a>,
    #[serde(rename = "parentID")]
    parent_id: Text<'a>,
    title: Text<'a>,
    version: Text<'a>,
    directory: Text<'a>,
    location: Nested<'a, Info<'a>>,
    time: Nested<'a, Times<'a>>,
}

impl Info<'_> {
    fn to_session_info(&self) -> SessionInfo {
        SessionInfo {
            parent: self.parent_id.optional().into_option(),
            title: self.title.get().map(Into::into),
            version: self.version.get().map(Into::into),
            directory: self.directory.or(self.location.fields().directory).get().map(Into::into),
            created_at: self.time.fields().began(),
        }
    }
}

impl<'a> Record<'a> {
    /// `None` for the lines of a server-sent stream that carry no event.
    fn parse(line: &'a str) -> Result<Option<Self>, Malformed> {
        if [":", "event:", "id:", "retry:"].iter().any(|field| line.starts_with(field)) {
            return Ok(None);
        }
        let record: Self = json::record(line.trim_prefix("data:"))?;
        Ok(Some(record.payload.get().unwrap_or(record)))
    }
}

impl EventLog {
    pub(in crate::dialect) fn recognises(line: &str) -> bool {
        let record = match Record::parse(line) {
            Ok(Some(record)) => record,
            // An export that was piped is often cut short, and its owner should hear of that.
            Err(Malformed::CutShort | Malformed::Syntax { .. }) => {
                let opening: String =
                    line.chars().filter(|c| !c.is_whitespace()).take(19).collect();
                return opening == r#"{"info":{"id":"ses_"#;
            }
            _ => return false,
        };
        match record.r#type.get().as_deref() {
            None => record.messages.is_given() && record.info.fields().id.is_given(),
            Some("step_start" | "step_finish" | "text" | "reasoning" | "tool_use" | "error") => {
                record.session_id.is_given()
            }
            Some(kind) => {
                let topics = ["server.", "session.", "message."];
                (record.properties.is_given() || record.data.fields().session_id.is_given())
                    && topics.iter().any(|topic| kind.starts_with(topic))
            }
        }
    }

    /// Reads the next line, or a whole export.
    pub fn read(&mut self, record: &str, found: &mut Findings) -> Result<(), Malformed> {
        let record = json::repair(record);
        let Some(record) = Record::parse(&record)? else { return Ok(()) };
        let Some(kind) = record.r#type.get() else {
            return if record.messages.is_given() { read_export(&record, found) } else { Ok(()) };
        };
        let first_new = found.observations.len();
        let outcome = match kind.strip_prefix("session.").filter(|_| record.data.is_given()) {
            Some(kind) => self.read_v2_event(kind, &record, found),
            None => self.read_v1_event(&kind, &record, found),
        };
        self.set_callers(&found.observations[first_new..]);
        outcome
    }

    /// Adds the summaries of the sessions that have had events since the last call. An export's
    /// summary is added when it is read.
    pub fn summarize(&mut self, found: &mut Findings) {
        let changed = mem::take(&mut self.changed);
        let sessions = changed.iter().filter_map(|(id, ())| self.sessions.get(id));
        found.summaries.extend(sessions.map(|session| session.log.build()));
    }

    /// Applies `update` to the session `id`, which has a record at `at`.
    fn update_session<T>(
        &mut self,
        id: SessionId,
        at: Option<Timestamp>,
        update: impl FnOnce(&mut Session) -> T,
    ) -> T {
        self.latest = self.latest.max(at);
        let mut session = self.sessions.remove(&id).unwrap_or_else(|| Session::new(id.clone()));
        session.log.note_time(at.or(self.latest));
        let outcome = update(&mut session);
        self.changed.insert(id.clone(), ());
        self.sessions.insert(id, session);
        outcome
    }

    /// A resumed child may have been created before the stream began, so that only the call's
    /// metadata shows that it is a subagent.
    fn set_callers(&mut self, observations: &[Observation]) {
        for observation in observations {
            let Signal::ChildAnnounced(announcement) = &observation.signal else { continue };
            let child = &announcement.child_id;
            let mut session =
                self.sessions.remove(child).unwrap_or_else(|| Session::new(child.clone()));
            session.log.set_caller(observation.session.clone());
            self.sessions.insert(child.clone(), session);
        }
    }

    fn read_v1_event(
        &mut self,
        kind: &str,
        record: &Record<'_>,
        found: &mut Findings,
    ) -> Result<(), Malformed> {
        let event = record.properties.fields();
        let at = record.timestamp.or(event.time).instant();
        self.latest = self.latest.max(at);
        let info = event.info.fields();
        let part = event.part.or(record.part).fields();
        let id = part.session_id.or(info.session_id).or(event.session_id).or(record.session_id);
        match kind {
            "session.created" | "session.updated" => {
                let session_info = info.to_session_info();
                self.update_session(info.id.id("id")?, session_info.created_at, |session| {
                    session.update_info(session_info, found);
                });
            }
            "message.updated" => {
                let times = info.time.fields();
                self.latest = self.latest.max(times.began());
                let Some(id) = id.optional().into_option() else { return Ok(()) };
                let message = event.info.cast::<Option<Message<'_>>>().fields();
                self.update_session(id, times.began(), |session| {
                    session.read_message(&message, "", found)
                })?;
                self.latest = self.latest.max(times.ended());
            }
            "message.part.updated" | "tool_use" | "text" => {
                if part.is_dispatch() {
                    self.update_session(id.id("sessionID")?, at, |session| {
                        session.read_call(&part, part.message_id, found)
                    })?;
                } else if let Some(ending) = envelope::in_part(&part) {
                    self.update_session(id.id("sessionID")?, at, |session| {
                        session.emit_signal(ending, at, found);
                    });
                } else if let Some(id) = id.optional().into_option() {
                    self.update_session(id, at, |_| ());
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// `kind` is the event's type without the prefix `session.`.
    fn read_v2_event(
        &mut self,
        kind: &str,
        record: &Record<'_>,
        found: &mut Findings,
    ) -> Result<(), Malformed> {
        let data = record.data.fields();
        let at = record.created.instant();
        let Some(id) = data.session_id.optional().into_option() else {
            let is_required = kind.starts_with("tool.") || kind == "inbox.enqueued";
            return if is_required { Err(Malformed::Missing("sessionID")) } else { Ok(()) };
        };
        self.update_session(id, at, |session| {
            session.update_info(record.location.fields().to_session_info(), found);
            match kind.strip_prefix("tool.") {
                Some(kind) => read_tool_event(session, kind, record, &data, found)?,
                None => read_session_event(session, kind, record, &data, found),
            }
            Ok(())
        })
    }
}

/// Reads an event of version 2 that is not about a tool.
fn read_session_event(
    session: &mut Session,
    kind: &str,
    record: &Record<'_>,
    data: &EventData<'_>,
    found: &mut Findings,
) {
    let at = record.created.instant();
    let parse_info = || record.data.cast::<Option<Info<'_>>>().fields().to_session_info();
    let parse_message = || record.data.cast::<Option<Message<'_>>>().fields();
    match kind {
        "created" | "renamed" => session.update_info(parse_info(), found),
        "inbox.enqueued" => {
            let item = data.item.fields();
            let mut message = item.payload.fields();
            message.id = data.inbox_id;
            message.r#type = item.r#type;
            for ending in message.envelopes(Unmarked::Never, &format!("{at:?}")).injected {
                session.emit_signal(ending, at, found);
            }
        }
        "step.started" | "step.ended" | "step.failed" => {
            if kind == "step.started" {
                session.lose_earlier_calls(data.message_id, at, found);
            }
            session.read_reply(&data.message_id.or_empty(), &parse_message(), at);
        }
        "usage.recorded" if data.source.is("compaction") => {
            session.add_request(&format!("compaction {at:?}"), &parse_message(), at);
        }
        "execution.started" => session.log.start_turn(at),
        // The host resumes such a turn when it starts again.
        "execution.interrupted" if data.reason.is("shutdown") => {
            session.log.set_ending(None, None, at);
        }
        "execution.succeeded" | "execution.failed" | "execution.interrupted" => {
            session.end_turn(kind.trim_prefix("execution."), &parse_message(), at, found);
        }
        _ => {}
    }
}

/// Reads a `session.tool.*` event. Only the first event of a call names its tool.
fn read_tool_event(
    session: &mut Session,
    kind: &str,
    record: &Record<'_>,
    data: &EventData<'_>,
    found: &mut Findings,
) -> Result<(), Malformed> {
    let at = record.created.instant();
    if kind == "input.started" {
        let part = record.data.cast::<Option<Part<'_>>>().fields();
        if part.is_dispatch() {
            session.start_call(&Call::new(&part, data.message_id, at)?, &State::default(), found);
        }
        return Ok(());
    }
    let Some(call) = session.find_call(data.id, data.message_id) else { return Ok(()) };
    let state = record.data.cast::<Option<State<'_>>>().fields();
    match kind {
        "called" => session.start_call(&call, &state, found),
        "progress" => session.announce_child(&call, &state, at, found),
        "success" => session.end_call(call, Some("completed"), &state, at, found),
        "failed" => session.end_call(call, Some("error"), &state, at, found),
        _ => {}
    }
    Ok(())
}

/// A bad message is reported once the others are read.
fn read_export(export: &Record<'_>, found: &mut Findings) -> Result<(), Malformed> {
    let info = export.info.fields();
    let mut session = Session::new(info.id.id("id")?);
    session.update_info(info.to_session_info(), found);
    let mut outcome = Ok(());
    for (index, message) in export.messages.objects().map(Message::flattened).enumerate() {
        outcome = outcome.and(session.read_message(&message, &index.to_string(), found));
    }
    found.summaries.push(session.log.build());
    outcome
}
