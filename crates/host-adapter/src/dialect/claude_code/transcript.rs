use flowledger_ledger::{
    ids::{CallId, SessionId, digest},
    signal::{
        Answer, AnswerKind, CallEnded, CallStarted, ChildAnnounced, EndStatus, JobDone, Optional,
    },
    text::Label,
    time::Timestamp,
};
use serde::{Deserialize, Serialize};

use super::{
    HOST, Tool, notification,
    outcome::Outcome,
    ownership_key, result_text,
    row::{Block, Cues, Message, Row},
    teammate::TeammateEnding,
    turns,
};
use crate::dialect::{
    Claim, Findings, Malformed, UNRECOGNISED, Voice, children::Children, cwd_hint, json, notice_id,
    recent::Recent, summary::SummaryBuilder, unknown_answer,
};

/// Reads a transcript, of a session or of a child.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Transcript {
    /// A result does not name its tool.
    unanswered: Recent<CallId, PendingCall>,
    /// The message of the dispatch calls that the session is waiting for.
    blocking_message: Option<String>,
    /// The calls that made a dispatch.
    dispatches: Recent<CallId, ()>,
    children: Children,
    /// The first message to each teammate that seemed to be at work, by its name.
    queued_follow_ups: Recent<String, (CallId, DeferredStart)>,
    log: Option<SummaryBuilder>,
    has_custom_title: bool,
    /// Whether the session continues another, whose rows it has copied.
    is_continuation: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum PendingCall {
    /// With the child, once a progress row has named it.
    Dispatch(Option<SessionId>),
    SendMessage {
        recipient: String,
        start: DeferredStart,
    },
    Skill(DeferredStart),
    TaskStop,
    TaskOutput,
}

/// A call that only its result can show to be a dispatch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct DeferredStart {
    label: Option<Label>,
    /// As the row has it, since it is part of the call's claim.
    timestamp: String,
    at: Option<Timestamp>,
}

#[derive(Deserialize)]
struct AnyObject {}

/// A row, and where its signals go.
struct RowContext<'a, 'r> {
    row: &'a Row<'r>,
    found: &'a mut Findings,
}

impl RowContext<'_, '_> {
    fn voice(&mut self) -> Result<Voice<'_>, Malformed> {
        let voice = Voice::new(HOST, self.row.get_author()?, &mut self.found.observations);
        Ok(voice.at(self.row.timestamp.instant()))
    }

    /// Claims `name`, a call or a child, for the caller of `call`, within the tree of this root.
    fn claim_in_tree(&mut self, name: &str, call: &CallId) -> Result<(), Malformed> {
        self.found.claims.push(Claim {
            key: ownership_key(&self.row.session_id.or_empty(), name),
            session: self.row.get_author()?,
            call: call.clone(),
            is_lookup: true,
        });
        Ok(())
    }
}

