//! Translations from what agent hosts write to [`Observation`]s. They do no I/O and read no clock.
//!
//! | Host | Live | From logs |
//! |---|---|---|
//! | Claude Code | [`HookEvent`] | [`claude_code::Transcript`], [`claude_code::ChildMeta`] |
//! | Codex | [`HookEvent`] | [`codex::Rollout`] |
//! | dsh | [`dsh::Hooks`] | [`dsh::SessionLog`] |
//! | OpenCode | [`opencode::Hooks`] | [`opencode::EventLog`] |
//!
//! [`LogReader`] recognises the host from a log's content. A child's own log gives a [`LogSummary`],
//! which has its usage and can end or correct its dispatches.
//!
//! ```
//! use flowledger::{Signal, dialect::HookEvent};
//!
//! let event = HookEvent::parse(
//!     r#"{"hook_event_name": "PreToolUse", "session_id": "chat-42", "tool_name": "Agent",
//!         "tool_use_id": "toolu_1", "tool_input": {"description": "Run the tests"}}"#,
//! )?;
//! assert!(matches!(event.observations[0].signal, Signal::CallStarted(_)));
//! # Ok::<(), flowledger::dialect::Malformed>(())
//! ```

mod children;
pub mod claude_code;
pub mod codex;
pub mod dsh;
mod hook;
mod json;
pub mod opencode;
mod reader;
mod recent;
mod runs;
mod summary;

use std::path::Path;

use flowledger_ledger::{
    ids::{CallId, HostName, IdError, NoticeId, SessionId, digest},
    signal::{Answer, AnswerKind, EndStatus, Hint, Observation, Optional, Signal},
    text::{FailureReason, clean_text},
    time::Timestamp,
};
use smol_str::SmolStr;

#[cfg(feature = "import")]
pub(crate) use self::{children::get_last_segment, hook::child_transcript};
pub use self::{
    hook::{FollowUp, HookEvent, Moment},
    reader::LogReader,
    summary::LogSummary,
};

/// Stands for the status word of a result or a notice that has none.
const UNRECOGNISED: &str = "unrecognised";
const VERSION_CHARS_MAX: usize = 64;

/// Why a record says nothing. The message never quotes the record.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Malformed {
    /// The record is not JSON.
    #[error("not valid JSON at column {column}")]
    Syntax {
        /// Counts bytes from 1.
        column: usize,
    },
    /// The record stops before its JSON does.
    #[error("the JSON is cut short")]
    CutShort,
    /// The record is something other than an object with distinct keys.
    #[error("not a JSON object")]
    NotAnObject,
    /// A field that identifies the record is absent, or is not text.
    #[error("`{0}` is missing")]
    Missing(&'static str),
    /// The record is from a host's console output, which says too little.
    #[error("the output of `{command}` is no session log; import {instead} instead")]
    NoLog {
        /// What printed it.
        command: &'static str,
        /// Where the host keeps the log.
        instead: &'static str,
    },
    /// An id is out of bounds.
    #[error(transparent)]
    Id(#[from] IdError),
}

/// What the lines of one log say.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Findings {
    /// In the log's order. A reader withdraws those that turn out to be a fork's copied history,
    /// so take them once all the lines at hand are read.
    pub observations: Vec<Observation>,
    /// The calls among them that another log may hold too.
    pub claims: Vec<Claim>,
    /// What the log says of its own session, after [`LogReader::summarize`].
    pub summaries: Vec<LogSummary>,
    /// The results and notices among the observations that could not be understood.
    pub unknown_shapes: Vec<UnknownShape>,
}

/// A result or a notice in a form that this release does not know. Its dispatch stays open.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "a record of {host} (version {}) has an unknown shape (status {status:?}); its dispatch stays open",
    version.as_deref().unwrap_or("not stated")
)]
#[non_exhaustive]
pub struct UnknownShape {
    /// The host that wrote it.
    pub host: HostName,
    /// The host's version. dsh states only the version of its log format.
    pub version: Option<SmolStr>,
    /// The record's status word, or `unrecognised` if it has none.
    pub status: SmolStr,
}

