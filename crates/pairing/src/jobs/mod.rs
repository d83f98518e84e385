//! Job pairing: follows each child that runs on after its call's answer, until its ending.

mod machine;
mod notice;

use flowledger_ledger::{
    error::StoreError,
    event::{Event, Notice},
    ids::SessionId,
    pipeline::{Command, Input, Interrupt, Machine, Outcome, Past},
    read_model::{Entry, ReadModel, Status, keys},
    store::Store,
    time::Timestamp,
};

use self::machine::Recalled;
pub use self::{machine::JobPairing, notice::notice_in};

/// A notice is compared with at most this many earlier runs of its child.
const RESUMED_RUNS_MAX: usize = 64;

/// The latest dispatch with the notice's job or child that had started when the notice was made.
fn find_holder_at_notice_time(
    store: &Store<ReadModel>,
    session: &SessionId,
    notice: &Notice,
) -> Result<Option<Entry>, StoreError> {
    let mut holder = store.holder(session, &notice.handle)?;
    for _ in 0..RESUMED_RUNS_MAX {
        match &holder {
            Some(entry) if notice::precedes_start(notice, entry.host_start_time()) => {
                holder = entry.dispatch.resumes.map_or(Ok(None), |id| store.entry(id))?;
            }
            _ => return Ok(holder),
        }
    }
    Ok(None)
}

impl Machine for JobPairing {
    type Rules = ();
    type Recalled = Option<Recalled>;

    fn recall(
        &self,
        (): &(),
        input: &Input,
        past: &Past<'_>,
    ) -> Result<Option<Recalled>, Interrupt> {
        let observed = match &input.command {
            Command::Observe(observed) => observed,
            Command::EndLost { dispatch, notice, .. } => {
                let holder = past.all()?.entry(*dispatch)?.map(Box::new);
                return Ok(Some(Recalled { notice: (**notice).clone(), seen: false, holder }));
            }
            _ => return Ok(None),
        };
        let Some(notice) = notice_in(observed) else { return Ok(None) };
        let session = observed.session();
        let seen = match notice.id.as_ref().map(|id| keys::notice(session, id)) {
            Some(key) => past.of(key)?.has_seen(key)?,
            None => false,
        };
        let mut holder = None;
        if !seen && self.running_for(session, &notice).next().is_none() {
            let store = past.all()?;
            let entry = match notice.only_for {
                Some(dispatch) => {
                    store.entry(dispatch)?.filter(|entry| notice::names(&notice, entry))
                }
                None => find_holder_at_notice_time(store, session, &notice)?,
            };
            let is_spared = |status| observed.spares_lost && status == Status::Lost;
            holder = entry.filter(|entry| !is_spared(entry.dispatch.status)).map(Box::new);
        }
        Ok(Some(Recalled { notice, seen, holder }))
    }

    fn touches(event: &Event) -> Option<u128> {
        match event {
            Event::NoticeSeen { session, notice } => Some(keys::notice(session, notice)),
            _ => None,
        }
    }

    fn decide(&self, (): &(), input: &Input, recalled: Option<Recalled>, outcome: &mut Outcome) {
        self.decide_command(&input.command, recalled, outcome);
    }

    fn follow_up(&self, (): &(), _at: Timestamp, event: &Event) -> Vec<Event> {
        self.consequences(event)
    }

    fn evolve(&mut self, _at: Timestamp, event: &Event) {
        self.apply(event);
    }
}
