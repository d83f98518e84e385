//! The board's queries. They take no lock and create nothing.

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use flowledger::{
    Clock, StoreError,
    board::{
        Execution, Filter, Page, Refusal, Schedule, ScheduleError, Settings, Status, Summary,
        TaskId, TaskView, Timetable, View, local_text,
    },
};
use serde_json::json;

use super::{acceptance, fields::COLUMNS};
use crate::{
    Common,
    commands::{
        dispatches,
        reading::{Reading, one_of},
    },
    diagnostics,
    output::Output,
    render::{self, BOLD, Cell, DIM, PLAIN, Table, or_unknown},
};

#[derive(Subcommand)]
pub(super) enum Query {
    /// List cards, in the order of their creation
    List {
        /// Archived and hidden cards too
        #[arg(long, short)]
        all: bool,
        /// Only this column
        #[arg(long, value_parser = one_of::<Status>(COLUMNS))]
        status: Option<Status>,
        /// Only this card's direct subtasks
        #[arg(long, value_name = "TASK")]
        parent: Option<TaskId>,
        /// Only cards without a parent
        #[arg(long)]
        roots: bool,
        /// Only cards with this tag
        #[arg(long, value_name = "NAME")]
        tag: Option<String>,
        /// Only cards with this text in their title, description, prompt or tags
        #[arg(long, value_name = "TEXT")]
        query: Option<String>,
        /// Only the first N
        #[arg(long, short = 'n', value_name = "N")]
        limit: Option<usize>,
    },
    /// Show a card and its executions
    #[command(visible_alias = "get")]
    Show {
        /// The card's id
        task: TaskId,
        /// Only the newest N executions [default: 20, or 1000 with --json]
        #[arg(long, short = 'n', value_name = "N")]
        limit: Option<usize>,
        /// Only executions with a lower number than this
        #[arg(long, value_name = "NUMBER")]
        before: Option<usize>,
    },
    /// List what a card's execution dispatched
    Dispatches(Run),
    /// Show an execution's attempts at acceptance: scores, findings, usage and hashes
    Acceptance(Run),
    /// Show the revision, and how many cards each column has
    Summary,
    /// Show when a cron expression would fire
    Fires {
        /// Five fields (minute hour day month weekday), or a macro such as @daily
        cron: String,
        /// UTC or an IANA name [default: this machine's]
        #[arg(long, visible_alias = "time-zone", value_name = "NAME")]
        zone: Option<String>,
        /// Start after this instant, such as 2027-03-01T00:00:00Z [default: now]
        #[arg(long, value_name = "INSTANT")]
        after: Option<jiff::Timestamp>,
        /// How many to show
        #[arg(long, short = 'n', value_name = "N", default_value_t = 5)]
        limit: u16,
    },
}

#[derive(Args)]
pub(super) struct Run {
    /// The card's id
    task: TaskId,
    /// Which execution, counting from 1 [default: the last]
    #[arg(long, value_name = "NUMBER")]
    execution: Option<usize>,
}

impl Run {
    /// The execution, and its number.
    async fn find(&self, common: &Common) -> Result<(usize, Execution)> {
        let mut card = card(common, &self.task, Page { limit: 1, before: self.execution }).await?;
        let (number, count) =
            (self.execution.unwrap_or(card.execution_count), card.execution_count);
        let found = card.task.executions.pop().filter(|_| number <= count);
        let missing = || {
            format!("task `{}` has {}", self.task, render::count(count, "execution", "executions"))
        };
        Ok((number, found.with_context(missing)?))
    }
}

const EXECUTIONS_SHOWN: usize = 20;

