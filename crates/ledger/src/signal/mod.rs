//! What a host reports. The JSON form of these types is what `flowledger drive` reads.

mod assignment;
mod call;
mod ending;
mod optional;
mod redaction;
mod run_report;
mod session_log;
mod setters;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::{
    assignment::Assignment,
    call::{
        Answer, AnswerKind, CallEnded, CallStarted, ChildAnnounced, Hint, Progress, UnkeyedAck,
    },
    ending::{ChildDone, EndStatus, JobDone, Usage},
    optional::{Optional, Whole},
    run_report::{RunReported, RunState},
    session_log::{
        CatalogEntry, CatalogMode, HostEvent, LogBody, LogEvent, RunEvent, SessionView, StopReason,
        Unreadable,
    },
};
pub use crate::usage::{ModelUsage, UsageDetail};
use crate::{
    ids::{CallId, HostName, JobId, SessionId},
    text::Label,
    time::Timestamp,
};

/// The longest path that an operating system gives.
pub const PATH_BYTES_MAX: usize = 4096;

/// Something that happened in a session.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Signal {
    /// The session called a dispatch tool.
    CallStarted(CallStarted),
    /// The host answered such a call.
    CallEnded(CallEnded),
    /// The host acknowledged a child without saying for which call.
    UnkeyedAck(UnkeyedAck),
    /// A background job of the session ended.
    JobDone(JobDone),
    /// A child of the session finished a run.
    ChildDone(ChildDone),
    /// The host named a child of the session.
    ChildAnnounced(ChildAnnounced),
    /// A dispatch is still alive.
    Progress(Progress),
    /// The session itself is alive, and so is the dispatch that started it.
    Heartbeat,
    /// A descendant of the session is alive. If no dispatch is linked to it yet, it may be the
    /// child of any call that is still unanswered, so all of those count as alive.
    #[serde(rename_all = "camelCase")]
    ChildHeartbeat {
        /// The descendant.
        child_id: SessionId,
    },
    /// A child's own log describes the run that a call of the session started.
    RunReported(RunReported),
    /// The host gave the session a title.
    SessionTitled {
        /// The title.
        title: Label,
    },
    /// The session ended, so its running dispatches are lost.
    SessionEnded,
    /// The session's log grew.
    SessionEvent {
        /// What was appended.
        event: LogEvent,
    },
    /// An import has read all it has of the session's log and its children's. Imported children
    /// are linked by label or alias only now, when every twin is known.
    LogsRead,
}

impl Signal {
    /// Starts a [`CallStarted`].
    pub fn call_started(call: CallId) -> CallStarted {
        CallStarted::new(call)
    }

    /// Starts a [`CallEnded`].
    pub fn call_ended(call: CallId, result: Answer) -> CallEnded {
        CallEnded::new(call, result)
    }

    /// Starts a [`JobDone`].
    pub fn job_done(job: JobId, status: EndStatus) -> JobDone {
        JobDone::new(job, status)
    }

    /// Starts a [`ChildDone`].
    pub fn child_done(child: SessionId, status: EndStatus) -> ChildDone {
        ChildDone::new(child, status)
    }

    /// Starts a [`ChildAnnounced`].
    pub fn child_announced(child: SessionId) -> ChildAnnounced {
        ChildAnnounced::new(child)
    }

    /// Starts a [`Progress`].
    pub fn progress(call: CallId) -> Progress {
        Progress::new(call)
    }

    /// Whether an optional id was malformed, and so is ignored.
    pub fn has_bad_id(&self) -> bool {
        match self {
            Self::CallStarted(start) => start.message_id.is_bad(),
            Self::CallEnded(end) => end.message_id.is_bad() || end.result.has_bad_id(),
            Self::UnkeyedAck(ack) => ack.result.has_bad_id(),
            Self::JobDone(done) => done.call_id.is_bad() || done.notice_id.is_bad(),
            Self::ChildDone(done) => done.notice_id.is_bad(),
            Self::ChildAnnounced(child) => {
                child.call_id.is_bad() || child.message_id.is_bad() || child.alias.is_bad()
            }
            Self::Progress(progress) => progress.message_id.is_bad(),
            Self::RunReported(report) => report.message_id.is_bad(),
            Self::Heartbeat
            | Self::ChildHeartbeat { .. }
            | Self::SessionTitled { .. }
            | Self::SessionEnded
            | Self::SessionEvent { .. }
            | Self::LogsRead => false,
        }
    }
}

macro_rules! signal_from {
    ($($kind:ident),*) => {$(
        impl From<$kind> for Signal {
            fn from(signal: $kind) -> Self {
                Self::$kind(signal)
            }
        }
    )*};
}
signal_from!(
    CallStarted,
    CallEnded,
    UnkeyedAck,
    JobDone,
    ChildDone,
    ChildAnnounced,
    Progress,
    RunReported
);

impl From<LogEvent> for Signal {
    fn from(event: LogEvent) -> Self {
        Self::SessionEvent { event }
    }
}

/// A line of a host's log file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// The file's path.
    pub file: Arc<str>,
    /// Counts from 1.
    pub line: u64,
}

impl Source {
    /// Keeps the end of a path that is over [`PATH_BYTES_MAX`].
    pub fn limit_path(&mut self) {
        if let Some(excess) = self.file.len().checked_sub(PATH_BYTES_MAX + 1) {
            self.file = self.file[self.file.ceil_char_boundary(excess + 1)..].into();
        }
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// A signal, with the session it belongs to and what is known of its origin.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Observation {
    /// The session in which it happened: for news of a child, the caller's.
    pub session: SessionId,
    /// What happened.
    #[serde(flatten)]
    pub signal: Signal,
    /// When it happened by the host's own account. Absent: when it was reported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// The host it came from. Absent: the one that opened the ledger.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<HostName>,
    /// The log line it was read from. This marks it as imported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// The session's next seq when it happened, for logs that have a catalog.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_seq: Option<u64>,
}

impl Observation {
    /// A signal of `session`, with nothing known of its origin.
    pub fn new(session: SessionId, signal: impl Into<Signal>) -> Self {
        Self { session, signal: signal.into(), at: None, host: None, source: None, next_seq: None }
    }
}
