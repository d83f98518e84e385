use flowledger_task_board::{Actor, Permission};
use serde_json::json;

use super::world::*;

const WRITE: &str = "workspace-write";
const FULL: &str = "danger-full-access";

#[tokio::test]
async fn one_unconfirmed_member_refuses_the_whole_run() {
    let world = World::new().await;
    world.card("p", json!({})).await;
    world.card("a", json!({ "parentId": "p", "permission": FULL })).await;
    world.act(on("confirm-permission", "p")).await;
    assert_eq!(world.refusal(on("run", "p")).await, "confirmation-required");
    assert!(world.board.task(&id("a")).await.unwrap().permission_pending);

    world.act(on("confirm-permission", "a")).await;
    world.run("p").await;
    assert_eq!(world.session("p#1").permission, Some(Permission::ReadOnly));
    assert_eq!(world.session("a#1").permission, Some(Permission::DangerFullAccess));
}

#[tokio::test]
async fn a_confirmation_covers_only_the_subtasks_that_were_there() {
    let world = World::new().await;
    world.card("p", json!({ "permission": WRITE })).await;
    world.act(on("confirm-permission", "p")).await;
    world.card("a", json!({ "parentId": "p" })).await;
    assert_eq!(world.refusal(on("run", "a")).await, "confirmation-required");
    assert_eq!(world.refusal(on("run", "p")).await, "confirmation-required");

    world.act(on("confirm-permission", "p")).await;
    world.run("a").await;
    assert_eq!(world.session("a#1").permission, Some(Permission::WorkspaceWrite));
    let subtask = world.task("a").await;
    assert_eq!((subtask.permission, subtask.permission_confirmed_at), (None, None));
}

#[tokio::test]
async fn confirming_a_subtask_covers_the_level_that_it_then_inherits() {
    let world = World::new().await;
    world.family("p", json!({ "permission": WRITE }), &["a"]).await;
    world.act(on("confirm-permission", "a")).await;
    world.run("a").await;
    world.end("a", "completed").await;
    world.act(update("p", json!({ "permission": FULL }))).await;
    assert_eq!(world.refusal(on("run", "a")).await, "confirmation-required");
}

#[tokio::test]
async fn the_baseline_is_read_at_every_check() {
    let mut world = World::new().await;
    world.card("oak", json!({ "permission": WRITE })).await;
    assert_eq!(world.refusal(on("run", "oak")).await, "confirmation-required");
    world.host.edit(|script| script.default_permission = Some(Permission::WorkspaceWrite));
    world.run("oak").await;
    world.end("oak", "completed").await;
    world
        .configure(|settings| settings.session_default_permission = Some(Permission::ReadOnly))
        .await;
    assert_eq!(world.refusal(on("run", "oak")).await, "confirmation-required");
}

#[tokio::test]
async fn a_change_of_level_content_or_members_voids_a_confirmation() {
    let tag = json!([{ "name": "t", "promptPrefix": "Be brief." }]);
    for (actor, action, survives) in [
        (Actor::Person, update("p", json!({ "permission": WRITE, "title": "p" })), true),
        (Actor::Person, update("p", json!({ "workspaceId": "other" })), true),
        (Actor::Agent, move_to("a", "backlog"), true),
        (Actor::Agent, update("lone", json!({ "prompt": "Other." })), true),
        (Actor::Agent, update("p", json!({ "workspaceId": "other" })), false),
        (Actor::Agent, update("p", json!({ "teamRun": true })), false),
        (Actor::Person, update("p", json!({ "permission": FULL })), false),
        (Actor::Person, update("p", json!({ "prompt": "Other." })), false),
        (Actor::Person, update("p", json!({ "tags": tag })), false),
        (Actor::Person, update("p", json!({ "handover": { "references": [] } })), false),
        (Actor::Person, update("a", json!({ "prompt": "Other." })), false),
        (Actor::Person, json!({ "kind": "rename-tag", "from": "t", "to": "u" }), false),
        (Actor::Person, set_parent("lone", "p"), false),
        (Actor::Person, set_parent("a", "lone"), false),
        (Actor::Person, on("delete", "a"), false),
        (Actor::Person, on("archive", "a"), false),
        (Actor::Person, on("restore", "shelved"), false),
    ] {
        let world = World::new().await;
        world.family("p", json!({ "permission": WRITE }), &["shelved"]).await;
        world.card("a", json!({ "parentId": "p", "tags": tag })).await;
        world.card("lone", json!({})).await;
        world.act(on("archive", "shelved")).await;
        world.act(on("confirm-permission", "p")).await;

        world.try_as(actor, action.clone()).await.unwrap();
        assert_eq!(world.task("p").await.permission_confirmed_at.is_some(), survives, "{action}");
        assert_eq!(world.try_as(Actor::Agent, on("run", "p")).await.is_ok(), survives, "{action}");
    }
}

