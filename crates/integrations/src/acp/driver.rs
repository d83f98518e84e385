//! The task that sees a session through its execution, round by round.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use agent_client_protocol::v1::schema::{PromptRequest, StopReason};
use flowledger::{
    OpenWork,
    acceptance::Entry,
    board::{Goal, TurnEnd},
};
use tokio::{
    sync::mpsc,
    time::{sleep, sleep_until, timeout},
};

use super::{record::Stage, retry_on_storage_failure, session::Session, transcript::clipped};

const CONTINUE: &str = "The goal is not complete yet. Go on with it.";
const REFUSED: &str = "The card's permission level refused some of your tool calls, and will \
                       refuse them again. Find another way.";
const INTERRUPTED: &str = "Your process was restarted. Tool calls and subagents that had not \
                           finished are gone. See what they left, and go on with the goal.";
const HOW_TO_END: &str = "When the work is done and checked, call the tool `update_goal` with the \
                          action `complete`. If it is refused, repair what it names and call it \
                          again. If the work cannot be done, use the action `blocked` with a reason.";

/// How long a cancelled agent has to say how its calls ended.
const CANCEL_WAIT: Duration = Duration::from_secs(1);
/// Outside a turn, an agent that has said nothing for this long is taken to be idle.
const QUIET: Duration = Duration::from_secs(2);
const LOOK_DELAY_MIN: Duration = Duration::from_millis(200);
const LOOK_DELAY_MAX: Duration = Duration::from_secs(5);
/// A replay grows with the history, so the pause after it is at least this many times as long.
const LOOK_DUTY: u32 = 10;

impl Session {
    pub(super) async fn drive(self: Arc<Self>, prompts: mpsc::Receiver<Option<String>>) {
        let failure = tokio::select! {
            biased;
            () = self.stop.cancelled() => None,
            failure = self.work(prompts) => Some(failure),
            () = self.run_over() => None,
            never = self.look_out() => never,
        };
        self.stop.cancel();
        self.wind_down().await;
        if let Some(Some(reason)) = failure {
            self.report(TurnEnd::because(reason)).await;
        }
        self.stopped.cancel();

        // The gate may yet want the transcript.
        self.host.closing.run_until_cancelled(self.run_over()).await;
        let mut sessions = self.host.sessions.lock();
        if sessions.get(&self.id).is_some_and(|listed| Arc::ptr_eq(listed, &self)) {
            sessions.remove(&self.id);
        }
    }

    /// Returns when the agent is of no more use, with the reason if that fails its execution.
    async fn work(&self, mut prompts: mpsc::Receiver<Option<String>>) -> Option<String> {
        loop {
            let prompt = tokio::select! {
                biased;
                prompt = prompts.recv() => prompt?,
                reason = self.agent.connection.ended() => {
                    let has_finished = matches!(self.record().await.run.stage, Stage::Ended { .. });
                    return (!has_finished).then_some(reason);
                }
            };
            match self.pursue(prompt).await {
                Ok(()) if prompts.is_empty() => self.report(TurnEnd::completed()).await,
                Ok(()) => {}
                Err(reason) => return Some(reason),
            }
        }
    }

    /// Takes turns until the goal is no longer active, and no subagent runs.
    async fn pursue(&self, mut prompt: Option<String>) -> Result<(), String> {
        let (rounds_max, mut nudge) = (self.host.settings.rounds_max, INTERRUPTED);
        loop {
            // A round is counted before it starts, so a restart refunds none.
            let has_goal = self.amend(|record| {
                let run = &mut record.run;
                if run.goal == Goal::Active && prompt.is_none() && run.rounds >= rounds_max {
                    let spent = format!("no claim of completion passed in {} rounds", run.rounds);
                    run.goal = Goal::Blocked(spent);
                }
                run.rounds += u32::from(run.goal == Goal::Active);
                run.goal == Goal::Active
            });
            let text = match (has_goal.await, prompt.take()) {
                (true, prompt) => format!("{}\n\n{HOW_TO_END}", prompt.as_deref().unwrap_or(nudge)),
                (false, Some(prompt)) => prompt,
                (false, None) => return Ok(()),
            };
            self.turn(text).await?;
            self.outwait_subagents().await?;
            nudge = if self.agent.listener.take_refusals() > 0 { REFUSED } else { CONTINUE };
        }
    }

    async fn turn(&self, text: String) -> Result<(), String> {
        let listener = &self.agent.listener;
        listener.feed(|feed| feed.transcript.push(Entry::User(clipped(&text))));
        listener.note_life();
        let prompt = PromptRequest::new(self.record().await.agent_id, vec![text.into()]);
        let answer = tokio::select! {
            biased;
            answer = self.agent.connection.ask(prompt) => answer?,
            () = self.silent_for(self.host.settings.silence_limit) => {
                let limit = self.host.settings.silence_limit;
                return Err(format!("the agent said nothing for {limit:?}"));
            }
        };
        let reason = match answer.stop_reason {
            StopReason::EndTurn => return Ok(()),
            StopReason::MaxTokens => "max-tokens",
            StopReason::MaxTurnRequests => "max-turn-requests",
            StopReason::Refusal => "refusal",
            _ => "cancelled",
        };
        Err(format!("the agent ended its turn with `{reason}`"))
    }

