//! The board over a disk and a writer that fail.

use std::time::Duration;

use flowledger::{
    Reader,
    board::{Action, Actor, BoardError, Reply, Request, RequestId, TaskInput},
    testkit::{Call, Fault, Harness},
};

async fn create(harness: &Harness, id: &str) -> Result<Reply, BoardError> {
    let action = Action::create(id.parse().unwrap(), TaskInput::new(id, "Do it."));
    harness.board().await.act(Request::new(Actor::Person, RequestId::derived([id]), action)).await
}

#[tokio::test]
async fn a_writer_that_panics_fails_one_request() {
    let harness = Harness::with_board().await;
    harness.inject(Fault::WriterPanic);
    assert_eq!(create(&harness, "a").await.unwrap_err().code(), "storage");
    create(&harness, "a").await.unwrap();
}

#[tokio::test]
async fn a_failed_commit_that_turns_up_is_seen_without_another_write() {
    let mut turned_up = 0;
    for operation in 0..4 {
        let harness = Harness::with_board().await;
        create(&harness, "a").await.unwrap();
        harness.idle().await;
        harness.disk.fail_operations(operation..u64::MAX);
        let failed = create(&harness, "b").await.is_err();
        harness.heal();
        let mut stored = Reader::new(harness.flow.storage().clone()).board().await.unwrap();
        let stored = stored.read(|view| Ok(view.revision())).await.unwrap();
        assert_eq!(harness.board().await.summary().await.unwrap().revision, stored);
        turned_up += usize::from(failed && stored == 2);
    }
    assert!(turned_up > 0);
}

#[tokio::test]
async fn a_board_that_cannot_reload_waits_between_tries() {
    let harness = Harness::with_board().await;
    // Enough to count the tries by: the disk works again if they come in a tight loop.
    harness.disk.fail_operations(0..100);
    harness.inject(Fault::BoardPanic);
    harness.advance(Duration::from_secs(5)).await;
    assert!(create(&harness, "a").await.is_err());
    harness.heal();
    create(&harness, "a").await.unwrap();
}

#[tokio::test]
async fn a_launch_goes_on_after_a_failed_write() {
    let harness = Harness::with_board().await;
    create(&harness, "a").await.unwrap();
    harness.host.set_stalled(Call::CreateSession, true);
    let run = Action::Run { task_id: "a".parse().unwrap() };
    let board = harness.board().await;
    board.act(Request::new(Actor::Person, RequestId::unique(), run)).await.unwrap();
    harness.idle().await;
    harness.inject(Fault::FailedSync);
    harness.host.set_stalled(Call::CreateSession, false);
    harness.advance(Duration::from_secs(2)).await;
    harness.advance(Duration::from_secs(2)).await;
    let card = board.task(&"a".parse().unwrap()).await.unwrap().task;
    assert!(card.executions[0].is_open() && card.executions[0].launch.is_none());
    let session = card.executions[0].session_id.as_ref().unwrap();
    assert_eq!(harness.host.edit_session(session, |session| session.prompts.len()), 1);
}

#[tokio::test]
async fn a_launch_whose_end_cannot_be_written_keeps_its_session() {
    let harness = Harness::with_board().await;
    harness.host.set_stalled(Call::ArmGoal, true);
    let run = harness.run_card("a", TaskInput::new("a", "Do it.")).await.unwrap();
    harness.inject(Fault::FailedSync);
    harness.host.set_stalled(Call::ArmGoal, false);
    harness.advance(Duration::from_secs(2)).await;
    let card = harness.board().await.task(&"a".parse().unwrap()).await.unwrap().task;
    assert!(card.executions[0].is_open() && card.executions[0].launch.is_none());
    assert_eq!(card.executions[0].warnings, [""; 0]);
    assert!(harness.host.edit_session(run.id(), |session| session.running));
}
