//! What the page asks for.

use std::{collections::BTreeMap, time::Duration};

use axum::{
    Json,
    extract::{Query, State},
    http::StatusCode,
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use flowledger::{
    Committed, Dispatch, DispatchId, Filter, Flow, Node, SessionId, Status, Totals,
    acceptance::Phase,
    board::{self, Actor, Board, BoardError, Page, Summary, Task, TaskId, TaskView, View},
};
use futures_util::{Stream, stream};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

/// The most dispatches that the page shows at once.
const DISPATCHES_MAX: usize = 100_000;
/// The most cards that a column shows.
const COLUMN_CARDS_MAX: usize = 200;
const EXECUTIONS_SHOWN: usize = 10;
/// An open page hears of changes at most this often.
const CHANGE_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(super) struct Ledger {
    pub(super) flow: Flow,
    pub(super) board: Board,
    pub(super) stopping: CancellationToken,
}

#[derive(Serialize)]
pub(super) struct Failure {
    code: &'static str,
    message: String,
}

impl From<flowledger::Error> for Failure {
    fn from(error: flowledger::Error) -> Self {
        Self { code: error.code(), message: error.to_string() }
    }
}

impl From<BoardError> for Failure {
    fn from(error: BoardError) -> Self {
        Self { code: error.code(), message: error.to_string() }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match self.code {
            "not-found" => StatusCode::NOT_FOUND,
            "storage" | "damaged" | "closed" | "interrupted" => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::CONFLICT,
        };
        (status, Json(self)).into_response()
    }
}

type Answer<T> = Result<Json<T>, Failure>;

/// Says when to ask again, and says so first thing, so a page that reconnects has missed nothing.
pub(super) async fn changes(
    State(ledger): State<Ledger>,
) -> Sse<impl Stream<Item = Result<Event, !>>> {
    let changes = stream::unfold((ledger, None), |(ledger, seen)| async move {
        loop {
            let now = Some((ledger.flow.counters(), *ledger.board.changes().borrow()));
            if now != seen {
                let event = Event::default().retry(Duration::from_secs(1)).data("changed");
                return Some((Ok(event), (ledger, now)));
            }
            ledger.stopping.run_until_cancelled(tokio::time::sleep(CHANGE_INTERVAL)).await?;
        }
    });
    Sse::new(changes).keep_alive(KeepAlive::default())
}

#[derive(Deserialize)]
pub(super) struct Window {
    limit: usize,
    status: Option<Status>,
    session: Option<SessionId>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Shown {
    nodes: Vec<Node>,
    totals: Totals,
    has_older: bool,
}

pub(super) async fn tree(
    State(ledger): State<Ledger>,
    Query(window): Query<Window>,
) -> Answer<Shown> {
    let (reader, limit) = (ledger.flow.reader(), window.limit.min(DISPATCHES_MAX));
    let mut filter = Filter::all();
    (filter.status, filter.session) = (window.status, window.session);
    let mut tree = reader.tree(filter.clone().latest(limit)).await?;
    let has_older = filter.session.is_none() && tree.totals().dispatches >= limit;
    if !has_older && filter == Filter::all() {
        // Only the whole tree has the children that belong to no call.
        tree = reader.tree(filter).await?;
    }
    let totals = tree.totals();
    tree.nodes.truncate(2 * DISPATCHES_MAX);
    Ok(Json(Shown { nodes: tree.nodes, totals, has_older }))
}

#[derive(Deserialize)]
pub(super) struct Named<Id> {
    id: Id,
}

#[derive(Serialize)]
pub(super) struct Explained {
    dispatch: Dispatch,
    evidence: Vec<Committed>,
}

pub(super) async fn dispatch(
    State(ledger): State<Ledger>,
    Query(named): Query<Named<DispatchId>>,
) -> Answer<Explained> {
    let found = ledger.flow.dispatches(Filter::all().id_prefix(named.id.to_string())).await?.pop();
    let dispatch = found.ok_or_else(|| Failure {
        code: "not-found",
        message: "there is no such dispatch".into(),
    })?;
    Ok(Json(Explained { evidence: ledger.flow.reader().evidence(&dispatch).await?, dispatch }))
}

#[derive(Deserialize)]
pub(super) struct Search {
    query: Option<String>,
}

#[derive(Serialize)]
pub(super) struct Columns {
    summary: Summary,
    columns: BTreeMap<board::Status, Column>,
}

#[derive(Serialize)]
struct Column {
    total: usize,
    tasks: Vec<Tile>,
}

/// What a column shows of a card.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Tile {
    id: TaskId,
    title: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_id: Option<TaskId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    marks: Vec<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tags: Vec<String>,
}

impl Tile {
    fn of(task: &Task, view: View) -> Self {
        let phase = task.open_execution().and_then(|open| Some(open.gate()?.phase()));
        let marks = [
            (view.is_permission_pending(task), "pending"),
            (phase == Some(Phase::Held), "held"),
            (phase == Some(Phase::Verifying), "verifying"),
            (task.is_unverified(), "unverified"),
            (task.schedule.as_ref().is_some_and(|schedule| schedule.enabled), "scheduled"),
        ];
        Self {
            id: task.id.clone(),
            title: task.title.clone(),
            parent_id: task.parent_id.clone(),
            marks: marks.into_iter().filter_map(|(holds, mark)| holds.then_some(mark)).collect(),
            tags: task.tags.iter().map(|tag| tag.name.clone()).collect(),
        }
    }
}

pub(super) async fn board(
    State(ledger): State<Ledger>,
    Query(search): Query<Search>,
) -> Answer<Columns> {
    let read = ledger.board.read(move |view| {
        let mut columns = BTreeMap::new();
        for status in board::Status::ALL {
            let (query, limit) = (search.query.clone(), Some(COLUMN_CARDS_MAX));
            let filter =
                board::Filter { status: Some(status), query, limit, ..board::Filter::default() };
            let (total, found) = view.find(&filter);
            let tasks = found.into_iter().map(|task| Tile::of(task, view)).collect();
            columns.insert(status, Column { total, tasks });
        }
        Ok(Columns { summary: view.summary(), columns })
    });
    Ok(Json(read.await?))
}

#[derive(Serialize)]
pub(super) struct Card {
    task: TaskView,
    /// A confirmation names it, so that it covers what the person saw and nothing later.
    revision: u64,
}

pub(super) async fn card(
    State(ledger): State<Ledger>,
    Query(named): Query<Named<TaskId>>,
) -> Answer<Card> {
    let read = ledger.board.read(move |view| {
        let task = view.task(&named.id, Page::last(EXECUTIONS_SHOWN))?;
        Ok(task.map(|task| Card { task, revision: view.revision() }))
    });
    read.await?
        .map(Json)
        .ok_or_else(|| Failure { code: "not-found", message: "there is no such card".into() })
}

pub(super) async fn act(
    State(ledger): State<Ledger>,
    Json(mut request): Json<board::Request>,
) -> Answer<board::Reply> {
    request.actor = Actor::Person;
    request.initiator.get_or_insert_with(|| "web page".into());
    Ok(Json(ledger.board.act(request).await?))
}
