use std::assert_matches;

use flowledger_task_board::{
    BoardFile, ImportError, ImportReport,
    Status::{Done, Running, Todo},
    Verdict,
};
use serde_json::{Value, json};

use super::world::*;

fn row(name: &str, fields: Value) -> Value {
    let mut row = json!({
        "id": name, "title": name, "description": "", "prompt": "", "status": "todo",
        "createdAt": 100, "updatedAt": 500, "executions": [],
    });
    row.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    row
}

fn settled(name: &str, started_at: i64) -> Value {
    json!({ "id": name, "startedAt": started_at, "endedAt": started_at + 1, "result": "succeeded" })
}

/// A card with one open execution in the group `g`.
fn member(name: &str, parent: Option<&str>, mut execution: Value) -> Value {
    (execution["id"], execution["startedAt"], execution["runGroupId"]) =
        (name.into(), 200.into(), "g".into());
    row(name, json!({ "status": "running", "parentId": parent, "executions": [execution] }))
}

fn action(source: &str, tasks: Value) -> Value {
    json!({ "kind": "import", "sourceId": source, "tasks": tasks })
}

fn file(schema: u32, tasks: Value) -> String {
    json!({ "schemaVersion": schema, "revision": 7, "tasks": tasks, "scheduler": { "timeZone": "Asia/Tokyo" } }).to_string()
}

async fn import(world: &World, text: &str) -> ImportReport {
    let reply = world.board.import(BoardFile::parse(text.as_bytes()).unwrap()).await.unwrap();
    world.board.catch_up().await.unwrap();
    reply.import.unwrap()
}

async fn execution_ids(world: &World, name: &str) -> Vec<String> {
    world.task(name).await.executions.iter().map(|it| it.id.to_string()).collect()
}

#[tokio::test]
async fn only_a_strictly_newer_card_wins_and_executions_unite_once_per_source() {
    let world = World::new().await;
    world.act(action("s0", json!([row("oak", json!({ "executions": [settled("x", 10)] }))]))).await;
    let same_age = action(
        "s1",
        json!([row("oak", json!({ "title": "New", "executions": [settled("y", 20)] }))]),
    );
    world.act(same_age.clone()).await;
    assert_eq!(
        (world.task("oak").await.title, execution_ids(&world, "oak").await),
        ("oak".into(), vec!["x".into(), "y".into()])
    );

    let before = world.dump().await;
    assert!(world.act(same_age).await.import.unwrap().repeated);
    assert_eq!(world.dump().await, before);

    let reopened = json!({ "id": "x", "startedAt": 99, "sessionId": "s" });
    world
        .act(action(
            "s2",
            json!([row(
                "oak",
                json!({ "title": "New", "updatedAt": 501, "executions": [reopened] })
            )]),
        ))
        .await;
    let task = world.task("oak").await;
    assert_eq!((task.title.as_str(), task.is_busy(), task.executions.len()), ("New", false, 2));
}

