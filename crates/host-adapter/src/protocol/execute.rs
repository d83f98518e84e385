//! Carrying out requests through the typed API.

use std::time::Duration;

use flowledger_ledger::{
    ids::SessionId,
    signal::{Hint, Whole},
    time::ManualClock,
};
use flowledger_pairing::Awaited;
use futures_util::{FutureExt, future::BoxFuture};
use tokio::sync::{oneshot, watch};

use super::{Admit, Failure, JoinFor, JoinRequest, Reply, Request};
use crate::{Error, Filter, Flow, Join, Report, Session, board::Board, flow_view::DEFAULT_LIMIT};

/// Answers requests on a ledger.
#[derive(Debug, Clone)]
pub struct Server {
    pub(super) flow: Flow,
    pub(super) simulated: Option<ManualClock>,
    pub(super) hosted_board: Option<Board>,
    #[cfg(feature = "testkit")]
    pub(super) host: Option<crate::testkit::ScriptedHost>,
    #[cfg(feature = "testkit")]
    pub(super) judge: Option<crate::acceptance::scripted::ScriptedJudge>,
}

/// A request that has its place in the order: later ones see it, and it sees none of them.
pub(super) enum Begun {
    Answered(Reply),
    /// Its reply is due as soon as it is on disk.
    InFlight(BoxFuture<'static, Reply>),
    /// Its reply may depend on later requests, so it must not hold up theirs.
    Waiting(BoxFuture<'static, Reply>),
}

/// Tells waiting requests that nothing can end their wait any more.
#[derive(Clone)]
pub(super) struct Hopeless(pub(super) watch::Receiver<bool>);

impl Hopeless {
    /// `None` if `wait` is given up.
    async fn unless<T>(mut self, wait: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            outcome = wait => Some(outcome),
            true = self.0.wait_for(|is| *is).map(|told| told.is_ok()) => None,
        }
    }
}

impl Server {
    /// A server on `flow`.
    pub fn new(flow: Flow) -> Self {
        Self {
            flow,
            simulated: None,
            hosted_board: None,
            #[cfg(feature = "testkit")]
            host: None,
            #[cfg(feature = "testkit")]
            judge: None,
        }
    }

    /// Lets `advance` move `clock`, which must be the ledger's.
    #[must_use]
    pub fn simulated(self, clock: ManualClock) -> Self {
        Self { simulated: Some(clock), ..self }
    }

    /// Carries out one request.
    pub async fn execute(&self, request: Request) -> Reply {
        match self.begin(request, &Hopeless(watch::channel(false).1)).await {
            Begun::Answered(reply) => reply,
            Begun::InFlight(reply) | Begun::Waiting(reply) => reply.await,
        }
    }

    pub(super) async fn begin(&self, request: Request, hopeless: &Hopeless) -> Begun {
        let begun = self.try_begin(request, hopeless).await;
        self.release_runs().await;
        begun.unwrap_or_else(|failure| Begun::Answered(Reply::Failed(failure)))
    }

    async fn try_begin(&self, request: Request, hopeless: &Hopeless) -> Result<Begun, Failure> {
        let flow = &self.flow;
        // An arm that does not return is carried out whole before the next request begins.
        let reply = match request {
            Request::Signal { observation } => {
                return Ok(Begun::InFlight(flow.submit(*observation).await?.map(done).boxed()));
            }
            Request::Admit(admit) => return Ok(self.admit(admit, hopeless.clone()).await),
            Request::Join(join) => return Ok(self.join(join, hopeless.clone()).await?),
            Request::Cancel { session, wait_ms } => {
                return Ok(self
                    .cancel(flow.session(session)?, millis(wait_ms), hopeless.clone())
                    .await);
            }
            Request::HostRestarted { host } => done(flow.host_restarted(host).await),
            Request::Abandon(call) => {
                done(flow.session(&call.session)?.abandon(call.dispatch()).await)
            }
            Request::Pick { session, workflow } => {
                done(flow.session(session)?.pick(workflow).await)
            }
            Request::SetHint { session, hint } => {
                done(self.settled(session).await.map(|session| session.set_hint(hint)))
            }
            Request::Detach { session } => {
                done(self.settled(session).await.map(|session| session.detach()))
            }
            Request::Workflow { session } => {
                Reply::Workflow { workflow: flow.session(session)?.workflow().await? }
            }
            Request::Gate { session, tool, arguments } => {
                Reply::Gate(flow.session(session)?.gate(tool, &arguments).await)
            }
            Request::AnswerGate { session, name, allow } => {
                done(flow.session(session).map(|session| session.answer_gate(&name, allow)))
            }
            Request::Dispatches(filter) => {
                Reply::Dispatches { dispatches: flow.dispatches(*filter).await? }
            }
            Request::Tree(filter)
                if filter.session.is_some() && *filter != session_alone(&filter) =>
            {
                return Err(Failure::bad_request("a `tree` of a `session` takes no other filter"));
            }
            Request::Tree(filter) => Reply::Tree(flow.reader().tree(*filter).await?),
            Request::Flow { workflow, session, limit } => {
                let workflow = match (workflow, session) {
                    (Some(workflow), _) => workflow,
                    (None, Some(session)) => flow.session(session)?.workflow_to_read().await?,
                    (None, None) => flow.reader().select(&Hint::default())?,
                };
                let limit = limit.map_or(DEFAULT_LIMIT, |limit| limit as usize);
                let view = flow.reader().flow_view(&workflow, limit).await?;
                Reply::flow(workflow, view)
            }
            Request::Board(request) => self.act(*request).await?,
            Request::Task { task_id, page } => self.task(&task_id, page).await?,
            Request::Tasks { filter } => self.tasks(filter).await?,
            Request::TurnEnded { task_id, reason } => self.end_turn(&task_id, reason).await?,
            Request::Claim { task_id, judge } => self.claim(task_id, judge).await?,
            Request::Counters => {
                flow.flush().await?;
                Reply::Counters { counters: Box::new(flow.counters()) }
            }
            Request::Advance { ms } => {
                let clock = self.clock("advance")?;
                if clock.now() + millis(Some(ms)) > crate::Timestamp::CLOCK_MAX {
                    let problem = "`ms` moves the clock past its limit, 9999-01-01";
                    return Err(Failure::bad_request(problem));
                }
                flow.flush().await?;
                clock.advance_with(millis(Some(ms)), || self.release_runs()).await;
                done(flow.flush().await)
            }
        };
        Ok(Begun::Answered(reply))
    }

