use flowledger_task_board::{
    Status,
    acceptance::{Stage, scripted::ScriptedJudge as Judge},
};
use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::json;

use super::world::World;

#[derive(Debug, Clone, Copy)]
enum Step {
    Pass,
    Fail,
    Outage,
    Edit,
    Complete,
    Reset,
    Restart,
}
use Step::{Complete, Edit, Fail, Outage, Pass, Reset, Restart};

async fn play(steps: Vec<Step>) {
    let mut world = World::running(json!({})).await;
    let mut last_event = 0;
    for step in steps {
        match step {
            Pass => drop(world.judged(Judge::passes).await),
            Fail => drop(world.judged(Judge::fails).await),
            Outage => drop(world.judged(Judge::is_down).await),
            Edit if world.status().await == Status::Running => {
                world.edits();
                last_event += 1;
            }
            Edit => {}
            Complete => drop(world.complete().await),
            Reset => drop(world.ask("reset-acceptance").await),
            Restart => {
                let before = world.record().await;
                world.restart().await;
                assert_eq!(world.record().await, before);
            }
        }
        let record = world.record().await;
        let verdicts = || record.attempts.iter().filter(|it| it.stage == Stage::Quality);
        assert!(verdicts().count() <= 4 && verdicts().filter(|it| !it.passed).count() <= 2);
        assert!(record.anomalies() <= 2);
        let last = record.attempts.last();
        match world.status().await {
            Status::Done => {
                let pass = last.filter(|last| last.passed).expect("done needs a pass");
                assert_eq!(pass.evidence.to_seq.unwrap_or_default(), last_event);
            }
            Status::Failed => assert!(last.is_none_or(|last| last.stage == Stage::Quality)),
            _ => {}
        }
    }
}

proptest! {
    #[test]
    fn done_means_a_pass_on_all_the_work_and_an_anomaly_never_fails_it(
        steps in vec(select(&[Pass, Pass, Fail, Outage, Edit, Edit, Complete, Reset, Restart][..]), 0..16),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(play(steps));
    }
}
