use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use serde_json::json;

use crate::{
    drive::step,
    support::{Ledger, Ran},
};

const QUERIES: [&[&str]; 3] =
    [&["dispatches", "--json"], &["flow", "--json", "-n", "1000"], &["why", "c3", "--json"]];
const FLIPS_PER_FILE: usize = 6;

/// A ledger with a snapshot, an index, and commits after both.
fn ledger_with_every_file() -> Ledger {
    let ledger = Ledger::new();
    ledger.list_workflows(&["alpha"]);
    ledger.record(&Vec::from_iter((0..161).map(|number| step("c", number))));
    ledger.record(&Vec::from_iter((161..170).map(|number| step("c", number))));
    ledger
}

/// Puts `files` in place of what the ledger holds, with one bit flipped.
fn restore(ledger: &Ledger, files: &BTreeMap<PathBuf, Vec<u8>>, damaged: &Path, at: usize) {
    fs::remove_dir_all(ledger.dir()).unwrap();
    for (path, bytes) in files {
        let mut bytes = bytes.clone();
        if path == damaged {
            bytes[at] ^= 1 << (at % 8);
        }
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
}

fn answers(ledger: &Ledger) -> Vec<Ran> {
    let mut answers = Vec::from(QUERIES.map(|args| ledger.run(args)));
    // A writer comes last, since it may mend what derives from the journal.
    let requests = [step("c", 6), json!({"op": "dispatches"})];
    answers.push(ledger.drive(&["--simulate", "2027-03-01T00:00:00Z"], &requests));
    answers
}

#[test]
fn a_flipped_bit_never_changes_an_answer_in_silence_and_verify_finds_it() {
    let ledger = ledger_with_every_file();
    let (files, sound) = (ledger.files(), answers(&ledger));
    assert!(sound.iter().all(|ran| ran.code == Some(0) && ran.stderr.is_empty()), "{sound:?}");
    let stored =
        files.iter().filter(|(path, bytes)| !bytes.is_empty() && !path.ends_with("status.json"));
    let names = Vec::from_iter(stored.clone().map(|(path, _)| path.to_str().unwrap()));
    for kind in ["alpha/journal/", "sessions/journal/", "snapshot", ".run", "agent-flow.jsonl"] {
        assert!(names.iter().any(|name| name.contains(kind)), "no {kind} among {names:?}");
    }

    for ((path, bytes), name) in stored.zip(names) {
        for at in (0..FLIPS_PER_FILE).map(|flip| flip * (bytes.len() - 1) / (FLIPS_PER_FILE - 1)) {
            restore(&ledger, &files, path, at);
            let verdict = ledger.run(&["verify"]);
            let is_named = verdict.stderr.contains(&format!("{name} at offset "));
            assert!(verdict.code == Some(1) && is_named, "{name} at {at}: {verdict:?}");
            for (ran, sound) in answers(&ledger).iter().zip(&sound) {
                let is_refused = ran.code == Some(1) && ran.stderr.contains(name);
                let is_same = ran.code == Some(0) && ran.stdout == sound.stdout;
                assert!(is_same || is_refused, "{name} at {at}: {:?} {}", ran.code, ran.stderr);
            }
        }
    }
}

#[test]
fn repair_keeps_the_damaged_bytes_and_loses_only_their_commit() {
    let ledger = ledger_with_every_file();
    let (files, sound) = (ledger.files(), ledger.statuses());
    let is_journal = |path: &Path| path.parent().unwrap().ends_with("alpha/journal");
    let (journal, bytes) = files.iter().find(|(path, _)| is_journal(path)).unwrap();
    restore(
        &ledger,
        &files,
        journal,
        str::from_utf8(bytes).unwrap().find(r#""tokens":7}"#).unwrap(),
    );
    let damaged = fs::read(journal).unwrap();

    assert!(ledger.stdout(&["verify", "--repair"]).starts_with("repaired: "));
    assert!(ledger.files().values().any(|bytes| *bytes == damaged));
    let mut changed = ledger.statuses();
    assert_eq!(changed.len(), sound.len());
    changed.retain(|status| !sound.contains(status));
    assert_eq!(changed, ["c3 running"]);
    ledger.record(&[step("c", 7)]);
    assert_eq!(ledger.statuses(), sound);
    assert!(ledger.stdout(&["verify", "--json"]).starts_with(r#"{"ok":true"#));
}

/// Small enough to have no snapshot, and large enough to have one, each with its journal's file.
fn small_and_large() -> [(Ledger, PathBuf); 2] {
    [10, 200].map(|steps| {
        let ledger = Ledger::new();
        ledger.record(&Vec::from_iter((0..steps).map(|number| step("c", number))));
        let journal = ledger.dir().join("workflows/default/journal/00000000000000000001.jsonl");
        (ledger, journal)
    })
}

#[test]
fn a_journal_that_has_gone_is_reported_and_a_repair_lets_work_go_on() {
    for (ledger, journal) in small_and_large() {
        fs::remove_file(journal).unwrap();
        let verdict = ledger.run(&["verify"]);
        assert!(verdict.code == Some(1) && verdict.stderr.contains("gone"), "{verdict:?}");
        let repair = ledger.run(&["verify", "--repair"]);
        assert!(repair.code == Some(0) && repair.stderr.contains("import --again"), "{repair:?}");
        ledger.record(&[step("d", 0)]);
        assert_eq!(ledger.statuses(), ["d0 running"]);
    }
}

#[test]
fn a_journal_saved_with_crlf_is_refused_and_a_repair_keeps_all_of_it() {
    for (ledger, journal) in small_and_large() {
        let before = ledger.statuses();
        fs::write(&journal, fs::read_to_string(&journal).unwrap().replace('\n', "\r\n")).unwrap();
        assert_eq!(ledger.run(&["verify"]).code, Some(1));
        assert_eq!(ledger.drive(&[], &[step("d", 0)]).code, Some(1));
        ledger.stdout(&["verify", "--repair"]);
        assert_eq!(ledger.statuses(), before);
    }
}