    async fn silent_for(&self, limit: Duration) {
        let heard_at = || *self.agent.listener.heard_at.borrow();
        while heard_at().elapsed() < limit {
            sleep_until(heard_at() + limit).await;
            drop(self.claims.write().await);
        }
    }

    async fn outwait_subagents(&self) -> Result<(), String> {
        let (flow, connection) = (&self.agent.wiring.flow, &self.agent.connection);
        let any_running = async || flow.running(&self.id).await.map(|count| count > 0);
        // The run's deadline and a shutdown both end these retries.
        if retry_on_storage_failure(|| flow.running(&self.id), Result::is_err).await == Ok(0) {
            return Ok(());
        }
        let waiting = async {
            let _ = retry_on_storage_failure(|| flow.settled(&self.id), Result::is_err).await;
            if self.record().await.run.goal != Goal::Active {
                self.outwait_aftermath().await;
            }
            Ok(())
        };
        tokio::select! {
            waited = waiting => waited,
            reason = connection.ended() => {
                if any_running().await == Ok(false) { Ok(()) } else { Err(reason) }
            }
        }
    }

    /// An agent takes up a background child's result by itself, and does not say when it is through.
    async fn outwait_aftermath(&self) {
        let listener = &self.agent.listener;
        listener.note_life();
        loop {
            self.silent_for(QUIET).await;
            let mut news = listener.heard_at.subscribe();
            if !listener.feed(|feed| feed.has_open_calls())
                || timeout(self.host.settings.silence_limit, news.changed()).await.is_err()
            {
                return;
            }
        }
    }

    /// A background child's ending shows only in the session's history.
    async fn look_out(self: &Arc<Self>) -> ! {
        let mut has_children = self.agent.listener.has_children.subscribe();
        loop {
            let _ = has_children.wait_for(|has_children| *has_children).await.map(drop);
            let mut delay = LOOK_DELAY_MIN;
            while *has_children.borrow() {
                sleep(delay).await;
                let began = Instant::now();
                self.look().await;
                delay = (delay * 3 / 2).min(LOOK_DELAY_MAX).max(began.elapsed() * LOOK_DUTY);
            }
        }
    }

    /// Brings what we know of background children up to date. Returns whether it is.
    pub(super) async fn look(self: &Arc<Self>) -> bool {
        let session = self.clone();
        // If a replay were dropped halfway, the rest of it would pass for new calls.
        let looked = tokio::spawn(async move {
            let (_alone, record) = (session.replay.lock().await, session.record().await);
            !session.agent.listener.feed(|feed| feed.has_children())
                || record.can_load
                    && session.agent.replay(&session.host, &record, false).await.is_ok()
        });
        looked.await.unwrap_or(false)
    }

    /// Completes when the board no longer waits for this session.
    async fn run_over(&self) {
        let (wiring, of) = (&self.agent.wiring, self.record().await.run.of);
        let mut changes = wiring.board.changes();
        while !matches!(wiring.is_working(of.clone()).await, Ok(false))
            && changes.changed().await.is_ok()
        {}
    }

    /// Ends the process group, and with it the session's dispatches.
    async fn wind_down(self: &Arc<Self>) {
        let (connection, listener) = (&self.agent.connection, &self.agent.listener);
        if connection.is_up() {
            let knows_children = timeout(CANCEL_WAIT, self.look()).await.unwrap_or(false);
            listener.stop();
            connection.cancel_turn(&self.record().await.agent_id);
            listener.until(CANCEL_WAIT, |feed| !feed.has_open_calls()).await;
            connection.hang_up("the agent was stopped").await;
            let endings = listener.feed(|feed| feed.killed(knows_children));
            listener.record(&self.id, endings).await.unwrap_or_else(|why| self.warn(why));
        }
        connection.ended().await;
        self.agent.lose_dispatches(&self.id).await.unwrap_or_else(|why| self.warn(why));
    }

    async fn report(&self, turn: TurnEnd) {
        let (wiring, reason) = (&self.agent.wiring, turn.reason.clone());
        let at = wiring.flow.clock().now();
        self.amend(|record| record.run.stage = Stage::Ended { at, reason }).await;
        // If the board cannot take this now, it asks for it later.
        let turn = turn.with_goal(self.record().await.run.goal);
        if let Err(why) = wiring.board.turn_ended(&self.id, turn).await {
            self.warn(why);
        }
    }

    fn warn(&self, why: impl std::fmt::Display) {
        tracing::warn!(session = %self.id, "{why}");
    }
}
