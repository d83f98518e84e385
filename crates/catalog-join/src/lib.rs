//! Links children to calls where no answer proves the link, and records `workflow` tool runs.
//!
//! A host lists each child in its parent's log, with a label but no call id. Each call has a window
//! on that log, and an entry links only if it and one call fit each other and nothing else.
//!
//! This is a part of `flowledger`, which is the crate to depend on.

mod machine;
mod session_actor;
mod stage;

pub use self::{machine::Joins, stage::CatalogJoin};
