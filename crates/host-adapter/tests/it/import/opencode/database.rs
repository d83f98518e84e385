use std::fs;

use rusqlite::{Connection, params};
use serde_json::{Value, json};

use super::*;

const FILE_NAME: &str = "opencode.db";
const SESSION_COLUMNS: &str = "id TEXT PRIMARY KEY, parent_id TEXT, title TEXT, version TEXT, \
    directory TEXT, time_created INTEGER, time_updated INTEGER";

/// The host's connection to its database.
struct Writer {
    connection: Connection,
    session_table: &'static str,
}

impl Writer {
    fn create_v1(logs: &Logs) -> Self {
        Self::create(
            logs,
            "session",
            "CREATE TABLE message (id TEXT PRIMARY KEY, session_id TEXT, time_created INTEGER, data TEXT);
             CREATE INDEX message_session ON message (session_id);
             CREATE TABLE part (id TEXT PRIMARY KEY, message_id TEXT, session_id TEXT, data TEXT);
             CREATE INDEX part_session ON part (session_id);",
        )
    }

    fn create_v2(logs: &Logs) -> Self {
        Self::create(
            logs,
            "session_v2",
            "CREATE TABLE session_message (id TEXT PRIMARY KEY, session_id TEXT, type TEXT, seq INTEGER,
                 time_created INTEGER, data TEXT);
             CREATE TABLE session_part (message_id TEXT, session_id TEXT, ordinal INTEGER, data TEXT);",
        )
    }

    fn create(logs: &Logs, session_table: &'static str, other_tables: &str) -> Self {
        let connection = Connection::open(logs.path(FILE_NAME)).unwrap();
        let sql = format!(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;
             CREATE TABLE {session_table} ({SESSION_COLUMNS}); {other_tables}"
        );
        connection.execute_batch(&sql).unwrap();
        Self { connection, session_table }
    }

    fn execute(&self, sql: &str) {
        self.connection.execute_batch(sql).unwrap();
    }

    fn insert_session(&self, Session { info, messages }: &Session) {
        let sql = format!("INSERT INTO {} VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6)", self.session_table);
        let [id, parent, title, version, directory] =
            ["id", "parentID", "title", "version", "directory"].map(|key| info[key].as_str());
        let values =
            params![id, parent, title, version, directory, info["time"]["created"].as_i64()];
        self.connection.execute(&sql, values).unwrap();
        for message in messages {
            self.insert_message(id.unwrap(), message);
        }
    }

    /// As in the host's rows, `data` lacks the fields that have columns.
    fn insert_message(&self, session: &str, message: &Value) {
        let mut data = message.get("info").unwrap_or(message).as_object().unwrap().clone();
        let id = data.remove("id").unwrap();
        let kind = data.remove("type");
        let created_ms = data["time"]["created"].as_i64();
        let data = Value::from(data).to_string();
        let outcome = match kind {
            Some(kind) => self.connection.execute(
                "INSERT INTO session_message VALUES (?1, ?2, ?3, ?4, ?4, ?5)",
                params![id.as_str(), session, kind.as_str(), created_ms, data],
            ),
            None => self.connection.execute(
                "INSERT INTO message VALUES (?1, ?2, ?3, ?4)",
                params![id.as_str(), session, created_ms, data],
            ),
        };
        outcome.unwrap();
        for (index, part) in message["parts"].as_array().into_iter().flatten().enumerate() {
            let values = params![id.as_str(), session, index as i64, part.to_string()];
            let sql = "INSERT INTO part VALUES (?1 || '-' || ?3, ?1, ?2, ?4)";
            self.connection.execute(sql, values).unwrap();
        }
    }
}

/// The name and content of each file in the log directory.
fn read_files(logs: &Logs) -> Vec<(String, Vec<u8>)> {
    let entries = fs::read_dir(logs.dir.path()).unwrap().map(Result::unwrap);
    let mut files =
        Vec::from_iter(entries.map(|entry| {
            (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())
        }));
    files.sort();
    files
}

#[tokio::test]
async fn a_version_1_database_gives_calls_notices_and_usage() {
    let mut logs = Logs::new().await;
    let tasks =
        [build_task("c1", "ses_a", "completed", 1000), build_task("c2", "ses_b", "running", 1000)];
    let envelope = build_envelope("ses_b", "error", "<task_error>\nNo quota\n</task_error>");
    let notice = json!({"type": "text", "synthetic": true, "text": envelope});
    let writer = Writer::create_v1(&logs);
    writer.insert_session(&Session::lead(vec![
        build_v1_reply("m1", 900, json!({}), &tasks),
        build_v1_prompt("m2", 1600, &[notice]),
    ]));
    let reply = build_v1_reply("a1", 1100, build_final_fields(10), &[]);
    writer.insert_session(&Session::child("ses_a", vec![reply]));
    drop(writer);

    let files_before = read_files(&logs);
    logs.check(&["ses_lead/c1 ok ses_a", "ses_lead/c2 error ses_b"]).await;
    assert_eq!(get_dispatch(&logs, "c1").await.tokens, Some(17));
    assert_eq!(get_reason(&logs, "c2").await.unwrap(), "No quota");
    assert!(read_files(&logs) == files_before, "the import changed the log directory");
}

