//! The board and the ledger together.

use std::{assert_matches, time::Duration};

use flowledger::{
    Error, Flow, ManualClock, Storage, Timestamp,
    board::{
        Board, BoardOptions, Execution, Request, RequestId, Status, ToolCall, TurnEnd, Verdict,
    },
    testkit::ScriptedHost,
};
use serde_json::{Value, json};

use crate::{selection::Harness, world::step};

struct World {
    flow: Flow,
    board: Board,
    host: ScriptedHost,
    clock: ManualClock,
}

impl World {
    async fn new() -> Self {
        Self::open(Storage::memory(), false).await
    }

    async fn open(storage: Storage, resumes: bool) -> Self {
        let clock = ManualClock::at(Timestamp::from_millis(1_800_000_000_000));
        let host = ScriptedHost::new(clock.clone());
        let options = BoardOptions::default().host(host.clone());
        let builder = Flow::builder(storage).clock(clock.clone()).board(options);
        let flow = if resumes { builder.resume() } else { builder }.open().await.unwrap();
        Self { board: flow.board().await.unwrap(), flow, host, clock }
    }

    async fn act(&self, action: Value, initiator: &str) {
        let request =
            json!({ "requestId": RequestId::unique(), "action": action, "initiator": initiator });
        self.board.act(serde_json::from_value::<Request>(request).unwrap()).await.unwrap();
        self.board.catch_up().await.unwrap();
    }

    async fn card(&self, id: &str, mut input: Value) {
        input["title"] = id.into();
        self.act(json!({ "kind": "create", "id": id, "input": input }), "chat").await;
    }

    async fn run(&self, id: &str) {
        self.act(json!({ "kind": "run", "taskId": id }), "chat").await;
    }

    async fn end(&self, id: &str, reason: &str) {
        self.host
            .end_turn(&self.board, &id.parse().unwrap(), TurnEnd::because(reason))
            .await
            .unwrap();
    }

    async fn play(&self, script: &str) {
        for text in script.split("; ") {
            self.flow.record(step(text)).await.unwrap();
        }
    }

    async fn card_now(&self, id: &str) -> (Status, Execution) {
        self.board.catch_up().await.unwrap();
        let mut task = self.board.task(&id.parse().unwrap()).await.unwrap().task;
        (task.status, task.executions.pop().unwrap())
    }
}

/// A run whose turn has completed while its child `c1` goes on.
async fn awaiting_a_child() -> World {
    let world = World::new().await;
    world.card("oak", json!({ "reuseSession": true })).await;
    world.run("oak").await;
    world.play("oak#1: pre k1; oak#1: post k1 continuable c1").await;
    world.end("oak", "completed").await;
    assert_eq!(world.card_now("oak").await.0, Status::Running);
    world
}

#[tokio::test]
async fn a_completed_turn_counts_when_the_last_descendant_has_ended() {
    let world = awaiting_a_child().await;
    world.play("c1: pre k2; oak#1: done c1 completed").await;
    assert_eq!(world.card_now("oak").await.0, Status::Running);

    let mut changes = world.board.changes();
    world.play("c1: post k2 foreground").await;
    // The ledger wakes the board; nobody has to ask.
    tokio::time::timeout(Duration::from_secs(20), changes.changed()).await.unwrap().unwrap();
    assert_eq!(world.card_now("oak").await.0, Status::Done);
}

#[tokio::test]
async fn a_status_word_that_nobody_knows_keeps_the_run_open() {
    let world = awaiting_a_child().await;
    world.play("oak#1: done c1 hibernating").await;
    assert_eq!(world.card_now("oak").await.0, Status::Running);
}

#[tokio::test]
async fn a_run_has_its_own_dispatches_and_names_its_own_lost_children() {
    let world = awaiting_a_child().await;
    world.clock.advance(Duration::from_secs(3601)).await;
    let (status, first) = world.card_now("oak").await;
    assert_eq!((status, first.lost_children.clone()), (Status::Done, vec!["c1".to_owned()]));

    world.clock.advance(Duration::from_secs(1)).await;
    world.run("oak").await;
    world.play("oak#1: pre k2; oak#1: post k2 foreground").await;
    world.end("oak", "completed").await;
    let (_, second) = world.card_now("oak").await;
    assert!(second.lost_children.is_empty());
    for (execution, call) in [(first, "k1"), (second, "k2")] {
        let own = world.flow.reader().dispatches_of(&execution).await.unwrap();
        assert_eq!(own.iter().map(|it| it.call_id.as_str()).collect::<Vec<_>>(), [call]);
    }
}

#[tokio::test]
async fn a_waiting_run_outlives_a_restart_as_long_as_its_children_do() {
    for (resumes, column) in [(true, Status::Running), (false, Status::Done)] {
        let before = awaiting_a_child().await;
        before.flow.shutdown().await.unwrap();
        let after = World::open(before.flow.storage().clone(), resumes).await;
        assert_eq!(after.card_now("oak").await.0, column);
    }
}

