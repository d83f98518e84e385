//! Asking for a slot under the cap.

use std::time::Duration;

use flowledger_ledger::{
    event::Release,
    ids::{CallId, DispatchId, HostName, MessageId},
    pipeline::{Command, Refusal, Response},
    signal::{CallStarted, Hint},
    text::{Label, Role},
};

use crate::{
    Error, Session,
    engine::{CallNews, Persistence, Scope},
    extension::Candidate,
};

/// A request for a slot. Await it.
///
/// The slot is the call's from its start to its ending, and expires if the call has not started
/// within a minute. Asking again for the same call takes no second slot. Dropping the future gives
/// up the call's place in the queue.
#[derive(Debug)]
#[must_use = "nothing is asked until this is awaited"]
pub struct Admission<'a> {
    session: &'a Session,
    call: CallId,
    message: Option<MessageId>,
    host: Option<HostName>,
    hint: Option<Box<Hint>>,
    role: Role,
    label: Option<Label>,
    cap: usize,
    wait: Duration,
}

impl Session {
    /// Asks for a slot for a call that the host is about to start, and will report as usual.
    pub fn admit(&self, call: CallId) -> Admission<'_> {
        let settings = &self.engine().settings;
        let (cap, wait) = (settings.roster.cap, settings.admission_wait);
        let (role, label) = Default::default();
        Admission {
            session: self,
            call,
            message: None,
            host: None,
            hint: None,
            role,
            label,
            cap,
            wait,
        }
    }
}

impl Admission<'_> {
    /// Sets the message that holds the call.
    pub fn message(self, message: impl Into<Option<MessageId>>) -> Self {
        Self { message: message.into(), ..self }
    }

    /// Sets the host that will start the call, if it is not the one that opened the ledger.
    pub fn host(self, host: impl Into<Option<HostName>>) -> Self {
        Self { host: host.into(), ..self }
    }

    /// Sets what selects the session's workflow, as the call's start will.
    pub fn hint(self, hint: Option<Box<Hint>>) -> Self {
        Self { hint, ..self }
    }

    /// Tells the [policies](crate::Builder::policy) what the call is for.
    pub fn describe(self, call: &CallStarted) -> Self {
        Self { role: call.effective_role(), label: call.label.clone(), ..self }
    }

    /// At the cap, waits in the queue for up to `wait`, whatever the ledger's [`Cap`](crate::Cap) says.
    pub fn within(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// Decides at once, and under a cap of `slots` in place of the ledger's; 0 for no limit.
    pub fn under(self, slots: usize) -> Self {
        Self { cap: slots, wait: Duration::ZERO, ..self }
    }

    /// `asking` is dropped once later requests are sure to come after this one.
    pub(crate) async fn ask(self, asking: impl Sized) -> Result<(), Error> {
        let Self { session, call, message, host, hint, role, label, cap, wait } = self;
        let (engine, dispatch) =
            (session.engine(), DispatchId::of(session.id(), &call, message.as_ref()));
        let (clock, policies) = (&engine.settings.clock, &engine.settings.policies);
        let candidate = (!policies.is_empty()).then(|| {
            let (caller, call, hint) = (session.clone(), call.clone(), hint.clone());
            Candidate { caller, call, role, label, hint }
        });
        policies.consult(candidate.as_ref()).await?;
        let wait_until = (!wait.is_zero()).then(|| clock.now() + wait);
        let mut news = wait_until.map(|_| engine.calls.listen(dispatch));
        let host = host.unwrap_or_else(|| engine.settings.host.clone());
        let admit = Command::Admit {
            session: session.id().clone(),
            dispatch,
            call,
            host,
            hint,
            cap,
            wait_until,
        };
        let receipt = session.flow().send(engine.input(admit)).await?;
        drop(asking);

        let mut withdrawal = Withdrawal { session, dispatch, is_due: true };
        let response = receipt.response().await;
        let (Ok(Response::Queued), Some((news, deadline))) =
            (&response, news.as_mut().zip(wait_until))
        else {
            withdrawal.is_due = false;
            // An earlier request for the same call is in the queue, and this one may not wait.
            return if response? == Response::Queued {
                Err(Refusal::CapReached { cap }.into())
            } else {
                Ok(())
            };
        };
        let news = tokio::select! {
            biased;
            news = news.next() => news,
            // The roster times it out too, but only if it can write.
            () = clock.sleep_until(deadline) => return Err(Refusal::CapReached { cap }.into()),
            () = engine.closing() => return Err(Error::Closed),
            error = engine.deposed_in(|| Scope::SelectedBy(session.id().clone())) => return Err(error),
        };
        if news == CallNews::Admitted {
            // What a policy goes by, such as a budget, may have changed during the wait.
            policies.consult(candidate.as_ref()).await?;
        }
        withdrawal.is_due = false;
        match news {
            CallNews::Admitted => Ok(()),
            CallNews::Released(Release::Cancelled | Release::Withdrawn)
            | CallNews::StopRequested => Err(Refusal::Cancelled.into()),
            CallNews::Released(_) | CallNews::None => Err(Refusal::CapReached { cap }.into()),
        }
    }
}

impl<'a> IntoFuture for Admission<'a> {
    type Output = Result<(), Error>;
    type IntoFuture = futures_util::future::BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.ask(()))
    }
}

/// Gives back what was asked for, if the caller is no longer there to take it.
struct Withdrawal<'a> {
    session: &'a Session,
    dispatch: DispatchId,
    is_due: bool,
}

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        if self.is_due {
            let (session, dispatch) = (self.session.id().clone(), self.dispatch);
            let withdraw = move |_: &_| Command::Withdraw { session: session.clone(), dispatch };
            drop(self.session.engine().fan(
                self.session.scope(),
                Persistence::UntilWritten,
                None,
                withdraw,
            ));
        }
    }
}
