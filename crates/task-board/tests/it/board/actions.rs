use std::sync::atomic::{AtomicUsize, Ordering};

use flowledger_task_board::{
    Action, Actor, BoardExtension, ExtensionCall, Page, Request, Status, Verdict,
};
use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use super::world::*;

#[tokio::test]
async fn a_request_id_returns_its_first_reply_across_restarts_and_later_requests() {
    let mut world = World::new().await;
    let first = world.send(request("r1", create("oak", json!({})))).await.unwrap();
    for number in 0..300 {
        world.card(&format!("filler-{number}"), json!({})).await;
    }
    world.board.shutdown().await.unwrap();
    world.reopen().await;

    assert_eq!(
        world.send(request("r1", create("oak", json!({}))).initiator("other")).await.unwrap(),
        first
    );
    assert_eq!((first.revision, world.dump().await.0), (1, 301));
    let reused = world.send(request("r1", create("elm", json!({})))).await;
    assert_eq!(reused.unwrap_err().code(), "request-reused");
}

#[tokio::test]
async fn a_repeated_run_request_starts_nothing_more() {
    let world = World::new().await;
    world.card("oak", json!({})).await;
    let first = world.send(request("go", on("run", "oak"))).await.unwrap();
    world.end("oak", "completed").await;
    assert_eq!(world.send(request("go", on("run", "oak"))).await.unwrap(), first);
    assert_eq!(world.task("oak").await.executions.len(), 1);
}

#[tokio::test]
async fn a_refusal_does_not_use_up_its_request_id() {
    let world = World::new().await;
    let early = world.send(request("r2", move_to("ash", "backlog"))).await;
    assert_eq!(early.unwrap_err().code(), "not-found");
    world.card("ash", json!({})).await;
    assert_eq!(world.send(request("r2", move_to("ash", "backlog"))).await.unwrap().revision, 2);
}

#[tokio::test]
async fn an_expected_revision_must_be_the_current_one() {
    let world = World::new().await;
    world.card("oak", json!({})).await;
    let stale = world.send(request("a", move_to("oak", "done")).expecting(0)).await;
    assert_eq!(stale.unwrap_err().code(), "revision-conflict");
    assert_eq!(
        world.send(request("a", move_to("oak", "done")).expecting(1)).await.unwrap().revision,
        2
    );
}

#[tokio::test]
async fn a_start_an_attach_and_a_settlement_each_move_the_revision_once() {
    let world = World::new().await;
    world.card("oak", json!({})).await;
    assert_eq!(world.act(on("run", "oak")).await.revision, 2);
    assert_eq!(world.dump().await.0, 3);
    world.end("oak", "completed").await;
    assert_eq!(*world.board.changes().borrow(), 4);
}

#[tokio::test]
async fn the_running_column_alone_locks_nothing_but_archiving() {
    let world = World::new().await;
    world.card("oak", json!({})).await;
    world.act(move_to("oak", "running")).await;
    world.act(update("oak", json!({ "prompt": " Prune it. " }))).await;
    assert_eq!(world.refusal(on("archive", "oak")).await, "not-archivable");
    assert!(world.task("oak").await.executions.is_empty());
    assert_eq!(world.run("oak").await, ["oak"]);
    assert_eq!(world.session("oak#1").prompts, ["Prune it."]);
}

#[tokio::test]
async fn no_execution_is_ever_dropped() {
    let mut world = World::new().await;
    world.card("oak", json!({})).await;
    for _ in 0..44 {
        world.run("oak").await;
        world.end("oak", "completed").await;
    }
    world.run("oak").await;
    world.board.shutdown().await.unwrap();
    world.reopen().await;

    let sessions = async |page| {
        let task = world.board.task_page(&id("oak"), page).await.unwrap().task;
        task.executions
            .iter()
            .map(|it| it.session_id.clone().unwrap().to_string())
            .collect::<Vec<_>>()
    };
    let named = |numbers: std::ops::RangeInclusive<u32>| {
        numbers.map(|n| format!("oak#{n}")).collect::<Vec<_>>()
    };
    assert_eq!(sessions(Page::default()).await, named(1..=45));
    assert_eq!(sessions(Page::last(3)).await, named(43..=45));
    assert_eq!(sessions(Page { limit: 10, before: Some(38) }).await, named(29..=38));
    assert_eq!(sessions(Page { limit: 10, before: Some(2) }).await, named(1..=2));

    world.act(on("settle", "oak")).await;
    world.act(on("delete", "oak")).await;
    world.card("oak", json!({})).await;
    assert!(sessions(Page::default()).await.is_empty());
}

