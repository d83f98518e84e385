//! Stores that this and earlier versions wrote, each in `tests/pinned/VERSION`.
//!
//! `cargo xtask pin` writes this version's. Once a version is released, its store never changes.

mod kinds;
mod newer;
mod write;

use std::{
    collections::BTreeMap,
    fmt::Write,
    fs::{self, File},
    path::{Path, PathBuf},
};

use flowledger::{
    Event, Flow, ManualClock, Reader, Seq, Timestamp,
    extension::{Commit, Extension, Fault},
    journal::Reach,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::support::{Ledger, Ran};

const PINNED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/pinned");
const ANSWERS: &str = "answers.txt";
/// Shortly after the last commit of any store, so that no timer is due.
const LATER: &str = "2027-03-01T02:35:00Z";

const QUERIES: [&str; 9] = [
    "verify",
    "dispatches",
    "tree",
    "flow --workflow default",
    "flow --workflow alpha",
    "flow --workflow beta",
    "board list --all",
    "board summary",
    "board dispatches oak",
];

/// Adds up tokens, and answers each loss with an event of its own.
struct Meter;

#[derive(Debug, Default, Serialize, Deserialize)]
struct Readings {
    tokens: u64,
    notes: Vec<String>,
}

impl Extension for Meter {
    const NAME: &str = "meter";
    type Event = String;
    type State = Readings;

    fn observe(readings: &mut Readings, commit: Commit<'_>) {
        for event in commit.events {
            if let Event::Settled { usage, .. } = event {
                readings.tokens += usage.tokens.unwrap_or(0);
            }
        }
    }

    async fn react(&self, _: &Readings, commit: Commit<'_>) -> Result<Vec<String>, Fault> {
        let losses = commit.events.iter().filter(|event| matches!(event, Event::Lost { .. }));
        Ok(losses.filter_map(Event::dispatch).map(|id| format!("lost {}", id.short())).collect())
    }

    fn evolve(readings: &mut Readings, note: String) {
        readings.notes.push(note);
    }
}

fn versions() -> Vec<PathBuf> {
    let folders = fs::read_dir(PINNED).unwrap().map(|entry| entry.unwrap().path());
    let versions = Vec::from_iter(folders.filter(|folder| folder.join("store").is_dir()));
    assert!(versions.contains(&this_version()), "this version has no store; `cargo xtask pin`");
    versions
}

fn this_version() -> PathBuf {
    Path::new(PINNED).join(env!("CARGO_PKG_VERSION"))
}

fn script(name: &str) -> PathBuf {
    Path::new(PINNED).join(format!("script/{name}.jsonl"))
}

fn clock_at(instant: &str) -> ManualClock {
    let instant: jiff::Timestamp = instant.parse().unwrap();
    ManualClock::at(Timestamp::from_millis(instant.as_millisecond()))
}

fn is_journal(file: &Path) -> bool {
    file.parent().is_some_and(|folder| folder.ends_with("journal"))
}

/// A tail file is evidence about its journal, and is part of that journal's format.
fn is_derived(file: &Path) -> bool {
    let is_tail_file = file.extension().is_some_and(|extension| extension == "tail");
    !is_journal(file) && !is_tail_file && !file.ends_with("status.json")
}

/// The stored files under `dir`, by their paths in it. Locks and letters are no part of a store.
fn stored(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = crate::support::files_under(dir).into_iter();
    let files = files.map(|(path, bytes)| (path.strip_prefix(dir).unwrap().to_owned(), bytes));
    files.filter(|(path, _)| !path.ends_with("lock") && !path.starts_with("inbox")).collect()
}

fn put(dir: &Path, files: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<[u8]>)>) {
    for (path, bytes) in files {
        let path = dir.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
}

impl Ledger {
    /// A copy of this version's store.
    pub(crate) fn pinned() -> Self {
        Self::holding(stored(&this_version().join("store")))
    }

    /// A copy of the store that release 0.1.0 wrote.
    pub(crate) fn of_first_release() -> Self {
        Self::holding(stored(&Path::new(PINNED).join("0.1.0/store")))
    }

    fn holding(files: BTreeMap<PathBuf, Vec<u8>>) -> Self {
        let ledger = Self::new();
        put(&ledger.dir(), files);
        ledger
    }

    /// Every answer of the commands that only read, which must not warn.
    pub(crate) fn readings(&self) -> String {
        let ids = self.stdout(&["dispatches", "--json"]);
        let ids = ids.lines().map(|line| line.parse::<Value>().unwrap()["id"].take());
        let whys = ids.map(|id| format!("why {}", id.as_str().unwrap()));
        let mut text = String::new();
        for query in QUERIES.map(String::from).into_iter().chain(whys) {
            let ran = self.run(&Vec::from_iter(query.split(' ').chain(["--json"])));
            assert_eq!((ran.code, ran.stderr.as_str()), (Some(0), ""), "{query}");
            write!(text, "$ {query}\n{}", ran.stdout).unwrap();
        }
        text
    }

    /// The readings, then the extension's state, then what a writer makes of further requests.
    async fn answers(&self) -> String {
        let mut text = self.readings();
        let builder = Flow::builder(self.dir()).resume().clock(clock_at(LATER));
        let flow = builder.extension(Meter).open().await.unwrap();
        let meter = flow.extension::<Meter>(Default::default());
        text += &meter.read(|readings| format!("$ meter\n{readings:?}\n")).await.unwrap();
        flow.shutdown().await.unwrap();

        let mut drive = self.command(&["drive", "--simulate", LATER, "--judge", "scripted"]);
        let ran = Ran::of(drive.stdin(File::open(script("going-on")).unwrap()));
        assert_eq!((ran.code, ran.stderr.as_str()), (Some(0), ""));
        text + "$ drive\n" + &ran.stdout
    }
}

async fn assert_answers(version: &Path, ledger: &Ledger) {
    let (found, pinned) = (ledger.answers().await, version.join(ANSWERS));
    let pinned = fs::read_to_string(pinned).unwrap();
    for (number, (found, pinned)) in (1..).zip(found.lines().zip(pinned.lines())) {
        let place = format!("{}/{ANSWERS}:{number}", version.display());
        assert_eq!(found, pinned, "{place}; if that is meant, run `cargo xtask pin answers`");
    }
    assert_eq!(found.len(), pinned.len());
}

#[tokio::test]
async fn every_store_gives_its_answers_with_its_derived_files_and_without() {
    for version in versions() {
        let mut files = stored(&version.join("store"));
        for kind in ["/index/", "/extensions/", "agent-flow.jsonl"] {
            assert!(files.keys().any(|path| path.to_str().unwrap().contains(kind)), "no {kind}");
        }
        assert_answers(&version, &Ledger::holding(files.clone())).await;
        files.retain(|path, _| !is_derived(path));
        assert_answers(&version, &Ledger::holding(files)).await;
    }
}

/// No answer shows some kinds and fields, so renaming one would otherwise pass.
#[tokio::test]
async fn every_event_of_a_workflow_is_read_whole() {
    for version in versions() {
        let reader = Reader::new(version.join("store"));
        for workflow in reader.workflows().await.unwrap() {
            let commits = reader.commits(&workflow, Seq::ZERO, Reach::Written).await.unwrap();
            assert_eq!(commits.last().unwrap().seq, reader.tail(&workflow).await.unwrap());
            for stored in commits {
                let stored = stored.commit.get().parse::<Value>().unwrap()["events"].take();
                let read = Vec::<Event>::deserialize(&stored).unwrap();
                assert_eq!(serde_json::to_value(read).unwrap(), stored);
            }
        }
    }
}
