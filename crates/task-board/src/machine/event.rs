//! What the board's journal holds. These names are stored for good.

use flowledger_ledger::{
    ids::{SessionId, WorkflowId},
    time::Timestamp,
};
use serde::{Deserialize, Serialize};

use super::run::Run;
use crate::{
    Actor, Execution, ExecutionRef, LaunchStep, Permission, Reply, RequestId, Schedule, Skip,
    Status, Task, TaskId, TaskInput, acceptance::GateEvent, execution::Outcome, task::is_default,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub(crate) enum Event {
    /// Ends the commit of every accepted request.
    RequestAccepted {
        request_id: RequestId,
        fingerprint: String,
        actor: Actor,
        #[serde(skip_serializing_if = "Option::is_none")]
        initiator: Option<String>,
        reply: Reply,
    },
    /// Ends any other commit that moves the revision.
    Revised {
        revision: u64,
    },

    TaskCreated {
        task: Box<Task>,
    },
    TaskUpdated {
        task_id: TaskId,
        patch: Box<TaskInput>,
    },
    TaskMoved {
        task_id: TaskId,
        status: Status,
    },
    TaskDeleted {
        task_id: TaskId,
    },
    TaskArchived {
        task_id: TaskId,
    },
    TaskRestored {
        task_id: TaskId,
    },
    ParentSet {
        task_id: TaskId,
        parent_id: Option<TaskId>,
    },
    PermissionConfirmed {
        task_id: TaskId,
        permission: Option<Permission>,
    },
    ConfirmationVoided {
        task_id: TaskId,
    },
    /// Adds or replaces a card, with every execution that it has had.
    TaskImported {
        task: Box<Task>,
    },
    SourceImported {
        source_id: String,
    },

    ScheduleSet {
        task_id: TaskId,
        schedule: Schedule,
    },
    ScheduleFired {
        task_id: TaskId,
        due_at: Timestamp,
    },
    FiresSkipped {
        task_id: TaskId,
        skip: Skip,
    },

    RunOpened {
        run: Run,
    },
    ExecutionOpened {
        task_id: TaskId,
        execution: Box<Execution>,
    },
    LaunchBegan {
        of: ExecutionRef,
        deadline_at: Option<Timestamp>,
    },
    SessionAttached {
        of: ExecutionRef,
        session_id: SessionId,
        workspace_id: Option<String>,
        workflow: Option<WorkflowId>,
    },
    LaunchStepBegan {
        of: ExecutionRef,
        step: LaunchStep,
    },
    LaunchFinished {
        of: ExecutionRef,
        #[serde(skip_serializing_if = "Option::is_none")]
        warning: Option<String>,
    },
    TurnCompleted {
        of: ExecutionRef,
    },
    ChildrenLost {
        of: ExecutionRef,
        children: Vec<String>,
    },
    AcceptanceChanged {
        of: ExecutionRef,
        change: GateEvent,
    },
    OutcomeReported {
        of: ExecutionRef,
        outcome: Outcome,
        #[serde(default, skip_serializing_if = "is_default")]
        inherited: bool,
    },
    ExecutionSettled {
        of: ExecutionRef,
        outcome: Outcome,
    },
    StopRequested {
        session_id: SessionId,
    },
    StopSent {
        session_id: SessionId,
    },

    /// A later release wrote it.
    #[serde(other)]
    Unknown,
}

impl Event {
    /// Whether the event moves the revision. The bookkeeping of launches and stops does not.
    pub(super) fn revises(&self) -> bool {
        !matches!(
            self,
            Self::LaunchBegan { .. }
                | Self::LaunchStepBegan { .. }
                | Self::LaunchFinished { .. }
                | Self::TurnCompleted { .. }
                | Self::StopSent { .. }
                | Self::AcceptanceChanged { change: GateEvent::Began(_) | GateEvent::Resumed, .. }
        )
    }
}