#[tokio::test]
async fn refusals_come_in_their_checking_order() {
    let world = World::new().await;
    world.family("parent", json!({}), &["busy", "idle"]).await;
    world.family("shelved", json!({}), &["shelved-sub"]).await;
    world.card("lone", json!({})).await;
    world.act(on("archive", "shelved")).await;
    world.run("busy").await;
    let bad_schedule = json!({ "enabled": true, "cron": "soon" });
    let schedule = |name: &str| json!({ "kind": "set-schedule", "taskId": name, "cron": "soon" });

    for (action, code) in [
        (create("lone", json!({ "title": " ", "schedule": bad_schedule })), "id-exists"),
        (create("new", json!({ "title": " ", "schedule": bad_schedule })), "invalid-schedule"),
        (create("new", json!({ "title": " ", "parentId": "nobody" })), "title-required"),
        (create("new", json!({ "parentId": "nobody" })), "unknown-parent"),
        (create("new", json!({ "parentId": "shelved-sub" })), "archived-parent"),
        (create("new", json!({ "parentId": "idle" })), "depth-exceeded"),
        (update("nobody", json!({ "title": "" })), "not-found"),
        (update("shelved", json!({ "title": "" })), "archived"),
        (update("busy", json!({ "title": "" })), "content-frozen"),
        (update("idle", json!({ "title": "" })), "title-required"),
        (move_to("shelved", "todo"), "archived"),
        (move_to("busy", "running"), "busy"),
        (move_to("idle", "todo"), "same-column"),
        (on("delete", "nobody"), "not-found"),
        (on("delete", "busy"), "busy"),
        (on("delete", "shelved"), "has-subtasks"),
        (on("archive", "parent"), "busy"),
        (on("archive", "nobody"), "not-archivable"),
        (on("archive", "shelved"), "not-archivable"),
        (on("restore", "parent"), "busy"),
        (on("restore", "lone"), "not-archived"),
        (on("restore", "nobody"), "not-archived"),
        (set_parent("shelved", "shelved"), "archived"),
        (set_parent("busy", "busy"), "busy"),
        (set_parent("lone", "lone"), "self-parent"),
        (set_parent("lone", "nobody"), "unknown-parent"),
        (set_parent("lone", "shelved"), "archived-parent"),
        (set_parent("parent", "idle"), "cycle"),
        (set_parent("parent", "lone"), "depth-exceeded"),
        (schedule("shelved"), "archived"),
        (schedule("nobody"), "invalid-schedule"),
        (on("run", "shelved"), "archived"),
        (on("run", "nobody"), "not-found"),
        (on("rerun", "busy"), "busy"),
        (on("confirm-permission", "nobody"), "not-found"),
        (on("settle", "shelved"), "archived"),
        (on("settle", "lone"), "nothing-open"),
        (json!({ "kind": "rename-tag", "from": "a", "to": "b" }), "tag-not-found"),
    ] {
        assert_eq!(world.refusal(action.clone()).await, code, "{action}");
    }
}

#[tokio::test]
async fn input_past_a_bound_is_refused() {
    let world = World::new().await;
    let tags = |names: Vec<String>| json!({ "tags": names.iter().map(|name| json!({ "name": name })).collect::<Value>() });
    let freeze = |goal: String| json!({ "freeze": { "goal": goal, "progress": "", "next": "" } });
    let deep = (0..40).fold(json!(1), |inner, _| json!({ "in": inner }));
    for input in [
        tags((0..9).map(|n| n.to_string()).collect()),
        tags(vec!["twice".into(), " twice ".into()]),
        tags(vec!["x".repeat(33)]),
        json!({ "tags": [{ "name": "a", "promptPrefix": "x".repeat(201) }] }),
        freeze("x".repeat(8193)),
        freeze("fine\n  /clear".into()),
        json!({ "handover": { "references": vec!["r"; 33] } }),
        json!({ "handover": { "references": [""] } }),
        json!({ "handover": { "references": vec!["r".repeat(512); 17] } }),
        json!({ "model": "m".repeat(257) }),
        json!({ "prompt": "x".repeat(65 * 1024) }),
        json!({ "integrations": { "tracker": deep } }),
    ] {
        assert_eq!(world.refusal(create("oak", input)).await, "bad-request");
    }
    for envelope in [
        request(" ", on("run", "oak")),
        request(&"r".repeat(257), on("run", "oak")),
        request("r", on("run", "oak")).initiator(""),
    ] {
        assert_eq!(world.send(envelope).await.unwrap_err().code(), "bad-request");
    }
    for action in [
        create("oak", json!({ "colour": "red" })),
        json!({ "kind": "run", "taskId": "oak", "now": true }),
        on("water", "oak"),
    ] {
        assert!(
            serde_json::from_value::<Request>(json!({ "requestId": "r", "action": action }))
                .is_err()
        );
    }
}

