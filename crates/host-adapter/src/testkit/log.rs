use std::sync::Arc;

use parking_lot::Mutex;

use super::faults::panic_if;
use crate::signal::{LogEvent, SessionView, Unreadable};

/// A host's own log of one session, to [`attach`](crate::Session::attach). Clones share it.
#[derive(Debug, Clone, Default)]
pub struct ScriptedLog(Arc<Mutex<Log>>);

#[derive(Debug, Default)]
struct Log {
    events: Vec<Result<LogEvent, Unreadable>>,
    incarnation: u64,
    inherited: u64,
    reads: usize,
    panics_left: usize,
}

impl ScriptedLog {
    /// Appends an event, or a position that cannot be read, and tells nobody.
    /// [`SessionView::seq`] is the seq that it gets.
    pub fn push(&self, event: Result<LogEvent, Unreadable>) {
        self.0.lock().events.push(event);
    }

    /// The log of a fork, which begins with copies of the events so far.
    #[must_use]
    pub fn fork(&self) -> Self {
        let events = self.0.lock().events.clone();
        Self(Arc::new(Mutex::new(Log { inherited: events.len() as u64, events, ..Log::default() })))
    }

    /// Begins a new incarnation with no events, as a compaction does.
    pub fn rebuild(&self) {
        let mut log = self.0.lock();
        log.events.clear();
        log.inherited = 0;
        log.incarnation += 1;
    }

    /// The next `count` reads panic, and so does the actor that makes them.
    pub fn panic_on_reads(&self, count: usize) {
        self.0.lock().panics_left = count;
    }

    /// How many positions have been read.
    pub fn reads(&self) -> usize {
        self.0.lock().reads
    }
}

impl SessionView for ScriptedLog {
    fn seq(&self) -> u64 {
        self.0.lock().events.len() as u64
    }

    fn event_at(&self, seq: u64) -> Result<LogEvent, Unreadable> {
        let mut log = self.0.lock();
        let left = log.panics_left.checked_sub(1);
        log.panics_left = left.unwrap_or(0);
        panic_if(left.is_some());
        log.reads += 1;
        log.events.get(seq as usize).cloned().unwrap_or(Err(Unreadable))
    }

    fn incarnation(&self) -> u64 {
        self.0.lock().incarnation
    }

    fn inherited_events(&self) -> u64 {
        self.0.lock().inherited
    }
}
