//! `serve` and `mcp`, with an agent that the test plays.

mod commands;
mod faults;
mod peer;
mod runs;
mod secrets;
mod storage;
mod tools;

use std::{
    net::{TcpListener, TcpStream},
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

use serde_json::{Value, json};
use tempfile::TempDir;

use self::peer::{Agent, Tools};
use crate::{
    running::eventually,
    support::{Ledger, Ran},
};

const PATIENCE: Duration = Duration::from_secs(30);
const JUDGE_KEY: &str = "key-of-the-judge";

/// A ledger, a workspace, and the port that agents call.
struct Bench {
    ledger: Ledger,
    token: String,
    workspace: TempDir,
    agents: TcpListener,
    serve: Option<Child>,
    /// Further variables for `serve`.
    environment: Vec<(&'static str, &'static str)>,
}

impl Bench {
    fn new() -> Self {
        let agents = TcpListener::bind("127.0.0.1:0").unwrap();
        agents.set_nonblocking(true).unwrap();
        let (ledger, workspace) = (Ledger::new(), TempDir::new().unwrap());
        Self {
            ledger,
            token: String::new(),
            workspace,
            agents,
            serve: None,
            environment: Vec::new(),
        }
    }

    fn serving(options: &[&str]) -> Self {
        let mut bench = Self::new();
        bench.serve_agent(options);
        bench
    }

    fn workspace(&self) -> PathBuf {
        self.workspace.path().canonicalize().unwrap()
    }

    fn serve_agent(&mut self, options: &[&str]) {
        let port = self.agents.local_addr().unwrap().port();
        self.serve(
            &[&["--agent", &format!("bash -c '{}' {port}", Agent::RELAY)], options].concat(),
        );
    }

    fn serve(&mut self, options: &[&str]) {
        let mut serve = self.ledger.command(&[&["serve", "--json"], options].concat());
        serve.envs([("FLOWLEDGER_JUDGE_KEY", JUDGE_KEY), ("COPY", JUDGE_KEY), ("HARMLESS", "1")]);
        serve.envs(self.environment.iter().copied());
        // The first `serve` chooses the token, and a later one is given it.
        serve.env("FLOWLEDGER_TOKEN", &self.token).current_dir(self.workspace());
        let serve = self.serve.insert(serve.stdout(Stdio::piped()).spawn().unwrap());
        let ready = peer::lines(serve.stdout.take().unwrap()).recv_timeout(PATIENCE).unwrap();
        let ready: Value = serde_json::from_str(&ready).unwrap();
        self.token = ready["token"].as_str().unwrap().to_owned();
    }

    fn stop(&mut self, signal: &str) -> ExitStatus {
        let serve = self.serve.as_mut().unwrap();
        let kill = format!("kill -s {signal} {}", serve.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        eventually(|| serve.try_wait().unwrap().is_some());
        serve.wait().unwrap()
    }

    fn command(&self, args: &[&str], token: Option<&str>) -> Ran {
        Ran::of(self.ledger.command(args).env("FLOWLEDGER_TOKEN", token.unwrap_or_default()))
    }

    /// An error holds what the command said.
    fn try_act(&self, action: Value, token: Option<&str>) -> Result<(), String> {
        let ran = self.command(&["board", "act", &action.to_string()], token);
        if ran.code == Some(0) { Ok(()) } else { Err(ran.stderr) }
    }

    fn act(&self, action: Value) {
        self.try_act(action, Some(&self.token)).unwrap();
    }

    fn create(&self, id: &str, mut input: Value) {
        input["title"] = "Do the work".into();
        self.act(json!({"kind": "create", "id": id, "input": input}));
    }

    fn run(&self, id: &str, input: Value) {
        self.create(id, input);
        self.act(json!({"kind": "confirm-permission", "taskId": id}));
        self.act(json!({"kind": "run", "taskId": id}));
    }

    /// The next agent that `serve` starts.
    fn agent(&self) -> Agent {
        let mut stream: Option<TcpStream> = None;
        eventually(|| {
            stream = self.agents.accept().ok().map(|(stream, _)| stream);
            stream.is_some()
        });
        let stream = stream.unwrap();
        stream.set_nonblocking(false).unwrap();
        Agent::on(stream)
    }

    /// Runs a new card, up to its agent's first prompt.
    fn start(&self, id: &str, input: Value) -> (Agent, Value) {
        self.run(id, input);
        let mut agent = self.agent().greet(true).open();
        let prompt = agent.prompt();
        (agent, prompt)
    }

    fn tools(&self, options: &[&str]) -> Tools {
        Tools::start(self.ledger.command(&[&["mcp"], options].concat()))
    }

    fn card(&self, id: &str) -> Value {
        serde_json::from_str(&self.ledger.stdout(&["board", "show", id, "--json"])).unwrap()
    }

    /// The card's last execution, once it has settled.
    fn outcome(&self, id: &str) -> Value {
        eventually(|| self.card(id)["status"] != "running");
        self.card(id)["executions"].as_array().unwrap().last().unwrap().clone()
    }

    #[track_caller]
    fn assert_failed(&self, id: &str, reason: &str) {
        let run = self.outcome(id);
        assert!(
            run["result"] == "failed" && run["error"].as_str().unwrap().contains(reason),
            "{run}"
        );
    }

    /// Each dispatch's label, status and child, oldest first.
    fn dispatches(&self) -> Vec<String> {
        let row = |line| {
            let row: Value = serde_json::from_str(line).unwrap();
            ["label", "status", "childId"].map(|field| row[field].as_str().unwrap_or("-")).join(" ")
        };
        self.ledger.stdout(&["dispatches", "--json"]).lines().map(row).collect()
    }

    #[track_caller]
    fn await_dispatches(&self, expected: &[&str]) {
        eventually(|| self.dispatches() == expected);
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        if let Some(serve) = &mut self.serve {
            let _ = serve.kill().and_then(|()| serve.wait());
        }
    }
}

fn text_of(prompt: &Value) -> &str {
    prompt["params"]["prompt"][0]["text"].as_str().unwrap()
}
