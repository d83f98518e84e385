//! Assembling a judge's evidence from sessions of 100 and 100,000 events.

use std::{hint::black_box, time::Instant};

use anyhow::{Result, ensure};
use flowledger::{
    SessionId, Timestamp,
    acceptance::{
        Entry, Evidence, Observed, Redactor, Trace, Window, redact, scripted::ScriptedTranscripts,
    },
};

use super::{Comparison, Unit, compare, percentile};

const SHORT: usize = 100;
const LONG: usize = 100_000;
const RUN: Window = Window { started_at: Timestamp::from_millis(1_000), after_seq: None };

/// A run of 100 events at the end of a session of 100,000, against the same run alone.
pub(super) fn after_history() -> Result<Comparison> {
    let (long, short) = (Session::new(LONG - SHORT, SHORT)?, Session::new(0, SHORT)?);
    compare(Unit::Cost("us"), || long.assemble(101), || short.assemble(101))
}

/// A run of 100,000 events, against only redacting each of them.
pub(super) fn long_run() -> Result<Comparison> {
    let (session, texts) = (Session::new(0, LONG)?, (0..LONG).map(text).collect::<Vec<_>>());
    let redact_all = || {
        let start = Instant::now();
        texts.iter().for_each(|text| drop(black_box(redact(text))));
        Ok(micros_since(start))
    };
    compare(Unit::Cost("us"), || session.assemble(3), redact_all)
}

struct Session {
    id: SessionId,
    transcripts: ScriptedTranscripts,
    run_events: usize,
}

impl Session {
    fn new(earlier_events: usize, run_events: usize) -> Result<Self> {
        let (id, transcripts) = (SessionId::parse("lead")?, ScriptedTranscripts::default());
        transcripts.append(&id, Timestamp::default(), (0..earlier_events).map(entry));
        transcripts.append(&id, RUN.started_at, (0..run_events).map(entry));
        Ok(Self { id, transcripts, run_events })
    }

    /// The median time of reading, redacting, cutting and hashing.
    fn assemble(&self, repeats: usize) -> Result<f64> {
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let redactor = Redactor::default();
        let once = |_| {
            let start = Instant::now();
            let trace =
                runtime.block_on(Trace::read(&self.transcripts, &self.id, RUN, &redactor))?;
            let evidence = Evidence::assemble("Fix it.", trace, &Observed::default(), &redactor);
            ensure!(evidence.summary().entries == self.run_events, "the window is wrong");
            Ok(micros_since(start))
        };
        Ok(percentile((0..repeats).map(once).collect::<Result<_>>()?, 50))
    }
}

fn micros_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e6
}

fn entry(number: usize) -> Entry {
    match number % 3 {
        0 => Entry::Agent(text(number)),
        1 => Entry::call("bash", text(number)),
        _ => Entry::output(text(number)),
    }
}

fn text(number: usize) -> String {
    match number % 3 {
        0 => format!("Step {number}: I will run the parser's tests again and read what fails."),
        1 => format!(r#"{{"command": "API_TOKEN=plum{number} cargo test parser::case_{number}"}}"#),
        _ => format!("test parser::case_{number} ... ok\n").repeat(40),
    }
}
