use std::{
    fs::{self, OpenOptions},
    io::Write,
    path::Path,
};

use serde_json::{Value, json};

use crate::{
    running::{Running, eventually},
    support::Ledger,
};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples");

fn append_call(file: &Path, call: &str) {
    let block = json!({"type": "tool_use", "id": call, "name": "Agent", "input": {}});
    let row = json!({"type": "assistant", "sessionId": "s", "message": {"content": [block]}});
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    writeln!(OpenOptions::new().create(true).append(true).open(file).unwrap(), "{row}").unwrap();
}

fn summary(ledger: &Ledger, path: &str) -> Value {
    serde_json::from_str(&ledger.stdout(&["import", "--json", "--no-tree", path])).unwrap()
}

#[test]
fn the_samples_give_a_summary_and_the_tree() {
    let ledger = Ledger::new();
    let ran = ledger.run(&["import", SAMPLES]);
    assert_eq!((ran.code, &*ran.stderr), (Some(0), ""));
    let told = "Read 27 new lines in 3 logs (2 claude-code, 1 codex).";
    assert_eq!(ran.stdout, format!("{told}\n\n{}", ledger.stdout(&["tree"])));
    assert_eq!(
        ledger.statuses(),
        [
            "call_1 ok",
            "call_2 lost",
            "toolu_01 ok",
            "toolu_02 ok",
            "toolu_03 ok",
            "toolu_04 cancelled",
            "toolu_05 denied",
            "toolu_06 error",
            "toolu_07 ok",
        ]
    );
    let again = summary(&ledger, SAMPLES);
    assert_eq!((&again["unchanged"], &again["lines"]), (&json!(3), &json!(0)));
}

#[test]
fn finding_no_log_is_an_error_and_a_malformed_line_is_not() {
    let ledger = Ledger::new();
    let logs = ledger.dir().with_file_name("logs");
    let import = || ledger.run(&["import", logs.to_str().unwrap()]);
    let missing = import();
    assert!(missing.code == Some(1) && missing.stderr.contains("logs") && !ledger.dir().exists());

    fs::create_dir(&logs).unwrap();
    fs::write(logs.join("a.jsonl"), "{oops\n").unwrap();
    let none = import();
    assert!(none.code == Some(1) && none.stderr.contains("found no log"), "{none:?}");

    append_call(&logs.join("a.jsonl"), "c1");
    let ran = import();
    assert_eq!(ran.code, Some(0));
    assert!(
        ran.stderr.contains("a.jsonl:1: not valid JSON") && ran.stdout.contains("1 malformed line"),
        "{ran:?}"
    );
}

#[test]
fn following_picks_up_new_files_and_lines_and_resumes_where_it_stopped() {
    let ledger = Ledger::new();
    // The ledger's own files are under the path too, and are no news.
    let logs = ledger.dir().with_file_name("");
    append_call(&logs.join("a.jsonl"), "c1");
    let follower =
        Running::start(&mut ledger.command(&["import", "--follow", logs.to_str().unwrap()]));
    eventually(|| ledger.dir().exists() && ledger.statuses().len() == 1);
    append_call(&logs.join("a.jsonl"), "c2");
    append_call(&logs.join("new/deeper/b.jsonl"), "c3");
    eventually(|| ledger.statuses().len() == 3);
    assert!(ledger.dir().join("inbox/socket").exists());
    assert_eq!(follower.terminate(), Some(0));

    append_call(&logs.join("a.jsonl"), "c4");
    let resumed = summary(&ledger, logs.to_str().unwrap());
    assert_eq!([&resumed["lines"], &resumed["unchanged"], &resumed["skipped"]], [1, 1, 0]);
}

#[test]
fn following_goes_on_in_a_folder_that_is_made_anew() {
    let ledger = Ledger::new();
    let logs = ledger.dir().with_file_name("logs");
    append_call(&logs.join("a.jsonl"), "c1");
    let _follower =
        Running::start(&mut ledger.command(&["import", "--follow", logs.to_str().unwrap()]));
    eventually(|| ledger.dir().exists() && ledger.statuses().len() == 1);
    for (count, call) in [(2, "c2"), (3, "c3")] {
        fs::remove_dir_all(&logs).unwrap();
        append_call(&logs.join(call).with_extension("jsonl"), call);
        eventually(|| ledger.statuses().len() == count);
    }
}

#[test]
fn following_a_database_picks_up_commits_to_its_write_ahead_log() {
    let ledger = Ledger::new();
    let path = ledger.dir().with_file_name("opencode.db");
    let connection = rusqlite::Connection::open(&path).unwrap();
    let schema = "PRAGMA journal_mode = WAL;
        CREATE TABLE session_v2 (id, parent_id, title, version, directory, time_created, time_updated);
        CREATE TABLE session_message (id, session_id, type, seq, data);
        INSERT INTO session_v2 (id) VALUES ('s')";
    connection.execute_batch(schema).unwrap();
    let insert_call = |call: &str| {
        let data = json!({"content": [{"type": "tool", "name": "subagent", "id": call}]});
        let sql = "INSERT INTO session_message VALUES (?1, 's', 'assistant', ?1, ?2)";
        connection.execute(sql, [call, &data.to_string()]).unwrap();
    };
    insert_call("c1");
    let _follower =
        Running::start(&mut ledger.command(&["import", "--follow", path.to_str().unwrap()]));
    eventually(|| ledger.dir().exists() && ledger.statuses().len() == 1);
    insert_call("c2");
    eventually(|| ledger.statuses().len() == 2);
}
