//! Files as they are really saved, and as they change between imports.

use std::assert_matches;

use flowledger::{
    Flow,
    import::{ImportError, Importer},
    input::LINE_BYTES_MAX,
};
use serde_json::{Value, json};

use super::{Logs, jsonl};
use crate::dialect::{claude_code, codex, dsh};

fn call(id: &str) -> Value {
    claude_code::call(id, "Agent")
}

fn done(id: &str) -> Value {
    claude_code::result(id, "café", false, json!({"status": "completed", "agentId": "a1"}))
}

fn frame(rows: &[Value]) -> Vec<u8> {
    zstd::encode_all(jsonl(rows).as_bytes(), 1).unwrap()
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[tokio::test]
async fn every_way_of_saving_a_log_gives_the_clean_result() {
    let rows = [call("c1"), done("c1")];
    let clean = jsonl(&rows);
    let long = claude_code::result("x", &"x".repeat(20 << 20), false, Value::Null);
    for bytes in [
        clean.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{clean}").into(),
        utf16(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))),
        format!("\n  \n{}", clean.replace('\n', "\n\n")).into(),
        clean.trim_end().into(),
        format!("\u{feff}{clean}\u{feff}{clean}").into(),
        rows.iter().map(|row| format!("{row:#}\n")).collect::<String>().into(),
        jsonl(&[call("c1"), long, done("c1")]).into(),
        frame(&rows),
        zstd::encode_all(&utf16(&format!("\u{feff}{clean}"))[..], 1).unwrap(),
    ] {
        let mut logs = Logs::new().await;
        logs.write("mes journaux/été 1.txt", &bytes);
        logs.write("copy.jsonl", &bytes);
        logs.check(&["s/c1 ok a1"]).await;
    }
}

#[tokio::test]
async fn a_malformed_line_is_reported_and_costs_nothing_else() {
    let mut logs = Logs::new().await;
    logs.write("a.jsonl", format!("{{\"type\":\"us\n{}\n{{oops}}\n[1]\n", call("c1")));
    logs.append("a.jsonl", b"{\"x\":\"\xff\"}\n");
    logs.append("a.jsonl", jsonl(&[call(""), done("c1")]));
    assert_eq!(logs.import().await.malformed, 5);
    assert_eq!(
        logs.problems,
        [
            "a.jsonl:1: the JSON is cut short",
            "a.jsonl:3: not valid JSON at column 2",
            "a.jsonl:4: not a JSON object",
            "a.jsonl:5: not UTF-8, nor UTF-16 after a byte-order mark",
            "a.jsonl:6: the call id is empty",
        ]
    );
    assert_eq!(logs.dispatches().await, ["s/c1 ok a1"]);

    logs.append("a.jsonl", "oops\n".repeat(500));
    assert_eq!(logs.import().await.malformed, 500);
    assert_eq!((logs.problems.len(), &*logs.problems[0]), (10, "a.jsonl:8: not a JSON object"));
}

#[tokio::test]
async fn a_log_whose_header_is_damaged_is_reported_and_not_skipped() {
    for (row, header) in
        [(dsh::call("c", 1), "the session header"), (codex::spawn("c"), "session_meta")]
    {
        let mut logs = Logs::new().await;
        logs.write("a", format!("{{\"type\":\"ses\n{row}\n"));
        logs.import().await;
        assert_eq!(
            logs.problems,
            ["a:1: the JSON is cut short".into(), format!("a:2: `{header}` is missing")]
        );
    }
}

#[tokio::test]
async fn thousands_of_files_each_keep_their_own_cursor() {
    let mut logs = Logs::new().await;
    (0..2100).for_each(|n| logs.write(&format!("{n}"), jsonl(&[call(&format!("c{n}"))])));
    // Each call gives its start, and the time of its last sign of life.
    assert_eq!(logs.import().await.signals, 2 * 2100);
    logs.append("2099", jsonl(&[done("c2099")]));
    let again = logs.import().await;
    assert_eq!((again.unchanged, again.lines), (2099, 1));
}

#[tokio::test]
async fn a_line_past_the_limit_is_passed_over() {
    let mut logs = Logs::new().await;
    let long = format!("{{\"x\":\"{}\"}}", "x".repeat(LINE_BYTES_MAX));
    logs.write("a.jsonl", format!("{}\n{long}\n{}\n", call("c1"), done("c1")));
    logs.import().await;
    assert_eq!(logs.problems, ["a.jsonl:2: the line is longer than 64 MiB"]);
    assert_eq!(logs.dispatches().await, ["s/c1 ok a1"]);
}

