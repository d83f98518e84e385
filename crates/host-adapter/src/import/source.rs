//! A file as lines, from the place where the last reading stopped.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom, Take},
    path::Path,
};

use flowledger_ledger::input::Lines;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::cursor::{Outline, Position};

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// How much of each end of a file shows that it has only grown.
const SAMPLE_BYTES: u64 = 2048;
/// A file no larger than this takes one system call to read, samples and all.
const READ_BYTES: usize = 64 << 10;
/// A compressed file is refused once it has given this much, and what it took times the ratio more.
const INFLATED_BYTES_MIN: u64 = 128 << 20;
const INFLATION_RATIO_MAX: u64 = 1000;
/// Each line counts as this much more, since short lines take the longest to read.
const BYTES_PER_LINE: usize = 100;

trait Stored: BufRead + Seek + Send {}

impl<T: BufRead + Seek + Send> Stored for T {}

/// An open file, up to the length that it had when opened.
pub(super) struct Source {
    stored: Box<dyn Stored>,
    pub(super) outline: Outline,
    /// The file's first bytes.
    pub(super) head: Vec<u8>,
}

impl Source {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let outline = Outline::from(&file.metadata()?);
        let mut stored: Box<dyn Stored> = if outline.bytes <= READ_BYTES as u64 {
            let mut bytes = vec![0; outline.bytes as usize];
            file.read_exact(&mut bytes)?;
            Box::new(io::Cursor::new(bytes))
        } else {
            Box::new(BufReader::with_capacity(READ_BYTES, file))
        };
        Ok(Self { head: sample(&mut stored, 0, outline.bytes)?, stored, outline })
    }

    /// Stands for the file's first `bytes`.
    pub(super) fn fingerprint(&mut self, bytes: u64) -> io::Result<u64> {
        let head = &self.head[..self.head.len().min(bytes.min(SAMPLE_BYTES) as usize)];
        let tail_start = bytes.saturating_sub(SAMPLE_BYTES).max(SAMPLE_BYTES);
        let tail = sample(&mut self.stored, tail_start, bytes)?;
        // 53 bits survive JSON tools that read every number as a double.
        Ok(xxh3_64_with_seed(&tail, xxh3_64(head)) >> 11)
    }

    /// `breaks` is the number of line breaks before `at`.
    pub(super) fn text_from(mut self, at: Position, breaks: u64) -> io::Result<Text> {
        self.stored.seek(SeekFrom::Start(at.entry))?;
        let len = self.outline.bytes.saturating_sub(at.entry);
        let stored = self.stored.take(len);
        let bytes: Box<dyn BufRead + Send> = if self.head.starts_with(&ZSTD_MAGIC) {
            let inflated = Inflated { frames: zstd::Decoder::with_buffer(stored)?, len, given: 0 };
            Box::new(BufReader::with_capacity(READ_BYTES, inflated))
        } else {
            Box::new(stored)
        };
        Ok(Text { lines: Lines::after(at.skip, breaks), is_cut_short: false, bytes })
    }
}

fn sample(stored: &mut (impl Read + Seek), start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; end.saturating_sub(start).min(SAMPLE_BYTES) as usize];
    if !bytes.is_empty() {
        stored.seek(SeekFrom::Start(start))?;
        stored.read_exact(&mut bytes)?;
    }
    Ok(bytes)
}

/// What is left of a file.
pub(super) struct Text {
    pub(super) lines: Lines,
    /// Whether the file ended in the middle of a compressed frame.
    pub(super) is_cut_short: bool,
    bytes: Box<dyn BufRead + Send>,
}

impl Text {
    /// Reads on, and says whether there may be new lines.
    pub(super) fn fill(&mut self) -> io::Result<bool> {
        if self.lines.has_ended() {
            return Ok(false);
        }
        let bytes = match self.bytes.fill_buf() {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(true),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                self.is_cut_short = true;
                &[]
            }
            bytes => bytes?,
        };
        self.lines.push(bytes);
        let read = bytes.len();
        self.bytes.consume(read);
        Ok(true)
    }
}

struct Inflated {
    frames: zstd::Decoder<'static, Take<Box<dyn Stored>>>,
    /// Of the frames.
    len: u64,
    given: u64,
}

impl Read for Inflated {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let read = self.frames.read(into)?;
        let lines = memchr::memchr2_iter(b'\n', b'\r', &into[..read]).count();
        self.given += (read + lines * BYTES_PER_LINE) as u64;
        let taken = self.len - self.frames.get_ref().limit();
        if self.given.saturating_sub(INFLATED_BYTES_MIN) / INFLATION_RATIO_MAX > taken {
            let excess = format!("it unpacks to over {INFLATION_RATIO_MAX} times its size");
            return Err(io::Error::other(excess));
        }
        Ok(read)
    }
}
