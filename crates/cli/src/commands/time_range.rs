//! The values of `--since` and `--until`.

use anyhow::{Result, anyhow};
use flowledger::{Clock, Timestamp};
use jiff::{
    Span,
    civil::{Date, DateTime, Time},
    tz::TimeZone,
};

/// A date stands for its first millisecond.
pub(super) fn parse_since(text: &str) -> Result<Timestamp> {
    let instant = match parse_date(text) {
        Some(date) => find_start_of_day(date)?,
        None => parse_instant(text)?,
    };
    Ok(Timestamp::from_millis(instant.as_millisecond()))
}

/// A date stands for its last millisecond.
pub(super) fn parse_until(text: &str) -> Result<Timestamp> {
    let Some(date) = parse_date(text) else { return parse_since(text) };
    let next_day = date.tomorrow().and_then(find_start_of_day).unwrap_or(jiff::Timestamp::MAX);
    Ok(Timestamp::from_millis(next_day.as_millisecond() - 1))
}

/// `Date`'s own parser also accepts a time, and drops it.
fn parse_date(text: &str) -> Option<Date> {
    text.parse().ok().filter(|_| !text.contains(['T', 't', ' ']))
}

fn find_start_of_day(date: Date) -> Result<jiff::Timestamp, jiff::Error> {
    TimeZone::system().to_timestamp(date.to_datetime(Time::midnight()))
}

fn parse_instant(text: &str) -> Result<jiff::Timestamp> {
    if let Ok(instant) = text.parse() {
        return Ok(instant);
    }
    if let Ok(local_time) = text.parse::<DateTime>() {
        return Ok(TimeZone::system().to_timestamp(local_time)?);
    }
    let age: Span = text.parse().map_err(|_| {
        anyhow!("expected a date (2027-03-01), an instant (2027-03-01T09:30:00Z) or an age (2d)")
    })?;
    let now = jiff::Timestamp::from_millisecond(Clock::default().now().as_millis())?;
    Ok(now.to_zoned_datetime(TimeZone::system()).checked_sub(age.abs())?.timestamp())
}
