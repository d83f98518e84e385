//! What the board needs of the program around it.

use flowledger_ledger::{
    NoAnswer, OpenWork,
    ids::{SessionId, WorkflowId},
    time::Timestamp,
};
use futures_util::{FutureExt, future::BoxFuture};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Action, Actor, ExecutionRef, Permission, Task, acceptance::Redactor};

/// The answer of a [`SessionHost`]. Write it as `Box::pin(async move { … })`.
pub type HostFuture<'a, T> = BoxFuture<'a, Result<T, HostError>>;

/// Why a host could not do something. The text goes on the execution's record.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct HostError(pub String);

pub(crate) fn ready<'a, T: Send + 'a>(answer: Result<T, HostError>) -> HostFuture<'a, T> {
    std::future::ready(answer).boxed()
}

fn unsupported<'a, T: Send + 'a>(what: &str) -> HostFuture<'a, T> {
    ready(Err(HostError(format!("this host has no {what}"))))
}

/// Makes and steers agent sessions for the board.
///
/// A launch calls, in order: `workspaces`, `presets`, `create_session`, `set_permission`,
/// `select_model`, `prompt` and `arm_goal`. No launch is ever repeated. A call that errs, panics or
/// overruns its time fails the execution, except that `arm_goal` only leaves a warning.
///
/// In turn, the host calls [`Board::turn_ended`](crate::Board::turn_ended) after every turn, and
/// [`Board::session_changed`](crate::Board::session_changed) when a session vanishes or its goal
/// changes between turns.
pub trait SessionHost: Send + Sync + 'static {
    /// Makes an idle session.
    fn create_session(&self, request: NewSession) -> HostFuture<'_, SessionId>;

    /// Sets what the session may touch. Every launch calls it, in a reused session too.
    fn set_permission<'a>(
        &'a self,
        session: &'a SessionId,
        permission: Permission,
    ) -> HostFuture<'a, ()>;

    /// Queues the prompt, and returns without waiting for the turn.
    fn prompt<'a>(&'a self, session: &'a SessionId, text: &'a str) -> HostFuture<'a, ()>;

    /// Says how the session stands, with at least the turns that ended at or after `since`.
    /// An error means that the host cannot tell, and decides nothing.
    fn inspect<'a>(
        &'a self,
        session: &'a SessionId,
        since: Timestamp,
    ) -> HostFuture<'a, Inspection>;

    /// Stops whatever the session is doing. It may be idle or gone, and may be asked twice.
    fn cancel<'a>(&'a self, session: &'a SessionId) -> HostFuture<'a, ()>;

    /// The permission of the host's default preset. It is read at every check, so keep it quick.
    fn default_permission(&self) -> Option<Permission> {
        None
    }

    /// The host's workspaces. With `None`, any pin is passed on unchecked.
    fn workspaces(&self) -> HostFuture<'_, Option<Vec<Workspace>>> {
        ready(Ok(None))
    }

    /// The workspace that owns a session.
    fn workspace_of<'a>(&'a self, _session: &'a SessionId) -> HostFuture<'a, Option<String>> {
        ready(Ok(None))
    }

    /// The host's agent presets. With `None`, any pin is passed on unchecked.
    fn presets(&self) -> HostFuture<'_, Option<Vec<Preset>>> {
        ready(Ok(None))
    }

    /// The preset of a session that is about to be reused. With `None`, the board's own record of
    /// that session's launch is used.
    fn preset_of<'a>(&'a self, _session: &'a SessionId) -> HostFuture<'a, Option<String>> {
        ready(Ok(None))
    }

    /// Switches the session to a pinned model.
    fn select_model<'a>(&'a self, _session: &'a SessionId, _model: &'a str) -> HostFuture<'a, ()> {
        unsupported("choice of model")
    }

    /// Makes the session take turns until it reaches `objective`.
    fn arm_goal<'a>(&'a self, _session: &'a SessionId, _objective: &'a str) -> HostFuture<'a, ()> {
        unsupported("goals")
    }

    /// Stops the session's goal from taking further turns, because acceptance has failed for good
    /// or is held. When a hold is lifted, `prompt` and `arm_goal` are called again.
    fn block_goal<'a>(
        &'a self,
        _session: &'a SessionId,
        _code: &'a str,
        _reason: &'a str,
    ) -> HostFuture<'a, ()> {
        unsupported("goals")
    }

    /// Whether [`Self::spawn_teammate`] works.
    fn runs_teams(&self) -> bool {
        false
    }

    /// Makes and prompts a teammate of `lead`.
    fn spawn_teammate<'a>(
        &'a self,
        _lead: &'a SessionId,
        _teammate: NewTeammate,
    ) -> HostFuture<'a, SessionId> {
        unsupported("teams")
    }
}

