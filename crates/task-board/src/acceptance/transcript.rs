//! What a session said and did, as its host recorded it.

use std::{fmt, path::PathBuf};

use flowledger_ledger::{ids::SessionId, time::Timestamp};
use futures_util::future::BoxFuture;

/// The tool whose `complete` action the gate stands before.
pub const GOAL_TOOL: &str = "update_goal";

/// The gate's view of a host's sessions.
pub trait Transcripts: Send + Sync + 'static {
    /// At most `limit` of the session's events with a seq below `before` (`None`: any), newest
    /// first. An empty page means that there are no more.
    ///
    /// The gate reads backwards and stops where the run began, so this should seek, not scan.
    fn page<'a>(
        &'a self,
        session: &'a SessionId,
        before: Option<u64>,
        limit: usize,
    ) -> BoxFuture<'a, Result<Vec<Step>, Unreadable>>;

    /// The directory that the session works in. Checks run there, and its changes are evidence.
    fn directory<'a>(&'a self, session: &'a SessionId) -> BoxFuture<'a, Option<PathBuf>>;
}

/// Why evidence could not be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(pub String);

/// One event of a session.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Step {
    /// Its position in the session. Later events have higher numbers.
    pub seq: u64,
    /// When it happened, if the host knows.
    pub time: Option<Timestamp>,
    /// What happened.
    pub entry: Entry,
}

/// What happened in a [`Step`]. `Debug` shows only the kind, so that text stays out of logs.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Entry {
    /// A message from a person, or the goal's own prompt.
    User(String),
    /// The agent's prose, its reasoning or the name of a file that it attached.
    Agent(String),
    /// A call of a tool, by the agent or by code that the agent ran.
    ToolCall {
        /// The tool.
        name: String,
        /// Its input, as text.
        arguments: String,
    },
    /// What a tool returned.
    ToolResult {
        /// Its output, as text.
        output: String,
        /// Whether the host marked it as an error.
        failed: bool,
    },
    /// A message from a teammate.
    Team {
        /// Who wrote it.
        sender: String,
        /// What they wrote.
        text: String,
    },
    /// Anything else. It is no evidence, and a host may leave it out.
    Other,
}

impl Entry {
    /// A [`Entry::ToolCall`].
    pub fn call(name: impl Into<String>, arguments: impl Into<String>) -> Self {
        Self::ToolCall { name: name.into(), arguments: arguments.into() }
    }

    /// A [`Entry::ToolResult`] of a call that worked.
    pub fn output(output: impl Into<String>) -> Self {
        Self::ToolResult { output: output.into(), failed: false }
    }

    /// A [`Entry::ToolResult`] of a call that failed.
    pub fn error(output: impl Into<String>) -> Self {
        Self::ToolResult { output: output.into(), failed: true }
    }

    /// The entry's kind, the name that goes with it, and its text.
    pub(super) fn parts(&self) -> Option<(&'static str, Option<&str>, &str)> {
        Some(match self {
            Self::User(text) => ("user message", None, text),
            Self::Agent(text) => ("agent's own words", None, text),
            Self::ToolCall { name, arguments } => ("tool call", Some(name), arguments),
            Self::ToolResult { output, failed: false } => ("tool result", None, output),
            Self::ToolResult { output, failed: true } => ("tool result, ERROR", None, output),
            Self::Team { sender, text } => ("teammate's message", Some(sender), text),
            Self::Other => return None,
        })
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.parts().map_or("other", |(kind, ..)| kind))
    }
}
