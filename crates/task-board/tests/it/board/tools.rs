use flowledger_task_board::{RequestId, ToolCall};
use serde_json::{Value, json};

use super::world::*;

async fn call_as(world: &World, call_id: &str, name: &str, input: Value) -> Value {
    let tools = world.board.tools();
    let tool = tools.iter().find(|tool| tool.name == format!("task_board_{name}")).unwrap();
    let answer = tool.call(ToolCall::new(session("chat"), call_id.parse().unwrap(), input)).await;
    world.board.catch_up().await.unwrap();
    answer
}

async fn call(world: &World, name: &str, input: Value) -> Value {
    call_as(world, RequestId::unique().as_str(), name, input).await
}

#[tokio::test]
async fn an_agent_plans_and_starts_work() {
    let world = World::new().await;
    let input = json!({ "title": "Atlas", "prompt": "Bind it.", "schedule": { "cron": "@daily" } });
    let created = call_as(&world, "c1", "create", input.clone()).await;
    assert_eq!(call_as(&world, "c1", "create", input).await, created);
    assert_eq!(created["nextFires"][0], json!(at("2027-03-02T00:00Z")));
    let atlas = &created["task"]["id"];
    let sheet = &call(&world, "create", json!({ "title": "Sheet" })).await["task"]["id"];
    call(&world, "set_parent", json!({ "taskId": sheet, "parentId": atlas })).await;

    let started = call(&world, "run", json!({ "taskId": atlas })).await;
    assert_eq!(started["started"].as_array().unwrap().len(), 2);
    let got = call(&world, "get", json!({ "taskId": sheet })).await;
    assert_eq!(
        (&got["parent"]["id"], &got["task"]["executions"][0]["initiatedBy"]),
        (atlas, &json!("chat"))
    );

    let settled = call(&world, "manage", json!({ "taskId": atlas, "action": "settle" })).await;
    assert_eq!(settled["task"]["lastResult"], "cancelled");
    let detached = call(&world, "set_parent", json!({ "taskId": sheet, "parentId": "" })).await;
    assert_eq!(detached["task"]["depth"], 0);
    assert_eq!(
        call(&world, "manage", json!({ "taskId": sheet, "action": "delete" })).await["ok"],
        true
    );
    assert_eq!(world.dump().await.1.len(), 1);
}

#[tokio::test]
async fn the_list_filters_and_leaves_prompts_out() {
    let world = World::new().await;
    world.family("oak", json!({ "tags": [{ "name": "Größe" }] }), &["acorn"]).await;
    world.card("secret", json!({ "hidden": true })).await;
    world.card("old", json!({})).await;
    world.act(on("archive", "old")).await;
    call(&world, "manage", json!({ "taskId": "acorn", "action": "move-backlog" })).await;

    for (filter, expected) in [
        (Value::Null, vec!["oak", "acorn"]),
        (json!({ "includeArchived": true }), vec!["oak", "acorn", "old"]),
        (json!({ "rootsOnly": true }), vec!["oak"]),
        (json!({ "parentId": "oak" }), vec!["acorn"]),
        (json!({ "status": "backlog" }), vec!["acorn"]),
        (json!({ "tag": "Größe" }), vec!["oak"]),
        (json!({ "query": "GRÖ" }), vec!["oak"]),
        (json!({ "query": "do ACORN" }), vec!["acorn"]),
    ] {
        let rows = call(&world, "list", filter.clone()).await["tasks"].take();
        assert_eq!(
            rows.as_array()
                .unwrap()
                .iter()
                .map(|row| row["id"].as_str().unwrap())
                .collect::<Vec<_>>(),
            expected,
            "{filter}"
        );
        assert_eq!(rows[0].get("prompt"), None);
    }
    let page = call(&world, "list", json!({ "limit": 1 })).await;
    assert_eq!((&page["total"], &page["count"]), (&json!(2), &json!(1)));
    assert_eq!(
        page["board"]["counts"],
        json!({ "backlog": 1, "todo": 1, "running": 0, "done": 0, "failed": 0 })
    );
}

#[tokio::test]
async fn errors_have_the_codes_that_models_are_told_of() {
    let world = World::new().await;
    world.card("oak", json!({ "permission": "workspace-write" })).await;
    let before = world.dump().await;
    for (tool, input, code) in [
        ("get", json!({ "taskId": "nobody" }), "task-not-found"),
        ("manage", json!({ "taskId": "nobody", "action": "archive" }), "task-not-found"),
        ("run", json!({ "taskId": "oak" }), "confirmation-required"),
        ("create", json!({ "title": " " }), "title-required"),
        ("create", json!({ "title": "A", "parentId": "nobody" }), "create-failed"),
        ("create", json!({ "title": "A", "skipVerification": true }), "create-failed"),
        ("update", json!({ "taskId": "oak" }), "nothing-to-change"),
        ("schedule", json!({ "taskId": "oak" }), "nothing-to-change"),
        ("manage", json!({ "taskId": "oak", "action": "confirm-permission" }), "unknown-action"),
        ("manage", json!({ "taskId": "oak", "action": "move-todo" }), "refused"),
        ("update", json!({ "taskId": "oak", "goalRun": false }), "refused"),
        ("update", json!({ "taskId": "oak", "permissionConfirmedAt": 1 }), "refused"),
        ("schedule", json!({ "taskId": "oak", "cron": "soon" }), "refused"),
        ("run", json!("oak"), "refused"),
    ] {
        let answer = call(&world, tool, input.clone()).await;
        assert_eq!(
            (&answer["ok"], &answer["code"]),
            (&json!(false), &json!(code)),
            "{tool} {input}"
        );
    }
    assert_eq!(world.dump().await, before);
}

#[tokio::test]
async fn every_field_of_a_schema_is_one_that_its_tool_reads() {
    let world = World::new().await;
    for tool in world.board.tools() {
        assert_eq!(tool.input_schema["type"], "object");
        let sample = |schema: &Value| match schema["type"].as_str().unwrap() {
            "string" => schema["enum"].get(0).cloned().unwrap_or("read-only".into()),
            "boolean" => true.into(),
            "integer" => 1.into(),
            "array" => json!([]),
            _ => json!({ "cron": "@daily" }),
        };
        let fields = tool.input_schema["properties"].as_object().unwrap();
        let input = fields.iter().map(|(name, schema)| (name.clone(), sample(schema))).collect();
        let answer = call(&world, tool.name.strip_prefix("task_board_").unwrap(), input).await;
        assert_ne!(answer["reason"], "bad-request", "{answer}");
    }
}
