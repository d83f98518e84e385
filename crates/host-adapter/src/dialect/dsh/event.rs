//! The fields of a session's header and events.

use serde::Deserialize;

use super::{Fault, catalog::ResultValue};
use crate::dialect::json::{Content, Field, Flag, List, Nested, Number, Text};

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a", rename_all = "camelCase")]
pub(super) struct Header<'a> {
    pub(super) id: Text<'a>,
    pub(super) version: Number<'a>,
    pub(super) created_at: Number<'a>,
    pub(super) cwd: Text<'a>,
    pub(super) parent_session: Text<'a>,
    pub(super) origin: Text<'a>,
    pub(super) delegation_depth: Number<'a>,
    pub(super) seed_length: Number<'a>,
    pub(super) is_seeded: Flag<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(super) struct Event<'a> {
    pub(super) r#type: Text<'a>,
    pub(super) seq: Number<'a>,
    pub(super) time: Number<'a>,
    pub(super) data: Nested<'a, Data<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a", rename_all = "camelCase")]
pub(super) struct Data<'a> {
    pub(super) turn: Number<'a>,
    pub(super) step: Number<'a>,
    pub(super) call_id: Text<'a>,
    pub(super) sub_call_id: Text<'a>,
    pub(super) name: Text<'a>,
    pub(super) arguments: Field<'a, ()>,
    pub(super) message: Nested<'a, Message<'a>>,
    pub(super) error: Nested<'a, Fault<'a>>,
    pub(super) meta: Nested<'a, ResultValue<'a>>,
    pub(super) child_id: Text<'a>,
    pub(super) title: Text<'a>,
    pub(super) source: Nested<'a, Source<'a>>,
    pub(super) reason: Nested<'a, TurnEnd<'a>>,
    pub(super) removed_count: Number<'a>,
    pub(super) inserted: List<'a, Message<'a>>,
    pub(super) label: Text<'a>,
    pub(super) inherited: Flag<'a>,
    pub(super) member: Nested<'a, Member<'a>>,
    pub(super) usage: Nested<'a, Tokens<'a>>,
    pub(super) texts: List<'a, Member<'a>>,
    pub(super) args: List<'a, Member<'a>>,
}

/// Before version 4, a result's text and flag are one level down, in the first block.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a", rename_all = "camelCase")]
pub(super) struct Message<'a> {
    pub(super) r#type: Text<'a>,
    pub(super) id: Text<'a>,
    pub(super) source: Nested<'a, Source<'a>>,
    pub(super) tool_call_id: Text<'a>,
    pub(super) content: Content<'a>,
    pub(super) is_error: Flag<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a", rename_all = "camelCase")]
pub(super) struct Source<'a> {
    pub(super) kind: Text<'a>,
    pub(super) plugin: Text<'a>,
    pub(super) call_id: Text<'a>,
    pub(super) sender_session_id: Text<'a>,
    pub(super) summary: Text<'a>,
    pub(super) stop_reason: Text<'a>,
    pub(super) model: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a", rename_all = "camelCase")]
pub(super) struct Tokens<'a> {
    pub(super) input_tokens: Number<'a>,
    pub(super) output_tokens: Number<'a>,
    pub(super) cache_read_tokens: Number<'a>,
    pub(super) cache_write_tokens: Number<'a>,
    pub(super) total_tokens: Number<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(super) struct Member<'a> {
    pub(super) id: Text<'a>,
    pub(super) phase: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(super) struct TurnEnd<'a> {
    pub(super) kind: Text<'a>,
    pub(super) error: Nested<'a, Fault<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(super) struct TextBlock<'a> {
    pub(super) text: Text<'a>,
}
