//! Repeats, early endings and restarts at any point give the result of the clean history.

use proptest::{prelude::*, test_runner::RngSeed};

use crate::world::{World, step};

#[derive(Debug, Clone)]
struct Call {
    mode: u8,
    fails: bool,
    ends_early: bool,
}

#[derive(Debug, Clone, Copy)]
enum Upset {
    None,
    /// Says again one of the signals so far.
    Repeat(prop::sample::Index),
    PowerCut,
    /// Closes with enough commits behind it for a snapshot.
    Snapshot,
    FailedSync,
    /// Loses all that is running. Every ending still comes.
    HostRestart,
}

/// The signals of one call in their clean order, and what its dispatch comes to.
fn story(n: usize, Call { mode, fails, .. }: &Call) -> (Vec<String>, String) {
    let (word, status) = if *fails { ("failed", "error") } else { ("completed", "ok") };
    let mut signals = vec![format!("pre c{n} label{n}")];
    signals.extend(match mode {
        0 => vec![format!("post c{n} {} k{n}", if *fails { "error" } else { "foreground" })],
        1 => vec![format!("post c{n} background k{n} job=j{n}"), format!("job j{n} {word}")],
        _ => vec![format!("post c{n} continuable k{n}"), format!("done k{n} {word} n{n}")],
    });
    (
        signals.iter().map(|signal| format!("s{}: {signal}", n % 2)).collect(),
        format!("c{n} {status} k{n}"),
    )
}

async fn play(
    calls: &[Call],
    turns: &[(prop::sample::Index, Upset)],
) -> (Vec<String>, Vec<String>) {
    let (mut pending, mut expected): (Vec<_>, Vec<_>) =
        calls.iter().enumerate().map(|(n, call)| story(n, call)).unzip();
    for (signals, _) in pending.iter_mut().zip(calls).filter(|(_, call)| call.ends_early) {
        let last = signals.len() - 1;
        signals.swap(last - 1, last);
    }
    let (mut world, mut said) = (World::new().await, Vec::<String>::new());
    for (turn, (choice, upset)) in turns.iter().cycle().enumerate() {
        pending.retain(|signals| !signals.is_empty());
        if pending.is_empty() {
            break;
        }
        said.push(choice.get_mut(&mut pending).remove(0));
        world.flow.observe(step(&said[turn])).unwrap();
        match upset {
            Upset::None => {}
            Upset::Repeat(which) => world.flow.observe(step(which.get::<String>(&said))).unwrap(),
            Upset::FailedSync => {
                world.disk.fail_syncs(1);
                world.flow.flush().await.unwrap();
                world.disk.fail_syncs(0);
            }
            // An ending that comes when its call is no longer in flight must not be paired with it.
            Upset::HostRestart
                if pending.iter().any(|rest| {
                    rest.len() == 2 && !rest[0].contains("pre") && rest[1].contains("post")
                }) => {}
            Upset::HostRestart => world.play("restart").await,
            Upset::PowerCut => {
                world.flow.flush().await.unwrap();
                world.cut_power().await;
            }
            Upset::Snapshot => {
                (0..130).for_each(|seq| {
                    world.flow.observe(step(&format!("filler{turn}: log {seq}"))).unwrap()
                });
                world.reopen().await;
            }
        }
    }
    let mut found: Vec<_> = world.summary().await.split("; ").map(str::to_owned).collect();
    found.sort();
    expected.sort();
    let endings = world.rows().await.iter().filter(|row| row["kind"] == "settle").count();
    assert_eq!(endings, calls.len(), "a dispatch ends exactly once");
    (found, expected)
}

fn upset() -> impl Strategy<Value = Upset> {
    prop_oneof![
        6 => Just(Upset::None),
        6 => any::<prop::sample::Index>().prop_map(Upset::Repeat),
        2 => Just(Upset::PowerCut),
        1 => Just(Upset::Snapshot),
        1 => Just(Upset::FailedSync),
        1 => Just(Upset::HostRestart),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_upset_history_gives_the_clean_result(
        calls in prop::collection::vec(
            (0..3u8, any::<bool>(), any::<bool>()).prop_map(|(mode, fails, ends_early)| Call { mode, fails, ends_early }),
            1..7,
        ),
        turns in prop::collection::vec((any::<prop::sample::Index>(), upset()), 1..20),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let (found, expected) = runtime.block_on(play(&calls, &turns));
        prop_assert_eq!(found, expected);
    }
}
