//! Processes that contend for a ledger, die and stand still.

use std::time::Duration;

use flowledger::{
    Clock, Storage,
    board::{Action, Actor, BoardOptions, Change, Request, RequestId, TaskId, TaskInput},
    testkit::{Call, ScriptedHost},
};
use serde_json::{Value, json};

use crate::support::{
    Process, Site, call_ended, call_started, complaint, in_time, stdout, until_ok,
};

fn statuses(owner: &mut Process) -> Vec<String> {
    let reply = owner.ok(json!({"op": "dispatches"}));
    let word = |dispatch: &Value, field: &str| dispatch[field].as_str().unwrap().to_owned();
    let dispatches = reply["dispatches"].as_array().unwrap().iter();
    dispatches.map(|it| word(it, "callId") + " " + &word(it, "status")).collect()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn of_two_processes_one_owns_the_workflow_and_the_other_is_refused_or_waits() {
    let site = Site::new();
    let mut rivals = ["a", "b"].map(|name| site.drive(name, &["--standby"]));
    rivals.iter_mut().zip(["from-a", "from-b"]).for_each(|(it, call)| it.send(&call_started(call)));
    let answered = |n: &usize| rivals[*n].line_within(Duration::from_millis(50)).is_some();
    let winner = (0..2).cycle().take(1200).find(answered).expect("neither became the owner");
    rivals.swap(0, winner);
    let [owner, mut standby] = rivals;

    // Longer than the lease, which the owner therefore has to renew.
    assert_eq!(standby.line_within(Duration::from_secs(3)), None);
    let refusal = complaint(&mut site.command("c", &["drive"]));
    let name = ["a", "b"][winner];
    assert!(
        refusal.contains(&format!("workflows/default is owned by the host \"{name}\"")),
        "{refusal}"
    );
    assert_eq!(stdout(&mut site.command("c", &["dispatches", "--json"])).lines().count(), 1);

    owner.finish();
    assert_eq!(standby.line()["ok"], true);
    assert_eq!(statuses(&mut standby).len(), 2);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_owner_that_was_paused_and_replaced_acknowledges_nothing() {
    let site = Site::new();
    let mut old = site.drive("a", &[]);
    old.ok(call_started("early"));
    old.pause();
    // A repeat writes nothing, so the database's fence would not stop its answer.
    let late = [call_started("early"), call_started("late"), call_ended("early")];
    let mut new = site.drive("b", &["--standby"]);
    new.ok(call_started("heirs"));

    // They are waiting when it wakes, before it has heard from the database.
    late.iter().for_each(|request| old.send(request));
    old.resume();
    late.iter().for_each(|_| assert_eq!(old.line()["code"], "not-owner"));
    assert_eq!(statuses(&mut new), ["early running", "heirs running"]);
    new.finish();
    assert_eq!(old.ask(call_started("later"))["code"], "not-owner", "even with nobody there");
    old.finish();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_owner_that_was_paused_and_not_replaced_goes_on() {
    let site = Site::new();
    let mut owner = site.drive("a", &["--simulate", "2027-03-01T00:00:00Z"]);
    schedule_hourly(&mut owner);
    owner.ok(call_started("early"));
    owner.pause();
    while site.sql("SELECT bool_or(lease_until > now()) FROM flowledger.streams") == "t" {}
    owner.send(&call_started("early"));
    owner.resume();
    assert_eq!(owner.line()["ok"], true);
    owner.ok(call_ended("early"));
    owner.ok(json!({"op": "advance", "ms": 3_600_000}));
    assert_eq!(runs(&mut owner), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_takeover_leaves_other_hosts_children_running() {
    let site = Site::new();
    let mut old = site.drive("a", &[]);
    old.ok(call_started("of-a"));
    for host in ["b", "c"] {
        let mut request = call_started(&format!("of-{host}"));
        request["host"] = host.into();
        old.ok(request);
    }
    drop(old);

    // This is an embedding host, whose opening counts as a restart of its own.
    let heir = in_time(site.host("b").standby().open()).await.unwrap();
    let statuses = async || crate::support::statuses(&heir.reader()).await;
    assert_eq!(statuses().await, ["of-a Running", "of-b Lost", "of-c Running"]);
    heir.record(crate::support::end("lead", "of-c")).await.unwrap();
    heir.host_restarted(Some("a".parse().unwrap())).await.unwrap();
    assert_eq!(statuses().await, ["of-a Lost", "of-b Lost", "of-c Ok"]);
}

pub(crate) fn schedule_hourly(owner: &mut Process) {
    let input = json!({"title": "Sweep", "description": "", "prompt": "Sweep up."});
    let create = json!({"kind": "create", "id": "sweep", "input": input});
    let schedule = json!({"kind": "set-schedule", "taskId": "sweep", "enabled": true, "cron": "0 * * * *", "timeZone": "UTC"});
    for (id, action) in [("create", create), ("schedule", schedule)] {
        owner.ok(json!({"op": "board", "requestId": id, "action": action}));
    }
}

fn runs(owner: &mut Process) -> usize {
    owner.ok(json!({"op": "task", "taskId": "sweep"}))["task"]["executions"]
        .as_array()
        .unwrap()
        .len()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_schedule_fires_once_across_a_takeover() {
    let site = Site::new();
    let (clock, hour) = (
        ["--standby", "--simulate", "2027-03-01T00:30:00Z"],
        json!({"op": "advance", "ms": 3_600_000}),
    );
    let end_turn = json!({"op": "turn-ended", "taskId": "sweep", "reason": "completed"});
    let mut first = site.drive("a", &clock);
    schedule_hourly(&mut first);
    first.pause();
    first.send(&hour);

    // It falls due for the old owner and for the new one.
    let mut second = site.drive("b", &clock);
    second.ok(hour.clone());
    second.ok(end_turn);
    first.resume();
    first.line();
    let refusal = first.ask(json!({"op": "task", "taskId": "sweep"}));
    assert_eq!(refusal["code"], "not-owner", "{refusal}");
    assert_eq!(runs(&mut second), 1);

    // A third, whose clock is behind, passes the same instant once more.
    drop(second);
    let mut third = site.drive("c", &clock);
    third.ok(hour.clone());
    assert_eq!(runs(&mut third), 1);
    third.ok(hour);
    assert_eq!(runs(&mut third), 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_board_whose_lease_is_in_doubt_takes_its_launch_no_further() {
    let site = Site::new();
    let host = ScriptedHost::new(Clock::default());
    host.set_stalled(Call::SetPermission, true);
    let storage: Storage = site.storage("a");
    let options = BoardOptions::default().host(host.clone());
    let board = flowledger::board::Board::open(storage.place("board"), options).await.unwrap();
    let id = TaskId::parse("notes").unwrap();
    let mut input = TaskInput::new("Notes", "Draft them.");
    input.model = Change::Set("large".into());
    for action in [Action::create(id.clone(), input), Action::Run { task_id: id }] {
        board.act(Request::new(Actor::Person, RequestId::unique(), action)).await.unwrap();
    }
    board.catch_up().await.unwrap();
    let model = || host.edit(|script| script.sessions.values().next().unwrap().model.clone());

    // Choosing the model follows without a commit, so only the lease can hold it back.
    site.server.freeze().unwrap();
    tokio::time::sleep(Duration::from_secs(2)).await;
    host.set_stalled(Call::SetPermission, false);
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert_eq!(model(), None);
    site.server.thaw().unwrap();
    until_ok(async || model().ok_or(())).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_host_that_finds_the_board_taken_stands_by_for_it() {
    let site = Site::new();
    let other =
        flowledger::board::Board::open(site.storage("a").place("board"), BoardOptions::default());
    let other = other.await.unwrap();
    let options = BoardOptions::default().host(ScriptedHost::new(Clock::default()));
    let flow = site.host("b").board(options).open().await.unwrap();
    assert_eq!(flow.board().await.unwrap_err().code(), "not-owner");
    other.shutdown().await.unwrap();
    let owner = "SELECT host FROM flowledger.streams WHERE name = 'board' AND owner IS NOT NULL";
    until_ok(async || if site.sql(owner) == "b" { Ok(()) } else { Err(()) }).await;
    flow.shutdown().await.unwrap();
    assert_eq!(site.sql(owner), "");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_standby_with_a_session_host_opens_only_once_it_has_the_board() {
    let site = Site::new();
    let other =
        flowledger::board::Board::open(site.storage("a").place("board"), BoardOptions::default());
    let other = other.await.unwrap();
    let options = BoardOptions::default().host(ScriptedHost::new(Clock::default()));
    let mut opening = Box::pin(site.host("b").board(options).standby().open());
    assert!(tokio::time::timeout(Duration::from_secs(1), &mut opening).await.is_err());
    other.shutdown().await.unwrap();
    crate::support::in_time(opening).await.unwrap().board().await.unwrap();
}
