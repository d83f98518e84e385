use std::time::Duration;

use anyhow::Result;
use clap::Args;
use flowledger::{Clock, Pruned, Timestamp};

use super::reading::has_ledger;
use crate::{Common, diagnostics, output::Output, render::count};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Args)]
pub(crate) struct Prune {
    /// Remove what ended more than this many days ago. No other writer may be running
    #[arg(long, value_name = "DAYS")]
    older_than: u32,
    /// Only count what would be removed
    #[arg(long)]
    dry_run: bool,
    /// Spare nothing for this extension, which is no longer in use; may be repeated
    #[arg(long, value_name = "NAME")]
    retired_extension: Vec<String>,
}

impl Prune {
    pub(crate) async fn run(self, common: &Common) -> Result<()> {
        let age_ms = (DAY * self.older_than).as_millis() as i64;
        let before = Timestamp::from_millis(Clock::default().now().as_millis() - age_ms);
        let prune = flowledger::Prune::new(common.storage()?, before);
        let prune = self.retired_extension.iter().fold(prune, flowledger::Prune::retired_extension);
        let pruned = match (has_ledger(common)?, self.dry_run) {
            (false, _) => Pruned::default(),
            (true, true) => prune.preview().await?,
            (true, false) => prune.run().await?,
        };
        if pruned.unseen > 0 {
            diagnostics::note(format!(
                "{} stayed for extensions that are behind: {:?}; let their host run and shut down, \
                 or pass --retired-extension",
                count(pruned.unseen, "old dispatch", "old dispatches"),
                Vec::from_iter(&pruned.behind),
            ));
        }
        let mut out = Output::stdout();
        if common.json {
            out.json(&pruned)?;
        } else {
            let verb = if self.dry_run { "would remove" } else { "removed" };
            let removed = count(pruned.dispatches, "dispatch", "dispatches");
            out.line(format_args!("{verb} {removed}; spared {} for open work", pruned.spared))?;
        }
        out.flush()
    }
}
