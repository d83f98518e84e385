//! Getting a hook's signals to whoever has the ledger, which may be the hook itself.

use std::{path::Path, time::Duration};

use anyhow::{Result, anyhow, bail};
use flowledger::{Error, Flow, Observation, Storage, inbox::Inbox};
use tokio::time::{Instant, sleep};

use crate::{
    diagnostics,
    hook_socket::{Client, Reply, Request},
};

/// How long an owner that cannot be asked gets to finish, or to start serving.
const BUSY_WAIT: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(10);

enum Link {
    Opened(Flow),
    Served(Client),
}

pub(super) struct Owner {
    storage: Storage,
    link: Option<Link>,
    /// Why it cannot be asked. That is not found out twice, since the host is waiting.
    unreachable: Option<String>,
}

impl Owner {
    pub(super) fn of(storage: Storage) -> Self {
        Self { storage, link: None, unreachable: None }
    }

    fn dir(&self) -> &Path {
        self.storage.root().path()
    }

    /// Starts a call if its caller is under `cap`. Otherwise gives words for the model.
    pub(super) async fn admit(
        &mut self,
        start: &[Observation],
        cap: usize,
    ) -> Result<Option<String>> {
        match self
            .ask(&Request { observations: start.to_vec(), cap: Some(cap), abandon: None })
            .await?
        {
            Reply::Recorded => Ok(None),
            Reply::AtCap(reason) => Ok(Some(reason)),
            Reply::Rejected(cause) | Reply::Failed(cause) => bail!(cause),
            Reply::NotOwner => bail!("another host owns the workflow"),
        }
    }

    /// Records `observations`, or leaves them in the inbox.
    pub(super) async fn record(&mut self, observations: Vec<Observation>) -> Result<()> {
        if observations.is_empty() {
            return Ok(());
        }
        let request = Request { observations, cap: None, abandon: None };
        match self.ask(&request).await {
            Ok(Reply::Recorded) => return Ok(()),
            Ok(Reply::AtCap(cause) | Reply::Rejected(cause)) => bail!(cause),
            Ok(Reply::Failed(cause)) => diagnostics::error(&anyhow!(cause)),
            Ok(Reply::NotOwner) => {}
            Err(error)
                if matches!(error.downcast_ref(), Some(Error::Busy(_) | Error::NotOwner(_))) => {}
            Err(error) => diagnostics::error(&error),
        }
        let inbox = Inbox::of(self.dir());
        inbox.post(request.observations)?;
        // The owner may have gone meanwhile, and opening takes in the letter.
        if !inbox.ring() && self.link.is_none() {
            match Flow::builder(self.storage.clone()).resume().briefly().open().await {
                Ok(flow) => self.link = Some(Link::Opened(flow)),
                // Opening has passed the signals on to that host.
                Err(Error::NotOwner(_)) => {}
                Err(_) => {
                    diagnostics::note("the signal waits in the inbox for the ledger's next owner")
                }
            }
        }
        Ok(())
    }

    /// Releases the ledger, if this process opened it.
    pub(super) async fn leave(&mut self) -> Result<()> {
        if let Some(Link::Opened(flow)) = self.link.take() {
            flow.shutdown().await?;
        }
        Ok(())
    }

    async fn ask(&mut self, request: &Request) -> Result<Reply> {
        if let Some(cause) = &self.unreachable {
            bail!(cause.clone());
        }
        let asked = async {
            let mut link = match self.link.take() {
                Some(link) => link,
                None => self.reach(request.cap.is_some()).await?,
            };
            let reply = match &mut link {
                Link::Opened(flow) => request.carry_out(flow).await,
                Link::Served(client) => client.ask(request).await?,
            };
            self.link = Some(link);
            if matches!(reply, Reply::Recorded) {
                // A failure only means that fewer signals fit into the inbox of a full disk.
                Inbox::of(self.dir()).reserve_space().ok();
            }
            anyhow::Ok(reply)
        };
        let reply = asked.await;
        self.unreachable = reply.as_ref().err().map(ToString::to_string);
        reply
    }

    async fn reach(&self, needs_answer: bool) -> Result<Link, Error> {
        let mut deadline = None;
        loop {
            if let Some(client) = Client::connect(self.dir()).await {
                return Ok(Link::Served(client));
            }
            match Flow::builder(self.storage.clone()).resume().briefly().open().await {
                Err(busy @ (Error::Busy(_) | Error::NotOwner(_))) => {
                    let deadline = *deadline.get_or_insert_with(|| Instant::now() + BUSY_WAIT);
                    let inbox_will_do = !needs_answer
                        && (matches!(busy, Error::NotOwner(_)) || Inbox::of(self.dir()).ring());
                    if inbox_will_do || Instant::now() >= deadline {
                        return Err(busy);
                    }
                }
                opened => return opened.map(Link::Opened),
            }
            sleep(RETRY).await;
        }
    }
}
