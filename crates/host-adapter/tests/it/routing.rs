//! Sessions that have calls in several workflows, when things go wrong.

use flowledger::{
    Signal,
    testkit::{Children, Fault},
};

use crate::{
    selection::{Harness as Directory, hint},
    world::{World, call},
};

async fn two_workflows() -> (World, Directory) {
    let directory = Directory::listing(&["north", "south"]);
    (World::under(directory.0.path()).await, directory)
}

async fn start_in(world: &World, workflow: &str, id: &str) {
    let start =
        Signal::call_started(call(id)).label("glaze").hint(hint(None, None, Some(workflow)));
    world.session("s1").record(start).await.unwrap();
}

#[tokio::test]
async fn a_late_ending_goes_to_the_latest_run_of_its_child() {
    let (world, _directory) = two_workflows().await;
    start_in(&world, "north", "c0").await;
    start_in(&world, "south", "c1").await;
    world.play("post c0 foreground; post c1 continuable k; done k failed n1").await;
    start_in(&world, "north", "c2").await;
    world.play("post c2 continuable k; restart; done k completed n2").await;
    assert_eq!(world.summary().await, "c0 ok; c1 error k; c2 ok k");
}

#[tokio::test]
async fn a_lost_child_gets_its_ending_past_a_call_in_flight_elsewhere() {
    let (world, _directory) = two_workflows().await;
    start_in(&world, "north", "c1").await;
    world.play("post c1 continuable k; restart").await;
    start_in(&world, "south", "c2").await;
    world.play("done k completed n1").await;
    assert_eq!(world.summary().await, "c1 ok k; c2 running");
}

#[tokio::test]
async fn an_early_ending_is_acknowledged_by_every_workflow_that_may_need_it() {
    for (own, other) in [("north", "south"), ("south", "north")] {
        for commits in 0..3 {
            let (mut world, _directory) = two_workflows().await;
            start_in(&world, "north", "north").await;
            start_in(&world, "south", "south").await;
            world.inject(Fault::CrashAfter(commits));
            let said = world.try_play("job j completed n1").await;
            assert_eq!(said.is_ok(), commits == 2);
            world.cut_power().await;
            if said.is_err() {
                world.play("job j completed n1").await;
            }
            world.play(&format!("post {own} background job=j; post {other} error")).await;
            assert!(world.summary().await.contains(&format!("{own} ok")), "{own}, {commits}");
        }
    }
}

#[tokio::test]
async fn a_panic_of_the_routes_writer_does_not_close_the_ledger() {
    let (mut world, _directory) = two_workflows().await;
    world.inject(Fault::WriterPanic);
    let start = Signal::call_started(call("c1")).hint(hint(None, None, Some("north")));
    world.session("s1").observe(start).unwrap();
    world.idle().await;
    world.play("post c1 foreground").await;
    let disk = world.disk.after_power_cut();
    world.recover(disk, Children::Die).await.unwrap();
    assert_eq!(world.summary().await, "c1 ok");
}

#[tokio::test]
async fn twins_in_two_workflows_never_take_each_others_child() {
    for news in ["cat 0 k2 one-shot", "child k2 label=glaze"] {
        for ack in ["background job=j1", "background k1 job=j1"] {
            let (mut world, _directory) = two_workflows().await;
            start_in(&world, "north", "c1").await;
            world.play(&format!("post c1 {ack}")).await;
            start_in(&world, "south", "c2").await;
            world.cut_power().await;
            world.play(&format!("post c2 background job=j2; {news}")).await;
            let own = if ack.contains("k1") { " k1" } else { "" };
            assert_eq!(world.summary().await, format!("c1 running{own}; c2 running"), "{news}");
        }
    }
}

#[tokio::test]
async fn a_twin_that_has_ended_elsewhere_does_not_stand_in_the_way_of_a_link() {
    let (world, _directory) = two_workflows().await;
    start_in(&world, "north", "c1").await;
    world.play("cat 0 k1 one-shot; post c1 foreground").await;
    start_in(&world, "south", "c2").await;
    world.play("cat 1 k2 one-shot; post c2 foreground").await;
    assert_eq!(world.summary().await, "c1 ok k1; c2 ok k2");
}

#[tokio::test]
async fn a_lost_call_still_sees_the_catalog_and_takes_no_twins_child() {
    let (world, _directory) = two_workflows().await;
    start_in(&world, "north", "c1").await;
    start_in(&world, "south", "c2").await;
    world.play("cat 0 k2 one-shot").await;
    world.session("s1").abandon(world.dispatches().await[0].id).await.unwrap();
    world.play("cat 1 k1 one-shot; post c1 foreground").await;
    assert_eq!(world.summary().await, "c1 ok; c2 running");
}
