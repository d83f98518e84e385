//! Questions about one session whose cost does not follow the session's size.

use super::{
    Child, Dispatch, Entry, ReadModel, Status,
    roll::{ROLL_MIN, Roll},
};
use crate::{
    error::StoreError,
    event::Name,
    ids::{DispatchId, SessionId},
    store::Store,
    text::LabelKey,
};

/// Looking a dispatch up costs about as much as reading this many in a row.
const LOOKUP_COST: usize = 6;

/// How urgently a caller needs to hear of a dispatch, the most urgent first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// It has ended or been lost, and no join has collected that.
    Uncollected,
    /// It runs.
    Running,
    /// The caller knows how it ended.
    Collected,
}

impl Standing {
    /// That of `dispatch`.
    pub fn of(dispatch: &Dispatch) -> Self {
        match (dispatch.status, dispatch.collected) {
            (Status::Running, _) => Self::Running,
            (_, false) => Self::Uncollected,
            (_, true) => Self::Collected,
        }
    }
}

/// How many dispatches there are of each [`Standing`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "they are the standings")]
pub struct Tally {
    pub uncollected: usize,
    pub running: usize,
    pub collected: usize,
}

impl Tally {
    /// How many there are in all.
    pub fn total(self) -> usize {
        self.uncollected + self.running + self.collected
    }

    fn count_mut(&mut self, standing: Standing) -> &mut usize {
        match standing {
            Standing::Uncollected => &mut self.uncollected,
            Standing::Running => &mut self.running,
            Standing::Collected => &mut self.collected,
        }
    }
}

/// What a question needs of a session, and perhaps more, in no order.
#[derive(Debug, Default)]
pub struct Excerpt {
    /// Dispatches of the session.
    pub entries: Vec<Entry>,
    /// Its other dispatches.
    pub left_out: Tally,
}

impl Store<ReadModel> {
    /// The first `count` of the session's dispatches by standing: the oldest of the uncollected,
    /// then of the running, then the newest of the collected, but only `collected_max` of those.
    pub fn most_urgent(
        &self,
        session: &SessionId,
        count: usize,
        collected_max: usize,
    ) -> Result<Excerpt, StoreError> {
        self.excerpt(session, |roll| roll.most_urgent(count, collected_max))
    }

    pub(super) fn newest(&self, session: &SessionId, count: usize) -> Result<Excerpt, StoreError> {
        self.excerpt(session, |roll| roll.newest(count))
    }

    /// Enough of the session to tell whether just one call and one child bear each of `names`,
    /// whether that child has a call already, and whether the session has a catalog.
    pub fn namesakes(
        &self,
        session: &SessionId,
        names: &[Name],
    ) -> Result<(Vec<Entry>, Vec<Child>), StoreError> {
        let Some((calls, children)) = self.state.rolls.ask(session, |roll| roll.namesakes(names))
        else {
            let (entries, children) = (self.entries_of(session)?, self.children(Some(session))?);
            self.enroll(session, &entries, &children);
            return Ok((entries, children));
        };
        let children = children.iter().filter_map(|child| self.child(session, child).transpose());
        Ok((self.look_up(calls)?, children.collect::<Result<_, _>>()?))
    }

    /// Whether the session's log may yet list the child of a call with `label`, or of any call.
    pub fn awaits_child(
        &self,
        session: &SessionId,
        label: Option<LabelKey>,
    ) -> Result<bool, StoreError> {
        if let Some(answer) = self.state.rolls.ask(session, |roll| roll.awaits_child(label)) {
            return Ok(answer);
        }
        let fits = |entry: &&Entry| label.is_none() || entry.label_key == label;
        Ok(self.read_and_enroll(session)?.iter().filter(fits).any(Entry::awaits_child))
    }

    fn excerpt(
        &self,
        session: &SessionId,
        choose: impl FnOnce(&Roll) -> Vec<DispatchId>,
    ) -> Result<Excerpt, StoreError> {
        let whole = |entries| Excerpt { entries, left_out: Tally::default() };
        let Some((chosen, mut left_out)) =
            self.state.rolls.ask(session, |roll| (choose(roll), roll.tally()))
        else {
            return self.read_and_enroll(session).map(whole);
        };
        if chosen.len() * LOOKUP_COST >= left_out.total() {
            return self.entries_of(session).map(whole);
        }
        let entries = self.look_up(chosen)?;
        entries.iter().for_each(|entry| *left_out.count_mut(Standing::of(&entry.dispatch)) -= 1);
        Ok(Excerpt { entries, left_out })
    }

    fn read_and_enroll(&self, session: &SessionId) -> Result<Vec<Entry>, StoreError> {
        let entries = self.entries_of(session)?;
        // Most sessions are small, and are spared the search for their children.
        if entries.len() >= ROLL_MIN {
            self.enroll(session, &entries, &self.children(Some(session))?);
        }
        Ok(entries)
    }

    fn enroll(&self, session: &SessionId, entries: &[Entry], children: &[Child]) {
        if entries.len() + children.len() >= ROLL_MIN {
            self.state.rolls.keep(session.clone(), Roll::new(entries, children));
        }
    }

    fn look_up(&self, ids: impl IntoIterator<Item = DispatchId>) -> Result<Vec<Entry>, StoreError> {
        ids.into_iter().filter_map(|id| self.entry(id).transpose()).collect()
    }
}
