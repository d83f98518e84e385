//! The board's identities.

use std::hash::{BuildHasher, RandomState};

use flowledger_ledger::{ids::digest, string_id};
use serde::{Deserialize, Serialize};

string_id!(
    /// Names a card. Whoever creates the card chooses it.
    TaskId,
    "task id"
);
string_id!(
    /// Names one execution of a card.
    ExecutionId,
    "execution id"
);
string_id!(
    /// Names the executions that one start opened together.
    RunGroupId,
    "run group id"
);
string_id!(
    /// Names a request, so that sending it again repeats its reply and not its effect.
    RequestId,
    "request id"
);

impl RequestId {
    /// An id for a request that will not be sent again.
    pub fn unique() -> Self {
        let [high, low] = [0, 1].map(|half| RandomState::new().hash_one(half));
        Self(format!("{high:016x}{low:016x}").into())
    }

    /// The id that these names always give, such as a session's and a tool call's.
    pub fn derived<const N: usize>(names: [&str; N]) -> Self {
        Self(hex_digest(names))
    }
}

impl RunGroupId {
    /// A board opens at most one run of a root at each revision.
    pub(crate) fn of(root: &TaskId, revision: u64, now_ms: i64) -> Self {
        Self(hex_digest([root.as_str(), &revision.to_string(), &now_ms.to_string()]))
    }
}

impl ExecutionId {
    pub(crate) fn of(group: &RunGroupId, task: &TaskId) -> Self {
        Self(hex_digest([group.as_str(), task.as_str()]))
    }
}

fn hex_digest<const N: usize>(names: [&str; N]) -> smol_str::SmolStr {
    format!("{:032x}", digest(names)).into()
}

/// One execution of one card.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExecutionRef {
    /// The card.
    pub task_id: TaskId,
    /// The execution.
    pub execution_id: ExecutionId,
}
