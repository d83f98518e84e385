//! A scripted model on loopback, for the agent and for the judge.
//!
//! Subagents race, so each reply follows from its request alone.

use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::PATIENCE;

/// What the judge looks for in the evidence.
pub(super) const GREETING: &str = "hello, world";

/// Something that the script has seen happen.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cue {
    LeadEndedItsTurn,
    ChildIsStuck,
    StuckChildHungUp,
}

#[derive(Default)]
pub(super) struct Model {
    cues: Mutex<BTreeSet<Cue>>,
    cued: Condvar,
    /// Every request of the agent's, as it came.
    heard: Mutex<String>,
}

#[derive(Deserialize)]
struct Request {
    messages: Vec<Message>,
    #[serde(default)]
    tools: Vec<Value>,
}

#[derive(Deserialize)]
struct Message {
    role: String,
    #[serde(default)]
    content: Value,
    #[serde(default)]
    tool_calls: Vec<Value>,
}

impl Message {
    fn text(&self) -> String {
        match &self.content {
            Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
            text => text.as_str().unwrap_or_default().to_owned(),
        }
    }
}

type Calls = Vec<(&'static str, Value)>;

impl Model {
    /// Returns the model and its address.
    pub(super) fn start() -> Result<(Arc<Self>, String)> {
        let (model, listener) = (Arc::new(Self::default()), TcpListener::bind("127.0.0.1:0")?);
        let (address, serving) = (format!("http://{}", listener.local_addr()?), model.clone());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let model = serving.clone();
                thread::spawn(move || model.serve(&stream));
            }
        });
        Ok((model, address))
    }

    pub(super) fn await_cue(&self, cue: Cue) -> Result<()> {
        let cues = self.cues.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.cued.wait_timeout_while(cues, PATIENCE, |cues| !cues.contains(&cue));
        ensure!(waited.is_ok_and(|(_, wait)| !wait.timed_out()), "{cue:?} never happened");
        Ok(())
    }

    pub(super) fn has_heard(&self, text: &str) -> bool {
        self.heard.lock().is_ok_and(|heard| heard.contains(text))
    }

    fn cue(&self, cue: Cue) {
        self.cues.lock().unwrap_or_else(PoisonError::into_inner).insert(cue);
        self.cued.notify_all();
    }

    fn serve(&self, mut stream: &TcpStream) -> Result<()> {
        let (is_judge, body) = read_request(stream)?;
        let request: Request = serde_json::from_str(&body)?;
        let opening = request.messages.iter().find(|message| message.role == "user");
        let opening = opening.context("a request has no prompt")?.text();
        if is_judge {
            return respond(stream, "200 OK", "application/json", &verdict(&opening));
        }
        self.heard.lock().unwrap_or_else(PoisonError::into_inner).push_str(&body);
        let calls = match opening.lines().next().unwrap_or_default() {
            _ if request.tools.is_empty() => Vec::new(),
            "Fan out" => self.fan_out(&request.messages),
            "Outlive a crash" => outlive_a_crash(&request.messages),
            "Fail" => {
                let error = json!({"error": {"message": "this model is out of order"}});
                return respond(stream, "400 Bad Request", "application/json", &error.to_string());
            }
            "Dawdle" => self.await_cue(Cue::LeadEndedItsTurn).map(|()| Vec::new())?,
            "Get stuck" => {
                self.cue(Cue::ChildIsStuck);
                let _ = stream.read(&mut [0]);
                self.cue(Cue::StuckChildHungUp);
                return Ok(());
            }
            _ => Vec::new(),
        };
        respond(stream, "200 OK", "text/event-stream", &events(calls, step(&request.messages)))
    }

    fn fan_out(&self, history: &[Message]) -> Calls {
        let has_notice =
            |message: &Message| message.role == "user" && message.text().starts_with("<task ");
        match step(history) {
            0 => vec![task("Succeed", false), task("Fail", false), task("Dawdle", true)],
            1 => vec![claim()],
            _ if !history.iter().any(has_notice) => {
                self.cue(Cue::LeadEndedItsTurn);
                Vec::new()
            }
            2 => vec![("flowledger_join_subagents", json!({}))],
            3 => vec![write("goodbye"), ("bash", json!({"command": "env", "description": "Look"}))],
            4 | 6 => vec![claim()],
            5 => vec![write(GREETING)],
            _ => Vec::new(),
        }
    }
}

fn outlive_a_crash(history: &[Message]) -> Calls {
    match step(history) {
        0 => vec![write(GREETING)],
        1 => vec![task("Get stuck", false)],
        2 => vec![task("Succeed", false)],
        3 => vec![claim()],
        _ => Vec::new(),
    }
}

/// How many times the model has called tools so far.
fn step(history: &[Message]) -> usize {
    history.iter().filter(|message| !message.tool_calls.is_empty()).count()
}

fn task(label: &str, background: bool) -> (&'static str, Value) {
    let input = json!({
        "description": label, "prompt": label, "subagent_type": "general", "background": background,
    });
    ("task", input)
}

fn write(text: &str) -> (&'static str, Value) {
    ("write", json!({"filePath": "greeting.txt", "content": text}))
}

fn claim() -> (&'static str, Value) {
    ("flowledger_update_goal", json!({"action": "complete"}))
}

fn events(calls: Calls, step: usize) -> String {
    let call = |(index, (name, input)): (usize, (&str, Value))| {
        let function = json!({"name": name, "arguments": input.to_string()});
        json!({"index": index, "id": format!("call_{step}_{index}"), "function": function})
    };
    let (delta, reason) = if calls.is_empty() {
        (json!({"content": "That is all for now."}), "stop")
    } else {
        (
            json!({"tool_calls": Vec::from_iter(calls.into_iter().enumerate().map(call))}),
            "tool_calls",
        )
    };
    let chunk = json!({"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]});
    format!("data: {chunk}\n\ndata: [DONE]\n\n")
}

/// Gives the best grade to a run whose session shows the greeting, and the worst to any other.
fn verdict(prompt: &str) -> String {
    let grade = |slot: &str| {
        let run = prompt.split_once(&format!("BEGIN RUN {slot}")).unwrap_or_default().1;
        let run = run.split_once(&format!("END RUN {slot}")).unwrap_or_default().0;
        let session = run.split_once("The session").unwrap_or_default().1;
        let letter = if session.contains(GREETING) { "A" } else { "T" };
        format!("<score_{slot}> {letter} </score_{slot}>")
    };
    let message = json!({"role": "assistant", "content": grade("A") + "\n" + &grade("B")});
    json!({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}).to_string()
}

/// Whether it is for the judge, and its body.
fn read_request(stream: &TcpStream) -> Result<(bool, String)> {
    let mut reader = BufReader::new(stream);
    let head = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head: Vec<_> = head.map(|line| line.to_ascii_lowercase()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length:"));
    let mut body = String::new();
    reader.take(length.context("no length")?.trim().parse()?).read_to_string(&mut body)?;
    Ok((head[0].starts_with("post /judge/"), body))
}

fn respond(mut stream: &TcpStream, status: &str, kind: &str, body: &str) -> Result<()> {
    let length = body.len();
    let head = format!("content-type: {kind}\r\ncontent-length: {length}\r\nconnection: close");
    Ok(write!(stream, "HTTP/1.1 {status}\r\n{head}\r\n\r\n{body}")?)
}
