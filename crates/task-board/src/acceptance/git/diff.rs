//! Compares two snapshots.

use std::{io, path::Path, sync::Arc, time::Duration};

use similar::{ChangeTag, TextDiff};

use super::{
    Git, files,
    manifest::{self, FileId, Manifest},
};
use crate::acceptance::{
    FileChange, Snapshot,
    fingerprint::{self, SMALL_FILE_BYTES_MAX},
    workspace::FILES_LISTED_MAX,
};

/// After this, the diff of one file is valid but not minimal.
const DIFF_TIMEOUT: Duration = Duration::from_millis(500);

impl Git {
    pub(super) async fn compare(
        &self,
        root: &Path,
        from: &Snapshot,
        to: &Snapshot,
    ) -> io::Result<Vec<FileChange>> {
        let old = Manifest::from_snapshot(from, &self.cache.lock())?;
        let new = Manifest::from_snapshot(to, &self.cache.lock())?;
        let old_files = old.apply_to(self.list_committed(root, &old.commits).await?);
        let new_files = new.apply_to(self.list_committed(root, &new.commits).await?);
        let mut changes = Vec::new();
        let paths: Vec<_> = manifest::list_differences(&old_files, &new_files).collect();
        for path in paths {
            let mut change =
                FileChange { path: path.display().to_string(), lines: None, diff: None };
            if changes.len() < FILES_LISTED_MAX
                && let Some(old) = self.read_text(root, &old, path, old_files.get(path)).await
                && let Some(new) = self.read_text(root, &new, path, new_files.get(path)).await
            {
                let (lines, diff) = tokio::task::spawn_blocking(move || diff(&old, &new)).await?;
                change = FileChange { lines: Some(lines), diff: Some(diff), ..change };
            }
            changes.push(change);
        }
        Ok(changes)
    }

    /// The content that `id` names, if it is available and is text. An absent file is empty.
    async fn read_text(
        &self,
        root: &Path,
        manifest: &Manifest,
        path: &Path,
        id: Option<&FileId>,
    ) -> Option<String> {
        let Some(id) = id else { return Some(String::new()) };
        let cached = self.cache.lock().get_content(&id.hash);
        let content = match cached.or_else(|| read_if_unchanged(&root.join(path), id)) {
            Some(content) => content,
            None => {
                let repository = path.ancestors().find(|it| manifest.commits.contains_key(*it))?;
                let directory = root.join(repository);
                self.read_blob(&directory, id, SMALL_FILE_BYTES_MAX).await.ok()?.into()
            }
        };
        (!content.contains(&0)).then(|| String::from_utf8_lossy(&content).into_owned())
    }
}

fn read_if_unchanged(path: &Path, id: &FileId) -> Option<Arc<[u8]>> {
    let content = fingerprint::read_small_file(path, &path.symlink_metadata().ok()?)?;
    (files::hash_blob(&content) == id.hash).then(|| content.into())
}

/// The counts of added and removed lines, and a unified diff.
fn diff(old: &str, new: &str) -> ((u64, u64), String) {
    let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(old, new);
    let count = |tag| diff.iter_all_changes().filter(|change| change.tag() == tag).count() as u64;
    ((count(ChangeTag::Insert), count(ChangeTag::Delete)), diff.unified_diff().to_string())
}
