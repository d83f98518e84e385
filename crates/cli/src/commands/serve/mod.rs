//! `flowledger serve`

mod agent;
mod desk;
mod gate;

use std::{env, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use clap::Args;
use flowledger::{
    Flow,
    acceptance::{Acceptance, Redactor},
    board::BoardOptions,
};
use flowledger_integrations::acp::AcpHost;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use self::{
    agent::{AgentOptions, STORE_VARIABLE},
    desk::Desk,
    gate::GateOptions,
};
use super::import::{self, Source};
use crate::{
    Common, diagnostics, hook_socket, interrupt,
    location::Ownership,
    output::Output,
    served::{SOCKET, TOKEN_VARIABLE},
    socket,
    token::Token,
    web,
};

/// How long the requests under way get to finish when `serve` is told to stop.
const DRAIN_TIME_MAX: Duration = Duration::from_secs(20);

#[derive(Args)]
pub(crate) struct Serve {
    /// Import a host's log file or folder, and keep reading it; may be repeated
    #[arg(long, value_name = "PATH", value_hint = clap::ValueHint::AnyPath)]
    follow: Vec<PathBuf>,
    /// How the names of dsh's dispatch tools begin; repeat for several
    #[arg(long, value_name = "PREFIX", default_value = "subagent")]
    dsh_tool: Vec<String>,
    /// The web page's port on loopback; 0 for any that is free
    #[arg(long, default_value_t = 0)]
    port: u16,
    #[command(flatten)]
    agent: AgentOptions,
    #[command(flatten)]
    gate: GateOptions,
    #[command(flatten)]
    ownership: Ownership,
}

/// What is printed once it serves.
#[derive(Serialize)]
struct Ready {
    dir: String,
    token: String,
    page: String,
}

impl Serve {
    pub(crate) async fn run(self, common: &Common) -> Result<()> {
        let (dir, token) = (std::path::absolute(common.local_dir()?)?, Token::choose()?);
        import::check_paths(&self.follow)?;
        let withheld = self.agent.withheld(&self.gate.key_variable);
        let redactor = Redactor::default().with_secret(&token.to_string());
        // The store's address stays readable in messages. Its password has a known format.
        let secrets = withheld.iter().filter(|name| **name != STORE_VARIABLE).map(env::var_os);
        let redactor = secrets.fold(redactor, Redactor::withholding);
        diagnostics::set_redactor(redactor.clone());
        let host = self.agent.host(&dir, &withheld)?;
        let mut board = BoardOptions::default().settings(self.agent.settings());
        if let Some(host) = &host {
            let acceptance = self.gate.acceptance(host, &token)?;
            let acceptance = withheld.iter().fold(acceptance, Acceptance::withhold);
            board = board.host(host.clone()).acceptance(acceptance);
        }
        let storage = common.storage()?;
        let storage = if storage.fleet().is_some() { storage } else { dir.into() };
        let builder =
            self.ownership.apply(Flow::builder(storage)).redactor(redactor).resume().board(board);
        let mut interrupted = Box::pin(interrupt::listen()?);
        let open = async {
            let flow = builder.open().await?;
            if self.ownership.standby {
                // The board's lease can outlast the workflow's by a moment.
                flowledger::fleet::stand_by(flowledger::Error::can_pass, || flow.board()).await?;
            }
            Ok::<_, flowledger::Error>(flow)
        };
        let flow = tokio::select! {
            biased;
            opened = open => opened?,
            _ = &mut interrupted, if self.ownership.standby => return Ok(()),
        };

        let stopping = CancellationToken::new();
        let stop = stopping.clone();
        tokio::spawn(async move {
            interrupted.await;
            stop.cancel();
        });
        let served = self.serve(&flow, host.as_ref(), token, stopping, common).await;
        if let Some(host) = host {
            host.shutdown().await;
        }
        served.and(flow.shutdown().await.map_err(Into::into))
    }

    /// Returns once `stopping` is cancelled and the requests under way are answered.
    async fn serve(
        &self,
        flow: &Flow,
        host: Option<&AcpHost>,
        token: Token,
        stopping: CancellationToken,
        common: &Common,
    ) -> Result<()> {
        let dir = flow.storage().root().path();
        let desk = Arc::new(Desk::open(flow, host, token.clone(), stopping.clone()).await?);
        let (_hooks, clerk) = (hook_socket::start(flow), desk.clone());
        let socket = socket::Server::listen(dir, SOCKET, move |it| clerk.clone().serve(it));
        let socket = socket.with_context(|| format!("cannot listen in {}", dir.display()))?;
        match host {
            Some(host) => {
                host.attach(flow, &flow.board().await?).await?;
                if let Some(flaw) = host.default_workspace_flaw() {
                    diagnostics::warning(format_args!(
                        "cards need a workspace of their own: {flaw}"
                    ));
                }
            }
            None => diagnostics::note("without --agent, no card runs and no schedule fires"),
        }
        let page = web::start(flow, self.port, &token, &stopping).await?;
        Ready { dir: dir.display().to_string(), token: token.to_string(), page }.print(common)?;

        let following = async {
            if !self.follow.is_empty() {
                let source = Source::Own(&desk.importer);
                import::follow_quietly(source, &self.follow, &self.dsh_tool, dir).await?;
            }
            std::future::pending::<Result<()>>().await
        };
        let following = async {
            tokio::select! {
                failed = following => failed,
                loss = flow.deposed() => Err(loss.into()),
            }
        };
        let followed = stopping.run_until_cancelled(following).await;
        stopping.cancel();
        // Agents go first, or they would take the closed socket for a failure of their tools.
        if let Some(host) = host {
            host.shutdown().await;
        }
        socket.drain(DRAIN_TIME_MAX).await;
        desk.importer.close().await.and(followed.unwrap_or(Ok(())))
    }
}

impl Ready {
    fn print(&self, common: &Common) -> Result<()> {
        let mut output = Output::stdout();
        if common.json {
            output.json(self)?;
        } else {
            output.line(format_args!("Serving {}", output.paint(Default::default(), &self.dir)))?;
            output.line(format_args!(
                "For a person's acts: export {TOKEN_VARIABLE}={}",
                self.token
            ))?;
            output.line(format_args!("The page: {}", self.page))?;
        }
        output.flush()
    }
}
