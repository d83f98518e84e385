//! A command, with who waits for it.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use flowledger_ledger::{
    ids::{SessionId, WorkflowId},
    pipeline::{Command, Input, Response},
    signal::Hint,
    time::Timestamp,
};
use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::{Permit, Workflow, spans::Traced};
use crate::{Error, selection::Active};

/// What becomes of a request while the disk fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Persistence {
    /// Its sender is told, and can send it again.
    UntilFailure,
    /// Nobody could send it again, so it is kept until it can be written.
    UntilWritten,
}

/// Boxed, so that the channel is small enough for the allocator's fast path.
type Reply = Result<Response, Box<Error>>;

fn unbox(reply: Result<Reply, oneshot::error::RecvError>) -> Result<Response, Error> {
    reply.map_err(|_| Error::Closed)?.map_err(|error| *error)
}

pub(crate) struct Request {
    pub(crate) input: Arc<Input>,
    pub(crate) persistence: Persistence,
    pub(super) reply: Option<oneshot::Sender<Reply>>,
    pub(super) permit: Option<Permit>,
    /// Set once the sender has been told that it failed, and it is not to be tried again.
    pub(super) given_up: bool,
    pub(super) has_panicked: bool,
    /// The span in which the host made it, if a subscriber wants spans.
    pub(super) host_span: Option<Box<Traced>>,
}

impl Request {
    /// A request that nobody waits for.
    pub(crate) fn unattended(input: Arc<Input>, permit: Option<Permit>) -> Self {
        let persistence = Persistence::UntilWritten;
        let host_span = Traced::of_host(&input.command);
        Self {
            input,
            persistence,
            host_span,
            reply: None,
            permit,
            given_up: false,
            has_panicked: false,
        }
    }

    pub(crate) fn awaited(
        input: Arc<Input>,
        persistence: Persistence,
        permit: Option<Permit>,
    ) -> (Self, Receipt) {
        let (reply, replied) = oneshot::channel();
        (
            Self { persistence, reply: Some(reply), ..Self::unattended(input, permit) },
            Receipt(replied),
        )
    }

    /// The same command, for one more workflow. The sender's answer then waits for both.
    pub(super) fn copy(&mut self) -> Self {
        let Some(sender) = self.reply.take() else {
            return Self::unattended(self.input.clone(), None);
        };
        let (copy, copied) = Self::awaited(self.input.clone(), self.persistence, None);
        let (reply, replied) = oneshot::channel();
        self.reply = Some(reply);
        tokio::spawn(async {
            let answer = copied.await.and(Receipt(replied).response().await);
            sender.send(answer.map_err(Box::new))
        });
        copy
    }

    /// Returns whether anyone was waiting.
    pub(super) fn answer(&mut self, answer: Result<Response, Error>) -> bool {
        self.reply.take().map(|reply| reply.send(answer.map_err(Box::new))).is_some()
    }

    /// Tells the sender of a failure to write.
    pub(super) fn fail(&mut self, error: &Error) {
        if self.persistence == Persistence::UntilFailure {
            (self.given_up, self.permit) = (true, None);
        }
        self.answer(Err(error.clone()));
    }
}

/// Completes once a signal is on disk. Dropping it does not take the signal back.
#[derive(Debug)]
pub struct Receipt(oneshot::Receiver<Reply>);

impl Receipt {
    pub(crate) async fn response(self) -> Result<Response, Error> {
        unbox(self.0.await)
    }
}

impl Future for Receipt {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(context).map(|answer| unbox(answer).map(drop))
    }
}

/// Which workflows a command goes to.
#[derive(Debug, Clone)]
pub(crate) enum Scope {
    /// In a fleet, all that this ledger has taken.
    All,
    /// Those that have had a request since the ledger was opened.
    Used,
    Named(WorkflowId),
    These(Vec<Active>),
    /// Those that any of these sessions has written to.
    Sessions(Vec<SessionId>),
    /// The one that this session would write to now.
    SelectedBy(SessionId),
    /// The one that a call of this session, with this hint, would go to.
    Hinted(SessionId, Box<Hint>),
}

impl Scope {
    pub(crate) fn session(session: &SessionId) -> Self {
        Self::Sessions(vec![session.clone()])
    }

    pub(super) fn may_concern(&self, session: &SessionId) -> bool {
        !matches!(self, Self::Sessions(sessions) if !sessions.contains(session))
    }
}

/// The workflows in a scope, by who owns them.
pub(crate) struct Located {
    pub(crate) ours: Vec<Active>,
    pub(crate) theirs: Vec<Active>,
}

type Sent = Vec<(Arc<Workflow>, Receipt)>;

/// A command for several workflows.
pub(crate) struct Fan {
    pub(super) scope: Scope,
    pub(super) at: Timestamp,
    pub(super) command: Box<dyn Fn(&Workflow) -> Command + Send + Sync>,
    pub(super) persistence: Persistence,
    pub(super) permit: Option<Permit>,
    pub(super) reply: Option<oneshot::Sender<Result<Sent, Error>>>,
}

impl Fan {
    /// One request for each workflow. The sender gets their receipts.
    pub(super) fn spread(
        &mut self,
        workflows: Vec<Arc<Workflow>>,
    ) -> Vec<(Arc<Workflow>, Request)> {
        let (mut requests, mut sent) = (Vec::new(), Vec::new());
        for workflow in workflows {
            let input =
                Arc::new(Input { at: self.at, ordinal: 0, command: (self.command)(&workflow) });
            let (request, receipt) = Request::awaited(input, self.persistence, self.permit.take());
            sent.push((workflow.clone(), receipt));
            requests.push((workflow, request));
        }
        self.reply.take().map(|reply| reply.send(Ok(sent)));
        requests
    }

    pub(super) fn fail(&mut self, error: &Error) {
        self.reply.take().map(|reply| reply.send(Err(error.clone())));
    }
}
