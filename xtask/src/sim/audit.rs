//! The invariants, checked against the journals and against what really happened.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, bail, ensure};
use flowledger::{
    Committed, Dispatch, DispatchId, Error, Event, Refusal, Seq, SessionId, Status, WorkflowId,
    event::{Evidence, Proof},
    journal::Reach,
    signal::Hint,
};
use serde::Deserialize;

use super::{
    calls::{Call, Move},
    note,
    world::Sim,
};

/// What has been seen to be durable.
#[derive(Default)]
pub(super) struct Record {
    journals: BTreeMap<PathBuf, Vec<String>>,
    /// By workflow, each commit that its subscribers were given, in all lives.
    heard: BTreeMap<WorkflowId, Arc<Mutex<Vec<Arc<Committed>>>>>,
    /// Whether a fault has ended a subscription of this life.
    has_deaf_subscriber: bool,
    /// By workflow, a fold over its journal that shares no code with the ledger's.
    ledgers: BTreeMap<WorkflowId, Ledger>,
}

#[derive(Default)]
struct Ledger {
    commits: Vec<Vec<Event>>,
    stories: BTreeMap<DispatchId, Story>,
    /// Running dispatches, and admitted calls that have yet to start.
    load: BTreeMap<SessionId, BTreeSet<DispatchId>>,
    unreleased: BTreeSet<DispatchId>,
    /// Those that were waiting when the ledger changed owner. Each may queue once more.
    detached: BTreeSet<DispatchId>,
}

#[derive(Debug, Default)]
struct Story {
    is_admitted: bool,
    is_started: bool,
    is_running: bool,
    is_answered: bool,
    is_ended: bool,
    was_lost: bool,
    was_lost_unanswered: bool,
}

#[derive(Deserialize)]
struct Commit {
    events: Vec<Event>,
}

impl Ledger {
    fn apply(&mut self, event: &Event, cap: usize) -> Result<()> {
        let (dispatch, session) = match event {
            Event::Started(started) => (started.dispatch, &started.session),
            Event::Reopened(reopened) => (reopened.dispatch, &reopened.session),
            Event::Queued { dispatch, session, .. }
            | Event::Admitted { dispatch, session, .. }
            | Event::Released { dispatch, session, .. }
            | Event::Acked { dispatch, session, .. }
            | Event::Settled { dispatch, session, .. }
            | Event::Lost { dispatch, session, .. } => (*dispatch, session),
            Event::QueueDetached => {
                self.detached.clone_from(&self.unreleased);
                return Ok(());
            }
            Event::Poisoned { .. } => bail!("a signal was given up"),
            _ => return Ok(()),
        };
        let story = self.stories.entry(dispatch).or_default();
        let load = self.load.entry(session.clone()).or_default();
        ensure!(!story.is_ended || matches!(event, Event::Released { .. }), "it had ended already");
        match event {
            Event::Queued { .. } => {
                let is_reattached = self.detached.remove(&dispatch) && !load.contains(&dispatch);
                ensure!(self.unreleased.insert(dispatch) || is_reattached, "it queues twice");
            }
            Event::Admitted { .. } => {
                ensure!(load.len() < cap, "the cap is overrun: {load:?} hold slots");
                ensure!(load.insert(dispatch), "it is admitted twice");
                self.unreleased.insert(dispatch);
                story.is_admitted = true;
            }
            Event::Released { .. } => {
                ensure!(self.unreleased.remove(&dispatch), "its slot is released twice");
                if !story.is_running {
                    load.remove(&dispatch);
                }
            }
            Event::Started(_) | Event::Reopened(_) => {
                let is_new = matches!(event, Event::Started(_));
                ensure!(is_new != story.is_started && !story.is_running, "it starts twice");
                (story.is_started, story.is_running) = (true, true);
                load.insert(dispatch);
            }
            Event::Acked { .. } => {
                ensure!(!std::mem::replace(&mut story.is_answered, true), "it is answered twice")
            }
            _ => {
                let is_lost = matches!(event, Event::Lost { .. });
                ensure!(story.is_started && (story.is_running || !is_lost), "it was not running");
                story.was_lost |= is_lost;
                story.was_lost_unanswered |= is_lost && !story.is_answered;
                (story.is_running, story.is_ended) = (false, !is_lost);
                load.remove(&dispatch);
            }
        }
        Ok(())
    }
}

