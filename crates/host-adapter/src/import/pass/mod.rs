//! One pass over the files. They are read in parallel, and recorded in order.

mod ownership;
mod summaries;

use std::{
    collections::{BTreeMap, VecDeque},
    mem, panic,
    path::PathBuf,
    sync::Arc,
};

use flowledger_ledger::{
    error::StoreError,
    ids::{HostName, SessionId, digest},
    signal::{Observation, Signal, Source},
};
use foldhash::HashSet;
use futures_util::{StreamExt, stream};

use self::summaries::Outdated;
use super::{
    ImportError, Importer, Problem, Summary, Trouble, Update,
    cursor::Cursor,
    progress::Encoded,
    readers,
    reading::{End, Reading},
    walk,
};
use crate::{
    Error, Receipt,
    dialect::{LogReader, codex, dsh},
};

/// Small files are read many to a job, so that handing out jobs costs little.
const JOB_BYTES: u64 = 4 << 20;
const JOB_FILES_MAX: usize = 256;
/// Leaves most of the ledger's queue to live signals.
const IN_FLIGHT_MAX: usize = 16_384;
/// Cursors and claims are saved on the way once there are this many, to bound their memory.
const UNSAVED_MAX: usize = 32_768;
/// Raise it when a dialect learns to read more, so that every log is read again.
const DIALECTS_VERSION: &str = "2";

type Job = Vec<(PathBuf, Option<Box<Cursor>>)>;
/// The names of files that have been read, each with its new cursor.
type Cursors = Vec<(Arc<str>, Encoded)>;

pub(super) struct Pass<'a> {
    importer: &'a mut Importer,
    tell: &'a mut (dyn FnMut(Update<'_>) + Send),
    summary: Summary,
    done_bytes: u64,
    total_bytes: u64,
    in_flight: VecDeque<(Receipt, Option<Source>)>,
    /// Part of each file's key, since other tools make another reading of it.
    tools: String,
    /// These move once the signals in flight are durable.
    cursors: Cursors,
    /// These move only at the end, with the signals that their files gave rise to.
    last_cursors: Cursors,
    refused_files: HashSet<Arc<str>>,
    /// Notices about calls that their own log did not start.
    strays: Vec<Observation>,
    /// For each session whose children may be linked by label or alias.
    logs_read: BTreeMap<SessionId, Observation>,
    outdated: Outdated,
}

fn blocking<T: Send + 'static>(
    job: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Result<T, StoreError>> {
    let job = tokio::task::spawn_blocking(job);
    async {
        job.await.map_err(|error| match error.try_into_panic() {
            Ok(payload) => panic::resume_unwind(payload),
            Err(_) => StoreError::Stopped,
        })
    }
}

fn links_by_name(host: Option<&HostName>) -> bool {
    host.is_some_and(|host| [dsh::HOST, codex::HOST].contains(host))
}

