//! Bounded text that hosts and models supply.

use std::{borrow::Cow, fmt};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smol_str::SmolStr;
use xxhash_rust::xxh3::xxh3_64;

use crate::{ids::checked_id, redact::redact};

/// Longer labels are cut for display; matching uses the raw label.
pub const LABEL_CHARS_MAX: usize = 512;
/// Longer labels take no part in the catalog join.
const LABEL_MATCH_UTF16_UNITS_MAX: usize = 1024;
/// Longer workflow names and objectives are cut.
pub const NAME_CHARS_MAX: usize = 1024;
const STATUS_WORD_CHARS_MAX: usize = 64;
const FAILURE_REASON_CHARS_MAX: usize = 512;
/// Text is cut to this before it is redacted. It is far more than is kept afterwards, so a secret
/// that the cut splits is not in the kept part.
const REDACTED_BYTES_MAX: usize = 64 << 10;

pub(crate) fn exceeds_utf16(text: &str, units_max: usize) -> bool {
    text.len() > units_max && text.encode_utf16().nth(units_max).is_some()
}

/// Deletes ASCII control characters, then cuts to `chars_max` code points, the last an ellipsis.
pub fn clean_text(raw: &str, chars_max: usize) -> Cow<'_, str> {
    if raw.len() <= chars_max && !raw.bytes().any(|byte| byte.is_ascii_control()) {
        return Cow::Borrowed(raw);
    }
    let mut kept = raw.chars().filter(|letter| !letter.is_ascii_control());
    let mut text: String = kept.by_ref().take(chars_max).collect();
    if kept.next().is_some() {
        text.pop();
        text.push('…');
    }
    Cow::Owned(text)
}

fn redact_prefix(raw: &str) -> Cow<'_, str> {
    redact(&raw[..raw.floor_char_boundary(REDACTED_BYTES_MAX)])
}

/// As [`clean_text`], but line breaks and tabs between words become one space.
fn clean_line(raw: &str, chars_max: usize) -> Cow<'_, str> {
    const SEPARATORS: [char; 3] = ['\n', '\r', '\t'];
    match clean_text(raw, chars_max) {
        Cow::Owned(_) if raw.contains(SEPARATORS) => {
            let segments = Vec::from_iter(raw.split(SEPARATORS).filter(|it| !it.is_empty()));
            clean_text(&segments.join(" "), chars_max).into_owned().into()
        }
        cleaned => cleaned,
    }
}

/// A host's error text: redacted, on one line, and at most 512 characters. `Debug` hides it.
#[derive(Clone, PartialEq, Eq, Serialize)]
pub struct FailureReason(SmolStr);

impl FailureReason {
    /// `None` if nothing is left of `raw`.
    pub fn new(raw: &str) -> Option<Self> {
        let redacted = redact_prefix(raw.trim());
        let text = clean_line(&redacted, FAILURE_REASON_CHARS_MAX);
        (!text.is_empty()).then(|| Self(text.into()))
    }

    /// The reason as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for FailureReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FailureReason").finish_non_exhaustive()
    }
}

impl fmt::Display for FailureReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl<'de> Deserialize<'de> for FailureReason {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let is_own_snapshot = !from.is_human_readable();
        let raw = SmolStr::deserialize(from)?;
        let reason = if is_own_snapshot { Some(Self(raw)) } else { Self::new(&raw) };
        reason.ok_or_else(|| serde::de::Error::custom("the failure reason is empty"))
    }
}

/// What is kept of a status word that we do not know.
pub(crate) fn kept_word(word: &str) -> SmolStr {
    clean_text(word, STATUS_WORD_CHARS_MAX).into()
}

/// The kind of agent that a call asks for. Empty when unknown.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Role(SmolStr);

impl Role {
    /// Trims `raw` and removes one leading `@`. An oversized role is left out.
    pub fn new(raw: &str) -> Self {
        let trimmed = raw.trim();
        Self(checked_id(trimmed.trim_prefix('@'), "role").unwrap_or_default())
    }

    /// The role as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether the role is unknown.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<&str> for Role {
    fn from(raw: &str) -> Self {
        Self::new(raw)
    }
}

impl From<&String> for Role {
    fn from(raw: &String) -> Self {
        Self::new(raw)
    }
}

impl From<String> for Role {
    fn from(raw: String) -> Self {
        Self::new(&raw)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Stands for a label exactly as the host gave it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LabelKey(u64);

impl LabelKey {
    pub(crate) fn bits(self) -> u64 {
        self.0
    }

    /// The key of a raw label, unless it is too long to be matched.
    pub fn of(raw: &str) -> Option<Self> {
        // 53 bits survive JSON tools that read every number as a double.
        (!exceeds_utf16(raw, LABEL_MATCH_UTF16_UNITS_MAX))
            .then(|| Self(xxh3_64(raw.as_bytes()) >> 11))
    }
}

/// A call's description. `Debug` hides the text, so that labels stay out of logs.
#[derive(Clone, PartialEq, Eq)]
pub struct Label {
    text: SmolStr,
    key: Option<LabelKey>,
}

impl Label {
    /// Redacts, cleans and bounds `raw`. `None` if nothing is left of it.
    pub fn new(raw: &str) -> Option<Self> {
        // The key is stored, so it must not be a hash of a secret either.
        let redacted = redact_prefix(raw);
        let text = clean_line(&redacted, LABEL_CHARS_MAX);
        (!text.is_empty()).then(|| Self { text: text.into(), key: LabelKey::of(&redacted) })
    }

    /// The text to show.
    pub fn text(&self) -> &SmolStr {
        &self.text
    }

    /// What the catalog join compares.
    pub fn key(&self) -> Option<LabelKey> {
        self.key
    }
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Label").field("key", &self.key).finish_non_exhaustive()
    }
}

/// A label is a plain JSON string, unless cleaning changed it and its key must travel with it.
#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a label is a string")]
enum LabelForm {
    Raw(SmolStr),
    Cleaned { text: SmolStr, key: Option<LabelKey> },
}

impl LabelForm {
    fn into_label(self) -> Option<Label> {
        match self {
            Self::Raw(raw) => Label::new(&raw),
            Self::Cleaned { text, key } => Label::new(&text).map(|label| Label { key, ..label }),
        }
    }
}

impl Serialize for Label {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if self.key == LabelKey::of(&self.text) {
            return to.serialize_str(&self.text);
        }
        LabelForm::Cleaned { text: self.text.clone(), key: self.key }.serialize(to)
    }
}

impl<'de> Deserialize<'de> for Label {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let label = LabelForm::deserialize(from)?.into_label();
        label.ok_or_else(|| serde::de::Error::custom("the label is empty"))
    }
}

/// Reads a host's label, for which empty means absent.
pub(crate) fn host_label<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Label>, D::Error> {
    Ok(Option::<LabelForm>::deserialize(from)?.and_then(LabelForm::into_label))
}
