//! A session that has a process: opening it, and steering it from outside.

use std::{path::Path, sync::Arc, time::Duration};

use agent_client_protocol::{
    schema::ProtocolVersion,
    v1::schema::{
        Implementation, InitializeRequest, LoadSessionRequest, NewSessionRequest,
        SessionConfigOption, SessionConfigOptionCategory as Category,
        SetSessionConfigOptionRequest, SetSessionModeRequest,
    },
};
use flowledger::{SessionId, Status, board::NewSession};
use tokio::sync::{Mutex, RwLock, mpsc};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    Shared, Wiring,
    connection::Connection,
    listener::Listener,
    permission::Rights,
    record::{Record, Run},
};

const PROMPTS_QUEUED_MAX: usize = 16;
/// An agent need not report the calls of its MCP tools at all.
const UPDATE_LAG_MAX: Duration = Duration::from_secs(2);

pub(super) struct Session {
    pub(super) id: SessionId,
    pub(super) host: Arc<Shared>,
    pub(super) agent: Agent,
    /// Held while it is written, so that writes keep their order.
    pub(super) record: Mutex<Record>,
    /// `None` goes on with work that was interrupted.
    pub(super) prompts: mpsc::Sender<Option<String>>,
    /// Held for the length of a replay.
    pub(super) replay: Mutex<()>,
    /// Shared by the claims that wait for the gate. The agent is not silent of its own will then.
    pub(super) claims: RwLock<()>,
    pub(super) stop: CancellationToken,
    /// Cancelled once the process is gone and the ledger knows.
    pub(super) stopped: CancellationToken,
}

/// A process that has answered `initialize`.
pub(super) struct Agent {
    pub(super) wiring: Wiring,
    pub(super) connection: Connection,
    pub(super) listener: Arc<Listener>,
    /// What its tool server shows to act as this session.
    pub(super) ticket: String,
    can_load: bool,
    options: Vec<SessionConfigOption>,
}

impl Agent {
    async fn start(host: &Shared, directory: &Path, run: &Run) -> Result<Self, String> {
        let (wiring, settings) = (host.wiring().await, &host.settings);
        let rights = Rights {
            level: run.permission,
            directory: directory.to_owned(),
            allows_commands: settings.allows_commands,
        };
        let listener = Arc::new(Listener::new(wiring.flow.clone(), rights, settings));
        let connection = Connection::open(settings, directory, listener.clone()).await?;
        let us = Implementation::new("flowledger", env!("CARGO_PKG_VERSION"));
        let greeting = InitializeRequest::new(ProtocolVersion::V1).client_info(us);
        let greeted = connection.ask(greeting).await?;
        if greeted.protocol_version != ProtocolVersion::V1 {
            return Err(format!("the agent speaks version {} of ACP", greeted.protocol_version));
        }
        let can_load = greeted.agent_capabilities.load_session;
        let ticket = Uuid::new_v4().simple().to_string();
        Ok(Self { wiring, connection, listener, ticket, can_load, options: Vec::new() })
    }

    /// Has the agent send the session's history.
    pub(super) async fn replay(
        &self,
        host: &Shared,
        record: &Record,
        is_first: bool,
    ) -> Result<Vec<SessionConfigOption>, String> {
        let request = LoadSessionRequest::new(record.agent_id.clone(), &record.directory)
            .mcp_servers(host.settings.tool_servers(&self.ticket));
        self.listener.feed(|feed| feed.begin_replay(is_first));
        let loaded = self.connection.ask(request).await;
        self.listener.feed(|feed| feed.end_replay());
        Ok(loaded?.config_options.unwrap_or_default())
    }

    /// Sets the mode and the model that `record` pins.
    pub(super) async fn apply_pins(&self, record: &Record) -> Result<(), String> {
        let session = || record.agent_id.clone();
        for (category, pin) in [(Category::Mode, &record.mode), (Category::Model, &record.model)] {
            let Some(pin) = pin.as_deref() else { continue };
            match self.options.iter().find(|it| it.category.as_ref() == Some(&category)) {
                Some(option) => {
                    let set = SetSessionConfigOptionRequest::new(session(), option.id.clone(), pin);
                    self.connection.ask(set).await?;
                }
                None if category == Category::Mode => {
                    let set = SetSessionModeRequest::new(session(), pin.to_owned());
                    self.connection.ask(set).await?;
                }
                None => return Err("the agent offers no choice of model".to_owned()),
            }
        }
        Ok(())
    }

