//! `status.json`: the host's list of active workflows.

use std::{path::PathBuf, sync::Arc};

use flowledger_ledger::{ids::WorkflowId, input::parse_json, signal::Optional};
use foldhash::HashMap;
use serde::Deserialize;

use super::{Active, EntryFault, STATUS_FILE, SelectionError, WORKFLOWS_DIR};

const DIR_BYTES_MAX: usize = 1024;
/// The ledger's own names beside `workflows`. No workflow may live in or under one.
const RESERVED_IN_ROOT: [&str; 7] =
    ["sessions", "board", "imports", "inbox", "agents", "lock", STATUS_FILE];
/// A workflow's own names, with any extension. Another workflow may live beside them.
const RESERVED_IN_WORKFLOW: [&str; 5] = ["journal", "agent-flow", "snapshot", "index", "lock"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct StatusFile {
    version: Optional<f64>,
    workflows: Optional<Vec<Optional<Entry>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    id: Optional<String>,
    #[serde(rename = "type")]
    kind: Optional<String>,
    started_at: Optional<String>,
    dir: Optional<String>,
}

/// A list that has passed every check. It may be empty.
#[derive(Debug)]
pub(super) struct Listing {
    active: Vec<Active>,
    places: HashMap<WorkflowId, usize>,
    ids: Arc<[WorkflowId]>,
}

impl Listing {
    pub(super) fn parse(text: &str) -> Result<Self, SelectionError> {
        let file: Optional<StatusFile> =
            parse_json(text).map_err(|cause| SelectionError::Unreadable(cause.to_string()))?;
        let file = file.into_option().filter(|file| file.version.get() == Some(&2.0));
        let entries = file.ok_or(SelectionError::MigrationRequired)?.workflows;
        let entries = entries.get().ok_or(SelectionError::NotAList)?.iter().enumerate();
        let active: Vec<Active> = entries
            .map(|(index, entry)| {
                let entry = entry.get().ok_or(EntryFault::NotAnObject);
                let id = entry.as_ref().ok().and_then(|entry| entry.id().ok());
                let checked = entry.and_then(Entry::check);
                checked.map_err(|fault| SelectionError::InvalidEntry { index, id, fault })
            })
            .collect::<Result<_, _>>()?;

        let mut places = HashMap::default();
        for (index, Active { id, .. }) in active.iter().enumerate() {
            if let Some(first) = places.insert(id.clone(), index) {
                return Err(SelectionError::RepeatedId { index, first, id: id.clone() });
            }
        }
        check_apart(&active)?;
        let ids = active.iter().map(|workflow| workflow.id.clone()).collect();
        Ok(Self { active, places, ids })
    }

    pub(super) fn active(&self) -> &[Active] {
        &self.active
    }

    pub(super) fn find(&self, id: &WorkflowId) -> Option<&Active> {
        self.active.get(*self.places.get(id)?)
    }

    pub(super) fn ids(&self) -> Arc<[WorkflowId]> {
        self.ids.clone()
    }
}

impl Entry {
    fn id(&self) -> Result<WorkflowId, EntryFault> {
        Ok(required(&self.id, "id")?.parse()?)
    }

    fn check(&self) -> Result<Active, EntryFault> {
        let id = self.id()?;
        if !matches!(required(&self.kind, "type")?, "plan" | "iteration") {
            return Err(EntryFault::UnknownType);
        }
        required(&self.started_at, "started_at")?;
        Ok(Active { id, dir: checked_dir(required(&self.dir, "dir")?)? })
    }
}

pub(super) fn non_blank(field: &Optional<String>) -> Option<&str> {
    field.get().map(String::as_str).filter(|text| !text.trim().is_empty())
}

fn required<'a>(field: &'a Optional<String>, name: &'static str) -> Result<&'a str, EntryFault> {
    non_blank(field).ok_or(EntryFault::Blank(name))
}

/// Both separators count and case does not, so a list means the same on every system.
fn checked_dir(raw: &str) -> Result<PathBuf, EntryFault> {
    const SEPARATORS: [char; 2] = ['/', '\\'];
    if raw.len() > DIR_BYTES_MAX || raw.contains(char::is_control) {
        return Err(EntryFault::DirUnusable(DIR_BYTES_MAX));
    }
    let names: Vec<_> = raw.split(SEPARATORS).filter(|name| !matches!(*name, "" | ".")).collect();
    let has_drive = names.iter().any(|name| name.as_bytes().get(1) == Some(&b':'));
    if raw.starts_with(SEPARATORS) || has_drive || names.contains(&"..") {
        return Err(EntryFault::DirEscapes);
    }
    let reserved = match names[..] {
        [] => Some("."),
        [only] if only.eq_ignore_ascii_case(WORKFLOWS_DIR) => Some(WORKFLOWS_DIR),
        [first, ..] => RESERVED_IN_ROOT.into_iter().find(|name| first.eq_ignore_ascii_case(name)),
    };
    reserved.map_or_else(|| Ok(names.iter().collect()), |name| Err(EntryFault::DirReserved(name)))
}

/// No two workflows may write the same files.
fn check_apart(active: &[Active]) -> Result<(), SelectionError> {
    let dirs: Vec<PathBuf> =
        active.iter().map(|one| one.dir.to_string_lossy().to_lowercase().into()).collect();
    let invalid = |index: usize, fault| {
        let id = Some(active[index].id.clone());
        Err(SelectionError::InvalidEntry { index, id, fault })
    };
    let mut owners = HashMap::default();
    for (index, dir) in dirs.iter().enumerate() {
        if let Some(first) = owners.insert(dir.as_path(), &active[index].id) {
            return invalid(index, EntryFault::DirRepeated(first.clone()));
        }
    }
    for (index, dir) in dirs.iter().enumerate() {
        let mut own_files = dir.ancestors().filter(|path| {
            path.file_prefix()
                .is_some_and(|name| RESERVED_IN_WORKFLOW.iter().any(|own| name == *own))
        });
        if let Some(&outer) = own_files.find_map(|path| owners.get(path.parent()?)) {
            return invalid(index, EntryFault::DirNested(outer.clone()));
        }
    }
    Ok(())
}
