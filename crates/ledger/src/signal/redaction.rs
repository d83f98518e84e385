//! Secrets that only the ledger's owner knows. Those of a known form are gone by this point.

use std::borrow::Cow;

use super::{LogBody, Optional, Signal};
use crate::{
    redact::Redactor,
    text::{FailureReason, Label},
};

fn redact_label(label: Option<&mut Label>, redactor: &Redactor) {
    if let Some(label) = label
        && let Cow::Owned(text) = redactor.redact(label.text())
        && let Some(redacted) = Label::new(&text)
    {
        *label = redacted;
    }
}

fn redact_reason(reason: &mut Optional<FailureReason>, redactor: &Redactor) {
    if let Some(Cow::Owned(text)) = reason.get().map(|reason| redactor.redact(reason.as_str())) {
        *reason = FailureReason::new(&text).into();
    }
}

impl Signal {
    /// Removes the values that `redactor` knows from its label, title or failure reason.
    pub fn redact(&mut self, redactor: &Redactor) {
        match self {
            Self::CallStarted(start) => redact_label(start.label.as_mut(), redactor),
            Self::ChildAnnounced(child) => redact_label(child.label.as_mut(), redactor),
            Self::SessionTitled { title } => redact_label(Some(title), redactor),
            Self::SessionEvent { event } => {
                if let LogBody::Catalog(entry) = &mut event.body {
                    redact_label(entry.label.as_mut(), redactor);
                }
            }
            Self::UnkeyedAck(ack) => {
                redact_label(ack.label.as_mut(), redactor);
                redact_reason(&mut ack.result.reason, redactor);
            }
            Self::CallEnded(end) => redact_reason(&mut end.result.reason, redactor),
            Self::JobDone(done) => redact_reason(&mut done.reason, redactor),
            Self::ChildDone(done) => redact_reason(&mut done.reason, redactor),
            Self::RunReported(report) => redact_reason(&mut report.reason, redactor),
            Self::Progress(_)
            | Self::Heartbeat
            | Self::ChildHeartbeat { .. }
            | Self::SessionEnded
            | Self::LogsRead => {}
        }
    }
}
