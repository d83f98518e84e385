use flowledger_ledger::{ids::HostName, time::Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    Findings, HookEvent, Malformed, claude_code, codex, dsh,
    json::{self, Field, Number, Text},
    opencode,
};

/// Reads any host's log, a record at a time. Store it to go on later from the same line.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum LogReader {
    /// A Claude Code transcript.
    ClaudeCode(claude_code::Transcript),
    /// A Codex rollout.
    Codex(codex::Rollout),
    /// Codex's index of thread titles.
    CodexTitles,
    /// A dsh session log.
    Dsh(dsh::SessionLog),
    /// OpenCode's events, run output or exports.
    OpenCode(opencode::EventLog),
    /// Captured hook payloads of Claude Code or Codex.
    Hooks(HostName),
}

/// The fields that tell hosts apart.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a", rename_all = "camelCase")]
struct Marks<'a> {
    r#type: Text<'a>,
    id: Text<'a>,
    version: Number<'a>,
    created_at: Number<'a>,
    timestamp: Text<'a>,
    payload: Field<'a, ()>,
    data: Field<'a, ()>,
    session_id: Text<'a>,
    leaf_uuid: Text<'a>,
    snapshot: Field<'a, ()>,
    subtype: Text<'a>,
    #[serde(rename = "hook_event_name")]
    hook: Text<'a>,
    #[serde(rename = "session_id")]
    root_id: Text<'a>,
    #[serde(rename = "thread_id")]
    thread_id: Text<'a>,
    #[serde(rename = "thread_name")]
    thread_name: Text<'a>,
}

impl Marks<'_> {
    fn refuse_console_output(&self) -> Result<(), Malformed> {
        let (command, instead) = match &*self.r#type.or_empty() {
            "thread.started" if self.thread_id.is_given() => {
                ("codex exec --json", "~/.codex/sessions")
            }
            "system" | "result" if self.subtype.is_given() && self.root_id.is_given() => {
                ("claude --print", "~/.claude/projects")
            }
            _ => return Ok(()),
        };
        Err(Malformed::NoLog { command, instead })
    }
}

impl LogReader {
    /// The reader for a log that opens with `record`, which it has yet to read. `None` if no host
    /// writes such a record, though a later one may still tell.
    pub fn recognise(record: &str) -> Result<Option<Self>, Malformed> {
        let record = &*json::repair(record);
        let marks = json::record::<Marks<'_>>(record);
        if let Ok(marks) = &marks {
            if marks.hook.is_given() && marks.root_id.is_given() {
                return Ok(HookEvent::host_of(record).map(Self::Hooks));
            }
            if let Some(reader) = Self::by_type(marks) {
                return Ok(Some(reader));
            }
            if marks.thread_name.is_given() && marks.id.is_given() {
                return Ok(Some(Self::CodexTitles));
            }
            marks.refuse_console_output()?;
        }
        if opencode::EventLog::recognises(record) {
            return Ok(Some(Self::OpenCode(opencode::EventLog::default())));
        }
        marks.map(|_| None)
    }

    fn by_type(marks: &Marks<'_>) -> Option<Self> {
        let dated_as_dsh = marks.created_at.is_given() || !marks.timestamp.is_given();
        let is_numbered = marks.version.raw().is_some_and(|json| json.parse::<u64>().is_ok());
        let claude_code = match &*marks.r#type.get()? {
            "session" if marks.id.is_given() && is_numbered && dated_as_dsh => {
                return Some(Self::Dsh(dsh::SessionLog::default()));
            }
            "session_meta" | "response_item" if marks.payload.is_given() => {
                return Some(Self::Codex(codex::Rollout::default()));
            }
            // A log whose header is damaged cannot be read, but its owner should hear of that.
            "turn/start" | "tool/call" if marks.data.is_given() => {
                return Some(Self::Dsh(dsh::SessionLog::default()));
            }
            "summary" => marks.leaf_uuid.is_given(),
            "file-history-snapshot" => marks.snapshot.is_given(),
            "user" | "assistant" | "system" | "attachment" | "progress" | "queue-operation"
            | "mode" | "permission-mode" | "ai-title" | "custom-title" | "last-prompt" => {
                marks.session_id.is_given()
            }
            _ => false,
        };
        claude_code.then(|| Self::ClaudeCode(claude_code::Transcript::default()))
    }

    /// The host that wrote the log.
    pub fn host(&self) -> HostName {
        match self {
            Self::ClaudeCode(_) => claude_code::HOST,
            Self::Codex(_) | Self::CodexTitles => codex::HOST,
            Self::Dsh(_) => dsh::HOST,
            Self::OpenCode(_) => opencode::HOST,
            Self::Hooks(host) => host.clone(),
        }
    }

    /// For a log that copies another, where only that other can show how far: a time by which it
    /// sorts after any such copy that it copies.
    pub fn forked_at(&self) -> Option<Timestamp> {
        match self {
            Self::ClaudeCode(transcript) => transcript.continued_at(),
            Self::Codex(rollout) => rollout.forked_at(),
            _ => None,
        }
    }

    /// Reads the next record. `tools` matters only to dsh.
    pub fn read(
        &mut self,
        record: &str,
        tools: &dsh::DispatchTools,
        found: &mut Findings,
    ) -> Result<(), Malformed> {
        match self {
            Self::ClaudeCode(transcript) => transcript.read(record, found),
            Self::Codex(rollout) => rollout.read(record, found),
            Self::Dsh(log) => log.read(record, tools, found),
            Self::OpenCode(log) => log.read(record, found),
            Self::CodexTitles => codex::read_title(record, found),
            Self::Hooks(_) => {
                let first_new = found.observations.len();
                found.observations.extend(HookEvent::parse(record)?.observations);
                found.note_unknown_shapes(first_new, || None);
                Ok(())
            }
        }
    }

    /// Adds the summaries of the sessions whose records it has read. Call it after the last record
    /// at hand.
    pub fn summarize(&mut self, found: &mut Findings) {
        match self {
            Self::ClaudeCode(transcript) => transcript.summarize(found),
            Self::Codex(rollout) => rollout.summarize(found),
            Self::Dsh(log) => log.summarize(found),
            Self::OpenCode(log) => log.summarize(found),
            Self::CodexTitles | Self::Hooks(_) => {}
        }
    }
}
