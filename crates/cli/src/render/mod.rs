//! Results for people to read. All that hosts and models wrote is escaped here.

mod table;
mod totals;
mod tree;

use std::fmt::Display;

use anstyle::{AnsiColor, Style};
use flowledger::{HostName, SessionInfo, Status, Timestamp};
use jiff::tz::TimeZone;
use serde::Serialize;
use serde_json::Value;

pub(crate) use self::{
    table::{Cell, Table},
    totals::{PARTIAL_SUM_LEGEND, build_cost_cell, build_sum_cell, has_partial_usage},
    tree::tree,
};

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
/// Stands where a host reported nothing.
pub(crate) const UNKNOWN: &str = "-";

pub(crate) fn status_style(status: Status) -> Style {
    match status {
        Status::Running => AnsiColor::Cyan,
        Status::Ok => AnsiColor::Green,
        Status::Error => AnsiColor::Red,
        Status::Cancelled | Status::Denied => AnsiColor::Yellow,
        Status::Lost => AnsiColor::Magenta,
    }
    .on_default()
}

pub(crate) fn or_unknown(value: Option<impl Display>) -> String {
    value.map_or_else(|| UNKNOWN.to_owned(), |value| value.to_string())
}

/// The host, project and title of a session, as far as they are known.
pub(crate) fn describe_session(host: Option<&HostName>, info: &SessionInfo) -> String {
    let host = host.filter(|host| **host != HostName::default()).map(HostName::as_str);
    let parts = [host, info.project.as_deref(), info.title.as_deref()];
    Vec::from_iter(parts.into_iter().flatten()).join("  ")
}

/// In the user's time zone, to the second.
pub(crate) fn time(at: Timestamp) -> String {
    match jiff::Timestamp::from_millisecond(at.as_millis()) {
        Ok(at) => format!("{:.0}", TimeZone::system().to_datetime(at)).replace('T', " "),
        Err(_) => at.as_millis().to_string(),
    }
}

pub(crate) fn duration(millis: u64) -> String {
    let seconds = millis / 1000;
    match seconds {
        0 => format!("{millis}ms"),
        1..60 => format!("{seconds}.{}s", millis % 1000 / 100),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
    }
}

pub(crate) fn tokens(count: u64) -> String {
    match count {
        0..1_000 => count.to_string(),
        1_000..1_000_000 => format!("{}.{}k", count / 1_000, count % 1_000 / 100),
        _ => format!("{}.{}M", count / 1_000_000, count % 1_000_000 / 100_000),
    }
}

pub(crate) fn count(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// An event's or a row's `kind`, and its other fields as `key=value`, but for blanks and `hidden`.
pub(crate) fn kind_and_fields(event: &impl Serialize, hidden: &[&str]) -> (String, String) {
    let Ok(Value::Object(mut fields)) = serde_json::to_value(event) else {
        return Default::default();
    };
    let kind = fields.remove("kind").as_ref().map_or_default(bare);
    // A dependency can make maps keep the order of insertion.
    fields.sort_keys();
    fields.retain(|key, value| !(hidden.contains(&key.as_str()) || value.is_null() || value == ""));
    let fields: Vec<_> =
        fields.iter().map(|(key, value)| format!("{key}={}", bare(value))).collect();
    (kind, fields.join(" "))
}

/// The word that a value has in JSON.
pub(crate) fn word(value: &impl Serialize) -> String {
    serde_json::to_value(value).as_ref().map_or_default(bare)
}

fn bare(value: &Value) -> String {
    match value {
        Value::String(text) if !text.contains([' ', '"']) => text.clone(),
        other => other.to_string(),
    }
}