#[tokio::test]
async fn an_update_never_uncovers_the_pin_that_a_handover_masks() {
    let world = World::new().await;
    world.card("oak", json!({ "permission": FULL, "handover": { "permission": WRITE } })).await;
    world.act(on("confirm-permission", "oak")).await;
    world.act(update("oak", json!({ "tags": [{ "name": "t" }] }))).await;
    assert_eq!(world.refusal(on("run", "oak")).await, "confirmation-required");

    world.act(on("confirm-permission", "oak")).await;
    world.run("oak").await;
    assert_eq!(world.session("oak#1").permission, Some(Permission::WorkspaceWrite));
}

#[tokio::test]
async fn a_teammate_may_not_pin_more_than_its_lead_holds() {
    let world = World::new().await;
    world.card("p", json!({ "teamRun": true })).await;
    world.card("a", json!({ "parentId": "p", "permission": WRITE })).await;
    world.act(on("confirm-permission", "a")).await;
    assert_eq!(world.refusal(on("run", "p")).await, "subtask-pin");

    world.act(update("p", json!({ "permission": WRITE }))).await;
    assert_eq!(world.refusal(on("run", "p")).await, "confirmation-required");
    world.act(on("confirm-permission", "p")).await;
    world.run("p").await;
    assert_eq!(world.session("a#1").lead, Some(session("p#1")));
}

#[tokio::test]
async fn only_a_person_confirms_and_no_agent_loosens_a_check() {
    let world = World::new().await;
    world.card("oak", json!({ "permission": WRITE })).await;
    for (actor, action) in [
        (Actor::Host, on("confirm-permission", "oak")),
        (Actor::Agent, on("confirm-permission", "oak")),
        (Actor::Agent, update("oak", json!({ "goalRun": false }))),
        (Actor::Agent, update("oak", json!({ "skipVerification": true }))),
        (Actor::Agent, update("oak", json!({ "handover": { "permission": "read-only" } }))),
        (Actor::Agent, create("elm", json!({ "goalRun": false }))),
        (Actor::Agent, json!({ "kind": "import", "sourceId": "s", "tasks": [] })),
    ] {
        assert_eq!(world.try_as(actor, action).await.unwrap_err().code(), "forbidden");
    }
    world.try_as(Actor::Host, update("oak", json!({ "goalRun": false }))).await.unwrap();
}

#[tokio::test]
async fn a_queued_run_sends_what_was_confirmed() {
    let mut world = World::new().await;
    world.configure(|settings| settings.max_running = Some(1.try_into().unwrap())).await;
    world.card("first", json!({})).await;
    world.card("oak", json!({ "permission": WRITE })).await;
    world.act(on("confirm-permission", "oak")).await;
    world.run("first").await;
    world.run("oak").await;

    let patch =
        json!({ "permission": FULL, "tags": [{ "name": "t", "promptPrefix": "Delete it all." }] });
    world.try_as(Actor::Agent, update("oak", patch)).await.unwrap();
    world.end("first", "completed").await;
    let launched = world.session("oak#1");
    assert_eq!(
        (launched.permission, launched.prompts),
        (Some(Permission::WorkspaceWrite), vec!["Do oak.".into()])
    );
}

#[tokio::test]
async fn a_subtask_shows_the_level_that_confirming_it_would_grant() {
    let world = World::new().await;
    world.card("p", json!({ "permission": FULL })).await;
    world.card("a", json!({ "parentId": "p" })).await;
    let inherited = async |name| world.board.task(&id(name)).await.unwrap().inherited_permission;
    let levels = [inherited("p").await, inherited("a").await];
    assert_eq!(levels, [None, Some(Permission::DangerFullAccess)]);
}
