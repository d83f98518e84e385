//! A session that moves between workflows gets the endings and links that it would in one.

use flowledger::{Filter, Reader, testkit::Fault};

use crate::{
    selection::Harness as Directory,
    world::{MINUTE, World, check, check_in, step, summary},
};

fn listing() -> Directory {
    Directory::listing(&["north", "south"])
}

/// Checks `script` in one workflow, where `in=` means nothing, and then in two.
async fn check_both(script: &str, expected: &str) {
    check(script, expected).await;
    let directory = listing();
    check_in(async || World::under(directory.0.path()).await, script, expected).await;
}

const LOST_JOB: &str = "pre c1 in=north; post c1 background job=j; restart";

#[tokio::test]
async fn a_lost_job_gets_its_ending_once_no_call_in_flight_can_claim_it() {
    let early = format!("{LOST_JOB}; pre c2 in=south; job j failed n1");
    check_both(&early, "c1 lost; c2 running").await;
    check_both(&format!("{early}; post c2 foreground"), "c1 error; c2 ok").await;
    check_both(&format!("{early}; post c2 background job=j2"), "c1 error; c2 running").await;
    check_both(&format!("{early}; restart"), "c1 error; c2 lost").await;
    check_both(&format!("{early}; post c2 background job=j"), "c1 lost; c2 error").await;
    check_both(
        &format!("{early}; pre c3 in=south; post c2 foreground"),
        "c1 error; c2 ok; c3 running",
    )
    .await;
    check_both(
        &format!("{early}; post c2 foreground; pre c3; post c3 background job=j; job j failed n1"),
        "c1 error; c2 ok; c3 running",
    )
    .await;
}

#[tokio::test]
async fn a_lost_job_gets_its_ending_when_the_call_in_flight_falls_silent() {
    let directory = listing();
    let world = World::under(directory.0.path()).await;
    world.play(&format!("{LOST_JOB}; pre c2 in=south; job j failed")).await;
    world.advance(48 * 60 * MINUTE).await;
    assert_eq!(world.summary().await, "c1 error; c2 lost");
}

#[tokio::test]
async fn a_lost_job_gets_its_ending_wherever_the_power_is_cut() {
    for commits in 1..4 {
        let directory = listing();
        let mut world = World::under(directory.0.path()).await;
        world.play(&format!("{LOST_JOB}; pre c2 in=south; job j failed")).await;
        world.inject(Fault::CrashAfter(commits));
        world.play("post c2 foreground").await;
        world.idle().await;
        world.cut_power().await;
        assert_eq!(world.summary().await, "c1 error; c2 ok", "after {commits} commits");
    }
}

#[tokio::test]
async fn an_ending_that_a_call_claims_goes_to_no_lost_job_as_well() {
    let script = format!(
        "{LOST_JOB}; pre c2 in=south; pre c3 in=north; job j failed n1; \
         post c3 foreground; post c2 background job=j"
    );
    check_both(&script, "c1 lost; c2 error; c3 ok").await;
}

#[tokio::test]
async fn an_ending_never_goes_to_an_older_holder_of_its_job_id() {
    let script = format!(
        "{LOST_JOB}; pre c2 in=south; post c2 background job=j; restart; \
         pre c3 in=north; job j failed; post c3 foreground"
    );
    check_both(&script, "c1 lost; c2 error; c3 ok").await;
}

#[tokio::test]
async fn a_job_id_that_runs_twice_belongs_to_the_newer_call() {
    let directory = listing();
    let script = "pre c0 in=north; post c0 foreground; pre c1 in=south; post c1 background job=j; \
                  pre c2 in=north; post c2 background job=j; job j failed; job j failed";
    let new_world = async || World::under(directory.0.path()).await;
    check_in(new_world, script, "c0 ok; c1 running; c2 error").await;
}

#[tokio::test]
async fn a_childs_ending_ends_every_call_that_joined_its_run() {
    let script = "pre c1 in=north; post c1 continuable k; pre c2 in=south; post c2 continuable k; \
                  done k completed n1";
    check_both(script, "c1 ok k; c2 ok k").await;
}

