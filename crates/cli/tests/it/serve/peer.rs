//! The far ends of `serve` and `mcp`, which a test plays line by line.

use std::{
    collections::VecDeque,
    io::{BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpStream},
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
};

use serde_json::{Value, json};

use super::PATIENCE;

pub(super) fn lines(source: impl Read + Send + 'static) -> Receiver<String> {
    let (said, lines) = mpsc::channel();
    let mut source = BufReader::new(source).lines().map_while(Result::ok);
    thread::spawn(move || source.try_for_each(|line| said.send(line)));
    lines
}

/// One end of a JSON-RPC connection.
pub(super) struct Peer {
    output: Box<dyn Write + Send>,
    input: Receiver<String>,
    /// Read while something else was awaited.
    set_aside: VecDeque<Value>,
    requests: u64,
}

impl Peer {
    fn new(input: Receiver<String>, output: impl Write + Send + 'static) -> Self {
        Self { output: Box::new(output), input, set_aside: VecDeque::new(), requests: 0 }
    }

    pub(super) fn write(&mut self, line: &str) {
        // The other end may hang up on a bad line before it has all of it.
        let _ = self.output.write_all(format!("{line}\n").as_bytes());
    }

    pub(super) fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.write(&message.to_string());
    }

    fn next(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(place) = self.set_aside.iter().position(&is_wanted) {
                return self.set_aside.remove(place).unwrap();
            }
            let line = self.input.recv_timeout(PATIENCE);
            let line = line.unwrap_or_else(|why| panic!("{why}, after {:?}", self.set_aside));
            self.set_aside.push_back(serde_json::from_str(&line).unwrap());
        }
    }

    pub(super) fn expect(&mut self, method: &str) -> Value {
        self.next(|message| message["method"] == method)
    }

    pub(super) fn answer(&mut self, request: &Value, result: Value) {
        self.send(json!({"id": request["id"], "result": result}));
    }

    pub(super) fn request(&mut self, method: &str, params: Value) -> u64 {
        self.requests += 1;
        self.send(json!({"id": self.requests, "method": method, "params": params}));
        self.requests
    }

    pub(super) fn response(&mut self, id: u64) -> Value {
        self.next(|message| message["id"] == id && message["method"].is_null())
    }

    pub(super) fn has_response(&self, id: u64) -> bool {
        self.set_aside.iter().any(|message| message["id"] == id && message["method"].is_null())
    }

    pub(super) fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = self.request(method, params);
        self.response(id)
    }
}

/// The agent's side of the protocol. Its process is a relay that never exits by itself.
pub(super) struct Agent {
    pub(super) peer: Peer,
    /// Its working directory, then its environment.
    pub(super) surroundings: String,
    /// The request that opened its session.
    pub(super) opening: Value,
    stream: TcpStream,
}

impl Agent {
    /// Takes the port to call. `sleep` stands for whatever else an agent leaves running.
    pub(super) const RELAY: &str = "exec 3<>/dev/tcp/127.0.0.1/$0; echo $(pwd -P; env) >&3; \
        sleep 600 >/dev/null 2>&1 & cat <&0 >&3 2>/dev/null & cat <&3; echo out of memory >&2; exit 3";
    pub(super) const SESSION: &str = "ses_lead";

    pub(super) fn on(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        let input = lines(stream.try_clone().unwrap());
        let surroundings = input.recv_timeout(PATIENCE).unwrap();
        let peer = Peer::new(input, stream.try_clone().unwrap());
        Self { peer, surroundings, opening: Value::Null, stream }
    }

    pub(super) fn greet(mut self, can_load: bool) -> Self {
        let greeting = self.peer.expect("initialize");
        let abilities =
            json!({"protocolVersion": 1, "agentCapabilities": {"loadSession": can_load}});
        self.peer.answer(&greeting, abilities);
        self
    }

    pub(super) fn open(mut self) -> Self {
        self.opening = self.peer.expect("session/new");
        let model = json!({
            "id": "llm", "name": "Model", "category": "model", "type": "select",
            "currentValue": "small", "options": [],
        });
        let session = json!({"sessionId": Self::SESSION, "configOptions": [model]});
        self.peer.answer(&self.opening, session);
        self
    }

