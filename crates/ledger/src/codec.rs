//! The binary form of what can be rebuilt: snapshots and indexes.

use bincode::{
    config::{Configuration, Limit, LittleEndian, Varint, standard},
    enc::write::Writer,
    error::EncodeError,
};
use serde::{Serialize, de::DeserializeOwned};

use crate::error::StoreError;

/// Without a limit, a wrong length would drive an allocation.
const DECODED_BYTES_MAX: usize = 1 << 31;
const CONFIG: Configuration<LittleEndian, Varint, Limit<DECODED_BYTES_MAX>> =
    standard().with_limit();

/// Unlike bincode's adapter for `io::Write`, this compiles down to a push for each small field.
struct Appending<'a>(&'a mut Vec<u8>);

impl Writer for Appending<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}

/// Adds the binary form of `value` to `bytes`.
pub fn encode_onto(bytes: &mut Vec<u8>, value: &impl Serialize) -> Result<(), StoreError> {
    let written = bincode::serde::encode_into_writer(value, Appending(bytes), CONFIG);
    written.map_err(|error| StoreError::Unencodable(error.to_string()))
}

/// The binary form of `value`.
pub fn encode(value: &impl Serialize) -> Result<Vec<u8>, StoreError> {
    let mut bytes = Vec::new();
    encode_onto(&mut bytes, value)?;
    Ok(bytes)
}

/// Ends `bytes` with their checksum.
pub(crate) fn add_checksum(bytes: &mut Vec<u8>) {
    bytes.extend(crc32fast::hash(bytes).to_le_bytes());
}

/// What [`add_checksum`] was given, unless it has changed.
pub(crate) fn without_checksum(bytes: &[u8]) -> Option<&[u8]> {
    let (checked, crc) = bytes.split_last_chunk()?;
    (crc32fast::hash(checked).to_le_bytes() == *crc).then_some(checked)
}

/// The value that all of `bytes` stand for, if they do.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    decode_first(bytes).and_then(|(value, rest)| rest.is_empty().then_some(value))
}

/// The value that `bytes` begin with, and the rest of them.
pub(crate) fn decode_first<T: DeserializeOwned>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (value, used) = bincode::serde::decode_from_slice(bytes, CONFIG).ok()?;
    Some((value, bytes.get(used..)?))
}

/// For `#[serde(with)]` on a field of a snapshot whose type omits absent fields, which bincode
/// cannot decode. In a snapshot the value is JSON text; in JSON it is itself.
pub mod as_json {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    /// Writes `value`.
    pub fn serialize<S: Serializer>(value: &impl Serialize, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() {
            return value.serialize(to);
        }
        to.serialize_str(&serde_json::to_string(value).map_err(ser::Error::custom)?)
    }

    /// Reads what [`serialize`] wrote.
    pub fn deserialize<'de, D, T>(from: D) -> Result<T, D::Error>
    where
        D: Deserializer<'de>,
        T: de::DeserializeOwned,
    {
        if from.is_human_readable() {
            return T::deserialize(from);
        }
        serde_json::from_str(&String::deserialize(from)?).map_err(de::Error::custom)
    }
}
