//! Signals that meet a half-written or invalid `status.json`.

use std::fs;

use serde_json::json;

use crate::{
    drive::Drive,
    hook::{before, hook},
    running::{Running, eventually},
    support::Ledger,
};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples");
const HALF_WRITTEN: &str = r#"{"version": 2, "workfl"#;

fn create_ledger(status: &str) -> Ledger {
    let ledger = Ledger::new();
    fs::create_dir_all(ledger.dir()).unwrap();
    fs::write(ledger.dir().join("status.json"), status).unwrap();
    ledger
}

#[test]
fn hooks_leave_their_signals_in_the_inbox_until_the_file_is_valid() {
    for status in [HALF_WRITTEN, "", "{}"] {
        let ledger = create_ledger(status);
        hook(&ledger, &[], before("first"));
        hook(&ledger, &[], before("second"));
        ledger.list_workflows(&["alpha"]);
        hook(&ledger, &[], before("third"));
        assert_eq!(ledger.statuses(), ["first running", "second running", "third running"]);
    }
}

#[test]
fn a_running_owner_records_a_hooks_signal_once_the_file_is_valid() {
    let ledger = create_ledger(HALF_WRITTEN);
    let mut drive = Drive::start(&ledger, &[]);
    drive.ask(json!({"op": "counters"}));
    hook(&ledger, &[], before("delayed"));
    ledger.list_workflows(&["alpha"]);
    eventually(|| ledger.statuses() == ["delayed running"]);
}

#[test]
fn a_following_import_reads_the_logs_again_once_the_file_is_valid() {
    let (ledger, logs) = (create_ledger(HALF_WRITTEN), Ledger::new());
    fs::create_dir_all(logs.dir()).unwrap();
    let stderr = logs.dir().with_file_name("stderr");
    let mut command = ledger.command(&["import", "--follow", logs.dir().to_str().unwrap()]);
    let _import = Running::with_stderr(&mut command, fs::File::create(&stderr).unwrap());
    let has_printed = |text| fs::read_to_string(&stderr).unwrap().contains(text);
    eventually(|| has_printed("following"));
    for (path, bytes) in crate::support::files_under(SAMPLES.as_ref()) {
        let path = logs.dir().join(path.strip_prefix(SAMPLES).unwrap());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    eventually(|| has_printed("status.json"));

    ledger.list_workflows(&["alpha"]);
    let expected = Ledger::new();
    expected.stdout(&["import", SAMPLES]);
    let expected_count = expected.statuses().len();
    eventually(|| ledger.statuses().len() == expected_count);
}
