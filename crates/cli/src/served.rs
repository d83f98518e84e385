//! How `board`, `import` and `mcp` are served by a running `flowledger serve`: one request for each
//! connection.

use std::{env, path::Path, path::PathBuf};

use anyhow::{Context, Result};
use flowledger::{CallId, SessionId, board, import::Summary};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::socket::Connection;

pub(crate) const SOCKET: &str = "serve";
/// Where `serve` and a person's commands look for the token.
pub(crate) const TOKEN_VARIABLE: &str = "FLOWLEDGER_TOKEN";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Request {
    /// Without the token it is an agent's, whatever it says.
    Act {
        request: Box<board::Request>,
        token: Option<String>,
    },
    /// The file's bytes follow.
    ImportBoard {
        length: usize,
        token: Option<String>,
    },
    ImportLogs(Logs),
    Tool {
        name: String,
        caller: Caller,
        call: CallId,
        input: Value,
    },
}

/// What one pass of an import is to read.
#[derive(Serialize, Deserialize)]
pub(crate) struct Logs {
    pub(crate) paths: Vec<PathBuf>,
    pub(crate) again: bool,
    pub(crate) dsh_tools: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Caller {
    /// An agent that `serve` started.
    Ticket(String),
    Named(SessionId),
}

/// Any number of `News`, then one of the others.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Reply<T> {
    News(News),
    Done(T),
    Refused(Refusal),
}

/// How an import is going.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum News {
    Progress { done: u64, total: u64 },
    Problem(String),
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Refusal {
    pub(crate) code: String,
    pub(crate) message: String,
}

impl Refusal {
    pub(crate) fn new(code: &str, message: impl ToString) -> Self {
        Self { code: code.to_owned(), message: message.to_string() }
    }
}

pub(crate) fn token() -> Option<String> {
    let token = env::var_os(TOKEN_VARIABLE)?;
    Some(token.to_string_lossy().trim().to_owned()).filter(|token| !token.is_empty())
}

pub(crate) struct Client(Connection);

impl Client {
    /// `None` if no `serve` has the ledger in `dir`.
    pub(crate) async fn connect(dir: &Path) -> Option<Self> {
        Connection::to(dir, SOCKET).await.map(Self)
    }

    pub(crate) async fn act(self, request: board::Request) -> Result<board::Reply> {
        self.ask(&Request::Act { request: Box::new(request), token: token() }, &[], drop).await
    }

    pub(crate) async fn import_board(self, file: &[u8]) -> Result<board::Reply> {
        self.ask(&Request::ImportBoard { length: file.len(), token: token() }, file, drop).await
    }

    pub(crate) async fn import_logs(self, logs: Logs, tell: impl FnMut(News)) -> Result<Summary> {
        self.ask(&Request::ImportLogs(logs), &[], tell).await
    }

    pub(crate) async fn ask<T: DeserializeOwned>(
        mut self,
        request: &Request,
        body: &[u8],
        mut tell: impl FnMut(News),
    ) -> Result<T> {
        // A refusal can come before all is sent, and says more than the broken pipe does.
        if self.0.send(request).await.is_ok() {
            let _ = self.0.send_bytes(body).await;
        }
        loop {
            match self.0.receive().await.context("`flowledger serve` did not answer")? {
                Reply::News(news) => tell(news),
                Reply::Done(answer) => return Ok(answer),
                Reply::Refused(refusal) => return Err(refusal.into()),
            }
        }
    }
}