impl UnknownShape {
    /// The shape of the record behind `observation`, unless it was understood.
    pub fn find_in(observation: &Observation) -> Option<Self> {
        let status = match &observation.signal {
            Signal::CallEnded(end) if let AnswerKind::Other(word) = &end.result.kind => word,
            Signal::JobDone(done) if let EndStatus::Other(word) = &done.status => word,
            Signal::ChildDone(done) if let EndStatus::Other(word) = &done.status => word,
            _ => return None,
        };
        Some(Self { host: observation.host.clone()?, version: None, status: status.clone() })
    }
}

impl Findings {
    /// Lists the unknown shapes among the observations from the index `first_new` on.
    fn note_unknown_shapes(&mut self, first_new: usize, get_version: impl Fn() -> Option<String>) {
        let observations = self.observations.iter().skip(first_new);
        for shape in observations.filter_map(UnknownShape::find_in) {
            let version = get_version().map(|text| clean_text(&text, VERSION_CHARS_MAX).into());
            self.unknown_shapes.push(UnknownShape { version, ..shape });
        }
    }
}

/// A session's claim to a call. A fork copies its parent's calls, so only the first claim to a key
/// is good.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    /// The same in every copy of the call.
    pub key: u128,
    /// The session in whose log the call stands.
    pub session: SessionId,
    /// The call.
    pub call: CallId,
    /// Whether the key only serves to look up the call's owner, and says nothing of copies.
    pub is_lookup: bool,
}

/// Where and when a record was made, and the list that its signals join.
struct Voice<'a> {
    host: HostName,
    session: SessionId,
    at: Option<Timestamp>,
    next_seq: Option<u64>,
    said: &'a mut Vec<Observation>,
}

impl<'a> Voice<'a> {
    fn new(host: HostName, session: SessionId, said: &'a mut Vec<Observation>) -> Self {
        Self { host, session, at: None, next_seq: None, said }
    }

    fn at(self, at: Option<Timestamp>) -> Self {
        Self { at, ..self }
    }

    fn say(&mut self, signal: impl Into<Signal>) {
        self.said.push(Observation {
            host: Some(self.host.clone()),
            at: self.at,
            next_seq: self.next_seq,
            ..Observation::new(self.session.clone(), signal)
        });
    }

    /// For a signal whose time is that of an earlier record.
    fn say_at(&mut self, at: Option<Timestamp>, signal: impl Into<Signal>) {
        let record_time = std::mem::replace(&mut self.at, at);
        self.say(signal);
        self.at = record_time;
    }

    fn say_any(&mut self, signal: Option<impl Into<Signal>>) {
        self.say_all(signal);
    }

    fn say_all(&mut self, signals: impl IntoIterator<Item = impl Into<Signal>>) {
        signals.into_iter().for_each(|signal| self.say(signal));
    }
}

/// The first paragraph of a host's error text. What follows is advice to the model, or the child's
/// partial reply.
fn extract_reason(text: &str) -> Optional<FailureReason> {
    let text = text.trim();
    FailureReason::new(text.split_once("\n\n").map_or(text, |(first, _)| first)).into()
}

/// An answer in a word that we do not know, which leaves its dispatch open.
fn unknown_answer(word: &str) -> Answer {
    Answer::new(AnswerKind::other(word))
}

/// A notice id for a notice that has none of its own, or none that all its carriers share.
fn notice_id<const N: usize>(parts: [&str; N]) -> Optional<NoticeId> {
    Optional::parse(Some(&format!("{:032x}", digest(parts))))
}

fn millis_between(start: Option<Timestamp>, end: Option<Timestamp>) -> Option<u64> {
    end?.since(start?)?.as_millis().try_into().ok()
}

fn cwd_hint(cwd: Option<&str>) -> Option<Box<Hint>> {
    cwd.map(|cwd| Box::new(Hint { cwd: Some(Path::new(cwd).into()), ..Hint::default() }))
}

/// Whether `text` is one element from end to end. Hosts escape nothing, so it may quote others.
fn is_one_element(text: &str, open: &str, close: &str) -> bool {
    let Some(inside) = text.strip_circumfix(open, close) else {
        return false;
    };
    let mut opened = inside.match_indices(open);
    inside.match_indices(close).all(|(end, _)| opened.next().is_some_and(|(start, _)| start < end))
}
