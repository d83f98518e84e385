use std::{fmt::Debug, str::FromStr};

use flowledger_ledger::ids::digest;

/// Ids that look random, and are the same on every run and in every release.
///
/// ```
/// use flowledger::{CallId, testkit::Ids};
///
/// let (mut ids, mut again) = (Ids::seeded(7), Ids::seeded(7));
/// let call: CallId = ids.id("call");
/// assert_eq!(call, again.id::<CallId>("call"));
/// assert_ne!(call, ids.id::<CallId>("call"));
/// ```
#[derive(Debug, Clone, Default)]
pub struct Ids {
    seed: u64,
    given: u64,
}

impl Ids {
    /// The series of this seed.
    pub fn seeded(seed: u64) -> Self {
        Self { seed, given: 0 }
    }

    /// The next id, of any kind: `prefix`, a hyphen and twelve hex digits.
    #[track_caller]
    pub fn id<Id: FromStr<Err: Debug>>(&mut self, prefix: &str) -> Id {
        self.given += 1;
        let hash = digest([&self.seed.to_string(), &self.given.to_string()]);
        format!("{prefix}-{:012x}", hash >> 80).parse().expect("a prefix that fits in an id")
    }
}