/// A session to make.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct NewSession {
    /// The execution that it is for.
    pub of: ExecutionRef,
    /// Which of the card's executions that is, counting from 1.
    pub number: usize,
    /// The card's title.
    pub title: String,
    /// Its workspace. With `None`, the host chooses.
    pub workspace_id: Option<String>,
    /// Its agent preset. With `None`, the host chooses.
    pub mode: Option<String>,
}

/// A teammate to spawn.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct NewTeammate {
    /// The execution that it is for.
    pub of: ExecutionRef,
    /// Which of the card's executions that is, counting from 1.
    pub number: usize,
    /// Kebab-case, at most 64 bytes and unique in the team. The Lead's prompt gives it.
    pub name: String,
    /// Its first message.
    pub prompt: String,
}

/// A place to work.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Workspace {
    /// What cards pin.
    pub id: String,
    /// When it was last used. An unpinned card runs in the newest.
    pub updated_at: Option<Timestamp>,
}

/// A kind of agent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Preset {
    /// What cards pin as their `mode`.
    pub id: String,
    /// Why it cannot be used, if so.
    pub broken: Option<String>,
}

/// How a session stands.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Inspection {
    /// The host has no such session.
    Gone,
    /// The session exists, but its history cannot be read, for this reason.
    Unreadable(String),
    /// The session exists.
    Present {
        /// Whether it is in a turn.
        running: bool,
        /// When its turns ended and why, oldest first, with reasons as in [`TurnEnd::reason`].
        turns: Vec<(Timestamp, String)>,
        /// Its goal.
        goal: Goal,
    },
}

/// The state of a session's goal.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Goal {
    /// It has none.
    #[default]
    Absent,
    /// More turns will follow.
    Active,
    /// It cannot be reached, for this reason.
    Blocked(String),
    /// The agent has reached it.
    Complete,
    /// Someone has paused it.
    Paused,
    /// The host cannot tell.
    Unreadable,
}

/// The end of a session's turn.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TurnEnd {
    /// `completed`, or the name of a failure such as `max-tokens`.
    pub reason: String,
    /// The goal as the turn left it.
    pub goal: Goal,
}

impl TurnEnd {
    const COMPLETED: &str = "completed";

    /// A turn that ended normally, in a session with no goal.
    pub fn completed() -> Self {
        Self::because(Self::COMPLETED)
    }

    /// A turn that ended for `reason`, in a session with no goal.
    pub fn because(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), goal: Goal::Absent }
    }

    /// The same, in a session that has a goal.
    #[must_use]
    pub fn with_goal(self, goal: Goal) -> Self {
        Self { goal, ..self }
    }

    pub(crate) fn redact(mut self, redactor: &Redactor) -> Self {
        if !self.is_completed() {
            self.reason = redactor.redact(&self.reason).into_owned();
        }
        if let Goal::Blocked(reason) = &mut self.goal {
            *reason = redactor.redact(reason).into_owned();
        }
        self
    }

    pub(crate) fn is_completed(&self) -> bool {
        self.reason == Self::COMPLETED
    }

    pub(crate) fn failure(&self) -> &str {
        if self.reason.trim().is_empty() { "the turn ended without a reason" } else { &self.reason }
    }
}

/// The ledger that records the dispatches of the board's sessions.
pub trait RunLedger: OpenWork {
    /// Sees to it that the session's dispatches are recorded, and says where. `initiator` is the
    /// session that asked for the run, or the Lead of a teammate.
    fn bind<'a>(
        &'a self,
        session: &'a SessionId,
        initiator: Option<&'a SessionId>,
    ) -> BoxFuture<'a, Result<WorkflowId, NoAnswer>>;

    /// The lost children of the session and its descendants, each with when it was dispatched.
    fn lost<'a>(
        &'a self,
        _session: &'a SessionId,
    ) -> BoxFuture<'a, Result<Vec<(Timestamp, String)>, NoAnswer>> {
        std::future::ready(Ok(Vec::new())).boxed()
    }
}

/// Answers the action `extension-action`.
pub trait BoardExtension: Send + Sync + 'static {
    /// The `extensionId` that it answers to.
    fn id(&self) -> &str;

    /// Turns a call into an ordinary action, or refuses it with a message. That action is checked
    /// like any other, with no more rights than the caller or the host has.
    fn act(&self, call: ExtensionCall) -> BoxFuture<'_, Result<Action, String>>;
}

/// What an extension is asked.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ExtensionCall {
    /// The extension's own name for what to do.
    pub action: String,
    /// The card that the request named.
    pub task: Option<Task>,
    /// The request's own data.
    pub payload: Value,
    /// Who asks.
    pub actor: Actor,
}
