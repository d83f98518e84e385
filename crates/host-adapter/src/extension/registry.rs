//! The extensions of one ledger: who is registered, and how far each has got in each workflow.

use std::{
    any::Any,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use dashmap::DashMap;
use flowledger_ledger::{actor::Supervisor, extension::Extension, ids::Seq};
use tokio::sync::{Mutex, Notify, watch};

use super::keeper::Keeper;
use crate::{
    Builder, Error, ExtensionMetrics,
    engine::{Engine, Workflow},
};

const NAME_BYTES_MAX: usize = 64;

type Start = dyn Fn(&Arc<Engine>, &Arc<Workflow>, &Supervisor) + Send + Sync;

struct Registration {
    name: &'static str,
    follows: &'static [&'static str],
    extension: Arc<dyn Any + Send + Sync>,
    start: Box<Start>,
}

/// What the builder was given.
pub(crate) struct Registrations {
    all: Vec<Registration>,
    grace: Duration,
}

impl Default for Registrations {
    fn default() -> Self {
        Self { all: Vec::new(), grace: Duration::from_secs(2) }
    }
}

impl Builder {
    /// Runs `extension` on every workflow, from where it last got to.
    pub fn extension<E: Extension>(mut self, extension: E) -> Self {
        let extension = Arc::new(extension);
        self.settings.extensions.all.push(Registration {
            name: E::NAME,
            follows: E::FOLLOWS,
            extension: extension.clone(),
            start: Box::new(move |engine, workflow, router| {
                let seat = Arc::new(Seat::new(extension.clone(), workflow.clone()));
                let seated = Seated { progress: seat.progress.clone(), seat: seat.clone() };
                engine.extensions.seats.insert((E::NAME, workflow.number), seated);
                Keeper::start(engine.clone(), seat, router);
            }),
        });
        self
    }

    /// How long a shutdown lets extensions catch up, in real time. The default is two seconds.
    /// One that needs longer goes on from its cursor at the next opening.
    pub fn extension_grace(mut self, grace: Duration) -> Self {
        self.settings.extensions.grace = grace;
        self
    }
}

impl Registrations {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
        for (place, Registration { name, follows, .. }) in self.all.iter().enumerate() {
            let refuse = |problem| Err(Error::Extension { name, problem });
            if !(1..=NAME_BYTES_MAX).contains(&name.len()) || !name.bytes().all(is_allowed) {
                return refuse(format!(
                    "needs a name of 1 to {NAME_BYTES_MAX} of a-z, 0-9, - and _"
                ));
            }
            if self.all[..place].iter().any(|earlier| earlier.name == *name) {
                return refuse("is registered twice".into());
            }
            if let Some(later) = self.all[place..].iter().find(|it| follows.contains(&it.name)) {
                return refuse(format!(
                    "must be registered after {:?}, which it follows",
                    later.name
                ));
            }
        }
        Ok(())
    }

    pub(super) fn has<E: Extension>(&self) -> bool {
        self.all.iter().any(|registered| registered.extension.is::<E>())
    }

    pub(super) fn grace(&self) -> Duration {
        self.grace
    }
}

/// One extension's place in one workflow. It outlives the actors that fill it.
pub(super) struct Seat<E: Extension> {
    pub(super) extension: Arc<E>,
    pub(super) progress: Arc<Progress>,
    /// Locked and empty while the follower works, so that readers see only what is durable, and
    /// nothing that a panic left half done.
    pub(super) projection: Mutex<Option<Projection<E::State>>>,
    pub(super) advanced: Notify,
}

pub(super) struct Projection<State> {
    pub(super) state: State,
    /// The last commit that it reflects.
    pub(super) seq: Seq,
}

pub(super) struct Progress {
    pub(super) workflow: Arc<Workflow>,
    pub(super) seq: AtomicU64,
    pub(super) faults: AtomicU64,
}

impl<E: Extension> Seat<E> {
    fn new(extension: Arc<E>, workflow: Arc<Workflow>) -> Self {
        let progress = Arc::new(Progress { workflow, seq: 0.into(), faults: 0.into() });
        Self { extension, progress, projection: Mutex::default(), advanced: Notify::new() }
    }

    pub(super) fn workflow(&self) -> &Arc<Workflow> {
        &self.progress.workflow
    }
}

struct Seated {
    seat: Arc<dyn Any + Send + Sync>,
    progress: Arc<Progress>,
}

/// The running extensions.
#[derive(Default)]
pub(crate) struct Extensions {
    /// By name and workflow number.
    seats: DashMap<(&'static str, usize), Seated>,
    /// Each follower holds a receiver for as long as it lives.
    pub(super) closing: watch::Sender<bool>,
}

impl Extensions {
    /// Starts every extension on a workflow.
    pub(crate) fn start(engine: &Arc<Engine>, workflow: &Arc<Workflow>, router: &Supervisor) {
        for registered in &engine.settings.extensions.all {
            (registered.start)(engine, workflow, router);
        }
    }

    /// Lets the followers catch up, and store their cursors and snapshots.
    pub(crate) async fn finish(&self) {
        self.closing.send_replace(true);
        self.closing.closed().await;
    }

    pub(super) fn seat<E: Extension>(&self, workflow: &Workflow) -> Option<Arc<Seat<E>>> {
        self.seats.get(&(E::NAME, workflow.number))?.seat.clone().downcast().ok()
    }

    pub(crate) fn metrics(&self, registrations: &Registrations) -> Vec<ExtensionMetrics> {
        let measure = |name| {
            let mut metrics = ExtensionMetrics { name, lag: 0, faults: 0 };
            for seated in self.seats.iter().filter(|seated| seated.key().0 == name) {
                let Progress { workflow, seq, faults } = &*seated.progress;
                metrics.lag +=
                    workflow.feed.durable.borrow().0.saturating_sub(seq.load(Ordering::Relaxed));
                metrics.faults += faults.load(Ordering::Relaxed);
            }
            metrics
        };
        registrations.all.iter().map(|registered| measure(registered.name)).collect()
    }
}
