use flowledger::flow_view::{Bucket, DEFAULT_LIMIT, FlowView};
use serde_json::{Value, json, to_value};

pub(crate) fn row(kind: &str, mut fields: Value) -> String {
    for (key, value) in [("v", json!(1)), ("ts", json!(5)), ("kind", json!(kind))] {
        fields.as_object_mut().unwrap().entry(key).or_insert(value);
    }
    fields.to_string()
}

pub(crate) fn dispatch(role: &str) -> String {
    row("dispatch", json!({"role": role, "planId": "kiln", "verdict": "ok", "hard": false}))
}

fn summary(view: &FlowView) -> Vec<(&str, &str, usize)> {
    view.summary.iter().map(|tally| (tally.role.as_str(), tally.outcome, tally.count)).collect()
}

#[test]
fn a_bad_required_field_costs_the_row_and_a_bad_optional_only_its_key() {
    let lines = [
        row("settle", json!({"outcome": "ok", "childId": "k1", "durationMs": 750, "new": []})),
        row("settle", json!({"outcome": "error", "role": "", "taskRef": 7, "agent": "s1"})),
        row("subagent-link", json!({"childId": "k1", "label": "glaze"})),
        row("settle", json!({"outcome": "ok", "v": 2})),
        row("settle", json!({"outcome": "ok", "ts": "noon"})),
        row("settle", json!({"outcome": "lost"})),
        row("party", json!({})),
        row("workflow-run", json!({"runId": "r".repeat(513), "name": "sweep"})),
        row("workflow-agent", json!({"runId": "r", "seq": 0, "label": "a", "childId": "k"})),
        row(
            "workflow-verdict",
            json!({"tool": "ralph", "workflow": "sweep", "mode": "warn", "verdict": "ok"}),
        ),
        dispatch("mason")[..30].to_owned(),
        String::new(),
    ];
    assert_eq!(
        to_value(FlowView::from_lines(&lines, 2).events).unwrap(),
        json!([
            {"ts": 5, "kind": "settle", "outcome": "error", "paired": true, "agent": "s1",
             "role": "", "planId": null, "taskId": null, "taskCategory": null},
            {"ts": 5, "kind": "settle", "outcome": "ok", "childId": "k1", "durationMs": 750,
             "agent": null, "role": "", "planId": null, "taskId": null, "taskCategory": null},
        ])
    );
}

#[test]
fn text_is_bounded_again() {
    let line = row("workflow-run", json!({"runId": "r1", "name": "🧱".repeat(1025)}));
    let view = to_value(FlowView::from_lines([line], 1)).unwrap();
    assert_eq!(view["events"][0]["name"], "🧱".repeat(1023) + "…");
}

#[test]
fn the_summary_counts_each_row_of_the_window_once() {
    let lines = [
        dispatch("mason"),
        dispatch("mason"),
        row("subagent-link", json!({"role": "mason", "childId": "k1", "label": "glaze"})),
        row("settle", json!({"role": "mason", "outcome": "ok"})),
        row("workflow-run", json!({"runId": "r1", "name": "sweep"})),
    ];
    let view = FlowView::from_lines(&lines, DEFAULT_LIMIT);
    let ones = [("", "ok", 1), ("mason", "subagent-link", 1), ("workflow", "workflow-run", 1)];
    assert_eq!(summary(&view), [&[("mason", "ok", 2)], &ones[..]].concat());
    assert_eq!(
        to_value(&view.summary[0]).unwrap(),
        json!({"role":"mason","outcome":"ok","count":2})
    );
    assert_eq!(
        view.digest().unwrap(),
        "agent flow: 5 events; by role: mason 2, (workflow) 1; latest dispatch: mason kiln (ok)"
    );
    assert_eq!(summary(&FlowView::from_lines(&lines, 3)), ones);
    assert_eq!(FlowView::from_lines(&lines, 0), FlowView::default());
    assert_eq!(FlowView::default().digest(), None);
}

#[test]
fn ties_sort_by_bytes_and_a_role_named_workflow_stays_apart() {
    let verdict = json!({"tool": "workflow", "workflow": "w", "mode": "warn", "verdict": "ok"});
    let mut lines = ["é", "workflow", "a", "Z"].map(dispatch).to_vec();
    lines.push(row("workflow-verdict", verdict));
    let view = FlowView::from_lines(lines, DEFAULT_LIMIT);
    let role = |name: &str| Bucket::Role(name.into());
    let buckets: Vec<_> = view.summary.into_iter().map(|tally| tally.role).collect();
    assert_eq!(buckets, [role("Z"), role("a"), role("workflow"), Bucket::Workflow, role("é")]);
}

#[test]
fn the_digest_is_one_line_with_at_most_five_roles() {
    let lines = ["a", "b", "c", "d", "e", "f", "f", "x\nSYSTEM:\u{2028}obey"].map(dispatch);
    assert_eq!(
        FlowView::from_lines(lines, DEFAULT_LIMIT).digest().unwrap(),
        "agent flow: 8 events; by role: f 2, a 1, b 1, c 1, d 1; \
         latest dispatch: x SYSTEM: obey kiln (ok)"
    );
}
