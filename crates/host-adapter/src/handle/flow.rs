use std::{fmt, sync::Arc};

use flowledger_ledger::{
    event::{LogPosition, Verdict},
    ids::{HostName, SessionId},
    pipeline::{Command, Counter, Counters, Input, Observed},
    read_model::{Dispatch, Filter},
    signal::{CallStarted, Observation},
    storage::Storage,
    time::Clock,
};
use futures_util::future::OptionFuture;
use parking_lot::Mutex;

use crate::{
    Builder, Error, Reader, Receipt, Session, Tree,
    board::Slot,
    engine::{Engine, Envelope, Persistence, Request, Scope},
    inbox::{Door, Inbox},
    workflow_gate::watch_for_runs,
};

/// A running ledger. Clones share it, and it shuts down when the last handle of any kind is dropped.
#[derive(Clone)]
pub struct Flow(Arc<Owner>);

struct Owner {
    engine: Arc<Engine>,
    door: Mutex<Door>,
    /// The board's own handle has none, and does not keep the ledger open.
    board: Option<Slot>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        if self.board.is_some() {
            self.engine.queue.close();
        }
    }
}

impl Flow {
    /// Settings for a ledger in a directory, or in any other [`Storage`].
    pub fn builder(storage: impl Into<Storage>) -> Builder {
        Builder::new(storage.into())
    }

    pub(crate) fn new(engine: Arc<Engine>, board: Slot) -> Self {
        Self(Arc::new(Owner { engine, door: Mutex::default(), board: Some(board) }))
    }

    /// A handle for the board to hold.
    #[cfg(feature = "board")]
    pub(crate) fn guest(&self) -> Self {
        Self(Arc::new(Owner { engine: self.engine().clone(), door: Mutex::default(), board: None }))
    }

    pub(crate) fn board_slot(&self) -> Option<&Slot> {
        self.0.board.as_ref()
    }

    /// Gives the ledger while any handle is left, without keeping it open.
    pub(crate) fn downgrade(&self) -> impl Fn() -> Option<Self> + Send + Sync + use<> {
        let owner = Arc::downgrade(&self.0);
        move || owner.upgrade().map(Self)
    }

