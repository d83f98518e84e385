//! Judging calls of the `workflow` and `ralph` tools before they run.

mod machine;

use flowledger_ledger::{
    event::{Event, GateMode, GateVerdict, GatedTool, WorkflowVerdict},
    pipeline::{Command, Counter},
    signal::{LogBody, Observation, RunEvent, Signal},
    text::{NAME_CHARS_MAX, clean_text},
};
use serde::{Serialize, Serializer};
use serde_json::Value;

pub(crate) use self::machine::Approvals;
pub use self::machine::WorkflowGate;
use self::machine::{Approval, Subject, whole_name};
use crate::{
    Session,
    engine::{Engine, Scope},
    selection::{Active, LeaseCoverage},
};

/// What the workflow gate holds against a call. The messages are written for a model to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Objection {
    /// A plan in progress has no valid lease.
    #[error("a plan in progress has no valid execution lease; claim one before you fan out")]
    LeaseUncovered,
    /// The script's name is not among those allowed.
    #[error("this workflow's name is not among those that may run")]
    NameUnknown,
}

impl Objection {
    /// A stable name for it, such as `workflow.name.unknown`.
    pub fn code(self) -> &'static str {
        match self {
            Self::LeaseUncovered => "workflow.lease.uncovered",
            Self::NameUnknown => "workflow.name.unknown",
        }
    }
}

impl Serialize for Objection {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.code())
    }
}

/// What the host is to do with a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[must_use]
#[non_exhaustive]
pub struct GateDecision {
    /// Refuse the call on `Denied`, ask a person on `Ask`, and otherwise run it.
    pub verdict: GateVerdict,
    /// Why the verdict is not `Ok`.
    pub objection: Option<Objection>,
    /// Whether a verdict row is on disk.
    pub recorded: bool,
}

impl GateDecision {
    const UNJUDGED: Self = Self { verdict: GateVerdict::Ok, objection: None, recorded: false };
}

impl Session {
    /// Judges a call that the session is about to make, from the tool's own `arguments`.
    ///
    /// It always decides. If the session is unbound or the disk fails, only the row is missing.
    pub async fn gate(&self, tool: GatedTool, arguments: &Value) -> GateDecision {
        let (engine, gate) = (self.engine(), &self.engine().settings.workflow_gate);
        if gate.mode == GateMode::Off {
            return GateDecision::UNJUDGED;
        }
        let Some(subject) = subject(tool, arguments) else {
            tracing::warn!("a {tool:?} call has no name or objective, and is not judged");
            engine.count(Counter::Malformed);
            return GateDecision::UNJUDGED;
        };
        let (workflow, from_seq) = self.standing().await;
        let coverage = match &workflow {
            Some(workflow) => self.lease_coverage(workflow.clone()).await,
            None => LeaseCoverage::Covered,
        };
        let (verdict, objection) = match &subject {
            Subject::Ralph { .. } => gate.judge(&subject, coverage, None),
            Subject::Workflow(name) => {
                let mut approvals = engine.approvals.lock();
                let judged = gate.judge(&subject, coverage, approvals.get(self.id(), name));
                if judged.0 == GateVerdict::Ask {
                    approvals.set(self.id(), name, Approval::Asked { from_seq });
                }
                judged
            }
        };
        let (name, objective) = match subject {
            Subject::Workflow(name) => (Some(clean_text(&name, NAME_CHARS_MAX).into()), None),
            Subject::Ralph { objective } => (None, Some(objective)),
        };
        let row = WorkflowVerdict {
            agent: self.id().clone(),
            tool,
            workflow: name,
            objective,
            mode: gate.mode,
            verdict,
            code: objection.map(|objection| objection.code().into()),
        };
        let recorded = match workflow {
            Some(workflow) => self.record_verdict(workflow, row).await,
            None => false,
        };
        GateDecision { verdict, objection, recorded }
    }

    /// Tells the gate what a person answered about a script, for the rest of this session.
    ///
    /// A host need not report an approval, since the run that follows shows it.
    pub fn answer_gate(&self, name: &str, allow: bool) {
        let approval = if allow { Approval::Allowed } else { Approval::Denied };
        self.engine().approvals.lock().set(self.id(), &whole_name(name), approval);
    }

    /// The session's workflow, if it is bound, and the next seq of its log.
    async fn standing(&self) -> (Option<Active>, u64) {
        let (engine, id) = (self.engine(), self.id().clone());
        let view = engine.attachments.of(&id).view;
        let found = engine.read(Scope::SelectedBy(id.clone()), move |store| store.log(&id)).await;
        let found = found.inspect_err(|error| tracing::warn!("a verdict is not recorded: {error}"));
        let (workflow, log) = found.into_iter().flatten().next().unzip();
        let next_seq = view.map(|view| view.seq()).or(log.map(|log| log.position.next_seq));
        (workflow.map(|workflow| workflow.home.active.clone()), next_seq.unwrap_or(0))
    }

    async fn lease_coverage(&self, workflow: Active) -> LeaseCoverage {
        let (root, id) = (self.flow().storage().root(), workflow.id.clone());
        let read = root.offload(move |root| Ok(workflow.lease_coverage(root.path())));
        let coverage = read.await.unwrap_or(LeaseCoverage::Unreadable);
        if coverage == LeaseCoverage::Unreadable {
            tracing::warn!("the snapshot.json of {id} cannot be read, so leases are not checked");
        }
        coverage
    }

    async fn record_verdict(&self, workflow: Active, row: WorkflowVerdict) -> bool {
        let append = move || Command::Append {
            session: None,
            events: vec![Event::Gated(Box::new(row.clone()))],
        };
        let written = self.engine().command(Scope::Named(workflow.id), append).await;
        written.inspect_err(|error| tracing::warn!("a verdict is not recorded: {error}")).is_ok()
    }
}

fn subject(tool: GatedTool, arguments: &Value) -> Option<Subject> {
    match tool {
        GatedTool::Workflow => {
            let name = whole_name(arguments["meta"]["name"].as_str()?);
            (!name.is_empty()).then_some(Subject::Workflow(name))
        }
        GatedTool::Ralph => {
            let objective = clean_text(arguments["objective"].as_str()?, NAME_CHARS_MAX).into();
            Some(Subject::Ralph { objective })
        }
    }
}

/// Learns of an approval from the live run that follows it, whether or not that gets a row.
pub(crate) fn watch_for_runs(engine: &Engine, observation: &Observation) {
    if let Signal::SessionEvent { event } = &observation.signal
        && let LogBody::Run(_, RunEvent::Started { name }) = &event.body
        && observation.source.is_none()
    {
        engine.approvals.lock().run_began(&observation.session, name, event.seq);
    }
}
