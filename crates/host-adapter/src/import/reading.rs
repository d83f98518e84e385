//! One reading of one file: what its new lines say, and where the next reading starts.

use std::{
    io, mem,
    path::{Path, PathBuf},
    sync::Arc,
};

use flowledger_ledger::{
    input::{self, Line, SUBSTITUTE},
    signal::{Observation, Signal, Source as LogLine},
};

use super::{
    Problem, Trouble,
    cursor::{Cursor, Position},
    database::{self, Database, RowSink},
    document::{self, Document},
    source::{Source, Text},
    walk,
};
use crate::dialect::{
    Findings, LogReader, Malformed,
    claude_code::{self, ChildMeta},
    dsh::DispatchTools,
    opencode,
};

/// A file is no log if none of its first so many records is a host's.
const UNRECOGNISED_MAX: u64 = 100;
/// A file is given up after this many malformed records in one reading.
const MALFORMED_MAX: u64 = 100_000;
/// A reading stops after this many, so that memory does not follow the file's size.
const OBSERVATIONS_MAX: usize = 16_384;
/// Further malformed records of a reading are only counted.
const PROBLEMS_MAX: usize = 10;

pub(super) struct Reading {
    pub(super) path: PathBuf,
    /// The path, as signals name it.
    pub(super) name: Arc<str>,
    pub(super) cursor: Cursor,
    pub(super) found: Findings,
    pub(super) meta: Option<ChildMeta>,
    pub(super) problems: Vec<Problem>,
    pub(super) lines: u64,
    pub(super) malformed: u64,
    pub(super) unknown_shapes: u64,
    pub(super) end: End,
    tools: DispatchTools,
    /// The file stays open while there is more to read.
    rest: Option<Box<Input>>,
}

enum Input {
    Text(Text),
    Database(Database),
}

/// Why a reading stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Complete,
    /// The last line or frame is still being written.
    Unfinished,
    /// There is more to read.
    Full,
    /// It may have been meant as a log, so its owner hears why it is none on every import.
    Declined,
    Failed,
}

impl Reading {
    /// Reads on from `cursor`, or from the start if the file is no longer the one it was.
    pub(super) fn of(path: PathBuf, cursor: Cursor, tools: &DispatchTools) -> Self {
        let mut reading = Self::new(path, cursor, tools.clone());
        let end = reading
            .open()
            .and_then(|input| input.map_or(Ok(End::Complete), |input| reading.read(input)));
        reading.ended(end)
    }

    /// The work of the next reading, if this one was full.
    pub(super) fn sequel(&mut self) -> Option<impl FnOnce() -> Self + Send + use<>> {
        let rest = self.rest.take()?;
        let mut next = Self::new(self.path.clone(), self.cursor.clone(), self.tools.clone());
        Some(move || {
            let end = next.read(*rest);
            next.ended(end)
        })
    }

    /// Reads the whole of `path`.
    pub(super) fn read_whole(path: &Path) -> Result<Findings, Problem> {
        let mut reading = Self::of(path.to_owned(), Cursor::default(), &DispatchTools::default());
        let mut kept = Findings::default();
        loop {
            kept.observations.append(&mut reading.found.observations);
            kept.summaries.append(&mut reading.found.summaries);
            let Some(sequel) = reading.sequel() else { break };
            reading = sequel();
        }
        reading.problems.pop().filter(|_| reading.end == End::Failed).map_or(Ok(kept), Err)
    }

    /// Marks an observation as read from the whole of this file.
    pub(super) fn sourced(&self, observation: Observation) -> Observation {
        let source = Some(LogLine { file: Arc::clone(&self.name), line: 1 });
        Observation { source, ..observation }
    }

    fn new(path: PathBuf, cursor: Cursor, tools: DispatchTools) -> Self {
        Self {
            name: path.to_string_lossy().into(),
            path,
            cursor,
            found: Findings::default(),
            meta: None,
            problems: Vec::new(),
            lines: 0,
            malformed: 0,
            unknown_shapes: 0,
            end: End::Complete,
            tools,
            rest: None,
        }
    }

    /// `None` for another program's database.
    fn open(&mut self) -> io::Result<Option<Input>> {
        let mut source = Source::open(&self.path)?;
        if database::is_database(&source.head) {
            return self.open_database(source);
        }
        let before = self.cursor.outline;
        let may_have_grown = source.outline == before || source.outline.bytes > before.bytes;
        if self.cursor.reader.is_none()
            || !may_have_grown
            || Some(source.fingerprint(before.bytes)?) != self.cursor.fingerprint
        {
            self.cursor = Cursor::default();
        }
        self.cursor.outline = source.outline;
        self.cursor.fingerprint = Some(source.fingerprint(source.outline.bytes)?);
        Ok(Some(Input::Text(source.text_from(self.cursor.position, self.cursor.lines)?)))
    }

