use std::{fs, io::Write, process::Stdio};

use serde_json::{Value, json};

use crate::{
    running::{Running, eventually},
    support::Ledger,
};

impl Ledger {
    fn board(&self, line: &str) -> String {
        self.stdout(&words(line))
    }

    fn board_json(&self, line: &str) -> Vec<Value> {
        json_lines(&self.board(&format!("{line} --json")))
    }

    /// What a board command that must fail says.
    fn board_error(&self, line: &str) -> String {
        let ran = self.run(&words(line));
        assert_eq!((ran.code, ran.stdout.as_str()), (Some(1), ""), "{line}");
        ran.stderr
    }

    fn simulate(&self, requests: &[Value]) -> Vec<Value> {
        let mut command = self.command(&["drive", "--simulate", "2027-03-01T00:00:00Z"]);
        let mut drive = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut input = drive.stdin.take().unwrap();
        requests.iter().for_each(|request| writeln!(input, "{request}").unwrap());
        drop(input);
        json_lines(&String::from_utf8(drive.wait_with_output().unwrap().stdout).unwrap())
    }
}

fn words(line: &str) -> Vec<&str> {
    std::iter::once("board").chain(line.split(' ')).collect()
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn ids(cards: &[Value]) -> Vec<&str> {
    cards.iter().map(|card| card["id"].as_str().unwrap()).collect()
}

#[test]
fn cards_are_edited_and_listed() {
    let ledger = Ledger::new();
    ledger
        .board("create oak --title Oak --tag trees=Prune. --team-run --permission workspace-write");
    ledger.board("create acorn --title Acorn\u{1b}[2J --parent oak");
    ledger.board("create ghost --title Ghost --fields {\"hidden\":true}");
    ledger.board("create elm --title Elm");
    for line in [
        "archive elm",
        "move acorn backlog",
        "rename-tag trees woods",
        "update oak --team-run=false --model m",
        "confirm oak",
    ] {
        ledger.board(line);
    }

    assert_eq!(ids(&ledger.board_json("list --all")), ["oak", "acorn", "ghost", "elm"]);
    assert_eq!(ids(&ledger.board_json("list --status backlog")), ["acorn"]);
    let oak = ledger.board_json("show oak").remove(0);
    assert_eq!(oak["tags"], json!([{ "name": "woods", "promptPrefix": "Prune." }]));
    assert_eq!(
        json!([oak["teamRun"], oak["model"], oak["confirmedPermission"]]),
        json!([null, "m", "workspace-write"])
    );
    let listed = ledger.board("list");
    assert!(listed.contains("Acorn\\u001b[2J") && !listed.contains("Ghost"), "{listed}");

    for line in ["set-parent acorn", "delete-tag woods", "delete oak", "restore elm"] {
        ledger.board(line);
    }
    assert_eq!(ids(&ledger.board_json("list --roots")), ["acorn", "elm"]);
    assert_eq!(ledger.board_json("summary")[0]["revision"], 13);
}

#[test]
fn a_refusal_is_named_and_changes_nothing() {
    let ledger = Ledger::new();
    for _ in 0..2 {
        assert_eq!(ledger.board("create oak --title Oak --request-id r1"), "ok: revision 1\n");
    }
    for (line, expected) in [
        ("run oak", "no-host: no session host is attached"),
        ("settle oak", "nothing-open"),
        ("schedule oak --cron soon", "invalid-schedule: `soon` is no cron expression"),
        ("schedule oak --cron @daily --zone Mars/Olympus", "`Mars/Olympus` is no time zone"),
        ("move oak done --expect-revision 0", "revision-conflict"),
        ("act {\"kind\":\"water\"}", "unknown variant `water`"),
        ("show elm", "there is no task `elm`"),
    ] {
        let error = ledger.board_error(line);
        assert!(error.contains(expected), "{error}");
    }
    assert_eq!(ledger.board_json("summary")[0]["revision"], 1);
}

#[test]
fn setting_a_schedule_shows_its_next_fires() {
    let ledger = Ledger::new();
    ledger.board("create oak --title Oak");
    let shown = ledger.board("schedule oak --cron @daily --zone Asia/Kathmandu");
    assert!(
        shown.contains("(Asia/Kathmandu)") && shown.matches(" 00:00 +05:45\n").count() == 3,
        "{shown}"
    );
    assert!(ledger.board("schedule oak --off").contains("the schedule is off"));
    assert_eq!(
        ledger.board("fires @daily --zone America/Santiago --after 2027-09-04T12:00:00Z -n 2"),
        "Sun 2027-09-05 01:00 -03:00\nMon 2027-09-06 00:00 -03:00\n"
    );
}

#[test]
fn a_file_is_imported_whole_or_not_at_all_and_left_alone() {
    let (ledger, scratch) = (Ledger::new(), tempfile::tempdir().unwrap());
    let path = scratch.path().join("ledger-v2.json");
    let row = |id: &str, title: Value| json!({ "id": id, "title": title, "description": "", "prompt": "", "status": "done", "createdAt": 1, "updatedAt": 1, "executions": [] });
    let import = |schema: u32, title: Value| {
        let text = json!({ "schemaVersion": schema, "tasks": [row("oak", "Oak".into()), row("elm", title)] }).to_string();
        fs::write(&path, &text).unwrap();
        let ran = ledger.run(&["board", "import", path.to_str().unwrap()]);
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
        ran
    };

    for (ran, named) in [
        (import(6, "Elm".into()), "schema 6"),
        (import(5, 7.into()), "task 2 (`elm`) is invalid: `title`"),
    ] {
        assert!(
            ran.code == Some(1)
                && ran.stderr.contains(named)
                && ran.stderr.contains("ledger-v2.json"),
            "{ran:?}"
        );
    }
    assert!(ledger.board_json("list --all").is_empty() && !ledger.dir().exists());
    assert_eq!(import(2, "Elm".into()).stdout, "imported 2 new cards, merged 0\n");
    assert_eq!(import(2, "Elm".into()).stdout, "this was imported before; nothing changed\n");
    assert_eq!(ids(&ledger.board_json("list")), ["oak", "elm"]);
}

#[test]
fn drive_runs_cards_in_sessions_that_outlive_a_restart() {
    let ledger = Ledger::new();
    ledger.board("create oak --title Oak");
    let task = json!({ "op": "task", "taskId": "oak" });
    let first = ledger.simulate(&[
        json!({ "op": "board", "id": 7, "requestId": "r", "action": { "kind": "run", "taskId": "oak" } }),
        json!({ "op": "call-started", "session": "oak#1", "callId": "k1" }),
        json!({ "op": "board", "requestId": "s", "action": { "kind": "run", "taskId": "oak" }, "urgent": true }),
    ]);
    assert_eq!(
        json!([first[0]["id"], first[0]["started"][0]["taskId"], first[2]["code"]]),
        json!([7, "oak", "bad-request"])
    );

    let second = ledger.simulate(&[
        json!({ "op": "turn-ended", "taskId": "oak", "reason": "completed" }),
        task.clone(),
        json!({ "op": "advance", "ms": 3 * 3_600_000 }),
        task,
        json!({ "op": "tasks", "filter": { "status": "done" } }),
    ]);
    assert_eq!((&second[1]["task"]["status"], &second[4]["total"]), (&json!("running"), &json!(1)));
    let execution = &second[3]["task"]["executions"][0];
    let took = execution["endedAt"].as_i64().unwrap() - execution["startedAt"].as_i64().unwrap();
    assert_eq!((took, &execution["lostChildren"]), (3_600_000, &json!(["k1"])));
    assert_eq!(ledger.board_json("dispatches oak")[0]["callId"], "k1");
    assert!(ledger.board("show oak").contains("lost: k1"));
}

#[test]
fn the_board_can_be_read_beside_a_writer_and_written_once_that_is_killed() {
    let ledger = Ledger::new();
    let drive =
        Running::start(&mut ledger.command(&["drive", "--simulate", "2027-03-01T00:00:00Z"]));
    eventually(|| ledger.dir().join("board").exists());
    assert!(ledger.board_error("create oak --title Oak").contains("is busy"));
    assert!(ledger.board_json("list").is_empty());
    drop(drive);
    ledger.board("create oak --title Oak");
}

#[test]
fn verify_finds_damage_in_the_boards_journal_and_repair_keeps_the_other_cards() {
    let ledger = Ledger::new();
    for name in ["oak", "elm", "ash"] {
        ledger.board(&format!("create {name} --title Tree-{name}"));
    }
    let files = fs::read_dir(ledger.dir().join("board/journal")).unwrap();
    let journal =
        files.map(|it| it.unwrap().path()).max_by_key(|it| it.metadata().unwrap().len()).unwrap();
    fs::write(&journal, fs::read_to_string(&journal).unwrap().replace("Tree-elm", "Tree-yew"))
        .unwrap();

    for args in [&["verify"][..], &["board", "list"]] {
        let ran = ledger.run(args);
        assert!(ran.code == Some(1) && ran.stderr.contains(journal.to_str().unwrap()), "{ran:?}");
    }
    ledger.stdout(&["verify", "--repair"]);
    assert_eq!(ids(&ledger.board_json("list")), ["oak", "ash"]);
}

#[test]
fn the_newer_time_zone_data_is_used() {
    // A TZif file with no transition, and the offset +01:00.
    let counts = [0_u32, 0, 0, 0, 1, 4].map(u32::to_be_bytes).concat();
    let zone = [&b"TZif"[..], &[0; 16], &counts, &3_600_i32.to_be_bytes(), b"\0\0CET\0"].concat();
    let system = tempfile::tempdir().unwrap();
    std::fs::create_dir(system.path().join("Asia")).unwrap();
    std::fs::write(system.path().join("Asia/Tokyo"), zone).unwrap();
    for (version, offset) in [("2020a", "+09:00"), ("unknown", "+09:00"), ("2999a", "+01:00")] {
        std::fs::write(system.path().join("tzdata.zi"), format!("# version {version}\n")).unwrap();
        let mut fires =
            Ledger::new().command(&["board", "fires", "@daily", "--zone", "Asia/Tokyo"]);
        let output = fires.env("TZDIR", system.path()).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains(offset), "{version}: {output:?}");
    }
}