#[tokio::test]
async fn a_version_2_database_prefers_part_rows_to_inline_content() {
    let mut logs = Logs::new().await;
    let content = [
        build_subagent("c1", json!({"status": "running"})),
        build_subagent("c2", build_ack("ses_b", "running")),
    ];
    let writer = Writer::create_v2(&logs);
    writer.insert_session(&Session::lead(vec![
        build_v2_message("m1", "assistant", 900, json!({"content": content})),
        build_v2_message("m2", "assistant", 1900, json!({})),
    ]));
    let part = build_subagent("c1", build_ack("ses_a", "completed")).to_string();
    writer
        .connection
        .execute("INSERT INTO session_part VALUES ('m1', ?1, 0, ?2)", [LEAD, &part])
        .unwrap();
    let idle =
        json!({"outcome": "failed", "error": {"type": "provider.auth", "message": "Bad key"}});
    writer
        .insert_session(&Session::child("ses_b", vec![build_v2_message("b1", "idle", 1700, idle)]));
    logs.check(&["ses_lead/c1 ok ses_a", "ses_lead/c2 error ses_b"]).await;
    assert_eq!(get_reason(&logs, "c2").await.unwrap(), "Bad key");
}

#[tokio::test]
async fn a_migrated_session_is_read_from_its_original_until_it_is_continued() {
    let mut logs = Logs::new().await;
    let tokens = json!({"tokens": {"input": 10, "output": 7, "reasoning": 5}});
    let v1_writer = Writer::create_v1(&logs);
    v1_writer.insert_session(&build_lead("completed"));
    let reply = build_v1_reply("a1", 1100, tokens.clone(), &[]);
    v1_writer.insert_session(&Session::child("ses_a", vec![reply]));
    v1_writer.execute("UPDATE session SET time_updated = 1500");
    let v2_writer = Writer::create_v2(&logs);
    let copy = build_v2_message("a1", "assistant", 1110, tokens);
    v2_writer.insert_session(&Session::child("ses_a", vec![copy]));
    let content = json!({"content": [build_subagent("c2", build_ack("ses_b", "completed"))]});
    v2_writer.insert_session(&Session::lead(vec![build_v2_message(
        "m2",
        "assistant",
        1900,
        content,
    )]));
    logs.check(&["ses_lead/c1 ok ses_a", "ses_lead/c2 ok ses_b"]).await;
    assert_eq!(get_dispatch(&logs, "c1").await.tokens, Some(17));
}

#[tokio::test]
async fn a_forks_copied_rows_are_skipped() {
    let mut logs = Logs::new().await;
    let writer = Writer::create_v1(&logs);
    writer.insert_session(&build_lead("completed"));
    let messages = vec![
        build_v1_reply("f1", 900, json!({}), &[build_task("c1", "ses_a", "completed", 1000)]),
        build_v1_reply("f2", 5100, json!({}), &[build_task("c2", "ses_b", "completed", 5200)]),
    ];
    writer.insert_session(&Session {
        info: json!({"id": "ses_fork", "time": {"created": 5000}}),
        messages,
    });
    logs.check(&["ses_fork/c2 ok ses_b", "ses_lead/c1 ok ses_a"]).await;
}

#[tokio::test]
async fn only_changed_sessions_are_read_again_while_the_host_writes() {
    let mut logs = Logs::new().await;
    let writer = Writer::create_v1(&logs);
    let reply = build_v1_reply("m1", 900, json!({}), &[build_running_task("c1", 1000)]);
    writer.insert_session(&Session::lead(vec![reply]));
    let newest =
        Session { info: json!({"id": "ses_new", "time": {"created": 9000}}), messages: vec![] };
    writer.insert_session(&newest);
    let reply = build_v1_reply("a1", 1100, build_final_fields(10), &[]);
    writer.insert_session(&Session::child("ses_a", vec![reply]));
    assert_eq!(logs.import().await.lines, 5);
    assert_eq!(logs.import().await.unchanged, 1);

    // An update in an unfinished session moves no watermark.
    let part = build_task("c1", "ses_a", "completed", 1000).to_string();
    writer.connection.execute("UPDATE part SET data = ?1", [part]).unwrap();
    assert_eq!(logs.import().await.lines, 3);
    assert_eq!(logs.dispatches().await, ["ses_lead/c1 ok ses_a"]);
    assert_eq!(get_dispatch(&logs, "c1").await.tokens, Some(17));

    let task = build_task("c2", "ses_b", "completed", 2000);
    writer.insert_message(LEAD, &build_v1_reply("m2", 1900, json!({}), &[task]));
    assert_eq!(logs.import().await.lines, 4);
    logs.check(&["ses_lead/c1 ok ses_a", "ses_lead/c2 ok ses_b"]).await;
}

