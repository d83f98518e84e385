//! The tasks that carry out what the journal says is owed.

use std::{
    collections::{BTreeMap, HashSet},
    panic::AssertUnwindSafe,
    pin::pin,
    time::Duration,
};

use flowledger_ledger::ids::SessionId;
use futures_util::{FutureExt, future::poll_immediate};
use tokio::{sync::oneshot, task::AbortHandle};

use super::{
    BoardError,
    actor::Message,
    link::{Busy, Link},
};
use crate::{ExecutionRef, HostError, HostFuture};

const HOST_CALL_MAX: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Job {
    Launch(ExecutionRef),
    Inspect(ExecutionRef),
    Drain(ExecutionRef),
    Expire(ExecutionRef),
    Examine(ExecutionRef),
    /// Blocks a goal, or resumes it.
    Steer(ExecutionRef),
    Stop(SessionId),
}

/// The jobs under way. Dropping this ends them.
#[derive(Default)]
pub(super) struct Jobs(BTreeMap<Job, AbortHandle>);

impl Jobs {
    /// Starts `job`, in place of any of the same name.
    ///
    /// A job's error has a repair planned. The actor's own may have passed the job over as under way.
    pub(super) fn start<F>(&mut self, link: &Link, job: Job, work: impl FnOnce(Worker) -> F)
    where
        F: Future<Output = Result<(), BoardError>> + Send + 'static,
    {
        let mut worker = Worker::new(link.clone());
        worker.job = Some(job.clone());
        let (work, link) = (work(worker), link.clone());
        let work = async move {
            if work.await.is_err() {
                link.tell(Message::JobFailed);
            }
        };
        self.end(&job);
        self.0.insert(job, tokio::spawn(work).abort_handle());
    }

    pub(super) fn has(&self, job: &Job) -> bool {
        self.0.contains_key(job)
    }

    pub(super) fn launching(&self) -> HashSet<ExecutionRef> {
        let launch = |job: &Job| if let Job::Launch(of) = job { Some(of.clone()) } else { None };
        self.0.keys().filter_map(launch).collect()
    }

    pub(super) fn end(&mut self, job: &Job) {
        if let Some(task) = self.0.remove(job) {
            task.abort();
        }
    }

    /// Forgets `job`, unless another task has taken its name.
    pub(super) fn ended(&mut self, job: &Job, task: Option<tokio::task::Id>) {
        if self.0.get(job).is_some_and(|current| Some(current.id()) == task) {
            self.0.remove(job);
        }
    }
}

impl Drop for Jobs {
    fn drop(&mut self) {
        self.0.values().for_each(AbortHandle::abort);
    }
}

/// A job's means. It counts as busy except while it waits for something outside the board.
pub(super) struct Worker {
    pub link: Link,
    job: Option<Job>,
    busy: Option<Busy>,
}

impl Worker {
    pub(super) fn new(link: Link) -> Self {
        Self { busy: Some(link.activity.begin()), job: None, link }
    }

    /// Calls the host. A panic or a long silence is an error like any other.
    pub(super) async fn call<'a, T>(
        &mut self,
        call: impl FnOnce() -> HostFuture<'a, T>,
    ) -> Result<T, HostError> {
        self.call_within(HOST_CALL_MAX, call).await
    }

    pub(super) async fn call_within<'a, T>(
        &mut self,
        limit: Duration,
        call: impl FnOnce() -> HostFuture<'a, T>,
    ) -> Result<T, HostError> {
        let lease = self.link.lease.clone();
        let call = async {
            // A board that may have been taken over must set nothing off.
            if let Some(lease) = lease {
                lease.confirmed().await.map_err(|error| HostError(error.to_string()))?;
            }
            call().await
        };
        match self.wait(Some(limit), AssertUnwindSafe(call).catch_unwind()).await {
            Some(Ok(answer)) => {
                answer.map_err(|error| HostError(self.link.redactor.redact(&error.0).into_owned()))
            }
            Some(Err(_)) => Err(HostError("the host panicked".into())),
            None => Err(HostError(format!("the host did not answer in {} s", limit.as_secs()))),
        }
    }

    pub(super) async fn sleep(&mut self, time: Duration) {
        self.wait(Some(time), std::future::pending::<()>()).await;
    }

    /// Waits for `outside`, or gives `None` once `limit` has passed on the board's clock.
    pub(super) async fn wait<T>(
        &mut self,
        limit: Option<Duration>,
        outside: impl Future<Output = T>,
    ) -> Option<T> {
        let mut outside = pin!(outside);
        if let Some(value) = poll_immediate(&mut outside).await {
            return Some(value);
        }
        let (clock, activity) = (&self.link.options.clock, self.link.activity.clone());
        let (ring, rung) = oneshot::channel();
        let _alarm = limit.map(|limit| {
            clock.alarm(clock.now() + limit, async move {
                // Handing over the guard makes a manual clock wait for what the timeout causes.
                drop(ring.send(activity.begin()));
                activity.quiet().await;
            })
        });
        self.busy = None;
        tokio::select! {
            biased;
            value = outside => {
                self.busy = Some(self.link.activity.begin());
                Some(value)
            }
            Ok(busy) = rung => {
                self.busy = Some(busy);
                None
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some(job) = self.job.take() {
            self.link.tell(Message::JobEnded(job, tokio::task::try_id()));
        }
    }
}
