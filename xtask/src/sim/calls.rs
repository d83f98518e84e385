//! A host that says each thing until it is acknowledged, and some things again after that.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use flowledger::{
    Answer, CallId, Dispatch, DispatchId, Error, JobId, Observation, Refusal, Session, SessionId,
    Signal, Status, Ticket,
    signal::{CallStarted, CatalogMode, Hint, LogEvent, SessionView},
    testkit::ScriptedLog,
};
use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};

use super::{note, world::Sim};

pub(super) struct Caller {
    pub(super) id: SessionId,
    pub(super) log: Log,
    /// The one of the profile's workflows that its next call selects.
    pub(super) workflow: usize,
}

/// How the ledger learns what a session's log holds.
pub(super) enum Log {
    None,
    Attached(ScriptedLog),
    Reported { next_seq: u64 },
}

impl Caller {
    pub(super) fn attached_log(&self) -> Option<&ScriptedLog> {
        if let Log::Attached(log) = &self.log { Some(log) } else { None }
    }
}

/// The truth about one call.
#[derive(Debug)]
pub(super) struct Call {
    pub(super) caller: usize,
    pub(super) id: CallId,
    pub(super) dispatch: DispatchId,
    pub(super) label: String,
    pub(super) child: SessionId,
    pub(super) job: Option<JobId>,
    pub(super) outcome: Status,
    pub(super) way: Way,
    pub(super) moves: Vec<Move>,
    /// How many moves have been made in this life, are known to be on disk, and were ever made.
    pub(super) sent: usize,
    pub(super) acknowledged: usize,
    pub(super) ever_sent: usize,
    /// Whether its last move may still fail, so that nothing can follow it yet.
    pub(super) is_waiting: bool,
    pub(super) ticket: Option<Ticket>,
    /// Whether its moves prove which child it has.
    pub(super) must_link: bool,
    /// Whether its ending comes before its answer.
    pub(super) ends_early: bool,
    /// Whether a later call may take its job id or resume its child.
    pub(super) is_reusable: bool,
    /// Whether a query has shown its ending.
    pub(super) is_witnessed: bool,
    pub(super) is_collected: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Way {
    /// Each signal waits for its receipt.
    Awaited,
    /// Signals are only observed, and a later flush vouches for them.
    Observed,
}

#[derive(Debug, Clone)]
pub(super) enum Move {
    Admit(Hint),
    Start(CallStarted),
    /// Admits and starts, for a ticket.
    Dispatch(CallStarted),
    /// The child appears in its caller's log.
    Catalog(CatalogMode),
    Say(Signal),
    Answer(Answer),
    Notice(Signal),
    Abandon,
}

impl Call {
    pub(super) fn is_delivered(&self) -> bool {
        self.acknowledged == self.moves.len()
    }

    fn signal(&self, of: &Move) -> Option<Signal> {
        match of.clone() {
            Move::Start(start) => Some(start.into()),
            Move::Answer(answer) => Some(Signal::call_ended(self.id.clone(), answer).into()),
            Move::Say(signal) | Move::Notice(signal) => Some(signal),
            Move::Admit(_) | Move::Dispatch(_) | Move::Catalog(_) | Move::Abandon => None,
        }
    }
}

/// Faults and the cap may fail a request. Nothing else may.
fn is_done<T>(result: &Result<T, Error>) -> Result<bool> {
    match result {
        Ok(_) => Ok(true),
        Err(Error::Store(_) | Error::Closed | Error::Overloaded)
        | Err(Error::Refused(Refusal::CapReached { .. } | Refusal::Cancelled)) => Ok(false),
        Err(error) => bail!("an unexpected error: {error}"),
    }
}

impl Sim {
    fn session(&self, caller: usize) -> Result<Session> {
        Ok(self.harness.flow.session(&self.callers[caller].id)?)
    }

    pub(super) fn attach(&mut self, caller: usize) -> Result<()> {
        let session = self.session(caller)?;
        if let Some(log) = self.callers[caller].attached_log().cloned() {
            // The view is in use at once. Its catching up is left to the session's next signal.
            drop(session.attach(log));
        }
        Ok(())
    }

