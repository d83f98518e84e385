//! The JSON schemas of the board's tools.

use serde_json::{Value, json};

use crate::Status;

pub(super) const LIST_LIMIT_MAX: usize = 200;
pub(super) const LIST_LIMIT_DEFAULT: usize = 50;

fn text(description: &str) -> Value {
    json!({ "type": "string", "description": description })
}

fn flag(description: &str) -> Value {
    json!({ "type": "boolean", "description": description })
}

fn object(required: &[&str], parts: impl IntoIterator<Item = Value>) -> Value {
    let fields = parts.into_iter().filter_map(|part| part.as_object().cloned()).flatten();
    let properties: Value = fields.collect();
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}

/// The input of a tool that acts on one card.
fn on_task(required: &[&str], fields: Value) -> Value {
    object(&[&["taskId"], required].concat(), [json!({ "taskId": text("The card's id.") }), fields])
}

fn card_fields() -> Value {
    let tag = json!({ "name": text("At most 32 characters."), "promptPrefix": text("Text to put before the prompt.") });
    json!({
        "title": text("A short name for the work."),
        "description": text("Notes for people. No agent sees them."),
        "prompt": text("What the agent that runs the card is asked."),
        "workspaceId": text("The workspace to run in. Empty clears it."),
        "mode": text("The agent preset. Empty clears it."),
        "model": text("`provider/model` or a bare id. Empty clears it."),
        "permission": text(
            "`read-only`, `workspace-write` or `danger-full-access`. Empty clears it. \
             A person must confirm one above the board's baseline."
        ),
        "reuseSession": flag("Continue in the card's last session when it is idle."),
        "teamRun": flag("Run the subtasks as teammates of this card's session."),
        "tags": { "type": "array", "maxItems": 8, "items": object(&["name"], [tag]), "description": "Replaces all tags." },
    })
}

fn schedule_fields() -> Value {
    json!({
        "enabled": flag("Whether the schedule fires. Set it to true to start one on an existing card."),
        "cron": text("Five fields (minute hour day month weekday), or a macro such as @daily."),
        "timeZone": text("`UTC` or an IANA name. The board's zone by default."),
        "missed": { "type": "string", "enum": ["skip", "once"], "description": "Whether missed fires get one catch-up run." },
    })
}

pub(super) fn list() -> Value {
    let fields = json!({
        "status": { "type": "string", "enum": Status::ALL },
        "parentId": text("Only this card's direct subtasks."),
        "rootsOnly": flag("Only cards without a parent."),
        "includeArchived": flag("Archived cards too."),
        "tag": text("Only cards with this tag."),
        "query": text("Text to find in the title, description, prompt or tag names."),
        "limit": { "type": "integer", "minimum": 1, "maximum": LIST_LIMIT_MAX, "default": LIST_LIMIT_DEFAULT },
    });
    object(&[], [fields])
}

pub(super) fn get() -> Value {
    on_task(&[], Value::Null)
}

pub(super) fn create() -> Value {
    let links = json!({ "parentId": text("Makes the card a subtask."), "schedule": object(&["cron"], [schedule_fields()]) });
    object(&["title"], [card_fields(), links])
}

pub(super) fn update() -> Value {
    on_task(&[], card_fields())
}

pub(super) fn set_parent() -> Value {
    on_task(&["parentId"], json!({ "parentId": text("The new parent. Empty detaches the card.") }))
}

pub(super) fn run() -> Value {
    on_task(
        &[],
        json!({ "rerun": flag("Say that the card has run before. The effect is the same.") }),
    )
}

pub(super) fn manage() -> Value {
    let moves = Status::ALL.map(|column| format!("move-{column}"));
    let actions =
        [&moves[..], &["archive", "restore", "delete", "settle"].map(String::from)].concat();
    on_task(&["action"], json!({ "action": { "type": "string", "enum": actions } }))
}

pub(super) fn schedule() -> Value {
    on_task(&[], schedule_fields())
}
