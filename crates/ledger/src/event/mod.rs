//! What a workflow's journal records. These JSON forms are the stored format.

mod name;
mod parts;
mod revision;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

pub use self::name::Name;
pub use self::parts::{
    Answered, Description, Ending, Evidence, GateMode, GateVerdict, GatedTool, Handle, LogPosition,
    LostCause, Mode, Notice, Proof, Release, Reopened, Said, SilenceTimeout, Started, Verdict,
    Watch, WorkflowVerdict,
};
pub use self::revision::{Amendment, Correction};
use crate::{
    extension,
    ids::{CallId, DispatchId, HostName, JobId, NoticeId, RunId, SessionId},
    signal::{CatalogEntry, RunEvent, Usage},
    text::{FailureReason, Label, LabelKey},
    time::Timestamp,
    usage::UsageDetail,
};

/// A fact about a workflow. `session` is always the caller's, never the child's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", rename_all_fields = "camelCase")]
#[expect(missing_docs, reason = "the variants' docs and the field types say it all")]
#[non_exhaustive]
pub enum Event {
    /// A call began a dispatch.
    Started(Started),
    /// A repeated start filled in blanks.
    Described {
        dispatch: DispatchId,
        #[serde(flatten)]
        description: Box<Description>,
    },
    /// An answer came before its call.
    AnswerHeld { dispatch: DispatchId, session: SessionId, answer: Box<Answered> },
    /// A child was announced before its call.
    LinkHeld { dispatch: DispatchId, child: SessionId },
    /// The host answered that the child runs on.
    Acked {
        dispatch: DispatchId,
        session: SessionId,
        mode: Mode,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        job: Option<JobId>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        child: Option<SessionId>,
    },
    /// The dispatch ended. Only a correction changes that.
    Settled {
        dispatch: DispatchId,
        session: SessionId,
        ending: Ending,
        by: Evidence,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        child: Option<SessionId>,
        #[serde(flatten)]
        usage: Usage,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        usage_detail: Option<Box<UsageDetail>>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<FailureReason>,
        /// The host's own time for it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        at: Option<Timestamp>,
    },
    /// Stronger evidence replaced the dispatch's ending or link.
    Corrected(Box<Correction>),
    /// Later evidence set the dispatch's figures or details.
    Amended(Box<Amendment>),
    /// No ending can be expected any more. Later evidence can still bring one.
    Lost { dispatch: DispatchId, session: SessionId, cause: LostCause },
    /// A lost dispatch proved to be alive.
    Reopened(Box<Reopened>),
    /// The host used a status word that we do not know.
    StatusNoted { dispatch: DispatchId, word: SmolStr },
    /// An ending came before any ack that it fits. If none comes, it ends the `lost` dispatch.
    EndingHeld { session: SessionId, number: u64, notice: Box<Notice>, lost: Option<DispatchId> },
    /// A held ending was used, or no call is left that could claim it.
    EndingReleased { session: SessionId, number: u64 },
    /// From now on this notice is a repeat.
    NoticeSeen { session: SessionId, notice: NoticeId },
    /// A child was tied to its dispatch.
    Linked { dispatch: DispatchId, session: SessionId, child: SessionId, proof: Proof },
    /// The session has this child, whichever call started it.
    ChildSeen {
        session: SessionId,
        child: SessionId,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        label: Option<Label>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        alias: Option<JobId>,
        #[serde(default)]
        catalogued: bool,
        #[serde(flatten)]
        usage: Usage,
    },
    /// The session's log had reached this position.
    LogAdvanced { session: SessionId, position: LogPosition },
    /// A catalog entry lies in the window of a call with its label.
    CatalogSeen { session: SessionId, seq: u64, entry: Box<CatalogEntry> },
    /// The session's ended dispatches no longer wait for a catalog entry.
    WindowsExpired { session: SessionId },
    /// Calls with this label await their children here and in another workflow, so no catalog
    /// entry with it proves a link.
    LabelContested { session: SessionId, label: LabelKey },
    /// A call or another child of the session has this name in another workflow, so a child that
    /// gives it as its own proves no link.
    NameShared { session: SessionId, name: Name },
    /// A step of a `workflow` tool run, found at `seq` of the session's log.
    Run {
        session: SessionId,
        run: RunId,
        incarnation: u64,
        seq: u64,
        at: Option<Timestamp>,
        step: Box<RunEvent>,
    },
    /// The session's log has been searched for runs up to this seq.
    LogScanned { session: SessionId, to: u64 },
    /// The dispatch gave a sign of life.
    Heard {
        dispatch: DispatchId,
        /// The time of the last record in its logs, if those are the sign.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        at: Option<Timestamp>,
    },
    /// The session has this project directory or title.
    SessionDescribed {
        session: SessionId,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        project: Option<SmolStr>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        title: Option<Label>,
    },
    /// A call waits for a slot.
    Queued {
        dispatch: DispatchId,
        session: SessionId,
        call: CallId,
        host: HostName,
        until: Timestamp,
    },
    /// The process in which the queued calls waited is gone. Each keeps its position, but gets no
    /// slot and delays no other call until it is queued again.
    QueueDetached,
    /// A call has a slot, which expires unless the call starts in time.
    Admitted { dispatch: DispatchId, session: SessionId, host: HostName, until: Timestamp },
    /// A call gave up its slot or its place in the queue. This happens once for each.
    Released { dispatch: DispatchId, session: SessionId, why: Release },
    /// The caller acknowledged a join's report of these dispatches.
    Collected { dispatches: Vec<DispatchId> },
    /// The host is to stop the dispatch. That is no ending.
    StopRequested { dispatch: DispatchId, session: SessionId },
    /// The workflow gate judged a call.
    Gated(Box<WorkflowVerdict>),
    /// A line of an `agent-flow.jsonl` that was there before the journal.
    Inherited { line: String },
    /// A signal was given up, because handling it panicked twice.
    Poisoned { session: Option<SessionId> },
    /// An extension's events and cursor. Nothing else is in their commit.
    Extension(Box<extension::Record>),
    /// Stands where a pruned dispatch started, so that its signals stay repeats.
    Pruned { dispatch: DispatchId },
    /// Stands where a pruned child was named.
    ChildPruned { session: SessionId, child: SessionId },
    /// A kind from a later release. It is kept, and skipped.
    #[serde(other)]
    Unknown,
}

