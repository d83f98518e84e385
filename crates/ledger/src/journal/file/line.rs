//! The stored form of a record: one checksummed line of JSON.
//!
//! ```text
//! {"v":2,"seq":8,"synced":6,"commit":{…},"crc":"1c291ca3"}
//! {"v":1,"synced":8,"crc":"5d0a7e41"}
//! ```
//!
//! The second is a seal. It vouches for the last records until the next write takes its place.

use crate::ids::Seq;

/// Version 2 has version 1's layout. It adds events that a reader of version 1 would skip, and
/// then give a wrong status.
const VERSION: u64 = 2;
/// A seal holds no event, so it is the same in every version.
const SEAL_VERSION: u64 = 1;
const OPENING: &[u8] = br#"{"v":"#;
const CRC_KEY: &[u8] = br#","crc":""#;
const CLOSING_LEN: usize = CRC_KEY.len() + r#"01234567"}"#.len();

/// Fills space ahead of the records. `jq` and `grep` pass over it.
pub(super) const PADDING: u8 = b' ';

/// A line whose checksum holds.
pub(super) enum Line<'a> {
    Record { seq: Seq, synced: Seq, json: &'a [u8] },
    Seal { synced: Seq },
    Newer { version: u64 },
}

pub(super) fn write_record(to: &mut Vec<u8>, seq: Seq, synced: Seq, json: &[u8]) {
    write_line(to, VERSION, |to| {
        write_number(to, br#","seq":"#, seq.0);
        write_number(to, br#","synced":"#, synced.0);
        to.extend_from_slice(br#","commit":"#);
        to.extend_from_slice(json);
    });
}

pub(super) fn seal(synced: Seq) -> Vec<u8> {
    let mut line = Vec::new();
    write_line(&mut line, SEAL_VERSION, |to| write_number(to, br#","synced":"#, synced.0));
    line
}

fn write_line(to: &mut Vec<u8>, version: u64, write_fields: impl FnOnce(&mut Vec<u8>)) {
    let start = to.len();
    write_number(to, OPENING, version);
    write_fields(to);
    to.extend_from_slice(&closing(&to[start..]));
    to.push(b'\n');
}

fn write_number(to: &mut Vec<u8>, key: &[u8], number: u64) {
    to.extend_from_slice(key);
    to.extend_from_slice(number.format_into(&mut core::fmt::NumBuffer::new()).as_bytes());
}

fn closing(body: &[u8]) -> [u8; CLOSING_LEN] {
    let crc = crc32fast::hash(body);
    let mut closing = *br#","crc":"00000000"}"#;
    for (place, digit) in closing[CRC_KEY.len()..][..8].iter_mut().enumerate() {
        *digit = b"0123456789abcdef"[(crc >> (28 - 4 * place)) as usize & 15];
    }
    closing
}

fn read_number<'a>(text: &'a [u8], key: &[u8]) -> Option<(u64, &'a [u8])> {
    let text = text.strip_prefix(key)?;
    let (digits, rest) =
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    Some((str::from_utf8(digits).ok()?.parse().ok()?, rest))
}

/// The later version that `bytes` begin with, whether or not our checksum means anything in it.
pub(super) fn later_version(bytes: &[u8]) -> Option<u64> {
    read_number(bytes, OPENING).map(|(version, _)| version).filter(|version| *version > VERSION)
}

impl<'a> Line<'a> {
    /// Reads a line without its line break.
    pub(super) fn parse(line: &'a [u8]) -> Option<Self> {
        let (body, found) = line.split_last_chunk::<CLOSING_LEN>()?;
        let (version, fields) = read_number(body, OPENING).filter(|_| *found == closing(body))?;
        if version > VERSION {
            return Some(Self::Newer { version });
        }
        let Some((seq, fields)) = read_number(fields, br#","seq":"#) else {
            return Some(Self::Seal { synced: Seq(read_number(fields, br#","synced":"#)?.0) });
        };
        let (synced, fields) = read_number(fields, br#","synced":"#)?;
        let json = fields.strip_prefix(br#","commit":"#)?;
        Some(Self::Record { seq: Seq(seq), synced: Seq(synced), json })
    }

    /// The last record that was durable when this line was written.
    pub(super) fn synced(&self) -> Seq {
        match self {
            Self::Record { synced, .. } | Self::Seal { synced } => *synced,
            Self::Newer { .. } => Seq(u64::MAX),
        }
    }
}

/// The sound lines among damaged bytes, each with the range it takes up. A line is found even if
/// the line break before it is what was damaged, or if an editor has made its own a CRLF.
pub(super) fn sound_lines(
    bytes: &[u8],
) -> impl Iterator<Item = (std::ops::Range<usize>, Line<'_>)> {
    let mut covered = 0;
    memchr::memmem::find_iter(bytes, OPENING).filter_map(move |start| {
        let rest = bytes.get(start..).filter(|_| start >= covered)?;
        let text = &rest[..memchr::memchr(b'\n', rest)?];
        let text = text.trim_suffix(b"\r");
        let line = Line::parse(text)?;
        covered = start + text.len() + 1;
        Some((start..covered, line))
    })
}
