//! The test kit's harness, with a short notation for what hosts do.

use std::{
    ops::{Deref, DerefMut},
    time::Duration,
};

use flowledger::{
    Answer, Builder, CallId, Dispatch, EndStatus, Error, Filter, Observation, Reader, Signal,
    Storage,
    signal::{AnswerKind, CatalogMode, LogEvent, Optional, UnkeyedAck},
    testkit::Harness,
};

use crate::selection::hint;

pub(crate) const MINUTE: Duration = Duration::from_secs(60);

pub(crate) struct World(Harness);

impl Deref for World {
    type Target = Harness;

    fn deref(&self) -> &Harness {
        &self.0
    }
}

impl DerefMut for World {
    fn deref_mut(&mut self) -> &mut Harness {
        &mut self.0
    }
}

pub(crate) fn call(id: &str) -> CallId {
    id.parse().unwrap()
}

/// Reads one step. It is of session `s1`, unless it begins with another's name and a colon.
///
/// | Step | Means |
/// |---|---|
/// | `pre CALL [LABEL] [in=WORKFLOW]` | a call starts; the label is `glaze` by default |
/// | `post CALL KIND [CHILD] [job=JOB]` | it is answered; `-` for no call id |
/// | `job JOB STATUS [NOTICE]`, `done CHILD STATUS [NOTICE]` | an ending |
/// | `cat SEQ CHILD MODE [LABEL]`, `log SEQ` | a catalog entry; any other log event |
/// | `child CHILD [call=CALL] [label=LABEL] [alias=ALIAS]` | an announcement |
/// | `progress CALL`, `beat` | signs of life |
pub(crate) fn step(text: &str) -> Observation {
    let (session, text) = text.split_once(": ").unwrap_or(("s1", text));
    let named =
        |key: &str| text.split(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
    let words: Vec<&str> = text.split(' ').filter(|word| !word.contains('=')).collect();
    let word = |place: usize| words.get(place).copied();
    let status = || serde_json::from_value::<EndStatus>(words[2].into()).unwrap();
    let signal: Signal = match words[0] {
        "pre" => {
            let start = Signal::call_started(call(words[1])).label(word(2).unwrap_or("glaze"));
            match named("in") {
                Some(workflow) => start.hint(hint(None, None, Some(workflow))).into(),
                None => start.into(),
            }
        }
        "post" => {
            let kind: AnswerKind = serde_json::from_value(words[2].into()).unwrap();
            let result = Answer::new(kind)
                .child(Optional::parse(word(3)))
                .job(Optional::parse(named("job")));
            match words[1] {
                "-" => {
                    UnkeyedAck { result, label: named("label").and_then(flowledger::Label::new) }
                        .into()
                }
                id => Signal::call_ended(call(id), result).into(),
            }
        }
        "job" => {
            let done = Signal::job_done(words[1].parse().unwrap(), status());
            done.notice(Optional::parse(word(3))).call(Optional::parse(named("call"))).into()
        }
        "done" => Signal::child_done(words[1].parse().unwrap(), status())
            .notice(Optional::parse(word(3)))
            .into(),
        "cat" => {
            let mode: CatalogMode = serde_json::from_value(words[3].into()).unwrap();
            LogEvent::catalog(
                words[1].parse().unwrap(),
                words[2].parse().unwrap(),
                mode,
                word(4).unwrap_or("glaze"),
            )
            .into()
        }
        "log" => LogEvent::other(words[1].parse().unwrap()).into(),
        "child" => Signal::child_announced(words[1].parse().unwrap())
            .call(Optional::parse(named("call")))
            .alias(Optional::parse(named("alias")))
            .label(named("label").unwrap_or(""))
            .into(),
        "progress" => Signal::progress(call(words[1])).into(),
        "beat" => Signal::Heartbeat,
        other => panic!("no such step: {other}"),
    };
    Observation::new(session.parse().unwrap(), signal)
}

/// Each dispatch as `CALL STATUS [CHILD]`.
pub(crate) fn summary(dispatches: &[Dispatch]) -> String {
    let one = |dispatch: &Dispatch| {
        let child = dispatch.child_id.as_ref().map_or_default(|child| format!(" {child}"));
        format!("{} {}{child}", dispatch.call_id, dispatch.status)
    };
    dispatches.iter().map(one).collect::<Vec<_>>().join("; ")
}

/// Plays `script` and compares the dispatches: once as it is, once with nothing awaited, and once
/// with a power cut after every step.
pub(crate) async fn check(script: &str, expected: &str) -> World {
    check_in(World::new, script, expected).await
}

/// As [`check`], in the worlds that `new_world` makes.
pub(crate) async fn check_in(
    new_world: impl AsyncFn() -> World,
    script: &str,
    expected: &str,
) -> World {
    let mut crashing = new_world().await;
    for text in script.split("; ") {
        crashing.play(text).await;
        crashing.cut_power().await;
    }
    assert_eq!(crashing.summary().await, expected, "with power cuts: {script}");

    let hurried = new_world().await;
    for text in script.split("; ") {
        match text {
            "restart" => hurried.play(text).await,
            _ => hurried.flow.observe(step(text)).unwrap(),
        }
    }
    assert_eq!(hurried.summary().await, expected, "in one batch: {script}");

    let world = new_world().await;
    world.play(script).await;
    assert_eq!(world.summary().await, expected, "{script}");
    world
}

impl World {
    pub(crate) async fn new() -> Self {
        Self(Harness::new().await)
    }

    pub(crate) async fn with(
        configure: impl Fn(Builder) -> Builder + Send + Sync + 'static,
    ) -> Self {
        Self(Harness::with(configure).await)
    }

    pub(crate) async fn under(root: &std::path::Path) -> Self {
        Self(Harness::under(root, |builder| builder).await)
    }

    pub(crate) fn storage(&self) -> Storage {
        self.flow.storage().clone()
    }

    /// Steps are parted by semicolons. `restart` is a restart of the host.
    pub(crate) async fn play(&self, script: &str) {
        self.try_play(script).await.unwrap();
    }

    pub(crate) async fn try_play(&self, script: &str) -> Result<(), Error> {
        for text in script.split("; ") {
            match text {
                "restart" => self.flow.host_restarted(None).await?,
                _ => self.send(step(text)).await?,
            }
        }
        Ok(())
    }

    /// The live answer, which must also be the answer of a replay.
    pub(crate) async fn dispatches(&self) -> Vec<Dispatch> {
        let live = self.0.dispatches().await;
        assert_eq!(live, Reader::new(self.storage()).dispatches(Filter::all()).await.unwrap());
        self.assert_replays().await;
        live
    }

    pub(crate) async fn summary(&self) -> String {
        summary(&self.dispatches().await)
    }

    /// The rows of `agent-flow.jsonl`, without `v`, `ts` and `dispatchId`.
    pub(crate) async fn rows(&self) -> Vec<serde_json::Value> {
        let lines = self.flow.reader().flow_rows(&Default::default()).await.unwrap();
        let row = |line: &String| {
            let mut row: serde_json::Map<_, _> = serde_json::from_str(line).unwrap();
            assert!(
                ["v", "ts", "dispatchId"].iter().all(|key| row.remove(*key).is_some()),
                "{line}"
            );
            row.into()
        };
        lines.iter().map(row).collect()
    }
}
