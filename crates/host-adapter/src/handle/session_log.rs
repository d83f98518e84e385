//! Attaching a session's own log, and searching it for `workflow` runs that were missed.

use std::sync::Arc;

use flowledger_ledger::{
    event::Event,
    pipeline::{Command, Counter},
    signal::{LogBody, LogEvent, SessionView, Signal},
};

use crate::{Error, Session, engine::Scope, selection::SelectionError};

/// A scan lets other tasks run after this many events.
const SCAN_STRIDE: u64 = 512;

impl Session {
    /// Lets the catalog join read the session's log, until [`Self::detach`].
    ///
    /// The view is in use as soon as this is called. The future catches up on what the log gained
    /// while nobody reported it: catalog entries for open calls, and runs of the `workflow` tool.
    pub fn attach<V: SessionView>(
        &self,
        view: V,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<'_, V> {
        let view: Arc<dyn SessionView> = Arc::new(view);
        self.engine().attachments.change(self.id(), |it| it.view = Some(view.clone()));
        async move {
            let walked = self.record(Signal::Heartbeat).await;
            let scanned = self.scan_runs(&*view).await;
            // An unbound session has been counted, and is caught up with once it is bound.
            [walked, scanned]
                .into_iter()
                .filter(|result| !matches!(result, Err(Error::Unbound(_))))
                .collect()
        }
    }

    async fn scan_runs(&self, view: &dyn SessionView) -> Result<(), Error> {
        let (session, len, incarnation) = (self.id().clone(), view.seq(), view.incarnation());
        let logs = self.engine().read(self.scope(), move |store| store.log(&session)).await?;
        let current = logs
            .iter()
            .filter(|(_, log)| log.position.incarnation == incarnation && log.scanned_to <= len);
        let from = current.map(|(_, log)| log.scanned_to).fold(view.inherited_events(), u64::max);

        for seq in from..len {
            match view.event_at(seq) {
                Ok(event @ LogEvent { body: LogBody::Run(..), .. }) => {
                    match self.record(LogEvent { seq: Some(seq), ..event }).await {
                        // That has raised the floor. Any other failure must not be passed.
                        Err(Error::Unbound(SelectionError::UnboundMultiActive { .. })) => {}
                        result => result?,
                    }
                }
                Ok(LogEvent { body: LogBody::Malformed, .. }) => {
                    self.engine().count(Counter::Malformed)
                }
                Ok(_) => {}
                Err(_) => self.engine().count(Counter::Unreadable),
            }
            if seq % SCAN_STRIDE == SCAN_STRIDE - 1 {
                tokio::task::yield_now().await;
            }
        }
        if from >= len {
            return Ok(());
        }
        let session = self.id().clone();
        let scanned = move || {
            let events = vec![Event::LogScanned { session: session.clone(), to: len }];
            Command::Append { session: None, events }
        };
        self.engine().command(Scope::SelectedBy(self.id().clone()), scanned).await
    }
}
