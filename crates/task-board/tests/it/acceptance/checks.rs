use std::{fs, io::Read, time::Duration};

use flowledger_task_board::acceptance::{
    Acceptance, AnomalyKind, Check, Criterion, ENTRY_CHARS_MAX, InvalidTerms, Terms,
};
use tempfile::TempDir;

use super::{Bench, armed};

fn checking(checks: impl Into<Vec<Check>>) -> (Bench, TempDir) {
    let bench = Bench::with(&Terms { checks: checks.into(), ..Terms::default() });
    let directory = tempfile::tempdir().expect("a scratch directory");
    bench.transcripts.work_in(directory.path());
    (bench, directory)
}

#[tokio::test]
async fn a_failing_check_fails_the_work_before_the_judge_is_paid() {
    let (bench, directory) =
        checking([Check::shell("echo broken >&2; exit 3"), Check::command(["touch", "later"])]);
    let examined = bench.examine().await;
    assert!(!examined.outcome.unwrap().passed);
    assert_eq!((examined.checks[0].exit_code, &*examined.checks[0].output), (Some(3), "broken"));
    assert_eq!(bench.judge.requests(), 0);
    assert!(!directory.path().join("later").exists());
}

#[tokio::test]
async fn a_passing_check_joins_the_evidence_and_no_shell_reads_it() {
    let (bench, _directory) = checking([Check::command(["echo", "$HOME;", "*"])]);
    assert!(bench.prompt().await.contains("check `echo $HOME; *` exited with 0\n| $HOME; *"));
}

#[tokio::test]
async fn checks_alone_decide_when_there_is_no_judge() {
    let (mut bench, _directory) = checking([]);
    bench.acceptance = Acceptance::new(bench.transcripts.clone()).check(Check::command(["true"]));
    bench.subject.verification = armed(&bench.acceptance, &Terms::default());
    assert!(bench.subject.verification.is_enforced());
    assert!(bench.examine().await.outcome.unwrap().passed);
}

#[tokio::test]
async fn a_check_that_cannot_start_is_no_verdict() {
    let (bench, _directory) = checking([Check::command(["./no-such-program"])]);
    assert_eq!(bench.examine().await.outcome.unwrap_err().kind, AnomalyKind::Check);
}

#[tokio::test]
async fn a_flood_of_output_keeps_its_head_and_tail() {
    let (bench, _directory) =
        checking([Check::shell("echo first; seq 500000; echo last token=plum42")]);
    let output = bench.examine().await.checks.remove(0).output;
    assert!(output.starts_with("first\n1\n") && output.ends_with("500000\nlast [REDACTED]"));
    assert!(output.len() < ENTRY_CHARS_MAX + 100);
}

#[tokio::test]
async fn a_timeout_ends_the_check_and_all_that_it_started() {
    let (bench, directory) =
        checking([Check::shell("sleep 30 > alive & wait").within(Duration::from_secs(5))]);
    let alive = directory.path().join("alive");
    assert!(std::process::Command::new("mkfifo").arg(&alive).status().unwrap().success());

    // The pipe opens once the grandchild runs, and ends once it is dead.
    let watch = async {
        let mut pipe =
            tokio::task::spawn_blocking(|| fs::File::open(alive)).await.unwrap().unwrap();
        bench.clock.advance(Duration::from_secs(5)).await;
        tokio::task::spawn_blocking(move || pipe.read(&mut [0]).unwrap()).await.unwrap()
    };
    let both = async { tokio::join!(bench.examine(), watch) };
    let (examined, _) = tokio::time::timeout(Duration::from_secs(20), both).await.unwrap();
    assert!(examined.checks[0].timed_out && !examined.outcome.unwrap().passed);
}

#[tokio::test]
async fn a_check_never_inherits_a_known_secret() {
    // Cargo sets this variable for tests; here it plays the judge's key.
    let (name, value) = ("CARGO_PKG_NAME", env!("CARGO_PKG_NAME"));
    let is_set = Check { keep_env: vec![name.to_owned()], ..Check::command(["printenv", name]) };
    let (mut bench, _directory) = checking([is_set]);
    assert_eq!(bench.examine().await.checks[0].output, "[REDACTED]");

    bench.acceptance = bench.acceptance.secret(value);
    assert_eq!(bench.examine().await.checks[0].exit_code, Some(1));
}

#[tokio::test]
async fn a_withheld_variable_reaches_only_the_check_that_names_it() {
    let name = "CARGO_PKG_NAME";
    let plain = Check::command(["printenv", name]);
    let (mut bench, _directory) =
        checking([Check { keep_env: vec![name.to_owned()], ..plain.clone() }, plain]);
    let exits = async |bench: &Bench| {
        Vec::from_iter(bench.examine().await.checks.iter().map(|check| check.exit_code))
    };
    assert_eq!(exits(&bench).await, [Some(0), Some(0)]);
    bench.acceptance = bench.acceptance.withhold(name);
    assert_eq!(exits(&bench).await, [Some(0), Some(1)]);
}

#[test]
fn unfit_terms_are_refused_by_name() {
    let checks = |checks| Terms { checks, ..Terms::default() }.validate();
    let both = Check { shell: Some("make".to_owned()), ..Check::command(["make"]) };
    assert_eq!(checks(vec![Check::shell("make"), both]), Err(InvalidTerms::Check(2)));
    assert_eq!(checks(vec![Check::default()]), Err(InvalidTerms::Check(1)));
    assert_eq!(
        checks(vec![Check::shell("make").within(Duration::ZERO)]),
        Err(InvalidTerms::Timeout(1))
    );
    assert_eq!(checks(vec![Check::shell("make"); 17]), Err(InvalidTerms::TooMany));

    let twins = Terms { rubric: vec![Criterion::new("a", "A", "Why?"); 2], ..Terms::default() };
    assert_eq!(twins.validate(), Err(InvalidTerms::Criterion(2)));
    assert!(serde_json::from_str::<Terms>(r#"{"threshold": 65}"#).is_err());
}
