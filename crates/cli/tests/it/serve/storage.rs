//! The directory `agents/`: its limit, and writes to it that fail.

use std::fs;

use flowledger_integrations::acp::SESSION_FILES_MAX;
use serde_json::{Value, json};

use super::Bench;
use crate::running::eventually;

#[test]
fn old_session_files_are_deleted_but_not_that_of_a_running_card() {
    let bench = Bench::serving(&[]);
    let directory = bench.ledger.dir().join("agents");
    let list_files =
        || -> Vec<_> { fs::read_dir(&directory).unwrap().map(|it| it.unwrap().path()).collect() };
    let (_running, _) = bench.start("running", json!({}));
    let oldest = list_files().remove(0);
    fs::File::open(&oldest).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    let mut finished: Value = serde_json::from_slice(&fs::read(&oldest).unwrap()).unwrap();
    finished["run"]["of"]["taskId"] = "deleted".into();
    for index in 0..SESSION_FILES_MAX + 50 {
        fs::write(directory.join(format!("{index}.json")), finished.to_string()).unwrap();
    }
    let (_next, _) = bench.start("next", json!({}));
    assert!(oldest.exists());
    assert!(list_files().len() <= SESSION_FILES_MAX + 1);
}

#[test]
fn a_session_file_that_cannot_be_written_fails_no_run() {
    let bench = Bench::serving(&["--check", "true"]);
    let directory = bench.ledger.dir().join("agents");
    fs::write(&directory, "a file in place of the directory").unwrap();
    let (mut agent, prompt) = bench.start("t", json!({}));
    agent.end_turn(&prompt);
    let prompt = agent.prompt();
    assert_eq!(agent.tools().claim(), Value::Null);
    agent.end_turn(&prompt);
    assert_eq!(bench.outcome("t")["result"], "succeeded");

    fs::remove_file(&directory).unwrap();
    eventually(|| fs::read_dir(&directory).is_ok_and(|files| files.count() == 1));
}
