//! Copying the signals that wait in one ledger's inbox to another's.

use std::collections::BTreeMap;

use flowledger_ledger::{error::StoreError, storage::Storage};

use super::{INBOX_DIR, Inbox, LETTER_SUFFIX};
use crate::Copied;

/// The contents of an inbox at one moment, by file name.
pub(crate) struct InboxCopy(BTreeMap<String, Vec<u8>>);

impl InboxCopy {
    /// Reads the local inbox of `source`, and then the shared one, to which signals move from there.
    pub(crate) async fn read(source: &Storage) -> Result<Self, StoreError> {
        let mut files = BTreeMap::new();
        if let Some(inbox) = Inbox::beside(source.root()) {
            let read_all = move |_: &_| {
                let mut files = BTreeMap::new();
                for name in inbox.list_files()? {
                    files.extend(inbox.0.read(&name)?.map(|bytes| (name, bytes)));
                }
                Ok(files)
            };
            files = source.root().offload(read_all).await?;
        }
        if let Some(shared) = source.fleet().and_then(|fleet| fleet.inbox()) {
            let mut after_id = 0;
            while let page @ [.., (last_id, _)] = &shared.read(None, after_id).await?[..] {
                after_id = *last_id;
                for (id, message) in page {
                    files.insert(format!("{id:020}-shared{LETTER_SUFFIX}"), message.clone());
                }
            }
        }
        Ok(Self(files))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Writes the files into the local inbox of `target`. With `removes_others`, the files of an
    /// earlier copy that the source has consumed since are removed.
    pub(crate) async fn write(
        self,
        target: &Storage,
        removes_others: bool,
    ) -> Result<Option<Copied>, StoreError> {
        let inbox = Inbox::of(target.root().path());
        let write_all = move |_: &_| {
            let existing = inbox.list_files()?;
            let mut added = 0;
            for (name, bytes) in
                self.0.iter().filter(|(name, _)| existing.binary_search(name).is_err())
            {
                inbox.0.create()?;
                inbox.0.replace_durably(name, bytes)?;
                added += 1;
            }
            for name in existing.iter().filter(|name| removes_others && !self.0.contains_key(*name))
            {
                inbox.0.remove(name)?;
            }
            let commits = self.0.len() as u64;
            Ok((commits > 0).then(|| Copied { journal: INBOX_DIR.into(), commits, added }))
        };
        target.root().offload(write_all).await
    }
}
