//! Testing fan-out without sleeps, models or files.
//!
//! A [`Harness`] is a real ledger on a disk in memory and a manual clock. Hand its
//! [`flow`](Harness::flow) to the code under test, or let it play the children itself:
//!
//! ```
//! use flowledger::{Cap, EndStatus, testkit::{Fault, Harness}};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), flowledger::Error> {
//! let mut harness = Harness::with(|flow| flow.cap(Cap::per_caller(2))).await;
//! harness.spawn("lead", "parser").await?;
//! harness.spawn("lead", "lexer").await?;
//! assert_eq!(harness.spawn("lead", "docs").await.unwrap_err().code(), "cap-reached");
//!
//! harness.inject(Fault::Repeat);
//! harness.end("parser", EndStatus::Completed).await?;
//! harness.cut_power().await;
//! harness.assert_dispatches("parser ok; lexer running").await;
//! # Ok(())
//! # }
//! ```

mod assertions;
mod board;
mod children;
mod faults;
mod harness;
mod idle;
mod ids;
mod log;
mod replay;

pub use flowledger_ledger::{
    disk::MemoryDisk,
    journal::{MemoryJournal, conformance::check_journal},
    time::ManualClock,
};
pub use flowledger_task_board::{
    acceptance::scripted::{ScriptedJudge, ScriptedTranscripts},
    testkit::{Call, Script, ScriptedHost, ScriptedSession},
};

pub use self::{
    faults::Fault,
    harness::{Children, Harness},
    ids::Ids,
    log::ScriptedLog,
};
