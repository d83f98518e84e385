//! Extensions miss no commit and append no event twice, whatever fails.

use std::{
    assert_matches,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use flowledger::{
    Error, Event, Flow, Seq, Storage, WorkflowId,
    extension::{Commit, Extension, Fault, Record},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::world::{MINUTE, World, step};

fn started(commit: Commit<'_>) -> impl Iterator<Item = String> {
    commit.events.iter().filter_map(|event| match event {
        Event::Started(started) => Some(started.call.to_string()),
        _ => None,
    })
}

/// Answers each start with an event. The calls named `hold…` and `panic…` make it misbehave.
#[derive(Clone, Default)]
struct Echo {
    reacted: Arc<Mutex<Vec<String>>>,
    released: watch::Sender<bool>,
}

impl Extension for Echo {
    const NAME: &str = "echo";
    type Event = String;
    type State = Vec<String>;

    fn observe(state: &mut Vec<String>, commit: Commit<'_>) {
        state.extend(started(commit));
    }

    fn evolve(state: &mut Vec<String>, event: String) {
        state.push(format!("<{event}>"));
    }

    async fn react(&self, _: &Vec<String>, commit: Commit<'_>) -> Result<Vec<String>, Fault> {
        let calls: Vec<_> = started(commit).collect();
        for call in &calls {
            assert!(!call.starts_with("panic") || *self.released.borrow());
            if call.starts_with("hold") {
                self.released.subscribe().wait_for(|released| *released).await?;
            }
            self.reacted.lock().push(call.clone());
        }
        Ok(calls)
    }
}

async fn echoing() -> (World, Echo) {
    let echo = Echo::default();
    let given = echo.clone();
    let configure = move |builder: flowledger::Builder| {
        builder.extension(given.clone()).extension_grace(Duration::from_millis(50))
    };
    (World::with(configure).await, echo)
}

async fn read<E: Extension<State: Clone>>(flow: &Flow) -> E::State {
    let handle = flow.extension::<E>(WorkflowId::default());
    tokio::time::timeout(MINUTE, handle.read(Clone::clone)).await.unwrap().unwrap()
}

/// What is stored, whether or not the ledger still runs.
async fn records(world: &World) -> Vec<Record> {
    let journal = world.storage().place("workflows/default").journal;
    let (mut all, mut after) = (Vec::new(), Seq::ZERO);
    loop {
        let page = journal.read(after, flowledger::journal::Reach::Written).await.unwrap();
        if page.records.is_empty() {
            return all;
        }
        after = after.plus(page.records.len());
        for json in page.records.iter() {
            let mut commit: Value = serde_json::from_slice(json).unwrap();
            if let Event::Extension(record) =
                Event::deserialize(commit["events"][0].take()).unwrap()
            {
                all.push(*record);
            }
        }
    }
}

async fn echoes(world: &World) -> Vec<String> {
    records(world).await.iter().flat_map(|record| record.decode::<Echo>().unwrap()).collect()
}

pub(crate) async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(MINUTE, wait).await.unwrap();
}

fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("c{number}")).collect()
}

fn start_all(world: &World, calls: &[String]) {
    calls.iter().for_each(|call| world.flow.observe(step(&format!("pre {call}"))).unwrap());
}

#[tokio::test]
async fn replay_applies_each_event_right_after_its_cause_and_never_reacts() {
    let (mut world, echo) = echoing().await;
    start_all(&world, &numbered(3));
    let live = read::<Echo>(&world.flow).await;
    assert_eq!(live.join(" "), "c0 <c0> c1 <c1> c2 <c2>");
    let stored = records(&world).await;
    assert_eq!((stored[0].version, stored.last().unwrap().cursor), (1, Some(Seq(3))));

    world.cut_power().await;
    assert_eq!(read::<Echo>(&world.flow).await, live);
    assert_eq!(*echo.reacted.lock(), numbered(3));
    assert_eq!(echoes(&world).await, numbered(3));
}

