//! Call pairing: follows each call from its start to its answer.

mod enforcement;
mod machine;

use flowledger_ledger::{
    event::{Event, Handle, SilenceTimeout},
    ids::DispatchId,
    pipeline::{Command, Input, Interrupt, Machine, Observed, Outcome, Past},
    read_model::{Entry, Status},
    signal::{Signal, UnkeyedAck},
    time::Timestamp,
};

use self::machine::Recalled;
pub use self::{enforcement::Enforcement, machine::CallPairing};

/// The settings that a dispatch takes when it starts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CallRules {
    /// Whether violations deny a call.
    pub enforcement: Enforcement,
    /// A dispatch is lost after this long without a sign of life.
    pub silence_timeout: SilenceTimeout,
}

impl Machine for CallPairing {
    type Rules = CallRules;
    type Recalled = Recalled;

    fn recall(&self, _: &CallRules, input: &Input, past: &Past<'_>) -> Result<Recalled, Interrupt> {
        let Command::Observe(observed) = &input.command else { return Ok(Recalled::default()) };
        let dispatch = match &observed.observation.signal {
            Signal::CallStarted(start) => {
                let dispatch = observed.dispatch(&start.call_id, &start.message_id);
                if self.is_in_flight(dispatch) {
                    return Ok(Recalled::of(past.all()?.entry(dispatch)?));
                }
                dispatch
            }
            Signal::CallEnded(end) => observed.dispatch(&end.call_id, &end.message_id),
            Signal::Progress(alive) => observed.dispatch(&alive.call_id, &alive.message_id),
            Signal::ChildAnnounced(child) => match child.call_id.get() {
                Some(call) => observed.dispatch(call, &child.message_id),
                None => return Ok(Recalled::default()),
            },
            Signal::RunReported(report) => {
                let dispatch = observed.dispatch(&report.call_id, &report.message_id);
                let mut entry = past.of(dispatch.key())?.entry(dispatch)?;
                // A later stage may just be ending it.
                if entry.as_ref().is_none_or(|entry| entry.dispatch.status.ending().is_none()) {
                    entry = past.all()?.entry(dispatch)?;
                }
                return Ok(Recalled::of(entry));
            }
            Signal::UnkeyedAck(ack) => return Ok(Recalled::of(acked_before(observed, ack, past)?)),
            _ => return Ok(Recalled::default()),
        };
        if self.is_in_flight(dispatch) {
            return Ok(Recalled::default());
        }
        let (entry, running, pruned) = {
            let store = past.of(dispatch.key())?;
            let entry = store.entry(dispatch)?.map(Box::new);
            (entry, store.load().running, store.is_pruned(dispatch.key())?)
        };
        // A later stage may just be ending it.
        let is_lost = entry.as_ref().is_some_and(|entry| entry.dispatch.status == Status::Lost);
        let entry = if is_lost { past.all()?.entry(dispatch)?.map(Box::new) } else { entry };
        Ok(Recalled { entry, running, pruned })
    }

    fn touches(event: &Event) -> Option<u128> {
        match event {
            Event::Described { dispatch, .. }
            | Event::Acked { dispatch, .. }
            | Event::Settled { dispatch, .. }
            | Event::Lost { dispatch, .. }
            | Event::Linked { dispatch, .. } => Some(dispatch.key()),
            Event::Reopened(reopened) => Some(reopened.dispatch.key()),
            Event::Corrected(_) | Event::Amended(_) => event.dispatch().map(DispatchId::key),
            _ => None,
        }
    }

    fn decide(&self, rules: &CallRules, input: &Input, recalled: Recalled, outcome: &mut Outcome) {
        self.decide_command(*rules, input, recalled, outcome);
    }

    fn evolve(&mut self, _at: Timestamp, event: &Event) {
        self.apply(event);
    }
}

/// The dispatch that an ack with no call id repeats, if any.
fn acked_before(
    observed: &Observed,
    ack: &UnkeyedAck,
    past: &Past<'_>,
) -> Result<Option<Entry>, Interrupt> {
    let (session, store) = (observed.session(), past.all()?);
    let job = ack.result.job_id.get().cloned().map(Handle::Job);
    let Some(handle) = ack.result.child_id.get().cloned().map(Handle::Child).or(job) else {
        return Ok(None);
    };
    let running =
        store.holder(session, &handle)?.filter(|entry| entry.dispatch.status == Status::Running);
    let generic = DispatchId::of(session, &machine::generic_call(session, &handle), None);
    Ok(running.filter(|entry| entry.answered).or(store.entry(generic)?))
}