impl Event {
    /// The one dispatch that this event is about, if it is about one.
    pub fn dispatch(&self) -> Option<DispatchId> {
        match self {
            Self::Started(started) => Some(started.dispatch),
            Self::Reopened(reopened) => Some(reopened.dispatch),
            Self::Corrected(correction) => Some(correction.dispatch),
            Self::Amended(amendment) => Some(amendment.dispatch),
            Self::Described { dispatch, .. }
            | Self::AnswerHeld { dispatch, .. }
            | Self::LinkHeld { dispatch, .. }
            | Self::Acked { dispatch, .. }
            | Self::Settled { dispatch, .. }
            | Self::Lost { dispatch, .. }
            | Self::StatusNoted { dispatch, .. }
            | Self::Linked { dispatch, .. }
            | Self::Heard { dispatch, .. }
            | Self::Queued { dispatch, .. }
            | Self::Admitted { dispatch, .. }
            | Self::Released { dispatch, .. }
            | Self::StopRequested { dispatch, .. } => Some(*dispatch),
            _ => None,
        }
    }

    /// Whether a child tells its own label or alias here.
    pub fn is_self_description(&self) -> bool {
        let Self::ChildSeen { catalogued: false, label, alias, .. } = self else { return false };
        label.is_some() || alias.is_some()
    }

    /// The dispatch that stops running with this event, and its session.
    pub fn closes(&self) -> Option<(DispatchId, &SessionId)> {
        match self {
            Self::Settled { dispatch, session, .. } | Self::Lost { dispatch, session, .. } => {
                Some((*dispatch, session))
            }
            _ => None,
        }
    }
}
