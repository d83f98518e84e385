//! A crash-proof record of the subagents that an agent host starts, and how each ended.
//!
//! Open a [`Flow`] on a directory and take a [`Session`] for each agent. A host that runs its own
//! children asks for a [`Ticket`]; one that only has hooks reports [`Signal`]s, which the
//! [`dialect`]s make from the formats of well-known hosts.
//!
//! ```
//! use flowledger::{Answer, Flow, Status, Storage};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), flowledger::Error> {
//! let flow = Flow::builder(Storage::memory()).open().await?;
//! let lead = flow.session("chat-42")?;
//!
//! let ticket = lead.dispatch("call-1", "reviewer", "Review the parser").await?;
//! ticket.finish(Answer::ok()).await?;
//!
//! let report = lead.join().all().await?;
//! assert_eq!(report.dispatches[0].status, Status::Ok);
//! report.ack().await?;
//! flow.shutdown().await
//! # }
//! ```
//!
//! After a crash it restores this bookkeeping. It does not resume an agent's code.
//!
//! # Where to look
//!
//! | To | Start at |
//! |---|---|
//! | Open a ledger, and set its limits | [`Flow::builder`], [`Builder`], [`Cap`], [`Storage`] |
//! | Run children yourself | [`Session::dispatch`], [`Ticket`], [`Answer`] |
//! | Report what hooks see | [`Session::observe`], [`Session::admit`], [`signal`], [`dialect`], [`inbox`], [`input`] |
//! | Wait for children, or stop them | [`Session::join`], [`Session::cancel`] |
//! | Query, from any process | [`Reader`], [`Filter`], [`Dispatch`], [`Tree`], [`flow_view`] |
//! | Follow what happens | [`Flow::subscribe`], [`Event`], [`Flow::metrics`], [`extension`] |
//! | Keep several workflows apart | [`selection`], [`WorkflowGate`] |
//! | Run cards, and gate their completion | `board`, `acceptance` |
//! | Look after a store | [`verify`], [`repair`], [`Prune`], [`back_up`], [`copy`] |
//! | Speak JSON lines | `protocol` |
//! | Write a back end | [`journal`], [`disk`], [`fleet`] |
//!
//! # Features
//!
//! None is on by default. All but `prices` add the module of their name.
//!
//! | Feature | Gives |
//! |---|---|
//! | `board` | The task board, and with it `acceptance` and `protocol` |
//! | `import` | Reading hosts' log files, compressed ones included |
//! | `postgres` | Journals in a PostgreSQL database that several machines share |
//! | `prices` | [`Dispatch::cost_usd`] from a bundled price list, where the host states no cost |
//! | `testkit` | A harness on a manual clock, scripted hosts and faults on demand. It turns on `board` |

#[cfg(feature = "board")]
pub mod board;
#[cfg(not(feature = "board"))]
#[path = "board/absent.rs"]
mod board;
mod builder;
pub mod dialect;
mod engine;
mod error;
mod escape;
pub mod extension;
pub mod flow_view;
mod handle;
#[cfg(feature = "import")]
pub mod import;
pub mod inbox;
pub mod input {
    //! Text and JSON as users' tools write them, read within the usual limits.

    pub use flowledger_ledger::input::{
        LINE_BYTES_MAX, Line, Lines, NotText, SUBSTITUTE, checked_json, decode, parse_json,
    };
}
mod metrics;
#[cfg(feature = "prices")]
mod prices;
#[cfg(not(feature = "prices"))]
mod prices {
    /// Without a price list, a dispatch has only the cost that its host stated.
    pub(crate) fn fill_costs(_: &mut [crate::Dispatch]) {}
}
#[cfg(feature = "board")]
pub mod protocol;
mod prune;
mod read;
pub mod selection;
#[cfg(feature = "testkit")]
pub mod testkit;
mod workflow_gate;

#[cfg(feature = "postgres")]
pub use flowledger_ledger::postgres;
pub use flowledger_ledger::{
    NoAnswer, OpenWork, disk,
    error::{Damage, NotOwner, StoreError},
    event::{self, Event, Mode},
    fleet,
    ids::{
        CallId, DispatchId, HostName, IdError, JobId, MessageId, NoticeId, RunId, Seq, SessionId,
        WorkflowId,
    },
    journal,
    pipeline::{Counters, Refusal},
    read_model::{Dispatch, Filter, SessionInfo, Status},
    signal::{self, Answer, EndStatus, Observation, Signal},
    storage::Storage,
    store::Audit,
    text::{FailureReason, Label, Role},
    time::{Clock, ManualClock, Timestamp},
    usage::{Cost, ModelUsage, TokenUsage, UsageDetail},
};
pub use flowledger_pairing::{Enforcement, JoinReport};
#[cfg(feature = "board")]
pub use flowledger_task_board::acceptance;

pub use self::{
    builder::{Builder, Cap},
    engine::Receipt,
    error::Error,
    escape::escape,
    handle::{
        Admission, CancelReport, Committed, Flow, Join, Report, Session, StopOutcome, Subscription,
        Ticket,
    },
    metrics::{ExtensionMetrics, Metrics},
    prune::{Prune, Pruned},
    read::{
        Copied, CopyError, Node, NodeKind, RawCommit, Reader, Sum, Tone, Totals, Tree, back_up,
        copy, repair, verify,
    },
    workflow_gate::{GateDecision, Objection, WorkflowGate},
};
