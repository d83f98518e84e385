use std::fs;

use serde_json::{Value, json};

use crate::{
    drive::{ended, started},
    support::{Ledger, Ran},
};

const READS: [&[&str]; 6] =
    [&["dispatches"], &["tree"], &["tail"], &["flow"], &["verify"], &["why", "c2"]];

fn family() -> Ledger {
    let ledger = Ledger::new();
    let used = json!({"kind": "foreground", "childId": "k2", "durationMs": 12_345, "tokens": 8123});
    ledger.record(&[
        started("lead", "c1", "architect", "Plan the rewrite"),
        ended("lead", "c1", json!({"kind": "continuable", "childId": "k1"})),
        started("k1", "c1", "explore", "Find 日本語 callers"),
        ended("k1", "c1", used),
        started("k1", "c2", "", "Run the tests"),
        json!({"op": "abandon", "session": "k1", "callId": "c2"}),
        json!({"op": "child-announced", "session": "lead", "childId": "k9", "label": "stray"}),
        json!({"op": "child-done", "session": "lead", "childId": "k1", "status": "failed",
            "durationMs": 65_000, "tokens": 40_000}),
    ]);
    ledger
}

impl Ledger {
    pub(crate) fn json(&self, args: &[&str]) -> Vec<Value> {
        let printed = self.stdout(&[args, &["--json"]].concat());
        printed.lines().map(|line| line.parse().unwrap()).collect()
    }
}

#[test]
fn the_tree_sums_up_and_marks_what_is_incomplete() {
    let expected = "                                                 time  tokens  id
lead  3 dispatches                             1m17s+  48.1k+
├─ ✗ error    architect  Plan the rewrite      1m17s+  48.1k+  ID
│  ├─ ✓ ok       explore  Find 日本語 callers   12.3s    8.1k  ID
│  └─ ? lost     Run the tests  (abandoned)         -       -  ID
└─ ○ no call  stray  child k9                       -       -

Figures include descendants. + marks a sum that lacks a figure, part of one, or a price.
";
    let ledger = family();
    let mut tree = ledger.stdout(&["tree"]);
    for dispatch in ledger.json(&["dispatches"]) {
        tree = tree.replace(&dispatch["id"].as_str().unwrap()[..12], "ID");
    }
    assert_eq!(tree, expected);
    let root = &ledger.json(&["tree", "--session", "k1"])[0];
    assert_eq!(root["totals"]["tokens"], json!({"known": 8123, "incomplete": true}));
}

#[test]
fn filters_narrow_the_list_which_stays_oldest_first() {
    let ledger = family();
    for (options, expected) in [
        ("--workflow default", "error ok lost"),
        ("--limit 2", "ok lost"),
        ("--session k1 -n 1", "lost"),
        ("--status ok", "ok"),
        ("--role @architect", "error"),
        ("--call c1", "error ok"),
        ("--session nobody", ""),
    ] {
        let found =
            ledger.json(&Vec::from_iter(["dispatches"].into_iter().chain(options.split(' '))));
        let statuses = Vec::from_iter(found.iter().map(|one| one["status"].as_str().unwrap()));
        assert_eq!(statuses.join(" "), expected, "{options}");
    }
    assert_eq!(ledger.run(&["dispatches", "--status", "done"]).code, Some(2));
    for command in ["dispatches", "tree", "tail", "flow"] {
        let ran = ledger.run(&[command, "--workflow", "nowhere"]);
        assert!(ran.code == Some(1) && ran.stderr.contains("nowhere"), "{ran:?}");
    }
}

