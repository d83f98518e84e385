//! A session's own event log, of which we read the catalog and the workflow runs.

use serde::{Deserialize, Deserializer, Serialize};
use smol_str::SmolStr;

use super::Optional;
use crate::{
    ids::{RunId, SessionId},
    text::{LABEL_CHARS_MAX, Label, NAME_CHARS_MAX, clean_text},
    time::Timestamp,
};

const SEQ_LIMIT: u64 = 1 << 31;

/// A host's window on a live session's log, for catch-up walks.
pub trait SessionView: Send + Sync + 'static {
    /// The seq that the next event will get. Called on the host's thread, so it must be quick.
    fn seq(&self) -> u64;

    /// The event at `seq`. [`LogEvent::other`] will do for one that is no catalog or workflow event.
    fn event_at(&self, seq: u64) -> Result<LogEvent, Unreadable>;

    /// Differs whenever the log was rebuilt, so that its seqs name other events than before.
    fn incarnation(&self) -> u64 {
        0
    }

    /// How many leading events a fork copied from its parent.
    fn inherited_events(&self) -> u64 {
        0
    }
}

/// A position that a [`SessionView`] cannot read. It is skipped and counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the session's log cannot be read at this position")]
pub struct Unreadable;

/// How a catalogued child runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CatalogMode {
    /// For one foreground or background call.
    OneShot,
    /// Until it is no longer resumed.
    Continuable,
    /// In a way that fits no call.
    #[serde(other)]
    Other,
}

/// A child that the host listed in its parent's log, with no call id.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CatalogEntry {
    /// The child.
    pub child_id: SessionId,
    /// How it runs.
    pub mode: CatalogMode,
    /// The description of the call that started it.
    pub label: Option<Label>,
}

/// Why a run of the `workflow` tool stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StopReason {
    /// It ran to its end.
    Completed,
    /// It was stopped.
    Cancelled,
    /// It failed.
    Error,
}

/// A step in a run of the `workflow` tool.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunEvent {
    /// The run began.
    Started {
        /// The workflow script's name.
        name: SmolStr,
    },
    /// The run started a member.
    MemberStarted {
        /// Counts the run's members from 1.
        member: u32,
        /// What the member is to do.
        label: SmolStr,
        /// The phase of the script that started it.
        phase: Option<SmolStr>,
        /// The member's session.
        child: SessionId,
    },
    /// A member ended.
    MemberEnded {
        /// As in its start.
        member: u32,
        /// The host's word for how.
        outcome: SmolStr,
    },
    /// The run ended.
    Ended {
        /// Why.
        reason: StopReason,
    },
}

/// What a log event means to us.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LogBody {
    /// `subagent/catalog`.
    Catalog(CatalogEntry),
    /// `tool-workflow/…`.
    Run(RunId, RunEvent),
    /// One of those, but it fails its checks.
    Malformed,
    /// Anything else. It only moves the session's seq.
    Other,
}

/// An event of a session's log. Reads the host's `{type, seq, time, data}`.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct LogEvent {
    /// Its position. Absent: the session's next.
    pub seq: Option<u64>,
    /// The host's time for it.
    pub time: Option<Timestamp>,
    /// What it means.
    pub body: LogBody,
}

impl LogEvent {
    /// An event that means nothing to us.
    pub fn other(seq: u64) -> Self {
        Self { seq: Some(seq), time: None, body: LogBody::Other }
    }

    /// A catalog entry.
    pub fn catalog(seq: u64, child_id: SessionId, mode: CatalogMode, label: &str) -> Self {
        let entry = CatalogEntry { child_id, mode, label: Label::new(label) };
        Self { body: LogBody::Catalog(entry), ..Self::other(seq) }
    }
}

impl<'de> Deserialize<'de> for LogEvent {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "a session event is an object with a `type`")]
        enum Form {
            Host(Box<HostEvent>),
            Ours { seq: Option<u64>, time: Option<Timestamp>, body: LogBody },
        }
        Ok(match Form::deserialize(from)? {
            Form::Host(event) => (*event).into(),
            Form::Ours { seq, time, body } => Self { seq, time, body },
        })
    }
}

/// A log event as the host writes it, before any check.
#[derive(Deserialize)]
pub struct HostEvent {
    #[serde(rename = "type")]
    kind: SmolStr,
    #[serde(default)]
    seq: Optional<u64>,
    #[serde(default)]
    time: Optional<f64>,
    #[serde(default)]
    data: Optional<HostData>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HostData {
    version: Optional<u64>,
    child_id: Optional<SessionId>,
    child_created_at: Optional<u64>,
    mode: Optional<CatalogMode>,
    label: Optional<String>,
    run_id: Optional<RunId>,
    name: Optional<String>,
    seq: Optional<u32>,
    phase: Optional<String>,
    outcome: Optional<String>,
    stop_reason: Optional<StopReason>,
}

impl From<HostEvent> for LogEvent {
    fn from(event: HostEvent) -> Self {
        let seq = event.seq.get().copied().filter(|seq| *seq < SEQ_LIMIT);
        let time = event.time.get().map(|millis| Timestamp::from_millis(*millis as i64));
        // Some logs carry neither seq nor time. An event with a seq needs both.
        let placed =
            if event.seq.is_absent() { !event.time.is_bad() } else { seq.and(time).is_some() };
        let data = event.data.into_option().filter(|_| placed);
        let body = match event.kind.strip_prefix("tool-workflow/") {
            Some(step) => data.and_then(|data| data.run_event(step)),
            None if event.kind == "subagent/catalog" => data.and_then(HostData::catalog_entry),
            None => placed.then_some(LogBody::Other).or(seq.map(|_| LogBody::Other)),
        };
        Self { seq, time, body: body.unwrap_or(LogBody::Malformed) }
    }
}

impl HostData {
    fn catalog_entry(self) -> Option<LogBody> {
        // The versions that name their children kept the fields of version 0.
        self.version.get().filter(|version| **version == 0 || self.name.get().is_some())?;
        self.child_created_at.get()?;
        Some(LogBody::Catalog(CatalogEntry {
            child_id: self.child_id.into_option()?,
            mode: self.mode.into_option()?,
            label: self.label.get().and_then(|raw| Label::new(raw)),
        }))
    }

    fn run_event(self, step: &str) -> Option<LogBody> {
        let text = |raw: &Optional<String>, chars_max| {
            raw.get().map(|raw| SmolStr::from(clean_text(raw, chars_max)))
        };
        let required = |raw, chars_max| text(raw, chars_max).filter(|text| !text.is_empty());
        let member =
            self.seq.get().copied().filter(|seq| (1..SEQ_LIMIT).contains(&u64::from(*seq)));
        let event = match step {
            "run-start" => RunEvent::Started { name: required(&self.name, NAME_CHARS_MAX)? },
            "agent-start" => RunEvent::MemberStarted {
                member: member?,
                label: required(&self.label, LABEL_CHARS_MAX)?,
                phase: text(&self.phase, LABEL_CHARS_MAX),
                child: self.child_id.get()?.clone(),
            },
            "agent-end" => RunEvent::MemberEnded {
                member: member?,
                outcome: required(&self.outcome, LABEL_CHARS_MAX)?,
            },
            "run-end" => RunEvent::Ended { reason: *self.stop_reason.get()? },
            _ => return Some(LogBody::Other),
        };
        Some(LogBody::Run(self.run_id.into_option()?, event))
    }
}