#[tokio::test]
async fn other_files_are_skipped_without_complaint() {
    let mut logs = Logs::new().await;
    logs.write("notes.md", "# Notes\n{not json\n");
    logs.write("package.json", "{\n  \"name\": \"x\"\n}\n");
    logs.write("latin.json", b"{\n  \"name\": \"\xe9\"\n}\n");
    logs.write("data.jsonl", "{\"type\":\"user\"}\n".repeat(500));
    logs.write("image.png", b"\x89PNG\r\n\x1a\n\0\0\xff");
    logs.write("empty.jsonl", "");
    for _ in 0..2 {
        let summary = logs.import().await;
        assert_eq!((summary.skipped, summary.logs.len(), summary.malformed), (6, 0, 0));
        assert_eq!(logs.problems, [""; 0]);
    }
    logs.write("empty.jsonl", jsonl(&[call("c1")]));
    logs.check(&["s/c1 running -"]).await;
}

#[tokio::test]
async fn only_what_is_new_is_read() {
    for encode in [|text: &str| text.as_bytes().to_vec(), utf16] {
        let mut logs = Logs::new().await;
        let mark = if encode("x").len() == 2 { "\u{feff}" } else { "" };
        logs.write("a.jsonl", encode(&format!("{mark}{}", call("c1"))));
        assert_eq!(logs.import().await.lines, 1);
        let again = logs.import().await;
        assert_eq!((again.unchanged, again.lines, again.signals), (1, 0, 0));

        let failed = claude_code::result("c1", "boom", true, Value::Null).to_string();
        let (head, tail) = failed.split_at(40);
        logs.append("a.jsonl", encode(&format!("\n{head}")));
        let torn = logs.import().await;
        assert_eq!((torn.unfinished, torn.malformed), (1, 0));

        logs.append("a.jsonl", encode(&format!("{tail}\noops\n")));
        assert_eq!(logs.import().await.lines, 2);
        assert_eq!(logs.problems, ["a.jsonl:3: not a JSON object"]);
        assert_eq!(logs.dispatches().await, ["s/c1 error -"]);
    }
}

#[tokio::test]
async fn a_last_line_that_stops_after_a_nested_object_is_still_being_written() {
    let mut logs = Logs::new().await;
    let ending = r#"{"type":"user","sessionId":"s","origin":{"kind":"human"}"#;
    logs.write("a.jsonl", format!("{}{ending}", jsonl(&[call("c1")])));
    assert_eq!(logs.import().await.unfinished, 1);
    logs.append("a.jsonl", format!(",\"message\":{}}}\n", done("c1")["message"]));
    logs.check(&["s/c1 ok -"]).await;
}

#[tokio::test]
async fn a_torn_record_costs_an_indented_log_nothing_else() {
    let mut logs = Logs::new().await;
    logs.write("a", format!("{:#}\n{{\n  \"type\": \"us\n{:#}\n", call("c1"), done("c1")));
    assert_eq!(logs.import().await.malformed, 1);
    assert_eq!(logs.dispatches().await, ["s/c1 ok a1"]);
}

#[tokio::test]
async fn a_file_that_was_cut_or_replaced_is_read_from_its_start() {
    let mut logs = Logs::new().await;
    logs.write("a.jsonl", jsonl(&[call("c1"), call("c2")]));
    logs.import().await;
    logs.write("a.jsonl", jsonl(&[call("c3")]));
    logs.import().await;
    logs.write("a.jsonl", jsonl(&[call("c4"), call("c5")]));
    logs.import().await;
    assert_eq!(logs.dispatches().await.len(), 5);
}

#[tokio::test]
async fn compressed_frames_are_read_as_they_are_appended() {
    let (mut logs, name) = (Logs::new().await, "s/session.v4.jsonl.zstd");
    logs.write(name, [frame(&[dsh::header(json!({}))]), frame(&[dsh::call("c", 1)])].concat());
    assert_eq!(logs.import().await.lines, 2);

    let last = frame(&[dsh::result("c", 1, "fine", false)]);
    logs.append(name, &last[..last.len() / 2]);
    assert_eq!(logs.import().await.unfinished, 1);
    assert_eq!((logs.dispatches().await, logs.problems.len()), (vec!["s/c running -".into()], 0));

    logs.append(name, &last[last.len() / 2..]);
    assert_eq!(logs.import().await.lines, 1);
    assert_eq!(logs.dispatches().await, ["s/c ok -"]);
}