    fn open_database(&mut self, source: Source) -> io::Result<Option<Input>> {
        let outline = source.outline.add_wal(&self.path);
        let previous = mem::replace(&mut self.cursor, Cursor { outline, ..Cursor::default() });
        // Closing any descriptor of a file releases the process's POSIX locks on it.
        let header = source.head.clone();
        drop(source);
        let database = Database::open(&self.path, &header, &previous.database)?;
        self.cursor.host = database.is_some().then_some(opencode::HOST);
        Ok(database.map(Input::Database))
    }

    fn ended(mut self, end: io::Result<End>) -> Self {
        self.end = end.unwrap_or_else(|cause| {
            let trouble = Trouble::Unreadable(cause.to_string());
            self.problems.push(Problem { file: self.path.clone(), line: None, trouble });
            End::Failed
        });
        if let Some(reader) = self.cursor.reader.as_mut().filter(|_| self.end != End::Full) {
            reader.summarize(&mut self.found);
        }
        if self.cursor.host.is_none() {
            self.problems.retain(|problem| problem.trouble.concerns_any_file());
            (self.malformed, self.lines) = (0, 0);
            if self.end != End::Failed {
                self.end = if self.problems.is_empty() { End::Complete } else { End::Declined };
            }
        }
        // Signs of life mean nothing once they are old.
        self.found.observations.retain(|said| {
            !matches!(said.signal, Signal::Heartbeat | Signal::ChildHeartbeat { .. })
        });
        self
    }

    fn read(&mut self, input: Input) -> io::Result<End> {
        match input {
            Input::Text(text) => self.read_text(text),
            Input::Database(database) => self.read_database(database),
        }
    }

    fn is_full(&self) -> bool {
        self.found.observations.len() + self.found.summaries.len() >= OBSERVATIONS_MAX
    }

    fn read_database(&mut self, mut database: Database) -> io::Result<End> {
        while database.read_next_session(self)? {
            if self.is_full() {
                self.rest = Some(Box::new(Input::Database(database)));
                return Ok(End::Full);
            }
        }
        self.cursor.database = database.finish()?;
        Ok(End::Complete)
    }

    fn read_text(&mut self, mut text: Text) -> io::Result<End> {
        if walk::is_meta_file(&self.path) {
            self.child_meta(Document::read(String::new(), 1, &mut text)?.json());
            return Ok(End::Complete);
        }
        loop {
            while let Some(line) = text.lines.next_line() {
                if self.cursor.host.is_none() {
                    let is_json = line.text.trim_ascii_start().starts_with(['{', '[']);
                    if self.is_hopeless() || line.is_too_long && !is_json {
                        return Ok(End::Complete);
                    }
                    if document::opens(line.text) && !line.is_too_long {
                        let (opening, number) = (line.text.to_owned(), line.number);
                        return self.document(&Document::read(opening, number, &mut text)?);
                    }
                }
                if is_being_written(&line) {
                    (self.cursor.position.skip, self.cursor.lines) = (line.offset, line.number - 1);
                    return Ok(End::Unfinished);
                }
                self.line(&line)?;
                if self.is_full() {
                    self.rest = Some(Box::new(Input::Text(text)));
                    return Ok(End::Full);
                }
            }
            if !text.fill()? {
                break;
            }
        }
        (self.cursor.position.skip, self.cursor.lines) = text.lines.taken();
        if text.is_cut_short {
            return Ok(End::Unfinished);
        }
        if text.lines.is_resumable() {
            self.cursor.position = Position { entry: self.cursor.outline.bytes, skip: 0 };
        }
        Ok(End::Complete)
    }

    fn is_hopeless(&self) -> bool {
        let is_declined = |problem: &Problem| {
            matches!(problem.trouble, Trouble::Malformed(Malformed::NoLog { .. }))
        };
        self.cursor.host.is_none()
            && (self.lines >= UNRECOGNISED_MAX || self.problems.iter().any(is_declined))
    }