impl Transcript {
    /// Reads the next row.
    pub fn read(&mut self, row: &str, found: &mut Findings) -> Result<(), Malformed> {
        let cues = Cues::scan(row);
        if !self.may_matter(&cues) {
            if let Some(log) = &mut self.log {
                log.note_time(cues.parse_timestamp(row));
            }
            // A row that is torn still shows.
            let looks_whole = row.starts_with("{\"") && row.ends_with('}');
            return if looks_whole { Ok(()) } else { json::record(row).map(|AnyObject {}| ()) };
        }
        let row = json::repair(row);
        let row: Row<'_> = json::record(&row)?;
        let message = row.message.fields();
        self.update_log(&row, &message, found);

        let first_new = found.observations.len();
        let mut context = RowContext { row: &row, found };
        if cues.is_relevant {
            self.read_notices(&mut context)?;
        }
        match &*row.r#type.or_empty() {
            "assistant" => self.read_calls(&message, &mut context)?,
            "user" if cues.has_tool_result => self.read_results(&message, &mut context)?,
            "progress" => self.read_progress(&mut context)?,
            _ => {}
        }
        found.note_unknown_shapes(first_new, || row.version.get().map(Into::into));
        Ok(())
    }

    /// Adds the summary of the rows read so far.
    pub fn summarize(&self, found: &mut Findings) {
        found.summaries.extend(self.log.as_ref().map(SummaryBuilder::build));
    }

    /// The time of its last row, if it continues another session.
    pub(in crate::dialect) fn continued_at(&self) -> Option<Timestamp> {
        let log = self.log.as_ref().filter(|log| self.is_continuation && log.caller().is_none())?;
        Some(log.last_record_at().unwrap_or_default())
    }

    fn may_matter(&self, cues: &Cues) -> bool {
        let is_child = self.log.as_ref().is_some_and(|log| log.caller().is_some());
        let is_prompt = cues.has_user && !cues.has_tool_result;
        let is_message = cues.has_assistant || cues.has_user;
        cues.is_relevant
            || is_message && (self.log.is_none() || cues.has_agent_id && !is_child)
            || is_child && (cues.has_assistant || is_prompt)
            || cues.has_tool_result && !self.unanswered.is_empty()
            || self.blocking_message.is_some() && (cues.has_assistant || cues.has_agent_id)
    }

    fn update_log(&mut self, row: &Row<'_>, message: &Message<'_>, found: &mut Findings) {
        let root = row.session_id.optional::<SessionId>().into_option();
        let child = row.agent_id.optional::<SessionId>().into_option();
        let Some(session) = child.clone().or_else(|| root.clone()) else { return };
        let is_message = row.r#type.is("assistant") || row.r#type.is("user");
        let is_same = self.log.as_ref().map(|log| *log.session() == session);
        if is_same == Some(false) && is_message {
            // Transcripts were joined into one file.
            self.summarize(found);
            self.log = None;
        }
        let log = self.log.get_or_insert_with(|| SummaryBuilder::new(session, None));
        if let Some(root) = root.filter(|_| child.is_some() && is_message) {
            log.set_caller(root);
        }
        log.note_time(row.timestamp.instant());
        self.is_continuation |= row.session_kind.is("bg");
        self.has_custom_title |= row.custom_title.is_given();
        match &*row.r#type.or_empty() {
            "custom-title" => log.set_title(&row.custom_title.or_empty()),
            "ai-title" if !self.has_custom_title => log.set_title(&row.ai_title.or_empty()),
            _ if child.is_none() || row.forked_from.is_given() => {}
            "user" => turns::read_user_row(log, row, message),
            "assistant" => {
                turns::read_assistant_row(log, row, message, self.children.has_running())
            }
            _ => {}
        }
    }

    fn read_notices(&mut self, context: &mut RowContext<'_, '_>) -> Result<(), Malformed> {
        for done in context.row.read_notifications() {
            let at = context.row.timestamp.instant();
            self.end_job(done, at, context)?;
        }
        for ending in context.row.read_teammate_endings() {
            self.end_teammate(ending, context)?;
        }
        Ok(())
    }

    /// A notice whose call id names no dispatch, or is missing, is about its job's latest run.
    fn end_job(
        &mut self,
        mut done: JobDone,
        at: Option<Timestamp>,
        context: &mut RowContext<'_, '_>,
    ) -> Result<(), Malformed> {
        let names_dispatch = done.call_id.get().is_some_and(|call| self.dispatches.contains(call));
        if let Some(child) = self.children.find(done.job_id.as_str()).filter(|_| !names_dispatch) {
            done.call_id = child.call.clone().into();
            // `TaskStop` names a teammate by its id, and the ledger knows its job by its name.
            done.job_id = child.build_restart_ack().job_id.into_option().unwrap_or(done.job_id);
        }
        context.voice()?.at(at).say(done);
        self.children.apply(context.found.observations.last().map_or(&[], std::slice::from_ref));
        Ok(())
    }

    fn end_teammate(
        &mut self,
        TeammateEnding { done, at }: TeammateEnding,
        context: &mut RowContext<'_, '_>,
    ) -> Result<(), Malformed> {
        let name = done.job_id.to_string();
        // Each later notification is about work that another teammate gave it.
        let Some(child) = self.children.find(&name).filter(|child| child.is_running) else {
            return Ok(());
        };
        let ack = child.build_restart_ack();
        let notice = notice_id([child.call.as_str(), &format!("{:?} {at:?}", done.status)]);
        self.end_job(done.notice(notice), at.or(context.row.timestamp.instant()), context)?;
        match self.queued_follow_ups.remove(&name) {
            // It was idle when the message was sent, and only its lead did not know yet.
            Some((call, start)) if at.is_some() && at < start.at => {
                self.start_deferred(call, start, ack, context)
            }
            _ => Ok(()),
        }
    }

    fn read_calls(
        &mut self,
        message: &Message<'_>,
        context: &mut RowContext<'_, '_>,
    ) -> Result<(), Malformed> {
        let row = context.row;
        // Version 1 keeps its children's rows, with no `agentId`, among the session's own.
        let is_own_row = !row.is_sidechain.is_set() || row.agent_id.is_given();
        let message_id =
            message.id.get().filter(|_| is_own_row && !message.model.is("<synthetic>"));
        if let Some(id) = &message_id
            && self.blocking_message.take_if(|blocking| blocking != id).is_some()
        {
            self.lose_unanswered_calls(context)?;
        }
        for block in message.content.objects().filter(|block| block.r#type.is("tool_use")) {
            let Some(tool) = Tool::from_name(block.name) else { continue };
            let call: CallId = block.id.id("id")?;
            let input = block.input.fields();
            let start = input.start(call.clone());
            let timestamp = row.timestamp.or_empty().into();
            let deferred = DeferredStart {
                label: start.label.clone(),
                timestamp,
                at: row.timestamp.instant(),
            };
            let pending = match tool {
                Tool::Dispatch => {
                    self.start_dispatch(start, &deferred, context)?;
                    self.blocking_message = Some(message_id.as_deref().unwrap_or_default().into());
                    PendingCall::Dispatch(None)
                }
                Tool::SendMessage => {
                    let recipient = input.get_recipient().unwrap_or_default();
                    PendingCall::SendMessage { recipient, start: deferred }
                }
                Tool::Skill => PendingCall::Skill(deferred),
                Tool::TaskStop => PendingCall::TaskStop,
                Tool::TaskOutput => PendingCall::TaskOutput,
            };
            self.unanswered.insert(call, pending);
        }
        Ok(())
    }

    /// A call blocks its turn, so a later message of the model shows that no result will come.
    fn lose_unanswered_calls(&mut self, context: &mut RowContext<'_, '_>) -> Result<(), Malformed> {
        for (call, pending) in self.unanswered.iter() {
            if matches!(pending, PendingCall::Dispatch(_)) {
                context
                    .voice()?
                    .say(CallEnded::new(call.clone(), Answer::new(AnswerKind::Unknown)));
            }
        }
        Ok(())
    }

    fn start_dispatch(
        &mut self,
        mut start: CallStarted,
        call_row: &DeferredStart,
        context: &mut RowContext<'_, '_>,
    ) -> Result<(), Malformed> {
        let call = start.call_id.clone();
        start.hint = cwd_hint(context.row.cwd.get().as_deref());
        let mut voice = context.voice()?.at(call_row.at);
        voice.say(start);
        let session = voice.session;
        // A copy keeps the row's time, which tells it from a provider that reuses call ids.
        let key = digest([HOST.as_str(), call.as_str(), &call_row.timestamp]);
        context.found.claims.push(Claim { key, session, call: call.clone(), is_lookup: false });
        context.claim_in_tree(call.as_str(), &call)?;
        self.dispatches.insert(call, ());
        Ok(())
    }

    fn start_deferred(
        &mut self,
        call: CallId,
        call_row: DeferredStart,
        answer: Answer,
        context: &mut RowContext<'_, '_>,
    ) -> Result<(), Malformed> {
        let mut start = CallStarted::new(call.clone());
        start.label.clone_from(&call_row.label);
        self.start_dispatch(start, &call_row, context)?;
        self.answer_dispatch(call, answer, context)
    }

    fn answer_dispatch(
        &mut self,
        call: CallId,
        answer: Answer,
        context: &mut RowContext<'_, '_>,
    ) -> Result<(), Malformed> {
        if let Some(child) = answer.child_id.get() {
            context.claim_in_tree(child.as_str(), &call)?;
        }
        self.children.insert(&call, &answer);
        context.voice()?.say(CallEnded::new(call, answer));
        Ok(())
    }

    /// Older versions log a foreground child's messages as progress of its call.
    fn read_progress(&mut self, context: &mut RowContext<'_, '_>) -> Result<(), Malformed> {
        let progress = context.row.data.fields();
        if progress.r#type.is("agent_progress")
            && let Some(call) = context.row.parent_tool_use_id.optional().into_option()
            && let Some(PendingCall::Dispatch(known @ None)) = self.unanswered.get_mut(&call)
            && let Some(child) = progress.agent_id.optional::<SessionId>().into_option()
        {
            *known = Some(child.clone());
            context.voice()?.say(ChildAnnounced::new(child).call(call));
        }
        Ok(())
    }

    fn read_results(
        &mut self,
        message: &Message<'_>,
        context: &mut RowContext<'_, '_>,
    ) -> Result<(), Malformed> {
        let blocks = message.content.objects();
        let results = Vec::from_iter(blocks.filter(|block| block.r#type.is("tool_result")));
        // A row has one outcome, which cannot be shared out among several results.
        let is_shared = results.len() > 1;
        let outcome = if is_shared { Default::default() } else { context.row.tool_use_result };
        results.iter().try_for_each(|result| self.read_result(result, outcome, context))?;
        if !self.unanswered.iter().any(|(_, call)| matches!(call, PendingCall::Dispatch(_))) {
            self.blocking_message = None;
        }
        Ok(())
    }

    fn read_result(
        &mut self,
        result: &Block<'_>,
        raw_outcome: json::Nested<'_, Outcome<'_>>,
        context: &mut RowContext<'_, '_>,
    ) -> Result<(), Malformed> {
        let row = context.row;
        let call: CallId = result.tool_use_id.id("tool_use_id")?;
        let at = row.timestamp.instant();
        let pending = match self.unanswered.remove(&call) {
            Some(pending) => pending,
            None if let Some(input) = raw_outcome.fields().get_input() => {
                let call_row =
                    DeferredStart { label: None, timestamp: row.timestamp.or_empty().into(), at };
                self.start_dispatch(input.start(call.clone()), &call_row, context)?;
                PendingCall::Dispatch(None)
            }
            None => return Ok(()),
        };
        if let PendingCall::Dispatch(announced_child) = pending {
            let answer = read_dispatch_result(row, result, raw_outcome, announced_child);
            return self.answer_dispatch(call, answer, context);
        }
        // A child's transcript keeps no outcome, but these tools' text is the outcome's JSON.
        let text = result.content.text();
        let is_json_text = !matches!(pending, PendingCall::Skill(_) | PendingCall::TaskOutput);
        let outcome =
            raw_outcome.get().or_else(|| json::record(&text).ok().filter(|_| is_json_text));
        let outcome = outcome.unwrap_or_default();
        let endings = match pending {
            // A hook may have recorded the follow-up's start. Without one this makes no dispatch.
            PendingCall::SendMessage { .. } if result.is_error.is_set() => {
                let failure = result_text::failure(&text, row.tool_denial_kind.get().as_deref());
                context.voice()?.say(CallEnded::new(call, failure));
                return Ok(());
            }
            PendingCall::SendMessage { recipient, start } => {
                return self.read_follow_up(call, recipient, start, &outcome, context);
            }
            _ if result.is_error.is_set() => Vec::new(),
            PendingCall::Skill(start) if let Some(answer) = outcome.read_forked_skill() => {
                return self.start_deferred(call, start, answer, context);
            }
            PendingCall::TaskStop => outcome.read_task_endings(Tool::TaskStop, &call),
            PendingCall::TaskOutput if raw_outcome.is_given() => {
                outcome.read_task_endings(Tool::TaskOutput, &call)
            }
            PendingCall::TaskOutput => Vec::from_iter(notification::read_task_output(&text, &call)),
            PendingCall::Skill(_) | PendingCall::Dispatch(_) => Vec::new(),
        };
        endings.into_iter().try_for_each(|done| self.end_job(done, at, context))
    }

    fn read_follow_up(
        &mut self,
        call: CallId,
        recipient: String,
        start: DeferredStart,
        outcome: &Outcome<'_>,
        context: &mut RowContext<'_, '_>,
    ) -> Result<(), Malformed> {
        let resumption = outcome.read_resumption();
        let resumed_id = resumption.as_ref().and_then(|ack| ack.child_id.get());
        let child = self.children.find(resumed_id.map_or(&recipient, SessionId::as_str)).cloned();
        let ack = match (child, resumption) {
            (Some(child), Some(_)) if child.is_running => {
                // The host restarts only a child that has stopped, whether or not it said how.
                let ack = child.build_restart_ack();
                let done =
                    ack.job_id.get().map(|job| JobDone::new(job.clone(), EndStatus::Vanished));
                let notice = notice_id([call.as_str(), "resumed"]);
                context.voice()?.say_any(done.map(|done| done.call(child.call).notice(notice)));
                ack
            }
            (Some(child), Some(_)) => child.build_restart_ack(),
            (None, Some(ack)) => ack,
            (Some(child), None) if outcome.is_delivered() && child.is_running => {
                if child.is_continuable && !self.queued_follow_ups.contains(&recipient) {
                    self.queued_follow_ups.insert(recipient, (call, start));
                }
                return Ok(());
            }
            (Some(child), None)
                if outcome.is_delivered()
                    && (child.is_continuable || outcome.mentions_resumption()) =>
            {
                child.build_restart_ack()
            }
            _ => return Ok(()),
        };
        self.start_deferred(call, start, ack, context)
    }
}

fn read_dispatch_result(
    row: &Row<'_>,
    result: &Block<'_>,
    raw_outcome: json::Nested<'_, Outcome<'_>>,
    announced_child: Option<SessionId>,
) -> Answer {
    let outcome = raw_outcome.fields();
    if result.is_error.is_set() {
        let child: Optional<_> =
            outcome.agent_id.optional().into_option().or(announced_child).into();
        let failure =
            result_text::failure(&result.content.text(), row.tool_denial_kind.get().as_deref());
        // The host words an interruption as a refusal, but a call that has a child was not refused.
        let was_interrupted = failure.kind == AnswerKind::Denied && child.get().is_some();
        return if was_interrupted { Answer::cancelled() } else { failure }.child(child);
    }
    let answer = outcome.read_answer().or_else(|| result_text::answer(&result.content.text()));
    // With no outcome at all, a result that is no error is the child's reply.
    let is_plain_reply = !raw_outcome.is_given() && result.content.is_given();
    answer
        .unwrap_or_else(|| if is_plain_reply { Answer::ok() } else { unknown_answer(UNRECOGNISED) })
}
