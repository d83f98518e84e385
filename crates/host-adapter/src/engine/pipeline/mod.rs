//! One workflow's actors, started on demand and stopped when idle.

mod generation;
mod intake;
mod timers;

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use flowledger_ledger::{
    actor::{self, Address, Supervisor},
    event::LostCause,
    ids::Seq,
    pipeline::{Command, Response},
    read_model::Load,
};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::watch;

pub(crate) use self::generation::Machines;
use self::intake::{Intake, Message};
use super::{Engine, Persistence, Receipt, Request};
use crate::{Committed, Error, read::Home};

/// A subscriber that is further behind than this reads the journal.
const RECENT_COMMITS_MAX: usize = 16_384;

/// The way in to a workflow's pipeline.
pub(crate) struct Workflow {
    /// Tells it from the ledger's other workflows.
    pub(crate) number: usize,
    pub(crate) home: Home,
    pub(crate) feed: Arc<Feed>,
    intake: Address<Message>,
}

/// What subscribers follow.
#[derive(Default)]
pub(crate) struct Feed {
    pub(crate) durable: watch::Sender<Seq>,
    /// The open work as last decided. It stays so while the workflow sleeps.
    pub(super) load: Mutex<Load>,
    /// Consecutive commits, kept only while there are subscribers.
    recent: Mutex<VecDeque<Arc<Committed>>>,
    /// How many have been added since a subscriber last looked.
    unread: AtomicUsize,
}

impl Feed {
    /// The commits that follow `after`, if they are still in memory.
    pub(crate) fn recent_after(&self, after: Seq) -> VecDeque<Arc<Committed>> {
        self.unread.store(0, Ordering::Relaxed);
        let recent = self.recent.lock();
        let skipped = recent.front().and_then(|first| after.next().0.checked_sub(first.seq.0));
        skipped.map_or_default(|skipped| recent.iter().skip(skipped as usize).cloned().collect())
    }

    /// Subscribers that have all stalled will read the journal, so they cost nothing meanwhile.
    fn is_followed(&self) -> bool {
        self.durable.receiver_count() > 0
            && self.unread.load(Ordering::Relaxed) <= RECENT_COMMITS_MAX
    }

    fn publish(&self, commits: Vec<Arc<Committed>>, durable: Seq) {
        let mut recent = self.recent.lock();
        let follows_on =
            |(last, first): (&Arc<Committed>, &Arc<Committed>)| last.seq.next() == first.seq;
        if !self.is_followed() || !recent.back().zip(commits.first()).is_none_or(follows_on) {
            recent.clear();
        }
        self.unread.fetch_add(commits.len(), Ordering::Relaxed);
        recent.extend(commits);
        let excess = recent.len().saturating_sub(RECENT_COMMITS_MAX);
        recent.drain(..excess);
        drop(recent);
        self.durable.send_if_modified(|known| std::mem::replace(known, durable) != durable);
    }
}

impl Workflow {
    pub(super) fn spawn(
        engine: &Arc<Engine>,
        number: usize,
        home: Home,
        router: &Supervisor,
    ) -> Self {
        let feed = Arc::<Feed>::default();
        let intake =
            actor::spawn(Intake::new(engine.clone(), home.clone(), feed.clone()), Some(router));
        if let Some(lease) = home.place.journal.lease() {
            let intake = intake.clone();
            tokio::spawn(async move { lease.lost().await.map(|_| intake.tell(Message::Deposed)) });
        }
        Self { number, home, feed, intake }
    }

    /// Whether another host has taken it over.
    pub(super) fn is_lost(&self) -> bool {
        self.home.place.journal.lease().is_some_and(|lease| lease.is_lost())
    }

    pub(super) fn submit(&self, requests: Vec<Request>) {
        self.intake.tell(Message::Submit(requests));
    }

    /// Sends one command, past the router and its queue.
    pub(crate) fn send(&self, engine: &Engine, command: Command) -> Receipt {
        send(&self.intake, engine, command)
    }

    pub(super) async fn tick(&self, engine: &Engine) -> Result<(), Error> {
        tick(&self.intake, engine).await
    }

    /// Finishes what has been submitted, and closes the workflow's files.
    pub(super) fn shut_down(&self) -> impl Future<Output = Result<(), Error>> + use<> {
        let done = self.intake.ask(Message::ShutDown);
        async { done.await.unwrap_or(Err(Error::Closed)) }
    }

    /// Has the workflow write a snapshot, if it is awake.
    #[cfg(feature = "testkit")]
    pub(crate) fn checkpoint(&self) {
        self.intake.tell(Message::Checkpoint);
    }

    /// Has the workflow close its files if it is idle, so that another can open its own.
    pub(super) fn make_room(&self) {
        self.intake.tell(Message::MakeRoom);
    }
}

fn send(intake: &Address<Message>, engine: &Engine, command: Command) -> Receipt {
    let (request, receipt) =
        Request::awaited(engine.input(command), Persistence::UntilFailure, None);
    intake.tell(Message::Submit(vec![request]));
    receipt
}

/// Does all that has fallen due. The roster finds who is silent, but no stage talks to an earlier
/// one, so their loss comes in at the intake.
async fn tick(intake: &Address<Message>, engine: &Engine) -> Result<(), Error> {
    let Response::Silent(silent) = send(intake, engine, Command::Tick).response().await? else {
        return Ok(());
    };
    let lose = |(session, dispatch)| {
        send(intake, engine, Command::Abandon { session, dispatch, cause: LostCause::Silence })
    };
    try_join_all(silent.into_iter().map(lose).collect::<Vec<_>>()).await.map(drop)
}
