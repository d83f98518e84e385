//! The host's own say in admission. It is asked on the caller's task, so it holds up nobody else.

use std::{panic::AssertUnwindSafe, pin::pin, time::Duration};

use flowledger_ledger::{
    extension::Extension,
    ids::CallId,
    pipeline::{Counter, Refusal},
    signal::Hint,
    text::{Label, Role},
};
use futures_util::{FutureExt, future::BoxFuture};

use super::ExtensionHandle;
use crate::{Builder, Error, Session, engine::Scope};

/// A call that asks to start.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Candidate {
    /// The session that makes it.
    pub caller: Session,
    /// The host's id for it.
    pub call: CallId,
    /// The kind of agent; empty if unknown.
    pub role: Role,
    /// Its description.
    pub label: Option<Label>,
    /// What the call says of its workflow.
    pub hint: Option<Box<Hint>>,
}

impl Candidate {
    /// The extension `E` in the workflow that this call would go to.
    pub fn extension<E: Extension>(&self) -> ExtensionHandle<E> {
        match &self.hint {
            Some(hint) => {
                let scope = Scope::Hinted(self.caller.id().clone(), hint.clone());
                ExtensionHandle::new(self.caller.flow(), scope)
            }
            None => self.caller.extension(),
        }
    }
}

/// A policy's answer.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub enum Decision {
    /// It has no objection.
    Allow,
    /// The call may not start. The reason is passed on to the model, so say what to do instead.
    Refuse(String),
}

type Policy = dyn Fn(Candidate) -> BoxFuture<'static, Result<Decision, Error>> + Send + Sync;

pub(crate) struct Policies {
    all: Vec<(&'static str, Box<Policy>)>,
    wait: Duration,
}

impl Default for Policies {
    fn default() -> Self {
        Self { all: Vec::new(), wait: Duration::from_secs(5) }
    }
}

impl Builder {
    /// Asks `policy` before each admission, and again after a wait in the queue. Policies are asked
    /// in the order given. One that fails, panics or does not answer in time refuses the call.
    pub fn policy<F>(
        mut self,
        name: &'static str,
        policy: impl Fn(Candidate) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Decision, Error>> + Send + 'static,
    {
        self.settings.policies.all.push((name, Box::new(move |call| policy(call).boxed())));
        self
    }

    /// How long the policies have, together, to answer for one call. The default is five seconds.
    pub fn policy_deadline(mut self, deadline: Duration) -> Self {
        self.settings.policies.wait = deadline;
        self
    }
}

impl Policies {
    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// There is no `candidate` if there are no policies.
    pub(crate) async fn consult(&self, candidate: Option<&Candidate>) -> Result<(), Error> {
        let Some(candidate) = candidate else { return Ok(()) };
        let (engine, clock) = (candidate.caller.engine(), candidate.caller.flow().clock());
        let deadline = clock.now() + self.wait;
        // Set only if a policy has to be waited for.
        let mut late = pin!(async { clock.sleep_until(deadline).await });
        for &(policy, ref ask) in &self.all {
            let asked = AssertUnwindSafe(async { ask(candidate.clone()).await }).catch_unwind();
            let answer = tokio::select! {
                biased;
                answer = asked => answer.ok().filter(|_| clock.now() <= deadline),
                () = &mut late => None,
                () = engine.closing() => return Err(Error::Closed),
            };
            let (counter, error) = match answer {
                Some(Ok(Decision::Allow)) => continue,
                Some(Ok(Decision::Refuse(reason))) => {
                    (Counter::PolicyRefused, Refusal::Policy { policy, reason }.into())
                }
                Some(Err(error)) => (Counter::PolicyFailed, error),
                None => {
                    tracing::warn!(policy, "refusing a call: the policy panicked or was too slow");
                    (Counter::PolicyFailed, Refusal::PolicySilent { policy }.into())
                }
            };
            engine.count(counter);
            return Err(error);
        }
        Ok(())
    }
}
