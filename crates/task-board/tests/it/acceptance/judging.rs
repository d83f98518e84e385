use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use flowledger_task_board::acceptance::{
    AnomalyKind, Criterion, Entry, JudgeError, JudgeTimeouts, Judgement, Score, Terms,
    scripted::{grades, work_is_first},
};

use super::{Bench, START};

async fn judged(script: impl Fn(&str) -> String + Send + Sync + 'static) -> Judgement {
    let bench = Bench::new();
    bench.does([Entry::error("test parse_dates\n  FAILED with exit 1")]);
    bench.judge.answers(move |prompt| Ok(script(prompt)));
    bench.examine().await.outcome.expect("a verdict")
}

fn waited(bench: &Bench) -> Duration {
    bench.clock.now().since(START).expect("the clock runs forward")
}

#[tokio::test]
async fn work_just_above_the_threshold_passes() {
    let close =
        judged(|prompt| grades(prompt, if work_is_first(prompt) { 'G' } else { 'H' }, 'T')).await;
    assert_eq!((close.passed, close.score.into(), close.baseline.into()), (true, 25.0 / 38.0, 0.0));
}

#[tokio::test]
async fn one_low_criterion_fails_a_high_total() {
    let grade = |prompt: &str| if prompt.contains("Output Match") { 'H' } else { 'A' };
    let uneven = judged(move |prompt| grades(prompt, grade(prompt), 'T')).await;
    assert_eq!((uneven.passed, uneven.score.into()), (false, 50.0 / 57.0));
    let passed: Vec<_> =
        uneven.criteria.iter().map(|scored| (&*scored.id, scored.passed)).collect();
    assert_eq!(passed, [("specification", true), ("output_match", false), ("error_signals", true)]);
}

#[tokio::test]
async fn a_tie_with_doing_nothing_fails() {
    assert!(!judged(|prompt| grades(prompt, 'C', 'C')).await.passed);
}

#[tokio::test]
async fn a_judge_that_favours_a_slot_passes_nothing() {
    assert!(!judged(|_| "<score_A>A</score_A><score_B>T</score_B>".to_owned()).await.passed);
}

#[tokio::test]
async fn the_last_tag_counts_in_any_case() {
    let answer = "<score_A>T</score_A> <SCORE_A> > c </SCORE_A> <score_B>c</score_B>";
    assert_eq!(f64::from(judged(|_| answer.to_owned()).await.score), 17.0 / 19.0);
}

#[tokio::test]
async fn an_answer_without_one_clear_grade_is_retried_and_then_an_anomaly() {
    let valid = "<score_A>A</score_A><score_B>T</score_B>";
    let spoiled = ["<score_A>B+</score_A>", "<score_B>U</score_B>", "<score_A>B"];
    let others = [" \n", "Looks good to me.", "<score_A>A</score_A>"].map(str::to_owned);
    for answer in spoiled.map(|last| format!("{valid}{last}")).into_iter().chain(others) {
        let bench = Bench::new();
        bench.judge.answers(move |_| Ok(answer.clone()));
        let examined = bench.examine_through_pauses().await;
        assert_eq!(examined.outcome.unwrap_err().kind, AnomalyKind::Parse);
        assert_eq!(waited(&bench), Duration::from_millis(1_500));
        assert_eq!(examined.usage.calls, bench.judge.requests());
    }
}

#[tokio::test]
async fn only_findings_that_quote_the_work_or_the_task_are_kept() {
    let findings = judged(|prompt| {
        let (work, baseline) = if work_is_first(prompt) { ("A", "B") } else { ("B", "A") };
        let found = format!(
            r#"<finding evidence="{work}">Invented. <quote>all tests pass</quote></finding>
            <finding evidence="{work}">Unquoted.</finding>
            <finding evidence="{baseline}">Wrong run. <quote>parse_dates</quote></finding>
            <finding evidence="{work}" criterion="output_match" action="Make a > b">A test
            fails, token=plum42 <quote>parse_dates FAILED</quote></finding>
            <finding evidence="task" criterion="Specification Adherence">No parser.
            <quote>Write the parser</quote></finding>"#
        );
        found + &grades(prompt, if prompt.contains("Output Match") { 'R' } else { 'A' }, 'T')
    });
    assert_eq!(
        findings.await.findings,
        [
            r#"[Output Match] A test fails, [REDACTED] Evidence: "parse_dates FAILED" Next: Make a > b"#,
            r#"[Specification Adherence] No parser. Evidence: "Write the parser""#,
        ]
    );
}

