//! Indexes of the large sessions that are being asked about, so that a question about a session
//! need not read all of it again. They live in memory only, and cost other sessions nothing.

use std::collections::BTreeSet;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Age, Child, Entry, Standing, Tally};
use crate::{
    event::Name,
    ids::{DispatchId, SessionId},
    text::LabelKey,
};

/// A session with fewer dispatches and children is read whole.
pub(super) const ROLL_MIN: usize = 64;
/// A new roll displaces the others if they hold more than this, at about 200 bytes each.
const ENROLLED_MAX: usize = 250_000;
/// A roll that has changed this many times its size since the last question is dropped. Making it
/// again costs less than those changes did.
const UNASKED_CHANGES_PER_ENTRY: usize = 4;
/// Two bearers of a name prove that it is not unique.
const BEARERS_MAX: usize = 2;

/// One session's dispatches and children.
#[derive(Debug, Default)]
pub(super) struct Roll {
    /// By [`Standing`].
    oldest_first: [BTreeSet<(Age, DispatchId)>; 3],
    /// Under each name, the calls that have no child come first.
    calls: BTreeSet<(Name, bool, DispatchId)>,
    awaiting_child: BTreeSet<(Option<LabelKey>, DispatchId)>,
    children: HashMap<Name, Vec<SessionId>>,
    first_catalogued: Option<SessionId>,
    changes_left: usize,
}

impl Roll {
    pub(super) fn new(entries: &[Entry], children: &[Child]) -> Self {
        let mut roll = Self::default();
        entries.iter().for_each(|entry| roll.add(entry));
        children.iter().for_each(|child| roll.add_child(child));
        roll
    }

    pub(super) fn add(&mut self, entry: &Entry) {
        let (id, is_linked) = (entry.dispatch.id, entry.dispatch.child_id.is_some());
        self.oldest_first[Standing::of(&entry.dispatch) as usize].insert((entry.age, id));
        self.calls.extend(entry.names().map(|name| (name, is_linked, id)));
        self.awaiting_child.extend(entry.awaits_child().then_some((entry.label_key, id)));
    }

    pub(super) fn remove(&mut self, entry: &Entry) {
        let (id, is_linked) = (entry.dispatch.id, entry.dispatch.child_id.is_some());
        self.oldest_first[Standing::of(&entry.dispatch) as usize].remove(&(entry.age, id));
        entry.names().for_each(|name| _ = self.calls.remove(&(name, is_linked, id)));
        self.awaiting_child.remove(&(entry.label_key, id));
    }

    /// A child only ever gains names.
    pub(super) fn add_child(&mut self, child: &Child) {
        for name in child.names() {
            let bearers = self.children.entry(name).or_default();
            if bearers.len() < BEARERS_MAX && !bearers.contains(&child.id) {
                bearers.push(child.id.clone());
            }
        }
        if child.catalogued {
            self.first_catalogued.get_or_insert_with(|| child.id.clone());
        }
    }

    pub(super) fn tally(&self) -> Tally {
        let [uncollected, running, collected] = self.oldest_first.each_ref().map(BTreeSet::len);
        Tally { uncollected, running, collected }
    }

    pub(super) fn most_urgent(&self, count: usize, collected_max: usize) -> Vec<DispatchId> {
        let [uncollected, running, collected] = &self.oldest_first;
        let ranked = uncollected.iter().chain(running);
        let ranked = ranked.chain(collected.iter().rev().take(collected_max));
        ranked.take(count).map(|(_, id)| *id).collect()
    }

    /// The newest `count` are among these.
    pub(super) fn newest(&self, count: usize) -> Vec<DispatchId> {
        let newest = self.oldest_first.iter().flat_map(|alike| alike.iter().rev().take(count));
        newest.map(|(_, id)| *id).collect()
    }

    pub(super) fn namesakes(&self, names: &[Name]) -> (BTreeSet<DispatchId>, BTreeSet<SessionId>) {
        let bearers = names.iter().filter_map(|name| self.children.get(name)).flatten();
        let children: BTreeSet<_> = bearers.chain(&self.first_catalogued).cloned().collect();
        let names = names.iter().copied().chain(children.iter().map(Name::child));
        let calls = names.flat_map(|name| {
            let bearers = (name, false, DispatchId::MIN)..=(name, true, DispatchId::MAX);
            self.calls.range(bearers).take(BEARERS_MAX)
        });
        (calls.map(|(_, _, id)| *id).collect(), children)
    }

    pub(super) fn awaits_child(&self, label: Option<LabelKey>) -> bool {
        let first = self.awaiting_child.range((label, DispatchId::MIN)..).next();
        first.is_some_and(|(found, _)| label.is_none() || *found == label)
    }

    fn size(&self) -> usize {
        self.tally().total() + self.children.len()
    }

    fn renew(&mut self) -> &Self {
        self.changes_left = self.size() * UNASKED_CHANGES_PER_ENTRY;
        self
    }
}

/// Queries add to them, and events keep them current. A copy starts with none.
#[derive(Debug, Default)]
pub(super) struct Rolls(Mutex<HashMap<SessionId, Roll>>);

impl Rolls {
    /// The session's roll, for one change, unless it has none or it is no longer worth keeping.
    pub(super) fn for_change(&mut self, session: &SessionId) -> Option<&mut Roll> {
        let rolls = self.0.get_mut();
        if rolls.get(session)?.changes_left == 0 {
            rolls.remove(session);
        }
        let roll = rolls.get_mut(session)?;
        roll.changes_left -= 1;
        Some(roll)
    }

    pub(super) fn ask<T>(&self, session: &SessionId, ask: impl FnOnce(&Roll) -> T) -> Option<T> {
        self.0.lock().get_mut(session).map(Roll::renew).map(ask)
    }

    pub(super) fn keep(&self, session: SessionId, mut roll: Roll) {
        let mut rolls = self.0.lock();
        if rolls.values().map(Roll::size).sum::<usize>() > ENROLLED_MAX {
            rolls.clear();
        }
        roll.renew();
        rolls.insert(session, roll);
    }
}

impl Clone for Rolls {
    fn clone(&self) -> Self {
        Self::default()
    }
}
