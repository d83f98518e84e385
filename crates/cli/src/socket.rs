//! Local sockets in the ledger's inbox, which carry one JSON object per line each way.

use std::{fs, io, path::Path, time::Duration};

use anyhow::{Result, ensure};
use flowledger::{
    inbox::{Inbox, SocketPath},
    input::parse_json,
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::oneshot,
    task::{JoinHandle, JoinSet},
    time::{sleep, timeout},
};

const MESSAGE_BYTES_MAX: u64 = 16 << 20;
/// Further callers wait to be accepted.
const CONNECTIONS_MAX: usize = 256;
/// How long a server waits for a caller to write or to read.
pub(crate) const CALLER_WAIT: Duration = Duration::from_secs(30);

pub(crate) struct Connection(BufReader<UnixStream>);

impl Connection {
    /// `None` if nothing listens on the socket `name` of the ledger in `dir`.
    pub(crate) async fn to(dir: &Path, name: &str) -> Option<Self> {
        let stream = UnixStream::connect(&Inbox::of(dir).socket(name).ok()?).await.ok()?;
        Some(Self(BufReader::new(stream)))
    }

    pub(crate) async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.send_bytes(&line).await
    }

    pub(crate) async fn send_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.0.write_all(bytes).await?)
    }

    pub(crate) async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = Vec::new();
        let mut allowed = (&mut self.0).take(MESSAGE_BYTES_MAX + 1);
        allowed.read_until(b'\n', &mut line).await?;
        let is_too_long = allowed.limit() == 0 && !line.ends_with(b"\n");
        ensure!(!is_too_long, "the message is over {} MiB", MESSAGE_BYTES_MAX >> 20);
        ensure!(line.ends_with(b"\n"), "the connection ended before its message did");
        Ok(parse_json(str::from_utf8(&line)?)?)
    }

    pub(crate) async fn receive_bytes(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).await?;
        Ok(bytes)
    }

    /// Completes when the other end, which has no more to say, has gone.
    pub(crate) async fn abandoned(&mut self) {
        let _ = tokio::io::copy(&mut self.0, &mut tokio::io::sink()).await;
    }
}

/// Serves connections until it is dropped or drained.
pub(crate) struct Server {
    file: Option<SocketFile>,
    drain: Option<oneshot::Sender<()>>,
    task: JoinHandle<()>,
}

impl Server {
    /// Only the ledger's owner may do this.
    pub(crate) fn listen<F>(
        dir: &Path,
        name: &str,
        serve: impl Fn(Connection) -> F + Send + 'static,
    ) -> io::Result<Self>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (listener, address) = Inbox::of(dir).bind(name, |path| UnixListener::bind(path))?;
        let (drain, mut drained) = oneshot::channel();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    biased;
                    // A caller that gets no reply says so itself.
                    Some(_) = connections.join_next() => {}
                    accepted = listener.accept(), if connections.len() < CONNECTIONS_MAX => match accepted {
                        Ok((stream, _)) => {
                            connections.spawn(serve(Connection(BufReader::new(stream))));
                        }
                        // Most likely the process is out of file descriptors for now.
                        Err(_) => sleep(Duration::from_millis(50)).await,
                    },
                    _ = &mut drained => break,
                }
            }
            drop(listener);
            while connections.join_next().await.is_some() {}
        });
        Ok(Self { file: Some(SocketFile(address)), drain: Some(drain), task })
    }

    /// Takes no more callers, and gives those that it has up to `limit`.
    pub(crate) async fn drain(mut self, limit: Duration) {
        (self.file, self.drain) = (None, None);
        let _ = timeout(limit, &mut self.task).await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// A socket's file, which goes when this is dropped.
struct SocketFile(SocketPath);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