    pub(super) fn replay(&mut self, history: &[Value]) {
        self.opening = self.peer.expect("session/load");
        history.iter().for_each(|update| self.update(update));
        self.peer.answer(&self.opening, json!({}));
    }

    pub(super) fn update(&mut self, update: &Value) {
        let params = json!({"sessionId": Self::SESSION, "update": update});
        self.peer.send(json!({"method": "session/update", "params": params}));
    }

    pub(super) fn prompt(&mut self) -> Value {
        self.peer.expect("session/prompt")
    }

    pub(super) fn end_turn(&mut self, prompt: &Value) {
        self.peer.answer(prompt, json!({"stopReason": "end_turn"}));
    }

    pub(super) fn request_permission(&mut self, call: Value) -> u64 {
        let option = |kind| json!({"optionId": kind, "name": kind, "kind": kind});
        let options = ["allow_always", "allow_once", "reject_once"].map(option);
        let params = json!({"sessionId": Self::SESSION, "toolCall": call, "options": options});
        self.peer.request("session/request_permission", params)
    }

    /// Asks, and says whether it may. Every update before this has been taken by then.
    pub(super) fn may(&mut self, call: Value) -> bool {
        let id = self.request_permission(call);
        let choice = self.peer.response(id)["result"]["outcome"]["optionId"].clone();
        assert_ne!(choice, "allow_always");
        choice == "allow_once"
    }

    pub(super) fn catch_up(&mut self) {
        assert!(self.may(json!({"toolCallId": "none", "kind": "think"})));
    }

    /// Starts the tool server that its session was given.
    pub(super) fn tools(&self) -> Tools {
        let server = &self.opening["params"]["mcpServers"][0];
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let mut command = Command::new(text(&server["command"]));
        command.args(server["args"].as_array().unwrap().iter().map(text)).env_clear();
        let variables = server["env"].as_array().unwrap().iter();
        command.envs(variables.map(|it| (text(&it["name"]), text(&it["value"]))));
        Tools::start(command)
    }

    pub(super) fn crash(&self) {
        self.stream.shutdown(Shutdown::Write).unwrap();
    }

    /// Every process of its group holds the stream, so that ends with the last of them.
    pub(super) fn assert_ended(self) {
        let end = std::iter::repeat_with(|| self.peer.input.recv_timeout(PATIENCE));
        assert_eq!(end.filter_map(Result::err).next(), Some(RecvTimeoutError::Disconnected));
    }
}

/// A client of `flowledger mcp`.
pub(super) struct Tools {
    pub(super) peer: Peer,
    process: Child,
}

impl Tools {
    pub(super) fn ungreeted(mut command: Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let peer = Peer::new(lines(process.stdout.take().unwrap()), process.stdin.take().unwrap());
        Self { peer, process }
    }

    pub(super) fn start(command: Command) -> Self {
        let mut tools = Self::ungreeted(command);
        let peer = &mut tools.peer;
        let client = json!({"name": "test", "version": "1"});
        let greeting =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
        assert_eq!(peer.ask("initialize", greeting)["result"]["serverInfo"]["name"], "flowledger");
        peer.send(json!({"method": "notifications/initialized"}));
        tools
    }

    pub(super) fn begin(&mut self, name: &str, input: Value) -> u64 {
        self.peer.request("tools/call", json!({"name": name, "arguments": input}))
    }

    pub(super) fn finish(&mut self, call: u64) -> Value {
        let result = self.peer.response(call)["result"].clone();
        let answer: Value =
            serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap();
        assert_eq!(result["isError"], answer["ok"] == false);
        answer
    }

    pub(super) fn call(&mut self, name: &str, input: Value) -> Value {
        let call = self.begin(name, input);
        self.finish(call)
    }

    /// The code of the refusal, or null.
    pub(super) fn claim(&mut self) -> Value {
        self.call("update_goal", json!({"action": "complete"}))["code"].clone()
    }
}

impl Drop for Tools {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