#[tokio::test]
async fn a_late_extension_starts_at_the_first_commit() {
    let mut world = World::new().await;
    world.play("pre c0; pre c1").await;
    world.flow.shutdown().await.unwrap();
    world.flow = world.builder().extension(Echo::default()).open().await.unwrap();
    assert_eq!(read::<Echo>(&world.flow).await.join(" "), "c0 <c0> c1 <c1>");
}

#[tokio::test]
async fn a_stalled_extension_holds_nothing_up_and_catches_up_from_the_journal() {
    let (world, echo) = echoing().await;
    let calls = [vec!["hold".to_owned()], numbered(17_000)].concat();
    start_all(&world, &calls);
    world.flow.flush().await.unwrap();
    assert_eq!(world.flow.metrics().extensions[0].lag, 17_001);

    let handle = world.session("s1").extension::<Echo>();
    let mut reading = Box::pin(handle.read(Vec::len));
    assert!(futures_util::poll!(&mut reading).is_pending());
    world.clock.advance(MINUTE).await;
    assert_eq!(reading.await.unwrap_err().code(), "extension");

    echo.released.send_replace(true);
    read::<Echo>(&world.flow).await;
    assert_eq!(echoes(&world).await, calls);
    read::<Echo>(&world.flow).await;
    assert_eq!(world.flow.metrics().extensions[0].lag, 0);
}

#[tokio::test]
async fn a_shutdown_leaves_a_stalled_extension_at_its_cursor() {
    let (mut world, echo) = echoing().await;
    let calls = ["a", "hold", "b"].map(String::from);
    start_all(&world, &calls);
    world.flow.shutdown().await.unwrap();
    assert_eq!(echoes(&world).await, ["a"]);

    echo.released.send_replace(true);
    world.reopen().await;
    world.flow.shutdown().await.unwrap();
    assert_eq!(echoes(&world).await, calls);
    assert_eq!(*echo.reacted.lock(), calls);
}

#[tokio::test]
async fn a_reaction_that_panics_is_tried_again_with_pauses() {
    let (world, echo) = echoing().await;
    let calls = ["a", "panic", "b"].map(String::from);
    start_all(&world, &calls);
    until(async || world.flow.metrics().extensions[0].faults == 2).await;
    world.play("post a foreground").await;
    assert_eq!(world.flow.metrics().extensions[0].faults, 2);

    echo.released.send_replace(true);
    world.clock.advance(Duration::from_secs(1)).await;
    assert_eq!(read::<Echo>(&world.flow).await.join(" "), "a <a> panic <panic> b <b>");
    assert_eq!(echoes(&world).await, calls);
    assert_eq!(world.flow.counters().recoveries, 0);
}

#[tokio::test]
async fn a_projection_that_a_panic_left_half_done_is_rebuilt() {
    static HAS_PANICKED: AtomicBool = AtomicBool::new(false);
    struct Brittle;
    impl Extension for Brittle {
        const NAME: &str = "brittle";
        type Event = ();
        type State = Vec<String>;
        fn observe(state: &mut Vec<String>, commit: Commit<'_>) {
            state.extend(started(commit));
            assert!(state.len() < 2 || HAS_PANICKED.swap(true, SeqCst));
        }
    }
    let world = World::with(|builder| builder.extension(Brittle)).await;
    start_all(&world, &numbered(3));
    assert_eq!(read::<Brittle>(&world.flow).await, numbered(3));
    assert_eq!(world.flow.metrics().extensions[0].faults, 1);
}

