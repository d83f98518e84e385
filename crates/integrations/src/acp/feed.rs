//! Reads a session's updates as evidence for the gate and as signals for the ledger.
//!
//! `session/load` sends the whole history again, between the live updates. So a call that is over
//! is remembered, and nothing more is made of it.

use std::collections::{HashMap, HashSet};

use agent_client_protocol::v1::schema::{
    ContentBlock, ContentChunk, Role, SessionUpdate, ToolCallStatus, ToolCallUpdate,
};
use flowledger::{
    CallId, EndStatus, NoticeId, SessionId, Signal,
    acceptance::{Entry, Redactor},
    signal::AnswerKind,
};

use super::{
    OPEN_CALLS_MAX,
    call::{Call, text_of},
    subagent::{self, Key},
    transcript::Transcript,
};

const CALL_IDS_MAX: usize = 1 << 20;

pub(super) struct Feed {
    pub(super) session: SessionId,
    pub(super) transcript: Transcript,
    /// Whether we have told the agent to stop.
    pub(super) is_stopping: bool,
    redactor: Redactor,
    open: HashMap<Key, Call>,
    /// How many calls have had each id.
    uses: HashMap<String, u32>,
    /// The children that run in the background.
    children: HashSet<SessionId>,
    notices: HashSet<Option<NoticeId>>,
    replay: Option<Replay>,
}

struct Replay {
    /// Whether the history is news to us, as it is to a new process.
    is_first: bool,
    uses: HashMap<String, u32>,
}

impl Feed {
    pub(super) fn new(session: SessionId, redactor: Redactor) -> Self {
        Self {
            session,
            transcript: Transcript::default(),
            is_stopping: false,
            redactor,
            open: HashMap::new(),
            uses: HashMap::new(),
            children: HashSet::new(),
            notices: HashSet::new(),
            replay: None,
        }
    }

    pub(super) fn begin_replay(&mut self, is_first: bool) {
        self.replay = Some(Replay { is_first, uses: HashMap::new() });
    }

    /// What a first replay leaves unfinished has died with an earlier process.
    pub(super) fn end_replay(&mut self) {
        if self.replay.take().is_some_and(|replay| replay.is_first) {
            self.open.clear();
            self.children.clear();
        }
    }

    pub(super) fn is_replaying(&self) -> bool {
        self.replay.is_some()
    }

    pub(super) fn has_children(&self) -> bool {
        !self.children.is_empty()
    }

    pub(super) fn has_open_calls(&self) -> bool {
        !self.open.is_empty()
    }

    /// Whether a call of `tool` has begun, and all else but subagents has ended.
    pub(super) fn has_reached(&self, tool: &str) -> bool {
        self.open.values().any(|call| call.may_be(tool))
            && self.open.values().all(|call| call.may_be(tool) || call.is_dispatch())
    }

    /// How many subagents hold a slot.
    pub(super) fn load(&self) -> usize {
        let admitted = |call: &&Call| call.is_permitted == Some(true) && call.is_dispatch();
        self.children.len() + self.open.values().filter(admitted).count()
    }

    pub(super) fn open_call(&mut self, id: &str) -> Option<&mut Call> {
        let repeat = self.uses.get(id)? - 1;
        self.open.get_mut(&Key { id: id.to_owned(), repeat })
    }

    /// An error means that the agent has passed a limit.
    pub(super) fn take(&mut self, update: SessionUpdate) -> Result<Vec<Signal>, String> {
        match update {
            SessionUpdate::ToolCall(call) => return self.call(call.into(), true),
            SessionUpdate::ToolCallUpdate(update) => return self.call(update, false),
            SessionUpdate::UserMessageChunk(chunk) => return Ok(self.user_message(chunk)),
            SessionUpdate::AgentMessageChunk(chunk) | SessionUpdate::AgentThoughtChunk(chunk)
                if self.replay.as_ref().is_none_or(|replay| replay.is_first) =>
            {
                self.transcript.stream(Entry::Agent, &text_of(chunk.content));
            }
            _ => {}
        }
        Ok(Vec::new())
    }

