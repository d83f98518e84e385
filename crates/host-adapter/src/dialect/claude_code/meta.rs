use flowledger_ledger::{
    ids::{CallId, SessionId, digest},
    signal::{ChildAnnounced, Observation},
};
use serde::Deserialize;

use super::HOST;
use crate::dialect::{
    Malformed,
    json::{self, Text},
};

/// An `agent-<id>.meta.json`, which ties a child to its call while the child still runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ChildMeta {
    root: SessionId,
    child: SessionId,
    call: CallId,
    caller: Option<SessionId>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a", rename_all = "camelCase")]
struct Fields<'a> {
    tool_use_id: Text<'a>,
    parent_agent_id: Text<'a>,
}

impl ChildMeta {
    /// Reads the file of `child`, from the folder of the session `root`. `None` if it names no call.
    pub fn parse(root: SessionId, child: SessionId, file: &str) -> Result<Option<Self>, Malformed> {
        let fields: Fields<'_> = json::record(file)?;
        if !fields.tool_use_id.is_given() {
            return Ok(None);
        }
        let caller = fields.parent_agent_id.optional().into_option();
        Ok(Some(Self { root, child, call: fields.tool_use_id.id("toolUseId")?, caller }))
    }

    /// The key under which another child has claimed the call, if it was not the root's.
    pub fn claim_key(&self) -> u128 {
        ownership_key(self.root.as_str(), self.call.as_str())
    }

    /// The key under which the caller claims the child.
    pub fn child_key(&self) -> u128 {
        ownership_key(self.root.as_str(), self.child.as_str())
    }

    /// The proof of the link. `claimant` holds the claim to [`Self::claim_key`], if any does.
    pub fn announce(self, claimant: Option<SessionId>) -> Observation {
        let caller = self.caller.or(claimant).unwrap_or(self.root);
        let child = ChildAnnounced::new(self.child).call(self.call);
        Observation { host: Some(HOST), ..Observation::new(caller, child) }
    }
}

/// The key under which the real caller claims `name`, a call or a child that a log in the tree of
/// the session `root` has.
///
/// Once a child has finished, the notifications of its own children go to the root. A session that
/// continues another gets the notifications of that one's children.
pub fn ownership_key(root: &str, name: &str) -> u128 {
    digest(["nested call", root, name])
}
