//! What the board and the gate ask of the host.

use std::{path::PathBuf, sync::Arc};

use flowledger::{
    SessionId, Timestamp,
    acceptance::{Step, Transcripts, Unreadable},
    board::{
        BoardError, ExecutionRef, Goal, HostError, HostFuture, Inspection, NewSession, Page,
        Permission, SessionHost, Task,
    },
};
use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};

use super::{
    AcpHost,
    record::{Record, Run, Stage},
    retry_on_storage_failure,
    session::Session,
};

const OPENING_CHARS: usize = 200;

fn answer<'a, T>(work: impl Future<Output = Result<T, String>> + Send + 'a) -> HostFuture<'a, T> {
    work.map_err(HostError).boxed()
}

impl SessionHost for AcpHost {
    fn create_session(&self, request: NewSession) -> HostFuture<'_, SessionId> {
        answer(async { Ok(self.starting(Session::create(&self.0, request)).await?.id.clone()) })
    }

    fn set_permission<'a>(&'a self, id: &'a SessionId, level: Permission) -> HostFuture<'a, ()> {
        answer(async move {
            self.begin_execution(id).await?;
            let session = self.awake(id).await?;
            session.agent.listener.permit(level);
            session.amend(|record| record.run.permission = level).await;
            Ok(())
        })
    }

    fn select_model<'a>(&'a self, id: &'a SessionId, model: &'a str) -> HostFuture<'a, ()> {
        answer(async move {
            let session = self.awake(id).await?;
            session.amend(|record| record.model = Some(model.to_owned())).await;
            session.agent.apply_pins(&session.record().await).await
        })
    }

    fn prompt<'a>(&'a self, id: &'a SessionId, text: &'a str) -> HostFuture<'a, ()> {
        answer(async move {
            let session = self.awake(id).await?;
            // The goal is armed after the prompt, which must already say how to complete it.
            let has_goal = self.card(&session.record().await).await?.goal_run;
            let redacted = self.0.settings.redactor.redact(text);
            let noted = session.amend(|Record { run, .. }| {
                run.opening.get_or_insert_with(|| redacted.chars().take(OPENING_CHARS).collect());
                run.goal = if has_goal { Goal::Active } else { Goal::Absent };
                (run.rounds, run.stage) = (0, Stage::Working);
            });
            noted.await;
            // A session that has just ended says why by itself.
            let _ = session.prompts.send(Some(text.to_owned())).await;
            Ok(())
        })
    }

    fn arm_goal<'a>(&'a self, id: &'a SessionId, _objective: &'a str) -> HostFuture<'a, ()> {
        answer(self.amend(id, |run| {
            if run.goal == Goal::Absent && run.stage == Stage::Working {
                run.goal = Goal::Active;
            }
        }))
    }

    fn block_goal<'a>(
        &'a self,
        id: &'a SessionId,
        _code: &'a str,
        reason: &'a str,
    ) -> HostFuture<'a, ()> {
        answer(self.amend(id, |run| run.goal = Goal::Blocked(reason.to_owned())))
    }

    fn inspect<'a>(&'a self, id: &'a SessionId, since: Timestamp) -> HostFuture<'a, Inspection> {
        answer(async move {
            let is_live = self.runs(id);
            let record = match self.record(id).await {
                Ok(Some(record)) => record,
                Ok(None) => return Ok(Inspection::Gone),
                Err(why) => return Ok(Inspection::Unreadable(why)),
            };
            match record.run.stage {
                Stage::Working if !is_live => self.pick_up(record).await,
                // It has served an earlier execution, and cannot be opened for another.
                Stage::Ended { at, .. } if at < since && !record.can_load => Ok(Inspection::Gone),
                _ => Ok(record.run.inspection()),
            }
        })
    }

    fn cancel<'a>(&'a self, id: &'a SessionId) -> HostFuture<'a, ()> {
        answer(async move {
            if let Some(session) = self.0.session(id) {
                session.end().await;
            }
            self.interrupt(id, "cancelled".to_owned()).await
        })
    }

    fn workspace_of<'a>(&'a self, id: &'a SessionId) -> HostFuture<'a, Option<String>> {
        answer(async move { Ok(self.directory(id).await.and_then(|it| Some(it.to_str()?.into()))) })
    }
}

impl Transcripts for AcpHost {
    fn page<'a>(
        &'a self,
        id: &'a SessionId,
        before: Option<u64>,
        limit: usize,
    ) -> BoxFuture<'a, Result<Vec<Step>, Unreadable>> {
        Box::pin(async move {
            let session = match self.0.session(id) {
                Some(session) => session,
                None => self.awake(id).await.map_err(Unreadable)?,
            };
            Ok(session.agent.listener.feed(|feed| feed.transcript.page(before, limit)))
        })
    }

    fn directory<'a>(&'a self, id: &'a SessionId) -> BoxFuture<'a, Option<PathBuf>> {
        Box::pin(async move { Some(self.record(id).await.ok()??.directory) })
    }
}

