//! The names of a session's children, and the results that refer to a child by its name.

use flowledger_ledger::{
    ids::SessionId,
    signal::{Answer, AnswerKind, Optional},
};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{event::Data, notice};
use crate::dialect::{
    UNRECOGNISED,
    children::get_last_segment,
    json::{Nested, Text},
    recent::Recent,
    unknown_answer,
};

/// The start of the name that the host gives a child if the model chose none.
const DEFAULT_NAME_PREFIX: &str = "agent-";

/// A hook's `value`, or a logged result's `meta`.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a", rename_all = "camelCase")]
pub(super) struct ResultValue<'a> {
    kind: Text<'a>,
    name: Text<'a>,
    pub(super) run_id: Text<'a>,
    job_id: Text<'a>,
    subagent_id: Text<'a>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Catalog {
    /// By the last segment of the child's name, which is unique in its parent.
    child_ids: Recent<SmolStr, SessionId>,
}

impl Catalog {
    /// Reads a `subagent/catalog` event. Returns the child's key and id, if it has a name.
    pub(super) fn insert(&mut self, entry: &Data<'_>) -> Option<(SmolStr, SessionId)> {
        let key = SmolStr::from(get_last_segment(&entry.name.get()?));
        let child: SessionId = entry.child_id.optional().into_option()?;
        self.child_ids.insert(key.clone(), child.clone());
        Some((key, child))
    }

    /// What a result that is no error says, by its typed `value` or else by its `text`.
    pub(super) fn read_answer(&self, value: Nested<'_, ResultValue<'_>>, text: &str) -> Answer {
        let fields = match value.get() {
            Some(fields) => fields,
            None if value.is_given() => return unknown_answer(UNRECOGNISED),
            None => ResultValue::default(),
        };
        let text_answer = self.read_text_answer(text);
        match fields.kind.get().as_deref() {
            None if fields.kind.is_given() => unknown_answer(UNRECOGNISED),
            None if text_answer.kind != AnswerKind::Foreground => text_answer,
            None | Some("foreground") => Answer::ok().child(fields.run_id.optional()),
            Some("background") if fields.job_id.is_given() => {
                Answer::new(AnswerKind::Background).job(fields.job_id.optional())
            }
            Some("background") => Answer::new(AnswerKind::Background).job(text_answer.job_id),
            Some("activation" | "continuable") => match fields.name.get() {
                _ if fields.subagent_id.is_given() => {
                    Answer::new(AnswerKind::Continuable).child(fields.subagent_id.optional())
                }
                Some(name) => self.build_named_ack(&name),
                None if text_answer.kind == AnswerKind::Continuable => text_answer,
                None => Answer::new(AnswerKind::Continuable),
            },
            Some(word) => unknown_answer(word),
        }
    }

    /// The text of an ack is the same for a name and for an id.
    fn read_text_answer(&self, text: &str) -> Answer {
        let answer = notice::answer(text);
        match answer.child_id.get().map(SessionId::as_str) {
            Some(name) if self.is_name(name) => self.build_named_ack(name),
            _ => answer,
        }
    }

    fn is_name(&self, text: &str) -> bool {
        let key = get_last_segment(text);
        self.child_ids.contains(&key.into()) || key.starts_with(DEFAULT_NAME_PREFIX)
    }

    fn build_named_ack(&self, name: &str) -> Answer {
        let child = self.child_ids.get(&get_last_segment(name).into()).cloned();
        Answer::new(AnswerKind::Continuable).child(child).job(Optional::parse(Some(name)))
    }
}
