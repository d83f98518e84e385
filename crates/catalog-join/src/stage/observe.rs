//! What a signal says of its session's log, runs and children, before any window is looked at.

use flowledger_ledger::{
    event::{Event, Handle, LogPosition, Proof},
    ids::SessionId,
    pipeline::{Counter, Interrupt, Observed, Past},
    read_model::{Child, keys},
    signal::{
        CatalogEntry, CatalogMode, LogBody, LogEvent, PATH_BYTES_MAX, RunEvent, Signal, Usage,
    },
    text::{Label, LabelKey, clean_text},
};

use crate::machine::{
    Joins,
    namesakes::{Family, names_in},
    session::Resolution,
    session_of,
};

/// It is gathered apart from the step, which must stay as it is if a look-up is interrupted.
#[derive(Default)]
pub(super) struct Reading {
    /// To be recorded ahead of the earlier stages' events.
    pub(super) advanced_to: Option<LogPosition>,
    pub(super) after: Vec<Event>,
    pub(super) counts: Vec<(Counter, u64)>,
    /// A catalog entry that the signal delivers, with its seq.
    pub(super) entry: Option<(u64, CatalogEntry)>,
    /// Where the log stands now, if the session has one and the signal bears on it.
    pub(super) position: Option<LogPosition>,
}

pub(super) fn read(
    observed: &Observed,
    earlier: &[Event],
    known_position: impl FnOnce() -> Result<LogPosition, Interrupt>,
    joins: &Joins,
    past: &Past<'_>,
) -> Result<Reading, Interrupt> {
    let (session, mut reading) = (observed.session(), Reading::default());
    let signal = &observed.observation.signal;
    if let Signal::SessionEvent { event } = signal {
        reading.log_event(observed, event, known_position()?, past)?;
    } else if observed.view.is_some() || earlier.iter().any(|event| session_of(event).is_some()) {
        let known = known_position()?;
        let position = observed.position.unwrap_or(known);
        // A join with no window forgets its position, so a start always states it.
        let starts = matches!(earlier.first(), Some(Event::Started(_)));
        if position != known || starts && position != LogPosition::default() {
            reading.advanced_to = Some(position);
        }
        reading.position = Some(position).filter(|position| *position != LogPosition::default());
    }

    // Said again after each start, since a join forgets a label along with its windows.
    if joins.any_contested
        && let Some(Event::Started(started)) = earlier.first()
        && let Some(label) = started.description.label.as_ref().and_then(Label::key)
        && is_contested(session, label, past)?
    {
        reading.after.push(Event::LabelContested { session: session.clone(), label });
        reading.counts.push((Counter::Ambiguous, 1));
    }

    reading.after.extend(describe_session(session, signal, past)?);
    if let Signal::ChildAnnounced(announced) = signal {
        let (child, label) = (announced.child_id.clone(), announced.label.clone());
        let (alias, usage) = (announced.alias.get().cloned(), announced.usage);
        reading.see_child(
            Event::ChildSeen {
                session: session.clone(),
                child,
                label,
                alias,
                catalogued: false,
                usage,
            },
            past,
        )?;
    }
    // An import says when it has read every twin. A live host's children are linked as they come.
    let may_link = match signal {
        Signal::LogsRead => true,
        _ if observed.is_imported() => false,
        _ => joins.any_self_described && earlier.iter().flat_map(names_in).next().is_some(),
    };
    let key = || keys::self_described(session);
    if !observed.is_imported() && reading.after.iter().any(Event::is_self_description)
        || may_link && past.of(key())?.has_seen(key())?
    {
        reading.link_namesakes(session, earlier, matches!(signal, Signal::LogsRead), past)?;
    }
    Ok(reading)
}

/// The project or title that `signal` gives, unless the session has it already.
fn describe_session(
    session: &SessionId,
    signal: &Signal,
    past: &Past<'_>,
) -> Result<Option<Event>, Interrupt> {
    let (project, title) = match signal {
        Signal::CallStarted(call)
            if let Some(cwd) = call.hint.as_ref().and_then(|it| it.cwd.as_ref()) =>
        {
            (Some(cwd), None)
        }
        Signal::SessionTitled { title } => (None, Some(title)),
        _ => return Ok(None),
    };
    let known = past.of(keys::session_info(session))?.session_info(session)?;
    let project = project.filter(|_| known.project.is_none());
    let project = project.map(|path| clean_text(&path.to_string_lossy(), PATH_BYTES_MAX).into());
    let title = title.filter(|title| known.title.as_ref() != Some(title.text())).cloned();
    let is_new = project.is_some() || title.is_some();
    Ok(is_new.then(|| Event::SessionDescribed { session: session.clone(), project, title }))
}

