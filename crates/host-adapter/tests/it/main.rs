//! Tests through the public API.
#![allow(clippy::unwrap_used)]

mod across_workflows;
mod board;
mod board_faults;
mod catalog;
mod dialect;
mod extension;
mod flow_view;
mod histories;
mod import;
mod inbox;
mod large_session;
mod observability;
mod pairing;
mod policy;
mod prices;
mod protocol;
mod prune;
mod recovery;
mod retries;
mod revision;
mod roster;
mod routing;
mod runtime;
mod selection;
mod testkit;
mod workflows;
mod world;
