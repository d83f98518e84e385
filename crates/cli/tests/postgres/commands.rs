//! `--store`, `copy`, TLS and passwords.

use std::{fs, process::Command};

use flowledger::postgres::{Postgres, ThrowawayServer};
use serde_json::json;

use crate::{
    support::{Process, Site, call_ended, call_started, complaint, stdout},
    takeover::schedule_hourly,
};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples");
const SIMULATED: [&str; 3] = ["drive", "--simulate", "2027-03-01T00:30:00Z"];

#[test]
#[ignore = "needs PostgreSQL"]
fn a_copy_has_the_same_dispatches_and_tasks() {
    let site = Site::new();
    stdout(&mut site.local("old", &["import", SAMPLES]));
    let mut local = Process::start(&mut site.local("old", &SIMULATED));
    schedule_hourly(&mut local);
    local.ok(json!({"op": "advance", "ms": 3_600_000}));
    for call in (0..150).map(|n| n.to_string()) {
        local.ok(call_started(&call));
        local.ok(call_ended(&call));
    }
    local.ok(call_started("open"));
    assert!(complaint(&mut site.command("old", &["copy"])).contains("is busy"));
    local.finish();

    assert!(stdout(&mut site.command("old", &["copy"])).contains("board: "));
    for query in
        [&["dispatches"][..], &["tree"], &["board", "list"], &["tail", "--after", "0"], &["verify"]]
    {
        let original = stdout(site.local("old", query).arg("--json"));
        assert!(!original.is_empty());
        assert_eq!(stdout(site.command("new", query).arg("--json")), original, "{query:?}");
    }
    assert_eq!(site.sql("SELECT stream FROM flowledger.snapshots"), "workflows/default");
    assert!(
        stdout(&mut site.command("old", &["copy"])).lines().all(|line| line.ends_with(" 0 new"))
    );

    // Once both sides have gone on, they are no longer one ledger.
    let mut local = Process::start(&mut site.local("old", &SIMULATED));
    local.ok(call_started("only-here"));
    local.finish();
    let mut heir = Process::start(&mut site.command("new", &SIMULATED));
    heir.ok(call_ended("open"));
    heir.finish();
    let refusal = complaint(&mut site.command("old", &["copy"]));
    assert!(refusal.contains("already has other records for workflows/default"), "{refusal}");
    assert!(complaint(&mut site.command("nowhere", &["copy"])).contains("holds no journal"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn writing_commands_use_the_store_and_keep_no_journal_of_their_own() {
    let site = Site::new();
    stdout(&mut site.command("a", &["import", SAMPLES]));
    let imported = stdout(&mut site.command("b", &["dispatches", "--json"])).lines().count();
    assert!(imported > 0);
    let payload = json!({
        "hook_event_name": "PreToolUse", "session_id": "hooked", "tool_name": "Agent", "cwd": "/srv/app",
        "tool_use_id": "toolu_1", "tool_input": {"description": "Look", "prompt": "Look around."},
    });
    let mut hook = Process::start(&mut site.command("a", &["hook"]));
    hook.send(&payload);
    hook.finish();
    assert_eq!(
        stdout(&mut site.command("b", &["dispatches", "--json"])).lines().count(),
        imported + 1
    );
    let mut owner = site.drive("c", &[]);
    owner.ok(call_started("while-the-board-is-free"));
    stdout(&mut site.command("a", &["board", "create", "notes", "--title", "Notes"]));
    assert!(stdout(&mut site.command("b", &["board", "list"])).contains("Notes"));
    assert!(stdout(&mut site.local("a", &["verify"])).contains("ok: 0 commits"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn serve_stands_by_takes_over_and_ends_when_it_is_replaced() {
    let site = Site::new();
    let serve = |name| Process::start(&mut site.command(name, &["serve", "--json", "--standby"]));
    let first = serve("a");
    first.line();
    stdout(&mut site.command("a", &["board", "create", "early", "--title", "Early"]));
    first.pause();
    let second = serve("b");
    second.line();
    stdout(&mut site.command("b", &["board", "create", "late", "--title", "Late"]));
    first.resume();
    assert_eq!(first.exit_code(), Some(1));
    let listed = stdout(&mut site.command("c", &["board", "list"]));
    assert!(listed.contains("Early") && listed.contains("Late"), "{listed}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tail_follows_another_machine_through_a_crash_of_the_server() {
    let mut site = Site::new();
    let mut owner = site.drive("a", &[]);
    owner.ok(call_started("before"));
    let tail = Process::start(&mut site.command("b", &["tail", "--follow", "--json"]));
    assert_eq!(tail.line()["seq"], 1);
    site.server.crash().unwrap();
    let refusal = owner.ask(call_started("after"));
    assert!(
        refusal["message"].as_str().unwrap().contains("cannot reach postgres://127.0.0.1"),
        "{refusal}"
    );
    assert_eq!(tail.line_within(std::time::Duration::from_secs(1)), None);
    site.server.restart().unwrap();
    assert!((0..200).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(50));
        owner.ask(call_started("after"))["ok"] == true
    }));
    assert_eq!(tail.line()["seq"], 2);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_password_is_printed() {
    let mut site = Site::new();
    let (url, secret) = (site.url(), ThrowawayServer::PASSWORD);
    let bare = url.replace(&format!(":{secret}"), "");
    stdout(site.local("a", &["dispatches", "--store", &bare]).env("PGPASSWORD", secret));
    assert!(!format!("{:?}", site.storage("a")).contains(secret));
    assert!(!format!("{:?}", site.storage("a").place("board")).contains(secret));
    assert!(!stdout(&mut site.command("a", &["--help"])).contains(secret));

    let check = |site: &Site, args: &[&str], cause: &str| {
        let said = complaint(&mut site.local("a", args));
        assert!(said.contains(cause) && !said.contains("s3cret"), "{said}");
    };
    for (url, cause) in [
        (url.replace(secret, "wrong-s3cret"), "password authentication failed"),
        (format!("{bare}&password=wrong-s3cret"), "password authentication failed"),
        (bare.clone(), "password missing"),
        (url.replace("/postgres?", "/absent?"), "does not exist"),
        (url.replace(secret, "a@s3cret"), "stray `@`"),
        (format!("{bare}&password=a&s3cret=b"), "not supported"),
        (format!("{url}&lease=soon"), "`lease` in seconds"),
        (url.replace("postgres://", "mysql://"), "must begin with postgres://"),
    ] {
        check(&site, &["drive", "--store", &url], cause);
    }
    check(&site, &["copy", &url], "unexpected argument");
    check(&site, &["import", &url], "postgres://");
    check(&site, &["drive", "--dir", &url], "--store");
    site.server.crash().unwrap();
    check(&site, &["dispatches", "--store", &url], "Connection refused");
}

#[test]
fn a_url_must_name_its_host() {
    assert_eq!(
        Postgres::new("postgres:///ledger").unwrap_err().to_string(),
        "the store's URL names no host"
    );
    let named = Postgres::new("postgresql://me:s3cret@db.invalid/ledger?sslmode=require").unwrap();
    assert_eq!(named.to_string(), "postgres://db.invalid:5432/ledger");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tls_is_required_and_verified_as_the_url_says() {
    let mut site = Site::new();
    let with = |site: &Site, options: &str| {
        site.local("a", &["drive", "--store", &format!("{}&{options}", site.url())])
    };
    assert!(complaint(&mut with(&site, "sslmode=require")).contains("does not support TLS"));

    let dir = site.dir("keys");
    fs::create_dir(&dir).unwrap();
    for name in ["server", "stranger"] {
        let request = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout {name}.key -out {name}.crt"
        );
        stdout(Command::new("openssl").args(request.split_whitespace()).current_dir(&dir));
    }
    for file in ["server.key", "server.crt"] {
        site.server.put_file(&format!("data/{file}"), &fs::read(dir.join(file)).unwrap()).unwrap();
    }
    site.server
        .put_file("data/pg_hba.conf", b"hostssl all all 127.0.0.1/32 scram-sha-256")
        .unwrap();
    site.sql("ALTER SYSTEM SET ssl = on");
    site.server.crash().and_then(|()| site.server.restart()).unwrap();

    let trusting =
        |name: &str| format!("sslmode=verify-full&sslrootcert={}/{name}.crt", dir.display());
    for options in ["sslmode=prefer", "sslmode=require", &trusting("server")] {
        stdout(&mut with(&site, options));
    }
    assert!(
        complaint(&mut with(&site, &trusting("stranger"))).contains("invalid peer certificate")
    );
    assert!(complaint(&mut with(&site, "sslmode=disable")).contains("no encryption"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_store_is_pruned_and_backed_up_as_a_directory_is() {
    const PRUNE: [&str; 3] = ["prune", "--older-than", "0"];
    let site = Site::new();
    stdout(&mut site.local("local", &["import", SAMPLES]));
    stdout(&mut site.command("local", &["copy"]));
    let mut owner = site.drive("a", &[]);
    owner.ok(json!({"op": "dispatches"}));
    assert!(complaint(&mut site.command("b", &PRUNE)).contains("is owned by the host \"a\""));
    owner.finish();

    let pruned = stdout(&mut site.local("local", &PRUNE));
    assert!(pruned.starts_with("removed 9 "), "{pruned}");
    assert_eq!(stdout(&mut site.command("b", &PRUNE)), pruned);
    let head = "SELECT host, owner IS NULL FROM flowledger.streams WHERE name LIKE 'workflows/%'";
    assert_eq!(site.sql(head), "a|t");
    assert_eq!(site.sql("SELECT stream FROM flowledger.snapshots"), "workflows/default");

    stdout(site.command("b", &["backup"]).arg(site.dir("backup")));
    for query in [&["tree"][..], &["tail", "--after", "0"], &["verify"]] {
        let expected = stdout(&mut site.local("local", query));
        assert_eq!(stdout(&mut site.command("b", query)), expected, "{query:?}");
        assert_eq!(stdout(&mut site.local("backup", query)), expected, "{query:?}");
    }
    stdout(&mut site.command("b", &["import", "--again", SAMPLES]));
    let listed = stdout(&mut site.command("b", &["dispatches", "--json"]));
    assert_eq!(listed.lines().count(), 0);
}
