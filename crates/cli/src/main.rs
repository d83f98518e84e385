//! The `flowledger` command.

mod commands;
mod diagnostics;
mod hook_socket;
mod interrupt;
mod location;
mod output;
mod render;
mod served;
mod socket;
mod token;
mod unserved;
mod web;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Args, CommandFactory, Parser};
use flowledger::Storage;

use crate::{commands::Command, location::Location, output::ReaderGone};

const FIRST_STEPS: &str = "\
To begin, read the logs that you already have:
  flowledger import";

/// A crash-proof record of the subagents that your agents start, and how each ended.
#[derive(Parser)]
#[command(name = "flowledger", version, after_help = FIRST_STEPS)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

/// The options that every command takes.
#[derive(Args)]
#[command(next_help_heading = "Common options")]
struct Common {
    #[command(flatten)]
    location: Location,
    /// Print one JSON object per line
    #[arg(long, global = true)]
    json: bool,
}

impl Common {
    fn storage(&self) -> Result<Storage> {
        self.location.storage()
    }

    /// Where this machine's sockets are. With `--store` the ledger is not: open [`Self::storage`].
    fn local_dir(&self) -> Result<PathBuf> {
        Ok(self.storage()?.root().path().to_owned())
    }
}

fn main() -> ExitCode {
    match Cli::try_parse() {
        Ok(cli) => {
            let is_hook = matches!(cli.command, Command::Hook(_));
            let status = finish(cli);
            // A host takes any other status as a verdict on its tool call.
            if is_hook { ExitCode::SUCCESS } else { status }
        }
        Err(usage) => {
            let meant = Cli::command().ignore_errors(true).try_get_matches();
            let is_hook = match meant.ok().and_then(|it| it.subcommand_name().map(str::to_owned)) {
                Some(command) => command == "hook",
                // A misplaced or empty option has hidden it.
                None => std::env::args_os().any(|word| word == "hook"),
            };
            diagnostics::usage(&usage);
            let has_cap =
                std::env::args_os().any(|word| word.to_string_lossy().starts_with("--cap"));
            if is_hook && has_cap && usage.use_stderr() {
                commands::refuse_for_usage_error()
                    .unwrap_or_else(|error| diagnostics::error(&error));
            }
            if is_hook { ExitCode::SUCCESS } else { ExitCode::from(usage.exit_code() as u8) }
        }
    }
}

fn finish(cli: Cli) -> ExitCode {
    diagnostics::show_warnings();
    match run(cli) {
        Err(error) if !error.is::<ReaderGone>() => {
            diagnostics::error(&error);
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn run(Cli { command, common }: Cli) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome = runtime.block_on(command.run(&common));
    // A thread that waits for more input must not keep the process alive.
    runtime.shutdown_background();
    outcome
}
