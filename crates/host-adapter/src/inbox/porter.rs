//! The task that takes in letters while a ledger is open.

use std::time::Duration;

use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
};

use super::{
    Inbox,
    bell::Bell,
    consume::{consume_shared, get_shared_inbox},
};
use crate::{Flow, engine::Backoff};

/// The bounds of the delay before files that could not be recorded are tried again.
const RETRY_DELAY_MIN: Duration = Duration::from_millis(250);
const RETRY_DELAY_MAX: Duration = Duration::from_secs(5);
/// How often a fleet's shared inbox is read.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Dropping it ends the task, and leaves the letters for the next owner.
pub(crate) struct Porter {
    dismiss: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Porter {
    /// Takes in what waits now. Unless the owner is brief, goes on doing so.
    pub(crate) async fn start(inbox: Inbox, flow: &Flow, is_brief: bool) -> Option<Self> {
        if is_brief {
            inbox.take_in_or_warn(flow).await;
            return None;
        }
        let (ring, rung) = mpsc::channel(1);
        let hung = inbox.clone();
        let bell = inbox.0.offload(move |_| Ok(Bell::hang(&hung, ring))).await.ok()?;
        let bell = bell.inspect_err(|cause| {
            let path = inbox.0.path().display();
            tracing::warn!(
                "cannot listen in {path}, so hooks' signals wait until shutdown: {cause}"
            );
        });
        let mut is_behind = !inbox.take_in_or_warn(flow).await;
        let is_polling = get_shared_inbox(flow).is_some();
        let mut backoff = Backoff::new(RETRY_DELAY_MIN, RETRY_DELAY_MAX);

        let (flow, (dismiss, mut dismissed)) = (flow.downgrade(), oneshot::channel());
        // Dropped in this order, so that the bell's thread finds nobody left to tell.
        let mut post = (rung, bell);
        let task = tokio::spawn(async move {
            let is_shutdown = loop {
                tokio::select! {
                    biased;
                    dismissed = &mut dismissed => break dismissed.is_ok(),
                    Some(()) = post.0.recv() => {}
                    () = tokio::time::sleep(backoff.delay()), if is_behind => backoff.increase(),
                    () = tokio::time::sleep(POLL_INTERVAL), if is_polling && !is_behind => {
                        // The workflows report an outage, and the next poll tries again.
                        let Some(flow) = flow() else { return };
                        consume_shared(&flow).await.ok();
                        continue;
                    }
                }
                let Some(flow) = flow() else { return };
                is_behind = !inbox.take_in_or_warn(&flow).await;
                if !is_behind {
                    backoff.reset();
                }
            };
            // From here on a sender finds no bell, and sees to its own letter.
            drop(post);
            if let Some(flow) = flow().filter(|_| is_shutdown) {
                inbox.take_in_or_warn(&flow).await;
            }
        });
        Some(Self { dismiss, task })
    }

    /// Takes in the last letters.
    pub(crate) async fn finish(self) {
        let _ = self.dismiss.send(());
        let _ = self.task.await;
    }
}

impl Inbox {
    pub(crate) async fn take_in_or_warn(&self, flow: &Flow) -> bool {
        let taken = self.consume(flow).await;
        taken
            .inspect_err(|error| tracing::warn!("signals are still waiting in the inbox: {error}"))
            .is_ok()
    }
}
