//! One tool call, on its way from the hook, which knows its ids, to the tool, which rig tells none.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicBool, Ordering},
};

use flowledger::{Answer, CallId, MessageId, Session, Ticket};
use parking_lot::Mutex;
use rig_agent::{
    handlers::Handlers,
    tool::{DynamicTool, ToolContext, ToolExecutionError, ToolOutput},
};
use rig_core::{effect::EffectId, message::ToolName};
use serde_json::Value;

use super::{Adapter, Kind};

/// Its run owns it, so a run that is dropped drops its tickets.
pub(super) struct Call {
    pub(super) effect: EffectId,
    pub(super) tool: String,
    pub(super) kind: Kind,
    pub(super) input: Value,
    pub(super) caller: Session,
    pub(super) id: CallId,
    pub(super) message: MessageId,
    /// Whoever takes it records the ending.
    pub(super) dispatch: Mutex<Option<Running>>,
}

/// Says that a subagent's run is being dropped on purpose, with all that runs inside it.
#[derive(Default)]
pub(super) struct Stop {
    pub(super) is_requested: AtomicBool,
    pub(super) outer: Option<Arc<Self>>,
}

impl Stop {
    fn applies(&self) -> bool {
        let mut chain = std::iter::successors(Some(self), |stop| stop.outer.as_deref());
        chain.any(|stop| stop.is_requested.load(Ordering::SeqCst))
    }
}

/// A ticket. If it is dropped, its dispatch is lost, unless we ourselves are stopping its caller.
pub(super) struct Running {
    /// `None` only once it is finished.
    ticket: Option<Ticket>,
    pub(super) inside: Option<Arc<Stop>>,
}

impl Running {
    pub(super) fn new(ticket: Ticket, inside: Option<Arc<Stop>>) -> Self {
        Self { ticket: Some(ticket), inside }
    }

    pub(super) fn ticket(&self) -> &Ticket {
        self.ticket.as_ref().expect("finishing consumes it")
    }

    /// A failure to write is not the tool's: the ledger keeps the ending until it can.
    pub(super) async fn finish(mut self, answer: Answer) {
        if let Some(ticket) = self.ticket.take()
            && let Err(error) = ticket.finish(answer).await
        {
            tracing::warn!("a subagent's ending is not on disk: {error}");
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(ticket) =
            self.ticket.take_if(|_| self.inside.as_deref().is_some_and(Stop::applies))
        {
            drop(ticket.finish(Answer::cancelled()));
        }
    }
}

/// What a model is told of a tool.
pub(super) struct Definition {
    pub(super) name: String,
    pub(super) description: String,
    pub(super) schema: Value,
}

impl Adapter {
    pub(super) fn pass(&self, call: &Arc<Call>) {
        let mut passed = self.0.passed.lock();
        passed.retain(|call| call.strong_count() > 0);
        passed.push(Arc::downgrade(call));
    }

    /// A tool whose handler is given the call as the hook saw it.
    pub(super) fn tool<F>(
        &self,
        Definition { name, description, schema }: Definition,
        kind: Kind,
        handler: impl Fn(Arc<Call>, ToolContext, Value) -> F + Send + Sync + 'static,
    ) -> DynamicTool
    where
        F: Future<Output = Result<ToolOutput, ToolExecutionError>> + Send + 'static,
    {
        self.register(&name, kind);
        let (adapter, tool) = (self.clone(), name.clone());
        let name = ToolName::new(name).expect("a tool has a name");
        DynamicTool::new_with_context(name, description, schema, move |context, input| {
            let call = adapter.pick_up(&tool, context, &input);
            let handled = call.map(|call| handler(call, context.for_dispatch(), input));
            let unhooked = || ToolExecutionError::other("this agent lacks flowledger's hook");
            Box::pin(async move { handled.ok_or_else(unhooked)?.await })
        })
    }

    fn pick_up(&self, tool: &str, context: &ToolContext, input: &Value) -> Option<Arc<Call>> {
        let effect = context.scope::<Handlers>()?.parent()?;
        let caller = self.caller(Some(context)).ok()?;
        let mut passed = self.0.passed.lock();
        let fitting = passed.iter().filter_map(Weak::upgrade).filter(|call| {
            call.effect == effect && call.tool == tool && call.caller.id() == caller.id()
        });
        // Each agent numbers its own effects, so two that act as one session can fit.
        let call = fitting.min_by_key(|call| call.input != *input)?;
        passed.retain(|other| other.as_ptr() != Arc::as_ptr(&call));
        Some(call)
    }
}
