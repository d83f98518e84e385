use std::mem;

use flowledger_ledger::{
    ids::{CallId, JobId, NoticeId, SessionId},
    signal::{
        Answer, AnswerKind, CallEnded, CallStarted, ChildAnnounced, ChildDone, EndStatus, JobDone,
        LogEvent, Observation, Optional,
    },
    time::Timestamp,
};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{
    DispatchTools, HOST, Step,
    catalog::Catalog,
    event::{Data, Event, Header, Message},
    kept_event, notice, parse_stop_reason, read_arguments, start,
    turns::TurnReader,
};
use crate::dialect::{
    Findings, Malformed, UNRECOGNISED, Voice,
    children::{Children, get_last_segment},
    cwd_hint,
    json::{self, List},
    notice_id,
    recent::Recent,
    summary::SummaryBuilder,
    unknown_answer,
};

/// Reads a session's log, of any version from 0 to 4.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SessionLog {
    /// Has a caller only for a subagent: a person's fork has a parent too, but was not dispatched.
    log: Option<SummaryBuilder>,
    format_version: Option<u64>,
    cwd: Option<String>,
    seed: Seed,
    /// Whether the lines being read are a fork's copy of its parent's.
    inheriting: bool,
    next_seq: u64,
    step: Step,
    turns: TurnReader,
    calls: CallState,
}

/// The session's calls, and what they started.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct CallState {
    unanswered: Recent<CallId, Step>,
    follow_ups: Recent<CallId, PendingFollowUp>,
    /// Calls of `job_output`, and the job that each reads.
    reading: Recent<CallId, JobId>,
    /// What dispatches started, until it ends. Other tools have jobs too.
    jobs: Recent<JobId, ()>,
    children: Children,
    catalog: Catalog,
    /// The acks whose name the catalog does not have yet, by its last segment.
    unlinked_acks: Recent<SmolStr, (CallId, Step, JobId)>,
}

/// A message to a child, which only its result can show to be a dispatch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct PendingFollowUp {
    target: String,
    step: Step,
    at: Option<Timestamp>,
}

impl CallState {
    fn has_running_child(&self) -> bool {
        self.children.has_running() || !self.jobs.is_empty() || !self.unlinked_acks.is_empty()
    }
}

/// How a fork's header says where its copied events end.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Seed {
    #[default]
    None,
    /// After this many events.
    Counted(u64),
    /// At the last marker that says `inherited`.
    Marked,
}

impl SessionLog {
    /// Reads the next line.
    pub fn read(
        &mut self,
        line: &str,
        tools: &DispatchTools,
        found: &mut Findings,
    ) -> Result<(), Malformed> {
        let line = &*json::repair(line);
        let event: Event<'_> = json::record(line)?;
        let kind = event.r#type.get().ok_or(Malformed::Missing("type"))?;
        if kind == "session" {
            return self.open(&json::record(line)?, found);
        }
        let session =
            self.log.as_ref().ok_or(Malformed::Missing("the session header"))?.session().clone();
        if kind.ends_with("-chunks") {
            // One such row packs a run of events.
            let data = event.data.fields();
            let packed = data.texts.or(data.args).items().count().max(1);
            self.next_seq = self.next_seq.saturating_add(packed as u64);
            return Ok(());
        }
        let seq = event.seq.count().unwrap_or(self.next_seq);
        self.next_seq = seq.saturating_add(1);
        if self.is_inherited(&kind, &event, seq, found) {
            return Ok(());
        }

        self.update_summary(&kind, &event);
        let first_new = found.observations.len();
        let mut voice = Voice::new(HOST, session, &mut found.observations).at(event.time.instant());
        match &*kind {
            "tool/call" | "tool/code-dispatch-start" | "tool/ptc-dispatch-start" => {
                self.call(&event.data.fields(), tools, &mut voice)?;
            }
            "tool/result" => {
                let data = event.data.fields();
                let message = data.message.fields();
                let call = message.source.fields().call_id.or(message.tool_call_id);
                self.result(call.id("callId")?, &data, &message, &mut voice);
            }
            "tool/code-dispatch" | "tool/ptc-dispatch" => {
                let data = event.data.fields();
                let call = self.call(&data, tools, &mut voice)?;
                self.result(call, &data, &event.data.cast::<Option<_>>().fields(), &mut voice);
            }
            "agent/inbox/spliced" => {
                for message in event.data.fields().inserted.objects() {
                    self.notice(&message, &mut voice);
                }
            }
            "user/message" => self.notice(&event.data.cast::<Option<_>>().fields(), &mut voice),
            "subagent/descriptor" => self.announce(&event.data.fields().label.or_empty(), voice),
            "turn/start" => self.lose_unanswered_calls(&mut voice),
            "team/member" => {
                let member = event.data.fields().member.fields();
                let child = member.id.optional().into_option();
                voice.say_any(child.filter(|_| member.phase.is("active")).map(ChildAnnounced::new));
            }
            kind => {
                if kind == "subagent/catalog" {
                    self.read_catalog_entry(&event.data.fields(), &mut voice);
                }
                let kept = kept_event(kind, line);
                voice.say_any(kept.map(|event| LogEvent { seq: Some(seq), ..event }));
            }
        }
        found.note_unknown_shapes(first_new, || self.format_version.map(|it| it.to_string()));
        Ok(())
    }

