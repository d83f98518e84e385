//! Playing a host whose subagents do as the test says.

use foldhash::HashMap;

use super::Harness;
use crate::{Answer, CallId, EndStatus, Error, NoticeId, Observation, SessionId, Signal};

/// Who started each scripted child.
pub(super) type Callers = HashMap<SessionId, SessionId>;

impl Harness {
    /// Has `caller` ask for a slot and start a child that runs on, in two signals: the call and its
    /// answer. `child` is the call's id, its label and the child's session, so it can spawn in turn.
    pub async fn spawn(&self, caller: &str, child: &str) -> Result<(), Error> {
        let (session, call) = (self.flow.session(caller)?, CallId::parse(child)?);
        let (caller, id) = (session.id(), SessionId::parse(child)?);
        session.admit(call.clone()).await?;
        self.callers.lock().insert(id.clone(), caller.clone());
        let started = Signal::call_started(call.clone()).label(child);
        self.send(Observation::new(caller.clone(), started)).await?;
        let answered = Signal::call_ended(call, Answer::continuable(id));
        self.send(Observation::new(caller.clone(), answered)).await
    }

    /// Ends a child that [`Self::spawn`] started, in one signal to its caller.
    pub async fn end(&self, child: &str, status: EndStatus) -> Result<(), Error> {
        let id = SessionId::parse(child)?;
        let caller = self.callers.lock().get(&id).cloned();
        let caller = caller.unwrap_or_else(|| panic!("no child {child:?} has been spawned"));
        let done = Signal::child_done(id, status).notice(NoticeId::parse(child)?);
        self.send(Observation::new(caller, done)).await
    }
}
