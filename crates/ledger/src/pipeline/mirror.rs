//! Keeping `agent-flow.jsonl` in step with the journal, without slowing it.

use std::{collections::HashSet, io, time::Duration};

use serde::Deserialize;
use tokio::task::JoinHandle;

use super::Message;
use crate::{
    actor::Address,
    disk::Folder,
    error::{Damage, StoreError},
    ids::{DispatchId, Seq},
    input::{self, NotText},
    read_model::{ROWS_MAX, ReadModel, Rows},
    storage::Place,
    store::{Loaded, Origin, Store},
    writer::Writer,
};

/// The file's name, in a workflow's directory.
pub const FLOW_FILE: &str = "agent-flow.jsonl";
/// On reaching [`ROWS_MAX`] the file is cut back to this many.
const ROWS_AFTER_CUT: usize = ROWS_MAX / 2;
/// A larger file is refused. The format's writers cut it back long before.
const FILE_BYTES_MAX: u64 = 64 << 20;
const FILE_LINES_MAX: usize = 100_000;
/// Under load, rows are gathered for this long. Most are then cut before they are ever encoded.
const PAUSE: Duration = Duration::from_millis(25);

/// The rows in a workflow's `agent-flow.jsonl`, whoever wrote it.
pub fn read_flow_file(folder: &Folder) -> Result<Vec<String>, StoreError> {
    read(folder).map(|(_, lines)| lines)
}

/// The file's bytes and its lines.
fn read(folder: &Folder) -> Result<(Vec<u8>, Vec<String>), StoreError> {
    let file = match folder.open(FLOW_FILE) {
        Err(error) if error.is_not_found() => return Ok(Default::default()),
        file => file?,
    };
    let too_large = |limit: String| {
        let cause = io::Error::other(format!("it has over {limit}; move it away")).into();
        Err(StoreError::Io { action: "read", path: file.path().to_owned(), cause })
    };
    if file.size()? > FILE_BYTES_MAX {
        return too_large(format!("{} MiB", FILE_BYTES_MAX >> 20));
    }
    let bytes = file.read_from(0)?;
    let lines = lines(&bytes);
    if lines.len() > FILE_LINES_MAX {
        return too_large(format!("{FILE_LINES_MAX} lines"));
    }
    Ok((bytes, lines))
}

fn lines(bytes: &[u8]) -> Vec<String> {
    let text = input::decode(bytes).unwrap_or_else(NotText::into_lossy);
    let records = input::lines(&text).flat_map(input::records);
    records.take(FILE_LINES_MAX + 1).map(str::to_owned).collect()
}

fn file_of(lines: &[String]) -> Vec<u8> {
    lines.iter().flat_map(|line| [line.as_bytes(), b"\n"]).collect::<Vec<_>>().concat()
}

/// The first line of `file` that is not one of `rows`, which were read after it. The file may lag
/// behind the journal, and a crash may have cut its last line short.
pub fn audit_flow_file(folder: &Folder, file: &[u8], rows: &Rows) -> Option<Damage> {
    let newest = rows.lines(ROWS_MAX);
    let known: HashSet<&[u8]> = newest.iter().map(String::as_bytes).collect();
    let lines = || file.split_inclusive(|byte| *byte == b'\n').filter_map(<[u8]>::split_last);
    let first_known = lines().position(|(_, body)| known.contains(body));
    let reaches_further_back = rows.total() > ROWS_MAX as u64
        && lines().nth(first_known?).is_some_and(|(_, body)| body == newest[0].as_bytes());
    let too_old = first_known.filter(|_| reaches_further_back).unwrap_or(0);
    let mut offset = 0;
    for (position, (last, body)) in lines().enumerate() {
        if position >= too_old && known.contains(body) != (*last == b'\n') {
            let path = folder.path().join(FLOW_FILE);
            return Some(Damage::new(&path, offset, "the journal has no such row"));
        }
        offset += body.len() as u64 + 1;
    }
    None
}

/// The fields of a row that name the commit it was written from.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DispatchRow {
    kind: String,
    dispatch_id: DispatchId,
}

impl DispatchRow {
    fn is_in(&self, store: &Store<ReadModel>) -> Result<bool, StoreError> {
        let Some(entry) = store.entry(self.dispatch_id)? else {
            return store.is_pruned(self.dispatch_id.key());
        };
        Ok(match self.kind.as_str() {
            "settle" => entry.dispatch.ended_at.is_some(),
            "subagent-link" => entry.dispatch.child_id.is_some(),
            _ => true,
        })
    }
}

