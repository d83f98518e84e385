//! Folding members' outcomes into their ancestors' results.

use std::collections::{BTreeMap, BTreeSet};

use super::{Decider, Event, run::Run};
use crate::{ExecutionRef, Verdict, execution::Outcome};

/// What one commit does to one run, laid over the run as it is stored.
pub(super) struct Fold<'a> {
    run: &'a Run,
    own: BTreeMap<usize, Outcome>,
    results: BTreeMap<usize, Outcome>,
    /// Members that may have become ready.
    to_try: BTreeSet<usize>,
    events: Vec<Event>,
}

impl<'a> Fold<'a> {
    pub(super) fn new(run: &'a Run) -> Self {
        let (own, results) = Default::default();
        Self { run, own, results, to_try: BTreeSet::new(), events: Vec::new() }
    }

    fn own(&self, place: usize) -> Option<&Outcome> {
        self.run.members[place].own.as_ref().or_else(|| self.own.get(&place))
    }

    fn result(&self, place: usize) -> Option<&Outcome> {
        self.run.members[place].result.as_ref().or_else(|| self.results.get(&place))
    }

    /// Takes a member's own outcome. Only its first counts.
    pub(super) fn report(&mut self, place: usize, outcome: Outcome, inherited: bool) {
        self.reconsider(place);
        if self.own(place).is_none() && self.result(place).is_none() {
            let of = self.run.members[place].of.clone();
            self.own.insert(place, outcome.clone());
            self.events.push(Event::OutcomeReported { of, outcome, inherited });
        }
    }

    /// Settles a member as `outcome`, whatever it and its subtasks have reported.
    pub(super) fn force(&mut self, place: usize, outcome: Outcome) {
        self.report(place, outcome.clone(), false);
        self.settle(place, outcome);
    }

    pub(super) fn reconsider(&mut self, place: usize) {
        self.to_try.insert(place);
    }

    fn settle(&mut self, place: usize, outcome: Outcome) {
        let member = &self.run.members[place];
        if self.result(place).is_none() {
            self.results.insert(place, outcome.clone());
            self.events.push(Event::ExecutionSettled { of: member.of.clone(), outcome });
            self.to_try.extend(member.parent);
        }
    }

    /// A member's result, once it and all that it waits for have one.
    fn folded(&self, place: usize) -> Option<Outcome> {
        let mut inputs = vec![self.own(place)?];
        for child in &self.run.members[place].children {
            inputs.push(self.result(*child)?);
        }
        let result = inputs.iter().map(|input| input.result).max()?;
        let winners = inputs.iter().filter(|input| input.result == result);
        let error = winners.filter_map(|input| input.error.clone()).find(|text| !text.is_empty());
        Some(Outcome { result, error })
    }

    fn finish(mut self) -> Vec<Event> {
        let verdict = self.own(0).or(self.result(0)).filter(|_| self.run.team).cloned();
        if let Some(verdict) = verdict {
            for place in 1..self.run.members.len() {
                self.report(place, verdict.clone(), true);
            }
        }
        // Last place first, so that children settle before their parents are tried.
        while let Some(place) = self.to_try.pop_last() {
            if let Some(outcome) = self.folded(place) {
                self.settle(place, outcome);
            }
        }
        self.events
    }
}

impl<'a> Decider<'a> {
    /// Gives one working execution its own outcome, and settles whatever that makes ready.
    pub(super) fn conclude(&mut self, of: &ExecutionRef, outcome: Outcome) {
        self.fold_each([(of.clone(), outcome)], |fold, place, outcome| {
            fold.report(place, outcome, false)
        });
    }

    /// Settles open executions outright, and whatever that makes ready.
    pub(super) fn force_all(&mut self, endings: impl IntoIterator<Item = (ExecutionRef, Outcome)>) {
        self.fold_each(endings, Fold::force);
    }

    pub(super) fn fold_each(
        &mut self,
        endings: impl IntoIterator<Item = (ExecutionRef, Outcome)>,
        apply: impl Fn(&mut Fold<'a>, usize, Outcome),
    ) {
        let mut folds = BTreeMap::new();
        for (of, outcome) in endings {
            if let Some((run, seat)) = self.state.run_of(&of.task_id) {
                apply(folds.entry(seat.run).or_insert_with(|| Fold::new(run)), seat.place, outcome);
            }
        }
        folds.into_values().for_each(|fold| self.emit_fold(fold));
    }

    /// A session is stopped whenever the board gives up on it, so that none works unwatched.
    pub(super) fn emit_fold(&mut self, fold: Fold) {
        for event in fold.finish() {
            let given_up = match &event {
                Event::OutcomeReported { of, outcome, .. }
                    if outcome.result != Verdict::Succeeded =>
                {
                    self.state.open(of).and_then(|open| open.session_id.clone())
                }
                _ => None,
            };
            self.emit(event);
            self.events.extend(given_up.map(|session_id| Event::StopRequested { session_id }));
        }
    }
}
