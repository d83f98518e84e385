//! Taking an execution from its slot to a prompted session.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use flowledger_ledger::{error::StoreError, ids::SessionId};

use super::{BoardError, jobs::Worker, link::Link};
use crate::{
    Backoff, ExecutionRef, HostError, Inspection, LaunchStep, NewSession, NewTeammate, SessionHost,
    Targets,
    execution::Outcome,
    goal_objective,
    machine::{Brief, Progress, Reusable, State},
};

/// Making a session may mean starting a process or a container.
const SESSION_START_MAX: Duration = Duration::from_secs(120);

/// All that a launch needs to know, as of the commit that began it.
pub(super) struct Plan {
    host: Arc<dyn SessionHost>,
    of: ExecutionRef,
    number: usize,
    title: String,
    targets: Targets,
    brief: Brief,
    is_gated: bool,
    /// The Lead of a teammate. Otherwise the session, if any, that asked for the run.
    origin: Option<SessionId>,
}

impl Plan {
    pub(super) fn of(link: &Link, state: &State, of: &ExecutionRef) -> Option<Self> {
        let (task, execution) = (state.task(&of.task_id)?, state.working(of)?);
        let mut brief = state.brief(&of.task_id)?.clone();
        brief.reuse.take_if(|earlier| {
            let session = &earlier.session_id;
            state.stops_owed().contains(session) || state.working_in(session).is_some()
        });
        let origin = if execution.is_teammate() {
            state.lead_of(&of.task_id)?.session_id.clone()
        } else {
            execution.initiated_by.as_deref().and_then(|name| name.parse().ok())
        };
        Some(Self {
            host: link.options.host.clone()?,
            of: of.clone(),
            number: task.execution_count(),
            title: task.title.clone(),
            targets: execution.targets.clone()?,
            brief,
            is_gated: execution.gate().is_some(),
            origin,
        })
    }
}

/// Why a launch goes no further.
enum Halt {
    Failed(String),
    /// The execution was settled meanwhile.
    Overtaken,
    Board(BoardError),
}

fn failed(doing: &str) -> impl FnOnce(HostError) -> Halt {
    move |error| Halt::Failed(format!("cannot {doing}: {error}"))
}

impl Worker {
    pub(super) async fn launch(mut self, plan: Plan) -> Result<(), BoardError> {
        // Set for as long as the board may not know that the session needs stopping.
        let mut loose = None;
        let launched = match (&plan.brief.teammate, &plan.origin) {
            (Some(name), Some(lead)) => self.spawn_teammate(&plan, name, lead, &mut loose).await,
            _ => self.start_session(&plan, &mut loose).await,
        };
        let Err(halt) = launched else { return Ok(()) };
        if let Some(session) = loose {
            self.cancel(&*plan.host, &session).await;
        }
        match halt {
            Halt::Failed(why) => {
                self.link.report(&plan.of, Progress::Ended(Outcome::failed(&why))).await.map(drop)
            }
            Halt::Overtaken => Ok(()),
            Halt::Board(error) => Err(error),
        }
    }

    /// Retries for as long as the disk is full or failing.
    async fn record(&mut self, plan: &Plan, news: Progress) -> Result<(), Halt> {
        let mut backoff = Backoff::STORAGE;
        loop {
            match self.link.report(&plan.of, news.clone()).await {
                Ok(true) => return Ok(()),
                Ok(false) => return Err(Halt::Overtaken),
                Err(BoardError::Store(
                    StoreError::Io { .. }
                    | StoreError::Unavailable { .. }
                    | StoreError::OutcomeUnknown(_),
                )) => self.sleep(backoff.next_delay()).await,
                Err(error) => return Err(Halt::Board(error)),
            }
        }
    }

    async fn spawn_teammate(
        &mut self,
        plan: &Plan,
        name: &str,
        lead: &SessionId,
        loose: &mut Option<SessionId>,
    ) -> Result<(), Halt> {
        let teammate = NewTeammate {
            of: plan.of.clone(),
            number: plan.number,
            name: name.to_owned(),
            prompt: plan.brief.prompt.clone(),
        };
        let spawned =
            self.call_within(SESSION_START_MAX, || plan.host.spawn_teammate(lead, teammate));
        let session = loose.insert(spawned.await.map_err(failed("spawn the teammate"))?);
        self.attach(plan, session, plan.targets.workspace_id.clone()).await
    }

