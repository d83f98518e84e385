//! Where the ending of a job or a child goes, for sessions that have written to several workflows.
//!
//! The rules are job pairing's, applied to what all the workflows hold together. Where job pairing
//! would hold an ending for a lost dispatch, the router parks it in the routes.

use flowledger_ledger::{
    actor::Supervisor,
    error::StoreError,
    event::{Handle, Notice, Said},
    ids::{DispatchId, SessionId},
    pipeline::Command,
    read_model::{Entry, ReadModel, Status, keys},
    store::Store,
};

use super::{
    Router,
    claim::{Destination, holds},
    routes::{Parked, Placed, RouteEvent},
};
use crate::{Error, selection::Active};

/// What one workflow has that bears on an ending.
#[derive(Default)]
struct Stake {
    /// It has the call that the ending names, or has had this very ending.
    is_certain: bool,
    /// Its latest dispatch with the job or child.
    holder: Option<Entry>,
    /// The calls that may yet turn out to have the job or child.
    claimants: Vec<DispatchId>,
}

impl Stake {
    fn of(
        store: &Store<ReadModel>,
        session: &SessionId,
        notice: &Notice,
    ) -> Result<Self, StoreError> {
        if let Some(dispatch) = notice.only_for {
            return Ok(Self { is_certain: holds(store, dispatch)?, ..Self::default() });
        }
        let holder = store.holder(session, &notice.handle)?;
        // Without a holder it has only seen the notice go by, and the one that it is for may not have.
        let id = notice.id.as_ref().filter(|_| holder.is_some());
        let is_certain = id.map_or(Ok(false), |id| store.has_seen(keys::notice(session, id)))?;
        let is_of_child = matches!(notice.handle, Handle::Child(_));
        let may_claim =
            |call: &&Entry| !call.answered || is_of_child && call.dispatch.child_id.is_none();
        let claimants = store.running_of(session).filter(may_claim).map(|call| call.dispatch.id);
        Ok(Self { is_certain, holder, claimants: claimants.collect() })
    }
}

fn destination(session: &SessionId, notice: Notice, stakes: &[(Active, Stake)]) -> Destination {
    let those = |has_stake: &dyn Fn(&Stake) -> bool| -> Vec<Active> {
        let kept = stakes.iter().filter(|(_, stake)| has_stake(stake));
        kept.map(|(workflow, _)| workflow.clone()).collect()
    };
    if let Some(certain) = those(&|stake| stake.is_certain).pop() {
        return Destination::to(vec![certain]);
    }
    let claiming = those(&|stake| !stake.claimants.is_empty());
    let holders = stakes.iter().filter_map(|(home, stake)| Some((home, stake.holder.as_ref()?)));
    let Some((home, Entry { dispatch: latest, .. })) = holders.max_by_key(|(_, holder)| holder.age)
    else {
        return Destination::to(claiming);
    };

    // An older holder has lost its job id to the latest, unless that one has joined its child's run.
    let runs_it = |Entry { dispatch, .. }: &Entry| {
        let has_same_child = dispatch.child_id.is_some() && dispatch.child_id == latest.child_id;
        dispatch.status == Status::Running && (dispatch.id == latest.id || has_same_child)
    };
    let running = those(&|stake| stake.holder.as_ref().is_some_and(runs_it));
    if !running.is_empty() {
        return Destination::to(running);
    }
    // A job id may have been given out again, but a lost child's ending is its own.
    let is_lost = latest.status == Status::Lost;
    let is_lost_child = is_lost && matches!(notice.handle, Handle::Child(_));
    if is_lost_child || claiming.iter().all(|workflow| workflow == home) {
        return Destination::to(vec![home.clone()]);
    }

    let placed = |workflow: &Active, dispatch| Placed { dir: workflow.dir.clone(), dispatch };
    let rivals = stakes.iter().flat_map(|(workflow, stake)| {
        stake.claimants.iter().map(move |rival| placed(workflow, *rival))
    });
    let parked = (is_lost && matches!(notice.said, Said::Ended(_))).then(|| Parked {
        session: session.clone(),
        notice,
        heir: placed(home, latest.id),
        rivals: rivals.collect(),
    });
    Destination { workflows: claiming, spares_lost: true, parked }
}

impl Router {
    pub(super) async fn destination_of_ending(
        &mut self,
        myself: &Supervisor,
        homes: Vec<Active>,
        session: &SessionId,
        notice: Notice,
    ) -> Result<Destination, Error> {
        let (id, asked) = (session.clone(), notice.clone());
        let stakes = self.ask_each(myself, homes, move |store| Stake::of(store, &id, &asked));
        Ok(destination(session, notice, &stakes.await?))
    }

    /// Decides the parked endings of the `concerned` sessions whose rivals are no longer in flight.
    /// One that cannot be decided or written just now stays parked for the next time.
    pub(super) async fn unpark(
        &mut self,
        myself: &Supervisor,
        concerned: impl Fn(&SessionId) -> bool,
    ) {
        let parked = self.routes.iter().flat_map(|routes| &routes.state().parked);
        for parked in Vec::from_iter(parked.filter(|it| concerned(&it.session)).cloned()) {
            if let Err(error) = Box::pin(self.try_unpark(myself, parked)).await {
                tracing::warn!("the ending of a lost job has to wait: {error}");
                return;
            }
        }
    }

    async fn try_unpark(&mut self, myself: &Supervisor, parked: Parked) -> Result<(), Error> {
        let Parked { session, notice, heir, rivals } = parked;
        let Some(home) = self.known.at(&heir.dir).filter(|home| self.is_ours(home)) else {
            return Ok(());
        };
        self.flush().await?;
        let mut is_claimed = false;
        for Placed { dir, dispatch } in rivals {
            let Some(workflow) = self.known.at(&dir) else { return Ok(()) };
            match self.ask_anywhere(myself, &workflow, move |store| store.entry(dispatch)).await? {
                Some(rival) if rival.is_in_flight() => return Ok(()),
                Some(rival) => {
                    is_claimed |=
                        rival.dispatch.job_id.map(Handle::Job).as_ref() == Some(&notice.handle)
                }
                // It has been pruned, and nobody can tell any more which job it had.
                None => is_claimed = true,
            }
        }
        if !is_claimed {
            let end = Command::EndLost { session, dispatch: heir.dispatch, notice: notice.into() };
            self.workflow(myself, &home).await?.send(&self.engine, end).await?;
        }
        self.changes.push(RouteEvent::EndingUnparked { heir: heir.dispatch });
        self.flush().await
    }
}
