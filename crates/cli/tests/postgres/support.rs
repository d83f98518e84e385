use std::{
    io::{BufRead, BufReader, Write},
    path::PathBuf,
    process::{Child, Command, Output, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use flowledger::{
    Answer, Builder, Filter, Flow, Observation, Reader, Signal, Storage,
    postgres::{Postgres, ThrowawayServer},
};
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// A server, and a directory for each machine that uses it.
pub(crate) struct Site {
    pub(crate) server: ThrowawayServer,
    scratch: TempDir,
}

impl Site {
    pub(crate) fn new() -> Self {
        Self { server: ThrowawayServer::start().unwrap(), scratch: TempDir::new().unwrap() }
    }

    /// With a lease that is short enough to wait for.
    pub(crate) fn url(&self) -> String {
        format!("{}&lease=2&timeout=2", self.server.url())
    }

    pub(crate) fn dir(&self, machine: &str) -> PathBuf {
        self.scratch.path().join(machine)
    }

    pub(crate) fn storage(&self, machine: &str) -> Storage {
        Storage::shared(Postgres::new(&self.url()).unwrap(), self.dir(machine))
    }

    pub(crate) fn host(&self, name: &str) -> Builder {
        Flow::builder(self.storage(name)).host(name.parse().unwrap())
    }

    pub(crate) fn reader(&self) -> Reader {
        Reader::new(self.storage("reader"))
    }

    pub(crate) fn sql(&self, sql: &str) -> String {
        self.server.sql(sql).unwrap()
    }

    /// Ends every lease, as if its owner had been out of touch for too long.
    pub(crate) fn expire_leases(&self) {
        self.sql(
            "UPDATE flowledger.streams SET owner = 0, lease_until = now() WHERE owner IS NOT NULL",
        );
    }

    /// The command on `machine`, without a store.
    pub(crate) fn local(&self, machine: &str, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_flowledger"));
        command.args(args).env_clear().env("FLOWLEDGER_DIR", self.dir(machine));
        command.stdin(Stdio::null());
        command
    }

    pub(crate) fn command(&self, machine: &str, args: &[&str]) -> Command {
        let mut command = self.local(machine, args);
        command.env("FLOWLEDGER_STORE", self.url());
        command
    }

    /// `drive` on a machine of this name.
    pub(crate) fn drive(&self, name: &str, args: &[&str]) -> Process {
        Process::start(self.command(name, &["drive", "--host-name", name]).args(args))
    }
}

/// What a command that must succeed prints.
#[track_caller]
pub(crate) fn stdout(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

/// All that a command that must fail prints.
#[track_caller]
pub(crate) fn complaint(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(!status.success());
    String::from_utf8([stdout, stderr].concat()).unwrap()
}

/// A command that reads and prints JSON lines. It is killed when dropped.
pub(crate) struct Process {
    child: Child,
    lines: mpsc::Receiver<Value>,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (stdout, (sender, lines)) = (child.stdout.take().unwrap(), mpsc::channel());
        thread::spawn(move || {
            let lines = BufReader::new(stdout).lines().map_while(Result::ok);
            lines
                .map_while(|line| serde_json::from_str(&line).ok())
                .try_for_each(|line| sender.send(line))
        });
        Self { child, lines }
    }

    pub(crate) fn send(&mut self, request: &Value) {
        let line = format!("{request}\n");
        self.child.stdin.as_mut().unwrap().write_all(line.as_bytes()).unwrap();
    }

    pub(crate) fn line_within(&self, wait: Duration) -> Option<Value> {
        self.lines.recv_timeout(wait).ok()
    }

    #[track_caller]
    pub(crate) fn line(&self) -> Value {
        self.line_within(PATIENCE).expect("no line came")
    }

    #[track_caller]
    pub(crate) fn ask(&mut self, request: Value) -> Value {
        self.send(&request);
        self.line()
    }

    #[track_caller]
    pub(crate) fn ok(&mut self, request: Value) -> Value {
        let reply = self.ask(request);
        assert_eq!(reply["ok"], true, "{reply}");
        reply
    }

    /// Returns once every thread has stopped. They go on for a moment after the signal is sent.
    pub(crate) fn pause(&self) {
        self.signal("STOP");
        let (id, deadline) = (self.child.id().to_string(), Instant::now() + PATIENCE);
        let states = || stdout(Command::new("ps").args(["-L", "-o", "state=", "-p", &id]));
        while states().lines().any(|state| state != "T") {
            assert!(Instant::now() < deadline, "it did not stop");
        }
    }

    pub(crate) fn resume(&self) {
        self.signal("CONT");
    }

    fn signal(&self, name: &str) {
        stdout(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())]));
    }

    /// Closes its input, and waits for a clean end.
    #[track_caller]
    pub(crate) fn finish(self) {
        assert_eq!(self.exit_code(), Some(0));
    }

    pub(crate) fn exit_code(mut self) -> Option<i32> {
        self.child.stdin = None;
        let deadline = Instant::now() + PATIENCE;
        while self.child.try_wait().unwrap().is_none() {
            assert!(Instant::now() < deadline, "it did not end");
            thread::sleep(Duration::from_millis(10));
        }
        self.child.wait().unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(crate) fn call_started(call: &str) -> Value {
    json!({"op": "call-started", "session": "lead", "callId": call})
}

pub(crate) fn call_ended(call: &str) -> Value {
    json!({"op": "call-ended", "session": "lead", "callId": call, "result": {"kind": "foreground"}})
}

pub(crate) fn start(session: &str, call: &str) -> Observation {
    Observation::new(session.parse().unwrap(), Signal::call_started(call.parse().unwrap()))
}

pub(crate) fn end(session: &str, call: &str) -> Observation {
    Observation::new(
        session.parse().unwrap(),
        Signal::call_ended(call.parse().unwrap(), Answer::ok()),
    )
}

/// Each dispatch's call and status, sorted.
pub(crate) async fn statuses(reader: &Reader) -> Vec<String> {
    let dispatches = reader.dispatches(Filter::all()).await.unwrap();
    let mut all: Vec<_> =
        dispatches.iter().map(|it| format!("{} {:?}", it.call_id, it.status)).collect();
    all.sort();
    all
}

pub(crate) async fn in_time<T>(work: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("it did not happen in time")
}

/// Repeats `attempt` until it succeeds.
pub(crate) async fn until_ok<T, E>(mut attempt: impl AsyncFnMut() -> Result<T, E>) -> T {
    in_time(async {
        loop {
            if let Ok(value) = attempt().await {
                return value;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    })
    .await
}
