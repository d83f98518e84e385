//! The names in spans and events. OpenTelemetry's GenAI conventions are not stable yet, so its
//! crates' constants are not used.
#![expect(missing_docs, reason = "each is the name that it holds")]

pub const DISPATCH_TARGET: &str = "flowledger::dispatch";
pub const VERDICT_TARGET: &str = "flowledger::verdict";

pub const INVOKE_AGENT: &str = "invoke_agent";
pub const EVALUATION_RESULT: &str = "gen_ai.evaluation.result";

pub const OPERATION_NAME: &str = "gen_ai.operation.name";
pub const AGENT_ID: &str = "gen_ai.agent.id";
pub const AGENT_NAME: &str = "gen_ai.agent.name";
pub const CONVERSATION_ID: &str = "gen_ai.conversation.id";
pub const TOOL_CALL_ID: &str = "gen_ai.tool.call.id";
pub const EVALUATION_NAME: &str = "gen_ai.evaluation.name";
pub const SCORE_LABEL: &str = "gen_ai.evaluation.score.label";
pub const SCORE_VALUE: &str = "gen_ai.evaluation.score.value";
pub const ERROR_TYPE: &str = "error.type";

// tracing-opentelemetry turns these into the span's own name and status.
pub const OTEL_NAME: &str = "otel.name";
pub const OTEL_STATUS_CODE: &str = "otel.status_code";

pub const DISPATCH_ID: &str = "flowledger.dispatch.id";
pub const WORKFLOW_ID: &str = "flowledger.workflow.id";
pub const STATUS: &str = "flowledger.status";
/// Hosts give one total, where the conventions have only input and output.
pub const TOKENS: &str = "flowledger.usage.tokens";
