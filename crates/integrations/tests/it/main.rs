//! The integrations, against servers that the tests run on the loopback interface.
#![allow(clippy::unwrap_used)]

mod judge;
mod rig;
