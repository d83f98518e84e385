//! Where a session's signal goes when there are several workflows.
//!
//! A new call goes to the workflow that its session selects. A repeat or an ending goes to the one
//! that holds its dispatch, whatever is selected now.

use std::{io, sync::Arc};

use flowledger_ledger::{
    actor::Supervisor,
    error::StoreError,
    ids::SessionId,
    pipeline::{Command, Counter, Input, Observed, Response},
    signal::{AnswerKind, LogBody, Observation, Signal},
};
use flowledger_pairing::notice_in;

use super::{
    Envelope, Router,
    claim::{Destination, claim, winners},
    routes::{Binding, Change, RouteEvent},
};
use crate::{
    Error,
    engine::{Persistence, Request, Workflow},
    selection::{Active, STATUS_FILE, SelectionError},
};

#[derive(Default)]
struct Targets {
    /// The last is the one whose answer counts. None if the signal is below the session's floor.
    workflows: Vec<Arc<Workflow>>,
    spares_lost: bool,
}

impl Router {
    /// Fails only if routes cannot be read or written, or `status.json` cannot be read, and then
    /// keeps the request.
    pub(super) async fn route(
        &mut self,
        myself: &Supervisor,
        mut request: Request,
    ) -> Result<(), Error> {
        self.ordinal += 1;
        if let Some(input) = Arc::get_mut(&mut request.input) {
            input.ordinal = self.ordinal;
        }
        let input = request.input.clone();
        match self.targets(myself, &input).await {
            Ok(Targets { mut workflows, spares_lost }) => {
                let Some(main) = workflows.pop() else {
                    return Ok(_ = request.answer(Ok(Response::Done)));
                };
                if let (Command::Observe(observed), true) = (&input.command, spares_lost) {
                    let command = Command::Observe(Observed { spares_lost, ..observed.clone() });
                    request.input = Arc::new(Input { command, ..*input });
                }
                workflows.into_iter().for_each(|other| self.send_later(other, request.copy()));
                self.send_later(main, request);
                self.unpark(myself, |session| Some(session) == input.command.session()).await;
            }
            // The host may still be writing the file. Later requests wait behind this one.
            Err(error @ Error::Unbound(SelectionError::Unreadable(_)))
                if request.persistence == Persistence::UntilWritten =>
            {
                self.stalled.push_front(Envelope::Routed(request));
                self.flush().await?;
                return Err(error);
            }
            // An import repeats a pass after a storage error, but not after a refusal.
            Err(Error::Unbound(SelectionError::Unreadable(cause)))
                if input.command.source().is_some() =>
            {
                let path = self.engine.settings.storage.root().path().join(STATUS_FILE);
                let cause = io::Error::other(cause).into();
                request.fail(&StoreError::Io { action: "read", path, cause }.into());
            }
            Err(error @ (Error::Unbound(_) | Error::BadWorkflow { .. } | Error::NotOwner(_))) => {
                let can_be_repeated = request.reply.is_some() && error.can_pass();
                if !can_be_repeated && !std::mem::replace(&mut self.has_warned_unbound, true) {
                    tracing::warn!("signals are not being recorded: {error}");
                }
                if !matches!(error, Error::NotOwner(_)) {
                    self.engine.count(Counter::Unbound);
                }
                // What the refusal changed, such as a floor, is durable before anyone hears of it.
                let flushed = self.flush().await;
                self.engine.refuse(&mut request, error);
                flushed?;
            }
            Err(error) => {
                self.stalled.push_front(Envelope::Routed(request));
                return Err(error);
            }
        }
        Ok(())
    }