#[tokio::test]
async fn a_lead_whose_teammates_are_dispatches_waits_for_their_own_outcomes() {
    let world = World::new().await;
    world.card("lead", json!({ "teamRun": true })).await;
    let members = [("m1", "completed"), ("m2", "rate-limit"), ("m3", "max-turns")];
    for (id, _) in members {
        world.card(id, json!({ "parentId": "lead" })).await;
    }
    world.run("lead").await;
    for (id, _) in members {
        world.play(&format!("lead#1: pre {id}; lead#1: post {id} continuable {id}#1")).await;
    }
    world.end("lead", "completed").await;
    for (id, reason) in members {
        assert_eq!(world.card_now("lead").await.0, Status::Running);
        world.end(id, reason).await;
        world.play(&format!("lead#1: done {id}#1 completed")).await;
        let (_, own) = world.card_now(id).await;
        assert_eq!((own.error.as_deref().unwrap_or("completed"), own.inherited), (reason, false));
    }
    assert_eq!(world.card_now("lead").await.1.result, Some(Verdict::Failed));
}

#[tokio::test]
async fn a_launch_binds_its_session_to_a_workflow() {
    let harness = Harness::listing(&["alpha", "beta"]);
    let world = World::open(harness.0.path().into(), false).await;
    for (id, workflow) in [("first", "alpha"), ("second", "beta")] {
        world.card(id, json!({})).await;
        world.run(id).await;
        world.play(&format!("{id}#1: pre k1")).await;
        let (_, execution) = world.card_now(id).await;
        let dispatches = world.flow.reader().dispatches_of(&execution).await.unwrap();
        assert_eq!([&execution.workflow.unwrap(), &dispatches[0].workflow], [&workflow; 2]);
        // From now on the initiator has a workflow to pass on.
        world.flow.session("chat").unwrap().pick("beta".parse().unwrap()).await.unwrap();
    }

    harness.list(&[]);
    world.card("third", json!({})).await;
    world.run("third").await;
    assert!(world.card_now("third").await.1.error.unwrap().starts_with("cannot bind the session"));
}

#[tokio::test]
async fn the_board_is_opened_only_when_it_is_asked_for_and_keeps_the_ledger_open() {
    let dir = tempfile::tempdir().unwrap();
    let flow = Flow::builder(dir.path()).open().await.unwrap();
    flow.record(step("pre k1")).await.unwrap();
    flow.shutdown().await.unwrap();
    assert_matches!(flow.board().await, Err(Error::Closed));
    assert!(!dir.path().join("board").exists());

    let World { flow, board, host, .. } = awaiting_a_child().await;
    flow.record(step("oak#1: done c1 completed")).await.unwrap();
    drop((flow, host));
    board.catch_up().await.unwrap();
    assert_eq!(board.summary().await.unwrap().counts[&Status::Done], 1);
}

#[tokio::test]
async fn dropping_every_handle_releases_a_ledger_whose_board_is_waiting() {
    let storage =
        Storage::on_disk(flowledger::disk::MemoryDisk::default(), "/no-such-folder/ledger");
    let world = World::open(storage.clone(), false).await;
    world.card("oak", json!({})).await;
    world.run("oak").await;
    world.play("oak#1: pre k1").await;
    world.end("oak", "completed").await;
    drop(world);
    for _ in 0..1000 {
        tokio::task::yield_now().await;
    }
    assert_eq!(World::open(storage, true).await.card_now("oak").await.0, Status::Running);
}

#[tokio::test]
async fn the_join_tool_reports_the_callers_children_and_collects_them() {
    let world = World::new().await;
    world.play("pre k1; pre k2; post k1 foreground c1; other: pre k3").await;
    let tool = world.flow.join_tool();
    let join = async |input| {
        tool.call(ToolCall::new("s1".parse().unwrap(), "j".parse().unwrap(), input)).await
    };
    let rows = |answer: &Value| {
        let rows = answer["dispatches"].as_array().unwrap().iter();
        rows.map(|row| json!([row["callId"], row["status"], row["collected"]])).collect::<Value>()
    };

    let first = join(json!({ "atLeast": 1 })).await;
    assert_eq!(
        (&first["done"], rows(&first)),
        (&json!(false), json!([["k1", "ok", false], ["k2", "running", false]]))
    );
    let (second, ()) = tokio::join!(join(Value::Null), world.play("post k2 error"));
    assert_eq!(
        (&second["done"], rows(&second)),
        (&json!(true), json!([["k1", "ok", true], ["k2", "error", false]]))
    );
    assert_eq!(join(json!({ "waitSeconds": "long" })).await["reason"], "bad-request");
}
