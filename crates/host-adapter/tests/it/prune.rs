//! Removing old dispatches.

use std::assert_matches;

use flowledger::{
    Error, Event, Filter, Flow, Prune, Pruned, Reader, Storage,
    extension::{Commit, Extension, Fault, KeptState},
};

use crate::{
    selection::Harness as Host,
    world::{MINUTE, World, summary},
};

/// Prunes all that has ended by now, and opens the ledger again.
async fn prune(world: &mut World) -> Pruned {
    world.flow.shutdown().await.unwrap();
    let prune = Prune::new(world.storage(), world.clock.now());
    let (foreseen, pruned) = (prune.preview().await.unwrap(), prune.run().await.unwrap());
    assert_eq!(foreseen, pruned);
    assert_eq!(flowledger::verify(world.storage()).await.unwrap().damage, []);
    world.flow = world.builder().resume().open().await.unwrap();
    pruned
}

#[tokio::test]
async fn old_dispatches_go_and_their_signals_do_not_bring_them_back() {
    let old = "pre c1 PLUM; cat 0 k1 one-shot PLUM; post c1 foreground; \
               s2: pre c2; s2: pre c3; s2: cat 0 k2 one-shot; s2: post c2 error; s2: post c3 error";
    let mut world = World::new().await;
    world.play(old).await;
    let titled = serde_json::json!({"op": "session-titled", "session": "s2", "title": "PLUM"});
    world.flow.record(serde_json::from_value(titled).unwrap()).await.unwrap();
    world.clock.advance(MINUTE).await;
    world.play("pre c4; post c4 foreground").await;
    assert_eq!(prune(&mut world).await.dispatches, 3);

    world.play(old).await;
    assert_eq!(world.summary().await, "c4 ok");
    assert_eq!(world.flow.tree().await.unwrap().nodes.len(), 2);
    let journal = world.storage().root().join("workflows/default/journal");
    let stored = journal.read(&journal.list().unwrap()[0]).unwrap().unwrap();
    assert!(!String::from_utf8(stored).unwrap().contains("PLUM"));
    assert_eq!(prune(&mut world).await.dispatches, 0);
}

#[tokio::test]
async fn nor_do_they_come_back_in_a_workflow_that_is_active_later() {
    let old = "pre c1; post c1 foreground k1; child k2 label=stray; \
               s2: pre c2; s2: pre c3; s2: cat 0 k3 one-shot; s2: post c2 error; s2: post c3 error";
    for is_listed in [false, true] {
        let host = Host(tempfile::tempdir().unwrap());
        if is_listed {
            host.list(&["alpha"]);
        }
        let mut world = World::under(host.0.path()).await;
        world.play(old).await;
        world.clock.advance(MINUTE).await;
        host.list(&["beta"]);
        assert_eq!(prune(&mut world).await.dispatches, 3);
        world.play(old).await;
        assert_eq!(world.flow.tree().await.unwrap().nodes, [], "listed: {is_listed}");
    }
}

#[tokio::test]
async fn open_work_is_spared_with_its_ancestors_twins_and_held_endings() {
    let mut world = World::new().await;
    world.play("pre gone a; post gone foreground; pre parent b; post parent foreground mid").await;
    world.play("mid: pre open c; mid: pre twin c; mid: post twin error").await;
    world.play("mid: job j0 failed; mid: pre used d; mid: job j2 failed; mid: post used background job=j2").await;
    world.clock.advance(MINUTE).await;
    let pruned = prune(&mut world).await;
    assert_eq!((pruned.dispatches, pruned.spared), (2, 2));
    world.play("mid: post open background job=j0").await;
    assert_eq!(world.summary().await, "parent ok mid; open error; twin error");
}

#[tokio::test]
async fn a_lost_dispatch_counts_from_its_last_event() {
    let mut world = World::with(|flow| flow.silence_limit(None)).await;
    world.play("pre old; restart; pre recent").await;
    world.clock.advance(MINUTE).await;
    world.play("restart").await;
    assert_eq!(prune(&mut world).await.dispatches, 1);
    world.play("post recent foreground").await;
    assert_eq!(world.summary().await, "recent ok");
}

/// 200 old dispatches and a running one, with the ledger shut down.
async fn create_closed_history() -> World {
    let world = World::new().await;
    for index in 0..200 {
        world.play(&format!("pre c{index}; post c{index} foreground")).await;
    }
    world.clock.advance(MINUTE).await;
    world.play("pre open other").await;
    world.flow.shutdown().await.unwrap();
    world
}

#[tokio::test]
async fn a_prune_frees_space_on_a_full_disk() {
    let mut world = create_closed_history().await;
    // Without its derived files, the prune has next to no room.
    let workflow = world.storage().root().join("workflows/default");
    workflow.remove("agent-flow.jsonl").unwrap();
    let index = workflow.join("index");
    index.list().unwrap().iter().for_each(|name| index.remove(name).unwrap());
    world.disk.set_free_bytes(4096);

    assert_eq!(prune(&mut world).await.dispatches, 200);
    world.play("post open foreground").await;
    assert_eq!(world.summary().await, "open ok");
}

