//! The part of a session that belongs to one execution, rendered for a judge.

use flowledger_ledger::{ids::SessionId, time::Timestamp};
use sha2::{Digest, Sha256};

use super::{Entry, GOAL_TOOL, Redactor, Step, Transcripts, Unreadable, excerpt::Excerpt};

/// A longer entry keeps its head and its tail.
pub const ENTRY_CHARS_MAX: usize = 4_000;
/// A longer trace keeps its newest entries.
pub const TRACE_CHARS_MAX: usize = 80_000;
/// Messages get no more of the trace than this, so talk cannot push out what tools returned.
const TALK_CHARS_MAX: usize = TRACE_CHARS_MAX / 2;
const NOTICE_CHARS_MAX: usize = 100;
const NAME_CHARS_MAX: usize = 100;
const PAGE_STEPS: usize = 128;

/// Where an execution begins in its session, which may have served earlier ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Window {
    /// When the execution started.
    pub started_at: Timestamp,
    /// The session's last event before the prompt was sent, if known.
    pub after_seq: Option<u64>,
}

impl Window {
    fn holds(self, step: &Step) -> bool {
        match self.after_seq {
            Some(after) => step.seq > after,
            None => step.time.is_none_or(|time| time >= self.started_at),
        }
    }
}

/// An execution's entries: redacted, quoted, bounded and oldest first.
#[derive(Clone, Default)]
pub struct Trace {
    pub(super) text: String,
    pub(super) entries: usize,
    pub(super) omitted_characters: usize,
    /// The first and last seq of the window.
    pub(super) span: Option<(u64, u64)>,
    /// A digest of every tool call in the window, shown or not, but for the goal tool's.
    pub(super) calls: [u8; 32],
}

impl Trace {
    /// Reads the window backwards. What came before it is never read.
    pub async fn read(
        transcripts: &dyn Transcripts,
        session: &SessionId,
        window: Window,
        redactor: &Redactor,
    ) -> Result<Self, Unreadable> {
        let mut draft = Draft::default();
        loop {
            let before = draft.trace.span.map(|(oldest, _)| oldest);
            let page = transcripts.page(session, before, PAGE_STEPS).await?;
            let inside = page.iter().take_while(|step| window.holds(step)).count();
            for step in &page[..inside] {
                draft.prepend(step, redactor)?;
            }
            if page.is_empty() || inside < page.len() {
                return Ok(draft.finish());
            }
            if inside >= PAGE_STEPS {
                tokio::task::yield_now().await;
            }
        }
    }

    /// The text that a judge reads.
    pub fn text(&self) -> &str {
        &self.text
    }
}

#[derive(Default)]
struct Draft {
    trace: Trace,
    newest_first: Vec<String>,
    chars: usize,
    talk_chars: usize,
    is_full: bool,
    calls: Sha256,
}

impl Draft {
    fn prepend(&mut self, step: &Step, redactor: &Redactor) -> Result<(), Unreadable> {
        let (oldest, _) = self.trace.span.get_or_insert((u64::MAX, step.seq));
        if step.seq >= *oldest {
            return Err(Unreadable("the host did not list events newest first".to_owned()));
        }
        *oldest = step.seq;
        let Some((kind, name, text)) = step.entry.parts() else { return Ok(()) };
        self.trace.entries += 1;

        let is_talk = match &step.entry {
            Entry::ToolCall { name, arguments } if name != GOAL_TOOL => {
                absorb(&mut self.calls, [name, arguments]);
                false
            }
            entry => !matches!(entry, Entry::ToolResult { .. }),
        };
        if !(self.is_full || is_talk && self.talk_chars >= TALK_CHARS_MAX) {
            let name = name.map(|name| format!(" {:?}", redactor.line(name, NAME_CHARS_MAX)));
            let (seq, name) = (step.seq, name.unwrap_or_default());
            let entry =
                format!("#{seq} {kind}{name}\n{}\n\n", redactor.quoted(text, ENTRY_CHARS_MAX));
            let chars = entry.chars().count();
            self.is_full = self.chars + chars > TRACE_CHARS_MAX - NOTICE_CHARS_MAX;
            if !self.is_full {
                self.chars += chars;
                self.talk_chars += if is_talk { chars } else { 0 };
                self.newest_first.push(entry);
                return Ok(());
            }
        }
        self.trace.omitted_characters += text.chars().count();
        Ok(())
    }

    fn finish(mut self) -> Trace {
        let omitted = self.trace.entries - self.newest_first.len();
        if omitted > 0 {
            self.newest_first.push(format!("[{omitted} earlier entries left out]\n\n"));
        }
        let text: String = self.newest_first.into_iter().rev().collect();
        Trace {
            text: text.trim_end().to_owned(),
            calls: self.calls.finalize().into(),
            ..self.trace
        }
    }
}

/// Hashes `parts` with their lengths, so that no two lists run together alike.
pub(super) fn absorb(digest: &mut Sha256, parts: impl IntoIterator<Item: AsRef<[u8]>>) {
    for part in parts {
        digest.update((part.as_ref().len() as u64).to_le_bytes());
        digest.update(part);
    }
}
