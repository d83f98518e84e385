//! The journal back ends and the store, through their public interfaces.
#![allow(clippy::unwrap_used)]

mod aggregate;
mod file_journal;
mod header;
mod parsers;
mod redaction;
