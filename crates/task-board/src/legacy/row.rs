//! One card of another board. A wrong type is an error; a part that can be spared is dropped with
//! a note.

use flowledger_ledger::time::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{
    Execution, Freeze, Handover, Refusal, Schedule, Status, Task,
    acceptance::{Verification, redact},
    input::{add_tag, check_opaque, checked_pin},
    schedule::read_differently_before,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin<'a> {
    /// A person's own board. Its zone stands in where a schedule names none.
    File { schema: u64, zone: Option<&'a str> },
    /// Anyone's cards. Whatever grants or proves something is stripped.
    Action,
}

/// An object whose keys are taken one by one, so that each error names its key.
struct Fields(Map<String, Value>);

impl Fields {
    fn of(value: Value) -> Result<Self, String> {
        let Value::Object(mut fields) = value else { return Err("it is no object".into()) };
        fields.retain(|_, value| !value.is_null());
        Ok(Self(fields))
    }

    fn optional<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, String> {
        let value = self.0.remove(key).map(serde_json::from_value);
        value.transpose().map_err(|error| format!("`{key}`: {error}"))
    }

    fn required<T: DeserializeOwned>(&mut self, key: &str) -> Result<T, String> {
        self.optional(key)?.ok_or_else(|| format!("`{key}` is missing"))
    }

    fn or_default<T: DeserializeOwned + Default>(&mut self, key: &str) -> Result<T, String> {
        self.optional(key).map(Option::unwrap_or_default)
    }

    fn pin(&mut self, key: &str) -> Result<Option<String>, String> {
        checked_pin(key, self.optional(key)?).map_err(|refusal| refusal.to_string())
    }

    /// A part that the card can do without.
    fn spare<T: DeserializeOwned, U>(
        &mut self,
        key: &str,
        notes: &mut Vec<String>,
        check: impl FnOnce(T) -> Result<U, Refusal>,
    ) -> Option<U> {
        let checked = |part| check(part).map_err(|refusal| format!("`{key}`: {refusal}"));
        let part = self.optional(key).transpose()?.and_then(checked);
        part.map_err(|problem| notes.push(format!("dropped {problem}"))).ok()
    }
}

pub(super) fn read(row: Value, origin: Origin) -> Result<(Task, Vec<String>), String> {
    let mut notes = Vec::new();
    let mut row = Fields::of(row)?;
    let mut task = Task::blank(row.required("id")?, row.required("createdAt")?);
    task.updated_at = row.required("updatedAt")?;
    task.archived_at = row.optional("archivedAt")?;
    for (key, text) in [
        ("title", &mut task.title),
        ("description", &mut task.description),
        ("prompt", &mut task.prompt),
    ] {
        row.required::<String>(key)?.trim().clone_into(text);
    }
    if task.title.is_empty() {
        return Err("`title` is blank".into());
    }
    task.status = status(&row.required::<String>("status")?, origin, &mut notes)?;
    for (number, value) in (1..).zip(row.required::<Vec<Value>>("executions")?) {
        task.executions
            .push(execution(value).map_err(|problem| format!("execution {number}: {problem}"))?);
    }
    task.parent_id = row.optional("parentId")?;
    task.workspace_id = row.pin("workspaceId")?;
    task.mode = row.pin("mode")?;
    task.model = row.pin("model")?;
    task.permission_confirmed_at = row.optional("permissionConfirmedAt")?;
    task.reuse_session = row.or_default("reuseSession")?;
    task.team_run = row.or_default("teamRun")?;
    task.skip_verification = row.or_default("skipVerification")?;
    task.hidden = row.or_default("hidden")?;
    task.goal_run = row.optional("goalRun")?.unwrap_or(true);
    task.integrations = row.or_default("integrations")?;
    if let Some(value) = row.optional("schedule")? {
        task.schedule = Some(
            schedule(value, origin, &mut notes)
                .map_err(|problem| format!("`schedule`: {problem}"))?,
        );
    }

    task.permission = row.spare("permission", &mut notes, Ok);
    task.freeze = row.spare("freeze", &mut notes, Freeze::checked).map(Box::new);
    if row.0.contains_key("handover") {
        task.handover = row.spare("handover", &mut notes, Handover::checked).map(Box::new);
        if task.handover.is_none() {
            // It may have masked a higher pin, which nobody confirmed.
            task.void_confirmation();
        }
    }
    for tag in row.spare::<Vec<Value>, _>("tags", &mut notes, Ok).unwrap_or_default() {
        Fields(Map::from_iter([("tags".into(), tag)]))
            .spare("tags", &mut notes, |tag| add_tag(&mut task.tags, tag));
    }
    task.extra = row.0;
    check_opaque(task.integrations.values().chain([&task.extra]))
        .map_err(|refusal| refusal.to_string())?;
    if origin == Origin::Action {
        distrust(&mut task);
    }
    notes.extend(
        task.executions
            .iter()
            .flat_map(|it| it.warnings.iter().map(|why| format!("execution `{}`: {why}", it.id))),
    );
    Ok((task, notes))
}

fn distrust(task: &mut Task) {
    task.void_confirmation();
    (task.model, task.team_run, task.hidden) = (None, false, false);
    for execution in &mut task.executions {
        execution.verification = None;
        execution.warnings.clear();
        execution.run_group_id = None;
        execution.own_result = None;
        execution.own_error = None;
    }
}

fn status(word: &str, origin: Origin, notes: &mut Vec<String>) -> Result<Status, String> {
    word.parse().or_else(|error| match origin {
        Origin::File { schema: ..5, .. } => Err(format!("`status`: {error}")),
        _ => {
            notes.push("moved to `todo` from an unknown column".into());
            Ok(Status::Todo)
        }
    })
}

fn execution(value: Value) -> Result<Execution, String> {
    let mut row = Fields::of(value)?;
    let block: Option<Value> = row.optional("verification")?;
    check_opaque(block.iter().filter_map(Value::as_object))
        .map_err(|refusal| refusal.to_string())?;
    let mut warnings = Vec::new();
    let redact_owned = |error: String| redact(&error).into_owned();
    Ok(Execution {
        session_id: row.optional("sessionId")?,
        ended_at: row.optional("endedAt")?,
        result: row.optional("result")?,
        error: row.optional::<String>("error")?.map(redact_owned),
        initiated_by: row.optional("initiatedBy")?,
        frozen_at: row.optional("frozenAt")?,
        frozen_by: row.optional("frozenBy")?,
        run_group_id: row.optional("runGroupId")?,
        own_result: row.optional("ownResult")?,
        own_error: row.optional::<String>("ownError")?.map(redact_owned),
        verification: block.map(|block| Box::new(Verification::imported(&block, &mut warnings))),
        warnings,
        ..Execution::opened(row.required("id")?, row.required("startedAt")?)
    })
}

/// The zone is left empty where the board's own has to stand in.
fn schedule(value: Value, origin: Origin, notes: &mut Vec<String>) -> Result<Schedule, String> {
    let mut row = Fields::of(value)?;
    let mut schedule = Schedule {
        enabled: row.or_default("enabled")?,
        cron: row.required("cron")?,
        time_zone: row.or_default("timeZone")?,
        missed: row.or_default("missed")?,
        last_triggered_at: row.optional::<Timestamp>("lastTriggeredAt")?,
        ..Schedule::default()
    };
    if let Origin::File { schema, zone } = origin {
        if schedule.time_zone.is_empty() {
            zone.unwrap_or_default().clone_into(&mut schedule.time_zone);
        }
        if schema < 4 && read_differently_before(&schedule.cron) {
            notes.push(format!(
                "check its schedule: `{}` fires at other times than under schema {schema}",
                schedule.cron
            ));
        }
    }
    Ok(schedule)
}
