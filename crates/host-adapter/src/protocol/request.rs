use flowledger_ledger::{
    event::GatedTool,
    ids::{CallId, DispatchId, HostName, MessageId, SessionId, WorkflowId},
    input::parse_json,
    read_model::Filter,
    signal::{Hint, Observation, Optional, Whole},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use smol_str::SmolStr;

use super::{Failure, JudgeScript};
use crate::board::{self, Page, TaskId};

/// The `op` of each [`Signal`](crate::Signal).
const SIGNAL_OPS: [&str; 14] = [
    "call-started",
    "call-ended",
    "unkeyed-ack",
    "job-done",
    "child-done",
    "child-announced",
    "progress",
    "heartbeat",
    "child-heartbeat",
    "run-reported",
    "session-titled",
    "session-ended",
    "session-event",
    "logs-read",
];

/// One call of the API. Read it with [`Request::parse`].
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "kebab-case", rename_all_fields = "camelCase")]
#[expect(missing_docs, reason = "each variant links to the method whose arguments it holds")]
#[non_exhaustive]
pub enum Request {
    /// [`Flow::host_restarted`](crate::Flow::host_restarted).
    HostRestarted { host: Option<HostName> },
    /// [`Session::admit`](crate::Session::admit).
    Admit(Admit),
    /// [`Session::join`](crate::Session::join).
    Join(JoinRequest),
    /// [`Session::cancel_within`](crate::Session::cancel_within).
    Cancel { session: SessionId, wait_ms: Option<Whole> },
    /// [`Session::abandon`](crate::Session::abandon).
    Abandon(Call),
    /// [`Session::pick`](crate::Session::pick).
    Pick { session: SessionId, workflow: WorkflowId },
    /// [`Session::set_hint`](crate::Session::set_hint).
    SetHint { session: SessionId, hint: Hint },
    /// [`Session::detach`](crate::Session::detach).
    Detach { session: SessionId },
    /// [`Session::workflow`](crate::Session::workflow).
    Workflow { session: SessionId },
    /// [`Session::gate`](crate::Session::gate).
    Gate {
        session: SessionId,
        tool: GatedTool,
        #[serde(default)]
        arguments: Value,
    },
    /// [`Session::answer_gate`](crate::Session::answer_gate).
    AnswerGate { session: SessionId, name: String, allow: bool },
    /// [`Reader::dispatches`](crate::Reader::dispatches).
    Dispatches(Box<Filter>),
    /// [`Reader::tree`](crate::Reader::tree).
    Tree(Box<Filter>),
    /// [`Reader::flow_view`](crate::Reader::flow_view).
    Flow { workflow: Option<WorkflowId>, session: Option<SessionId>, limit: Option<f64> },
    /// [`Flow::counters`](crate::Flow::counters).
    Counters,
    /// [`ManualClock::advance`](crate::ManualClock::advance).
    Advance { ms: Whole },
    /// [`Board::task_page`](board::Board::task_page).
    Task {
        task_id: TaskId,
        #[serde(flatten)]
        page: Page,
    },
    /// [`Board::list`](board::Board::list) and [`Board::summary`](board::Board::summary).
    Tasks {
        #[serde(default)]
        filter: board::Filter,
    },
    /// [`Board::turn_ended`](board::Board::turn_ended), for the session of a card's open execution.
    TurnEnded { task_id: TaskId, reason: String },
    /// [`Board::claim`](board::Board::claim), for the session of a card's last execution.
    Claim { task_id: TaskId, judge: JudgeScript },
    /// [`Board::act`](board::Board::act).
    Board(Box<board::Request>),
    /// [`Flow::record`](crate::Flow::record). A line may also be the observation alone.
    Signal { observation: Box<Observation> },
}

/// Names a call.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Call {
    /// The caller.
    pub session: SessionId,
    /// The host's id for the call.
    pub call_id: CallId,
    /// As in the call's start.
    #[serde(default)]
    pub message_id: Optional<MessageId>,
}

impl Call {
    pub(super) fn dispatch(&self) -> DispatchId {
        DispatchId::of(&self.session, &self.call_id, self.message_id.get())
    }
}

/// Asks for a slot.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Admit {
    /// The call that is about to start.
    #[serde(flatten)]
    pub call: Call,
    /// The host that will start it.
    pub host: Option<HostName>,
    /// Selects the session's workflow.
    pub hint: Option<Box<Hint>>,
    /// How long to queue at the cap.
    pub wait_ms: Option<Whole>,
}

/// Waits for a session's children.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinRequest {
    /// The caller.
    pub session: SessionId,
    /// Absent or empty: all its calls.
    pub call_ids: Option<Vec<CallId>>,
    /// Absent: all.
    #[serde(rename = "for")]
    pub until: Option<JoinFor>,
    /// Absent: it only looks.
    pub wait_ms: Option<Whole>,
    /// Whether the reply marks its endings as collected. Absent: it does.
    pub ack: Option<bool>,
}

/// What a join waits for: `"all"`, `"any"` or a number of uncollected endings.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", expecting = r#"`for` must be "all", "any" or a number"#)]
pub enum JoinFor {
    /// That none is running or queued.
    All,
    /// One uncollected ending.
    Any,
    /// This many.
    #[serde(untagged)]
    AtLeast(usize),
}

/// What every line has, whatever its `op`.
#[derive(Deserialize)]
#[serde(expecting = "a JSON object with an `op`")]
struct Head {
    /// The sender's own, and opaque.
    id: Option<Value>,
    #[serde(default)]
    op: Optional<SmolStr>,
}

impl Request {
    /// Reads a line. Also returns the `id` to echo, if that much can be read.
    pub fn parse(line: &str) -> (Option<Value>, Result<Self, Failure>) {
        if !line.trim_start().starts_with('{') {
            return (None, Err(Failure::bad_request("a request is a JSON object with an `op`")));
        }
        let Head { id, op } = match parse_json(line) {
            Ok(head) => head,
            Err(error) => return (None, Err(Failure::bad_request(error))),
        };
        let request = match op.get() {
            None => Err(Failure::bad_request("`op` must be a string")),
            Some(op) if SIGNAL_OPS.contains(&op.as_str()) => {
                parse_json::<Observation>(line).map(Self::from).map_err(Failure::bad_request)
            }
            Some(op) if op == "board" => {
                super::board::parse(line).map(Self::Board).map_err(Failure::bad_request)
            }
            Some(op) => parse_json(line).map_err(|error| {
                // The parser would list the ops, but without those of signals.
                if error.to_string().starts_with(&format!("unknown variant `{op}`")) {
                    return Failure::bad_request(format!("there is no op {op:?}"));
                }
                Failure::bad_request(error)
            }),
        };
        (id, request)
    }
}

impl From<Observation> for Request {
    fn from(observation: Observation) -> Self {
        Self::Signal { observation: Box::new(observation) }
    }
}
