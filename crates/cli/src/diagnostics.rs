//! Notes, warnings and errors, on standard error. All are redacted and escaped, since they quote
//! paths, ids and other programs.

use std::{
    borrow::Cow,
    fmt::{self, Display},
    io::Write,
    sync::OnceLock,
};

use anstyle::{AnsiColor, Style};
use flowledger::{acceptance::Redactor, escape};
use tracing::{Event, Level, Subscriber, field::Field};
use tracing_subscriber::{
    Layer,
    filter::{LevelFilter, Targets},
    layer::Context,
    prelude::*,
};

static REDACTOR: OnceLock<Redactor> = OnceLock::new();

/// Also redacts the secrets that `redactor` knows from all later messages. The first call counts.
pub(crate) fn set_redactor(redactor: Redactor) {
    let _ = REDACTOR.set(redactor);
}

pub(crate) fn note(message: impl Display) {
    print("note", Style::new().bold(), message);
}

pub(crate) fn warning(message: impl Display) {
    print("warning", AnsiColor::Yellow.on_default().bold(), message);
}

/// Prints an error with its causes, leaving out those that it already quotes.
pub(crate) fn error(error: &anyhow::Error) {
    let mut message = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    print("error", AnsiColor::Red.on_default().bold(), message);
}

/// Prints help, or what is wrong with the arguments.
pub(crate) fn usage(usage: &clap::Error) {
    let _ = match redact(&usage.to_string()) {
        Cow::Owned(redacted) if usage.use_stderr() => {
            anstream::stderr().write_all(redacted.as_bytes())
        }
        _ => usage.print(),
    };
}

fn redact(message: &str) -> Cow<'_, str> {
    REDACTOR.get().unwrap_or(&Redactor::default()).redact(message)
}

fn print(kind: &str, style: Style, message: impl Display) {
    let line = format!("{style}{kind}:{style:#} {}\n", escape(&redact(&message.to_string())));
    // There is nowhere left to report that standard error is closed.
    let _ = anstream::stderr().write_all(line.as_bytes());
}

/// Prints what the library warns of.
pub(crate) fn show_warnings() {
    // The protocols' crates warn of every error that they answer with, and may quote an agent.
    let quiet = ["agent_client_protocol", "rmcp"].map(|target| (target, LevelFilter::OFF));
    let wanted = Targets::new().with_default(LevelFilter::WARN).with_targets(quiet);
    tracing_subscriber::registry().with(wanted).with(Warnings).init();
}

struct Warnings;

impl<S: Subscriber> Layer<S> for Warnings {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut message, mut details) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
            "message" => message = format!("{value:?}"),
            name => details += &format!(" {name}={value:?}"),
        });
        match *event.metadata().level() {
            Level::ERROR => error(&anyhow::anyhow!(message + &details)),
            _ => warning(message + &details),
        }
    }
}