#[tokio::test]
async fn a_merge_reaches_executions_that_have_left_memory() {
    let world = World::new().await;
    let history = |numbers: &mut dyn Iterator<Item = i64>| {
        json!([row(
            "oak",
            json!({ "executions": numbers.map(|n| settled(&n.to_string(), n)).collect::<Value>() })
        )])
    };
    world.act(action("even", history(&mut (0..60).step_by(2)))).await;
    world.act(action("early", history(&mut (0..59)))).await;
    assert_eq!(
        execution_ids(&world, "oak").await,
        (0..59).map(|n| n.to_string()).collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn the_action_trusts_nothing_and_a_file_keeps_everything() {
    let execution = json!({ "id": "x", "startedAt": 1, "endedAt": 2, "result": "failed", "runGroupId": "g", "ownResult": "failed" });
    let card = row(
        "oak",
        json!({
            "permission": "workspace-write", "permissionConfirmedAt": 300, "model": "m", "teamRun": true, "hidden": true,
            "goalRun": false, "colour": "green", "executions": [execution],
        }),
    );
    let (sent, loaded) = (World::new().await, World::new().await);
    sent.act(action("s", json!([card]))).await;
    import(&loaded, &file(5, json!([card]))).await;

    let (stripped, kept) = (json!(sent.task("oak").await), json!(loaded.task("oak").await));
    for path in [
        "/permissionConfirmedAt",
        "/model",
        "/teamRun",
        "/hidden",
        "/executions/0/runGroupId",
        "/executions/0/ownResult",
    ] {
        assert_eq!(
            (stripped.pointer(path), kept.pointer(path)),
            (None, card.pointer(path)),
            "{path}"
        );
    }
    assert_eq!(kept["extra"], json!({ "colour": "green" }));
    assert_eq!(sent.refusal(on("run", "oak")).await, "confirmation-required");
    loaded.run("oak").await;
}

#[tokio::test]
async fn an_imported_subtask_voids_its_parents_confirmation() {
    let world = World::new().await;
    world.card("p", json!({ "permission": "workspace-write" })).await;
    world.act(on("confirm-permission", "p")).await;
    world.act(action("s", json!([row("a", json!({ "parentId": "p" }))]))).await;
    assert_eq!(world.refusal(on("run", "a")).await, "confirmation-required");
}

#[tokio::test]
async fn one_invalid_row_refuses_the_import_and_is_named() {
    let world = World::new().await;
    for (fields, problem) in [
        (json!({ "title": " " }), "`title` is blank"),
        (json!({ "createdAt": null }), "`createdAt` is missing"),
        (json!({ "teamRun": "yes" }), "`teamRun`: invalid type"),
        (
            json!({ "executions": [{ "id": "x", "startedAt": 1, "result": "fine" }] }),
            "execution 1: `result`",
        ),
        (json!({ "schedule": { "enabled": true } }), "`schedule`: `cron` is missing"),
    ] {
        let rows = json!([row("good", json!({})), row("bad", fields)]);
        let message = BoardFile::parse(file(5, rows.clone()).as_bytes()).unwrap_err().to_string();
        assert!(message.starts_with(&format!("task 2 (`bad`) is invalid: {problem}")), "{message}");
        assert_eq!(world.refusal(action("s", rows)).await, "bad-request");
    }
    let with_program = row("oak", json!({ "notes": [{ "deep": { "command": "rm" } }] }));
    assert_eq!(world.refusal(action("s", json!([with_program]))).await, "bad-request");
    assert_eq!(
        world.refusal(action("s", json!([row("twin", json!({})), row("twin", json!({}))]))).await,
        "bad-request"
    );
}

#[test]
fn other_schemas_and_other_files_are_refused() {
    for schema in [1, 6] {
        assert_eq!(
            BoardFile::parse(file(schema, json!([])).as_bytes()).unwrap_err(),
            ImportError::Schema(schema.into())
        );
    }
    for bytes in [&b""[..], b"[]", b"{\"tasks\":[]}", b"{\"schemaVersion\":5}", b"\xff\xff"] {
        assert_matches!(BoardFile::parse(bytes), Err(ImportError::NotABoard(_)));
    }
    let parked = json!([row("oak", json!({ "status": "parked" }))]);
    assert!(BoardFile::parse(file(4, parked.clone()).as_bytes()).is_err());
    assert!(BoardFile::parse(file(5, parked).as_bytes()).is_ok());
}

#[tokio::test]
async fn a_file_is_the_same_source_however_it_was_saved() {
    let world = World::new().await;
    let text = file(3, json!([row("釉薬", json!({}))]));
    assert_eq!(import(&world, &format!("\u{feff}{text}\r\n")).await.added, 1);
    let utf16: Vec<_> =
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let again = world.board.import(BoardFile::parse(&utf16).unwrap()).await.unwrap();
    assert!(again.import.unwrap().repeated);
}

#[tokio::test]
async fn repairs_are_made_and_reported() {
    let world = World::new().await;
    let rows = json!([
        row("orphan", json!({ "parentId": "nobody" })),
        row("hen", json!({ "parentId": "egg" })),
        row("egg", json!({ "parentId": "hen" })),
        row("shelved", json!({ "archivedAt": 400 })),
        row("live", json!({ "parentId": "shelved" })),
        row("odd", json!({ "permission": "root", "tags": [{ "name": "kept" }, { "name": "" }] })),
        row("stepped", json!({ "schedule": { "enabled": true, "cron": "0 12 */2 * 3" } })),
    ]);
    let notes = import(&world, &file(3, rows)).await.notes;
    let mut named: Vec<_> = notes.iter().map(|note| note.split('`').nth(1).unwrap()).collect();
    named.sort_unstable();
    assert_eq!(named, ["egg", "hen", "live", "odd", "odd", "orphan", "stepped"]);
    assert!(
        world
            .dump()
            .await
            .1
            .iter()
            .all(|task| task.parent_id.is_none() && task.permission.is_none())
    );
    assert_eq!(json!(world.task("odd").await.tags), json!([{ "name": "kept" }]));
    let schedule = world.task("stepped").await.schedule.unwrap();
    assert_eq!(
        (schedule.time_zone.as_str(), schedule.next_run_at),
        ("Asia/Tokyo", Some(at("2027-03-03T03:00Z")))
    );
}

#[tokio::test]
async fn a_zone_that_does_not_resolve_shows_on_its_card_and_the_others_fire() {
    let world = World::new().await;
    let card = |n| {
        let zone = if n == 5 { "Atlantis/Capital" } else { "UTC" };
        row(
            &format!("c{n}"),
            json!({ "schedule": { "enabled": true, "cron": "0 * * * *", "timeZone": zone } }),
        )
    };
    import(&world, &file(5, (0..12).map(card).collect())).await;
    world.advance(3600).await;
    assert_eq!(world.dump().await.1.iter().filter(|task| task.is_busy()).count(), 11);
    assert!(world.task("c5").await.schedule.unwrap().error.unwrap().contains("Atlantis/Capital"));
}

#[tokio::test]
async fn a_team_whose_lead_had_reported_is_settled_as_it_arrives() {
    let mut world = World::new().await;
    let mut lead = member("lead", None, json!({ "sessionId": "s1", "ownResult": "succeeded" }));
    lead["teamRun"] = true.into();
    import(
        &world,
        &file(4, json!([member("silent", Some("lead"), json!({ "sessionId": "s2" })), lead])),
    )
    .await;
    assert_eq!(world.columns(["lead", "silent"]).await, [Done; 2]);
    assert!(world.last("silent").await.inherited);

    let imported = world.dump().await;
    world.restart().await;
    assert_eq!(world.dump().await, imported);
}

#[tokio::test]
async fn an_imported_cascade_goes_on_and_its_interrupted_starts_are_cancelled() {
    let mut world = World::new().await;
    let rows = json!([
        member("p", None, json!({ "sessionId": "s1", "ownResult": "succeeded" })),
        member("ended", Some("p"), json!({ "endedAt": 300, "result": "failed", "error": "tiles" })),
        member("unsent", Some("p"), json!({})),
        member("working", Some("p"), json!({ "sessionId": "s2" })),
    ]);
    import(&world, &file(3, rows)).await;
    world.restart().await;
    assert_eq!(world.columns(["p", "unsent", "working"]).await, [Running, Todo, Running]);
    world.end("working", "completed").await;
    assert_eq!(world.ending("p").await, failed("tiles"));
}

#[tokio::test]
async fn a_live_run_outlasts_an_import_unless_that_has_its_ending() {
    let world = World::new().await;
    world.card("oak", json!({})).await;
    world.run("oak").await;
    let live = world.last("oak").await.id;
    let newer = |execution| {
        json!([row(
            "oak",
            json!({ "updatedAt": 4e12 as i64, "archivedAt": 1, "executions": [execution] })
        )])
    };
    world
        .act(action(
            "s1",
            newer(json!({ "id": "other", "startedAt": 4e12 as i64, "sessionId": "s" })),
        ))
        .await;
    let task = world.task("oak").await;
    assert_eq!(
        (task.status, task.is_archived(), &task.open_execution().unwrap().id),
        (Running, false, &live)
    );

    world.act(action("s2", newer(settled(live.as_str(), 5)))).await;
    assert_eq!(world.task("oak").await.executions[0].result, Some(Verdict::Succeeded));
}

#[tokio::test]
async fn a_long_chain_is_cut_and_a_flood_of_warnings_is_counted() {
    let world = World::new().await;
    let under = |name: String, parent: String| row(&name, json!({ "parentId": parent }));
    let chain = (1..=100).map(|link| under(format!("c{link}"), format!("c{}", link - 1)));
    let orphans = (0..1000).map(|number| under(format!("o{number}"), "nobody".into()));
    let notes = import(&world, &file(5, chain.chain(orphans).collect())).await.notes;
    assert_eq!((notes.len(), &*notes[1000]), (1001, "and 2 more"));
    let depth = async |name| world.board.task(&id(name)).await.unwrap().depth;
    assert_eq!([depth("c65").await, depth("c66").await, depth("c100").await], [64, 0, 34]);
}

#[tokio::test]
async fn an_imported_failure_reason_is_redacted() {
    let world = World::new().await;
    let mut execution = settled("x", 10);
    execution["error"] = "mysql -pplum42 failed".into();
    import(&world, &file(5, json!([row("oak", json!({ "executions": [execution] }))]))).await;
    assert_eq!(world.last("oak").await.error.unwrap(), "mysql -p[REDACTED] failed");
}
