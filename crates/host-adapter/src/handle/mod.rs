//! What a host holds: cheap, cloneable handles on a running ledger.

mod admission;
mod cancel;
mod flow;
mod join;
mod open_work;
mod ownership;
mod session;
mod session_log;
mod subscription;
mod ticket;

#[cfg(feature = "board")]
pub(crate) use self::open_work::{child_name, no_answer};
pub use self::{
    admission::Admission,
    cancel::{CancelReport, StopOutcome},
    flow::Flow,
    join::{Join, Report},
    session::Session,
    subscription::{Committed, Subscription},
    ticket::Ticket,
};
