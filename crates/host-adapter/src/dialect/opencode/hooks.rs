use std::fmt;

use flowledger_ledger::{
    ids::{CallId, DispatchId, SessionId},
    signal::{CallEnded, Observation, UnkeyedAck},
    text::Label,
    time::Timestamp,
};

use super::{
    Counters, HOST,
    call::{self, Part, State},
    caller::Caller,
    message::Message,
};
use crate::dialect::{Malformed, Voice, json, recent::Recent};

type Scope = Box<dyn Fn(&str) -> bool + Send + Sync>;

/// Translates a plugin's hooks, for all sessions. Each method takes the JSON of the hook's payload.
///
/// The tool hooks of version 1 do not name the call's message, which is part of a dispatch's id.
/// To get the same ids as from its logs, give its `event` hook to [`EventLog`](super::EventLog).
pub struct Hooks {
    started: Timestamp,
    calls_minted: u64,
    scope: Option<Scope>,
    sessions_in_scope: Recent<SessionId, ()>,
    answered: Recent<DispatchId, ()>,
    /// Only the sessions that have something open.
    callers: Recent<SessionId, Caller>,
    counters: Counters,
}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooks").field("counters", &self.counters).finish_non_exhaustive()
    }
}

impl Hooks {
    /// Watches every agent. `started` keeps the ids minted for calls that have none apart from
    /// those of earlier runs of the host.
    pub fn new(started: Timestamp) -> Self {
        Self {
            started,
            calls_minted: 0,
            scope: None,
            sessions_in_scope: Recent::default(),
            answered: Recent::default(),
            callers: Recent::default(),
            counters: Counters::default(),
        }
    }

    /// Watches only the agents whose names `in_scope` accepts. A firing that names no agent is in
    /// scope if its session's last named one was.
    #[must_use]
    pub fn scope(self, in_scope: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { scope: Some(Box::new(in_scope)), ..self }
    }

    /// What has been seen so far.
    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// Watches for the ending of a child that the ledger had running when the host started.
    pub fn watch(&mut self, caller: &SessionId, child: SessionId) {
        self.sessions_in_scope.insert(caller.clone(), ());
        self.with_caller(caller, |caller, _| caller.running.insert(child, None));
    }

    /// Stops watching for a child that ended without an envelope, as a cancelled one can.
    pub fn unwatch(&mut self, caller: &SessionId, child: &SessionId) {
        self.with_caller(caller, |caller, _| caller.running.remove(child));
    }

    /// `execute.before`, with `{tool, sessionID, agent, messageID, id, input}`. Gives nothing for
    /// another tool, or out of scope.
    pub fn before(&mut self, payload: &str) -> Result<Vec<Observation>, Malformed> {
        let mut said = Vec::new();
        let payload = &*json::repair(payload);
        let Some((hook, session)) = self.dispatch(payload)? else { return Ok(said) };
        let call = match hook.call().optional().into_option() {
            Some(call) => call,
            None => self.mint()?,
        };
        let start = json::record::<State<'_>>(payload)?.start(call, hook.message_id.optional());
        let id = DispatchId::of(&session, &start.call_id, start.message_id.get());
        if !self.answered.contains(&id) {
            let label = start.label.as_ref().and_then(Label::key);
            self.with_caller(&session, |caller, _| caller.unanswered.insert(id, label));
        }
        Voice::new(HOST, session, &mut said).say(start);
        Ok(said)
    }

    /// `execute.after`, which adds `status`, and `result` or `error`.
    pub fn after(&mut self, payload: &str) -> Result<Vec<Observation>, Malformed> {
        let mut said = Vec::new();
        let payload = &*json::repair(payload);
        let Some((hook, session)) = self.dispatch(payload)? else { return Ok(said) };
        let state: State<'_> = json::record(payload)?;
        let call: Option<CallId> = hook.call().optional().into_option();
        let start =
            state.start(call.clone().map_or_else(|| self.mint(), Ok)?, hook.message_id.optional());
        let id = call.as_ref().map(|call| DispatchId::of(&session, call, start.message_id.get()));
        if id.is_some_and(|id| self.answered.insert(id, ()).is_some()) {
            self.counters.acks_replayed += 1;
            return Ok(said);
        }

        let answer = state.read_answer(state.status.get().as_deref(), hook.detaches_by_default());
        self.with_caller(&session, |caller, counters| {
            let fitting = caller.take_call(id, start.label.as_ref().and_then(Label::key));
            if caller.register(&session, &answer, start.message_id.get(), counters) {
                counters.acks_unpaired += u64::from(fitting == 0);
                counters.acks_ambiguous += u64::from(fitting > 1);
            }
        });
        let result = call::usable(answer, &session);
        let mut voice = Voice::new(HOST, session, &mut said);
        match call {
            Some(call) => {
                let end = CallEnded::new(call, result).message(start.message_id.clone());
                voice.say(start);
                voice.say(end);
            }
            None => voice.say(UnkeyedAck { result, label: start.label }),
        }
        Ok(said)
    }

