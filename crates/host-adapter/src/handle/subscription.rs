//! Following a workflow's journal by sequence number.

use std::{collections::VecDeque, fmt, sync::Arc};

use flowledger_ledger::{
    error::StoreError,
    event::Event,
    ids::{Seq, WorkflowId},
    journal::{Reach, Records},
    pipeline::Input,
    signal::Source,
    storage::Place,
    store::Commit,
    time::Timestamp,
};
use serde::Serialize;
use tokio::sync::watch;

use crate::{
    Error, Flow,
    engine::{Engine, Located, Scope, Workflow},
};

/// The events of one signal or command, as the journal holds them.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Committed {
    /// Its place in the workflow's journal.
    pub seq: Seq,
    /// When it was decided.
    pub at: Timestamp,
    /// What happened, in order.
    pub events: Vec<Event>,
    /// The log line that caused it.
    pub source: Option<Source>,
}

impl Committed {
    pub(crate) fn new(seq: Seq, input: &Input, events: Vec<Event>) -> Self {
        Self { seq, at: input.at, events, source: input.command.source().cloned() }
    }

    pub(crate) fn decode(place: &Place, seq: Seq, json: &[u8]) -> Result<Self, StoreError> {
        let Commit { at, events, source } = Commit::decode(place, seq, json)?;
        Ok(Self { seq, at, events, source })
    }
}

type Stopped = watch::Receiver<Option<Result<(), Error>>>;

/// Every commit after a given one, each once and in order: first those that are stored, then new
/// ones as they become durable. A slow subscriber holds nothing up.
pub struct Subscription {
    place: Place,
    /// `None` where the writer may be another process, so that only the journal can be followed.
    feed: Option<(Arc<Workflow>, watch::Receiver<Seq>)>,
    stopped: Option<Stopped>,
    after: Seq,
    ready: VecDeque<Arc<Committed>>,
}

impl Flow {
    /// Follows a workflow's commits that come after `after`. [`Seq::ZERO`] gives them all.
    pub async fn subscribe(&self, workflow: WorkflowId, after: Seq) -> Result<Subscription, Error> {
        if self.storage().fleet().is_some() {
            let Located { ours, theirs } = self.engine().locate(Scope::Named(workflow)).await?;
            let active = ours.first().or(theirs.first()).ok_or(Error::Closed)?;
            return Ok(self.reader().subscribe(active, after));
        }
        let found = self.engine().read(Scope::Named(workflow), |_| Ok(())).await?;
        let (workflow, ()) = found.into_iter().next().ok_or(Error::Closed)?;
        Ok(Subscription::of_feed(self.engine(), workflow, after))
    }
}

async fn has_stopped(stopped: &mut Option<Stopped>) {
    match stopped {
        Some(stopped) => drop(stopped.wait_for(Option::is_some).await),
        None => std::future::pending().await,
    }
}

impl Subscription {
    pub(crate) fn of_feed(engine: &Engine, workflow: Arc<Workflow>, after: Seq) -> Self {
        let (place, durable) = (workflow.home.place.clone(), workflow.feed.durable.subscribe());
        let stopped = Some(engine.stopped.subscribe());
        Self { feed: Some((workflow, durable)), ..Self::of_journal(place, after, stopped) }
    }

    /// The next commit, if it is at hand.
    pub(crate) fn next_ready(&mut self) -> Option<Arc<Committed>> {
        self.ready.pop_front().inspect(|commit| self.after = commit.seq)
    }

    pub(crate) fn of_journal(place: Place, after: Seq, stopped: Option<Stopped>) -> Self {
        Self { place, feed: None, stopped, after, ready: VecDeque::new() }
    }

    /// The next commit; `None` once the ledger has shut down and all have been given.
    ///
    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Option<Arc<Committed>>, Error> {
        while self.ready.is_empty() {
            let after = self.after;
            let Some((workflow, durable)) = &mut self.feed else {
                if self.follow_journal().await? { continue } else { return Ok(None) }
            };
            let durable = tokio::select! {
                biased;
                Ok(durable) = durable.wait_for(|durable| *durable > after) => *durable,
                () = has_stopped(&mut self.stopped) => return Ok(None),
            };
            self.ready = workflow.feed.recent_after(after);
            if self.ready.is_empty() {
                self.ready = self.read_journal(durable).await?;
            }
        }
        Ok(self.next_ready())
    }

    /// The last commit that was given.
    pub fn position(&self) -> Seq {
        self.after
    }

    /// Takes what the journal has, or waits for more. Returns whether more can come.
    async fn follow_journal(&mut self) -> Result<bool, StoreError> {
        let was_stopped = self.stopped.as_ref().is_some_and(|stopped| stopped.borrow().is_some());
        let page = self.place.journal.read(self.after, Reach::Synced).await?;
        self.ready = self.decode(&page.records, Seq(u64::MAX))?;
        if self.ready.is_empty() {
            tokio::select! {
                biased;
                () = has_stopped(&mut self.stopped) => return Ok(!was_stopped),
                woken = self.place.journal.wait_for_more(self.after) => woken?,
            }
        }
        Ok(true)
    }

    async fn read_journal(&self, durable: Seq) -> Result<VecDeque<Arc<Committed>>, StoreError> {
        let page = self.place.journal.read(self.after, Reach::Written).await?;
        if page.records.is_empty() {
            return Err(StoreError::StaleTail { expected: durable, actual: self.after });
        }
        self.decode(&page.records, durable)
    }

    fn decode(&self, records: &Records, last: Seq) -> Result<VecDeque<Arc<Committed>>, StoreError> {
        let records = (self.after.0.saturating_add(1)..=last.0).zip(records.iter());
        records
            .map(|(seq, json)| Committed::decode(&self.place, Seq(seq), json).map(Arc::new))
            .collect()
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("after", &self.after).finish_non_exhaustive()
    }
}