#[tokio::test]
async fn a_power_cut_during_a_prune_on_a_full_disk_causes_no_damage() {
    let world = create_closed_history().await;
    let root = world.storage().root().path().to_owned();
    let workflow = world.storage().root().join("workflows/default");
    workflow.remove_durably("agent-flow.jsonl").unwrap();
    for operation_count in (0..).step_by(3) {
        let disk = world.disk.after_kill();
        disk.set_free_bytes(0);
        disk.fail_operations(operation_count..u64::MAX);
        let prune = |disk| Prune::new(Storage::on_disk(disk, &root), world.clock.now());
        let is_complete = prune(disk.clone()).run().await.is_ok();

        let disk = disk.after_power_cut();
        let storage = Storage::on_disk(disk.clone(), &root);
        assert_eq!(flowledger::verify(storage.clone()).await.unwrap().damage, []);
        prune(disk).run().await.unwrap();
        let left = Reader::new(storage).dispatches(Filter::all()).await.unwrap();
        assert_eq!(summary(&left), "open running", "after {operation_count} operations");
        if is_complete {
            break;
        }
    }
}

#[tokio::test]
async fn pruning_needs_the_ledger_to_itself() {
    let world = World::new().await;
    let refused = Prune::new(world.storage(), world.clock.now()).run().await;
    assert_matches!(refused, Err(Error::Busy(_)));
}

/// Counts starts, and the events with which it answers each. Any layout can read the first.
struct Spent<const LAYOUT: u32>;

impl<const LAYOUT: u32> Extension for Spent<LAYOUT> {
    const NAME: &str = "spent";
    const LAYOUT: u32 = LAYOUT;
    type Event = ();
    type State = (usize, usize);

    fn observe((starts, _): &mut Self::State, commit: Commit<'_>) {
        *starts += usize::from(matches!(commit.events, [Event::Started(_), ..]));
    }

    async fn react(&self, _: &Self::State, commit: Commit<'_>) -> Result<Vec<()>, Fault> {
        Ok(Vec::from_iter(matches!(commit.events, [Event::Started(_), ..]).then_some(())))
    }

    fn evolve((_, answers): &mut Self::State, (): ()) {
        *answers += 1;
    }

    fn upgrade_state(kept: &KeptState) -> Result<Self::State, Fault> {
        kept.decode()
    }
}

/// Its state would decode, but it does not say that it means the same.
struct Changed;

impl Extension for Changed {
    const NAME: &str = "spent";
    const LAYOUT: u32 = 2;
    type Event = ();
    type State = (usize, usize);
}

async fn spent<const LAYOUT: u32>(flow: &Flow) -> Result<(usize, usize), Error> {
    flow.extension::<Spent<LAYOUT>>(Default::default()).read(|state| *state).await
}

async fn finish_calls(world: &World, calls: &[&str]) {
    for call in calls {
        world.play(&format!("pre {call} {call}; post {call} error")).await;
    }
    world.advance(MINUTE).await;
}

#[tokio::test]
async fn pruning_refunds_nothing_that_an_extension_has_counted() {
    let mut world = World::with(|builder| builder.extension(Spent::<1>)).await;
    for (calls, total) in [(&["c1", "c2"][..], 2), (&["c3"], 3), (&[], 3)] {
        finish_calls(&world, calls).await;
        assert_eq!(prune(&mut world).await.dispatches, calls.len());
        assert_eq!(spent::<1>(&world.flow).await.unwrap(), (total, total));
    }
    finish_calls(&world, &["c4"]).await;
    world.cut_power().await;
    assert_eq!(spent::<1>(&world.flow).await.unwrap(), (4, 4));
    world.flow.shutdown().await.unwrap();

    let reopened = || Flow::builder(world.storage()).clock(world.clock.clone()).resume();
    let stuck = reopened().extension(Changed).open().await.unwrap();
    let changed = stuck.extension::<Changed>(Default::default());
    let mut reading = Box::pin(changed.read(|_| ()));
    world.assert_waits(&mut reading).await;
    assert!(stuck.metrics().extensions[0].faults > 0);
    stuck.shutdown().await.unwrap();
    let upgraded = reopened().extension(Spent::<3>).open().await.unwrap();
    assert_eq!(spent::<3>(&upgraded).await.unwrap(), (4, 4));
}

#[tokio::test]
async fn what_an_extension_has_not_counted_stays_until_it_has_or_is_retired() {
    let mut world = World::with(|builder| builder.extension(Spent::<1>)).await;
    finish_calls(&world, &["counted"]).await;
    world.flow.shutdown().await.unwrap();
    let without = Flow::builder(world.storage()).clock(world.clock.clone());
    world.flow = without.open().await.unwrap();
    finish_calls(&world, &["unseen"]).await;

    let retiring = Prune::new(world.storage(), world.clock.now()).retired_extension("spent");
    assert_eq!(retiring.preview().await.unwrap().dispatches, 2);
    let Pruned { dispatches, unseen, behind, .. } = prune(&mut world).await;
    assert_eq!((dispatches, unseen, behind), (1, 1, ["spent".to_owned()].into()));
    assert_eq!(spent::<1>(&world.flow).await.unwrap(), (2, 2));
    assert_eq!(prune(&mut world).await.dispatches, 1);
    assert_eq!(spent::<1>(&world.flow).await.unwrap(), (2, 2));
}
