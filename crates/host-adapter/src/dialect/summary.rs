//! What a session's own log says of that session: its turns, their usage and how each ended.

use std::collections::BTreeSet;

use flowledger_ledger::{
    event::Ending,
    ids::{SessionId, digest},
    text::{FailureReason, Label},
    time::Timestamp,
    usage::{ModelUsage, UsageDetail},
};
use serde::{Deserialize, Serialize};

/// Further turns of a child are recorded as part of the last one.
const TURNS_MAX: usize = 1024;
/// Copies of further records of a log are not recognised.
const RECORD_IDS_MAX: usize = 65_536;
/// A record id is kept as a hash of this size, which JSON tools read without rounding.
const RECORD_ID_BITS: u32 = 48;

/// What one session's log has said so far. See [`Self::report_runs`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogSummary {
    /// The session that wrote the log.
    pub session: SessionId,
    /// For a subagent, its caller. Claude Code names only the root of the tree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<SessionId>,
    /// The host's title, unless the session is a subagent, whose title can be its prompt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<Label>,
    /// The time of the latest record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_record_at: Option<Timestamp>,
    /// Only a subagent's are kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) turns: Vec<Turn>,
}

/// A child's work on one prompt.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Turn {
    pub(super) started_at: Option<Timestamp>,
    /// The time of its ending, or else of its latest request.
    pub(super) updated_at: Option<Timestamp>,
    pub(super) ending: Option<Ending>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) reason: Option<FailureReason>,
    /// Only if the host keeps no duration in the caller's log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) duration_ms: Option<u64>,
    pub(super) usage: UsageDetail,
}

impl LogSummary {
    /// The summary of a session whose log has not been read.
    pub fn new(session: SessionId) -> Self {
        Self { session, caller: None, title: None, last_record_at: None, turns: Vec::new() }
    }

    /// Combines two summaries of one session. They may be of one log at two times, of two copies,
    /// or of two files that each hold a part.
    #[must_use]
    pub fn merge(self, previous: Self) -> Self {
        let title = self.title.clone().or_else(|| previous.title.clone());
        let (older, mut newer) = match self.last_record_at < previous.last_record_at {
            true => (self, previous),
            false => (previous, self),
        };
        let first_start = newer.turns.first().map(|turn| turn.started_at);
        let is_earlier = |turn: &Turn| first_start.is_none_or(|start| turn.updated_at < start);
        newer.turns.splice(..0, older.turns.into_iter().filter(is_earlier));
        Self { title, caller: newer.caller.or(older.caller), ..newer }
    }
}

/// Builds a [`LogSummary`] record by record.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SummaryBuilder {
    summary: LogSummary,
    /// A host logs a request again as its reply streams in, so the latest is not summed yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    open_request: Option<(u64, ModelUsage)>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    record_ids: BTreeSet<u64>,
}

fn hash_record_id(id: &str) -> u64 {
    (digest([id]) >> (u128::BITS - RECORD_ID_BITS)) as u64
}

impl SummaryBuilder {
    pub(super) fn new(session: SessionId, caller: Option<SessionId>) -> Self {
        let summary = LogSummary { caller, ..LogSummary::new(session) };
        Self { summary, open_request: None, record_ids: BTreeSet::new() }
    }

    pub(super) fn session(&self) -> &SessionId {
        &self.summary.session
    }

    pub(super) fn caller(&self) -> Option<&SessionId> {
        self.summary.caller.as_ref()
    }

    pub(super) fn last_record_at(&self) -> Option<Timestamp> {
        self.summary.last_record_at
    }

    pub(super) fn set_caller(&mut self, caller: SessionId) {
        self.summary.caller = Some(caller);
    }

    pub(super) fn set_title(&mut self, title: &str) {
        if self.summary.caller.is_none() {
            self.summary.title = Label::new(title).or(self.summary.title.take());
        }
    }

    pub(super) fn note_time(&mut self, at: Option<Timestamp>) {
        self.summary.last_record_at = self.summary.last_record_at.max(at);
    }

    /// Whether a record with this id is read for the first time. One with no id always is.
    pub(super) fn insert_record_id(&mut self, id: &str) -> bool {
        let hash = hash_record_id(id);
        id.is_empty()
            || !self.record_ids.contains(&hash)
                && (self.record_ids.len() >= RECORD_IDS_MAX || self.record_ids.insert(hash))
    }

    pub(super) fn has_turns(&self) -> bool {
        !self.summary.turns.is_empty()
    }

    /// Forgets the turns so far, which were a copy of another session's.
    pub(super) fn clear_turns(&mut self) {
        self.summary.turns.clear();
        self.open_request = None;
    }

    pub(super) fn start_turn(&mut self, at: Option<Timestamp>) {
        self.close_request();
        let turns = &mut self.summary.turns;
        let is_full = turns.len() >= TURNS_MAX;
        match turns.last_mut() {
            _ if self.summary.caller.is_none() => {}
            Some(last) if is_full || last.ending.is_none() && last.usage.models().is_empty() => {
                last.ending = None;
                last.updated_at = last.updated_at.max(at);
            }
            _ => turns.push(Turn { started_at: at, updated_at: at, ..Turn::default() }),
        }
    }

    /// The turn that a record made at `at` belongs to. `None` unless the session is a subagent.
    pub(super) fn update_turn(&mut self, at: Option<Timestamp>) -> Option<&mut Turn> {
        if self.summary.turns.is_empty() {
            self.start_turn(at);
        }
        let turn = self.summary.turns.last_mut()?;
        turn.updated_at = turn.updated_at.max(at);
        Some(turn)
    }

    /// Sets how the turn stands. `None` means that it goes on.
    pub(super) fn set_ending(
        &mut self,
        ending: Option<Ending>,
        reason: Option<FailureReason>,
        at: Option<Timestamp>,
    ) {
        if let Some(turn) = self.update_turn(at) {
            let earlier_reason = turn.reason.take().filter(|_| turn.ending == ending);
            turn.reason = reason.or(earlier_reason);
            turn.ending = ending;
        }
    }

    pub(super) fn add_duration(&mut self, duration_ms: Option<u64>) {
        if let Some((turn, more)) = self.update_turn(None).zip(duration_ms) {
            turn.duration_ms = Some(turn.duration_ms.unwrap_or(0).saturating_add(more));
        }
    }

    /// Counts the request `id` once, by its record with the most tokens. Returns `false` for a
    /// copy of an earlier request.
    pub(super) fn add_request(
        &mut self,
        id: &str,
        usage: ModelUsage,
        at: Option<Timestamp>,
    ) -> bool {
        let hash = hash_record_id(id);
        if let Some((open_id, open_usage)) = &mut self.open_request
            && *open_id == hash
            && !id.is_empty()
        {
            if usage.total_tokens() >= open_usage.total_tokens() {
                *open_usage = usage;
            }
            return true;
        }
        if self.summary.caller.is_none() || !self.insert_record_id(id) {
            return false;
        }
        self.close_request();
        self.update_turn(at);
        self.open_request = Some((hash, usage));
        true
    }

    fn close_request(&mut self) {
        if let Some(((_, usage), turn)) =
            self.open_request.take().zip(self.summary.turns.last_mut())
        {
            turn.usage.add(usage);
        }
    }

    pub(super) fn build(&self) -> LogSummary {
        let mut summary = self.summary.clone();
        if let Some(((_, usage), turn)) = self.open_request.clone().zip(summary.turns.last_mut()) {
            turn.usage.add(usage);
        }
        summary
    }
}
