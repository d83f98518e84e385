use flowledger_ledger::{
    ids::{CallId, SessionId},
    signal::{Answer, CallEnded, ChildDone, JobDone, Observation, Signal},
};
use serde::Deserialize;

use super::{
    DispatchTools, Fault, HOST, Step,
    catalog::{Catalog, ResultValue},
    event::Event,
    job_status, kept_event, parse_stop_reason, start,
};
use crate::dialect::{
    Malformed,
    json::{self, Content, Field, Flag, Nested, Number, Text},
    notice_id,
};

/// Translates the hooks of one live session. Each method takes the JSON of the hook's argument.
///
/// A call's id includes its turn and step, which only the session's events give. So does the id of
/// a child that is acknowledged by name. Pass all events to [`Self::session_event`], and a dispatch
/// has the same id and child here as in the session's log.
#[derive(Debug, Clone)]
pub struct Hooks {
    session: SessionId,
    tools: DispatchTools,
    step: Step,
    catalog: Catalog,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a", rename_all = "camelCase")]
struct Execution<'a> {
    call_id: Text<'a>,
    name: Text<'a>,
    arguments: Field<'a, ()>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a", rename_all = "camelCase")]
struct Outcome<'a> {
    is_error: Flag<'a>,
    error: Nested<'a, Fault<'a>>,
    content: Content<'a>,
    value: Nested<'a, ResultValue<'a>>,
    meta: Nested<'a, ResultValue<'a>>,
}

/// A job's snapshot, or the end of a child's run.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a", rename_all = "camelCase")]
struct Ending<'a> {
    id: Text<'a>,
    status: Text<'a>,
    started_at: Number<'a>,
    finished_at: Number<'a>,
    run_id: Text<'a>,
    stop_reason: Text<'a>,
}

impl Outcome<'_> {
    fn answer(&self, catalog: &Catalog) -> Answer {
        let text = self.content.text();
        if self.is_error.is_set() || self.error.raw().is_some() {
            return self.error.fields().answer(&text).child(self.value.fields().run_id.optional());
        }
        catalog.read_answer(self.value.or(self.meta), &text)
    }
}

impl Hooks {
    /// For the calls that `session` makes of `tools`.
    pub fn new(session: SessionId, tools: DispatchTools) -> Self {
        Self { session, tools, step: Step::default(), catalog: Catalog::default() }
    }

    /// `tools/pre-execute`, with `{callId, name, arguments}`. `None` for any other tool.
    pub fn pre_execute(&self, execution: &str) -> Result<Option<Observation>, Malformed> {
        let execution = json::repair(execution);
        Ok(self.dispatch(&execution)?.map(|(call, execution)| {
            self.observe(start(call, self.step, &execution.name.or_empty(), execution.arguments))
        }))
    }

    /// `tools/result`, or `tools/post-execute`, which has the same shape. Prefer the first: some
    /// failures skip the second, and a later handler can still turn its result into an error.
    ///
    /// A call that fails early skips `tools/pre-execute` too, so its start is given again.
    pub fn result(&self, execution: &str, result: &str) -> Result<Vec<Observation>, Malformed> {
        let execution = json::repair(execution);
        let Some((call, fields)) = self.dispatch(&execution)? else { return Ok(Vec::new()) };
        let answer = json::record::<Outcome<'_>>(&json::repair(result))?.answer(&self.catalog);
        Ok(vec![
            self.observe(start(call.clone(), self.step, &fields.name.or_empty(), fields.arguments)),
            self.observe(CallEnded::new(call, answer).message(self.step.message())),
        ])
    }

    /// `jobs.onJobDone`, with `{id, status, startedAt?, finishedAt?}`.
    pub fn job_done(&self, job: &str) -> Result<Observation, Malformed> {
        let job = json::repair(job);
        let job: Ending<'_> = json::record(&job)?;
        let word = job.status.get().ok_or(Malformed::Missing("status"))?;
        let mut done = JobDone::new(job.id.id("id")?, job_status(&word));
        done.started_at = job.started_at.instant().into();
        done.finished_at = job.finished_at.instant().into();
        // Job ids start again with the host, so only the start time tells two runs apart.
        if let Some(started) = job.started_at.raw().filter(|_| job.started_at.is_given()) {
            done.notice_id = notice_id([done.job_id.as_str(), started, &word]);
        }
        Ok(self.observe(done))
    }

    /// `subagent/end`, with `{runId, id, stopReason}`, for a child of this session.
    pub fn subagent_end(&self, end: &str) -> Result<Observation, Malformed> {
        let end = json::repair(end);
        let end: Ending<'_> = json::record(&end)?;
        let status =
            parse_stop_reason(&end.stop_reason.get().ok_or(Malformed::Missing("stopReason"))?);
        Ok(self.observe(ChildDone::new(end.id.id("id")?, status).notice(end.run_id.optional())))
    }

    /// `session/event`, with `{type, seq, time, data}`. Only catalog and workflow events give an
    /// observation.
    pub fn session_event(&mut self, event: &str) -> Result<Option<Observation>, Malformed> {
        let event = &*json::repair(event);
        let fields: Event<'_> = json::record(event)?;
        let kind = fields.r#type.get().ok_or(Malformed::Missing("type"))?;
        if matches!(&*kind, "step/start" | "tool/call") {
            let data = fields.data.fields();
            self.step.advance(data.turn, data.step);
        } else if kind == "subagent/catalog" {
            self.catalog.insert(&fields.data.fields());
        }
        Ok(kept_event(&kind, event).map(|event| self.observe(event)))
    }

    fn dispatch<'a>(&self, json: &'a str) -> Result<Option<(CallId, Execution<'a>)>, Malformed> {
        let execution: Execution<'_> = json::record(json)?;
        if !self.tools.include(&execution.name.or_empty()) {
            return Ok(None);
        }
        Ok(Some((execution.call_id.id("callId")?, execution)))
    }

    fn observe(&self, signal: impl Into<Signal>) -> Observation {
        Observation { host: Some(HOST), ..Observation::new(self.session.clone(), signal) }
    }
}
