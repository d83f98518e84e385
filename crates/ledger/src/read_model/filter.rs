//! Choosing dispatches.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::{Dispatch, Entry, Status};
use crate::{
    ids::{CallId, DispatchId, SessionId, WorkflowId},
    text::Role,
    time::Timestamp,
};

/// A shorter search text matches only the start of an id, since a word can be hexadecimal.
const ID_SUBSTRING_CHARS_MIN: usize = 8;

/// Which dispatches to list. The default lists all.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[must_use]
#[non_exhaustive]
pub struct Filter {
    /// Only those in this workflow.
    pub workflow: Option<WorkflowId>,
    /// Only those that this session made.
    pub session: Option<SessionId>,
    /// Only those of this call.
    pub call_id: Option<CallId>,
    /// Only those with this status.
    pub status: Option<Status>,
    /// Only those with this role.
    pub role: Option<Role>,
    /// Only those whose id begins with these digits.
    pub id_prefix: Option<String>,
    /// Only those with this text in their label, role, session or id, in any letter case.
    pub search: Option<String>,
    /// Only those that started at this time or later.
    pub since: Option<Timestamp>,
    /// Only those that started at this time or earlier.
    pub until: Option<Timestamp>,
    /// Only the newest so many.
    pub latest: Option<usize>,
}

impl Filter {
    /// Every dispatch.
    pub fn all() -> Self {
        Self::default()
    }

    /// Only those in `workflow`.
    pub fn workflow(self, workflow: WorkflowId) -> Self {
        Self { workflow: Some(workflow), ..self }
    }

    /// Only those that `session` made.
    pub fn session(self, session: SessionId) -> Self {
        Self { session: Some(session), ..self }
    }

    /// Only those of `call`.
    pub fn call(self, call: CallId) -> Self {
        Self { call_id: Some(call), ..self }
    }

    /// Only those with `status`.
    pub fn status(self, status: Status) -> Self {
        Self { status: Some(status), ..self }
    }

    /// Only those with `role`.
    pub fn role(self, role: impl Into<Role>) -> Self {
        Self { role: Some(role.into()), ..self }
    }

    /// Only those whose id begins with `digits`.
    pub fn id_prefix(self, digits: impl Into<String>) -> Self {
        Self { id_prefix: Some(digits.into()), ..self }
    }

    /// Only those with `text` in their label, role, session or id, in any letter case.
    pub fn search(self, text: impl Into<String>) -> Self {
        Self { search: Some(text.into()), ..self }
    }

    /// Only those that started at `time` or later.
    pub fn since(self, time: Timestamp) -> Self {
        Self { since: Some(time), ..self }
    }

    /// Only those that started at `time` or earlier.
    pub fn until(self, time: Timestamp) -> Self {
        Self { until: Some(time), ..self }
    }

    /// Only the newest `count`, still listed oldest first.
    pub fn latest(self, count: usize) -> Self {
        Self { latest: Some(count), ..self }
    }

    /// Whether the answer can take time in proportion to the whole history.
    pub fn may_scan_history(&self) -> bool {
        const SMALL: usize = 1000;
        self.session.is_none()
            && self.call_id.is_none()
            && self.id_prefix.as_ref().is_none_or(|digits| digits.len() < 4)
            && self.status != Some(Status::Running)
            && (self.is_picky() || self.latest.is_none_or(|count| count > SMALL))
    }

    /// Sorts `entries` oldest first, and keeps the latest.
    pub fn arrange(&self, entries: &mut Vec<Entry>) {
        entries.sort_by_cached_key(|entry| entry.age);
        entries.drain(..self.latest.map_or(0, |count| entries.len().saturating_sub(count)));
    }

    /// Whether it asks for what no index knows.
    pub(super) fn is_picky(&self) -> bool {
        self.status.is_some()
            || self.role.is_some()
            || self.search.is_some()
            || self.since.or(self.until).is_some()
    }

    pub(super) fn admits(&self, Entry { dispatch, .. }: &Entry) -> bool {
        self.session.as_ref().is_none_or(|session| *session == dispatch.session)
            && self.call_id.as_ref().is_none_or(|call| *call == dispatch.call_id)
            && self.status.is_none_or(|status| status == dispatch.status)
            && self.role.as_ref().is_none_or(|role| *role == dispatch.role)
            && self.since.is_none_or(|since| since <= dispatch.started_at)
            && self.until.is_none_or(|until| dispatch.started_at <= until)
            && self.search.as_ref().is_none_or(|text| matches_text(dispatch, &text.to_lowercase()))
    }

    /// `None` if no id can match.
    pub(super) fn ids(&self) -> Option<RangeInclusive<DispatchId>> {
        let prefixed =
            DispatchId::range_with_prefix(self.id_prefix.as_deref().unwrap_or("")).ok()?;
        let Some(owned) = self.session.as_ref().map(DispatchId::range_of) else {
            return Some(prefixed);
        };
        let both = *owned.start().max(prefixed.start())..=*owned.end().min(prefixed.end());
        (!both.is_empty()).then_some(both)
    }
}

fn matches_text(dispatch: &Dispatch, lowercase_text: &str) -> bool {
    let label = dispatch.label.as_deref().unwrap_or_default();
    let fields = [label, dispatch.role.as_str(), dispatch.session.as_str()];
    let id_index = dispatch.id.to_string().find(lowercase_text);
    fields.iter().any(|field| field.to_lowercase().contains(lowercase_text))
        || id_index
            .is_some_and(|index| index == 0 || lowercase_text.len() >= ID_SUBSTRING_CHARS_MIN)
        || dispatch.call_id.as_str().to_lowercase() == lowercase_text
}
