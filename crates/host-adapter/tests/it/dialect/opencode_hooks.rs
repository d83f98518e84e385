use flowledger::{
    Observation, SessionId, Timestamp,
    dialect::opencode::{Counters, Hooks},
};
use serde_json::{Value, json};

use super::{notices, told, with};

const UNRECOGNISED: &str = "Other(\"unrecognised\")";

struct Plugin(Hooks);

fn lead() -> SessionId {
    "ses_L".parse().unwrap()
}

fn payload(call: Option<&str>, more: Value) -> String {
    let message = format!("msg_{}", call.unwrap_or_default());
    let hook = json!({"tool": "subagent", "sessionID": "ses_L", "agent": "team", "messageID": message, "id": call});
    with(hook, more).to_string()
}

fn acked(child: &str, status: &str) -> Value {
    json!({"status": "completed", "result": {"metadata": {"sessionID": child, "status": status}}})
}

fn build_failure(message: &str) -> Value {
    json!({"status": "error", "error": {"message": message}})
}

fn envelope(child: &str, state: &str) -> String {
    format!("<subagent sessionID=\"{child}\" state=\"{state}\" description=\"x\">\nok\n</subagent>")
}

fn user(id: &str, text: &str) -> Value {
    json!({"id": id, "role": "user", "content": [{"type": "text", "text": text}]})
}

impl Plugin {
    fn watching(children: &[&str]) -> Self {
        let mut hooks = Hooks::new(Timestamp::from_millis(9));
        children.iter().for_each(|child| hooks.watch(&lead(), child.parse().unwrap()));
        Self(hooks)
    }

    fn before(&mut self, call: Option<&str>, label: &str) -> Vec<String> {
        let input = json!({"input": {"agent": " Tester ", "description": label}});
        told(&self.0.before(&payload(call, input)).unwrap())
    }

    fn after(&mut self, call: Option<&str>, more: Value) -> Option<String> {
        told(&self.0.after(&payload(call, more)).unwrap()).pop()
    }

    fn context(&mut self, messages: &[Value]) -> Vec<Observation> {
        self.0.context(&lead(), Some("team"), &json!({"messages": messages}).to_string()).unwrap()
    }

    /// Every counter that is not listed is 0, the scope's aside.
    #[track_caller]
    fn counted(&self, expected: Value) {
        let mut counters = serde_json::to_value(self.0.counters()).unwrap();
        counters.as_object_mut().unwrap().retain(|name, count| name != "inScope" && *count != 0);
        assert_eq!(counters, expected);
    }
}

#[test]
fn an_ack_registers_its_child_once() {
    let mut plugin = Plugin::watching(&[]);
    assert_eq!(
        plugin.before(Some("c1"), " Run lint "),
        ["ses_L: start c1 in=msg_c1 tester/Run lint"]
    );
    let said = plugin.after(Some("c1"), acked("ses_A", "running"));
    assert_eq!(said.unwrap(), "ses_L: end c1 in=msg_c1 Background child=ses_A");
    assert_eq!(plugin.after(Some("c1"), acked("ses_A", "running")), None);
    plugin.counted(json!({"acks": 1, "childrenRegistered": 1, "acksReplayed": 1}));
}