    pub(crate) fn keep(&self, door: Door) {
        *self.0.door.lock() = door;
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    /// A handle on one of the host's sessions. It records nothing by itself.
    pub fn session<Id>(&self, id: Id) -> Result<Session, Error>
    where
        Id: TryInto<SessionId, Error: Into<Error>>,
    {
        Ok(Session::new(self.clone(), id.try_into().map_err(Into::into)?))
    }

    /// Takes a signal without waiting for anything, from any thread.
    ///
    /// Once taken, it is kept until it is on disk, through failed writes too. A full queue gives
    /// [`Error::Overloaded`], which is counted.
    pub fn observe(&self, observation: Observation) -> Result<(), Error> {
        let engine = self.engine();
        let permit = engine.queue.try_reserve().inspect_err(|error| {
            if matches!(error, Error::Overloaded) {
                engine.count(Counter::Overloaded);
            }
        })?;
        engine.queue.push(Envelope::Routed(Request::unattended(
            self.input(observation, false),
            Some(permit),
        )))
    }

    /// Takes a signal once there is room in the queue. Await the receipt to know it is on disk.
    ///
    /// Signals take effect in the order of their submission, so many can be in flight at once.
    pub async fn submit(&self, observation: Observation) -> Result<Receipt, Error> {
        self.send(self.input(observation, false)).await
    }

    /// Records a signal, and completes once it is on disk.
    pub fn record(
        &self,
        observation: Observation,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        let input = self.input(observation, false);
        async { self.send(input).await?.await }
    }

    pub(crate) async fn send(&self, input: Arc<Input>) -> Result<Receipt, Error> {
        let queue = &self.engine().queue;
        let (request, receipt) =
            Request::awaited(input, Persistence::UntilFailure, Some(queue.reserve().await?));
        queue.push(Envelope::Routed(request)).map(|()| receipt)
    }

    /// Fixes the time and the session's place in its log, on the host's own thread.
    pub(super) fn input(&self, mut observation: Observation, ticket: bool) -> Arc<Input> {
        let engine = self.engine();
        if let Some(redactor) = &engine.settings.redactor {
            observation.signal.redact(redactor);
        }
        if let Some(source) = &mut observation.source {
            source.limit_path();
        }
        watch_for_runs(engine, &observation);
        let is_live = observation.source.is_none();
        let view = is_live.then(|| engine.attachments.of(&observation.session).view).flatten();
        let position = match &view {
            Some(view) => {
                Some(LogPosition { incarnation: view.incarnation(), next_seq: view.seq() })
            }
            None => observation.next_seq.map(|next_seq| LogPosition { incarnation: 0, next_seq }),
        };
        let host = observation.host.as_ref().unwrap_or(&engine.settings.host).clone();
        let observed = Observed { observation, host, position, view, ticket, spares_lost: false };
        engine.input(Command::Observe(observed))
    }

    /// Completes once every signal taken before this call is on disk.
    pub async fn flush(&self) -> Result<(), Error> {
        self.engine().read(Scope::Used, |_| Ok(())).await.map(drop)
    }

    /// Says that a host has restarted: this one, or the one named. Its running dispatches are lost.
    pub async fn host_restarted(&self, host: Option<HostName>) -> Result<(), Error> {
        let host = host.unwrap_or_else(|| self.engine().settings.host.clone());
        self.engine()
            .command(Scope::All, move || Command::HostRestarted { host: host.clone() })
            .await
    }

    /// What the dispatch gate makes of a call. The host should refuse one that is denied.
    pub fn verdict(&self, call: &CallStarted) -> Verdict {
        self.engine().settings.calls.enforcement.verdict(call)
    }

    /// Answers queries. Each sees every signal that was taken before it, and only what is on disk.
    pub fn reader(&self) -> Reader {
        Reader::of(self.clone())
    }

    /// The dispatches that `filter` admits, oldest first.
    pub async fn dispatches(&self, filter: Filter) -> Result<Vec<Dispatch>, Error> {
        self.reader().dispatches(filter).await
    }

    /// Every dispatch under the one that started its caller.
    pub async fn tree(&self) -> Result<Tree, Error> {
        self.reader().tree(Filter::all()).await
    }

    /// What has been counted since the ledger was opened.
    pub fn counters(&self) -> Counters {
        self.engine().counters()
    }

    /// Counts input that was too malformed to become a signal.
    pub fn count_malformed(&self) {
        self.engine().count(Counter::Malformed);
    }

    /// The ledger's clock.
    pub fn clock(&self) -> &Clock {
        &self.engine().settings.clock
    }

    /// Where the ledger is stored.
    pub fn storage(&self) -> &Storage {
        &self.engine().settings.storage
    }

    /// Takes no more requests, writes those already taken, and releases the directory.
    ///
    /// Whoever waits for a join or a slot gets [`Error::Closed`].
    pub async fn shutdown(&self) -> Result<(), Error> {
        let engine = self.engine();
        let mut stopped = engine.stopped.subscribe();
        let Door { porter, turn } = std::mem::take(&mut *self.0.door.lock());
        let drained = async {
            // First, since the board asks the ledger.
            let board = OptionFuture::from(self.board_slot().map(Slot::close)).await;
            if let Some(porter) = porter {
                porter.finish().await;
            } else if turn.is_some() && self.storage().fleet().is_some() {
                // A brief owner has taken its workflows, or learnt who has them, since it opened.
                Inbox::of(self.storage().root().path()).take_in_or_warn(self).await;
            }
            engine.queue.close();
            let ledger =
                stopped.wait_for(Option::is_some).await.map_or(None, |result| result.clone());
            ledger.into_iter().chain(board).collect()
        };
        tokio::select! {
            biased;
            result = drained => result,
            () = self.clock().sleep_until(self.clock().now() + engine.settings.shutdown_deadline) => {
                engine.queue.close();
                engine.queue.abort();
                Err(Error::ShutdownTimedOut)
            }
        }
    }
}

impl fmt::Debug for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Flow").field(self.storage()).finish()
    }
}