    /// Adds the summary of the lines read so far.
    pub fn summarize(&self, found: &mut Findings) {
        found.summaries.extend(self.log.as_ref().map(SummaryBuilder::build));
    }

    fn update_summary(&mut self, kind: &str, event: &Event<'_>) {
        let Some(log) = &mut self.log else { return };
        log.note_time(event.time.instant());
        if log.caller().is_some() {
            self.turns.read_event(log, kind, event, || self.calls.has_running_child());
        } else if kind == "session/title" {
            let data = event.data.fields();
            // A fallback title is the start of the prompt, which is never stored.
            if !data.source.fields().kind.is("fallback") {
                log.set_title(&data.title.or_empty());
            }
        }
    }

    fn open(&mut self, header: &Header<'_>, found: &mut Findings) -> Result<(), Malformed> {
        let session: SessionId = header.id.id("id")?;
        let dispatched = header.origin.is("subagent") || header.delegation_depth.count() > Some(0);
        let seed = match header.seed_length.count() {
            Some(length @ 1..) => Seed::Counted(length),
            _ if header.is_seeded.is_set() => Seed::Marked,
            _ => Seed::None,
        };
        let caller = header.parent_session.optional().into_option().filter(|_| dispatched);
        let mut log = SummaryBuilder::new(session.clone(), caller);
        log.note_time(header.created_at.instant());
        // Logs may have been joined into one file.
        self.summarize(found);
        *self = Self {
            log: Some(log),
            format_version: header.version.count(),
            cwd: header.cwd.get().map(Into::into),
            seed,
            inheriting: seed != Seed::None,
            ..Self::default()
        };
        let voice = Voice::new(HOST, session, &mut found.observations);
        self.announce("", voice.at(header.created_at.instant()));
        Ok(())
    }

    /// Tells the caller, if there is one, of this session.
    fn announce(&self, label: &str, voice: Voice<'_>) {
        if let Some(caller) = self.log.as_ref().and_then(SummaryBuilder::caller).cloned() {
            let child = ChildAnnounced::new(voice.session.clone()).label(label);
            Voice { session: caller, ..voice }.say(child);
        }
    }

    fn is_inherited(
        &mut self,
        kind: &str,
        event: &Event<'_>,
        seq: u64,
        found: &mut Findings,
    ) -> bool {
        let marker = kind == "session/end-seed";
        let ends_copy = match self.seed {
            Seed::None => false,
            Seed::Counted(length) if event.seq.is_given() => return seq < length,
            Seed::Counted(length) => marker && (self.inheriting || seq <= length),
            Seed::Marked => marker && event.data.fields().inherited.is_set(),
        };
        if ends_copy && !self.inheriting {
            // The parent was a fork too, and the marker before this one was a copy of its own.
            let is_ours =
                |session: &SessionId| self.log.as_ref().is_some_and(|log| log.session() == session);
            found.observations.retain(|said| match &said.signal {
                crate::Signal::ChildAnnounced(child) if is_ours(&child.child_id) => {
                    *child == ChildAnnounced::new(child.child_id.clone())
                }
                _ => !is_ours(&said.session),
            });
            self.log.iter_mut().for_each(SummaryBuilder::clear_turns);
            (self.turns, self.calls) = Default::default();
        }
        self.inheriting &= !ends_copy;
        self.inheriting
    }

