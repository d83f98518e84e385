//! Rebuilding lost routes from the workflows' own journals.

use flowledger_ledger::{
    error::{Damage, StoreError},
    read_model::{Filter, ReadModel, Status},
    storage::Storage,
    store::{Aggregate, Loaded, Origin},
    time::Clock,
};
use foldhash::HashSet;

use super::{
    SESSIONS_DIR,
    routes::{Change, RouteEvent, Routes},
};
use crate::selection::Active;

const EVENTS_PER_COMMIT_MAX: usize = 4096;

/// Records the routes that `sessions/` lacks for the dispatches in `workflows`, so that queries and
/// endings find them. Returns the loss, if there was one. The caller must keep other writers out.
///
/// The id of a workflow that is not in `listed` may be a guess, and is not recorded.
pub(crate) async fn restore_routes(
    storage: &Storage,
    workflows: &[Active],
    listed: &[Active],
) -> Result<Option<Damage>, StoreError> {
    let (place, default) = (storage.place(SESSIONS_DIR), Active::default());
    let (defaults, others): (Vec<_>, Vec<_>) =
        workflows.iter().partition(|it| it.dir == default.dir);
    if others.is_empty() {
        return Ok(None);
    }
    let routes = Loaded::<Routes>::read_only(&place, Origin::Snapshot).await?.store;
    let routed: HashSet<_> = routes.state.workflows().map(|active| active.dir).collect();
    let (mut events, mut restored_sessions) = (Vec::new(), HashSet::default());
    for workflow in others.into_iter().chain(defaults) {
        let (Active { id, dir }, is_default) = (workflow, workflow.dir == default.dir);
        if !is_default && !routed.contains(dir) && listed.contains(workflow) {
            events.push(RouteEvent::WorkflowOpened { id: id.clone(), dir: dir.clone() });
        }
        let store =
            Loaded::<ReadModel>::read_only(&storage.place(dir), Origin::Snapshot).await?.store;
        let mut joined = HashSet::default();
        for entry in store.entries(&Filter::all())? {
            let session = entry.dispatch.session;
            let homes = Routes::binding(&routes.history, &session)?.unwrap_or_default().homes;
            // The router asks `default` about a session that has no route.
            let has_no_route = homes.is_empty() && !restored_sessions.contains(&session);
            if homes.contains(dir) || is_default && has_no_route {
                continue;
            }
            if let (Some(child), Status::Running) = (entry.dispatch.child_id, entry.dispatch.status)
            {
                events.push(RouteEvent::Session {
                    session: child,
                    change: Change::Born(dir.clone()),
                });
            }
            if joined.insert(session.clone()) {
                restored_sessions.insert(session.clone());
                events.push(RouteEvent::Session { session, change: Change::Joined(dir.clone()) });
            }
        }
    }
    if events.is_empty() {
        return Ok(None);
    }
    let mut routes = Aggregate::<Routes>::open(place.clone()).await?;
    for commit in events.chunks(EVENTS_PER_COMMIT_MAX) {
        routes.commit(Clock::default().now(), commit).await?;
    }
    routes.close().await?;
    let problem = format!("{} lost routes were rebuilt from the workflows", events.len());
    Ok(Some(Damage::new(&place.folder.path().join("journal"), 0, problem)))
}