    /// The manual clock, which `op` needs.
    fn clock(&self, op: &str) -> Result<&ManualClock, Failure> {
        let refusal = || Failure::bad_request(format!("`{op}` needs a simulated clock"));
        self.simulated.as_ref().ok_or_else(refusal)
    }

    /// It is fixed by this call, so a later `advance` counts toward it.
    fn deadline(&self, wait: Duration, hopeless: Hopeless) -> impl Future<Output = ()> + use<> {
        let clock = self.flow.clock();
        hopeless.unless(clock.sleep_until(clock.now() + wait)).map(drop)
    }

    /// A session whose earlier signals have all been routed, so that its hint can change.
    async fn settled(&self, session: SessionId) -> Result<Session, Error> {
        self.flow.flush().await?;
        self.flow.session(session)
    }

    async fn admit(&self, Admit { call, host, hint, wait_ms }: Admit, hopeless: Hopeless) -> Begun {
        let (flow, wait) = (self.flow.clone(), millis(wait_ms));
        let admit = |asking| async move {
            let session = flow.session(call.session)?;
            let admission = session.admit(call.call_id).message(call.message_id.into_option());
            let asked = admission.host(host).hint(hint).within(wait).ask(asking);
            let outcome =
                if wait.is_zero() { Some(asked.await) } else { hopeless.unless(asked).await };
            outcome.unwrap_or(Err(Error::Closed)).map(|()| Reply::Done)
        };
        once_asked(admit, if wait.is_zero() { Begun::InFlight } else { Begun::Waiting }).await
    }

    async fn join(&self, request: JoinRequest, hopeless: Hopeless) -> Result<Begun, Error> {
        let (session, wait) = (self.flow.session(&request.session)?, millis(request.wait_ms));
        let report = request.on(&session).await?;
        if wait.is_zero() || report.satisfies(request.awaited()) {
            return Ok(Begun::Answered(request.deliver(report).await?));
        }
        let deadline = self.deadline(wait, hopeless);
        let reply = async move {
            let report = tokio::select! {
                biased;
                report = request.on(&session).within(Duration::MAX).into_future() => report?,
                () = deadline => request.on(&session).await?,
            };
            request.deliver(report).await
        };
        Ok(Begun::Waiting(reply.map(Reply::from).boxed()))
    }

    async fn cancel(&self, session: Session, wait: Duration, hopeless: Hopeless) -> Begun {
        if wait.is_zero() {
            return Begun::Answered(session.cancel_within(wait).await.map(Reply::Cancel).into());
        }
        let deadline = self.deadline(wait, hopeless);
        let cancel =
            |asking| async move { session.cancel_until(deadline, asking).await.map(Reply::Cancel) };
        once_asked(cancel, Begun::Waiting).await
    }
}

impl JoinRequest {
    fn awaited(&self) -> Awaited {
        match self.until {
            None | Some(JoinFor::All) => Awaited::All,
            Some(JoinFor::Any) => Awaited::AtLeast(1),
            Some(JoinFor::AtLeast(count)) => Awaited::AtLeast(count),
        }
    }

    /// A join that only looks.
    fn on<'a>(&self, session: &'a Session) -> Join<'a> {
        let join = session.join().calls(self.call_ids.iter().flatten().cloned());
        match self.awaited() {
            Awaited::All => join.all(),
            Awaited::AtLeast(count) => join.at_least(count),
        }
        .within(Duration::ZERO)
    }

    async fn deliver(&self, report: Report) -> Result<Reply, Error> {
        let keeps = self.ack == Some(false);
        Ok(Reply::Join(if keeps { (*report).clone() } else { report.ack().await? }))
    }
}

/// Runs a request until it drops what it is given, which it does once it has its place in the order.
async fn once_asked<F: Future<Output = Result<Reply, Error>> + Send + 'static>(
    request: impl FnOnce(oneshot::Sender<()>) -> F,
    rest: fn(BoxFuture<'static, Reply>) -> Begun,
) -> Begun {
    let (asking, asked) = oneshot::channel();
    let mut reply = request(asking).map(Reply::from).boxed();
    tokio::select! {
        biased;
        reply = &mut reply => Begun::Answered(reply),
        _ = asked => rest(reply),
    }
}

fn millis(ms: Option<Whole>) -> Duration {
    Duration::from_millis(ms.map_or(0, |whole| whole.0))
}

fn done(outcome: Result<(), Error>) -> Reply {
    outcome.map(|()| Reply::Done).into()
}

fn session_alone(filter: &Filter) -> Filter {
    filter.session.clone().map_or_else(Filter::all, |session| Filter::all().session(session))
}