    fn call(
        &mut self,
        data: &Data<'_>,
        tools: &DispatchTools,
        voice: &mut Voice<'_>,
    ) -> Result<CallId, Malformed> {
        self.step.advance(data.turn, data.step);
        let call: CallId = data.sub_call_id.or(data.call_id).id("callId")?;
        let tool = data.name.or_empty();
        if !tools.include(&tool) {
            // The id may be that of an earlier step's call, which was never answered.
            self.calls.unanswered.remove(&call);
            let previous = self.calls.follow_ups.remove(&call);
            if tool == "job_output" {
                let job = read_arguments(data.arguments, |it| it.job_id.optional());
                if let Some(job) = job.into_option() {
                    self.calls.reading.insert(call.clone(), job);
                }
            } else if matches!(&*tool, "send_message" | "followup_task") {
                let target = read_arguments(data.arguments, |it| {
                    it.subagent_id
                        .or(it.agent_id)
                        .or(it.target)
                        .or(it.name)
                        .or(it.to)
                        .or_empty()
                        .into()
                });
                // A call that code makes is logged again with its result.
                let previous = previous.filter(|previous| previous.step == self.step);
                let follow_up = PendingFollowUp { target, step: self.step, at: voice.at };
                self.calls.follow_ups.insert(call.clone(), previous.unwrap_or(follow_up));
            }
            return Ok(call);
        }
        let mut start = start(call.clone(), self.step, &tool, data.arguments);
        start.hint = cwd_hint(self.cwd.as_deref());
        voice.next_seq = Some(self.next_seq);
        voice.say(start);
        self.calls.unanswered.insert(call.clone(), self.step);
        Ok(call)
    }

