//! Waits for files to change, without looking at them meanwhile.

use std::{
    collections::BTreeSet,
    mem,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher, event::ModifyKind};
use tokio::{sync::watch, time::sleep};

use crate::diagnostics;

/// A host writes in bursts, and one pass takes a whole burst.
const SETTLE: Duration = Duration::from_millis(50);
const POLL: Duration = Duration::from_secs(1);
/// Past this many changed paths, everything is looked at again.
const CHANGED_MAX: usize = 4096;

#[derive(Default)]
struct News {
    changed: BTreeSet<PathBuf>,
    has_missed_some: bool,
    /// The system has stopped telling, as when it has no more watches to give.
    failure: Option<String>,
}

pub(super) struct Changes {
    roots: Vec<PathBuf>,
    news: Arc<watch::Sender<News>>,
    watcher: Option<RecommendedWatcher>,
}

impl Changes {
    /// Notes changes from now on, except in the ledger's own directory.
    pub(super) fn under(roots: &[PathBuf], ledger: &Path) -> Result<Self> {
        // A path that is not there is for the import to report.
        let roots: Vec<_> = roots.iter().filter_map(|root| root.canonicalize().ok()).collect();
        let news = Arc::new(watch::Sender::new(News::default()));
        let (wanted, ledger, told) = (roots.clone(), ledger.canonicalize()?, news.clone());
        let is_wanted = move |path: &PathBuf| {
            let holds = |root: &PathBuf| root.starts_with(&ledger) || !path.starts_with(&ledger);
            wanted.iter().any(|root| path.starts_with(root) && holds(root))
        };
        // A file is watched through its folder, so that a replacement is seen too.
        let watch_of = |root: &PathBuf| match root.parent().filter(|_| root.is_file()) {
            Some(folder) => (folder.to_owned(), RecursiveMode::NonRecursive),
            None => (root.clone(), RecursiveMode::Recursive),
        };
        let mut watches = Vec::from_iter(roots.iter().map(watch_of));
        watches.sort_by_key(|(_, mode)| *mode == RecursiveMode::Recursive);
        let watched = BTreeSet::from_iter(watches.iter().map(|(folder, _)| folder.clone()));
        // A watch does not pass to a new folder of the same name.
        let ends_a_watch = move |event: &Event| {
            matches!(event.kind, EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_)))
                && event.paths.iter().any(|path| watched.contains(path))
        };
        let note = move |event: notify::Result<Event>| {
            told.send_modify(|news| match event {
                Ok(event) if ends_a_watch(&event) => {
                    news.failure = Some("a folder that was named has gone".to_owned());
                }
                Ok(event) if event.need_rescan() || news.changed.len() >= CHANGED_MAX => {
                    news.has_missed_some = true;
                }
                Ok(event) if event.kind.is_access() => {}
                Ok(event) => {
                    let paths = event.paths.into_iter().map(|path| resolve_wal(path, event.kind));
                    news.changed.extend(paths.filter(&is_wanted));
                }
                Err(error) => news.failure = Some(error.to_string()),
            });
        };
        let watcher = notify::recommended_watcher(note).and_then(|mut watcher| {
            watches.iter().try_for_each(|(folder, mode)| watcher.watch(folder, *mode))?;
            Ok(watcher)
        });
        let watcher = watcher.inspect_err(|cause| warn_of_polling(&cause.to_string())).ok();
        Ok(Self { roots, news, watcher })
    }

    /// Has the next call of [`Self::next`] give everything.
    pub(super) fn forget(&self) {
        self.news.send_modify(|news| news.has_missed_some = true);
    }

    /// The paths to import next. Cancelling this loses none.
    pub(super) async fn next(&mut self) -> Vec<PathBuf> {
        let mut news = News { has_missed_some: true, ..News::default() };
        if self.watcher.is_some() {
            let is_news =
                |it: &News| !it.changed.is_empty() || it.has_missed_some || it.failure.is_some();
            drop(self.news.subscribe().wait_for(is_news).await);
            sleep(SETTLE).await;
            self.news.send_modify(|told| news = mem::take(told));
        } else {
            sleep(POLL).await;
        }
        if let Some(cause) = &news.failure {
            warn_of_polling(cause);
            self.watcher = None;
        }
        let mut paths = Vec::from_iter(news.changed);
        if news.has_missed_some {
            paths.clone_from(&self.roots);
        }
        paths.retain(|path| path.is_file() || path.is_dir());
        paths
    }
}

/// The database whose write-ahead log is at `path`, or else `path`. Opening a database can set
/// the log's owner, so a change of metadata is no change of the database.
fn resolve_wal(path: PathBuf, kind: EventKind) -> PathBuf {
    let is_metadata = matches!(kind, EventKind::Modify(ModifyKind::Metadata(_)));
    let database = path.to_str().and_then(|path| path.strip_suffix("-wal")).map(PathBuf::from);
    database.filter(|database| !is_metadata && database.is_file()).unwrap_or(path)
}

fn warn_of_polling(cause: &str) {
    diagnostics::warning(format_args!(
        "cannot watch for changes, so will look every second: {cause}"
    ));
}
