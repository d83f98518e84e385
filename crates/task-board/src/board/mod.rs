//! The running board: a handle, the actor behind it, and the jobs that talk to the host.

mod actor;
mod examine;
mod gate;
mod jobs;
mod launch;
mod link;
mod react;
mod timer;
mod watch;

use std::{
    fmt,
    sync::{Arc, atomic::Ordering},
};

use flowledger_ledger::{
    error::StoreError, ids::SessionId, storage::Place, store::Aggregate, time::Clock,
};

use self::{
    actor::{BoardActor, Message},
    jobs::Worker,
    link::Link,
};
use crate::{
    Action, Actor, BoardExtension, BoardFile, ExtensionCall, Filter, Listing, Page, Refusal, Reply,
    Request, RequestId, RunLedger, SessionHost, Settings, Summary, TaskId, TaskView, TurnEnd, View,
    acceptance::Acceptance,
    archive::Receipt,
    legacy,
    machine::{Deed, Order},
};

/// Why the board did not do what it was asked.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum BoardError {
    /// The request is against the board's rules. Nothing has changed.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The journal could not be read or written. It is safe to send the same request again.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The board panicked, and is rebuilt from its journal.
    #[error("the board was interrupted; it is safe to send the same request again")]
    Interrupted,
    /// The board has shut down.
    #[error("the board has shut down")]
    Stopped,
}

impl BoardError {
    /// The error's stable name.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Refused(refusal) => refusal.code(),
            Self::Store(StoreError::Busy(_)) => "directory-busy",
            Self::Store(StoreError::NotOwner(_)) => "not-owner",
            Self::Store(StoreError::Damaged(_)) => "damaged",
            Self::Store(_) => "storage",
            Self::Interrupted => "interrupted",
            Self::Stopped => "closed",
        }
    }
}

/// What a board is opened with.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct BoardOptions {
    /// The first settings. [`Board::configure`] changes them.
    pub settings: Settings,
    /// The clock for every stamp and timer.
    pub clock: Clock,
    /// Without a host, cards can be edited, but none runs and no schedule fires.
    pub host: Option<Arc<dyn SessionHost>>,
    /// Without a ledger, a run does not wait for its session's dispatches.
    pub ledger: Option<Arc<dyn RunLedger>>,
    /// Without it, only a card's own checks gate its runs, and those can then never pass.
    pub acceptance: Option<Acceptance>,
    /// They answer `extension-action`.
    pub extensions: Vec<Arc<dyn BoardExtension>>,
}

impl BoardOptions {
    /// Sets [`Self::settings`].
    #[must_use]
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Sets [`Self::clock`].
    #[must_use]
    pub fn clock(self, clock: impl Into<Clock>) -> Self {
        Self { clock: clock.into(), ..self }
    }

    /// Sets [`Self::host`].
    #[must_use]
    pub fn host(self, host: impl SessionHost) -> Self {
        Self { host: Some(Arc::new(host)), ..self }
    }

    /// Sets [`Self::acceptance`].
    #[must_use]
    pub fn acceptance(self, acceptance: Acceptance) -> Self {
        Self { acceptance: Some(acceptance), ..self }
    }

    /// Adds to [`Self::extensions`].
    #[must_use]
    pub fn extension(mut self, extension: impl BoardExtension) -> Self {
        self.extensions.push(Arc::new(extension));
        self
    }
}

impl fmt::Debug for BoardOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BoardOptions").field("settings", &self.settings).finish_non_exhaustive()
    }
}

/// A handle on a running board. Clones share it, and it stops when the last is dropped.
#[derive(Clone)]
pub struct Board {
    link: Link,
    _owner: Arc<Owner>,
    _held: Option<Arc<dyn Send + Sync>>,
}

/// Jobs and timers hold a [`Link`] only, so they do not keep the board alive.
struct Owner(Link);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.close_soon();
    }
}

impl fmt::Debug for Board {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Board").finish_non_exhaustive()
    }
}

