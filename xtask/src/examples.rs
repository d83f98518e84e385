//! Running every example of the workspace.

use std::{
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::{cargo, output, root};

/// A line of cargo's JSON output.
#[derive(Deserialize)]
struct Message {
    target: Option<Target>,
    executable: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Target {
    kind: Vec<String>,
}

/// Builds them with the features of the tests, which have compiled them already.
pub(crate) fn run() -> Result<()> {
    let mut build = cargo("build --locked --workspace --exclude xtask --all-features --examples");
    let messages = output(build.arg("--message-format=json-render-diagnostics"))?;
    let mut examples = Vec::new();
    for line in messages.lines() {
        let Message { target, executable } = serde_json::from_str(line)?;
        let is_example = target.is_some_and(|target| target.kind == ["example"]);
        examples.extend(executable.filter(|_| is_example));
    }
    ensure!(!examples.is_empty(), "cargo built no example");
    examples.sort();
    examples.iter().try_for_each(|example| {
        crate::run(Command::new(example).current_dir(root()).stdin(Stdio::null()))
    })
}
