//! Reads grades and findings out of a judge's answer.

use std::sync::LazyLock;

use regex::Regex;

use super::{
    Answer, Criterion, Evidence, JudgeError, Redactor,
    evidence::words,
    excerpt::{Excerpt, pattern},
    prompt::Slot,
};

/// The points of the grade A. T has none.
pub(super) const POINTS_MAX: usize = 19;
/// Several times what the token limit allows.
const ANSWER_BYTES_MAX: usize = 1024 * 1024;
const FINDINGS_PER_ANSWER_MAX: usize = 3;
const FINDING_CHARS_MAX: usize = 400;
const ACTION_CHARS_MAX: usize = 300;
const QUOTE_CHARS_MAX: usize = 200;
/// A shorter quote is found in any text.
const QUOTE_CHARS_MIN: usize = 4;

static FINDING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?is)<finding((?:\s+[a-z]+\s*=\s*"[^"]*")*)\s*>(.*?)</finding>"#));
static ATTRIBUTE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"([A-Za-z]+)\s*=\s*"([^"]*)""#));
static QUOTE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?is)<quote>(.*?)</quote>"));

/// One answer, mapped back from slots to the work and the baseline.
pub(super) struct Round {
    pub(super) work: usize,
    pub(super) baseline: usize,
    pub(super) findings: Vec<String>,
}

/// Holds what quotes are checked against.
pub(super) struct AnswerReader<'a> {
    task: String,
    work: String,
    redactor: &'a Redactor,
}

impl<'a> AnswerReader<'a> {
    pub(super) fn new(evidence: &Evidence, redactor: &'a Redactor) -> Self {
        let work = words(&evidence.observed) + "\n" + &words(&evidence.trace.text);
        Self { task: words(&evidence.task), work, redactor }
    }

    pub(super) fn read(
        &self,
        answer: &Answer,
        criterion: &Criterion,
        work_slot: Slot,
    ) -> Result<Round, JudgeError> {
        let unusable = |why: &str| JudgeError::Unusable(why.to_owned());
        match &answer.text {
            _ if answer.truncated => return Err(unusable("it was cut short")),
            text if text.trim().is_empty() => return Err(unusable("it is empty")),
            text if text.len() > ANSWER_BYTES_MAX => return Err(unusable("it is over 1 MiB")),
            _ => {}
        }
        let lower_case = answer.text.to_ascii_lowercase();
        let points = |slot| {
            points(&lower_case, slot)
                .ok_or_else(|| unusable(&format!("it has no grade for {slot:?}")))
        };
        let (work, baseline) = (points(work_slot)?, points(work_slot.other())?);
        let findings = FINDING
            .captures_iter(&answer.text)
            .filter_map(|found| self.finding(&found[1], &found[2], criterion, work_slot));
        Ok(Round { work, baseline, findings: findings.take(FINDINGS_PER_ANSWER_MAX).collect() })
    }

    /// Keeps a finding about this criterion whose quote really is in the task or the work.
    fn finding(
        &self,
        attributes: &str,
        body: &str,
        criterion: &Criterion,
        work_slot: Slot,
    ) -> Option<String> {
        let attribute = |wanted: &str| {
            let mut pairs = ATTRIBUTE.captures_iter(attributes).map(|pair| pair.extract().1);
            pairs.find(|[name, _]| name.eq_ignore_ascii_case(wanted)).map(|[_, value]| value.trim())
        };
        let is_ours = |named: &str| {
            [&criterion.id, &criterion.name].iter().any(|own| own.eq_ignore_ascii_case(named))
        };
        let source = match (&*attribute("evidence")?.to_ascii_uppercase(), work_slot) {
            ("TASK", _) => &self.task,
            ("A", Slot::A) | ("B", Slot::B) => &self.work,
            _ => return None,
        };
        let quote = words(&QUOTE.captures(body)?[1]);
        let text = self.redactor.line(&QUOTE.replace_all(body, " "), FINDING_CHARS_MAX);
        let is_quoted = quote.chars().count() >= QUOTE_CHARS_MIN && source.contains(&quote);
        if !is_quoted || text.is_empty() || !attribute("criterion").is_none_or(is_ours) {
            return None;
        }
        let quote = self.redactor.line(&quote, QUOTE_CHARS_MAX);
        let action = attribute("action").filter(|action| !action.is_empty());
        let next = action.map(|action| self.redactor.line(action, ACTION_CHARS_MAX));
        let next = next.map_or_default(|action| format!(" Next: {action}"));
        Some(format!("[{}] {text} Evidence: \"{quote}\"{next}", criterion.name))
    }
}

/// Only the last tag counts. If that one is malformed, no earlier one stands in for it.
fn points(lower_case: &str, slot: Slot) -> Option<usize> {
    let (open, close) = match slot {
        Slot::A => ("<score_a>", "</score_a>"),
        Slot::B => ("<score_b>", "</score_b>"),
    };
    let grade = lower_case.rsplit_once(open)?.1.split_once(close)?.0.trim();
    match grade.trim_prefix('>').trim_start().as_bytes() {
        [letter @ b'a'..=b't'] => Some(usize::from(b't' - letter)),
        _ => None,
    }
}
