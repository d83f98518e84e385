use std::fmt::Display;

use flowledger_ledger::{
    ids::WorkflowId, pipeline::Counters, read_model::Dispatch, text::clean_text,
};
use flowledger_pairing::JoinReport;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    CancelReport, Error, Tree, acceptance::Decision, board, escape, flow_view::FlowView,
    selection::SelectionError, workflow_gate::GateDecision,
};

/// A parser's message quotes what it could not read, which may be a whole prompt.
const MESSAGE_CHARS_MAX: usize = 1024;

/// What a [`Request`](super::Request) is answered. Its fields follow `ok` and `id`.
#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
#[expect(missing_docs, reason = "the variants' docs and the field types say it all")]
#[non_exhaustive]
pub enum Reply {
    /// It is done and durable, and there is nothing to tell.
    Done,
    /// It is not done.
    Failed(Failure),
    /// To `join`.
    Join(JoinReport),
    /// To `cancel`.
    Cancel(CancelReport),
    /// To `workflow`.
    Workflow { workflow: WorkflowId },
    /// To `gate`.
    Gate(GateDecision),
    /// To `dispatches`.
    Dispatches { dispatches: Vec<Dispatch> },
    /// To `tree`.
    Tree(Tree),
    /// To `flow`.
    Flow {
        workflow: WorkflowId,
        #[serde(flatten)]
        view: FlowView,
        digest: Option<String>,
    },
    /// To `board`.
    Board(board::Reply),
    /// To `task`.
    Task { task: Box<board::TaskView> },
    /// To `tasks`.
    Tasks {
        #[serde(flatten)]
        listing: board::Listing,
        board: board::Summary,
    },
    /// To `turn-ended`: whether the board was waiting for that session.
    TurnEnded { awaited: bool },
    /// To `claim`. A denial is not `ok`.
    Claim(Decision),
    /// To `counters`.
    Counters { counters: Box<Counters> },
}

/// Why a request was not carried out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
#[error("{message}")]
#[non_exhaustive]
pub struct Failure {
    /// A stable name, such as `cap-reached`.
    pub code: String,
    /// For a person or a model.
    pub message: String,
    /// With `unbound`: the [code](SelectionError::code) of the cause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// With `unbound`: the workflows that the session could be bound to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub active_workflow_ids: Vec<WorkflowId>,
}

impl Failure {
    /// A failure with nothing but a code and a message.
    pub fn new(code: &str, message: impl Display) -> Self {
        let (code, message) = (code.to_owned(), message.to_string());
        Self { code, message, reason: None, active_workflow_ids: Vec::new() }
    }

    pub(super) fn bad_request(cause: impl Display) -> Self {
        Self::new("bad-request", clean_text(&cause.to_string(), MESSAGE_CHARS_MAX))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let mut failure = Self::new(error.code(), &error);
        if let Error::Unbound(cause) = error {
            failure.reason = Some(cause.code().to_owned());
            if let SelectionError::UnboundMultiActive { active } = cause {
                failure.active_workflow_ids = active.to_vec();
            }
        }
        failure
    }
}

impl<E: Into<Failure>> From<Result<Self, E>> for Reply {
    fn from(outcome: Result<Self, E>) -> Self {
        outcome.unwrap_or_else(|error| Self::Failed(error.into()))
    }
}

impl Reply {
    /// A workflow's view, with its digest.
    pub fn flow(workflow: WorkflowId, view: FlowView) -> Self {
        Self::Flow { workflow, digest: view.digest(), view }
    }

    /// Whether the request was carried out.
    pub fn is_ok(&self) -> bool {
        !matches!(self, Self::Failed(_) | Self::Claim(Decision { denial: Some(_), .. }))
    }

    /// The reply as a line of JSON, with its line break. It is safe to show on a terminal.
    pub fn to_line(&self, id: Option<&Value>) -> String {
        #[derive(Serialize)]
        struct Line<'a> {
            ok: bool,
            #[serde(skip_serializing_if = "Option::is_none")]
            id: Option<&'a Value>,
            #[serde(flatten)]
            reply: &'a Reply,
        }
        let json = serde_json::to_string(&Line { ok: self.is_ok(), id, reply: self });
        escape(&json.expect("a reply is an object with string keys")).into_owned() + "\n"
    }
}
