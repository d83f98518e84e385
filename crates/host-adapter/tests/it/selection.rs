use std::{
    fs::{self, File},
    path::Path,
    time::{Duration, SystemTime},
};

use flowledger::{
    selection::{FILE_BYTES_MAX, LeaseCoverage, Registry, Rung, SelectionError},
    signal::Hint,
};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A ledger directory, as a host that runs workflows keeps it.
pub(crate) struct Harness(pub(crate) TempDir);

impl Harness {
    pub(crate) fn listing(ids: &[&str]) -> Self {
        let harness = Self(TempDir::new().unwrap());
        harness.list(ids);
        harness
    }

    pub(crate) fn list(&self, ids: &[&str]) {
        self.write("status.json", status(ids).to_string());
    }

    pub(crate) fn snapshot(&self, id: &str, snapshot: Value) {
        self.write(&format!("workflows/{id}/snapshot.json"), snapshot.to_string());
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    fn registry(&self) -> Registry {
        Registry::new(self.0.path().into())
    }

    fn select(&self, hint: &Hint) -> Result<(String, Rung), SelectionError> {
        self.registry().select(hint).map(|chosen| (chosen.workflow.id.to_string(), chosen.rung))
    }
}

fn entry(id: &str, dir: &str) -> Value {
    json!({"id": id, "type": "plan", "started_at": "2027-01-01", "dir": dir})
}

fn status(ids: &[&str]) -> Value {
    let entries: Vec<_> = ids.iter().map(|id| entry(id, &format!("workflows/{id}"))).collect();
    json!({"version": 2, "workflows": entries})
}

pub(crate) fn leased_plan(holder: &str, tree: &str) -> Value {
    json!({"status": "InProgress", "execution_lease": {
        "holder": holder, "working_branch": "main", "worktree_path": tree,
        "claimed_at": "2027-01-01T10:00:00.5Z",
    }})
}

pub(crate) fn hint(cwd: Option<&str>, holder: Option<&str>, pick: Option<&str>) -> Hint {
    Hint {
        cwd: cwd.map(Into::into),
        lease_holder: holder.map(Into::into),
        selected_workflow_id: pick.map(|id| id.parse().unwrap()),
    }
}

fn chosen(id: &str, rung: Rung) -> Result<(String, Rung), SelectionError> {
    Ok((id.to_owned(), rung))
}

fn refusal(status: impl AsRef<[u8]>) -> SelectionError {
    let harness = Harness::listing(&[]);
    harness.write("status.json", status);
    harness.select(&Hint::default()).unwrap_err()
}

#[test]
fn without_a_list_everything_goes_to_the_default_workflow() {
    let mut registry = Registry::new(TempDir::new().unwrap().path().join("absent"));
    assert_eq!(registry.listing(), Ok(None));
    let selected = registry.select(&hint(Some("/w"), None, Some("beta"))).unwrap();
    assert_eq!((selected.workflow.id.as_str(), selected.rung), ("default", Rung::Default));
    assert_eq!(selected.workflow.dir, Path::new("workflows/default"));
}

#[test]
fn stronger_evidence_wins_in_either_list_order() {
    for order in [["alpha", "beta", "gamma"], ["gamma", "beta", "alpha"]] {
        let harness = Harness::listing(&order);
        harness.snapshot("alpha", json!({"control_worktree_path": "/w/app"}));
        harness.snapshot("beta", json!({"plans": [7, leased_plan("s1", "/w/leased")]}));
        harness.write("workflows/gamma/snapshot.json", "{ torn");
        let select = |cwd, holder| harness.select(&hint(Some(cwd), holder, Some("gamma")));
        assert_eq!(select("/w/app/src", Some("s1")), chosen("beta", Rung::Lease));
        assert_eq!(select("/w/leased/src", None), chosen("beta", Rung::Lease));
        assert_eq!(select("/w/lib/../app", Some("s2")), chosen("alpha", Rung::Cwd));
        assert_eq!(select("/w/app/..", None), chosen("gamma", Rung::Pick));
        assert_eq!(select("w/app", None), chosen("gamma", Rung::Pick));
    }
}

#[test]
fn several_matches_fall_through_and_the_longer_prefix_does_not_decide() {
    let harness = Harness::listing(&["alpha", "beta"]);
    for (id, tree) in [("alpha", "/w"), ("beta", "/w/app")] {
        let plans = [leased_plan("s1", "/leased")];
        harness.snapshot(id, json!({"control_worktree_path": tree, "plans": plans}));
    }
    let select = |cwd, pick| harness.select(&hint(Some(cwd), Some("s1"), pick));
    assert_eq!(select("/w/app-old", None), chosen("alpha", Rung::Cwd));
    let unbound = select("/w/app", Some("finished")).unwrap_err();
    assert_eq!(unbound.code(), "workflow.selection.unbound-multi-active");
    assert!(unbound.to_string().contains(r#"("alpha", "beta")"#), "{unbound}");
    harness.list(&["beta"]);
    assert_eq!(harness.select(&Hint::default()), chosen("beta", Rung::Unique));
}

#[test]
fn an_invalid_lease_is_no_evidence_and_covers_nothing() {
    let harness = Harness::listing(&["alpha"]);
    let mut registry = harness.registry();
    for (field, value, valid) in [
        ("claimed_at", json!("2027-01-01"), true),
        ("session_label", json!(""), true),
        ("holder", json!(" "), false),
        ("working_branch", json!(null), false),
        ("worktree_path", json!("w"), false),
        ("claimed_at", json!("2027-01-01T10:00:00+01:00"), false),
        ("claimed_at", json!("2027-13-01"), false),
        ("session_label", json!(4), false),
    ] {
        let mut plan = leased_plan("s1", "/w");
        plan["execution_lease"][field] = value;
        harness.snapshot("alpha", json!({"plans": [plan, {"status": "Todo"}]}));
        let selected = registry.select(&hint(Some("/w"), Some("s1"), None)).unwrap();
        assert_eq!(selected.rung == Rung::Lease, valid, "{plan}");
        let coverage = if valid { LeaseCoverage::Covered } else { LeaseCoverage::Uncovered };
        assert_eq!(selected.workflow.lease_coverage(harness.0.path()), coverage, "{plan}");
    }
}

#[test]
fn links_are_resolved_when_both_paths_exist() {
    let harness = Harness::listing(&["alpha", "beta"]);
    let at = |name| harness.0.path().join(name).to_str().unwrap().to_owned();
    harness.write("tree/src/file", "");
    std::os::unix::fs::symlink(at("tree"), at("way-in")).unwrap();
    std::os::unix::fs::symlink(at("workflows"), at("tree/way-out")).unwrap();
    std::os::unix::fs::symlink(at("tree/loop"), at("tree/loop")).unwrap();
    harness.snapshot("beta", json!({"control_worktree_path": at("tree")}));
    let is_inside = |cwd| harness.select(&hint(Some(&at(cwd)), None, None)).is_ok();
    assert!(is_inside("way-in/src") && is_inside("tree/missing"));
    assert!(!is_inside("tree/way-out") && !is_inside("way-in/missing") && !is_inside("tree/loop"));
}

#[test]
fn each_fault_of_the_list_has_its_code() {
    let twice = json!({"version": 2, "workflows": [entry("a", "x"), entry("a", "y")]}).to_string();
    for (text, code) in [
        ("{", "status.unreadable"),
        ("", "status.unreadable"),
        ("7", "status.migration-required"),
        (r#"{"version":"2","workflows":4}"#, "status.migration-required"),
        (r#"{"version":2,"workflows":{}}"#, "workflow.selection.invalid-registry"),
        (r#"{"version":2,"workflows":[]}"#, "workflow.selection.no-active"),
        (r#"{"version":2,"workflows":[null]}"#, "workflow.selection.invalid-entry"),
        (&twice, "workflow.selection.invalid-registry"),
        (&"[".repeat(100_000), "status.unreadable"),
    ] {
        assert_eq!(refusal(text).code(), code, "{text:.60}");
    }
    let oversized = refusal(vec![b' '; FILE_BYTES_MAX as usize + 1]);
    assert_eq!(oversized.to_string(), "status.json cannot be read: it is over 32 MiB");
}

#[test]
fn a_bad_entry_is_named_with_the_rule_it_breaks() {
    let mut cases = vec![
        ("type", "epic", r#""type" must be "plan" or "iteration""#),
        ("started_at", " ", r#""started_at" must be a non-blank string"#),
        ("dir", "./Work//alpha/", r#"repeats that of workflow "alpha""#),
        ("dir", "work/alpha/journal/x", r#"nested in the journal files of workflow "alpha""#),
        ("dir", "work/alpha/agent-flow.jsonl", "nested in the journal files"),
        ("dir", "a\0b", "no control character"),
    ];
    cases.extend(["../x", "a/../b", r"a\..\b", "/x", r"C:\x"].map(|dir| ("dir", dir, "relative")));
    let reserved =
        [".", "workflows/", "sessions", "Board/x", "imports", "inbox", "lock", "status.json"];
    cases.extend(reserved.map(|dir| ("dir", dir, "reserved")));
    for (field, value, rule) in cases {
        let mut bad = entry("beta", "work/alpha/beta");
        bad[field] = value.into();
        let list = json!({"version": 2, "workflows": [entry("alpha", "work/alpha"), bad]});
        let error = refusal(list.to_string());
        assert_eq!(error.code(), "workflow.selection.invalid-entry");
        let message = error.to_string();
        assert!(message.starts_with(r#"status.json: workflows[1] ("beta"): "#), "{message}");
        assert!(message.contains(rule), "{value}: {message}");
    }
}

#[test]
fn a_list_is_read_however_it_was_saved() {
    let list = json!({"version": 2, "workflows": [entry("é", r".\plans\é/"), entry("b", "plans")]});
    let text = format!("\u{feff}{list:#}\n\n").replace('\n', "\r\n");
    let utf16 = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
    for bytes in [text.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        let harness = Harness::listing(&[]);
        harness.write("status.json", bytes);
        let registry = harness.registry();
        let first = &registry.listing().unwrap().unwrap()[0];
        assert_eq!((first.id.as_str(), first.dir.as_path()), ("é", Path::new("plans/é")));
    }
}

#[test]
fn a_rewrite_of_the_same_size_takes_effect_at_once() {
    let harness = Harness::listing(&["w999"]);
    let mut registry = harness.registry();
    for round in 0..300 {
        let id = format!("w{round:03}");
        harness.list(&[&id]);
        assert!(registry.refresh());
        assert!(!registry.refresh());
        assert_eq!(registry.select(&Hint::default()).unwrap().workflow.id.as_str(), id);
    }
    fs::remove_file(harness.0.path().join("status.json")).unwrap();
    assert!(registry.refresh());
    assert_eq!(registry.listing(), Ok(None));
}

#[test]
fn only_reads_fall_back_to_the_workflow_that_finished_last() {
    let harness = Harness::listing(&[]);
    let mut registry = harness.registry();
    let nothing = registry.select_for_reading(&Hint::default()).unwrap_err();
    assert_eq!(nothing.code(), "workflow.selection.no-snapshot");
    for (id, status, second) in [("a", "failed", 2), ("b", "completed", 1), ("c", "running", 3)] {
        harness.snapshot(id, json!({"status": status}));
        let path = harness.0.path().join(format!("workflows/{id}/snapshot.json"));
        let file = File::options().write(true).open(path).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(second)).unwrap();
    }
    assert_eq!(registry.select_for_reading(&Hint::default()).unwrap().id, "a");
    assert_eq!(registry.select(&Hint::default()), Err(SelectionError::NoActive));
}
