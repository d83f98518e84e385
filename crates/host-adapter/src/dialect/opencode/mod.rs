//! OpenCode: the `task` tool of version 1 and the `subagent` tool of version 2.

mod call;
mod caller;
mod counters;
mod envelope;
mod failure;
mod hooks;
mod log;
mod message;
#[cfg(feature = "import")]
mod rows;
mod session;

use flowledger_ledger::ids::HostName;

pub use self::{counters::Counters, hooks::Hooks, log::EventLog};
#[cfg(feature = "import")]
pub(crate) use self::{
    rows::{MessageRow, RowReader},
    session::SessionInfo,
};

/// The name under which its dispatches are recorded.
pub const HOST: HostName = HostName::from_static("opencode");
