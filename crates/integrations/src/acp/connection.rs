//! One agent process and the protocol on its pipes. However it ends, it ends with a reason.

use std::{
    borrow::Cow,
    future::ready,
    io,
    path::Path,
    pin::pin,
    sync::{Arc, OnceLock},
    time::Duration,
};

use agent_client_protocol::{
    Agent, Client, JsonRpcRequest, Lines, is_incoming_transport_closed, on_receive_notification,
    on_receive_request,
    v1::{
        ConnectionTo,
        schema::{CancelNotification, RequestPermissionRequest, SessionId, SessionNotification},
    },
};
use flowledger::{acceptance::Redactor, input::checked_json};
use futures_util::{StreamExt, sink};
use serde::{Deserialize, de::IgnoredAny};
use tokio::{
    io::AsyncWriteExt,
    process::{ChildStdin, ChildStdout},
    sync::{oneshot, watch},
    time::timeout,
};
use tokio_util::{
    codec::{FramedRead, LinesCodec, LinesCodecError},
    sync::{CancellationToken, DropGuard},
};

use super::{AcpHostBuilder, LINE_BYTES_MAX, listener::Listener, process::Process};

/// A process's exit and the end of its output come in either order, but this close together.
const EXIT_SPREAD: Duration = Duration::from_millis(500);
const QUOTE_CHARS_MAX: usize = 500;

/// Dropping it ends the agent.
pub(super) struct Connection {
    agent: ConnectionTo<Agent>,
    line: Arc<Line>,
    ending: watch::Receiver<Option<String>>,
    _owner: DropGuard,
}

#[derive(Default)]
struct Line {
    redactor: Redactor,
    cut: CancellationToken,
    /// Why we cut it, if we did.
    reason: OnceLock<String>,
}

impl Line {
    fn hang_up(&self, reason: impl Into<String>) {
        self.reason.get_or_init(|| reason.into());
        self.cut.cancel();
    }
}

impl Connection {
    pub(super) async fn open(
        settings: &AcpHostBuilder,
        directory: &Path,
        listener: Arc<Listener>,
    ) -> Result<Self, String> {
        let (process, input, output) = Process::start(settings, directory).map_err(|cause| {
            format!("cannot start the agent `{}`: {cause}", settings.program.display())
        })?;
        let line = Arc::new(Line { redactor: settings.redactor.clone(), ..Line::default() });
        let (connected, agent) = oneshot::channel();
        let (ended, ending) = watch::channel(None);
        let owner = line.cut.clone().drop_guard();
        let talk = talk(input, output, listener, line.clone(), connected);
        let supervised = supervise(process, talk, line.clone());
        tokio::spawn(async move { ended.send_replace(Some(supervised.await)) });
        match agent.await {
            Ok(agent) => Ok(Self { agent, line, ending, _owner: owner }),
            Err(_) => Err(reason(ending).await),
        }
    }

