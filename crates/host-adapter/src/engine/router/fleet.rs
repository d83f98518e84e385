//! Routing when other hosts own some of the workflows.

use std::sync::Arc;

use flowledger_ledger::{
    actor::Supervisor,
    error::StoreError,
    read_model::ReadModel,
    store::{Replica, Store},
};

use super::Router;
use crate::{
    Error,
    engine::{Located, Scope, Workflow},
    read::discover,
    selection::Active,
};

impl Router {
    pub(super) fn is_fleet(&self) -> bool {
        self.engine.settings.storage.fleet().is_some()
    }

    /// The workflow, if this ledger has taken it, even if it has since lost it.
    pub(super) fn taken(&self, active: &Active) -> Option<Arc<Workflow>> {
        let workflow = self.engine.workflows.get(&active.dir)?.clone();
        self.primed.contains(&workflow.number).then_some(workflow)
    }

    /// Whether the workflow can be used without taking it from, or being refused by, another host.
    pub(super) fn is_ours(&self, active: &Active) -> bool {
        !self.is_fleet() || self.taken(active).is_some_and(|workflow| !workflow.is_lost())
    }

    /// Takes back the workflows that this host owned last, so that their timers run and its restart
    /// is recorded.
    pub(super) async fn take_back(&mut self, myself: &Supervisor) -> Result<(), Error> {
        let settings = &self.engine.settings;
        let Some(fleet) = settings.storage.fleet().filter(|_| settings.is_named()) else {
            return Ok(());
        };
        let mut listed = fleet.list().await?;
        listed.retain(|(_, host)| host.as_ref() == Some(&settings.host));
        let ours: Vec<_> = listed.iter().filter_map(|(dir, _)| self.known.at(dir)).collect();
        self.in_scope(myself, &Scope::These(ours)).await.map(drop)
    }

    /// Reads the routes that other hosts have added.
    pub(super) async fn catch_up_on_routes(&mut self) -> Result<(), Error> {
        let is_fleet = self.is_fleet();
        let Some(routes) = self.routes.as_mut().filter(|_| is_fleet) else { return Ok(()) };
        Box::pin(routes.catch_up()).await?;
        let opened: Vec<_> = routes.state().workflows().skip(self.routed_workflows).collect();
        self.routed_workflows += opened.len();
        self.known.learn_of(opened);
        Ok(())
    }

    /// The workflows in `scope`, without taking any.
    pub(super) async fn locate(
        &mut self,
        myself: &Supervisor,
        scope: &Scope,
    ) -> Result<Located, Error> {
        if matches!(scope, Scope::All | Scope::Named(_)) {
            self.catch_up_on_routes().await?;
            let routes = self.routes.as_ref().map(|routes| routes.state());
            let found = discover(&self.engine.settings.storage, routes).await?;
            self.known.learn_of(found);
        }
        let wanted = match scope {
            Scope::All => self.known.all().to_vec(),
            scope => self.wanted(myself, scope).await?,
        };
        let (ours, theirs) = wanted.into_iter().partition(|active| self.is_ours(active));
        Ok(Located { ours, theirs })
    }

    /// Runs `query` on each of `workflows` in turn, whoever owns them.
    pub(super) async fn ask_each<T: Send + 'static>(
        &mut self,
        myself: &Supervisor,
        workflows: Vec<Active>,
        query: impl Fn(&Store<ReadModel>) -> Result<T, StoreError> + Send + Sync + 'static,
    ) -> Result<Vec<(Active, T)>, Error> {
        let (query, mut answers) = (Arc::new(query), Vec::new());
        for active in workflows {
            let query = query.clone();
            let answer = self.ask_anywhere(myself, &active, move |store| query(store)).await?;
            answers.push((active, answer));
        }
        Ok(answers)
    }

    /// Runs `query` on a workflow, whoever owns it.
    pub(super) async fn ask_anywhere<T: Send + 'static>(
        &mut self,
        myself: &Supervisor,
        active: &Active,
        query: impl Fn(&Store<ReadModel>) -> Result<T, StoreError> + Send + Sync + 'static,
    ) -> Result<T, Error> {
        if self.is_ours(active) {
            let workflow = self.workflow(myself, active).await?;
            return self.ask(&workflow, query).await;
        }
        let settings = &self.engine.settings;
        if self.replicas.len() >= settings.open_workflows_max {
            self.replicas.clear();
        }
        let replica = self.replicas.entry(active.dir.clone());
        let replica = replica.or_insert_with(|| Replica::new(settings.storage.place(&active.dir)));
        Ok(Box::pin(replica.query(query)).await?)
    }
}
