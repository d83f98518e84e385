//! Finding workflows, and bringing each up to date before its first use.

use std::sync::Arc;

use flowledger_ledger::{
    actor::Supervisor,
    error::StoreError,
    pipeline::Command,
    read_model::ReadModel,
    store::{Aggregate, Store},
};
use futures_util::future::join_all;

use super::{Router, SESSIONS_DIR, routes::RouteEvent};
use crate::{
    Error,
    engine::{Engine, Question, Scope, Workflow},
    extension::Extensions,
    read::{Home, discover, store_missing_board_tail},
    selection::Active,
};

impl Router {
    pub(super) async fn open(&mut self, myself: &Supervisor) -> Result<(), Error> {
        let storage = self.engine.settings.storage.clone();
        let is_plain = matches!(self.registry.listing(), Ok(None));
        if !is_plain || storage.place(SESSIONS_DIR).has_records().await? {
            self.open_routes().await?;
        }
        self.known.learn_of(discover(&storage, self.routes.as_ref().map(Aggregate::state)).await?);
        // A failure is reported when the board is used.
        store_missing_board_tail(&storage).await.ok();
        if is_plain {
            self.default = Some(self.workflow(myself, &Active::default()).await?);
        }
        if !self.engine.settings.opens_on_demand {
            self.in_scope(myself, &Scope::All).await?;
            self.take_back(myself).await?;
            self.unpark(myself, |_| true).await;
        }
        self.flush().await
    }

    pub(super) async fn open_routes(&mut self) -> Result<(), Error> {
        if self.routes.is_none() {
            let place = self.engine.settings.storage.common_place(SESSIONS_DIR);
            self.routes = Some(Aggregate::open(place).await?);
        }
        Ok(())
    }

    pub(super) async fn in_scope(
        &mut self,
        myself: &Supervisor,
        scope: &Scope,
    ) -> Result<Vec<Arc<Workflow>>, Error> {
        if let (Scope::Sessions(_) | Scope::SelectedBy(_) | Scope::Hinted(..), Some(sole)) =
            (scope, self.sole_workflow())
        {
            return Ok(vec![sole.clone()]);
        }
        let wanted = self.wanted(myself, scope).await?;
        self.workflows(myself, &wanted).await
    }

    pub(super) async fn wanted(
        &mut self,
        myself: &Supervisor,
        scope: &Scope,
    ) -> Result<Vec<Active>, Error> {
        Ok(match (scope, self.sole_workflow()) {
            (Scope::Sessions(_) | Scope::SelectedBy(_) | Scope::Hinted(..), Some(sole)) => {
                vec![sole.home.active.clone()]
            }
            (Scope::These(workflows), _) => workflows.clone(),
            (Scope::All | Scope::Used, _) if self.is_fleet() => self
                .known
                .all()
                .iter()
                .filter(|active| self.taken(active).is_some())
                .cloned()
                .collect(),
            (Scope::All, _) => self.known.all().to_vec(),
            (Scope::Used, _) => self
                .known
                .all()
                .iter()
                .filter(|active| self.engine.workflows.contains_key(&active.dir))
                .cloned()
                .collect(),
            (Scope::Named(id), _) => {
                let listed = self.registry.listing().ok().flatten().unwrap_or_default();
                let found = listed
                    .iter()
                    .chain(self.known.all().iter().rev())
                    .find(|active| active.id == *id);
                vec![found.cloned().ok_or_else(|| Error::no_such_workflow(id))?]
            }
            (Scope::SelectedBy(session), None) => {
                self.load_binding(myself, session).await?;
                vec![self.select(session, None).await?]
            }
            (Scope::Hinted(session, hint), None) => {
                self.load_binding(myself, session).await?;
                vec![self.select(session, Some(hint)).await?]
            }
            (Scope::Sessions(sessions), None) => {
                let mut dirs = Vec::new();
                for session in sessions {
                    dirs.extend(self.load_binding(myself, session).await?.homes);
                }
                self.known.among(&dirs)
            }
        })
    }

    pub(super) async fn workflow(
        &mut self,
        myself: &Supervisor,
        active: &Active,
    ) -> Result<Arc<Workflow>, Error> {
        Ok(self.workflows(myself, std::slice::from_ref(active)).await?.remove(0))
    }