#[test]
fn why_takes_an_id_a_prefix_or_a_call_and_never_guesses() {
    let ledger = family();
    let id = ledger.json(&["dispatches"])[0]["id"].as_str().unwrap().to_owned();
    let expected = ledger.stdout(&["why", &id]);
    for words in ["error: a notice about its child says so", "k1: the call's answer names it", "#8"]
    {
        assert!(expected.contains(words), "{expected}");
    }
    for args in [&["why", &id[..12]][..], &["why", &id[..5]], &["why", "c1", "--session", "lead"]] {
        assert_eq!(ledger.stdout(args), expected);
    }
    let evidence = &ledger.json(&["why", "c2"])[0]["evidence"];
    assert_eq!(evidence[1]["events"][0]["cause"], "abandoned");
    for (asked, message) in [("c1", id.as_str()), ("c9", "no dispatch"), ("é", "no dispatch")] {
        let ran = ledger.run(&["why", asked]);
        assert!(ran.code == Some(1) && ran.stderr.contains(message), "{ran:?}");
    }
}

#[test]
fn tail_prints_the_newest_commits_or_those_after_a_seq() {
    let ledger = family();
    let seqs = |args| json!(Vec::from_iter(ledger.json(args).iter().map(|line| &line["seq"])));
    assert_eq!(seqs(&["tail", "-n", "2"]), json!([7, 8]));
    assert_eq!(seqs(&["tail", "--after", "5"]), json!([6, 7, 8]));
    assert_eq!(seqs(&["tail", "--after", "99"]), json!([]));
    let line = ledger.stdout(&["tail", "-n", "1"]);
    assert!(line.starts_with("2027-03-01 00:00:00  default#8  settled  by=child-notice"), "{line}");
}

#[test]
fn flow_shows_the_workflow_of_the_working_directory() {
    let ledger = Ledger::new();
    ledger.list_workflows(&["beta"]);
    ledger.record(&[started("s1", "c1", "mason", "glaze")]);
    ledger.list_workflows(&["alpha", "beta"]);
    let unbound = ledger.run(&["flow"]);
    assert!(unbound.code == Some(1) && unbound.stderr.contains("--workflow"), "{unbound:?}");
    assert_eq!(ledger.json(&["flow", "--workflow", "alpha"])[0]["events"], json!([]));

    let snapshot = json!({"control_worktree_path": ledger.dir()}).to_string();
    fs::write(ledger.dir().join("workflows/beta/snapshot.json"), snapshot).unwrap();
    let digest = Ran::of(ledger.command(&["flow", "--digest"]).current_dir(ledger.dir())).stdout;
    assert_eq!(digest, "agent flow: 1 event; by role: mason 1; latest dispatch: mason (ok)\n");
}

#[test]
fn nothing_that_a_host_wrote_reaches_the_terminal_unescaped() {
    let (ledger, text) = (Ledger::new(), "a\u{1b}[2J\u{9b}\u{202e}\u{2066}\r\nb");
    let mut start = started(text, "c2", text, text);
    start["id"] = text.into();
    let end = ended(
        text,
        "c2",
        json!({"kind": "background", "childId": format!("k{text}"), "jobId": text}),
    );
    let mut runs = vec![ledger.drive(&[], &[start, end, json!({"op": "dispatches"})])];
    for args in READS.into_iter().filter(|args| args[0] != "verify") {
        runs.extend([ledger.run(args), ledger.run(&[args, &["--json"]].concat())]);
    }
    runs.push(ledger.run(&["flow", "--workflow", text]));
    for Ran { stdout, stderr, .. } in runs {
        let printed = stdout + &stderr;
        assert!(printed.contains("202e"), "{printed}");
        assert!(
            !printed.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\u{2066}', '\r']),
            "{printed:?}"
        );
    }
    assert_eq!(ledger.json(&["dispatches"])[0]["session"], text);
}

#[test]
fn reading_creates_and_changes_nothing() {
    let (empty, ledger) = (Ledger::new(), family());
    let before = ledger.files();
    for args in READS.into_iter().chain([&["usage"][..]]) {
        assert!(empty.run(args).stderr.contains("there is no ledger"), "{args:?}");
        ledger.stdout(args);
    }
    empty.stdout(&["verify", "--repair"]);
    assert!(!empty.dir().exists());
    assert_eq!(ledger.files(), before);
}
