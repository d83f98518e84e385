//! `flowledger board acceptance`: why a run passed, failed or waits.

use anyhow::Result;
use flowledger::{
    acceptance::{
        ANOMALIES_MAX, Applicability, Attempt, EvidenceSummary, Phase, Stage, Usage, Verification,
    },
    board::{Execution, TaskId},
};
use serde::Serialize;

use super::read::facts;
use crate::{
    output::Output,
    render::{self, count, or_unknown, word},
};

/// An execution's acceptance record, with what follows from it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    task_id: &'a TaskId,
    execution: usize,
    phase: Phase,
    #[serde(flatten)]
    record: Option<&'a Verification>,
}

pub(super) fn print(
    task_id: &TaskId,
    number: usize,
    execution: &Execution,
    json: bool,
) -> Result<()> {
    let mut out = Output::stdout();
    let record = execution.verification.as_deref();
    let phase = record.map_or(Phase::Off, Verification::phase);
    if json {
        out.json(&Report { task_id, execution: number, phase, record })?;
        return out.flush();
    }
    let result = execution.result.map_or("open".to_owned(), |result| result.to_string());
    let head = [
        ("execution", Some(format!("{task_id} #{number}, {result}"))),
        ("error", execution.error.clone()),
        ("acceptance", Some(standing(execution, phase))),
    ];
    facts(head.into_iter().chain(execution.gate().into_iter().flat_map(terms))).print(&mut out)?;
    for attempt in record.iter().flat_map(|record| &record.attempts) {
        out.line("")?;
        facts(attempt_facts(attempt)).print(&mut out)?;
    }
    out.flush()
}

type Fact = (&'static str, Option<String>);

fn standing(execution: &Execution, phase: Phase) -> String {
    let Some(record) = &execution.verification else {
        let why =
            if execution.is_teammate() { "its Lead answers for it" } else { "it has no record" };
        return format!("off: {why}");
    };
    let standing = match (record.applicability, phase) {
        (Applicability::Skipped, _) => "off: the card opts out",
        (Applicability::Disabled, _) => "off: there was no judge and no check",
        (Applicability::GoalUnavailable, _) => "off: the run had no goal",
        (_, Phase::Held) => {
            "held: `flowledger board reset-acceptance` lifts the hold, `settle` ends the run"
        }
        (_, Phase::Executing | Phase::Repairing) if !execution.is_working() => "not passed",
        _ => return word(&phase),
    };
    standing.to_owned()
}

fn terms(record: &Verification) -> [Fact; 6] {
    let contract = &record.contract;
    let judge = contract.route.as_ref().map(|route| {
        let effort = route.reasoning_effort.as_ref().map(|effort| format!(", effort {effort}"));
        format!("{route}{}, threshold {}", effort.unwrap_or_default(), contract.threshold)
    });
    let held = record.held_at.map(render::time).zip(record.held_reason.as_ref());
    let (left, anomalies) = (record.attempts_left(), record.anomalies());
    let resets =
        record.resets.iter().map(|reset| format!("{} by {}", render::time(reset.at), reset.by));
    [
        ("held since", held.map(|(since, why)| format!("{since}: {why}"))),
        ("judge", judge),
        (
            "rubric",
            contract
                .route
                .as_ref()
                .map(|_| lines(contract.criteria().iter().map(|it| &it.name), ", ")),
        ),
        ("checks", Some(lines(&contract.checks, "\n"))),
        (
            "budget",
            Some(format!(
                "{} left; {anomalies} of {ANOMALIES_MAX} anomalies",
                count(left, "verdict", "verdicts")
            )),
        ),
        ("reset", Some(lines(resets, "\n"))),
    ]
}

fn attempt_facts(attempt: &Attempt) -> [Fact; 10] {
    let (name, outcome) = match attempt.stage {
        Stage::Quality => ("verdict", if attempt.passed { "passed" } else { "failed" }.to_owned()),
        Stage::Exception => {
            ("anomaly", attempt.error_kind.map_or("no verdict".to_owned(), |kind| kind.to_string()))
        }
    };
    let scores = attempt.criteria.iter().map(|criterion| {
        let mark = if criterion.passed { "ok " } else { "low" };
        format!("{} {mark} {} (baseline {})", criterion.score, criterion.name, criterion.baseline)
    });
    let checks = attempt.checks.iter().map(|check| {
        let output = check.output.lines().filter(|_| !check.passed);
        output.fold(check.to_string(), |text, line| text + "\n  " + &line.replace('\t', "    "))
    });
    let evidence = Some(&attempt.evidence).filter(|evidence| !evidence.hash.is_empty());
    [
        (name, Some(format!("{}, {}: {outcome}", attempt.index, render::time(attempt.at)))),
        ("summary", Some(attempt.summary())),
        ("checks", Some(lines(checks, "\n"))),
        ("scores", Some(lines(scores, "\n"))),
        ("findings", Some(lines(&attempt.findings, "\n"))),
        ("usage", Some(usage(attempt.usage))),
        ("evidence", evidence.map(size)),
        ("workspace", attempt.evidence.workspace_error.clone()),
        ("hash", evidence.map(|evidence| evidence.hash.clone())),
        ("work hash", attempt.evidence.work_hash.clone()),
    ]
}

fn usage(
    Usage { calls, input_tokens, output_tokens, reasoning_tokens, usage_incomplete }: Usage,
) -> String {
    let bound = if usage_incomplete == Some(true) { "at least " } else { "" };
    let requests = count(calls, "request", "requests");
    format!(
        "{requests}; {bound}{input_tokens} tokens in, {output_tokens} out, {reasoning_tokens} reasoning"
    )
}

fn size(evidence: &EvidenceSummary) -> String {
    let span = evidence
        .from_seq
        .zip(evidence.to_seq)
        .map(|(from, to)| format!(" (events {from} to {to})"));
    format!(
        "{}{}; {} characters, {} left out; files changed: {}",
        count(evidence.entries, "entry", "entries"),
        span.unwrap_or_default(),
        evidence.chars,
        evidence.omitted_characters,
        or_unknown(evidence.workspace_files),
    )
}

fn lines(items: impl IntoIterator<Item: ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}
