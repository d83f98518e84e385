//! `flowledger import`

mod changes;
mod source;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use flowledger::{
    Filter, Flow, Reader,
    import::{ImportError, Summary, list_default_locations},
};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::time::{Instant, sleep, sleep_until};

use self::changes::Changes;
pub(super) use self::source::{OwnImporter, Source};
use crate::{
    Common, diagnostics, hook_socket, interrupt,
    output::Output,
    render,
    served::{Client, Logs, News},
};

/// While following, cursors are saved this long after they move.
const SAVE_DELAY: Duration = Duration::from_secs(5);
/// The tree of a larger ledger is cut to its newest dispatches, so that its size costs nothing.
const TREE_DISPATCHES_MAX: usize = 2000;
const RETRY: Duration = Duration::from_secs(2);

#[derive(Args)]
pub(crate) struct Import {
    /// Log files, databases or directories to search [default: where each host keeps its logs]
    #[arg(value_name = "PATH", value_hint = clap::ValueHint::AnyPath)]
    paths: Vec<PathBuf>,
    /// Keep reading new files and appended lines until interrupted
    #[arg(long, short)]
    follow: bool,
    /// Read every file from its start, whatever earlier imports read
    #[arg(long)]
    again: bool,
    /// Print only the summary
    #[arg(long)]
    no_tree: bool,
    /// How the names of dsh's dispatch tools begin; repeat for several
    #[arg(long, value_name = "PREFIX", default_value = "subagent")]
    dsh_tool: Vec<String>,
}

impl Import {
    pub(crate) async fn run(mut self, common: &Common) -> Result<()> {
        if self.paths.is_empty() {
            self.paths = find_default_paths()?;
        }
        check_paths(&self.paths)?;
        let dir = common.local_dir()?;
        if Client::connect(&dir).await.is_some() {
            return self.import(Source::Served(&dir), Reader::new(common.storage()?), common).await;
        }
        let flow = Flow::builder(common.storage()?).resume().open().await?;
        let (hooks, importer) = (hook_socket::start(&flow), OwnImporter::of(&flow));
        let outcome = self.import(Source::Own(&importer), flow.reader(), common).await;
        let outcome = outcome.and(importer.close().await);
        drop(hooks);
        outcome.and(flow.shutdown().await.map_err(Into::into))
    }

    async fn import(&self, source: Source<'_>, reader: Reader, common: &Common) -> Result<()> {
        let ledger = common.local_dir()?;
        let changes = self.follow.then(|| Changes::under(&self.paths, &ledger)).transpose()?;

        let style =
            ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left")?;
        let bar = ProgressBar::new(1).with_style(style);
        let logs =
            Logs { paths: self.paths.clone(), again: self.again, dsh_tools: self.dsh_tool.clone() };
        let summary = source.import(logs, |news| show(&bar, news)).await;
        bar.finish_and_clear();
        let summary = summary?;
        source.save().await?;

        let is_fruitless = summary.logs.is_empty() && !self.follow;
        let files = counted(summary.skipped + summary.unreadable, "file");
        ensure!(!is_fruitless, "found no log of Claude Code, Codex, dsh or OpenCode in {files}");
        let mut output = Output::stdout();
        let printed = async {
            print(&mut output, &summary, common)?;
            if !self.no_tree {
                print_tree(&mut output, &reader, common).await?;
            }
            output.flush()
        };
        // A closed pipe must not hide the failures below.
        let printed = printed.await;

        if let Some(changes) = changes {
            printed?;
            let interrupted = interrupt::listen()?;
            diagnostics::note("following; press Ctrl-C to stop");
            let report = |summary: &Summary| {
                print(&mut output, summary, common).and_then(|()| output.flush())
            };
            return follow(source, changes, &self.dsh_tool, interrupted, report).await;
        }
        ensure!(
            summary.unreadable == 0,
            "{} could not be read",
            counted(summary.unreadable, "file")
        );
        ensure!(summary.refused == 0, "the ledger refused {}", counted(summary.refused, "signal"));
        printed
    }
}

fn find_default_paths() -> Result<Vec<PathBuf>> {
    let home = dirs::home_dir().context("there is no home directory; name the logs to import")?;
    let locations = list_default_locations(&home, |name| std::env::var_os(name));
    let (found, absent): (Vec<_>, Vec<_>) = locations.into_iter().partition(|path| path.exists());
    let absent = Vec::from_iter(absent.iter().map(|path| path.display().to_string())).join(", ");
    ensure!(!found.is_empty(), "found no host's logs in {absent}; name the path to import");
    Ok(found)
}

