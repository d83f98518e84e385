use std::sync::Arc;

use flowledger_ledger::{
    error::{Damage, StoreError},
    ids::{Seq, SessionId, WorkflowId},
    journal::Reach,
    pipeline::read_flow_file,
    read_model::{Dispatch, Filter, ROWS_MAX, ReadModel, SessionInfo},
    storage::{Place, Storage},
    store::{Loaded, Origin, Projection, Store, check_snapshot_seq, unless_damaged},
};
use foldhash::HashSet;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::value::RawValue;

use super::{Home, Subtree, Tree, check_without_stored_tail, discover, merge_dispatches};
use crate::{
    Committed, Error, Flow, Subscription,
    engine::{Located, Routes, SESSIONS_DIR, Scope},
    prices::fill_costs,
    selection::Active,
};

/// A query on more sessions or dispatches than this runs on a blocking thread.
const INLINE_ITEMS_MAX: usize = 1000;

/// Answers queries on a ledger. Lists are oldest first, and cover delisted workflows too.
#[derive(Debug, Clone)]
pub struct Reader {
    pub(crate) storage: Storage,
    /// Without it, each query reads the files as they are then.
    flow: Option<Flow>,
    warnings: Arc<Mutex<Vec<Damage>>>,
}

/// A journal's record as it is stored, with any kinds and fields that this release does not know.
#[derive(Debug, Clone, Serialize)]
pub struct RawCommit {
    /// Its place in the journal.
    pub seq: Seq,
    /// `{at, events, source?}`.
    pub commit: Box<RawValue>,
}

/// Whether a query may be run in the pipeline, which it holds up.
#[derive(Clone, Copy, PartialEq)]
enum Cost {
    Small,
    WholeHistory,
}

impl Reader {
    /// Reads a ledger's files. It takes no lock and creates nothing, so it works beside a writer.
    pub fn new(storage: impl Into<Storage>) -> Self {
        Self { storage: storage.into(), flow: None, warnings: Arc::default() }
    }

    pub(crate) fn of(flow: Flow) -> Self {
        Self { storage: flow.storage().clone(), flow: Some(flow), warnings: Arc::default() }
    }

    /// Takes what the queries so far have passed over without changing an answer: torn tails, and
    /// damaged files that derive from the journal.
    pub fn take_warnings(&self) -> Vec<Damage> {
        std::mem::take(&mut self.warnings.lock())
    }

    /// Every workflow that has been written to.
    pub async fn workflows(&self) -> Result<Vec<Active>, Error> {
        self.workflows_in(&Scope::All).await
    }

    /// The dispatches that `filter` admits.
    pub async fn dispatches(&self, filter: Filter) -> Result<Vec<Dispatch>, Error> {
        self.add_costs(self.read_unpriced(filter).await?).await
    }

    /// As [`Self::dispatches`] with only the hosts' own costs, so it never loads the price list.
    pub(crate) async fn read_unpriced(&self, filter: Filter) -> Result<Vec<Dispatch>, Error> {
        let cost = if filter.may_scan_history() { Cost::WholeHistory } else { Cost::Small };
        let asked = filter.clone();
        let found = self.ask(scope(&filter), cost, move |store| store.entries(&asked)).await?;
        Ok(merge_dispatches(
            found.into_iter().map(|(home, entries)| (home.active.id, entries)),
            &filter,
        ))
    }

    async fn add_costs(&self, mut dispatches: Vec<Dispatch>) -> Result<Vec<Dispatch>, Error> {
        if dispatches.len() <= INLINE_ITEMS_MAX {
            fill_costs(&mut dispatches);
            return Ok(dispatches);
        }
        let priced = self.storage.root().offload(move |_| {
            fill_costs(&mut dispatches);
            Ok(dispatches)
        });
        Ok(priced.await?)
    }

    /// The project and title of each of `sessions`, in their order.
    pub async fn session_info(&self, sessions: Vec<SessionId>) -> Result<Vec<SessionInfo>, Error> {
        let (scope, cost) = match sessions.len() {
            0 => return Ok(Vec::new()),
            1..=INLINE_ITEMS_MAX => (Scope::Sessions(sessions.clone()), Cost::Small),
            _ => (Scope::All, Cost::WholeHistory),
        };
        let mut merged = vec![SessionInfo::default(); sessions.len()];
        let query = move |store: &Store<ReadModel>| -> Result<Vec<_>, _> {
            sessions.iter().map(|session| store.session_info(session)).collect()
        };
        for (_, found) in self.ask(scope, cost, query).await? {
            for (info, found) in merged.iter_mut().zip(found) {
                info.project = info.project.take().or(found.project);
                info.title = found.title.or(info.title.take());
            }
        }
        Ok(merged)
    }

    /// The dispatches that `filter` admits, each under the one that started its caller.
    /// With a session in the filter, that session and all its descendants, whatever else it says.
    pub async fn tree(&self, filter: Filter) -> Result<Tree, Error> {
        let mut tree = self.build_tree(filter).await?;
        let roots = tree.roots_mut().map(|(session, _)| session.clone()).collect();
        let found = self.session_info(roots).await?;
        for ((_, info), found) in tree.roots_mut().zip(found) {
            *info = found;
        }
        Ok(tree)
    }

