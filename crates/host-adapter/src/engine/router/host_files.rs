//! Delaying signals while the host is writing `status.json` or a `snapshot.json`.

use std::time::Duration;

use flowledger_ledger::{
    pipeline::{Command, Observed},
    signal::Observation,
};
use tokio::time::{Instant, sleep};

use super::{Envelope, Router};
use crate::{inbox::Inbox, selection::SelectionError};

/// In real time, since the host writes the files in real time on a manual clock too.
const TIMEOUT: Duration = Duration::from_secs(3);
/// A hook holds up its host's tool call, and can leave its signals in the inbox.
const BRIEF_TIMEOUT: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum HostFile {
    Status,
    /// Any of those that the last selection read.
    Snapshot,
}

impl Router {
    fn is_unreadable(&self, file: HostFile) -> bool {
        match file {
            HostFile::Status => {
                matches!(self.registry.listing(), Err(SelectionError::Unreadable(_)))
            }
            HostFile::Snapshot => self.registry.has_unreadable_snapshot(),
        }
    }

    /// Whether `file` is unreadable, and has not been waited for since it was last readable.
    pub(super) fn must_wait_for(&mut self, file: HostFile) -> bool {
        if self.is_unreadable(file) {
            return !self.timed_out_files.contains(&file);
        }
        self.timed_out_files.remove(&file);
        false
    }

    /// Refreshes the registry and calls `after_refresh`, until `file` is readable or time is up.
    pub(super) async fn wait_until_readable(
        &mut self,
        file: HostFile,
        mut after_refresh: impl FnMut(&mut Self),
    ) {
        let timeout = if self.engine.settings.is_brief { BRIEF_TIMEOUT } else { TIMEOUT };
        let deadline = Instant::now() + timeout;
        while self.is_unreadable(file) {
            if Instant::now() >= deadline {
                self.timed_out_files.insert(file);
                return;
            }
            sleep(POLL_INTERVAL).await;
            self.registry.refresh();
            after_refresh(self);
        }
    }

    /// Leaves the signals that wait for `status.json` to the ledger's next owner.
    pub(super) async fn move_stalled_to_inbox(&mut self) {
        let root = self.engine.settings.storage.root();
        let Some(inbox) = Inbox::beside(root) else { return };
        let observations: Vec<_> = self.stalled.iter().filter_map(to_observation).collect();
        if observations.is_empty() {
            return;
        }
        match root.offload(move |_| Ok(inbox.post(observations))).await {
            Ok(Ok(())) => self.stalled.retain(|envelope| to_observation(envelope).is_none()),
            Ok(Err(error)) => tracing::error!("cannot post signals to the inbox: {error}"),
            Err(_) => {}
        }
    }
}

fn to_observation(envelope: &Envelope) -> Option<Observation> {
    let Envelope::Routed(request) = envelope else { return None };
    let Command::Observe(Observed { observation, host, ticket: false, .. }) =
        &request.input.command
    else {
        return None;
    };
    let at = observation.at.or(Some(request.input.at));
    Some(Observation { at, host: Some(host.clone()), ..observation.clone() })
}
