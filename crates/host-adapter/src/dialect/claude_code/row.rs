//! One row of a transcript.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, Match, packed};
use flowledger_ledger::{ids::SessionId, signal::JobDone, time::Timestamp};
use serde::Deserialize;

use super::{
    Input, notification,
    outcome::{Outcome, RequestUsage},
    teammate::{self, TeammateEnding},
};
use crate::dialect::{
    Malformed,
    json::{Content, Flag, List, Nested, Text},
};

const NOTIFICATION: &str = "task-notification";
/// Rows of earlier versions may lack the `origin` that marks a notification as the host's.
const FIRST_VERSION_WITH_ORIGIN: [u32; 3] = [2, 1, 100];

/// Text that shows what a row may hold, without parsing it.
#[derive(Debug, Clone, Copy)]
enum Cue {
    /// A call of one of our tools, a notice or a title.
    Relevant,
    Assistant,
    User,
    ToolResult,
    Outcome,
    AgentId,
    Timestamp,
}

const CUES: [(&str, Cue); 17] = [
    ("\"Agent\"", Cue::Relevant),
    ("\"Task\"", Cue::Relevant),
    ("\"SendMessage\"", Cue::Relevant),
    ("\"Skill\"", Cue::Relevant),
    ("\"TaskStop\"", Cue::Relevant),
    ("\"TaskOutput\"", Cue::Relevant),
    ("\"AgentOutputTool\"", Cue::Relevant),
    ("-notification", Cue::Relevant),
    ("idle_notification", Cue::Relevant),
    ("shutdown_approved", Cue::Relevant),
    ("-title\"", Cue::Relevant),
    ("\"assistant\"", Cue::Assistant),
    ("\"user\"", Cue::User),
    ("\"tool_result\"", Cue::ToolResult),
    ("\"toolUseResult\"", Cue::Outcome),
    ("\"agentId\"", Cue::AgentId),
    ("\"timestamp\"", Cue::Timestamp),
];

/// Twenty times as fast as [`CUE_FINDER`], but absent on a processor without SIMD.
static SIMD_CUE_FINDER: LazyLock<Option<packed::Searcher>> =
    LazyLock::new(|| packed::Searcher::new(CUES.map(|(text, _)| text)));
static CUE_FINDER: LazyLock<AhoCorasick> = LazyLock::new(|| {
    AhoCorasick::new(CUES.map(|(text, _)| text))
        .expect("a few short patterns are within its limits")
});

/// The cues in a row. Parsing every row would be most of an import's work.
#[derive(Default)]
pub(super) struct Cues {
    pub(super) is_relevant: bool,
    pub(super) has_assistant: bool,
    pub(super) has_user: bool,
    pub(super) has_tool_result: bool,
    pub(super) has_agent_id: bool,
    /// The last time in the row, which is the row's own unless its outcome has one.
    timestamp_index: Option<usize>,
}

impl Cues {
    pub(super) fn scan(row: &str) -> Self {
        match &*SIMD_CUE_FINDER {
            Some(finder) => Self::from_matches(row, finder.find_iter(row)),
            None => Self::from_matches(row, CUE_FINDER.find_iter(row)),
        }
    }

    fn from_matches(row: &str, matches: impl Iterator<Item = Match>) -> Self {
        let mut cues = Self::default();
        let mut is_in_outcome = false;
        for found in matches {
            match CUES[found.pattern()].1 {
                Cue::Relevant => cues.is_relevant = true,
                Cue::Assistant => cues.has_assistant = true,
                Cue::User => cues.has_user = true,
                Cue::ToolResult => cues.has_tool_result = true,
                Cue::Outcome => is_in_outcome = true,
                Cue::AgentId if is_in_outcome => cues.is_relevant = true,
                Cue::AgentId => cues.has_agent_id = !row[found.end()..].starts_with(":null"),
                Cue::Timestamp if is_in_outcome && cues.timestamp_index.is_some() => {}
                Cue::Timestamp => cues.timestamp_index = Some(found.end()),
            }
        }
        cues
    }