impl Sim {
    /// Follows each workflow from where the last life's subscriber stopped.
    pub(super) fn subscribe(&mut self) {
        for workflow in self.profile.workflows.clone() {
            let heard = self.record.heard.entry(workflow.clone()).or_default().clone();
            let flow = self.harness.flow.clone();
            let follow = async move {
                let heard = || heard.lock().expect("no subscriber panics");
                let after = Seq::ZERO.plus(heard().len());
                let mut commits = flow.subscribe(workflow, after).await?;
                drop(flow);
                while let Some(commit) = commits.next().await? {
                    heard().push(commit);
                }
                Ok::<_, Error>(())
            };
            self.spawn(follow, |sim, result| {
                sim.record.has_deaf_subscriber |= result.is_err();
                Ok(())
            });
        }
        self.record.has_deaf_subscriber = false;
    }

    /// Has the live state written to a snapshot, so that the audit compares it with a replay.
    pub(super) async fn audit_live(&mut self) -> Result<()> {
        self.heal();
        self.tick().await?;
        self.harness.snapshot().await.context("cannot snapshot on a sound disk")?;
        self.audit().await
    }

    pub(super) async fn audit(&mut self) -> Result<()> {
        self.count("audits", 1);
        self.harness.flow.flush().await?;
        self.settle().await?;
        self.read_journals().await?;
        self.harness.assert_replays().await;
        let dispatches = self.harness.dispatches().await;
        let by_id: BTreeMap<_, _> = dispatches.iter().map(|found| (found.id, found)).collect();
        ensure!(by_id.len() == dispatches.len(), "a dispatch is in two workflows");
        let mut known = 0;
        for call in &self.calls {
            let found = by_id.get(&call.dispatch).copied();
            known += usize::from(found.is_some());
            self.check(call, found).with_context(|| format!("{call:#?}\n{found:#?}\n"))?;
        }
        ensure!(known == dispatches.len(), "a dispatch was invented");
        let audit = flowledger::verify(self.harness.flow.storage().clone()).await?;
        ensure!(audit.damage.is_empty(), "`verify` finds damage: {:?}", audit.damage);
        self.audit_board().await
    }

    async fn read_journals(&mut self) -> Result<()> {
        self.read_journal("sessions".as_ref()).await?;
        self.read_journal("board".as_ref()).await?;
        for workflow in self.profile.workflows.clone() {
            let dir = Path::new("workflows").join(workflow.as_str());
            self.read_journal(&dir).await?;
            let ledger = self.record.ledgers.entry(workflow.clone()).or_default();
            for json in &self.record.journals[&dir][ledger.commits.len()..] {
                let Commit { events } = serde_json::from_str(json)?;
                for event in &events {
                    ledger.apply(event, self.profile.cap).with_context(|| format!("{event:?}"))?;
                }
                ledger.commits.push(events);
            }
            let heard = self.record.heard[&workflow].lock().expect("no subscriber panics");
            for (place, commit) in heard.iter().enumerate() {
                let is_stored = ledger.commits.get(place) == Some(&commit.events);
                ensure!(is_stored, "a subscriber was given what the journal lacks: {commit:?}");
            }
        }
        Ok(())
    }

    async fn read_journal(&mut self, dir: &Path) -> Result<()> {
        let journal = self.harness.flow.storage().place(dir).journal;
        let mut found = Vec::new();
        loop {
            let page = journal.read(Seq::ZERO.plus(found.len()), Reach::Audited).await?;
            if page.records.is_empty() {
                break;
            }
            found
                .extend(page.records.iter().map(|json| String::from_utf8_lossy(json).into_owned()));
        }
        let known = self.record.journals.entry(dir.to_owned()).or_default();
        ensure!(found.starts_with(known), "{} has lost durable commits", dir.display());
        let old = std::mem::replace(known, found).len();
        (old + 1..)
            .zip(&known[old..])
            .for_each(|(seq, json)| note(format!("{dir:?} {seq} {json}")));
        let new = known.len() - old;
        self.count("commits", new as u64);
        Ok(())
    }