/// Call it before anything is created.
pub(super) fn check_paths(paths: &[PathBuf]) -> Result<()> {
    for path in paths {
        path.metadata().map_err(|cause| ImportError::Path { path: path.clone(), cause })?;
    }
    Ok(())
}

/// Imports `paths` and all that is added to them, printing only warnings.
pub(super) async fn follow_quietly(
    source: Source<'_>,
    paths: &[PathBuf],
    dsh_tools: &[String],
    ledger: &Path,
) -> Result<()> {
    let changes = Changes::under(paths, ledger)?;
    changes.forget();
    follow(source, changes, dsh_tools, std::future::pending(), |_| Ok(())).await
}

/// `report` is told of each pass that found signals.
async fn follow(
    source: Source<'_>,
    mut changes: Changes,
    dsh_tools: &[String],
    interrupted: impl Future<Output = ()>,
    mut report: impl FnMut(&Summary) -> Result<()>,
) -> Result<()> {
    let (mut interrupted, mut save_at) = (std::pin::pin!(interrupted), None);
    loop {
        let outcome = tokio::select! {
            biased;
            () = &mut interrupted => return Ok(()),
            () = sleep_until(save_at.unwrap_or_else(Instant::now)), if save_at.is_some() => {
                save_at = None;
                source.save().await
            }
            paths = changes.next() => {
                let logs = Logs { paths, again: false, dsh_tools: dsh_tools.to_vec() };
                match source.import(logs, |news| show(&ProgressBar::hidden(), news)).await {
                    Ok(summary) => {
                        if summary.lines > 0 {
                            save_at.get_or_insert_with(|| Instant::now() + SAVE_DELAY);
                        }
                        if summary.signals > 0 {
                            report(&summary)?;
                        }
                        Ok(())
                    }
                    Err(error) => Err(error),
                }
            }
        };
        // A file has gone meanwhile, or the disk is full for now.
        if let Err(error) = outcome {
            diagnostics::warning(error);
            changes.forget();
            sleep(RETRY).await;
        }
    }
}

fn show(bar: &ProgressBar, news: News) {
    match news {
        News::Progress { done, total } => {
            bar.set_length(total);
            bar.set_position(done);
        }
        News::Problem(problem) => bar.suspend(|| diagnostics::warning(problem)),
    }
}

fn counted(count: u64, thing: &str) -> String {
    render::count(count as usize, thing, &format!("{thing}s"))
}

async fn print_tree(output: &mut Output, reader: &Reader, common: &Common) -> Result<()> {
    if common.json {
        return reader.tree(Filter::all()).await?.nodes.iter().try_for_each(|it| output.json(it));
    }
    let mut tree = reader.tree(Filter::all().latest(TREE_DISPATCHES_MAX)).await?;
    let is_whole = tree.totals().dispatches < TREE_DISPATCHES_MAX;
    if is_whole {
        // Only this has the children that belong to no call.
        tree = reader.tree(Filter::all()).await?;
    }
    if !tree.nodes.is_empty() {
        output.line("")?;
        render::tree(output, &tree)?;
    }
    if !is_whole {
        output.line(format_args!(
            "\nThese are the newest {TREE_DISPATCHES_MAX} dispatches. `flowledger tree` shows all."
        ))?;
    }
    Ok(())
}

fn print(output: &mut Output, summary: &Summary, common: &Common) -> Result<()> {
    if common.json {
        return output.json(summary);
    }
    let mut parts = Vec::new();
    if !summary.logs.is_empty() {
        let hosts =
            Vec::from_iter(summary.logs.iter().map(|(host, logs)| format!("{logs} {host}")));
        let (lines, logs) = (counted(summary.lines, "new line"), summary.logs.values().sum());
        parts.push(format!("Read {lines} in {} ({})", counted(logs, "log"), hosts.join(", ")));
    } else {
        parts.push("No logs yet".to_owned());
    }
    for (count, thing, state) in [
        (summary.unchanged, "log", "unchanged"),
        (summary.unfinished, "log", "still being written"),
        (summary.skipped, "other file", "skipped"),
        (summary.malformed, "malformed line", "left out"),
        (summary.unknown_shapes, "record", "of an unknown shape"),
        (summary.copied_calls, "copied call", "left out"),
    ] {
        parts.extend((count > 0).then(|| format!("{} {state}", counted(count, thing))));
    }
    output.line(parts.join("; ") + ".")
}
