//! A gated board, with a scripted host, judge and ledger.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use flowledger_ledger::{
    NoAnswer, OpenWork,
    disk::MemoryDisk,
    ids::{SessionId, WorkflowId},
    storage::{Place, Storage},
    time::ManualClock,
};
use flowledger_task_board::{
    Action, Actor, Board, BoardError, BoardOptions, Execution, Reply, Request, RequestId,
    RunLedger, Status, TaskView, TurnEnd,
    acceptance::{
        Acceptance, Decision, DenialCode, Entry, Verification,
        scripted::{ScriptedJudge, ScriptedTranscripts},
    },
    testkit::{ScriptedHost, ScriptedSession},
};
use futures_util::{
    FutureExt,
    future::{self, BoxFuture},
};
use serde_json::{Value, json};

use super::START;

pub(super) struct World {
    pub board: Board,
    pub clock: ManualClock,
    pub host: ScriptedHost,
    pub judge: ScriptedJudge,
    pub transcripts: ScriptedTranscripts,
    pub children: Arc<Children>,
    pub options: BoardOptions,
    pub session: SessionId,
    pub disk: MemoryDisk,
}

#[derive(Default)]
pub(super) struct Children(pub AtomicUsize);

impl OpenWork for Children {
    fn running(&self, _: &SessionId) -> BoxFuture<'static, Result<usize, NoAnswer>> {
        future::ok(self.0.load(Ordering::SeqCst)).boxed()
    }

    fn settled(&self, _: &SessionId) -> BoxFuture<'static, Result<Vec<String>, NoAnswer>> {
        match self.0.load(Ordering::SeqCst) {
            0 => future::ok(Vec::new()).boxed(),
            _ => future::pending().boxed(),
        }
    }
}

impl RunLedger for Children {
    fn bind<'a>(
        &'a self,
        _: &'a SessionId,
        _: Option<&'a SessionId>,
    ) -> BoxFuture<'a, Result<WorkflowId, NoAnswer>> {
        future::ok(WorkflowId::default()).boxed()
    }
}

pub(super) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(20), future).await.expect("it ends in time")
}

fn place(disk: &MemoryDisk) -> Place {
    Storage::on_disk(disk.clone(), "/state").place("board")
}

impl World {
    pub(super) async fn new() -> Self {
        let (clock, disk) = (ManualClock::at(START), MemoryDisk::default());
        let (judge, transcripts) = (ScriptedJudge::default(), ScriptedTranscripts::default());
        let (host, children) = (ScriptedHost::new(clock.clone()), Arc::new(Children::default()));
        let acceptance = Acceptance::new(transcripts.clone()).judge(judge.clone());
        let mut options =
            BoardOptions::default().clock(clock.clone()).host(host.clone()).acceptance(acceptance);
        options.ledger = Some(children.clone());
        let board = Board::open(place(&disk), options.clone()).await.expect("it opens");
        let session = "oak#1".parse().expect("a valid id");
        Self { board, clock, host, judge, transcripts, children, options, session, disk }
    }

    /// The card `oak`, with these fields, is running.
    pub(super) async fn running(fields: Value) -> Self {
        let world = Self::new().await;
        world.create("oak", fields).await;
        world.ask("run").await.expect("it starts");
        world
    }

    pub(super) async fn restart(&mut self) {
        self.board.shutdown().await.expect("it closes");
        let reopened = Board::open(place(&self.disk), self.options.clone());
        self.board = reopened.await.expect("it opens");
    }

    pub(super) async fn act(&self, actor: Actor, action: Value) -> Result<Reply, BoardError> {
        let action: Action = serde_json::from_value(action).expect("a valid action");
        let reply = self
            .board
            .act(Request::new(actor, RequestId::unique(), action).initiator("operator"))
            .await;
        self.board.catch_up().await?;
        reply
    }

    /// A person's action on `oak`.
    pub(super) async fn ask(&self, kind: &str) -> Result<Reply, BoardError> {
        self.act(Actor::Person, json!({"kind": kind, "taskId": "oak"})).await
    }

    pub(super) async fn create(&self, id: &str, mut fields: Value) {
        fields["title"] = json!(id);
        fields["prompt"] = json!(format!("Do {id}."));
        self.act(Actor::Person, json!({"kind": "create", "id": id, "input": fields}))
            .await
            .expect("a card");
    }

    /// A launch in a real directory waits for git, which [`Board::catch_up`] does not.
    pub(super) async fn wait_until_launched(&self) {
        soon(async {
            while self.execution().await.launch.is_some() {
                tokio::task::yield_now().await;
            }
        })
        .await;
    }

    pub(super) fn edits(&self) {
        self.transcripts.append(&self.session, self.clock.now(), [Entry::call("edit", "oak.rs")]);
    }

    pub(super) async fn claim(&self) -> Decision {
        let decision = soon(self.board.claim(&self.session)).await;
        self.board.catch_up().await.expect("it runs");
        decision
    }

    /// A claim that the judge answers as `script` sets: its code, and whether the judge was asked.
    pub(super) async fn judged(&self, script: fn(&ScriptedJudge)) -> (Option<DenialCode>, bool) {
        script(&self.judge);
        let decision = self.claim().await;
        (decision.code(), decision.judged)
    }

    pub(super) async fn end_turn(&self, turn: TurnEnd) -> Status {
        let oak = "oak".parse().expect("a valid id");
        self.host.end_turn(&self.board, &oak, turn).await.expect("it runs");
        self.status().await
    }

    pub(super) async fn complete(&self) -> Status {
        self.end_turn(TurnEnd::completed()).await
    }

    pub(super) async fn card(&self, id: &str) -> TaskView {
        self.board.task(&id.parse().expect("a valid id")).await.expect("the card exists")
    }

    pub(super) async fn status(&self) -> Status {
        self.card("oak").await.task.status
    }

    pub(super) async fn settled(&self) -> Status {
        let mut changes = self.board.changes();
        while self.status().await == Status::Running {
            soon(changes.changed()).await.expect("the board runs");
        }
        self.status().await
    }

    pub(super) async fn execution(&self) -> Execution {
        self.card("oak").await.task.executions.pop().expect("it has run")
    }

    pub(super) async fn record(&self) -> Verification {
        *self.execution().await.verification.expect("a record")
    }

    pub(super) fn seen_by_host(&self) -> ScriptedSession {
        self.host.edit_session(&self.session, |session| session.clone())
    }
}
