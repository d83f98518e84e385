//! The board's actions. They are a person's, unless `serve` has the ledger and is shown no token.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use clap::{Args, Subcommand};
use flowledger::{
    board::{
        Action, Actor, BOARD_FILE_BYTES_MAX, Board, BoardError, BoardFile, BoardOptions, Reply,
        Request, RequestId, ScheduleInput, Status, TaskId, local_text,
    },
    escape,
};

use super::fields::{COLUMNS, Fields, Timing};
use crate::{
    Common,
    commands::reading::one_of,
    diagnostics,
    output::Output,
    render::count,
    served::{Client, Refusal},
    unserved::with_board,
};

#[derive(Subcommand)]
pub(super) enum Change {
    /// Add a card to todo
    Create {
        /// The card's id, which you choose
        id: TaskId,
        /// Make it a subtask of this card
        #[arg(long, value_name = "TASK")]
        parent: Option<TaskId>,
        #[command(flatten)]
        fields: Fields,
        #[command(flatten)]
        timing: Timing,
        #[command(flatten)]
        envelope: Envelope,
    },
    /// Change the given fields of a card
    Update {
        #[command(flatten)]
        fields: Fields,
        #[command(flatten)]
        card: Card,
    },
    /// Put an idle card in another column
    Move {
        #[command(flatten)]
        card: Card,
        /// Where it goes
        #[arg(value_parser = one_of::<Status>(COLUMNS))]
        column: Status,
    },
    /// Remove a card that has no subtasks
    Delete(Card),
    /// Archive a card and its subtasks, and switch their schedules off
    Archive(Card),
    /// Bring back an archived card, its subtasks and its ancestors
    Restore(Card),
    /// Put a card under a parent, or under none
    SetParent {
        #[command(flatten)]
        card: Card,
        /// Leave it out to detach the card
        parent: Option<TaskId>,
    },
    /// Set a card's schedule, and show its next fires
    #[command(visible_alias = "schedule")]
    SetSchedule {
        #[command(flatten)]
        timing: Timing,
        /// Switch it on, as --cron does too
        #[arg(long)]
        on: bool,
        /// Switch it off
        #[arg(long, conflicts_with = "on")]
        off: bool,
        #[command(flatten)]
        card: Card,
    },
    /// Start a card and its subtasks; this needs `flowledger serve --agent`
    #[command(visible_alias = "rerun")]
    Run(Card),
    /// Confirm the permission of a card as it now stands, subtasks included
    #[command(visible_alias = "confirm")]
    ConfirmPermission(Card),
    /// Cancel the open runs of a card and its subtasks
    Settle(Card),
    /// Forgive the anomalies of a card's run, and lift its hold
    ResetAcceptance(Card),
    /// Rename a tag on every card
    RenameTag {
        /// The tag's name
        from: String,
        /// Its new name
        to: String,
        #[command(flatten)]
        envelope: Envelope,
    },
    /// Remove a tag from every card
    DeleteTag {
        /// The tag's name
        name: String,
        #[command(flatten)]
        envelope: Envelope,
    },
    /// Carry out any action, given as JSON
    Act {
        /// Such as {"kind":"move","taskId":"oak","status":"done"}
        action: String,
        #[command(flatten)]
        envelope: Envelope,
    },
    /// Import a file of dsh-task-board (schema 2 to 5), whole or not at all
    Import {
        /// Usually task-board/ledger-v2.json. It is only read
        file: PathBuf,
    },
}

#[derive(Args)]
pub(super) struct Card {
    /// The card's id
    task: TaskId,
    #[command(flatten)]
    envelope: Envelope,
}

#[derive(Args, Default)]
pub(super) struct Envelope {
    /// Repeating a command with the same id repeats its reply, and not its effect
    #[arg(long, value_name = "ID")]
    request_id: Option<RequestId>,
    /// Refuse unless the board is at this revision
    #[arg(long, value_name = "N")]
    expect_revision: Option<u64>,
    /// A name for the record
    #[arg(long, value_name = "NAME")]
    initiator: Option<String>,
    /// How deep a new link may put a card [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=3))]
    max_subtask_depth: Option<u8>,
}

impl Card {
    fn with(self, action: impl FnOnce(TaskId) -> Action) -> (Action, Envelope) {
        (action(self.task), self.envelope)
    }
}

