//! Changing some events of a stored commit.

use std::collections::BTreeMap;

use flowledger_ledger::{error::StoreError, event::Event};
use serde_json::value::{RawValue, to_raw_value};

/// What takes an event's place: another event, or nothing.
type Replacement = Option<Event>;

/// The commit with each event for which `replace` gives a replacement replaced, if there is one.
///
/// It works on the stored text, so that kinds and fields of later releases are kept.
pub(super) fn replace_events(
    json: &[u8],
    replace: impl Fn(Event) -> Result<Option<Replacement>, StoreError>,
) -> Result<Option<Vec<u8>>, StoreError> {
    let unreadable = |error: serde_json::Error| StoreError::Unencodable(error.to_string());
    let mut commit: BTreeMap<String, Box<RawValue>> =
        serde_json::from_slice(json).map_err(unreadable)?;
    let Some(stored) = commit.remove("events") else { return Ok(None) };
    let stored: Vec<&RawValue> = serde_json::from_str(stored.get()).map_err(unreadable)?;
    let (mut events, mut replaced) = (Vec::new(), 0);
    for &raw in &stored {
        let Some(replacement) = replace(serde_json::from_str(raw.get()).map_err(unreadable)?)?
        else {
            events.push(raw.to_owned());
            continue;
        };
        replaced += 1;
        events.extend(replacement.as_ref().map(to_raw_value).transpose().map_err(unreadable)?);
    }
    if replaced == 0 {
        return Ok(None);
    }
    if replaced == stored.len() {
        commit.remove("source");
    }
    commit.insert("events".into(), to_raw_value(&events).map_err(unreadable)?);
    serde_json::to_vec(&commit).map(Some).map_err(unreadable)
}
