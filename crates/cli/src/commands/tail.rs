use std::{collections::HashMap, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::Args;
use flowledger::{
    Error, RawCommit, Reader, Seq, Timestamp, WorkflowId, journal::Reach, selection::Active,
};
use futures_util::{FutureExt, future::select_all};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::reading::Reading;
use crate::{
    Common, diagnostics,
    output::Output,
    render::{self, BOLD, DIM, PLAIN},
};

const POLL_EVERY: Duration = Duration::from_millis(200);

#[derive(Args)]
pub(crate) struct Tail {
    /// Go on, printing commits as they become durable
    #[arg(long, short)]
    follow: bool,
    /// Begin with the newest N commits
    #[arg(long, short = 'n', value_name = "N", default_value_t = 20)]
    limit: u64,
    /// Begin after this seq instead; 0 prints the whole journal
    #[arg(long, value_name = "SEQ", conflicts_with = "limit")]
    after: Option<u64>,
    /// Only this workflow
    #[arg(long, value_name = "ID")]
    workflow: Option<WorkflowId>,
}

#[derive(Serialize)]
struct Line {
    workflow: WorkflowId,
    #[serde(flatten)]
    raw: RawCommit,
}

/// Events stay untyped, so that kinds of a later release are shown too.
#[derive(Deserialize)]
struct Commit {
    at: Timestamp,
    events: Vec<Value>,
}

impl Tail {
    pub(crate) async fn run(self, common: &Common) -> Result<()> {
        let (reader, mut out) = (Reading::open(common)?, Output::stdout());
        // A follower must not print what a failed write can still take back.
        let reach = if self.follow { Reach::Synced } else { Reach::Written };
        let mut positions = HashMap::<PathBuf, Seq>::new();
        if let Some(id) = self.workflow.as_ref().filter(|id| !self.follow && **id != "default") {
            let exists = !self.workflows(&reader).await?.is_empty();
            ensure!(exists, "workflow {:?} has no journal", id.as_str());
        }
        if self.after.is_none() {
            for line in self.newest(&reader, reach, &mut positions).await? {
                line.print(&mut out, common.json)?;
            }
        }
        let (is_notified, mut has_read, mut is_away) =
            (common.storage()?.fleet().is_some(), false, false);
        loop {
            let mut wakers = vec![tokio::time::sleep(POLL_EVERY).boxed()];
            let round = async {
                for workflow in self.workflows(&reader).await? {
                    let after = positions.entry(workflow.dir.clone());
                    let after = after.or_insert(Seq(self.after.unwrap_or(0)));
                    while (self.follow || self.after.is_some())
                        && let Some(page) = next_page(&reader, &workflow, after, reach).await?
                    {
                        page.iter().try_for_each(|line| line.print(&mut out, common.json))?;
                    }
                    let (reader, after) = (Reader::clone(&reader), *after);
                    let grown = async move { drop(reader.wait_for_more(&workflow, after).await) };
                    wakers.extend(is_notified.then(|| grown.boxed()));
                }
                anyhow::Ok(())
            };
            match round.await {
                Ok(()) => (has_read, is_away) = (true, false),
                Err(error) if has_read && error.downcast_ref().is_some_and(Error::can_pass) => {
                    if !std::mem::replace(&mut is_away, true) {
                        diagnostics::warning(format!("still following: {error}"));
                    }
                }
                Err(error) => return Err(error),
            }
            out.flush()?;
            if !self.follow {
                return Ok(());
            }
            reader.report_warnings();
            out.check_reader()?;
            select_all(wakers).await;
        }
    }

    async fn workflows(&self, reader: &Reader) -> Result<Vec<Active>> {
        let mut workflows = reader.workflows().await?;
        workflows.retain(|active| self.workflow.as_ref().is_none_or(|id| *id == active.id));
        Ok(workflows)
    }

    /// The last commits of all workflows together, each workflow's in its own order.
    async fn newest(
        &self,
        reader: &Reader,
        reach: Reach,
        positions: &mut HashMap<PathBuf, Seq>,
    ) -> Result<Vec<Line>> {
        let mut dated = Vec::new();
        for workflow in self.workflows(reader).await? {
            let tail = reader.tail(&workflow).await?;
            let (mut after, mut at) = (Seq(tail.0.saturating_sub(self.limit)), None);
            while after < tail
                && let Some(page) = next_page(reader, &workflow, &mut after, reach).await?
            {
                for line in page {
                    // Clocks step back, and must not reorder a journal.
                    at = at.max(Some(line.commit()?.at));
                    dated.push((at, line));
                }
            }
            positions.insert(workflow.dir, after);
        }
        dated.sort_by_key(|(at, _)| *at);
        let older = dated.len().saturating_sub(self.limit.try_into().unwrap_or(usize::MAX));
        Ok(dated.into_iter().skip(older).map(|(_, line)| line).collect())
    }
}

/// Moves `after` past the page. `None` at the journal's end.
async fn next_page(
    reader: &Reader,
    workflow: &Active,
    after: &mut Seq,
    reach: Reach,
) -> Result<Option<Vec<Line>>> {
    let commits = reader.commits(workflow, *after, reach).await?;
    let Some(last) = commits.last() else { return Ok(None) };
    *after = last.seq;
    Ok(Some(commits.into_iter().map(|raw| Line { workflow: workflow.id.clone(), raw }).collect()))
}

impl Line {
    fn commit(&self) -> Result<Commit> {
        Ok(serde_json::from_str(self.raw.commit.get())?)
    }

    fn print(&self, out: &mut Output, json: bool) -> Result<()> {
        if json {
            return out.json(self);
        }
        let Commit { at, events } = self.commit()?;
        let place = format!("{}  {}#{}", render::time(at), self.workflow, self.raw.seq);
        for event in &events {
            let (kind, fields) = render::kind_and_fields(event, &[]);
            let pieces = [(DIM, &place), (BOLD, &kind), (PLAIN, &fields)];
            out.line(pieces.map(|(style, text)| out.paint(style, text)).join("  "))?;
        }
        Ok(())
    }
}
