//! The texts that a launch sends.

use std::fmt::Write;

use flowledger_ledger::{text::clean_text, time::Timestamp};

use crate::{RunGroupId, Schedule, Task, schedule::utc_text};

const TITLE_CHARS_MAX: usize = 200;
const SLUG_BYTES_MAX: usize = 32;

/// The fire that started a run.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Firing<'a> {
    pub due_at: Timestamp,
    pub schedule: &'a Schedule,
}

/// The other members of a run, as its root is told of them.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Company<'a> {
    Cascade(&'a [&'a Task]),
    Team(&'a [&'a Task], &'a [String]),
}

pub(crate) fn compose(task: &Task, firing: Option<Firing>, company: Option<Company>) -> String {
    let preamble = [tags(task), references(task), firing.map(schedule), company.and_then(members)];
    let mut sections: Vec<_> = preamble.iter().flatten().map(|text| defused(text)).collect();
    sections.push(statement(task));
    sections.join("\n\n")
}

/// Keeps a card's text from closing or forging the provenance markers.
fn defused(text: &str) -> String {
    text.replace("FROZEN CONTEXT", "FROZEN-CONTEXT")
}

fn list(heading: &str, items: impl Iterator<Item = String>) -> Option<String> {
    let lines: String = items.map(|item| format!("\n- {item}")).collect();
    (!lines.is_empty()).then(|| format!("{heading}{lines}"))
}

fn tags(task: &Task) -> Option<String> {
    let prefixed =
        task.tags.iter().filter_map(|tag| Some((&tag.name, tag.prompt_prefix.as_ref()?)));
    list(
        "Instructions from this task's tags:",
        prefixed.map(|(name, text)| format!("{name}: {text}")),
    )
}

fn references(task: &Task) -> Option<String> {
    let handover = task.handover.as_ref()?;
    let heading = format!("References handed over at {}:", utc_text(handover.bundled_at));
    list(&heading, handover.references.iter().cloned())
}

fn schedule(Firing { due_at, schedule }: Firing) -> String {
    format!(
        "The schedule `{}` in the time zone {} started this run for {}. \
         Read relative dates such as \"today\" from that instant, in that zone.",
        schedule.cron,
        schedule.time_zone,
        utc_text(due_at),
    )
}

fn members(company: Company) -> Option<String> {
    let title = |task: &Task| clean_text(&task.title, TITLE_CHARS_MAX).into_owned();
    match company {
        Company::Cascade(tasks) => list(
            &format!(
                "Subtasks that run in sessions of their own, and are not yours to do ({}):",
                tasks.len()
            ),
            tasks.iter().map(|task| format!("{} (task {})", title(task), task.id)),
        ),
        Company::Team(tasks, names) => list(
            "This session leads a team. Coordinate with your team tools, and end your turn only \
             when these teammates have reported:",
            tasks
                .iter()
                .zip(names)
                .map(|(task, name)| format!("{} (teammate {name})", title(task))),
        ),
    }
}

fn statement(task: &Task) -> String {
    let text = defused(task.statement());
    let Some(freeze) = &task.freeze else { return text };
    let mut source = utc_text(freeze.frozen_at);
    if let Some(session) = &freeze.frozen_by {
        let _ = write!(source, " by {}", defused(&clean_text(session, TITLE_CHARS_MAX)));
    }
    format!(
        "<<<FROZEN CONTEXT, saved at {source}. Nobody has reviewed it: \
         check it before you rely on it.>>>\n{text}\n<<<END OF FROZEN CONTEXT>>>"
    )
}

/// The text to arm as a goal. A host's goal command would take some words as subcommands.
pub fn goal_objective(prompt: &str) -> String {
    let prompt = prompt.trim();
    let is = |word: &str, command: &str| word.eq_ignore_ascii_case(command);
    let is_command = ["clear", "pause", "resume"].iter().any(|command| is(prompt, command))
        || prompt.split_whitespace().next().is_some_and(|first| is(first, "edit"));
    if is_command { format!("Goal: {prompt}") } else { prompt.to_owned() }
}

/// A kebab-case name of at most 64 bytes, unique through the member's place in its run.
pub(crate) fn teammate_name(task: &Task, place: usize, group: &RunGroupId) -> String {
    let lower = task.title.to_ascii_lowercase();
    let words = lower.split(|letter: char| !letter.is_ascii_alphanumeric());
    let mut slug = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    slug.truncate(SLUG_BYTES_MAX);
    let slug = Some(slug.trim_end_matches('-')).filter(|slug| !slug.is_empty());
    format!("{}-{place}-{group:.8}", slug.unwrap_or("subtask"))
}
