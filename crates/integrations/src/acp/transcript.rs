//! What a session said and did in its present execution, for the gate. It is never stored.

use std::collections::VecDeque;

use flowledger::acceptance::{Entry, Redactor, Step};

/// A longer text keeps its two ends. They are far more than a judge is shown, so the redactor
/// sees whole whatever is.
const TEXT_BYTES_MAX: usize = 128 * 1024;
/// Past this, the oldest entries go.
const BYTES_MAX: usize = 16 * 1024 * 1024;

#[derive(Default)]
pub(super) struct Transcript {
    entries: VecDeque<Entry>,
    first_seq: u64,
    bytes: usize,
}

impl Transcript {
    pub(super) fn push(&mut self, entry: Entry) {
        self.bytes += size(&entry);
        self.entries.push_back(entry);
        self.trim();
    }

    /// Adds a piece of a streamed message to the message so far.
    pub(super) fn stream(&mut self, speaker: fn(String) -> Entry, piece: &str) {
        match (self.entries.back_mut(), speaker(String::new())) {
            (Some(Entry::Agent(text)), Entry::Agent(_))
            | (Some(Entry::User(text)), Entry::User(_))
                if text.len() + piece.len() <= TEXT_BYTES_MAX =>
            {
                text.push_str(piece);
                self.bytes += piece.len();
                self.trim();
            }
            _ => self.push(speaker(clipped(piece))),
        }
    }

    /// Forgets what came before the last message that holds `prompt`, before or after redaction.
    pub(super) fn begin_at(&mut self, prompt: &str, redactor: &Redactor) {
        let contains = |text: &str| text.contains(prompt) || redactor.redact(text).contains(prompt);
        let holds = |entry: &Entry| matches!(entry, Entry::User(text) if contains(text));
        for _ in 0..self.entries.iter().rposition(holds).unwrap_or(0) {
            self.pop();
        }
    }

    pub(super) fn clear(&mut self) {
        *self = Self::default();
    }

    /// Up to `limit` steps below `before`, newest first.
    pub(super) fn page(&self, before: Option<u64>, limit: usize) -> Vec<Step> {
        let end = self.first_seq + self.entries.len() as u64;
        let seqs = self.first_seq..before.map_or(end, |before| before.min(end));
        let entry = |seq| self.entries[(seq - self.first_seq) as usize].clone();
        seqs.rev().take(limit).map(|seq| Step { seq, time: None, entry: entry(seq) }).collect()
    }

    fn trim(&mut self) {
        while self.bytes > BYTES_MAX {
            self.pop();
        }
    }

    fn pop(&mut self) {
        self.bytes -= self.entries.pop_front().as_ref().map_or(0, size);
        self.first_seq += 1;
    }
}

fn size(entry: &Entry) -> usize {
    size_of::<Entry>()
        + match entry {
            Entry::User(text) | Entry::Agent(text) => text.len(),
            Entry::ToolCall { name, arguments } => name.len() + arguments.len(),
            Entry::ToolResult { output, .. } => output.len(),
            _ => 0,
        }
}

pub(super) fn clipped(text: &str) -> String {
    if text.len() <= TEXT_BYTES_MAX {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(TEXT_BYTES_MAX / 2);
    let tail = text.ceil_char_boundary(text.len() - TEXT_BYTES_MAX / 2);
    format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..])
}
