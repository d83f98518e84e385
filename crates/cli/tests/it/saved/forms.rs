//! The ways in which people and their tools save JSON.

use serde_json::Value;

/// In the clean text it stands where a host cut a string inside a surrogate pair.
pub(super) const CUT: &str = "\u{fffd}";

/// A name, and what becomes of a clean text with one record to a line.
pub(super) type Form = (&'static str, fn(&str) -> Vec<u8>);

pub(super) const OF_ANY_FILE: [Form; 11] = [
    ("clean", |text| text.into()),
    ("CRLF", |text| text.replace('\n', "\r\n").into()),
    ("CR", |text| text.replace('\n', "\r").into()),
    ("byte-order mark", |text| format!("\u{feff}{text}").into()),
    ("UTF-16 from PowerShell", |text| utf16(text).flat_map(u16::to_le_bytes).collect()),
    ("big-endian UTF-16", |text| utf16(text).flat_map(u16::to_be_bytes).collect()),
    ("blank lines", |text| format!("\n \t\n{}", text.replace('\n', " \n\n")).into()),
    ("no final newline", |text| text.trim_end().into()),
    ("reordered keys", |text| each(text, |record| reversed(record) + "\n")),
    ("lone surrogate", |text| text.replace(CUT, r"\ud83d").into()),
    ("20 MB line", |text| {
        text.replacen('{', &format!(r#"{{"note":"{}","#, "x".repeat(20_000_000)), 1).into()
    }),
];

pub(super) const OF_DOCUMENTS: [Form; 2] = [
    ("indented", |text| each(text, |record| format!("{record:#}\n"))),
    ("indented UTF-16", |text| {
        let indented = String::from_utf8(each(text, |record| format!("{record:#}\n"))).unwrap();
        utf16(&indented).flat_map(u16::to_le_bytes).collect()
    }),
];

pub(super) const OF_LINES: [Form; 3] = [
    ("torn at the end", |text| format!("{text}{}", &text[..TORN_BYTES]).into()),
    ("torn in the middle", |text| before_last(text, &format!("{}\n", &text[..TORN_BYTES]))),
    ("a mark in the middle", |text| before_last(text, "\u{feff}")),
];

/// Where files are appended to, or joined.
pub(super) const OF_RUN_ON_LINES: [Form; 4] = [
    ("torn, and written on", |text| before_last(text, &text[..TORN_BYTES])),
    ("torn, with zeros", |text| before_last(text, &format!("{}\0\0\0", &text[..TORN_BYTES]))),
    ("torn inside a letter", |text| {
        let (head, last) = split_last(text);
        [head.as_bytes(), b"{\"text\":\"caf\xc3", last.as_bytes()].concat()
    }),
    ("a lost newline", |text| {
        let (head, last) = split_last(text);
        [head.trim_end(), last].concat().into()
    }),
];

pub(super) const COPIED_TWICE: Form = ("copied twice", |text| text.repeat(2).into());

pub(super) const OF_LOGS: [Form; 4] = [
    COPIED_TWICE,
    ("joined with no newline", |text| format!("\u{feff}{}", text.trim_end()).repeat(2).into()),
    ("an array", |text| array(text).to_string().into()),
    ("an indented array", |text| format!("{:#}", array(text)).into()),
];

/// Inside the first key of any record here.
const TORN_BYTES: usize = 4;

fn utf16(text: &str) -> impl Iterator<Item = u16> + use<> {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    Vec::from_iter(text.encode_utf16()).into_iter()
}

fn array(text: &str) -> Value {
    text.lines().map(|line| line.parse::<Value>().unwrap()).collect()
}

fn each(text: &str, write: fn(&Value) -> String) -> Vec<u8> {
    array(text).as_array().unwrap().iter().map(write).collect::<String>().into()
}

fn reversed(value: &Value) -> String {
    match value {
        Value::Object(fields) => {
            let field = |(key, value): (&String, _)| format!("{key:?}: {}", reversed(value));
            format!("{{{}}}", Vec::from_iter(fields.iter().rev().map(field)).join(", "))
        }
        Value::Array(items) => {
            format!("[{}]", Vec::from_iter(items.iter().map(reversed)).join(", "))
        }
        plain => plain.to_string(),
    }
}

fn split_last(text: &str) -> (&str, &str) {
    text.split_at(text.trim_end().rfind('\n').map_or(0, |end| end + 1))
}

fn before_last(text: &str, scrap: &str) -> Vec<u8> {
    let (head, last) = split_last(text);
    [head, scrap, last].concat().into()
}
