//! A judge and sessions that do as a test tells them.

use std::{collections::HashMap, fmt, path::PathBuf, sync::Arc};

use flowledger_ledger::{ids::SessionId, time::Timestamp};
use futures_util::{
    FutureExt,
    future::{self, BoxFuture},
};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    Answer, Entry, Judge, JudgeError, JudgeModel, Question, Route, Step, Tokens, Transcripts,
    Unreadable, prompt::BASELINE,
};

/// Whether the work, and not the baseline, is run A of this prompt.
pub fn work_is_first(prompt: &str) -> bool {
    let mut from_run_a = prompt.lines().skip_while(|line| !line.starts_with("BEGIN RUN A"));
    from_run_a.nth(1) != Some(BASELINE)
}

/// The lines that give the work and the baseline these grades, in whichever slots `prompt` has them.
pub fn grades(prompt: &str, work: char, baseline: char) -> String {
    let (a, b) = if work_is_first(prompt) { (work, baseline) } else { (baseline, work) };
    format!("<score_A> {a} </score_A>\n<score_B> {b} </score_B>")
}

type Script = dyn Fn(&str) -> Result<String, JudgeError> + Send + Sync;

/// A judge whose answers a test sets. Its clones share one script. It starts out passing all work.
#[derive(Clone)]
pub struct ScriptedJudge(watch::Sender<Bench>);

struct Bench {
    script: Arc<Script>,
    is_paused: bool,
    /// The newest prompts only, since a simulation may run for long.
    prompts: Vec<String>,
    requests: usize,
}

const PROMPTS_KEPT: usize = 64;

impl Default for ScriptedJudge {
    fn default() -> Self {
        let script = Arc::new(|prompt: &str| Ok(grades(prompt, 'A', 'T')));
        Self(watch::Sender::new(Bench { script, is_paused: false, prompts: vec![], requests: 0 }))
    }
}

impl fmt::Debug for ScriptedJudge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScriptedJudge").field("requests", &self.requests()).finish_non_exhaustive()
    }
}

impl ScriptedJudge {
    /// Answers each prompt with what `script` makes of it.
    pub fn answers(
        &self,
        script: impl Fn(&str) -> Result<String, JudgeError> + Send + Sync + 'static,
    ) {
        self.0.send_modify(|bench| bench.script = Arc::new(script));
    }

    /// Gives the work the best grade.
    pub fn passes(&self) {
        self.answers(|prompt| Ok(grades(prompt, 'A', 'T')));
    }

    /// Gives the work a failing grade.
    pub fn fails(&self) {
        self.answers(|prompt| Ok(grades(prompt, 'R', 'T')));
    }

    /// Fails every request, in a way that is not retried and so needs no clock.
    pub fn is_down(&self) {
        self.answers(|_| Err(JudgeError::Request("a scripted outage".to_owned())));
    }

    /// Holds all answers back, or lets them go.
    pub fn pause(&self, is_paused: bool) {
        self.0.send_modify(|bench| bench.is_paused = is_paused);
    }

    /// How many requests have come.
    pub fn requests(&self) -> usize {
        self.0.borrow().requests
    }

    /// Completes once `count` requests have come in all.
    pub async fn asked(&self, count: usize) {
        let _ = self.0.subscribe().wait_for(|bench| bench.requests >= count).await;
    }

    /// The last 64 prompts, oldest first.
    pub fn prompts(&self) -> Vec<String> {
        self.0.borrow().prompts.clone()
    }
}

impl Judge for ScriptedJudge {
    fn model(&self) -> JudgeModel {
        let (provider, model) = ("scripted".to_owned(), "judge".to_owned());
        JudgeModel {
            route: Route { provider, model, reasoning_effort: None },
            ..JudgeModel::default()
        }
    }

    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Result<Answer, JudgeError>> {
        self.0.send_modify(|bench| {
            bench.requests += 1;
            bench.prompts.push(question.prompt.clone());
            bench.prompts.drain(..bench.prompts.len().saturating_sub(PROMPTS_KEPT));
        });
        async move {
            // Checked first, since even a ready channel may yield to the runtime.
            if self.0.borrow().is_paused {
                let _ = self.0.subscribe().wait_for(|bench| !bench.is_paused).await;
            }
            let script = self.0.borrow().script.clone();
            let text = script(&question.prompt)?;
            Ok(Answer { text, truncated: false, tokens: Some(Tokens::default()) })
        }
        .boxed()
    }
}

/// Sessions whose events a test writes. Its clones share them. An unknown session is empty.
#[derive(Debug, Clone, Default)]
pub struct ScriptedTranscripts(Arc<Mutex<Sessions>>);

#[derive(Debug, Default)]
struct Sessions {
    steps: HashMap<SessionId, Vec<Step>>,
    directory: Option<PathBuf>,
    is_unreadable: bool,
    steps_read: usize,
}

impl ScriptedTranscripts {
    /// Appends events to a session, numbered from 1.
    pub fn append(
        &self,
        session: &SessionId,
        time: Timestamp,
        entries: impl IntoIterator<Item = Entry>,
    ) {
        let mut sessions = self.0.lock();
        let steps = sessions.steps.entry(session.clone()).or_default();
        for entry in entries {
            steps.push(Step { seq: steps.len() as u64 + 1, time: Some(time), entry });
        }
    }

    /// Sets the directory that every session works in.
    pub fn work_in(&self, directory: impl Into<PathBuf>) {
        self.0.lock().directory = Some(directory.into());
    }

    /// Makes every read fail, or work again.
    pub fn set_unreadable(&self, is_unreadable: bool) {
        self.0.lock().is_unreadable = is_unreadable;
    }

    /// How many events have been handed out.
    pub fn steps_read(&self) -> usize {
        self.0.lock().steps_read
    }
}

impl Transcripts for ScriptedTranscripts {
    fn page<'a>(
        &'a self,
        session: &'a SessionId,
        before: Option<u64>,
        limit: usize,
    ) -> BoxFuture<'a, Result<Vec<Step>, Unreadable>> {
        let mut sessions = self.0.lock();
        if sessions.is_unreadable {
            return future::err(Unreadable("the session cannot be read".to_owned())).boxed();
        }
        let steps = sessions.steps.get(session).map_or(&[][..], Vec::as_slice);
        let end = steps.partition_point(|step| before.is_none_or(|before| step.seq < before));
        let page: Vec<_> = steps[..end].iter().rev().take(limit).cloned().collect();
        sessions.steps_read += page.len();
        future::ok(page).boxed()
    }

    fn directory<'a>(&'a self, _: &'a SessionId) -> BoxFuture<'a, Option<PathBuf>> {
        future::ready(self.0.lock().directory.clone()).boxed()
    }
}