    /// Gives up on the session's running dispatches, whose endings can no longer come.
    pub(super) async fn lose_dispatches(&self, id: &SessionId) -> Result<(), flowledger::Error> {
        let session = self.wiring.flow.session(id)?;
        for dispatch in session.dispatches().await? {
            if dispatch.status == Status::Running {
                session.abandon(dispatch.id).await?;
            }
        }
        Ok(())
    }
}

impl Session {
    pub(super) async fn create(
        host: &Arc<Shared>,
        request: NewSession,
    ) -> Result<Arc<Self>, String> {
        let directory = host.settings.directory(request.workspace_id.as_deref())?;
        let run = Run::new(request.of);
        let mut agent = Agent::start(host, &directory, &run).await?;
        let tools = host.settings.tool_servers(&agent.ticket);
        let created = agent.connection.ask(NewSessionRequest::new(&directory).mcp_servers(tools));
        let created = created.await?;
        agent.options = created.config_options.unwrap_or_default();

        let named = |id: &str| {
            SessionId::parse(id)
                .map_err(|error| format!("the agent's session id is unfit: {error}"))
        };
        let mut record = Record {
            id: named(&created.session_id.0)?,
            agent_id: created.session_id,
            can_load: agent.can_load,
            directory,
            mode: request.mode,
            model: None,
            run,
        };
        agent.apply_pins(&record).await?;
        // Some agents count their sessions from 1 in every process.
        if !host.records.add(record.clone()).await {
            record.id = named(&format!("{}#{}", record.id, record.run.of.execution_id))?;
            host.records.save(record.clone()).await;
        }
        let wiring = &agent.wiring;
        let is_working = |of| async { wiring.is_working(of).await.unwrap_or(true) };
        if let Err(error) = host.records.evict(is_working).await {
            tracing::warn!(%error, "cannot delete the files of old sessions");
        }
        agent.listener.follow(record.agent_id.clone(), record.id.clone());
        Ok(Self::run(host, agent, record))
    }

    /// Opens a session again in a new process.
    pub(super) async fn load(host: &Arc<Shared>, record: Record) -> Result<Arc<Self>, String> {
        if !record.can_load {
            return Err("the agent cannot load a session".to_owned());
        }
        let directory = host.settings.directory(record.directory.to_str())?;
        let mut agent = Agent::start(host, &directory, &record.run).await?;
        agent.listener.follow(record.agent_id.clone(), record.id.clone());
        let loaded = agent.replay(host, &record, true).await;
        // The history shows the calls of a dead process as if they still ran.
        agent.lose_dispatches(&record.id).await.map_err(|error| error.to_string())?;
        agent.options = loaded?;
        agent.listener.has_children.send_replace(false);
        agent.listener.feed(|feed| match &record.run.opening {
            Some(opening) => feed.transcript.begin_at(opening, &host.settings.redactor),
            None => feed.transcript.clear(),
        });
        agent.apply_pins(&record).await?;
        Ok(Self::run(host, agent, record))
    }

    fn run(host: &Arc<Shared>, agent: Agent, record: Record) -> Arc<Self> {
        let (prompts, queued) = mpsc::channel(PROMPTS_QUEUED_MAX);
        let session = Arc::new(Self {
            id: record.id.clone(),
            host: host.clone(),
            agent,
            record: Mutex::new(record),
            prompts,
            replay: Mutex::default(),
            claims: RwLock::default(),
            stop: host.closing.child_token(),
            stopped: CancellationToken::new(),
        });
        host.sessions.lock().insert(session.id.clone(), session.clone());
        tokio::spawn(session.clone().drive(queued));
        session
    }

    /// Changes the record, durably unless the disk is failing.
    pub(super) async fn amend<T>(&self, change: impl FnOnce(&mut Record) -> T) -> T {
        let mut record = self.record.lock().await;
        let answer = change(&mut record);
        self.host.records.save(record.clone()).await;
        answer
    }

    pub(super) async fn record(&self) -> Record {
        self.record.lock().await.clone()
    }

    /// A call of our tools comes by another pipe than the session's updates, and can overtake them.
    /// This waits until they show the call itself.
    pub(super) async fn catch_up_with(&self, tool: &str) {
        self.agent.listener.until(UPDATE_LAG_MAX, |feed| feed.has_reached(tool)).await;
    }

    pub(super) fn is_usable(&self) -> bool {
        self.agent.connection.is_up() && !self.stop.is_cancelled()
    }

    /// Ends the turn and the process group.
    pub(super) async fn end(&self) {
        self.stop.cancel();
        self.stopped.cancelled().await;
    }
}