impl Board {
    /// Claims the journal in `place`. With a host, it also records missed fires, cancels
    /// interrupted starts and asks after every open run.
    pub async fn open(place: Place, options: BoardOptions) -> Result<Self, BoardError> {
        if let Some(acceptance) = &options.acceptance {
            acceptance.policy().terms.validate().map_err(Refusal::from)?;
        }
        let store = Aggregate::open(place.clone()).await?;
        let link = BoardActor::spawn(place, store, options);
        let board = Self { _owner: Arc::new(Owner(link.clone())), _held: None, link };
        board.link.wake().await;
        Ok(board)
    }

    /// Makes this handle and its clones keep `value` alive, such as the ledger that the board uses.
    #[must_use]
    pub fn holding(self, value: impl Send + Sync + 'static) -> Self {
        Self { _held: Some(Arc::new(value)), ..self }
    }

    /// Carries out a request, and answers once it is durable. It does not wait for launches.
    pub async fn act(&self, request: Request) -> Result<Reply, BoardError> {
        let fingerprint = request.fingerprint()?;
        let Request { request_id, mut action, initiator, mut actor, expected_revision } = request;
        if matches!(action, Action::ExtensionAction { .. }) {
            // An extension may have effects of its own, so a repeat must not reach it.
            let id = request_id.clone();
            let known = self
                .read(move |view| Ok((Receipt::find(view.history, &id)?, view.settings.enabled)));
            match known.await? {
                (Some(receipt), _) => return Ok(receipt.answer(&request_id, &fingerprint)?),
                (None, false) => return Err(Refusal::Disabled.into()),
                (None, true) => action = self.ask_extension(action, actor).await?,
            }
            actor = if actor == Actor::Agent { actor } else { Actor::Host };
        }
        let home_workspace = self.home_workspace(&action, initiator.as_deref()).await;
        let deed = match action {
            Action::Import { source_id, tasks } => {
                Deed::Import(legacy::read_action(&source_id, &tasks)?)
            }
            action => Deed::Act(action),
        };
        let order = Order {
            request_id,
            fingerprint,
            actor,
            initiator,
            expected_revision,
            home_workspace,
            deed,
        };
        self.link.ask(|reply| Message::Act(Box::new(order), reply)).await
    }

    /// Imports another board's file, whole or not at all. This is a person's act: the file's
    /// confirmations and acceptance records are kept.
    pub async fn import(&self, file: BoardFile) -> Result<Reply, BoardError> {
        let order = Order {
            request_id: RequestId::unique(),
            fingerprint: file.0.source_id.clone(),
            actor: Actor::Person,
            initiator: None,
            expected_revision: None,
            home_workspace: None,
            deed: Deed::Import(file.0),
        };
        self.link.ask(|reply| Message::Act(Box::new(order), reply)).await
    }

    /// Tells the board that a session's turn has ended. Returns whether it is a session that the
    /// board is waiting for, so a host may report the turns of all its sessions.
    pub async fn turn_ended(&self, session: &SessionId, turn: TurnEnd) -> Result<bool, BoardError> {
        let turn = turn.redact(&self.link.redactor);
        self.link.ask(|reply| Message::TurnEnded(session.clone(), turn, reply)).await
    }

    /// Has the board inspect a session, because it has vanished or changed between turns.
    pub async fn session_changed(&self, session: &SessionId) -> Result<(), BoardError> {
        self.link.ask(|reply| Message::SessionChanged(session.clone(), reply)).await
    }

    /// Replaces the settings. Runs that have begun keep their targets and deadlines.
    pub async fn configure(&self, settings: Settings) -> Result<(), BoardError> {
        self.link.ask(|reply| Message::Configure(settings, reply)).await
    }

