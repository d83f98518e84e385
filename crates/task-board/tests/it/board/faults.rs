use std::{
    assert_matches, fs,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use flowledger_ledger::{error::StoreError, ids::SessionId, storage::Storage, time::Timestamp};
use flowledger_task_board::{
    Actor, Board, BoardError, BoardOptions, BoardReader, HostFuture, Inspection, NewSession,
    Permission, SessionHost, Settings, Status, audit, testkit::Call,
};
use serde_json::json;

use super::world::*;

async fn open(dir: &Path) -> Result<Board, BoardError> {
    Board::open(Storage::directory(dir).place("board"), BoardOptions::default()).await
}

async fn cards_on_disk(dir: &Path) -> Result<usize, StoreError> {
    let mut reader =
        BoardReader::load(Storage::directory(dir).place("board"), Settings::default()).await?;
    reader.read(|view| Ok(view.summary().counts[&Status::Todo])).await
}

/// Writes 90 cards, and returns the journal's one file.
async fn filled(dir: &Path) -> PathBuf {
    let board = open(dir).await.unwrap();
    for n in 1..=90 {
        board
            .act(request(&format!("r{n}"), create(&format!("card-{n}"), json!({}))))
            .await
            .unwrap();
    }
    board.shutdown().await.unwrap();
    journal_file(dir)
}

fn journal_file(dir: &Path) -> PathBuf {
    let files = fs::read_dir(dir.join("board/journal")).unwrap().map(|entry| entry.unwrap().path());
    files.max_by_key(|path| path.metadata().unwrap().len()).unwrap()
}

#[tokio::test]
async fn half_a_record_at_the_end_is_reported_and_loses_no_card() {
    let dir = tempfile::tempdir().unwrap();
    let journal = filled(dir.path()).await;
    let text = fs::read_to_string(&journal).unwrap();
    let half = &text.lines().nth(50).unwrap()[..120];
    fs::write(&journal, format!("{text}{half}")).unwrap();

    let found = audit(&Storage::directory(dir.path()).place("board")).await.unwrap();
    assert_eq!((found.commits, found.torn.len(), found.damage.len()), (90, 1, 0));
    let board = open(dir.path()).await.unwrap();
    board.act(request("more", create("more", json!({})))).await.unwrap();
    assert_eq!(cards_on_disk(dir.path()).await.unwrap(), 91);
}

#[tokio::test]
async fn damage_in_the_middle_is_an_error_and_never_an_empty_board() {
    let dir = tempfile::tempdir().unwrap();
    let journal = filled(dir.path()).await;
    let damaged = fs::read_to_string(&journal).unwrap().replace("Do card-37.", "Do card-73.");
    fs::write(&journal, &damaged).unwrap();

    let Err(BoardError::Store(StoreError::Damaged(damage))) = open(dir.path()).await else {
        panic!("the damage went unseen")
    };
    assert_eq!(damage.file, journal);
    assert!(damaged[damage.offset as usize..].lines().next().unwrap().contains("card-37"));
    assert!(cards_on_disk(dir.path()).await.is_err());
    assert_eq!(fs::read_to_string(&journal).unwrap(), damaged);
}

#[tokio::test]
async fn a_board_that_was_salvaged_without_some_commits_can_still_be_worked() {
    let dir = tempfile::tempdir().unwrap();
    let place = || Storage::directory(dir.path()).place("board");
    let mut world = World::new().await;
    world.board = Board::open(place(), world.options.clone()).await.unwrap();
    world.chain(&["a", "b"]).await;
    world.send(request("doomed-1", set_parent("b", json!(null)))).await.unwrap();
    world.act(set_parent("a", "b")).await;
    world.run("a").await;
    world.send(request("doomed-2", on("settle", "a"))).await.unwrap();
    world.run("a").await;
    world.board.shutdown().await.unwrap();
    let journal = journal_file(dir.path());
    fs::write(&journal, fs::read_to_string(&journal).unwrap().replace("doomed", "ruined")).unwrap();
    flowledger_ledger::store::repair(&place()).await.unwrap();

    world.board = Board::open(place(), world.options.clone()).await.unwrap();
    world.end("a", "completed").await;
    assert_eq!(world.run("b").await, ["b", "a"]);
    world.act(on("settle", "b")).await;
    world.act(set_parent("b", json!(null))).await;
    assert!(world.dump().await.1.iter().all(|task| !task.is_busy()));
}

#[tokio::test]
async fn a_second_writer_is_refused_but_may_read() {
    let dir = tempfile::tempdir().unwrap();
    assert_eq!(cards_on_disk(dir.path()).await.unwrap(), 0);
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);

    let first = open(dir.path()).await.unwrap();
    first.act(request("r", create("oak", json!({})))).await.unwrap();
    assert_matches!(open(dir.path()).await, Err(BoardError::Store(StoreError::Busy(_))));
    assert_eq!(cards_on_disk(dir.path()).await.unwrap(), 1);

    first.shutdown().await.unwrap();
    assert_eq!(first.summary().await.unwrap_err().code(), "closed");
    open(dir.path()).await.unwrap();
}

