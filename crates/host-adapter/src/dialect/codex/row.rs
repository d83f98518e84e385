//! The fields of a rollout's rows.

use serde::Deserialize;

use super::status::{Status, Statuses};
use crate::dialect::json::{Content, Field, List, Nested, Number, Text};

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(super) struct Row<'a> {
    pub(super) r#type: Text<'a>,
    pub(super) timestamp: Text<'a>,
    pub(super) ordinal: Number<'a>,
    pub(super) payload: Nested<'a, Item<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(super) struct Header<'a> {
    pub(super) id: Text<'a>,
    pub(super) cwd: Text<'a>,
    pub(super) cli_version: Text<'a>,
    pub(super) forked_from_id: Text<'a>,
    pub(super) subagent_history_start_ordinal: Number<'a>,
    pub(super) agent_path: Text<'a>,
    pub(super) source: Nested<'a, Lineage<'a>>,
}

/// Each level of `source.subagent.thread_spawn`.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(super) struct Lineage<'a> {
    pub(super) subagent: Nested<'a, Lineage<'a>>,
    pub(super) thread_spawn: Nested<'a, Lineage<'a>>,
    pub(super) parent_thread_id: Text<'a>,
    pub(super) agent_path: Text<'a>,
}

/// A row's payload, or the item inside one.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(super) struct Item<'a> {
    pub(super) r#type: Text<'a>,
    pub(super) id: Text<'a>,
    pub(super) event_id: Text<'a>,
    pub(super) call_id: Text<'a>,
    pub(super) turn_id: Text<'a>,
    pub(super) item: Nested<'a, Item<'a>>,
    pub(super) name: Text<'a>,
    pub(super) namespace: Text<'a>,
    pub(super) arguments: Field<'a, ()>,
    pub(super) output: Content<'a>,
    pub(super) role: Text<'a>,
    pub(super) author: Text<'a>,
    pub(super) content: Content<'a>,
    pub(super) tool: Text<'a>,
    pub(super) kind: Text<'a>,
    pub(super) prompt: Text<'a>,
    pub(super) agent_path: Text<'a>,
    pub(super) agent_thread_id: Text<'a>,
    pub(super) new_thread_id: Text<'a>,
    pub(super) receiver_thread_id: Text<'a>,
    pub(super) receiver_thread_ids: List<'a, Lineage<'a>>,
    pub(super) status: Status<'a>,
    pub(super) statuses: Statuses<'a>,
    pub(super) agents_states: Statuses<'a>,
    pub(super) duration_ms: Number<'a>,
    pub(super) info: Nested<'a, TokenInfo<'a>>,
    pub(super) usage: Nested<'a, Tokens<'a>>,
    pub(super) thread_id: Text<'a>,
    pub(super) thread_name: Text<'a>,
    pub(super) response_id: Text<'a>,
    pub(super) model: Text<'a>,
    pub(super) reason: Text<'a>,
    pub(super) message: Text<'a>,
    pub(super) error: Nested<'a, Item<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(super) struct TokenInfo<'a> {
    pub(super) total_token_usage: Nested<'a, Tokens<'a>>,
    pub(super) last_token_usage: Nested<'a, Tokens<'a>>,
    pub(super) model_context_window: Number<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(super) struct Tokens<'a> {
    pub(super) input_tokens: Number<'a>,
    pub(super) cached_input_tokens: Number<'a>,
    pub(super) cache_write_input_tokens: Number<'a>,
    pub(super) output_tokens: Number<'a>,
    pub(super) total_tokens: Number<'a>,
}

impl Item<'_> {
    pub(super) fn is_turn_start(&self) -> bool {
        matches!(&*self.r#type.or_empty(), "task_started" | "turn_started")
    }
}