    pub(super) fn parse_timestamp(&self, row: &str) -> Option<Timestamp> {
        let value =
            row[self.timestamp_index?..].trim_start_matches([':', ' ']).strip_prefix('"')?;
        let instant: jiff::Timestamp = value.split_once('"')?.0.parse().ok()?;
        Some(Timestamp::from_millis(instant.as_millisecond()))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a", rename_all = "camelCase")]
pub(super) struct Row<'a> {
    pub(super) r#type: Text<'a>,
    pub(super) session_id: Text<'a>,
    pub(super) session_kind: Text<'a>,
    pub(super) agent_id: Text<'a>,
    pub(super) is_sidechain: Flag<'a>,
    pub(super) uuid: Text<'a>,
    pub(super) timestamp: Text<'a>,
    pub(super) version: Text<'a>,
    pub(super) cwd: Text<'a>,
    pub(super) forked_from: Nested<'a, Origin<'a>>,
    pub(super) message: Nested<'a, Message<'a>>,
    pub(super) request_id: Text<'a>,
    pub(super) is_api_error_message: Flag<'a>,
    pub(super) tool_use_result: Nested<'a, Outcome<'a>>,
    pub(super) tool_denial_kind: Text<'a>,
    pub(super) ai_title: Text<'a>,
    pub(super) custom_title: Text<'a>,
    #[serde(rename = "parentToolUseID")]
    pub(super) parent_tool_use_id: Text<'a>,
    pub(super) data: Nested<'a, Progress<'a>>,
    origin: Nested<'a, Origin<'a>>,
    attachment: Nested<'a, Attachment<'a>>,
    operation: Text<'a>,
    content: Content<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(super) struct Message<'a> {
    pub(super) id: Text<'a>,
    pub(super) model: Text<'a>,
    pub(super) stop_reason: Text<'a>,
    pub(super) usage: Nested<'a, RequestUsage<'a>>,
    pub(super) content: List<'a, Block<'a>>,
}

impl<'a> Message<'a> {
    pub(super) fn get_text(&self) -> std::borrow::Cow<'a, str> {
        Content::text(self.content.cast())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(super) struct Block<'a> {
    pub(super) r#type: Text<'a>,
    pub(super) id: Text<'a>,
    pub(super) name: Text<'a>,
    pub(super) input: Nested<'a, Input<'a>>,
    pub(super) tool_use_id: Text<'a>,
    pub(super) is_error: Flag<'a>,
    pub(super) content: Content<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a", rename_all = "camelCase")]
pub(super) struct Progress<'a> {
    pub(super) r#type: Text<'a>,
    pub(super) agent_id: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a", rename_all = "camelCase")]
pub(super) struct Origin<'a> {
    kind: Text<'a>,
    session_id: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a", rename_all = "camelCase")]
struct Attachment<'a> {
    r#type: Text<'a>,
    command_mode: Text<'a>,
    prompt: Content<'a>,
    messages: List<'a, Mail<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Mail<'a> {
    from: Text<'a>,
    text: Text<'a>,
    summary: Text<'a>,
}

impl Row<'_> {
    /// The session that wrote the row. A row that a fork copied still speaks for the original.
    pub(super) fn get_author(&self) -> Result<SessionId, Malformed> {
        let root = self.forked_from.fields().session_id.or(self.session_id);
        self.agent_id.or(root).id("sessionId")
    }

    /// Any tool's output can quote a notification, so only the host's own carriers count.
    pub(super) fn read_notifications(&self) -> Vec<JobDone> {
        match &*self.r#type.or_empty() {
            "queue-operation" if self.operation.is("enqueue") => {
                notification::read_unmarked(&self.content.text())
            }
            "user" if self.origin.fields().kind.is(NOTIFICATION) => {
                notification::read_marked(&self.message.fields().get_text())
            }
            "user" if !self.origin.is_given() && self.predates_origin() => {
                notification::read_unmarked(&self.message.fields().get_text())
            }
            "attachment" => {
                let queued = self.attachment.fields();
                match queued.command_mode.get().as_deref() {
                    _ if !queued.r#type.is("queued_command") => Vec::new(),
                    Some(NOTIFICATION) => notification::read_marked(&queued.prompt.text()),
                    Some(_) => Vec::new(),
                    None => notification::read_unmarked(&queued.prompt.text()),
                }
            }
            _ => Vec::new(),
        }
    }

    pub(super) fn read_teammate_endings(&self) -> Vec<TeammateEnding> {
        let attachment = self.attachment.fields();
        if attachment.r#type.is("teammate_mailbox") {
            let from_host = attachment.messages.objects().filter(|mail| !mail.summary.is_given());
            let read = |mail: Mail<'_>| teammate::read_body(&mail.from.get()?, &mail.text.get()?);
            return from_host.filter_map(read).collect();
        }
        if self.r#type.is("user") && !self.origin.fields().kind.is("human") {
            return teammate::read_messages(&self.message.fields().get_text());
        }
        Vec::new()
    }

    fn predates_origin(&self) -> bool {
        // A child's first user row is its prompt, which a model wrote.
        let version = self.version.get().filter(|_| !self.is_sidechain.is_set());
        version.is_some_and(|version| {
            let numbers = version.split('.').map(|number| number.parse().unwrap_or(u32::MAX));
            numbers.lt(FIRST_VERSION_WITH_ORIGIN)
        })
    }
}
