//! The element that the host injects when a child finishes, and in which it wraps a call's result.

use flowledger_ledger::{
    ids::SessionId,
    signal::{ChildDone, EndStatus, Optional},
    text::FailureReason,
};

use super::call::Part;
use crate::dialect::{extract_reason, is_one_element, notice_id};

/// Also reports background shell commands, so its `kind` attribute must be `subagent`.
const BACKGROUND_RESULT: &str = "<background-result ";
const ELEMENTS: [(&str, &str); 3] = [
    ("<subagent ", "</subagent>"),
    ("<task ", "</task>"),
    (BACKGROUND_RESULT, "</background-result>"),
];

pub(super) fn status(word: &str) -> EndStatus {
    match &*word.to_ascii_lowercase() {
        "completed" => EndStatus::Completed,
        "error" | "failed" => EndStatus::Failed,
        "cancelled" | "canceled" | "aborted" | "interrupted" => EndStatus::Killed,
        word => EndStatus::other(word),
    }
}

/// An envelope's opening tag.
pub(super) struct Tag<'a> {
    pub(super) child: SessionId,
    pub(super) state: &'a str,
}

impl<'a> Tag<'a> {
    /// The tag with which `text` begins.
    pub(super) fn opening(text: &'a str) -> Option<Self> {
        let mut rest = ELEMENTS.iter().find_map(|(open, _)| text.strip_prefix(open))?;
        let (mut child, mut state) = (None, None);
        let mut needs_kind = text.starts_with(BACKGROUND_RESULT);
        // Nothing is escaped, so reading stops before a description can pose as an attribute.
        while child.is_none() || state.is_none() || needs_kind {
            let (name, quoted) = rest.split_once("=\"")?;
            let value;
            (value, rest) = quoted.split_once('"')?;
            match name.trim_start() {
                "sessionID" | "id" => child = child.or(Some(value)),
                "state" => state = state.or(Some(value)),
                "kind" if value == "subagent" => needs_kind = false,
                "kind" | "description" if needs_kind => return None,
                name if name.contains('>') => return None,
                _ => {}
            }
        }
        Some(Self { child: child?.parse().ok()?, state: state? })
    }

    pub(super) fn anywhere(text: &str) -> bool {
        let starts = ELEMENTS.iter().filter_map(|(open, _)| text.find(open));
        starts.into_iter().any(|start| Tag::opening(&text[start..]).is_some())
    }
}

/// The child that an ack's text names, for builds that give no metadata.
pub(super) fn named_on_first_line(text: &str) -> Option<SessionId> {
    let line = text.lines().next()?;
    let named = line.strip_prefix("task_id:").or_else(|| Some(line.split_once("sessionID:")?.1))?;
    let in_id = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let id = named.trim_start().split(|letter| !in_id(letter)).next()?;
    id.starts_with("ses_").then(|| id.parse().ok())?
}

/// Whether `text` begins with the name of an envelope, even if its attributes cannot be parsed.
pub(super) fn has_opening(text: &str) -> bool {
    ELEMENTS.iter().any(|(open, _)| text.starts_with(open))
}

/// Whether `text` is one envelope and nothing else.
pub(super) fn is_whole(text: &str) -> bool {
    ELEMENTS.iter().any(|(open, close)| is_one_element(text.trim_end(), open, close))
}

/// The error text in the envelope of a child that failed.
pub(super) fn extract_error(text: &str) -> Optional<FailureReason> {
    let body = ELEMENTS.iter().find_map(|(open, close)| {
        let element = text.trim_end().strip_circumfix(open, close)?;
        Some(element.split_once("\">\n").or_else(|| element.split_once("\">"))?.1)
    });
    let body = body.unwrap_or_default();
    let inner = ["task_error", "task_result"].iter().find_map(|name| {
        Some(body.split_once(&format!("<{name}>"))?.1.rsplit_once(&format!("</{name}>"))?.0)
    });
    extract_reason(inner.unwrap_or(body))
}

/// The ending that a part reports, if the host wrote the part.
pub(super) fn in_part(part: &Part<'_>) -> Option<ChildDone> {
    let text = part.text.get().filter(|_| part.r#type.is("text") && part.synthetic.is_set())?;
    Some(build_ending(Tag::opening(&text)?, &text, &part.message_id.or(part.id).or_empty()))
}

/// The ending that the envelope `text` in the message `message_id` reports.
pub(super) fn build_ending(tag: Tag<'_>, text: &str, message_id: &str) -> ChildDone {
    let notice = notice_id([message_id, tag.child.as_str(), &tag.state.to_ascii_lowercase()]);
    let done = ChildDone::new(tag.child, status(tag.state)).notice(notice);
    if done.status == EndStatus::Failed { done.reason(extract_error(text)) } else { done }
}
