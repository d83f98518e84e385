//! A card's fields and its schedule, as options.

use anyhow::{Context, Result};
use clap::Args;
use flowledger::board::{Change, MissedFires, ScheduleInput, Tag, TaskInput};
use flowledger::input::parse_json;

use crate::commands::reading::one_of;

pub(super) const COLUMNS: &[&str] = &["backlog", "todo", "running", "done", "failed"];

#[derive(Args)]
pub(super) struct Fields {
    /// A short name for the work
    #[arg(long)]
    title: Option<String>,
    /// Notes that are not sent with the prompt
    #[arg(long, allow_hyphen_values = true)]
    description: Option<String>,
    /// What the agent is asked [default: the title]
    #[arg(long, allow_hyphen_values = true)]
    prompt: Option<String>,
    /// The workspace to run in; empty clears it
    #[arg(long, value_name = "ID")]
    workspace: Option<String>,
    /// The agent preset; empty clears it
    #[arg(long, value_name = "PRESET")]
    mode: Option<String>,
    /// provider/model or a bare id; empty clears it
    #[arg(long)]
    model: Option<String>,
    /// What the session may touch
    #[arg(long, value_parser = ["read-only", "workspace-write", "danger-full-access", "inherit"])]
    permission: Option<String>,
    /// A tag, with text to put before the prompt. Repeat it for more; together they replace the
    /// card's tags, and an empty one clears them
    #[arg(long = "tag", value_name = "NAME[=PREFIX]")]
    tags: Option<Vec<String>>,
    /// Continue in the card's last session when it is idle
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    reuse_session: Option<bool>,
    /// Run the subtasks as teammates of the card's session
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    team_run: Option<bool>,
    /// Run as a goal, and not as one plain turn [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    goal_run: Option<bool>,
    /// Opt out of the acceptance gate
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    skip_verification: Option<bool>,
    /// The rubric, threshold and checks, such as {"checks":[{"command":["make","test"]}]}; {} clears them
    #[arg(long, value_name = "JSON")]
    acceptance: Option<String>,
    /// Any of the card's fields as a JSON object, such as freeze or handover
    #[arg(long, value_name = "JSON")]
    fields: Option<String>,
}

/// An option wins over the same field in `--fields`.
fn set<T>(field: &mut Change<T>, option: Option<T>) {
    if let Some(value) = option {
        *field = Change::Set(value);
    }
}

impl Fields {
    pub(super) fn into_input(self) -> Result<TaskInput> {
        let json = self.fields.as_deref().unwrap_or("{}");
        let mut input: TaskInput = parse_json(json).context("cannot read --fields")?;
        input.title = self.title.or(input.title);
        input.description = self.description.or(input.description);
        input.prompt = self.prompt.or(input.prompt);
        set(&mut input.workspace_id, self.workspace);
        set(&mut input.mode, self.mode);
        set(&mut input.model, self.model);
        set(&mut input.reuse_session, self.reuse_session);
        set(&mut input.team_run, self.team_run);
        set(&mut input.goal_run, self.goal_run);
        set(&mut input.skip_verification, self.skip_verification);
        let terms = self.acceptance.as_deref().map(parse_json).transpose();
        set(&mut input.acceptance, terms.context("cannot read --acceptance")?);
        set(&mut input.tags, self.tags.map(|tags| tags.iter().filter_map(|it| tag(it)).collect()));
        match self.permission.as_deref() {
            Some("inherit") => input.permission = Change::Clear,
            level => set(&mut input.permission, level.map(str::parse).transpose()?),
        }
        Ok(input)
    }
}

fn tag(text: &str) -> Option<Tag> {
    let (name, prefix) = text.split_once('=').map_or((text, None), |(name, it)| (name, Some(it)));
    (!text.is_empty()).then(|| Tag { name: name.into(), prompt_prefix: prefix.map(Into::into) })
}

#[derive(Args)]
pub(super) struct Timing {
    /// Five fields (minute hour day month weekday), or a macro such as @daily
    #[arg(long, value_name = "EXPRESSION")]
    cron: Option<String>,
    /// UTC or an IANA name [default: the schedule's, else this machine's]
    #[arg(long, visible_alias = "time-zone", value_name = "NAME")]
    zone: Option<String>,
    /// Whether fires that were missed get one catch-up run
    #[arg(long, value_parser = one_of::<MissedFires>(&["skip", "once"]))]
    missed: Option<MissedFires>,
}

impl Timing {
    /// Giving an expression switches the schedule on, unless `enabled` says otherwise.
    pub(super) fn into_input(self, enabled: Option<bool>) -> ScheduleInput {
        let enabled = enabled.or(self.cron.is_some().then_some(true));
        ScheduleInput { enabled, cron: self.cron, time_zone: self.zone.into(), missed: self.missed }
    }
}
