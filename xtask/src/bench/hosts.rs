//! Whole `flowledger` processes, as a user or a host starts them.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    Comparison, Unit, compare, percentile,
    process::millis,
    scratch,
    workload::{Call, filled},
};

const SESSIONS: usize = 150;
const STEPS: usize = 200;
const STEPS_PER_DISPATCH: usize = 40;
const HOOKS: usize = 30;

/// Tool calls and their results, about 2 KB a row.
fn transcript(session: usize, agent: Option<&str>, steps: usize) -> String {
    let mut rows = String::new();
    for step in 0..steps {
        let mut row = |kind, block: Value, outcome: Value| {
            let usage = json!({"input_tokens": 6, "cache_read_input_tokens": 17797, "output_tokens": 214,
                "cache_creation": {"ephemeral_5m_input_tokens": 0}, "service_tier": "standard"});
            let row = json!({
                "type": kind, "sessionId": format!("session-{session}"), "agentId": agent,
                "uuid": format!("{step:036}"), "parentUuid": format!("{step:036}"), "cwd": "/srv/shop",
                "timestamp": "2026-11-03T09:00:00.000Z", "version": "2.1.0", "isSidechain": agent.is_some(),
                "message": {"role": kind, "content": [block], "usage": usage}, "toolUseResult": outcome,
            });
            rows += &format!("{row}\n");
        };
        let id = format!("toolu_{session}_{}_{step}", agent.unwrap_or_default());
        let text = "    let total = items.iter().map(|item| item.price(\"EUR\")).sum();\n"
            .repeat(1 + step * 7 % 44);
        let (tool, outcome) = if agent.is_none() && step.is_multiple_of(STEPS_PER_DISPATCH) {
            let child = format!("a{session}x{step}");
            (
                "Agent",
                json!({"status": "completed", "agentId": child, "totalTokens": 9, "content": text}),
            )
        } else {
            ("Read", json!({"file": {"content": text}}))
        };
        let input = json!({"description": "Find where totals are rounded", "prompt": "List them."});
        row(
            "assistant",
            json!({"type": "tool_use", "id": id, "name": tool, "input": input}),
            Value::Null,
        );
        row("user", json!({"type": "tool_result", "tool_use_id": id, "content": text}), outcome);
    }
    rows
}

fn write_transcripts(dir: &Path, sessions: usize) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for session in 0..sessions {
        let children = dir.join(format!("session-{session}/subagents"));
        fs::create_dir_all(&children)?;
        let mut write = |path: PathBuf, text| fs::write(&path, text).map(|()| files.push(path));
        write(dir.join(format!("session-{session}.jsonl")), transcript(session, None, STEPS))?;
        for step in (0..STEPS).step_by(STEPS_PER_DISPATCH) {
            let child = format!("a{session}x{step}");
            write(
                children.join(format!("agent-{child}.jsonl")),
                transcript(session, Some(&child), 15),
            )?;
        }
    }
    Ok(files)
}

fn run_import(binary: &Path, ledger: &Path, logs: &Path) -> Result<f64> {
    millis(Command::new(binary).arg("import").arg("--dir").args([ledger, logs]), "")
}

/// Into an empty ledger, with the tree printed, against `jq` reading one field of each row.
pub(super) fn import() -> Result<Comparison> {
    let (binary, logs) = (crate::flowledger("release")?, scratch()?);
    let files = write_transcripts(logs.path(), SESSIONS)?;
    compare(
        Unit::Cost("ms"),
        || run_import(&binary, scratch()?.path(), logs.path()),
        || millis(Command::new("jq").args(["-c", ".type"]).args(&files), ""),
    )
}

/// The same logs again, against their first import.
pub(super) fn import_unchanged() -> Result<Comparison> {
    let (binary, logs, ledger) = (crate::flowledger("release")?, scratch()?, scratch()?);
    write_transcripts(logs.path(), SESSIONS)?;
    let again = || run_import(&binary, ledger.path(), logs.path());
    again()?;
    compare(Unit::Cost("ms"), again, || run_import(&binary, scratch()?.path(), logs.path()))
}

/// The time for each session in over 2 GB of logs, against that in a sixteenth as much.
pub(super) fn import_large() -> Result<Comparison> {
    let binary = &crate::flowledger("release")?;
    let side = |sessions| {
        let logs = scratch()?;
        write_transcripts(logs.path(), sessions)?;
        anyhow::Ok(move || {
            Ok(run_import(binary, scratch()?.path(), logs.path())? * 1e3 / sessions as f64)
        })
    };
    compare(Unit::Cost("us"), side(SESSIONS * 16)?, side(SESSIONS)?)
}

/// 200,000 signals through one `drive` process, each made durable and answered, against `jq`.
pub(super) fn drive() -> Result<Comparison> {
    let (binary, mut requests) = (crate::flowledger("release")?, String::new());
    for number in 0..100_000 {
        let Call { session, id, child } = Call::numbered(number)?;
        let start = json!({"op": "call-started", "session": session, "callId": id,
            "role": Call::ROLE, "label": Call::LABEL});
        let end = json!({"op": "call-ended", "session": session, "callId": id,
            "result": {"kind": "foreground", "childId": child}});
        requests += &format!("{start}\n{end}\n");
    }
    compare(
        Unit::Cost("ms"),
        || millis(Command::new(&binary).args(["drive", "--dir"]).arg(scratch()?.path()), &requests),
        || millis(Command::new("jq").args(["-c", ".op"]), &requests),
    )
}

/// The median of capped starts and of their results.
fn hooks(binary: &Path, ledger: &Path, calls: &mut usize) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..HOOKS / 2 {
        *calls += 1;
        for event in ["PreToolUse", "PostToolUse"] {
            let payload = json!({"hook_event_name": event, "session_id": "lead", "tool_name": "Agent",
                "tool_use_id": format!("toolu_{calls}"), "tool_response": {"status": "completed"}});
            let mut hook = Command::new(binary);
            times.push(millis(
                hook.args(["hook", "--cap", "8", "--dir"]).arg(ledger),
                &payload.to_string(),
            )?);
        }
    }
    Ok(percentile(times, 50))
}

/// One `hook` process on a ledger of a million rows, against one on a thousand.
pub(super) fn hook() -> Result<Comparison> {
    let (binary, large, small) = (crate::flowledger("release")?, filled(1_000_000)?, filled(1000)?);
    let (mut large_calls, mut small_calls) = (0, 0);
    compare(
        Unit::Cost("ms"),
        || hooks(&binary, large.path(), &mut large_calls),
        || hooks(&binary, small.path(), &mut small_calls),
    )
}
