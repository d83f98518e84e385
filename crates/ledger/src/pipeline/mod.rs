//! The way from a command to a commit, which all of a workflow's actors share.
//!
//! Numbered steps pass through the stages in batches, one way. Each stage evolves on the events
//! that earlier stages put on a step, and adds its own. The recorder, last in line, applies them
//! to the read model and hands them to the writer as one commit. No stage waits for the disk.

mod command;
mod counter;
mod inlet;
mod machine;
mod mirror;
mod past;
mod recorder;
mod stage;

pub use self::{
    command::{Command, Input, Observed, Outcome, Query, Refusal, Response, Step},
    counter::{Counter, Counters},
    machine::{Machine, Pure},
    mirror::{
        FLOW_FILE, audit_flow_file, check_flow_file, read_flow_file, remove_flow_file,
        set_flow_file_aside,
    },
    past::{Interrupt, Past},
    recorder::{Recorder, Report},
    stage::{Batch, Context, Message, Stage, StageActor, Suspicion},
};