impl<'a> Pass<'a> {
    pub(super) fn new(
        importer: &'a mut Importer,
        tell: &'a mut (dyn FnMut(Update<'_>) + Send),
    ) -> Self {
        Self {
            tools: importer.tools.prefixes().join("\n"),
            importer,
            tell,
            summary: Summary::default(),
            done_bytes: 0,
            total_bytes: 0,
            in_flight: VecDeque::new(),
            cursors: Vec::new(),
            last_cursors: Vec::new(),
            refused_files: HashSet::default(),
            strays: Vec::new(),
            logs_read: BTreeMap::new(),
            outdated: Outdated::default(),
        }
    }

    pub(super) async fn run(mut self, paths: &[PathBuf]) -> Result<Summary, ImportError> {
        let jobs = self.plan(paths).await?;
        let tools = self.importer.tools.clone();
        let read = move |job: Job| {
            let tools = tools.clone();
            let read = move |(path, cursor): (_, Option<Box<_>>)| {
                Reading::of(path, *cursor.unwrap_or_default(), &tools)
            };
            blocking(move || job.into_iter().map(read).collect::<Vec<_>>())
        };
        let mut readings = stream::iter(jobs).map(read).buffered(readers() + 1);

        let mut forks = Vec::new();
        while let Some(job) = readings.next().await {
            for reading in job? {
                match reading.cursor.reader.as_deref().and_then(LogReader::forked_at) {
                    Some(at) => forks.push((at, reading)),
                    None => self.record_file(reading).await?,
                }
            }
        }
        forks.sort_by_key(|(at, _)| *at);
        for (_, reading) in forks {
            self.record_file(reading).await?;
        }
        self.finish().await
    }

    fn key(&self, file: &str) -> u128 {
        digest([DIALECTS_VERSION, &self.tools, file])
    }

    /// Lists the files, and deals out those that have changed.
    async fn plan(&mut self, paths: &[PathBuf]) -> Result<Vec<Job>, ImportError> {
        let (paths, ledger) = (paths.to_vec(), self.importer.flow.storage().root().clone());
        let listing = blocking(move || walk::list(&paths, ledger.path())).await??;
        self.summary.skipped += listing.superseded;
        self.summary.unreadable += listing.problems.len() as u64;
        listing.problems.iter().for_each(|problem| (self.tell)(Update::Problem(problem)));

        let (mut jobs, mut job_bytes) = (Vec::<Job>::new(), 0);
        for file in listing.files {
            let key = self.key(&file.path.to_string_lossy());
            let cursor = self.importer.progress.cursor(key).await?;
            let cursor = cursor.filter(|_| !self.importer.rereads);
            if let Some(cursor) = cursor.as_ref().filter(|it| it.outline == file.outline) {
                self.summary.unchanged += u64::from(cursor.host.is_some());
                self.count_file(cursor);
                continue;
            }
            let changed = (file.path, cursor.map(Box::new));
            match jobs.last_mut().filter(|job| job.len() < JOB_FILES_MAX && job_bytes < JOB_BYTES) {
                Some(job) => job.push(changed),
                None => {
                    jobs.push(vec![changed]);
                    job_bytes = 0;
                }
            }
            job_bytes += file.outline.bytes;
            self.total_bytes += file.outline.bytes;
        }
        Ok(jobs)
    }

    fn count_file(&mut self, cursor: &Cursor) {
        match &cursor.host {
            Some(host) => *self.summary.logs.entry(host.clone()).or_default() += 1,
            None => self.summary.skipped += 1,
        }
    }

    async fn record_file(&mut self, mut reading: Reading) -> Result<(), ImportError> {
        let strays_before = self.strays.len();
        while let Some(sequel) = reading.sequel() {
            let next = blocking(sequel);
            self.record(&mut reading).await?;
            reading = next.await?;
        }
        self.record(&mut reading).await?;

        self.done_bytes = self.total_bytes.min(self.done_bytes + reading.cursor.outline.bytes);
        (self.tell)(Update::Progress { done: self.done_bytes, total: self.total_bytes });
        self.summary.unreadable += u64::from(reading.end == End::Failed);
        self.summary.unfinished += u64::from(reading.end == End::Unfinished);
        if reading.end != End::Failed || reading.cursor.host.is_some() {
            self.count_file(&reading.cursor);
        }
        if matches!(reading.end, End::Complete | End::Unfinished) {
            let owes_more =
                self.strays.len() > strays_before || links_by_name(reading.cursor.host.as_ref());
            let cursors = if owes_more { &mut self.last_cursors } else { &mut self.cursors };
            cursors.push((reading.name, Encoded::of(&reading.cursor)?));
        }
        Ok(())
    }

    async fn record(&mut self, reading: &mut Reading) -> Result<(), ImportError> {
        if self.cursors.len() + self.importer.progress.unsaved() >= UNSAVED_MAX {
            self.report_runs().await?;
            self.move_cursors().await?;
            self.importer.save().await?;
        }
        self.summary.lines += reading.lines;
        self.summary.malformed += reading.malformed;
        self.summary.unknown_shapes += reading.unknown_shapes;
        (0..reading.malformed).for_each(|_| self.importer.flow.count_malformed());
        reading.problems.iter().for_each(|problem| (self.tell)(Update::Problem(problem)));

        self.submit_to_owners(reading).await?;
        self.store_summaries(reading).await
    }

    async fn submit(&mut self, observation: Observation) -> Result<(), ImportError> {
        let may_link = match &observation.signal {
            Signal::CallStarted(_) | Signal::CallEnded(_) => true,
            Signal::ChildAnnounced(child) => child.label.is_some() || child.alias.get().is_some(),
            _ => false,
        };
        let may_link = may_link && links_by_name(observation.host.as_ref());
        if may_link && !self.logs_read.contains_key(&observation.session) {
            let (host, source) = (observation.host.clone(), observation.source.clone());
            let read = Observation::new(observation.session.clone(), Signal::LogsRead);
            self.logs_read
                .insert(observation.session.clone(), Observation { host, source, ..read });
        }
        self.outdated.add_caller(&observation.session);
        self.send(observation).await
    }

    async fn send(&mut self, observation: Observation) -> Result<(), ImportError> {
        self.wait_until_in_flight(IN_FLIGHT_MAX).await?;
        let source = observation.source.clone();
        self.in_flight.push_back((self.importer.flow.submit(observation).await?, source));
        Ok(())
    }

    async fn wait_until_in_flight(&mut self, at_most: usize) -> Result<(), ImportError> {
        while self.in_flight.len() > at_most
            && let Some((receipt, source)) = self.in_flight.pop_front()
        {
            match (receipt.await, source) {
                (Ok(()), _) => self.summary.signals += 1,
                (Err(refusal @ (Error::Unbound(_) | Error::Refused(_))), Some(source)) => {
                    self.summary.refused += 1;
                    if self.refused_files.insert(source.file.clone()) {
                        let trouble = Trouble::Refused(refusal.to_string());
                        let (file, line) = (PathBuf::from(&*source.file), Some(source.line));
                        (self.tell)(Update::Problem(&Problem { file, line, trouble }));
                    }
                }
                (Err(error), _) => return Err(error.into()),
            }
        }
        Ok(())
    }

    async fn finish(mut self) -> Result<Summary, ImportError> {
        self.submit_strays().await?;
        for read in mem::take(&mut self.logs_read).into_values() {
            self.submit(read).await?;
        }
        self.report_runs().await?;
        self.report_liveness().await?;
        self.cursors.append(&mut self.last_cursors);
        self.move_cursors().await?;
        Ok(self.summary)
    }

    async fn move_cursors(&mut self) -> Result<(), ImportError> {
        self.wait_until_in_flight(0).await?;
        for (file, cursor) in mem::take(&mut self.cursors) {
            if !self.refused_files.contains(&file) {
                let key = self.key(&file);
                self.importer.progress.advance(key, cursor);
            }
        }
        Ok(())
    }
}
