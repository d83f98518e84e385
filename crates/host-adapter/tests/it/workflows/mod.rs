//! Several workflows in one real directory.

mod binding;
mod file;
mod gate;
mod runs;

use flowledger::{
    Builder, Error, Flow, Session, Storage, WorkflowId,
    signal::{LogEvent, SessionView},
    testkit::ScriptedLog,
};
use serde_json::{Value, json};

use crate::{selection::Harness, world::step};

/// A ledger in a host's directory.
struct Site {
    harness: Harness,
    flow: Flow,
}

fn id(workflow: &str) -> WorkflowId {
    workflow.parse().unwrap()
}

impl Site {
    async fn listing(ids: &[&str]) -> Self {
        Self::open(Harness::listing(ids), |builder| builder).await
    }

    async fn open(harness: Harness, configure: impl FnOnce(Builder) -> Builder) -> Self {
        let flow = configure(Flow::builder(harness.0.path())).open().await.unwrap();
        Self { harness, flow }
    }

    async fn on(harness: Harness, storage: Storage) -> Self {
        Self { harness, flow: Flow::builder(storage).open().await.unwrap() }
    }

    async fn reopen(&mut self) {
        self.flow.shutdown().await.unwrap();
        self.flow = Flow::builder(self.flow.storage().clone()).resume().open().await.unwrap();
    }

    fn session(&self, id: &str) -> Session {
        self.flow.session(id).unwrap()
    }

    async fn play(&self, script: &str) -> Result<(), Error> {
        for text in script.split("; ") {
            self.flow.record(step(text)).await?;
        }
        Ok(())
    }

    /// A workflow's rows, oldest first, without their times, ids and blanks.
    async fn rows(&self, workflow: &str) -> Vec<Value> {
        let view = self.flow.reader().flow_view(&id(workflow), usize::MAX).await.unwrap();
        let rows = view.events.iter().rev().map(|row| {
            let Value::Object(mut row) = json!(row) else { panic!("a row is an object") };
            row.retain(|key, value| {
                !(matches!(key.as_str(), "ts" | "dispatchId") || value.is_null() || value == "")
            });
            row.into()
        });
        rows.collect()
    }

    /// The kinds of those rows, in one line.
    async fn kinds(&self, workflow: &str) -> String {
        let rows = self.rows(workflow).await;
        rows.iter().map(|row| row["kind"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    }
}

/// The dotted code of a refusal to select.
fn unbound(outcome: Result<(), Error>) -> &'static str {
    match outcome {
        Err(Error::Unbound(cause)) => cause.code(),
        other => panic!("expected a refusal, got {other:?}"),
    }
}

fn run_event(seq: impl Into<Value>, step: &str, data: Value) -> LogEvent {
    let kind = format!("tool-workflow/{step}");
    serde_json::from_value(json!({"type": kind, "seq": seq.into(), "time": 1000, "data": data}))
        .unwrap()
}

/// Each appends a step to the log, and returns it for the host to report.
trait Runs {
    fn append(&self, step: &str, data: Value) -> LogEvent;

    fn start(&self, run: &str, name: &str) -> LogEvent {
        self.append("run-start", json!({"runId": run, "name": name}))
    }

    fn end(&self, run: &str) -> LogEvent {
        self.append("run-end", json!({"runId": run, "stopReason": "completed"}))
    }
}

impl Runs for ScriptedLog {
    fn append(&self, step: &str, data: Value) -> LogEvent {
        let event = run_event(self.seq(), step, data);
        self.push(Ok(event.clone()));
        event
    }
}
