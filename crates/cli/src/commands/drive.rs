use std::{io::ErrorKind, time::Duration};

use anyhow::{Context, Result};
use clap::Args;
use flowledger::{
    Cap, Flow, ManualClock, Timestamp, WorkflowGate,
    acceptance::{
        Acceptance,
        scripted::{ScriptedJudge, ScriptedTranscripts},
    },
    board::BoardOptions,
    event::GateMode,
    protocol::Server,
    testkit::ScriptedHost,
};

use super::reading::one_of;
use crate::{Common, hook_socket, location::Ownership};

#[derive(Args)]
pub(crate) struct Drive {
    /// Run on a manual clock that starts here, such as 2027-03-01T00:00:00Z, and give the board a
    /// scripted host
    #[arg(long, value_name = "INSTANT")]
    simulate: Option<jiff::Timestamp>,
    /// Gate the simulated runs on a judge that answers as each `claim` says
    #[arg(long, value_name = "KIND", value_parser = ["scripted"], requires = "simulate")]
    judge: Option<String>,
    /// How many children each caller may have at once; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 8)]
    cap: usize,
    /// Refuse any child to a session with this many ancestors
    #[arg(long, value_name = "N")]
    depth: Option<u32>,
    /// Lose a dispatch after this long with no sign of life; 0 for never
    #[arg(long, value_name = "MS", default_value_t = 3_600_000)]
    silence_ms: u64,
    /// How deep a new link may put a card on the board
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=3))]
    max_subtask_depth: u8,
    /// How strict the workflow gate is
    #[arg(long, value_name = "MODE", default_value = "warn")]
    #[arg(value_parser = one_of::<GateMode>(&["off", "warn", "ask", "hard"]))]
    workflow_gate: GateMode,
    /// A workflow script that the gate allows; may be repeated
    #[arg(long, value_name = "NAME")]
    allow_workflow: Vec<String>,
    #[command(flatten)]
    ownership: Ownership,
}

impl Drive {
    pub(crate) async fn run(self, common: &Common) -> Result<()> {
        let cap = Cap::per_caller(self.cap);
        let mut builder = Flow::builder(common.storage()?)
            .resume()
            .cap(self.depth.map_or(cap, |limit| cap.depth(limit)))
            .silence_limit((self.silence_ms > 0).then(|| Duration::from_millis(self.silence_ms)))
            .workflow_gate(WorkflowGate::new(self.workflow_gate).allow(&self.allow_workflow));
        let clock = self
            .simulate
            .map(|start| ManualClock::at(Timestamp::from_millis(start.as_millisecond())));
        let simulation = clock.map(|clock| (ScriptedHost::new(clock.clone()), clock));
        let mut board = BoardOptions::default();
        board.settings.max_subtask_depth = self.max_subtask_depth.into();
        let judge = self.judge.map(|_| ScriptedJudge::default());
        if let Some((host, clock)) = &simulation {
            builder = builder.clock(clock.clone());
            board.settings = board.settings.without_run_limits();
            let mut acceptance = Acceptance::new(ScriptedTranscripts::default());
            if let Some(judge) = &judge {
                acceptance = acceptance.judge(judge.clone());
            }
            board = board.host(host.clone()).acceptance(acceptance);
        }
        let flow = self.ownership.apply(builder).board(board).open().await?;
        let hooks = hook_socket::start(&flow);
        let mut server = Server::new(flow.clone());
        if let Some((host, clock)) = simulation {
            server = server.simulated(clock).scripted(host).await?;
        }
        if let Some(judge) = judge {
            server = server.judged_by(judge);
        }

        // On a worker, so that a reply need not wake the main thread.
        let serving = async move { server.serve(tokio::io::stdin(), tokio::io::stdout()).await };
        let served = tokio::spawn(serving).await;
        drop(hooks);
        flow.shutdown().await?;
        match served? {
            Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(()),
            served => served.context("cannot read a request or write a reply"),
        }
    }
}
