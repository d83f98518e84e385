//! Runs a program to its end or its deadline, and keeps a bounded part of its output.
//!
//! Plain threads do the waiting, since tokio's process support would install a signal handler in
//! the host and need its I/O driver.

use std::{
    collections::VecDeque,
    env,
    ffi::{OsStr, OsString},
    io::{self, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
    thread,
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::sync::oneshot;

use super::Redactor;

/// This much of the output's start is kept, and as much of its end. It is far more than anyone is
/// shown, so the redactor sees whole whatever is.
pub(super) const KEPT_BYTES: usize = 256 * 1024;
/// A process that left the group can hold the pipe open for ever.
const DRAIN_MAX: Duration = Duration::from_secs(1);

/// Marks every descendant of one command, including those that leave its process group.
const MARKER_VARIABLE: &str = "FLOWLEDGER_CHECK_ID";
/// Leads the process group. Its input closes when we abort the command or are killed ourselves.
/// It then kills the processes that have the marker `$0`, where there is a `/proc`, and the group.
const GUARD_SCRIPT: &str = r#"trap '' HUP INT TERM; read _
for _ in 1 2; do
  for file in $(grep -lszxF "$0" /proc/[0-9]*/environ); do
    file=${file%/environ}; kill -s KILL "${file#/proc/}"
  done
done
kill -s KILL 0"#;

pub(super) struct Finished {
    /// `None` if the deadline came first.
    pub(super) status: Option<ExitStatus>,
    pub(super) output: Vec<u8>,
    /// Whether the middle of `output` is left out.
    pub(super) is_truncated: bool,
    /// Empty unless it is [`Stderr::Separate`].
    pub(super) stderr: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stderr {
    Merged,
    Separate,
}

/// A command in `directory` that inherits no secret, since it may run code that an agent wrote.
pub(super) fn command(
    program: impl AsRef<OsStr>,
    directory: &Path,
    redactor: &Redactor,
) -> Command {
    let mut command = Command::new(program);
    command.current_dir(directory).stdin(Stdio::null());
    for (name, value) in env::vars_os() {
        if redactor.withholds(&name, &value) {
            command.env_remove(name);
        }
    }
    renumber_git_config(&mut command, redactor);
    command
}

/// git fails if a variable below `GIT_CONFIG_COUNT` is missing, so withheld pairs leave no gap.
fn renumber_git_config(command: &mut Command, redactor: &Redactor) {
    let count = env::var("GIT_CONFIG_COUNT").ok().and_then(|count| count.parse().ok());
    let Some(count): Option<usize> = count else { return };
    let get_names = |index| ["KEY", "VALUE"].map(|part| format!("GIT_CONFIG_{part}_{index}"));
    let read_pair = |index| -> Option<[(String, OsString); 2]> {
        let [key, value] = get_names(index).map(|name| Some((name.clone(), env::var_os(name)?)));
        Some([key?, value?])
    };
    let mut kept_count = 0;
    for pair in (0..count).map_while(read_pair) {
        if !pair.iter().any(|(name, value)| redactor.withholds(name.as_ref(), value)) {
            command.envs(get_names(kept_count).into_iter().zip(pair.map(|(_, value)| value)));
            kept_count += 1;
        }
    }
    command.env("GIT_CONFIG_COUNT", kept_count.to_string());
}

/// The process group is killed when this ends or is dropped, and when our own process dies.
/// `kept_bytes` applies to each end of the output.
pub(super) async fn run(
    mut command: Command,
    stderr: Stderr,
    kept_bytes: usize,
    deadline: impl Future<Output = ()>,
) -> io::Result<Finished> {
    let guard = ProcessGuard::attach(&mut command)?;
    let (output, errors) = (Capture::new(kept_bytes), Capture::new(KEPT_BYTES));
    let (output_writer, output_drained) = output.start()?;
    let (error_writer, errors_drained) = match stderr {
        Stderr::Merged => (output_writer.try_clone()?, None),
        Stderr::Separate => errors.start().map(|(writer, drained)| (writer, Some(drained)))?,
    };
    let mut child = command.stdout(output_writer).stderr(error_writer).spawn()?;
    // It holds the pipes' write ends, which have to close for the readers to finish.
    drop(command);

    let exited = on_thread(move || child.wait())?;
    let status = tokio::select! {
        biased;
        exited = exited => Some(exited.map_err(io::Error::other)??),
        () = deadline => None,
    };
    if status.is_some() {
        guard.kill_group();
    }
    drop(guard);
    let drained = join_all([output_drained].into_iter().chain(errors_drained));
    let _ = tokio::time::timeout(DRAIN_MAX, drained).await;
    let (output, is_truncated) = output.take_bytes();
    let stderr = String::from_utf8_lossy_owned(errors.take_bytes().0);
    Ok(Finished { status, output, is_truncated, stderr })
}

fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<oneshot::Receiver<T>> {
    let (done, result) = oneshot::channel();
    thread::Builder::new()
        .name("flowledger-check".to_owned())
        .spawn(move || drop(done.send(work())))?;
    Ok(result)
}

/// A process that runs [`GUARD_SCRIPT`]. Dropping this closes its input.
struct ProcessGuard(Option<Child>);

impl ProcessGuard {
    /// Starts a guard, and puts `command` into its process group.
    fn attach(command: &mut Command) -> io::Result<Self> {
        let id = format!("{:016x}", getrandom::u64().map_err(io::Error::other)?);
        let mut guard = Command::new("/bin/sh");
        guard.args(["-c", GUARD_SCRIPT, &format!("{MARKER_VARIABLE}={id}")]).process_group(0);
        guard.env_clear().env("PATH", "/usr/bin:/bin");
        let guard =
            guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        command.env(MARKER_VARIABLE, id).process_group(guard.id().cast_signed());
        Ok(Self(Some(guard)))
    }

    /// Spares the daemons, such as a compiler cache, that a finished command has started.
    fn kill_group(&self) {
        if let Some(leader) = &self.0 {
            // It fails if the group is gone already.
            let _ = kill_process_group(Pid::from_child(leader), Signal::KILL);
        }
    }
}

impl Drop for ProcessGuard {
    fn drop(&mut self) {
        if let Some(mut leader) = self.0.take() {
            // `wait` closes the input first.
            let _ = on_thread(move || leader.wait());
        }
    }
}

#[derive(Clone)]
struct Capture {
    kept_bytes: usize,
    ends: Arc<Mutex<Ends>>,
}

#[derive(Default)]
struct Ends {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: usize,
}

impl Capture {
    fn new(kept_bytes: usize) -> Self {
        Self { kept_bytes, ends: Arc::default() }
    }

    /// A pipe into this capture, and a receiver that completes once the pipe has closed.
    fn start(&self) -> io::Result<(io::PipeWriter, oneshot::Receiver<io::Result<u64>>)> {
        let (mut reader, writer) = io::pipe()?;
        let mut capture = self.clone();
        Ok((writer, on_thread(move || io::copy(&mut reader, &mut capture))?))
    }

    /// The bytes, and whether some are left out.
    fn take_bytes(&self) -> (Vec<u8>, bool) {
        let Ends { mut head, tail, dropped } = std::mem::take(&mut *self.ends.lock());
        if dropped > 0 {
            head.extend(format!("\n[{dropped} bytes left out]\n").bytes());
        }
        head.extend(tail);
        (head, dropped > 0)
    }
}

impl Write for Capture {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut ends = self.ends.lock();
        let (head, tail) = bytes.split_at(bytes.len().min(self.kept_bytes - ends.head.len()));
        ends.head.extend(head);
        ends.tail.extend(tail);
        let excess = ends.tail.len().saturating_sub(self.kept_bytes);
        ends.tail.drain(..excess);
        ends.dropped += excess;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
