//! Commands that go on running, and waiting for what they do.

use std::{
    io::{self, BufRead, BufReader},
    process::{Child, ChildStdin, Command, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::support::{Ledger, Ran};

pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// Killed when dropped.
pub(crate) struct Running(Child);

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self::with_stderr(command, Stdio::null())
    }

    pub(crate) fn with_stderr(command: &mut Command, stderr: impl Into<Stdio>) -> Self {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(stderr);
        Self(command.spawn().unwrap())
    }

    /// Also gives the lines that it prints, each as JSON. A line that a kill cuts short is left out.
    pub(crate) fn with_output(command: &mut Command) -> (Self, Receiver<Value>) {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let (mut child, (print, printed)) = (command.spawn().unwrap(), mpsc::channel());
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let values = lines.map_while(|line| line.ok()?.parse().ok());
        thread::spawn(move || { values }.try_for_each(|value| print.send(value)));
        (Self(child), printed)
    }

    /// Fails if the command does not end by itself. Only its standard error is kept.
    pub(crate) fn to_its_end(command: &mut Command) -> Ran {
        let mut running = Self(command.stderr(Stdio::piped()).spawn().unwrap());
        eventually(|| running.0.try_wait().unwrap().is_some());
        let stderr = io::read_to_string(running.0.stderr.take().unwrap()).unwrap();
        Ran { code: running.0.wait().unwrap().code(), stdout: String::new(), stderr }
    }

    pub(crate) fn stdin(&mut self) -> ChildStdin {
        self.0.stdin.take().unwrap()
    }

    /// Asks it to stop, and returns its exit status.
    pub(crate) fn terminate(mut self) -> Option<i32> {
        let kill = format!("kill {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        eventually(|| self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Waits for another process to make `holds` true.
#[track_caller]
pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "it did not happen in time");
        thread::sleep(Duration::from_millis(10));
    }
}

impl Ledger {
    /// Each dispatch's call id and status, sorted.
    pub(crate) fn statuses(&self) -> Vec<String> {
        let listed = self.stdout(&["dispatches", "--json"]);
        let rows = listed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let text = |row: &Value, field: &str| row[field].as_str().unwrap().to_owned();
        let mut statuses =
            Vec::from_iter(rows.map(|row| text(&row, "callId") + " " + &text(&row, "status")));
        statuses.sort();
        statuses
    }
}