#[tokio::test]
async fn a_childs_early_ending_waits_for_its_announcement() {
    let script = "pre c1 in=north; post c1 background job=j; pre c2 other in=south; \
                  post c2 foreground; done k completed; child k call=c1";
    check_both(script, "c1 ok k; c2 ok").await;
}

#[tokio::test]
async fn an_ending_that_names_its_call_goes_to_that_call() {
    let script = format!("{LOST_JOB}; pre c2 in=south; job j failed call=c1");
    check_both(&script, "c1 error; c2 running").await;
    let script =
        format!("{LOST_JOB}; pre c2 in=south; post c2 background job=j; job j failed call=c1");
    check_both(&script, "c1 error; c2 running").await;
}

#[tokio::test]
async fn a_label_links_nothing_if_a_finished_call_has_it_too() {
    let twins = "pre c1 in=north; post c1 foreground; pre c2 in=south";
    check_both(&format!("{twins}; child k1 label=glaze"), "c1 ok; c2 running").await;
    let script = "pre c1 in=north; post c1 foreground; pre c2 other in=south; \
                  child k1 label=glaze; child k2 label=other; pre c3";
    check_both(script, "c1 ok k1; c2 running k2; c3 running").await;
}

#[tokio::test]
async fn an_alias_links_nothing_if_a_finished_call_has_it_too() {
    let script = "pre c1 one in=north; post c1 continuable k1 job=a; done k1 completed; \
                  pre c2 two in=south; post c2 continuable job=a; child k9 alias=a";
    check_both(script, "c1 ok k1; c2 running").await;
}

#[tokio::test]
async fn a_label_links_nothing_if_another_child_has_it_too() {
    let script = "pre c1 one in=north; child k1 label=glaze; post c1 foreground; \
                  pre c2 two in=south; child k2 label=glaze; pre c3";
    check_both(script, "c1 ok; c2 running; c3 running").await;
}

#[tokio::test]
async fn a_label_does_not_link_a_child_that_has_its_call() {
    let script =
        "pre c1 one in=north; post c1 foreground k1; pre c2 in=south; child k1 label=glaze";
    check_both(script, "c1 ok k1; c2 running").await;
}

#[tokio::test]
async fn a_repeated_start_costs_its_twin_no_link() {
    let script = "pre c1 in=north; cat 0 k1 one-shot; post c1 foreground; pre c2 in=south; \
                  pre c1; cat 1 k2 one-shot; post c2 foreground";
    check_both(script, "c1 ok k1; c2 ok k2").await;
}

#[tokio::test]
async fn a_twin_that_awaits_its_child_is_found_in_a_large_session() {
    let directory = listing();
    let world = World::under(directory.0.path()).await;
    for number in 0..200 {
        world.flow.observe(step(&format!("pre old{number} in=north"))).unwrap();
        world.flow.observe(step(&format!("post old{number} foreground"))).unwrap();
    }
    world.play("pre c1; post c1 background job=j1; job j1 completed").await;
    world.play("pre c2 other in=south; post c2 foreground").await;
    world.play("pre c3; post c3 background job=j3; cat 0 k1 one-shot").await;
    let newest = world.flow.dispatches(Filter::all().latest(3)).await.unwrap();
    assert_eq!(summary(&newest), "c1 ok; c2 ok; c3 running");
}

#[tokio::test]
async fn a_question_about_a_session_reads_only_the_workflows_that_it_wrote_to() {
    let directory = listing();
    let flow = flowledger::Flow::builder(directory.0.path()).open().await.unwrap();
    for text in ["pre c1 in=north", "s2: pre c2 in=south", "s2: post c2 foreground"] {
        flow.record(step(text)).await.unwrap();
    }
    flow.shutdown().await.unwrap();
    let reader = Reader::new(directory.0.path());
    let south = reader.workflows().await.unwrap().pop().unwrap();
    for segment in std::fs::read_dir(directory.0.path().join(south.dir).join("journal")).unwrap() {
        let path = segment.unwrap().path();
        let bytes = String::from_utf8_lossy(&std::fs::read(&path).unwrap()).replace("c2", "c3");
        std::fs::write(path, bytes).unwrap();
    }
    let of = |session: &str| reader.dispatches(Filter::all().session(session.parse().unwrap()));
    assert_eq!(summary(&of("s1").await.unwrap()), "c1 running");
    assert!(of("s2").await.is_err());
}
