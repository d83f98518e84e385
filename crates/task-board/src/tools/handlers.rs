//! The board's tools. They act as [`Actor::Agent`], so the machine holds them to an agent's rights.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use super::{
    Answer, Tool, ToolCall, ToolError,
    queries::{Source, row},
    schema,
};
use crate::{
    Action, Actor, Board, BoardError, Change, Page, Refusal, Reply, Request, RequestId,
    ScheduleInput, TaskId, TaskInput,
};

impl Board {
    /// The `task_board_…` tools. None can confirm a permission or change how a run is checked.
    pub fn tools(&self) -> Vec<Tool> {
        let acting = [
            Tool::on(
                self,
                "task_board_create",
                "Add a card to `todo`. It does not run until it is started or scheduled.",
                schema::create(),
                create,
            ),
            Tool::on(
                self,
                "task_board_update",
                "Change the given fields of a card. Its title, description and prompt are fixed once it has run.",
                schema::update(),
                update,
            ),
            Tool::on(
                self,
                "task_board_set_parent",
                "Make a card a subtask of another, or detach it.",
                schema::set_parent(),
                set_parent,
            ),
            Tool::on(
                self,
                "task_board_run",
                "Start a card and its subtasks, and return without waiting. On `confirmation-required`, ask the user to confirm the card.",
                schema::run(),
                run,
            ),
            Tool::on(
                self,
                "task_board_manage",
                "Move, archive, restore or delete a card. `settle` cancels its open runs and its subtasks'.",
                schema::manage(),
                manage,
            ),
            Tool::on(
                self,
                "task_board_schedule",
                "Set a card's schedule, and see its next fires.",
                schema::schedule(),
                schedule,
            ),
        ];
        Source::Live(self.clone()).tools().into_iter().chain(acting).collect()
    }
}

impl From<BoardError> for ToolError {
    fn from(error: BoardError) -> Self {
        let code = match &error {
            BoardError::Refused(Refusal::NotFound(_)) => "task-not-found",
            BoardError::Refused(Refusal::ConfirmationRequired { .. } | Refusal::TitleRequired) => {
                error.code()
            }
            _ => "refused",
        };
        Self { code, ..Self::refused(error.code(), error) }
    }
}

impl ToolCall {
    fn request_id(&self) -> RequestId {
        let message = self.message_id.as_ref().map_or("", |id| id.as_str());
        RequestId::derived([self.session.as_str(), message, self.call_id.as_str()])
    }

    async fn send(&self, board: &Board, action: Action) -> Result<Reply, BoardError> {
        board
            .act(
                Request::new(Actor::Agent, self.request_id(), action)
                    .initiator(self.session.as_str()),
            )
            .await
    }

    /// The card that the input names, and the rest of the input.
    pub(super) fn on_task<T: DeserializeOwned>(&self) -> Result<(TaskId, T), ToolError> {
        #[derive(Deserialize)]
        struct Input {
            #[serde(rename = "taskId")]
            id: TaskId,
            #[serde(flatten)]
            rest: Map<String, Value>,
        }
        let Input { id, rest } = self.parse()?;
        Ok((id, T::deserialize(Value::Object(rest)).map_err(ToolError::bad_input)?))
    }

    /// Acts on a card, and answers with the card as it then is.
    async fn change(&self, board: &Board, id: &TaskId, action: Action) -> Answer {
        let sent = self.send(board, action).await;
        match (sent, board.task_page(id, Page::last(1)).await) {
            (Ok(reply), card) => {
                let mut answer = json!(reply);
                answer["task"] = card.ok().as_ref().map(row).into();
                Ok(answer)
            }
            // Some actions have a name of their own for an unknown card.
            (Err(BoardError::Refused(_)), Err(unknown)) => Err(unknown.into()),
            (Err(error), _) => Err(error.into()),
        }
    }
}

async fn create(board: Board, call: ToolCall) -> Answer {
    let mut input: TaskInput = call.parse()?;
    if let Some(schedule) = &mut input.schedule {
        schedule.enabled.get_or_insert(true);
    }
    let id =
        TaskId::parse(&format!("task-{:.12}", call.request_id())).map_err(ToolError::bad_input)?;
    let reply = call.send(&board, Action::create(id.clone(), input)).await.map_err(|error| {
        let error = ToolError::from(error);
        if error.code == "refused" { ToolError { code: "create-failed", ..error } } else { error }
    })?;
    let mut answer = json!(reply);
    answer["task"] = row(&board.task_page(&id, Page::last(1)).await?);
    Ok(answer)
}

fn unless_empty<T: Default + PartialEq>(change: T) -> Result<T, ToolError> {
    if change == T::default() {
        Err(ToolError::named("nothing-to-change", "give at least one field to change"))
    } else {
        Ok(change)
    }
}

async fn update(board: Board, call: ToolCall) -> Answer {
    let (id, patch) = call.on_task::<TaskInput>()?;
    call.change(&board, &id, Action::update(id.clone(), unless_empty(patch)?)).await
}

async fn set_parent(board: Board, call: ToolCall) -> Answer {
    let (id, TaskInput { parent_id, .. }) = call.on_task()?;
    let parent_id = unless_empty(parent_id)?.applied_to(None);
    call.change(&board, &id, Action::SetParent { task_id: id.clone(), parent_id }).await
}

async fn run(board: Board, call: ToolCall) -> Answer {
    let (id, _): (_, Value) = call.on_task()?;
    call.change(&board, &id, Action::Run { task_id: id.clone() }).await
}

async fn manage(board: Board, call: ToolCall) -> Answer {
    #[derive(Deserialize)]
    struct Input {
        action: String,
    }
    let (id, Input { action }) = call.on_task()?;
    let task_id = id.clone();
    let column = action.strip_prefix("move-").and_then(|column| column.parse().ok());
    let action = match (action.as_str(), column) {
        (_, Some(status)) => Action::Move { task_id, status },
        ("archive", _) => Action::Archive { task_id },
        ("restore", _) => Action::Restore { task_id },
        ("delete", _) => Action::Delete { task_id },
        ("settle", _) => Action::Settle { task_id },
        _ => {
            return Err(ToolError::named(
                "unknown-action",
                "use move-<column>, archive, restore, delete or settle",
            ));
        }
    };
    call.change(&board, &id, action).await
}

async fn schedule(board: Board, call: ToolCall) -> Answer {
    let (id, mut input) = call.on_task::<ScheduleInput>()?;
    if input.time_zone == Change::Set(String::new()) {
        input.time_zone = Change::Clear;
    }
    call.change(&board, &id, Action::set_schedule(id.clone(), unless_empty(input)?)).await
}