impl AcpHost {
    async fn record(&self, id: &SessionId) -> Result<Option<Record>, String> {
        match self.0.session(id) {
            Some(session) => Ok(Some(session.record().await)),
            None => self.0.records.load(id).await,
        }
    }

    async fn known(&self, id: &SessionId) -> Result<Record, String> {
        self.record(id).await?.ok_or_else(|| format!("there is no session {id}"))
    }

    /// Changes a session's execution, whether it has a process or not.
    async fn amend(&self, id: &SessionId, change: impl FnOnce(&mut Run)) -> Result<(), String> {
        if let Some(session) = self.0.session(id) {
            session.amend(|record| change(&mut record.run)).await;
            return Ok(());
        }
        let Some(mut record) = self.0.records.load(id).await? else { return Ok(()) };
        change(&mut record.run);
        self.0.records.save(record).await;
        Ok(())
    }

    async fn card(&self, record: &Record) -> Result<Task, String> {
        let board = self.0.wiring().await.board;
        let read_card = || board.task_page(&record.run.of.task_id, Page::last(1));
        let is_storage_failure = |card: &Result<_, _>| matches!(card, Err(BoardError::Store(_)));
        let card = retry_on_storage_failure(read_card, is_storage_failure).await;
        Ok(card.map_err(|error| error.to_string())?.task)
    }

    async fn starting(
        &self,
        start: impl Future<Output = Result<Arc<Session>, String>>,
    ) -> Result<Arc<Session>, String> {
        let limit = self.0.settings.start_limit;
        match self.0.closing.run_until_cancelled(tokio::time::timeout(limit, start)).await {
            Some(Ok(started)) => started,
            Some(Err(_)) => Err(format!("the agent did not open a session within {limit:?}")),
            // A failure would free the slot for the next queued run, which would fail in turn.
            None => std::future::pending().await,
        }
    }

    /// The session with a process, which it is given if it has none.
    async fn awake(&self, id: &SessionId) -> Result<Arc<Session>, String> {
        let usable = || self.0.session(id).filter(|session| session.is_usable());
        if let Some(session) = usable() {
            return Ok(session);
        }
        let _alone = self.0.loading.lock().await;
        if let Some(session) = usable() {
            return Ok(session);
        }
        let record = self.known(id).await?;
        if let Some(spent) = self.0.session(id) {
            spent.end().await;
            if record.run.opening.is_none() {
                return Err(spent.agent.connection.ended().await);
            }
        }
        self.starting(Session::load(&self.0, record)).await
    }

    /// Readies a reused session for its card's new execution, which gets a process of its own.
    async fn begin_execution(&self, id: &SessionId) -> Result<(), String> {
        let mut record = self.known(id).await?;
        let card = self.card(&record).await?;
        let Some(last) = card.executions.last() else { return Ok(()) };
        if last.id == record.run.of.execution_id {
            return Ok(());
        }
        if let Some(earlier) = self.0.session(id) {
            earlier.end().await;
            self.0.sessions.lock().remove(id);
        }
        record.run = Run::new(ExecutionRef { task_id: card.id, execution_id: last.id.clone() });
        record.model = None;
        self.0.records.save(record).await;
        Ok(())
    }

    /// Goes on with an execution whose process ended with an earlier host.
    async fn pick_up(&self, record: Record) -> Result<Inspection, String> {
        let id = &record.id;
        let card = self.card(&record).await?;
        let resumed = match record.run.goal {
            _ if card
                .executions
                .last()
                .is_none_or(|last| last.id != record.run.of.execution_id || !last.is_working()) =>
            {
                Err("its execution is over".to_owned())
            }
            Goal::Absent => Err("a run with no goal is not continued".to_owned()),
            _ => self.awake(id).await,
        };
        match resumed {
            Ok(session) => drop(session.prompts.send(None).await),
            Err(why) => self.interrupt(id, format!("the agent was interrupted: {why}")).await?,
        }
        Ok(self.known(id).await?.run.inspection())
    }

    /// Notes that a session's work has stopped short.
    async fn interrupt(&self, id: &SessionId, reason: String) -> Result<(), String> {
        let at = self.0.wiring().await.flow.clock().now();
        self.amend(id, |run| {
            if run.stage == Stage::Working {
                run.stage = Stage::Ended { at, reason };
            }
        })
        .await
    }
}