#[test]
fn each_kind_of_ack_has_its_answer_and_its_counter() {
    let in_text = json!({"status": "completed", "result": {"content": "go (sessionID: ses_T9)."}});
    for (ack, answer, counter) in [
        (in_text, "Background child=ses_T9", "childrenRegistered"),
        (acked("ses_B", "queued"), "Background child=ses_B", "childrenRegistered"),
        (acked("ses_B", "COMPLETED"), "Foreground child=ses_B", "childrenSettledAtOnce"),
        (json!({"status": "error", "error": {"message": "boom"}}), "Error", "acksWithoutChild"),
        (build_failure("Subagent denied: general"), "Denied", "acksWithoutChild"),
        (
            build_failure("Subagent cancelled (sessionID: ses_B)"),
            "Cancelled child=ses_B",
            "childrenSettledAtOnce",
        ),
        (acked("ses_B", "parked"), "Other(\"parked\") child=ses_B", "childrenRegistered"),
        (json!({"status": "completed", "result": [1]}), UNRECOGNISED, "acksWithoutChild"),
        (
            json!({"status": "completed", "result": {"content": "?"}}),
            UNRECOGNISED,
            "acksWithoutChild",
        ),
        (json!({"tool": "task"}), UNRECOGNISED, "acksWithoutChild"),
        (acked("ses_L", "running"), "Unknown", "acksWithUnusableChild"),
        (acked("ses_A", "running"), "Background child=ses_A", "acksWithUnusableChild"),
    ] {
        let mut plugin = Plugin::watching(&["ses_A"]);
        plugin.before(Some("c"), "x");
        assert_eq!(
            plugin.after(Some("c"), ack).unwrap(),
            format!("ses_L: end c in=msg_c {answer}")
        );
        plugin.counted(json!({"acks": 1, counter: 1}));
    }
}

#[test]
fn an_ack_with_no_start_or_no_id_is_counted() {
    let mut plugin = Plugin::watching(&[]);
    plugin.after(Some("c1"), acked("ses_A", "running"));
    assert_ne!(plugin.before(None, "one"), plugin.before(None, "one"));
    plugin.before(None, "two");
    assert_eq!(
        plugin.after(None, acked("ses_B", "running")).unwrap(),
        "ses_L: ack Background child=ses_B"
    );
    plugin.after(None, with(acked("ses_C", "running"), json!({"input": {"description": "two"}})));
    plugin.counted(
        json!({"acks": 3, "childrenRegistered": 3, "acksUnpaired": 1, "acksAmbiguous": 1}),
    );
}

#[test]
fn the_older_task_hooks_are_read() {
    let mut hooks = Plugin::watching(&[]).0;
    let call = json!({"tool": "task", "sessionID": "ses_L", "callID": "c", "args": {"subagent_type": "general"}});
    assert_eq!(told(&hooks.before(&call.to_string()).unwrap()), ["ses_L: start c general/"]);
    let done =
        with(call, json!({"title": "Look", "output": "ok", "metadata": {"sessionId": "ses_A"}}));
    let said = hooks.after(&done.to_string()).unwrap();
    assert_eq!(told(&said), ["ses_L: start c general/Look", "ses_L: end c Foreground child=ses_A"]);
}

#[test]
fn scope_follows_the_agent_and_then_its_session() {
    let hooks = Plugin::watching(&[]).0.scope(|agent| agent.eq_ignore_ascii_case("team"));
    let mut plugin = Plugin(hooks);
    let ack = |more| with(acked("ses_A", "running"), more);
    assert_eq!(plugin.after(Some("c0"), ack(json!({"agent": "build"}))), None);
    assert_eq!(plugin.after(Some("c0"), ack(json!({"agent": null, "sessionID": "ses_Q"}))), None);
    plugin.before(Some("c1"), "x");
    assert!(plugin.after(Some("c1"), ack(json!({"agent": null}))).is_some());
    let Counters { in_scope, out_of_scope, scope_unknown, acks, .. } = plugin.0.counters();
    assert_eq!((in_scope, out_of_scope, scope_unknown, acks), (2, 1, 1, 1));
}

#[test]
fn nothing_is_read_while_nothing_is_open() {
    let mut plugin = Plugin::watching(&["ses_A"]);
    plugin.0.unwatch(&lead(), &"ses_A".parse().unwrap());
    assert_eq!(plugin.0.context(&lead(), None, "not even JSON"), Ok(vec![]));
    assert_eq!(plugin.0.prompt(&lead(), None, "not even JSON"), Ok(vec![]));
    plugin.counted(json!({"contextFirings": 1, "promptFirings": 1, "scansSkipped": 2}));
}

