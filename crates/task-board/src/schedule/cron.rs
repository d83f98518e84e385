//! Cron expressions on a zone's clock.

use std::time::Duration;

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule},
};
use flowledger_ledger::{text::clean_text, time::Timestamp};
use jiff::tz::TimeZone;

use super::{ScheduleError, zones::find_zone};

const EXPRESSION_BYTES_MAX: usize = 256;
/// Five years: enough for any leap day but a century's.
const HORIZON: Duration = Duration::from_hours(1830 * 24);

const MACROS: [(&str, &str); 7] = [
    ("@YEARLY", "0 0 1 1 *"),
    ("@ANNUALLY", "0 0 1 1 *"),
    ("@MONTHLY", "0 0 1 * *"),
    ("@WEEKLY", "0 0 * * 0"),
    ("@DAILY", "0 0 * * *"),
    ("@MIDNIGHT", "0 0 * * *"),
    ("@HOURLY", "0 * * * *"),
];

/// Each field's name and greatest value.
const FIELDS: [(&str, u32); 5] =
    [("minute", 59), ("hour", 23), ("day", 31), ("month", 12), ("weekday", 7)];

/// The instants at which an expression fires in a zone.
#[derive(Debug, Clone)]
pub struct Timetable {
    cron: Cron,
    zone: TimeZone,
}

impl Timetable {
    /// Reads an expression and a zone's name.
    pub fn new(expression: &str, zone: &str) -> Result<Self, ScheduleError> {
        let quoted = |text| clean_text(text, EXPRESSION_BYTES_MAX).into_owned();
        let cron = parse(expression)
            .map_err(|problem| ScheduleError::Expression { text: quoted(expression), problem })?;
        Ok(Self { cron, zone: find_zone(zone).ok_or_else(|| ScheduleError::Zone(quoted(zone)))? })
    }

    /// The first fire strictly after `instant`, if there is one within five years.
    pub fn next_after(&self, instant: Timestamp) -> Option<Timestamp> {
        let next =
            self.cron.find_next_occurrence(&zoned(instant, self.zone.clone())?, false).ok()?;
        Some(Timestamp::from_millis(next.timestamp().as_millisecond()))
            .filter(|next| *next <= instant + HORIZON)
    }

    /// The last fire from `first`, which is one, up to `until`. Bisects, since there may be millions.
    pub(crate) fn last_between(&self, first: Timestamp, until: Timestamp) -> Timestamp {
        let (mut last, mut none_after) = (first, until);
        while let Some(gap) = none_after.since(last).filter(|gap| gap.as_secs() > 0) {
            let middle = last + gap / 2;
            match self.next_after(middle).filter(|fire| *fire <= until) {
                Some(fire) => last = fire,
                None => none_after = middle,
            }
        }
        last
    }

    /// `first` and the fires that follow it.
    pub fn starting_at(&self, first: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(Some(first), |last| self.next_after(*last))
    }
}

fn zoned(instant: Timestamp, zone: TimeZone) -> Option<jiff::ZonedDateTime> {
    let second = jiff::Timestamp::from_second(instant.as_millis().div_euclid(1000)).ok()?;
    Some(second.to_zoned_datetime(zone))
}

/// An instant on a zone's clock, such as `Mon 2027-06-07 07:00 +02:00`.
pub fn local_text(instant: Timestamp, zone: &str) -> Option<String> {
    Some(zoned(instant, find_zone(zone)?)?.strftime("%a %Y-%m-%d %H:%M %:z").to_string())
}

fn parse(expression: &str) -> Result<Cron, String> {
    if expression.len() > EXPRESSION_BYTES_MAX {
        return Err(format!("it is over {EXPRESSION_BYTES_MAX} bytes"));
    }
    let upper = expression.trim().to_ascii_uppercase();
    let text = MACROS.iter().find(|(name, _)| *name == upper).map_or(&*upper, |(_, text)| text);
    let fields: Vec<_> = text.split_whitespace().collect();
    let [minute, hour, day, _, weekday] = fields[..] else {
        return Err("give five fields (minute hour day month weekday) or a macro".into());
    };
    let spelled_out = fields.iter().zip(FIELDS).map(|(field, (name, greatest))| {
        let items = field.split(',').map(|item| {
            spell_out(item, greatest).ok_or_else(|| format!("`{item}` is no {name} item"))
        });
        Ok(items.collect::<Result<Vec<_>, String>>()?.join(","))
    });
    let spelled_out = spelled_out.collect::<Result<Vec<_>, String>>()?;
    let follows_real_time = minute.contains('*') || hour.contains('*');
    let parser = CronParser::builder()
        .dom_and_dow(day.starts_with('*') || weekday.starts_with('*'))
        .fixed_time_rule(if follows_real_time {
            FixedTimeRule::NoWildcard
        } else {
            FixedTimeRule::All
        })
        .build();
    parser.parse(&spelled_out.join(" ")).map_err(|error| {
        // croner does not say which field it means.
        let fails_alone = |place: &usize| {
            let mut alone = ["*"; FIELDS.len()];
            alone[*place] = &spelled_out[*place];
            parser.parse(&alone.join(" ")).is_err()
        };
        (0..FIELDS.len()).find(fails_alone).map_or(error.to_string(), |place| {
            format!("the {} field `{}` is out of range", FIELDS[place].0, fields[place])
        })
    })
}

/// Turns `n/step` into a range, and keeps out croner's extensions (`L`, `W`, `#`, `?`, `+`).
fn spell_out(item: &str, greatest: u32) -> Option<String> {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_name =
        |text: &str| text.len() == 3 && text.bytes().all(|byte| byte.is_ascii_uppercase());
    let (range, step) = item.split_once('/').map_or((item, None), |(a, b)| (a, Some(b)));
    if range != "*" && !range.splitn(2, '-').all(|end| is_number(end) || is_name(end)) {
        return None;
    }
    let Some(step) = step else { return Some(item.to_owned()) };
    let step: u32 = step.parse().ok().filter(|parsed| *parsed >= 1 && is_number(step))?;
    Some(if range == "*" || range.contains('-') {
        format!("{range}/{step}")
    } else {
        format!("{range}-{greatest}/{step}")
    })
}

/// The machine's zone, or `UTC` if it has no name that a schedule could store.
pub(crate) fn system_zone() -> String {
    let zone = TimeZone::system();
    let name = zone.iana_name().filter(|name| *name != "Etc/UTC" && find_zone(name).is_some());
    name.unwrap_or("UTC").to_owned()
}

pub(crate) fn utc_text(instant: Timestamp) -> String {
    jiff::Timestamp::from_millisecond(instant.as_millis())
        .map_or_else(|_| format!("{} ms", instant.as_millis()), |instant| instant.to_string())
}

/// Whether boards of schema 3 and older gave this expression another meaning: they read `n/step`
/// as just `n`, and joined day and weekday by OR unless one was exactly `*`.
pub(crate) fn read_differently_before(expression: &str) -> bool {
    let fields: Vec<_> = expression.split_whitespace().collect();
    let [_, _, day, _, weekday] = fields[..] else { return false };
    let mut stepped = fields.iter().flat_map(|f| f.split(',')).filter_map(|i| i.split_once('/'));
    stepped.any(|(range, _)| range != "*" && !range.contains('-'))
        || day != "*" && weekday != "*" && (day.starts_with('*') || weekday.starts_with('*'))
}
