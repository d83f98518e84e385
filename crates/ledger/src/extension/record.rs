//! What an extension leaves in the journal.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use smol_str::SmolStr;

use super::{Extension, Fault};
use crate::{codec, ids::Seq};

/// The most JSON that one reaction or one append may hold.
pub const EVENTS_BYTES_MAX: usize = 256 << 10;
/// How deeply an event may nest. The journal's reader gives up at 128, envelope included.
pub const NESTING_MAX: usize = 64;

/// An extension's events, together with how far it has read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The extension's name.
    pub name: SmolStr,
    /// The version of its events.
    pub version: u32,
    /// It has reacted to every commit up to this one. `None` where the host appended the events.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Seq>,
    /// In order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<OwnEvent>,
    /// Put in its first record by a prune.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<KeptState>,
}

/// An extension's state from before a prune. It stands in for a replay of the commits up to `seq`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KeptState {
    /// The last commit that it reflects.
    pub seq: Seq,
    /// The extension's [`LAYOUT`](Extension::LAYOUT) at the time.
    pub layout: u32,
    #[serde(with = "hex")]
    pub(super) state: Vec<u8>,
}

impl KeptState {
    /// The state, given the type that it had at its layout.
    pub fn decode<State: DeserializeOwned>(&self) -> Result<State, Fault> {
        let misfit = || format!("the type does not fit the state of layout {}", self.layout);
        Ok(codec::decode(&self.state).ok_or_else(misfit)?)
    }

    /// The state as `E` has it today.
    pub fn restore<E: Extension>(&self) -> Result<E::State, Fault> {
        if self.layout == E::LAYOUT { self.decode() } else { E::upgrade_state(self) }
    }
}

/// One of an extension's events.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OwnEvent {
    /// The commit that it is a reaction to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Seq>,
    /// The event, which only the extension understands.
    pub data: Value,
}

impl Record {
    /// A record of `E`'s.
    pub fn of<E: Extension>(cursor: Option<Seq>, events: Vec<OwnEvent>) -> Self {
        Self { name: SmolStr::new_static(E::NAME), version: E::VERSION, cursor, events, kept: None }
    }

    /// Its events if they are `E`'s, upgraded to today's version; otherwise none.
    pub fn decode<E: Extension>(&self) -> Result<Vec<E::Event>, Fault> {
        let own = self.events.iter().filter(|_| self.name == E::NAME);
        own.map(|event| event.decode::<E>(self.version)).collect()
    }
}

impl OwnEvent {
    /// The event that `E` wrote at `version`, upgraded to today's.
    pub fn decode<E: Extension>(&self, version: u32) -> Result<E::Event, Fault> {
        match version.cmp(&E::VERSION) {
            std::cmp::Ordering::Less => E::upgrade(version, &self.data),
            std::cmp::Ordering::Equal => Ok(E::Event::deserialize(&self.data)?),
            std::cmp::Ordering::Greater => {
                Err(format!("its events have version {version}; upgrade it to read them").into())
            }
        }
    }
}

/// The stored form of `events`, and its size in bytes. What replay could not read is refused.
pub fn encode<E: Extension>(
    events: Vec<E::Event>,
    cause: Option<Seq>,
) -> Result<(Vec<OwnEvent>, usize), Fault> {
    let (mut stored, mut bytes) = (Vec::with_capacity(events.len()), 0);
    for event in events {
        let data = serde_json::to_value(event)?;
        let json = serde_json::to_vec(&data)?;
        bytes += json.len();
        if bytes > EVENTS_BYTES_MAX {
            return Err(format!("its events are larger than {EVENTS_BYTES_MAX} bytes").into());
        }
        let read_back = OwnEvent { cause, data: serde_json::from_slice(&json)? };
        if nesting(&read_back.data) > NESTING_MAX {
            return Err(format!("an event nests deeper than {NESTING_MAX} levels").into());
        }
        read_back.decode::<E>(E::VERSION)?;
        stored.push(OwnEvent { cause, data });
    }
    Ok((stored, bytes))
}

fn nesting(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(nesting).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(nesting).max().unwrap_or(0),
        _ => 0,
    }
}
