//! `flowledger hook`

mod owner;

use std::{
    io::{self, IsTerminal, Read},
    panic::AssertUnwindSafe,
};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use flowledger::{
    Answer, Clock, Observation, Reader, Signal,
    dialect::{HookEvent, Moment, UnknownShape},
    import::{HookLogs, ImportError},
    input::{LINE_BYTES_MAX, decode},
};
use futures_util::FutureExt;

use self::owner::Owner;
use crate::{Common, diagnostics, output::Output};

#[derive(Args)]
pub(crate) struct Hook {
    /// Refuse a dispatch while its caller has N running; 0 for no limit
    #[arg(long, value_name = "N")]
    cap: Option<usize>,
}

impl Hook {
    /// Fails only if it cannot print, and `main` exits with 0 even then.
    pub(crate) async fn run(self, common: &Common) -> Result<()> {
        let cap = self.cap.filter(|cap| *cap > 0);
        let payload = read_payload();
        let must_decide = cap.is_some() && may_precede_dispatch(&payload);
        let handled = async { handle(&payload?, cap, common).await };
        let handled = AssertUnwindSafe(handled).catch_unwind().await;
        let refusal =
            handled.unwrap_or_else(|_| Err(anyhow!("it crashed"))).unwrap_or_else(|error| {
                diagnostics::error(&error);
                must_decide.then(|| undecided(&error))
            });
        refusal.map_or(Ok(()), |reason| print_refusal(&reason))
    }
}

/// For a command line that has `--cap` and cannot be parsed. No dispatch passes a cap unchecked.
pub(crate) fn refuse_for_usage_error() -> Result<()> {
    if !may_precede_dispatch(&read_payload()) {
        return Ok(());
    }
    print_refusal(&undecided(&anyhow!("the options of `flowledger hook` are invalid")))
}

fn may_precede_dispatch(payload: &Result<String>) -> bool {
    match payload {
        Ok(payload) => HookEvent::precedes_dispatch(payload),
        Err(_) => !io::stdin().is_terminal(),
    }
}

fn print_refusal(reason: &str) -> Result<()> {
    let mut output = Output::stdout();
    output.line(HookEvent::refusal(reason))?;
    output.flush()
}

fn read_payload() -> Result<String> {
    ensure!(!io::stdin().is_terminal(), "a hook takes its host's payload on standard input");
    let mut bytes = Vec::new();
    io::stdin().take(LINE_BYTES_MAX as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= LINE_BYTES_MAX, "the payload is over {} MiB", LINE_BYTES_MAX >> 20);
    // The host will not send it again, so a spoiled label is better than a lost call.
    let text = decode(&bytes).unwrap_or_else(|fault| {
        diagnostics::warning(format_args!("some of the payload's text is replaced: {fault}"));
        fault.into_lossy()
    });
    Ok(text.into_owned())
}

fn undecided(cause: &anyhow::Error) -> String {
    format!(
        "flowledger cannot tell whether there is room for another subagent ({cause:#}); \
         try again later, or do this work yourself"
    )
}

/// Returns the reason to refuse the dispatch, if there is one.
async fn handle(payload: &str, cap: Option<usize>, common: &Common) -> Result<Option<String>> {
    let event = HookEvent::parse(payload).context("cannot read the hook's payload")?;
    event.observations.iter().filter_map(UnknownShape::find_in).for_each(diagnostics::warning);
    let storage = common.storage()?;
    let logs = HookLogs::new(Reader::new(storage.clone()), event.clone(), Clock::default().now());
    let mut handler = Handler { owner: Owner::of(storage), logs };
    let refusal = handler.handle(event, cap).await;
    handler.release_ledger().await;
    Ok(refusal)
}

struct Handler {
    owner: Owner,
    logs: HookLogs,
}

impl Handler {
    async fn handle(&mut self, event: HookEvent, cap: Option<usize>) -> Option<String> {
        let mut observations = event.observations;
        let is_before_follow_up =
            event.follow_up.as_ref().is_some_and(|it| it.is_delivered.is_none());
        let cap = cap.filter(|_| event.moment == Moment::BeforeDispatch || is_before_follow_up);
        // Children stop and restart without a hook, so the count is taken from the logs.
        if cap.is_some() || is_before_follow_up {
            self.read_logs().await;
        }
        observations.extend(warn_on_error(self.logs.resolve_follow_up().await));
        if let Some(cap) = cap
            && let Some(index) =
                observations.iter().position(|it| matches!(it.signal, Signal::CallStarted(_)))
        {
            let start = observations.remove(index);
            let refusal = self.admit(start, cap).await;
            self.record(observations).await;
            return refusal;
        }
        // The session's end loses only what its logs do not account for.
        let session_end = observations.pop_if(|it| it.signal == Signal::SessionEnded);
        self.record(observations).await;
        if event.moment == Moment::Stopped {
            self.read_logs().await;
        }
        if session_end.is_some() {
            let endings = warn_on_error(self.logs.end_sessions().await);
            self.record(endings).await;
        }
        None
    }

    /// Records `start` if its caller is under `cap`. Otherwise records its denial too, of which the
    /// host will tell no hook, and returns the reason.
    async fn admit(&mut self, start: Observation, cap: usize) -> Option<String> {
        let admitted = self.owner.admit(std::slice::from_ref(&start), cap).await;
        let reason = admitted.unwrap_or_else(|error| Some(undecided(&error)))?;
        if let Signal::CallStarted(call) = &start.signal {
            let answer = Answer::denied().reason(flowledger::FailureReason::new(&reason));
            let signal = Signal::call_ended(call.call_id.clone(), answer).into();
            self.record(vec![start.clone(), Observation { signal, ..start }]).await;
        }
        Some(reason)
    }

    async fn read_logs(&mut self) {
        self.release_ledger().await;
        let observations = warn_on_error(self.logs.read_transcripts().await);
        self.record(observations).await;
        self.release_ledger().await;
        let observations = warn_on_error(self.logs.read_child_logs().await);
        self.record(observations).await;
    }

    /// Other hooks wait for the ledger, so it is not held while a log is read.
    async fn release_ledger(&mut self) {
        self.owner.leave().await.unwrap_or_else(|error| diagnostics::error(&error));
    }

    /// The decision stands, whatever becomes of the record.
    async fn record(&mut self, observations: Vec<Observation>) {
        self.owner.record(observations).await.unwrap_or_else(|error| diagnostics::error(&error));
    }
}

fn warn_on_error<T: Default>(outcome: Result<T, ImportError>) -> T {
    outcome.inspect_err(|error| diagnostics::warning(error)).unwrap_or_default()
}
