//! Which records of a transcript concern the dispatches that hooks have recorded.

use flowledger_ledger::{
    ids::{CallId, JobId, SessionId},
    read_model::Dispatch,
    signal::{Observation, Signal},
};
use foldhash::{HashMap, HashSet};

/// A call or a name, in its caller's session.
type InSession<T> = (SessionId, T);

#[derive(Default)]
pub(super) struct KnownDispatches {
    /// Whether each is active, so that records about it are selected.
    calls: HashMap<InSession<CallId>, bool>,
    /// The same for their children and jobs.
    names: HashMap<InSession<String>, bool>,
    /// Claude Code tells the root of a job whose caller has finished or has been continued.
    job_callers: HashMap<(CallId, JobId), SessionId>,
    /// The calls that no hook saw, and that restart a known child.
    restarts: HashSet<InSession<CallId>>,
}

fn list_names(
    child: Option<&SessionId>,
    job: Option<&JobId>,
) -> impl Iterator<Item = String> + use<> {
    child.map(ToString::to_string).into_iter().chain(job.map(ToString::to_string))
}

impl KnownDispatches {
    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.job_callers.is_empty()
    }

    pub(super) fn insert(&mut self, dispatch: &Dispatch, is_active: bool) {
        self.calls.insert((dispatch.session.clone(), dispatch.call_id.clone()), is_active);
        for name in list_names(dispatch.child_id.as_ref(), dispatch.job_id.as_ref()) {
            *self.names.entry((dispatch.session.clone(), name)).or_default() |= is_active;
        }
        if is_active {
            self.insert_job(dispatch);
        }
    }

    pub(super) fn insert_job(&mut self, dispatch: &Dispatch) {
        if let Some(job) = &dispatch.job_id {
            self.job_callers
                .insert((dispatch.call_id.clone(), job.clone()), dispatch.session.clone());
        }
    }

    /// Those of `logged` that concern an active dispatch or a restart. `live` are the hook's own
    /// observations.
    pub(super) fn select(
        mut self,
        logged: Vec<Observation>,
        live: &[Observation],
    ) -> Vec<Observation> {
        // A notice can precede its ack, and be in another file.
        logged.iter().chain(live).for_each(|observation| self.note_answer(observation));
        logged.into_iter().filter_map(|observation| self.select_one(observation)).collect()
    }

    fn note_answer(&mut self, observation: &Observation) {
        let (session, Signal::CallEnded(end)) = (&observation.session, &observation.signal) else {
            return;
        };
        let (child, job) = (end.result.child_id.get(), end.result.job_id.get());
        let call = (session.clone(), end.call_id.clone());
        let names = Vec::from_iter(list_names(child, job).map(|name| (session.clone(), name)));
        if !self.calls.contains_key(&call) && names.iter().any(|name| self.names.contains_key(name))
        {
            self.calls.insert(call.clone(), true);
            self.restarts.insert(call.clone());
        }
        if self.calls.get(&call) == Some(&true) {
            self.names.extend(names.into_iter().map(|name| (name, true)));
            self.job_callers.extend(job.map(|job| ((call.1, job.clone()), call.0)));
        }
    }

    fn select_one(&self, mut observation: Observation) -> Option<Observation> {
        let session = observation.session.clone();
        let has_call =
            |call: &CallId| self.calls.get(&(session.clone(), call.clone())) == Some(&true);
        let has_name = |name: &str| self.names.get(&(session.clone(), name.into())) == Some(&true);
        let is_selected = match &observation.signal {
            Signal::CallStarted(start) => {
                self.restarts.contains(&(session.clone(), start.call_id.clone()))
            }
            Signal::CallEnded(end) => has_call(&end.call_id),
            Signal::ChildAnnounced(child) => child.call_id.get().is_some_and(has_call),
            Signal::ChildDone(done) => has_name(done.child_id.as_str()),
            Signal::JobDone(done) => match done.call_id.get() {
                Some(call) if !has_call(call) => {
                    observation.session =
                        self.job_callers.get(&(call.clone(), done.job_id.clone()))?.clone();
                    true
                }
                Some(_) => true,
                None => has_name(done.job_id.as_str()),
            },
            _ => false,
        };
        is_selected.then_some(observation)
    }
}
