//! A tree as text, for people to read.

use std::fmt;

use flowledger_ledger::read_model::{Dispatch, Status};

use super::{Node, NodeKind, Tree};

/// Deeper nodes show their depth as a number, so that a long chain does not print a square.
const DRAWN_DEPTH_MAX: usize = 24;

/// How a piece of a line stands out, where the output has styles.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    /// Not at all.
    Plain,
    /// As a name.
    Strong,
    /// As an aside.
    Faint,
    /// In this status's colour.
    Status(Status),
}

impl Tree {
    /// Each node with its line of the drawing, in pieces. What hosts wrote is not escaped in them.
    pub fn outline(&self) -> impl Iterator<Item = (&Node, Vec<(Tone, String)>)> {
        // For each ancestor below the root, whether more siblings follow it.
        let mut rails = Vec::new();
        let is_cancelled = |node: &Node| matches!(&node.kind, NodeKind::Dispatch(found) if found.status == Status::Cancelled);
        let status_width =
            if self.nodes.iter().any(is_cancelled) { "cancelled" } else { "running" }.len();
        self.nodes.iter().map(move |node| {
            rails.truncate(node.depth.saturating_sub(1));
            let mut pieces = vec![(Tone::Faint, branch(node, &rails))];
            pieces.extend(title(node, status_width));
            rails.extend((node.depth > 0).then_some(!node.is_last));
            (node, pieces)
        })
    }
}

/// The drawing, one node a line, safe to print on a terminal.
impl fmt::Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nodes.is_empty() {
            return writeln!(f, "no dispatches");
        }
        for (_, pieces) in self.outline() {
            pieces.iter().try_for_each(|(_, text)| f.write_str(&crate::escape(text)))?;
            writeln!(f)?;
        }
        Ok(())
    }
}

fn branch(node: &Node, rails: &[bool]) -> String {
    let drawn = rails.iter().take(DRAWN_DEPTH_MAX);
    let rails: String = drawn.map(|goes_on| if *goes_on { "│  " } else { "   " }).collect();
    let fork = if node.is_last { "└─ " } else { "├─ " };
    match node.depth {
        0 => String::new(),
        depth if depth > DRAWN_DEPTH_MAX + 1 => format!("{rails}[{depth}]{fork}"),
        _ => format!("{rails}{fork}"),
    }
}

fn title(Node { kind, totals, .. }: &Node, status_width: usize) -> Vec<(Tone, String)> {
    match kind {
        NodeKind::Root { session, .. } => {
            let noun = if totals.dispatches == 1 { "dispatch" } else { "dispatches" };
            let mut about = format!("  {} {noun}", totals.dispatches);
            if totals.running > 0 {
                about += &format!(", {} running", totals.running);
            }
            vec![(Tone::Strong, session.to_string()), (Tone::Faint, about)]
        }
        NodeKind::Dispatch(dispatch) => dispatch_title(dispatch, status_width),
        NodeKind::Unlinked { child_id, label } => vec![
            (Tone::Faint, format!("○ {:<status_width$}  ", "no call")),
            (Tone::Plain, label.as_ref().map_or_default(|label| format!("{label}  "))),
            (Tone::Faint, format!("child {child_id}")),
        ],
    }
}

fn dispatch_title(dispatch: &Dispatch, status_width: usize) -> Vec<(Tone, String)> {
    let Dispatch { status, role, label, call_id, .. } = dispatch;
    let mark = match status {
        Status::Running => '●',
        Status::Ok => '✓',
        Status::Error => '✗',
        Status::Cancelled | Status::Denied => '⊘',
        Status::Lost => '?',
    };
    let mut title = vec![(Tone::Status(*status), format!("{mark} {status:<status_width$}"))];
    title.extend((!role.is_empty()).then(|| (Tone::Strong, format!("  {role}"))));
    title.push(match label {
        Some(label) => (Tone::Plain, format!("  {label}")),
        None => (Tone::Faint, format!("  call {call_id}")),
    });
    let aside = match status {
        Status::Lost => serde_json::json!(dispatch.lost_cause).as_str().map(str::to_owned),
        Status::Running if dispatch.stop_requested => Some("stop requested".into()),
        Status::Running => dispatch.host_status.as_ref().map(|word| format!("host says {word}")),
        _ => dispatch.late.then(|| "late".into()),
    };
    title.extend(aside.map(|aside| (Tone::Faint, format!("  ({aside})"))));
    title
}
