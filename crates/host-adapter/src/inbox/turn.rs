//! Keeps those who open a ledger from being refused by one that only needs it for a moment.

use std::{
    fs::{File, OpenOptions},
    os::unix::fs::OpenOptionsExt,
    thread,
    time::Duration,
};

use tokio::sync::oneshot;

use super::Inbox;

const NAME: &str = "turn";
const WAIT_MAX: Duration = Duration::from_secs(5);

/// A lock that everyone holds while opening, and a brief owner until it has closed. So whoever has
/// it and finds the ledger busy knows that waiting will not help.
pub(crate) struct Turn {
    _locked: File,
}

impl Turn {
    /// `None` if there is no queue to join, or it does not move. The ledger's own lock still holds.
    pub(crate) async fn wait(inbox: &Inbox, is_brief: bool) -> Option<Self> {
        let open = move |inbox: &super::Folder| {
            if is_brief {
                inbox.create()?;
            }
            Ok(OpenOptions::new()
                .write(true)
                .create(is_brief)
                .mode(0o600)
                .open(inbox.path().join(NAME))
                .ok())
        };
        let file = inbox.0.offload(open).await.ok()??;
        if file.try_lock().is_ok() {
            return Some(Self { _locked: file });
        }
        // A blocked lock cannot be given up, so it gets a thread that nothing has to wait for.
        let (grant, granted) = oneshot::channel();
        let queue = move || file.lock().map(|()| drop(grant.send(Self { _locked: file })));
        thread::Builder::new().spawn(queue).ok()?;
        tokio::time::timeout(WAIT_MAX, granted).await.ok()?.ok()
    }
}
