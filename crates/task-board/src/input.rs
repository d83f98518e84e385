//! The fields that a request may set on a card, and their bounds.

use std::collections::BTreeMap;

use flowledger_ledger::time::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use crate::{
    Freeze, Handover, Permission, Refusal, ScheduleInput, Tag, Task, TaskId, acceptance::Terms,
    acceptance::redact, refusal::require,
};

const TAGS_MAX: usize = 8;
const TAG_NAME_UNITS_MAX: usize = 32;
const TAG_PREFIX_UNITS_MAX: usize = 200;
const PIN_BYTES_MAX: usize = 256;
const FREEZE_TEXT_BYTES_MAX: usize = 8 * 1024;
const OPAQUE_BYTES_MAX: usize = 64 * 1024;
/// Well within what serde_json reads back once a commit or snapshot is wrapped around the data.
const OPAQUE_DEPTH_MAX: usize = 32;
const REFERENCES_MAX: usize = 32;
const REFERENCE_BYTES_MAX: usize = 512;
const REFERENCES_BYTES_MAX: usize = 8 * 1024;

/// What to do to an optional field. In JSON, an absent key keeps it and `null` clears it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Change<T> {
    /// Leave it as it is.
    #[default]
    Keep,
    /// Unset it.
    Clear,
    /// Give it this value.
    Set(T),
}

impl<T> Change<T> {
    /// Whether the field is left alone.
    pub fn is_keep(&self) -> bool {
        matches!(self, Self::Keep)
    }

    /// The field's value after the change.
    pub(crate) fn applied_to(self, current: Option<T>) -> Option<T> {
        match self {
            Self::Keep => current,
            Self::Clear => None,
            Self::Set(value) => Some(value),
        }
    }

    fn checked(self, check: impl FnOnce(T) -> Result<T, Refusal>) -> Result<Self, Refusal> {
        match self {
            Self::Set(value) => check(value).map(Self::Set),
            other => Ok(other),
        }
    }
}

impl<T> From<Option<T>> for Change<T> {
    /// `None` keeps the field.
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Keep, Self::Set)
    }
}

impl<T: Serialize> Serialize for Change<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Set(value) => to.serialize_some(value),
            Self::Keep | Self::Clear => to.serialize_none(),
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Change<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Option::deserialize(from)?.map_or(Self::Clear, Self::Set))
    }
}

/// Reads a pin that is a word of some type, for which a blank text also clears.
fn word_or_blank<'de, D, T>(from: D) -> Result<Change<T>, D::Error>
where
    D: Deserializer<'de>,
    T: std::str::FromStr<Err: std::fmt::Display>,
{
    match Option::<String>::deserialize(from)?.filter(|word| !word.trim().is_empty()) {
        Some(word) => word.parse().map(Change::Set).map_err(serde::de::Error::custom),
        None => Ok(Change::Clear),
    }
}

/// The fields of a new card, or those to change on one. See [`Task`] for their meanings.
///
/// What is left out stays as it is. A blank text clears a pin, and an empty list the tags.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[expect(missing_docs, reason = "the fields are those of `Task`")]
pub struct TaskInput {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    /// Only when creating.
    #[serde(skip_serializing_if = "Change::is_keep", deserialize_with = "word_or_blank")]
    pub parent_id: Change<TaskId>,
    /// Only when creating, and stored only if enabled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<ScheduleInput>,
    #[serde(skip_serializing_if = "Change::is_keep")]
    pub workspace_id: Change<String>,
    #[serde(skip_serializing_if = "Change::is_keep")]
    pub mode: Change<String>,
    #[serde(skip_serializing_if = "Change::is_keep")]
    pub model: Change<String>,
    #[serde(skip_serializing_if = "Change::is_keep", deserialize_with = "word_or_blank")]
    pub permission: Change<Permission>,
    #[serde(skip_serializing_if = "Change::is_keep")]
    pub reuse_session: Change<bool>,
    #[serde(skip_serializing_if = "Change::is_keep")]
    pub team_run: Change<bool>,
    #[serde(skip_serializing_if = "Change::is_keep")]
    pub goal_run: Change<bool>,
    #[serde(skip_serializing_if = "Change::is_keep")]
    pub skip_verification: Change<bool>,
    #[serde(skip_serializing_if = "Change::is_keep")]
    pub acceptance: Change<Terms>,
    #[serde(skip_serializing_if = "Change::is_keep")]
    pub hidden: Change<bool>,
    #[serde(skip_serializing_if = "Change::is_keep")]
    pub tags: Change<Vec<Tag>>,
    #[serde(skip_serializing_if = "Change::is_keep")]
    pub freeze: Change<Box<Freeze>>,
    #[serde(skip_serializing_if = "Change::is_keep")]
    pub handover: Change<Box<Handover>>,
    /// Replaces the data of each extension named; `None` removes it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub integrations: BTreeMap<String, Option<Map<String, Value>>>,
}

