use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use tempfile::TempDir;

use crate::running::Running;

/// A ledger directory that does not exist yet.
pub(crate) struct Ledger {
    scratch: TempDir,
}

/// What a finished command left.
#[derive(Debug, PartialEq)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ledger {
    pub(crate) fn new() -> Self {
        Self { scratch: TempDir::new().unwrap() }
    }

    pub(crate) fn dir(&self) -> PathBuf {
        self.scratch.path().join("état du jour")
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_flowledger"));
        command.args(args).env("FLOWLEDGER_DIR", self.dir()).env("TZ", "UTC");
        command.env_remove("FLOWLEDGER_STORE").env_remove("CLICOLOR_FORCE").stdin(Stdio::null());
        command
    }

    pub(crate) fn run(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(args))
    }

    /// As [`Self::run`], for a command that prints little, and would run on if all were well.
    pub(crate) fn run_briefly(&self, args: &[&str]) -> Ran {
        Running::to_its_end(self.command(args).stdout(Stdio::null()))
    }

    /// Every file under the directory, with its bytes.
    pub(crate) fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        files_under(&self.dir())
    }

    /// What a command that must succeed prints.
    pub(crate) fn stdout(&self, args: &[&str]) -> String {
        let ran = self.run(args);
        assert_eq!(ran.code, Some(0), "{args:?}: {}", ran.stderr);
        ran.stdout
    }
}

pub(crate) fn files_under(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let (mut files, mut unseen) = (BTreeMap::new(), vec![dir.to_owned()]);
    while let Some(path) = unseen.pop() {
        match fs::read_dir(&path) {
            Ok(entries) => unseen.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => files.extend(fs::read(&path).map(|bytes| (path, bytes))),
        }
    }
    files
}

impl Ran {
    pub(crate) fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }
}

impl From<std::process::Output> for Ran {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}
