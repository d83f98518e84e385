mod answers;
mod checks;
mod cycle;
mod evidence;
mod gate;
mod git;
mod histories;
mod judging;
mod settlement;
mod stability;
mod world;

use std::{pin::pin, time::Duration};

use flowledger_ledger::{
    ids::SessionId,
    time::{Clock, ManualClock, Timestamp},
};
use flowledger_task_board::acceptance::{
    Acceptance, Card, Entry, Examined, Subject, Terms, Verification,
    scripted::{ScriptedJudge, ScriptedTranscripts},
};
use futures_util::FutureExt;

const START: Timestamp = Timestamp::from_millis(5_000);

/// One execution and the means to examine it, with no board around them.
struct Bench {
    acceptance: Acceptance,
    judge: ScriptedJudge,
    transcripts: ScriptedTranscripts,
    clock: ManualClock,
    subject: Subject,
}

fn armed(acceptance: &Acceptance, terms: &Terms) -> Verification {
    Verification::arm(
        &acceptance.policy(),
        Card { terms, skips_verification: false, has_goal: true },
    )
}

impl Bench {
    fn new() -> Self {
        Self::with(&Terms::default())
    }

    fn with(terms: &Terms) -> Self {
        let (judge, transcripts) = (ScriptedJudge::default(), ScriptedTranscripts::default());
        let acceptance = Acceptance::new(transcripts.clone()).judge(judge.clone());
        let subject = Subject {
            session: SessionId::parse("oak#1").expect("a valid id"),
            started_at: START,
            statement: "Write the parser and run its tests.".to_owned(),
            verification: armed(&acceptance, terms),
        };
        Self { acceptance, judge, transcripts, clock: ManualClock::at(START), subject }
    }

    fn does(&self, entries: impl IntoIterator<Item = Entry>) {
        self.transcripts.append(&self.subject.session, START, entries);
    }

    async fn examine(&self) -> Examined {
        let trace = self.acceptance.trace(&self.subject).await.expect("a readable session");
        self.acceptance.examine(&self.subject, trace, &Clock::from(self.clock.clone())).await
    }

    /// Examines while the clock runs on, a tenth of a second whenever the examination waits.
    async fn examine_through_pauses(&self) -> Examined {
        let mut examining = pin!(self.examine());
        for _ in 0..15_000 {
            if let Some(examined) = examining.as_mut().now_or_never() {
                return examined;
            }
            self.clock.advance(Duration::from_millis(100)).await;
            tokio::task::yield_now().await;
        }
        panic!("the examination outlasted its own time limit");
    }

    /// Examines, and returns what the judge was shown last.
    async fn prompt(&self) -> String {
        self.examine().await;
        self.judge.prompts().pop().expect("the judge was asked")
    }

    async fn work_hash(&self) -> String {
        let trace = self.acceptance.trace(&self.subject).await.expect("a readable session");
        self.acceptance.work_hash(&self.subject, &trace).await
    }
}
