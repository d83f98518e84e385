//! All that a judge is shown, and the hashes that name it.

use sha2::{Digest, Sha256};

use super::{
    CheckReport, ENTRY_CHARS_MAX, EvidenceSummary, FileChange, Redactor, Snapshot, Trace,
    excerpt::{Excerpt, MARGIN},
    trace::absorb,
    workspace,
};

/// More than a card can hold, so only the statement of a large team is ever cut.
const STATEMENT_CHARS_MAX: usize = 100_000;

/// The task, the run's trace and what the host saw for itself, all redacted and quoted.
#[derive(Clone)]
pub struct Evidence {
    pub(super) task: String,
    pub(super) trace: Trace,
    /// The host's own observations: checks, then changed files.
    pub(super) observed: String,
    pub(super) summary: EvidenceSummary,
}

/// What the host saw of a run, apart from its session.
#[derive(Debug, Clone, Default)]
pub struct Observed {
    /// The checks that ran.
    pub checks: Vec<CheckReport>,
    /// The workspace as it is now.
    pub snapshot: Option<Snapshot>,
    /// How it changed since the run began, if that is known.
    pub changes: Option<Vec<FileChange>>,
    /// Why it is not known, redacted.
    pub workspace_error: Option<String>,
    /// A hash of the metadata of all files, as the checks left them.
    pub fingerprint: Option<String>,
}

impl Evidence {
    /// Puts the parts together.
    pub fn assemble(statement: &str, trace: Trace, seen: &Observed, redactor: &Redactor) -> Self {
        let task = redactor.quoted(statement.trim(), STATEMENT_CHARS_MAX);
        // The output is cut already; the slack spares it a second mark.
        let output = |check: &CheckReport| redactor.quoted(&check.output, 2 * ENTRY_CHARS_MAX);
        let checks = seen.checks.iter().map(|check| format!("{check}\n{}", output(check)));
        let changes = match &seen.changes {
            Some(changes) => workspace::render(changes, redactor),
            None => {
                let cause = seen.workspace_error.iter().map(|cause| format!("\n{MARGIN}{cause}"));
                cause.fold("The changes to the workspace are not known.".to_owned(), |text, it| {
                    text + &it
                })
            }
        };
        let observed = checks.chain([changes]).collect::<Vec<_>>().join("\n\n");

        let hash = Sha256::digest([&*task, &trace.text, &observed].join("\0"));
        let summary = EvidenceSummary {
            chars: trace.text.chars().count(),
            omitted_characters: trace.omitted_characters,
            entries: trace.entries,
            hash: hex::encode(hash),
            from_seq: trace.span.map(|(first, _)| first),
            to_seq: trace.span.map(|(_, last)| last),
            workspace_files: seen.changes.as_ref().map(Vec::len),
            workspace_error: seen.workspace_error.clone(),
            fingerprint: seen.fingerprint.clone(),
            work_hash: Some(work_hash(&trace, seen.snapshot.as_ref())),
        };
        Self { task, trace, observed, summary }
    }

    /// What is recorded of it.
    pub fn summary(&self) -> &EvidenceSummary {
        &self.summary
    }
}

/// What a pass is bound to: the tool calls so far and the workspace's content.
pub(super) fn work_hash(trace: &Trace, snapshot: Option<&Snapshot>) -> String {
    let mut digest = Sha256::new_with_prefix(trace.calls);
    absorb(&mut digest, snapshot.map(Snapshot::content_id));
    hex::encode(digest.finalize())
}

/// The words of quoted text, singly spaced and without margins. A quote is looked for in this.
pub(super) fn words(quoted: &str) -> String {
    let words = quoted.split_whitespace().filter(|word| *word != MARGIN.trim_end());
    words.collect::<Vec<_>>().join(" ")
}
