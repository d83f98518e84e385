//! An extension's state as of one commit, in a checksummed file beside the workflow's journal.

use super::{Extension, KeptState};
use crate::{
    codec,
    disk::Folder,
    error::{Damage, StoreError},
    ids::Seq,
    journal::Reach,
    storage::Place,
};

const RELEASE: &str = concat!("flowledger ", env!("CARGO_PKG_VERSION"));
const FOLDER: &str = "extensions";
const SUFFIX: &str = ".snapshot";

/// A snapshot that is ready for the workflow's writer.
#[derive(Debug)]
pub struct Snapshot {
    folder: Folder,
    file: String,
    bytes: Vec<u8>,
}

/// With the workflow's own snapshot, so that a store which shares that shares this too.
fn location(place: &Place, name: &str) -> (Folder, String) {
    (place.derived().join(FOLDER), format!("{name}{SUFFIX}"))
}

fn header<E: Extension>() -> String {
    format!("{RELEASE} events {} layout {}\n", E::VERSION, E::LAYOUT)
}

/// The layout in any extension's header, and what follows the header.
fn split_header(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (header, body) = bytes.split_at(memchr::memchr(b'\n', bytes)? + 1);
    let numbers = str::from_utf8(header).ok()?.strip_prefix(RELEASE)?.strip_prefix(" events ")?;
    Some((numbers.trim_end().split_once(" layout ")?.1.parse().ok()?, body))
}

/// Ties a snapshot to its journal, which may have been replaced or renumbered since.
async fn fingerprint(place: &Place, seq: Seq) -> Result<Option<u32>, StoreError> {
    let page = place.journal.read(Seq(seq.0.saturating_sub(1)), Reach::Written).await?;
    Ok(page.records.iter().next().map(crc32fast::hash))
}

fn read_checked(folder: &Folder, file: &str) -> Result<Option<Vec<u8>>, StoreError> {
    let Some(bytes) = folder.read(file)? else { return Ok(None) };
    let damage = || Damage::new(&folder.path().join(file), 0, "the checksum fails");
    let checked = codec::without_checksum(&bytes).ok_or_else(damage);
    checked.map(|checked| Some(checked.to_vec())).map_err(StoreError::DerivedDamaged)
}

impl Snapshot {
    /// Of `state`, which has been shown the commits up to `seq`.
    pub async fn take<E: Extension>(
        place: &Place,
        seq: Seq,
        state: &E::State,
    ) -> Result<Self, StoreError> {
        let mut bytes = header::<E>().into_bytes();
        let fingerprint = fingerprint(place, seq).await?;
        codec::encode_onto(&mut bytes, &(seq, fingerprint, state))?;
        codec::add_checksum(&mut bytes);
        let (folder, file) = location(place, E::NAME);
        Ok(Self { folder, file, bytes })
    }

    /// The stored state and its seq, if there is one of this layout that fits the journal.
    pub async fn load<E: Extension>(place: &Place) -> Result<Option<(Seq, E::State)>, StoreError> {
        let (folder, file) = location(place, E::NAME);
        let path = folder.path().join(&file);
        let bytes = folder.offload(move |folder| read_checked(folder, &file)).await?;
        let body = bytes.as_ref().and_then(|bytes| bytes.strip_prefix(header::<E>().as_bytes()));
        let Some(body) = body else { return Ok(None) };
        let Some((seq, expected, state)) = codec::decode::<(Seq, Option<u32>, E::State)>(body)
        else {
            let problem = "the state has another layout, or one that bincode cannot read";
            return Err(StoreError::DerivedDamaged(Damage::new(&path, 0, problem)));
        };
        Ok((fingerprint(place, seq).await? == expected).then_some((seq, state)))
    }

    /// The stored state of the extension `name`, undecoded, if there is one that fits the journal.
    pub async fn keep(place: &Place, name: &str) -> Result<Option<KeptState>, StoreError> {
        if let Some(shelf) = place.journal.shelf() {
            shelf.fetch().await?;
        }
        let (folder, file) = location(place, name);
        let bytes = folder.offload(move |folder| read_checked(folder, &file)).await?;
        let parts = bytes.as_deref().and_then(split_header).and_then(|(layout, body)| {
            let ((seq, expected), state) = codec::decode_first::<(Seq, Option<u32>)>(body)?;
            Some((KeptState { seq, layout, state: state.to_vec() }, expected))
        });
        let Some((kept, expected)) = parts else { return Ok(None) };
        Ok((fingerprint(place, kept.seq).await? == expected).then_some(kept))
    }

    /// Its size on disk.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Stores it. Only the workflow's writer may call this.
    pub fn write(&self) -> Result<(), StoreError> {
        self.folder.create()?;
        self.folder.replace(&self.file, &self.bytes)
    }
}

/// Runs `visit` on each snapshot in a workflow's directory.
fn for_each(
    directory: &Folder,
    visit: impl Fn(&Folder, &str) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    let folder = directory.join(FOLDER);
    let names = folder.list()?;
    names.iter().filter(|name| name.ends_with(SUFFIX)).try_for_each(|name| visit(&folder, name))
}

pub(crate) fn audit(directory: &Folder) -> Result<(), StoreError> {
    for_each(directory, |folder, file| read_checked(folder, file).map(drop))
}

pub(crate) fn remove_all(directory: &Folder) -> Result<(), StoreError> {
    for_each(directory, Folder::remove)
}
