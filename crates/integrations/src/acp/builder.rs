//! The settings of an [`AcpHost`].

use std::{
    env,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    time::Duration,
};

use agent_client_protocol::v1::schema::{EnvVariable, McpServer, McpServerStdio};

use flowledger::acceptance::Redactor;

use super::{AcpHost, TICKET_VARIABLE, TOOL_SERVER};

/// The settings of an [`AcpHost`].
#[derive(Debug, Clone)]
#[must_use]
pub struct AcpHostBuilder {
    pub(super) program: OsString,
    pub(super) arguments: Vec<OsString>,
    pub(super) ledger: PathBuf,
    pub(super) withheld: Vec<OsString>,
    pub(super) redactor: Redactor,
    pub(super) rounds_max: u32,
    pub(super) cap: usize,
    pub(super) allows_commands: bool,
    pub(super) start_limit: Duration,
    pub(super) silence_limit: Duration,
    workspace: PathBuf,
    is_confined: bool,
    tools: Option<(PathBuf, Vec<String>)>,
}

impl AcpHostBuilder {
    pub(super) fn new(program: &OsStr, ledger: &Path) -> Self {
        Self {
            program: program.to_owned(),
            arguments: Vec::new(),
            ledger: ledger.to_owned(),
            withheld: Vec::new(),
            redactor: Redactor::default(),
            rounds_max: 8,
            cap: 8,
            allows_commands: false,
            start_limit: Duration::from_secs(60),
            silence_limit: Duration::from_hours(1),
            workspace: PathBuf::from("."),
            is_confined: false,
            tools: None,
        }
    }

    /// Adds to the agent's arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Where a card with no workspace runs, by default the current directory. A card's
    /// `workspaceId` is a path, absolute or relative to this one.
    pub fn workspace(self, directory: impl Into<PathBuf>) -> Self {
        Self { workspace: directory.into(), ..self }
    }

    /// Whether to refuse a card whose workspace is outside [`Self::workspace`].
    pub fn confined(self, is_confined: bool) -> Self {
        Self { is_confined, ..self }
    }

    /// Keeps an environment variable from the agent, and any other that holds its value. The
    /// value is redacted from the agent's errors, labels and reasons.
    pub fn withhold(mut self, variable: impl Into<OsString>) -> Self {
        let variable = variable.into();
        self.redactor = self.redactor.withholding(env::var_os(&variable));
        self.withheld.push(variable);
        self
    }

    /// The MCP server that each session is given. It finds a ticket in [`TICKET_VARIABLE`], which
    /// [`AcpHost::session_of`] turns into its session.
    pub fn tools(self, program: impl Into<PathBuf>, arguments: Vec<String>) -> Self {
        Self { tools: Some((program.into(), arguments)), ..self }
    }

    /// How many turns a goal gets, the first included. The default is 8.
    pub fn rounds(self, rounds_max: u32) -> Self {
        Self { rounds_max, ..self }
    }

    /// How many subagents a session may have at once, if the agent asks before it starts one. One
    /// more waits for its answer. The default is 8, and 0 means no limit.
    pub fn cap(self, cap: usize) -> Self {
        Self { cap, ..self }
    }

    /// Whether `workspace-write` covers commands and fetches, which no path check can confine.
    pub fn allow_commands(self, allows_commands: bool) -> Self {
        Self { allows_commands, ..self }
    }

    /// How long the agent may take to open a session. The default is a minute.
    pub fn start_limit(self, start_limit: Duration) -> Self {
        Self { start_limit, ..self }
    }

    /// How long the agent may say nothing during a turn. The default is an hour.
    pub fn silence_limit(self, silence_limit: Duration) -> Self {
        Self { silence_limit, ..self }
    }

    /// The host. It starts no process yet.
    pub fn build(self) -> AcpHost {
        AcpHost::new(self)
    }

    /// The real path of the workspace that a card pins, if an agent may work there.
    pub(super) fn directory(&self, pin: Option<&str>) -> Result<PathBuf, String> {
        let real = |what: &str, path: &Path| {
            path.canonicalize()
                .map_err(|cause| format!("cannot open the {what} {}: {cause}", path.display()))
        };
        let directory = real("workspace", &self.workspace.join(pin.unwrap_or_default()))?;
        let ledger = real("ledger's directory", &self.ledger)?;
        let flaw = if !directory.is_dir() {
            "is not a directory".to_owned()
        } else if ledger.starts_with(&directory) {
            format!("contains the ledger's directory {}; move one of them", ledger.display())
        } else if directory.starts_with(&ledger) {
            format!("is inside the ledger's directory {}; move one of them", ledger.display())
        } else if self.is_confined && !directory.starts_with(real("workspace", &self.workspace)?) {
            format!("is outside {}", self.workspace.display())
        } else {
            return Ok(directory);
        };
        Err(format!("the workspace {} {flaw}", directory.display()))
    }

    pub(super) fn tool_servers(&self, ticket: &str) -> Vec<McpServer> {
        let server = |(program, arguments): (PathBuf, Vec<String>)| {
            let ticket = vec![EnvVariable::new(TICKET_VARIABLE, ticket)];
            McpServer::Stdio(McpServerStdio::new(TOOL_SERVER, program).args(arguments).env(ticket))
        };
        self.tools.clone().map(server).into_iter().collect()
    }
}
