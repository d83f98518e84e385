//! One module per command.

mod abandon;
mod backup;
mod board;
mod completions;
mod copy;
mod dispatches;
mod drive;
mod flow;
mod hook;
mod import;
mod mcp;
mod prune;
mod reading;
mod serve;
mod tail;
mod time_range;
mod tree;
mod usage;
mod verify;
mod why;

pub(crate) use self::hook::refuse_for_usage_error;
use anyhow::Result;
use clap::Subcommand;

use crate::Common;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Record the logs of Claude Code, Codex, dsh or OpenCode, and show the tree
    Import(import::Import),
    /// List dispatches, oldest first
    Dispatches(dispatches::Dispatches),
    /// Show who started whom, with time, tokens and cost summed up the tree
    Tree(tree::Tree),
    /// Show the evidence for one dispatch's status and child
    Why(why::Why),
    /// Sum tokens and cost by session, role, model or day
    Usage(usage::Usage),
    /// Mark a running dispatch lost, which frees its slot
    Abandon(abandon::Abandon),
    /// Print the newest events of the journal
    Tail(tail::Tail),
    /// Show a workflow's newest agent-flow rows and their summary
    Flow(flow::Flow),
    /// Plan, schedule and inspect work on the task board
    Board(board::Board),
    /// Check every stored byte
    Verify(verify::Verify),
    /// Remove the dispatches that finished long ago
    Prune(prune::Prune),
    /// Copy the journals into another directory, even while they are being written
    Backup(backup::Backup),
    /// Copy the ledger in --dir into the database in --store
    Copy(copy::Copy),
    /// Record one hook payload of Claude Code or Codex from standard input
    Hook(hook::Hook),
    /// Own the ledger: run cards on an agent, fire schedules and follow logs
    Serve(Box<serve::Serve>),
    /// Give an agent the board's tools and the join, over MCP on standard input and output
    Mcp(mcp::Mcp),
    /// Answer JSON requests from standard input, one per line
    Drive(drive::Drive),
    /// Print a completion script for your shell
    Completions(completions::Completions),
}

impl Command {
    pub(crate) async fn run(self, common: &Common) -> Result<()> {
        match self {
            Self::Import(command) => command.run(common).await,
            Self::Dispatches(command) => command.run(common).await,
            Self::Tree(command) => command.run(common).await,
            Self::Why(command) => command.run(common).await,
            Self::Usage(command) => command.run(common).await,
            Self::Abandon(command) => command.run(common).await,
            Self::Tail(command) => command.run(common).await,
            Self::Flow(command) => command.run(common).await,
            Self::Board(command) => command.run(common).await,
            Self::Verify(command) => command.run(common).await,
            Self::Prune(command) => command.run(common).await,
            Self::Backup(command) => command.run(common).await,
            Self::Copy(command) => command.run(common).await,
            Self::Hook(command) => command.run(common).await,
            Self::Serve(command) => command.run(common).await,
            Self::Mcp(command) => command.run(common).await,
            Self::Drive(command) => command.run(common).await,
            Self::Completions(command) => command.run(),
        }
    }
}
