//! `update_goal`: how an agent says that it is done, or cannot be.

use std::time::Duration;

use flowledger::{
    acceptance::{Decision, Denial, DenialCode, GOAL_TOOL},
    board::{Goal, Tool, ToolCall, ToolError},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{AcpHost, retry_on_storage_failure};

const DESCRIPTION: &str = "Say that the goal of this run is complete, or that it cannot be \
    reached. A claim of completion is checked, which can take minutes. If it is refused, the \
    message says what to do next.";
const REASON_CHARS_MAX: usize = 2_000;
const LOOK_TIME_MAX: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
struct Input {
    action: String,
    reason: Option<String>,
}

/// The tool `update_goal`. It acts for the sessions of `host`, and tells any other caller that it
/// has no goal.
pub fn goal_tool(host: Option<AcpHost>) -> Tool {
    let schema = json!({
        "type": "object",
        "properties": {
            "action": {"type": "string", "enum": ["complete", "blocked"]},
            "reason": {"type": "string", "description": "With `blocked`: what is in the way."},
        },
        "required": ["action"],
    });
    Tool::new(GOAL_TOOL, DESCRIPTION, schema, move |call| update(host.clone(), call))
}

async fn update(host: Option<AcpHost>, call: ToolCall) -> Result<Value, ToolError> {
    let Input { action, reason } = call.parse()?;
    let session = host.and_then(|host| host.0.session(&call.session));
    let session =
        session.ok_or_else(|| ToolError::named("no-goal", "this session is not running a card"))?;
    let goal = match &*action.trim().to_ascii_lowercase() {
        "complete" => {
            let _claiming = session.claims.read().await;
            session.catch_up_with(GOAL_TOOL).await;
            let _ = tokio::time::timeout(LOOK_TIME_MAX, session.look()).await;
            let board = &session.agent.wiring.board;
            // A denial for a full disk would only make the agent spend its rounds.
            let is_unrecorded = |decision: &Decision| {
                decision.code() == Some(DenialCode::Anomaly)
                    && board.has_write_failure()
                    && session.is_usable()
            };
            let decision =
                retry_on_storage_failure(|| board.claim(&session.id), is_unrecorded).await;
            session.agent.listener.note_life();
            decision.denial.map_or(Ok(Goal::Complete), |denial| Err(denied(denial)))?
        }
        "blocked" => {
            let reason = reason.as_deref().unwrap_or("the agent gave no reason");
            let reason = session.host.settings.redactor.redact(reason);
            Goal::Blocked(reason.chars().take(REASON_CHARS_MAX).collect())
        }
        _ => return Err(ToolError::bad_input("the action must be `complete` or `blocked`")),
    };
    let state = if goal == Goal::Complete { "complete" } else { "blocked" };
    session.amend(|record| record.run.goal = goal).await;
    Ok(json!({"goal": state, "message": "Change nothing more, and end your turn."}))
}

fn denied(Denial { code, message }: Denial) -> ToolError {
    let code = match code {
        DenialCode::Rejected => "rejected",
        DenialCode::ChildrenRunning => "children-running",
        DenialCode::CycleClosed => "cycle-closed",
        DenialCode::Held => "held",
        _ => "anomaly",
    };
    ToolError::named(code, message)
}