    async fn start_session(
        &mut self,
        plan: &Plan,
        loose: &mut Option<SessionId>,
    ) -> Result<(), Halt> {
        let Plan { host, targets, brief, .. } = plan;
        let workspace_id = self.workspace(plan).await?;
        self.check_preset(plan).await?;
        let session = if let Some(earlier) = self.idle_session(plan).await {
            self.attach(plan, &earlier.session_id, earlier.workspace_id.clone()).await?;
            self.check_reused_preset(plan, earlier).await?;
            earlier.session_id.clone()
        } else {
            let request = NewSession {
                of: plan.of.clone(),
                number: plan.number,
                title: plan.title.clone(),
                workspace_id: workspace_id.clone(),
                mode: targets.mode.clone(),
            };
            let created = self.call_within(SESSION_START_MAX, || host.create_session(request));
            let session = created.await.map_err(failed("create a session"))?;
            self.attach(plan, loose.insert(session.clone()), workspace_id).await?;
            *loose = None;
            session
        };

        let permitted = self.call(|| host.set_permission(&session, targets.permission));
        permitted.await.map_err(failed("set the permission"))?;
        if let Some(model) = &targets.model {
            let selected = self.call(|| host.select_model(&session, model));
            selected.await.map_err(failed(&format!("select the model `{model}`")))?;
        }

        if plan.is_gated
            && let Some(origin) = self.origin(&session).await
        {
            self.record(plan, origin).await?;
        }
        self.record(plan, Progress::Step(LaunchStep::Prompt)).await?;
        self.call(|| host.prompt(&session, &brief.prompt))
            .await
            .map_err(failed("send the prompt"))?;
        let finished = self.finish_launch(plan, &session).await;
        // A stop that the board sent meanwhile may have reached the host before our own call. After
        // a failed write it is the repair that decides, and that may let the session run on.
        *loose = matches!(finished, Err(Halt::Overtaken)).then_some(session);
        finished
    }

    async fn finish_launch(&mut self, plan: &Plan, session: &SessionId) -> Result<(), Halt> {
        let Plan { host, brief, .. } = plan;
        let mut warning = None;
        if brief.goal {
            self.record(plan, Progress::Step(LaunchStep::Goal)).await?;
            let objective = goal_objective(&brief.prompt);
            let armed = self.call(|| host.arm_goal(session, &objective)).await;
            warning = armed.err().map(|error| format!("the run is one plain turn: {error}"));
        }
        self.record(plan, Progress::Launched { warning }).await
    }

    async fn attach(
        &mut self,
        plan: &Plan,
        session: &SessionId,
        workspace_id: Option<String>,
    ) -> Result<(), Halt> {
        // A binding that failed on a full disk is repeated once the disk has taken the record.
        let mut bound = Ok(());
        for _ in 0..2 {
            let workflow = match &self.link.options.ledger {
                Some(ledger) => ledger.bind(session, plan.origin.as_ref()).await.map(Some),
                None => Ok(None),
            };
            let attached = Progress::Attached {
                session_id: session.clone(),
                workspace_id: workspace_id.clone(),
                workflow: workflow.clone().unwrap_or_default(),
            };
            self.record(plan, attached).await?;
            bound = workflow.map(drop);
            if bound.is_ok() {
                break;
            }
        }
        bound.map_err(|error| {
            Halt::Failed(format!("cannot bind the session to a workflow: {}", error.0))
        })
    }

    /// The pinned workspace if it exists, else the one that was used last.
    async fn workspace(&mut self, plan: &Plan) -> Result<Option<String>, Halt> {
        let known =
            self.call(|| plan.host.workspaces()).await.map_err(failed("list the workspaces"))?;
        match (&plan.targets.workspace_id, known) {
            (Some(pin), Some(known)) if known.iter().all(|it| it.id != *pin) => {
                Err(Halt::Failed(format!("there is no workspace `{pin}`")))
            }
            (None, Some(known)) => {
                Ok(known.into_iter().min_by_key(|it| Reverse(it.updated_at)).map(|it| it.id))
            }
            (pin, _) => Ok(pin.clone()),
        }
    }

    async fn check_preset(&mut self, plan: &Plan) -> Result<(), Halt> {
        let Some(pin) = &plan.targets.mode else { return Ok(()) };
        let known = self.call(|| plan.host.presets()).await.map_err(failed("list the presets"))?;
        match known.map(|known| known.into_iter().find(|it| it.id == *pin).map(|it| it.broken)) {
            Some(None) => Err(Halt::Failed(format!("there is no preset `{pin}`"))),
            Some(Some(Some(why))) => {
                Err(Halt::Failed(format!("the preset `{pin}` is broken: {why}")))
            }
            _ => Ok(()),
        }
    }

    async fn idle_session<'p>(&mut self, plan: &'p Plan) -> Option<&'p Reusable> {
        let (earlier, now) = (plan.brief.reuse.as_ref()?, self.link.options.clock.now());
        let found = self.call(|| plan.host.inspect(&earlier.session_id, now)).await;
        matches!(found, Ok(Inspection::Present { running: false, .. })).then_some(earlier)
    }

    async fn check_reused_preset(&mut self, plan: &Plan, earlier: &Reusable) -> Result<(), Halt> {
        let Some(pin) = &plan.targets.mode else { return Ok(()) };
        let recorded = self.call(|| plan.host.preset_of(&earlier.session_id));
        let recorded = recorded.await.map_err(failed("read the reused session's preset"))?;
        match recorded.as_ref().or(earlier.mode.as_ref()) {
            Some(preset) if preset == pin => Ok(()),
            Some(other) => Err(Halt::Failed(format!(
                "the reused session has the preset `{other}`, not `{pin}`"
            ))),
            None => Err(Halt::Failed(format!(
                "the reused session is not known to have the preset `{pin}`"
            ))),
        }
    }
}
