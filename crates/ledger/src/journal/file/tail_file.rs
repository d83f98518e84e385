//! The last durable seq of a journal, stored outside the journal's directory.
//!
//! The file is written after a commit's sync and is never synced itself. A crash can leave it
//! behind the journal or empty, but never ahead, so a journal that ends before it has lost records.
//!
//! It holds the same 16-byte slot twice. A slot never spans a sector, and a write that fails half
//! way leaves both slots valid.

use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use xxhash_rust::xxh3::xxh3_128;

use crate::{
    disk::{File, Folder},
    error::{Damage, StoreError},
    ids::Seq,
};

const DIRECTORY: &str = "tails";
const SUFFIX: &str = ".tail";
/// For a journal whose escaped path exceeds `ESCAPED_BYTES_MAX`, and is replaced by its hash.
const HASHED_SUFFIX: &str = ".hashed-tail";
const ESCAPED_BYTES_MAX: usize = 240;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'/').add(b'%');
const SLOT_BYTES: usize = 16;
const SEQ_DIGITS: usize = 11;

/// The location of one journal's tail file.
#[derive(Clone)]
pub(super) struct TailFile {
    directory: Folder,
    name: String,
}

/// The contents of a tail file.
#[derive(Default)]
pub(super) struct StoredTail {
    /// Zero if the file is missing or has no valid slot.
    pub(super) seq: Seq,
    /// A slot that no write, complete or not, can have produced.
    pub(super) damage: Option<Damage>,
}

/// The directories, relative to `root`, of the journals that have a tail file there.
pub(super) fn list_journals(root: &Folder) -> Result<Vec<PathBuf>, StoreError> {
    let decode = |name: &String| {
        let path = percent_decode_str(name.strip_suffix(SUFFIX)?).decode_utf8().ok()?;
        let is_relative = path.split('/').all(|part| !matches!(part, "" | "." | ".."));
        is_relative.then(|| PathBuf::from(&*path))
    };
    Ok(root.join(DIRECTORY).list()?.iter().filter_map(decode).collect())
}

fn encode_slot(seq: Seq) -> String {
    let digits = format!("{:0SEQ_DIGITS$x}", seq.0);
    format!("{digits}{:04x}\n", crc32fast::hash(digits.as_bytes()) as u16)
}

fn decode_slot(slot: &[u8; SLOT_BYTES]) -> Option<Seq> {
    let seq = Seq(u64::from_str_radix(str::from_utf8(&slot[..SEQ_DIGITS]).ok()?, 16).ok()?);
    (encode_slot(seq).as_bytes() == slot).then_some(seq)
}

impl TailFile {
    /// The tail file of the journal in `dir`, which is relative to `root`.
    pub(super) fn new(root: &Folder, dir: &Path) -> Self {
        let escaped = utf8_percent_encode(&dir.to_string_lossy(), ESCAPED).to_string();
        let name = if escaped.len() <= ESCAPED_BYTES_MAX {
            format!("{escaped}{SUFFIX}")
        } else {
            format!("{:032x}{HASHED_SUFFIX}", xxh3_128(escaped.as_bytes()))
        };
        Self { directory: root.join(DIRECTORY), name }
    }

    /// Call it before reading the journal, since a concurrent writer extends both.
    pub(super) fn read(&self) -> Result<StoredTail, StoreError> {
        let bytes = match self.directory.open(&self.name) {
            Err(error) if error.is_not_found() => return Ok(StoredTail::default()),
            file => file?.read_at(0, 2 * SLOT_BYTES)?,
        };
        let slots = bytes.as_chunks::<SLOT_BYTES>().0;
        // A power loss leaves zeros where a write did not reach the disk.
        let is_damaged = |slot: &[u8; _]| !slot.contains(&0) && decode_slot(slot).is_none();
        let damage = slots.iter().position(is_damaged).map(|index| {
            let path = self.directory.path().join(&self.name);
            Damage::new(&path, (index * SLOT_BYTES) as u64, "the checksum fails")
        });
        let seq = slots.iter().filter_map(decode_slot).min().unwrap_or_default();
        Ok(StoredTail { seq, damage })
    }

    /// Stores `seq`, which must be durable. `open_file` caches the descriptor between calls.
    pub(super) fn write(&self, open_file: &mut Option<File>, seq: Seq) -> Result<(), StoreError> {
        let file = match open_file {
            Some(file) => file,
            None => {
                self.directory.create()?;
                open_file.insert(self.directory.open_or_create(&self.name)?)
            }
        };
        file.write_at(encode_slot(seq).repeat(2).as_bytes(), 0)
    }
}

impl StoredTail {
    pub(super) fn read(tail_file: Option<&TailFile>) -> Result<Self, StoreError> {
        Ok(tail_file.map(TailFile::read).transpose()?.unwrap_or_default())
    }

    /// Fails if the journal, which ends with record `tail` at `offset` of `file`, has lost records.
    pub(super) fn check(&self, tail: Seq, file: &Path, offset: u64) -> Result<(), StoreError> {
        if tail >= self.seq {
            return Ok(());
        }
        let problem = format!("record {} was synced, but all after {tail} are gone", self.seq);
        Err(StoreError::Damaged(Damage::new(file, offset, problem)))
    }
}