    /// Waits until all that follows at once from earlier calls, here and in the ledger, is
    /// durable: launches as far as the host answers without waiting, and settlements.
    pub async fn catch_up(&self) -> Result<(), BoardError> {
        self.link.activity.quiet().await;
        if !self.awaits_dispatches() && !self.link.room.is_closed() {
            return Ok(());
        }
        let draining = self.read(|view| Ok(watch::draining(view.state))).await?;
        for (of, session) in draining {
            Worker::new(self.link.clone()).drain_now(&of, &session).await?;
        }
        self.link.activity.quiet().await;
        Ok(())
    }

    /// Whether the last write to the journal failed. A claim that was denied for that reason can be
    /// repeated until the disk works again.
    pub fn has_write_failure(&self) -> bool {
        self.link.has_write_failure.load(Ordering::Acquire)
    }

    /// Whether the end of a dispatch could settle a run. It does not wait for the board.
    pub fn awaits_dispatches(&self) -> bool {
        self.link.is_draining.load(Ordering::Acquire)
    }

    /// Answers `query` from the state after every earlier request. It holds up the board while it
    /// runs.
    pub async fn read<T: Send + 'static>(
        &self,
        query: impl Fn(View<'_>) -> Result<T, StoreError> + Send + Sync + 'static,
    ) -> Result<T, BoardError> {
        self.link.read(query).await
    }

    /// One card, with its newest executions.
    pub async fn task(&self, id: &TaskId) -> Result<TaskView, BoardError> {
        self.task_page(id, Page::default()).await
    }

    /// One card, with a page of its executions.
    pub async fn task_page(&self, id: &TaskId, page: Page) -> Result<TaskView, BoardError> {
        let wanted = id.clone();
        let found = self.read(move |view| view.task(&wanted, page)).await?;
        Ok(found.ok_or_else(|| Refusal::NotFound(id.clone()))?)
    }

    /// The cards that `filter` chooses, each with its last execution.
    pub async fn list(&self, filter: Filter) -> Result<Listing, BoardError> {
        self.read(move |view| view.list(&filter, Page::last(1))).await
    }

    /// The board at a glance.
    pub async fn summary(&self) -> Result<Summary, BoardError> {
        self.read(|view| Ok(view.summary())).await
    }

    /// The revision, which is sent again after every commit.
    pub fn changes(&self) -> tokio::sync::watch::Receiver<u64> {
        self.link.revision.subscribe()
    }

    /// Answers what is queued, then releases the journal. Sessions go on; a launch that is still
    /// waiting for the host counts as interrupted.
    pub async fn shutdown(&self) -> Result<(), BoardError> {
        self.link.activity.quiet().await;
        match self.link.ask(Message::Close).await {
            Err(BoardError::Stopped) => Ok(()),
            closed => closed,
        }
    }

    /// Ends the board and its jobs where they stand, as a crash would.
    #[cfg(feature = "testkit")]
    pub fn kill(&self) {
        self.link.room.close();
        self.link.address.kill();
    }

    async fn ask_extension(&self, action: Action, actor: Actor) -> Result<Action, BoardError> {
        let Action::ExtensionAction { extension_id, action, task_id, payload } = action else {
            return Ok(action);
        };
        let extension = self.link.options.extensions.iter().find(|it| it.id() == extension_id);
        let extension = extension.ok_or_else(|| Refusal::UnknownExtension(extension_id.clone()))?;
        let task = match task_id {
            Some(id) => Some(self.task_page(&id, Page::last(1)).await?.task),
            None => None,
        };
        let answer = extension.act(ExtensionCall { action, task, payload, actor }).await;
        Ok(answer.map_err(|message| Refusal::Extension { extension: extension_id, message })?)
    }

    async fn home_workspace(&self, action: &Action, initiator: Option<&str>) -> Option<String> {
        let host =
            self.link.options.host.as_ref().filter(|_| matches!(action, Action::Create { .. }))?;
        let session = SessionId::parse(initiator?).ok()?;
        Worker::new(self.link.clone()).call(|| host.workspace_of(&session)).await.ok()?
    }
}
