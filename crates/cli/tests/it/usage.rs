use std::{collections::BTreeSet, fs};

use serde_json::json;

use crate::{drive::started, running::Running, support::Ledger};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples");

/// The commands that the help of `parent` lists.
fn commands(parent: &[&str]) -> BTreeSet<String> {
    let help = Ledger::new().stdout(&[parent, &["--help"]].concat());
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next());
    names.map(String::from).collect()
}

#[test]
fn bad_usage_exits_with_two() {
    for args in [&[][..], &["no-such-command"], &["completions", "--no-such-option"]] {
        let ran = Ledger::new().run(args);
        assert_eq!((ran.code, ran.stdout.as_str()), (Some(2), ""), "{args:?}");
        assert!(ran.stderr.contains("Usage:"), "{}", ran.stderr);
    }
}

#[test]
fn every_shell_completes_every_command() {
    let names = &commands(&[]) | &commands(&["board"]);
    assert!(names.contains("tree") && names.contains("rename-tag"));
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let script = Ledger::new().stdout(&["completions", shell]);
        for name in names.iter().map(String::as_str).chain(["json", "older-than"]) {
            assert!(script.contains(name), "{shell} lacks {name}");
        }
    }
}

#[test]
fn a_closed_pipe_ends_every_command_quietly() {
    let (ledger, backup) = (Ledger::new(), Ledger::new());
    ledger.record(&[started("s", "c1", "mason", "glaze")]);
    let hello = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {
        "protocolVersion": "2025-06-18", "capabilities": {},
        "clientInfo": {"name": "a", "version": "1"}}});
    let call = json!({"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": "Agent",
        "tool_use_id": "c2", "tool_input": {}});
    let backup = backup.dir();
    let with_input = [
        (&["drive"][..], json!({"op": "counters"})),
        (&["hook", "--cap", "1"], call),
        (&["mcp"], hello),
    ];
    let others: [&[&str]; _] = [
        &["abandon", "c1"],
        &["backup", backup.to_str().unwrap()],
        &["board", "create", "oak", "--title", "Oak"],
        &["board", "fires", "@daily"],
        &["board", "list"],
        &["board", "show", "oak"],
        &["board", "summary"],
        &["completions", "bash"],
        &["dispatches"],
        &["flow"],
        &["help"],
        &["import", SAMPLES],
        &["import", "--again", "--follow", SAMPLES],
        &["prune", "--older-than", "9"],
        &["serve"],
        &["tail"],
        &["tail", "--follow"],
        &["tree"],
        &["usage"],
        &["verify"],
        &["why", "c1"],
    ];
    // `copy` needs a database, and prints as `backup` does.
    let mut untried = commands(&[]);
    untried.remove("copy");
    for (args, input) in with_input.into_iter().chain(others.map(|args| (args, json!(null)))) {
        let (path, (reader, writer)) = (backup.with_file_name("input"), std::io::pipe().unwrap());
        fs::write(&path, format!("{input}\n")).unwrap();
        drop(reader);
        let mut command = ledger.command(args);
        let ran = Running::to_its_end(command.stdin(fs::File::open(path).unwrap()).stdout(writer));
        let is_quiet = ran.stderr.lines().all(|line| line.starts_with("note: "));
        assert!(ran.code == Some(0) && is_quiet, "{args:?}: {ran:?}");
        untried.remove(args[0]);
    }
    assert_eq!(untried, BTreeSet::new());
}

#[test]
fn a_closed_pipe_hides_no_failed_import_and_ends_a_quiet_tail() {
    let ledger = Ledger::new();
    let into_closed_pipe = |args: &[&str]| {
        let (_, writer) = std::io::pipe().unwrap();
        Running::to_its_end(ledger.command(args).stdout(writer))
    };
    assert_eq!(into_closed_pipe(&["tail", "--follow"]).code, Some(0));

    let broken = ledger.dir().with_file_name("broken.zst");
    fs::write(&broken, b"\x28\xb5\x2f\xfdxxxxxxxxxxxxxxxx").unwrap();
    let ran = into_closed_pipe(&["import", SAMPLES, broken.to_str().unwrap()]);
    assert!(ran.code == Some(1) && ran.stderr.contains("1 file could not be read"), "{ran:?}");
}

#[test]
fn an_empty_variable_names_no_directory_and_an_empty_option_is_refused() {
    let ledger = Ledger::new();
    let state = ledger.dir();
    let mut unset = ledger.command(&["import", SAMPLES]);
    unset.env("FLOWLEDGER_DIR", "").env("XDG_STATE_HOME", &state).env("HOME", &state);
    assert!(unset.output().unwrap().status.success() && state.exists());

    for variable in [state.as_os_str(), "".as_ref()] {
        let mut command = ledger.command(&["tree", "--dir", ""]);
        let ran = crate::support::Ran::of(command.env("FLOWLEDGER_DIR", variable));
        assert!(ran.code == Some(1) && ran.stderr.contains("--dir is empty"), "{ran:?}");
    }
}
