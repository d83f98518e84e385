//! A model server that answers as a test tells it, in either wire format.

use std::{collections::BTreeMap, io, sync::Arc};

use flowledger_integrations::judge::{LlmJudge, LlmJudgeBuilder, Wire};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::watch,
};

#[derive(Clone)]
pub(super) struct Request {
    pub(super) line: String,
    pub(super) headers: BTreeMap<String, String>,
    pub(super) body: Value,
}

impl Request {
    pub(super) fn prompt(&self) -> &str {
        let content = &self.body["messages"][0]["content"];
        content.as_str().or(content[0]["text"].as_str()).expect("one user message")
    }
}

pub(super) enum Reply {
    Says(String),
    CutShort(String),
    /// A status, one header line and a body.
    Raw(u16, String, String),
    /// A status, and a body that never ends.
    Endless(u16),
    Hangs,
    HangsUp,
}

type Script = dyn Fn(&Request) -> Reply + Send + Sync;

pub(super) struct Server {
    pub(super) url: String,
    wire: Wire,
    seen: watch::Sender<Vec<Request>>,
}

impl Server {
    pub(super) async fn start(
        wire: Wire,
        script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let url = format!("http://{}/v1", listener.local_addr().expect("an address"));
        let server = Self { url, wire, seen: watch::Sender::default() };
        let (seen, script): (_, Arc<Script>) = (server.seen.clone(), Arc::new(script));
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, wire, seen.clone(), script.clone()));
            }
        });
        server
    }

    pub(super) fn judge(&self) -> LlmJudgeBuilder {
        LlmJudge::builder(self.wire, "heron-2").base_url(&self.url).key(super::KEY)
    }

    pub(super) fn requests(&self) -> Vec<Request> {
        self.seen.borrow().clone()
    }

    pub(super) async fn asked(&self, count: usize) {
        let mut seen = self.seen.subscribe();
        super::soon(seen.wait_for(|seen| seen.len() >= count)).await.expect("the server runs");
    }
}

async fn serve(
    stream: TcpStream,
    wire: Wire,
    seen: watch::Sender<Vec<Request>>,
    script: Arc<Script>,
) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let request = read_request(&mut stream).await?;
    let reply = script(&request);
    seen.send_modify(|seen| seen.push(request));

    let json = || "content-type: application/json".to_owned();
    let (status, header, body) = match reply {
        Reply::Says(text) => (200, json(), completion(wire, &text, false)),
        Reply::CutShort(text) => (200, json(), completion(wire, &text, true)),
        Reply::Raw(status, header, body) => (status, header, body),
        Reply::Endless(status) => {
            stream.write_all(format!("HTTP/1.1 {status} X\r\n\r\n").as_bytes()).await?;
            return tokio::io::copy(&mut tokio::io::repeat(b' '), &mut stream).await.map(drop);
        }
        Reply::Hangs => return stream.read_u8().await.map(drop),
        Reply::HangsUp => return Ok(()),
    };
    let head = format!("HTTP/1.1 {status} X\r\n{header}\r\nconnection: close");
    stream
        .write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes())
        .await
}

async fn read_request(stream: &mut BufReader<TcpStream>) -> io::Result<Request> {
    let mut lines = (&mut *stream).lines();
    let line = lines.next_line().await?.ok_or(io::ErrorKind::UnexpectedEof)?;
    let mut headers = BTreeMap::new();
    while let Some((name, value)) = lines.next_line().await?.unwrap_or_default().split_once(": ") {
        headers.insert(name.to_lowercase(), value.to_owned());
    }
    let length = headers.get("content-length").and_then(|length| length.parse().ok());
    let mut body = vec![0; length.unwrap_or_default()];
    stream.read_exact(&mut body).await?;
    Ok(Request { line, headers, body: serde_json::from_slice(&body)? })
}

fn completion(wire: Wire, text: &str, is_cut: bool) -> String {
    let body = if wire == Wire::Anthropic {
        json!({
            "type": "message", "role": "assistant", "model": "heron-2",
            "content": [{"type": "text", "text": text}],
            "stop_reason": if is_cut { "max_tokens" } else { "end_turn" },
            "usage": {"input_tokens": 100, "output_tokens": 10},
        })
    } else {
        json!({
            "object": "chat.completion", "model": "heron-2",
            "choices": [{
                "index": 0,
                "message": {"role": "assistant", "content": text},
                "finish_reason": if is_cut { "length" } else { "stop" },
            }],
            "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
        })
    };
    body.to_string()
}
