//! Counters and gauges, in one snapshot.

use flowledger_ledger::pipeline::Counters;
use serde::Serialize;

use crate::Flow;

/// How a ledger is doing. Gauges cover the workflows that have been opened.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Metrics {
    /// What has happened since the ledger was opened.
    pub counters: Counters,
    /// Requests on their way to the disk.
    pub queue_depth: u64,
    /// The depth at which `observe` is refused.
    pub queue_capacity: u64,
    /// Dispatches that are running.
    pub running: u64,
    /// Calls that wait for a slot.
    pub queued: u64,
    /// Workflows that have been opened.
    pub workflows: u64,
    /// Those of them that are awake, with their files open.
    pub open_workflows: u64,
    /// Dispatches that have an open span.
    pub open_spans: u64,
    /// In the order of their registration.
    pub extensions: Vec<ExtensionMetrics>,
}

/// How an extension is doing, over all workflows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ExtensionMetrics {
    /// Its name.
    pub name: &'static str,
    /// Durable commits that it has yet to handle.
    pub lag: u64,
    /// Its errors and panics since the ledger was opened.
    pub faults: u64,
}

impl Flow {
    /// The counters and gauges now. It waits for nothing, so it answers while the disk is stuck.
    pub fn metrics(&self) -> Metrics {
        self.engine().metrics()
    }
}
