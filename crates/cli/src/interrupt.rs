//! Lets a long-running command finish its work when it is told to stop.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Completes on Ctrl-C or a request to terminate. From this call on, neither kills the process.
pub(crate) fn listen() -> io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
