//! The contract of [`Journal`], as checks that every back end must pass.

use futures_util::future::try_join_all;

use super::{Journal, Reach, Records};
use crate::{error::StoreError, ids::Seq};

/// Runs every check, and panics at the first that fails.
///
/// `create` makes a new, empty journal. It returns a function that opens one more handle on that
/// journal, as another process would.
pub async fn check_journal<J, Open>(mut create: impl AsyncFnMut() -> Open) -> Result<(), StoreError>
where
    J: Journal,
    Open: Fn() -> J,
{
    records_outlive_their_writer(create().await).await?;
    appends_in_flight_keep_their_order(create().await).await?;
    reads_start_anywhere(create().await).await?;
    a_second_writer_is_busy(create().await).await?;
    an_old_epoch_is_fenced(create().await).await?;
    a_stale_tail_is_refused(create().await).await
}

fn numbered(numbers: impl IntoIterator<Item = u64>) -> Records {
    let filler = |n: u64| "é".repeat((n * n % 900) as usize);
    numbers.into_iter().map(|n| format!(r#"{{"n":{n},"filler":"{}"}}"#, filler(n))).collect()
}

async fn read_all(journal: &impl Journal, after: Seq, reach: Reach) -> Result<Records, StoreError> {
    let mut all = Records::default();
    loop {
        let page = journal.read(after.plus(all.len()), reach).await?;
        if page.records.is_empty() {
            return Ok(all);
        }
        page.records.iter().for_each(|record| all.push(record));
    }
}

async fn records_outlive_their_writer<J: Journal>(open: impl Fn() -> J) -> Result<(), StoreError> {
    assert!(read_all(&open(), Seq::ZERO, Reach::Written).await?.is_empty());
    for tail in [0, 2, 4] {
        let journal = open();
        let claim = journal.claim().await?;
        assert_eq!((claim.tail, claim.torn), (Seq(tail), None));
        journal.append(claim.epoch, claim.tail, numbered(tail + 1..=tail + 2)).await?;
        assert_eq!(read_all(&open(), Seq::ZERO, Reach::Written).await?, numbered(1..=tail + 2));
        journal.release(claim.epoch).await?;
    }
    for reach in [Reach::Written, Reach::Synced, Reach::Audited] {
        assert_eq!(read_all(&open(), Seq::ZERO, reach).await?, numbered(1..=6));
    }
    Ok(())
}

async fn appends_in_flight_keep_their_order<J: Journal>(
    open: impl Fn() -> J,
) -> Result<(), StoreError> {
    let journal = open();
    let epoch = journal.claim().await?.epoch;
    let mut appends: Vec<_> =
        (0..200).map(|tail| journal.append(epoch, Seq(tail), numbered([tail + 1]))).collect();
    appends.push(journal.append(epoch, Seq(200), Records::default()));
    try_join_all(appends.into_iter().rev()).await?;
    assert_eq!(read_all(&journal, Seq::ZERO, Reach::Written).await?, numbered(1..=200));
    Ok(())
}

async fn reads_start_anywhere<J: Journal>(open: impl Fn() -> J) -> Result<(), StoreError> {
    let journal = open();
    let epoch = journal.claim().await?.epoch;
    for tail in (0..5000).step_by(250) {
        journal.append(epoch, Seq(tail), numbered(tail + 1..=tail + 250)).await?;
    }
    for after in [0, 1, 249, 250, 251, 3333, 4999, 5000, 6000] {
        let found = read_all(&open(), Seq(after), Reach::Written).await?;
        assert!(found == numbered(after + 1..=5000), "wrong records after {after}");
    }
    Ok(())
}

async fn a_second_writer_is_busy<J: Journal>(open: impl Fn() -> J) -> Result<(), StoreError> {
    let (first, second) = (open(), open());
    let epoch = first.claim().await?.epoch;
    std::assert_matches!(second.claim().await, Err(StoreError::Busy(_) | StoreError::NotOwner(_)));
    first.release(epoch).await?;
    second.claim().await?;
    let late = first.append(epoch, Seq::ZERO, numbered([1])).await;
    std::assert_matches!(late, Err(StoreError::Fenced(_)));
    Ok(())
}

async fn an_old_epoch_is_fenced<J: Journal>(open: impl Fn() -> J) -> Result<(), StoreError> {
    let journal = open();
    let (old, new) = (journal.claim().await?.epoch, journal.claim().await?.epoch);
    let late = journal.append(old, Seq::ZERO, numbered([9])).await;
    std::assert_matches!(late, Err(StoreError::Fenced(_)));
    journal.append(new, Seq::ZERO, numbered([1])).await?;
    assert_eq!(read_all(&journal, Seq::ZERO, Reach::Written).await?, numbered([1]));
    Ok(())
}

async fn a_stale_tail_is_refused<J: Journal>(open: impl Fn() -> J) -> Result<(), StoreError> {
    let journal = open();
    let epoch = journal.claim().await?.epoch;
    journal.append(epoch, Seq::ZERO, numbered(1..=73)).await?;
    let stale = journal.append(epoch, Seq(71), numbered([72])).await;
    std::assert_matches!(stale, Err(StoreError::StaleTail { actual: Seq(73), .. }));
    assert_eq!(read_all(&journal, Seq::ZERO, Reach::Written).await?, numbered(1..=73));
    Ok(())
}
