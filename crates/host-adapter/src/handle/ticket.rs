//! Dispatches whose child the host runs itself.

use flowledger_ledger::{
    event::{LostCause, Verdict},
    ids::{CallId, DispatchId, MessageId, SessionId},
    pipeline::{Command, Refusal},
    signal::{Answer, CallStarted, Signal},
    text::Role,
};

use crate::{
    Error, Session,
    engine::{CallNews, Envelope, Persistence, Request},
};

/// A running dispatch. Finish it; a ticket that is dropped records its dispatch as lost.
///
/// While it is held, the silence limit does not apply. Its ending needs no room in the queue, and
/// is kept through failed writes until it is on disk.
#[derive(Debug)]
#[must_use = "a dropped ticket records its dispatch as lost"]
pub struct Ticket {
    session: Session,
    call: CallId,
    message: Option<MessageId>,
    is_finished: bool,
}

impl Session {
    /// Takes a slot under the cap, and records the start of a child that the host will run itself.
    ///
    /// `call` names the dispatch within this session for good. Repeating it gives another ticket for
    /// the same dispatch if that still runs or was lost unanswered, and else [`Refusal::CallIsOver`].
    pub async fn dispatch<Id>(
        &self,
        call: Id,
        role: impl Into<Role>,
        label: &str,
    ) -> Result<Ticket, Error>
    where
        Id: TryInto<CallId, Error: Into<Error>>,
    {
        let call = call.try_into().map_err(Into::into)?;
        self.dispatch_call(Signal::call_started(call).role(role).label(label)).await
    }

    /// As [`Self::dispatch`], for a call with a prompt, a hint or violations. One that the dispatch
    /// gate denies is recorded as such, and refused.
    pub async fn dispatch_call(&self, call: CallStarted) -> Result<Ticket, Error> {
        let (id, message) = (call.call_id.clone(), call.message_id.get().cloned());
        let (rules, is_vetoed) =
            (&self.engine().settings.roster, self.flow().verdict(&call) == Verdict::Denied);
        let has_policies = !self.engine().settings.policies.is_empty();
        if !is_vetoed && (rules.cap > 0 || rules.depth_limit.is_some() || has_policies) {
            let admission = self.admit(id.clone()).message(message.clone()).hint(call.hint.clone());
            admission.describe(&call).await?;
        }
        // Made first, so that a future dropped from here on leaves neither slot nor dispatch.
        let ticket = Ticket { session: self.clone(), call: id, message, is_finished: false };
        self.flow().send(self.flow().input(self.observation(call), true)).await?.await?;
        if is_vetoed {
            ticket.finish(Answer::denied()).await?;
            return Err(Refusal::Vetoed.into());
        }
        Ok(ticket)
    }
}

impl Ticket {
    /// The dispatch's id.
    pub fn id(&self) -> DispatchId {
        DispatchId::of(self.session.id(), &self.call, self.message.as_ref())
    }

    /// The dispatch's span, for the host to run the child in. Disabled if no subscriber wants it.
    pub fn span(&self) -> tracing::Span {
        self.session.engine().spans.get(self.id())
    }

    /// Records the child's session, and returns a handle on it for the child's own dispatches.
    ///
    /// Do this before the child dispatches, so that depth and cancellation reach it.
    pub async fn child<Id>(&self, child: Id) -> Result<Session, Error>
    where
        Id: TryInto<SessionId, Error: Into<Error>>,
    {
        let child = self.session.flow().session(child)?;
        let announced = Signal::child_announced(child.id().clone());
        self.session
            .record(announced.call(self.call.clone()).message(self.message.clone()))
            .await?;
        Ok(child)
    }

    /// Completes when the caller, or one of its ancestors, has been cancelled. The host should then
    /// stop the child and finish with [`Answer::cancelled`].
    pub async fn stop_requested(&self) -> Result<(), Error> {
        let (engine, id) = (self.session.engine(), self.id());
        let mut news = engine.calls.listen(id);
        let found = engine.read(self.session.scope(), move |store| store.entry(id)).await?;
        let mut is_requested = found
            .into_iter()
            .filter_map(|(_, entry)| entry)
            .any(|entry| entry.dispatch.stop_requested);
        while !is_requested {
            tokio::select! {
                biased;
                news = news.next() => is_requested = news == CallNews::StopRequested,
                () = engine.closing() => return Err(Error::Closed),
            }
        }
        Ok(())
    }

    /// Records how the call ended. The future completes once that is on disk; it is recorded
    /// whether or not the future is awaited.
    pub fn finish(mut self, answer: Answer) -> impl Future<Output = Result<(), Error>> + Send {
        self.is_finished = true;
        let ended = Signal::call_ended(self.call.clone(), answer).message(self.message.clone());
        let input = self.session.flow().input(self.session.observation(ended), true);
        let (request, receipt) = Request::awaited(input, Persistence::UntilWritten, None);
        let sent = self.session.engine().queue.push(Envelope::Routed(request));
        async { sent.map(|()| receipt)?.await }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !self.is_finished {
            let (session, dispatch, cause) =
                (self.session.id().clone(), self.id(), LostCause::TicketDropped);
            let abandon =
                move |_: &_| Command::Abandon { session: session.clone(), dispatch, cause };
            drop(self.session.engine().fan(
                self.session.scope(),
                Persistence::UntilWritten,
                None,
                abandon,
            ));
        }
    }
}
