//! Spans and gauges.

use std::{collections::BTreeMap, fmt, sync::Arc};

use flowledger::{Answer, Cap, signal::Usage};
use parking_lot::Mutex;
use tracing::{
    Dispatch, Instrument, Subscriber,
    field::Field,
    instrument::WithSubscriber,
    span::{Attributes, Id, Record},
};
use tracing_subscriber::{Layer, layer::Context, prelude::*, registry::LookupSpan};

use crate::{
    extension::until,
    world::{MINUTE, World, step},
};

type Fields = BTreeMap<&'static str, String>;

/// Every span's fields, with its `parent` and whether it has `closed`.
#[derive(Clone, Default)]
struct Seen(Arc<Mutex<Vec<(Id, Fields)>>>);

impl Seen {
    fn subscriber(&self) -> Dispatch {
        Dispatch::new(tracing_subscriber::registry().with(self.clone()))
    }

    fn with<T>(&self, id: &Id, change: impl FnOnce(&mut Fields) -> T) -> T {
        change(&mut self.0.lock().iter_mut().rfind(|(known, _)| known == id).unwrap().1)
    }

    fn dispatches(&self) -> Vec<Fields> {
        let all = self.0.lock().clone().into_iter().map(|(_, fields)| fields);
        all.filter(|fields| fields.contains_key("flowledger.dispatch.id")).collect()
    }

    fn table(&self, keys: &[&str]) -> Vec<String> {
        let row = |fields: &Fields| {
            let cell = |key| fields.get(key).map_or("-", String::as_str);
            keys.iter().copied().map(cell).collect::<Vec<_>>().join(" | ")
        };
        self.dispatches().iter().map(row).collect()
    }
}

fn visitor(fields: &mut Fields) -> impl FnMut(&Field, &dyn fmt::Debug) {
    |field, value| drop(fields.insert(field.name(), format!("{value:?}").replace('"', "")))
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Seen {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::from([("otel.name", attributes.metadata().name().to_owned())]);
        attributes.record(&mut visitor(&mut fields));
        if let Some(parent) = context.span(id).unwrap().parent() {
            fields.insert("parent", self.with(&parent.id(), |it| it["otel.name"].clone()));
        }
        self.0.lock().push((id.clone(), fields));
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, _: Context<'_, S>) {
        self.with(id, |fields| values.record(&mut visitor(fields)));
    }

    fn on_close(&self, id: Id, _: Context<'_, S>) {
        self.with(&id, |fields| fields.insert("closed", "closed".into()));
    }
}

/// With a single subscriber in the process, tracing asks only the thread that first meets a
/// callsite, which may be another test's.
fn second_subscriber() -> Dispatch {
    Seen::default().subscriber()
}

#[tokio::test(flavor = "multi_thread")]
async fn each_dispatch_has_one_span_under_its_callers() {
    let (world, seen, _second) = (World::new().await, Seen::default(), second_subscriber());
    let host = async {
        let lead = world.session("lead");
        let planning = lead.dispatch("c1", "planner", "a secret label").await.unwrap();
        assert_eq!(planning.span().metadata().unwrap().name(), "invoke_agent");
        let planner = planning.child("kid").await.unwrap();
        drop(planner.dispatch("c1", "reader", "a secret label").await.unwrap());
        world.play("kid: pre c2 secret; kid: pre c2 secret; kid: post c2 error grandkid").await;
        assert_eq!(world.flow.metrics().open_spans, 1);
        let usage = Usage { tokens: Some(12), duration_ms: None };
        planning.finish(Answer::ok().usage(usage)).await.unwrap();
    };
    let in_turn = async { host.instrument(tracing::info_span!("turn")).await };
    in_turn.with_subscriber(seen.subscriber()).await;

    assert_eq!(
        seen.table(&["otel.name", "parent", "gen_ai.conversation.id", "gen_ai.agent.id"]),
        [
            "invoke_agent planner | turn | lead | kid",
            "invoke_agent reader | invoke_agent planner | kid | -",
            "invoke_agent | invoke_agent planner | kid | grandkid",
        ]
    );
    assert_eq!(
        seen.table(&["flowledger.status", "error.type", "flowledger.usage.tokens", "closed"]),
        ["ok | - | 12 | closed", "lost | lost | - | closed", "error | error | - | closed"]
    );
    assert_eq!(seen.table(&["gen_ai.operation.name"]), ["invoke_agent"; 3]);
    assert!(!format!("{:?}", seen.0.lock()).contains("secret"));
    assert_eq!(seen.0.lock()[0].1["closed"], "closed", "the host's span is let go of");
    assert_eq!(world.flow.metrics().open_spans, 0);
}

#[tokio::test]
async fn replay_and_recovery_make_no_span() {
    let (seen, _second) = (Seen::default(), second_subscriber());
    let _default = tracing::dispatcher::set_default(&seen.subscriber());
    let mut world = World::new().await;
    world.disk.fail_syncs(1);
    world.play("pre a; pre b; post a foreground").await;
    assert_eq!(world.flow.counters().recoveries, 1);
    world.reopen().await;
    world.play("pre b; post b foreground").await;
    assert_eq!(
        seen.table(&["gen_ai.tool.call.id", "flowledger.status", "closed"]),
        ["a | ok | closed", "b | - | closed"]
    );
}

#[tokio::test]
async fn without_a_subscriber_no_span_is_kept() {
    let world = World::new().await;
    let ticket = world.session("s1").dispatch("a", "", "").await.unwrap();
    assert!(ticket.span().is_none());
    assert_eq!((world.flow.metrics().open_spans, world.flow.metrics().running), (0, 1));
}

#[tokio::test]
async fn gauges_follow_the_work_through_sleep_a_stuck_disk_and_a_restart() {
    let mut world = World::with(|builder| builder.cap(Cap::per_caller(2).queue())).await;
    world.play("pre a; pre b").await;
    let lead = world.session("s1");
    let waiting = tokio::spawn(async move { lead.admit(crate::world::call("c")).await });
    until(async || world.flow.metrics().queued == 1).await;
    waiting.abort();
    until(async || world.flow.metrics().queued == 0).await;
    world.flow.flush().await.unwrap();
    let awake = world.flow.metrics();
    assert_eq!((awake.running, awake.workflows, awake.open_workflows), (2, 1, 1));

    world.clock.advance(30 * MINUTE).await;
    assert_eq!((world.flow.metrics().running, world.flow.metrics().open_workflows), (2, 0));

    world.play("pre d").await;
    world.disk.set_stalled(true);
    world.flow.observe(step("post a error")).unwrap();
    world.flow.observe(step("post b error")).unwrap();
    assert_eq!(world.flow.metrics().queue_depth, 2);
    world.disk.set_stalled(false);
    world.reopen().await;
    let metrics = world.flow.metrics();
    assert_eq!((metrics.running, metrics.queue_depth, metrics.queue_capacity), (1, 0, 65_536));
}
