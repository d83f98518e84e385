//! Makes other people's text fit to show a judge or an agent.

use std::{borrow::Cow, sync::LazyLock};

use regex::Regex;

use super::Redactor;

/// Begins every quoted line, so that quoted text cannot pose as a header or a fence.
pub(super) const MARGIN: &str = "| ";

/// Colour codes, which could split a secret, and other characters that do not print.
static UNPRINTABLE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\x1b\[[0-9;?]*[A-Za-z]|[\p{Cc}--[\t\n\r]]"));
static OTHER_LINE_ENDS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\r\n?|[\u2028\u2029]"));
static VERDICT_TAG: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)<(\s*/?\s*(?:score_|finding|quote))"));

pub(super) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("patterns in the source are valid")
}

/// Bounded forms of text, with secrets removed.
pub(super) trait Excerpt {
    /// `text` without secrets or control characters, then cut in the middle to `chars_max` and a
    /// mark. Totals and errors come last, so the tail matters as much as the head.
    fn excerpt(&self, text: &str, chars_max: usize) -> String;

    /// An [`excerpt`](Self::excerpt) on one line, with no verdict tag in it.
    fn line(&self, text: &str, chars_max: usize) -> String {
        defuse(&single_spaced(&self.excerpt(text, chars_max))).into_owned()
    }

    /// An [`excerpt`](Self::excerpt) behind the [`MARGIN`], with no verdict tag in it.
    fn quoted(&self, text: &str, chars_max: usize) -> String {
        let excerpt = self.excerpt(text, chars_max);
        MARGIN.to_owned() + &defuse(&excerpt).replace('\n', &format!("\n{MARGIN}"))
    }
}

impl Excerpt for Redactor {
    fn excerpt(&self, text: &str, chars_max: usize) -> String {
        let printable = UNPRINTABLE.replace_all(text, "");
        let lines = OTHER_LINE_ENDS.replace_all(&printable, "\n");
        head_and_tail(self.redact(&lines).trim_end(), chars_max).into_owned()
    }
}

pub(super) fn single_spaced(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A judge that repeats the evidence must not thereby give a score.
fn defuse(text: &str) -> Cow<'_, str> {
    VERDICT_TAG.replace_all(text, "&lt;$1")
}

pub(super) fn head_and_tail(text: &str, chars_max: usize) -> Cow<'_, str> {
    let omitted = text.chars().count().saturating_sub(chars_max);
    if omitted == 0 {
        return Cow::Borrowed(text);
    }
    let starts = || text.char_indices().map(|(start, _)| start);
    let head_end = starts().nth(chars_max / 2).unwrap_or_default();
    let tail_start = starts().rev().take(chars_max.div_ceil(2)).last().unwrap_or(text.len());
    let (head, tail) = (&text[..head_end], &text[tail_start..]);
    Cow::Owned(format!("{head}\n[{omitted} characters left out]\n{tail}"))
}
