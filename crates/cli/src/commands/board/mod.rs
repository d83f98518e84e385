//! `flowledger board`.

mod acceptance;
mod fields;
mod read;
mod write;

use anyhow::Result;
use clap::{Args, Subcommand};

use crate::Common;

#[derive(Args)]
pub(crate) struct Board {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Read(read::Query),
    #[command(flatten)]
    Write(Box<write::Change>),
}

impl Board {
    pub(crate) async fn run(self, common: &Common) -> Result<()> {
        match self.command {
            Command::Read(query) => query.run(common).await,
            Command::Write(change) => change.run(common).await,
        }
    }
}
