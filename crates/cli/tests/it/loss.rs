//! Truncated and deleted journals, and what `backup` and `verify --repair` do with them.

use std::{fs, path::Path};

use flowledger::{Observation, Signal, inbox::Inbox};
use serde_json::{Value, json};

use crate::{
    drive::{ended, started, step},
    hook::{before, hook},
    support::Ledger,
};

const SEGMENT: &str = "journal/00000000000000000001.jsonl";

/// Removes data from the directory of one journal.
type Loss = fn(&Path);

fn edit_segment(directory: &Path, edit: impl Fn(&str) -> String) {
    let path = directory.join(SEGMENT);
    fs::write(&path, edit(&fs::read_to_string(&path).unwrap())).unwrap();
}

fn keep_first_line(directory: &Path) {
    edit_segment(directory, |text| text.split_inclusive('\n').next().unwrap().into());
}

fn cut_last_record(directory: &Path) {
    edit_segment(directory, |text| text[..text.rfind(r#""commit""#).unwrap()].into());
}

fn delete_journal(directory: &Path) {
    fs::remove_dir_all(directory.join("journal")).unwrap();
}

fn delete_directory(directory: &Path) {
    fs::remove_dir_all(directory).unwrap();
}

fn empty_segment(directory: &Path) {
    edit_segment(directory, |_| String::new());
}

fn create_card(id: &str) -> Value {
    json!({"op": "board", "requestId": id, "action": {"kind": "create", "id": id, "input": {"title": id}}})
}

fn list_custom_workflow(ledger: &Ledger, id: &str, dir: &str) {
    let entry = json!({"id": id, "type": "plan", "started_at": "now", "dir": dir});
    fs::create_dir_all(ledger.dir()).unwrap();
    let status = json!({"version": 2, "workflows": [entry]});
    fs::write(ledger.dir().join("status.json"), status.to_string()).unwrap();
}

/// `reader`, `verify` and `backup` fail, before and after `hook` has tried to write.
#[track_caller]
fn assert_reported_until_repaired(ledger: &Ledger, reader: &[&str]) {
    let backup = Ledger::new();
    for _ in 0..2 {
        for args in [reader, &["verify"], &["backup", backup.dir().to_str().unwrap()]] {
            let ran = ledger.run(args);
            assert!(ran.code == Some(1) && ran.stderr.contains("damage in"), "{args:?}: {ran:?}");
        }
        hook(ledger, &[], before("later"));
    }
    assert!(!backup.dir().exists());
    assert!(ledger.stdout(&["verify", "--repair"]).starts_with("repaired: "));
    ledger.stdout(reader);
}

#[test]
fn every_loss_in_a_short_journal_is_reported_until_it_is_repaired() {
    let losses: [Loss; 5] =
        [keep_first_line, cut_last_record, empty_segment, delete_journal, delete_directory];
    for dir in ["workflows/default", "plans/alpha", "sessions", "board"] {
        for loss in losses {
            let ledger = Ledger::new();
            if dir != "workflows/default" {
                list_custom_workflow(&ledger, "alpha", "plans/alpha");
            }
            ledger.record(&[step("c", 0), step("c", 1), create_card("a")]);
            ledger.record(&[started("other", "d", "", "d"), create_card("b")]);
            loss(&ledger.dir().join(dir));
            let reader: &[&str] = if dir == "board" { &["board", "list"] } else { &["dispatches"] };
            assert_reported_until_repaired(&ledger, reader);
            assert!(ledger.statuses().contains(&"later running".into()), "{dir}");
        }
    }
}

#[test]
fn a_loss_in_a_store_of_the_first_release_is_reported_until_it_is_repaired() {
    // `plans/beta` has no snapshot.
    for dir in ["workflows/alpha", "plans/beta"] {
        for loss in [keep_first_line, delete_journal, delete_directory] {
            let ledger = Ledger::of_first_release();
            let id = dir.rsplit('/').next().unwrap();
            list_custom_workflow(&ledger, id, dir);
            loss(&ledger.dir().join(dir));
            assert_eq!(ledger.run(&["tail", "--after", "0"]).code, Some(1));
            assert_reported_until_repaired(&ledger, &["dispatches"]);
        }
    }
    let ledger = Ledger::of_first_release();
    keep_first_line(&ledger.dir().join("board"));
    assert_reported_until_repaired(&ledger, &["board", "list"]);
}

#[test]
fn the_first_writer_protects_a_board_of_the_first_release_that_has_no_snapshot() {
    let ledger = Ledger::of_first_release();
    delete_directory(&ledger.dir().join("board/index"));
    ledger.list_workflows(&["alpha"]);
    hook(&ledger, &[], before("first"));
    keep_first_line(&ledger.dir().join("board"));
    assert_reported_until_repaired(&ledger, &["board", "list"]);
}

#[test]
fn import_cursors_of_the_first_release_show_that_the_workflows_are_deleted() {
    let ledger = Ledger::of_first_release();
    fs::remove_file(ledger.dir().join("status.json")).unwrap();
    for dir in ["workflows", "plans", "sessions"] {
        delete_directory(&ledger.dir().join(dir));
    }
    assert_reported_until_repaired(&ledger, &["dispatches"]);
}

#[test]
fn a_repair_of_the_routes_hides_no_workflow_and_endings_still_find_their_dispatch() {
    for loss in [keep_first_line, empty_segment, delete_directory] {
        let ledger = Ledger::new();
        list_custom_workflow(&ledger, "delisted", "plans/first");
        ledger.record(&[started("s", "old", "", "old")]);
        list_custom_workflow(&ledger, "listed", "plans/second");
        // With no timeout, since the repair and the requests run on different clocks.
        let options = ["--silence-ms", "0"];
        assert_eq!(ledger.drive(&options, &[started("s", "new", "", "new")]).code, Some(0));
        loss(&ledger.dir().join("sessions"));

        ledger.stdout(&["verify", "--repair"]);
        assert_eq!(ledger.stdout(&["dispatches", "--session", "s", "--json"]).lines().count(), 2);
        assert_eq!(
            ledger.stdout(&["dispatches", "--workflow", "listed", "--json"]).lines().count(),
            1
        );
        ledger.record(&[ended("s", "old", json!({"kind": "foreground"}))]);
        let mut statuses = ledger.statuses();
        statuses.sort();
        assert_eq!(statuses, ["new running", "old ok"]);
        assert!(ledger.stdout(&["verify", "--repair"]).starts_with("ok: "));
    }
}

#[test]
fn a_repair_neither_changes_nor_reuses_a_sequence_number() {
    let ledger = Ledger::new();
    ledger.record(&Vec::from_iter((0..6).map(|number| step("c", number))));
    let read_after = |seq| ledger.stdout(&["tail", "--after", seq, "--json"]);
    let fourth = read_after("3").lines().next().unwrap().to_owned();
    let without = |text: &str| {
        let lines = text.split_inclusive('\n').take(5).filter(|line| !line.contains(r#""seq":2,"#));
        lines.collect()
    };
    edit_segment(&ledger.dir().join("workflows/default"), without);

    ledger.stdout(&["verify", "--repair"]);
    assert_eq!(read_after("3").lines().next().unwrap(), fourth);
    ledger.record(&[started("s", "next", "", "next")]);
    assert!(read_after("6").contains(r#""next""#));
}

#[test]
fn a_backup_holds_the_signals_in_the_inbox() {
    let (ledger, backup) = (Ledger::new(), Ledger::new());
    let start = Signal::call_started("waiting".parse().unwrap());
    Inbox::of(ledger.dir()).post(vec![Observation::new("s".parse().unwrap(), start)]).unwrap();
    let printed = ledger.stdout(&["backup", backup.dir().to_str().unwrap()]);
    assert_eq!(printed, "inbox: 1 file, 1 new\n");
    backup.record(&[]);
    assert_eq!(backup.statuses(), ["waiting running"]);
}

#[test]
fn a_backup_that_failed_half_way_is_refused_until_it_is_repeated() {
    let (ledger, backup) = (Ledger::pinned(), Ledger::new());
    fs::create_dir_all(backup.dir()).unwrap();
    fs::write(backup.dir().join("board"), "a file where a directory belongs").unwrap();
    let target = backup.dir();
    let args = ["backup", target.to_str().unwrap()];
    assert_eq!(ledger.run(&args).code, Some(1));
    fs::remove_file(backup.dir().join("board")).unwrap();
    for query in ["dispatches", "verify"] {
        let ran = backup.run(&[query]);
        assert!(ran.code == Some(1) && ran.stderr.contains("incomplete"), "{ran:?}");
    }
    ledger.stdout(&args);
    assert_eq!(backup.readings(), ledger.readings());
}

#[test]
fn a_backup_of_a_workflow_without_commits_opens() {
    let (ledger, backup) = (Ledger::new(), Ledger::new());
    ledger.list_workflows(&["alpha"]);
    ledger.record(&[json!({"op": "heartbeat", "session": "s"})]);
    ledger.stdout(&["backup", backup.dir().to_str().unwrap()]);
    assert!(backup.stdout(&["verify"]).contains("no damage"));
}

#[test]
fn an_unknown_value_in_an_intact_record_is_a_newer_format_and_no_damage() {
    let cases = [
        ("workflows/default", r#""by":"answer""#, r#""by":"future""#),
        ("sessions", r#""joined""#, r#""future""#),
        ("imports", r#"{"read""#, r#"{"future""#),
    ];
    for (dir, known, unknown) in cases {
        let ledger = Ledger::pinned();
        let directory = ledger.dir().join(dir);
        fs::remove_dir_all(directory.join("index")).unwrap();
        let upgrade_line = |line: &str| {
            let body = line[..line.rfind(r#","crc""#).unwrap()].replace(known, unknown);
            format!("{body},\"crc\":\"{:08x}\"}}\n", crc32fast::hash(body.as_bytes()))
        };
        edit_segment(&directory, |text| text.lines().map(upgrade_line).collect());
        let segment = fs::read(directory.join(SEGMENT)).unwrap();
        for args in [&["verify"][..], &["verify", "--repair"]] {
            let stderr = ledger.run(args).stderr;
            assert!(
                stderr.contains("upgrade flowledger") && !stderr.contains("damage"),
                "{stderr}"
            );
        }
        assert_eq!(fs::read(directory.join(SEGMENT)).unwrap(), segment);
    }
}
