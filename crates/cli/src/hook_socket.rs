//! How a hook is served by the command that has the ledger open: one JSON object per line, each
//! way, over a socket in the ledger's inbox.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use flowledger::{DispatchId, Error, Flow, Observation, Refusal, SessionId, Signal};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::{
    diagnostics,
    socket::{CALLER_WAIT, Connection, Server},
};

const NAME: &str = "socket";
/// How long a hook waits for its reply.
const REPLY_WAIT: Duration = Duration::from_secs(5);

/// Safe to repeat.
#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) observations: Vec<Observation>,
    /// The calls that they start must first be admitted under this cap.
    pub(crate) cap: Option<usize>,
    /// A dispatch to mark lost, and its caller.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) abandon: Option<(SessionId, DispatchId)>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Reply {
    Recorded,
    /// With words for the model.
    AtCap(String),
    /// The ledger would say the same again.
    Rejected(String),
    /// It may be recorded later.
    Failed(String),
    /// Another host owns the workflow, and gets the signals through the inbox.
    NotOwner,
}

impl Request {
    pub(crate) async fn carry_out(&self, flow: &Flow) -> Reply {
        match self.record(flow).await {
            Ok(()) => Reply::Recorded,
            Err(Error::Refused(
                refusal @ (Refusal::CapReached { .. }
                | Refusal::DepthExceeded { .. }
                | Refusal::CallIsOver),
            )) => Reply::AtCap(refusal.to_string()),
            Err(error) if error.is_final_refusal() => Reply::Rejected(error.to_string()),
            Err(Error::NotOwner(_)) if self.cap.is_none() => Reply::NotOwner,
            Err(error) => Reply::Failed(error.to_string()),
        }
    }

    async fn record(&self, flow: &Flow) -> Result<(), Error> {
        if let Some((caller, dispatch)) = &self.abandon {
            flow.session(caller)?.abandon(*dispatch).await?;
        }
        let mut receipts = Vec::new();
        for said in &self.observations {
            if let (Some(cap), Signal::CallStarted(start)) = (self.cap, &said.signal) {
                let caller = flow.session(&said.session)?;
                let slot = caller.admit(start.call_id.clone()).host(said.host.clone());
                slot.hint(start.hint.clone()).describe(start).under(cap).await?;
            }
            receipts.push(flow.submit(said.clone()).await?);
        }
        for receipt in receipts {
            receipt.await?;
        }
        Ok(())
    }
}

/// Serves hooks until it is dropped, which must happen before the ledger is shut down.
///
/// `None`, with a warning, if the socket cannot be made. Hooks then use the inbox.
pub(crate) fn start(flow: &Flow) -> Option<Server> {
    let served = flow.clone();
    let dir = flow.storage().root().path();
    let server = Server::listen(dir, NAME, move |hook| serve(hook, served.clone()));
    let warn = |cause: &_| {
        diagnostics::warning(format_args!(
            "cannot serve hooks, so `hook --cap` will refuse: {cause}"
        ));
    };
    server.inspect_err(warn).ok()
}

async fn serve(mut hook: Connection, flow: Flow) -> Result<()> {
    loop {
        let request: Request = timeout(CALLER_WAIT, hook.receive()).await??;
        let reply = request.carry_out(&flow).await;
        timeout(CALLER_WAIT, hook.send(&reply)).await??;
    }
}

pub(crate) struct Client(Connection);

impl Client {
    /// `None` if no command is serving the ledger in `dir`.
    pub(crate) async fn connect(dir: &Path) -> Option<Self> {
        Connection::to(dir, NAME).await.map(Self)
    }

    pub(crate) async fn ask(&mut self, request: &Request) -> Result<Reply> {
        let exchange = async {
            self.0.send(request).await?;
            self.0.receive().await
        };
        let silent = "the command that has the ledger open does not answer";
        timeout(REPLY_WAIT, exchange).await.context(silent)?.context(silent)
    }
}
