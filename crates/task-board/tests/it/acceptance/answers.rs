//! Properties of the parser of a judge's answers.

use flowledger_task_board::acceptance::{
    AnomalyKind, Entry, Examined,
    scripted::{grades, work_is_first},
};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use super::Bench;

const WORK: &str = "test parse_dates FAILED";

fn examined(script: impl Fn(&str) -> String + Send + Sync + 'static) -> Examined {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async {
        let bench = Bench::new();
        bench.does([Entry::error(WORK)]);
        bench.judge.answers(move |prompt| Ok(script(prompt)));
        bench.examine_through_pauses().await
    })
}

fn text_of(pieces: &'static str) -> impl Strategy<Value = String> {
    vec(select(Vec::from_iter(pieces.split('|'))), 0..12).prop_map(|pieces| pieces.concat())
}

/// No opening tag of a grade.
fn prose() -> impl Strategy<Value = String> {
    text_of("</score_A>|</score_B>|<score|A|T|İ|é|>|<| |\n|<quote>|</quote>|<finding|</finding>")
}

fn earlier_grades() -> impl Strategy<Value = String> {
    text_of("<score_A>A</score_A>|<SCORE_B>a</SCORE_B>|<score_A>|<score_b>|İ|\n")
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_last_grades_count_whatever_is_around_them(
        before in (prose(), earlier_grades()),
        after in prose(),
        work in b'A'..=b'T',
        baseline in b'A'..=b'T',
    ) {
        let answer = move |prompt: &str| {
            let grades = grades(prompt, work.into(), baseline.into());
            format!("{}{}{grades}{after}", before.0, before.1)
        };
        let judged = examined(answer).outcome.unwrap();
        for (score, grade) in [(judged.score, work), (judged.baseline, baseline)] {
            prop_assert!((f64::from(score) - f64::from(b'T' - grade) / 19.0).abs() < 1e-9);
        }
    }

    #[test]
    fn an_answer_that_is_cut_before_its_last_grade_closes_is_no_verdict(
        before in prose(),
        dropped in 1..="<score_B> T </score_B>".len(),
    ) {
        let answer = move |prompt: &str| {
            let whole = before.clone() + &grades(prompt, 'A', 'T');
            whole[..whole.len() - dropped].to_owned()
        };
        prop_assert_eq!(examined(answer).outcome.unwrap_err().kind, AnomalyKind::Parse);
    }

    #[test]
    fn a_finding_is_kept_exactly_if_its_quote_is_in_the_work(
        quote in "((parse_dates|FAILED|passed)[ \n]{0,2}){0,2}",
        before in text_of("é|İ|<|\n|</finding>|<quote>"),
    ) {
        let words = Vec::from_iter(quote.split_whitespace()).join(" ");
        let answer = move |prompt: &str| {
            let run = if work_is_first(prompt) { 'A' } else { 'B' };
            let finding = format!("<finding evidence=\"{run}\">Bad. <quote>{quote}</quote></finding>");
            format!("{before}{finding}{}", grades(prompt, 'R', 'T'))
        };
        let findings = examined(answer).outcome.unwrap().findings;
        prop_assert_eq!(!findings.is_empty(), !words.is_empty() && WORK.contains(&words));
        let evidence = format!("Evidence: \"{words}\"");
        prop_assert!(findings.iter().all(|it| it.ends_with(&evidence)));
    }
}