    /// The `context` hook, whose `messages` are the session's history. Each is read once, and
    /// `payload` is not touched while the session has nothing open.
    pub fn context(
        &mut self,
        session: &SessionId,
        agent: Option<&str>,
        payload: &str,
    ) -> Result<Vec<Observation>, Malformed> {
        self.scan(session, agent, payload, |counters| &mut counters.context_firings)
    }

    /// The `prompt` hook, whose payload is one message, with `text` or `parts`.
    pub fn prompt(
        &mut self,
        session: &SessionId,
        agent: Option<&str>,
        payload: &str,
    ) -> Result<Vec<Observation>, Malformed> {
        self.scan(session, agent, payload, |counters| &mut counters.prompt_firings)
    }

    fn scan(
        &mut self,
        session: &SessionId,
        agent: Option<&str>,
        payload: &str,
        firings: fn(&mut Counters) -> &mut u64,
    ) -> Result<Vec<Observation>, Malformed> {
        let mut said = Vec::new();
        if !self.is_in_scope(session, agent) {
            return Ok(said);
        }
        *firings(&mut self.counters) += 1;
        if !self.callers.contains(session) {
            self.counters.scans_skipped += 1;
            return Ok(said);
        }
        let payload = json::repair(payload);
        let payload: Message<'_> = json::record(&payload)?;
        let own_id = format!("{:?}", (self.started, self.counters.prompt_firings));
        let endings = self.with_caller(session, |caller, counters| {
            let endings = caller.endings(payload, &own_id, counters);
            endings.iter().for_each(|ending| caller.settle(ending, counters));
            endings
        });
        let mut voice = Voice::new(HOST, session.clone(), &mut said);
        endings.into_iter().for_each(|ending| voice.say(ending));
        Ok(said)
    }

    fn dispatch<'a>(&mut self, json: &'a str) -> Result<Option<(Part<'a>, SessionId)>, Malformed> {
        let hook: Part<'_> = json::record(json)?;
        if !hook.is_dispatch() {
            return Ok(None);
        }
        let session = hook.session_id.id("sessionID")?;
        Ok(self.is_in_scope(&session, hook.agent.get().as_deref()).then_some((hook, session)))
    }

    fn is_in_scope(&mut self, session: &SessionId, agent: Option<&str>) -> bool {
        let verdict = match (&self.scope, agent) {
            (None, _) => Some(true),
            (Some(_), None) => self.sessions_in_scope.contains(session).then_some(true),
            (Some(in_scope), Some(agent)) if in_scope(agent) => {
                self.sessions_in_scope.insert(session.clone(), ());
                Some(true)
            }
            (Some(_), Some(_)) => {
                self.sessions_in_scope.remove(session);
                Some(false)
            }
        };
        *match verdict {
            Some(true) => &mut self.counters.in_scope,
            Some(false) => &mut self.counters.out_of_scope,
            None => &mut self.counters.scope_unknown,
        } += 1;
        verdict == Some(true)
    }

    fn mint(&mut self) -> Result<CallId, Malformed> {
        self.calls_minted += 1;
        Ok(format!("unkeyed-{}-{}", self.started.as_millis(), self.calls_minted).parse()?)
    }

    fn with_caller<T>(
        &mut self,
        session: &SessionId,
        change: impl FnOnce(&mut Caller, &mut Counters) -> T,
    ) -> T {
        let mut caller = self.callers.remove(session).unwrap_or_default();
        let outcome = change(&mut caller, &mut self.counters);
        if caller.tidy() {
            self.callers.insert(session.clone(), caller);
        }
        outcome
    }
}
