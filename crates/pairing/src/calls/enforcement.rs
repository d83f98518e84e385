use flowledger_ledger::{event::Verdict, signal::CallStarted};

/// Whether violations that the host's dispatch gate found deny a call, or only advise.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Enforcement {
    /// They deny it if its Assignment header says `Enforcement: hard`.
    #[default]
    ByHeader,
    /// They always deny it.
    Hard,
    /// They never do.
    Soft,
}

impl Enforcement {
    /// What the gate makes of `call`.
    pub fn verdict(self, call: &CallStarted) -> Verdict {
        match (call.violations, self.is_hard(call)) {
            (0, _) => Verdict::Ok,
            (_, true) => Verdict::Denied,
            (_, false) => Verdict::Advisory,
        }
    }

    pub(super) fn is_hard(self, call: &CallStarted) -> bool {
        match self {
            Self::ByHeader => call.assignment.as_ref().is_some_and(|header| header.hard),
            Self::Hard => true,
            Self::Soft => false,
        }
    }
}
