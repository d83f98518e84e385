//! Both sides of each value that later evidence replaced.

use std::fmt::Display;

use flowledger::{Committed, Dispatch, Event, Status, event::Evidence, signal::Usage};

use crate::render;

pub(super) fn describe_evidence(evidence: Evidence) -> &'static str {
    match evidence {
        Evidence::Answer => "the call's answer",
        Evidence::JobNotice => "a notice about its job",
        Evidence::ChildNotice => "a notice about its child",
        Evidence::Stop => "a confirmed stop request",
        Evidence::ChildLog => "the child's own log",
    }
}

/// The figures that `event` states, and the evidence for them.
pub(super) fn extract_figures(event: &Event) -> Option<(Usage, Evidence)> {
    let (usage, detail, by) = match event {
        Event::Settled { usage, usage_detail, by, .. } => (*usage, usage_detail, *by),
        Event::Amended(amendment) => (amendment.usage, &amendment.usage_detail, amendment.by),
        _ => return None,
    };
    let tokens = detail.as_ref().map(|detail| detail.total_tokens()).or(usage.tokens);
    Some((Usage { tokens, ..usage }, by))
}

/// One line for each correction of `dispatch` in `commits`.
pub(super) fn list_corrections(dispatch: &Dispatch, commits: &[Committed]) -> Vec<String> {
    let events = commits.iter().flat_map(|commit| commit.events.iter());
    let events = Vec::from_iter(events.filter(|event| event.dispatch() == Some(dispatch.id)));
    let mut lines = list_status_and_link_corrections(dispatch, &events);
    let figures = Vec::from_iter(events.iter().copied().filter_map(extract_figures));
    let durations = figures.iter().filter_map(|(usage, by)| Some((usage.duration_ms?, *by)));
    lines.extend(describe_figure("time", durations, dispatch.duration_ms, render::duration));
    let tokens = figures.iter().filter_map(|(usage, by)| Some((usage.tokens?, *by)));
    lines.extend(describe_figure("tokens", tokens, dispatch.tokens, |count| count.to_string()));
    lines
}

fn list_status_and_link_corrections(dispatch: &Dispatch, events: &[&Event]) -> Vec<String> {
    let mut lines = Vec::new();
    let mut ended_by = None;
    for event in events {
        match event {
            Event::Settled { by, .. } => ended_by = Some(*by),
            Event::Amended(amendment) if amendment.confirms_ending => ended_by = Some(amendment.by),
            Event::Corrected(correction) => {
                if let Some(previous) = correction.previous_ending {
                    let ending = correction.ending.map(|ending| Status::from(ending).to_string());
                    let previous = cite_evidence(Status::from(previous), ended_by);
                    let ending = ending.as_deref().unwrap_or("not ended");
                    let current = cite_evidence(ending, Some(correction.by));
                    lines.push(format!("status: {previous} → {current}"));
                    ended_by = Some(correction.by);
                }
                if let Some(previous) = &correction.previous_child {
                    let child = dispatch.child_id.as_ref().map_or("none", |child| child.as_str());
                    let current = cite_evidence(child, Some(correction.by));
                    lines.push(format!("child: {previous} → {current}"));
                }
            }
            _ => {}
        }
    }
    lines
}

/// A figure grows with the log that states it, so only another source's value is a correction.
fn describe_figure(
    name: &str,
    statements: impl DoubleEndedIterator<Item = (u64, Evidence)> + Clone,
    value: Option<u64>,
    format_value: fn(u64) -> String,
) -> Option<String> {
    let (value, by) = statements.clone().rfind(|(stated, _)| Some(*stated) == value)?;
    let (other_value, other_by) = statements.clone().rfind(|(_, other_by)| *other_by != by)?;
    let previous = cite_evidence(format_value(other_value), Some(other_by));
    let current = cite_evidence(format_value(value), Some(by));
    (other_value != value).then(|| format!("{name}: {previous} → {current}"))
}

fn cite_evidence(value: impl Display, by: Option<Evidence>) -> String {
    match by {
        Some(by) => format!("{value} ({})", describe_evidence(by)),
        None => value.to_string(),
    }
}
