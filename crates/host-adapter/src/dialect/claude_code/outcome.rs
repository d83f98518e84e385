//! A transcript's `toolUseResult`, which is also a hook's `tool_response`.

use std::collections::BTreeMap;

use flowledger_ledger::{
    ids::{CallId, JobId},
    signal::{Answer, AnswerKind, EndStatus, JobDone, Optional, Usage},
    usage::{ModelUsage, UsageDetail},
};
use serde::Deserialize;

use super::{Input, Tool, notification, result_text};
use crate::dialect::{
    extract_reason,
    json::{Content, Flag, Nested, Number, Text},
    notice_id, unknown_answer,
};

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a", rename_all = "camelCase")]
pub(super) struct Outcome<'a> {
    status: Text<'a>,
    pub(super) agent_id: Text<'a>,
    task_id: Text<'a>,
    agent_type: Text<'a>,
    description: Text<'a>,
    prompt: Text<'a>,
    content: Content<'a>,
    error: Text<'a>,
    resolved_model: Text<'a>,
    usage: Nested<'a, RequestUsage<'a>>,
    total_duration_ms: Number<'a>,
    total_tokens: Number<'a>,
    #[serde(rename = "is_error")]
    is_error: Flag<'a>,

    #[serde(rename = "agent_id")]
    teammate_agent_id: Text<'a>,
    #[serde(rename = "teammate_id")]
    teammate_id: Text<'a>,
    name: Text<'a>,

    success: Flag<'a>,
    background: Flag<'a>,
    message: Text<'a>,
    resumed_agent_id: Text<'a>,

    #[serde(rename = "task_id")]
    stopped_task_id: Text<'a>,
    #[serde(rename = "task_type")]
    task_type: Text<'a>,
    task: Nested<'a, Outcome<'a>>,
    agents: Nested<'a, BTreeMap<String, Nested<'a, Outcome<'a>>>>,
}

/// The `usage` of one request to the model.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(super) struct RequestUsage<'a> {
    input_tokens: Number<'a>,
    output_tokens: Number<'a>,
    cache_read_input_tokens: Number<'a>,
    cache_creation_input_tokens: Number<'a>,
    cache_creation: Nested<'a, RequestUsage<'a>>,
    ephemeral_1h_input_tokens: Number<'a>,
}

impl RequestUsage<'_> {
    pub(super) fn to_model_usage(&self, model: Option<&str>) -> ModelUsage {
        let mut usage = ModelUsage::request(model);
        usage.input_tokens = self.input_tokens.count_or_zero();
        usage.output_tokens = self.output_tokens.count_or_zero();
        usage.cache_read_tokens = self.cache_read_input_tokens.count_or_zero();
        usage.cache_write_tokens = self.cache_creation_input_tokens.count_or_zero();
        let hourly = self.cache_creation.fields().ephemeral_1h_input_tokens.count_or_zero();
        usage.cache_write_1h_tokens = hourly.min(usage.cache_write_tokens);
        usage
    }
}

/// The host's token figure is the size of the child's last request, so it is only a part.
/// `classes` is used if it adds up to that figure.
pub(super) fn describe_last_request(
    total_tokens: Option<u64>,
    classes: ModelUsage,
) -> Optional<Box<UsageDetail>> {
    let Some(total_tokens) = total_tokens.filter(|total| *total > 0) else {
        return Optional::Absent;
    };
    let mut request = classes;
    if request.total_tokens() != total_tokens {
        request = ModelUsage::request(request.model.as_deref());
        request.unclassified_tokens = total_tokens;
    }
    let mut detail = UsageDetail::from_iter([request]);
    detail.partial = true;
    Box::new(detail).into()
}

