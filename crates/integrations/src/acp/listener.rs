//! Takes what an agent sends unasked: updates, and requests for permission.
//!
//! It runs in the connection's dispatch loop, so it never waits for the agent.

use std::{collections::VecDeque, time::Duration};

use agent_client_protocol::v1::{
    Responder,
    schema::{
        self, RequestPermissionOutcome, RequestPermissionRequest, RequestPermissionResponse,
        SessionNotification,
    },
};
use flowledger::{Flow, Observation, SessionId, Signal, acceptance::Redactor, board::Permission};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{AcpHostBuilder, HOST, OPEN_CALLS_MAX, feed::Feed, permission::Rights};

type Reply = Responder<RequestPermissionResponse>;

pub(super) struct Listener {
    flow: Flow,
    cap: usize,
    redactor: Redactor,
    state: Mutex<State>,
    /// When the agent last showed that it works.
    pub(super) heard_at: watch::Sender<Instant>,
    pub(super) has_children: watch::Sender<bool>,
}

struct State {
    rights: Rights,
    /// The agent's id for the session, and what it has sent. Absent until the session exists.
    feed: Option<(schema::SessionId, Feed)>,
    /// Subagent calls that wait for a slot.
    queue: VecDeque<(RequestPermissionRequest, Reply)>,
    refusals: u64,
}

impl Listener {
    pub(super) fn new(flow: Flow, rights: Rights, settings: &AcpHostBuilder) -> Self {
        let state = Mutex::new(State { rights, feed: None, queue: VecDeque::new(), refusals: 0 });
        let (heard_at, has_children) = (watch::Sender::new(Instant::now()), Default::default());
        Self {
            flow,
            cap: settings.cap,
            redactor: settings.redactor.clone(),
            state,
            heard_at,
            has_children,
        }
    }

    pub(super) fn follow(&self, theirs: schema::SessionId, ours: SessionId) {
        self.state.lock().feed = Some((theirs, Feed::new(ours, self.redactor.clone())));
    }

    pub(super) fn permit(&self, level: Permission) {
        self.state.lock().rights.level = level;
    }

    /// How many requests the level has refused since this was last asked.
    pub(super) fn take_refusals(&self) -> u64 {
        std::mem::take(&mut self.state.lock().refusals)
    }

    pub(super) fn feed<T: Default>(&self, with: impl FnOnce(&mut Feed) -> T) -> T {
        self.state.lock().feed.as_mut().map_or_default(|(_, feed)| with(feed))
    }

    pub(super) fn note_life(&self) {
        self.heard_at.send_replace(Instant::now());
    }

    /// Completes once the updates so far make `holds` true, or after `limit`.
    pub(super) async fn until(&self, limit: Duration, holds: impl Fn(&mut Feed) -> bool) {
        let mut news = self.heard_at.subscribe();
        let waiting = async { while !self.feed(&holds) && news.changed().await.is_ok() {} };
        let _ = timeout(limit, waiting).await;
    }

    pub(super) async fn hear(&self, news: SessionNotification) -> Result<(), String> {
        let (session, signals) = {
            let mut state = self.state.lock();
            let Some((theirs, feed)) = &mut state.feed else { return Ok(()) };
            // A replay is no sign of life, but may bring what someone waits for.
            self.heard_at.send_modify(|at| {
                if !feed.is_replaying() {
                    *at = Instant::now();
                }
            });
            if news.session_id != *theirs {
                return Ok(());
            }
            let taken = (feed.session.clone(), feed.take(news.update)?);
            let has_children = feed.has_children();
            self.has_children
                .send_if_modified(|had| std::mem::replace(had, has_children) != has_children);
            state.admit(self.cap);
            taken
        };
        self.record(&session, signals).await
    }

    pub(super) async fn record(
        &self,
        session: &SessionId,
        signals: Vec<Signal>,
    ) -> Result<(), String> {
        for signal in signals {
            let said =
                Observation { host: Some(HOST), ..Observation::new(session.clone(), signal) };
            // Unlike a submitted signal, an observed one is kept through a failed write.
            if self.flow.observe(said.clone()).is_err() {
                let submitted = self.flow.submit(said).await;
                drop(submitted.map_err(|error| format!("cannot record a subagent: {error}"))?);
            }
        }
        Ok(())
    }

    pub(super) fn decide(&self, request: RequestPermissionRequest, reply: Reply) {
        self.note_life();
        let state = &mut *self.state.lock();
        let id = &request.tool_call.tool_call_id.0;
        let known = state.feed.as_mut().and_then(|(_, feed)| feed.open_call(id));
        let mut call = known.map_or_default(|call| call.clone());
        // A request may name fewer paths than the call has, and then all of them count.
        let paths = call.paths.clone();
        call.update(request.tool_call.fields.clone());
        call.paths.extend(paths);

        let is_permitted = state.rights.cover(&call);
        state.refusals += u64::from(!is_permitted);
        if is_permitted && call.is_dispatch() && state.queue.len() < OPEN_CALLS_MAX {
            state.queue.push_back((request, reply));
            state.admit(self.cap);
        } else {
            state.answer(&request, reply, is_permitted && !call.is_dispatch());
        }
    }

    /// From here on nothing is permitted.
    pub(super) fn stop(&self) {
        self.feed(|feed| feed.is_stopping = true);
        self.state.lock().admit(0);
    }
}

impl State {
    fn admit(&mut self, cap: usize) {
        while !self.queue.is_empty()
            && (cap == 0 || self.feed.as_ref().is_none_or(|(_, feed)| feed.load() < cap))
            && let Some((request, reply)) = self.queue.pop_front()
        {
            self.answer(&request, reply, true);
        }
    }

    fn answer(&mut self, request: &RequestPermissionRequest, reply: Reply, is_permitted: bool) {
        let outcome = match &mut self.feed {
            Some((_, feed)) if !feed.is_stopping => {
                if let Some(call) = feed.open_call(&request.tool_call.tool_call_id.0) {
                    call.is_permitted = Some(is_permitted);
                }
                self.rights.answer(is_permitted, &request.options)
            }
            _ => RequestPermissionOutcome::Cancelled,
        };
        // The agent may be gone.
        let _ = reply.respond(RequestPermissionResponse::new(outcome));
    }
}