#[test]
fn each_message_is_read_once() {
    let mut plugin = Plugin::watching(&["ses_A", "ses_B"]);
    let mut history = vec![
        user("m1", &envelope("ses_A", "completed")),
        user("m2", &envelope("ses_B", "running")),
    ];
    assert_eq!(
        told(&plugin.context(&history)),
        ["ses_L: child ses_A Completed", "ses_L: child ses_B Other(\"running\")"]
    );
    assert_eq!(plugin.context(&history), []);
    history.push(user("m3", "<task id=\"ses_B\" state=\"ERROR\"></task>"));
    assert_eq!(told(&plugin.context(&history)), ["ses_L: child ses_B Failed"]);
    plugin.counted(
        json!({"contextFirings": 3, "messagesRead": 3, "envelopesSeen": 3, "childrenSettled": 2}),
    );
}

#[test]
fn a_quoted_or_nested_envelope_ends_nothing() {
    let mut plugin = Plugin::watching(&["ses_A", "ses_B"]);
    let inner = envelope("ses_B", "completed");
    let said = plugin.context(&[
        with(user("m1", &inner), json!({"role": "assistant"})),
        user("m2", &format!("Is this right? {inner}")),
        user("m3", &format!("{inner} Is this right?")),
        user("m4", &envelope("ses_A", "cancelled").replace("ok", &inner)),
    ]);
    assert_eq!(told(&said), ["ses_L: child ses_A Killed"]);
    plugin.counted(json!({"contextFirings": 1, "messagesRead": 4, "envelopesSeen": 1,
        "envelopesRejected": 3, "childrenSettled": 1}));
}

#[test]
fn a_resumed_child_is_not_ended_by_its_earlier_envelope() {
    let mut plugin = Plugin::watching(&[]);
    plugin.before(Some("c2"), "again");
    plugin.after(Some("c2"), acked("ses_A", "running"));
    let done = envelope("ses_A", "completed");
    let mut history = vec![user("m7", &done), json!({"id": "msg_c2", "role": "assistant"})];
    assert_eq!(plugin.context(&history), []);
    history.push(user("m9", &done));
    assert_eq!(told(&plugin.context(&history)), ["ses_L: child ses_A Completed"]);
}

#[test]
fn twin_envelopes_without_ids_are_two_notices() {
    let mut plugin = Plugin::watching(&["ses_A"]);
    let message = json!({"role": "user", "content": envelope("ses_A", "completed")});
    let ids = notices(&plugin.context(&[message.clone(), message]));
    assert_ne!(ids[0], ids[1]);
}

#[test]
fn an_envelope_before_its_ack_is_passed_on_and_leaves_nothing_open() {
    let mut plugin = Plugin::watching(&[]);
    plugin.before(Some("c"), "x");
    let prompt = json!({"text": envelope("ses_A", "completed")}).to_string();
    assert_eq!(
        told(&plugin.0.prompt(&lead(), None, &prompt).unwrap()),
        ["ses_L: child ses_A Completed"]
    );
    plugin.after(Some("c"), acked("ses_A", "running"));
    plugin.context(&[]);
    assert_eq!((plugin.0.counters().children_settled, plugin.0.counters().scans_skipped), (1, 1));
}

#[test]
fn a_lone_surrogate_in_a_key_does_not_hide_a_results_status() {
    let ack = payload(Some("c"), acked("ses_A", "error"))
        .replace("\"metadata\"", "\"\\ud83d\":1,\"metadata\"");
    let observations = Plugin::watching(&[]).0.after(&ack).unwrap();
    assert_eq!(told(&observations)[1], "ses_L: end c in=msg_c Error child=ses_A");
}

#[test]
fn the_hosts_metadata_on_a_user_message_ends_a_child() {
    let mut plugin = Plugin::watching(&["ses_A", "ses_B"]);
    let build_message = |role, child| json!({"role": role, "metadata": {"source": "subagent", "childID": child, "state": "cancelled"}});
    let observations =
        plugin.context(&[build_message("user", "ses_A"), build_message("assistant", "ses_B")]);
    assert_eq!(told(&observations), ["ses_L: child ses_A Killed"]);
}
