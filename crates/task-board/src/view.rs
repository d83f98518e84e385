//! Questions about the board. They change nothing.

use std::collections::BTreeMap;

use flowledger_ledger::{
    error::{Damage, StoreError},
    history::History,
    storage::Place,
    store::{self, Audit, Loaded, Origin},
};
use serde::{Deserialize, Serialize};

use crate::{
    Permission, Settings, Status, Task, TaskId, ZoneName, machine::State, task::is_default,
};

/// The board as of one commit.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub(crate) state: &'a State,
    pub(crate) history: &'a History,
    pub(crate) settings: &'a Settings,
    pub(crate) baseline: Permission,
}

/// A card, with what follows from its place on the board.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TaskView {
    /// The card, with the page of executions that was asked for.
    #[serde(flatten)]
    pub task: Task,
    /// How many executions it has had in all.
    pub execution_count: usize,
    /// How many ancestors it has.
    pub depth: usize,
    /// Its direct subtasks, archived ones included.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subtasks: Vec<TaskId>,
    /// The permission that it has from an ancestor, for want of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inherited_permission: Option<Permission>,
    /// Whether it cannot run until a person confirms its permission.
    #[serde(skip_serializing_if = "is_default")]
    pub permission_pending: bool,
    /// Whether its own session has ended, and it waits for subtasks.
    #[serde(skip_serializing_if = "is_default")]
    pub awaiting_subtasks: bool,
    /// Whether it is in `done` although its last execution did not succeed on a pass.
    #[serde(skip_serializing_if = "is_default")]
    pub unverified: bool,
}

/// Which of a card's executions to show.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Page {
    /// At most this many, the newest that there are.
    pub limit: usize,
    /// Only among the first so many. A page's `earlier_executions` leads to the one before it.
    pub before: Option<usize>,
}

impl Page {
    /// The newest `limit` executions.
    pub fn last(limit: usize) -> Self {
        Self { limit, before: None }
    }
}

impl Default for Page {
    fn default() -> Self {
        Self::last(1000)
    }
}

/// Which cards to list. Every condition that is given must hold.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Filter {
    /// In this column.
    pub status: Option<Status>,
    /// Directly under this card.
    pub parent_id: Option<TaskId>,
    /// Under no card.
    pub roots_only: bool,
    /// Archived cards too.
    pub include_archived: bool,
    /// Hidden cards too.
    pub include_hidden: bool,
    /// With this tag.
    pub tag: Option<String>,
    /// With this text, in any case, in the title, description, prompt or a tag's name, or as its id.
    pub query: Option<String>,
    /// At most this many.
    pub limit: Option<usize>,
}

/// The cards that a [`Filter`] chose, in the order of their creation.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Listing {
    /// How many match, whatever the limit.
    pub total: usize,
    /// The first of them.
    pub tasks: Vec<TaskView>,
}

/// The board at a glance.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Summary {
    /// Rises with every change.
    pub revision: u64,
    /// The zone of a new schedule that names none.
    pub time_zone: ZoneName,
    /// The highest permission that needs no confirmation.
    pub baseline: Permission,
    /// How deep a new link may put a card.
    pub max_subtask_depth: usize,
    /// How many cards each column shows.
    pub counts: BTreeMap<Status, usize>,
    /// How many cards are archived.
    pub archived: usize,
    /// The first schedule's error among the cards that are not archived.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduler_error: Option<String>,
}

impl<'a> View<'a> {
    /// Rises with every change.
    pub fn revision(&self) -> u64 {
        self.state.revision()
    }

    /// One card.
    pub fn task(&self, id: &TaskId, page: Page) -> Result<Option<TaskView>, StoreError> {
        self.state.task(id).map(|task| self.describe(task, page)).transpose()
    }

    /// The cards that `filter` chooses, each with `page` of its executions.
    pub fn list(&self, filter: &Filter, page: Page) -> Result<Listing, StoreError> {
        let (total, found) = self.find(filter);
        let tasks = found.into_iter().map(|task| self.describe(task, page));
        Ok(Listing { total, tasks: tasks.collect::<Result<_, _>>()? })
    }

    /// As [`Self::list`], but copies nothing: the total, and the cards with their newest executions.
    pub fn find(&self, filter: &Filter) -> (usize, Vec<&'a Task>) {
        self.state.find(filter)
    }

    /// Whether a card cannot run until a person confirms its permission.
    pub fn is_permission_pending(&self, task: &Task) -> bool {
        self.state.unconfirmed(task, self.baseline).is_some()
    }

    /// The board at a glance.
    pub fn summary(&self) -> Summary {
        let error = |task: &Task| {
            Some(format!("task `{}`: {}", task.id, task.schedule.as_ref()?.error.as_ref()?))
        };
        Summary {
            revision: self.revision(),
            time_zone: self.settings.time_zone.clone(),
            baseline: self.baseline,
            max_subtask_depth: self.settings.depth_limit(),
            counts: Status::ALL.map(|status| (status, self.state.count_in(status))).into(),
            archived: self.state.count_archived(),
            scheduler_error: self.state.first_schedule_error().and_then(error),
        }
    }

    fn describe(&self, task: &Task, page: Page) -> Result<TaskView, StoreError> {
        let execution_count = task.execution_count();
        let end = page.before.map_or(execution_count, |before| before.min(execution_count));
        let start = end.saturating_sub(page.limit);
        let executions = self.state.executions(self.history, task, start..end)?;
        Ok(TaskView {
            task: Task { executions, earlier_executions: start, ..task.clone() },
            execution_count,
            depth: self.state.lineage(task).count() - 1,
            subtasks: self.state.children(&task.id).map(|child| child.id.clone()).collect(),
            inherited_permission: self
                .state
                .permission(task)
                .filter(|_| task.own_permission().is_none()),
            permission_pending: self.is_permission_pending(task),
            unverified: task.is_unverified(),
            awaiting_subtasks: task.open_execution().is_some_and(|open| !open.is_working()),
        })
    }
}

/// The board as it stood when it was loaded. Loading takes no lock and creates nothing, so it
/// works while another process runs the board.
pub struct BoardReader {
    place: Place,
    loaded: Loaded<State>,
    settings: Settings,
}

impl BoardReader {
    /// Loads the board in `place`, or an empty one if there is none. Settings are not stored, so
    /// what depends on them is shown by `settings`.
    pub async fn load(place: Place, settings: Settings) -> Result<Self, StoreError> {
        Ok(Self { loaded: Loaded::read_only(&place, Origin::Snapshot).await?, place, settings })
    }

    /// Answers `query`.
    pub async fn read<T>(
        &mut self,
        query: impl Fn(View<'_>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let settings = &self.settings;
        let baseline = settings.session_default_permission.unwrap_or_default();
        let answer = self.loaded.query(&self.place, |store| {
            query(View { state: &store.state, history: &store.history, settings, baseline })
        });
        answer.await
    }

    /// What was passed over without changing any answer, such as a torn tail.
    pub fn warnings(&self) -> &[Damage] {
        &self.loaded.warnings
    }
}

/// Checks every stored byte of the board in `place`. Takes no lock.
pub async fn audit(place: &Place) -> Result<Audit, StoreError> {
    store::audit::<State>(place).await
}
