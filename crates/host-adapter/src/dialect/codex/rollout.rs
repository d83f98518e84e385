use std::collections::{BTreeSet, VecDeque};

use flowledger_ledger::{
    ids::{CallId, JobId, SessionId, digest},
    signal::{
        Answer, AnswerKind, CallEnded, CallStarted, ChildAnnounced, ChildDone, EndStatus, JobDone,
        Observation, Signal,
    },
    time::Timestamp,
};
use serde::{Deserialize, Serialize};

use super::{
    Arguments, HOST, Tool, get_creation_time, is_follow_up_delivered,
    row::{Header, Item, Row},
    spawn_answer, status,
    turns::TurnReader,
};
use crate::dialect::{
    Claim, Findings, Malformed, Voice,
    children::{Children, get_last_segment},
    cwd_hint,
    json::{self, Text},
    notice_id,
    recent::Recent,
    summary::SummaryBuilder,
};

/// Far above any chain of forks.
const ANCESTORS_MAX: usize = 4096;

/// Reads a thread's rollout, in either subagent protocol.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    log: Option<SummaryBuilder>,
    turns: TurnReader,
    opened_at: Option<Timestamp>,
    cli_version: Option<String>,
    /// The threads whose headers a fork may have copied.
    ancestors: BTreeSet<SessionId>,
    cwd: Option<String>,
    /// Rows below this ordinal are a fork's copy of its parent's.
    own_from: Option<u64>,
    /// Set for a fork that gives no such ordinal.
    forked_at: Option<Timestamp>,
    turn: String,
    /// An output does not name its tool.
    unanswered: Recent<CallId, Awaited>,
    children: Children,
    /// By agent path, the calls whose runs have given no final answer, oldest first. An answer can
    /// be logged after the follow-up that started the next run.
    final_answer_queues: Recent<JobId, VecDeque<CallId>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Awaited {
    /// With the child, once the host has announced it.
    Spawn {
        child: Option<SessionId>,
        is_lost: bool,
    },
    FollowUp {
        target: String,
        at: Option<Timestamp>,
    },
    Wait,
    Close(String),
}

impl Rollout {
    /// Reads the next row.
    pub fn read(&mut self, row: &str, found: &mut Findings) -> Result<(), Malformed> {
        let row = json::repair(row);
        let row: Row<'_> = json::record(&row)?;
        let kind = row.r#type.or_empty();
        if kind == "session_meta" {
            return self.header(&row, found);
        }
        let at = row.timestamp.instant();
        let log = self.log.as_mut().ok_or(Malformed::Missing("session_meta"))?;
        log.note_time(at);
        let session = log.session().clone();
        if !matches!(&*kind, "response_item" | "event_msg" | "turn_context" | "token_usage_record")
        {
            return Ok(());
        }
        let item = row.payload.fields();
        if kind == "turn_context" || item.is_turn_start() {
            self.turn = item.turn_id.get().map_or(self.turn.clone(), Into::into);
        }
        if self.is_inherited(&row, &session) {
            self.turns.read_inherited_row(&item);
            return Ok(());
        }
        match &mut self.log {
            Some(log) if log.caller().is_some() => self.turns.read_row(log, &kind, &item, at),
            Some(log) if item.r#type.is("thread_name_updated") => {
                log.set_title(&item.thread_name.or_empty());
            }
            _ => {}
        }