pub(super) fn is_contested(
    session: &SessionId,
    label: LabelKey,
    past: &Past<'_>,
) -> Result<bool, Interrupt> {
    let key = keys::contested(session, label);
    Ok(past.of(key)?.has_seen(key)?)
}

impl Reading {
    fn log_event(
        &mut self,
        observed: &Observed,
        event: &LogEvent,
        known: LogPosition,
        past: &Past<'_>,
    ) -> Result<(), Interrupt> {
        let session = observed.session();
        let incarnation =
            observed.position.map_or(known.incarnation, |position| position.incarnation);
        let next_seq = if incarnation == known.incarnation { known.next_seq } else { 0 };
        let seq = event.seq.unwrap_or(next_seq);
        let is_in_log =
            observed.view.is_none() || observed.position.is_some_and(|now| seq < now.next_seq);
        let is_malformed = event.body == LogBody::Malformed;
        self.counts.extend((is_malformed || !is_in_log).then_some((Counter::Malformed, 1)));
        if !is_in_log || is_malformed && event.seq.is_none() {
            return Ok(());
        }
        let position = LogPosition { incarnation, next_seq: next_seq.max(seq.saturating_add(1)) };
        // With a view, the position is asked for whenever it matters.
        if observed.view.is_some() && event.body == LogBody::Other {
            return Ok(());
        }
        self.advanced_to = (position != known).then_some(position);
        self.position = Some(position);

        match &event.body {
            LogBody::Catalog(entry) => {
                let (child, label) = (entry.child_id.clone(), entry.label.clone());
                self.see_child(
                    Event::ChildSeen {
                        usage: Usage::default(),
                        session: session.clone(),
                        child,
                        label,
                        alias: None,
                        catalogued: true,
                    },
                    past,
                )?;
                // A child that is listed a second time may belong to a call already.
                let is_taken = self.after.is_empty()
                    && entry.mode == CatalogMode::OneShot
                    && (past.all()?.holder(session, &Handle::Child(entry.child_id.clone()))?)
                        .is_some_and(|holder| {
                            matches!(holder.dispatch.linked_by, Some(Proof::Catalog(_)))
                        });
                self.entry = (!is_taken).then(|| (seq, entry.clone()));
            }
            LogBody::Run(run, step) => {
                let key = keys::run_step(session, incarnation, seq);
                let store = past.of(key)?;
                if store.has_seen(key)? {
                    self.counts.push((Counter::Repeats, 1));
                    return Ok(());
                }
                if matches!(step, RunEvent::MemberStarted { member: 1, .. })
                    && store.depth(session, 1)? > 0
                {
                    tracing::warn!(run = ?run.as_str(), "a workflow's members are nested two or more deep");
                }
                let (session, run, step) = (session.clone(), run.clone(), Box::new(step.clone()));
                self.after.push(Event::Run {
                    session,
                    run,
                    incarnation,
                    seq,
                    at: event.time,
                    step,
                });
            }
            LogBody::Malformed | LogBody::Other => {}
        }
        Ok(())
    }

    fn see_child(&mut self, seen: Event, past: &Past<'_>) -> Result<(), Interrupt> {
        let Some(news) = Child::seen_in(&seen).filter(|child| child.id != child.session) else {
            return Ok(());
        };
        let key = keys::child(&news.session, &news.id);
        let store = past.of(key)?;
        let known = store.child(&news.session, &news.id)?;
        if Some(news.after(known.clone())) != known && !store.is_pruned(key)? {
            self.after.push(seen);
        }
        Ok(())
    }

    fn link_namesakes(
        &mut self,
        session: &SessionId,
        earlier: &[Event],
        looks_at_all: bool,
        past: &Past<'_>,
    ) -> Result<(), Interrupt> {
        let (store, events) = (past.all()?, || earlier.iter().chain(&self.after));
        let names: Vec<_> = events().flat_map(names_in).collect();
        let (mut calls, children) = if looks_at_all {
            (store.entries_of(session)?, store.children(Some(session))?)
        } else {
            store.namesakes(session, &names)?
        };
        for dispatch in events().filter_map(Event::dispatch) {
            calls.extend(store.entry(dispatch)?);
        }
        let mut family = Family::new(calls, children);
        events().for_each(|event| family.evolve(event));
        let Resolution { links, mut ambiguous } =
            family.resolve(session, |name| looks_at_all || names.contains(name));
        for link in links {
            let mut is_shared = false;
            for name in family.names_behind(&link) {
                is_shared |= store.has_seen(keys::shared(session, name))?;
            }
            ambiguous |= is_shared;
            self.after.extend((!is_shared).then_some(link));
        }
        self.counts.extend(ambiguous.then_some((Counter::Ambiguous, 1)));
        Ok(())
    }
}
