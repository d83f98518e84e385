//! Playing the person at the board, and the agents that it launches.

use super::Harness;
use crate::{
    Error, Session,
    acceptance::Decision,
    board::{Action, Actor, Board, BoardOptions, Request, RequestId, TaskId, TaskInput, TurnEnd},
};

impl Harness {
    /// A ledger whose board launches runs on [`Self::host`], and has [`Self::judge`] gate them.
    ///
    /// For other settings, call [`Builder::board`](crate::Builder::board) in [`Self::with`]. The
    /// scripted host and judge stand in wherever its options name none.
    pub async fn with_board() -> Self {
        Self::with(|flow| flow.board(BoardOptions::default())).await
    }

    /// The board. A crash replaces it.
    pub async fn board(&self) -> Board {
        self.flow.board().await.expect("the board opens")
    }

    /// Creates a card, runs it, and returns the session that the scripted host has launched.
    pub async fn run_card(&self, id: &str, card: TaskInput) -> Result<Session, Error> {
        let (board, task_id) = (self.flow.board().await?, TaskId::parse(id)?);
        let actions = [
            ("create", Action::create(task_id.clone(), card)),
            ("run", Action::Run { task_id: task_id.clone() }),
        ];
        for (name, action) in actions {
            board.act(Request::new(Actor::Person, RequestId::derived([id, name]), action)).await?;
        }
        board.catch_up().await?;
        let execution = board.task(&task_id).await?.task.executions.pop();
        let session = execution.as_ref().and_then(|execution| execution.session_id.as_ref());
        self.flow.session(session.unwrap_or_else(|| panic!("no session began: {execution:#?}")))
    }

    /// Has a run's session claim that its work is complete.
    pub async fn claim(&self, session: &Session) -> Decision {
        let decision = self.board().await.claim(session.id()).await;
        self.idle().await;
        decision
    }

    /// Ends a turn of a run's session, and waits for what follows from that.
    pub async fn end_turn(&self, session: &Session, turn: TurnEnd) -> Result<(), Error> {
        let board = self.flow.board().await?;
        self.host.finish_turn(session.id(), &turn);
        board.turn_ended(session.id(), turn).await?;
        Ok(board.catch_up().await?)
    }
}
