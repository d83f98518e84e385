use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::Args;
use flowledger::CopyError;

use super::copy;
use crate::Common;

#[derive(Args)]
pub(crate) struct Backup {
    /// A new directory, or that of an earlier backup to bring up to date
    #[arg(value_hint = clap::ValueHint::DirPath)]
    target: PathBuf,
}

impl Backup {
    pub(crate) async fn run(self, common: &Common) -> Result<()> {
        match flowledger::back_up(common.storage()?, self.target).await {
            Err(error @ CopyError::Diverged(_)) => {
                Err(anyhow!("{error}; after a prune or a repair, back up to a new directory"))
            }
            copied => copy::print(common, &copied?),
        }
    }
}
