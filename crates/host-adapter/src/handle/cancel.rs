//! Stopping all that runs under a session, through the host.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use flowledger_ledger::{
    pipeline::Command,
    read_model::{Dispatch, Status},
};
use foldhash::HashSet;
use serde::Serialize;

use super::open_work::Follower;
use crate::{Error, Session, engine::Scope};

const DEFAULT_WAIT: Duration = Duration::from_secs(20);

/// What a host says when it is asked to stop a dispatch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StopOutcome {
    /// It has stopped the child, so the dispatch is cancelled.
    Stopped,
    /// The child was not running. Nobody saw how it ended, so the dispatch is lost.
    NotRunning,
    /// It cannot say. The dispatch stays open until a signal ends it.
    Unconfirmed,
}

/// What became of the dispatches that were running when a session was cancelled.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CancelReport {
    /// Those that no longer run, each with the ending that it really had.
    pub ended: Vec<Dispatch>,
    /// Those that the host has not confirmed. They still count as running.
    pub unconfirmed: Vec<Dispatch>,
}

impl Session {
    /// As [`Self::cancel_within`], waiting for up to twenty seconds.
    pub async fn cancel(&self) -> Result<CancelReport, Error> {
        self.cancel_within(DEFAULT_WAIT).await
    }

    /// Asks the host to stop this session's dispatches and all their descendants, and refuses the
    /// calls that they have queued. Waits for up to `wait` for the host to confirm.
    ///
    /// The host is asked through [`Builder::on_stop`](crate::Builder::on_stop) and
    /// [`Ticket::stop_requested`](crate::Ticket::stop_requested). Repeating a cancel is harmless.
    pub async fn cancel_within(&self, wait: Duration) -> Result<CancelReport, Error> {
        let clock = self.flow().clock();
        self.cancel_until(clock.sleep_until(clock.now() + wait), ()).await
    }

    /// `asking` is dropped once the host has been asked to stop all that was running.
    pub(crate) async fn cancel_until(
        &self,
        deadline: impl Future<Output = ()>,
        asking: impl Sized,
    ) -> Result<CancelReport, Error> {
        let (mut deadline, mut asking) = (std::pin::pin!(deadline), Some(asking));
        let mut follower = Follower::new(self.flow(), self.id());
        let (mut cancelled, mut asked, mut is_late) =
            (HashSet::default(), HashSet::default(), false);
        loop {
            let subtree = follower.look().await?;
            let newcomers = subtree.running().filter(|dispatch| asked.insert(dispatch.id));
            let mut callers: BTreeSet<_> = newcomers.map(|dispatch| &dispatch.session).collect();
            callers.extend(
                subtree.sessions.iter().filter(|session| cancelled.insert((*session).clone())),
            );
            let is_settled = callers.is_empty();
            if !is_settled {
                let sessions: Arc<[_]> = callers.into_iter().cloned().collect();
                let scope = Scope::Sessions(sessions.to_vec());
                self.engine()
                    .command(scope, move || Command::Cancel { sessions: sessions.clone() })
                    .await?;
            }

            if is_late || is_settled && subtree.running().next().is_none() {
                let concerned =
                    subtree.dispatches.into_iter().filter(|dispatch| asked.contains(&dispatch.id));
                let (unconfirmed, ended) =
                    concerned.partition(|dispatch| dispatch.status == Status::Running);
                return Ok(CancelReport { ended, unconfirmed });
            }
            asking.take_if(|_| is_settled);
            tokio::select! {
                biased;
                () = &mut deadline => is_late = true,
                changed = follower.changed(), if is_settled => changed?,
                () = std::future::ready(()), if !is_settled => {}
            }
        }
    }
}