    fn line(&mut self, line: &Line<'_>) -> io::Result<()> {
        if line.is_too_long {
            return self.count(line.number, Err(Trouble::LineTooLong));
        }
        let text = line.text.trim_ascii_start();
        match self.record(text, line.number) {
            Err(Trouble::NotText | Trouble::Malformed(Malformed::Syntax { .. })) => {
                for record in input::records(text) {
                    let outcome = self.record(record, line.number);
                    self.count(line.number, outcome)?;
                    if self.is_hopeless() {
                        break;
                    }
                }
                Ok(())
            }
            outcome => self.count(line.number, outcome),
        }
    }

    fn document(&mut self, document: &Document) -> io::Result<End> {
        for (number, record) in document.records() {
            let outcome = self.record(record, number);
            self.count(number, outcome)?;
            if self.is_hopeless() {
                break;
            }
        }
        self.cursor.fingerprint = None;
        Ok(End::Complete)
    }

    fn record(&mut self, text: &str, line: u64) -> Result<(), Trouble> {
        let is_text = memchr::memchr(SUBSTITUTE as u8, text.as_bytes()).is_none();
        if self.cursor.reader.is_none() {
            // The owner of a log in another encoding should hear of that.
            let legible = if is_text { text } else { &text.replace(SUBSTITUTE, "?") };
            self.cursor.reader = LogReader::recognise(legible)?.map(Box::new);
            self.cursor.host = self.cursor.reader.as_ref().map(|reader| reader.host());
        }
        let Some(reader) = &mut self.cursor.reader else { return Ok(()) };
        if !is_text {
            return Err(Trouble::NotText);
        }
        let outcome = reader.read(text, &self.tools, &mut self.found);
        self.attribute_findings(line);
        Ok(outcome?)
    }

    /// Marks the new findings as read from `line`, and reports their unknown shapes.
    fn attribute_findings(&mut self, line: u64) {
        let said = self.found.observations.iter_mut().rev();
        for observation in said.take_while(|said| said.source.is_none()) {
            observation.source = Some(LogLine { file: Arc::clone(&self.name), line });
        }
        for shape in self.found.unknown_shapes.drain(..) {
            self.unknown_shapes += 1;
            if self.problems.len() < PROBLEMS_MAX {
                let (file, trouble) = (self.path.clone(), Trouble::UnknownShape(shape));
                self.problems.push(Problem { file, line: Some(line), trouble });
            }
        }
    }

    fn count(&mut self, line: u64, outcome: Result<(), Trouble>) -> io::Result<()> {
        self.lines += 1;
        outcome.unwrap_or_else(|trouble| self.report(line, trouble));
        if self.malformed > MALFORMED_MAX {
            return Err(io::Error::other(format!("it has over {MALFORMED_MAX} malformed lines")));
        }
        Ok(())
    }

    fn child_meta(&mut self, json: &str) {
        self.cursor.host = Some(claude_code::HOST);
        let Some((root, child)) = walk::child_of_meta_file(&self.path) else { return };
        let parse = || ChildMeta::parse(root.parse()?, child.parse()?, json);
        match parse() {
            Ok(meta) => self.meta = meta,
            Err(malformed) => self.report(1, malformed.into()),
        }
    }

    fn report(&mut self, line: u64, trouble: Trouble) {
        self.malformed += 1;
        if self.problems.len() < PROBLEMS_MAX {
            self.problems.push(Problem { file: self.path.clone(), line: Some(line), trouble });
        }
    }
}

/// A row's rowid takes the role of a line number.
impl RowSink for Reading {
    fn get_findings(&mut self) -> &mut Findings {
        &mut self.found
    }

    fn count_row(&mut self, rowid: u64, outcome: Result<(), Malformed>) {
        self.lines += 1;
        self.attribute_findings(rowid);
        outcome.unwrap_or_else(|malformed| self.report(rowid, malformed.into()));
    }
}

/// A last line with no break is left for the next import, unless it ends in a whole record.
fn is_being_written(line: &Line<'_>) -> bool {
    let ends_whole = || {
        let json = line.text.find('{').map_or("", |start| &line.text[start..]);
        input::records(json)
            .last()
            .is_some_and(|last| input::is_json(&last.replace(SUBSTITUTE, "")))
    };
    line.is_open && !line.is_too_long && !ends_whole()
}

impl Trouble {
    /// Whether it is worth telling of a file that is not known to be a log.
    fn concerns_any_file(&self) -> bool {
        matches!(
            self,
            Self::LineTooLong | Self::Unreadable(_) | Self::Malformed(Malformed::NoLog { .. })
        )
    }
}
