use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A count or a length of time. Hosts compute these in floating point, so a fraction is rounded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Whole(pub u64);

impl<'de> Deserialize<'de> for Whole {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let number = serde_json::Number::deserialize(from)?;
        let rounded =
            || number.as_f64().filter(|float| *float >= 0.0).map(|float| float.round() as u64);
        let negative = || serde::de::Error::custom(format!("{number} is negative"));
        number.as_u64().or_else(rounded).map(Self).ok_or_else(negative)
    }
}

/// An optional value from a host. A malformed one costs only itself: it is counted and ignored.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Optional<T> {
    /// The host gave none.
    #[default]
    Absent,
    /// The host gave one that fails its checks.
    Bad,
    /// The host gave this one.
    Given(T),
}

impl<T> Optional<T> {
    /// Checks a host's text, if there is any.
    pub fn parse(raw: Option<&str>) -> Self
    where
        T: FromStr,
    {
        raw.map_or(Self::Absent, |raw| raw.parse().map_or(Self::Bad, Self::Given))
    }

    /// The value, if a good one was given.
    pub fn get(&self) -> Option<&T> {
        match self {
            Self::Given(value) => Some(value),
            Self::Absent | Self::Bad => None,
        }
    }

    /// Takes the value, if a good one was given.
    pub fn into_option(self) -> Option<T> {
        match self {
            Self::Given(value) => Some(value),
            Self::Absent | Self::Bad => None,
        }
    }

    /// Whether the host gave none.
    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }

    /// Whether the host gave a malformed one.
    pub fn is_bad(&self) -> bool {
        matches!(self, Self::Bad)
    }
}

impl<T> From<T> for Optional<T> {
    fn from(value: T) -> Self {
        Self::Given(value)
    }
}

impl<T> From<Option<T>> for Optional<T> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Absent, Self::Given)
    }
}

impl<T: Serialize> Serialize for Optional<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.get().serialize(to)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Optional<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Tried<T> {
            Good(T),
            Bad(serde::de::IgnoredAny),
        }
        Ok(match Option::deserialize(from)? {
            None => Self::Absent,
            Some(Tried::Good(value)) => Self::Given(value),
            Some(Tried::Bad(_)) => Self::Bad,
        })
    }
}