    /// After a crash, the host says again all that was not acknowledged.
    pub(super) fn resume_calls(&mut self) -> Result<()> {
        for call in &mut self.calls {
            (call.sent, call.is_waiting, call.ticket) = (call.acknowledged, false, None);
        }
        self.callers.iter().filter_map(Caller::attached_log).for_each(|log| log.panic_on_reads(0));
        (0..self.callers.len()).try_for_each(|caller| self.attach(caller))
    }

    pub(super) fn advance_some_call(&mut self) -> Result<()> {
        let open = (0..self.calls.len()).filter(|call| !self.calls[*call].is_delivered());
        self.pick(&open.collect::<Vec<_>>()).map_or(Ok(()), |call| self.advance_call(call))
    }

    pub(super) fn advance_call(&mut self, index: usize) -> Result<()> {
        let session = self.session(self.calls[index].caller)?;
        let call = &mut self.calls[index];
        if call.is_waiting {
            return Ok(());
        }
        let signal = call.moves.get(call.sent).and_then(|next| call.signal(next));
        if let Some(signal) = signal.filter(|_| call.way == Way::Observed && call.ticket.is_none())
        {
            note(format!("{} observes move {}", call.id, call.sent));
            call.sent += usize::from(is_done(&session.observe(signal))?);
        } else if call.sent > call.acknowledged {
            self.flush();
        } else if !call.is_delivered() {
            self.make_move(index, session);
        }
        let call = &mut self.calls[index];
        call.ever_sent = call.ever_sent.max(call.sent);
        Ok(())
    }

    fn make_move(&mut self, index: usize, session: Session) {
        let call = &mut self.calls[index];
        let (place, next) = (call.sent, call.moves[call.sent].clone());
        note(format!("{} makes move {place}", call.id));
        let (id, dispatch, signal) = (call.id.clone(), call.dispatch, call.signal(&next));
        let done = |()| None;
        let work: BoxFuture<'static, Result<Option<Ticket>, Error>> = match next {
            Move::Catalog(mode) => return self.log_child(index, mode, session),
            Move::Admit(hint) => {
                async move { session.admit(id).hint(Some(hint.into())).await.map(done) }.boxed()
            }
            Move::Dispatch(start) => {
                async move { session.dispatch_call(start).await.map(Some) }.boxed()
            }
            Move::Answer(answer) if let Some(ticket) = call.ticket.take() => {
                ticket.finish(answer).map_ok(done).boxed()
            }
            Move::Abandon => {
                call.ticket = None;
                async move { session.abandon(dispatch).await.map(done) }.boxed()
            }
            _ => async move { session.record(signal.expect("a signal")).await.map(done) }.boxed(),
        };
        (call.sent, call.is_waiting) = (place + 1, true);
        self.spawn(work, move |sim, result| {
            let call = &mut sim.calls[index];
            note(format!("{} move {place}: {:?}", call.id, result.as_ref().err().map(Error::code)));
            call.acknowledged = place + usize::from(is_done(&result)?);
            (call.sent, call.is_waiting) = (call.acknowledged, false);
            call.ticket = result.ok().flatten().or(call.ticket.take());
            Ok(())
        });
    }

    fn log_child(&mut self, index: usize, mode: CatalogMode, session: Session) {
        let call = &mut self.calls[index];
        let entry = |seq| LogEvent::catalog(seq, call.child.clone(), mode, &call.label);
        match &mut self.callers[call.caller].log {
            Log::Reported { next_seq } => {
                call.moves[call.sent] = Move::Say(entry(*next_seq).into());
                *next_seq += 1;
                self.make_move(index, session);
            }
            Log::Attached(log) => {
                log.push(Ok(entry(log.seq())));
                (call.sent, call.acknowledged) = (call.sent + 1, call.sent + 1);
            }
            Log::None => unreachable!("only a session with a log has a catalog"),
        }
    }