impl Query {
    pub(super) async fn run(self, common: &Common) -> Result<()> {
        let mut out = Output::stdout();
        match self {
            Self::List { all, status, parent, roots, tag, query, limit } => {
                let filter = Filter {
                    status,
                    parent_id: parent,
                    roots_only: roots,
                    include_archived: all,
                    include_hidden: all,
                    tag,
                    query,
                    limit,
                };
                let page = if common.json { Page::default() } else { Page::last(1) };
                let cards = read(common, |view| view.list(&filter, page)).await?.tasks;
                if common.json {
                    cards.iter().try_for_each(|card| out.json(card))?;
                } else if cards.is_empty() {
                    diagnostics::note("no cards");
                } else {
                    listing(&cards).print(&mut out)?;
                }
            }
            Self::Show { task, limit, before } => {
                let usual = if common.json { Page::default().limit } else { EXECUTIONS_SHOWN };
                let page = Page {
                    limit: limit.unwrap_or(usual),
                    before: before.map(|number| number.saturating_sub(1)),
                };
                let card = card(common, &task, page).await?;
                if common.json { out.json(&card)? } else { show(&card, &mut out)? }
            }
            Self::Dispatches(run) => {
                let (_, execution) = run.find(common).await?;
                let found = Reading::open(common)?.dispatches_of(&execution).await?;
                return dispatches::print(common, &found);
            }
            Self::Acceptance(run) => {
                let (number, execution) = run.find(common).await?;
                return acceptance::print(&run.task, number, &execution, common.json);
            }
            Self::Summary => {
                let summary = read(common, |view| Ok(view.summary())).await?;
                if common.json {
                    out.json(&summary)?
                } else {
                    overview(&summary).print(&mut out)?
                }
            }
            Self::Fires { cron, zone, after, limit } => {
                let zone = zone.unwrap_or_else(|| Settings::default().time_zone);
                let after = after.map_or_else(
                    || Clock::default().now(),
                    |it| flowledger::Timestamp::from_millis(it.as_millisecond()),
                );
                let timetable = Timetable::new(&cron, &zone)?;
                let first = timetable.next_after(after).ok_or(ScheduleError::Never(cron))?;
                for at in timetable.starting_at(first).take(limit.into()) {
                    let local = or_unknown(local_text(at, &zone));
                    if common.json {
                        out.json(&json!({ "at": at, "local": local }))?
                    } else {
                        out.line(local)?
                    }
                }
            }
        }
        out.flush()
    }
}

