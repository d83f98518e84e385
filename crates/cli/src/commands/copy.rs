use anyhow::{Result, ensure};
use clap::Args;
use flowledger::{Copied, escape};

use crate::{Common, output::Output, render::count};

#[derive(Args)]
pub(crate) struct Copy {}

impl Copy {
    pub(crate) async fn run(self, common: &Common) -> Result<()> {
        let target = common.storage()?;
        let has_store = target.fleet().is_some();
        ensure!(has_store, "name the database to copy into with --store or FLOWLEDGER_STORE");
        print(common, &flowledger::copy(common.location.directory()?, &target).await?)
    }
}

pub(super) fn print(common: &Common, journals: &[Copied]) -> Result<()> {
    let mut out = Output::stdout();
    for copied in journals {
        if common.json {
            out.json(copied)?;
        } else {
            let is_inbox = copied.journal.as_os_str() == "inbox";
            let (one, many) = if is_inbox { ("file", "files") } else { ("commit", "commits") };
            let commits = count(copied.commits as usize, one, many);
            let (journal, added) = (copied.journal.display(), copied.added);
            out.line(escape(&format!("{journal}: {commits}, {added} new")))?;
        }
    }
    out.flush()
}