#[tokio::test]
async fn dropping_the_last_handle_releases_the_journal_even_with_a_timer_set() {
    let world = World::new().await;
    world.card("oak", json!({ "schedule": { "enabled": true, "cron": "@daily" } })).await;
    let World { board, disk, options, .. } = world;
    drop(board);
    for _ in 0..100 {
        tokio::task::yield_now().await;
    }
    Board::open(place(&disk), options).await.unwrap();
}

#[tokio::test]
async fn a_failed_write_changes_nothing_and_the_request_can_be_sent_again() {
    let world = World::new().await;
    world.card("oak", json!({})).await;
    world.disk.set_full(true);
    let large = || request("r", update("oak", json!({ "description": "x".repeat(60_000) })));
    assert_eq!(world.send(large()).await.unwrap_err().code(), "storage");
    assert_eq!(world.task("oak").await.description, "");
    world.disk.set_full(false);
    assert_eq!(world.send(large()).await.unwrap().revision, 2);
}

#[tokio::test]
async fn what_a_full_disk_dropped_is_picked_up_afterwards() {
    let world = World::new().await;
    world.card("ending", json!({})).await;
    world.card("starting", json!({})).await;
    world.run("ending").await;
    world.host.set_stalled(Call::CreateSession, true);
    world.run("starting").await;

    world.disk.set_full(true);
    let turn = flowledger_task_board::TurnEnd::completed();
    assert!(world.host.end_turn(&world.board, &id("ending"), turn).await.is_err());
    world.host.set_stalled(Call::CreateSession, false);
    world.until(async || world.board.has_write_failure()).await;
    world.advance(600).await;
    assert!(world.session("starting#1").prompts.is_empty());
    // Each repair inspects the finished session once.
    let calls = world.session("ending#1").calls;
    let repair_count = calls.iter().filter(|call| **call == Call::Inspect).count();
    assert!((50..80).contains(&repair_count), "{repair_count}");

    world.disk.set_full(false);
    world.advance(10).await;
    assert_eq!(world.columns(["ending", "starting"]).await, [Status::Done, Status::Running]);
    assert_eq!(world.session("starting#1").prompts.len(), 1);
}

/// Panics in the actor when told to, and in every launch.
struct Brittle(Arc<AtomicBool>);

impl SessionHost for Brittle {
    fn default_permission(&self) -> Option<Permission> {
        assert!(!self.0.swap(false, Ordering::Relaxed), "told to panic");
        None
    }

    fn create_session(&self, _: NewSession) -> HostFuture<'_, SessionId> {
        panic!("cannot make sessions")
    }

    fn set_permission<'a>(&'a self, _: &'a SessionId, _: Permission) -> HostFuture<'a, ()> {
        unreachable!()
    }

    fn prompt<'a>(&'a self, _: &'a SessionId, _: &'a str) -> HostFuture<'a, ()> {
        unreachable!()
    }

    fn inspect<'a>(&'a self, _: &'a SessionId, _: Timestamp) -> HostFuture<'a, Inspection> {
        unreachable!()
    }

    fn cancel<'a>(&'a self, _: &'a SessionId) -> HostFuture<'a, ()> {
        unreachable!()
    }
}

#[tokio::test]
async fn a_panic_costs_one_request_or_one_launch() {
    let panics = Arc::new(AtomicBool::new(false));
    let host = Arc::new(Brittle(panics.clone()));
    let world = World::with("2027-03-01T00:00:00Z", |options| options.host = Some(host)).await;
    world.card("oak", json!({ "schedule": { "enabled": true, "cron": "@hourly" } })).await;
    panics.store(true, Ordering::Relaxed);
    assert_eq!(
        world.try_as(Actor::Person, create("elm", json!({}))).await.unwrap_err().code(),
        "interrupted"
    );
    world.card("elm", json!({})).await;
    world.advance(3600).await;
    assert_eq!(world.ending("oak").await, failed("cannot create a session: the host panicked"));
}

#[tokio::test]
async fn more_callers_than_the_mailbox_holds_all_get_their_answer() {
    let world = World::new().await;
    world.disk.set_stalled(true);
    let send = |n| world.board.act(request(&format!("r{n}"), create(&format!("c{n}"), json!({}))));
    let unstall = async {
        tokio::task::yield_now().await;
        world.disk.set_stalled(false);
    };
    let (replies, ()) = tokio::join!(futures_util::future::join_all((0..1500).map(send)), unstall);
    let mut revisions: Vec<_> = replies.into_iter().map(|reply| reply.unwrap().revision).collect();
    revisions.sort_unstable();
    assert_eq!(revisions, (1..=1500).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_card_past_the_limit_is_refused_until_one_is_deleted() {
    let mut world = World::new().await;
    world.configure(|settings| settings.max_cards = 1).await;
    world.card("oak", json!({})).await;
    let row = json!({
        "id": "elm", "title": "Elm", "description": "", "prompt": "", "status": "todo",
        "createdAt": 1, "updatedAt": 1, "executions": [],
    });
    let import = json!({"kind": "import", "sourceId": "file", "tasks": [row]});
    for action in [create("elm", json!({})), import] {
        assert_eq!(world.try_as(Actor::Person, action).await.unwrap_err().code(), "too-many-cards");
    }
    world.act(on("delete", "oak")).await;
    world.card("elm", json!({})).await;
}