        let first_new = found.observations.len();
        let mut voice = Voice::new(HOST, session, &mut found.observations).at(at);
        match &*kind {
            "response_item" => self.response(&item, &mut voice)?,
            "event_msg" => self.event(&item, &mut voice)?,
            _ => {}
        }
        for said in &mut found.observations[first_new..] {
            self.track_child(said);
            if let Signal::CallStarted(start) = &mut said.signal {
                start.hint = cwd_hint(self.cwd.as_deref());
                let (session, call) = (said.session.clone(), start.call_id.clone());
                let key = digest([HOST.as_str(), &self.turn, call.as_str()]);
                found.claims.push(Claim { key, session, call, is_lookup: false });
            }
        }
        found.note_unknown_shapes(first_new, || self.cli_version.clone());
        Ok(())
    }

    /// Adds the summary of the rows read so far.
    pub fn summarize(&self, found: &mut Findings) {
        found.summaries.extend(self.log.as_ref().map(SummaryBuilder::build));
    }

    fn get_caller(&self) -> Option<&SessionId> {
        self.log.as_ref()?.caller()
    }

    pub(in crate::dialect) fn forked_at(&self) -> Option<Timestamp> {
        self.forked_at
    }

    /// A later header is a fork's copy or an update, unless files were joined at it.
    fn header(&mut self, row: &Row<'_>, found: &mut Findings) -> Result<(), Malformed> {
        let header: Header<'_> = row.payload.cast::<Option<_>>().fields();
        let session: SessionId = header.id.id("id")?;
        let at = row.timestamp.instant();
        let begins_log = match self.log.as_ref().map(SummaryBuilder::session) {
            None => true,
            Some(_) if row.ordinal.count() == Some(0) => true,
            Some(own) if *own == session => at == self.opened_at,
            Some(own) => {
                let is_copy = self.ancestors.contains(&session) || self.is_inherited(row, own);
                !is_copy && !self.turn.is_empty()
            }
        };
        if begins_log {
            self.summarize(found);
            *self = Self::default();
            self.open(session, &header, at, found);
        }
        let parents = [header.forked_from_id.optional().into_option(), self.get_caller().cloned()];
        let room = ANCESTORS_MAX - self.ancestors.len();
        self.ancestors.extend(parents.into_iter().flatten().take(room));
        Ok(())
    }

    fn open(
        &mut self,
        session: SessionId,
        header: &Header<'_>,
        at: Option<Timestamp>,
        found: &mut Findings,
    ) {
        self.opened_at = at;
        self.cli_version = header.cli_version.get().map(Into::into);
        self.cwd = header.cwd.get().map(Into::into);
        self.own_from = header.subagent_history_start_ordinal.count();
        let unmarked_fork = header.forked_from_id.is_given() && self.own_from.is_none();
        self.forked_at = unmarked_fork.then(|| at.unwrap_or_default());

        let spawn = header.source.fields().subagent.fields().thread_spawn.fields();
        let caller = spawn.parent_thread_id.optional::<SessionId>().into_option();
        self.log.insert(SummaryBuilder::new(session.clone(), caller.clone())).note_time(at);
        if let Some(parent) = caller {
            let path = spawn.agent_path.or(header.agent_path).optional();
            let mut voice = Voice::new(HOST, parent, &mut found.observations).at(at);
            voice.say(ChildAnnounced::new(session).alias(path));
        }
    }

    /// A turn that is older than its thread was copied. Where the ids carry no time, the claims
    /// of the parent's log tell.
    fn is_inherited(&self, row: &Row<'_>, session: &SessionId) -> bool {
        let below = |own: Option<u64>, from: Option<u64>| own.is_some() && own < from;
        let may_have_copies = self.forked_at.is_some() || self.get_caller().is_some();
        below(row.ordinal.count(), self.own_from)
            || may_have_copies
                && below(get_creation_time(&self.turn), get_creation_time(session.as_str()))
    }

    fn response(&mut self, item: &Item<'_>, voice: &mut Voice<'_>) -> Result<(), Malformed> {
        match &*item.r#type.or_empty() {
            "function_call" => {
                let name = format!("{}{}", item.namespace.or_empty(), item.name.or_empty());
                let Some(tool) = Tool::named(&name) else { return Ok(()) };
                let call: CallId = item.call_id.id("call_id")?;
                let arguments = item.arguments.embedded();
                let arguments = json::repair(&arguments);
                let arguments = Arguments::parse(&arguments);
                let awaited = match tool {
                    Tool::Spawn => {
                        voice.say(arguments.start(call.clone()));
                        Awaited::Spawn { child: None, is_lost: false }
                    }
                    Tool::FollowUp => {
                        Awaited::FollowUp { target: arguments.get_target(), at: voice.at }
                    }
                    Tool::Wait => Awaited::Wait,
                    Tool::Close => Awaited::Close(arguments.get_target()),
                };
                self.unanswered.insert(call, awaited);
            }
            "function_call_output" => {
                let call: CallId = item.call_id.id("call_id")?;
                if let Some(awaited) = self.unanswered.remove(&call) {
                    self.read_output(call, awaited, &item.output.text(), voice);
                }
            }
            "message" if item.role.is("user") => status::notification(&item.content.text(), voice),
            "agent_message" => {
                if let Some((status, reason)) = status::final_answer(&item.content.text())
                    && let Some(path) = item.author.optional().into_option()
                    && let Some(call) =
                        self.final_answer_queues.get_mut(&path).and_then(VecDeque::pop_front)
                {
                    let notice = notice_id(["final answer", call.as_str()]);
                    voice.say(JobDone::new(path, status).call(call).notice(notice).reason(reason));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn read_output(&mut self, call: CallId, awaited: Awaited, output: &str, voice: &mut Voice<'_>) {
        match awaited {
            Awaited::Spawn { child: announced, .. } => {
                let answer = spawn_answer(output);
                let child = answer.child_id.get().cloned().or(announced);
                self.answer_spawn(call, answer.child(child), voice);
            }
            Awaited::FollowUp { target, at } => {
                if let Some(child) = self.children.find(&target)
                    && !child.is_running
                    && is_follow_up_delivered(output)
                {
                    voice.say_at(at, CallStarted::new(call.clone()));
                    voice.say(CallEnded::new(call, child.build_restart_ack()));
                }
            }
            Awaited::Wait => status::waited(output, voice),
            Awaited::Close(target) => {
                // The model may give a task name, and the ledger has only the whole path.
                let ack = self.children.find(&target).map(|child| child.build_restart_ack());
                let path = ack.and_then(|ack| ack.job_id.into_option());
                let path = path.filter(|path| get_last_segment(path.as_str()) == target);
                status::closed(path.as_ref().map_or(&target, JobId::as_str), output, voice);
            }
        }
    }

    /// Updates the state of the child that `observation` starts or ends.
    fn track_child(&mut self, observation: &Observation) {
        let stopped_name = match &observation.signal {
            Signal::CallEnded(end) => {
                let queue =
                    end.result.job_id.get().and_then(|path| self.final_answer_queues.get_mut(path));
                queue.into_iter().for_each(|queue| queue.push_back(end.call_id.clone()));
                None
            }
            Signal::ChildDone(done) if done.status == EndStatus::Killed => {
                Some(done.child_id.as_str())
            }
            Signal::JobDone(done)
                if done.status == EndStatus::Killed && done.call_id.is_absent() =>
            {
                Some(done.job_id.as_str())
            }
            _ => None,
        };
        // An interrupted run gives no final answer.
        if let Some(child) = stopped_name.and_then(|name| self.children.find(name))
            && child.is_running
            && let Some(path) = child.build_restart_ack().job_id.get()
            && let Some(queue) = self.final_answer_queues.get_mut(path)
        {
            queue.retain(|call| *call != child.call);
        }
        self.children.apply(std::slice::from_ref(observation));
    }

    /// A call blocks its turn, so the start of another shows that the outcome was not logged.
    fn lose_unanswered_spawns(&mut self, voice: &mut Voice<'_>) {
        for (call, awaited) in self.unanswered.iter() {
            if matches!(awaited, Awaited::Spawn { is_lost: false, .. }) {
                voice.say(CallEnded::new(call.clone(), Answer::new(AnswerKind::Unknown)));
            }
        }
        for awaited in self.unanswered.values_mut() {
            if let Awaited::Spawn { is_lost, .. } = awaited {
                *is_lost = true;
            }
        }
    }

    fn event(&mut self, event: &Item<'_>, voice: &mut Voice<'_>) -> Result<(), Malformed> {
        match &*event.r#type.or_empty() {
            "item_completed" => {
                let item = event.item.fields();
                match &*item.r#type.or_empty() {
                    "SubAgentActivity" => self.activity(&item, voice)?,
                    "CollabAgentToolCall" if item.tool.is("spawn_agent") => {
                        let child = item.receiver_thread_ids.items().last().unwrap_or_default();
                        self.spawned(&item, child.cast(), voice)?;
                    }
                    "CollabAgentToolCall" => status::report_all(item.agents_states, voice),
                    _ => {}
                }
            }
            _ if event.is_turn_start() => self.lose_unanswered_spawns(voice),
            "sub_agent_activity" => self.activity(event, voice)?,
            "collab_agent_spawn_end" => self.spawned(event, event.new_thread_id, voice)?,
            "collab_waiting_end" => status::report_all(event.statuses, voice),
            "collab_close_end" => {
                status::report(&event.receiver_thread_id.or_empty(), event.status, voice);
            }
            _ => {}
        }
        Ok(())
    }

    fn activity(&mut self, item: &Item<'_>, voice: &mut Voice<'_>) -> Result<(), Malformed> {
        let status = match &*item.kind.or_empty() {
            "started" => return self.spawned(item, item.agent_thread_id, voice),
            "interacted" => return Ok(()),
            "completed" => EndStatus::Completed,
            "interrupted" => EndStatus::Killed,
            word => EndStatus::other(word),
        };
        let child: SessionId = item.agent_thread_id.id("agent_thread_id")?;
        let id = item.id.or(item.event_id).or_empty();
        let notice = notice_id([child.as_str(), &item.kind.or_empty(), &id]);
        voice.say(ChildDone::new(child, status).notice(notice));
        Ok(())
    }

    /// The host's own account of a spawn. For one made by code, there is no other.
    fn spawned(
        &mut self,
        item: &Item<'_>,
        child: Text<'_>,
        voice: &mut Voice<'_>,
    ) -> Result<(), Malformed> {
        let call: CallId = item.call_id.or(item.event_id).or(item.id).id("call_id")?;
        let child: Option<SessionId> = child.optional().into_option();
        if let Some(Awaited::Spawn { child: announced, .. }) = self.unanswered.get_mut(&call) {
            announced.clone_from(&child);
            voice.say_any(child.map(|child| ChildAnnounced::new(child).call(call)));
            return Ok(());
        }
        let path = item.agent_path.or_empty();
        let task_name = get_last_segment(&path);
        voice.say(CallStarted::new(call.clone()).label(task_name).prompt(&item.prompt.or_empty()));
        let answer = match child {
            Some(child) => Answer::continuable(child).job(item.agent_path.optional()),
            None if item.status.cast::<String>().is("interrupted") => Answer::cancelled(),
            None => Answer::error(),
        };
        self.answer_spawn(call, answer, voice);
        Ok(())
    }

    fn answer_spawn(&mut self, call: CallId, answer: Answer, voice: &mut Voice<'_>) {
        if let Some(path) = answer.job_id.get().filter(|_| answer.kind == AnswerKind::Continuable) {
            self.final_answer_queues.insert(path.clone(), VecDeque::new());
        }
        voice.say(CallEnded::new(call, answer));
    }
}
