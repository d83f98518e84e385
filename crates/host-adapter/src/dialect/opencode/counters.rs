use serde::Serialize;

/// What [`Hooks`](super::Hooks) has seen.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Counters {
    /// Hook firings for an agent in scope. Only these are counted below.
    pub in_scope: u64,
    /// Firings for an agent out of scope.
    pub out_of_scope: u64,
    /// Firings that name no agent, in a session not known to be in scope.
    pub scope_unknown: u64,

    /// Answers to dispatches, without repeats.
    pub acks: u64,
    /// Answers that were seen before.
    pub acks_replayed: u64,
    /// Answers that left a new child running.
    pub children_registered: u64,
    /// Answers of children that had already finished.
    pub children_settled_at_once: u64,
    /// Answers that name no child, failures included.
    pub acks_without_child: u64,
    /// Answers that name the caller itself, or a child that is already running.
    pub acks_with_unusable_child: u64,
    /// Running children whose call was never seen to start.
    pub acks_unpaired: u64,
    /// Running children whose answer has no call id and fits several calls.
    pub acks_ambiguous: u64,

    /// Firings of the `context` hook.
    pub context_firings: u64,
    /// Firings of the `prompt` hook.
    pub prompt_firings: u64,
    /// Firings whose payload was not read, because their session had nothing open.
    pub scans_skipped: u64,
    /// Messages that were looked at.
    pub messages_read: u64,
    /// Envelopes that the host injected.
    pub envelopes_seen: u64,
    /// Envelopes in text that a person or a model wrote.
    pub envelopes_rejected: u64,
    /// Running children that an envelope ended.
    pub children_settled: u64,
}
