//! A durable task board that launches agent sessions, by hand or on a schedule.
//!
//! Open a [`Board`], give it a [`SessionHost`], and send it [`Request`]s. A [`BoardReader`] looks
//! at a board that another process runs.
//!
//! This is a part of `flowledger`, which is the crate to depend on.

pub mod acceptance;
mod action;
mod archive;
mod backoff;
mod board;
mod execution;
mod host;
mod ids;
mod input;
mod legacy;
mod machine;
mod prompt;
mod refusal;
mod schedule;
mod settings;
mod task;
#[cfg(feature = "testkit")]
pub mod testkit;
mod tools;
mod view;

pub use self::{
    action::{
        ACTION_BYTES_MAX, Action, Actor, ENVELOPE_TEXT_UNITS_MAX, IMPORT_ACTION_BYTES_MAX,
        ImportReport, Reply, Request, ZoneName,
    },
    backoff::Backoff,
    board::{Board, BoardError, BoardOptions},
    execution::{ERROR_CHARS_MAX, Execution, LaunchStep, Targets, TeamRole, Verdict},
    host::{
        BoardExtension, ExtensionCall, Goal, HostError, HostFuture, Inspection, NewSession,
        NewTeammate, Preset, RunLedger, SessionHost, TurnEnd, Workspace,
    },
    ids::{ExecutionId, ExecutionRef, RequestId, RunGroupId, TaskId},
    input::{Change, TaskInput},
    legacy::{BOARD_FILE_BYTES_MAX, BoardFile, ImportError},
    prompt::goal_objective,
    refusal::Refusal,
    schedule::{
        MissedFires, Schedule, ScheduleError, ScheduleInput, Skip, SkipReason, Timetable,
        local_text,
    },
    settings::{SUBTASK_DEPTH_MAX, Settings},
    task::{Freeze, Handover, Permission, Status, Tag, Task},
    tools::{Tool, ToolCall, ToolError},
    view::{BoardReader, Filter, Listing, Page, Summary, TaskView, View, audit},
};