/// Fails if the journal lacks the commit of the file's last row about a dispatch. A row is written
/// only after its commit is durable, so that commit has been lost.
pub async fn check_flow_file(place: &Place) -> Result<(), StoreError> {
    let parse = |line: String| Some((serde_json::from_str::<DispatchRow>(&line).ok()?, line));
    let lines = place.folder.offload(read_flow_file).await?;
    let Some((row, line)) = lines.into_iter().rev().find_map(parse) else { return Ok(()) };
    let is_recorded = |store: &Store<ReadModel>| {
        Ok(row.is_in(store)? || store.rows().lines(ROWS_MAX).contains(&line))
    };
    if Loaded::read_only(place, Origin::Snapshot).await?.query(place, is_recorded).await? {
        return Ok(());
    }
    let problem = format!("the commits that {FLOW_FILE} was written from are gone");
    Err(StoreError::Damaged(Damage::new(&place.folder.path().join("journal"), 0, problem)))
}

/// Moves the file aside, for the next writer to make anew. The caller must keep writers out.
pub fn set_flow_file_aside(folder: &Folder) -> Result<(), StoreError> {
    folder.read(FLOW_FILE)?.map_or(Ok(()), |bytes| folder.rename(FLOW_FILE, &kept_name(&bytes)))
}

/// Removes the file, for the next writer to make anew. The caller must keep writers out.
pub fn remove_flow_file(folder: &Folder) -> Result<(), StoreError> {
    folder.remove(FLOW_FILE)
}

fn kept_name(bytes: &[u8]) -> String {
    format!("agent-flow.kept-{:08x}.jsonl", crc32fast::hash(bytes))
}

pub(super) struct Mirror {
    /// What was there on opening, until it has been compared with the journal's rows.
    found: Option<Vec<u8>>,
    /// `None` when the file has to be written anew.
    rows_in_file: Option<usize>,
    /// How many rows there had ever been at the last write.
    total: u64,
    /// Says whether the write succeeded.
    writing: Option<JoinHandle<bool>>,
}

impl Mirror {
    /// Also returns the lines that the file holds.
    pub(super) async fn open(folder: &Folder) -> Result<(Self, Vec<String>), StoreError> {
        let (found, lines) = folder.offload(read).await?;
        Ok((Self { found: Some(found), rows_in_file: None, total: 0, writing: None }, lines))
    }

    pub(super) async fn finish(&mut self) {
        if let Some(writing) = self.writing.take()
            && !writing.await.unwrap_or(false)
        {
            self.rows_in_file = None;
        }
    }

    /// Has the writer add the rows that the file lacks, unless it is still at the last ones.
    pub(super) fn catch_up(
        &mut self,
        rows: &Rows,
        writer: &Writer,
        tail: Seq,
        recorder: &Address<Message>,
    ) {
        if self.writing.is_some() || rows.total() == self.total {
            return;
        }
        let foreign = self.found.take().and_then(|found| self.compare(found, rows));
        let new = (rows.total() - std::mem::replace(&mut self.total, rows.total())) as usize;
        let wanted = self.rows_in_file.unwrap_or(rows.total() as usize - new) + new;
        let appends = self.rows_in_file.is_some() && wanted < ROWS_MAX;
        let kept =
            if wanted < ROWS_MAX { wanted } else { ROWS_AFTER_CUT + wanted % ROWS_AFTER_CUT };
        self.rows_in_file = Some(kept);
        let bytes = file_of(&rows.lines(if appends { new } else { kept }));
        if bytes.is_empty() {
            return;
        }

        let written = writer.derive(tail, move |folder| {
            if let Some(foreign) = foreign {
                folder.replace_durably(&kept_name(&foreign), &foreign)?;
            }
            if !appends {
                return folder.replace(FLOW_FILE, &bytes);
            }
            let file = folder.open_or_create(FLOW_FILE)?;
            file.write_at(&bytes, file.size()?)
        });
        let recorder = recorder.clone();
        self.writing = Some(tokio::spawn(async move {
            let written = written.await.is_ok_and(|written| written.is_ok());
            tokio::spawn(async move {
                tokio::time::sleep(PAUSE).await;
                recorder.tell(Message::MirrorIdle);
            });
            written
        }));
    }

    /// Goes on from the file if it is a stretch of our rows. Otherwise returns it, if it has lines
    /// that we did not write and that writing it anew would destroy.
    fn compare(&mut self, found: Vec<u8>, rows: &Rows) -> Option<Vec<u8>> {
        let (theirs, ours) = (lines(&found), rows.lines(ROWS_MAX));
        let lacking =
            (0..=ours.len()).find(|lacking| ours[..ours.len() - lacking].ends_with(&theirs));
        if let Some(lacking) = lacking.filter(|_| !theirs.is_empty() && file_of(&theirs) == found) {
            (self.rows_in_file, self.total) = (Some(theirs.len()), rows.total() - lacking as u64);
            return None;
        }
        let ours: HashSet<&String> = ours.iter().collect();
        let foreign = |line: &String| !ours.contains(line) && !line.contains(r#""dispatchId":"#);
        theirs.iter().any(foreign).then_some(found)
    }
}
