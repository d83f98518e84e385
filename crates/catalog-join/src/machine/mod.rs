//! The pure part of the catalog join.

pub(crate) mod namesakes;
pub(crate) mod session;

use std::collections::hash_map::Entry;

use flowledger_ledger::{event::Event, ids::SessionId, spares::Spares, time::Timestamp};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use self::session::SessionJoin;

/// The joins of the sessions that have open windows and, just now, no actor.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Joins {
    pub(crate) parked: HashMap<SessionId, Box<SessionJoin>>,
    /// Until these are set, there is nothing of the kind to look up in the history.
    pub(crate) any_log: bool,
    pub(crate) any_self_described: bool,
    pub(crate) any_contested: bool,
    #[serde(skip)]
    spares: Spares<Box<SessionJoin>>,
}

impl Joins {
    /// Applies one commit.
    pub fn evolve(&mut self, at: Timestamp, events: &[Event]) {
        self.note_kinds(events);
        for (position, event) in events.iter().enumerate() {
            let Some(session) = session_of(event) else { continue };
            let opens = matches!(event, Event::Started(started) if started.description.label.is_some())
                || matches!(event, Event::LogAdvanced { .. });
            let mut parked = match self.parked.entry(session.clone()) {
                Entry::Occupied(parked) => parked,
                Entry::Vacant(place) if opens => {
                    place.insert_entry(self.spares.take().unwrap_or_default())
                }
                Entry::Vacant(_) => continue,
            };
            parked.get_mut().evolve(at, event);
            let ends_its_part = events[position + 1..].iter().find_map(session_of) != Some(session);
            if ends_its_part && !parked.get_mut().tidy() {
                let mut spent = parked.remove();
                spent.clear();
                self.spares.give(spent);
            }
        }
    }

    pub(crate) fn note_kinds(&mut self, events: &[Event]) {
        for event in events {
            self.any_log |= matches!(event, Event::LogAdvanced { .. });
            self.any_contested |= matches!(event, Event::LabelContested { .. });
            self.any_self_described |= event.is_self_description();
        }
    }
}

/// The session whose join `event` can change.
pub(crate) fn session_of(event: &Event) -> Option<&SessionId> {
    match event {
        Event::Started(started) => Some(&started.session),
        Event::Acked { session, .. }
        | Event::Settled { session, .. }
        | Event::Lost { session, .. }
        | Event::Linked { session, .. }
        | Event::LogAdvanced { session, .. }
        | Event::CatalogSeen { session, .. }
        | Event::LabelContested { session, .. }
        | Event::WindowsExpired { session } => Some(session),
        _ => None,
    }
}