impl<'a> Outcome<'a> {
    /// The answer of a dispatch tool. `None` if no field says what happened.
    pub(super) fn read_answer(&self) -> Option<Answer> {
        let has_totals = self.total_duration_ms.or(self.total_tokens).is_given();
        let status = match self.status.get() {
            _ if self.is_error.is_set() => "failed".into(),
            // Version 1 has no status, and gives totals only for a child that has finished.
            None if has_totals && !self.status.is_given() => "completed".into(),
            status => status?,
        };
        let usage = Usage {
            duration_ms: self.total_duration_ms.count(),
            tokens: self.total_tokens.count(),
        };
        let answer = match &*status {
            "completed" => result_text::classify_reply(|| self.content.text(), usage.tokens),
            "async_launched" | "remote_launched" => {
                Answer::new(AnswerKind::Background).job(self.agent_id.or(self.task_id).optional())
            }
            "teammate_spawned" => {
                let id = self.agent_id.or(self.teammate_agent_id).or(self.teammate_id);
                return Some(result_text::acknowledge_teammate(id.get(), self.name.get()));
            }
            "failed" | "error" => Answer::error().reason(extract_reason(&self.error.or_empty())),
            "killed" | "stopped" | "interrupted" | "cancelled" => Answer::cancelled(),
            word => unknown_answer(word),
        };
        let classes = self.usage.fields().to_model_usage(self.resolved_model.get().as_deref());
        let answer = answer.usage_detail(describe_last_request(usage.tokens, classes));
        Some(answer.child(self.agent_id.optional()).usage(usage))
    }

    /// The call's input, if this is the result of a dispatch and repeats it.
    pub(super) fn get_input(&self) -> Option<Input<'a>> {
        let Self { agent_type: subagent_type, description, prompt, .. } = *self;
        (self.agent_id.is_given() && self.status.is_given() && prompt.is_given()).then(|| Input {
            subagent_type,
            description,
            prompt,
            ..Input::default()
        })
    }

    /// The answer of a `Skill` call, if the skill ran as a subagent.
    pub(super) fn read_forked_skill(&self) -> Option<Answer> {
        let answer = match self.success.get() {
            _ if !self.status.is("forked") => return None,
            Some(false) => Answer::error().reason(extract_reason(&self.error.or_empty())),
            _ if self.background.is_set() => {
                Answer::new(AnswerKind::Background).job(self.agent_id.optional())
            }
            Some(true) => Answer::ok(),
            None => unknown_answer("forked"),
        };
        Some(answer.child(self.agent_id.optional()))
    }

    /// The ack of a `SendMessage`, if the host says which ended child it restarted.
    pub(super) fn read_resumption(&self) -> Option<Answer> {
        let child = self.resumed_agent_id;
        (self.is_delivered() && child.is_given()).then(|| {
            Answer::new(AnswerKind::Background).job(child.optional()).child(child.optional())
        })
    }

    /// Whether a `SendMessage` reached its recipient.
    pub(super) fn is_delivered(&self) -> bool {
        self.success.is_set()
    }

    /// Older versions say only in words that a `SendMessage` restarted its recipient.
    pub(super) fn mentions_resumption(&self) -> bool {
        self.message.or_empty().to_lowercase().contains("resum")
    }

    /// The endings of agents that the result of the `TaskStop` or `TaskOutput` `call` states.
    pub(super) fn read_task_endings(&self, tool: Tool, call: &CallId) -> Vec<JobDone> {
        let build_ending = |job: JobId, status, task: &Self| {
            let notice = notice_id([call.as_str(), job.as_str()]);
            let reason = extract_reason(&task.error.or_empty());
            let is_shell = task.task_type.is("local_bash");
            (!is_shell).then(|| JobDone::new(job, status).notice(notice).reason(reason))
        };
        if tool == Tool::TaskStop {
            let job = self.stopped_task_id.optional().into_option();
            return Vec::from_iter(job.and_then(|job| build_ending(job, EndStatus::Killed, self)));
        }
        let task = self.task.get().map(|task| (task.stopped_task_id.or_empty().into(), task));
        let agents = self.agents.fields().into_iter().map(|(id, agent)| (id, agent.fields()));
        let endings = task.into_iter().chain(agents).filter_map(|(job, task)| {
            let status = notification::parse_final_status(&task.status.get()?)?;
            build_ending(job.parse().ok()?, status, &task)
        });
        endings.collect()
    }
}
