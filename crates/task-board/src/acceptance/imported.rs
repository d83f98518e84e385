//! Acceptance records from another board's file.

use serde::Deserialize;
use serde_json::Value;

use super::{Applicability, Card, Policy, Terms, Verification, redact};

impl Verification {
    /// Reads a block, and adds to `warnings` what had to change.
    ///
    /// A malformed block counts as enforced with no pass, since dropping it would ungate its run.
    pub(crate) fn imported(block: &Value, warnings: &mut Vec<String>) -> Self {
        let mut record = Self::deserialize(block).unwrap_or_else(|error| {
            let error = redact(&error.to_string()).into_owned();
            warnings.push(format!(
                "its acceptance record is malformed, and counts as no pass: {error}"
            ));
            let card = Card { terms: &Terms::default(), skips_verification: false, has_goal: true };
            let mut blank = Self::arm(&Policy::default(), card);
            (blank.applicability, blank.contract.enabled) = (Applicability::Enforced, true);
            blank
        });
        // The other board's judging ended with it, and a file never gets to run commands.
        record.in_flight = None;
        record.contract.checks.clear();
        let attempts = record.attempts.iter_mut();
        let texts =
            attempts.flat_map(|attempt| attempt.findings.iter_mut().chain(&mut attempt.error));
        for text in texts.chain(&mut record.failed_reason) {
            *text = redact(text).into_owned();
        }
        record
    }
}
