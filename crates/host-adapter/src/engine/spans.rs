//! A span for each dispatch, from its durable start to its durable ending or loss.

use std::sync::atomic::{AtomicUsize, Ordering};

use flowledger_ledger::{
    event::{Event, Started},
    ids::{DispatchId, SessionId, WorkflowId},
    pipeline::{Command, Counter},
    read_model::Status,
    signal::Signal,
    telemetry::*,
    text::Role,
};
use foldhash::HashMap;
use parking_lot::Mutex;
use tracing::{Dispatch, Level, Span, dispatcher, field};

use super::Engine;

/// Past this, a dispatch gets no span, which is counted.
const OPEN_MAX: usize = 65_536;

/// A span and its subscriber, which need not be the default on the ledger's threads.
#[derive(Clone)]
pub(crate) struct Traced {
    span: Span,
    subscriber: Dispatch,
}

impl Traced {
    /// The host's current span, if `command` can start a dispatch now and a subscriber wants to know.
    pub(super) fn of_host(command: &Command) -> Option<Box<Self>> {
        let Command::Observe(observed) = command else { return None };
        let is_wanted = tracing::span_enabled!(target: DISPATCH_TARGET, Level::INFO)
            && matches!(
                observed.observation.signal,
                Signal::CallStarted(_) | Signal::UnkeyedAck(_)
            )
            && !observed.is_imported();
        let subscriber = || dispatcher::get_default(Dispatch::clone);
        is_wanted.then(|| Box::new(Self { span: Span::current(), subscriber: subscriber() }))
    }

    fn child(&self, workflow: &WorkflowId, started: &Started) -> Self {
        let role = &started.description.role;
        let span = dispatcher::with_default(&self.subscriber, || {
            tracing::info_span!(
                target: DISPATCH_TARGET,
                parent: &self.span,
                INVOKE_AGENT,
                { OTEL_NAME } = span_name(role),
                { OPERATION_NAME } = INVOKE_AGENT,
                { AGENT_NAME } = (!role.is_empty()).then(|| role.as_str()),
                { CONVERSATION_ID } = started.session.as_str(),
                { TOOL_CALL_ID } = started.call.as_str(),
                { DISPATCH_ID } = field::display(started.dispatch),
                { WORKFLOW_ID } = workflow.as_str(),
                { AGENT_ID } = field::Empty,
                { STATUS } = field::Empty,
                { TOKENS } = field::Empty,
                { ERROR_TYPE } = field::Empty,
                { OTEL_STATUS_CODE } = field::Empty,
            )
        });
        Self { span, subscriber: self.subscriber.clone() }
    }
}

impl Drop for Traced {
    /// A subscriber closes a span's parent through the thread's default.
    fn drop(&mut self) {
        let span = std::mem::replace(&mut self.span, Span::none());
        dispatcher::with_default(&self.subscriber, || drop(span));
    }
}

fn span_name(role: &Role) -> String {
    if role.is_empty() { INVOKE_AGENT.into() } else { format!("{INVOKE_AGENT} {role}") }
}

/// The open spans of one ledger.
#[derive(Default)]
pub(crate) struct Spans {
    table: Mutex<Table>,
    /// Read without the lock, so that a ledger with no spans pays nothing more.
    count: AtomicUsize,
}

#[derive(Default)]
struct Table {
    open: HashMap<DispatchId, (Traced, Option<SessionId>)>,
    by_child: HashMap<SessionId, DispatchId>,
}

impl Spans {
    pub(super) fn count(&self) -> usize {
        self.count.load(Ordering::Relaxed)
    }

    pub(crate) fn get(&self, dispatch: DispatchId) -> Span {
        self.table.lock().open.get(&dispatch).map_or_else(Span::none, |(it, _)| it.span.clone())
    }

    /// Follows the events of one durable commit. `host` is where the host stood when it caused them.
    pub(super) fn follow(
        engine: &Engine,
        workflow: &WorkflowId,
        host: Option<&Traced>,
        events: &[Event],
    ) {
        let spans = &engine.spans;
        if host.is_none() && spans.count() == 0 {
            return;
        }
        let mut table = spans.table.lock();
        for event in events {
            match (event, host) {
                (Event::Started(_), Some(_)) if table.open.len() >= OPEN_MAX => {
                    engine.count(Counter::SpansSkipped);
                }
                (Event::Started(started), Some(host)) => table.start(workflow, started, host),
                _ => table.update(event),
            }
        }
        spans.count.store(table.open.len(), Ordering::Relaxed);
    }

    /// Closes them all with no status, since nobody has seen their dispatches end.
    pub(super) fn close_all(&self) {
        *self.table.lock() = Table::default();
        self.count.store(0, Ordering::Relaxed);
    }
}

impl Table {
    fn start(&mut self, workflow: &WorkflowId, started: &Started, host: &Traced) {
        let caller = self.by_child.get(&started.session).and_then(|id| self.open.get(id));
        let traced = caller.map_or(host, |(caller, _)| caller).child(workflow, started);
        if !traced.span.is_disabled() {
            self.open.insert(started.dispatch, (traced, None));
        }
    }

    fn update(&mut self, event: &Event) {
        match event {
            Event::Described { dispatch, description } if !description.role.is_empty() => {
                if let Some((Traced { span, .. }, _)) = self.open.get(dispatch) {
                    span.record(AGENT_NAME, description.role.as_str());
                    span.record(OTEL_NAME, span_name(&description.role));
                }
            }
            Event::Acked { dispatch, child: Some(child), .. }
            | Event::Linked { dispatch, child, .. } => self.link(*dispatch, child),
            Event::Settled { dispatch, ending, child, usage, .. } => {
                child.iter().for_each(|child| self.link(*dispatch, child));
                self.end(*dispatch, (*ending).into(), usage.tokens);
            }
            Event::Lost { dispatch, .. } => self.end(*dispatch, Status::Lost, None),
            _ => {}
        }
    }

    fn link(&mut self, dispatch: DispatchId, child: &SessionId) {
        let Some((traced, known)) = self.open.get_mut(&dispatch) else { return };
        if known.as_ref() != Some(child) {
            traced.span.record(AGENT_ID, child.as_str());
            let earlier = known.replace(child.clone());
            self.unlink(dispatch, earlier);
            self.by_child.insert(child.clone(), dispatch);
        }
    }

    /// A resumed child may belong to a newer dispatch by now.
    fn unlink(&mut self, dispatch: DispatchId, child: Option<SessionId>) {
        if let Some(child) = child.filter(|child| self.by_child.get(child) == Some(&dispatch)) {
            self.by_child.remove(&child);
        }
    }

    fn end(&mut self, dispatch: DispatchId, status: Status, tokens: Option<u64>) {
        let Some((traced, child)) = self.open.remove(&dispatch) else { return };
        self.unlink(dispatch, child);
        let (span, word) = (&traced.span, status.to_string());
        span.record(STATUS, &word);
        // Signed, since OpenTelemetry has no unsigned integers and would export a string.
        span.record(TOKENS, tokens.and_then(|tokens| i64::try_from(tokens).ok()));
        if status != Status::Ok {
            span.record(ERROR_TYPE, &word).record(OTEL_STATUS_CODE, "ERROR");
        }
    }
}
