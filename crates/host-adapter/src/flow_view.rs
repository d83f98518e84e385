//! The newest rows of `agent-flow.jsonl`, with their summary and a digest for the model.
//!
//! The JSON form is that of the mstar-harness plugin, so that its readers work unchanged.

use std::{cmp::Reverse, collections::BTreeMap};

pub use flowledger_ledger::read_model::{FlowRow, Identity, RowKind};
use flowledger_ledger::{
    event::{Ending, GateVerdict, Verdict},
    text::clean_text,
};
use serde::{Serialize, Serializer};
use smol_str::SmolStr;

/// How many rows a view holds unless its reader asks otherwise.
pub const DEFAULT_LIMIT: usize = 50;
const DIGEST_ROLES_MAX: usize = 5;
const DIGEST_NAME_CHARS_MAX: usize = 64;
const LINK: &str = "subagent-link";

/// The last rows of one workflow.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct FlowView {
    /// Newest first.
    pub events: Vec<FlowRow>,
    /// Counts each event once. Largest count first, then by the bytes of role and outcome.
    pub summary: Vec<Tally>,
    /// How many lines among the events were no valid rows.
    #[serde(skip)]
    pub skipped: usize,
}

/// How many rows of a view share a bucket and an outcome.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Tally {
    /// Whose rows they are.
    pub role: Bucket,
    /// Their verdict or outcome, or else their kind.
    pub outcome: &'static str,
    /// How many there are.
    pub count: usize,
}

/// What the summary groups rows by. In JSON it is a plain string.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bucket {
    /// The dispatches and links of a role. Settles count under the empty role.
    Role(SmolStr),
    /// Workflow runs and verdicts, which a role named `workflow` is never added to.
    Workflow,
}

impl Bucket {
    /// The role, or `workflow`.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Role(role) => role,
            Self::Workflow => "workflow",
        }
    }
}

impl Serialize for Bucket {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.as_str())
    }
}

impl FlowView {
    /// The last `limit` valid rows among `lines`, which come oldest first.
    pub fn from_lines<L>(lines: L, limit: usize) -> Self
    where
        L: IntoIterator<Item: AsRef<str>, IntoIter: DoubleEndedIterator>,
    {
        let mut read = 0;
        let newest_first = lines.into_iter().rev().inspect(|_| read += 1);
        let events: Vec<_> =
            newest_first.filter_map(|line| FlowRow::parse(line.as_ref())).take(limit).collect();
        let mut counts = BTreeMap::new();
        for row in &events {
            *counts.entry(tallied_as(row)).or_default() += 1;
        }
        let mut summary: Vec<_> = counts
            .into_iter()
            .map(|((role, outcome), count)| Tally { role, outcome, count })
            .collect();
        fn rank(tally: &Tally) -> (Reverse<usize>, &str, &str) {
            (Reverse(tally.count), tally.role.as_str(), tally.outcome)
        }
        summary.sort_by(|left, right| rank(left).cmp(&rank(right)));
        Self { skipped: read - events.len(), events, summary }
    }

    /// One short line for the model: how many rows, the busiest roles and the latest dispatch.
    /// `None` for an empty view.
    pub fn digest(&self) -> Option<String> {
        let mut parts = vec![match self.events.len() {
            0 => return None,
            1 => "agent flow: 1 event".to_owned(),
            count => format!("agent flow: {count} events"),
        }];
        let roles = self.busiest_roles();
        parts.extend((!roles.is_empty()).then(|| format!("by role: {}", roles.join(", "))));
        parts.extend(self.events.iter().find_map(|row| {
            let RowKind::Dispatch { identity, verdict, .. } = &row.kind else { return None };
            let role = row.role();
            let role = if role.is_empty() { "no role" } else { role.as_str() };
            let names = [Some(role), identity.plan_id.as_deref(), identity.task_id.as_deref()];
            let names: Vec<_> = names.into_iter().flatten().map(in_one_line).collect();
            Some(format!("latest dispatch: {} ({})", names.join(" "), verdict_word(*verdict)))
        }));
        Some(parts.join("; "))
    }

    fn busiest_roles(&self) -> Vec<String> {
        let mut totals = BTreeMap::<_, usize>::new();
        for Tally { role, outcome, count } in &self.summary {
            if !role.as_str().is_empty() && *outcome != LINK {
                *totals.entry(role).or_default() += count;
            }
        }
        let mut totals: Vec<_> = totals.into_iter().collect();
        totals.sort_by_key(|&(role, count)| (Reverse(count), role.as_str()));
        let shown = totals.into_iter().take(DIGEST_ROLES_MAX).map(|(role, count)| match role {
            Bucket::Role(role) => format!("{} {count}", in_one_line(role)),
            Bucket::Workflow => format!("(workflow) {count}"),
        });
        shown.collect()
    }
}

/// Roles and plans come from prompts, and must not add lines to the model's context.
fn in_one_line(name: &str) -> String {
    let breaks = |letter: char| letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}');
    clean_text(&name.replace(breaks, " "), DIGEST_NAME_CHARS_MAX).into_owned()
}

fn tallied_as(row: &FlowRow) -> (Bucket, &'static str) {
    let own = || Bucket::Role(row.role().as_str().into());
    match row.kind {
        RowKind::Dispatch { verdict, .. } => (own(), verdict_word(verdict)),
        RowKind::Settle { outcome, .. } => (Bucket::Role(SmolStr::default()), ending_word(outcome)),
        RowKind::SubagentLink { .. } => (own(), LINK),
        RowKind::WorkflowVerdict { verdict, .. } => (Bucket::Workflow, gate_word(verdict)),
        RowKind::WorkflowRun { .. } => (Bucket::Workflow, "workflow-run"),
        RowKind::WorkflowAgent { .. } => (Bucket::Workflow, "workflow-agent"),
        RowKind::WorkflowRunEnd { .. } => (Bucket::Workflow, "workflow-run-end"),
    }
}

fn verdict_word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Ok => "ok",
        Verdict::Advisory => "advisory",
        Verdict::Denied => "denied",
    }
}

fn ending_word(ending: Ending) -> &'static str {
    match ending {
        Ending::Ok => "ok",
        Ending::Error => "error",
        Ending::Cancelled | Ending::Denied => "denied",
    }
}

fn gate_word(verdict: GateVerdict) -> &'static str {
    match verdict {
        GateVerdict::Ok => "ok",
        GateVerdict::Advisory => "advisory",
        GateVerdict::Ask => "ask",
        GateVerdict::Denied => "denied",
    }
}