#[tokio::test]
async fn failed_writes_neither_lose_nor_repeat_an_event() {
    for failed_syncs in 0..5 {
        let (mut world, echo) = echoing().await;
        world.play("pre hold; pre b").await;
        world.disk.fail_syncs(failed_syncs);
        world.disk.set_full(failed_syncs == 0);
        echo.released.send_replace(true);
        until(async || world.flow.counters().recoveries > 0).await;
        world.disk.set_full(false);
        until(async || {
            world.clock.advance(Duration::from_secs(1)).await;
            world.flow.flush().await.is_ok() && world.flow.metrics().extensions[0].lag == 0
        })
        .await;
        world.play("pre c").await;
        assert_eq!(read::<Echo>(&world.flow).await.join(" "), "hold <hold> b <b> c <c>");
        world.cut_power().await;
        read::<Echo>(&world.flow).await;
        assert_eq!(echoes(&world).await, ["hold", "b", "c"], "{failed_syncs} failed syncs");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn power_cuts_neither_lose_nor_repeat_an_event() {
    let (mut world, _) = echoing().await;
    for call in numbered(60) {
        world.play(&format!("pre {call}")).await;
        world.cut_power().await;
    }
    assert_eq!(read::<Echo>(&world.flow).await.len(), 120);
    assert_eq!(echoes(&world).await, numbered(60));
}

/// Appends an event for every commit that it is shown.
struct Chatty<const FOLLOWS: bool>;

impl<const FOLLOWS: bool> Extension for Chatty<FOLLOWS> {
    const NAME: &str = if FOLLOWS { "second" } else { "first" };
    const FOLLOWS: &[&str] = if FOLLOWS { &["first"] } else { &[] };
    type Event = ();
    type State = u32;

    fn observe(shown: &mut u32, _: Commit<'_>) {
        *shown += 1;
    }

    async fn react(&self, _: &u32, _: Commit<'_>) -> Result<Vec<()>, Fault> {
        Ok(vec![()])
    }
}

#[tokio::test]
async fn extensions_do_not_keep_each_other_writing() {
    let world = World::with(|builder| {
        builder.extension(Chatty::<false>).extension(Chatty::<true>).extension(Echo::default())
    })
    .await;
    world.play("pre a; post a foreground").await;
    let mut lengths = Vec::new();
    for _ in 0..6 {
        read::<Echo>(&world.flow).await;
        let shown =
            (read::<Chatty<false>>(&world.flow).await, read::<Chatty<true>>(&world.flow).await);
        let stored = records(&world).await;
        let by_first = stored.iter().filter(|record| record.name == "first").count() as u32;
        assert_eq!(shown, (2, 2 + by_first));
        lengths.push(stored.len());
        world.clock.advance(MINUTE).await;
    }
    assert_eq!(lengths[2], lengths[5], "{lengths:?}");
    let cursor = records(&world).await.into_iter().rfind(|record| record.name == "echo").unwrap();
    assert!(cursor.events.is_empty(), "a cursor with no events is stored after a while");
}

#[tokio::test]
async fn bad_registrations_are_refused() {
    struct Misnamed;
    impl Extension for Misnamed {
        const NAME: &str = "../up";
        type Event = ();
        type State = ();
    }
    let builder = || Flow::builder(Storage::memory());
    for (builder, problem) in [
        (builder().extension(Misnamed), "needs a name"),
        (builder().extension(Echo::default()).extension(Echo::default()), "twice"),
        (builder().extension(Chatty::<true>).extension(Chatty::<false>), "after \"first\""),
    ] {
        assert!(builder.open().await.unwrap_err().to_string().contains(problem), "{problem}");
    }
    let absent = builder().open().await.unwrap().extension::<Echo>(WorkflowId::default());
    assert_matches!(absent.read(|_| ()).await, Err(Error::Extension { name: "echo", .. }));
    assert_matches!(absent.append(Vec::new()).await, Err(Error::Extension { .. }));
}

#[tokio::test]
async fn reopening_starts_at_the_snapshot_unless_it_is_damaged_or_of_another_layout() {
    static OBSERVED: AtomicUsize = AtomicUsize::new(0);
    struct Tally<const LAYOUT: u32>;
    impl<const LAYOUT: u32> Extension for Tally<LAYOUT> {
        const NAME: &str = "tally";
        const LAYOUT: u32 = LAYOUT;
        type Event = ();
        type State = usize;
        fn observe(count: &mut usize, commit: Commit<'_>) {
            *count += started(commit).count();
            OBSERVED.fetch_add(1, SeqCst);
        }
    }
    async fn reopen<const LAYOUT: u32>(dir: &std::path::Path, calls: usize) -> (usize, usize) {
        let flow = Flow::builder(dir).resume().extension(Tally::<LAYOUT>).open().await.unwrap();
        numbered(calls).iter().for_each(|id| flow.observe(step(&format!("pre {id}"))).unwrap());
        let count = read::<Tally<LAYOUT>>(&flow).await;
        flow.shutdown().await.unwrap();
        (count, OBSERVED.swap(0, SeqCst))
    }
    let dir = tempfile::tempdir().unwrap();
    assert_eq!(reopen::<1>(dir.path(), 300).await, (300, 300));
    assert_eq!(reopen::<1>(dir.path(), 302).await, (302, 2));
    assert_eq!(reopen::<2>(dir.path(), 0).await, (302, 302));
    assert_eq!(reopen::<2>(dir.path(), 0).await, (302, 0));

    let file = dir.path().join("workflows/default/extensions/tally.snapshot");
    let sound = std::fs::read(&file).unwrap();
    std::fs::write(&file, &sound[1..]).unwrap();
    assert_eq!(flowledger::verify(dir.path()).await.unwrap().damage[0].file, file);
    assert_eq!(reopen::<2>(dir.path(), 0).await, (302, 302));

    let other = tempfile::tempdir().unwrap();
    let stray = other.path().join(file.strip_prefix(dir.path()).unwrap());
    std::fs::create_dir_all(stray.parent().unwrap()).unwrap();
    std::fs::write(stray, sound).unwrap();
    assert_eq!(reopen::<2>(other.path(), 5).await, (5, 5));
}

#[derive(Serialize, Deserialize)]
struct Note(Value);

struct Notes<const VERSION: u32>;

impl<const VERSION: u32> Extension for Notes<VERSION> {
    const NAME: &str = "notes";
    const VERSION: u32 = VERSION;
    type Event = Note;
    type State = Vec<String>;

    fn evolve(notes: &mut Vec<String>, Note(note): Note) {
        notes.push(note.to_string());
    }

    fn upgrade(version: u32, event: &Value) -> Result<Note, Fault> {
        Ok(Note(json!([version, event])))
    }
}

#[tokio::test]
async fn old_events_are_upgraded_and_newer_ones_stop_the_extension_alone() {
    let storage = Storage::memory();
    let (builder, workflow) = (|| Flow::builder(storage.clone()), WorkflowId::default);
    let flow = builder().extension(Notes::<1>).open().await.unwrap();
    flow.extension::<Notes<1>>(workflow()).append(vec![Note(json!(7))]).await.unwrap();
    flow.shutdown().await.unwrap();

    let flow = builder().extension(Notes::<2>).open().await.unwrap();
    flow.extension::<Notes<2>>(workflow()).append(vec![Note(json!(8))]).await.unwrap();
    assert_eq!(read::<Notes<2>>(&flow).await, ["[1,7]", "8"]);
    flow.shutdown().await.unwrap();

    let flow = builder().extension(Notes::<1>).open().await.unwrap();
    until(async || flow.metrics().extensions[0].faults > 0).await;
    flow.record(step("pre a")).await.unwrap();
    flow.shutdown().await.unwrap();
}

#[tokio::test]
async fn an_event_that_replay_could_not_read_is_refused() {
    let mut world = World::with(|builder| builder.extension(Notes::<1>)).await;
    let notes = world.session("s1").extension::<Notes<1>>();
    let nested = |depth| (0..depth).fold(json!(0), |inner, _| json!([inner]));
    let reserved_key = json!({ "$serde_json::private::RawValue": 1 });
    for note in [nested(65), nested(200), json!("x".repeat(300_000)), reserved_key] {
        assert_eq!(notes.append(vec![Note(note)]).await.unwrap_err().code(), "extension");
    }
    notes.append(vec![Note(nested(64)), Note(json!({ "n": u64::MAX }))]).await.unwrap();
    let live = read::<Notes<1>>(&world.flow).await;
    world.cut_power().await;
    assert_eq!((live.len(), read::<Notes<1>>(&world.flow).await), (2, live));
}
