//! The acceptance gate: a claim of completion is held until the evidence bears it out.
//!
//! A host describes its means in an [`Acceptance`]: where to read sessions ([`Transcripts`]), who
//! judges ([`Judge`]) and what must succeed first ([`Check`]). Each execution keeps a
//! [`Verification`], the pure machine that counts its attempts.

mod answer;
mod attempt;
mod check;
mod contract;
mod cycle;
mod decision;
mod evidence;
mod examiner;
mod excerpt;
mod fingerprint;
mod git;
mod hearing;
mod imported;
mod judge;
mod process;
mod prompt;
#[cfg(feature = "testkit")]
pub mod scripted;
mod stability;
mod terms;
mod trace;
mod transcript;
mod workspace;

pub use flowledger_ledger::redact::{REDACTED, Redactor, redact};

pub(crate) use self::stability::CHECK_RUNS_MAX;
pub use self::{
    attempt::*, check::*, contract::*, cycle::*, decision::*, evidence::*, examiner::*, git::*,
    hearing::*, judge::*, terms::*, trace::*, transcript::*, workspace::*,
};
