//! The agent's process group, which never outlives this process.

use std::{
    collections::VecDeque,
    env, io,
    path::Path,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::AsyncReadExt,
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
    task::JoinHandle,
    time::timeout,
};

use super::AcpHostBuilder;

/// Leads the group, and ends it when its input closes, as it does when we are killed. While it
/// lives, the group's id cannot pass to a stranger.
const KEEPER: &str = "trap '' TERM; read _; kill -s TERM 0; sleep 2; kill -s KILL 0";
/// How long the agent has to end what it started in groups of their own.
const GRACE: Duration = Duration::from_secs(1);
const ERROR_BYTES_KEPT: usize = 16 * 1024;

pub(super) struct Process {
    keeper: Keeper,
    agent: Child,
    errors: JoinHandle<String>,
}

struct Keeper(Child);

impl Keeper {
    fn group(&self) -> Option<Pid> {
        Pid::from_raw(self.0.id()?.try_into().ok()?)
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if let Some(group) = self.group() {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl Process {
    pub(super) fn start(
        settings: &AcpHostBuilder,
        directory: &Path,
    ) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        let mut keeper = Command::new("/bin/sh");
        keeper.args(["-c", KEEPER]).env_clear().env("PATH", "/usr/bin:/bin").process_group(0);
        keeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let keeper = Keeper(keeper.spawn()?);
        let group = keeper.group().ok_or(io::ErrorKind::NotFound)?;

        // A relative path means what it meant where it was typed, not a file in the workspace.
        let program = Path::new(&settings.program);
        let is_path = program.components().count() > 1;
        let mut agent =
            Command::new(if is_path { std::path::absolute(program)? } else { program.to_owned() });
        agent.args(&settings.arguments).current_dir(directory).env("PWD", directory);
        agent.process_group(group.as_raw_nonzero().get());
        let secrets: Vec<_> = settings.withheld.iter().filter_map(env::var_os).collect();
        for (name, value) in env::vars_os() {
            if settings.withheld.contains(&name) || !value.is_empty() && secrets.contains(&value) {
                agent.env_remove(name);
            }
        }
        agent.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut agent = agent.spawn()?;

        let pipes = agent.stdin.take().zip(agent.stdout.take()).zip(agent.stderr.take());
        let ((input, output), errors) = pipes.expect("all three were piped");
        Ok((Self { keeper, agent, errors: tokio::spawn(last_words(errors)) }, input, output))
    }

    pub(super) async fn exited(&mut self) -> Option<ExitStatus> {
        self.agent.wait().await.ok()
    }

    /// Ends the whole group, and returns the last of what the agent wrote to standard error.
    pub(super) async fn end(self) -> String {
        let Self { mut keeper, mut agent, mut errors } = self;
        drop(keeper.0.stdin.take());
        let _ = timeout(GRACE, agent.wait()).await;
        drop(keeper);
        // It may have left the group.
        let _ = agent.kill().await;
        let said = timeout(GRACE, &mut errors).await;
        errors.abort();
        said.ok().and_then(Result::ok).unwrap_or_default()
    }
}

async fn last_words(mut errors: ChildStderr) -> String {
    let (mut kept, mut block) = (VecDeque::new(), [0; 4096]);
    while let Ok(length @ 1..) = errors.read(&mut block).await {
        kept.extend(&block[..length]);
        kept.retain_back(ERROR_BYTES_KEPT);
    }
    String::from_utf8_lossy_owned(kept.into())
}
