use serde_json::{Value, json};

use super::world::*;

#[tokio::test]
async fn restoring_a_subtask_restores_its_ancestors_but_not_its_siblings_or_schedules() {
    let world = World::new().await;
    world
        .family("p", json!({ "schedule": { "enabled": true, "cron": "@daily" } }), &["a", "b"])
        .await;
    world.act(on("archive", "p")).await;
    world.act(on("restore", "a")).await;

    let (_, tasks) = world.dump().await;
    assert_eq!(
        tasks.iter().map(|task| task.is_archived()).collect::<Vec<_>>(),
        [false, false, true]
    );
    let schedule = tasks[0].schedule.as_ref().unwrap();
    assert_eq!((schedule.enabled, schedule.next_run_at), (false, None));
    assert_eq!(world.run("p").await, ["p", "a"]);
}

#[tokio::test]
async fn a_lower_depth_limit_binds_new_links_only() {
    let mut world = World::new().await;
    world.configure(|settings| settings.max_subtask_depth = 3).await;
    world.chain(&["a", "b", "c"]).await;
    world.options.settings.max_subtask_depth = 1;
    world.restart().await;

    assert_eq!(world.task("c").await.parent_id, Some(id("b")));
    assert_eq!(world.refusal(create("d", json!({ "parentId": "c" }))).await, "depth-exceeded");
    world.run("c").await;
    assert_eq!(world.refusal(on("archive", "a")).await, "busy");
    world.end("c", "completed").await;
    assert_eq!(world.run("a").await, ["a", "b", "c"]);
}

#[tokio::test]
async fn a_link_counts_the_height_of_the_moved_subtree() {
    let mut world = World::new().await;
    world.configure(|settings| settings.max_subtask_depth = 2).await;
    world.chain(&["a", "b"]).await;
    world.chain(&["x", "y"]).await;
    assert_eq!(world.refusal(set_parent("x", "b")).await, "depth-exceeded");
    assert_eq!(world.refusal(set_parent("a", "b")).await, "cycle");
    world.act(set_parent("x", "a")).await;
    assert_eq!(world.board.task(&id("y")).await.unwrap().depth, 2);
    world.act(set_parent("x", Value::Null)).await;
    assert_eq!(world.board.task(&id("a")).await.unwrap().subtasks, [id("b")]);
}

#[tokio::test]
async fn the_depth_limit_is_clamped() {
    let mut world = World::new().await;
    world.configure(|settings| settings.max_subtask_depth = 9).await;
    world.chain(&["a", "b", "c", "d"]).await;
    assert_eq!(world.refusal(create("e", json!({ "parentId": "d" }))).await, "depth-exceeded");
}

#[tokio::test]
async fn pins_are_copied_at_creation_and_inherited_at_the_start_but_never_from_a_handover() {
    let world = World::new().await;
    world
        .family("p", json!({ "workspaceId": "first", "handover": { "mode": "handed" } }), &["a"])
        .await;
    world.act(update("p", json!({ "workspaceId": "second", "model": "acme/m" }))).await;
    world.run("p").await;

    let (parent, subtask) = (world.session("p#1"), world.session("a#1"));
    assert_eq!(
        (parent.workspace_id.unwrap(), parent.mode.unwrap()),
        ("second".into(), "handed".into())
    );
    assert_eq!(
        (subtask.workspace_id.unwrap(), subtask.mode, subtask.model.unwrap()),
        ("first".into(), None, "acme/m".into())
    );
}
