//! Input past a limit gets a refusal that names it.

use std::{fs::File, io::Write};

use serde_json::json;

use super::{FLOW_FILE, board_file, call_started, claude_code_log, jsonl};
use crate::{
    running::{PATIENCE, Running},
    support::Ledger,
};

fn with_many_values(object: &str, before: &str) -> String {
    object.replacen(before, &format!("\"more\":[{}0],{before}", "0,".repeat(1_000_000)), 1)
}

#[test]
fn a_request_that_never_ends_is_refused_before_its_end() {
    let ledger = Ledger::new();
    let (mut drive, replies) = Running::with_output(&mut ledger.command(&["drive"]));
    let mut input = drive.stdin();
    input.write_all(&vec![b'x'; (64 << 20) + 1]).unwrap();
    let reply = replies.recv_timeout(PATIENCE).unwrap();
    assert_eq!(reply["message"], "a request may have at most 64 MiB");

    writeln!(input, "and more\n{}", call_started()).unwrap();
    assert_eq!(replies.recv_timeout(PATIENCE).unwrap(), json!({"ok": true}));
}

#[test]
fn too_many_values_are_refused_before_they_take_memory() {
    let (ledger, cause) = (Ledger::new(), "over 1000000 keys and values");
    let request = call_started().to_string();
    assert!(ledger.feed("drive", with_many_values(&request, "\"op\"")).stdout.contains(cause));

    let board = ledger.save("board", with_many_values(&board_file().to_string(), "\"title\""));
    assert!(ledger.run(&["board", "import", board.to_str().unwrap()]).stderr.contains(cause));

    ledger.save_inside("status.json", with_many_values(r#"{"version":2}"#, "\"version\""));
    assert!(ledger.feed("drive", request).stdout.contains(cause));
}

#[test]
fn an_oversized_flow_file_is_refused_and_kept() {
    let ledger = Ledger::new();
    ledger.save_inside(FLOW_FILE, "");
    let file = File::options().write(true).open(ledger.dir().join(FLOW_FILE)).unwrap();
    file.set_len(1 << 30).unwrap();
    for ran in [ledger.run(&["flow"]), ledger.feed("drive", call_started().to_string())] {
        assert!([&ran.stdout, &ran.stderr].iter().any(|it| it.contains("over 64 MiB")), "{ran:?}");
    }
    assert_eq!(ledger.dir().join(FLOW_FILE).metadata().unwrap().len(), 1 << 30);

    ledger.save_inside(FLOW_FILE, "x\n".repeat(100_001));
    assert!(ledger.run(&["flow"]).stderr.contains("over 100000 lines"));
}

#[test]
fn a_log_that_is_all_scraps_is_given_up() {
    let ledger = Ledger::new();
    let ran = ledger.import(jsonl(&claude_code_log()) + &"x\n".repeat(100_001));
    assert!(ran.code == Some(1) && ran.stderr.contains("over 100000 malformed lines"), "{ran:?}");
    assert!(ran.stdout.contains("in 1 log"), "{ran:?}");
    assert_eq!(ledger.statuses(), ["c ok"]);
}

#[test]
fn json_that_is_too_long_to_recognise_is_not_skipped_in_silence() {
    let ran = Ledger::new().import(format!("[{{\"text\":\"{}\"}}]", "x".repeat(64 << 20)));
    assert!(ran.stderr.contains(":1: the line is longer than 64 MiB"), "{ran:?}");
}

#[test]
fn an_import_draws_only_the_newest_of_a_large_tree() {
    let (ledger, [call, _]) = (Ledger::new(), claude_code_log());
    let calls = (0..2001).map(|n| format!("{call}\n").replace("\"c\"", &format!("\"c{n}\"")));
    let log = ledger.save("log", calls.collect::<String>());
    let printed = ledger.stdout(&["import", log.to_str().unwrap()]);
    assert_eq!(printed.matches('●').count(), 2000);
    assert!(printed.ends_with("the newest 2000 dispatches. `flowledger tree` shows all.\n"));
}
