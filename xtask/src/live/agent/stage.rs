//! A scratch home, workspace and ledger, with OpenCode set up to use only the scripted model.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{PATIENCE, model::Model};
use crate::{output, run};

pub(super) const JUDGE_KEY: &str = "dummy-key-of-the-judge";
const SWITCHED_OFF: [&str; 7] = [
    "AUTOUPDATE",
    "MODELS_FETCH",
    "DEFAULT_PLUGINS",
    "LSP_DOWNLOAD",
    "CLAUDE_CODE",
    "EXTERNAL_SKILLS",
    "PROJECT_CONFIG",
];

pub(super) struct Stage {
    pub(super) model: Arc<Model>,
    address: String,
    scratch: PathBuf,
    flowledger: PathBuf,
    opencode: PathBuf,
}

/// A running `flowledger serve`. Dropping it kills it.
pub(super) struct Serve {
    process: Child,
    pub(super) token: String,
}

impl Stage {
    pub(super) fn new(name: &str, flowledger: &Path, opencode: &Path) -> Result<Self> {
        let (model, address) = Model::start()?;
        // Outside the checkout, which the agent would take for its project.
        let scratch = env::temp_dir().join(format!("flowledger-{name}-{}", std::process::id()));
        let config = scratch.join("home/.config/opencode");
        fs::create_dir(&scratch)?;
        fs::create_dir(scratch.join("workspace"))?;
        // With these two, it installs nothing as it starts.
        fs::create_dir_all(config.join("node_modules"))?;
        let lock = json!({"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}});
        fs::write(config.join("package-lock.json"), lock.to_string())?;
        let settings = json!({
            "autoupdate": false, "snapshot": false, "lsp": false, "formatter": false,
            "share": "disabled", "permission": {"edit": "ask", "task": "ask"},
            "enabled_providers": ["mock"], "model": "mock/m", "small_model": "mock/m",
            "provider": {"mock": {
                "npm": "@ai-sdk/openai-compatible",
                "options": {"baseURL": format!("{address}/v1"), "apiKey": "dummy"},
                "models": {"m": {"tool_call": true, "limit": {"context": 200_000, "output": 4_000}}},
            }},
        });
        fs::write(config.join("opencode.json"), settings.to_string())?;
        let (flowledger, opencode) = (flowledger.to_owned(), opencode.to_owned());
        Ok(Self { model, address, scratch, flowledger, opencode })
    }

    pub(super) fn workspace(&self) -> PathBuf {
        self.scratch.join("workspace")
    }

    pub(super) fn flowledger(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.flowledger);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", self.scratch.join("home"));
        command.current_dir(self.workspace()).stdin(Stdio::null());
        command.arg("--json").arg("--dir").arg(self.scratch.join("ledger")).args(arguments);
        command
    }

    pub(super) fn serve(&self) -> Result<Serve> {
        let agent = format!("'{}' acp", self.opencode.display());
        let judge = format!("{}/judge/v1", self.address);
        let mut serve = self.flowledger(&["serve", "--agent", &agent]);
        serve.args(["--judge", "openai", "--judge-model", "j", "--judge-url", &judge]);
        serve.env("FLOWLEDGER_JUDGE_KEY", JUDGE_KEY).env("OPENCODE_PURE", "1");
        serve.env("OPENCODE_EXPERIMENTAL_BACKGROUND_SUBAGENTS", "true");
        serve.envs(SWITCHED_OFF.map(|feature| (format!("OPENCODE_DISABLE_{feature}"), "1")));
        let mut serve = Serve { process: serve.stdout(Stdio::piped()).spawn()?, token: "".into() };
        let mut ready = String::new();
        BufReader::new(serve.process.stdout.as_mut().context("no output")?)
            .read_line(&mut ready)?;
        let ready: Value = serde_json::from_str(&ready).context("serve did not start")?;
        serve.token = ready["token"].as_str().context("serve printed no token")?.to_owned();
        Ok(serve)
    }

    /// What a command prints, line by line.
    pub(super) fn ask(&self, arguments: &[&str]) -> Result<Vec<Value>> {
        let printed = output(&mut self.flowledger(arguments))?;
        Ok(printed.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
    }

    /// Asks again until the first line of the answer is `ready`.
    pub(super) fn await_line(
        &self,
        arguments: &[&str],
        ready: fn(&Value) -> bool,
    ) -> Result<Value> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.ask(arguments)?.into_iter().next() {
                Some(line) if ready(&line) => return Ok(line),
                line if Instant::now() > deadline => bail!("{arguments:?} stays at {line:?}"),
                _ => thread::sleep(Duration::from_millis(200)),
            }
        }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.scratch);
    }
}

impl Serve {
    pub(super) fn terminate(mut self) -> Result<()> {
        run(Command::new("sh").arg("-c").arg(format!("kill -s TERM {}", self.process.id())))?;
        let deadline = Instant::now() + PATIENCE;
        while self.process.try_wait()?.is_none() {
            ensure!(Instant::now() < deadline, "serve does not stop");
            thread::sleep(Duration::from_millis(50));
        }
        ensure!(self.process.wait()?.success(), "serve did not stop cleanly");
        Ok(())
    }
}

impl Drop for Serve {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
