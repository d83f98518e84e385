//! Replacing records in place, a page at a time.

use super::{journal::Stream, read};
use crate::{
    error::StoreError,
    ids::Seq,
    journal::{Edit, Epoch},
};

/// The fence and the rows are one statement, as in an append.
const REPLACE: &str = "
    WITH fence AS (
        UPDATE flowledger.streams SET epoch = epoch WHERE name = $1 AND epoch = $2 RETURNING id
    ), replaced AS (
        UPDATE flowledger.records SET crc = edited.crc, body = edited.body
        FROM fence, unnest($3::bigint[], $4::integer[], $5::bytea[]) AS edited (seq, crc, body)
        WHERE records.stream = fence.id AND records.seq = edited.seq
    )
    SELECT FROM fence";

/// A failure leaves the older pages done and the rest untouched.
pub(super) async fn rewrite(
    stream: Stream,
    epoch: Epoch,
    mut edit: Box<Edit>,
) -> Result<(), StoreError> {
    let (Stream { database, name }, mut seq) = (&stream, Seq::ZERO);
    loop {
        let records = read::page(stream.clone(), seq).await?.records;
        if records.is_empty() {
            return Ok(());
        }
        let (mut seqs, mut crcs, mut bodies) = (Vec::new(), Vec::new(), Vec::new());
        for json in records.iter() {
            seq = seq.next();
            if let Some(body) = edit(seq, json)? {
                seqs.push(read::column(seq));
                crcs.push(read::crc(seq.0, &body));
                bodies.push(body);
            }
        }
        let fence = epoch.0 as i64;
        if database.query(REPLACE, &[name, &fence, &seqs, &crcs, &bodies]).await?.is_empty() {
            return Err(StoreError::Fenced(epoch));
        }
    }
}
