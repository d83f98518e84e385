//! Reading records, each checked against its checksum and its place.

use std::{path::PathBuf, sync::Arc};

use super::{database::Database, journal::Stream};
use crate::{
    error::{Damage, StoreError},
    ids::{HostName, Seq},
    journal::{Page, Records},
};

/// Up to 4,096 records, and past 4 MiB no more are begun. The tail comes from the same moment, so
/// that a missing row is not taken for the end.
const PAGE: &str = "
    SELECT tail, seq, crc, body FROM flowledger.streams LEFT JOIN LATERAL (
        SELECT seq, crc, body, sum(length(body)) OVER (ORDER BY seq) - length(body) AS before
        FROM flowledger.records WHERE stream = id AND seq > $2
        ORDER BY seq LIMIT 4096
    ) page ON before < 4194304
    WHERE name = $1 ORDER BY seq";

pub(super) fn crc(seq: u64, body: &[u8]) -> i32 {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&seq.to_le_bytes());
    crc.update(body);
    crc.finalize() as i32
}

pub(super) fn column(seq: Seq) -> i64 {
    seq.0.try_into().unwrap_or(i64::MAX)
}

pub(super) async fn page(stream: Stream, after: Seq) -> Result<Page, StoreError> {
    let Stream { database, name } = &stream;
    if !database.has_schema().await? {
        return Ok(Page::default());
    }
    let rows = database.query(PAGE, &[name, &column(after)]).await?;
    let mut records = Records::with_capacity(rows.len());
    for row in &rows {
        let last = after.plus(records.len());
        if column(last) >= database.get(row, 0)? {
            break;
        }
        let seq = last.next();
        let damaged = |problem| {
            let problem = format!("record {seq} {problem}");
            Err(StoreError::Damaged(Damage::new(&stream.location(), seq.0, problem)))
        };
        if database.get::<Option<i64>>(row, 1)? != Some(column(seq)) {
            return damaged("is missing");
        }
        let body = database.get(row, 3)?;
        if crc(seq.0, body) != database.get::<i32>(row, 2)? {
            return damaged("fails its checksum");
        }
        records.push(body);
    }
    Ok(Page { records, torn: None })
}

pub(super) async fn list(
    database: Arc<Database>,
) -> Result<Vec<(PathBuf, Option<HostName>)>, StoreError> {
    if !database.has_schema().await? {
        return Ok(Vec::new());
    }
    let all = "SELECT name, host FROM flowledger.streams WHERE tail > 0 ORDER BY name";
    let listed = |row| {
        let host = database.get::<Option<&str>>(row, 1)?.and_then(|host| host.parse().ok());
        Ok((database.get::<&str>(row, 0)?.into(), host))
    };
    database.query(all, &[]).await?.iter().map(listed).collect()
}
