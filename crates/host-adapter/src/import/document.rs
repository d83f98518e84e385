//! JSON that is not one record to a line: an export, or a log that a tool such as `jq` has laid
//! out or made into an array.

use std::io;

use flowledger_ledger::input::LINE_BYTES_MAX;
use serde::de::IgnoredAny;

use super::source::Text;

/// A larger one is refused.
const DOCUMENT_BYTES_MAX: usize = 256 << 20;

/// Whether a file that has shown no record so far goes on as a document from this line.
pub(super) fn opens(line: &str) -> bool {
    let line = line.trim_ascii_start();
    let item = line.strip_prefix('[').map(str::trim_ascii_start);
    let is_export =
        line.strip_prefix('{').is_some_and(|rest| rest.trim_ascii_start().starts_with("\"info\""));
    line == "{"
        || item.is_some_and(|item| item.is_empty() || item.starts_with('{'))
        || is_export && measure_value(line).is_err_and(|fault| fault.is_eof())
}

pub(super) struct Document {
    json: String,
    first_line: u64,
}

impl Document {
    /// `opening`, which is the line `first_line`, and all the rest of `text`.
    pub(super) fn read(opening: String, first_line: u64, text: &mut Text) -> io::Result<Self> {
        let too_much = |what, bytes: usize| {
            Err(io::Error::other(format!("it has {what} of over {} MiB", bytes >> 20)))
        };
        let (mut json, mut last_line) = (opening, first_line);
        loop {
            while let Some(line) = text.lines.next_line() {
                let breaks = (line.number - last_line) as usize;
                if line.is_too_long {
                    return too_much("a line", LINE_BYTES_MAX);
                }
                if json.len() + breaks + line.text.len() > DOCUMENT_BYTES_MAX {
                    return too_much("indented JSON", DOCUMENT_BYTES_MAX);
                }
                json.extend(std::iter::repeat_n('\n', breaks));
                json.push_str(line.text);
                last_line = line.number;
            }
            if !text.fill()? {
                return Ok(Self { json, first_line });
            }
        }
    }

    pub(super) fn json(&self) -> &str {
        &self.json
    }

    /// Each record with the line on which it begins, or for a torn one the line of its fault.
    pub(super) fn records(&self) -> impl Iterator<Item = (u64, &str)> {
        let is_between = |it: char| matches!(it, '[' | ',' | ']' | '\u{feff}') || it <= ' ';
        let (mut rest, mut number) = (self.json.as_str(), self.first_line);
        // Text that a failed parse has covered is split first, so that parsing takes linear time.
        let mut fault_line = 0;
        let mut segment = "";
        std::iter::from_fn(move || {
            let mut advance = |rest: &mut &str, segment: &mut &str, len: usize| {
                number += breaks_in(&rest[..len]);
                *rest = &rest[len..];
                *segment = segment.get(len..).unwrap_or_default();
                number
            };
            let gap_len = rest.len() - rest.trim_start_matches(is_between).len();
            let first_line = advance(&mut rest, &mut segment, gap_len);
            if rest.is_empty() {
                return None;
            }
            let mut whole_len = None;
            if first_line >= fault_line {
                match measure_value(rest) {
                    Ok(len) => whole_len = Some(len),
                    Err(fault) => fault_line = first_line + fault.line() as u64,
                }
            }
            if whole_len.is_none() && segment.is_empty() {
                // What is nested is indented, so a torn record ends at the next brace that is not.
                segment = rest.split_once("\n{").map_or(rest, |(segment, _)| segment);
            }
            let (len, lines_in) = match whole_len.map_or_else(|| measure_value(segment), Ok) {
                Ok(len) => (len, 0),
                Err(fault) if fault.is_eof() => (segment.len(), 0),
                Err(fault) => (segment.len(), fault.line().saturating_sub(1) as u64),
            };
            let record = &rest[..len];
            advance(&mut rest, &mut segment, len);
            Some((first_line + lines_in, record))
        })
    }
}

/// The length in bytes of the JSON value with which `text` begins.
fn measure_value(text: &str) -> serde_json::Result<usize> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    values.next().transpose()?;
    Ok(values.byte_offset())
}

fn breaks_in(text: &str) -> u64 {
    memchr::memchr_iter(b'\n', text.as_bytes()).count() as u64
}
