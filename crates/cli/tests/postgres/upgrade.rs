//! A database that release 0.1.0 wrote.

use std::fs;

use crate::support::{Site, call_started, stdout};

const STORE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/pinned/0.1.0/store");
const FIRST_SCHEMA: &str = include_str!("../../../ledger/src/postgres/migrations/1.sql");
const JOURNALS: [&str; 6] =
    ["board", "imports", "plans/beta", "sessions", "workflows/alpha", "workflows/default"];

/// Inserts the commits of a pinned journal as that release stored them.
fn insert_journal(site: &Site, name: &str) {
    let text =
        fs::read_to_string(format!("{STORE}/{name}/journal/00000000000000000001.jsonl")).unwrap();
    let commits = text
        .lines()
        .filter_map(|line| Some(line.split_once(r#","commit":"#)?.1.rsplit_once(r#","crc":"#)?.0));
    let commits = Vec::from_iter(commits);
    let id = site.sql(&format!(
        "INSERT INTO flowledger.streams (name, epoch, tail) VALUES ('{name}', 1, {}) RETURNING id",
        commits.len()
    ));
    let format_row = |(seq, commit): (u64, &str)| {
        let crc = crc32fast::hash(&[&seq.to_le_bytes(), commit.as_bytes()].concat()) as i32;
        format!("({id}, {seq}, {crc}, convert_to($json${commit}$json$, 'UTF8'))")
    };
    for rows in Vec::from_iter((1..).zip(commits).map(format_row)).chunks(20) {
        site.sql(&format!("INSERT INTO flowledger.records VALUES {}", rows.join(",")));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn schema_version_1_is_read_whole_and_migrated_by_the_first_writer() {
    let site = Site::new();
    site.sql(&format!(
        "CREATE SCHEMA flowledger;
         CREATE TABLE flowledger.migrations (
           version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now()
         );
         INSERT INTO flowledger.migrations VALUES (1);
         {FIRST_SCHEMA}"
    ));
    JOURNALS.into_iter().for_each(|name| insert_journal(&site, name));
    let get_version = || site.sql("SELECT max(version) FROM flowledger.migrations");
    let assert_same_answers = |directory: &std::path::Path| {
        for query in
            [&["dispatches", "--json"][..], &["board", "list", "--all", "--json"], &["verify"]]
        {
            let expected = stdout(site.local("a", query).arg("--dir").arg(directory));
            assert_eq!(stdout(&mut site.command("a", query)), expected, "{query:?}");
        }
    };
    assert_same_answers(STORE.as_ref());
    stdout(site.command("a", &["backup"]).arg(site.dir("backup")));
    assert_eq!(get_version(), "1");

    // The first writer loses a silent imported dispatch, so the backup gets the same writer.
    let drive = ["--simulate", "2027-03-01T02:35:00Z"];
    site.drive("a", &drive).finish();
    assert_eq!(get_version(), "2");
    stdout(site.local("backup", &["drive"]).args(drive).stdin(std::process::Stdio::null()));
    assert_same_answers(site.dir("backup").as_ref());
    site.drive("a", &drive).ok(call_started("upgraded"));
    assert!(stdout(&mut site.command("b", &["dispatches", "--json"])).contains("upgraded"));
}
