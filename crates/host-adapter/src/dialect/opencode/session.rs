//! The state of one session, which exports, database rows and events all update.

use flowledger_ledger::{
    event::Ending,
    ids::{CallId, MessageId, SessionId},
    signal::{Answer, AnswerKind, CallEnded, ChildAnnounced, Signal},
    text::clean_text,
    time::Timestamp,
};
use serde::{Deserialize, Serialize};

use super::{
    HOST,
    call::{self, Part, State},
    failure::Failure,
    message::{Message, Unmarked},
};
use crate::dialect::{
    Findings, Malformed, UNRECOGNISED, UnknownShape, VERSION_CHARS_MAX, Voice, cwd_hint,
    json::Text, millis_between, recent::Recent, summary::SummaryBuilder, unknown_answer,
};

/// The host's title for a session that it has not named yet, followed by a time.
const PLACEHOLDER_TITLE_PREFIX: &str = "New session - ";

/// What one record says of a session. Absent fields keep their earlier values.
#[derive(Default)]
pub(crate) struct SessionInfo {
    pub(crate) parent: Option<SessionId>,
    pub(crate) title: Option<String>,
    pub(crate) version: Option<String>,
    pub(crate) directory: Option<String>,
    pub(crate) created_at: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Session {
    pub(super) log: SummaryBuilder,
    /// A fork's copies of its original's records keep their earlier times.
    created_at: Option<Timestamp>,
    directory: Option<String>,
    version: Option<String>,
    /// The model of the latest request. Only the event that starts a step names it.
    model: Option<String>,
    /// By [`build_call_key`].
    unanswered: Recent<String, Call>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Call {
    id: CallId,
    message: Option<MessageId>,
    started_at: Option<Timestamp>,
    detaches_by_default: bool,
    /// Whether the session went on without the answer.
    is_lost: bool,
}

impl Call {
    pub(super) fn new(
        part: &Part<'_>,
        message: Text<'_>,
        started_at: Option<Timestamp>,
    ) -> Result<Self, Malformed> {
        Ok(Self {
            id: part.call().id("callID")?,
            message: message.optional().into_option(),
            started_at,
            detaches_by_default: part.detaches_by_default(),
            is_lost: false,
        })
    }
}

/// Call ids restart in every message with some providers.
fn build_call_key(id: &CallId, message: Option<&MessageId>) -> String {
    format!("{} {id}", message.map_or("", MessageId::as_str))
}

impl Session {
    pub(super) fn new(id: SessionId) -> Self {
        Self {
            log: SummaryBuilder::new(id, None),
            created_at: None,
            directory: None,
            version: None,
            model: None,
            unanswered: Recent::default(),
        }
    }

    pub(super) fn update_info(&mut self, info: SessionInfo, found: &mut Findings) {
        self.created_at = self.created_at.or(info.created_at);
        self.log.note_time(info.created_at);
        self.directory = info.directory.filter(|path| !path.is_empty()).or(self.directory.take());
        let version = info.version.map(|text| clean_text(&text, VERSION_CHARS_MAX).into());
        self.version = version.or(self.version.take());
        let is_new_caller =
            |parent: &SessionId| parent != self.log.session() && Some(parent) != self.log.caller();
        if let Some(parent) = info.parent.filter(is_new_caller) {
            self.log.set_caller(parent.clone());
            let voice = Voice::new(HOST, parent, &mut found.observations);
            let at = self.created_at.or(self.log.last_record_at());
            voice.at(at).say(ChildAnnounced::new(self.log.session().clone()));
        }
        if let Some(title) = info.title.filter(|title| !title.starts_with(PLACEHOLDER_TITLE_PREFIX))
        {
            self.log.set_title(&title);
        }
    }

    /// Records `signal` at `at`, or else at the time of the session's latest record.
    pub(super) fn emit_signal(
        &mut self,
        signal: impl Into<Signal>,
        at: Option<Timestamp>,
        found: &mut Findings,
    ) {
        self.log.note_time(at);
        let first_new = found.observations.len();
        let voice = Voice::new(HOST, self.log.session().clone(), &mut found.observations);
        voice.at(at.or(self.log.last_record_at())).say(signal);
        found.note_unknown_shapes(first_new, || self.version.clone());
    }

    fn is_fork_copy(&self, at: Option<Timestamp>) -> bool {
        at.is_some() && at < self.created_at
    }

    /// Reads a flattened message and its parts. `stand_in` identifies a message that has no id. A
    /// bad part is reported once the others are read.
    pub(super) fn read_message(
        &mut self,
        message: &Message<'_>,
        stand_in: &str,
        found: &mut Findings,
    ) -> Result<(), Malformed> {
        let times = message.time.fields();
        let created_at = times.began();
        if self.is_fork_copy(created_at) {
            return Ok(());
        }
        self.log.note_time(created_at);
        let id = message.id().or_empty();
        match message.get_kind().as_deref() {
            Some("user") if self.log.insert_record_id(&id) => self.log.start_turn(created_at),
            Some("assistant") => {
                self.lose_earlier_calls(message.id(), created_at, found);
                self.read_reply(&id, message, times.ended().or(created_at));
            }
            Some("compaction") => drop(self.add_request(&id, message, created_at)),
            Some("idle") => self.end_turn(&message.outcome.or_empty(), message, created_at, found),
            _ => {}
        }
        for ending in message.envelopes(Unmarked::Never, stand_in).injected {
            self.emit_signal(ending, created_at, found);
        }
        let mut outcome = Ok(());
        for part in message.list_dispatch_parts() {
            outcome = outcome.and(self.read_call(&part, part.message_id.or(message.id()), found));
        }
        self.log.note_time(times.ended());
        outcome
    }

    /// Returns `false` for a copy of an earlier request, and if the session is no subagent.
    pub(super) fn add_request(
        &mut self,
        id: &str,
        message: &Message<'_>,
        at: Option<Timestamp>,
    ) -> bool {
        self.model = message.get_model().map(Into::into).or(self.model.take());
        self.log.add_request(id, message.read_usage(self.model.as_deref()), at)
    }

    /// Reads the assistant message `id`, in the state that it had at `at`.
    pub(super) fn read_reply(&mut self, id: &str, reply: &Message<'_>, at: Option<Timestamp>) {
        if !self.add_request(id, reply, at) {
            return;
        }
        if reply.summary.is_set() || reply.retry.is_given() {
            self.log.set_ending(None, None, at);
        } else if reply.error.is_given() {
            let (ending, reason) = Failure::parse(reply.error).to_ending();
            self.log.set_ending(Some(ending), reason, at);
        } else {
            self.log.set_ending(reply.finish.is("stop").then_some(Ending::Ok), None, at);
        }
    }

    /// Ends the turn with `outcome`, which version 2 states when a session becomes idle.
    pub(super) fn end_turn(
        &mut self,
        outcome: &str,
        record: &Message<'_>,
        at: Option<Timestamp>,
        found: &mut Findings,
    ) {
        let (ending, reason) = match outcome {
            "succeeded" => (Some(Ending::Ok), None),
            "interrupted" => (Some(Ending::Cancelled), None),
            "failed" => (Some(Ending::Error), Failure::parse(record.error).to_ending().1),
            _ => (None, None),
        };
        if ending.is_none()
            && self.log.caller().is_some()
            && let AnswerKind::Other(status) = AnswerKind::other(outcome)
        {
            let version = self.version.as_deref().map(Into::into);
            found.unknown_shapes.push(UnknownShape { host: HOST, version, status });
        }
        self.log.set_ending(ending, reason, at);
    }

    /// The host answers every call before its next request, so the calls that are unanswered when
    /// the assistant message `reply_id` begins were cut off by a crash.
    pub(super) fn lose_earlier_calls(
        &mut self,
        reply_id: Text<'_>,
        created_at: Option<Timestamp>,
        found: &mut Findings,
    ) {
        let Some(reply_id) = reply_id.optional::<MessageId>().into_option() else { return };
        let mut endings = Vec::new();
        for call in self.unanswered.values_mut().filter(|call| !call.is_lost) {
            call.is_lost = call.message.as_ref().is_some_and(|message| *message != reply_id)
                && (created_at.is_none() || created_at >= call.started_at);
            if call.is_lost {
                let end = CallEnded::new(call.id.clone(), Answer::new(AnswerKind::Unknown));
                endings.push(end.message(call.message.clone()));
            }
        }
        for end in endings {
            self.emit_signal(end, created_at, found);
        }
    }

    /// A part is sent whole on every change, and its first forms have no input. So each one starts
    /// the call again, which fills in what was blank.
    pub(super) fn read_call(
        &mut self,
        part: &Part<'_>,
        message: Text<'_>,
        found: &mut Findings,
    ) -> Result<(), Malformed> {
        let state = part.state.fields();
        let times = state.time.or(part.time).fields();
        if self.is_fork_copy(times.began()) {
            return Ok(());
        }
        let call = Call::new(part, message, times.began())?;
        self.start_call(&call, &state, found);
        self.announce_child(&call, &state, call.started_at, found);
        if state.is_answered() || part.state.is_given() && !state.status.is_given() {
            self.end_call(call, state.status.get().as_deref(), &state, times.ended(), found);
        }
        Ok(())
    }

    pub(super) fn find_call(&self, id: Text<'_>, message: Text<'_>) -> Option<Call> {
        let key = build_call_key(id.optional().get()?, message.optional().get());
        self.unanswered.get(&key).cloned()
    }

    pub(super) fn start_call(&mut self, call: &Call, state: &State<'_>, found: &mut Findings) {
        let mut start = state.start(call.id.clone(), call.message.clone().into());
        start.hint = cwd_hint(self.directory.as_deref());
        self.emit_signal(start, call.started_at, found);
        let started_at = call.started_at.or(self.log.last_record_at());
        let key = build_call_key(&call.id, call.message.as_ref());
        self.unanswered.insert(key, Call { started_at, ..call.clone() });
    }

    /// Links `call` to the child that its metadata names.
    pub(super) fn announce_child(
        &mut self,
        call: &Call,
        state: &State<'_>,
        at: Option<Timestamp>,
        found: &mut Findings,
    ) {
        if let Some(child) = state.child().filter(|child| child != self.log.session()) {
            let announcement = ChildAnnounced::new(child).call(call.id.clone());
            self.emit_signal(announcement.message(call.message.clone()), at, found);
        }
    }

    pub(super) fn end_call(
        &mut self,
        call: Call,
        status: Option<&str>,
        state: &State<'_>,
        ended_at: Option<Timestamp>,
        found: &mut Findings,
    ) {
        self.unanswered.remove(&build_call_key(&call.id, call.message.as_ref()));
        let mut answer = match status {
            Some(_) => state.read_answer(status, call.detaches_by_default),
            None => unknown_answer(UNRECOGNISED),
        };
        if !call::leaves_child_running(&answer) {
            answer.usage.duration_ms = millis_between(call.started_at, ended_at);
        }
        let end = CallEnded::new(call.id, call::usable(answer, self.log.session()));
        self.emit_signal(end.message(call.message), ended_at.or(call.started_at), found);
    }

    /// Whether a call still waits for its answer.
    #[cfg(feature = "import")]
    pub(super) fn has_pending_calls(&self) -> bool {
        self.unanswered.iter().any(|(_, call)| !call.is_lost)
    }
}
