//! Results, on standard output.

use std::{
    fmt::Display,
    io::{self, BufWriter, ErrorKind, Stdout, Write},
};

use anstream::{AutoStream, ColorChoice};
use anstyle::Style;
use anyhow::Result;
use flowledger::escape;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;

/// Whoever read our output has stopped, as `head` does. That is no failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub(crate) struct ReaderGone;

/// Buffered standard output. Call [`Output::flush`] to learn whether the last lines got out.
pub(crate) struct Output {
    sink: BufWriter<Stdout>,
    has_colour: bool,
}

impl Output {
    pub(crate) fn stdout() -> Self {
        let has_colour = AutoStream::choice(&io::stdout()) != ColorChoice::Never;
        Self { sink: BufWriter::with_capacity(64 << 10, io::stdout()), has_colour }
    }

    /// Prints `line` as it is. Text that others wrote goes through [`escape`] or [`Self::paint`].
    pub(crate) fn line(&mut self, line: impl Display) -> Result<()> {
        checked(writeln!(self.sink, "{line}"))
    }

    /// Prints `value` as one line of JSON that is safe on a terminal.
    pub(crate) fn json(&mut self, value: &impl Serialize) -> Result<()> {
        self.line(escape(&serde_json::to_string(value)?))
    }

    /// Escapes `text`, and styles it if the output shows colours.
    pub(crate) fn paint(&self, style: Style, text: &str) -> String {
        let style = if self.has_colour { style } else { Style::new() };
        format!("{style}{}{style:#}", escape(text))
    }

    /// How many columns the output has, if it is a terminal.
    pub(crate) fn width(&self) -> Option<usize> {
        terminal_size::terminal_size_of(self.sink.get_ref()).map(|(width, _)| width.0.into())
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        checked(self.sink.flush())
    }

    /// Notices a closed pipe while there is nothing to write to it.
    pub(crate) fn check_reader(&self) -> Result<(), ReaderGone> {
        let mut watched = [PollFd::new(self.sink.get_ref(), PollFlags::empty())];
        let _ = poll(&mut watched, Some(&Timespec::default()));
        let is_gone = watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP);
        if is_gone { Err(ReaderGone) } else { Ok(()) }
    }
}

fn checked(written: io::Result<()>) -> Result<()> {
    written.map_err(|cause| match cause.kind() {
        ErrorKind::BrokenPipe => ReaderGone.into(),
        _ => anyhow::Error::new(cause).context("cannot write to standard output"),
    })
}
