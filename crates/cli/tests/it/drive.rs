use std::{
    collections::HashSet,
    fs::{self, File},
    io::Write,
    process::ChildStdin,
    sync::mpsc::Receiver,
    thread,
};

use serde_json::{Value, json};

use crate::{
    running::{PATIENCE, Running},
    support::{Ledger, Ran},
};

/// A `drive` process, which is killed when this is dropped.
pub(crate) struct Drive {
    _process: Running,
    requests: ChildStdin,
    replies: Receiver<Value>,
}

impl Drive {
    pub(crate) fn start(ledger: &Ledger, options: &[&str]) -> Self {
        let (mut process, replies) = Running::with_output(ledger.command(&["drive"]).args(options));
        Self { requests: process.stdin(), replies, _process: process }
    }

    pub(crate) fn ask(&mut self, request: Value) -> Value {
        writeln!(self.requests, "{request}").unwrap();
        self.replies.recv_timeout(PATIENCE).unwrap()
    }
}

impl Ledger {
    /// Runs `drive` on these requests to its end.
    pub(crate) fn drive(&self, options: &[&str], requests: &[Value]) -> Ran {
        let path = self.dir().with_file_name("requests.jsonl");
        fs::write(&path, requests.iter().map(|line| format!("{line}\n")).collect::<String>())
            .unwrap();
        Ran::of(self.command(&["drive"]).args(options).stdin(File::open(path).unwrap()))
    }

