//! A session host that does what a test tells it to.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use flowledger_ledger::{
    ids::SessionId,
    time::{Clock, Timestamp},
};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    Board, BoardError, ExecutionRef, Goal, HostError, HostFuture, Inspection, NewSession,
    NewTeammate, Permission, Preset, Refusal, SessionHost, Task, TaskId, TurnEnd, Workspace,
    host::ready,
};

/// A host whose launches succeed at once, in a session named `<task id>#<n>` for the card's n-th
/// execution. Clones share it.
///
/// A session that it has not heard of is there and idle, so sessions outlive a restart.
#[derive(Debug, Clone)]
pub struct ScriptedHost {
    clock: Clock,
    script: Arc<Mutex<Script>>,
    stalled: watch::Sender<HashSet<Call>>,
}

/// What a [`ScriptedHost`] knows and how it answers. Change it with [`ScriptedHost::edit`].
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Script {
    /// The host's default permission.
    pub default_permission: Option<Permission>,
    /// Whether it says that it cannot run teams.
    pub lacks_teams: bool,
    /// Its workspaces. With `None`, any will do.
    pub workspaces: Option<Vec<Workspace>>,
    /// Its presets. With `None`, any will do.
    pub presets: Option<Vec<Preset>>,
    /// The calls that fail, and their messages.
    pub failures: HashMap<Call, String>,
    /// Its sessions.
    pub sessions: HashMap<SessionId, ScriptedSession>,
}

/// A kind of call on a session, to fail or to stall.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(missing_docs, reason = "they are named for the methods of `SessionHost`")]
pub enum Call {
    CreateSession,
    PresetOf,
    SetPermission,
    SelectModel,
    Prompt,
    ArmGoal,
    BlockGoal,
    SpawnTeammate,
    Inspect,
    Cancel,
}

/// One session of a [`ScriptedHost`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScriptedSession {
    /// Every call that reached it, in order.
    pub calls: Vec<Call>,
    /// Its title, or a teammate's name.
    pub title: String,
    /// The Lead of a teammate.
    pub lead: Option<SessionId>,
    /// Its workspace.
    pub workspace_id: Option<String>,
    /// Its preset.
    pub mode: Option<String>,
    /// The model that was selected.
    pub model: Option<String>,
    /// The permission that was set.
    pub permission: Option<Permission>,
    /// The prompts that it was sent.
    pub prompts: Vec<String>,
    /// The objective that was armed.
    pub objective: Option<String>,
    /// Whether it is in a turn.
    pub running: bool,
    /// The turns that ended since its last prompt.
    pub turns: Vec<(Timestamp, String)>,
    /// Its goal.
    pub goal: Goal,
    /// What an inspection says instead of the above.
    pub inspection: Option<Inspection>,
}

impl ScriptedHost {
    /// A host that stamps turns by `clock`.
    pub fn new(clock: impl Into<Clock>) -> Self {
        Self { clock: clock.into(), script: Arc::default(), stalled: watch::Sender::default() }
    }

    /// Reads or changes the script.
    pub fn edit<T>(&self, change: impl FnOnce(&mut Script) -> T) -> T {
        change(&mut self.script.lock())
    }

    /// Reads or changes one session.
    pub fn edit_session<T>(
        &self,
        id: &SessionId,
        change: impl FnOnce(&mut ScriptedSession) -> T,
    ) -> T {
        self.edit(|script| change(script.sessions.entry(id.clone()).or_default()))
    }

    /// Makes calls of this kind wait, or lets them go on.
    pub fn set_stalled(&self, call: Call, stalled: bool) {
        self.stalled.send_if_modified(|calls| {
            if stalled { calls.insert(call) } else { calls.remove(&call) }
        });
    }

    /// Ends a turn of a session, and tells nobody.
    pub fn finish_turn(&self, session: &SessionId, turn: &TurnEnd) {
        self.edit_session(session, |session| {
            session.running = false;
            session.turns.push((self.clock.now(), turn.reason.clone()));
            session.goal = turn.goal.clone();
        });
    }

    /// Ends a turn of a card's open execution, tells the board, and waits for what follows at once.
    /// Returns whether the board was waiting for that session.
    pub async fn end_turn(
        &self,
        board: &Board,
        task: &TaskId,
        turn: TurnEnd,
    ) -> Result<bool, BoardError> {
        let id = task.clone();
        let open_session = |task: &Task| task.open_execution()?.session_id.clone();
        let found = board.read(move |view| Ok(view.state.task(&id).map(open_session))).await?;
        let Some(session) = &found.ok_or_else(|| Refusal::NotFound(task.clone()))? else {
            return Ok(false);
        };
        self.finish_turn(session, &turn);
        let was_awaited = board.turn_ended(session, turn).await?;
        board.catch_up().await?;
        Ok(was_awaited)
    }

