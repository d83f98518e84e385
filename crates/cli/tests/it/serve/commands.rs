//! The other commands, while `serve` has the ledger.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::Path,
};

use flowledger::inbox::Inbox;
use serde_json::json;

use super::{Bench, PATIENCE, tools::hook};
use crate::running::eventually;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples");

#[test]
fn commands_give_the_same_results_as_without_it() {
    let logs = tempfile::tempdir().unwrap();
    let (broken, board) = (logs.path().join("broken.jsonl"), logs.path().join("board.json"));
    fs::write(&broken, "{\"type\":\"user\",\"sessionId\":\"s\"}\n{oops}\n").unwrap();
    let card = json!({
        "id": "old", "title": "Old", "description": "", "prompt": "p", "status": "todo",
        "createdAt": 1, "updatedAt": 1, "executions": [],
    });
    fs::write(&board, json!({"schemaVersion": 5, "tasks": [card]}).to_string()).unwrap();

    let transcript = |bench: Bench| {
        let ran = [
            &["import", SAMPLES, broken.to_str().unwrap()][..],
            &["import", SAMPLES, "--json"],
            &["import", SAMPLES, "--again", "--no-tree"],
            &["board", "create", "a", "--title", "A", "--permission", "workspace-write"],
            &["board", "confirm", "a", "--json"],
            &["board", "import", board.to_str().unwrap()],
            &["import", board.to_str().unwrap()],
            &["board", "create", "a", "--title", "Again"],
            &["board", "run", "a"],
        ];
        let ran = ran.map(|args| bench.command(args, Some(&bench.token)));
        assert_eq!(
            ran.each_ref().map(|ran| ran.code.unwrap()),
            [0, 0, 0, 0, 0, 0, 1, 1, 1],
            "{ran:?}"
        );
        let hooked = ["a", "b"].map(|call| hook(&bench, &["--cap", "1"], "PreToolUse", call));
        assert!(hooked[0].is_empty() && hooked[1].contains("deny"));
        (ran, hooked, bench.dispatches())
    };
    let mut served = Bench::new();
    served.serve(&[]);
    assert_eq!(transcript(served), transcript(Bench::new()));
}

#[test]
fn a_persons_acts_need_the_token() {
    let mut bench = Bench::serving(&[]);
    let create = json!({"kind": "create", "id": "t", "input": {"title": "T", "permission": "workspace-write"}});
    bench.try_act(create, None).unwrap();
    let patch = |patch| json!({"kind": "update", "taskId": "t", "patch": patch});
    let acts = [
        patch(json!({"skipVerification": true})),
        patch(json!({"goalRun": false})),
        patch(json!({"acceptance": {"checks": [{"shell": "true"}]}})),
        json!({"kind": "import", "sourceId": "s", "tasks": []}),
        json!({"kind": "confirm-permission", "taskId": "t"}),
    ];
    let reset = json!({"kind": "reset-acceptance", "taskId": "t"});
    for act in acts.iter().chain([&reset]) {
        for token in [None, Some("a-token-of-another-day")] {
            assert!(
                bench.try_act(act.clone(), token).unwrap_err().contains("FLOWLEDGER_TOKEN"),
                "{act}"
            );
        }
    }
    let file = bench.workspace().join("board.json");
    fs::write(&file, r#"{"schemaVersion":5,"tasks":[]}"#).unwrap();
    assert!(
        bench
            .command(&["board", "import", file.to_str().unwrap()], None)
            .stderr
            .contains("forbidden")
    );
    assert_eq!(bench.card("t")["permissionPending"], true);
    acts.into_iter().for_each(|act| bench.act(act));

    bench.stop("TERM");
    assert!(!holds(&bench.ledger.dir(), &bench.token));
}

fn holds(path: &Path, text: &str) -> bool {
    match fs::read_dir(path) {
        Ok(mut entries) => entries.any(|entry| holds(&entry.unwrap().path(), text)),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap()).contains(text),
    }
}

#[test]
fn it_follows_logs_and_still_takes_imports() {
    let (mut bench, logs) = (Bench::new(), tempfile::tempdir().unwrap());
    let log = |name: &str| {
        let start = json!({
            "hook_event_name": "PreToolUse", "session_id": name, "tool_name": "Agent",
            "tool_use_id": name, "tool_input": {"description": name},
        });
        fs::write(logs.path().join(format!("{name}.jsonl")), format!("{start}\n")).unwrap();
    };
    log("early");
    bench.serve(&["--follow", logs.path().to_str().unwrap()]);
    bench.await_dispatches(&["early running -"]);
    log("late");
    eventually(|| bench.dispatches().len() == 2);
    bench.ledger.stdout(&["import", SAMPLES]);
    assert!(bench.dispatches().len() > 2);
    assert!(bench.stop("INT").success());
}

#[test]
fn a_fire_that_was_missed_runs_when_it_starts() {
    let mut bench = Bench::new();
    let schedule =
        json!({"enabled": true, "cron": "0 0 1 1 *", "timeZone": "UTC", "missed": "once"});
    let action =
        json!({"kind": "create", "id": "t", "input": {"title": "Yearly", "schedule": schedule}});
    let request = json!({"op": "board", "requestId": "r", "action": action});
    let requests = bench.workspace().join("requests");
    fs::write(&requests, request.to_string()).unwrap();
    let mut drive = bench.ledger.command(&["drive", "--simulate", "2020-06-01T00:00:00Z"]);
    assert!(drive.stdin(fs::File::open(requests).unwrap()).output().unwrap().status.success());

    bench.serve_agent(&[]);
    assert!(
        super::text_of(&bench.agent().greet(true).open().prompt())
            .contains("The schedule `0 0 1 1 *`")
    );
}

#[test]
fn oversized_and_malformed_requests_are_refused() {
    let bench = Bench::serving(&[]);
    let too_large = json!({"import-board": {"length": 1_u64 << 40, "token": bench.token}});
    for (request, reason) in [
        ("x".repeat(17 << 20), "over 16 MiB"),
        ("{}".to_owned(), "bad-request"),
        (too_large.to_string(), "the file is over"),
    ] {
        let address = Inbox::of(bench.ledger.dir()).socket("serve").unwrap();
        let mut stream = UnixStream::connect(&address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let _ = stream.write_all((request + "\n").as_bytes());
        let reply = BufReader::new(stream).lines().next().unwrap().unwrap();
        assert!(reply.contains(reason), "{reply}");
    }
    bench.create("t", json!({}));
}

#[test]
fn bad_settings_are_refused_before_anything_is_created() {
    let bench = Bench::new();
    for (options, code, reason) in [
        (&["--agent", "'open"][..], 2, "quote"),
        (&["--deadline", "0s"], 2, "above zero"),
        (&["--check", "true"], 2, "--agent"),
        (&["--follow", "nowhere"], 1, "nowhere"),
        (&["--agent", "a", "--workspace", "nowhere"], 1, "nowhere"),
        #[cfg(feature = "judge")]
        (
            &[
                "--agent",
                "a",
                "--judge",
                "openai",
                "--judge-model",
                "m",
                "--judge-key-env",
                "UNSET",
            ],
            1,
            "UNSET",
        ),
    ] {
        let ran = bench.command(&[&["serve"], options].concat(), None);
        assert!(ran.code == Some(code) && ran.stderr.contains(reason), "{ran:?}");
    }
    assert!(bench.command(&["serve"], Some("short")).stderr.contains("16 to 256"));
    assert!(!bench.ledger.dir().exists());

    let owned = Bench::serving(&[]);
    assert_eq!(owned.command(&["serve"], None).code, Some(1));
    owned.create("t", json!({}));
}
