//! Running the `flowledger` command, as a user or a host does.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// How long a command takes, which must succeed without a complaint.
pub(super) fn millis(command: &mut Command, input: &str) -> Result<f64> {
    let started = Instant::now();
    let spawned =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    child.stdin.take().context("no standard input")?.write_all(input.as_bytes())?;
    let output = child.wait_with_output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success() && complaint.is_empty(), "{complaint}");
    Ok(started.elapsed().as_secs_f64() * 1e3)
}

/// A command that answers line by line. It is killed when dropped.
pub(super) struct Process {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Process {
    pub(super) fn start(binary: &Path, dir: &Path, words: &[&str]) -> Result<Self> {
        let mut command = Command::new(binary);
        command.args(words).arg("--dir").arg(dir).stderr(Stdio::null());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().context("no output")?);
        Ok(Self { child, output })
    }

    pub(super) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(super) fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.output.read_line(&mut line)? > 0, "the command has ended");
        Ok(line)
    }

    pub(super) fn ask(&mut self, request: &Value) -> Result<String> {
        let input = self.child.stdin.as_mut().context("no input")?;
        input.write_all(format!("{request}\n").as_bytes())?;
        self.line()
    }

    /// Sends `drive` a request that must succeed.
    pub(super) fn drive(&mut self, request: &Value) -> Result<()> {
        let reply = self.ask(request)?;
        ensure!(reply.starts_with(r#"{"ok":true"#), "{reply}");
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