impl TaskInput {
    /// A card with this title and prompt.
    pub fn new(title: impl Into<String>, prompt: impl Into<String>) -> Self {
        Self { title: Some(title.into()), prompt: Some(prompt.into()), ..Self::default() }
    }

    pub(crate) fn mentions_content(&self) -> bool {
        self.title.is_some() || self.description.is_some() || self.prompt.is_some()
    }

    /// The first thing asked for here that an agent may not do.
    pub(crate) fn beyond_an_agent(&self, current: Option<&Task>) -> Option<&'static str> {
        let goal_run = current.is_none_or(|task| task.goal_run);
        [
            (flag(self.goal_run, goal_run, true) != goal_run, "change `goalRun`"),
            (self.skip_verification == Change::Set(true), "switch acceptance off"),
            (!self.acceptance.is_keep(), "set a rubric, a threshold or command checks"),
            (!self.freeze.is_keep(), "set a freeze"),
            (!self.handover.is_keep(), "set a handover"),
            (!self.hidden.is_keep(), "hide or show a card"),
            (!self.integrations.is_empty(), "change an extension's data"),
        ]
        .into_iter()
        .find_map(|(asked, what)| asked.then_some(what))
    }

    /// Trims, bounds, redacts and stamps the fields, so that they can be stored.
    pub(crate) fn checked(self, now: Timestamp, initiator: Option<&str>) -> Result<Self, Refusal> {
        let trimmed = |text: Option<String>| text.map(|text| text.trim().to_owned());
        let pin = |what, change| match change {
            Change::Set(raw) => {
                Ok(checked_pin(what, Some(raw))?.map_or(Change::Clear, Change::Set))
            }
            other => Ok::<_, Refusal>(other),
        };
        check_opaque(self.integrations.values().flatten())?;
        let frozen_by = initiator.map(str::to_owned);
        Ok(Self {
            title: trimmed(self.title),
            description: trimmed(self.description),
            prompt: trimmed(self.prompt),
            workspace_id: pin("workspace id", self.workspace_id)?,
            mode: pin("mode", self.mode)?,
            model: pin("model", self.model)?,
            acceptance: self.acceptance.checked(|terms| Ok(terms.validate().map(|()| terms)?))?,
            tags: self.tags.checked(checked_tags)?,
            freeze: self.freeze.checked(|freeze| {
                Freeze { frozen_at: now, frozen_by, ..*freeze }.checked().map(Box::new)
            })?,
            handover: self.handover.checked(|handover| {
                Handover { bundled_at: now, ..*handover }.checked().map(Box::new)
            })?,
            ..self
        })
    }

    /// Writes checked fields to a card. The parent and the schedule have actions of their own.
    pub(crate) fn apply(self, task: &mut Task) {
        let texts = [
            (self.title, &mut task.title),
            (self.description, &mut task.description),
            (self.prompt, &mut task.prompt),
        ];
        for (new, text) in texts {
            *text = new.unwrap_or_else(|| std::mem::take(text));
        }
        task.workspace_id = self.workspace_id.applied_to(task.workspace_id.take());
        task.mode = self.mode.applied_to(task.mode.take());
        task.model = self.model.applied_to(task.model.take());
        task.permission = self.permission.applied_to(task.permission);
        task.reuse_session = flag(self.reuse_session, task.reuse_session, false);
        task.team_run = flag(self.team_run, task.team_run, false);
        task.goal_run = flag(self.goal_run, task.goal_run, true);
        task.skip_verification = flag(self.skip_verification, task.skip_verification, false);
        task.acceptance = self
            .acceptance
            .applied_to(Some(std::mem::take(&mut task.acceptance)))
            .unwrap_or_default();
        task.hidden = flag(self.hidden, task.hidden, false);
        task.tags = self.tags.applied_to(Some(std::mem::take(&mut task.tags))).unwrap_or_default();
        task.freeze = self.freeze.applied_to(task.freeze.take());
        task.handover = self.handover.applied_to(task.handover.take());
        for (extension, data) in self.integrations {
            match data {
                Some(data) => task.integrations.insert(extension, data),
                None => task.integrations.remove(&extension),
            };
        }
    }
}

