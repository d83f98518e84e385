//! The machines that pair calls with their answers and jobs with their endings, and the roster
//! that caps and joins them. Each runs as an actor of its own, in this order.
//!
//! This is a part of `flowledger`, which is the crate to depend on.

mod calls;
mod jobs;
mod revision;
mod roster;

pub use self::{
    calls::{CallPairing, CallRules, Enforcement},
    jobs::{JobPairing, notice_in},
    revision::is_changed_by_report,
    roster::{Awaited, JOIN_PAGE_MAX, JoinReport, Roster, RosterRules},
};