pub(super) async fn read<T>(
    common: &Common,
    query: impl Fn(View<'_>) -> Result<T, StoreError>,
) -> Result<T> {
    let mut board = Reading::open(common)?.board().await?;
    let answer = board.read(query).await;
    board.warnings().iter().for_each(diagnostics::warning);
    Ok(answer?)
}

pub(super) async fn card(common: &Common, id: &TaskId, page: Page) -> Result<TaskView> {
    Ok(read(common, |view| view.task(id, page))
        .await?
        .ok_or_else(|| Refusal::NotFound(id.clone()))?)
}

fn column_style(status: Status) -> Style {
    match status {
        Status::Backlog => DIM,
        Status::Todo => PLAIN,
        Status::Running => AnsiColor::Cyan.on_default(),
        Status::Done => AnsiColor::Green.on_default(),
        Status::Failed => AnsiColor::Red.on_default(),
    }
}

/// What is unusual about a card.
fn marks(card: &TaskView) -> String {
    let task = &card.task;
    let marks = [
        (task.is_archived(), "archived"),
        (task.hidden, "hidden"),
        (task.team_run, "team"),
        (card.permission_pending, "unconfirmed"),
        (task.open_execution().is_some_and(Execution::is_held), "held"),
        (card.unverified, "unverified"),
        (card.awaiting_subtasks, "awaits subtasks"),
        (task.schedule.as_ref().is_some_and(|it| it.error.is_some()), "schedule error"),
    ];
    marks.iter().filter(|(holds, _)| *holds).map(|(_, mark)| *mark).collect::<Vec<_>>().join(", ")
}

fn listing(cards: &[TaskView]) -> Table {
    let mut table = Table::new(Some(5));
    table.row(
        ["id", "column", "parent", "runs", "next fire", "title", "notes"]
            .map(|it| Cell::new(DIM, it)),
    );
    for card in cards {
        let task = &card.task;
        table.row([
            Cell::new(BOLD, task.id.as_str()),
            Cell::new(column_style(task.status), task.status.to_string()),
            Cell::new(PLAIN, or_unknown(task.parent_id.as_ref())),
            Cell::new(PLAIN, card.execution_count.to_string()).right(),
            Cell::new(
                PLAIN,
                or_unknown(task.schedule.as_ref().and_then(|it| it.next_run_at).map(render::time)),
            ),
            Cell::new(PLAIN, &task.title),
            Cell::new(DIM, marks(card)),
        ]);
    }
    table
}

/// Names and values, with a row for each line of a value and none for an empty one.
pub(super) fn facts(facts: impl IntoIterator<Item = (impl AsRef<str>, Option<String>)>) -> Table {
    let mut table = Table::new(None);
    for (name, value) in facts {
        for (place, line) in value.unwrap_or_default().lines().enumerate() {
            table.row([
                Cell::new(DIM, if place == 0 { name.as_ref() } else { "" }),
                Cell::new(PLAIN, line),
            ]);
        }
    }
    table
}

fn overview(summary: &Summary) -> Table {
    let columns =
        summary.counts.iter().map(|(column, count)| (column.to_string(), Some(count.to_string())));
    let others = [
        ("archived", Some(summary.archived.to_string())),
        ("revision", Some(summary.revision.to_string())),
        ("error", summary.scheduler_error.clone()),
    ];
    facts(columns.chain(others.map(|(name, value)| (name.to_owned(), value))))
}

fn schedule_text(schedule: &Schedule) -> String {
    let Schedule { cron, time_zone, .. } = schedule;
    let local = |at| or_unknown(local_text(at, time_zone));
    let skipped = schedule.last_skip.as_ref().map(|skip| {
        format!(
            "{} skipped in all; last from {} ({})",
            schedule.skipped_fires,
            local(skip.due_at),
            skip.reason
        )
    });
    let next = schedule.next_run_at.map_or("off".into(), |at| format!("next {}", local(at)));
    [Some(format!("{cron} ({time_zone}), {next}")), skipped, schedule.error.clone()]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("\n")
}

fn show(card: &TaskView, out: &mut Output) -> Result<()> {
    let task = &card.task;
    let joined = |items: Vec<&str>| Some(items.join(", "));
    let handover = task.handover.as_deref().cloned().unwrap_or_default();
    let tags = task.tags.iter().map(|tag| match &tag.prompt_prefix {
        Some(prefix) => format!("{}: {prefix}\n", tag.name),
        None => format!("{}\n", tag.name),
    });
    facts([
        ("id", Some(task.id.to_string())),
        ("title", Some(task.title.clone())),
        ("column", Some(task.status.to_string())),
        ("notes", Some(marks(card))),
        ("parent", task.parent_id.as_ref().map(TaskId::to_string)),
        ("subtasks", joined(card.subtasks.iter().map(TaskId::as_str).collect())),
        ("workspace", handover.workspace_id.or(task.workspace_id.clone())),
        ("mode", handover.mode.or(task.mode.clone())),
        ("model", task.model.clone()),
        ("permission", task.own_permission().map(|it| it.to_string())),
        ("permission", card.inherited_permission.map(|it| format!("{it}, inherited"))),
        ("confirmed", task.permission_confirmed_at.map(render::time)),
        ("schedule", task.schedule.as_ref().map(schedule_text)),
        ("tags", Some(tags.collect())),
        ("references", Some(handover.references.join("\n"))),
        ("description", Some(task.description.clone())),
        ("prompt", Some(task.prompt.clone())),
    ])
    .print(out)?;
    if task.executions.is_empty() {
        return Ok(());
    }
    out.line("")?;
    let mut table = Table::new(Some(5));
    table.row(["#", "started", "result", "time", "session", "detail"].map(|it| Cell::new(DIM, it)));
    for (number, execution) in (task.earlier_executions + 1..).zip(&task.executions) {
        let took = execution.ended_at.and_then(|end| end.since(execution.started_at));
        table.row([
            Cell::new(DIM, number.to_string()).right(),
            Cell::new(PLAIN, render::time(execution.started_at)),
            Cell::new(PLAIN, execution.result.map_or("open".into(), |it| it.to_string())),
            Cell::new(PLAIN, or_unknown(took.map(|it| render::duration(it.as_millis() as u64))))
                .right(),
            Cell::new(PLAIN, or_unknown(execution.session_id.as_ref())),
            Cell::new(PLAIN, detail(execution)),
        ]);
    }
    table.print(out)
}

fn detail(execution: &Execution) -> String {
    let lost = &execution.lost_children;
    let parts = [
        execution.error.clone(),
        execution.inherited.then(|| "inherited from the Lead".into()),
        execution.launch.filter(|_| execution.is_working()).map(|step| format!("launch: {step}")),
        execution.is_held().then(|| "held for a person".into()),
        (execution.is_draining() && !execution.is_held()).then(|| "awaits dispatches".into()),
        (!lost.is_empty()).then(|| format!("lost: {}", lost.join(", "))),
    ];
    parts.into_iter().flatten().chain(execution.warnings.clone()).collect::<Vec<_>>().join("; ")
}