    pub(super) fn flush(&mut self) {
        let observed = self.calls.iter().enumerate().filter(|(_, call)| !call.is_waiting);
        let marks: Vec<_> = observed.map(|(index, call)| (index, call.sent)).collect();
        let flow = self.harness.flow.clone();
        self.spawn(async move { flow.flush().await }, move |sim, result| {
            note(format!("flushed: {:?}", result.as_ref().err().map(Error::code)));
            for (index, sent) in if is_done(&result)? { marks } else { Vec::new() } {
                sim.calls[index].acknowledged = sim.calls[index].acknowledged.max(sent);
            }
            Ok(())
        });
    }

    /// Something that changes no call's outcome.
    pub(super) fn aside(&mut self) -> Result<()> {
        let Some(newest) = self.calls.len().checked_sub(1) else { return Ok(()) };
        let index = self.rng.usize(newest.saturating_sub(24)..=newest);
        let (session, choice) = (self.session(self.calls[index].caller)?, self.rng.u8(..20));
        let call = &self.calls[index];
        let signal = match choice {
            0..10 => {
                let said = self.rng.choice(&call.moves[..call.acknowledged]);
                note(format!("{} repeats {said:?}", call.id));
                said.and_then(|said| call.signal(said))
            }
            10..12 => {
                let is_work = |made: &Move| !matches!(made, Move::Say(_));
                let is_at_work =
                    call.acknowledged > 1 && call.moves[call.ever_sent..].iter().any(is_work);
                is_at_work.then(|| Signal::progress(call.id.clone()).into())
            }
            12 => {
                note(format!("{} is cancelled", session.id()));
                self.spawn(async move { session.cancel().await }, |_, it| is_done(&it).map(drop));
                return Ok(());
            }
            13 if self.profile.children_die => {
                note("the host restarts".into());
                let restarted = async move { session.flow().host_restarted(None).await };
                self.spawn(restarted, |_, it| is_done(&it).map(drop));
                return Ok(());
            }
            _ => {
                self.join(session);
                return Ok(());
            }
        };
        if let Some(signal) = signal {
            let flow = &self.harness.flow;
            is_done(&flow.observe(Observation::new(session.id().clone(), signal)))?;
            self.count("repeats and signs of life", 1);
        }
        Ok(())
    }

    fn join(&mut self, session: Session) {
        let (is_for_any, wait) = (self.one_in(2), Duration::from_secs(30 * self.rng.u64(..4)));
        note(format!("{} joins", session.id()));
        let joined = async move {
            let join = session.join().within(wait);
            let report = if is_for_any { join.any() } else { join.all() }.await?;
            let clock = session.flow().clock().now();
            Ok((report.dispatches.clone(), report.done, clock, report.ack().await))
        };
        let deadline = self.harness.clock.now() + wait;
        self.spawn(joined, move |sim, result| {
            is_done(&result)?;
            let Ok((dispatches, is_complete, at, acked)) = result else { return Ok(()) };
            sim.count("joins", 1);
            let is_running = |dispatch: &Dispatch| dispatch.status == Status::Running;
            ensure!(!is_complete || !dispatches.iter().any(is_running), "a join is done too soon");
            let has_news = dispatches.iter().any(|it| !is_running(it) && !it.collected);
            ensure!(
                is_complete || at >= deadline || is_for_any && has_news,
                "a join gave up early"
            );
            let is_acked = is_done(&acked)?;
            dispatches.iter().try_for_each(|dispatch| sim.witness(dispatch, is_acked))
        });
    }

    /// What a query has shown has to be true, and to stay so.
    fn witness(&mut self, dispatch: &Dispatch, is_collected: bool) -> Result<()> {
        let Some(call) = self.calls.iter_mut().find(|call| call.dispatch == dispatch.id) else {
            bail!("a join shows a call that nobody made: {dispatch:?}");
        };
        if dispatch.ended_by.is_some() {
            ensure!(dispatch.status == call.outcome, "a join shows a wrong ending: {dispatch:?}");
            call.is_witnessed = true;
            call.is_collected |= is_collected;
        }
        Ok(())
    }
}
