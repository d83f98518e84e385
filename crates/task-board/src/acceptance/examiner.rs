//! The gate's outside work: it reads sessions and workspaces, runs checks and asks the judge.

use std::{
    env,
    ffi::OsStr,
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use flowledger_ledger::{
    ids::SessionId,
    time::{Clock, Timestamp},
};

use tokio::task::spawn_blocking;

use super::{
    Anomaly, AnomalyKind, Check, CheckReport, Contract, Evidence, Examined, FileChange, Git,
    Hearing, Judge, JudgeError, JudgeTimeouts, Judgement, Observed, Origin, Policy, Redactor,
    Snapshot, Terms, Trace, Transcripts, Unreadable, Usage, Verification, Window, Workspace,
    attempt::ERROR_CHARS_MAX,
    evidence::work_hash,
    excerpt::Excerpt,
    stability::{CHECK_RUNS_MAX, ChangeTracker, Stability},
};

/// How a host wants its runs examined.
///
/// A run is gated if there is a judge or a check, here or on its card.
#[derive(Clone)]
pub struct Acceptance {
    transcripts: Arc<dyn Transcripts>,
    judge: Option<Arc<dyn Judge>>,
    workspace: Option<Arc<dyn Workspace>>,
    git: Git,
    terms: Terms,
    redactor: Redactor,
    judge_timeouts: JudgeTimeouts,
}

/// The execution that is examined.
#[derive(Clone)]
pub struct Subject {
    /// Its session.
    pub session: SessionId,
    /// When it started.
    pub started_at: Timestamp,
    /// What it was asked to do.
    pub statement: String,
    /// Its record so far.
    pub verification: Verification,
}

impl Acceptance {
    /// Reads evidence from `transcripts` and from git. There is no judge and no check yet.
    pub fn new(transcripts: impl Transcripts) -> Self {
        Self {
            transcripts: Arc::new(transcripts),
            judge: None,
            workspace: None,
            git: Git::default(),
            terms: Terms::default(),
            redactor: Redactor::default(),
            judge_timeouts: JudgeTimeouts::default(),
        }
    }

    /// Has `judge` score every run.
    #[must_use]
    pub fn judge(self, judge: impl Judge) -> Self {
        Self { redactor: judge.hide_secrets(self.redactor), judge: Some(Arc::new(judge)), ..self }
    }

    /// Sets how long the judge may take.
    #[must_use]
    pub fn judge_timeouts(self, judge_timeouts: JudgeTimeouts) -> Self {
        Self { judge_timeouts, ..self }
    }

    pub(crate) fn get_judging_timeout(&self) -> Duration {
        self.judge_timeouts.total
    }

    /// Sets the rubric and threshold of cards that have none, and checks for every card.
    #[must_use]
    pub fn terms(self, terms: Terms) -> Self {
        Self { terms, ..self }
    }

    /// Adds a check for every card.
    #[must_use]
    pub fn check(mut self, check: Check) -> Self {
        self.terms.checks.push(check);
        self
    }

    /// Reads changes from `workspace` instead of git.
    #[must_use]
    pub fn workspace(self, workspace: impl Workspace) -> Self {
        Self { workspace: Some(Arc::new(workspace)), ..self }
    }

    /// Keeps a directory that changes by itself out of snapshots and fingerprints.
    #[must_use]
    pub fn ignoring(self, directory: impl Into<PathBuf>) -> Self {
        Self { git: self.git.ignoring(directory), ..self }
    }

    /// Redacts this exact value, whatever its shape.
    #[must_use]
    pub fn secret(self, secret: &str) -> Self {
        Self { redactor: self.redactor.with_secret(secret), ..self }
    }

    /// Redacts the value of an environment variable, and keeps it and any other with that value
    /// from git and from every check whose [`Check::keep_env`] does not name it.
    #[must_use]
    pub fn withhold(self, variable: impl AsRef<OsStr>) -> Self {
        Self { redactor: self.redactor.withholding(env::var_os(variable)), ..self }
    }

    /// The redactor, with every secret that was configured here.
    pub fn redactor(&self) -> &Redactor {
        &self.redactor
    }

    /// What a run that starts now is held to. It is stored, so its checks have no secret in them.
    pub fn policy(&self) -> Policy {
        let checks = self.terms.checks.iter().map(|check| check.omit_secrets(&self.redactor));
        let terms = Terms { checks: checks.collect(), ..self.terms.clone() };
        Policy { judge: self.judge.as_ref().map(|judge| judge.model()), terms }
    }

    /// The check at `index` of a contract, with the secrets that [`Self::policy`] omitted.
    fn restore_check<'a>(&'a self, index: usize, stored: &'a Check) -> Option<&'a Check> {
        if !stored.has_omitted_secret() {
            return Some(stored);
        }
        self.terms.checks.get(index).filter(|check| check.omit_secrets(&self.redactor) == *stored)
    }

    /// Where `session` and its workspace stand now, as far as that can be read.
    pub async fn origin(&self, session: &SessionId) -> Origin {
        let newest = self.transcripts.page(session, None, 1).await.unwrap_or_default();
        let directory = self.transcripts.directory(session).await;
        let snapshot = self.take_snapshot(directory.as_deref()).await;
        Origin {
            after_seq: newest.first().map(|step| step.seq),
            workspace_error: snapshot.as_ref().err().cloned(),
            snapshot: snapshot.unwrap_or_default(),
        }
    }

    /// Reads the execution's part of its session.
    pub async fn trace(&self, subject: &Subject) -> Result<Trace, Unreadable> {
        let after_seq = subject.verification.origin.as_ref().and_then(|origin| origin.after_seq);
        let window = Window { started_at: subject.started_at, after_seq };
        let trace = Trace::read(&*self.transcripts, &subject.session, window, &self.redactor).await;
        trace.map_err(|Unreadable(why)| Unreadable(self.redactor.redact(&why).into_owned()))
    }

    /// The hash of the work as it is now, to compare with that of a pass.
    pub async fn work_hash(&self, subject: &Subject, trace: &Trace) -> String {
        let directory = self.transcripts.directory(&subject.session).await;
        work_hash(
            trace,
            self.take_snapshot(directory.as_deref()).await.unwrap_or_default().as_ref(),
        )
    }

    /// Whether the checks still pass. They run again if any file has changed since the last pass,
    /// or if the workspace has no snapshot.
    pub(crate) async fn confirm_checks(&self, subject: &Subject, clock: &Clock) -> bool {
        let contract = &subject.verification.contract;
        if contract.checks.is_empty() {
            return true;
        }
        let directory = self.transcripts.directory(&subject.session).await;
        let tracker = self.start_tracking(directory.as_deref()).await;
        let passed = subject.verification.pass().and_then(|pass| pass.evidence.fingerprint.clone());
        let is_unchanged = passed.is_some()
            && passed == tracker.as_ref().and_then(ChangeTracker::compute_hash)
            && self.take_snapshot(directory.as_deref()).await.is_ok();
        let mut seen = Observed::default();
        is_unchanged
            || self
                .run_until_stable(contract, directory.as_deref(), tracker, clock, &mut seen)
                .await
                == Ok(true)
    }

    /// Runs the checks and, if they pass, asks the judge.
    pub async fn examine(&self, subject: &Subject, trace: Trace, clock: &Clock) -> Examined {
        let Verification { contract, origin, .. } = &subject.verification;
        let directory = self.transcripts.directory(&subject.session).await;
        let directory = directory.as_deref();
        let mut seen = Observed::default();
        let tracker = self.start_tracking(directory.filter(|_| !contract.checks.is_empty())).await;
        let checked = self.run_until_stable(contract, directory, tracker, clock, &mut seen).await;

        // After the checks, so that what they write does not void the pass that they lead to.
        let snapshot = self.take_snapshot(directory).await;
        match self.list_changes(directory, origin.as_ref(), &snapshot).await {
            Ok(changes) => seen.changes = changes,
            Err(error) => {
                // A directory without git is a supported setup, and needs no warning.
                if directory.is_some_and(|it| it.ancestors().any(|it| it.join(".git").exists())) {
                    let session = &subject.session;
                    tracing::warn!(%session, %error, "the changes to the workspace are not known");
                }
                seen.workspace_error = Some(error);
            }
        }
        seen.snapshot = snapshot.unwrap_or_default();
        let evidence = Evidence::assemble(&subject.statement, trace, &seen, &self.redactor);

        let (outcome, usage) = match checked {
            // With neither a route nor a check there is nothing that could vouch for the work.
            Ok(true) if contract.route.is_some() || contract.checks.is_empty() => {
                self.ask_judge(contract, &evidence, clock).await
            }
            checked => (
                checked.map(|passed| Judgement { passed, ..Judgement::default() }),
                Usage::default(),
            ),
        };
        Examined { outcome, checks: seen.checks, usage, evidence: evidence.summary }
    }

    async fn start_tracking(&self, directory: Option<&Path>) -> Option<ChangeTracker> {
        let (directory, ignored) = (directory?.to_owned(), self.git.resolve_ignored());
        spawn_blocking(|| ChangeTracker::start(directory, ignored)).await.ok()
    }

    /// Repeats the checks until they fail, or pass on content that nothing else changed meanwhile.
    async fn run_until_stable(
        &self,
        contract: &Contract,
        directory: Option<&Path>,
        mut tracker: Option<ChangeTracker>,
        clock: &Clock,
        seen: &mut Observed,
    ) -> Result<bool, Anomaly> {
        let to_anomaly = |detail: &str| Anomaly::new(AnomalyKind::Check, detail, &self.redactor);
        let mut changed_path = PathBuf::new();
        for _ in 0..CHECK_RUNS_MAX {
            seen.checks.clear();
            let passed = self.run_checks(contract, directory, clock, &mut seen.checks).await?;
            let Some(mut current) = tracker.filter(|_| passed) else { return Ok(passed) };
            let scanned = spawn_blocking(move || (current.finish_run(), current)).await;
            match scanned.map_err(|error| to_anomaly(&error.to_string()))? {
                (Stability::Stable { fingerprint_hash }, _) => {
                    seen.fingerprint = fingerprint_hash;
                    return Ok(true);
                }
                (Stability::Changed(path), current) => {
                    changed_path = path;
                    tracker = Some(current);
                }
            }
        }
        Err(to_anomaly(&format!(
            "the workspace changed during each of {CHECK_RUNS_MAX} runs of the checks, last at {}",
            changed_path.display()
        )))
    }

    async fn run_checks(
        &self,
        contract: &Contract,
        directory: Option<&Path>,
        clock: &Clock,
        reports: &mut Vec<CheckReport>,
    ) -> Result<bool, Anomaly> {
        for (index, check) in contract.checks.iter().enumerate() {
            let not_started = |why: &dyn fmt::Display| {
                let detail =
                    format!("check `{}` could not start: {why}", check.shown(&self.redactor));
                Anomaly::new(AnomalyKind::Check, &detail, &self.redactor)
            };
            let directory =
                directory.ok_or_else(|| not_started(&"the session has no directory"))?;
            let check = self.restore_check(index, check).ok_or_else(|| {
                not_started(&"its secret is not stored, and the host no longer has this check")
            })?;
            let report = check.run(directory, clock, &self.redactor).await;
            reports.push(report.map_err(|error| not_started(&error))?);
            if reports.iter().any(|report| !report.passed) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn ask_judge(
        &self,
        contract: &Contract,
        evidence: &Evidence,
        clock: &Clock,
    ) -> (Result<Judgement, Anomaly>, Usage) {
        let redactor = &self.redactor;
        let Some(judge) = self.judge.as_deref() else {
            let error = JudgeError::RouteUnavailable("this run".to_owned());
            return (
                Err(Anomaly::new(error.kind(), &error.to_string(), redactor)),
                Usage::default(),
            );
        };
        // Only an imported contract can lack a route here.
        let route = &contract.route.clone().unwrap_or_else(|| judge.model().route);
        let (rubric, threshold) = (&contract.criteria(), contract.threshold);
        let timeouts = self.judge_timeouts;
        Hearing { judge, route, rubric, threshold, clock, redactor, timeouts }.hold(evidence).await
    }

    /// `None` if the session has no directory. The error is redacted.
    async fn take_snapshot(&self, directory: Option<&Path>) -> Result<Option<Snapshot>, String> {
        let Some(directory) = directory else { return Ok(None) };
        self.reader().snapshot(directory).await.map(Some).map_err(|error| self.describe(error))
    }

    async fn list_changes(
        &self,
        directory: Option<&Path>,
        origin: Option<&Origin>,
        snapshot: &Result<Option<Snapshot>, String>,
    ) -> Result<Option<Vec<FileChange>>, String> {
        let (Some(directory), Some(to)) = (directory, snapshot.clone()?) else { return Ok(None) };
        let Some(from) = origin.and_then(|origin| origin.snapshot.as_ref()) else {
            let cause = origin.and_then(|origin| origin.workspace_error.as_deref());
            return Err(format!(
                "at the run's start: {}",
                cause.unwrap_or("no snapshot was taken")
            ));
        };
        self.reader().changes(directory, from, &to).await.map(Some).map_err(|it| self.describe(it))
    }

    fn describe(&self, Unreadable(cause): Unreadable) -> String {
        self.redactor.line(&cause, ERROR_CHARS_MAX)
    }

    fn reader(&self) -> Arc<dyn Workspace> {
        self.workspace.clone().unwrap_or_else(|| Arc::new(self.git.guarded_by(&self.redactor)))
    }
}

impl fmt::Debug for Acceptance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acceptance").field("judge", &self.policy().judge).finish_non_exhaustive()
    }
}
