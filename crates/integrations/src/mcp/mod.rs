//! Serves [`Tool`]s to one agent over the Model Context Protocol.
//!
//! ```no_run
//! # async fn example(board: flowledger::board::Board) -> Result<(), Box<dyn std::error::Error>> {
//! # let (input, output) = tokio::io::simplex(1);
//! flowledger_integrations::mcp::serve(board.tools(), "chat-42".parse()?, input, output).await?;
//! # Ok(())
//! # }
//! ```

mod transport;

use std::{
    io,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use flowledger::{
    CallId, SessionId,
    board::{Tool, ToolCall},
};
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        self, CallToolRequestParams, CallToolResponse, CallToolResult, Implementation,
        ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities,
        ServerConfig,
    },
    service::{RequestContext, ServerInitializeError},
};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use uuid::Uuid;

use self::transport::JsonLines;

/// A longer request is refused, and the server goes on.
pub const REQUEST_BYTES_MAX: usize = 1024 * 1024;
/// Clients give up on a call that is quiet for a minute, and joins and claims take longer.
const PROGRESS_PERIOD: Duration = Duration::from_secs(10);

/// Answers the requests on `input` until it ends. Every call is made as `session`.
pub async fn serve(
    tools: Vec<Tool>,
    session: SessionId,
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin + 'static,
) -> io::Result<()> {
    let server = Server { tools, session, connection: Uuid::new_v4(), calls: AtomicU64::new(0) };
    match server.serve(JsonLines::new(input, output)).await {
        Ok(running) => running.waiting().await.map(drop).map_err(io::Error::other),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(ServerInitializeError::TransportError { error, .. }) => {
            match error.error.downcast::<io::Error>() {
                // The client has gone, as when its input ends.
                Ok(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
                Ok(cause) => Err(*cause),
                Err(other) => Err(io::Error::other(other)),
            }
        }
        Err(error) => Err(io::Error::other(error)),
    }
}

struct Server {
    tools: Vec<Tool>,
    session: SessionId,
    /// Request ids restart with every connection, and the board takes a repeated id for a retry.
    connection: Uuid,
    calls: AtomicU64,
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("flowledger", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _page: Option<PaginatedRequestParams>,
        _context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let described = self.tools.iter().map(|tool| {
            let schema = tool.input_schema.as_object().cloned().unwrap_or_default();
            model::Tool::new(tool.name, tool.description, schema)
        });
        Ok(ListToolsResult::with_all_items(described.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let tool = self.tools.iter().find(|tool| tool.name == request.name);
        let tool = tool.ok_or_else(|| ErrorData::invalid_params("there is no such tool", None))?;
        let number = self.calls.fetch_add(1, Ordering::Relaxed);
        let id = CallId::parse(&format!("{}-{number}", self.connection.simple()));
        let id = id.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        let input = request.arguments.map_or(Value::Null, Value::Object);
        let answer = tokio::select! {
            biased;
            answer = tool.call(ToolCall::new(self.session.clone(), id, input)) => answer,
            () = context.ct.cancelled() => return Err(ErrorData::internal_error("cancelled", None)),
            never = show_progress(&context) => never,
        };
        let is_ok = answer["ok"] == true;
        let result =
            if is_ok { CallToolResult::structured } else { CallToolResult::structured_error };
        Ok(result(answer).into())
    }
}

async fn show_progress(context: &RequestContext<RoleServer>) -> ! {
    let Some(token) = context.meta.get_progress_token() else { std::future::pending().await };
    let mut waited = Duration::ZERO;
    loop {
        tokio::time::sleep(PROGRESS_PERIOD).await;
        waited += PROGRESS_PERIOD;
        let progress = ProgressNotificationParam::new(token.clone(), waited.as_secs_f64());
        let _ = context.peer.notify_progress(progress).await;
    }
}
