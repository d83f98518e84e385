//! What is known of sessions apart from their dispatches: their children, parents and logs.

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{CHILDREN, LOGS, PARENTS, SEEN, SESSION_INFO, keys, roll::Rolls};
use crate::{
    error::StoreError,
    event::{Event, LogPosition, Name},
    history::History,
    ids::{JobId, SessionId},
    signal::RunEvent,
    text::{Label, LabelKey},
};

/// A child that the host named, whether or not a call is known to have started it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Child {
    /// Its parent.
    pub session: SessionId,
    /// Its own session.
    pub id: SessionId,
    /// Its label.
    pub label: Option<SmolStr>,
    /// What the catalog join compares.
    pub label_key: Option<LabelKey>,
    /// Its alias.
    pub alias: Option<JobId>,
    /// Whether its parent's catalog lists it.
    pub catalogued: bool,
    /// How long it has run, by its own log.
    pub duration_ms: Option<u64>,
    /// Its own tokens, by its own log.
    pub tokens: Option<u64>,
}

impl Child {
    /// What `event` says of a child, if it names one apart from any dispatch.
    pub fn seen_in(event: &Event) -> Option<Self> {
        let child = |session: &SessionId, id: &SessionId, label: Option<&Label>, catalogued| Self {
            session: session.clone(),
            id: id.clone(),
            label: label.map(|label| label.text().clone()),
            label_key: label.and_then(Label::key),
            alias: None,
            catalogued,
            duration_ms: None,
            tokens: None,
        };
        match event {
            Event::ChildSeen { session, child: id, label, alias, catalogued, usage } => {
                Some(Self {
                    duration_ms: usage.duration_ms,
                    tokens: usage.tokens,
                    alias: alias.clone(),
                    ..child(session, id, label.as_ref(), *catalogued)
                })
            }
            Event::CatalogSeen { session, entry, .. } => {
                Some(child(session, &entry.child_id, entry.label.as_ref(), true))
            }
            Event::Run { session, step, .. } => match &**step {
                RunEvent::MemberStarted { label, child: id, .. } => {
                    Some(Self { label: Some(label.clone()), ..child(session, id, None, false) })
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// What it can have in common with a call.
    pub fn names(&self) -> impl Iterator<Item = Name> + use<> {
        Name::all_of(self.label_key, self.alias.as_ref(), Some(&self.id))
    }

    /// What was `known`, with its blanks filled from this.
    #[must_use]
    pub fn after(self, known: Option<Self>) -> Self {
        let Some(known) = known else { return self };
        Self {
            label: known.label.or(self.label),
            label_key: known.label_key.or(self.label_key),
            alias: known.alias.or(self.alias),
            catalogued: known.catalogued || self.catalogued,
            duration_ms: known.duration_ms.max(self.duration_ms),
            tokens: known.tokens.max(self.tokens),
            ..self
        }
    }
}

/// What its host has said of a session.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SessionInfo {
    /// The working directory of its first call.
    pub project: Option<SmolStr>,
    /// Its latest title, redacted.
    pub title: Option<SmolStr>,
}

/// What has been read of a session's log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionLog {
    /// How far it had got.
    pub position: LogPosition,
    /// A scan for `workflow` runs has covered everything before this seq.
    pub scanned_to: u64,
}

pub(super) fn apply(
    event: &Event,
    history: &mut History,
    rolls: &mut Rolls,
) -> Result<(), StoreError> {
    if let Some(news) = Child::seen_in(event) {
        adopt(history, &news.session, &news.id)?;
        let key = keys::child(&news.session, &news.id);
        let child = news.after(history.get(&CHILDREN, key)?);
        history.put(&CHILDREN, key, &child)?;
        if let Some(roll) = rolls.for_change(&child.session) {
            roll.add_child(&child);
        }
    }
    match event {
        Event::NoticeSeen { session, notice } => {
            history.put(&SEEN, keys::notice(session, notice), &())
        }
        Event::ChildSeen { session, .. } if event.is_self_description() => {
            history.put(&SEEN, keys::self_described(session), &())
        }
        Event::SessionDescribed { session, project, title } => {
            let known =
                history.get(&SESSION_INFO, keys::session_info(session))?.unwrap_or_default();
            let info = SessionInfo {
                project: project.clone().or(known.project),
                title: title.as_ref().map(|title| title.text().clone()).or(known.title),
            };
            history.put(&SESSION_INFO, keys::session_info(session), &info)
        }
        Event::LabelContested { session, label } => {
            history.put(&SEEN, keys::contested(session, *label), &())
        }
        Event::NameShared { session, name } => {
            history.put(&SEEN, keys::shared(session, *name), &())
        }
        Event::LogAdvanced { session, position } => update_log(history, session, |log| {
            if log.position.incarnation != position.incarnation {
                log.scanned_to = 0;
            }
            log.position = *position;
        }),
        Event::LogScanned { session, to } => {
            update_log(history, session, |log| log.scanned_to = *to)
        }
        Event::Run { session, run, incarnation, seq, .. } => {
            history.put(&SEEN, keys::run(session, run), &())?;
            history.put(&SEEN, keys::run_step(session, *incarnation, *seq), &())
        }
        _ => Ok(()),
    }
}

/// A child's parent is whoever started it, not whoever resumes it.
pub(super) fn adopt(
    history: &mut History,
    session: &SessionId,
    child: &SessionId,
) -> Result<(), StoreError> {
    match history.get(&PARENTS, keys::session(child))? {
        Some(_) => Ok(()),
        None => history.put(&PARENTS, keys::session(child), session),
    }
}

fn update_log(
    history: &mut History,
    session: &SessionId,
    change: impl FnOnce(&mut SessionLog),
) -> Result<(), StoreError> {
    let mut log = history.get(&LOGS, keys::session(session))?.unwrap_or_default();
    change(&mut log);
    history.put(&LOGS, keys::session(session), &log)
}
