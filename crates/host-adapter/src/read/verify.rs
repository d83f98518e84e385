//! Checking every stored byte of a ledger, and repairing it.

use flowledger_ledger::{
    disk::Folder,
    error::{Damage, StoreError},
    ids::Seq,
    pipeline::{FLOW_FILE, audit_flow_file, set_flow_file_aside},
    read_model::ReadModel,
    storage::{Place, Storage},
    store::{self, Audit, Loaded, Origin},
};

use super::{
    BOARD_DIR, IMPORTS_DIR, check_without_stored_tail,
    discovery::{Discovered, INCOMPLETE_BACKUP_FILE, discover_with_damage, read_listed},
};
use crate::{
    Error, Flow,
    engine::{Routes, SESSIONS_DIR, restore_routes},
    selection::Active,
};

/// Checks every journal, snapshot, index and `agent-flow.jsonl`. It works beside a writer.
pub async fn verify(storage: impl Into<Storage>) -> Result<Audit, Error> {
    let storage = storage.into();
    let mut audit = Audit::default();
    for (_, found) in audit_plain_journals(&storage).await? {
        audit.add(found);
    }
    let Discovered { workflows, damage } = find_workflows(&storage).await?;
    audit.damage.extend(damage);
    for workflow in &workflows {
        audit.add(audit_workflow(&storage, workflow).await?);
    }
    Ok(audit)
}

/// Keeps damaged bytes aside, salvages the records around them, and rebuilds what derives from
/// them. Returns the damage that it found. It needs the ledger to itself.
pub async fn repair(storage: impl Into<Storage>) -> Result<Vec<Damage>, Error> {
    let storage = storage.into();
    let lock = storage.root().offload(|root| root.lock()).await?;
    let plain_audits = audit_plain_journals(&storage).await?;
    // Before `sessions/` is repaired, so that `status.json` is searched if that is damaged.
    let mut workflows = find_workflows(&storage).await?.workflows;
    let mut found = Vec::new();
    for (place, audit) in plain_audits {
        found.extend(repair_if_damaged(&place, audit).await?);
    }
    let routed = find_workflows(&storage).await?;
    workflows.retain(|active| routed.workflows.iter().all(|other| other.dir != active.dir));
    workflows.splice(..0, routed.workflows);
    found.extend(routed.damage);
    for workflow in &workflows {
        let place = storage.place(&workflow.dir);
        let damage = repair_if_damaged(&place, audit_workflow(&storage, workflow).await?).await?;
        if !damage.is_empty() {
            place.folder.offload(set_flow_file_aside).await?;
        }
        found.extend(damage);
        if storage.has_file_journals() {
            // This recreates a deleted directory.
            place.folder.offload(Folder::lock).await?;
        }
    }
    if storage.fleet().is_none() {
        let listed = storage.root().offload(|root| Ok(read_listed(root))).await?;
        found.extend(restore_routes(&storage, &workflows, &listed).await?);
        storage.root().offload(|root| root.remove(INCOMPLETE_BACKUP_FILE)).await?;
    }
    drop(lock);
    if !found.is_empty() {
        Flow::builder(storage).resume().open().await?.shutdown().await?;
    }
    Ok(found)
}

/// The journals that are no workflow's.
async fn audit_plain_journals(storage: &Storage) -> Result<Vec<(Place, Audit)>, StoreError> {
    #[cfg(feature = "import")]
    use crate::import::audit as audit_imports;
    #[cfg(feature = "board")]
    use flowledger_task_board::audit as audit_board;
    #[cfg(not(feature = "board"))]
    use store::audit_unread as audit_board;
    #[cfg(not(feature = "import"))]
    use store::audit_unread as audit_imports;

    let places = [SESSIONS_DIR, BOARD_DIR, IMPORTS_DIR].map(|dir| storage.place(dir));
    let [sessions, board, imports] = &places;
    let audits = [
        store::audit::<Routes>(sessions).await?,
        audit_board(board).await?,
        audit_imports(imports).await?,
    ];
    Ok(places.into_iter().zip(audits).collect())
}

async fn find_workflows(storage: &Storage) -> Result<Discovered, StoreError> {
    let routes =
        match Loaded::<Routes>::read_only(&storage.place(SESSIONS_DIR), Origin::Snapshot).await {
            // That has been reported, and other files show the workflows too.
            Err(StoreError::Damaged(_)) => Routes::default(),
            loaded => loaded?.store.state,
        };
    discover_with_damage(storage, Some(&routes)).await
}

async fn audit_workflow(storage: &Storage, workflow: &Active) -> Result<Audit, StoreError> {
    let place = &storage.place(&workflow.dir);
    let mut audit = store::audit::<ReadModel>(place).await?;
    if audit.damage.is_empty() {
        audit.note(check_without_stored_tail(storage, &workflow.dir).await)?;
    }
    if audit.damage.is_empty() {
        let file = place.folder.offload(|folder| folder.read(FLOW_FILE)).await?.unwrap_or_default();
        let store = Loaded::<ReadModel>::read_only(place, Origin::Snapshot).await?.store;
        if store.seq() > Seq::ZERO && audit.torn.is_empty() {
            audit.damage.extend(audit_flow_file(&place.folder, &file, store.rows()));
        }
        // Only we write that key. Without a snapshot, it is all that shows a journal to be gone.
        if store.seq() == Seq::ZERO && memchr::memmem::find(&file, br#""dispatchId":"#).is_some() {
            let problem = format!("the commits that {FLOW_FILE} was written from are gone");
            audit.damage.push(Damage::new(&place.folder.path().join("journal"), 0, problem));
        }
    }
    Ok(audit)
}

async fn repair_if_damaged(place: &Place, audit: Audit) -> Result<Vec<Damage>, StoreError> {
    if audit.damage.is_empty() {
        return Ok(Vec::new());
    }
    let mut found = store::repair(place).await?;
    let journal_files: Vec<_> = found.iter().map(|damage| damage.file.clone()).collect();
    found.extend(audit.damage.into_iter().filter(|damage| !journal_files.contains(&damage.file)));
    Ok(found)
}
