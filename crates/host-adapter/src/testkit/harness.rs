//! A ledger under test, and its lives.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use flowledger_ledger::{
    disk::{Folder, MemoryDisk},
    journal::FileJournal,
};
use parking_lot::Mutex;

use super::{
    ScriptedHost, ScriptedJudge, ScriptedTranscripts,
    children::Callers,
    faults::{Courier, FusedJournal, Fuses},
};
use crate::{
    Builder, Error, Flow, ManualClock, Session, Storage, Timestamp, acceptance::Acceptance,
};

/// 2027-01-15T08:00:00Z.
const START: Timestamp = Timestamp::from_millis(1_800_000_000_000);

/// A ledger on a disk that fails on demand, and a clock that moves only when told to.
///
/// Methods that return no `Result` panic on failure, as a test should.
pub struct Harness {
    /// The ledger. A crash replaces it, so take sessions from it anew afterwards.
    pub flow: Flow,
    /// The disk under it. A crash replaces this too.
    pub disk: MemoryDisk,
    /// The clock of every timestamp and timer.
    pub clock: ManualClock,
    /// Runs the sessions that the board launches. They outlive a crash.
    pub host: ScriptedHost,
    /// Judges their claims. It passes all work until it is told otherwise.
    pub judge: ScriptedJudge,
    /// What the judge is shown of them.
    pub transcripts: ScriptedTranscripts,
    pub(super) fuses: Arc<Fuses>,
    pub(super) courier: Mutex<Courier>,
    pub(super) callers: Mutex<Callers>,
    setup: Setup,
}

/// What becomes of the running children when their host crashes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Children {
    /// They run on, as with [`Builder::resume`].
    Survive,
    /// They die with it, so their dispatches are lost.
    Die,
}

struct Setup {
    root: PathBuf,
    configure: Box<dyn Fn(Builder) -> Builder + Send + Sync>,
}

impl Setup {
    fn builder(&self, disk: &MemoryDisk, fuses: &Arc<Fuses>, clock: &ManualClock) -> Builder {
        let fuses = fuses.clone();
        let root = Folder::new(disk.clone(), &self.root);
        let storage = Storage::with_journals(root.clone(), move |folder: &Folder| {
            let dir = folder.path().strip_prefix(root.path()).unwrap_or(folder.path());
            FusedJournal { inner: FileJournal::in_ledger(&root, dir), fuses: fuses.clone() }
        });
        (self.configure)(Flow::builder(storage).clock(clock.clone()))
    }
}

impl Harness {
    /// A ledger with the default settings.
    pub async fn new() -> Self {
        Self::with(|flow| flow).await
    }

    /// A ledger with the settings that `configure` makes, now and after every crash.
    pub async fn with(configure: impl Fn(Builder) -> Builder + Send + Sync + 'static) -> Self {
        Self::under("/no-such-folder/ledger", configure).await
    }

    /// As [`Self::with`], for several workflows: the host's `status.json` and `snapshot.json` files
    /// are read from the real directory `root`. Nothing is written there.
    pub async fn under(
        root: impl AsRef<Path>,
        configure: impl Fn(Builder) -> Builder + Send + Sync + 'static,
    ) -> Self {
        let (disk, fuses, clock) = (MemoryDisk::default(), Arc::default(), ManualClock::at(START));
        let host = ScriptedHost::new(clock.clone());
        let (judge, transcripts) = (ScriptedJudge::default(), ScriptedTranscripts::default());
        let stand_ins = (host.clone(), Acceptance::new(transcripts.clone()).judge(judge.clone()));
        let configure = move |flow| {
            let (mut flow, (host, acceptance)): (Builder, _) = (configure(flow), stand_ins.clone());
            if let Some(board) = flow.board.options() {
                board.host.get_or_insert(Arc::new(host));
                board.acceptance.get_or_insert(acceptance);
            }
            flow
        };
        let setup = Setup { root: root.as_ref().to_owned(), configure: Box::new(configure) };
        let flow = setup.builder(&disk, &fuses, &clock).open().await.expect("the ledger opens");
        let (courier, callers) = Default::default();
        Self { flow, disk, clock, host, judge, transcripts, fuses, courier, callers, setup }
    }

    /// The settings that it opens with, on the present disk.
    pub fn builder(&self) -> Builder {
        self.setup.builder(&self.disk, &self.fuses, &self.clock)
    }

    /// A handle on the session with this id.
    #[track_caller]
    pub fn session(&self, id: &str) -> Session {
        self.flow.session(id).expect("a valid session id")
    }

    /// Moves the clock. Each timer fires at its own instant, and all that follows from it is done.
    pub async fn advance(&self, by: Duration) {
        self.idle().await;
        self.clock.advance_with(by, || self.idle()).await;
    }

    /// Shuts down in good order, and opens again. The children run on.
    pub async fn reopen(&mut self) {
        self.flow.shutdown().await.expect("the ledger shuts down");
        self.recover(self.disk.clone(), Children::Survive).await.expect("the ledger opens again");
    }

    /// Crashes at once, and goes on from what had been synced. The children run on.
    pub async fn cut_power(&mut self) {
        let disk = self.disk.after_power_cut();
        self.recover(disk, Children::Survive).await.expect("the ledger recovers");
    }

    /// As [`Self::cut_power`], but the children die too, so their dispatches are lost.
    pub async fn restart(&mut self) {
        let disk = self.disk.after_power_cut();
        self.recover(disk, Children::Die).await.expect("the ledger recovers");
    }

    /// Kills the ledger's actors where they stand, and opens it on `disk`, which is what one of
    /// [`MemoryDisk`]'s `after_…` methods left, with any new faults. Injected faults end.
    pub async fn recover(&mut self, disk: MemoryDisk, children: Children) -> Result<(), Error> {
        self.flow.engine().queue.abort();
        self.flow.open_board().inspect(|board| board.kill());
        // Held jobs would keep the old disk alive.
        std::mem::replace(&mut self.disk, disk).set_stalled(false);
        (self.fuses, self.courier) = Default::default();
        let builder = match children {
            Children::Survive => self.builder().resume(),
            Children::Die => self.builder(),
        };
        self.flow = builder.open().await?;
        Ok(())
    }
}

impl fmt::Debug for Harness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Harness").field("disk", &self.disk).finish_non_exhaustive()
    }
}
