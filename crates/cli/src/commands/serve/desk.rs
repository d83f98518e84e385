//! Answers the requests of `board`, `import` and `mcp`.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use flowledger::{
    CallId, Flow,
    board::{
        self, Actor, BOARD_FILE_BYTES_MAX, Board, BoardError, BoardFile, ImportError, JOIN_TOOL,
        Tool, ToolCall,
    },
};
use flowledger_integrations::acp::AcpHost;
use serde::Serialize;
use serde_json::Value;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    commands::{import::OwnImporter, mcp},
    served::{Caller, Logs, Refusal, Reply, Request, TOKEN_VARIABLE},
    socket::{CALLER_WAIT, Connection},
    token::Token,
};

/// When `serve` stops, a tool that still has no answer after this is one that waits.
const TOOL_DRAIN_TIME: Duration = Duration::from_secs(1);
/// News for a caller that has fallen this far behind is dropped. The summary counts everything.
const NEWS_QUEUED_MAX: usize = 4096;

pub(super) struct Desk {
    pub(super) importer: OwnImporter,
    board: Board,
    tools: Vec<Tool>,
    host: Option<AcpHost>,
    token: Token,
    stopping: CancellationToken,
}

impl Desk {
    pub(super) async fn open(
        flow: &Flow,
        host: Option<&AcpHost>,
        token: Token,
        stopping: CancellationToken,
    ) -> Result<Self> {
        let (board, host) = (flow.board().await?, host.cloned());
        let tools = mcp::tools(flow, host.clone()).await?;
        Ok(Self { importer: OwnImporter::of(flow), board, tools, host, token, stopping })
    }

    pub(super) async fn serve(self: Arc<Self>, mut caller: Connection) -> Result<()> {
        match timeout(CALLER_WAIT, caller.receive()).await? {
            Ok(Request::Act { request, token }) => {
                reply(caller, self.act(*request, token).await).await
            }
            Ok(Request::ImportBoard { length, token }) => {
                let imported = self.import_board(&mut caller, length, token).await;
                reply(caller, imported).await
            }
            Ok(Request::ImportLogs(logs)) => self.import_logs(caller, logs).await,
            Ok(Request::Tool { name, caller: who, call, input }) => {
                let answer = tokio::select! {
                    biased;
                    answer = self.call(&name, who, call, input) => answer,
                    // So that a join that was given up collects nothing.
                    () = caller.abandoned() => return Ok(()),
                    () = async { self.stopping.cancelled().await; sleep(TOOL_DRAIN_TIME).await } => {
                        Err(Refusal::new("stopped", "`flowledger serve` is stopping; call again"))
                    }
                };
                reply(caller, answer).await
            }
            Err(unfit) => reply::<()>(caller, Err(Refusal::new("bad-request", unfit))).await,
        }
    }

    fn actor(&self, token: Option<String>) -> Result<Actor, Refusal> {
        match token {
            None => Ok(Actor::Agent),
            Some(token) if self.token.admits(&token) => Ok(Actor::Person),
            Some(_) => Err(needs_token(&format!("{TOKEN_VARIABLE} is out of date or wrong"))),
        }
    }

    async fn act(
        &self,
        mut request: board::Request,
        token: Option<String>,
    ) -> Result<board::Reply, Refusal> {
        if self.actor(token)? == Actor::Agent {
            request.actor = Actor::Agent;
        }
        self.board.act(request).await.map_err(refusal)
    }

    async fn import_board(
        &self,
        caller: &mut Connection,
        length: usize,
        token: Option<String>,
    ) -> Result<board::Reply, Refusal> {
        let malformed = |error: ImportError| refusal(board::Refusal::from(error).into());
        if self.actor(token)? == Actor::Agent {
            return Err(refusal(board::Refusal::Forbidden("import cards").into()));
        }
        if length > BOARD_FILE_BYTES_MAX {
            return Err(malformed(ImportError::TooLarge));
        }
        let Ok(Ok(bytes)) = timeout(CALLER_WAIT, caller.receive_bytes(length)).await else {
            return Err(Refusal::new("bad-request", "the file was cut short"));
        };
        self.board.import(BoardFile::parse(&bytes).map_err(malformed)?).await.map_err(refusal)
    }

    async fn import_logs(&self, mut caller: Connection, logs: Logs) -> Result<()> {
        let (tell, mut told) = mpsc::channel(NEWS_QUEUED_MAX);
        let importing = self.importer.import(logs, move |news| drop(tell.try_send(news)));
        let telling = async {
            while let Some(news) = told.recv().await {
                timeout(CALLER_WAIT, caller.send(&Reply::<()>::News(news))).await??;
            }
            anyhow::Ok(())
        };
        let (summary, told) = tokio::join!(importing, telling);
        let saved = self.importer.save().await;
        told?;
        reply(caller, saved.and(summary).map_err(|error| Refusal::new("import", error))).await
    }

    async fn call(
        &self,
        name: &str,
        caller: Caller,
        call: CallId,
        input: Value,
    ) -> Result<Value, Refusal> {
        let host = self.host.as_ref();
        let session = match caller {
            Caller::Ticket(ticket) => host.and_then(|host| host.session_of(&ticket)),
            Caller::Named(session) if host.is_some_and(|host| host.runs(&session)) => {
                return Err(Refusal::new("forbidden", "that session is running a card of its own"));
            }
            Caller::Named(session) => Some(session),
        };
        let session = session.ok_or_else(mcp::run_is_over)?;
        if let Some(host) = host.filter(|_| name == JOIN_TOOL) {
            host.catch_up_with(&session, name).await;
        }
        mcp::call(&self.tools, name, ToolCall::new(session, call, input)).await
    }
}

fn refusal(error: BoardError) -> Refusal {
    match error {
        BoardError::Refused(board::Refusal::Forbidden(_)) => needs_token(&error.to_string()),
        error => Refusal::new(error.code(), error),
    }
}

fn needs_token(why: &str) -> Refusal {
    let remedy = format!("a person sets {TOKEN_VARIABLE} to the token that `serve` printed");
    Refusal::new("forbidden", format!("{why}; {remedy}"))
}

async fn reply<T: Serialize>(mut caller: Connection, answer: Result<T, Refusal>) -> Result<()> {
    timeout(CALLER_WAIT, caller.send(&answer.map_or_else(Reply::Refused, Reply::Done))).await?
}