    fn result(
        &mut self,
        call: CallId,
        data: &Data<'_>,
        result: &Message<'_>,
        voice: &mut Voice<'_>,
    ) {
        self.step.advance(data.turn, data.step);
        let read_job = self.calls.reading.remove(&call);
        let follow_up = self.calls.follow_ups.remove(&call);
        let is_dispatch = self.calls.unanswered.remove(&call).is_some();
        if !is_dispatch && read_job.is_none() && follow_up.is_none() {
            return;
        }
        let blocks: List<'_, Message<'_>> = result.content.cast();
        let inner = blocks.objects().find(|block| block.r#type.is("tool-result"));
        let result = inner.as_ref().unwrap_or(result);
        let text = result.content.text();
        let failed = result.is_error.is_set() || data.error.is_given();

        if is_dispatch {
            let answer = if failed {
                data.error.fields().answer(&text)
            } else if result.content.is_given() || data.meta.is_given() {
                self.calls.catalog.read_answer(data.meta, &text)
            } else {
                unknown_answer(UNRECOGNISED)
            };
            self.answer_dispatch(call, answer, voice);
        } else if let Some(follow_up) = follow_up.filter(|_| !failed) {
            self.restart_child(call, &follow_up, voice);
        } else if let Some(job) = read_job.filter(|_| !failed)
            && let Some(status) = notice::job_output(&text)
            && self.calls.jobs.remove(&job).is_some()
        {
            let step = self.step.message().into_option();
            let notice = notice_id([call.as_str(), step.as_ref().map_or("", |it| it.as_str())]);
            voice.say(JobDone::new(job, status).notice(notice));
        }
    }

    fn answer_dispatch(&mut self, call: CallId, answer: Answer, voice: &mut Voice<'_>) {
        match (answer.job_id.get(), answer.child_id.get()) {
            (Some(job), _) if answer.kind == AnswerKind::Background => {
                self.calls.jobs.insert(job.clone(), ());
            }
            (Some(name), None) => {
                let key = get_last_segment(name.as_str()).into();
                self.calls.unlinked_acks.insert(key, (call.clone(), self.step, name.clone()));
            }
            _ => self.calls.children.insert(&call, &answer),
        }
        voice.next_seq = Some(self.next_seq);
        voice.say(CallEnded::new(call, answer).message(self.step.message()));
    }

    /// A delivered message is a dispatch if its target had ended.
    fn restart_child(&mut self, call: CallId, follow_up: &PendingFollowUp, voice: &mut Voice<'_>) {
        let child = self.calls.children.find(&follow_up.target);
        let Some(child) = child.filter(|child| child.is_continuable && !child.is_running) else {
            return;
        };
        let ack = child.build_restart_ack();
        let mut start = CallStarted::new(call.clone()).message(self.step.message());
        start.hint = cwd_hint(self.cwd.as_deref());
        voice.next_seq = Some(self.next_seq);
        voice.say_at(follow_up.at, start);
        self.answer_dispatch(call, ack, voice);
    }

    /// Links the child to its call, if the ack came first.
    fn read_catalog_entry(&mut self, entry: &Data<'_>, voice: &mut Voice<'_>) {
        if let Some((key, child)) = self.calls.catalog.insert(entry)
            && let Some((call, step, name)) = self.calls.unlinked_acks.remove(&key)
        {
            self.calls.children.insert(&call, &Answer::continuable(child.clone()).job(name));
            voice.say(ChildAnnounced::new(child).call(call).message(step.message()));
        }
    }

    /// A call blocks its turn, so the start of another shows that no result will come.
    fn lose_unanswered_calls(&mut self, voice: &mut Voice<'_>) {
        self.calls.follow_ups = Recent::default();
        voice.next_seq = Some(self.next_seq);
        for (call, step) in mem::take(&mut self.calls.unanswered).iter() {
            let answer = Answer::new(AnswerKind::Unknown);
            voice.say(CallEnded::new(call.clone(), answer).message(step.message()));
        }
    }

    /// A notice is logged when it is queued and again when it is read, under one message id.
    fn notice(&mut self, message: &Message<'_>, voice: &mut Voice<'_>) {
        let source = message.source.fields();
        if source.kind.is("subagent-settled") {
            if let Some(done) = read_settlement(message) {
                self.settle_child(done, voice);
            }
        } else if (source.kind.is("tool-jobs") || source.plugin.is("tool-jobs"))
            && let Some((job, status)) = notice::job_notice(&message.content.text())
            && (is_awaited(&mut self.calls.jobs, &job, &status)
                || !self.calls.unanswered.is_empty())
        {
            voice.say(JobDone::new(job, status).notice(get_notice_id(message)));
        }
    }

    /// Reports `done` if it can be about an open dispatch. Other tools have children too.
    fn settle_child(&mut self, done: ChildDone, voice: &mut Voice<'_>) {
        let calls = &mut self.calls;
        let child = done.child_id.as_str();
        let Some(was_running) = calls.children.find(child).map(|child| child.is_running) else {
            let may_precede_link = !calls.unanswered.is_empty() || !calls.unlinked_acks.is_empty();
            return voice.say_any(may_precede_link.then_some(done));
        };
        // It may be about the run that an unanswered follow-up started. Its second copy ends that.
        if !was_running && !calls.follow_ups.is_empty() {
            return;
        }
        calls.children.apply(&[Observation::new(voice.session.clone(), done.clone())]);
        let has_ended = calls.children.find(child).is_some_and(|child| !child.is_running);
        if was_running && (has_ended || matches!(done.status, EndStatus::Other(_))) {
            voice.say(done);
        }
    }
}

fn get_notice_id(message: &Message<'_>) -> Optional<NoticeId> {
    match message.id.get() {
        Some(_) => message.id.optional(),
        None => notice_id([&message.content.text()]),
    }
}

fn read_settlement(message: &Message<'_>) -> Option<ChildDone> {
    let source = message.source.fields();
    let child: SessionId = source.sender_session_id.optional().into_option()?;
    let id = get_notice_id(message);
    let (status, id) = match source.stop_reason.get() {
        // Release 0.1.0 recorded such notices as seen without pairing them, so their id differs.
        Some(word) => {
            (parse_stop_reason(&word), notice_id([id.get().map_or("", NoticeId::as_str), &word]))
        }
        None => (notice::settlement(&source.summary.or_empty(), child.as_str()), id),
    };
    let reason = match status {
        EndStatus::Failed => notice::find_failure_reason(message.content),
        _ => Optional::Absent,
    };
    Some(ChildDone::new(child, status).notice(id).reason(reason))
}

/// Whether `key` was open. It stays so if the status is a word that we do not know.
fn is_awaited<K: Ord>(open: &mut Recent<K, ()>, key: &K, status: &EndStatus) -> bool {
    match status {
        EndStatus::Other(_) => open.contains(key),
        _ => open.remove(key).is_some(),
    }
}
