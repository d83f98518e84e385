//! A simulated agent's claim of completion.

use serde::{Deserialize, Serialize};
#[cfg(feature = "testkit")]
use {
    crate::acceptance::scripted::ScriptedJudge,
    crate::board::{Page, Refusal},
};

use super::{Failure, Reply, Server};
use crate::board::TaskId;

/// How the scripted judge answers a claim, if it is asked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JudgeScript {
    /// With the best grade.
    Pass,
    /// With a failing grade.
    Fail,
    /// With an error.
    Outage,
}

impl Server {
    /// Lets `claim` set the answers of `judge`, which must be the board's.
    #[cfg(feature = "testkit")]
    #[must_use]
    pub fn judged_by(self, judge: ScriptedJudge) -> Self {
        Self { judge: Some(judge), ..self }
    }

    #[cfg_attr(not(feature = "testkit"), expect(unused_variables))]
    pub(super) async fn claim(&self, id: TaskId, script: JudgeScript) -> Result<Reply, Failure> {
        #[cfg(feature = "testkit")]
        if let Some(judge) = &self.judge {
            let board = self.board().await?;
            let last = board.task_page(&id, Page::last(1)).await?.task.executions.pop();
            let session = last.and_then(|execution| execution.session_id);
            let session =
                session.ok_or(crate::board::BoardError::from(Refusal::NothingOpen(id)))?;
            match script {
                JudgeScript::Pass => judge.passes(),
                JudgeScript::Fail => judge.fails(),
                JudgeScript::Outage => judge.is_down(),
            }
            let decision = board.claim(&session).await;
            board.catch_up().await?;
            return Ok(Reply::Claim(decision));
        }
        Err(Failure::bad_request("`claim` needs a simulated host and a scripted judge"))
    }
}