impl Change {
    pub(super) async fn run(self, common: &Common) -> Result<()> {
        let (action, envelope) = match self {
            Self::Import { file } => return import(common, &file).await,
            Self::Create { id, parent, fields, timing, envelope } => {
                let mut input = fields.into_input()?;
                input.parent_id = parent.map_or(input.parent_id, flowledger::board::Change::Set);
                let schedule =
                    Some(timing.into_input(None)).filter(|it| *it != ScheduleInput::default());
                input.schedule = schedule
                    .map(|it| ScheduleInput { enabled: Some(true), ..it })
                    .or(input.schedule);
                (Action::create(id, input), envelope)
            }
            Self::Update { fields, card } => {
                let patch = fields.into_input()?;
                card.with(|id| Action::update(id, patch))
            }
            Self::Move { card, column } => {
                card.with(|task_id| Action::Move { task_id, status: column })
            }
            Self::Delete(card) => card.with(|task_id| Action::Delete { task_id }),
            Self::Archive(card) => card.with(|task_id| Action::Archive { task_id }),
            Self::Restore(card) => card.with(|task_id| Action::Restore { task_id }),
            Self::SetParent { card, parent } => {
                card.with(|task_id| Action::SetParent { task_id, parent_id: parent })
            }
            Self::SetSchedule { timing, on, off, card } => card
                .with(|id| Action::set_schedule(id, timing.into_input((on || off).then_some(on)))),
            Self::Run(card) => card.with(|task_id| Action::Run { task_id }),
            Self::ConfirmPermission(card) => {
                card.with(|task_id| Action::ConfirmPermission { task_id })
            }
            Self::Settle(card) => card.with(|task_id| Action::Settle { task_id }),
            Self::ResetAcceptance(card) => card.with(|task_id| Action::ResetAcceptance { task_id }),
            Self::RenameTag { from, to, envelope } => (Action::RenameTag { from, to }, envelope),
            Self::DeleteTag { name, envelope } => (Action::DeleteTag { name }, envelope),
            Self::Act { action, envelope } => {
                (flowledger::input::parse_json(&action).context("this is no action")?, envelope)
            }
        };
        let request_id = envelope.request_id.clone().unwrap_or_else(RequestId::unique);
        let mut request = Request::new(Actor::Person, request_id, action);
        (request.initiator, request.expected_revision) =
            (envelope.initiator.clone(), envelope.expect_revision);
        if let Some(serve) = Client::connect(&common.local_dir()?).await {
            return print(common, &serve.act(request).await.map_err(explained)?);
        }
        on_board(common, &envelope, async |board| board.act(request).await).await
    }
}

async fn import(common: &Common, path: &Path) -> Result<()> {
    let mut bytes = Vec::new();
    let mut read = || -> Result<BoardFile> {
        File::open(path)?.take(BOARD_FILE_BYTES_MAX as u64 + 1).read_to_end(&mut bytes)?;
        Ok(BoardFile::parse(&bytes)?)
    };
    let file = read().with_context(|| format!("nothing was imported from {}", path.display()))?;
    if let Some(serve) = Client::connect(&common.local_dir()?).await {
        return print(common, &serve.import_board(&bytes).await.map_err(explained)?);
    }
    on_board(common, &Envelope::default(), async |board| board.import(file).await).await
}

async fn on_board(
    common: &Common,
    envelope: &Envelope,
    act: impl AsyncFnOnce(&Board) -> Result<Reply, BoardError>,
) -> Result<()> {
    let mut options = BoardOptions::default();
    if let Some(depth) = envelope.max_subtask_depth {
        options.settings.max_subtask_depth = depth.into();
    }
    let replied = with_board(common.storage()?, options, async |board| act(&board).await).await?;
    print(common, &replied.map_err(|error| explained(error.into()))?)
}

/// The same words whether `serve` has refused or this process has.
fn explained(error: anyhow::Error) -> anyhow::Error {
    let code = match (error.downcast_ref::<BoardError>(), error.downcast_ref::<Refusal>()) {
        (Some(error), _) => error.code(),
        (_, Some(refusal)) => &refusal.code,
        _ => return error,
    };
    let advice = match code {
        "no-host" => "; start `flowledger serve --agent`, or the host that embeds this board",
        "confirmation-required" => " with `flowledger board confirm`",
        _ => "",
    };
    anyhow!("{code}: {error}{advice}")
}

fn print(common: &Common, reply: &Reply) -> Result<()> {
    let mut out = Output::stdout();
    reply.import.iter().flat_map(|report| &report.notes).for_each(diagnostics::warning);
    if common.json {
        out.json(reply)?;
        return out.flush();
    }
    match &reply.import {
        Some(report) if report.repeated => out.line("this was imported before; nothing changed")?,
        Some(report) => out.line(format_args!(
            "imported {}, merged {}",
            count(report.added, "new card", "new cards"),
            report.merged
        ))?,
        None => out.line(format_args!("ok: revision {}", reply.revision))?,
    }
    if let Some(zone) = &reply.time_zone {
        let state = if reply.next_fires.is_empty() { "the schedule is off" } else { "next fires" };
        out.line(escape(&format!("{state} ({zone})")))?;
        for fire in reply.next_fires.iter().filter_map(|fire| local_text(*fire, zone)) {
            out.line(format_args!("  {fire}"))?;
        }
    }
    out.flush()
}
