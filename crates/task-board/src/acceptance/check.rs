//! Commands that must succeed before a judge is asked.

use std::{borrow::Cow, env, fmt, io, path::Path, time::Duration};

use flowledger_ledger::time::Clock;
use serde::{Deserialize, Serialize};

use super::{
    ENTRY_CHARS_MAX, REDACTED, Redactor,
    excerpt::Excerpt,
    process::{self, Stderr},
};

/// A check that names no timeout gets this one.
pub const CHECK_TIMEOUT_DEFAULT: Duration = Duration::from_secs(600);
const SHOWN_COMMAND_CHARS_MAX: usize = 300;
/// Replaces a secret in a stored check. A command may contain [`REDACTED`] for reasons of its own.
const OMITTED_SECRET: &str = "[SECRET-NOT-STORED]";

/// A command that passes by exiting with 0. It runs in the session's directory.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Check {
    /// A program and its arguments, which no shell reads. Empty if `shell` is set.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// A line for the system's shell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shell: Option<String>,
    /// When it is killed and counts as failed; else [`CHECK_TIMEOUT_DEFAULT`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
    /// Variables that it inherits although they look secret. The judge's key never is one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keep_env: Vec<String>,
}

impl Check {
    /// Runs a program with these arguments, without a shell.
    pub fn command(words: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { command: words.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Runs a line in the system's shell.
    pub fn shell(line: impl Into<String>) -> Self {
        Self { shell: Some(line.into()), ..Self::default() }
    }

    /// Sets the timeout.
    #[must_use]
    pub fn within(self, timeout: Duration) -> Self {
        Self { timeout_ms: Some(timeout.as_millis().try_into().unwrap_or(u64::MAX)), ..self }
    }

    /// How long it may run.
    pub fn timeout(&self) -> Duration {
        self.timeout_ms.map_or(CHECK_TIMEOUT_DEFAULT, Duration::from_millis)
    }

    /// Runs it. An error means that it could not be started, which says nothing about the work.
    pub async fn run(
        &self,
        directory: &Path,
        clock: &Clock,
        redactor: &Redactor,
    ) -> io::Result<CheckReport> {
        let words: Vec<&str> = match &self.shell {
            Some(line) => vec!["sh", "-c", line],
            None => self.command.iter().map(String::as_str).collect(),
        };
        let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = process::command(program, directory, redactor);
        command.args(arguments);

        let mut hiding_kept = redactor.clone();
        for name in &self.keep_env {
            if let Some(value) = env::var(name).ok().filter(|value| !redactor.knows(value)) {
                hiding_kept = hiding_kept.with_secret(&value);
                command.env(name, value);
            }
        }
        let deadline = clock.sleep_until(clock.now() + self.timeout());
        let finished = process::run(command, Stderr::Merged, process::KEPT_BYTES, deadline).await?;
        Ok(CheckReport {
            command: self.shown(redactor),
            passed: finished.status.is_some_and(|status| status.success()),
            exit_code: finished.status.and_then(|status| status.code()),
            timed_out: finished.status.is_none(),
            output: hiding_kept
                .excerpt(&String::from_utf8_lossy(&finished.output), ENTRY_CHARS_MAX),
        })
    }

    /// The check as it may be stored. It cannot run if it had a secret.
    pub(super) fn omit_secrets(&self, redactor: &Redactor) -> Self {
        // The words of a command are redacted together, since one may name the secret in the next.
        match redactor.redact(&self.to_string()) {
            Cow::Borrowed(_) => self.clone(),
            Cow::Owned(line) => {
                let shell = Some(line.replace(REDACTED, OMITTED_SECRET));
                Self { command: Vec::new(), shell, ..self.clone() }
            }
        }
    }

    pub(super) fn has_omitted_secret(&self) -> bool {
        self.shell.as_ref().is_some_and(|line| line.contains(OMITTED_SECRET))
    }

    pub(super) fn shown(&self, redactor: &Redactor) -> String {
        redactor.line(&self.to_string(), SHOWN_COMMAND_CHARS_MAX)
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.shell.as_ref().unwrap_or(&self.command.join(" ")))
    }
}

/// How a [`Check`] ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CheckReport {
    /// What ran, redacted.
    pub command: String,
    /// Whether it exited with 0.
    pub passed: bool,
    /// Its exit code, unless a signal ended it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// Whether it was killed at its timeout.
    pub timed_out: bool,
    /// The head and tail of its output and errors, redacted.
    pub output: String,
}

impl fmt::Display for CheckReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "check `{}` ", self.command)?;
        match self.exit_code {
            Some(code) => write!(f, "exited with {code}"),
            None if self.timed_out => f.write_str("timed out"),
            None => f.write_str("was ended by a signal"),
        }
    }
}