    fn check(&self, call: &Call, found: Option<&Dispatch>) -> Result<()> {
        let stories = self.record.ledgers.values().filter_map(|it| it.stories.get(&call.dispatch));
        let (stories, blank) = (stories.collect::<Vec<_>>(), Story::default());
        let story = stories.iter().copied().find(|story| story.is_started).unwrap_or(&blank);
        let (acknowledged, said) =
            (&call.moves[..call.acknowledged], &call.moves[..call.ever_sent]);
        let starts = |made: &Move| matches!(made, Move::Start(_) | Move::Dispatch(_));

        if self.profile.cap > 0 && matches!(acknowledged, [Move::Admit(_) | Move::Dispatch(_), ..])
        {
            ensure!(stories.iter().any(|story| story.is_admitted), "its admission is not on disk");
        }
        let Some(found) = found else {
            ensure!(!acknowledged.iter().any(starts), "an acknowledged start is gone");
            return Ok(());
        };
        ensure!(said.iter().any(starts), "its start was invented");
        ensure!(found.child_id.as_ref().is_none_or(|id| *id == call.child), "a link was invented");
        if let Some(evidence) = found.ended_by {
            let proves = |made: &Move| match evidence {
                Evidence::Answer => matches!(made, Move::Answer(_)),
                Evidence::Stop => found.stop_requested,
                _ => matches!(made, Move::Notice(_)),
            };
            ensure!(
                found.status == call.outcome && said.iter().any(proves),
                "an ending was invented"
            );
        }
        ensure!(!call.is_witnessed || story.is_ended, "an ending that a join showed is gone");
        ensure!(!call.is_collected || found.collected, "a collected ending is reported again");
        if acknowledged.iter().any(|made| matches!(made, Move::Answer(_))) {
            ensure!(story.is_answered || story.is_ended, "an acknowledged answer is gone");
        }
        // An ending is paired only with a call that is in flight when it comes.
        let came_too_early = call.ends_early && story.was_lost_unanswered;
        // A lost job's id may be a newer call's, so its ending waits for that call's answer.
        let is_in_doubt = !self.calls.iter().all(Call::is_delivered);
        let may_wait = call.job.is_some() && found.status == Status::Lost && is_in_doubt;
        if call.is_delivered() && !came_too_early && !may_wait {
            ensure!(found.status == call.outcome, "an acknowledged ending is gone");
            // A loss can close the window in which the catalog is searched.
            let is_excused = story.was_lost || found.ended_by == Some(Evidence::Stop);
            ensure!(
                found.child_id.is_some() || !call.must_link || is_excused,
                "its link is missing"
            );
        }
        Ok(())
    }

    /// Nothing runs any more, so each caller can have its whole cap, and no more.
    pub(super) async fn check_slots_are_free(&mut self) -> Result<()> {
        let dispatches = self.harness.dispatches().await;
        ensure!(dispatches.iter().all(|it| it.status != Status::Running), "one runs for ever");
        let catalogued =
            dispatches.iter().filter(|it| matches!(it.linked_by, Some(Proof::Catalog(_))));
        self.count("dispatches linked by the catalog", catalogued.count() as u64);
        let labelled = dispatches.iter().filter(|it| it.linked_by == Some(Proof::Label));
        self.count("dispatches linked by a child's own label", labelled.count() as u64);
        self.count("dispatches", dispatches.len() as u64);
        for (workflow, ledger) in &self.record.ledgers {
            ensure!(ledger.unreleased.is_empty(), "slots have leaked: {:?}", ledger.unreleased);
            let hint = Hint { selected_workflow_id: Some(workflow.clone()), ..Hint::default() };
            let (cap, lead) = (self.profile.cap, self.harness.flow.session(&self.callers[0].id)?);
            for slot in 0..=cap {
                let asked = lead.admit(self.ids.id("last")).hint(Some(hint.clone().into()));
                match asked.within(Default::default()).await {
                    Ok(()) if cap == 0 || slot < cap => {}
                    Err(Error::Refused(Refusal::CapReached { .. })) if cap > 0 && slot == cap => {}
                    answer => bail!("slot {slot} of {cap}: {answer:?}"),
                }
            }
        }
        Ok(())
    }

    pub(super) async fn check_subscribers_heard_all(&mut self) -> Result<()> {
        self.read_journals().await?;
        for (workflow, ledger) in &self.record.ledgers {
            let heard = self.record.heard[workflow].lock().expect("no subscriber panics").len();
            let is_complete = heard == ledger.commits.len() || self.record.has_deaf_subscriber;
            ensure!(is_complete, "a subscriber heard {heard} of {} commits", ledger.commits.len());
        }
        Ok(())
    }
}
