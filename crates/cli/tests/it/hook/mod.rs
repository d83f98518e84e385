mod logs;

use std::{
    fs,
    io::Write,
    process::{Child, Stdio},
};

use flowledger::Flow;
use serde_json::{Value, json};

use crate::{
    running::{Running, eventually},
    support::{Ledger, Ran},
};

fn payload(event: &str, more: Value) -> Value {
    let mut payload = json!({"hook_event_name": event, "session_id": "s"});
    payload.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    payload
}

pub(crate) fn before(call: &str) -> Value {
    let input = json!({"description": "Look", "prompt": "QUINCE"});
    payload("PreToolUse", json!({"tool_name": "Agent", "tool_use_id": call, "tool_input": input}))
}

fn after(call: &str, response: &Value) -> Value {
    payload(
        "PostToolUse",
        json!({"tool_name": "Agent", "tool_use_id": call, "tool_response": response}),
    )
}

fn launched(child: &str) -> Value {
    json!({"status": "async_launched", "agentId": child})
}

fn notification(child: &str, call: &str) -> String {
    let fields = format!(
        "<task-id>{child}</task-id><tool-use-id>{call}</tool-use-id><status>failed</status>"
    );
    format!("<task-notification>{fields}</task-notification>")
}

fn spawn(ledger: &Ledger, options: &[&str]) -> Child {
    let mut command = ledger.command(&[&["hook"], options].concat());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Starts a hook for each payload, and only then lets them all go.
fn at_once(ledger: &Ledger, options: &[&str], payloads: &[impl ToString]) -> Vec<Ran> {
    let mut hooks: Vec<Child> = payloads.iter().map(|_| spawn(ledger, options)).collect();
    for (hook, payload) in hooks.iter_mut().zip(payloads) {
        // A hook with bad options reads nothing.
        let _ = hook.stdin.take().unwrap().write_all(payload.to_string().as_bytes());
    }
    let ran =
        Vec::from_iter(hooks.into_iter().map(|hook| Ran::from(hook.wait_with_output().unwrap())));
    assert!(ran.iter().all(|ran| ran.code == Some(0)), "{ran:?}");
    ran
}

pub(crate) fn hook(ledger: &Ledger, options: &[&str], payload: impl ToString) -> Ran {
    at_once(ledger, options, &[payload]).remove(0)
}

#[track_caller]
fn quietly(ledger: &Ledger, options: &[&str], payload: impl ToString) {
    let ran = hook(ledger, options, payload);
    assert_eq!((&*ran.stdout, &*ran.stderr), ("", ""));
}

fn refusal(ran: &Ran) -> Option<String> {
    let reply: Value = serde_json::from_str(&ran.stdout).ok()?;
    let reply = &reply["hookSpecificOutput"];
    assert_eq!(
        (&reply["hookEventName"], &reply["permissionDecision"]),
        (&json!("PreToolUse"), &json!("deny"))
    );
    reply["permissionDecisionReason"].as_str().map(Into::into)
}

const CAP_1: &[&str] = &["--cap", "1"];

#[test]
fn a_background_child_is_followed_from_its_call_to_its_notification() {
    let ledger = Ledger::new();
    quietly(&ledger, &[], payload("Stop", json!({})));
    assert!(!ledger.dir().exists(), "a payload that says nothing creates nothing");
    quietly(&ledger, &[], format!("\u{feff}{:#}\r\n", before("c1")));
    quietly(&ledger, &[], after("c1", &launched("a1")));
    assert_eq!(ledger.statuses(), ["c1 running"]);
    quietly(&ledger, &[], payload("UserPromptSubmit", json!({"prompt": notification("a1", "c1")})));
    assert_eq!(ledger.statuses(), ["c1 error"]);
}

fn sixty_four_lose_nothing(ledger: &Ledger) {
    let done = json!({"status": "completed"});
    let calls = || (0..64).map(|call| format!("c{call}"));
    at_once(ledger, &[], &Vec::from_iter(calls().map(|call| after(&call, &done))));
    let mut expected = Vec::from_iter(calls().map(|call| format!("{call} ok")));
    expected.sort();
    eventually(|| ledger.statuses() == expected);
}

#[test]
fn simultaneous_hooks_lose_nothing() {
    sixty_four_lose_nothing(&Ledger::new());
}

fn drive(ledger: &Ledger) -> Running {
    let drive = Running::start(&mut ledger.command(&["drive", "--cap", "0"]));
    eventually(|| ledger.dir().join("inbox/socket").exists());
    drive
}

#[test]
fn simultaneous_hooks_lose_nothing_beside_a_command() {
    use std::os::unix::fs::PermissionsExt;

    let ledger = Ledger::new();
    let _drive = drive(&ledger);
    for name in ["inbox", "inbox/socket"] {
        assert_eq!(ledger.dir().join(name).metadata().unwrap().permissions().mode() & 0o077, 0);
    }
    sixty_four_lose_nothing(&ledger);
}

#[test]
fn simultaneous_hooks_lose_nothing_beside_an_embedding_host() {
    let (ledger, runtime) = (Ledger::new(), tokio::runtime::Runtime::new().unwrap());
    let _flow = runtime.block_on(Flow::builder(ledger.dir()).open()).unwrap();
    sixty_four_lose_nothing(&ledger);

    let undecided = hook(&ledger, CAP_1, before("z"));
    assert!(
        refusal(&undecided).unwrap().contains("cannot tell") && undecided.stderr.contains("busy")
    );
    eventually(|| ledger.statuses().contains(&"z denied".into()));
}

#[test]
fn a_burst_gets_exactly_the_cap_whoever_has_the_ledger() {
    for is_served in [false, true] {
        let ledger = Ledger::new();
        let _drive = is_served.then(|| drive(&ledger));
        let burst = Vec::from_iter((0..12).map(|call| before(&format!("c{call}"))));
        let refusals =
            Vec::from_iter(at_once(&ledger, &["--cap", "3"], &burst).iter().filter_map(refusal));
        assert_eq!(refusals.len(), 9);
        assert!(
            refusals.iter().all(|reason| reason.contains("3 subagents running")),
            "{refusals:?}"
        );
        let count = |status| ledger.statuses().iter().filter(|it| it.ends_with(status)).count();
        assert_eq!((count("running"), count("denied")), (3, 9));
    }
}

#[test]
fn the_socket_of_a_killed_command_is_no_obstacle() {
    let ledger = Ledger::new();
    drop(drive(&ledger));
    quietly(&ledger, CAP_1, before("c1"));
    assert_eq!(ledger.statuses(), ["c1 running"]);
}

#[test]
fn a_slot_comes_back_from_the_transcript() {
    let ledger = Ledger::new();
    let transcript = ledger.dir().with_file_name("s.jsonl");
    let spawn = |call| {
        payload(
            "PreToolUse",
            json!({"tool_name": "spawn_agent", "tool_use_id": call, "transcript_path": transcript}),
        )
    };
    quietly(&ledger, CAP_1, spawn("c1"));
    assert!(refusal(&hook(&ledger, CAP_1, spawn("c2"))).is_some());

    let item = |payload| json!({"type": "response_item", "payload": payload});
    let call = |id| item(json!({"type": "function_call", "name": "spawn_agent", "call_id": id}));
    let failed =
        item(json!({"type": "function_call_output", "call_id": "c1", "output": "no threads left"}));
    let rows = [
        json!({"type": "session_meta", "payload": {"id": "s"}}),
        call("old"),
        call("c1"),
        failed,
        call("c3"),
    ];
    fs::write(&transcript, rows.map(|row| format!("{row}\n")).concat()).unwrap();
    quietly(&ledger, CAP_1, spawn("c3"));
    assert_eq!(ledger.statuses(), ["c1 error", "c2 denied", "c3 running"]);
}

#[test]
fn a_stop_ends_only_what_the_transcript_says_has_ended() {
    let ledger = Ledger::new();
    let transcript = ledger.dir().with_file_name("s.jsonl");
    let mut nested = after("c2", &launched("a2"));
    nested["agent_id"] = json!("a1");
    quietly(&ledger, &[], after("c1", &launched("a1")));
    quietly(&ledger, &[], nested);
    let stop = payload("SubagentStop", json!({"agent_id": "a1", "transcript_path": transcript}));
    quietly(&ledger, &[], &stop);
    assert_eq!(ledger.statuses(), ["c1 running", "c2 running"]);

    let queued = json!({"type": "queue-operation", "operation": "enqueue", "sessionId": "s", "content": notification("a2", "c2")});
    fs::write(&transcript, queued.to_string()).unwrap();
    quietly(&ledger, &[], &stop);
    assert_eq!(ledger.statuses(), ["c1 running", "c2 error"]);
}

#[test]
fn a_slot_comes_back_from_the_silence_limit() {
    let ledger = Ledger::new();
    let mut long_ago = ledger.command(&["drive", "--simulate", "2020-01-01T00:00:00Z"]);
    let mut long_ago = long_ago.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let start = json!({"op": "call-started", "session": "s", "callId": "c1"});
    writeln!(long_ago.stdin.take().unwrap(), "{start}").unwrap();
    assert!(long_ago.wait_with_output().unwrap().status.success());
    quietly(&ledger, CAP_1, before("c2"));
    assert_eq!(ledger.statuses(), ["c1 lost", "c2 running"]);
}

#[test]
fn whatever_goes_wrong_is_told_and_refuses_only_a_capped_dispatch() {
    let ledger = Ledger::new();
    let unusable = ledger.dir().with_file_name("a file");
    fs::write(&unusable, "").unwrap();
    let in_file = ["--dir", unusable.to_str().unwrap()];
    for (options, payload, cause, is_refused) in [
        (&[][..], String::new(), "not a JSON object", false),
        (CAP_1, "{\"hook_event_name\":".into(), "cut short", true),
        (&["--cap", "many"], before("c").to_string(), "many", true),
        (&["--cap", "many"], after("c", &launched("a")).to_string(), "many", false),
        (CAP_1, " ".repeat(65 << 20), "over 64 MiB", true),
        (CAP_1, before("").to_string(), "call id is empty", true),
        (&in_file, before("c").to_string(), "a file", false),
        (&[CAP_1, &in_file].concat(), before("c").to_string(), "a file", true),
        (&[CAP_1, &in_file].concat(), after("c", &launched("a")).to_string(), "a file", false),
    ] {
        let ran = hook(&ledger, options, payload);
        assert!(ran.stderr.contains(cause), "{ran:?}");
        assert_eq!(refusal(&ran).is_some(), is_refused, "{ran:?}");
    }
}

#[test]
fn a_signal_outwaits_an_owner_that_takes_no_letters() {
    let ledger = Ledger::new();
    let lock = flowledger::Storage::directory(ledger.dir()).root().lock().unwrap();
    assert!(hook(&ledger, &[], before("c1")).stderr.contains("waits in the inbox"));
    for letter in fs::read_dir(ledger.dir().join("inbox")).unwrap() {
        assert!(!fs::read_to_string(letter.unwrap().path()).unwrap().contains("QUINCE"));
    }
    drop(lock);
    hook(&ledger, &[], before("c2"));
    assert_eq!(ledger.statuses(), ["c1 running", "c2 running"]);
}

#[test]
fn a_refused_call_is_refused_again() {
    let ledger = Ledger::new();
    quietly(&ledger, CAP_1, before("c1"));
    assert!(refusal(&hook(&ledger, CAP_1, before("c2"))).unwrap().contains("1 subagent running"));
    assert!(refusal(&hook(&ledger, CAP_1, before("c2"))).unwrap().contains("an id of its own"));
    assert_eq!(ledger.statuses(), ["c1 running", "c2 denied"]);
}

#[test]
fn a_mistake_before_the_word_hook_exits_with_0() {
    for args in [&["--cap", "1", "hook"][..], &["--dir", "hook"]] {
        let ran = Ledger::new().run(args);
        assert!(ran.code == Some(0) && ran.stderr.contains("error"), "{ran:?}");
    }
    assert_eq!(Ledger::new().run(&["why", "hook", "--cap"]).code, Some(2));
}

#[test]
#[ignore = "needs permission to create a mount namespace"]
fn a_signal_survives_a_full_disk() {
    const SCRIPT: &str = r#"
        set -e
        mount -t tmpfs -o size=4m tmpfs "$FLOWLEDGER_DIR"
        echo "$1" | "$0" hook
        cat /dev/zero > "$FLOWLEDGER_DIR/filler" || true
        for index in $(seq 40); do echo "$1" | sed "s/first/call-$index/" | "$0" hook; done
        rm "$FLOWLEDGER_DIR/filler"
        "$0" drive
        "$0" dispatches --json"#;
    let ledger = Ledger::new();
    fs::create_dir(ledger.dir()).unwrap();
    let mut command = std::process::Command::new("unshare");
    command.args([
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        SCRIPT,
        env!("CARGO_BIN_EXE_flowledger"),
    ]);
    command.arg(before("first").to_string()).env("FLOWLEDGER_DIR", ledger.dir());
    let ran = Ran::of(command.env_remove("FLOWLEDGER_STORE"));
    assert!(ran.stderr.contains("No space left"), "{ran:?}");
    assert_eq!(ran.stdout.lines().count(), 41);
}
