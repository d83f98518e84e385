//! A board on a disk in memory, with a scripted host and a manual clock.

use std::time::Duration;

use flowledger_ledger::{
    disk::MemoryDisk,
    ids::SessionId,
    storage::{Place, Storage},
    time::{ManualClock, Timestamp},
};
use flowledger_task_board::{
    Actor, Board, BoardError, BoardOptions, Execution, Reply, Request, RequestId, Settings, Status,
    Task, TaskId, TurnEnd, Verdict,
    testkit::{ScriptedHost, ScriptedSession},
};
use serde_json::{Value, json};

pub(crate) fn at(instant: &str) -> Timestamp {
    Timestamp::from_millis(instant.parse::<jiff::Timestamp>().unwrap().as_millisecond())
}

pub(crate) fn id(name: &str) -> TaskId {
    name.parse().unwrap()
}

pub(crate) fn session(name: &str) -> SessionId {
    name.parse().unwrap()
}

pub(crate) fn request(request_id: &str, action: Value) -> Request {
    serde_json::from_value(json!({ "requestId": request_id, "action": action })).unwrap()
}

pub(crate) fn create(name: &str, mut input: Value) -> Value {
    let fields = input.as_object_mut().unwrap();
    fields.entry("title").or_insert(name.into());
    fields.entry("prompt").or_insert(format!("Do {name}.").into());
    json!({ "kind": "create", "id": name, "input": input })
}

pub(crate) fn update(name: &str, patch: Value) -> Value {
    json!({ "kind": "update", "taskId": name, "patch": patch })
}

/// An action that only names its card.
pub(crate) fn on(kind: &str, name: &str) -> Value {
    json!({ "kind": kind, "taskId": name })
}

pub(crate) fn set_parent(name: &str, parent: impl Into<Value>) -> Value {
    json!({ "kind": "set-parent", "taskId": name, "parentId": parent.into() })
}

pub(crate) fn move_to(name: &str, status: &str) -> Value {
    json!({ "kind": "move", "taskId": name, "status": status })
}

pub(crate) struct World {
    pub board: Board,
    pub host: ScriptedHost,
    pub clock: ManualClock,
    pub disk: MemoryDisk,
    pub options: BoardOptions,
}

impl World {
    pub(crate) async fn new() -> Self {
        Self::at("2027-03-01T00:00:00Z").await
    }

    pub(crate) async fn at(instant: &str) -> Self {
        Self::with(instant, |_| {}).await
    }

    pub(crate) async fn with(instant: &str, adjust: impl FnOnce(&mut BoardOptions)) -> Self {
        let (clock, disk) = (ManualClock::at(at(instant)), MemoryDisk::default());
        let host = ScriptedHost::new(clock.clone());
        let mut options = BoardOptions::default().clock(clock.clone()).host(host.clone());
        options.settings = Settings::default().without_run_limits();
        options.settings.time_zone = "UTC".into();
        adjust(&mut options);
        let board = Board::open(place(&disk), options.clone()).await.unwrap();
        Self { board, host, clock, disk, options }
    }

