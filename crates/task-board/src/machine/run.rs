//! A run: the executions that one start opened, as they stood then.

use std::collections::HashMap;

use flowledger_ledger::ids::SessionId;
use serde::{Deserialize, Serialize};

use crate::{ExecutionRef, RunGroupId, TaskId, execution::Outcome, task::is_default};

/// Later changes to the cards, their links or the settings never reach an open run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Run {
    pub id: RunGroupId,
    /// Whether the first member leads the others as teammates.
    #[serde(default, skip_serializing_if = "is_default")]
    pub team: bool,
    /// A member comes before those that it waits for.
    pub members: Vec<Member>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Member {
    pub of: ExecutionRef,
    /// The place of the nearest ancestor that is a member too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<usize>,
    /// The places of the members whose `parent` this is.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<usize>,
    /// Absent for an imported member, which is never launched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub brief: Option<Brief>,
    /// Kept here too, because a settled member's card may run again or be deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own: Option<Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Outcome>,
}

/// What a launch sends. It is fixed at the start, so a queued run does what was confirmed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Brief {
    pub prompt: String,
    /// Whether the prompt is armed as a goal too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub goal: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reuse: Option<Reusable>,
    /// The name under which the Lead spawns it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub teammate: Option<String>,
}

/// An earlier session of the card, and the targets that it was opened with.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Reusable {
    pub session_id: SessionId,
    pub workspace_id: Option<String>,
    pub mode: Option<String>,
}

impl Run {
    /// Links `members`, which list ancestors first, by the cards' own links.
    pub(super) fn new<'a>(
        id: RunGroupId,
        team: bool,
        mut members: Vec<Member>,
        parent_of: impl Fn(&TaskId) -> Option<&'a TaskId>,
    ) -> Self {
        let mut places = HashMap::<TaskId, usize>::new();
        for place in 0..members.len() {
            let task_id = members[place].of.task_id.clone();
            let mut ancestors = std::iter::successors(parent_of(&task_id), |id| parent_of(id));
            if place > 0
                && let Some(&parent) = ancestors.find_map(|ancestor| places.get(ancestor))
            {
                members[place].parent = Some(parent);
                members[parent].children.push(place);
            }
            places.insert(task_id, place);
        }
        Self { id, team, members }
    }
}

impl Member {
    pub(super) fn new(of: ExecutionRef, brief: Option<Brief>) -> Self {
        Self { of, parent: None, children: Vec::new(), brief, own: None, result: None }
    }
}
