use anyhow::{Result, bail};
use clap::Args;
use flowledger::{Audit, Damage, escape};
use serde::Serialize;

use super::reading::has_ledger;
use crate::{Common, diagnostics, output::Output, render::count};

#[derive(Args)]
pub(crate) struct Verify {
    /// Keep damaged bytes aside and salvage the rest. No other writer may be running
    #[arg(long)]
    repair: bool,
}

#[derive(Serialize)]
struct Findings {
    ok: bool,
    #[serde(flatten)]
    audit: Audit,
    repaired: Vec<Damage>,
}

impl Verify {
    pub(crate) async fn run(self, common: &Common) -> Result<()> {
        let repairs = has_ledger(common)? && self.repair;
        let repaired =
            if repairs { flowledger::repair(common.storage()?).await? } else { Vec::new() };
        let audit = flowledger::verify(common.storage()?).await?;
        let findings = Findings { ok: audit.damage.is_empty(), audit, repaired };

        let mut out = Output::stdout();
        let printed = if common.json { out.json(&findings) } else { findings.print(&mut out) };
        let printed = printed.and_then(|()| out.flush());
        // A closed pipe must not hide the verdict.
        match &findings.audit.damage[..] {
            [] => printed,
            [first, more @ ..] => {
                let more = if more.is_empty() {
                    String::new()
                } else {
                    format!(" (and {} more)", more.len())
                };
                let advice = if self.repair {
                    ""
                } else {
                    "; `flowledger verify --repair` salvages the rest"
                };
                bail!("damage in {first}{more}{advice}")
            }
        }
    }
}

impl Findings {
    fn print(&self, out: &mut Output) -> Result<()> {
        self.audit.torn.iter().for_each(diagnostics::warning);
        for (what, found) in [("repaired", &self.repaired), ("damaged", &self.audit.damage)] {
            for damage in found {
                out.line(escape(&format!("{what}: {damage}")))?;
            }
        }
        if !self.repaired.is_empty() {
            diagnostics::note("if commits from logs were lost, `import --again` brings them back");
        }
        if self.ok {
            let commits = count(self.audit.commits as usize, "commit", "commits");
            out.line(format_args!("ok: {commits}, no damage"))?;
        }
        Ok(())
    }
}