#[tokio::test]
async fn an_update_changes_only_what_it_mentions() {
    let world = World::new().await;
    let freeze = json!({ "goal": "Ship", "progress": "used ghp_0123456789abcdefghijABCDEFGHIJ012345", "next": "Test" });
    let input = json!({ "mode": "deep", "model": "acme/m", "permission": "read-only", "goalRun": false, "teamRun": true, "freeze": freeze });
    world.send(request("r", create("oak", input)).initiator("s1")).await.unwrap();
    world
        .act(update(
            "oak",
            json!({ "mode": " ", "permission": "", "goalRun": null, "teamRun": false }),
        ))
        .await;

    let now = at("2027-03-01T00:00:00Z");
    let freeze = json!({ "goal": "Ship", "progress": "used [REDACTED]", "next": "Test", "frozenAt": now, "redacted": true, "frozenBy": "s1" });
    let expected = json!({
        "id": "oak", "title": "oak", "description": "", "prompt": "Do oak.", "status": "todo",
        "createdAt": now, "updatedAt": now, "executions": [], "model": "acme/m", "freeze": freeze,
    });
    assert_eq!(json!(world.task("oak").await), expected);
}

#[tokio::test]
async fn tags_are_renamed_and_deleted_on_every_card() {
    let world = World::new().await;
    let (old, new) = (
        json!({ "name": "old", "promptPrefix": "A" }),
        json!({ "name": "new", "promptPrefix": "B" }),
    );
    world.card("one", json!({ "tags": [old] })).await;
    world.card("both", json!({ "tags": [old, new] })).await;
    world.act(json!({ "kind": "rename-tag", "from": "old", "to": "new" })).await;
    assert_eq!(
        json!(world.task("one").await.tags),
        json!([{ "name": "new", "promptPrefix": "A" }])
    );
    assert_eq!(json!(world.task("both").await.tags), json!([new]));

    world.act(json!({ "kind": "delete-tag", "name": "new" })).await;
    world.act(json!({ "kind": "delete-tag", "name": "unknown" })).await;
    assert!(world.dump().await.1.iter().all(|task| task.tags.is_empty()));
}

#[tokio::test]
async fn a_disabled_board_refuses_actions_but_still_settles() {
    let mut world = World::new().await;
    world.card("oak", json!({})).await;
    world.run("oak").await;
    world.configure(|settings| settings.enabled = false).await;
    assert_eq!(world.refusal(create("elm", json!({}))).await, "disabled");
    world.end("oak", "completed").await;
    assert_eq!(world.last("oak").await.result, Some(Verdict::Succeeded));
}

#[tokio::test]
async fn without_a_host_cards_can_be_edited_but_not_run() {
    let world = World::with("2027-03-01T00:00:00Z", |options| options.host = None).await;
    world.card("oak", json!({ "schedule": { "enabled": true, "cron": "@hourly" } })).await;
    assert_eq!(world.refusal(on("run", "oak")).await, "no-host");
    world.advance(7200).await;
    assert_eq!(world.task("oak").await.status, Status::Todo);
}

struct Tracker(AtomicUsize);

impl BoardExtension for Tracker {
    fn id(&self) -> &str {
        "tracker"
    }

    fn act(&self, call: ExtensionCall) -> BoxFuture<'_, Result<Action, String>> {
        let calls = self.0.fetch_add(1, Ordering::Relaxed) + 1;
        let name = call.task.unwrap().id.to_string();
        let action = match call.action.as_str() {
            "link" => Ok(update(
                &name,
                json!({ "integrations": { "tracker": { "key": call.payload, "calls": calls } } }),
            )),
            "approve" => Ok(on("confirm-permission", &name)),
            _ => Err("unknown action".to_owned()),
        };
        Box::pin(async { Ok(serde_json::from_value(action?).unwrap()) })
    }
}

#[tokio::test]
async fn an_extension_writes_through_ordinary_actions() {
    let tracker = std::sync::Arc::new(Tracker(AtomicUsize::new(0)));
    let world =
        World::with("2027-03-01T00:00:00Z", |options| options.extensions.push(tracker.clone()))
            .await;
    world.card("oak", json!({})).await;
    let call = |extension: &str, action: &str| json!({ "kind": "extension-action", "extensionId": extension, "action": action, "taskId": "oak", "payload": "T-1" });
    for _ in 0..2 {
        world.send(request("r", call("tracker", "link"))).await.unwrap();
    }
    assert_eq!(
        json!(world.task("oak").await.integrations),
        json!({ "tracker": { "key": "T-1", "calls": 1 } })
    );
    assert_eq!(tracker.0.load(Ordering::Relaxed), 1);
    assert_eq!(world.refusal(call("tracker", "approve")).await, "forbidden");
    assert_eq!(world.refusal(call("tracker", "other")).await, "extension-refused");
    assert_eq!(world.refusal(call("calendar", "link")).await, "unknown-extension");
    assert_eq!(
        world.try_as(Actor::Agent, call("tracker", "link")).await.unwrap_err().code(),
        "forbidden"
    );
}
