//! The task board: cards that launch agent sessions, by hand or on a schedule.
//!
//! [`Flow::board`] opens it on first use. Give the builder a [`SessionHost`] to make cards run;
//! the board then opens with the ledger, so that schedules fire and open runs are picked up.
//!
//! ```
//! use flowledger::{Clock, Flow, Storage, board::*, testkit::ScriptedHost};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), flowledger::Error> {
//! let host = ScriptedHost::new(Clock::default());
//! let options = BoardOptions::default().host(host);
//! let flow = Flow::builder(Storage::memory()).board(options).open().await?;
//! let board = flow.board().await?;
//!
//! let id = TaskId::parse("notes")?;
//! let create = Action::create(id.clone(), TaskInput::new("Release notes", "Draft them."));
//! for action in [create, Action::Run { task_id: id.clone() }] {
//!     board.act(Request::new(Actor::Person, RequestId::unique(), action)).await?;
//! }
//! board.catch_up().await?;
//!
//! // The host reports every turn that ends.
//! board.turn_ended(&"notes#1".parse()?, TurnEnd::completed()).await?;
//! board.catch_up().await?;
//! assert_eq!(board.task(&id).await?.task.status, Status::Done);
//! flow.shutdown().await
//! # }
//! ```

mod join_tool;
mod ledger;

use std::sync::Arc;

use flowledger_ledger::fleet::stand_by;
pub use flowledger_task_board::{
    Action, Actor, BOARD_FILE_BYTES_MAX, Backoff, Board, BoardError, BoardExtension, BoardFile,
    BoardOptions, BoardReader, Change, Execution, ExecutionId, ExecutionRef, ExtensionCall, Filter,
    Freeze, Goal, Handover, HostError, HostFuture, ImportError, ImportReport, Inspection,
    LaunchStep, Listing, MissedFires, NewSession, NewTeammate, Page, Permission, Preset, Refusal,
    Reply, Request, RequestId, RunGroupId, RunLedger, Schedule, ScheduleError, ScheduleInput,
    SessionHost, Settings, Skip, SkipReason, Status, Summary, Tag, Targets, Task, TaskId,
    TaskInput, TaskView, TeamRole, Timetable, Tool, ToolCall, ToolError, TurnEnd, Verdict, View,
    Workspace, ZoneName, local_text,
};
use tokio::sync::Mutex;

pub use self::join_tool::{JOIN_TOOL, JoinInput};
use self::ledger::Ledger;
use crate::{Builder, Dispatch, Error, Flow, Reader};

/// Where the board's journal is, under the ledger's directory.
pub const BOARD_DIR: &str = crate::read::BOARD_DIR;

/// A ledger's board, which costs nothing until it is asked for.
#[derive(Default)]
pub(crate) struct Slot(Mutex<Stage>);

enum Stage {
    Unopened(Option<Box<BoardOptions>>),
    Open(Board),
    Closed,
}

impl Default for Stage {
    fn default() -> Self {
        Self::Unopened(None)
    }
}

impl Slot {
    /// What the builder has been given.
    #[cfg(feature = "testkit")]
    pub(crate) fn options(&mut self) -> Option<&mut BoardOptions> {
        let Stage::Unopened(options) = self.0.get_mut() else { return None };
        options.as_deref_mut()
    }

    async fn has_host(&self) -> bool {
        matches!(&*self.0.lock().await, Stage::Unopened(Some(options)) if options.host.is_some())
    }

    pub(crate) async fn close(&self) -> Result<(), Error> {
        match std::mem::replace(&mut *self.0.lock().await, Stage::Closed) {
            Stage::Open(board) => Ok(board.shutdown().await?),
            Stage::Unopened(_) | Stage::Closed => Ok(()),
        }
    }
}

impl Builder {
    /// The board's host, settings and acceptance gate. It uses this ledger and this ledger's clock.
    pub fn board(mut self, options: BoardOptions) -> Self {
        self.board = Slot(Mutex::new(Stage::Unopened(Some(Box::new(options)))));
        self
    }
}

impl Flow {
    /// The task board. Like any other handle, it keeps the ledger open.
    pub async fn board(&self) -> Result<Board, Error> {
        let mut stage = self.board_slot().ok_or(Error::Closed)?.0.lock().await;
        if let Stage::Unopened(options) = &*stage {
            let options = options.as_deref().cloned().unwrap_or_default();
            let mut options = options.clock(self.clock().clone());
            let own_files = self.storage().root().path();
            options.acceptance = options.acceptance.map(|it| it.ignoring(own_files));
            options.ledger = Some(Arc::new(Ledger(self.guest())));
            let place = self.storage().place(BOARD_DIR);
            *stage = Stage::Open(Board::open(place.clone(), options).await?);
            if let Some(lease) = place.journal.lease() {
                let losses = self.engine().losses.clone();
                let note = move |loss| losses.send_modify(|losses| losses.push(loss));
                tokio::spawn(async move { lease.lost().await.map(note) });
            }
        }
        match &*stage {
            Stage::Open(board) => Ok(board.clone().holding(self.clone())),
            Stage::Unopened(_) | Stage::Closed => Err(Error::Closed),
        }
    }

    /// Runs and schedules cannot wait until someone asks for the board. So it opens now or, if
    /// another host of the fleet has it, as soon as that host has gone.
    pub(crate) async fn take_board_if_hosted(&self) -> Result<(), Error> {
        if !self.board_slot().ok_or(Error::Closed)?.has_host().await {
            return Ok(());
        }
        let flow = self.downgrade();
        let attempt = move || {
            let flow = flow();
            async { flow.ok_or(Error::Closed)?.board().await.map(drop) }
        };
        if self.engine().settings.stands_by {
            return stand_by(Error::can_pass, attempt).await;
        }
        match attempt().await {
            Err(Error::NotOwner(_)) => {}
            opened => return opened,
        }
        tokio::spawn(async {
            match stand_by(Error::can_pass, attempt).await {
                Ok(()) | Err(Error::Closed) => {}
                Err(error) => tracing::error!("cannot take over the board: {error}"),
            }
        });
        Ok(())
    }
}

#[cfg(feature = "testkit")]
impl Flow {
    /// The board, if it is open and nobody is just opening or closing it.
    pub(crate) fn open_board(&self) -> Option<Board> {
        let stage = self.board_slot()?.0.try_lock().ok()?;
        if let Stage::Open(board) = &*stage { Some(board.clone()) } else { None }
    }
}

impl Reader {
    /// The board as it is on disk now. What depends on settings is shown by the defaults.
    pub async fn board(&self) -> Result<BoardReader, Error> {
        Ok(BoardReader::load(self.storage.place(BOARD_DIR), Settings::default()).await?)
    }

    /// What an execution's session dispatched while the execution was open.
    pub async fn dispatches_of(&self, execution: &Execution) -> Result<Vec<Dispatch>, Error> {
        let Some(session) = execution.session_id.clone() else { return Ok(Vec::new()) };
        let mut dispatches = self.dispatches(crate::Filter::all().session(session)).await?;
        dispatches.retain(|dispatch| execution.spans(dispatch.started_at));
        Ok(dispatches)
    }
}
