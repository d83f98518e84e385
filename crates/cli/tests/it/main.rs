//! Tests that run the real binary.
#![allow(clippy::unwrap_used)]

mod acceptance;
mod backup;
mod board;
mod damage;
mod drive;
mod hook;
mod import;
mod loss;
mod pinned;
mod queries;
mod reading;
mod running;
mod saved;
mod serve;
mod status_file;
mod support;
mod usage;
