//! Other people's actors, which follow a workflow's journal and add events of their own to it.

mod record;
pub mod snapshot;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

pub use self::record::{EVENTS_BYTES_MAX, KeptState, NESTING_MAX, OwnEvent, Record, encode};
use crate::{
    event::Event,
    ids::{Seq, WorkflowId},
    time::Timestamp,
};

/// Why an extension cannot go on for now.
pub type Fault = Box<dyn std::error::Error + Send + Sync>;

/// One commit of a workflow's journal, as an extension is shown it.
#[derive(Debug, Clone, Copy)]
pub struct Commit<'a> {
    /// The workflow.
    pub workflow: &'a WorkflowId,
    /// Its place in the journal. With `workflow`, it makes a key for outside effects.
    pub seq: Seq,
    /// When it was decided.
    pub at: Timestamp,
    /// What happened, in order.
    pub events: &'a [Event],
}

/// An actor that is shown every durable commit of each workflow, in order.
///
/// For each commit it [observes](Self::observe), [reacts](Self::react), and then
/// [evolves](Self::evolve) on the events that it returned. Those are appended in one commit with
/// its cursor, so each is recorded once. Replay observes and evolves in the same order, and never
/// reacts.
///
/// It runs on the host's runtime, so it may wait for as long as it likes but must not block.
pub trait Extension: Send + Sync + 'static {
    /// Its namespace in the journal, for good: up to 64 of `a-z`, `0-9`, `-` and `_`.
    const NAME: &'static str;

    /// Stored with its events. Raise it when they change shape, and see [`Self::upgrade`].
    const VERSION: u32 = 1;

    /// Raise it when the state changes shape or meaning, and it is rebuilt from the journal.
    /// After a prune, that takes [`Self::upgrade_state`].
    const LAYOUT: u32 = 1;

    /// The other extensions whose events it is shown. They must be registered before it, so that
    /// no two can keep each other busy for ever.
    const FOLLOWS: &'static [&'static str] = &[];

    /// Its own events, stored as JSON for good.
    type Event: Serialize + DeserializeOwned + Send;

    /// Its projection of one workflow. It is snapshotted with bincode, so it must not use serde's
    /// `skip`, `flatten`, `tag` or `untagged`.
    type State: Default + Serialize + DeserializeOwned + Send + Sync + 'static;

    /// Applies a commit. No I/O, clock or randomness.
    fn observe(_state: &mut Self::State, _commit: Commit<'_>) {}

    /// Applies one of its own events. No I/O, clock or randomness.
    fn evolve(_state: &mut Self::State, _event: Self::Event) {}

    /// Acts on a commit that `state` has observed, and returns the events to append.
    ///
    /// After an error or a panic it is called again for the same commit. After a crash it is called
    /// again for those past its durable cursor, so an outside effect happens at least once.
    fn react(
        &self,
        _state: &Self::State,
        _commit: Commit<'_>,
    ) -> impl Future<Output = Result<Vec<Self::Event>, Fault>> + Send {
        async { Ok(Vec::new()) }
    }

    /// Reads an event that an earlier [`Self::VERSION`] wrote. By default, as one of today's.
    fn upgrade(_version: u32, event: &Value) -> Result<Self::Event, Fault> {
        Ok(serde::Deserialize::deserialize(event)?)
    }

    /// Reads the state that a prune kept under another [`Self::LAYOUT`]. The commits that built it
    /// are gone, so by default the extension stops rather than forget them.
    fn upgrade_state(kept: &KeptState) -> Result<Self::State, Fault> {
        Err(format!("a prune kept its state at layout {}; implement `upgrade_state`", kept.layout)
            .into())
    }
}
