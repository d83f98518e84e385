//! Actors and admission policies of the host's own. `docs/extending.md` is the guide.
//!
//! ```text
//! router ─▶ keeper, for each extension and workflow ─▶ follower ─▶ the workflow's intake
//! ```

mod follower;
mod handle;
mod keeper;
mod outbox;
mod policy;
mod registry;

pub use flowledger_ledger::extension::{
    Commit, EVENTS_BYTES_MAX, Extension, Fault, KeptState, NESTING_MAX, OwnEvent, Record,
};

pub use self::{
    handle::ExtensionHandle,
    policy::{Candidate, Decision},
};
pub(crate) use self::{policy::Policies, registry::Extensions, registry::Registrations};