    async fn build_tree(&self, filter: Filter) -> Result<Tree, Error> {
        if let Some(session) = &filter.session {
            let Subtree { dispatches, children, .. } = self.subtree(session).await?;
            return Ok(Tree::new(self.add_costs(dispatches).await?, children));
        }
        let mut children = Vec::new();
        if filter == Filter::all()
            || filter.workflow.clone().is_some_and(|id| filter == Filter::all().workflow(id))
        {
            let found =
                self.ask(scope(&filter), Cost::WholeHistory, |store| store.children(None)).await?;
            children.extend(found.into_iter().flat_map(|(_, children)| children));
        }
        Ok(Tree::new(self.dispatches(filter).await?, children))
    }

    /// The commits that made a dispatch what it is.
    pub async fn evidence(&self, dispatch: &Dispatch) -> Result<Vec<Committed>, Error> {
        let id = dispatch.id;
        let mut commits = Vec::new();
        for (home, entry) in self
            .ask(Scope::session(&dispatch.session), Cost::Small, move |store| store.entry(id))
            .await?
        {
            for seq in entry.into_iter().flat_map(|entry| entry.evidence) {
                let page = home.place.journal.read(Seq(seq.0 - 1), Reach::Written).await?;
                let first = page.records.iter().next();
                commits.extend(
                    first.map(|json| Committed::decode(&home.place, seq, json)).transpose()?,
                );
            }
        }
        Ok(commits)
    }

    /// The last commit of a workflow.
    pub async fn tail(&self, workflow: &Active) -> Result<Seq, Error> {
        Ok(self.load_workflow(&Home::new(&self.storage, workflow.clone())).await?.seq())
    }

    /// Some of a workflow's commits that follow `after`; none only at the end. To follow a writer in
    /// another process, poll with [`Reach::Synced`].
    pub async fn commits(
        &self,
        workflow: &Active,
        after: Seq,
        reach: Reach,
    ) -> Result<Vec<RawCommit>, Error> {
        let place = self.storage.place(&workflow.dir);
        let page = place.journal.read(after, reach).await?;
        // A follower polls the end, which these checks would make costly.
        if page.records.is_empty() && reach != Reach::Synced && self.storage.has_file_journals() {
            check_snapshot_seq(&place).await?;
            check_without_stored_tail(&self.storage, &workflow.dir).await?;
        }
        let raw = |(count, json)| {
            let seq = after.plus(count).next();
            let unreadable = |error| {
                StoreError::Damaged(Damage::new(
                    place.folder.path(),
                    0,
                    format!("record {seq}: {error}"),
                ))
            };
            Ok(RawCommit { seq, commit: serde_json::from_slice(json).map_err(unreadable)? })
        };
        page.records.iter().enumerate().map(raw).collect()
    }

    /// Completes when a workflow may have commits after `after`: on a database's notification, and
    /// otherwise after a short pause.
    pub async fn wait_for_more(&self, workflow: &Active, after: Seq) -> Result<(), Error> {
        Ok(self.storage.place(&workflow.dir).journal.wait_for_more(after).await?)
    }

    /// Follows a workflow's commits that come after `after`, whichever process or machine writes them.
    pub fn subscribe(&self, workflow: &Active, after: Seq) -> Subscription {
        let stopped = self.flow.as_ref().map(|flow| flow.engine().stopped.subscribe());
        Subscription::of_journal(self.storage.place(&workflow.dir), after, stopped)
    }

    /// The newest rows of a workflow's `agent-flow.jsonl`, oldest first, as the journal has them.
    pub async fn flow_rows(&self, workflow: &Active) -> Result<Vec<String>, Error> {
        if let Some(flow) = &self.flow {
            flow.flush().await?;
        }
        let home = Home::new(&self.storage, workflow.clone());
        let store = self.load_workflow(&home).await?;
        if store.seq() == Seq::ZERO {
            return Ok(home.place.folder.offload(read_flow_file).await?);
        }
        Ok(store.rows().lines(ROWS_MAX))
    }

    /// Every dispatch of `callers`, oldest first.
    #[cfg(feature = "import")]
    pub(crate) async fn list_entries(
        &self,
        callers: Vec<SessionId>,
    ) -> Result<Vec<flowledger_ledger::read_model::Entry>, Error> {
        let scope = Scope::Sessions(callers.clone());
        let query = move |store: &Store<ReadModel>| {
            callers.iter().map(|caller| store.entries_of(caller)).collect::<Result<Vec<_>, _>>()
        };
        let found = self.ask(scope, Cost::Small, query).await?;
        let mut entries = Vec::from_iter(found.into_iter().flat_map(|(_, lists)| lists).flatten());
        entries.sort_by_key(|entry| entry.age);
        Ok(entries)
    }

