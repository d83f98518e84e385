//! The children that one log has started, and whether each is at work by that log's account.

use flowledger_ledger::{
    ids::{CallId, JobId, NoticeId, SessionId},
    signal::{Answer, AnswerKind, EndStatus, Observation, Signal},
};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::recent::Recent;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Children {
    /// By id, or by alias while the id is unknown.
    by_key: Recent<SmolStr, Child>,
    /// The key for each alias, and for the last segment of an alias that is a path.
    keys: Recent<SmolStr, SmolStr>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Child {
    id: Option<SessionId>,
    alias: Option<JobId>,
    /// The call that started its latest run.
    pub(super) call: CallId,
    pub(super) is_continuable: bool,
    pub(super) is_running: bool,
    /// Hosts log a notice more than once, and a later copy does not end a later run.
    last_notice: Option<NoticeId>,
}

impl Child {
    /// The ack of a follow-up that restarts it.
    pub(super) fn build_restart_ack(&self) -> Answer {
        let answer = match self.is_continuable {
            true => Answer::new(AnswerKind::Continuable).job(self.alias.clone()),
            false => {
                let job = self.id.as_ref().and_then(|id| id.as_str().parse::<JobId>().ok());
                Answer::new(AnswerKind::Background).job(job)
            }
        };
        answer.child(self.id.clone())
    }
}

/// The part of an agent path by which its parent addresses the agent.
pub(crate) fn get_last_segment(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Children {
    /// The child with this id or alias.
    pub(super) fn find(&mut self, name: &str) -> Option<&mut Child> {
        let name = SmolStr::from(name);
        let key = self.keys.get(&name).filter(|_| !self.by_key.contains(&name));
        self.by_key.get_mut(key.unwrap_or(&name))
    }

    pub(super) fn has_running(&self) -> bool {
        self.by_key.iter().any(|(_, child)| child.is_running)
    }

    /// Follows the answers and notices among `observations`.
    pub(super) fn apply(&mut self, observations: &[Observation]) {
        for observation in observations {
            match &observation.signal {
                Signal::CallEnded(end) => self.insert(&end.call_id, &end.result),
                Signal::JobDone(done) => {
                    let (call, notice) = (done.call_id.get(), done.notice_id.get());
                    self.end_run(done.job_id.as_str(), &done.status, call, notice);
                }
                Signal::ChildDone(done) => {
                    self.end_run(done.child_id.as_str(), &done.status, None, done.notice_id.get());
                }
                _ => {}
            }
        }
    }

    /// Records the child that `answer` names.
    pub(super) fn insert(&mut self, call: &CallId, answer: &Answer) {
        let id = answer.child_id.get().cloned();
        let is_continuable = answer.kind == AnswerKind::Continuable;
        let alias = answer.job_id.get().filter(|_| is_continuable).cloned();
        let Some(key) = id.clone().map(SmolStr::from).or(alias.clone().map(SmolStr::from)) else {
            return;
        };
        for name in alias.iter().flat_map(|it| [it.as_str(), get_last_segment(it.as_str())]) {
            self.keys.insert(name.into(), key.clone());
        }
        let child = Child {
            id,
            alias,
            call: call.clone(),
            is_continuable,
            is_running: is_continuable || answer.kind == AnswerKind::Background,
            last_notice: self.by_key.remove(&key).and_then(|child| child.last_notice),
        };
        self.by_key.insert(key, child);
    }

    fn end_run(
        &mut self,
        name: &str,
        status: &EndStatus,
        call: Option<&CallId>,
        notice: Option<&NoticeId>,
    ) {
        if let Some(child) = self.find(name)
            && !matches!(status, EndStatus::Other(_))
            && call.is_none_or(|call| *call == child.call)
            && (notice.is_none() || notice != child.last_notice.as_ref())
        {
            child.is_running = false;
            child.last_notice = notice.cloned();
        }
    }
}
