//! Pipelined requests on a byte stream: one half begins them, and the other writes their replies.

use std::{io, sync::Arc};

use flowledger_ledger::input::{Line, Lines, SUBSTITUTE};
use futures_util::{
    FutureExt,
    future::{BoxFuture, poll_immediate},
};
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter},
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch},
    task::JoinSet,
};

use super::{
    Failure, REQUEST_BYTES_MAX, Reply, Request, Server,
    execute::{Begun, Hopeless},
};

/// No request is read while unwritten replies take up this much.
const BACKLOG_BYTES_MAX: usize = 32 << 20;
/// What a reply counts as, beyond the text that is known of it.
const REPLY_BYTES: usize = 512;
/// More requests that wait are refused. Pausing instead would hold up those that end the waits.
const WAITING_MAX: usize = 16_384;
const BUFFER_BYTES: usize = 64 << 10;

type Owed = (BoxFuture<'static, String>, OwnedSemaphorePermit);

/// The replies that are owed, in the order in which they will be written.
#[derive(Clone)]
struct Backlog {
    queue: mpsc::UnboundedSender<Owed>,
    room: Arc<Semaphore>,
}

impl Backlog {
    async fn owe(&self, bytes: usize, line: impl Future<Output = String> + Send + 'static) {
        let bytes = (bytes + REPLY_BYTES).min(BACKLOG_BYTES_MAX) as u32;
        if let Ok(room) = self.room.clone().acquire_many_owned(bytes).await {
            // If the writer has failed, its error ends the stream.
            let _ = self.queue.send((line.boxed(), room));
        }
    }

    async fn answer(&self, id: Option<Value>, reply: Reply) {
        let line = reply.to_line(id.as_ref());
        self.owe(line.len(), async { line }).await;
    }
}

impl Server {
    /// Answers each line of `input` with a line of `output`, until the input ends.
    ///
    /// Replies keep the order of requests, except that one that waits is answered when it ends.
    /// Blank lines are passed over, and a byte-order mark selects the encoding.
    pub async fn serve(
        &self,
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let (queue, owed) = mpsc::unbounded_channel();
        let backlog = Backlog { queue, room: Arc::new(Semaphore::new(BACKLOG_BYTES_MAX)) };
        let reading = self.read(input, backlog).map(Ok);
        tokio::try_join!(reading, write(owed, output))?.0
    }

    async fn read(&self, mut input: impl AsyncRead + Unpin, backlog: Backlog) -> io::Result<()> {
        let (give_up, hopeless) = watch::channel(false);
        let (hopeless, mut waiting) = (Hopeless(hopeless), JoinSet::new());
        let (mut lines, mut bytes) = (Lines::default(), vec![0; BUFFER_BYTES]);
        loop {
            let Some((id, request)) = lines.next_line().map(parse) else {
                if lines.has_ended() {
                    break;
                }
                let read = input.read(&mut bytes).await?;
                lines.push(&bytes[..read]);
                continue;
            };
            let begun = match request {
                Ok(request) => self.begin(request, &hopeless).await,
                Err(failure) => {
                    self.flow.count_malformed();
                    Begun::Answered(Reply::Failed(failure))
                }
            };
            match begun {
                Begun::Answered(reply) => backlog.answer(id, reply).await,
                Begun::InFlight(reply) => {
                    let id_bytes = id.as_ref().map_or(0, |id| id.to_string().len());
                    backlog.owe(id_bytes, reply.map(move |reply| reply.to_line(id.as_ref()))).await;
                }
                Begun::Waiting(reply) => {
                    while waiting.try_join_next().is_some() {}
                    if waiting.len() < WAITING_MAX {
                        let backlog = backlog.clone();
                        waiting.spawn(async move { backlog.answer(id, reply.await).await });
                    } else {
                        drop(reply);
                        let limit = format!("{WAITING_MAX} requests are waiting already");
                        backlog.answer(id, Reply::Failed(Failure::new("overloaded", limit))).await;
                    }
                }
            }
        }
        // Only a request can move a simulated clock, so no deadline will come.
        if self.simulated.is_some() {
            self.flow.flush().await.ok();
            give_up.send_replace(true);
        }
        waiting.join_all().await;
        Ok(())
    }
}

fn parse(line: Line<'_>) -> (Option<Value>, Result<Request, Failure>) {
    let fault = if line.is_too_long {
        format!("a request may have at most {} MiB", REQUEST_BYTES_MAX >> 20)
    } else if line.text.contains(SUBSTITUTE) {
        "a request is UTF-8, or UTF-16 after a byte-order mark".to_owned()
    } else {
        return Request::parse(line.text);
    };
    (None, Err(Failure::bad_request(fault)))
}

/// Flushes whenever the next reply is not ready, so a burst costs one write.
async fn write(
    mut owed: mpsc::UnboundedReceiver<Owed>,
    output: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut output = BufWriter::with_capacity(BUFFER_BYTES, output);
    loop {
        let mut next = std::pin::pin!(async {
            let (line, _room) = owed.recv().await?;
            Some(line.await)
        });
        // The runtime's budget would make a ready reply look pending.
        let line = match poll_immediate(tokio::task::unconstrained(&mut next)).await {
            Some(line) => line,
            None => {
                output.flush().await?;
                next.await
            }
        };
        let Some(line) = line else { return output.flush().await };
        output.write_all(line.as_bytes()).await?;
    }
}