    async fn workflows(
        &mut self,
        myself: &Supervisor,
        wanted: &[Active],
    ) -> Result<Vec<Arc<Workflow>>, Error> {
        let workflows = wanted
            .iter()
            .map(|active| self.spawned(myself, active))
            .collect::<Result<Vec<_>, _>>()?;
        let fresh: Vec<_> =
            workflows.iter().filter(|workflow| !self.primed.contains(&workflow.number)).collect();
        if !fresh.is_empty() {
            if let Some(error) = fresh.iter().find_map(|it| self.refused.get(&it.number)) {
                return Err(error.clone());
            }
            let primed = join_all(fresh.iter().map(|workflow| prime(&self.engine, workflow))).await;
            for (workflow, primed) in fresh.iter().zip(&primed) {
                match primed {
                    Ok(ordinal) => {
                        self.ordinal = self.ordinal.max(*ordinal);
                        if self.primed.insert(workflow.number) {
                            Extensions::start(&self.engine, workflow, myself);
                        }
                    }
                    Err(error @ Error::NotOwner(_)) => {
                        _ = self.refused.insert(workflow.number, error.clone())
                    }
                    Err(_) => {}
                }
            }
            primed.into_iter().try_for_each(|primed| primed.map(drop))?;
        }
        Ok(workflows)
    }

    fn spawned(&mut self, myself: &Supervisor, active: &Active) -> Result<Arc<Workflow>, Error> {
        match self.known.at(&active.dir) {
            Some(owner) if owner.id != active.id => {
                let problem = format!(
                    "has the dir {:?}, which holds the journal of {:?}",
                    active.dir,
                    owner.id.as_str()
                );
                return Err(Error::BadWorkflow { id: active.id.clone(), problem });
            }
            Some(_) => {}
            None => {
                self.known.learn_of([active.clone()]);
                if self.routes.is_some() {
                    self.changes.push(RouteEvent::WorkflowOpened {
                        id: active.id.clone(),
                        dir: active.dir.clone(),
                    });
                }
            }
        }
        if let Some(workflow) = self.engine.workflows.get(&active.dir) {
            return Ok(workflow.clone());
        }
        let home = Home::new(&self.engine.settings.storage, active.clone());
        let workflow =
            Arc::new(Workflow::spawn(&self.engine, self.engine.workflows.len(), home, myself));
        self.engine.workflows.insert(active.dir.clone(), workflow.clone());
        Ok(workflow)
    }

    /// Runs `query` on a workflow, behind all that has been routed to it.
    pub(super) async fn ask<T: Send + 'static>(
        &mut self,
        workflow: &Workflow,
        query: impl Fn(&Store<ReadModel>) -> Result<T, StoreError> + Send + Sync + 'static,
    ) -> Result<T, Error> {
        if self.outgoing.contains_key(&workflow.number) {
            self.flush().await?;
        }
        ask(&self.engine, workflow, query).await
    }
}

/// Loses what the restart lost and does what fell due meanwhile. Returns the last ordinal.
async fn prime(engine: &Engine, workflow: &Workflow) -> Result<u64, Error> {
    let host = engine.settings.host.clone();
    // This goes first, since a slot that the restart frees must not go to a call that nobody awaits.
    let detached = workflow.send(engine, Command::DetachQueue);
    let restarted = engine
        .settings
        .loses_running_dispatches()
        .then(|| workflow.send(engine, Command::HostRestarted { host }));
    let (ticked, ordinal) =
        tokio::join!(workflow.tick(engine), ask(engine, workflow, |store| Ok(store.ordinal())));
    if let Some(restarted) = restarted {
        restarted.await?;
    }
    detached.await.and(ticked).and(ordinal)
}

async fn ask<T: Send + 'static>(
    engine: &Engine,
    workflow: &Workflow,
    query: impl Fn(&Store<ReadModel>) -> Result<T, StoreError> + Send + Sync + 'static,
) -> Result<T, Error> {
    let question = Question::new(query);
    workflow.send(engine, question.command_for(workflow)).await?;
    question.answer_of(workflow).ok_or(Error::Closed)
}