    /// Records requests that must all succeed, on a fixed clock.
    pub(crate) fn record(&self, requests: &[Value]) {
        let ran = self.drive(&["--simulate", "2027-03-01T00:00:00Z"], requests);
        assert_eq!(ran.code, Some(0), "{}", ran.stderr);
        assert_eq!(ran.stdout.matches(r#"{"ok":true"#).count(), requests.len(), "{}", ran.stdout);
    }

    pub(crate) fn list_workflows(&self, ids: &[&str]) {
        let entry = |id| json!({"id": id, "type": "plan", "started_at": "now", "dir": format!("workflows/{id}")});
        let status = json!({"version": 2, "workflows": Vec::from_iter(ids.iter().map(entry))});
        fs::create_dir_all(self.dir()).unwrap();
        fs::write(self.dir().join("status.json"), status.to_string()).unwrap();
    }
}

pub(crate) fn started(session: &str, call: &str, role: &str, label: &str) -> Value {
    json!({"op": "call-started", "session": session, "callId": call, "role": role, "label": label})
}

pub(crate) fn ended(session: &str, call: &str, result: Value) -> Value {
    json!({"op": "call-ended", "session": session, "callId": call, "result": result})
}

/// The start of a call for an even step, and its ending for the next.
pub(crate) fn step(prefix: &str, step: usize) -> Value {
    let (session, call) = (format!("s{}", step / 2 % 7), format!("{prefix}{}", step / 2));
    match step % 2 {
        0 => started(&session, &call, "mason", "glaze"),
        _ => ended(&session, &call, json!({"kind": "foreground", "tokens": step})),
    }
}

#[test]
fn a_kill_in_mid_write_loses_nothing_acknowledged_and_needs_no_clean_up() {
    let (ledger, mut acknowledged) = (Ledger::new(), Vec::new());
    for (round, kill_after) in [1, 40, 700, 3, 1500, 90].into_iter().enumerate() {
        let Drive { _process: process, mut requests, replies } = Drive::start(&ledger, &[]);
        let flood = thread::spawn(move || {
            let lines = (0..kill_after + 2000).map(|number| step(&format!("r{round}-"), number));
            { lines }
                .try_for_each(|line| requests.write_all(format!("{line}\n").as_bytes()))
                .map(|()| requests)
        });
        let mut seen =
            Vec::from_iter((0..kill_after).map(|_| replies.recv_timeout(PATIENCE).unwrap()));
        drop(process);
        seen.extend(replies);
        drop(flood.join().unwrap());
        assert!(seen.iter().all(|reply| reply["ok"] == true));
        acknowledged.push(seen.len());

        let stored: HashSet<_> = ledger.statuses().into_iter().collect();
        for (round, steps) in acknowledged.iter().enumerate() {
            for step in 0..*steps {
                let is = |status| stored.contains(&format!("r{round}-{} {status}", step / 2));
                assert!(is("ok") || step % 2 == 0 && is("running"), "round {round}, step {step}");
            }
        }
        ledger.stdout(&["verify"]);
    }
}

#[test]
fn a_second_writer_is_busy_while_readers_see_all_that_was_acknowledged() {
    let ledger = Ledger::new();
    let mut first = Drive::start(&ledger, &[]);
    assert_eq!(first.ask(started("s1", "c1", "mason", "glaze"))["ok"], true);
    for args in [&["drive"][..], &["verify", "--repair"]] {
        let second = ledger.run(args);
        assert_eq!(second.code, Some(1));
        assert!(second.stderr.contains("is busy"), "{}", second.stderr);
    }
    for args in [&["dispatches"][..], &["tree"], &["why", "c1"], &["tail"], &["flow"]] {
        assert!(ledger.stdout(args).contains("mason"), "{args:?}");
    }
    assert_eq!(first.ask(ended("s1", "c1", json!({"kind": "error"})))["ok"], true);
    assert_eq!(ledger.statuses(), ["c1 error"]);
}

#[test]
fn readers_never_fail_beside_a_busy_writer() {
    let ledger = Ledger::new();
    let mut drive = Drive::start(&ledger, &[]);
    drive.ask(step("c", 0));
    thread::scope(|scope| {
        let readers = scope.spawn(|| {
            let mut known = 0;
            for _ in 0..6 {
                let count = ledger.statuses().len();
                assert!(count >= std::mem::replace(&mut known, count));
                ledger.stdout(&["verify"]);
            }
        });
        for number in (1..).take_while(|_| !readers.is_finished()) {
            assert_eq!(drive.ask(step("c", number))["ok"], true);
        }
    });
}

#[test]
fn a_follower_prints_each_commit_once_also_of_a_workflow_that_begins_later() {
    let ledger = Ledger::new();
    ledger.record(&[step("c", 0), step("c", 1)]);
    let follow = ["tail", "--follow", "--json", "-n", "1"];
    let (_follower, lines) = Running::with_output(&mut ledger.command(&follow));
    let next = || {
        let line = lines.recv_timeout(PATIENCE).unwrap();
        json!([line["workflow"], line["seq"], line["commit"]["events"][0]["kind"]])
    };
    assert_eq!(next(), json!(["default", 2, "settled"]));
    let mut drive = Drive::start(&ledger, &[]);
    drive.ask(step("c", 2));
    assert_eq!(next(), json!(["default", 3, "started"]));
    ledger.list_workflows(&["alpha"]);
    drive.ask(step("c", 4));
    assert_eq!(next(), json!(["alpha", 1, "started"]));
}

#[test]
fn the_options_reach_the_ledger() {
    let ledger = Ledger::new();
    let options = "--simulate 2027-03-01T00:00:00Z --cap 1 --depth 1 --silence-ms 50 \
                   --workflow-gate hard --allow-workflow mop";
    let mut drive = Drive::start(&ledger, &Vec::from_iter(options.split(' ')));
    drive.ask(started("s1", "c1", "", ""));
    drive.ask(ended("s1", "c1", json!({"kind": "continuable", "childId": "k1"})));
    for (session, code) in [("s1", "cap-reached"), ("k1", "depth-exceeded")] {
        assert_eq!(
            drive.ask(json!({"op": "admit", "session": session, "callId": "c2"}))["code"],
            code
        );
    }
    for (name, verdict) in [("mop", "ok"), ("sweep", "denied")] {
        let gate = json!({"op": "gate", "session": "s1", "tool": "workflow", "arguments": {"meta": {"name": name}}});
        assert_eq!(drive.ask(gate)["verdict"], verdict);
    }
    drive.ask(json!({"op": "advance", "ms": 60_000}));
    let lost = &drive.ask(json!({"op": "dispatches"}))["dispatches"][0];
    assert_eq!(json!([lost["status"], lost["startedAt"]]), json!(["lost", 1_803_859_200_000_u64]));
}

#[test]
fn an_unbound_session_is_told_why_and_can_pick() {
    let ledger = Ledger::new();
    ledger.list_workflows(&["alpha", "beta"]);
    let mut drive = Drive::start(&ledger, &[]);
    let refusal = drive.ask(step("c", 0));
    assert_eq!(
        json!([refusal["code"], refusal["reason"], refusal["activeWorkflowIds"]]),
        json!(["unbound", "workflow.selection.unbound-multi-active", ["alpha", "beta"]])
    );
    drive.ask(json!({"op": "pick", "session": "s0", "workflow": "beta"}));
    assert_eq!(drive.ask(json!({"op": "workflow", "session": "s0"}))["workflow"], "beta");
    drive.ask(step("c", 0));
    let flow = drive.ask(json!({"op": "flow", "session": "s0"}));
    assert_eq!(flow["summary"], json!([{"role": "mason", "outcome": "ok", "count": 1}]));
    assert_eq!(drive.ask(json!({"op": "advance", "ms": 1}))["code"], "bad-request");
}

#[test]
fn a_wait_is_answered_after_the_input_ends() {
    let join = json!({"op": "join", "session": "s0", "waitMs": 20});
    for options in [&[][..], &["--simulate", "2027-03-01T00:00:00Z"]] {
        let ran = Ledger::new().drive(options, &[step("c", 0), join.clone()]);
        assert_eq!(ran.code, Some(0), "{}", ran.stderr);
        assert!(ran.stdout.lines().nth(1).unwrap().starts_with(r#"{"ok":true,"done":false"#));
    }
}

#[test]
fn a_null_count_is_none_and_a_sessions_tree_ignores_no_filter() {
    let ledger = Ledger::new();
    ledger.record(&[
        json!({"op": "call-started", "session": "s", "callId": "c1", "violations": null}),
        json!({"op": "tree", "session": "s"}),
    ]);
    let ran = ledger.drive(&[], &[json!({"op": "tree", "session": "s", "status": "ok"})]);
    assert!(ran.stdout.contains("takes no other filter"), "{ran:?}");
}

#[test]
fn an_advance_past_the_clocks_limit_is_refused_and_the_ledger_goes_on() {
    let requests = [step("c", 0), json!({"op": "advance", "ms": i64::MAX}), step("c", 1)];
    let ledger = Ledger::new();
    let ran = ledger.drive(&["--simulate", "2027-03-01T00:00:00Z"], &requests);
    assert!(ran.code == Some(0) && ran.stdout.contains("bad-request"), "{ran:?}");
    assert_eq!(ledger.statuses(), ["c0 ok"]);
}
