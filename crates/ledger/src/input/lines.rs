//! A byte stream as lines of bounded length. It does no I/O, so files and pipes share it.

use std::{fmt, ops::Range};

use encoding_rs::{Decoder, DecoderResult};

use super::UNMARKED;

/// A longer line is refused as soon as it gets there, and the rest of it is not kept.
pub const LINE_BYTES_MAX: usize = 64 << 20;
/// Stands for bytes that are not text. Unlike U+FFFD, it cannot be part of valid JSON.
pub const SUBSTITUTE: char = '\u{1a}';
/// The decoder touches all the room that it is given, so it does not get the line's own buffer.
const PIECE_BYTES: usize = 16 << 10;
/// What a long line took beyond this is given back.
const KEPT_BYTES_MAX: usize = 1 << 20;

/// Files that were joined keep their byte-order marks, and a crash can leave zeros.
fn without_filler(line: &str) -> &str {
    line.trim_start_matches(['\u{feff}', '\0']).trim_ascii_end()
}

/// The lines of a whole text, as [`Lines`] gives those of a stream.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split(['\n', '\r']).map(without_filler).filter(|line| !line.is_empty())
}

/// A line that is not blank.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Line<'a> {
    /// Without its line break.
    pub text: &'a str,
    /// Counts from 1, blank lines included.
    pub number: u64,
    /// How many bytes of text come before it.
    pub offset: u64,
    /// Whether the input ended with no line break after it.
    pub is_open: bool,
    /// Whether it is over [`LINE_BYTES_MAX`]. Then `text` may be only its beginning.
    pub is_too_long: bool,
}

/// Decodes bytes as they come, and splits them at LF, CRLF and CR.
pub struct Lines {
    /// It is spent once the input has ended.
    decoder: Decoder,
    has_ended: bool,
    piece: String,
    text: String,
    /// How many bytes of text came before `text`.
    dropped: u64,
    /// Where the next line begins, counting from the start of all the text.
    offset: u64,
    /// How much of that line is known to have no break.
    searched: usize,
    breaks: u64,
    follows_cr: bool,
    is_in_long_line: bool,
}

impl Default for Lines {
    fn default() -> Self {
        Self::after(0, 0)
    }
}

impl Lines {
    /// Passes over the first `bytes` of text, which had `breaks` line breaks.
    pub fn after(bytes: u64, breaks: u64) -> Self {
        Self {
            decoder: UNMARKED.new_decoder(),
            has_ended: false,
            piece: String::with_capacity(PIECE_BYTES),
            text: String::new(),
            dropped: 0,
            offset: bytes,
            searched: 0,
            breaks,
            follows_cr: false,
            is_in_long_line: false,
        }
    }

    /// Adds the next bytes. None at all end the input. Take all the lines before adding more.
    pub fn push(&mut self, mut bytes: &[u8]) {
        if self.has_ended {
            return;
        }
        self.has_ended = bytes.is_empty();
        let taken = self.start();
        if taken > 0 {
            self.text.drain(..taken);
            self.text.shrink_to(KEPT_BYTES_MAX);
            self.dropped += taken as u64;
        }
        loop {
            self.piece.clear();
            let (stop, read) = self.decoder.decode_to_string_without_replacement(
                bytes,
                &mut self.piece,
                self.has_ended,
            );
            self.text.push_str(&self.piece);
            bytes = &bytes[read..];
            match stop {
                DecoderResult::InputEmpty => return,
                DecoderResult::OutputFull => {}
                DecoderResult::Malformed(..) => self.text.push(SUBSTITUTE),
            }
        }
    }

    /// The next line, unless that takes more bytes.
    pub fn next_line(&mut self) -> Option<Line<'_>> {
        let (place, number, is_open) = loop {
            let number = self.breaks + 1;
            let was_refused = self.is_in_long_line;
            let (place, is_open) = self.advance()?;
            let has_text = || !without_filler(&self.text[place.clone()]).is_empty();
            if !was_refused && (place.len() > LINE_BYTES_MAX || has_text()) {
                break (place, number, is_open);
            }
        };
        let (offset, is_too_long) =
            (self.dropped + place.start as u64, place.len() > LINE_BYTES_MAX);
        Some(Line { text: without_filler(&self.text[place]), number, offset, is_open, is_too_long })
    }

    /// Whether the input has ended, though lines may be left to take.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// How many bytes of text have been taken, and how many line breaks they had.
    pub fn taken(&self) -> (u64, u64) {
        (self.offset, self.breaks)
    }

    /// Whether bytes that are appended to the input can be read without those before them.
    pub fn is_resumable(&self) -> bool {
        self.decoder.encoding() == UNMARKED
    }

    fn start(&self) -> usize {
        let ahead = usize::try_from(self.offset - self.dropped).unwrap_or(usize::MAX);
        self.text.ceil_char_boundary(ahead)
    }

    /// Takes the text up to the next break, or all of it if none is worth waiting for.
    fn advance(&mut self) -> Option<(Range<usize>, bool)> {
        let start = self.start();
        let held = &self.text.as_bytes()[start..];
        let Some(found) = memchr::memchr2(b'\n', b'\r', &held[self.searched..]) else {
            self.searched = held.len();
            self.is_in_long_line |= held.len() > LINE_BYTES_MAX;
            if held.is_empty() || !(self.has_ended || self.is_in_long_line) {
                return None;
            }
            (self.offset, self.searched) = (self.dropped + self.text.len() as u64, 0);
            self.follows_cr = false;
            return Some((start..self.text.len(), self.has_ended));
        };
        let len = self.searched + found;
        let completes_crlf = self.follows_cr && held[0] == b'\n';
        self.breaks += u64::from(!completes_crlf);
        (self.follows_cr, self.is_in_long_line) = (held[len] == b'\r', false);
        (self.offset, self.searched) = (self.dropped + (start + len + 1) as u64, 0);
        Some((start..start + len, false))
    }
}

impl fmt::Debug for Lines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lines").field("offset", &self.offset).finish_non_exhaustive()
    }
}