    pub(crate) async fn subtree(&self, root: &SessionId) -> Result<Subtree, Error> {
        let (mut subtree, mut seen) = (Subtree::default(), HashSet::from_iter([root.clone()]));
        let (mut level, mut entries) = (vec![root.clone()], Vec::new());
        while !level.is_empty() {
            let sessions = level.clone();
            let query = move |store: &Store<ReadModel>| {
                let (mut entries, mut children) = (Vec::new(), Vec::new());
                for session in &sessions {
                    entries.extend(store.entries_of(session)?);
                    children.extend(store.children(Some(session))?);
                }
                Ok((entries, children))
            };
            let cost =
                if level.len() > INLINE_ITEMS_MAX { Cost::WholeHistory } else { Cost::Small };
            let found = self.ask(Scope::Sessions(level.clone()), cost, query).await?;
            subtree.sessions.append(&mut level);
            for (home, (found, children)) in found {
                let linked = found.iter().filter_map(|entry| entry.dispatch.child_id.as_ref());
                let below = linked.chain(children.iter().map(|child| &child.id));
                level.extend(below.filter(|session| seen.insert((*session).clone())).cloned());
                entries.push((home.active.id, found));
                subtree.children.extend(children);
            }
        }
        subtree.dispatches = merge_dispatches(entries, &Filter::all());
        Ok(subtree)
    }

    async fn ask<T: Send + 'static>(
        &self,
        scope: Scope,
        cost: Cost,
        query: impl Fn(&Store<ReadModel>) -> Result<T, StoreError> + Send + Sync + 'static,
    ) -> Result<Vec<(Home, T)>, Error> {
        let (query, mut answers) = (Arc::new(query), Vec::new());
        let (stored, scope) = match &self.flow {
            None => (self.workflows_in(&scope).await?, scope),
            Some(flow) if self.storage.fleet().is_some() => {
                let Located { ours, theirs } = flow.engine().locate(scope).await?;
                (theirs, Scope::These(ours))
            }
            Some(_) => (Vec::new(), scope),
        };
        for active in stored {
            let home = Home::new(&self.storage, active);
            let store = self.load_workflow(&home).await?;
            answers.push((home.clone(), self.ask_store(&home.place, store, query.clone()).await?));
        }
        let Some(flow) = &self.flow else { return Ok(answers) };
        if cost == Cost::Small {
            let found = flow.engine().read(scope, move |store| query(store)).await?;
            answers.extend(found.into_iter().map(|(it, answer)| (it.home.clone(), answer)));
            return Ok(answers);
        }
        for (workflow, copy) in flow.engine().read(scope, |store| Ok(store.clone())).await? {
            answers.push((
                workflow.home.clone(),
                self.ask_store(&workflow.home.place, copy, query.clone()).await?,
            ));
        }
        Ok(answers)
    }

    /// If the index proves damaged, asks the journal instead.
    async fn ask_store<T: Send + 'static>(
        &self,
        place: &Place,
        store: Store<ReadModel>,
        query: Arc<impl Fn(&Store<ReadModel>) -> Result<T, StoreError> + Send + Sync + 'static>,
    ) -> Result<T, StoreError> {
        let ask = &|store| {
            let query = query.clone();
            place.folder.offload(move |_| query(&store))
        };
        let ask_journal = |damage| async move {
            self.warn([damage]);
            ask(Loaded::read_only(place, Origin::Journal).await?.store).await
        };
        unless_damaged(ask(store).await, ask_journal).await
    }

    /// The stored workflows that a query on `scope` has to read.
    async fn workflows_in(&self, scope: &Scope) -> Result<Vec<Active>, Error> {
        let place = self.storage.place(SESSIONS_DIR);
        let mut routes = self.load::<Routes>(&place).await?;
        let mut workflows = discover(&self.storage, Some(&routes.store.state)).await?;
        match scope {
            Scope::Named(id) => {
                workflows.retain(|active| active.id == *id);
                if workflows.is_empty() && *id != WorkflowId::default() {
                    return Err(Error::no_such_workflow(id));
                }
            }
            Scope::Sessions(sessions) => {
                let unvisited = |it: &Store<Routes>| it.state.unvisited_by(&it.history, sessions);
                let unvisited = routes.query(&place, unvisited).await?;
                self.warn(routes.warnings);
                workflows.retain(|active| !unvisited.contains(&active.dir));
            }
            _ => {}
        }
        Ok(workflows)
    }

    async fn load_workflow(&self, home: &Home) -> Result<Store<ReadModel>, StoreError> {
        check_without_stored_tail(&self.storage, &home.active.dir).await?;
        Ok(self.load(&home.place).await?.store)
    }

    async fn load<P: Projection>(&self, place: &Place) -> Result<Loaded<P>, StoreError> {
        let mut loaded = Loaded::read_only(place, Origin::Snapshot).await?;
        self.warn(loaded.warnings.drain(..));
        Ok(loaded)
    }

    fn warn(&self, found: impl IntoIterator<Item = Damage>) {
        let mut warnings = self.warnings.lock();
        for damage in found {
            if !warnings.contains(&damage) {
                warnings.push(damage);
            }
        }
    }
}

fn scope(filter: &Filter) -> Scope {
    match (&filter.workflow, &filter.session) {
        (Some(workflow), _) => Scope::Named(workflow.clone()),
        (None, Some(session)) => Scope::session(session),
        (None, None) => Scope::All,
    }
}