#[tokio::test]
async fn all_six_questions_are_asked_at_once() {
    let mut bench = Bench::new();
    let timeouts = JudgeTimeouts::per_request(Duration::from_secs(120));
    bench.acceptance = bench.acceptance.judge_timeouts(timeouts);
    bench.judge.pause(true);
    let examined = bench.examine_through_pauses().await;
    assert_eq!(examined.outcome.unwrap_err().kind, AnomalyKind::Timeout);
    assert_eq!((examined.usage.calls, examined.usage.usage_incomplete), (18, Some(true)));
    assert_eq!(waited(&bench), Duration::from_millis(3 * 120_000 + 1_500));
}

fn limited_at_first(bench: &Bench, seconds: u64) {
    let asked = AtomicUsize::new(0);
    bench.judge.answers(move |prompt| match asked.fetch_add(1, Ordering::Relaxed) {
        0 => Err(JudgeError::Unavailable {
            detail: "429".to_owned(),
            retry_after: Some(Duration::from_secs(seconds)),
        }),
        _ => Ok(grades(prompt, 'A', 'T')),
    });
}

#[tokio::test]
async fn a_retry_waits_as_long_as_the_provider_asks() {
    let bench = Bench::new();
    limited_at_first(&bench, 7);
    let examined = bench.examine_through_pauses().await;
    assert!(examined.outcome.unwrap().passed);
    assert_eq!((examined.usage.calls, waited(&bench)), (7, Duration::from_secs(7)));
}

#[tokio::test]
async fn a_wait_beyond_the_time_limit_is_not_begun() {
    let bench = Bench::new();
    limited_at_first(&bench, 3_600);
    assert_eq!(
        bench.examine_through_pauses().await.outcome.unwrap_err().kind,
        AnomalyKind::Request
    );
    assert_eq!(waited(&bench), Duration::ZERO);
}

#[tokio::test]
async fn a_card_brings_its_own_rubric_and_threshold() {
    let bench = Bench::with(&Terms {
        rubric: vec![Criterion::new("sources", "Sources", "Is every figure cited?")],
        threshold: Some(Score::try_from(0.95).unwrap()),
        ..Terms::default()
    });
    bench.judge.answers(|prompt| Ok(grades(prompt, 'B', 'T')));
    assert!(!bench.examine().await.outcome.unwrap().passed);
    let prompts = bench.judge.prompts();
    assert!(
        prompts.len() == 2 && prompts.iter().all(|prompt| prompt.contains("every figure cited"))
    );
}

#[tokio::test]
async fn an_overload_of_three_minutes_is_outlasted() {
    let bench = Bench::new();
    let clock = bench.clock.clone();
    bench.judge.answers(move |prompt| {
        if clock.now() < START + Duration::from_mins(3) {
            return Err(JudgeError::Unavailable { detail: "529".to_owned(), retry_after: None });
        }
        Ok(grades(prompt, 'A', 'T'))
    });
    let examined = bench.examine_through_pauses().await;
    assert!(examined.outcome.unwrap().passed);
    assert_eq!(examined.usage.calls, 6 * 10);
}

#[tokio::test]
async fn a_request_has_twenty_minutes_and_a_judging_its_total_timeout() {
    let mut bench = Bench::new();
    let timeouts = JudgeTimeouts { total: Duration::from_mins(21), ..JudgeTimeouts::default() };
    bench.acceptance = bench.acceptance.judge_timeouts(timeouts);
    bench.judge.pause(true);
    let examined = bench.examine_through_pauses().await;
    assert_eq!(examined.outcome.unwrap_err().kind, AnomalyKind::Aborted);
    assert_eq!((examined.usage.calls, waited(&bench)), (12, Duration::from_mins(21)));
}