    /// The endings of all that ran when we ended the agent. `knows_children` says whether we had
    /// just seen its background children running.
    pub(super) fn killed(&mut self, knows_children: bool) -> Vec<Signal> {
        self.is_stopping = true;
        let mut signals = Vec::new();
        for (key, mut call) in self.open.drain().filter(|(_, call)| call.is_dispatch()) {
            call.status = ToolCallStatus::Failed;
            signals.extend(subagent::signals(
                self.session.as_str(),
                &key,
                &call,
                true,
                &self.redactor,
            ));
        }
        let children = self.children.drain().filter(|_| knows_children);
        signals.extend(children.map(|child| Signal::child_done(child, EndStatus::Killed).into()));
        signals
    }

    fn call(&mut self, update: ToolCallUpdate, is_start: bool) -> Result<Vec<Signal>, String> {
        CallId::parse(&update.tool_call_id.0)
            .map_err(|error| format!("the agent gave a tool call an unfit id: {error}"))?;
        let key = self.key(&update.tool_call_id.0, is_start);
        let uses = self.uses.entry(key.id.clone()).or_default();
        if key.repeat >= *uses {
            *uses = key.repeat + 1;
            self.open.insert(key.clone(), Call::default());
        }
        if self.open.len() > OPEN_CALLS_MAX {
            return Err(format!("the agent has over {OPEN_CALLS_MAX} tool calls open"));
        }
        if self.uses.len() > CALL_IDS_MAX {
            return Err(format!("the agent has made over {CALL_IDS_MAX} tool calls"));
        }
        let Some(call) = self.open.get_mut(&key) else { return Ok(Vec::new()) };
        call.update(update.fields);

        let mut signals = Vec::new();
        if call.is_dispatch() {
            signals = subagent::signals(
                self.session.as_str(),
                &key,
                call,
                self.is_stopping,
                &self.redactor,
            );
        }
        if call.is_over() {
            call.evidence().into_iter().for_each(|entry| self.transcript.push(entry));
            self.open.remove(&key);
        }
        match signals.last() {
            Some(Signal::CallEnded(end)) if end.result.kind == AnswerKind::Background => {
                self.children.extend(end.result.child_id.get().cloned());
            }
            Some(Signal::CallStarted(start)) => {
                let alive = Signal::progress(start.call_id.clone());
                signals.push(alive.message(start.message_id.clone()).into());
            }
            _ => {}
        }
        Ok(signals)
    }

    /// Which use of `id` an update is about.
    fn key(&mut self, id: &str, is_start: bool) -> Key {
        let known = self.uses.get(id).copied().unwrap_or(0);
        let is_open = self.open_call(id).is_some();
        let uses = match &mut self.replay {
            Some(replay) if is_start => {
                *replay.uses.entry(id.to_owned()).and_modify(|uses| *uses += 1).or_insert(1)
            }
            Some(replay) => replay.uses.get(id).copied().unwrap_or(known),
            None => known + u32::from(is_start && !is_open),
        };
        Key { id: id.to_owned(), repeat: uses.saturating_sub(1) }
    }

    fn user_message(&mut self, chunk: ContentChunk) -> Vec<Signal> {
        let ContentBlock::Text(content) = chunk.content else { return Vec::new() };
        // Only the agent's own program addresses a message to the model alone.
        let audience = content.annotations.and_then(|annotations| annotations.audience);
        if audience.as_deref() != Some(&[Role::Assistant]) {
            if self.replay.as_ref().is_some_and(|replay| replay.is_first) {
                self.transcript.stream(Entry::User, &content.text);
            }
            return Vec::new();
        }
        let message = chunk.message_id.map(|id| id.to_string());
        let mut endings = subagent::notice(self.session.as_str(), message, &content.text);
        endings.retain(|ending| match ending {
            Signal::ChildDone(done) if matches!(done.status, EndStatus::Other(_)) => true,
            // A child can be resumed, and an old notice says nothing of its new run.
            Signal::ChildDone(done) if self.notices.insert(done.notice_id.get().cloned()) => {
                self.children.remove(&done.child_id);
                true
            }
            _ => false,
        });
        endings
    }
}
