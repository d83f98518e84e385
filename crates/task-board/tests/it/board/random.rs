//! Random actions, host trouble and restarts.

use std::{collections::HashMap, time::Duration};

use flowledger_task_board::{
    Actor, Filter, Goal, Permission, Status, Task, TurnEnd, Verdict, testkit::Call,
};
use proptest::{prelude::*, sample::select};
use serde_json::{Value, json};

use super::world::*;

const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
const DEPTH_LIMIT: usize = 2;

#[derive(Debug, Clone)]
enum Step {
    Act(Value),
    EndTurn(&'static str, TurnEnd),
    Advance(u64),
    /// Calls of this kind hang until the next restart.
    Stall(Call),
    Restart {
        clean: bool,
    },
}

fn action() -> impl Strategy<Value = Value> {
    let name = || select(&NAMES[..]);
    let fields = || {
        select(vec![
            json!({}),
            json!({ "teamRun": true }),
            json!({ "reuseSession": true }),
            json!({ "permission": "workspace-write" }),
            json!({ "tags": [{ "name": "t" }] }),
            json!({ "tags": [{ "name": "u" }], "hidden": true }),
        ])
    };
    let kinds = ["delete", "archive", "restore", "confirm-permission", "settle"];
    let imported = (name(), name(), 0..4_u8, any::<bool>()).prop_map(|(name, parent, source, archived)| {
        let execution = json!({ "id": format!("x{source}"), "startedAt": 1, "sessionId": format!("old-{name}") });
        let row = json!({
            "id": name, "title": name, "description": "", "prompt": "", "status": "running", "parentId": parent,
            "createdAt": 1, "updatedAt": 4e12 as i64, "archivedAt": archived.then_some(1), "executions": [execution],
        });
        json!({ "kind": "import", "sourceId": source.to_string(), "tasks": [row] })
    });
    prop_oneof![
        8 => (name(), proptest::option::of(name()), fields()).prop_map(|(name, parent, mut input)| {
            input["parentId"] = parent.into();
            create(name, input)
        }),
        2 => (name(), fields()).prop_map(|(name, patch)| update(name, patch)),
        4 => (name(), proptest::option::weighted(0.9, name())).prop_map(|(name, parent)| set_parent(name, parent)),
        6 => name().prop_map(|name| on("run", name)),
        5 => (select(kinds.to_vec()), name()).prop_map(|(kind, name)| on(kind, name)),
        1 => (name(), select(&Status::ALL[..])).prop_map(|(name, to)| move_to(name, &to.to_string())),
        1 => name().prop_map(|name| json!({ "kind": "set-schedule", "taskId": name, "enabled": true, "cron": "*/5 * * * *" })),
        1 => select(vec![("t", "u"), ("u", "t")]).prop_map(|(from, to)| json!({ "kind": "rename-tag", "from": from, "to": to })),
        1 => imported,
    ]
}

fn step() -> impl Strategy<Value = Step> {
    let turns = vec![
        TurnEnd::completed(),
        TurnEnd::because("error"),
        TurnEnd::completed().with_goal(Goal::Active),
    ];
    prop_oneof![
        24 => action().prop_map(Step::Act),
        8 => (select(&NAMES[..]), select(turns)).prop_map(|(name, turn)| Step::EndTurn(name, turn)),
        2 => (1..700_u64).prop_map(Step::Advance),
        1 => select(STALLABLE.to_vec()).prop_map(Step::Stall),
        2 => any::<bool>().prop_map(|clean| Step::Restart { clean }),
    ]
}

const STALLABLE: [Call; 5] =
    [Call::CreateSession, Call::SetPermission, Call::Prompt, Call::ArmGoal, Call::SpawnTeammate];

fn check_rules(tasks: &[Task], has_imports: bool) {
    let by_id: HashMap<_, _> = tasks.iter().map(|task| (&task.id, task)).collect();
    let parent = |task: &Task| task.parent_id.as_ref().map(|id| by_id[id]);
    for task in tasks {
        let depth = std::iter::successors(parent(task), |it| parent(it)).take(NAMES.len()).count();
        assert!(
            depth < if has_imports { NAMES.len() } else { DEPTH_LIMIT + 1 },
            "{} is too deep",
            task.id
        );
        assert!(task.is_archived() || !parent(task).is_some_and(Task::is_archived));
        assert!(task.executions.iter().filter(|it| it.is_open()).count() <= 1);
        assert!(!task.is_busy() || task.status == Status::Running && !task.is_archived());
        for execution in &task.executions {
            let succeeded = Some(Verdict::Succeeded);
            assert!(execution.result != succeeded || execution.own_result == succeeded);
        }
    }
    let open = tasks.iter().filter_map(Task::open_execution);
    let launched = open.filter(|it| {
        it.is_working() && !it.is_teammate() && it.targets.is_some() && it.deadline_at.is_some()
    });
    assert!(launched.count() <= 2);
}

/// The indexes must give what a look at every card gives.
async fn check_listings(world: &World) {
    let (_, all) = world.dump().await;
    for name in NAMES {
        let is_there = world.board.task(&id(name)).await.is_ok();
        assert_eq!(all.iter().any(|task| task.id == name), is_there);
    }
    let shown = || all.iter().filter(|task| !task.is_archived() && !task.hidden);
    let check = async |filter: Filter, holds: &dyn Fn(&Task) -> bool| {
        let expected: Vec<_> = shown().filter(|task| holds(task)).map(|task| &task.id).collect();
        let listing = world.board.list(Filter { limit: Some(2), ..filter }).await.unwrap();
        assert_eq!(listing.total, expected.len());
        assert!(listing.tasks.iter().map(|card| &card.task.id).eq(expected.into_iter().take(2)));
    };
    let is_tagged = |task: &Task| task.tags.iter().any(|tag| tag.name == "t");
    check(Filter { roots_only: true, ..Filter::default() }, &|task| task.parent_id.is_none()).await;
    check(Filter { tag: Some("t".into()), ..Filter::default() }, &is_tagged).await;
    let under_a = Filter { parent_id: Some(id("a")), tag: Some("t".into()), ..Filter::default() };
    check(under_a, &|task| task.parent_id == Some(id("a")) && is_tagged(task)).await;

    let summary = world.board.summary().await.unwrap();
    for (status, count) in summary.counts {
        assert_eq!(count, shown().filter(|task| task.status == status).count());
    }
    assert_eq!(summary.archived, all.iter().filter(|task| task.is_archived()).count());
    let has_error = |task: &Task| task.schedule.as_ref().is_some_and(|it| it.error.is_some());
    let any_error = all.iter().any(|task| !task.is_archived() && has_error(task));
    assert_eq!(summary.scheduler_error.is_some(), any_error);
}

async fn restart(world: &mut World, clean: bool) {
    let (host, before) = (world.options.host.take(), world.dump().await);
    if clean {
        world.board.shutdown().await.unwrap();
    } else {
        world.crash().await;
    }
    STALLABLE.iter().for_each(|call| world.host.set_stalled(*call, false));
    world.reopen().await;
    assert_eq!(world.dump().await, before, "a replay must equal the live state");
    world.options.host = host;
    world.restart().await;
}

async fn play(steps: Vec<Step>) {
    let mut world = World::new().await;
    world
        .configure(|settings| {
            settings.max_subtask_depth = DEPTH_LIMIT;
            settings.max_running = Some(2.try_into().unwrap());
            settings.run_deadline = Some(Duration::from_secs(1000));
        })
        .await;
    let (mut has_imports, mut has_confirmed) = (false, false);
    for step in steps {
        match step {
            Step::Act(action) => {
                has_imports |= action["kind"] == "import";
                has_confirmed |= action["kind"] == "confirm-permission";
                let before = world.dump().await;
                if let Err(error) = world.try_as(Actor::Person, action).await {
                    assert!(
                        matches!(error, flowledger_task_board::BoardError::Refused(_)),
                        "{error}"
                    );
                    assert_eq!(world.dump().await, before);
                }
            }
            Step::EndTurn(name, turn) => {
                drop(world.host.end_turn(&world.board, &id(name), turn).await)
            }
            Step::Advance(seconds) => world.advance(seconds).await,
            Step::Stall(call) => world.host.set_stalled(call, true),
            Step::Restart { clean } => restart(&mut world, clean).await,
        }
        check_rules(&world.dump().await.1, has_imports);
        check_listings(&world).await;
        let is_raised = |it: &flowledger_task_board::testkit::ScriptedSession| {
            it.permission > Some(Permission::ReadOnly)
        };
        assert!(
            has_confirmed || !world.host.edit(|script| script.sessions.values().any(is_raised))
        );
    }

    restart(&mut world, false).await;
    // Each round frees slots for queued members.
    for _ in NAMES {
        for task in world.dump().await.1 {
            world.end(task.id.as_str(), "completed").await;
        }
    }
    assert!(world.dump().await.1.iter().all(|task| !task.is_busy()));
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, cases: ProptestConfig::default().cases / 2, ..Default::default() })]

    #[test]
    fn lineage_holds_and_no_run_stays_open_once_every_session_has_ended(steps in prop::collection::vec(step(), 20..120)) {
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(play(steps));
    }
}
