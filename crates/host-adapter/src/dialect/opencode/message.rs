//! A message, with the usage of its request and the envelopes in its text.

use std::borrow::Cow;

use flowledger_ledger::{
    signal::ChildDone,
    usage::{Cost, ModelUsage},
};
use serde::Deserialize;

use super::{
    call::{Part, Times},
    envelope::{self, Tag},
};
use crate::dialect::json::{Field, Flag, List, Nested, Number, Text};

/// `{info, parts}` in version 1, flat in version 2, whose step events have the same fields.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(super) struct Message<'a> {
    info: Nested<'a, Message<'a>>,
    pub(super) id: Text<'a>,
    #[serde(rename = "messageID")]
    message_id: Text<'a>,
    pub(super) r#type: Text<'a>,
    role: Text<'a>,
    pub(super) time: Nested<'a, Times<'a>>,
    metadata: Nested<'a, Origin<'a>>,
    text: Text<'a>,
    pub(super) parts: List<'a, Part<'a>>,
    content: List<'a, Part<'a>>,
    pub(super) messages: List<'a, Message<'a>>,

    #[serde(rename = "modelID")]
    model_id: Text<'a>,
    model: Nested<'a, Model<'a>>,
    tokens: Nested<'a, Tokens<'a>>,
    cost: Number<'a>,
    pub(super) finish: Text<'a>,
    pub(super) error: Text<'a>,
    pub(super) retry: Field<'a, ()>,
    /// Set on the reply that compacts the history.
    pub(super) summary: Flag<'a>,
    pub(super) outcome: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Origin<'a> {
    source: Text<'a>,
    #[serde(rename = "childID")]
    child_id: Text<'a>,
    state: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Model<'a> {
    id: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Tokens<'a> {
    total: Number<'a>,
    input: Number<'a>,
    output: Number<'a>,
    reasoning: Number<'a>,
    cache: Nested<'a, CacheTokens<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct CacheTokens<'a> {
    read: Number<'a>,
    write: Number<'a>,
}

/// What a message says of children.
#[derive(Default)]
pub(super) struct Envelopes {
    pub(super) injected: Vec<ChildDone>,
    pub(super) quoted: u64,
}

/// How far the text of a user message that the host has not marked as its own is believed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unmarked {
    /// Logs keep the mark, so a person wrote it.
    Never,
    /// Hooks drop the mark, so it counts if it is one envelope and nothing else.
    IfWhole,
}

impl<'a> Message<'a> {
    /// Brings the fields of `info` to the top.
    pub(super) fn flattened(self) -> Self {
        match self.info.get() {
            Some(info) => Self { parts: self.parts, ..info },
            None => self,
        }
    }

    pub(super) fn id(&self) -> Text<'a> {
        self.id.or(self.message_id)
    }

    /// The `role` of version 1, or the `type` of version 2.
    pub(super) fn get_kind(&self) -> Option<Cow<'a, str>> {
        self.role.or(self.r#type).get()
    }

    pub(super) fn get_model(&self) -> Option<Cow<'a, str>> {
        self.model_id.or(self.model.fields().id).get()
    }

    fn parts(&self) -> impl Iterator<Item = Part<'a>> + use<'a> {
        self.parts.objects().chain(self.content.objects())
    }

    /// The parts that are dispatches. One in `parts` replaces its copy in `content`, which a
    /// database row may hold in an earlier state.
    pub(super) fn list_dispatch_parts(&self) -> Vec<Part<'a>> {
        let mut parts = Vec::from_iter(self.parts.objects().filter(Part::is_dispatch));
        let separate_count = parts.len();
        for inline in self.content.objects().filter(Part::is_dispatch) {
            if parts[..separate_count].iter().all(|part| part.call().raw() != inline.call().raw()) {
                parts.push(inline);
            }
        }
        parts
    }

    /// The usage of the request to `model` that produced this message.
    pub(super) fn read_usage(&self, model: Option<&str>) -> ModelUsage {
        let tokens = self.tokens.fields();
        let cache = tokens.cache.fields();
        let mut usage = ModelUsage::request(model);
        usage.input_tokens = tokens.input.count_or_zero();
        usage.output_tokens = tokens.output.count_or_zero();
        usage.cache_read_tokens = cache.read.count_or_zero();
        usage.cache_write_tokens = cache.write.count_or_zero();
        usage.cost_usd = self.cost.get().and_then(Cost::from_dollars);

        // `output` includes `reasoning` before version 1.3.16, which only `total` can show.
        let total = tokens.total.count_or_zero();
        let mut reasoning = tokens.reasoning.count_or_zero();
        if self.role.is_given() {
            reasoning = reasoning.min(total.saturating_sub(usage.total_tokens()));
        }
        usage.output_tokens = usage.output_tokens.saturating_add(reasoning);
        usage.unclassified_tokens = total.saturating_sub(usage.total_tokens());
        usage
    }

    /// `stand_in` identifies the message if it has no id.
    pub(super) fn envelopes(&self, unmarked: Unmarked, stand_in: &str) -> Envelopes {
        let mut found = Envelopes::default();
        let id = self.id().get();
        let id = id.as_deref().unwrap_or(stand_in);
        let author = self.get_kind();
        let synthetic = author.as_deref() == Some("synthetic");
        let to_model = synthetic || author.is_none_or(|author| author == "user");
        let own = [self.text, self.content.cast()].map(|text| (text, synthetic));
        let parts = self.parts().filter(|part| !part.r#type.is_given() || part.r#type.is("text"));
        let parts = parts.map(|part| (part.text, synthetic || part.synthetic.is_set()));
        let mut texts =
            own.into_iter().chain(parts).filter_map(|(text, marked)| Some((text.get()?, marked)));

        let origin = self.metadata.fields();
        if to_model
            && origin.source.is("subagent")
            && let Some(child) = origin.child_id.optional().into_option()
            && let Some(state) = origin.state.get()
        {
            let (text, _) = texts.next().unwrap_or_default();
            found.injected.push(envelope::build_ending(Tag { child, state: &state }, &text, id));
            return found;
        }
        for (text, marked) in texts {
            let believed = marked || unmarked == Unmarked::IfWhole && envelope::is_whole(&text);
            match Tag::opening(&text).filter(|_| to_model && believed) {
                Some(tag) => found.injected.push(envelope::build_ending(tag, &text, id)),
                None => found.quoted += u64::from(Tag::anywhere(&text)),
            }
        }
        found
    }
}
