//! The whole way: a ledger on disk, a git workspace, a check, and the client over HTTP.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use flowledger::{
    Clock, Flow, SessionId,
    acceptance::{
        Acceptance, AnomalyKind, Check, Decision, DenialCode, Entry, Verification,
        scripted::{ScriptedTranscripts, grades},
    },
    board::{Action, Actor, BoardOptions, LaunchStep, Request, RequestId, TaskId, TaskInput},
    testkit::ScriptedHost,
};
use flowledger_integrations::judge::{LlmJudge, Wire};

use super::{
    KEY, WIRES,
    server::{Reply, Server},
    soon,
};

/// Every secret holds `plum`.
const PLANTED: &str = r#"
DB_PASSWORD=plum-assigned
{"password": "plum json"}
AWS_SECRET_ACCESS_KEY=plum/access+key
deploy --token plum-flag
https://ann:plum-url@example.invalid/repo
Authorization: Bearer plum.bearer
-----BEGIN PRIVATE KEY-----
plumplumplumplumplumplumplumplum
-----END PRIVATE KEY-----
sk-plumplumplum ghp_plumplumplum glpat-plumplumplum xoxb-plumplumplum AKIAPLUMPLUMPLUMPLUM
"#;

/// A name that does not look secret, so that only its value can keep it from a check.
const KEY_VARIABLE: &str = "GATED_JUDGE";
const URL_VARIABLE: &str = "GATED_URL";
const ROOT_VARIABLE: &str = "GATED_ROOT";

struct Host {
    flow: Flow,
    transcripts: ScriptedTranscripts,
    workspace: PathBuf,
    oak: TaskId,
}

impl Host {
    /// The ledger lies inside the workspace, and changes with every attempt.
    async fn open(workspace: &Path, judge: LlmJudge) -> Self {
        let transcripts = ScriptedTranscripts::default();
        transcripts.work_in(workspace);
        let check = Check::shell(format!("cat leak.txt; echo \"inherited:[${KEY_VARIABLE}]\""));
        let acceptance = Acceptance::new(transcripts.clone()).judge(judge).check(check);
        let options = BoardOptions::default()
            .host(ScriptedHost::new(Clock::default()))
            .acceptance(acceptance);
        let flow = Flow::builder(workspace.join("state")).board(options).open().await.unwrap();
        Self { flow, transcripts, workspace: workspace.to_owned(), oak: "oak".parse().unwrap() }
    }

    async fn start_run(&self) {
        assert!(
            Command::new("git").arg("init").arg(&self.workspace).output().unwrap().status.success()
        );
        let board = self.flow.board().await.unwrap();
        let mut changes = board.changes();
        let create = Action::create(self.oak.clone(), TaskInput::new("Oak", "Do oak."));
        for action in [create, Action::Run { task_id: self.oak.clone() }] {
            board.act(Request::new(Actor::Person, RequestId::unique(), action)).await.unwrap();
        }
        let launch = async || -> Option<LaunchStep> {
            board.task(&self.oak).await.unwrap().task.executions[0].launch
        };
        while launch().await.is_some() {
            soon(changes.changed()).await.unwrap();
        }
        let leak = format!("{PLANTED}{KEY}\n");
        fs::write(self.workspace.join("leak.txt"), &leak).unwrap();
        let call = Entry::call("write", serde_json::json!({"content": leak}).to_string());
        let entries = [Entry::User(leak.clone()), call, Entry::output(&leak), Entry::Agent(leak)];
        self.transcripts.append(&session(), Clock::default().now(), entries);
    }

    async fn claim(&self) -> Decision {
        soon(self.flow.board().await.unwrap().claim(&session())).await
    }

    async fn record(&self) -> Verification {
        let mut card = self.flow.board().await.unwrap().task(&self.oak).await.unwrap();
        *card.task.executions.remove(0).verification.unwrap()
    }
}

fn session() -> SessionId {
    "oak#1".parse().unwrap()
}

fn assert_clean(text: &str) {
    let leaked =
        text.lines().find(|line| line.to_lowercase().contains("plum") || line.contains(KEY));
    assert_eq!(leaked, None);
}

fn stored(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| stored(&entry.unwrap().path())).collect(),
        Err(_) => String::from_utf8_lossy_owned(fs::read(path).unwrap_or_default()),
    }
}

#[tokio::test]
async fn planted_secrets_reach_neither_the_server_nor_the_disk() {
    for wire in WIRES {
        // Even a judge that knows the secrets cannot get them stored.
        let finding =
            format!("<finding evidence=\"TASK\">{PLANTED}{KEY}<quote>Do oak</quote></finding>");
        let server = Server::start(wire, move |request| {
            Reply::Says(finding.clone() + &grades(request.prompt(), 'A', 'T'))
        })
        .await;
        let workspace = tempfile::tempdir().unwrap();
        let host = Host::open(workspace.path(), server.judge().build().unwrap()).await;
        host.start_run().await;
        assert_eq!(host.claim().await, Decision { judged: true, denial: None });
        assert_eq!(host.claim().await, Decision { judged: false, denial: None });
        host.flow.shutdown().await.unwrap();

        for request in server.requests() {
            // Four entries, the check's output and the diff.
            assert_eq!(request.prompt().matches("deploy --token [REDACTED]").count(), 6);
            assert_clean(request.prompt());
        }
        let stored = stored(&workspace.path().join("state"));
        assert!(stored.contains("deploy --token [REDACTED]") && stored.contains("Do oak"));
        assert_clean(&stored);
    }
}

/// The process that the next test kills.
#[tokio::test]
#[ignore = "another test runs it as a child process"]
async fn a_host_that_claims() {
    let (Ok(url), Some(root)) = (env::var(URL_VARIABLE), env::var_os(ROOT_VARIABLE)) else {
        return;
    };
    let judge = LlmJudge::builder(Wire::OpenAi, "heron-2").base_url(url).key_variable(KEY_VARIABLE);
    let host = Host::open(root.as_ref(), judge.build().unwrap()).await;
    host.start_run().await;
    panic!("the claim was decided: {:?}", host.claim().await);
}

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[tokio::test]
async fn a_kill_during_judging_refunds_nothing() {
    let (hanging, workspace) =
        (Server::start(Wire::OpenAi, |_| Reply::Hangs).await, tempfile::tempdir().unwrap());
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--ignored", "a_host_that_claims"]).stdout(Stdio::null());
    command
        .env(URL_VARIABLE, &hanging.url)
        .env(ROOT_VARIABLE, workspace.path())
        .env(KEY_VARIABLE, KEY);
    let child = Killed(command.spawn().unwrap());
    hanging.asked(6).await;
    drop(child);
    let request = hanging.requests().remove(0);
    assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
    assert!(request.prompt().contains("| inherited:[]"));

    let refusing =
        Server::start(Wire::OpenAi, |_| Reply::Raw(401, "a: b".into(), format!("bad key {KEY}")))
            .await;
    let host = Host::open(workspace.path(), refusing.judge().build().unwrap()).await;
    assert_eq!(host.claim().await.code(), Some(DenialCode::Held));
    let kinds: Vec<_> =
        host.record().await.attempts.iter().map(|attempt| attempt.error_kind).collect();
    assert_eq!(kinds, [Some(AnomalyKind::Aborted), Some(AnomalyKind::Auth)]);
    host.flow.shutdown().await.unwrap();
    assert_clean(&stored(&workspace.path().join("state")));
}
