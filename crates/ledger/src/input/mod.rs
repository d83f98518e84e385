//! Text and JSON as users' tools save them. Every reader of outside input starts here.
//!
//! Bytes are UTF-8, or UTF-16 after a byte-order mark.

mod json;
mod lines;

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

pub use self::{
    json::{checked_json, is_json, items, mend_surrogates, parse_json, records},
    lines::{LINE_BYTES_MAX, Line, Lines, SUBSTITUTE, lines},
};

/// The library takes a byte-order mark over this.
const UNMARKED: &Encoding = UTF_8;

/// Bytes that are not all text.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("it is not valid {encoding}")]
pub struct NotText {
    encoding: &'static str,
    replaced: String,
}

impl NotText {
    /// The text, with U+FFFD for what could not be read.
    pub fn into_lossy<'a>(self) -> Cow<'a, str> {
        self.replaced.into()
    }
}

/// A whole file as text. [`Lines`] does the same for a stream.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    match UNMARKED.decode(bytes) {
        (text, _, false) => Ok(text),
        (text, encoding, true) => Err(NotText { encoding: encoding.name(), replaced: text.into() }),
    }
}
