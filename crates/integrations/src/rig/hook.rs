//! Admitting and recording calls at rig's dispatch boundary.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering},
};

use flowledger::{Answer, CallId, Error, MessageId, Signal};
use parking_lot::Mutex;
use rig_agent::{
    AgentHook, HookContext,
    agent::{
        DispatchAction, DispatchEvent, OutcomeAction, OutcomeEvent, RunSettled, StepEventKind,
    },
    tool::{ToolContext, ToolErrorKind},
};
use rig_core::{
    effect::EffectId,
    error::{ErrorKind, ErrorReport},
};
use serde_json::Value;

use super::{
    Adapter, Kind,
    call::{Call, Running},
};

/// Admits each call of a subagent's tool, and records it. A refusal reaches the model as the
/// tool's result. Having it twice on one run records nothing twice.
#[derive(Debug, Clone)]
pub struct Hook {
    adapter: Adapter,
}

/// The calls of one run that have no outcome yet.
#[derive(Clone, Default)]
struct Open(Arc<Mutex<HashMap<EffectId, Arc<Call>>>>);

impl Open {
    fn of(run: &HookContext) -> Self {
        run.scratchpad().update(|open: &mut Self| open.clone())
    }
}

impl Hook {
    pub(super) fn new(adapter: Adapter) -> Self {
        Self { adapter }
    }

    /// An error is what to tell the model.
    async fn admit(&self, run: &HookContext, event: DispatchEvent<'_>) -> Result<(), String> {
        let Some(tool) = event.tool_name() else { return Ok(()) };
        let Some(kind) = self.adapter.0.tools.lock().get(tool).cloned() else { return Ok(()) };
        let open = Open::of(run);
        if open.0.lock().contains_key(&event.id) {
            return Ok(());
        }
        let caller = self.adapter.caller(event.context)?;
        // Some providers repeat their call ids, even within one message.
        let unique = format!("{:016x}", self.adapter.0.next_call.fetch_add(1, Ordering::Relaxed));
        let given = event.call_id.and_then(|id| CallId::parse(&id.to_string()).ok());
        let id = given.map_or_else(|| CallId::parse(&unique), Ok).map_err(for_model)?;
        let message = MessageId::parse(&unique).map_err(for_model)?;
        let input: Value =
            event.tool_args().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();

        let mut dispatch = None;
        if let Kind::Tracked(role) | Kind::Subagent(role) = &kind {
            let text = |field: &str| input.get(field).and_then(Value::as_str).unwrap_or_default();
            let started = Signal::call_started(id.clone()).message(message.clone());
            let started =
                started.role(role.clone()).label(text("description")).prompt(text("prompt"));
            let ticket = caller.dispatch_call(started).await.map_err(for_model)?;
            dispatch = Some(Running::new(ticket, event.context.and_then(ToolContext::scope)));
        }
        let (effect, tool, dispatch) = (event.id, tool.to_owned(), dispatch.into());
        let call = Arc::new(Call { effect, tool, kind, input, caller, id, message, dispatch });
        if !matches!(call.kind, Kind::Tracked(_)) {
            self.adapter.pass(&call);
        }
        open.0.lock().insert(effect, call);
        Ok(())
    }
}

/// Only refusals are written for a model. Other errors can name the host's files.
pub(super) fn for_model(error: impl Into<Error>) -> String {
    match error.into() {
        Error::Refused(refusal) => refusal.to_string(),
        error => {
            tracing::warn!("a subagent was not started: {error}");
            format!(
                "the subagent was not started, because it cannot be recorded ({})",
                error.code()
            )
        }
    }
}

fn answer(event: &OutcomeEvent<'_>) -> Answer {
    match (event.tool_result(), event.outcome) {
        (Some(result), _) if result.is_success() => Answer::ok(),
        (Some(result), _) if result.is_skipped() || result.is_refused() => Answer::denied(),
        (Some(result), _) if result.is_error_kind(ToolErrorKind::Cancelled) => Answer::cancelled(),
        (_, Err(ErrorReport { kind: ErrorKind::Denied, .. })) => Answer::denied(),
        (_, Err(ErrorReport { kind: ErrorKind::Cancelled, .. })) => Answer::cancelled(),
        _ => Answer::error(),
    }
}

impl AgentHook for Hook {
    fn observes(&self, kind: StepEventKind) -> bool {
        matches!(kind, StepEventKind::ToolDispatch | StepEventKind::RunSettled)
    }

    async fn on_dispatch(&self, run: &HookContext, event: DispatchEvent<'_>) -> DispatchAction {
        self.admit(run, event).await.map_or_else(DispatchAction::skip, |()| DispatchAction::Proceed)
    }

    async fn on_outcome(&self, run: &HookContext, event: OutcomeEvent<'_>) -> OutcomeAction {
        let call = Open::of(run).0.lock().remove(&event.id);
        if let Some(running) = call.and_then(|call| call.dispatch.lock().take()) {
            running.finish(answer(&event)).await;
        }
        OutcomeAction::Proceed
    }

    /// A call has no outcome if another hook stopped the run. Our own tools prove that they never
    /// ran by leaving the ticket. Whether a tracked tool ran is unknown, so its dispatch is lost.
    async fn on_run_settled(&self, run: &HookContext, _: RunSettled<'_>) {
        let left = std::mem::take(&mut *Open::of(run).0.lock());
        for call in left.into_values() {
            let running = call.dispatch.lock().take();
            if let (Some(running), Kind::Subagent(_)) = (running, &call.kind) {
                running.finish(Answer::denied()).await;
            }
        }
    }
}
