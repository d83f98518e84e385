//! Borrowed views of hosts' JSON.
//!
//! Hosts change the shape of fields between versions and between tools, and a record can hold
//! megabytes that mean nothing to us. So a field is decoded only when asked for, and one of another
//! type reads as absent.

use std::{borrow::Cow, marker::PhantomData, str::FromStr};

use flowledger_ledger::{
    ids::IdError,
    input::{self, mend_surrogates},
    signal::Optional,
    time::Timestamp,
};
use serde::{Deserialize, Deserializer};
use serde_json::{error::Category, value::RawValue};

use super::Malformed;

/// `json` with each half of a surrogate pair replaced, since a key that has one cannot be read.
pub(super) fn repair(json: &str) -> Cow<'_, str> {
    let has_surrogate = json.contains("\\ud") || json.contains("\\uD");
    if has_surrogate { mend_surrogates(json) } else { json.into() }
}

/// Reads one record.
pub(super) fn record<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, Malformed> {
    // serde would fill a struct from an array, by position.
    if !json.trim_ascii_start().starts_with('{') {
        return Err(Malformed::NotAnObject);
    }
    serde_json::from_str(json).map_err(|error| match error.classify() {
        Category::Eof => Malformed::CutShort,
        Category::Data => Malformed::NotAnObject,
        Category::Io | Category::Syntax => Malformed::Syntax { column: error.column() },
    })
}

/// A field that is expected to hold a `T`.
pub(super) struct Field<'a, T>(Option<&'a str>, PhantomData<T>);

pub(super) type Text<'a> = Field<'a, String>;
pub(super) type Number<'a> = Field<'a, f64>;
pub(super) type Flag<'a> = Field<'a, bool>;
pub(super) type Nested<'a, T> = Field<'a, Option<T>>;
pub(super) type List<'a, T> = Field<'a, Vec<T>>;
/// A message's body: a string, or blocks of which some have a `text`.
pub(super) type Content<'a> = List<'a, TextBlock<'a>>;

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(super) struct TextBlock<'a> {
    text: Text<'a>,
}

impl<T> Default for Field<'_, T> {
    fn default() -> Self {
        Self(None, PhantomData)
    }
}

impl<T> Clone for Field<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Field<'_, T> {}

impl<'de: 'a, 'a, T> Deserialize<'de> for Field<'a, T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Self(Some(<&RawValue>::deserialize(from)?.get()), PhantomData))
    }
}

impl<'a, T> Field<'a, T> {
    /// The field's JSON, even if that is `null`.
    pub(super) fn raw(self) -> Option<&'a str> {
        self.0
    }

    pub(super) fn is_given(self) -> bool {
        self.0.is_some_and(|json| json != "null")
    }

    pub(super) fn or(self, other: Self) -> Self {
        if self.is_given() { self } else { other }
    }

    /// For a field that has several shapes.
    pub(super) fn cast<U>(self) -> Field<'a, U> {
        Field(self.0, PhantomData)
    }

    /// The JSON of an object that some hosts give as it is, and others inside a string.
    pub(super) fn embedded(self) -> Cow<'a, str> {
        self.cast::<String>().get().unwrap_or(self.0.unwrap_or_default().into())
    }
}

impl<'a> Text<'a> {
    pub(super) fn get(self) -> Option<Cow<'a, str>> {
        let json = self.0?;
        let inside = json.strip_circumfix('"', '"')?;
        if memchr::memchr(b'\\', inside.as_bytes()).is_none() {
            return Some(inside.into());
        }
        let mended = || serde_json::from_str(&mend_surrogates(json)).ok();
        serde_json::from_str(json).ok().or_else(mended).map(Cow::Owned)
    }

    pub(super) fn or_empty(self) -> Cow<'a, str> {
        self.get().unwrap_or_default()
    }

    pub(super) fn is(self, word: &str) -> bool {
        self.get().is_some_and(|text| text == word)
    }

    /// Some model providers number their calls, and some hosts keep that as a JSON number.
    fn id_text(self) -> Option<Cow<'a, str>> {
        let digits = self.0.filter(|json| json.bytes().all(|byte| byte.is_ascii_digit()));
        digits.map(Cow::Borrowed).or_else(|| self.get())
    }

    pub(super) fn id<T: FromStr<Err = IdError>>(self, name: &'static str) -> Result<T, Malformed> {
        Ok(self.id_text().ok_or(Malformed::Missing(name))?.parse()?)
    }

    pub(super) fn optional<T: FromStr>(self) -> Optional<T> {
        match self.id_text() {
            None if self.is_given() => Optional::Bad,
            text => Optional::parse(text.as_deref()),
        }
    }

    /// Reads an RFC 3339 time.
    pub(super) fn instant(self) -> Option<Timestamp> {
        let instant: jiff::Timestamp = self.get()?.parse().ok()?;
        Some(Timestamp::from_millis(instant.as_millisecond()))
    }
}

impl Number<'_> {
    /// Reads a number, which may be written as text.
    pub(super) fn get(self) -> Option<f64> {
        self.0?.trim_matches(['"', ' ']).parse().ok().filter(|number: &f64| number.is_finite())
    }

    pub(super) fn count(self) -> Option<u64> {
        self.get().filter(|number| *number >= 0.0).map(|number| number as u64)
    }

    pub(super) fn count_or_zero(self) -> u64 {
        self.count().unwrap_or(0)
    }

    /// Reads milliseconds since the epoch.
    pub(super) fn instant(self) -> Option<Timestamp> {
        self.get().map(|millis| Timestamp::from_millis(millis as i64))
    }
}

impl Flag<'_> {
    pub(super) fn is_set(self) -> bool {
        self.0 == Some("true")
    }

    pub(super) fn get(self) -> Option<bool> {
        self.0?.parse().ok()
    }
}

impl<'a, T: Deserialize<'a> + Default> Nested<'a, T> {
    pub(super) fn get(self) -> Option<T> {
        record(self.0?).ok()
    }

    pub(super) fn fields(self) -> T {
        self.get().unwrap_or_default()
    }
}

impl<'a, T: Deserialize<'a> + Default> List<'a, T> {
    pub(super) fn items(self) -> impl Iterator<Item = Nested<'a, T>> + use<'a, T> {
        self.0.and_then(input::items).into_iter().flatten().map(|it| Field(Some(it), PhantomData))
    }

    /// The items that are objects.
    pub(super) fn objects(self) -> impl Iterator<Item = T> + use<'a, T> {
        self.items().filter_map(Nested::get)
    }
}

impl<'a> Content<'a> {
    pub(super) fn text(self) -> Cow<'a, str> {
        self.cast::<String>().get().unwrap_or_else(|| {
            let texts: Vec<_> = self.objects().filter_map(|block| block.text.get()).collect();
            texts.join("\n").into()
        })
    }
}
