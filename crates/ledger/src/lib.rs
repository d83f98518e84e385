//! The vocabulary and storage that every flowledger actor shares.
//!
//! This is a part of `flowledger`, which is the crate to depend on.

#[cfg(not(unix))]
compile_error!("flowledger needs Unix: it relies on its file locks, sockets and process groups");

pub mod actor;
pub mod codec;
mod courtesy;
pub mod disk;
pub mod error;
pub mod event;
pub mod extension;
pub mod fleet;
pub mod history;
pub mod ids;
pub mod input;
pub mod journal;
pub mod lazy_map;
mod open_work;
pub mod pipeline;
#[cfg(feature = "postgres")]
pub mod postgres;
pub mod read_model;
pub mod redact;
pub mod signal;
pub mod spares;
pub mod storage;
pub mod store;
pub mod telemetry;
pub mod text;
pub mod time;
pub mod usage;
pub mod writer;

pub use self::open_work::{NoAnswer, OpenWork};
