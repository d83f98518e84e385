//! What a host has told us of its live sessions.

use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use flowledger_ledger::{
    ids::SessionId,
    signal::{Hint, SessionView},
};

#[derive(Clone, Default)]
pub(crate) struct Attachment {
    pub(crate) view: Option<Arc<dyn SessionView>>,
    pub(crate) hint: Option<Arc<Hint>>,
}

/// Every signal looks here, and takes no lock for it unless the host has attached something.
#[derive(Default)]
pub(crate) struct Attachments(
    OnceLock<DashMap<SessionId, Attachment, foldhash::fast::RandomState>>,
);

impl Attachments {
    pub(crate) fn of(&self, session: &SessionId) -> Attachment {
        self.0.get().and_then(|all| all.get(session).as_deref().cloned()).unwrap_or_default()
    }

    pub(crate) fn change(&self, session: &SessionId, change: impl FnOnce(&mut Attachment)) {
        change(&mut self.0.get_or_init(DashMap::default).entry(session.clone()).or_default());
    }

    pub(crate) fn forget(&self, session: &SessionId) {
        if let Some(all) = self.0.get() {
            all.remove(session);
        }
    }
}
