//! Identities. Each has its own type and is checked once, where it enters.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use smol_str::SmolStr;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

/// Longer ids are refused, because shortening them would forge collisions.
const ID_UTF16_UNITS_MAX: usize = 512;

/// Why a string is no id.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum IdError {
    /// The string is empty.
    #[error("the {0} is empty")]
    Empty(&'static str),
    /// The string is longer than 512 UTF-16 units.
    #[error("the {0} is longer than {ID_UTF16_UNITS_MAX} characters")]
    TooLong(&'static str),
    /// The string is not what a [`DispatchId`] prints as.
    #[error("a dispatch id is 32 hexadecimal digits")]
    NotHex,
}

impl From<!> for IdError {
    fn from(never: !) -> Self {
        never
    }
}

/// Checks the bounds that all ids share. `what` names the id in the error.
pub fn checked_id(raw: &str, what: &'static str) -> Result<SmolStr, IdError> {
    if raw.is_empty() {
        return Err(IdError::Empty(what));
    }
    if crate::text::exceeds_utf16(raw, ID_UTF16_UNITS_MAX) {
        return Err(IdError::TooLong(what));
    }
    Ok(SmolStr::new(raw))
}

/// Declares a string id with the shared bounds, conversions and serde form.
#[doc(hidden)]
#[macro_export]
macro_rules! string_id {
    ($(#[$doc:meta])* $name:ident, $what:literal) => {
        $crate::string_id!($(#[$doc])* $name, $what, $crate::ids::checked_id);
    };
    ($(#[$doc:meta])* $name:ident, $what:literal, $check:path) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, ::serde::Serialize)]
        pub struct $name(::smol_str::SmolStr);

        impl $name {
            /// Checks `raw` and wraps it.
            pub fn parse(raw: &str) -> Result<Self, $crate::ids::IdError> {
                $check(raw, $what).map(Self)
            }

            /// The id as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl ::std::fmt::Display for $name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                f.pad(&self.0)
            }
        }

        impl ::std::str::FromStr for $name {
            type Err = $crate::ids::IdError;
            fn from_str(raw: &str) -> Result<Self, Self::Err> {
                Self::parse(raw)
            }
        }

        impl TryFrom<&str> for $name {
            type Error = $crate::ids::IdError;
            fn try_from(raw: &str) -> Result<Self, Self::Error> {
                Self::parse(raw)
            }
        }

        impl TryFrom<String> for $name {
            type Error = $crate::ids::IdError;
            fn try_from(raw: String) -> Result<Self, Self::Error> {
                Self::parse(&raw)
            }
        }

        impl TryFrom<&String> for $name {
            type Error = $crate::ids::IdError;
            fn try_from(raw: &String) -> Result<Self, Self::Error> {
                Self::parse(raw)
            }
        }

        impl From<&$name> for $name {
            fn from(id: &$name) -> Self {
                id.clone()
            }
        }

        impl From<$name> for ::smol_str::SmolStr {
            fn from(id: $name) -> Self {
                id.0
            }
        }

        impl PartialEq<&str> for $name {
            fn eq(&self, other: &&str) -> bool {
                self.0 == *other
            }
        }

        impl<'de> ::serde::Deserialize<'de> for $name {
            fn deserialize<D: ::serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let raw = <::smol_str::SmolStr as ::serde::Deserialize>::deserialize(from)?;
                Self::parse(&raw).map_err(::serde::de::Error::custom)
            }
        }
    };
}

string_id!(
    /// Names an agent's session. A child is a session too.
    SessionId,
    "session id"
);
string_id!(
    /// Names a tool call within its session.
    CallId,
    "call id"
);
string_id!(
    /// Names the message that holds a call, for hosts whose call ids restart in every message.
    MessageId,
    "message id"
);
string_id!(
    /// Names a background job in the host's registry, or a child's alias; never a child session.
    ///
    /// An oversized job id still has to pair with its ending, so it is kept as a digest.
    JobId,
    "job id",
    checked_job_id
);
string_id!(
    /// Names one statement that something ended, so that a repeat of it is recognised.
    NoticeId,
    "notice id"
);
string_id!(
    /// Names one execution of the host's `workflow` tool.
    RunId,
    "run id"
);
string_id!(
    /// Names a workflow: a set of dispatches with a journal of its own.
    WorkflowId,
    "workflow id"
);
string_id!(
    /// Names a host, so that its restart loses only its own dispatches.
    HostName,
    "host name"
);

const JOB_DIGEST_PREFIX: &str = "oversized:";

fn checked_job_id(raw: &str, what: &'static str) -> Result<SmolStr, IdError> {
    match checked_id(raw, what) {
        Err(IdError::TooLong(_)) => Ok(format!("{JOB_DIGEST_PREFIX}{:032x}", digest([raw])).into()),
        checked => checked,
    }
}

impl JobId {
    /// Whether this stands for an id that was too long to keep.
    pub fn is_digest(&self) -> bool {
        self.0.starts_with(JOB_DIGEST_PREFIX)
    }
}

impl Default for WorkflowId {
    fn default() -> Self {
        Self(SmolStr::new_static("default"))
    }
}

impl Default for HostName {
    fn default() -> Self {
        Self::from_static("default")
    }
}

impl HostName {
    /// A name fixed in the program's source.
    pub const fn from_static(name: &'static str) -> Self {
        assert!(!name.is_empty() && name.len() <= ID_UTF16_UNITS_MAX);
        Self(SmolStr::new_static(name))
    }
}

/// A stable hash of a list of strings. Stored ids depend on it, so it never changes.
pub fn digest<const N: usize>(parts: [&str; N]) -> u128 {
    parts.iter().fold(0, |so_far: u128, part| {
        so_far.rotate_left(1) ^ xxh3_128_with_seed(part.as_bytes(), (so_far >> 64) as u64)
    })
}

/// How many leading bits the keys of one session share.
pub(crate) const SESSION_BITS: u32 = 24;
const OWN_BITS: u32 = u128::BITS - SESSION_BITS;
const OWN_MASK: u128 = (1 << OWN_BITS) - 1;

impl SessionId {
    /// The keys of all that this session owns. They share their first 24 bits, so a sorted index
    /// keeps them together. Other sessions can fall in the same range.
    pub fn key_range(&self) -> RangeInclusive<u128> {
        let first = u128::from(xxh3_64(self.0.as_bytes())) << OWN_BITS;
        first..=first | OWN_MASK
    }

    /// The key, within [`Self::key_range`], of the thing that `name` and `scope` identify.
    pub fn key(&self, name: &str, scope: &str) -> u128 {
        self.key_range().start() | digest([self.as_str(), name, scope]) & OWN_MASK
    }
}

/// Names a dispatch. It derives from the call, so hooks, logs and replays all agree on it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DispatchId(u128);

impl DispatchId {
    /// Sorts before every other id.
    pub const MIN: Self = Self(0);
    /// Sorts after every other id.
    pub const MAX: Self = Self(u128::MAX);

    /// The id of the dispatch that this call makes.
    pub fn of(session: &SessionId, call: &CallId, message: Option<&MessageId>) -> Self {
        Self(session.key(call.as_str(), message.map_or("", MessageId::as_str)))
    }

    /// Every id that a call of `session` can have. Other sessions can fall in the same range.
    pub fn range_of(session: &SessionId) -> RangeInclusive<Self> {
        let keys = session.key_range();
        Self(*keys.start())..=Self(*keys.end())
    }

    /// Every id that prints with this prefix.
    pub fn range_with_prefix(prefix: &str) -> Result<RangeInclusive<Self>, IdError> {
        Ok(format!("{prefix:0<32}").parse()?..=format!("{prefix:f<32}").parse()?)
    }

    /// The first twelve digits, which are enough for a person to name a dispatch.
    pub fn short(self) -> String {
        format!("{:012x}", self.0 >> 80)
    }

    /// The id as an index key.
    pub fn key(self) -> u128 {
        self.0
    }

    fn with_hex<T>(self, use_hex: impl FnOnce(&str) -> T) -> T {
        let mut digits = [0; 32];
        hex::encode_to_slice(self.0.to_be_bytes(), &mut digits).expect("16 bytes make 32 digits");
        use_hex(str::from_utf8(&digits).expect("hexadecimal digits are ASCII"))
    }
}

impl fmt::Display for DispatchId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_hex(|hex| f.pad(hex))
    }
}

impl fmt::Debug for DispatchId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for DispatchId {
    type Err = IdError;

    fn from_str(hex: &str) -> Result<Self, IdError> {
        if hex.len() != 32 || hex.starts_with('+') {
            return Err(IdError::NotHex);
        }
        u128::from_str_radix(hex, 16).map(Self).map_err(|_| IdError::NotHex)
    }
}

impl Serialize for DispatchId {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() {
            self.with_hex(|hex| to.serialize_str(hex))
        } else {
            to.serialize_u128(self.0)
        }
    }
}

impl<'de> Deserialize<'de> for DispatchId {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if from.is_human_readable() {
            SmolStr::deserialize(from)?.parse().map_err(de::Error::custom)
        } else {
            u128::deserialize(from).map(Self)
        }
    }
}

/// A commit's position in its journal. The first commit is 1.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Seq(pub u64);

impl Seq {
    /// The position before the first commit, and the tail of an empty journal.
    pub const ZERO: Self = Self(0);

    /// The position `count` commits on.
    #[must_use]
    pub fn plus(self, count: usize) -> Self {
        Self(self.0.saturating_add(count as u64))
    }

    /// The following position.
    #[must_use]
    pub fn next(self) -> Self {
        self.plus(1)
    }
}

impl fmt::Display for Seq {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
