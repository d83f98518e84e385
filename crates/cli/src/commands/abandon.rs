//! `flowledger abandon`

use anyhow::{Result, bail, ensure};
use clap::Args;
use flowledger::{Dispatch, Filter, Flow, Status};

use super::reading::{Reading, Target};
use crate::{
    Common, diagnostics,
    hook_socket::{Client, Reply, Request},
    output::Output,
};

#[derive(Args)]
pub(crate) struct Abandon {
    #[command(flatten)]
    target: Target,
}

impl Abandon {
    pub(crate) async fn run(self, common: &Common) -> Result<()> {
        let reader = Reading::open(common)?;
        let mut dispatch = self.target.find(&reader).await?;
        if dispatch.status == Status::Running {
            abandon_dispatch(&dispatch, common).await?;
            let filter = Filter::all().session(dispatch.session.clone());
            let found = reader.dispatches(filter.id_prefix(dispatch.id.to_string())).await?;
            dispatch = found.into_iter().next().unwrap_or(dispatch);
        } else if dispatch.status == Status::Lost {
            diagnostics::note("the dispatch was already lost");
        }
        let Dispatch { id, status, .. } = &dispatch;
        ensure!(*status != Status::Running, "the ledger's owner did not abandon dispatch {id}");
        ensure!(*status == Status::Lost, "dispatch {id} has already ended with status {status}");
        let mut out = Output::stdout();
        if common.json {
            out.json(&dispatch)?;
        } else {
            out.line(format_args!("dispatch {} is lost", id.short()))?;
        }
        out.flush()
    }
}

/// Asks the command that has the ledger open, or else opens it.
async fn abandon_dispatch(dispatch: &Dispatch, common: &Common) -> Result<()> {
    let abandon = Some((dispatch.session.clone(), dispatch.id));
    let request = Request { observations: Vec::new(), cap: None, abandon };
    let reply = match Client::connect(&common.local_dir()?).await {
        Some(mut owner) => owner.ask(&request).await?,
        None => {
            let flow = Flow::builder(common.storage()?).resume().briefly().open().await?;
            let reply = request.carry_out(&flow).await;
            flow.shutdown().await?;
            reply
        }
    };
    if let Reply::Rejected(cause) | Reply::Failed(cause) = reply {
        bail!(cause);
    }
    Ok(())
}
