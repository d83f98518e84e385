//! The requests that go to the task board.

use flowledger_ledger::input::parse_json;
use flowledger_task_board::{self as board, Board, BoardError, Filter, Page, TaskId};
use serde_json::{Map, Value};

use super::{Failure, Reply, Server};
use crate::Error;

impl From<BoardError> for Failure {
    fn from(error: BoardError) -> Self {
        Error::from(error).into()
    }
}

/// The board's envelope refuses unknown keys, so the line's own are taken out first.
pub(super) fn parse(line: &str) -> serde_json::Result<Box<board::Request>> {
    let mut fields: Map<String, Value> = parse_json(line)?;
    fields.retain(|key, _| key != "op" && key != "id");
    serde_json::from_value(fields.into())
}

impl Server {
    /// Makes each reply wait for the runs that its request lets settle, and lets `turn-ended` end
    /// the turns of `host`, which must be the board's.
    #[cfg(feature = "testkit")]
    pub async fn scripted(self, host: crate::testkit::ScriptedHost) -> Result<Self, Error> {
        Ok(Self { hosted_board: Some(self.flow.board().await?), host: Some(host), ..self })
    }

    /// The board, once it has seen what earlier requests did to the ledger.
    pub(super) async fn board(&self) -> Result<Board, Failure> {
        let board = self.flow.board().await?;
        board.catch_up().await?;
        Ok(board)
    }

    pub(super) async fn act(&self, request: board::Request) -> Result<Reply, Failure> {
        let board = self.board().await?;
        let reply = board.act(request).await?;
        board.catch_up().await?;
        Ok(Reply::Board(reply))
    }

    pub(super) async fn task(&self, id: &TaskId, page: Page) -> Result<Reply, Failure> {
        Ok(Reply::Task { task: Box::new(self.board().await?.task_page(id, page).await?) })
    }

    pub(super) async fn tasks(&self, filter: Filter) -> Result<Reply, Failure> {
        let board = self.board().await?;
        Ok(Reply::Tasks { listing: board.list(filter).await?, board: board.summary().await? })
    }

    #[cfg_attr(not(feature = "testkit"), expect(unused_variables))]
    pub(super) async fn end_turn(&self, id: &TaskId, reason: String) -> Result<Reply, Failure> {
        #[cfg(feature = "testkit")]
        if let Some(host) = &self.host {
            let awaited =
                host.end_turn(&self.board().await?, id, board::TurnEnd::because(reason)).await?;
            return Ok(Reply::TurnEnded { awaited });
        }
        Err(Failure::bad_request("`turn-ended` needs a simulated host"))
    }

    /// Settles the runs that were only waiting for a dispatch to end. If that cannot be written,
    /// the board tries again by itself.
    pub(super) async fn release_runs(&self) {
        if let Some(board) = self.hosted_board.as_ref().filter(|board| board.awaits_dispatches()) {
            board.catch_up().await.ok();
        }
    }
}
