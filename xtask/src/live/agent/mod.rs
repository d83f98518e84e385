//! Runs cards on OpenCode, against a scripted model, where there is no network but loopback.

mod model;
mod stage;

use std::{env, fmt::Debug, fs, path::Path, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use self::{
    model::{Cue, GREETING},
    stage::{JUDGE_KEY, Serve, Stage},
};
use crate::{output, run};

const OPENCODE: &str = "opencode-ai@1.19.6";
const PATIENCE: Duration = Duration::from_secs(120);

/// Installs the agent, builds `flowledger`, and runs [`cases`] in a network namespace.
pub fn run_isolated() -> Result<()> {
    ensure!(cfg!(all(target_os = "linux", target_arch = "x86_64")), "this needs Linux on x86-64");
    // OpenCode would download it otherwise.
    output(Command::new("rg").arg("--version").env("PATH", "/usr/bin:/bin"))
        .context("ripgrep must be installed")?;
    let program = "opencode-linux-x64/bin/opencode";
    let opencode = super::node_modules(OPENCODE, program)?.join(program);
    let flowledger = crate::flowledger("dev")?;

    let mut isolated = Command::new("unshare");
    isolated.args([
        "--net",
        "--map-root-user",
        "sh",
        "-c",
        r#"ip link set lo up && exec "$@""#,
        "sh",
    ]);
    isolated.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    run(isolated
        .arg(env::current_exe()?)
        .args(["live", "agent-cases"])
        .args([flowledger, opencode]))
}

/// Runs both cases with these two programs.
pub fn cases(flowledger: &Path, opencode: &Path) -> Result<()> {
    let links = output(Command::new("ip").args(["-oneline", "link", "show", "up"]))?;
    ensure!(links.lines().count() == 1, "there is a network here; use `cargo xtask live agent`");
    fans_out(&Stage::new("fan-out", flowledger, opencode)?).context("fanning out")?;
    println!("ok: a card fans out, is refused at the gate, repairs and passes");
    recovers(&Stage::new("crash", flowledger, opencode)?).context("recovering")?;
    println!("ok: a card outlives a killed `serve`");
    Ok(())
}

fn fans_out(stage: &Stage) -> Result<()> {
    let serve = stage.serve()?;
    start(stage, &serve, "Fan out")?;
    let run = finish(stage, &[false, true])?;
    let expected = [
        "Dawdle: ok, background, linked",
        "Fail: error, foreground, linked",
        "Succeed: ok, foreground, linked",
    ];
    same("the tree", subagents(stage, &run)?, expected)?;

    for told in ["children-running", "uncollected", "Completion was refused", "OPENCODE_PURE=1"] {
        ensure!(stage.model.has_heard(told), "the model was never told `{told}`");
    }
    let has_leaked = stage.model.has_heard(JUDGE_KEY) || stage.model.has_heard(&serve.token);
    ensure!(!has_leaked, "the agent's environment holds a secret");
    serve.terminate()?;
    stage.ask(&["verify"]).map(drop)
}

fn recovers(stage: &Stage) -> Result<()> {
    let serve = stage.serve()?;
    start(stage, &serve, "Outlive a crash")?;
    stage.model.await_cue(Cue::ChildIsStuck)?;
    stage.await_line(&["dispatches"], |dispatch| dispatch["label"] == "Get stuck")?;
    drop(serve);
    stage.model.await_cue(Cue::StuckChildHungUp).context("the agent has outlived `serve`")?;

    let serve = stage.serve()?;
    let run = finish(stage, &[true])?;
    let expected = ["Get stuck: lost, foreground, unlinked", "Succeed: ok, foreground, linked"];
    same("the tree", subagents(stage, &run)?, expected)?;
    same("the lost children", run["lostChildren"].clone(), json!(["call_1_0"]))?;
    serve.terminate()?;
    stage.ask(&["verify"]).map(drop)
}

fn start(stage: &Stage, serve: &Serve, prompt: &str) -> Result<()> {
    let create = ["board", "create", "card", "--title", prompt, "--permission", "workspace-write"];
    stage.ask(&[&create[..], &["--model", "mock/m", "--mode", "build"]].concat())?;
    output(stage.flowledger(&["board", "confirm", "card"]).env("FLOWLEDGER_TOKEN", &serve.token))?;
    stage.ask(&["board", "run", "card"]).map(drop)
}

/// Waits for the card to be done after these `verdicts`, and returns its one execution.
fn finish(stage: &Stage, verdicts: &[bool]) -> Result<Value> {
    let card = stage.await_line(&["board", "show", "card"], |card| card["status"] != "running")?;
    ensure!(card["status"] == "done" && card["executionCount"] == 1, "the card ended as {card}");
    let run = &card["executions"][0];
    let attempts = run["verification"]["attempts"].as_array().context("it was not gated")?;
    same("the verdicts", Vec::from_iter(attempts.iter().map(|it| it["passed"] == true)), verdicts)?;
    same("the work", fs::read_to_string(stage.workspace().join("greeting.txt"))?, GREETING)?;
    Ok(run.clone())
}

/// The tree, which must be the run's session with nothing but dispatches right under it.
fn subagents(stage: &Stage, run: &Value) -> Result<Vec<String>> {
    let tree = stage.ask(&["tree"])?;
    let (root, nodes) = tree.split_first().context("the tree is empty")?;
    same("the root", &root["session"], &run["sessionId"])?;
    ensure!(nodes.iter().all(|node| node["depth"] == 1), "the tree is not flat: {nodes:?}");
    let mut rows = Vec::from_iter(nodes.iter().map(|node| {
        let [label, status, mode] =
            ["label", "status", "mode"].map(|it| node[it].as_str().unwrap_or("?"));
        let link = if node["childId"].is_string() { "linked" } else { "unlinked" };
        format!("{label}: {status}, {mode}, {link}")
    }));
    rows.sort();
    Ok(rows)
}

fn same<A: PartialEq<B> + Debug, B: Debug>(what: &str, found: A, expected: B) -> Result<()> {
    ensure!(found == expected, "{what}: expected {expected:?}, found {found:?}");
    Ok(())
}