    pub(crate) async fn configure(&mut self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.options.settings);
        self.board.configure(self.options.settings.clone()).await.unwrap();
        self.board.catch_up().await.unwrap();
    }

    /// Cuts the power. Only what was synced is there for [`Self::reopen`].
    pub(crate) async fn crash(&mut self) {
        let survivor = self.disk.after_power_cut();
        self.board.shutdown().await.unwrap();
        self.disk = survivor;
    }

    pub(crate) async fn reopen(&mut self) {
        self.board = Board::open(place(&self.disk), self.options.clone()).await.unwrap();
    }

    pub(crate) async fn restart(&mut self) {
        self.crash().await;
        self.reopen().await;
    }

    pub(crate) async fn send(&self, request: Request) -> Result<Reply, BoardError> {
        let reply = self.board.act(request).await;
        self.board.catch_up().await.unwrap();
        reply
    }

    pub(crate) async fn try_as(&self, actor: Actor, action: Value) -> Result<Reply, BoardError> {
        self.send(Request::new(actor, RequestId::unique(), serde_json::from_value(action).unwrap()))
            .await
    }

    pub(crate) async fn act(&self, action: Value) -> Reply {
        self.try_as(Actor::Person, action).await.unwrap()
    }

    /// The code of an action's refusal, which must have changed nothing.
    pub(crate) async fn refusal(&self, action: Value) -> &'static str {
        let before = self.dump().await;
        let code = self.try_as(Actor::Person, action).await.unwrap_err().code();
        assert_eq!(self.dump().await, before);
        code
    }

    /// The revision and every card in full.
    pub(crate) async fn dump(&self) -> (u64, Vec<Task>) {
        let all = flowledger_task_board::Filter {
            include_archived: true,
            include_hidden: true,
            ..Default::default()
        };
        let dump = self.board.read(move |view| {
            let cards = view.list(&all, Default::default())?.tasks;
            Ok((view.revision(), cards.into_iter().map(|card| card.task).collect()))
        });
        dump.await.unwrap()
    }

    pub(crate) async fn card(&self, name: &str, input: Value) {
        self.act(create(name, input)).await;
    }

    /// A parent with plain subtasks.
    pub(crate) async fn family(&self, parent: &str, input: Value, subtasks: &[&str]) {
        self.card(parent, input).await;
        for name in subtasks {
            self.card(name, json!({ "parentId": parent })).await;
        }
    }

    /// Cards that each go under the one before.
    pub(crate) async fn chain(&self, names: &[&str]) {
        self.card(names[0], json!({})).await;
        for pair in names.windows(2) {
            self.card(pair[1], json!({ "parentId": pair[0] })).await;
        }
    }

    /// Returns the cards that were started.
    pub(crate) async fn run(&self, name: &str) -> Vec<String> {
        let started = self.act(on("run", name)).await.started;
        started.iter().map(|of| of.task_id.to_string()).collect()
    }

    pub(crate) async fn end(&self, name: &str, reason: &str) -> bool {
        self.host.end_turn(&self.board, &id(name), TurnEnd::because(reason)).await.unwrap()
    }

    pub(crate) async fn advance(&self, seconds: u64) {
        self.clock.advance(Duration::from_secs(seconds)).await;
    }

    pub(crate) async fn task(&self, name: &str) -> Task {
        self.board.task(&id(name)).await.unwrap().task
    }

    pub(crate) async fn last(&self, name: &str) -> Execution {
        self.task(name).await.executions.pop().unwrap()
    }

    /// The result and error of a card's last execution.
    pub(crate) async fn ending(&self, name: &str) -> (Option<Verdict>, String) {
        let last = self.last(name).await;
        (last.result, last.error.unwrap_or_default())
    }

    pub(crate) async fn columns<const N: usize>(&self, names: [&str; N]) -> [Status; N] {
        let (_, tasks) = self.dump().await;
        names.map(|name| tasks.iter().find(|task| task.id == name).unwrap().status)
    }

    pub(crate) fn session(&self, name: &str) -> ScriptedSession {
        self.host.edit_session(&session(name), |it| it.clone())
    }

    /// Changes a session behind the board's back, and says so.
    pub(crate) async fn change_session(
        &self,
        name: &str,
        change: impl FnOnce(&mut ScriptedSession),
    ) {
        self.host.edit_session(&session(name), change);
        self.board.session_changed(&session(name)).await.unwrap();
        self.board.catch_up().await.unwrap();
    }

    /// Lets the board's tasks run until `holds`, for what follows a stalled call or a wake-up.
    pub(crate) async fn until(&self, holds: impl AsyncFn() -> bool) {
        for _ in 0..1000 {
            if holds().await {
                return self.board.catch_up().await.unwrap();
            }
            tokio::task::yield_now().await;
        }
        panic!("the condition never came to hold");
    }
}

pub(crate) fn place(disk: &MemoryDisk) -> Place {
    Storage::on_disk(disk.clone(), "/state").place("board")
}

pub(crate) fn failed(why: &str) -> (Option<Verdict>, String) {
    (Some(Verdict::Failed), why.into())
}

pub(crate) fn cancelled(why: &str) -> (Option<Verdict>, String) {
    (Some(Verdict::Cancelled), why.into())
}
