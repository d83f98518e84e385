//! The task board, through its public interface.
#![allow(clippy::unwrap_used)]

mod acceptance;
mod board;