fn flag(change: Change<bool>, current: bool, when_cleared: bool) -> bool {
    change.applied_to(Some(current)).unwrap_or(when_cleared)
}

pub(crate) fn check_name(what: &str, name: &str, units_max: usize) -> Result<(), Refusal> {
    require(!name.trim().is_empty(), || format!("the {what} is blank"))?;
    require(name.encode_utf16().nth(units_max).is_none(), || {
        format!("the {what} is longer than {units_max} characters")
    })
}

pub(crate) fn checked_tag_name(raw: &str) -> Result<&str, Refusal> {
    check_name("tag name", raw.trim(), TAG_NAME_UNITS_MAX).map(|()| raw.trim())
}

fn unless_blank(text: Option<String>) -> Option<String> {
    text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

pub(crate) fn checked_pin(what: &str, raw: Option<String>) -> Result<Option<String>, Refusal> {
    let pin = unless_blank(raw);
    require(pin.as_ref().is_none_or(|pin| pin.len() <= PIN_BYTES_MAX), || {
        format!("the {what} is over {PIN_BYTES_MAX} bytes")
    })?;
    Ok(pin)
}

pub(crate) fn check_opaque<'a>(
    objects: impl IntoIterator<Item = &'a Map<String, Value>>,
) -> Result<(), Refusal> {
    fn fits(value: &Value, levels: usize) -> bool {
        match value {
            Value::Array(items) => levels > 0 && items.iter().all(|it| fits(it, levels - 1)),
            Value::Object(fields) => levels > 0 && fields.values().all(|it| fits(it, levels - 1)),
            _ => true,
        }
    }
    objects.into_iter().try_for_each(|object| {
        let is_small = || serde_json::to_vec(object).is_ok_and(|it| it.len() <= OPAQUE_BYTES_MAX);
        require(object.values().all(|it| fits(it, OPAQUE_DEPTH_MAX - 1)) && is_small(), || {
            format!("opaque data is over {OPAQUE_BYTES_MAX} bytes or {OPAQUE_DEPTH_MAX} levels")
        })
    })
}

fn checked_tags(raw: Vec<Tag>) -> Result<Vec<Tag>, Refusal> {
    let mut tags = Vec::new();
    raw.into_iter().try_for_each(|tag| add_tag(&mut tags, tag))?;
    Ok(tags)
}

pub(crate) fn add_tag(tags: &mut Vec<Tag>, tag: Tag) -> Result<(), Refusal> {
    let name = checked_tag_name(&tag.name)?.to_owned();
    let prompt_prefix = unless_blank(tag.prompt_prefix);
    if let Some(prefix) = &prompt_prefix {
        check_name("tag's prompt prefix", prefix, TAG_PREFIX_UNITS_MAX)?;
    }
    require(tags.iter().all(|tag| tag.name != name), || format!("tag `{name}` is given twice"))?;
    require(tags.len() < TAGS_MAX, || format!("a task has at most {TAGS_MAX} tags"))?;
    tags.push(Tag { name, prompt_prefix });
    Ok(())
}

impl Freeze {
    pub(crate) fn checked(mut self) -> Result<Self, Refusal> {
        for text in [&mut self.goal, &mut self.progress, &mut self.next] {
            require(text.len() <= FREEZE_TEXT_BYTES_MAX, || {
                format!("a freeze text is over {FREEZE_TEXT_BYTES_MAX} bytes")
            })?;
            require(!text.split(['\n', '\r']).any(|line| line.trim().starts_with('/')), || {
                "a line of a freeze text starts with `/`, as a host's commands do".into()
            })?;
            let safe = redact(text).into_owned();
            self.redacted |= safe != *text;
            *text = safe;
        }
        Ok(self)
    }
}

impl Handover {
    pub(crate) fn checked(self) -> Result<Self, Refusal> {
        let sizes = || self.references.iter().map(String::len);
        require(self.references.len() <= REFERENCES_MAX, || {
            format!("a handover has at most {REFERENCES_MAX} references")
        })?;
        require(sizes().all(|size| (1..=REFERENCE_BYTES_MAX).contains(&size)), || {
            format!("a handover reference has 1 to {REFERENCE_BYTES_MAX} bytes")
        })?;
        require(sizes().sum::<usize>() <= REFERENCES_BYTES_MAX, || {
            format!("a handover's references are over {REFERENCES_BYTES_MAX} bytes in all")
        })?;
        Ok(Self {
            workspace_id: checked_pin("handover's workspace id", self.workspace_id)?,
            mode: checked_pin("handover's mode", self.mode)?,
            ..self
        })
    }
}
