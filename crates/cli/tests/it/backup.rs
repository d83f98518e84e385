//! `backup`, and `prune` as an operator runs it.

use std::{collections::HashSet, fs, io::Write, thread};

use crate::{
    drive::step,
    running::{PATIENCE, Running},
    support::Ledger,
};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples");

fn back_up(ledger: &Ledger, backup: &Ledger) -> String {
    ledger.stdout(&["backup", backup.dir().to_str().unwrap()])
}

#[test]
fn a_backup_gives_every_answer_and_is_brought_up_to_date() {
    let (ledger, backup) = (Ledger::pinned(), Ledger::new());
    let before = ledger.files();
    back_up(&ledger, &backup);
    assert!(ledger.files() == before);
    assert_eq!(backup.readings(), ledger.readings());

    ledger.stdout(&["board", "move", "north", "todo"]);
    assert!(back_up(&ledger, &backup).lines().any(|line| line.ends_with(" 1 new")));
    assert_eq!(backup.readings(), ledger.readings());
}

#[test]
fn a_backup_beside_a_busy_writer_is_sound_and_holds_what_was_acknowledged() {
    let (ledger, backup) = (Ledger::new(), Ledger::new());
    let (mut drive, replies) = Running::with_output(&mut ledger.command(&["drive"]));
    let mut requests = drive.stdin();
    // It writes until the process is killed.
    thread::spawn(move || {
        (0..).try_for_each(|number| {
            thread::sleep(std::time::Duration::from_micros(500));
            writeln!(requests, "{}", step("c", number))
        })
    });
    let mut acknowledged = 0;
    for _ in 0..3 {
        replies.recv_timeout(PATIENCE).unwrap();
        acknowledged += 1 + replies.try_iter().count();
        back_up(&ledger, &backup);
        backup.stdout(&["verify"]);
        let held = HashSet::<_>::from_iter(backup.statuses());
        assert!((0..acknowledged / 2).all(|call| held.contains(&format!("c{call} ok"))));
    }
}

#[test]
fn no_import_undoes_a_prune_and_an_older_backup_is_not_mixed_with_it() {
    let (ledger, backup) = (Ledger::new(), Ledger::new());
    ledger.stdout(&["import", SAMPLES]);
    back_up(&ledger, &backup);
    let all = ledger.statuses();
    let start = serde_json::json!({"op": "call-started", "session": "s", "callId": "open"});
    assert_eq!(ledger.drive(&[], &[start]).code, Some(0));
    let pruned = ledger.stdout(&["prune", "--older-than", "0"]);
    assert_eq!(pruned, "removed 9 dispatches; spared 0 for open work\n");
    assert_eq!(ledger.statuses(), ["open running"]);

    let tree = ledger.stdout(&["tree"]);
    ledger.stdout(&["import", "--again", SAMPLES]);
    fs::remove_dir_all(ledger.dir().join("imports")).unwrap();
    ledger.stdout(&["import", SAMPLES]);
    assert_eq!(ledger.stdout(&["tree"]), tree);

    let refused = ledger.run(&["backup", backup.dir().to_str().unwrap()]);
    assert!(refused.code == Some(1) && refused.stderr.contains("new directory"), "{refused:?}");
    assert_eq!(backup.statuses(), all);
}

#[test]
fn a_ledger_is_not_its_own_backup() {
    let ledger = Ledger::pinned();
    let ran = ledger.run(&["backup", ledger.dir().join(".").to_str().unwrap()]);
    assert!(ran.code == Some(1) && ran.stderr.contains("own directory"), "{ran:?}");
}