    fn answer<'a, T>(
        &'a self,
        call: Call,
        id: SessionId,
        effect: impl FnOnce(&mut ScriptedSession) -> T + Send + 'a,
    ) -> HostFuture<'a, T> {
        async move {
            // Checked first, since even a ready channel may yield to the runtime.
            if self.stalled.borrow().contains(&call) {
                let _ = self.stalled.subscribe().wait_for(|stalled| !stalled.contains(&call)).await;
            }
            if let Some(message) = self.edit(|script| script.failures.get(&call).cloned()) {
                return Err(HostError(message));
            }
            Ok(self.edit_session(&id, |session| {
                let answer = effect(session);
                session.calls.push(call);
                answer
            }))
        }
        .boxed()
    }

    fn open(
        &self,
        call: Call,
        of: &ExecutionRef,
        number: usize,
        new: ScriptedSession,
    ) -> HostFuture<'_, SessionId> {
        match SessionId::parse(&format!("{}#{number}", of.task_id)) {
            Ok(id) => self.answer(call, id.clone(), move |session| {
                *session = ScriptedSession { calls: std::mem::take(&mut session.calls), ..new };
                id
            }),
            Err(error) => ready(Err(HostError(error.to_string()))),
        }
    }
}

impl SessionHost for ScriptedHost {
    fn create_session(&self, request: NewSession) -> HostFuture<'_, SessionId> {
        let NewSession { of, number, title, workspace_id, mode } = request;
        self.open(
            Call::CreateSession,
            &of,
            number,
            ScriptedSession { title, workspace_id, mode, ..Default::default() },
        )
    }

    fn set_permission<'a>(
        &'a self,
        id: &'a SessionId,
        permission: Permission,
    ) -> HostFuture<'a, ()> {
        self.answer(Call::SetPermission, id.clone(), move |it| it.permission = Some(permission))
    }

    fn prompt<'a>(&'a self, id: &'a SessionId, text: &'a str) -> HostFuture<'a, ()> {
        self.answer(Call::Prompt, id.clone(), |session| {
            session.prompts.push(text.to_owned());
            session.turns.clear();
            session.running = true;
        })
    }

    fn inspect<'a>(&'a self, id: &'a SessionId, _since: Timestamp) -> HostFuture<'a, Inspection> {
        self.answer(Call::Inspect, id.clone(), |it| {
            let present = || Inspection::Present {
                running: it.running,
                turns: it.turns.clone(),
                goal: it.goal.clone(),
            };
            it.inspection.clone().unwrap_or_else(present)
        })
    }

    fn cancel<'a>(&'a self, id: &'a SessionId) -> HostFuture<'a, ()> {
        self.answer(Call::Cancel, id.clone(), |session| session.running = false)
    }

    fn default_permission(&self) -> Option<Permission> {
        self.edit(|script| script.default_permission)
    }

    fn workspaces(&self) -> HostFuture<'_, Option<Vec<Workspace>>> {
        ready(Ok(self.edit(|script| script.workspaces.clone())))
    }

    fn workspace_of<'a>(&'a self, id: &'a SessionId) -> HostFuture<'a, Option<String>> {
        ready(Ok(self.edit(|script| script.sessions.get(id)?.workspace_id.clone())))
    }

    fn presets(&self) -> HostFuture<'_, Option<Vec<Preset>>> {
        ready(Ok(self.edit(|script| script.presets.clone())))
    }

    fn preset_of<'a>(&'a self, id: &'a SessionId) -> HostFuture<'a, Option<String>> {
        self.answer(Call::PresetOf, id.clone(), |session| session.mode.clone())
    }

    fn select_model<'a>(&'a self, id: &'a SessionId, model: &'a str) -> HostFuture<'a, ()> {
        self.answer(Call::SelectModel, id.clone(), |it| it.model = Some(model.to_owned()))
    }

    fn arm_goal<'a>(&'a self, id: &'a SessionId, objective: &'a str) -> HostFuture<'a, ()> {
        self.answer(Call::ArmGoal, id.clone(), |session| {
            session.objective = Some(objective.to_owned());
            session.goal = Goal::Active;
        })
    }

    fn block_goal<'a>(
        &'a self,
        id: &'a SessionId,
        _code: &'a str,
        reason: &'a str,
    ) -> HostFuture<'a, ()> {
        self.answer(Call::BlockGoal, id.clone(), |it| it.goal = Goal::Blocked(reason.to_owned()))
    }

    fn runs_teams(&self) -> bool {
        self.edit(|script| !script.lacks_teams)
    }

    fn spawn_teammate<'a>(
        &'a self,
        lead: &'a SessionId,
        teammate: NewTeammate,
    ) -> HostFuture<'a, SessionId> {
        let NewTeammate { of, number, name, prompt } = teammate;
        let (lead, prompts) = (Some(lead.clone()), vec![prompt]);
        self.open(
            Call::SpawnTeammate,
            &of,
            number,
            ScriptedSession { title: name, lead, prompts, running: true, ..Default::default() },
        )
    }
}
