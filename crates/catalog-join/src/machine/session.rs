//! One session's windows and catalog entries, and which of them fit.

use std::{collections::VecDeque, mem, time::Duration};

use flowledger_ledger::{
    event::{Ending, Event, LogPosition, LostCause, Mode, Proof},
    ids::{DispatchId, SessionId},
    signal::{CatalogEntry, CatalogMode},
    text::{Label, LabelKey},
    time::Timestamp,
};
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

/// A session keeps the windows of this many dispatches that have ended without a link.
const LINGERING_MAX: usize = 64;
/// It keeps them until it has been quiet for this long.
const LINGERING_TTL: Duration = Duration::from_secs(3600);
/// Past this many unlinked entries, or claims, it gives up on the label of the oldest.
const ENTRIES_MAX: usize = 4096;
/// With this many windows open, a new call's label is given up on, so that no step scans more.
const WINDOWS_MAX: usize = 4096;
/// A session without a log keeps claims only while it has at most this many windows.
const NARROW_FAN_OUT: usize = 64;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SessionJoin {
    position: LogPosition,
    windows: HashMap<DispatchId, Window>,
    entries: Vec<Entry>,
    /// Children that belong to a call whose window is gone, while a twin's window is still there.
    claims: Vec<(LabelKey, SessionId)>,
    lingering: VecDeque<DispatchId>,
    last_event_at: Timestamp,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Window {
    label: LabelKey,
    from: u64,
    until: Option<u64>,
    /// `None` until the call is answered.
    expects: Option<CatalogMode>,
    /// Known from other evidence.
    child: Option<SessionId>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    seq: u64,
    label: LabelKey,
    mode: CatalogMode,
    child: SessionId,
}

impl Window {
    fn covers(&self, seq: u64, label: LabelKey) -> bool {
        self.label == label && self.from <= seq && self.until.is_none_or(|until| seq < until)
    }

    fn fits(&self, entry: &Entry) -> bool {
        let is_its_child = match &self.child {
            Some(child) => *child == entry.child,
            None => self.expects != Some(CatalogMode::Continuable),
        };
        self.covers(entry.seq, entry.label)
            && is_its_child
            && self.expects.is_none_or(|mode| mode == entry.mode)
    }

    /// Whether what it fits can still change.
    fn is_undecided(&self) -> bool {
        self.until.is_none() || self.expects.is_none()
    }
}

/// What can be linked now.
#[derive(Default)]
pub(crate) struct Resolution {
    pub(crate) links: Vec<Event>,
    /// Whether an answered call fits an entry, but so does a twin of either.
    pub(crate) ambiguous: bool,
}

impl SessionJoin {
    pub(crate) fn position(&self) -> LogPosition {
        self.position
    }

    /// Makes a join whose windows are gone as good as new, in the same allocation.
    pub(crate) fn clear(&mut self) {
        self.windows.shrink_to(4);
        self.claims.shrink_to(4);
        let (windows, claims) = (mem::take(&mut self.windows), mem::take(&mut self.claims));
        *self = Self { windows, claims, ..Self::default() };
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.windows.is_empty()
    }

    /// Where the earliest window that can still take an entry begins.
    pub(crate) fn first_open_seq(&self) -> Option<u64> {
        self.windows
            .values()
            .filter(|window| window.until.is_none())
            .map(|window| window.from)
            .min()
    }

    /// When its lingering windows expire, if it has any.
    pub(crate) fn expires_at(&self) -> Option<Timestamp> {
        (!self.lingering.is_empty()).then(|| self.last_event_at + LINGERING_TTL)
    }

    /// Whether the entry is new, and lies in the window of a call with its label.
    pub(crate) fn wants(&self, seq: u64, entry: &CatalogEntry) -> bool {
        entry.label.as_ref().and_then(Label::key).is_some_and(|label| {
            self.windows.values().any(|window| window.covers(seq, label))
                && !self
                    .entries
                    .iter()
                    .any(|known| known.seq == seq && known.child == entry.child_id)
        })
    }

    pub(crate) fn resolve(&self, session: &SessionId) -> Resolution {
        let mut resolution = Resolution::default();
        if self.entries.is_empty() {
            return resolution;
        }
        let named = self.windows.values().filter_map(|window| window.child.as_ref());
        let claimed: HashSet<&SessionId> =
            named.chain(self.claims.iter().map(|(_, child)| child)).collect();
        let fits = |window: &Window, entry: &Entry| {
            window.fits(entry) && (window.child.is_some() || !claimed.contains(&entry.child))
        };
        let mut links = Vec::new();
        for (dispatch, window) in self.windows.iter().filter(|(_, window)| window.expects.is_some())
        {
            let mut fitting = self.entries.iter().filter(|entry| fits(window, entry));
            let Some(entry) = fitting.next() else { continue };
            let has_rival = || {
                self.windows.iter().any(|(other, rival)| other != dispatch && fits(rival, entry))
            };
            if window.child.is_none()
                && (fitting.any(|twin| twin.child != entry.child) || has_rival())
            {
                resolution.ambiguous = true;
            } else {
                links.push((entry.seq, *dispatch, entry.child.clone()));
            }
        }
        links.sort();
        resolution.links.extend(links.into_iter().map(|(seq, dispatch, child)| Event::Linked {
            dispatch,
            session: session.clone(),
            child,
            proof: Proof::Catalog(seq),
        }));
        resolution
    }

    pub(crate) fn evolve(&mut self, at: Timestamp, event: &Event) {
        self.last_event_at = at;
        let next_seq = self.position.next_seq;
        match event {
            Event::LogAdvanced { position, .. } => {
                if position.incarnation != self.position.incarnation {
                    *self = Self { last_event_at: at, ..Self::default() };
                }
                self.position = *position;
            }
            Event::Started(started) => {
                let Some(label) = started.description.label.as_ref().and_then(Label::key) else {
                    return;
                };
                if next_seq > 0 && self.windows.len() >= WINDOWS_MAX {
                    self.forget_label(label);
                } else {
                    let window =
                        Window { label, from: next_seq, until: None, expects: None, child: None };
                    self.windows.insert(started.dispatch, window);
                }
            }
            Event::CatalogSeen { seq, entry, .. } => self.add_entry(*seq, entry),
            Event::Acked { dispatch, mode, child, .. } => {
                let continuable = *mode == Mode::Continuable;
                let expects =
                    if continuable { CatalogMode::Continuable } else { CatalogMode::OneShot };
                if let Some(window) = self.windows.get_mut(dispatch) {
                    (window.expects, window.child) =
                        (Some(expects), child.clone().or(window.child.take()));
                }
            }
            // A call that never ran has no child.
            Event::Settled { dispatch, ending: Ending::Denied, .. } => self.drop_window(*dispatch),
            Event::Settled { dispatch, child, .. } => self.end(*dispatch, |window| {
                window.child = child.clone().or(window.child.take());
                if window.expects.is_none() || window.child.is_some() {
                    window.until.get_or_insert(next_seq);
                }
                window.expects.get_or_insert(CatalogMode::OneShot);
            }),
            Event::Lost { dispatch, cause, .. } => self.end(*dispatch, |window| {
                // After these the call can start no child, and its retry must be free to link.
                if matches!(
                    cause,
                    LostCause::HostRestarted | LostCause::OutcomeUnknown | LostCause::SessionEnded
                ) {
                    window.until.get_or_insert(next_seq);
                }
            }),
            Event::Linked { dispatch, child, proof, .. } => {
                if let Some(window) = self.windows.get_mut(dispatch) {
                    window.child = Some(child.clone());
                }
                if matches!(proof, Proof::Catalog(_)) {
                    self.drop_window(*dispatch);
                }
            }
            Event::LabelContested { label, .. } => self.forget_label(*label),
            Event::WindowsExpired { .. } => {
                mem::take(&mut self.lingering).into_iter().for_each(|id| self.give_up(id))
            }
            _ => {}
        }
    }

    /// Ends a commit by forgetting what can no longer matter. Returns whether anything is left.
    pub(crate) fn tidy(&mut self) -> bool {
        if !self.entries.is_empty() {
            let undecided: HashSet<LabelKey> = self
                .windows
                .values()
                .filter(|window| window.is_undecided())
                .map(|window| window.label)
                .collect();
            let is_spent = |window: &Window| {
                !window.is_undecided()
                    && (!undecided.contains(&window.label)
                        || !self.entries.iter().any(|entry| window.fits(entry)))
            };
            let mut spent: Vec<_> = self
                .windows
                .iter()
                .filter(|(_, window)| is_spent(window))
                .map(|(id, _)| *id)
                .collect();
            spent.sort();
            spent.into_iter().for_each(|dispatch| self.drop_window(dispatch));
            let windows = &self.windows;
            self.entries.retain(|entry| {
                windows.values().any(|window| window.covers(entry.seq, entry.label))
            });
        }
        if !self.claims.is_empty() {
            let contested: HashSet<LabelKey> = self
                .windows
                .values()
                .filter(|window| window.child.is_none())
                .map(|window| window.label)
                .collect();
            self.claims.retain(|(label, _)| contested.contains(label));
        }
        !self.is_empty()
    }

    fn add_entry(&mut self, seq: u64, entry: &CatalogEntry) {
        if let Some(label) = entry.label.as_ref().and_then(Label::key) {
            self.entries.push(Entry {
                seq,
                label,
                mode: entry.mode,
                child: entry.child_id.clone(),
            });
        }
        if self.entries.len() > ENTRIES_MAX {
            self.forget_label(self.entries[0].label);
        }
    }

    fn end(&mut self, dispatch: DispatchId, change: impl FnOnce(&mut Window)) {
        let Some(window) = self.windows.get_mut(&dispatch) else { return };
        change(window);
        if !window.is_undecided() {
            if self.entries.is_empty() {
                self.drop_window(dispatch);
            }
        } else if !self.lingering.contains(&dispatch) {
            self.lingering.push_back(dispatch);
            if self.lingering.len() > LINGERING_MAX {
                self.give_up(self.lingering[0]);
            }
        }
    }

    fn give_up(&mut self, dispatch: DispatchId) {
        let is_in_doubt = |window: &&Window| {
            window.child.is_none() && self.entries.iter().any(|entry| window.fits(entry))
        };
        match self.windows.get(&dispatch).filter(is_in_doubt) {
            Some(window) => self.forget_label(window.label),
            None => self.drop_window(dispatch),
        }
    }

    fn drop_window(&mut self, dispatch: DispatchId) {
        self.lingering.retain(|lingering| *lingering != dispatch);
        let Some(Window { label, child: Some(child), .. }) = self.windows.remove(&dispatch) else {
            return;
        };
        self.entries.retain(|entry| entry.child != child);
        // Most hosts have no catalog. A wide fan-out of theirs should not pay for claims.
        if self.position.next_seq > 0 || (1..=NARROW_FAN_OUT).contains(&self.windows.len()) {
            self.claims.push((label, child));
        }
        if self.claims.len() > ENTRIES_MAX {
            self.forget_label(self.claims[0].0);
        }
    }

    /// Twins go together: forgetting only some would make the rest look unique.
    fn forget_label(&mut self, label: LabelKey) {
        self.windows.retain(|_, window| window.label != label);
        self.entries.retain(|entry| entry.label != label);
        self.claims.retain(|(claimed, _)| *claimed != label);
        self.lingering.retain(|dispatch| self.windows.contains_key(dispatch));
    }
}
