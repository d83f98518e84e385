//! Assertions that print the tree when they fail.

use std::{fmt::Display, panic::Location};

use super::Harness;
use crate::{Dispatch, Filter, Status};

impl Harness {
    /// Every dispatch, oldest first.
    pub async fn dispatches(&self) -> Vec<Dispatch> {
        self.flow.dispatches(Filter::all()).await.expect("the ledger answers")
    }

    /// Once [idle](Self::idle), asserts that these are all the dispatches, oldest first, each as its
    /// call id and status: `"parser ok; lexer running"`.
    #[track_caller]
    pub fn assert_dispatches(&self, expected: &str) -> impl Future<Output = ()> {
        let caller = Location::caller();
        async move {
            self.idle().await;
            let brief = |dispatch: &Dispatch| format!("{} {}", dispatch.call_id, dispatch.status);
            let found = self.dispatches().await.iter().map(brief).collect::<Vec<_>>().join("; ");
            if found != expected {
                self.fail(caller, format!("expected `{expected}`, found `{found}`")).await;
            }
        }
    }

    /// Once [idle](Self::idle), asserts that one dispatch has this call id, child or label, and that
    /// it has this status.
    #[track_caller]
    pub fn assert_status(&self, name: &str, expected: Status) -> impl Future<Output = ()> {
        let caller = Location::caller();
        async move {
            self.idle().await;
            let mut named = self.dispatches().await;
            named.retain(|Dispatch { call_id, child_id, label, .. }| {
                call_id.as_str() == name
                    || child_id.as_ref().is_some_and(|child| child.as_str() == name)
                    || label.as_deref() == Some(name)
            });
            let problem = match &named[..] {
                [one] if one.status == expected => return,
                [one] => format!("expected {name:?} to be {expected}, but it is {}", one.status),
                _ => format!("{} dispatches are named {name:?}", named.len()),
            };
            self.fail(caller, problem).await;
        }
    }

    /// Lets `future` do all that it can, and asserts that it is still waiting.
    #[track_caller]
    pub fn assert_waits(&self, future: &mut (impl Future + Unpin)) -> impl Future<Output = ()> {
        let caller = Location::caller();
        async move {
            if self.until_idle(future).await.is_some() {
                self.fail(caller, "expected the future to wait, but it is done").await;
            }
        }
    }

    /// Asserts that `future` completes with no help from the clock, and returns its output. Where a
    /// plain `await` would hang, this fails.
    #[track_caller]
    pub fn assert_ready<F: IntoFuture>(&self, future: F) -> impl Future<Output = F::Output> {
        let caller = Location::caller();
        async move {
            match self.until_idle(std::pin::pin!(future.into_future())).await {
                Some(output) => output,
                None => self.fail(caller, "expected the future to be done, but it waits").await,
            }
        }
    }

    /// Asserts that the live state is what the journal gives, with snapshots and without. Call it
    /// while nothing else is sending signals.
    #[track_caller]
    pub fn assert_replays(&self) -> impl Future<Output = ()> {
        let caller = Location::caller();
        async move {
            if let Some(difference) = self.replay_difference().await.expect("the ledger is read") {
                self.fail(caller, difference).await;
            }
        }
    }

    async fn fail(&self, caller: &Location<'_>, problem: impl Display) -> ! {
        // A stalled or failing disk must not hide the problem.
        self.heal();
        match self.flow.tree().await {
            Ok(tree) => panic!("{caller}: {problem}\n\n{tree}"),
            Err(error) => panic!("{caller}: {problem}\n\nthe tree cannot be read: {error}"),
        }
    }
}
