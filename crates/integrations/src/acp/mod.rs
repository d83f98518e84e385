//! Runs the board's cards on any agent that speaks the Agent Client Protocol.
//!
//! Each execution gets a process of its own in the card's workspace. Its subagents go to the
//! ledger, its tool calls to the gate, and its requests for permission are answered by the card's
//! level. The runtime needs its I/O driver.
//!
//! ```no_run
//! use flowledger::{Flow, acceptance::Acceptance, board::BoardOptions};
//! use flowledger_integrations::acp::AcpHost;
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let agent = AcpHost::builder("opencode", "state").args(["acp"]).workspace("project").build();
//! let options = BoardOptions::default().host(agent.clone());
//! let options = options.acceptance(Acceptance::new(agent.clone()));
//! let flow = Flow::builder("state").board(options).open().await?;
//! agent.attach(&flow, &flow.board().await?).await?;
//! // Cards run from here on.
//! agent.shutdown().await;
//! flow.shutdown().await?;
//! # Ok(())
//! # }
//! ```

mod builder;
mod call;
mod connection;
mod driver;
mod feed;
mod goal;
mod host;
mod listener;
mod permission;
mod process;
mod record;
mod record_store;
mod session;
mod subagent;
mod transcript;

use std::{collections::HashMap, ffi::OsStr, fmt, path::Path, sync::Arc};

use flowledger::{
    Flow, HostName, SessionId,
    board::{Backoff, Board, BoardError, ExecutionRef, Page},
};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::{builder::AcpHostBuilder, goal::goal_tool, record_store::SESSION_FILES_MAX};
use self::{record_store::RecordStore, session::Session};

/// The name under which the agents' dispatches are recorded.
pub const HOST: HostName = HostName::from_static("acp");
/// Where a session's tool server finds its ticket.
pub const TICKET_VARIABLE: &str = "FLOWLEDGER_TICKET";
/// A longer line from an agent fails its execution.
pub const LINE_BYTES_MAX: usize = 32 * 1024 * 1024;
/// More unfinished tool calls in one session fail its execution.
pub const OPEN_CALLS_MAX: usize = 1024;
const TOOL_SERVER: &str = "flowledger";

/// The board's [`SessionHost`](flowledger::board::SessionHost), and the gate's
/// [`Transcripts`](flowledger::acceptance::Transcripts). Clones share it.
#[derive(Clone)]
pub struct AcpHost(Arc<Shared>);

struct Shared {
    settings: AcpHostBuilder,
    records: Arc<RecordStore>,
    wiring: watch::Sender<Option<Wiring>>,
    sessions: Mutex<HashMap<SessionId, Arc<Session>>>,
    /// Held while a session is loaded, so that none gets two processes.
    loading: tokio::sync::Mutex<()>,
    closing: CancellationToken,
}

#[derive(Clone)]
struct Wiring {
    flow: Flow,
    board: Board,
}

impl Wiring {
    /// Whether the board still waits for the execution.
    async fn is_working(&self, of: ExecutionRef) -> Result<bool, BoardError> {
        let is_working = self.board.read(move |view| {
            let card = view.task(&of.task_id, Page::last(1))?;
            let last = card.as_ref().and_then(|card| card.task.executions.last());
            Ok(last.is_some_and(|last| last.id == of.execution_id && last.is_working()))
        });
        is_working.await
    }
}

/// Repeats `operation` with backoff for as long as `should_retry` accepts its result.
async fn retry_on_storage_failure<T, F: Future<Output = T>>(
    operation: impl Fn() -> F,
    should_retry: impl Fn(&T) -> bool,
) -> T {
    let mut backoff = Backoff::STORAGE;
    loop {
        let result = operation().await;
        if !should_retry(&result) {
            return result;
        }
        tokio::time::sleep(backoff.next_delay()).await;
    }
}

impl AcpHost {
    /// Settings for running `program`. `ledger` is the ledger's directory: sessions are noted in
    /// it, and no agent is given a workspace that contains it.
    pub fn builder(program: impl AsRef<OsStr>, ledger: impl AsRef<Path>) -> AcpHostBuilder {
        AcpHostBuilder::new(program.as_ref(), ledger.as_ref())
    }

    fn new(settings: AcpHostBuilder) -> Self {
        Self(Arc::new(Shared {
            records: RecordStore::in_ledger(&settings.ledger),
            settings,
            wiring: watch::Sender::new(None),
            sessions: Mutex::default(),
            loading: tokio::sync::Mutex::default(),
            closing: CancellationToken::new(),
        }))
    }

    /// Gives it the ledger and the board that it works for. No agent starts before this.
    ///
    /// Agents end with the process that started them, so their running dispatches are lost.
    pub async fn attach(&self, flow: &Flow, board: &Board) -> Result<(), flowledger::Error> {
        flow.host_restarted(Some(HOST)).await?;
        self.0.wiring.send_replace(Some(Wiring { flow: flow.clone(), board: board.clone() }));
        Ok(())
    }

    /// Why a card that pins no workspace could not run, if so.
    pub fn default_workspace_flaw(&self) -> Option<String> {
        self.0.settings.directory(None).err()
    }

    /// The session whose tool server was given `ticket`, while its process lives.
    pub fn session_of(&self, ticket: &str) -> Option<SessionId> {
        let sessions = self.0.sessions.lock();
        let holder = sessions.values().find(|it| it.agent.ticket == ticket && it.is_usable());
        holder.map(|session| session.id.clone())
    }

    /// Whether `session` is one of its running sessions, for which only a ticket may speak.
    pub fn runs(&self, session: &SessionId) -> bool {
        self.0.session(session).is_some()
    }

    /// Call this before you answer a session's call of a `tool` that reads the ledger. It waits, for
    /// up to two seconds, until all that the agent did before that call has been reported.
    pub async fn catch_up_with(&self, session: &SessionId, tool: &str) {
        if let Some(session) = self.0.session(session) {
            session.catch_up_with(tool).await;
        }
    }

    /// Ends every agent, and lets go of the ledger. Call it before the ledger's own shutdown.
    ///
    /// Their executions stay open. The next host on this directory loads each session and goes on
    /// with its goal. From here on a launch gets no answer, so that queued runs stay queued.
    pub async fn shutdown(&self) {
        let sessions: Vec<_> = self.0.sessions.lock().values().cloned().collect();
        self.0.closing.cancel();
        join_all(sessions.iter().map(|session| session.end())).await;
        self.0.wiring.send_replace(None);
    }
}

impl fmt::Debug for AcpHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AcpHost").field(&self.0.settings.program).finish()
    }
}

impl Shared {
    /// Waits until it is attached, and so for ever after a shutdown.
    async fn wiring(&self) -> Wiring {
        let mut wiring = self.wiring.subscribe();
        let attached = wiring.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        attached.expect("the sender is ours, and the wait ends on a value")
    }

    fn session(&self, id: &SessionId) -> Option<Arc<Session>> {
        self.sessions.lock().get(id).cloned()
    }
}
