//! Waiting for a caller's children.

use std::{collections::BTreeSet, ops::Deref, sync::Arc, time::Duration};

use flowledger_ledger::{
    error::StoreError,
    ids::{CallId, SessionId},
    pipeline::Command,
    read_model::{Entry, Excerpt, Filter, ReadModel, Status},
    store::Store,
};
use flowledger_pairing::{Awaited, JOIN_PAGE_MAX, JoinReport};
use futures_util::future::BoxFuture;

use crate::{Error, Session, prices::fill_costs, read::merge_dispatches};

/// How long a join waits unless it is told otherwise.
const DEFAULT_WAIT: Duration = Duration::from_secs(600);

/// A wait for a session's children. Await it.
///
/// It always returns: at its deadline, with what there is. It changes nothing, so it is safe to
/// drop and to repeat, after a restart too.
#[derive(Debug)]
#[must_use = "nothing is waited for until this is awaited"]
pub struct Join<'a> {
    session: &'a Session,
    calls: Arc<[CallId]>,
    awaited: Awaited,
    wait: Duration,
    collected_max: usize,
}

impl Session {
    /// Waits for its children: by default for all of them, for up to ten minutes.
    pub fn join(&self) -> Join<'_> {
        Join {
            session: self,
            calls: Arc::default(),
            awaited: Awaited::All,
            wait: DEFAULT_WAIT,
            collected_max: JOIN_PAGE_MAX,
        }
    }
}

impl Join<'_> {
    /// Returns when none is running or queued.
    pub fn all(self) -> Self {
        Self { awaited: Awaited::All, ..self }
    }

    /// Returns when one has an ending that is not collected yet.
    pub fn any(self) -> Self {
        self.at_least(1)
    }

    /// Returns when `count` have endings that are not collected yet.
    pub fn at_least(self, count: usize) -> Self {
        Self { awaited: Awaited::AtLeast(count), ..self }
    }

    /// Looks only at these calls. If one of them is unknown, the join returns at once and names it.
    pub fn calls(self, calls: impl IntoIterator<Item = CallId>) -> Self {
        Self { calls: calls.into_iter().collect(), ..self }
    }

    /// Returns after `wait` at the latest. With zero, it only looks.
    pub fn within(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// Lets the report leave out all but the newest `count` of the collected dispatches.
    #[cfg(feature = "board")]
    pub(crate) fn needing_collected(self, count: usize) -> Self {
        Self { collected_max: count, ..self }
    }

    async fn wait(self) -> Result<Report, Error> {
        let engine = self.session.engine();
        let clock = &engine.settings.clock;
        let mut deadline = std::pin::pin!(clock.sleep_until(clock.now() + self.wait));
        let mut news = engine.sessions.listen(self.session.id().clone());
        let mut is_late = self.wait.is_zero();
        loop {
            if let Some(mut report) = self.look(!is_late).await?
                && (is_late || report.satisfies(self.awaited))
            {
                fill_costs(&mut report.dispatches);
                return Ok(Report { session: self.session.clone(), report });
            }
            tokio::select! {
                biased;
                () = &mut deadline => is_late = true,
                () = news.next() => {}
                () = engine.closing() => return Err(Error::Closed),
                error = engine.deposed_in(|| self.session.scope()) => return Err(error),
            }
        }
    }

    /// With `may_go_on`, a join for all is spared the cost of a report while any dispatch runs.
    async fn look(&self, may_go_on: bool) -> Result<Option<JoinReport>, Error> {
        let (id, calls) = (self.session.id().clone(), self.calls.clone());
        let waits_for_running = may_go_on && self.awaited == Awaited::All && calls.is_empty();
        let collected_max = self.collected_max;
        let query = move |store: &Store<ReadModel>| {
            if waits_for_running && store.has_running(&id) {
                return Ok(None);
            }
            let excerpt = if calls.is_empty() {
                store.most_urgent(&id, JOIN_PAGE_MAX, collected_max)?
            } else {
                Excerpt { entries: entries_of_calls(store, &id, &calls)?, ..Excerpt::default() }
            };
            Ok(Some((excerpt, store.queued(&id))))
        };
        let (mut entries, mut queued, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
        for (workflow, found) in self.session.engine().read(self.session.scope(), query).await? {
            let Some((excerpt, mut waiting)) = found else { return Ok(None) };
            entries.push((workflow.home.active.id.clone(), excerpt.entries));
            left_out.push(excerpt.left_out);
            queued.append(&mut waiting);
        }
        let dispatches = merge_dispatches(entries, &Filter::all());
        let mut report = JoinReport::new(dispatches, queued, &self.calls);
        left_out.into_iter().for_each(|tally| report.omit(tally));
        Ok(Some(report))
    }
}

fn entries_of_calls(
    store: &Store<ReadModel>,
    session: &SessionId,
    calls: &[CallId],
) -> Result<Vec<Entry>, StoreError> {
    let mut entries = Vec::new();
    for call in calls.iter().collect::<BTreeSet<_>>() {
        entries.extend(store.entries(&Filter::all().session(session.clone()).call(call.clone()))?);
    }
    Ok(entries)
}

impl<'a> IntoFuture for Join<'a> {
    type Output = Result<Report, Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.wait())
    }
}

/// What a join found. Its endings are reported again until it is acknowledged.
#[derive(Debug, Clone)]
pub struct Report {
    session: Session,
    report: JoinReport,
}

impl Report {
    /// Marks the endings that it lists as collected, and returns it. Do this once the caller has them.
    pub async fn ack(self) -> Result<JoinReport, Error> {
        let fresh = self
            .dispatches
            .iter()
            .filter(|dispatch| dispatch.status != Status::Running && !dispatch.collected);
        let reported: Vec<_> = fresh.map(|dispatch| (dispatch.id, dispatch.status)).collect();
        if !reported.is_empty() {
            let session = self.session.id().clone();
            let collect =
                move || Command::Collect { session: session.clone(), reported: reported.clone() };
            self.session.engine().command(self.session.scope(), collect).await?;
        }
        Ok(self.report)
    }
}

impl Deref for Report {
    type Target = JoinReport;

    fn deref(&self) -> &JoinReport {
        &self.report
    }
}
