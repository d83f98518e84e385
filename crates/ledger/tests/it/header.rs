//! The Assignment header, and the bounds on what hosts supply.

use flowledger_ledger::{
    ids::{JobId, SessionId},
    signal::{Assignment, Observation},
    text::{Label, Role},
};
use proptest::prelude::*;

const PROMPT: &str = "## Assignment\n**Execute as**: mason\n**Task category**: build\n\
                      **Plan Path**: plans/kiln.md\n## Task 4\nFire it.";

/// Role, plan and task, with a dash for each that is absent.
#[track_caller]
fn check(prompt: &str, expected: &str) {
    let summary = Assignment::parse(prompt).map(|found| {
        let [plan, task] = [found.plan_id, found.task_id].map(|id| id.unwrap_or("-".into()));
        format!("{} {plan} {task}", if found.role.is_empty() { "-" } else { found.role.as_str() })
    });
    assert_eq!(summary.as_deref().unwrap_or("no header"), expected, "{prompt}");
}

#[test]
fn the_header_names_role_plan_and_task() {
    check(PROMPT, "mason kiln T4");
    check(&PROMPT.replace('\n', "\r\n"), "mason kiln T4");
    check("  - Execute as : mason\n* plan_id: big kiln\n## Task 007: fire", "mason big kiln T007");
    check("Sweep up.", "no header");
    check("execute as: mason", "no header");
    check("**Execute as:** mason", "- - -");
    assert_eq!(Assignment::parse(PROMPT).unwrap().task_category.unwrap(), "build");
}

#[test]
fn a_role_loses_one_at_sign_and_the_last_in_the_header_wins() {
    check(&PROMPT.replace("mason", "@Mason"), "Mason kiln T4");
    check(&PROMPT.replace("mason", "@@mason"), "@mason kiln T4");
    check(&PROMPT.replace("**Execute as**: mason\n", ""), "- kiln T4");
    let twice = "Execute as: potter\n## Task 4\nExecute as: smith";
    check(&PROMPT.replace("## Task 4", twice), "potter kiln T4");
}

#[test]
fn only_a_numbered_second_level_heading_in_column_zero_is_a_task() {
    for heading in ["### Task 4", "  ## Task 4", "## Task 4b", "## Task four"] {
        check(&PROMPT.replace("## Task 4", heading), "mason kiln -");
    }
}

#[test]
fn a_leading_title_or_rule_opens_the_header_and_a_later_one_closes_it() {
    check(&PROMPT.replacen("## ", "# ", 1), "mason kiln T4");
    check("---\nExecute as: mason\n---\nplan_id: kiln", "mason - -");
    check("Some notes\n# Details\nExecute as: mason", "no header");
}

#[test]
fn the_plan_comes_from_the_first_usable_source() {
    let with_plan = |plan| PROMPT.replace("plans/kiln.md", plan);
    check(&with_plan("none\nSDD dir: sdd/oven/"), "mason oven T4");
    check(&with_plan("N/A (inline)"), "mason - T4");
    check(&with_plan("`plans/kiln.md` (draft)"), "mason kiln T4");
    check(&with_plan("plans/NA.md"), "mason - T4");
    check(&format!("Plan Path: plain.md\n{PROMPT}"), "mason kiln T4");
    check(&with_plan(&"p".repeat(513)), "mason - T4");
}

#[test]
fn ids_are_refused_rather_than_shortened() {
    assert!(SessionId::parse(&"k".repeat(512)).is_ok());
    for bad in [String::new(), "k".repeat(513), "🧱".repeat(257)] {
        assert!(SessionId::parse(&bad).is_err());
    }
    let job = |last: &str| JobId::parse(&("q".repeat(512) + last)).unwrap();
    assert!(job("a").is_digest() && job("a") == job("a") && job("a") != job("b"));
    assert!(Role::new(&"r".repeat(513)).is_empty());
}

#[test]
fn labels_are_cleaned_and_cut_but_matched_raw() {
    let label = |raw: &str| Label::new(raw).unwrap();
    assert_eq!(label("sw\ne\tep\u{85}").text(), "sw e ep\u{85}");
    assert_ne!(label("sw\neep").key(), label("sweep").key());
    assert_eq!(*label(&"🧱".repeat(512)).text(), "🧱".repeat(512));
    assert_eq!(*label(&"g".repeat(700)).text(), "g".repeat(511) + "…");
    assert!(label(&"g".repeat(1024)).key().is_some() && label(&"g".repeat(1025)).key().is_none());
    assert_eq!(Label::new("\u{1}\u{7f}"), None);
    assert!(!format!("{:?}", label("plum")).contains("plum"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_call_survives_its_own_json_form(
        role in "[@ a-z]{0,5}",
        label in "[a-c\n🧱]{0,600}",
        prompt in "((#{1,3} |- |\\*\\*|---|Task |Execute as|Plan Path|: |[a-z0-9@/`é])|\n){0,40}",
    ) {
        let request = serde_json::json!({
            "op": "call-started", "session": "s", "callId": "c",
            "role": role, "label": label, "prompt": prompt,
        });
        let call: Observation = serde_json::from_value(request).unwrap();
        let again: Observation = serde_json::from_str(&serde_json::to_string(&call).unwrap()).unwrap();
        prop_assert_eq!(call, again);
    }
}
