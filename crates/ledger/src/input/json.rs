//! JSON as JavaScript writes it, and as a crash or `cat` leaves it.

use std::{borrow::Cow, cell::Cell, fmt};

use serde::{
    Deserializer,
    de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny},
};
use serde_json::value::RawValue;

/// A text with more keys and values is refused, since each takes many times its bytes in memory.
const JSON_VALUES_MAX: usize = 1_000_000;
/// The parser notices that a record was torn at most this far into the next.
const LOOKAHEAD_BYTES: usize = 8;

/// Parses JSON in which a string may have been cut inside a surrogate pair.
pub fn parse_json<T: DeserializeOwned>(json: &str) -> serde_json::Result<T> {
    let parse = |json: &str| {
        if json.len() > 2 * JSON_VALUES_MAX {
            check_bounds(json)?;
        }
        serde_json::from_str(json)
    };
    parse(json).or_else(|error| match mend_surrogates(json) {
        Cow::Owned(mended) => parse(&mended),
        Cow::Borrowed(_) => Err(error),
    })
}

/// What [`parse_json`] would read, for a library that does its own parsing.
pub fn checked_json(json: &str) -> serde_json::Result<Cow<'_, str>> {
    let mended = mend_surrogates(json);
    check_bounds(&mended).map(|()| mended)
}

fn check_bounds(json: &str) -> serde_json::Result<()> {
    Budget(&Cell::new(JSON_VALUES_MAX)).deserialize(&mut serde_json::Deserializer::from_str(json))
}

/// Whether `text` is one whole value, of any depth.
pub fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// The JSON of each item of a list, one at a time, so that a long list takes no memory.
/// `None` if `json` is no list.
pub fn items(json: &str) -> Option<impl Iterator<Item = &str>> {
    let mut rest = json.strip_prefix('[')?;
    Some(std::iter::from_fn(move || {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>();
        let item = values.next()?.ok()?;
        rest = rest[values.byte_offset()..].trim_ascii_start().strip_prefix(',').unwrap_or("");
        Some(item.get())
    }))
}

/// The records of a line, whole or torn. It has several where one lacked its line break, because
/// its writer died or its file was joined to another.
pub fn records(mut line: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let record;
        (record, line) = line.split_at(second_record(line).unwrap_or(line.len()));
        (!record.is_empty()).then(|| record.trim_end_matches(['\u{feff}', '\0', ' ']))
    })
}

/// An object counts only where it breaks the one before it, so none that is nested can pose as one.
fn second_record(line: &str) -> Option<usize> {
    let error = serde_json::from_str::<IgnoredAny>(line).err().filter(|it| it.is_syntax())?;
    let fault = line.ceil_char_boundary(error.column());
    let rest = line[fault..].trim_start_matches(['\u{feff}', '\0', super::SUBSTITUTE]);
    let near = fault.saturating_sub(LOOKAHEAD_BYTES).max(1)..line.len() - rest.len() + 2;
    let window = line.as_bytes().get(near.start..near.end.min(line.len()))?;
    memchr::memmem::rfind(window, br#"{""#).map(|found| near.start + found)
}

/// Puts the replacement character in place of each escape that is half a pair, as
/// JavaScript writes for text that it cut there.
pub fn mend_surrogates(json: &str) -> Cow<'_, str> {
    const ESCAPE_LEN: usize = r"\ud800".len();
    let unit = |at: usize| {
        u16::from_str_radix(json.get(at..at + ESCAPE_LEN)?.strip_prefix(r"\u")?, 16).ok()
    };
    let (mut mended, mut next) = (Cow::Borrowed(json), 0);
    for at in memchr::memchr_iter(b'\\', json.as_bytes()) {
        if at < next {
            continue;
        }
        next = match (unit(at), unit(at + ESCAPE_LEN)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => at + 2 * ESCAPE_LEN,
            (Some(0xd800..=0xdfff), _) => {
                mended.to_mut().replace_range(at..at + ESCAPE_LEN, r"\ufffd");
                at + ESCAPE_LEN
            }
            _ => at + 2,
        };
    }
    mended
}

/// Counts values down, and keeps none.
#[derive(Clone, Copy)]
struct Budget<'a>(&'a Cell<usize>);

impl<'de> DeserializeSeed<'de> for Budget<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        let spent = || de::Error::custom(format!("over {JSON_VALUES_MAX} keys and values"));
        self.0.set(self.0.get().checked_sub(1).ok_or_else(spent)?);
        from.deserialize_any(self)
    }
}

macro_rules! pass_over {
    ($($visit:ident($($value:ty)?)),*) => {$(
        fn $visit<E>(self $(, _: $value)?) -> Result<(), E> {
            Ok(())
        }
    )*};
}

impl<'de> de::Visitor<'de> for Budget<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    pass_over!(visit_unit(), visit_bool(bool), visit_str(&str));
    pass_over!(visit_u64(u64), visit_i64(i64), visit_f64(f64));

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while fields.next_entry_seed(self, self)?.is_some() {}
        Ok(())
    }
}
