//! The PostgreSQL back end on real servers, one for each test: `cargo xtask live postgres`.
#![allow(clippy::unwrap_used, reason = "the helpers fail as the tests do")]

mod commands;
mod extension;
mod fleet;
mod inbox;
mod journal;
mod logging;
mod mcp;
mod outage;
mod proxy;
mod support;
mod takeover;
mod tls;
mod upgrade;
