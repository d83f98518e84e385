//! The snapshot file: a checksum, a layout, the state, and the runs that go with it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::{
    codec,
    disk::Folder,
    error::{Damage, StoreError},
    history::{Frozen, History, Run, RunOutline},
    ids::Seq,
    storage::Place,
};

const FOLDER: &str = "index";
const FILE: &str = "snapshot";
/// Raise it whenever runs or their filters change shape.
const RUN_LAYOUT: u32 = 2;

#[derive(Serialize, Deserialize)]
pub(super) struct Snapshot {
    pub(super) seq: Seq,
    pub(super) last_crc: u32,
    #[serde(with = "serde_bytes")]
    pub(super) state: Vec<u8>,
    pub(super) companions: Vec<ByteBuf>,
}

/// Another release may fold the same events differently, so it trusts no snapshot but its own.
/// The layout's number and a line break follow.
fn header() -> String {
    format!("flowledger {} runs {RUN_LAYOUT} layout ", env!("CARGO_PKG_VERSION"))
}

fn after_header(bytes: &[u8], layout: Option<u32>) -> Option<&[u8]> {
    let rest = bytes.strip_prefix(header().as_bytes())?;
    let (number, rest) = rest.split_at(memchr::memchr(b'\n', rest)?);
    layout.is_none_or(|layout| number == layout.to_string().as_bytes()).then(|| &rest[1..])
}

/// The last commit that the snapshot in `directory` covers. Unlike its state, that can also be read
/// from a snapshot with another layout or of release 0.1.0. Zero if there is no such snapshot.
pub(super) fn read_covered_seq(directory: &Folder) -> Result<Seq, StoreError> {
    let bytes = directory.join(FOLDER).read(FILE)?.unwrap_or_default();
    let seq = codec::without_checksum(&bytes).and_then(|checked| {
        let (first_line, body) = checked.split_at(memchr::memchr(b'\n', checked)? + 1);
        let is_known = first_line.starts_with(header().as_bytes())
            || first_line.starts_with(b"flowledger 0.1.0 ");
        codec::decode_first(body).filter(|_| is_known).map(|(seq, _)| seq)
    });
    Ok(seq.unwrap_or_default())
}

pub(super) fn damage(directory: &Folder, problem: impl Into<String>) -> Damage {
    Damage::new(&directory.path().join(FOLDER).join(FILE), 0, problem)
}

/// Whether `directory` has a snapshot, of any release.
pub fn has_snapshot(directory: &Folder) -> Result<bool, StoreError> {
    Ok(directory.join(FOLDER).list()?.iter().any(|name| name == FILE))
}

/// Removes every file in the index but those that `keep` names.
pub(super) fn sweep(directory: &Folder, keep: &[&str]) -> Result<(), StoreError> {
    let folder = directory.join(FOLDER);
    let names = folder.list()?;
    let mut stale = names.iter().filter(|name| is_ours(name) && !keep.contains(&name.as_str()));
    stale.try_for_each(|name| folder.remove(name))?;
    // A snapshot that is discarded must not come back after a power cut.
    if keep.is_empty() && !names.is_empty() { folder.sync() } else { Ok(()) }
}

fn is_ours(name: &str) -> bool {
    name.starts_with(FILE) || name.ends_with(".run")
}

/// Copies the index of `source`, which nobody is writing. Returns the commit of its newest run, or
/// `None` if it has no snapshot.
pub(super) fn copy(source: &Folder, target: &Folder) -> Result<Option<Seq>, StoreError> {
    const STEP_BYTES: usize = 1 << 20;
    if !has_snapshot(source)? {
        return Ok(None);
    }
    let (source, target) = (source.join(FOLDER), target.join(FOLDER));
    let names = source.list()?;
    for name in names.iter().filter(|name| is_ours(name)) {
        let (from, to) = (source.open(name)?, target.create_anew(name)?);
        for offset in (0..from.size()?).step_by(STEP_BYTES) {
            to.write_at(&from.read_at(offset, STEP_BYTES)?, offset)?;
        }
    }
    let runs = names.iter().filter_map(|name| name.strip_suffix(".run")?.parse().ok());
    Ok(Some(Seq(runs.max().unwrap_or(0))))
}

impl Snapshot {
    pub(super) fn write(
        self,
        directory: &Folder,
        layout: u32,
        history: Frozen,
    ) -> Result<Vec<Arc<Run>>, StoreError> {
        let folder = directory.join(FOLDER);
        folder.create()?;
        let runs = history.write(&folder, self.seq)?;
        let outlines: Vec<&RunOutline> = runs.iter().map(|run| run.outline()).collect();
        let mut bytes = format!("{}{layout}\n", header()).into_bytes();
        codec::encode_onto(&mut bytes, &(&self, &outlines))?;
        codec::add_checksum(&mut bytes);
        folder.replace(FILE, &bytes)?;
        let keep: Vec<&str> = outlines.iter().map(|run| run.name.as_str()).chain([FILE]).collect();
        sweep(directory, &keep)?;
        Ok(runs)
    }

    /// The snapshot in `place`, if there is one of this layout. `None` takes any.
    pub(super) async fn fetch(
        place: &Place,
        layout: Option<u32>,
    ) -> Result<Option<(Self, History)>, StoreError> {
        if let Some(shelf) = place.journal.shelf() {
            shelf.fetch().await?;
        }
        place.derived().offload(move |folder| Self::read(folder, layout)).await
    }

    fn read(
        directory: &Folder,
        layout: Option<u32>,
    ) -> Result<Option<(Self, History)>, StoreError> {
        // A writer may replace the snapshot and remove its runs between our two steps.
        for _ in 0..3 {
            match Self::read_once(directory, layout) {
                Err(error) if error.is_not_found() => {}
                result => return result,
            }
        }
        Err(StoreError::DerivedDamaged(damage(directory, "a file that it names is missing")))
    }

    fn read_once(
        directory: &Folder,
        layout: Option<u32>,
    ) -> Result<Option<(Self, History)>, StoreError> {
        let folder = directory.join(FOLDER);
        let Some(bytes) = folder.read(FILE)? else { return Ok(None) };
        let damaged = || StoreError::DerivedDamaged(damage(directory, "the checksum fails"));
        let checked = codec::without_checksum(&bytes).ok_or_else(damaged)?;
        let Some(body) = after_header(checked, layout) else { return Ok(None) };
        let (snapshot, outlines): (Self, Vec<RunOutline>) =
            codec::decode(body).ok_or_else(damaged)?;
        let runs = outlines.into_iter().map(|outline| Run::open(&folder, outline).map(Arc::new));
        Ok(Some((snapshot, History::from_runs(runs.collect::<Result<_, _>>()?))))
    }
}
