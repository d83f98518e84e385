//! The options that say what runs the cards, and within which limits.

use std::{
    env,
    num::{NonZeroU32, NonZeroUsize},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueHint};
use flowledger::board::{Permission, Settings};
use flowledger_integrations::acp::AcpHost;
use jiff::SignedDuration;

use crate::{commands::reading::one_of, served::TOKEN_VARIABLE};

pub(super) const STORE_VARIABLE: &str = "FLOWLEDGER_STORE";
const LIMIT_MAX: Duration = Duration::from_hours(365 * 24);

#[derive(Args)]
#[command(next_help_heading = "Agent")]
pub(super) struct AgentOptions {
    /// The command of an agent that speaks the Agent Client Protocol, such as "opencode acp"
    #[arg(long, value_name = "COMMAND", value_parser = command)]
    agent: Option<Command>,
    /// Where cards run; a card's own workspace is absolute, or relative to this
    #[arg(long, value_name = "DIR", default_value = ".", value_hint = ValueHint::DirPath)]
    workspace: PathBuf,
    /// Refuse a card whose workspace is outside --workspace
    #[arg(long)]
    confine: bool,
    /// The level of a card that names none, and the highest that needs no confirmation
    #[arg(long, value_name = "LEVEL", default_value = "read-only")]
    #[arg(value_parser = one_of::<Permission>(&["read-only", "workspace-write", "danger-full-access"]))]
    permission: Permission,
    /// Let workspace-write cover commands and fetches, which can reach outside the workspace
    #[arg(long)]
    allow_commands: bool,
    /// An environment variable to keep from agents and checks, and to redact; may be repeated
    #[arg(long, value_name = "NAME")]
    withhold: Vec<String>,
    /// How many turns a goal gets
    #[arg(long, value_name = "N", default_value = "8")]
    rounds: NonZeroU32,
    /// How many subagents an agent that asks may have at once; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 8)]
    cap: usize,
    /// How many agents work at once; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 8)]
    max_running: usize,
    /// How many cards the board holds
    #[arg(long, value_name = "N", default_value_t = Settings::default().max_cards)]
    max_cards: usize,
    /// How deep a new link may put a card
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=3))]
    max_subtask_depth: u8,
    /// How long a run may take
    #[arg(long, value_name = "TIME", default_value = "4h", value_parser = parse_duration)]
    deadline: Duration,
    /// How long an agent may take to open a session; the board waits 2m at most
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = parse_duration)]
    start_limit: Duration,
    /// How long an agent may say nothing during a turn
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = parse_duration)]
    silence_limit: Duration,
}

#[derive(Clone)]
struct Command {
    program: String,
    arguments: Vec<String>,
}

fn command(line: &str) -> Result<Command> {
    let mut words = shlex::split(line).context("a quote is not closed")?.into_iter();
    Ok(Command { program: words.next().context("it is empty")?, arguments: words.collect() })
}

pub(super) fn parse_duration(text: &str) -> Result<Duration> {
    let signed: SignedDuration = text.parse().ok().context("write a time such as 90s or 1h30m")?;
    let limit = signed.unsigned_abs();
    ensure!(
        signed.is_positive() && limit <= LIMIT_MAX,
        "it must be above zero, and a year at most"
    );
    Ok(limit)
}

impl AgentOptions {
    pub(super) fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        settings.session_default_permission = Some(self.permission);
        settings.run_deadline = Some(self.deadline);
        settings.max_running = NonZeroUsize::new(self.max_running);
        settings.max_cards = self.max_cards;
        settings.max_subtask_depth = self.max_subtask_depth.into();
        settings
    }

    /// The environment variables that neither an agent nor its code may see.
    pub(super) fn withheld<'a>(&'a self, judge_key: &'a str) -> Vec<&'a str> {
        let ours = [TOKEN_VARIABLE, judge_key, STORE_VARIABLE, "PGPASSWORD"];
        self.withhold.iter().map(String::as_str).chain(ours).collect()
    }

    /// `dir` is the ledger's absolute path.
    pub(super) fn host(&self, dir: &Path, withheld: &[&str]) -> Result<Option<AcpHost>> {
        let Some(Command { program, arguments }) = &self.agent else { return Ok(None) };
        let workspace = &self.workspace;
        ensure!(workspace.is_dir(), "the workspace {} is not a directory", workspace.display());
        let dir_text = dir.to_str().context("agents cannot be told a path that is not UTF-8")?;
        let host = AcpHost::builder(program, dir)
            .args(arguments)
            .workspace(workspace)
            .confined(self.confine)
            .allow_commands(self.allow_commands)
            .tools(env::current_exe()?, ["mcp", "--dir", dir_text].map(Into::into).into())
            .rounds(self.rounds.get())
            .cap(self.cap)
            .start_limit(self.start_limit)
            .silence_limit(self.silence_limit);
        Ok(Some(withheld.iter().fold(host, |host, name| host.withhold(name)).build()))
    }
}