    async fn targets(&mut self, myself: &Supervisor, input: &Arc<Input>) -> Result<Targets, Error> {
        let Some(session) = input.command.session() else { return Ok(Targets::default()) };
        let observed =
            if let Command::Observe(observed) = &input.command { Some(observed) } else { None };
        let signal = observed.map(|observed| &observed.observation.signal);
        let binding = self.load_binding(myself, session).await?;
        let selected = self.select(session, input.command.hint()).await;

        let Destination { workflows: mut chosen, spares_lost, parked } =
            self.claimants(myself, input, &binding, selected.as_ref().ok()).await?;
        let birthplace = binding.born_in.as_deref().and_then(|dir| self.known.at(dir));
        if chosen.is_empty() && matches!(signal, Some(Signal::Heartbeat)) {
            chosen.extend(birthplace.clone());
        }
        if chosen.is_empty() {
            let run_seq = signal.and_then(run_seq);
            if let Err(error) = &selected {
                self.load_binding(myself, session).await?;
                self.change(session, Change::Skipped(error.code().into()));
                if let (SelectionError::UnboundMultiActive { .. }, Some(seq)) = (error, run_seq) {
                    self.change(session, Change::FloorRaised(seq.saturating_add(1)));
                }
            }
            chosen.push(selected?);
            if run_seq.is_some_and(|seq| seq < binding.floor) {
                return Ok(Targets::default());
            }
        }
        if let Some((observed, parents)) = observed
            .zip(birthplace.filter(|active| !chosen.contains(active) && self.is_ours(active)))
        {
            self.tell_parent_of_life(myself, observed, &parents).await?;
        }

        let mut workflows = Vec::new();
        for active in &chosen {
            workflows.push(self.workflow(myself, active).await?);
            self.load_binding(myself, session).await?;
            self.change(session, Change::Joined(active.dir.clone()));
        }
        let has_one_home =
            matches!(&chosen[..], [only] if binding.homes.iter().all(|dir| *dir == only.dir));
        if let Some(observed) = observed.filter(|_| !has_one_home) {
            Box::pin(self.warn_of_twins(myself, observed, &binding.homes, &chosen)).await?;
        }
        if let Some((child, active)) = signal.and_then(running_child).zip(chosen.first()) {
            self.load_binding(myself, child).await?;
            self.change(child, Change::Born(active.dir.clone()));
        }
        if let Some(parked) = parked {
            self.changes.push(RouteEvent::EndingParked(Box::new(parked)));
            self.flush().await?;
        }
        Ok(Targets { workflows, spares_lost })
    }

    /// Those of the session's workflows that the signal concerns, if that is not up to selection.
    async fn claimants(
        &mut self,
        myself: &Supervisor,
        input: &Arc<Input>,
        binding: &Binding,
        selected: Option<&Active>,
    ) -> Result<Destination, Error> {
        if binding.homes.iter().all(|dir| selected.is_some_and(|selected| selected.dir == *dir)) {
            return Ok(Destination::default());
        }
        let homes: Vec<_> = binding.homes.iter().filter_map(|dir| self.known.at(dir)).collect();
        if let Command::Observe(observed) = &input.command
            && let Some(notice) = notice_in(observed)
        {
            let found = self.destination_of_ending(myself, homes, observed.session(), notice);
            return Box::pin(found).await;
        }
        let input = input.clone();
        let claims = self.ask_each(myself, homes, move |store| claim(store, &input.command));
        Ok(Destination::to(winners(claims.await?)))
    }

    async fn tell_parent_of_life(
        &mut self,
        myself: &Supervisor,
        observed: &Observed,
        parents: &Active,
    ) -> Result<(), Error> {
        if !observed.is_imported() {
            let observation = Observation::new(observed.session().clone(), Signal::Heartbeat);
            let heartbeat = Observed {
                observation,
                host: observed.host.clone(),
                position: None,
                view: None,
                ticket: false,
                spares_lost: false,
            };
            let workflow = self.workflow(myself, parents).await?;
            self.send_later(
                workflow,
                Request::unattended(self.engine.input(Command::Observe(heartbeat)), None),
            );
        }
        Ok(())
    }
}

fn run_seq(signal: &Signal) -> Option<u64> {
    let Signal::SessionEvent { event } = signal else { return None };
    event.seq.filter(|_| matches!(event.body, LogBody::Run(..)))
}

/// A child that the signal names, and that may go on to send signals of its own.
fn running_child(signal: &Signal) -> Option<&SessionId> {
    match signal {
        Signal::CallEnded(end)
            if matches!(end.result.kind, AnswerKind::Background | AnswerKind::Continuable) =>
        {
            end.result.child_id.get()
        }
        Signal::ChildAnnounced(announced) => Some(&announced.child_id),
        Signal::SessionEvent { event } if let LogBody::Catalog(entry) = &event.body => {
            Some(&entry.child_id)
        }
        _ => None,
    }
}
