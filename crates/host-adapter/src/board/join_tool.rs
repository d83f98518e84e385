//! The join, as a tool for agents.

use std::time::Duration;

use flowledger_ledger::ids::CallId;
use flowledger_pairing::{Awaited, JoinReport};
use flowledger_task_board::{Tool, ToolCall, ToolError};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Dispatch, Error, Flow};

/// The name of [`Flow::join_tool`].
pub const JOIN_TOOL: &str = "join_subagents";
const WAIT_SECONDS_DEFAULT: u64 = 300;
const WAIT_SECONDS_MAX: u64 = 3600;
/// The model has been told of these endings before, and each one costs it context again.
const COLLECTED_SHOWN_MAX: usize = 10;

/// The input of [`Flow::join_tool`].
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct JoinInput {
    call_ids: Vec<CallId>,
    at_least: Option<usize>,
    wait_seconds: Option<u64>,
}

impl JoinInput {
    /// How long the call waits at most.
    pub fn wait(&self) -> Duration {
        Duration::from_secs(self.wait_seconds.unwrap_or(WAIT_SECONDS_DEFAULT).min(WAIT_SECONDS_MAX))
    }

    /// Whether the call would return now, if these were its caller's dispatches.
    pub fn is_met_by(&self, dispatches: Vec<Dispatch>) -> bool {
        let awaited = self.at_least.map_or(Awaited::All, Awaited::AtLeast);
        JoinReport::new(dispatches, Vec::new(), &self.call_ids).satisfies(awaited)
    }
}

impl Flow {
    /// The tool `join_subagents`, with which an agent waits for its own children. An ending counts
    /// as collected once the tool has answered with it. The tool does not open the board.
    pub fn join_tool(&self) -> Tool {
        let description = "Wait for the subagents that you started, and see how each ended. \
            When the wait runs out they go on running, and you can call this again. \
            `lost` means that no ending was seen: do not take it for success.";
        let schema = json!({
            "type": "object",
            "properties": {
                "callIds": { "type": "array", "items": { "type": "string" }, "description": "Only the subagents of these calls." },
                "atLeast": { "type": "integer", "minimum": 1, "description": "Return after this many new endings, not after all." },
                "waitSeconds": { "type": "integer", "minimum": 0, "maximum": WAIT_SECONDS_MAX, "default": WAIT_SECONDS_DEFAULT },
            },
            "additionalProperties": false,
        });
        let flow = self.clone();
        Tool::new(JOIN_TOOL, description, schema, move |call| join(flow.clone(), call))
    }
}

async fn join(flow: Flow, call: ToolCall) -> Result<Value, ToolError> {
    let input: JoinInput = call.parse()?;
    let is_for_all = input.call_ids.is_empty();
    let refused = |error: Error| ToolError::refused(error.code(), error);
    let session = flow.session(call.session).map_err(refused)?;
    let mut join = session
        .join()
        .needing_collected(COLLECTED_SHOWN_MAX)
        .within(input.wait())
        .calls(input.call_ids);
    if let Some(count) = input.at_least {
        join = join.at_least(count);
    }
    let mut report = join.await.map_err(refused)?.ack().await.map_err(refused)?;
    let mut listed = std::mem::take(&mut report.dispatches);
    if is_for_all {
        let collected = listed.iter().filter(|dispatch| dispatch.collected).count();
        let stale = collected.saturating_sub(COLLECTED_SHOWN_MAX);
        let mut seen = 0;
        listed.retain(|dispatch| {
            seen += usize::from(dispatch.collected);
            !dispatch.collected || seen > stale
        });
        report.omitted += stale;
    }
    let mut answer = json!(report);
    answer["dispatches"] = listed.iter().map(brief).collect();
    Ok(answer)
}

/// What a model needs of a dispatch.
fn brief(dispatch: &Dispatch) -> Value {
    let Dispatch { call_id, role, label, child_id, status, duration_ms, collected, .. } = dispatch;
    json!({
        "callId": call_id, "role": role, "label": label, "childId": child_id,
        "status": status, "durationMs": duration_ms, "collected": collected,
    })
}
