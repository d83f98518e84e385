//! The tools that only read, which work as well on a board that another process runs.

use std::sync::Arc;

use flowledger_ledger::error::StoreError;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{
    Answer, Tool, ToolCall,
    schema::{self, LIST_LIMIT_DEFAULT, LIST_LIMIT_MAX},
};
use crate::{Board, BoardError, BoardReader, Filter, Page, Refusal, TaskView, View};

const EXECUTIONS_SHOWN: usize = 10;

impl BoardReader {
    /// The names of [`Self::into_tools`].
    pub const TOOLS: [&str; 2] = ["task_board_list", "task_board_get"];

    /// Those of [`Board::tools`] that change nothing. They answer as of this reader's loading.
    pub fn into_tools(self) -> Vec<Tool> {
        Source::Stored(Arc::new(Mutex::new(self))).tools().into()
    }
}

#[derive(Clone)]
pub(super) enum Source {
    Live(Board),
    Stored(Arc<Mutex<BoardReader>>),
}

impl Source {
    pub(super) fn tools(&self) -> [Tool; 2] {
        let [lists, gets] = BoardReader::TOOLS;
        [
            Tool::on(
                self,
                lists,
                "List the board's cards, with a summary of the board.",
                schema::list(),
                list,
            ),
            Tool::on(
                self,
                gets,
                "Show one card with its subtasks and last executions.",
                schema::get(),
                get,
            ),
        ]
    }

    async fn read<T: Send + 'static>(
        &self,
        query: impl Fn(View<'_>) -> Result<T, StoreError> + Send + Sync + 'static,
    ) -> Result<T, BoardError> {
        match self {
            Self::Live(board) => board.read(query).await,
            Self::Stored(reader) => Ok(reader.lock().await.read(query).await?),
        }
    }
}

/// A card without its long texts.
pub(super) fn row(card: &TaskView) -> Value {
    let mut row = json!(card);
    if let Some(fields) = row.as_object_mut() {
        let long = [
            "prompt",
            "freeze",
            "handover",
            "executions",
            "earlierExecutions",
            "integrations",
            "extra",
        ];
        fields.retain(|key, _| !long.contains(&key.as_str()));
        let last_result = card.task.executions.last().and_then(|last| last.result);
        fields.extend(last_result.map(|result| ("lastResult".to_owned(), json!(result))));
    }
    row
}

async fn list(source: Source, call: ToolCall) -> Answer {
    let filter: Filter = call.parse()?;
    let limit = Some(filter.limit.unwrap_or(LIST_LIMIT_DEFAULT).clamp(1, LIST_LIMIT_MAX));
    let filter = Filter { limit, include_hidden: false, ..filter };
    let (listing, summary) =
        source.read(move |view| Ok((view.list(&filter, Page::last(1))?, view.summary()))).await?;
    let tasks: Vec<_> = listing.tasks.iter().map(row).collect();
    Ok(json!({ "total": listing.total, "count": tasks.len(), "tasks": tasks, "board": summary }))
}

async fn get(source: Source, call: ToolCall) -> Answer {
    let (id, _): (_, Value) = call.on_task()?;
    let unknown = BoardError::from(Refusal::NotFound(id.clone()));
    let below = Filter {
        parent_id: Some(id.clone()),
        include_archived: true,
        limit: Some(LIST_LIMIT_MAX),
        ..Filter::default()
    };
    let family = source.read(move |view| {
        let Some(card) = view.task(&id, Page::last(EXECUTIONS_SHOWN))? else { return Ok(None) };
        let parent = card.task.parent_id.as_ref().map(|parent| view.task(parent, Page::last(1)));
        Ok(Some((card, parent.transpose()?.flatten(), view.list(&below, Page::last(1))?.tasks)))
    });
    let (card, parent, subtasks) = family.await?.ok_or(unknown)?;
    let subtasks: Vec<_> = subtasks.iter().map(row).collect();
    Ok(json!({ "task": card, "parent": parent.as_ref().map(row), "subtasks": subtasks }))
}
