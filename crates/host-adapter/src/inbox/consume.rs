//! Recording the signals that wait in the local inbox, and in a fleet's shared one.
//!
//! A message is removed only when each of its signals is recorded, refused for good, or stored in
//! the shared inbox for the host that owns its workflow.

use std::{path::Path, slice, sync::Arc};

use flowledger_ledger::{disk::Folder, error::StoreError, fleet::SharedInbox, signal::Observation};
use serde::de::IgnoredAny;

use super::{Inbox, encode_message};
use crate::{Error, Flow};

const FILES_PER_BATCH: usize = 256;

impl Inbox {
    /// Records the local files, then the shared messages for the workflows that `flow` owns.
    /// Returns an error if some are left for a later call.
    pub(super) async fn consume(&self, flow: &Flow) -> Result<(), Error> {
        let local = self.consume_files(flow).await;
        consume_shared(flow).await.and(local)
    }

    async fn consume_files(&self, flow: &Flow) -> Result<(), Error> {
        let inbox = self.clone();
        let names = self.0.offload(move |_| inbox.list_files()).await?;
        let mut result = Ok(());
        for batch in names.chunks(FILES_PER_BATCH).map(<[String]>::to_vec) {
            let messages = self.0.offload(move |inbox| read_files(inbox, batch)).await?;
            let (done, recorded) = record_messages(flow, messages).await?;
            self.0
                .offload(move |inbox| done.iter().try_for_each(|name| inbox.remove(name)))
                .await?;
            if matches!(recorded, Err(Error::Store(_))) {
                return recorded;
            }
            result = result.and(recorded);
        }
        result
    }

    /// Moves every local file to the shared inbox, for the owner of `journal`.
    pub(crate) async fn forward_all(&self, flow: &Flow, journal: &Path) -> Result<(), StoreError> {
        let Some(shared) = get_shared_inbox(flow) else { return Ok(()) };
        let inbox = self.clone();
        for name in self.0.offload(move |_| inbox.list_files()).await? {
            for (name, observations) in
                self.0.offload(|inbox| read_files(inbox, vec![name])).await?
            {
                shared.post(journal, encode_message(&observations)?).await?;
                self.0.offload(move |inbox| inbox.remove(&name)).await?;
            }
        }
        Ok(())
    }
}

pub(super) fn get_shared_inbox(flow: &Flow) -> Option<Arc<dyn SharedInbox>> {
    flow.storage().fleet()?.inbox()
}

pub(super) async fn consume_shared(flow: &Flow) -> Result<(), Error> {
    let Some(shared) = get_shared_inbox(flow) else { return Ok(()) };
    let owned = flow.engine().list_leased_dirs();
    let (mut after_id, mut result) = (0, Ok(()));
    while !owned.is_empty()
        && let page @ [.., (last_id, _)] = &shared.read(Some(&owned), after_id).await?[..]
    {
        after_id = *last_id;
        // One that cannot be parsed is from a newer release, and waits for an owner of that release.
        let parse = |(id, bytes): &(i64, Vec<u8>)| Some((*id, serde_json::from_slice(bytes).ok()?));
        let (done, recorded) =
            record_messages(flow, page.iter().filter_map(parse).collect()).await?;
        shared.remove(done).await?;
        result = result.and(recorded);
    }
    result
}

/// Returns the keys of the messages that can be removed, and the first error among the others.
async fn record_messages<K>(
    flow: &Flow,
    messages: Vec<(K, Vec<Observation>)>,
) -> Result<(Vec<K>, Result<(), Error>), Error> {
    let mut submitted = Vec::new();
    for (key, observations) in messages {
        let mut receipts = Vec::new();
        for observation in observations {
            receipts.push((flow.submit(observation.clone()).await?, observation));
        }
        submitted.push((key, receipts));
    }
    let (mut done, mut first_error) = (Vec::new(), Ok(()));
    for (key, receipts) in submitted {
        let mut result = Ok(());
        for (receipt, observation) in receipts {
            result = result.and(match (receipt.await, get_shared_inbox(flow)) {
                (Err(Error::NotOwner(refusal)), Some(shared)) => {
                    let message = encode_message(slice::from_ref(&observation))?;
                    shared.post(&refusal.journal, message).await.map_err(Error::from)
                }
                (Err(error), _) if !error.is_final_refusal() => Err(error),
                _ => Ok(()),
            });
        }
        done.extend(result.is_ok().then_some(key));
        first_error = first_error.and(result);
    }
    Ok((done, first_error))
}

/// A file that is no JSON array is set aside. One of a newer release stays for that release.
fn read_files(
    inbox: &Folder,
    names: Vec<String>,
) -> Result<Vec<(String, Vec<Observation>)>, StoreError> {
    let mut messages = Vec::new();
    for name in names {
        let Some(bytes) = inbox.read(&name)? else { continue };
        match serde_json::from_slice(&bytes) {
            Ok(observations) => messages.push((name, observations)),
            Err(_) if serde_json::from_slice::<Vec<IgnoredAny>>(&bytes).is_ok() => {
                let path = inbox.path().join(name);
                tracing::warn!(
                    "{} has a newer format; upgrade flowledger to record it",
                    path.display()
                );
            }
            Err(error) => {
                let new_name = format!("{name}.damaged");
                let (path, column) = (inbox.path().join(&new_name), error.column());
                tracing::warn!(
                    "{} is damaged at column {column}, and is set aside",
                    path.display()
                );
                inbox.rename(&name, &new_name)?;
            }
        }
    }
    Ok(messages)
}
