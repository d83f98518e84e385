//! One durable action on a large board.

use std::time::Instant;

use anyhow::{Result, ensure};
use flowledger::{
    Flow,
    board::{Action, Actor, Board, BoardFile, Request, RequestId, Status, TaskId},
};
use rusqlite::params;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::{Comparison, Unit, compare, scratch, sqlite};

const CARDS: usize = 10_000;
const ACTIONS: usize = 2_000;
const UNIT: Unit = Unit::Cost("us");

fn card(number: usize) -> Value {
    json!({
        "id": format!("card-{number}"), "title": format!("Card {number}"), "description": "",
        "prompt": "Summarise the overnight readings, and flag what is out of range.",
        "status": "todo", "createdAt": 1, "updatedAt": 1, "executions": [],
    })
}

fn scheduled_card(number: usize) -> Value {
    let mut card = card(number);
    let cron = format!("{} {} * * *", number % 60, number / 60 % 24);
    card["schedule"] = json!({ "enabled": true, "cron": cron, "timeZone": "Europe/Berlin" });
    card
}

/// Moves that stride over all the cards, each to a column that the card is not in.
fn moves(cards: usize) -> impl Iterator<Item = (String, Status)> {
    (0..).map(move |step: usize| {
        let column = [Status::Backlog, Status::Todo][step / cards % 2];
        (format!("card-{}", step * 7919 % cards), column)
    })
}

fn micros_each(started: Instant) -> f64 {
    started.elapsed().as_secs_f64() * 1e6 / ACTIONS as f64
}

/// Times `ACTIONS` moves at each call, one after another, on a board of so many cards.
fn board_of(
    runtime: &Runtime,
    cards: usize,
    card: fn(usize) -> Value,
) -> Result<impl FnMut() -> Result<f64>> {
    let dir = scratch()?;
    let file = json!({ "schemaVersion": 5, "tasks": (0..cards).map(card).collect::<Value>() });
    let board: Board = runtime.block_on(async {
        let board = Flow::builder(dir.path()).open().await?.board().await?;
        board.import(BoardFile::parse(file.to_string().as_bytes())?).await?;
        anyhow::Ok(board)
    })?;
    let mut moves = moves(cards);
    Ok(move || {
        let (_kept, board) = (&dir, board.clone());
        let batch: Vec<_> = moves.by_ref().take(ACTIONS).collect();
        // On a worker, as a host's own tasks are.
        runtime.block_on(runtime.spawn(async move {
            let started = Instant::now();
            for (id, status) in batch {
                let action = Action::Move { task_id: TaskId::parse(&id)?, status };
                board.act(Request::new(Actor::Host, RequestId::unique(), action)).await?;
            }
            Ok(micros_each(started))
        }))?
    })
}

/// Against one row update by primary key, which checks no rule and remembers no request.
pub(super) fn against_sqlite() -> Result<Comparison> {
    let (runtime, dir) = (Runtime::new()?, scratch()?);
    let db = sqlite::create(&dir.path().join("board.db"))?;
    db.execute_batch(
        "CREATE TABLE cards (id TEXT PRIMARY KEY, status TEXT, card TEXT) WITHOUT ROWID; BEGIN",
    )?;
    for number in 0..CARDS {
        db.execute(
            "INSERT INTO cards VALUES (?, 'todo', ?)",
            params![format!("card-{number}"), card(number).to_string()],
        )?;
    }
    db.execute_batch("COMMIT")?;
    let (mut update, mut moves) =
        (db.prepare("UPDATE cards SET status = ? WHERE id = ?")?, moves(CARDS));
    let baseline = || {
        let batch: Vec<_> = moves.by_ref().take(ACTIONS).collect();
        let started = Instant::now();
        for (id, status) in batch {
            ensure!(update.execute(params![status.to_string(), id])? == 1, "{id} is missing");
        }
        Ok(micros_each(started))
    };
    compare(UNIT, board_of(&runtime, CARDS, card)?, baseline)
}

/// Against the same action on a board of ten cards. Every card has a schedule.
pub(super) fn against_small() -> Result<Comparison> {
    let runtime = Runtime::new()?;
    compare(
        UNIT,
        board_of(&runtime, CARDS, scheduled_card)?,
        board_of(&runtime, 10, scheduled_card)?,
    )
}
