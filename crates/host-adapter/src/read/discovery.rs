//! Finding a ledger's workflows, including those whose journal has been deleted.

use std::path::{Path, PathBuf};

use flowledger_ledger::{
    disk::Folder,
    error::{Damage, StoreError},
    journal::FileJournal,
    pipeline::{FLOW_FILE, check_flow_file},
    storage::Storage,
    store::has_snapshot,
    writer::Writer,
};
use foldhash::HashSet;

use super::{BOARD_DIR, IMPORTS_DIR};
use crate::{
    engine::{Routes, SESSIONS_DIR},
    selection::{Active, Registry},
};

/// Exists in the root of a backup until the backup is complete.
pub(super) const INCOMPLETE_BACKUP_FILE: &str = "backup-incomplete";

#[derive(Default)]
pub(super) struct Discovered {
    pub(super) workflows: Vec<Active>,
    /// Losses that reading the workflows' journals would not reveal.
    pub(super) damage: Vec<Damage>,
}

/// Every workflow that has been written to, listed or not. Fails if one is known to be missing.
pub(crate) async fn discover(
    storage: &Storage,
    routes: Option<&Routes>,
) -> Result<Vec<Active>, StoreError> {
    let Discovered { workflows, mut damage } = discover_with_damage(storage, routes).await?;
    damage.pop().map_or(Ok(workflows), |damage| Err(StoreError::Damaged(damage)))
}

pub(super) async fn discover_with_damage(
    storage: &Storage,
    routes: Option<&Routes>,
) -> Result<Discovered, StoreError> {
    let mut workflows: Vec<Active> = routes.into_iter().flat_map(Routes::workflows).collect();
    if let Some(fleet) = storage.fleet() {
        let routed: HashSet<_> = workflows.iter().map(|active| active.dir.clone()).collect();
        let usual_dir = get_usual_dir();
        let usual = |dir: PathBuf| {
            let id = dir.strip_prefix(&usual_dir).ok()?.to_str()?.parse().ok()?;
            (!routed.contains(&dir)).then_some(Active { id, dir })
        };
        workflows.extend(fleet.list().await?.into_iter().filter_map(|(dir, _)| usual(dir)));
        return Ok(Discovered { workflows, damage: Vec::new() });
    }
    // Only on a real file system does a claim leave a directory behind.
    let has_directories = storage.has_file_journals() && storage.root().is_shared();
    let joined =
        has_directories.then(|| routes.into_iter().flat_map(Routes::joined_dirs).collect());
    let mut found = storage.root().offload(move |root| scan(root, workflows, joined)).await?;
    // Its journal need not be a directory, and no route records it.
    let default = Active::default();
    if !found.workflows.iter().any(|active| active.dir == default.dir)
        && storage.place(&default.dir).has_records().await?
    {
        found.workflows.push(default);
    }
    Ok(found)
}

fn get_usual_dir() -> PathBuf {
    Active::default().dir.with_file_name("")
}