    pub(super) async fn ask<R: JsonRpcRequest>(&self, request: R) -> Result<R::Response, String> {
        let method = request.method().to_owned();
        let answer = tokio::select! {
            biased;
            answer = self.agent.send_request(request).block_task() => answer,
            reason = self.ended() => return Err(reason),
        };
        let error = match answer {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        if is_incoming_transport_closed(&error) || self.line.cut.is_cancelled() {
            return Err(self.ended().await);
        }
        let detail = error.data.map_or_default(|data| format!(" {data}"));
        let message = quote_start(&(error.message + &detail), &self.line.redactor);
        Err(format!("the agent failed `{method}`: {message}"))
    }

    pub(super) fn cancel_turn(&self, session: &SessionId) {
        let _ = self.agent.send_notification(CancelNotification::new(session.clone()));
    }

    /// Ends the agent's process group. `reason` goes to whoever still waits for an answer.
    pub(super) async fn hang_up(&self, reason: &str) {
        self.line.hang_up(reason);
        self.ended().await;
    }

    /// Completes once the process group is gone.
    pub(super) async fn ended(&self) -> String {
        reason(self.ending.clone()).await
    }

    pub(super) fn is_up(&self) -> bool {
        !self.line.cut.is_cancelled()
    }
}

async fn reason(mut ending: watch::Receiver<Option<String>>) -> String {
    let ended = ending.wait_for(Option::is_some).await.ok().and_then(|reason| reason.clone());
    ended.unwrap_or_else(|| "the connection to the agent broke".to_owned())
}

async fn supervise(mut process: Process, talk: impl Future, line: Arc<Line>) -> String {
    let mut talk = pin!(talk);
    let status = tokio::select! {
        biased;
        () = line.cut.cancelled() => None,
        _ = &mut talk => timeout(EXIT_SPREAD, process.exited()).await.ok().flatten(),
        status = process.exited() => {
            let _ = timeout(EXIT_SPREAD, &mut talk).await;
            status
        }
    };
    line.cut.cancel();
    let last_words = quote_end(&process.end().await, &line.redactor);
    line.reason.get().cloned().unwrap_or_else(|| {
        let how = status.map_or("closed its output".to_owned(), |it| format!("ended ({it})"));
        let colon = if last_words.is_empty() { "" } else { ": " };
        format!("the agent {how}{colon}{last_words}")
    })
}

/// Speaks the protocol until the agent's output ends.
async fn talk(
    input: ChildStdin,
    output: ChildStdout,
    listener: Arc<Listener>,
    line: Arc<Line>,
    connected: oneshot::Sender<ConnectionTo<Agent>>,
) {
    let outgoing = sink::unfold(input, |mut input, message: String| async move {
        // An agent that has stopped reading shows as one that exits or falls silent.
        let _ = input.write_all((message + "\n").as_bytes()).await;
        io::Result::Ok(input)
    });
    let reader = line.clone();
    let incoming = FramedRead::new(output, LinesCodec::new_with_max_length(LINE_BYTES_MAX))
        .filter(|read| ready(!read.as_ref().is_ok_and(|text| text.trim().is_empty())))
        .filter_map(move |read| {
            ready(message(read, &reader.redactor).map_err(|why| reader.hang_up(why)).ok())
        })
        .map(Ok);

    let (asked, hearer) = (listener.clone(), line.clone());
    let talked = Client
        .v1()
        .on_receive_notification(
            async move |news: SessionNotification, _| {
                listener.hear(news).await.unwrap_or_else(|why| hearer.hang_up(why));
                Ok(())
            },
            on_receive_notification!(),
        )
        .on_receive_request(
            async move |request: RequestPermissionRequest, responder, _| {
                asked.decide(request, responder);
                Ok(())
            },
            on_receive_request!(),
        )
        .connect_with(Lines::new(outgoing, incoming), async |agent| {
            let _ = connected.send(agent.clone());
            agent.incoming_closed().await;
            Ok(())
        })
        .await;
    if let Err(error) = talked {
        line.hang_up(format!(
            "the agent broke the protocol: {}",
            quote_start(&error.message, &line.redactor)
        ));
    }
}

#[derive(Deserialize)]
struct Envelope {
    jsonrpc: String,
    method: Option<String>,
    id: Option<IgnoredAny>,
}

/// The line, if it is a message. The protocol's crate would skip any other, and wait for ever.
fn message(read: Result<String, LinesCodecError>, redactor: &Redactor) -> Result<String, String> {
    let is_message = |text: &str| {
        serde_json::from_str(text).is_ok_and(|Envelope { jsonrpc, method, id }| {
            jsonrpc == "2.0" && (method.is_some() || id.is_some())
        })
    };
    match read {
        Ok(text) if is_message(&text) => checked_json(&text)
            .map(Cow::into_owned)
            .map_err(|cause| format!("the agent wrote a message that cannot be read: {cause}")),
        Ok(text) => Err(format!(
            "the agent wrote a line that is not JSON-RPC: {}",
            quote_start(&text, redactor)
        )),
        Err(LinesCodecError::MaxLineLengthExceeded) => {
            Err(format!("the agent wrote a line of over {LINE_BYTES_MAX} bytes"))
        }
        Err(LinesCodecError::Io(cause)) => Err(format!("cannot read the agent's output: {cause}")),
    }
}

fn quote_start(text: &str, redactor: &Redactor) -> String {
    redactor.redact(text).trim().chars().take(QUOTE_CHARS_MAX).collect()
}

fn quote_end(text: &str, redactor: &Redactor) -> String {
    let text = redactor.redact(text.trim());
    text.chars().skip(text.chars().count().saturating_sub(QUOTE_CHARS_MAX)).collect()
}