#[tokio::test]
async fn a_damaged_frame_is_reported_on_every_import() {
    let mut logs = Logs::new().await;
    let rows = frame(&[dsh::header(json!({})), dsh::call("c", 1)]);
    logs.write("session.jsonl.zstd", [&rows[..], b"not a frame at all"].concat());
    for _ in 0..2 {
        assert_eq!(logs.import().await.unreadable, 1);
        assert!(logs.problems[0].starts_with("session.jsonl.zstd: cannot read it"));
    }
    assert_eq!(logs.dispatches().await, ["s/c running -"]);
}

#[tokio::test]
async fn a_log_that_unpacks_without_end_is_refused() {
    let mut logs = Logs::new().await;
    let filler = zstd::encode_all(&vec![b'x'; 64 << 20][..], 1).unwrap();
    logs.write(
        "session.jsonl.zstd",
        [frame(&[dsh::header(json!({}))]), filler.repeat(12)].concat(),
    );
    logs.import().await;
    let refusal = "session.jsonl.zstd: cannot read it: it unpacks to over 1000 times its size";
    assert_eq!(logs.problems, ["session.jsonl.zstd:2: the line is longer than 64 MiB", refusal]);
}

#[tokio::test]
async fn a_log_that_unpacks_to_endless_blank_lines_is_refused_long_before_its_bytes_add_up() {
    let mut logs = Logs::new().await;
    logs.write("a", zstd::encode_all(&vec![b'\n'; 4 << 20][..], 1).unwrap());
    logs.import().await;
    assert_eq!(logs.problems, ["a: cannot read it: it unpacks to over 1000 times its size"]);
}

#[tokio::test]
async fn only_the_highest_version_of_a_log_is_read() {
    let mut logs = Logs::new().await;
    for (name, call) in
        [("session.jsonl", "old"), ("session.v3.jsonl", "older"), ("session.v10.jsonl", "c")]
    {
        logs.write(name, jsonl(&[dsh::header(json!({})), dsh::call(call, 1)]));
    }
    assert_eq!(logs.import().await.skipped, 2);
    assert_eq!(logs.dispatches().await, ["s/c running -"]);
}

#[tokio::test]
async fn an_export_that_was_cut_short_says_so() {
    let mut logs = Logs::new().await;
    logs.write(
        "a.json",
        "Exporting session\n{\n  \"info\": {\n    \"id\": \"ses_1\"\n  },\n  \"messages\": [",
    );
    logs.write("b.json", "{\n  \"info\": {\"id\": \"ses_2\"},\n  \"messages\": []\n}");
    assert_eq!(logs.import().await.logs.into_values().sum::<u64>(), 2);
    assert_eq!(logs.problems.last().unwrap(), "a.json:2: the JSON is cut short");
}

#[tokio::test]
async fn a_log_with_more_calls_than_one_reading_holds_is_read_whole() {
    let mut logs = Logs::new().await;
    let pairs = (0..9000).map(|n| format!("c{n}")).flat_map(|id| [call(&id), done(&id)]);
    logs.write("a.jsonl", jsonl(&[vec![call("open")], pairs.collect()].concat()));
    assert_eq!(logs.import().await.lines, 18_001);
    let ended = logs.dispatches().await.into_iter().filter(|line| line.contains(" ok "));
    assert_eq!(ended.count(), 9000);
}

#[tokio::test]
async fn a_file_with_refused_signals_keeps_no_cursor() {
    let mut logs = Logs::new().await;
    logs.write("a.jsonl", jsonl(&[call("c1")]));
    logs.write("ledger/status.json", r#"{"version": 2, "workflows": []}"#);
    logs.flow = Flow::builder(logs.path("ledger")).silence_limit(None).open().await.unwrap();
    let summary = logs.import().await;
    assert_eq!((summary.refused, summary.skipped), (1, 0));
    assert!(logs.problems[0].starts_with("a.jsonl:1: not recorded: "));

    std::fs::remove_file(logs.path("ledger/status.json")).unwrap();
    logs.check(&["s/c1 running -"]).await;
}

#[tokio::test]
async fn a_missing_path_is_named() {
    let logs = Logs::new().await;
    let mut importer = Importer::open(&logs.flow).await.unwrap();
    let error = importer.import(&[logs.path("nowhere")], |_| ()).await.unwrap_err();
    assert_matches!(error, ImportError::Path { path, .. } if path.ends_with("nowhere"));
}
