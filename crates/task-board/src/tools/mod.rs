//! Tools for agents, in a form that any host's adapter can expose.

mod handlers;
mod queries;
mod schema;

use std::{fmt, sync::Arc};

use flowledger_ledger::ids::{CallId, MessageId, SessionId};
use futures_util::{FutureExt, future::BoxFuture};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

type Answer = Result<Value, ToolError>;
type Handler = dyn Fn(ToolCall) -> BoxFuture<'static, Answer> + Send + Sync;

/// A tool: what a model is told of it, and what answers its calls.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tool {
    /// Its name.
    pub name: &'static str,
    /// What it does, for the model.
    pub description: &'static str,
    /// A JSON schema of its input.
    pub input_schema: Value,
    #[serde(skip)]
    handler: Arc<Handler>,
}

impl Tool {
    /// A tool whose `handler` answers with the fields of a JSON object.
    pub fn new<F>(
        name: &'static str,
        description: &'static str,
        input_schema: Value,
        handler: impl Fn(ToolCall) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Value, ToolError>> + Send + 'static,
    {
        Self {
            name,
            description,
            input_schema,
            handler: Arc::new(move |call| handler(call).boxed()),
        }
    }

    /// A tool whose `handler` is given a clone of `board` with each call.
    fn on<B: Clone + Send + Sync + 'static, F: Future<Output = Answer> + Send + 'static>(
        board: &B,
        name: &'static str,
        description: &'static str,
        schema: Value,
        handler: fn(B, ToolCall) -> F,
    ) -> Self {
        let board = board.clone();
        Self::new(name, description, schema, move |call| handler(board.clone(), call))
    }

    /// Answers `{"ok": true, …}` or `{"ok": false, "code": …, "message": …}`.
    pub async fn call(&self, call: ToolCall) -> Value {
        let answer = (self.handler)(call).await;
        let mut reply = Map::from_iter([("ok".to_owned(), answer.is_ok().into())]);
        if let Value::Object(fields) = answer.unwrap_or_else(|error| json!(error)) {
            reply.extend(fields);
        }
        reply.into()
    }
}

impl fmt::Debug for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tool").field(&self.name).finish()
    }
}

/// One call of a tool. A call that is delivered twice has its effect once.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// The calling session.
    pub session: SessionId,
    /// The host's id of the call.
    pub call_id: CallId,
    /// The message that holds the call, for hosts whose call ids restart in every message.
    pub message_id: Option<MessageId>,
    /// What the model passed.
    pub input: Value,
}

impl ToolCall {
    /// A call with no message id.
    pub fn new(session: SessionId, call_id: CallId, input: Value) -> Self {
        Self { session, call_id, message_id: None, input }
    }

    /// Reads the input. No input at all counts as an empty object.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ToolError> {
        let empty = json!({});
        T::deserialize(if self.input.is_null() { &empty } else { &self.input })
            .map_err(ToolError::bad_input)
    }
}

/// Why a tool did nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct ToolError {
    /// One of the few names that the tools' descriptions use.
    pub code: &'static str,
    /// The exact name of the refusal behind it.
    pub reason: &'static str,
    /// What to tell the model.
    pub message: String,
}

impl ToolError {
    /// An error with the code `refused`.
    pub fn refused(reason: &'static str, message: impl fmt::Display) -> Self {
        Self { code: "refused", reason, message: message.to_string() }
    }

    /// The input does not fit the schema.
    pub fn bad_input(problem: impl fmt::Display) -> Self {
        Self::refused("bad-request", problem)
    }

    /// An error with a code of its own.
    pub fn named(code: &'static str, message: impl fmt::Display) -> Self {
        Self { code, ..Self::refused(code, message) }
    }
}
