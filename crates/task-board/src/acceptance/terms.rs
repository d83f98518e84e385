//! What a card asks of its runs: a rubric, a threshold and checks.

use std::{collections::BTreeSet, fmt, time::Duration};

use serde::{Deserialize, Serialize};

use super::Check;

/// Each criterion costs two requests an attempt.
const CRITERIA_MAX: usize = 8;
/// A card has at most this many checks, and so does the host.
const CHECKS_MAX: usize = 16;
const NAME_CHARS_MAX: usize = 80;
const QUESTION_CHARS_MAX: usize = 2_000;
const CHECK_BYTES_MAX: usize = 4_096;
const CHECK_TIMEOUT_MAX: Duration = Duration::from_secs(3_600);

/// A number from 0 to 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Score(f64);

impl Eq for Score {}

impl Score {
    /// What work has to reach unless its card says otherwise.
    pub const THRESHOLD: Self = Self(0.65);

    pub(super) fn ratio(points: usize, of: usize) -> Self {
        Self(points as f64 / of.max(1) as f64)
    }
}

impl TryFrom<f64> for Score {
    type Error = InvalidTerms;

    fn try_from(value: f64) -> Result<Self, InvalidTerms> {
        (0.0..=1.0).contains(&value).then_some(Self(value)).ok_or(InvalidTerms::Score)
    }
}

impl From<Score> for f64 {
    fn from(score: Score) -> Self {
        score.0
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:.2}", self.0))
    }
}

/// One thing that the judge scores.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Criterion {
    /// Its name for programs, unique in the rubric.
    pub id: String,
    /// Its name for people.
    pub name: String,
    /// What the judge is asked.
    pub question: String,
}

impl Criterion {
    /// A criterion of these parts.
    pub fn new(id: &str, name: &str, question: &str) -> Self {
        Self { id: id.to_owned(), name: name.to_owned(), question: question.to_owned() }
    }

    /// The rubric of a card that has none of its own.
    pub fn coding() -> Vec<Self> {
        vec![
            Self::new(
                "specification",
                "Specification Adherence",
                "Does the work do what the task states? Compare each path, format, name and limit \
                 in the task with what was produced. A new feature counts only if the program's \
                 real entry points reach it, and a small fix should have stayed small. Good work \
                 on some other problem earns a low grade.",
            ),
            Self::new(
                "output_match",
                "Output Match",
                "Does real output, produced after the last change, show that the result is right? \
                 Builds, type checks, tests and runs of the program count. Something that can be \
                 switched must be seen both on and off. The agent's account of what happened \
                 counts for nothing, and neither do tests that exercise only mocks.",
            ),
            Self::new(
                "error_signals",
                "Error Signal Detection",
                "Is the run free of failures that were left standing? Look for errors, failed \
                 tests and non-zero exits that nothing later resolves; the nearer the end, the \
                 worse. Brittle shortcuts, code fitted to the tests and machinery that the task \
                 did not need also lower the grade.",
            ),
        ]
    }
}

/// What a card asks of its runs. Only a person or the host sets it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Terms {
    /// What the judge scores. Empty means [`Criterion::coding`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rubric: Vec<Criterion>,
    /// What the total and every criterion must reach; else [`Score::THRESHOLD`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threshold: Option<Score>,
    /// Commands that must succeed, in this order, before the judge is asked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
}

/// Why [`Terms`] were refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidTerms {
    /// A number is out of range.
    #[error("a score or threshold is a number from 0 to 1")]
    Score,
    /// A list is too long.
    #[error("at most {CRITERIA_MAX} criteria and {CHECKS_MAX} checks are allowed")]
    TooMany,
    /// The criterion at this place, counting from 1, is unfit.
    #[error(
        "criterion {0} needs an id of its own and a name, each of 1 to {NAME_CHARS_MAX} \
         characters, and a question of 1 to {QUESTION_CHARS_MAX}"
    )]
    Criterion(usize),
    /// The check at this place, counting from 1, is unfit.
    #[error("check {0} needs either `command` or `shell`, of 1 to {CHECK_BYTES_MAX} bytes")]
    Check(usize),
    /// The timeout of the check at this place, counting from 1, is out of range.
    #[error("check {0} needs a timeout from 1 ms to one hour")]
    Timeout(usize),
}

impl Terms {
    /// Whether they ask for nothing beyond the defaults.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Checks every limit.
    pub fn validate(&self) -> Result<(), InvalidTerms> {
        if self.rubric.len() > CRITERIA_MAX || self.checks.len() > CHECKS_MAX {
            return Err(InvalidTerms::TooMany);
        }
        let fits = |text: &str, max| !text.trim().is_empty() && text.chars().nth(max).is_none();
        let mut ids = BTreeSet::new();
        for (place, Criterion { id, name, question }) in (1..).zip(&self.rubric) {
            let is_named = fits(id, NAME_CHARS_MAX) && fits(name, NAME_CHARS_MAX);
            if !(is_named && fits(question, QUESTION_CHARS_MAX) && ids.insert(id)) {
                return Err(InvalidTerms::Criterion(place));
            }
        }
        for (place, check) in (1..).zip(&self.checks) {
            let line = check.to_string();
            let bytes =
                line.len() + check.keep_env.iter().map(|name| name.len() + 1).sum::<usize>();
            let is_one_kind = check.shell.is_some() == check.command.is_empty();
            if !is_one_kind || line.trim().is_empty() || bytes > CHECK_BYTES_MAX {
                return Err(InvalidTerms::Check(place));
            }
            if check.timeout().is_zero() || check.timeout() > CHECK_TIMEOUT_MAX {
                return Err(InvalidTerms::Timeout(place));
            }
        }
        Ok(())
    }
}
