//! What a later release has written.

use std::path::Path;

use flowledger::{Error, Filter, Flow, Prune, Reader, StoreError, Timestamp};

use super::{assert_answers, is_derived, is_journal, put, stored, this_version};
use crate::support::Ledger;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples");
const REFUSAL: &str = "has format version 3; upgrade flowledger";

/// Each journal, and the commands that cannot do without it.
const NEEDS: [(&str, &[&[&str]]); 4] = [
    ("workflows/default", &[&["dispatches"], &["tree"], &["tail"], &["why", "plan"], &["drive"]]),
    ("sessions", &[&["dispatches"], &["drive"], &["serve"]]),
    ("board", &[&["board", "list"], &["board", "move", "north", "todo"]]),
    ("imports", &[&["import", SAMPLES]]),
];
const NEED_ALL: [&[&str]; 3] =
    [&["verify"], &["verify", "--repair"], &["prune", "--older-than", "0"]];

type Upgrade = fn(&str) -> String;

/// It has added one line, in the place of the seal.
fn appended(journal: &str) -> String {
    let (records, _seal) = journal.trim_end().rsplit_once('\n').unwrap();
    let body = format!(r#"{{"v":3,"seq":{},"novelty":true"#, records.lines().count() + 1);
    format!("{records}\n{body},\"crc\":\"{:08x}\"}}\n", crc32fast::hash(body.as_bytes()))
}

/// It has rewritten every line, with a checksum that we do not know.
fn rewritten(journal: &str) -> String {
    let upgrade = |line: &str| format!("{{\"v\":3,{}", line.split_once(',').unwrap().1);
    journal.split_inclusive('\n').map(upgrade).collect()
}

fn upgraded(folder: &str, upgrade: Upgrade) -> Ledger {
    let ledger = Ledger::pinned();
    let files = stored(&ledger.dir()).into_iter();
    let journals = files.filter(|(path, _)| is_journal(path) && path.starts_with(folder));
    let upgrade = |(path, bytes): (_, Vec<u8>)| (path, upgrade(str::from_utf8(&bytes).unwrap()));
    put(&ledger.dir(), journals.map(upgrade));
    ledger
}

/// Runs each command on the ledger. Nothing under `guarded` may change.
fn assert_refused(ledger: &Ledger, commands: &[&[&str]], guarded: &Path) {
    let before = stored(guarded);
    for args in commands {
        let ran = ledger.run_briefly(args);
        assert!(ran.code == Some(1) && ran.stderr.contains(REFUSAL), "{args:?}: {ran:?}");
        assert!(stored(guarded) == before, "{args:?} changed {}", guarded.display());
    }
}

#[test]
fn the_commands_refuse_a_newer_journal_and_leave_it_untouched() {
    for upgrade in [appended, rewritten] {
        let all_newer = upgraded("", upgrade);
        for (journal, commands) in NEEDS {
            assert_refused(&all_newer, commands, &all_newer.dir());
            let one_newer = upgraded(journal, upgrade);
            assert_refused(&one_newer, &NEED_ALL, &one_newer.dir());
            assert_refused(&one_newer, commands, &one_newer.dir().join(journal));
        }
    }
}

#[tokio::test]
async fn the_library_refuses_a_newer_store_and_leaves_it_untouched() {
    for upgrade in [appended, rewritten] {
        let ledger = upgraded("", upgrade);
        let (dir, before) = (&ledger.dir(), stored(&ledger.dir()));
        let errors = [
            Flow::builder(dir).open().await.err(),
            Reader::new(dir).dispatches(Filter::all()).await.err(),
            Reader::new(dir).board().await.err(),
            flowledger::verify(dir).await.err(),
            flowledger::repair(dir).await.err(),
            Prune::new(dir, Timestamp::from_millis(i64::MAX)).run().await.err(),
        ];
        for error in errors {
            let is_newer =
                matches!(error, Some(Error::Store(StoreError::NewerFormat { version: 3, .. })));
            assert!(is_newer, "{error:?}");
        }
        assert!(stored(dir) == before);
    }
}

/// The journals are the truth, so these are no reason to refuse them.
#[tokio::test]
async fn newer_derived_files_are_never_read_and_only_a_writer_replaces_them() {
    let ledger = Ledger::pinned();
    let mut newer = b"flowledger 99.0.0 layout 99\nanything at all".to_vec();
    newer.extend(crc32fast::hash(&newer).to_le_bytes());
    let files = stored(&ledger.dir()).into_keys();
    let binary = files.filter(|path| is_derived(path) && !path.ends_with("agent-flow.jsonl"));
    put(&ledger.dir(), binary.map(|path| (path, &newer)));

    let before = stored(&ledger.dir());
    ledger.readings();
    assert!(stored(&ledger.dir()) == before);
    assert_answers(&this_version(), &ledger).await;
}
