//! Reading a client's lines. rmcp's own reader skips a request that it cannot parse, such as one
//! with a string that JavaScript cut, and the client then waits for ever.

use std::io;

use flowledger::input::{Line, Lines, SUBSTITUTE, parse_json};
use futures_util::{FutureExt, future::BoxFuture};
use rmcp::{
    ErrorData, RoleServer,
    model::{ClientJsonRpcMessage, RequestId, ServerJsonRpcMessage},
    transport::{Transport, async_rw::AsyncRwTransport},
};
use serde::{Deserialize, de::IgnoredAny};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader, Empty};

use super::REQUEST_BYTES_MAX;

pub(super) struct JsonLines<R, W: AsyncWrite> {
    input: BufReader<R>,
    lines: Lines,
    output: AsyncRwTransport<RoleServer, Empty, W>,
    /// Kept here, since `receive` can be dropped while it writes one.
    refusal: Option<BoxFuture<'static, io::Result<()>>>,
}

impl<R: AsyncRead, W: AsyncWrite + Send + Unpin + 'static> JsonLines<R, W> {
    pub(super) fn new(input: R, output: W) -> Self {
        let output = AsyncRwTransport::new(tokio::io::empty(), output);
        Self { input: BufReader::new(input), lines: Lines::default(), output, refusal: None }
    }
}

impl<R, W> Transport<RoleServer> for JsonLines<R, W>
where
    R: AsyncRead + Send + Unpin,
    W: AsyncWrite + Send + Unpin + 'static,
{
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.output.send(message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            if let Some(refusal) = &mut self.refusal {
                let written = refusal.await;
                self.refusal = None;
                written.ok()?;
            }
            if let Some(line) = self.lines.next_line() {
                match read(line) {
                    Ok(message) => return Some(message),
                    Err(why) => self.refusal = refusal(line, why).map(|it| self.send(it).boxed()),
                }
            } else if self.lines.has_ended() {
                return None;
            } else {
                let bytes = self.input.fill_buf().await.ok()?;
                let length = bytes.len();
                self.lines.push(bytes);
                self.input.consume(length);
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.refusal = None;
        self.output.close().await
    }
}

fn read(line: Line<'_>) -> Result<ClientJsonRpcMessage, String> {
    if line.is_too_long || line.text.len() > REQUEST_BYTES_MAX {
        Err(format!("a request may have at most {} MiB", REQUEST_BYTES_MAX >> 20))
    } else if line.text.contains(SUBSTITUTE) {
        Err("a request must be UTF-8".to_owned())
    } else {
        parse_json(line.text).map_err(|cause| format!("this is no request: {cause}"))
    }
}

/// `None` for a notification, which is never answered.
fn refusal(line: Line<'_>, why: String) -> Option<ServerJsonRpcMessage> {
    #[derive(Deserialize)]
    struct Head {
        id: Option<RequestId>,
        method: Option<IgnoredAny>,
    }

    let id = match serde_json::from_str(&line.text.replace(SUBSTITUTE, "")) {
        Ok(Head { id: None, method: Some(_) }) => return None,
        head => head.ok().and_then(|head| head.id),
    };
    Some(ServerJsonRpcMessage::error(ErrorData::invalid_request(why, None), id))
}