#[tokio::test]
async fn rows_that_reuse_the_rowids_of_deleted_rows_are_read() {
    let mut logs = Logs::new().await;
    let writer = Writer::create_v1(&logs);
    writer.insert_session(&build_lead("completed"));
    writer.insert_session(&Session::child("ses_a", vec![]));
    logs.import().await;
    writer.execute("DELETE FROM message; DELETE FROM part");
    let task = build_task("c2", "ses_b", "completed", 2000);
    writer.insert_message(LEAD, &build_v1_reply("m2", 1900, json!({}), &[task]));
    logs.check(&["ses_lead/c1 ok ses_a", "ses_lead/c2 ok ses_b"]).await;
}

#[tokio::test]
async fn a_copy_with_a_write_ahead_log_but_no_index_is_read_and_left_unchanged() {
    let original = Logs::new().await;
    let writer = Writer::create_v1(&original);
    writer.insert_session(&build_lead("completed"));
    let mut logs = Logs::new().await;
    for suffix in ["", "-wal"] {
        let source = original.path(&format!("{FILE_NAME}{suffix}"));
        fs::copy(source, logs.path(&format!("copy #1 100%.db{suffix}"))).unwrap();
    }
    let files_before = read_files(&logs);
    logs.check(&["ses_lead/c1 ok ses_a"]).await;
    assert!(read_files(&logs) == files_before, "the import changed the log directory");
}

#[tokio::test]
async fn a_database_with_more_calls_than_one_reading_holds_is_read_whole() {
    let mut logs = Logs::new().await;
    let writer = Writer::create_v1(&logs);
    let tasks =
        Vec::from_iter((0..100).map(|index| build_running_task(&format!("c{index}"), 1000)));
    writer.execute("BEGIN");
    for index in 0..170 {
        let info = json!({"id": format!("ses_{index}"), "time": {"created": 100}});
        let messages = vec![build_v1_reply(&format!("m{index}"), 900, json!({}), &tasks)];
        writer.insert_session(&Session { info, messages });
    }
    writer.execute("COMMIT");
    assert_eq!(logs.import().await.lines, 340);
    assert_eq!(logs.dispatches().await.len(), 17_000);
}

#[tokio::test]
async fn a_malformed_row_is_named_by_its_rowid() {
    let mut logs = Logs::new().await;
    let writer = Writer::create_v1(&logs);
    writer.insert_session(&build_lead("completed"));
    writer.execute("INSERT INTO message VALUES ('m0', 'ses_lead', 800, '{\"role\":')");
    assert_eq!(logs.import().await.malformed, 1);
    assert_eq!(logs.problems, ["opencode.db:2: the JSON is cut short"]);
    assert_eq!(logs.dispatches().await, ["ses_lead/c1 ok ses_a"]);
}

#[tokio::test]
async fn a_locked_or_damaged_database_is_named_and_other_logs_are_imported() {
    let mut logs = Logs::new().await;
    let writer = Writer::create_v1(&logs);
    writer.insert_session(&build_lead("completed"));
    writer.execute("PRAGMA journal_mode = DELETE");
    let mut damaged_bytes = fs::read(logs.path(FILE_NAME)).unwrap();
    damaged_bytes[4096..].fill(0xff);
    logs.write("damaged.db", damaged_bytes);
    let task = build_task("c9", "ses_z", "completed", 1000);
    logs.write(
        "export.json",
        json!({"info": {"id": "ses_y"}, "messages": [{"parts": [task]}]}).to_string(),
    );
    writer.execute("BEGIN EXCLUSIVE");

    assert_eq!(logs.import().await.unreadable, 2);
    logs.problems.sort();
    assert_eq!(
        logs.problems,
        [
            "damaged.db: cannot read it: database disk image is malformed",
            "opencode.db: cannot read it: database is locked"
        ]
    );
    assert_eq!(logs.dispatches().await, ["ses_y/c9 ok ses_z"]);
    writer.execute("COMMIT");
    logs.import().await;
    assert_eq!(logs.dispatches().await, ["ses_lead/c1 ok ses_a", "ses_y/c9 ok ses_z"]);
}

#[tokio::test]
async fn another_programs_database_is_no_log() {
    let mut logs = Logs::new().await;
    let connection = Connection::open(logs.path("other.db")).unwrap();
    connection.execute_batch("CREATE TABLE session (id); CREATE TABLE message (id)").unwrap();
    let summary = logs.import().await;
    assert_eq!((summary.skipped, summary.logs.len(), logs.problems.len()), (1, 0, 0));
}