/// Adds to the routed `workflows` those that only files under `root` show. `joined` are the
/// directories that must exist, if the storage has directories.
fn scan(
    root: &Folder,
    mut workflows: Vec<Active>,
    joined: Option<Vec<PathBuf>>,
) -> Result<Discovered, StoreError> {
    let mut written = FileJournal::list_written(root)?;
    written.retain(|dir| ![SESSIONS_DIR, BOARD_DIR].iter().any(|own| dir == Path::new(own)));
    let with_tail: HashSet<_> = written.iter().cloned().collect();
    let mut seen: HashSet<_> = workflows.iter().map(|active| active.dir.clone()).collect();

    let default = Active::default();
    let mut candidates = Vec::new();
    // If `sessions/` has lost commits, only `status.json` has the ids and the unusual directories.
    if seen.is_empty() || written.iter().any(|dir| *dir != default.dir && !seen.contains(dir)) {
        candidates = read_listed(root);
        candidates.retain(|active| active.dir != default.dir);
    }
    let usual_dir = get_usual_dir();
    let usual = root.join(&usual_dir).list()?.into_iter().map(|name| usual_dir.join(name));
    candidates.extend(usual.chain(written).filter_map(|dir| {
        let id = dir.file_name()?.to_str()?.parse().ok()?;
        Some(Active { id, dir })
    }));
    for active in candidates {
        if seen.insert(active.dir.clone())
            && (with_tail.contains(&active.dir) || was_written_to(&root.join(&active.dir))?)
        {
            workflows.push(active);
        }
    }

    let mut damage = Vec::new();
    let has_directories = joined.is_some();
    let mut joined = joined.unwrap_or_default();
    if has_directories && workflows.is_empty() && has_import_without_stored_tail(root)? {
        joined.push(default.dir.clone());
        workflows.push(default);
    }
    for dir in joined.iter().filter(|dir| !with_tail.contains(*dir)) {
        let directory = root.join(dir);
        if directory.list()?.is_empty() {
            let problem = "this workflow has been written to, but its directory is gone";
            damage.push(Damage::new(&directory.path().join("journal"), 0, problem));
        }
    }
    if root.read(INCOMPLETE_BACKUP_FILE)?.is_some() {
        let problem = "this backup is incomplete until `flowledger backup` succeeds";
        damage.push(Damage::new(&root.path().join(INCOMPLETE_BACKUP_FILE), 0, problem));
    }
    Ok(Discovered { workflows, damage })
}

/// Whether release 0.1.0 has imported logs into `default`, of which it kept no other record.
fn has_import_without_stored_tail(root: &Folder) -> Result<bool, StoreError> {
    let imports = root.join(IMPORTS_DIR);
    Ok(!imports.join("journal").list()?.is_empty()
        && FileJournal::list_written(&imports)?.is_empty()
        && root.join(SESSIONS_DIR).list()?.is_empty())
}

/// The workflows in the `status.json` under `root`. None if it is missing or invalid.
pub(super) fn read_listed(root: &Folder) -> Vec<Active> {
    Registry::new(root.path().to_owned()).listing().ok().flatten().unwrap_or_default().to_vec()
}

/// Also if its journal has gone since, so that the loss is reported.
fn was_written_to(workflow: &Folder) -> Result<bool, StoreError> {
    let names = workflow.list()?;
    let has = |expected| names.iter().any(|name| name == expected);
    Ok(has("journal") || has("lock") && has(FLOW_FILE) || has("index") && has_snapshot(workflow)?)
}

/// Fails if the workflow in `dir` has no stored tail, as in a store of release 0.1.0, and its
/// `agent-flow.jsonl` shows that commits are lost. Call it before a claim, which stores the tail.
pub(crate) async fn check_without_stored_tail(
    storage: &Storage,
    dir: &Path,
) -> Result<(), StoreError> {
    if !storage.has_file_journals() {
        return Ok(());
    }
    let owned_dir = dir.to_owned();
    if storage.root().offload(move |root| FileJournal::has_stored_tail(root, &owned_dir)).await? {
        return Ok(());
    }
    Box::pin(check_flow_file(&storage.place(dir))).await
}

/// Stores the tail of a board that only release 0.1.0 has written, whether or not it is opened now.
pub(crate) async fn store_missing_board_tail(storage: &Storage) -> Result<(), StoreError> {
    let lacks_tail = |root: &Folder| {
        Ok(!root.join(BOARD_DIR).join("journal").list()?.is_empty()
            && !FileJournal::has_stored_tail(root, BOARD_DIR.as_ref())?)
    };
    if !storage.has_file_journals() || !storage.root().offload(lacks_tail).await? {
        return Ok(());
    }
    let mut writer = Writer::spawn(storage.place(BOARD_DIR), None);
    let claimed = writer.claim().await;
    writer.close().await.and(claimed.map(drop))
}
