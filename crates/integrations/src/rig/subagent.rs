//! Agents as tools, each run in a session of its own under its caller's.

use std::sync::{Arc, atomic::Ordering};

use flowledger::{
    Answer, EndStatus, Error, JobId, Role, Session, Signal, Timestamp,
    signal::{AnswerKind, Usage},
};
use parking_lot::Mutex;
use rig_agent::{
    Agent, AgentHook, AgentRunner, HookContext,
    agent::{OutcomeAction, OutcomeEvent, StepEventKind},
    completion::PromptError,
    tool::{DynamicTool, ToolContext, ToolExecutionError, ToolOutput},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::Instrument;

use super::{
    Adapter, Caller, Kind,
    call::{Call, Definition, Running, Stop},
    hook::for_model,
};

type Reply = Result<String, ToolExecutionError>;

#[derive(Deserialize)]
struct Input {
    prompt: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Foreground,
    Background,
}

impl Adapter {
    /// `agent` as a tool of its own name, which answers with the agent's reply. What providers
    /// refuse in a tool's name, such as a space, becomes `_`.
    pub fn subagent(&self, agent: Agent) -> DynamicTool {
        self.wrap(agent, Mode::Foreground)
    }

    /// `agent` as the tool `start_NAME`, which answers at once. The agent runs on in a task of its
    /// own, and [`Self::join_tool`] gives its reply.
    pub fn background_subagent(&self, agent: Agent) -> DynamicTool {
        self.wrap(agent, Mode::Background)
    }

    fn wrap(&self, agent: Agent, mode: Mode) -> DynamicTool {
        let role = agent.name().filter(|name| !name.is_empty()).unwrap_or("subagent");
        let name = role.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_");
        let (name, how) = match mode {
            Mode::Foreground => (name, "and wait for its reply."),
            Mode::Background => {
                (format!("start_{name}"), "and go on. `join_subagents` gives its reply.")
            }
        };
        let about = agent.description().unwrap_or_default();
        let description =
            format!("Give the subagent `{role}` a task, {how} {about}").trim_end().into();
        let schema = json!({
            "type": "object",
            "properties": {
                "description": { "type": "string", "description": "The task in a few words." },
                "prompt": { "type": "string", "description": "The task, with all that the subagent needs to know." },
            },
            "required": ["description", "prompt"],
            "additionalProperties": false,
        });
        let (kind, adapter, agent) =
            (Kind::Subagent(Role::new(role)), self.clone(), Arc::new(agent));
        self.tool(Definition { name, description, schema }, kind, move |call, context, input| {
            adapter.clone().run(agent.clone(), mode, call, context, input)
        })
    }

    async fn run(
        self,
        agent: Arc<Agent>,
        mode: Mode,
        call: Arc<Call>,
        mut context: ToolContext,
        input: Value,
    ) -> Result<ToolOutput, ToolExecutionError> {
        // Until the ticket is taken, the hook records an error as the call's ending.
        let Input { prompt } = serde_json::from_value(input)
            .map_err(|error| ToolExecutionError::invalid_args(error.to_string()))?;
        let taken = call.dispatch.lock().take();
        let mut running = taken.ok_or_else(|| ToolExecutionError::other("it was not admitted"))?;
        let session = match self.announce(&call, &running, mode).await {
            Ok(session) => session,
            Err(error) => {
                running.finish(Answer::error()).await;
                return Err(ToolExecutionError::other(for_model(error)));
            }
        };

        running.inside.take_if(|_| mode == Mode::Background);
        let stop = Arc::new(Stop { outer: running.inside.clone(), ..Stop::default() });
        // The scopes are the caller's dispatch's, and would hide the child's own.
        context.clear_scope();
        context.insert(Caller(session.id().clone()))?;
        let meter = Meter { session, tokens: Arc::default() };
        let runner = agent.prompt(prompt).tool_context(context.with_scope(stop.clone()));
        let runner = runner.add_hook(self.hook()).add_hook(meter.clone());
        let child = Child { running, stop, started_at: meter.now(), meter };

        if mode == Mode::Background {
            let started = json!({ "status": "running", "callId": call.id, "childId": child.meter.session.id() });
            tokio::spawn(self.run_on(call, child, runner));
            return Ok(ToolOutput::json(started));
        }
        let (kind, reply) = child.run(runner).await;
        let answer = Answer::new(kind).usage(child.usage());
        child.running.finish(answer).await;
        reply.map(ToolOutput::text)
    }

    /// Records the child's session before it runs, so that depth and cancellation reach it.
    async fn announce(&self, call: &Call, running: &Running, mode: Mode) -> Result<Session, Error> {
        let child = running.ticket().child(format!("rig-{}", running.ticket().id())).await?;
        if mode == Mode::Background {
            let ack = Answer::background(JobId::parse(child.id().as_str())?);
            let ack = Signal::call_ended(call.id.clone(), ack.child(child.id().clone()));
            call.caller.record(ack.message(call.message.clone())).await?;
        }
        Ok(child)
    }

    /// If this task is dropped or panics, its ticket records the child as lost.
    async fn run_on(self, call: Arc<Call>, child: Child, runner: AgentRunner) -> Result<(), Error> {
        let (kind, reply) = child.run(runner).await;
        let id = child.meter.session.id();
        if let Ok(text) = reply {
            self.0.replies.lock().keep(id.clone(), text);
        }
        let status = match kind {
            AnswerKind::Foreground => EndStatus::Completed,
            AnswerKind::Cancelled => EndStatus::Killed,
            _ => EndStatus::Failed,
        };
        let done = Signal::job_done(JobId::parse(id.as_str())?, status).usage(child.usage());
        // What is observed is kept through failed writes, but cannot wait for room.
        match call.caller.observe(done.clone()) {
            Err(Error::Overloaded) => call.caller.record(done).await,
            observed => observed,
        }
    }
}

struct Child {
    running: Running,
    stop: Arc<Stop>,
    meter: Meter,
    started_at: Timestamp,
}

impl Child {
    /// Runs the agent to its end, or until one of its ancestors is cancelled.
    async fn run(&self, runner: AgentRunner) -> (AnswerKind, Reply) {
        let ticket = self.running.ticket();
        let stopped = async {
            ticket.stop_requested().await?;
            self.stop.is_requested.store(true, Ordering::SeqCst);
            Ok::<_, Error>(())
        };
        let result = tokio::select! {
            biased;
            Ok(()) = stopped => {
                let error = ToolExecutionError::cancelled("the subagent was cancelled");
                return (AnswerKind::Cancelled, Err(error));
            }
            result = Box::pin(async { runner.await }).instrument(ticket.span()) => result,
        };
        let kind = match &result {
            Ok(_) => AnswerKind::Foreground,
            Err(PromptError::Cancelled { .. }) => AnswerKind::Cancelled,
            Err(_) => AnswerKind::Error,
        };
        (kind, result.map(|response| response.output()).map_err(ToolExecutionError::from_error))
    }

    fn usage(&self) -> Usage {
        let ran = self.meter.now().since(self.started_at);
        let duration_ms = ran.and_then(|ran| ran.as_millis().try_into().ok());
        Usage { duration_ms, tokens: *self.meter.tokens.lock() }
    }
}

/// Counts a child's tokens as they are spent, so that one that fails is charged too.
#[derive(Clone)]
struct Meter {
    session: Session,
    tokens: Arc<Mutex<Option<u64>>>,
}

impl Meter {
    fn now(&self) -> Timestamp {
        self.session.flow().clock().now()
    }
}

impl AgentHook for Meter {
    fn observes(&self, kind: StepEventKind) -> bool {
        kind == StepEventKind::CompletionDispatch
    }

    async fn on_outcome(&self, _: &HookContext, event: OutcomeEvent<'_>) -> OutcomeAction {
        // A background child is lost after a silence. A full queue costs only this sign of life.
        self.session.observe(Signal::Heartbeat).ok();
        let spent = event.completion().and_then(|response| {
            let usage = &response.usage;
            usage.total_tokens.or_else(|| usage.input_tokens?.checked_add(usage.output_tokens?))
        });
        if let Some(spent) = spent {
            let mut tokens = self.tokens.lock();
            *tokens = Some(tokens.unwrap_or(0).saturating_add(spent));
        }
        OutcomeAction::Proceed
    }
}
